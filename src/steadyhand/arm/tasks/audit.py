"""Watching episodes for what the proof does not cover, what would stop a robot, and ripple."""

from __future__ import annotations

import mujoco
import numpy as np

from steadyhand.arm.control.guards import excesses
from steadyhand.arm.proof.axis import DAMPING_TIME
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.contact import subtree
from steadyhand.arm.robot.kernels import FORCE, NET, compiled
from steadyhand.arm.robot.settings import CONTROL_PERIOD, SUBSTEPS
from steadyhand.arm.tasks.stage import Stage


class Audit:
    """Call it after each control step. It has a row for each simulation, until `clear`."""

    def __init__(self, stage: Stage) -> None:
        stage.batch.keep_substeps()
        self._stage, arm, count = stage, stage.batch.arm, stage.batch.count
        self._data, model = mujoco.MjData(arm.model), arm.model
        self._qpos = self._data.qpos
        # For each geom: 1 on the tool, infinity on another link, which the force sensor does not
        # feel, and 0 off the arm.
        self._roles = np.where(np.isin(model.geom_bodyid, arm.links), np.inf, 0)
        self._roles[np.isin(model.geom_bodyid, subtree(model, model.site_bodyid[arm.tip]))] = 1
        self._pyramidal = model.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL.value
        self._joints, self._touched = (arm.positions, arm.dofs), np.zeros(count, bool)
        self.stiffness = np.zeros(count)  # N/m, the most that the arm has met
        self.tripped = np.zeros(count, bool)  # whether a running controller's guard would have
        # Where a force is wanted: the sum of its squared errors, and of the physics steps that
        # count; and whether the tool, having touched, was in the air for one.
        self.squares, self.skipped = np.zeros((count, 2)), np.zeros(count, bool)

    def __call__(self, batch: ArmBatch) -> None:
        assert batch.substeps
        force, (positions, dofs) = batch.loop.peaks[:, FORCE], self._joints
        joints = batch.qpos[:, positions], batch.qvel[:, dofs]
        power = (batch.loop.force[:, :3] * batch.tip_velocity()).sum(axis=1)
        sensed = batch.loop.peaks[:, NET] if batch.moments else force
        self.tripped |= np.max(excesses(batch.arm.guards, sensed, power, *joints), axis=0) > 0
        if self._stage.task.goal_force:
            self._add_pressing(batch.substeps.force)
        sims = np.flatnonzero(force > 0)
        hardest = batch.substeps.qpos[batch.substeps.peak.argmax(axis=0)[sims], sims]
        found = list(map(self._stiffness_at, sims.tolist(), hardest))
        self.stiffness[sims] = np.maximum(self.stiffness[sims], found)

    def clear(self) -> None:
        for array in (self.stiffness, self.tripped, self.squares, self.skipped):
            array[:] = 0

    def _stiffness_at(self, sim: int, qpos: np.ndarray) -> float:
        data = self._data
        self._qpos[:] = qpos
        mujoco.mj_fwdPosition(self._stage.model_of(sim), data)
        contact = data.contact
        contacts = contact.efc_address, contact.dim, contact.geom, contact.frame
        known = self._roles, self._pyramidal, DAMPING_TIME
        return float(_stiffness(*contacts, data.efc_KBIP, data.efc_D, *known))

    def _add_pressing(self, forces: np.ndarray) -> None:
        task, steps = self._stage.task, self._stage.steps
        size, touching = abs(task.goal_force), forces.any(axis=-1)
        squares = ((forces @ task.wanted / size - size) ** 2).sum(axis=0)
        counts = CONTROL_PERIOD * steps >= (task.path.wait if task.path else 0)
        self.squares += np.column_stack([squares * counts, SUBSTEPS * counts])
        touched = np.maximum.accumulate(touching) | self._touched & (steps > 1)
        self.skipped |= (touched & ~touching).any(axis=0)
        self._touched = touched[-1]


@compiled
def _stiffness(
    first_rows: np.ndarray,
    dims: np.ndarray,
    geoms: np.ndarray,
    frames: np.ndarray,
    kbip: np.ndarray,
    masses: np.ndarray,
    roles: np.ndarray,
    pyramidal: bool,
    damping_time: float,
) -> float:
    """In N/m, of all the tool's contacts together, on the stiffest axis.

    Each row of MuJoCo's constraints is a spring D K I and a damper D B. The proof's damper is
    `damping_time` times its spring, so more damping counts as stiffness.
    """
    x = y = z = 0.0
    for index, row in enumerate(first_rows):
        role = 0.0
        for geom in geoms[index]:
            role = max(role, roles[geom] if geom >= 0 else 0.0)
        if row < 0 or not role:
            continue
        if role > 1:
            return np.inf
        edges = max(2 * (dims[index] - 1), 1) if pyramidal else 1
        point = masses[row] * edges * max(kbip[row, 0] * kbip[row, 2], kbip[row, 1] / damping_time)
        normal = frames[index]
        x, y, z = x + point * normal[0] ** 2, y + point * normal[1] ** 2, z + point * normal[2] ** 2
    return max(x, y, z)
