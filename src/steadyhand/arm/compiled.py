"""The arms' running controllers with a step in C: see `exports.compiled`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steadyhand.arm.admittance import cycle as six_axes
from steadyhand.arm.admittance.controller import BLANK_SUBGOAL, AdmittanceController
from steadyhand.arm.admittance.cycle import Subgoal, TipState
from steadyhand.arm.control import cycle as three_axes
from steadyhand.arm.control.controller import ArmController
from steadyhand.arm.control.task_space import ArmState
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import branch
from steadyhand.exports.compiled import Compiled
from steadyhand.exports.program import Interface, Port, layout, trace

# The exports have one status for a bad signal and for a guard's trip. Python tells them apart.
BAD_SIGNAL = 3


class CompiledArmController(Compiled, ArmController):
    def __init__(self, controller: ArmController) -> None:
        fields, objects = len(ArmState._fields), np.zeros(controller.settings.objects)

        def tick(memory: three_axes.Memory, *signals: Array) -> tuple:
            arm, given = ArmState(*signals[:fields]), (*signals, objects)[fields]
            return three_axes.tick(controller.constants, memory, arm, given)

        like = [*controller._like, *[objects] * bool(objects.size)]
        super().__init__(controller, _interface(controller, tick, like))

    def _tick(self, arm: ArmState, objects: np.ndarray) -> tuple[int, bool]:
        status = self._step((*arm, objects))
        return status, status != BAD_SIGNAL


class CompiledAdmittanceController(Compiled, AdmittanceController):
    def __init__(self, controller: AdmittanceController) -> None:
        fields = len(controller.like)

        def tick(memory: six_axes.Memory, *signals: Array) -> tuple:
            arm, goal = type(controller.like)(*signals[:fields]), Subgoal(*signals[fields:])
            return six_axes.tick(controller.parts, memory, arm, goal)

        like = [*controller.like, *BLANK_SUBGOAL]
        super().__init__(controller, _interface(controller, tick, like))

    def _tick(self, arm: ArmState | TipState, subgoal: Subgoal) -> tuple[int, bool]:
        status = self._step((*arm, *subgoal))
        return status, status != BAD_SIGNAL


def _interface(controller: Any, tick: Callable[..., tuple], like: Sequence[Array]) -> Interface:
    def step(memory: Any, **signals: Array) -> tuple:
        after, status, good = tick(memory, *signals.values())
        return branch(good, lambda: (after, status), lambda: (memory, BAD_SIGNAL))

    inputs = [Port(f"signal_{index}", signal.shape, "") for index, signal in enumerate(like)]
    calls = [trace("step", "", step, controller.memory, inputs)]
    state = layout(controller.memory)
    return Interface(controller.dt, "s", state, {}, {}, lambda: calls, lambda: calls[0])
