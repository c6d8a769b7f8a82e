"""One period of a running controller: the law, with its resets, take-overs, faults and region.

The NumPy runtime calls these functions, and the exports are traced from them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.arrays import Array
from steadyhand.controller.law import Law, State
from steadyhand.controller.storage import Monitor

OK, OUTSIDE_REGION, FAULT = 0, 1, 2  # statuses
BLANK, RESET, TAKE_OVER, RUNNING = 0, 1, 2, 3  # phases
# Far enough below the largest float64 that nothing overflows unseen, in any order of summation.
LARGEST_SIGNAL = 1e100

Tree = TypeVar("Tree")


class Memory(NamedTuple):
    """All zeros is a controller that will start as after a reset at the operating point."""

    phase: Array
    state: State  # until the first step, only its command counts


class Sensed(NamedTuple):
    """What the caller gives in one period."""

    measurement: Array
    reference: Array
    applied: Array | None = None  # the last command as the plant got it
    disturbance: Array | None = None  # those that are measured


def branch(condition: Any, yes: Callable[[], Tree], no: Callable[[], Tree]) -> Tree:
    """An `if`. A traced condition has no value yet, so then both sides run and one is selected."""
    if isinstance(condition, (bool, np.bool_)):
        return yes() if condition else no()
    return _select(condition, yes(), no())


def sound(*signals: Array) -> Any:
    """Whether these vectors hold no NaN, no infinity and nothing absurdly large."""
    values = np.concatenate(signals)
    return values.dot(values) < LARGEST_SIGNAL**2


def blank(law: Law) -> Memory:
    return Memory(BLANK, blank_state(law))


def blank_state(law: Law, *batch: int) -> State:
    """All zeros."""
    state = control.start(np, law, law.frame.measurement_point, law.frame.command_point)

    def zeros(like: Any) -> Any:
        if isinstance(like, tuple):
            return like._make(map(zeros, like))  # type: ignore[attr-defined]
        return None if like is None else np.zeros((*batch, *like.shape))

    return zeros(state)


def begin(law: Law, memory: Memory, phase: Array, command: Array) -> tuple[Memory, Array]:
    """A RESET or a TAKE_OVER at `command`, which the next sound step completes. And a status."""
    limited = np.minimum(np.maximum(command, law.frame.command_min), law.frame.command_max)
    begun = Memory(phase, blank_state(law)._replace(command=limited))
    return branch(sound(command), lambda: (begun, OK), lambda: (memory, FAULT))


def advance(
    law: Law, memory: Memory, sensed: Sensed, action: Array | None = None
) -> tuple[Memory, Array, Any]:
    """The next memory, the command, and whether all was sound.

    If not, the memory is as it was and the command is the last one. An outside agent's `action`
    takes the place of the residual's network, and is clipped to the same range.
    """
    before, last, (y, r, _, d) = ready(law, memory, sensed), _last_command(law, memory), sensed
    given = [signal for signal in (*sensed, action) if signal is not None]
    signals = control.sense(np, law, before, y, r, d)
    action = None if action is None else np.clip(action, -1, 1)
    command, action = control.networks(np, law, before, signals, action)
    taking_over = memory.phase == TAKE_OVER
    if law.chain is None:
        stepped = control.act(np, law, before, signals, command, action)[0]
        # An input with no integrator of its own cannot be matched by the state alone.
        after = branch(taking_over, lambda: control.override(law, stepped, last), lambda: stepped)
    else:  # the shield judges the command that is taken over, as it does any other
        held = branch(taking_over, lambda: last - law.frame.command_point, lambda: command)
        after = control.act(np, law, before, signals, held, action)[0]
    good = sound(*given, after.command, after.linear)
    kept = branch(good, lambda: (Memory(RUNNING, after), after.command), lambda: (memory, last))
    return *kept, good


def observe(law: Law, memory: Memory, sensed: Sensed) -> tuple[Array, Any]:
    """What the residual's network, or an outside agent, sees in this step; and if all is sound."""
    state, (y, r, _, d) = ready(law, memory, sensed), sensed
    features = control.features(np, law, state, control.sense(np, law, state, y, r, d))
    return features, sound(features, *(signal for signal in sensed if signal is not None))


def in_region(law: Law, monitor: Monitor | None, state: State) -> Any:
    """`inside`, for the signals of the step that led to `state`. Its angles are unwrapped."""
    point = law.frame.measurement_point
    seen = inside(monitor, state.measurement + point, state.reference + point[law.frame.tracked])
    return seen if state.governor is None else seen & (state.governor.lost[0] == 0)


def inside(monitor: Monitor | None, measurement: Array, reference: Array) -> Any:
    """False if the signals show that the loop is outside what the certificate covers."""
    if monitor is None:
        return True
    seen = np.concatenate([measurement, reference])
    low = np.concatenate([monitor.measurement_min, monitor.reference_min])
    high = np.concatenate([monitor.measurement_max, monitor.reference_max])
    return ((low <= seen) & (seen <= high)).all()


def ready(law: Law, memory: Memory, sensed: Sensed) -> State:
    """The state from which this period's step sets out."""
    (phase, state), (y, r, applied, d) = memory, sensed
    return branch(
        phase == RUNNING,
        lambda: state if applied is None else control.override(law, state, applied),
        lambda: branch(
            phase == TAKE_OVER,
            lambda: control.take_over(np, law, y, r, state.command, d),
            lambda: control.start(np, law, y, _last_command(law, memory), d),
        ),
    )


def _last_command(law: Law, memory: Memory) -> Array:
    phase, state = memory
    return branch(phase == BLANK, lambda: law.frame.command_point, lambda: state.command)


def _select(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(yes, tuple):
        return None if yes is None else np.where(condition, yes, no)
    chosen = [_select(condition, *pair) for pair in zip(yes, no, strict=True)]
    return yes._make(chosen) if hasattr(yes, "_make") else tuple(chosen)
