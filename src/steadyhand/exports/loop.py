"""The exported interface of a loop's controller. All that it computes is `controller.cycle`."""

from __future__ import annotations

from functools import partial

import numpy as np

from steadyhand.controller import cycle
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, RESET, TAKE_OVER, Memory, branch
from steadyhand.controller.law import Array, Law
from steadyhand.controller.runtime import Controller
from steadyhand.controller.storage import Monitor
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


def loop_interface(controller: Controller) -> Interface:
    saved, law = controller.saved, controller.law
    tracked = tuple(saved.measurements[index] for index in law.frame.tracked)
    memory, commands = cycle.blank(law), (len(saved.inputs),)
    sensed = (
        Port("measurement", (len(saved.measurements),), "in physical units"),
        Port("reference", (len(tracked),), "one for each tracked measurement"),
    )
    command = [Port("command", commands, "in physical units")]

    def calls() -> list[Function]:
        def begin(phase: int, memory: Memory, command: Array) -> tuple:
            return cycle.begin(law, memory, phase, command)

        meaning = "the last command as the plant got it, if that differed"
        inputs = *sensed, Port("applied", commands, meaning, optional=True)
        return [
            trace("reset_at", _RESET_AT, partial(begin, RESET), memory, command),
            trace("take_over", _TAKE_OVER, partial(begin, TAKE_OVER), memory, command),
            trace("step", _STEP, partial(_step, law, saved.monitor), memory, inputs, command),
        ]

    def single() -> Function:
        modes = (
            f"{PLAIN}: a plain step; {RESET}: first reset at mode_command; {TAKE_OVER}: first take "
            f"over from mode_command; {APPLIED}: the plant got mode_command, not the last command"
        )
        inputs = *sensed, Port("mode", (), modes), Port("mode_command", commands, "see mode")
        return trace("step", _STEP, partial(_in_mode, law, saved.monitor), memory, inputs, command)

    signals = {"measurement": saved.measurements, "reference": tracked, "command": saved.inputs}
    return Interface(saved.dt, saved.time_unit, layout(memory), signals, STATUSES, calls, single)


def _step(
    law: Law,
    monitor: Monitor | None,
    memory: Memory,
    measurement: Array,
    reference: Array,
    applied: Array,
    applied_given: Array,
) -> tuple:
    applied = np.where(applied_given, applied, memory.state.command)
    memory, command, good = cycle.advance(law, memory, measurement, reference, applied)
    inside = cycle.inside(monitor, measurement, reference)
    return memory, command, np.where(good, np.where(inside, OK, OUTSIDE_REGION), FAULT)


def _in_mode(
    law: Law,
    monitor: Monitor | None,
    memory: Memory,
    measurement: Array,
    reference: Array,
    mode: Array,
    mode_command: Array,
) -> tuple:
    beginning = (mode == RESET) | (mode == TAKE_OVER)
    other = np.where((mode == PLAIN) | (mode == APPLIED), OK, FAULT)
    begun, status = branch(
        beginning, lambda: cycle.begin(law, memory, mode, mode_command), lambda: (memory, other)
    )
    # A bad mode or mode_command makes the step fault too.
    measurement = np.where(status == FAULT, np.inf, measurement)
    return _step(law, monitor, begun, measurement, reference, mode_command, mode == APPLIED)
