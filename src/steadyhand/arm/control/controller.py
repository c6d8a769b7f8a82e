"""A saved arm controller, running on NumPy."""

from __future__ import annotations

import logging
import math
from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.control import cycle as arm_cycle
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.guards import CAUSES
from steadyhand.arm.control.storage import unpack_arm
from steadyhand.arm.control.task_space import ArmGains, ArmState, blank_state
from steadyhand.arm.control.tracking import LOW_LEVELS, LowLevels
from steadyhand.controller.cycle import OK
from steadyhand.controller.faults import as_signal, require_finite
from steadyhand.controller.storage import SavedController
from steadyhand.errors import ControllerFault, InputError


class ArmController:
    """Call `step` once every `dt`, and always apply the torque that it returns.

    `status` is that of the last step: 0, 1 if a singularity or a torque limit changed the torque,
    or 2 once a guard has stopped the arm. A bad signal raises ControllerFault and changes nothing.
    """

    def __init__(
        self, saved: SavedController, dt: float | None = None, low_levels: LowLevels = LOW_LEVELS
    ) -> None:
        self.saved = saved
        self.levels, self.settings = unpack_arm(saved, low_levels)
        self.gains = timed_gains(self.settings.gains, self.settings.periods, dt)
        self.dt = self.gains.period
        self.constants = arm_cycle.Constants(
            self.gains, self.levels, self.settings.guards, self.settings.base or Pose()
        )
        self._like = blank_state(len(self.gains.posture))
        self.memory = arm_cycle.blank(self.gains, self.levels)
        self.status = OK

    @property
    def in_region(self) -> bool:
        """False after a step that no proof covers, whose status was not 0."""
        return self.status == OK

    @property
    def fault(self) -> str | None:
        """Why a guard has stopped the arm. It brakes until `reset`."""
        return CAUSES.get(int(self.memory.stop))

    def reset(self, command: ArrayLike | None = None) -> None:
        """Begin an episode, keeping the tare. Torque moves on from `command`, or from gravity's."""
        memory = arm_cycle.blank(self.gains, self.levels)
        if command is not None:
            torque = finite_signal("command", command, memory.torque.shape)
            memory = memory._replace(running=np.ones(()), torque=torque)
        self.memory = memory._replace(force_offset=self.memory.force_offset)
        self.status = OK

    def tare(self, readings: ArrayLike) -> None:
        """Zero the force sensor, from `readings` (count, 3) taken at rest and out of contact."""
        self.memory = self.memory._replace(force_offset=mean_reading(readings, 3))

    def step(self, arm: ArmState, objects: ArrayLike = ()) -> np.ndarray:
        """The joint torques in N m. `objects` holds the scene's other joint positions."""
        fields = zip(ArmState._fields, arm, self._like, strict=True)
        arm = ArmState(*(as_signal(name, value, like.shape) for name, value, like in fields))
        objects = as_signal("objects", objects, (self.settings.objects,))
        stopped = self.fault
        status, good = self._tick(arm, objects)
        if not good:
            require_finite(**arm._asdict(), objects=objects)
            raise ControllerFault("the signals give no finite torque: is the mass matrix right?")
        self.status = status
        if self.fault and not stopped:
            logging.getLogger("steadyhand").error("The arm brakes until reset: %s.", self.fault)
        return self.memory.torque.copy()

    @np.errstate(all="ignore")
    def _tick(self, arm: ArmState, objects: np.ndarray) -> tuple[int, bool]:
        self.memory, status, good = arm_cycle.tick(self.constants, self.memory, arm, objects)
        return int(status), bool(good)

    def __repr__(self) -> str:
        return (
            f"ArmController {self.saved.name} ({self.settings.method}): "
            f"{len(self.gains.posture)} torques every {self.dt:g} s"
        )


def timed_gains(gains: ArmGains, periods: tuple[float, ...], dt: float | None) -> ArmGains:
    if dt is None:  # the caller may run at any of the periods, so a step suits the shortest
        rate = np.multiply(gains.torque_rate, min(periods) / periods[0])
        return gains._replace(period=periods[0], torque_rate=tuple(rate.tolist()))
    if not any(math.isclose(dt, period) for period in periods):
        raise InputError(
            f"the arm's controller runs at a period of {' or '.join(map(str, periods))} s, "
            f"not {dt:g}"
        )
    return gains._replace(period=dt)


def mean_reading(readings: ArrayLike, axes: int) -> np.ndarray:
    count = len(readings) if isinstance(readings, Sized) else 0
    return finite_signal("force", readings, (max(count, 1), axes)).mean(axis=0)


def finite_signal(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = as_signal(name, value, shape)
    require_finite(**{name: array})
    return array.copy()  # the memory keeps some, and a caller may reuse its buffer
