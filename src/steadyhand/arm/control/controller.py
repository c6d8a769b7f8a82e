"""A saved three-axis controller, running on NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.control import cycle
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.running import RunningArm, timed_gains
from steadyhand.arm.control.storage import unpack_arm
from steadyhand.arm.control.task_space import ArmState, blank_state
from steadyhand.arm.control.tracking import LOW_LEVELS, LowLevels
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import OK
from steadyhand.controller.faults import as_signal, require_finite
from steadyhand.controller.storage import SavedController
from steadyhand.errors import ControllerFault


class ArmController(RunningArm):
    """Call `step` once every `dt`, and always apply the torque that it returns.

    `status` is that of the last step: 0, 1 if a singularity or a torque limit changed the torque,
    or 2 once a guard has stopped the arm. A bad signal raises ControllerFault and changes nothing.
    """

    COMMAND = "torque"

    def __init__(
        self, saved: SavedController, dt: float | None = None, low_levels: LowLevels = LOW_LEVELS
    ) -> None:
        self.saved = saved
        self.levels, self.settings = unpack_arm(saved, low_levels)
        self.gains = timed_gains(self.settings.gains, self.settings.periods, dt)
        self.dt = self.gains.period
        self.constants = cycle.Constants(
            self.gains, self.levels, self.settings.guards, self.settings.base or Pose()
        )
        self.signals = blank_state(len(self.gains.posture))._asdict()
        if self.settings.objects:
            self.signals["objects"] = np.zeros(self.settings.objects)
        self.memory = self.blank = cycle.blank(self.gains, self.levels)
        self.status = OK

    def step(self, arm: ArmState, objects: ArrayLike = ()) -> np.ndarray:
        """The joint torques in N m. `objects` holds the scene's other joint positions."""
        fields = zip(ArmState._fields, arm, strict=True)
        signals = [as_signal(name, value, self.signals[name].shape) for name, value in fields]
        return self._command([*signals, as_signal("objects", objects, (self.settings.objects,))])

    def tick(self, memory: cycle.Memory, *signals: Array) -> tuple[cycle.Memory, Array, Array]:
        count = len(ArmState._fields)
        objects = (*signals, np.zeros(0))[count]
        return cycle.tick(self.constants, memory, ArmState(*signals[:count]), objects)

    def _refuse(self, signals: Sequence[np.ndarray]) -> NoReturn:
        require_finite(**dict(zip(self.signals, signals, strict=False)))
        raise ControllerFault("the signals give no finite torque: is the mass matrix right?")

    def __repr__(self) -> str:
        return (
            f"ArmController {self.saved.name} ({self.settings.method}): "
            f"{len(self.gains.posture)} torques every {self.dt:g} s"
        )
