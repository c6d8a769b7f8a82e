"""A saved six-axis controller, running on NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import msgspec
import numpy as np

from steadyhand.arm.admittance import cycle, storage
from steadyhand.arm.admittance.cycle import Subgoal, TipState
from steadyhand.arm.control.running import RunningArm, timed_gains
from steadyhand.arm.control.task_space import TASK_AXES, ArmState, blank_state
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import OK
from steadyhand.controller.faults import as_signal, require_finite
from steadyhand.controller.storage import SavedController
from steadyhand.errors import ControllerFault, InputError

BLANK_SUBGOAL = Subgoal(np.zeros(3), np.eye(3), np.zeros(TASK_AXES))


class AdmittanceController(RunningArm):
    """Call `step` once every `dt`, and always apply the command that it returns.

    `status` is that of the last step: 0, 1 if no proof covers it, or 2 once a guard has stopped
    the arm. A bad signal raises ControllerFault and changes nothing.
    """

    COMMAND = "command"

    def __init__(self, saved: SavedController, dt: float | None, planner: bool = True) -> None:
        self.saved, (settings, core, trained) = saved, storage.unpack(saved)
        periods = settings.envelope.periods
        if dt is None and len(periods) > 1:  # the law's filters count on it
            raise InputError(
                f"give the period of your loop: dt={' or dt='.join(map(str, periods))}"
            )
        joints = timed_gains(settings.joints, periods, dt)
        self.dt, gains = joints.period, settings.gains._replace(period=joints.period)
        settings = msgspec.structs.replace(settings, gains=gains, joints=joints)
        self.parts = storage.Parts(settings, core, trained if planner else None)
        self.like: ArmState | TipState = blank_state(len(joints.posture), TASK_AXES)
        if settings.envelope.velocity_lag is not None:
            self.like = TipState(*(getattr(self.like, name) for name in TipState._fields))
        goal = {f"subgoal_{name}": like for name, like in BLANK_SUBGOAL._asdict().items()}
        self.signals = self.like._asdict() | goal
        self.memory = self.blank = cycle.blank(self.parts)
        self.status = OK

    @property
    def done(self) -> bool:
        """The tip rests at its subgoal; or a planner has reached its goal, and holds the pose."""
        return bool(self.memory.progress == cycle.DONE)

    @property
    def blocked(self) -> bool:
        """The tip rests short of its subgoal."""
        return bool(self.memory.progress == cycle.BLOCKED)

    def step(self, arm: ArmState | TipState, subgoal: Subgoal) -> np.ndarray:
        """The joint torques in N m; or the tip's linear and angular velocity, if so designed.

        `arm.force` has six values: the force on the tool, then its moment about the tip. In a
        trained run `subgoal` is the planner's goal.
        """
        signals = [*_read(arm, self.like, ""), *_read(subgoal, BLANK_SUBGOAL, "subgoal's ")]
        return self._command(signals)

    def tick(self, memory: cycle.Memory, *signals: Array) -> tuple[cycle.Memory, Array, Array]:
        return cycle.tick(self.parts, memory, *self._split(signals))

    def _split(self, signals: Sequence[Array]) -> tuple[ArmState | TipState, Subgoal]:
        count = len(self.like)
        return type(self.like)(*signals[:count]), Subgoal(*signals[count:])

    def _refuse(self, signals: Sequence[np.ndarray]) -> NoReturn:
        arm, subgoal = self._split(signals)
        require_finite(**arm._asdict(), subgoal=np.concatenate(subgoal, axis=None))
        for name, matrix in (("tip_rotation", arm.tip_rotation), ("subgoal", subgoal.rotation)):
            if not cycle.is_rotation(matrix):
                raise ControllerFault(f"the {name} holds no rotation matrix: {matrix.tolist()}")
        raise ControllerFault("the signals give no finite command: is the mass matrix right?")

    def __repr__(self) -> str:
        what = "torques" if isinstance(self.like, ArmState) else "velocities"
        size = len(self.memory.command)
        return f"AdmittanceController {self.saved.name}: {size} {what} every {self.dt:g} s"


def _read(given: tuple, like: Any, whose: str) -> list[np.ndarray]:
    if missing := [name for name in like._fields if not hasattr(given, name)]:
        raise ControllerFault(f"step needs a {type(like).__name__}, with its {missing[0]}")
    pairs = like._asdict().items()
    return [as_signal(whose + key, getattr(given, key), v.shape) for key, v in pairs]
