"""Watching episodes for what the proof does not cover, what would stop a robot, and ripple."""

from __future__ import annotations

import mujoco
import numpy as np

from steadyhand.arm.control.guards import excesses
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.contact import contact_stiffness, subtree
from steadyhand.arm.robot.kernels import FORCE, NET
from steadyhand.arm.robot.settings import CONTROL_PERIOD, SUBSTEPS
from steadyhand.arm.tasks.stage import Stage


class Audit:
    """Call it after each control step. It has a row for each simulation, until `clear`."""

    def __init__(self, stage: Stage) -> None:
        batch, self._model_of = stage.batch, stage.model_of
        arm, count = batch.arm, batch.count
        self._poses = batch.hardest_pose = np.zeros_like(batch.qpos)
        self._data, model = mujoco.MjData(arm.model), arm.model
        self._roles = np.where(np.isin(model.geom_bodyid, arm.links), np.inf, 0)
        self._roles[np.isin(model.geom_bodyid, subtree(model, model.site_bodyid[arm.tip]))] = 1
        self.stiffness = np.zeros(count)  # N/m, the most that the arm has met
        self.tripped = np.zeros(count, bool)  # whether a running controller's guard would have
        # The sum of the squared errors from any wanted force, and of the physics steps that count.
        self.squares, self._stage = np.zeros((count, 2)), stage
        if stage.task.goal_force:
            batch.every_force = np.zeros((SUBSTEPS, count, 3))

    def __call__(self, batch: ArmBatch) -> None:
        arm, force = batch.arm, batch.loop.peaks[:, FORCE]
        joints = batch.qpos[:, arm.positions], batch.qvel[:, arm.dofs]
        power = (batch.loop.force[:, :3] * batch.tip_velocity()).sum(axis=1)
        sensed = batch.loop.peaks[:, NET] if batch.moments else force
        self.tripped |= np.max(excesses(arm.guards, sensed, power, *joints), axis=0) > 0
        if batch.every_force is not None:
            task, size = self._stage.task, abs(self._stage.task.goal_force)
            squares = ((batch.every_force @ task.wanted / size - size) ** 2).sum(axis=0)
            counts = CONTROL_PERIOD * self._stage.steps >= (task.path.wait if task.path else 0)
            self.squares += np.column_stack([squares * counts, SUBSTEPS * counts])
        for sim in np.flatnonzero(force > 0).tolist():
            self._data.qpos = self._poses[sim]
            found = contact_stiffness(self._model_of(sim), self._data, self._roles)
            self.stiffness[sim] = max(self.stiffness[sim], found)

    def clear(self) -> None:
        self.stiffness[:], self.tripped[:], self.squares[:] = 0, False, 0
