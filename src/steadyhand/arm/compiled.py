"""The arms' running controllers with a step in C: see `exports.compiled`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadyhand.arm.admittance.controller import AdmittanceController
from steadyhand.arm.control.controller import ArmController
from steadyhand.arm.control.running import RunningArm
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import branch
from steadyhand.exports.compiled import Compiled
from steadyhand.exports.program import Interface, Port, layout, trace

# The exports have one status for a bad signal and for a guard's trip. Python tells them apart.
BAD_SIGNAL = 3


class _CompiledArm(Compiled):
    def __init__(self, controller: RunningArm) -> None:
        def step(memory: Any, **signals: Array) -> tuple:
            after, status, good = controller.tick(memory, *signals.values())
            return branch(good, lambda: (after, status), lambda: (memory, BAD_SIGNAL))

        inputs = [Port(name, like.shape, "") for name, like in controller.signals.items()]
        calls, state = [trace("step", "", step, controller.blank, inputs)], layout(controller.blank)
        interface = Interface(controller.dt, "s", state, {}, {}, lambda: calls, lambda: calls[0])
        super().__init__(controller, interface)

    def _advance(self, signals: Sequence[np.ndarray]) -> tuple[int, bool]:
        status = self._step(signals)
        return status, status != BAD_SIGNAL


class CompiledArmController(_CompiledArm, ArmController):
    pass


class CompiledAdmittanceController(_CompiledArm, AdmittanceController):
    pass
