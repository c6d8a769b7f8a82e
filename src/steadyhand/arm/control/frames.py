"""A robot reports in the frame of its base. The controller works in the frame of its scene."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.control.task_space import ArmState


class Pose(NamedTuple):
    """Of one frame in another: p_other = rotation p + position."""

    position: tuple[float, ...] = (0.0, 0.0, 0.0)
    rotation: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)  # row by row

    def inverse(self) -> Pose:
        back = np.reshape(self.rotation, (3, 3)).T
        return Pose(tuple((-back @ self.position).tolist()), tuple(back.ravel().tolist()))

    def apply(self, arm: ArmState) -> ArmState:
        """The same state in the other frame."""
        if self == Pose():
            return arm
        turn = np.reshape(self.rotation, (3, 3))
        return arm._replace(
            tip_position=turn @ arm.tip_position + np.array(self.position),
            tip_rotation=turn @ arm.tip_rotation,
            jacobian=np.concatenate([turn @ arm.jacobian[:3], turn @ arm.jacobian[3:]]),
            force=np.concatenate([turn @ part for part in arm.force.reshape(-1, 3)]),
        )
