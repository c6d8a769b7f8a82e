"""That the code which runs keeps to the rules on which the proof of a chain rests.

It takes random steps of the real law, from states in and round the funnels, with any action.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.funnels.expansion import times
from steadyhand.controller import law as control
from steadyhand.controller.funnels import Cores, Funnels, Governor, by_cell
from steadyhand.controller.law import Law

STEPS = 96
TOLERANCE = 1e-8
_FAILURE = "law: the code that runs does not do what the proof of its funnels assumes"


def require_conformance(law: Law) -> None:
    assert law.chain is not None
    (funnels, cores, settings), frame, rng = law.chain, law.frame, np.random.default_rng(0)
    funnels, cores = by_cell(funnels), by_cell(cores)
    (n, _), (count, m, d) = settings.correction.shape, funnels.gain.shape

    def at(index: np.ndarray, w: np.ndarray) -> tuple[Funnels, np.ndarray]:
        """These funnels, and their rests for w."""
        own = Funnels(*(table[index.astype(int).ravel()] for table in funnels))
        require((own.low <= w) & (w <= own.high), _FAILURE + ": w is outside its cell")
        return own, own.centre + times(own.slope, w - (own.low + own.high) / 2)

    def level(own: Funnels, rest: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.linalg.norm(times(own.metric, state - rest[:, :d]), axis=-1, keepdims=True)

    def same(a: np.ndarray, b: np.ndarray, size: np.ndarray) -> np.ndarray:
        return (abs(a - b) <= TOLERANCE * (size + abs(a))).all(axis=-1, keepdims=True)

    # Half have rested on w and are near its rest. The others have far to go.
    first, near = rng.integers(count, size=(STEPS, 1)), np.arange(STEPS)[:, None] % 2 == 0
    w = rng.uniform(funnels.low[first[:, 0]], funnels.high[first[:, 0]])
    r = np.where(near, w, rng.uniform(funnels.low[0], funnels.high[-1], w.shape))
    (held, rest), away = at(first, w), rng.normal(size=(STEPS, d))
    away *= rng.random((STEPS, 1)) ** (1 + 5 * near) / np.linalg.norm(away, axis=1, keepdims=True)
    state = rest[:, :d] + times(np.linalg.inv(held.metric), away)
    y, zero = state[:, :n] @ settings.sensor.T, np.zeros((STEPS, 1))
    before = control.start(np, law, frame.measurement_point + y, frame.command_point + rest[:, d:])
    assert before.governor is not None
    past = np.hstack([state[:, n:], rest[:, d:]])[:, : m + before.earlier.shape[-1]]
    strikes = rng.choice([0, settings.patience + 1], (STEPS, 1), p=[0.8, 0.2])
    waiting, retry = (
        3.0 * (rng.random((STEPS, 1)) < 0.2),
        settings.retry * rng.integers(1, 4, (STEPS, 1)),
    )
    offset = 0 * before.governor.offset + 1e-3 * abs(rest[:, d:] - held.command_max).min()
    offset[:, :-m] = 1e-2 * np.hstack(
        [y - rest[:, :n] @ settings.sensor.T, (state - rest[:, :d])[:, n:]]
    )
    memory = Governor(state[:, :n], 1.0 * first, w, zero, strikes, retry, waiting, offset)
    s = 1e-3 * before.linear
    before = before._replace(
        linear=s,
        command=frame.command_point + past[:, :m],
        earlier=past[:, m:],
        reference=r,
        governor=memory,
    )

    signals = control.sense(
        np, law, before, frame.measurement_point + y, r + frame.measurement_point[frame.tracked]
    )
    plan, r = signals.plan, signals.reference
    require(plan is not None, _FAILURE)
    assert plan is not None
    width = held.command_max - held.command_min
    stirred = rng.random((STEPS, 1)) < 0.6
    wanted = control.core(law.core, signals.proportional, signals.integral)
    wanted = wanted + stirred * width * rng.normal(size=width.shape)
    after, u = control.act(np, law, before, signals, wanted, None)
    now, then, u, radii = (
        plan.governor,
        after.governor,
        u - frame.command_point,
        abs(np.linalg.inv(held.metric)).sum(axis=-1),
    )
    assert then is not None
    require(same(plan.state, state, radii) & (now.lost == 0), _FAILURE + ": it loses the state")

    # The governor keeps its funnel, or takes one that holds the state and is nearer to r.
    own, rest = at(now.funnel, now.governed)
    kept = (now.funnel == first) & (now.governed == w).all(axis=-1, keepdims=True)
    distances = abs(r - np.array([w, now.governed])) @ settings.weights[:, None]
    nearer = distances[1] <= distances[0] + TOLERANCE
    holds = level(own, rest, state) <= 1 - own.margin + TOLERANCE
    require(kept | (holds & nearer), _FAILURE + ": the governor")

    # The command is the backup's, or the core's on a calm step, or leads into a funnel.
    same_place = (then.funnel == now.funnel) & (then.governed == now.governed).all(
        axis=-1, keepdims=True
    )
    backing = same(u, rest[:, d:] + times(own.gain, state - rest[:, :d]), width) & same_place
    following = own.following + times(own.model, np.hstack([state, u]) - own.centre)
    require(same(then.predicted, following[:, :n], radii[:, :n]), _FAILURE + ": the observer")
    other, there = at(then.funnel, then.governed)
    room = 1 - (other.sizes * own.error).sum(axis=-1, keepdims=True)
    inside = (own.command_min - TOLERANCE * width <= u) & (u <= own.command_max + TOLERANCE * width)
    shielded = (level(other, there, following) <= room + TOLERANCE) & inside.all(
        axis=-1, keepdims=True
    )
    core = Cores(*(table[now.funnel.astype(int).ravel()] for table in cores))
    seen = np.hstack([y - rest[:, :n] @ settings.sensor.T, (state - rest[:, :d])[:, n:]])
    v = np.hstack([s, seen - now.offset[:, :-m]])
    push = now.offset[:, -m:] + times(core.output, v)
    calm = (
        same(u, rest[:, d:] + push, width)
        & same_place
        & same(now.governed, r, 1 / settings.weights)
    )
    calm &= same(
        after.linear,
        s + times(core.dynamics, v),
        times(abs(core.dynamics), abs(v)) + times(abs(core.antiwindup), width),
    )
    calm &= level(own, rest, state) <= core.window + TOLERANCE
    calm &= (abs(push) <= core.command_window + TOLERANCE * width).all(axis=-1, keepdims=True)
    require(backing | shielded | calm, _FAILURE + ": the shield")

    # Each step that is not calm counts, and too many bring a retry that is twice as long.
    restless, due = (r != before.reference).any(axis=-1, keepdims=True), strikes > settings.patience
    waits = np.where(due, 2 * retry, np.maximum(waiting - 1, 0))
    counted = calm | (then.strikes == np.where(due, 0, strikes) + 1)
    fading = same(then.offset, offset * (1 - 1 / retry), abs(offset))
    resting = (
        backing & (after.linear == 0).all(axis=-1, keepdims=True)
        | same(after.linear, 0 * s, times(abs(core.antiwindup), width)) & backing
    )
    resting &= same(
        then.offset, np.hstack([seen, u - rest[:, d:]]), abs(then.offset).max()
    ) | ~same(now.governed, r, 0 * r)
    rules = (then.waiting == waits) & (then.retry == np.where(due, 2, 1) * retry)
    require(
        restless | (rules & np.where(waits > 0, resting, counted & fading)), _FAILURE + ": a retry"
    )
