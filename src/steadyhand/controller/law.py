"""The control law, written once for NumPy and JAX. Exports are traced from it.

With y and r the measurement and the reference less their operating point, one step is

    z  = (Kr + F) r - Ky y + Kd (lag - H y)      proportional signal, one for each input
    v  = u_op + core(z, S s) + residual
    u  = limits(v)
    s+ = s + T Ki (r - y[tracked]) + W (u - v) + G residual

z and S s are in command units, so the PI controller is `core(z, S s) = z + S s`, and a slope of 1
is the PI's own gain. Signals are the last axis; leading axes are a batch. On arrays this small
NumPy's `dot` takes half the time of `@`, so the lines that run every period use it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

Array = Any  # a NumPy or a JAX array
Namespace = Any  # numpy or jax.numpy

# The budget loses this share of its cap each time constant, so it ends instead of lingering.
BUDGET_LEAK = 0.02
# A reference step of this many reference scales fills the budget.
FULL_BUDGET_STEP = 0.25


class Gains(NamedTuple):
    """The linear part: m inputs, p measurements, t references, q integrators, f filters."""

    measurement: Array  # Ky (m, p)
    reference: Array  # Kr (m, t)
    feedforward: Array  # F (m, t)
    derivative: Array  # Kd (m, f)
    filter_input: Array  # H (f, p)
    filter_rate: Array  # (f,), the share of the gap that the lag closes each step
    integration: Array  # T Ki (q, t)
    integral: Array  # S (m, q)
    integral_inverse: Array  # pseudo-inverse of S (q, m)
    antiwindup: Array  # W (q, m)


class Core(NamedTuple):
    """One network for each input: a minimum of maxima of affine pieces, each (groups, pieces, m).

    Any secant slope of such a function is a convex combination of the slopes of its pieces.
    """

    proportional: Array
    integral: Array
    offset: Array


class Residual(NamedTuple):
    """An unconstrained network whose output is bounded by a budget that fades."""

    cap: Array  # (m,), command units
    to_integral: Array  # G (q, m)
    fade: Array  # (), the budget's factor each step
    rest_steps: Array  # (), how long the reference must rest before it can refill the budget
    gather: Array  # (groups, inputs): the features that each group of channels sees
    scatter: Array  # (m,): where each channel is among the groups' outputs
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]


class Frame(NamedTuple):
    """Operating point, scales and limits, in physical units."""

    tracked: Array  # (t,) indices into the measurement
    measurement_point: Array
    command_point: Array
    measurement_scale: Array
    command_scale: Array
    command_min: Array
    command_max: Array


class RateLimit(NamedTuple):
    """A move d becomes leak d + (1 - leak) clip(d, +-knee), which never exceeds the limit.

    A plain clip has slope 0 on a held command, which no loop can contract through.
    """

    leak: Array
    knee: Array


class Law(NamedTuple):
    frame: Frame
    gains: Gains
    core: Core
    rate_limit: RateLimit | None
    residual: Residual | None


class State(NamedTuple):
    integral: Array  # s (q,)
    lag: Array  # (f,)
    command: Array  # the last command, physical units
    measurement: Array  # the last measurement, less the operating point
    reference: Array  # the last reference, likewise
    budget: Array  # (1,), from 0 to 1
    rested: Array  # (1,), steps since the reference last moved


class Signals(NamedTuple):
    """What one step makes of its inputs, before any network runs."""

    proportional: Array  # z (m,)
    integral: Array  # S s (m,)
    error: Array  # (t,)
    measurement: Array
    reference: Array
    budget: Array
    rested: Array


def step(
    xp: Namespace, law: Law, state: State, measurement: Array, reference: Array
) -> tuple[State, Array]:
    """One control period: the next state and the limited command, in physical units."""
    signals = sense(xp, law, state, measurement, reference)
    command = core(law.core, signals.proportional, signals.integral)
    if law.residual is None:
        return act(xp, law, state, signals, command, None)
    push = residual_action(xp, law.residual, features(xp, law, state, signals))
    return act(xp, law, state, signals, command, push)


def start(xp: Namespace, law: Law, measurement: Array, command: Array) -> State:
    """A new episode: with no error the command would be `command`.

    The first reference counts as a step away from the measured output, so it fills the budget.
    """
    y = measurement - law.frame.measurement_point
    output = y[..., law.frame.tracked]
    rested = 0.0 if law.residual is None else law.residual.rest_steps
    return _holding(xp, law, y, output, output @ law.gains.feedforward.T, command, rested)


def take_over(
    xp: Namespace, law: Law, measurement: Array, reference: Array, command: Array
) -> State:
    """The state whose next command, for these inputs, is `command`. The budget is zero."""
    y, r = _deviations(law.frame, measurement, reference)
    z = _proportional(law.gains, y, r, y @ law.gains.filter_input.T)
    return _holding(xp, law, y, r, z, command, 0.0)


def override(law: Law, state: State, applied: Array) -> State:
    """The state had the last command been `applied`: anti-windup treats it like a limit."""
    correction = (applied - state.command) @ law.gains.antiwindup.T
    return state._replace(integral=state.integral + correction, command=applied)


def sense(xp: Namespace, law: Law, state: State, measurement: Array, reference: Array) -> Signals:
    frame, gains = law.frame, law.gains
    y, r = _deviations(frame, measurement, reference)
    budget, rested = state.budget, state.rested
    if law.residual is not None:
        moved = abs(r - state.reference) / frame.measurement_scale[frame.tracked]
        budget, rested = _spend(xp, law.residual, state, moved.max(axis=-1, keepdims=True))
    z = _proportional(gains, y, r, state.lag)
    error = r - y[..., frame.tracked]
    return Signals(z, state.integral.dot(gains.integral.T), error, y, r, budget, rested)


def core(pieces: Core, proportional: Array, integral: Array) -> Array:
    """The slope-bounded networks' command, less the operating point."""
    values = (
        pieces.proportional * proportional[..., None, None, :]
        + pieces.integral * integral[..., None, None, :]
        + pieces.offset
    )
    return values.max(axis=-2).min(axis=-2)


def features(xp: Namespace, law: Law, state: State, signals: Signals) -> Array:
    """What an unconstrained network sees: budget, error, output, its change, and command."""
    frame = law.frame
    return xp.concatenate(
        [
            signals.budget,
            signals.error / frame.measurement_scale[frame.tracked],
            signals.measurement / frame.measurement_scale,
            (signals.measurement - state.measurement) / frame.measurement_scale,
            signals.integral / frame.command_scale,
            (state.command - frame.command_point - signals.integral) / frame.command_scale,
        ],
        axis=-1,
    )


def residual_action(xp: Namespace, residual: Residual, inputs: Array) -> Array:
    """The residual's network, from -1 to 1 on each input."""
    hidden = inputs[..., residual.gather]
    for weight, bias in zip(residual.weights, residual.biases, strict=True):
        hidden = xp.tanh(hidden.dot(weight) + bias)
    return hidden.reshape((*inputs.shape[:-1], -1))[..., residual.scatter]


def act(
    xp: Namespace, law: Law, state: State, signals: Signals, command: Array, push: Array | None
) -> tuple[State, Array]:
    """Add the residual `push` (-1 to 1) to the core's `command`, limit it, and integrate."""
    frame, gains = law.frame, law.gains
    wanted = command + frame.command_point
    integral = state.integral + signals.error.dot(gains.integration.T)
    if law.residual is not None and push is not None:
        push = push * (law.residual.cap * signals.budget)
        wanted = wanted + push
        integral = integral + push.dot(law.residual.to_integral.T)
    limited = _clip(xp, wanted, frame.command_min, frame.command_max)
    if law.rate_limit is not None:
        leak, knee = law.rate_limit
        move = limited - state.command
        limited = state.command + leak * move + (1 - leak) * _clip(xp, move, -knee, knee)
    integral = integral + (limited - wanted).dot(gains.antiwindup.T)
    lag = state.lag
    if lag.shape[-1]:
        lag = lag + gains.filter_rate * (signals.measurement @ gains.filter_input.T - lag)
    after = State(
        integral,
        lag,
        limited,
        signals.measurement,
        signals.reference,
        signals.budget,
        signals.rested,
    )
    return after, limited


def _deviations(frame: Frame, measurement: Array, reference: Array) -> tuple[Array, Array]:
    point = frame.measurement_point
    return measurement - point, reference - point[frame.tracked]


def _proportional(gains: Gains, y: Array, r: Array, lag: Array) -> Array:
    z = r.dot((gains.reference + gains.feedforward).T) - y.dot(gains.measurement.T)
    if lag.shape[-1]:
        z = z + (lag - y @ gains.filter_input.T) @ gains.derivative.T
    return z


def _spend(xp: Namespace, residual: Residual, state: State, moved: Array) -> tuple[Array, Array]:
    """Only a step after a rest refills the budget: a moving or noisy reference gets the core."""
    faded = state.budget * residual.fade - BUDGET_LEAK * (1 - residual.fade)
    refill = xp.minimum(moved / FULL_BUDGET_STEP, 1.0) * (state.rested >= residual.rest_steps)
    return xp.maximum(faded, refill), (state.rested + 1) * (moved == 0)


def _holding(
    xp: Namespace, law: Law, y: Array, r: Array, z: Array, command: Array, rested: Array
) -> State:
    frame, pieces = law.frame, law.core
    command = _clip(xp, command, frame.command_min, frame.command_max)
    # Every piece rises with the integral, so the inverse is the same tree, max and min swapped.
    target = (command - frame.command_point)[..., None, None, :]
    roots = (target - pieces.proportional * z[..., None, None, :] - pieces.offset) / pieces.integral
    integral = roots.min(axis=-2).max(axis=-2) @ law.gains.integral_inverse.T
    zero = xp.zeros_like(y[..., :1])
    return State(integral, y @ law.gains.filter_input.T, command, y, r, zero, zero + rested)


def _clip(xp: Namespace, value: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(value, low), high)
