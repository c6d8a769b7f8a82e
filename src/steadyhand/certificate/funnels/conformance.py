"""That the code which runs keeps to the rules on which the proof of a chain rests.

It takes random steps of the real law, from states in the funnels, with any action. The first axis
of each array runs over those steps, and a truth is a column.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.controller import law as control
from steadyhand.controller.arrays import times
from steadyhand.controller.funnels import Chain, Cores, Funnels, Governor, Table, by_cell
from steadyhand.controller.law import Law, State

STEPS = 96
TOLERANCE = 1e-8
_FAILURE = "law: the code that runs does not do what the proof of its funnels assumes: "


class Place(NamedTuple):
    """Where the governor stands: a funnel, and a w in its cell."""

    memory: Governor
    funnel: Funnels
    core: Cores
    centre: np.ndarray  # X at the rest for w
    command: np.ndarray  # and u

    @classmethod
    def of(cls, chain: Chain, memory: Governor | None) -> Place:
        assert memory is not None
        funnel, w = _rows(chain.funnels, memory.funnel), memory.governed
        require((funnel.low <= w) & (w <= funnel.high), _FAILURE + "w is outside its cell")
        rest = funnel.centre + times(funnel.slope, w - (funnel.low + funnel.high) / 2)
        parts = np.split(rest, [funnel.metric.shape[-1]], axis=1)
        return cls(memory, funnel, _rows(chain.cores, memory.funnel), *parts)

    @property
    def radii(self) -> np.ndarray:
        """The scale of X."""
        return np.linalg.norm(np.linalg.inv(self.funnel.metric), axis=-1)

    @property
    def width(self) -> np.ndarray:
        """The scale of u."""
        return self.funnel.command_max - self.funnel.command_min

    def holds(self, state: np.ndarray, level: np.ndarray) -> np.ndarray:
        gap = times(self.funnel.metric, state - self.centre)
        return np.linalg.norm(gap, axis=-1, keepdims=True) <= level + TOLERANCE

    def same_as(self, other: Place) -> np.ndarray:
        mine, theirs = self.memory, other.memory
        return (mine.funnel == theirs.funnel) & _every(mine.governed == theirs.governed)

    def seen(self, sensor: np.ndarray, state: np.ndarray) -> np.ndarray:
        """y and the past commands, less their rests."""
        x, past = np.split(state - self.centre, [sensor.shape[1]], axis=1)
        return np.hstack([x @ sensor.T, past])


class Steps(NamedTuple):
    """Signals are less the operating point."""

    state: np.ndarray  # X
    reference: np.ndarray
    command: np.ndarray
    before: State
    after: State
    first: Place  # before the step,
    governed: Place  # after the governor,
    last: Place  # and after the shield


def require_conformance(law: Law) -> None:
    assert law.chain is not None
    steps = _random_steps(law, law.chain, np.random.default_rng(0))
    _require_governor(law.chain, steps)
    backing, calm = _is_backup(steps), _is_calm(law.chain, steps)
    require(backing | calm | _leads_into_funnel(steps), _FAILURE + "the shield")
    expected = _prediction(steps)[:, : (n := len(law.chain.settings.correction))]
    predicts = _close(steps.last.memory.predicted, expected, steps.first.radii[:, :n])
    require(predicts, _FAILURE + "the observer")
    _require_retries(law.chain, steps, backing, calm)


def _random_steps(law: Law, chain: Chain, rng: np.random.Generator) -> Steps:
    frame, (n, _), m = law.frame, chain.settings.correction.shape, len(chain.funnels.gain)
    first, state, r = _random_starts(chain, rng)
    measurement = frame.measurement_point + state[:, :n] @ chain.settings.sensor.T
    before = control.start(np, law, measurement, frame.command_point + first.command)
    past = np.hstack([state[:, n:], first.command])
    before = before._replace(
        linear=1e-3 * before.linear,
        command=frame.command_point + past[:, :m],
        earlier=past[:, m : m + before.earlier.shape[-1]],
        reference=r,
        governor=first.memory,
    )
    reference = r + frame.measurement_point[frame.tracked]
    signals = control.sense(np, law, before, measurement, reference)
    assert signals.plan is not None
    require(_close(signals.plan.state, state, first.radii), _FAILURE + "it misreads the state")
    action = (rng.random((STEPS, 1)) < 0.6) * first.width * rng.normal(size=(STEPS, m))
    wanted = control.core(law.core, signals.proportional, signals.integral) + action
    after, u = control.act(np, law, before, signals, wanted, None)
    places = Place.of(chain, signals.plan.governor), Place.of(chain, after.governor)
    return Steps(state, signals.reference, u - frame.command_point, before, after, first, *places)


def _random_starts(chain: Chain, rng: np.random.Generator) -> tuple[Place, np.ndarray, np.ndarray]:
    """With X and r. Half have r = w and are near its rest. The others have far to go."""
    funnels, settings = by_cell(chain.funnels), chain.settings
    index, near = rng.integers(len(funnels.low), size=STEPS), np.arange(STEPS)[:, None] % 2 == 0
    w = rng.uniform(funnels.low[index], funnels.high[index])
    r = np.where(near, w, rng.uniform(funnels.low[0], funnels.high[-1], w.shape))
    memory = Governor(
        predicted=None,
        funnel=index[:, None] * 1.0,
        governed=w,
        lost=np.zeros((STEPS, 1)),
        strikes=(settings.patience + 1) * (rng.random((STEPS, 1)) < 0.2),
        retry=settings.retry * rng.integers(1, 4, (STEPS, 1)),
        waiting=3.0 * (rng.random((STEPS, 1)) < 0.2),
        offset=None,
    )
    place = Place.of(chain, memory)
    away = rng.normal(size=place.centre.shape)
    away *= rng.random((STEPS, 1)) ** (1 + 5 * near) / np.linalg.norm(away, axis=1, keepdims=True)
    state = place.centre + times(np.linalg.inv(place.funnel.metric), away)
    offset = 1e-2 * np.hstack([place.seen(settings.sensor, state), place.core.command_window])
    memory = memory._replace(predicted=state[:, : len(settings.correction)], offset=offset)
    return place._replace(memory=memory), state, r


def _require_governor(chain: Chain, steps: Steps) -> None:
    """It keeps its place, or takes one that holds the state and is no further from r."""
    first, new = steps.first, steps.governed
    distance = abs(steps.reference - np.array([first.memory.governed, new.memory.governed]))
    distance = distance @ chain.settings.weights[:, None]
    moves = new.holds(steps.state, 1 - new.funnel.margin) & (distance[1] <= distance[0] + TOLERANCE)
    require((new.same_as(first) | moves) & (new.memory.lost == 0), _FAILURE + "the governor")


def _prediction(steps: Steps) -> np.ndarray:
    own = steps.governed.funnel
    return own.following + times(own.model, np.hstack([steps.state, steps.command]) - own.centre)


def _is_backup(steps: Steps) -> np.ndarray:
    place = steps.governed
    backup = place.command + times(place.funnel.gain, steps.state - place.centre)
    return _close(steps.command, backup, place.width) & steps.last.same_as(place)


def _leads_into_funnel(steps: Steps) -> np.ndarray:
    """With room for the prediction's error, whose bound must cover the command."""
    own, u, spare = steps.governed.funnel, steps.command, TOLERANCE * steps.governed.width
    room = np.where(own.nearby == steps.last.memory.funnel, own.room, 0).max(axis=1, keepdims=True)
    effort = times(own.effort, np.hstack([steps.state, u]) - own.centre)
    left = room.clip(0) ** 2 - (effort**2).sum(axis=1, keepdims=True)
    covered = _every((own.command_min - spare <= u) & (u <= own.command_max + spare))
    level = np.sqrt(abs(left + TOLERANCE)) * np.sign(left + TOLERANCE)
    return covered & steps.last.holds(_prediction(steps), level)


def _is_calm(chain: Chain, steps: Steps) -> np.ndarray:
    """Whether r's own core acted alone, inside its window."""
    place, core, s = steps.governed, steps.governed.core, steps.before.linear
    aim, bias = np.split(place.memory.offset, [-place.command.shape[1]], axis=1)
    v = np.hstack([s, place.seen(chain.settings.sensor, steps.state) - aim])
    push = bias + times(core.output, v)
    scale = times(abs(core.dynamics), abs(v)) + times(abs(core.antiwindup), place.width)
    return (
        steps.last.same_as(place)
        & _close(place.memory.governed, steps.reference, 1 / chain.settings.weights)
        & _close(steps.command, place.command + push, place.width)
        & _close(steps.after.linear, s + times(core.dynamics, v), scale)
        & place.holds(steps.state, core.window)
        & _every(abs(push) <= core.command_window + TOLERANCE * place.width)
    )


def _require_retries(chain: Chain, steps: Steps, backing: np.ndarray, calm: np.ndarray) -> None:
    """Each step that is not calm counts, and too many bring a retry that is twice as long."""
    place, old, new = steps.governed, steps.first.memory, steps.last.memory
    due = old.strikes > chain.settings.patience
    waiting = np.where(due, 2 * old.retry, np.maximum(old.waiting - 1, 0))
    timed = (new.waiting == waiting) & (new.retry == np.where(due, 2, 1) * old.retry)

    # While the backup acts, the core is kept at rest with the signals as they are.
    seen = place.seen(chain.settings.sensor, steps.state)
    signals = np.hstack([seen, steps.command - place.command])
    arrived = _every(place.memory.governed == steps.reference)
    scale = abs(chain.cores.antiwindup).max(axis=-1) @ place.width.max(axis=0)
    resting = backing & _close(steps.after.linear, 0 * steps.after.linear, scale)
    resting &= _close(new.offset, signals, abs(new.offset).max()) | ~arrived

    counted = calm | (new.strikes == np.where(due, 0, old.strikes) + 1)
    sliding = counted & _close(new.offset, old.offset * (1 - 1 / old.retry), abs(old.offset))
    restless = ~_every(steps.reference == steps.before.reference)  # if only by rounding
    require(restless | (timed & np.where(waiting > 0, resting, sliding)), _FAILURE + "a retry")


def _rows(tables: Table, index: np.ndarray) -> Table:
    return type(tables)(*(table[index[:, 0].astype(int)] for table in by_cell(tables)))


def _close(a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return _every(abs(a - b) <= TOLERANCE * (scale + abs(a)))


def _every(holds: np.ndarray) -> np.ndarray:
    return np.asarray(holds.all(axis=-1, keepdims=True))
