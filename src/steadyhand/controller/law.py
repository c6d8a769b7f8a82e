"""The control law, written once for NumPy and JAX. Exports are traced from it.

A controller is data. Stack its state s, the measurement y, the reference r, the measured
disturbances d and its last N commands, each less its operating point: w = [s; y; r; d; u_1..u_N].
One period is

    z  = P w,   h = H w                          the proportional and the integral term
    v  = u_point + core(z, h) + residual
    u  = limits(v)
    s+ = s + A w + W (u - v) + G residual

z and h are in command units, so the linear controller is core(z, h) = z + h, and a slope of 1 is
its own gain. Signals are the last axis; leading axes are a batch. A matrix may be `Sparse`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller import funnels
from steadyhand.controller.arrays import Array, LinearMap, Namespace, clip, dot
from steadyhand.controller.funnels import Chain, Governor, Plan
from steadyhand.controller.recovery import Recovery
from steadyhand.controller.residual import Budget, Residual, TimedResidual


class Linear(NamedTuple):
    """The linear controller, with n states and m commands."""

    dynamics: Array  # A (n, w)
    proportional: Array  # P (m, w)
    integral: Array  # H (m, w)
    antiwindup: Array  # W (n, m)
    reset: Array  # (n + m, w - n): s, and then z, of a loop at rest with the signals in w
    bias: Array  # (n, m): the change of s that adds to h alone


class Core(NamedTuple):
    """One network for each input: a minimum of maxima of affine pieces, each (groups, pieces, m).

    Any secant slope of such a function is a convex combination of the slopes of its pieces.
    """

    proportional: Array
    integral: Array
    offset: Array


class Frame(NamedTuple):
    """Operating point, scales and limits, in physical units."""

    tracked: Array  # (t,) indices into the measurement
    measurement_point: Array
    command_point: Array
    measurement_scale: Array
    command_scale: Array
    command_min: Array
    command_max: Array
    disturbance_scale: Array  # one for each measured disturbance


class RateLimit(NamedTuple):
    """A move d becomes leak d + (1 - leak) clip(d, +-knee), which never exceeds the limit.

    A plain clip has slope 0 on a held command, which no loop can contract through.
    """

    leak: Array
    knee: Array

    @property
    def free_move(self) -> np.ndarray:
        """The largest that passes unchanged."""
        return np.where(self.leak < 1, self.knee, np.inf)


class Wrap(NamedTuple):
    """Angles: each is taken in the turn that is nearest to its last value. A turn of 0 is none."""

    measurement: Array  # (p,) the length of a turn
    reference: Array  # (t,)
    centre: Array  # (p,) the last measurement before the first, less the operating point


class Law(NamedTuple):
    frame: Frame
    linear: Linear
    core: Core
    rate_limit: RateLimit | None = None
    residual: Residual | TimedResidual | None = None
    features: LinearMap | None = None  # of [w; the last y]: seen where there is no `Residual`
    wrap: Wrap | None = None
    chain: Chain | None = None  # with funnels, `linear` is one cell's core, and does not run
    recovery: Recovery | None = None  # it acts while no funnel holds the state


class Layout(NamedTuple):
    """Where each signal stands in w."""

    state: slice
    measurement: slice
    reference: slice
    disturbance: slice
    commands: slice  # the newest first, all inputs of one period together


class State(NamedTuple):
    linear: Array  # s
    command: Array  # the last one, in physical units
    earlier: Array  # u_2..u_N
    measurement: Array  # the last y
    reference: Array  # the last r
    budget: Budget
    governor: Governor | None = None


class Signals(NamedTuple):
    """What one step makes of its inputs, before any network runs."""

    stacked: Array  # w
    proportional: Array  # z
    integral: Array  # h
    measurement: Array  # y
    reference: Array  # r
    budget: Budget
    plan: Plan | None = None


def layout(frame: Frame, states: int) -> Layout:
    y = states + frame.measurement_point.shape[-1]
    r = y + frame.tracked.shape[-1]
    d = r + frame.disturbance_scale.shape[-1]
    return Layout(slice(states), slice(states, y), slice(y, r), slice(r, d), slice(d, None))


def step(
    xp: Namespace,
    law: Law,
    state: State,
    measurement: Array,
    reference: Array,
    disturbance: Array | None = None,
) -> tuple[State, Array]:
    """One control period: the next state and the limited command, in physical units."""
    signals = sense(xp, law, state, measurement, reference, disturbance)
    return act(xp, law, state, signals, *networks(xp, law, state, signals))


def start(
    xp: Namespace, law: Law, measurement: Array, command: Array, disturbance: Array | None = None
) -> State:
    """A new episode: with no error the command would be `command`.

    The first reference counts as a step away from the measured output.
    """
    y = _first_measurement(xp, law, measurement)
    return _resting(xp, law, y, y[..., law.frame.tracked], disturbance, command, bumpless=False)


def take_over(
    xp: Namespace,
    law: Law,
    measurement: Array,
    reference: Array,
    command: Array,
    disturbance: Array | None = None,
) -> State:
    """The state whose next command, for these inputs, is `command`. The budget is zero."""
    y = _first_measurement(xp, law, measurement)
    r = _reference(xp, law, reference, y[..., law.frame.tracked])
    return _resting(xp, law, y, r, disturbance, command, bumpless=True)


def override(law: Law, state: State, applied: Array) -> State:
    """The state had the last command been `applied`: anti-windup treats it like a limit."""
    correction = dot(applied - state.command, law.linear.antiwindup.T)
    return state._replace(linear=state.linear + correction, command=applied)


def sense(
    xp: Namespace,
    law: Law,
    state: State,
    measurement: Array,
    reference: Array,
    disturbance: Array | None = None,
) -> Signals:
    frame, linear, budget = law.frame, law.linear, state.budget
    y = measurement - frame.measurement_point
    if law.wrap is not None:
        near = state.measurement
        if law.recovery is not None and state.governor is not None:  # it may come over the top
            near = xp.where(state.governor.lost > 0, law.wrap.centre, near)
        y = _nearest(xp, y, near, law.wrap.measurement)
    r = _reference(xp, law, reference, state.reference)
    d, last = _measured(xp, frame, y, disturbance), state.command - frame.command_point
    w = xp.concatenate([state.linear, y, r, *d, last, state.earlier], axis=-1)
    if law.chain is None or state.governor is None:
        plan, z, h = None, dot(w, linear.proportional.T), dot(w, linear.integral.T)
    else:
        plan = _plan(xp, law, state, y, r)
        z, h = plan.proposal, xp.zeros_like(last)
    if isinstance(law.residual, Residual):
        budget = law.residual.spend(xp, budget, xp.concatenate([r, *d, y, last, z + h], axis=-1))
    elif law.residual is not None:
        moved = abs(r - state.reference) / frame.measurement_scale[frame.tracked]
        budget = law.residual.spend(xp, budget, moved)
    return Signals(w, z, h, y, r, budget, plan)


def networks(
    xp: Namespace, law: Law, state: State, signals: Signals, action: Array | None = None
) -> tuple[Array, Array | None]:
    """The core's command, and the residual's action unless an outside agent has given one."""
    if action is None and law.residual is not None:
        action = law.residual.action(xp, features(xp, law, state, signals))
    return core(law.core, signals.proportional, signals.integral), action


def core(pieces: Core, proportional: Array, integral: Array) -> Array:
    """The slope-bounded networks' command, less the operating point."""
    values = (
        pieces.proportional * proportional[..., None, None, :]
        + pieces.integral * integral[..., None, None, :]
        + pieces.offset
    )
    return values.max(axis=-2).min(axis=-2)


def features(xp: Namespace, law: Law, state: State, signals: Signals) -> Array:
    """What an unconstrained network sees. It begins with the share of the cap that it may use."""
    if isinstance(law.residual, Residual):
        frame, r = law.frame, signals.reference
        room = xp.stack([frame.command_max - state.command, state.command - frame.command_min], -2)
        error, scale = r - signals.measurement[..., frame.tracked], frame.measurement_scale
        return law.residual.features(xp, signals.budget, error, room, r / scale[frame.tracked])
    assert law.features is not None
    seen = law.features.of(xp.concatenate([signals.stacked, state.measurement], axis=-1))
    return xp.concatenate([signals.budget.level, seen], axis=-1)


def act(
    xp: Namespace, law: Law, state: State, signals: Signals, command: Array, action: Array | None
) -> tuple[State, Array]:
    """Add the residual's `action` (-1 to 1) to the core's `command`, limit it, and advance s."""
    linear, w, plan, point = law.linear, signals.stacked, signals.plan, law.frame.command_point
    after = state.linear + dot(w, linear.dynamics.T) if plan is None else plan.after
    wanted, push, governor = command + point, xp.zeros_like(command), None
    if law.residual is not None and action is not None:
        push = action * law.residual.authority(xp, signals.budget.level)
        push = push if plan is None else push * plan.free
        wanted, after = wanted + push, after + dot(push, law.residual.to_integral.T)
    if plan is None:
        limited = _limited(xp, law, wanted, state.command)
        after = after + dot(limited - wanted, linear.antiwindup.T)
    else:
        changed = abs(command + push - plan.proposal)
        governor, u = _shielded(xp, law, state.command, signals, wanted, changed)
        limited = clip(xp, u + point, law.frame.command_min, law.frame.command_max)  # for rounding
        after = after + (plan.antiwindup * (u - plan.wanted - push)[..., None, :]).sum(axis=-1)
        if law.recovery is not None:  # the core takes over afresh
            after = xp.where(plan.governor.lost > 0, 0.0, after)
    earlier, m = state.earlier, point.shape[-1]
    if earlier.shape[-1]:
        earlier = w[..., -earlier.shape[-1] - m : -m]
    kept = earlier, signals.measurement, signals.reference, signals.budget, governor
    return State(after, limited, *kept), limited


def _shielded(
    xp: Namespace, law: Law, last: Array, signals: Signals, wanted: Array, changed: Array
) -> tuple[Governor, Array]:
    """In funnels: as much of `wanted` as is safe, less the operating point, and the next governor.

    `changed` is how far the learned parts have moved the plan's own proposal.
    """
    frame, plan, point = law.frame, signals.plan, law.frame.command_point
    assert law.chain is not None and plan is not None
    wanted = xp.where(plan.free > 0, wanted, plan.proposal + point)
    if law.recovery is not None:
        back = law.recovery.command(xp, signals.measurement, frame.command_min, frame.command_max)
        wanted = xp.where(plan.governor.lost > 0, back, wanted)
    bold, safe = (_limited(xp, law, u, last) for u in (wanted, plan.backup + point))
    if law.rate_limit is not None:
        beyond = xp.maximum(abs(wanted - last) - law.rate_limit.knee, 0.0)
        changed = changed + beyond * (1 - law.rate_limit.leak)
    alone = changed.sum(-1, keepdims=True) == 0
    return funnels.shield(xp, law.chain, plan, bold - point, safe - point, alone)


def _limited(xp: Namespace, law: Law, wanted: Array, last: Array) -> Array:
    limited = clip(xp, wanted, law.frame.command_min, law.frame.command_max)
    if law.rate_limit is None:
        return limited
    (leak, knee), move = law.rate_limit, limited - last
    return last + leak * move + (1 - leak) * clip(xp, move, -knee, knee)


def _plan(xp: Namespace, law: Law, state: State, y: Array, r: Array) -> Plan:
    assert law.chain is not None and state.governor is not None
    past = xp.concatenate([state.command - law.frame.command_point, state.earlier], axis=-1)
    sensed = y, y[..., law.frame.tracked], (state.reference, r), past
    return funnels.plan(xp, law.chain, state.governor, state.linear, *sensed)


def _resting(
    xp: Namespace,
    law: Law,
    y: Array,
    r: Array,
    disturbance: Array | None,
    command: Array,
    bumpless: bool,
) -> State:
    """s at rest, moved along `bias` until core(z, h) is the command."""
    frame, linear, pieces = law.frame, law.linear, law.core
    command = clip(xp, command, frame.command_min, frame.command_max)
    u, (n, m) = command - frame.command_point, linear.bias.shape
    known = [y, r, *_measured(xp, frame, y, disturbance)]
    periods = (linear.reset.shape[-1] - sum(signal.shape[-1] for signal in known)) // m
    commands = xp.concatenate([u] * periods, axis=-1)
    signals = xp.concatenate([*known, commands], axis=-1)
    rest = dot(signals, linear.reset.T)
    w = xp.concatenate([rest[..., :n], signals], axis=-1)
    z = dot(w, linear.proportional.T) if bumpless else rest[..., n:]
    # Every piece rises with h, so the inverse is the same tree, with max and min swapped.
    left = u[..., None, None, :] - pieces.proportional * z[..., None, None, :] - pieces.offset
    h = (left / pieces.integral).min(axis=-2).max(axis=-2)
    s = rest[..., :n] + dot(h - dot(w, linear.integral.T), linear.bias.T)
    zero = xp.zeros_like(y[..., :1])
    budget = Budget(zero, zero)
    state = State(s, command, commands[..., m:], y, r, budget)
    if law.chain is not None:  # each cell has its own core, whose s is zero at rest
        governor = funnels.start(xp, law.chain, y[..., frame.tracked])
        state = state._replace(linear=xp.zeros_like(s), governor=governor)
        z, h = u, xp.zeros_like(u)
        s = (u - _plan(xp, law, state, y, r).wanted) @ linear.bias.T
    if law.residual is not None:
        budget = law.residual.rest(xp, xp.concatenate([*known[1:], y, u, z + h], axis=-1), bumpless)
    return state._replace(linear=s, budget=budget)


def _measured(xp: Namespace, frame: Frame, y: Array, disturbance: Array | None) -> list[Array]:
    """The part of w that holds d. A disturbance that is not given is zero."""
    if not frame.disturbance_scale.shape[-1]:
        return []
    return [
        xp.zeros_like(y[..., :1]) * frame.disturbance_scale if disturbance is None else disturbance
    ]


def _first_measurement(xp: Namespace, law: Law, measurement: Array) -> Array:
    y = measurement - law.frame.measurement_point
    return y if law.wrap is None else _nearest(xp, y, law.wrap.centre, law.wrap.measurement)


def _reference(xp: Namespace, law: Law, reference: Array, last: Array) -> Array:
    r = reference - law.frame.measurement_point[law.frame.tracked]
    return r if law.wrap is None else _nearest(xp, r, last, law.wrap.reference)


def _nearest(xp: Namespace, angle: Array, last: Array, turn: Array) -> Array:
    return angle - turn * xp.floor((angle - last) / (turn + (turn == 0)) + 0.5)
