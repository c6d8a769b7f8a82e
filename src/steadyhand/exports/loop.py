"""The exported interface of a loop's controller. All that it computes is `controller.cycle`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import msgspec
import numpy as np

from steadyhand.controller import cycle
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, RESET, TAKE_OVER, Memory, branch
from steadyhand.controller.law import Array, Law
from steadyhand.controller.runtime import Controller
from steadyhand.exports.program import Function, Interface, Port, layout, trace

PLAIN, APPLIED = 0, 3  # with RESET and TAKE_OVER, the modes of the single function
STATUSES = {
    "OK": (OK, "The command is good."),
    "OUTSIDE_REGION": (
        OUTSIDE_REGION,
        "The command is the law's, but the signals are outside what the certificate covers.",
    ),
    "FAULT": (
        FAULT,
        f"A signal is a NaN, an infinity or beyond {cycle.LARGEST_SIGNAL:g}. The state is "
        "unchanged, and the command is the last one; before the first step it is that of the "
        "reset or the take-over.",
    ),
}
_STEP = "One control period, from the raw measurement to the limited command."
_RESET_AT = "Begin an episode with the integral term at this command."
_TAKE_OVER = "Replace another controller: the next step gives this command, with no residual."
_OBSERVE = "What an outside agent sees in the coming step. The state is left as it is."
_MODES = (
    f"{PLAIN}: a plain step; {RESET}: first reset at mode_command; {TAKE_OVER}: first take over "
    f"from mode_command; {APPLIED}: the plant got mode_command, not the last command"
)


def loop_interface(
    controller: Controller, outside_agent: bool, trace: Callable[..., Function] = trace
) -> Interface:
    saved, law, memory = controller.saved, controller.law, controller.memory
    tracked = tuple(saved.measurements[index] for index in law.frame.tracked)
    commands, point = (len(saved.inputs),), law.frame.measurement_point
    sensed = [
        Port("measurement", point.shape, "in physical units", start=point),
        Port(
            "reference",
            (len(tracked),),
            "one for each tracked measurement",
            start=point[law.frame.tracked],
        ),
    ]
    command = [Port("command", commands, "in physical units", start=law.frame.command_point)]
    meaning = "those that are measured, in physical units (zero if left out)"
    measured = [Port("disturbance", (len(saved.disturbances),), meaning, optional=True)]
    measured, action, observation = measured * bool(saved.disturbances), [], []
    if outside_agent:
        shape = controller.observe(point, point[law.frame.tracked]).shape
        observation = [
            Port("observation", shape, "for the agent; it does not depend on the action")
        ]
        action = [Port("action", commands, "the agent's, clipped to -1 to 1")] * bool(law.residual)

    @cache
    def calls() -> list[Function]:
        def begin(phase: int, memory: Memory, command: Array) -> tuple:
            return cycle.begin(law, memory, phase, command)

        meaning = "the last command as the plant got it, if that differed"
        inputs = [*sensed, Port("applied", commands, meaning, optional=True), *measured]
        functions = [
            trace("reset_at", _RESET_AT, partial(begin, RESET), memory, command),
            trace("take_over", _TAKE_OVER, partial(begin, TAKE_OVER), memory, command),
            trace("step", _STEP, partial(_step, controller), memory, inputs + action, command),
        ]
        if outside_agent:
            observe = partial(_observe, controller)
            functions.append(trace("observe", _OBSERVE, observe, memory, inputs, observation))
        return functions

    def single() -> Function:
        modes = [Port("mode", (), _MODES), Port("mode_command", commands, "see mode")]
        body = partial(_in_mode, controller, outside_agent)
        inputs = sensed + modes + measured + action
        return trace("step", _STEP, body, memory, inputs, command + observation)

    signals = {"measurement": saved.measurements, "reference": tracked, "command": saved.inputs}
    signals |= {"disturbance": saved.disturbances} if measured else {}
    examples = partial(_examples, law, bool(action))
    parts = layout(memory), signals, STATUSES, calls, single, examples
    return Interface(saved.dt, saved.time_unit, *parts)


def _examples(law: Law, acts: bool) -> list[tuple[str, dict[str, np.ndarray]]]:
    """Small moves and large ones, an override, a bad signal, and each way to begin."""
    frame, rng = law.frame, np.random.default_rng(0)

    def near(point: Array, scale: np.ndarray) -> np.ndarray:
        return point + scale * rng.uniform(-1, 1, len(scale))

    def step(size: float, **more: np.ndarray) -> tuple[str, dict[str, np.ndarray]]:
        y, r = (near(frame.measurement_point, size * frame.measurement_scale) for _ in range(2))
        signals = {"measurement": y, "reference": r[frame.tracked]}
        signals |= {"action": near(0, 1 + 0 * frame.command_point)} if acts else {}
        return "step", signals | {"disturbance": near(0, size * frame.disturbance_scale)} | more

    applied, reset, taken = (near(frame.command_point, frame.command_scale) for _ in range(3))
    return [
        *map(step, (0.01, 0.03, 0.1, 0.1, 0.3, 1)),
        step(0.1, applied=applied),
        step(0.1, measurement=np.nan * frame.measurement_point),
        ("reset_at", {"command": reset}),
        *map(step, (0.03, 0.3, 3, 10, 1)),
        ("take_over", {"command": taken}),
        *map(step, (0.1, 0.03, 0.1, 0.3)),
    ]


def _step(
    controller: Controller, memory: Memory, action: Array | None = None, **signals: Array
) -> tuple:
    law, monitor = controller.law, controller.saved.monitor
    if monitor is not None and np.isinf(np.concatenate(msgspec.structs.astuple(monitor))).all():
        monitor = None
    memory, command, good = cycle.advance(law, memory, sensed_in(memory, **signals), action)
    inside = cycle.in_region(law, monitor, memory.state)
    return memory, command, np.where(good, np.where(inside, OK, OUTSIDE_REGION), FAULT)


def _observe(controller: Controller, memory: Memory, **signals: Array) -> tuple:
    features, good = cycle.observe(controller.law, memory, sensed_in(memory, **signals))
    return memory, features, np.where(good, OK, FAULT)


def sensed_in(memory: Memory, **signals: Array) -> cycle.Sensed:
    applied = np.where(signals["applied_given"], signals["applied"], memory.state.command)
    y, r = signals["measurement"], signals["reference"]
    return cycle.Sensed(y, r, applied, signals.get("disturbance"))


def _in_mode(
    controller: Controller,
    observed: bool,
    memory: Memory,
    mode: Array,
    mode_command: Array,
    action: Array | None = None,
    **signals: Array,
) -> tuple:
    begun, status = branch(
        (mode == RESET) | (mode == TAKE_OVER),
        lambda: cycle.begin(controller.law, memory, mode, mode_command),
        lambda: (memory, np.where((mode == PLAIN) | (mode == APPLIED), OK, FAULT)),
    )
    # A bad mode or mode_command makes the step fault too.
    signals["measurement"] = np.where(status == FAULT, np.inf, signals["measurement"])
    signals |= {"applied": mode_command, "applied_given": mode == APPLIED}
    after, command, status = _step(controller, begun, action, **signals)
    if observed:
        return after, command, _observe(controller, begun, **signals)[1], status
    return after, command, status
