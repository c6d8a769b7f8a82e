"""Many simulations of one arm, each under the task-space law. This class owns the MuJoCo state."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import mujoco
import numba
import numpy as np
from mujoco.batch import Batch

from steadyhand.arm.admittance.law import Admittance, Memory
from steadyhand.arm.control.task_space import ArmState, blank_state
from steadyhand.arm.robot import kernels
from steadyhand.arm.robot.contact import CONTACTS, NET_FORCE
from steadyhand.arm.robot.model import Arm
from steadyhand.arm.robot.settings import EXACT, SUBSTEPS, TARE_SAMPLES, Conditions
from steadyhand.controller.law import Core

# Stepping on to this stage leaves poses, Jacobians and inertias current, at no extra cost.
CURRENT = mujoco.mjtStage.mjSTAGE_VEL.value
DIVERGED = [
    mujoco.mjtWarning.mjWARN_BADQPOS.value,
    mujoco.mjtWarning.mjWARN_BADQVEL.value,
    mujoco.mjtWarning.mjWARN_BADQACC.value,
]


class Substeps(NamedTuple):
    """Each physics step of the last control period: (SUBSTEPS, count, ...)."""

    qpos: np.ndarray  # at which the step's forces acted
    peak: np.ndarray  # the largest summed force so far in the period
    force: np.ndarray  # the true net force


class ArmBatch:
    """No simulation depends on another. A step frees the GIL, so give each core a batch."""

    def __init__(
        self, arm: Arm, count: int, conditions: Conditions = EXACT, moments: bool = False
    ) -> None:
        """With `moments` a force has six values: the last three are its moment about the tip."""
        self.arm, self.count, self.conditions, self.moments = arm, count, conditions, moments
        axes = 6 if moments else 3
        model = copy.copy(arm.model)
        model.dof_frictionloss[arm.dofs] += conditions.joint_friction
        if conditions.joint_friction:
            model.dof_solimp[arm.dofs, :2] = 0.99  # or a stuck joint creeps
        self.world = Batch(model, count, 1, persistent=True)
        # With wrong masses, the controller's dynamics come from a second batch in the same state.
        self._nominal = Batch(arm.model, count, 1) if conditions.mass_error else self.world
        self._live = kernels.Dynamics(*map(self._nominal.bind, kernels.Dynamics._fields))
        weighed = self._nominal if conditions.gravity_error else self.world
        self._weighed = weighed.bind("cdof"), weighed.bind("cinert")
        self._sensors = self.world.bind("sensordata")
        self._layout = _layout(arm)
        joints = len(arm.joints)
        self._reading, self._wanted = blank_state(joints), np.zeros(joints)
        self._subgoal, self._correction = np.zeros((count, 3)), np.zeros((count, 3))
        self._torque = np.zeros((count, joints))
        self._varied: set[str] = set()
        self._entries: dict[Any, Callable] = {}
        self.loop = kernels.Loop(
            torque=np.zeros((count, joints)),
            force_line=np.zeros((count, conditions.delay_steps + 1, axes)),
            force=np.zeros((count, axes)),
            peaks=np.zeros((count, 8 if moments else 4)),
        )
        self.bias = np.zeros((count, 3))
        self._error = np.zeros((SUBSTEPS, count, 3))
        self._noise: dict[int, np.random.Generator] = {}
        self.qpos, self.qvel = self.world.bind("qpos"), self.world.bind("qvel")
        self.tip = self._live.site_xpos[:, arm.tip]
        self.tip_rotation = self._live.site_xmat[:, arm.tip]
        self.active = np.arange(count)  # the simulations that a step advances
        self._to_base = arm.base.inverse()
        self.substeps: Substeps | None = None  # after `keep_substeps`

    def __reduce__(self) -> tuple:
        weights = {name: self.world.expand(name) for name in self._varied}
        own = self.bias, self._noise, self.active, self.substeps
        kept = self.world.state, self.loop, weights, own
        return ArmBatch, (self.arm, self.count, self.conditions, self.moments), kept

    def __setstate__(self, kept: tuple) -> None:
        state, loop, weights, own = kept
        self.bias, self._noise, self.active, self.substeps = own
        for name, values in weights.items():
            self.vary(name)[:] = values
        self.restore(state, loop)

    def vary(self, name: str) -> np.ndarray:
        """A field of the true model, with a row for each simulation."""
        self._varied.add(name)
        return self.world.expand(name)

    def keep_substeps(self) -> None:
        shapes = self.qpos.shape, (self.count,), (self.count, 3)
        self.substeps = Substeps(*(np.zeros((SUBSTEPS, *shape)) for shape in shapes))

    def restore(self, state: np.ndarray, loop: kernels.Loop) -> None:
        for array, saved in zip((self.world.state, *self.loop), (state, *loop), strict=True):
            array[:] = saved
        self.refresh()

    def reset(self, sim: int, qpos: np.ndarray, random: np.random.Generator) -> None:
        """Start one simulation at rest, with errors drawn from `random`."""
        conditions, model, bodies = self.conditions, self.arm.model, self.arm.bodies
        factor = 1 + conditions.mass_error * random.choice([-1, 1], len(bodies))
        if conditions.mass_error:
            self.vary("body_mass")[sim, bodies] = model.body_mass[bodies] * factor
            inertia = model.body_inertia[bodies] * factor[:, None]
            self.vary("body_inertia")[sim, bodies] = inertia
        direction = random.normal(size=3)
        self.bias[sim] = conditions.force_bias * direction / np.linalg.norm(direction)
        at_rest = self.bias[sim] + random.normal(0, conditions.force_noise, (TARE_SAMPLES, 3))
        if conditions.tare:
            self.bias[sim] -= at_rest.mean(axis=0)
        self._noise[sim] = random
        self.world.reset([sim], stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.qpos[sim] = qpos
        self.refresh([sim])
        for array in self.loop:
            array[sim] = 0
        self.loop.force[sim, :3] = self.bias[sim]
        self.loop.torque[sim] = self.read(sim).gravity

    def refresh(self, sims: list[int] | None = None) -> None:
        """Bring poses and dynamics up to date after a write to the state."""
        self.world.forward(sims, CURRENT)
        self._follow(sims)

    def step(self, subgoal: np.ndarray, correction: np.ndarray) -> None:
        """One control period under the task-space law. Both arguments are (count, 3)."""
        self._subgoal[:], self._correction[:] = subgoal, correction
        self._advance(self._bound(kernels.drive_tip, self._subgoal, self._correction))

    def step_admittance(
        self, gains: Admittance, core: Core, memory: Memory, target: np.ndarray, wanted: np.ndarray
    ) -> None:
        """One control period under the six-axis law, which changes `memory`. It needs `moments`."""
        self._advance(self._bound(kernels.drive_admittance, gains, core, memory, target, wanted))

    def step_joints(self, torque: np.ndarray) -> None:
        """One control period with `torque` (count, joints) added to gravity compensation."""
        self._torque[:] = torque
        self._advance(self._bound(kernels.drive_joints, self._torque, self._wanted))

    def step_with(self, controller: Callable[[int, ArmState], np.ndarray]) -> None:
        """One control period, asking `controller(sim, state)` for each physics step's torque."""

        def drive() -> None:
            for sim in self.active.tolist():
                torque = controller(sim, self.read(sim))
                self.world.bind("qfrc_applied")[sim, self.arm.dofs] = torque

        self._advance(drive)

    def read(self, sim: int) -> ArmState:
        """What a real robot would report now, in the frame of its base."""
        reading = blank_state(len(self.arm.joints), self.loop.force.shape[1])
        kernels.read_arm(self._layout, self.world.state, self._live, self._weighed, sim, reading)
        reading.force[:] = self.loop.force[sim]
        return self._to_base.apply(reading)

    def tip_velocity(self) -> np.ndarray:
        velocity = np.empty((self.count, 3))
        arguments = self._layout, self.world.state, self._live, self._reading, velocity
        self._entry(kernels.tip_velocity, arguments)()
        return velocity

    def diverged(self) -> np.ndarray:
        """Where MuJoCo has reset a simulation by itself since its last `reset`."""
        return self.world.warning[:, DIVERGED, 1].any(axis=1)

    def _bound(self, kernel: Any, *own: Any) -> Callable[[], None]:
        shared = self.arm.gains, self._layout, self.world.state, self._live, self._weighed
        return self._entry(kernel, (*shared, self.loop, np.array(self.active, np.int64), *own))

    def _entry(self, kernel: Any, arguments: tuple) -> Callable[[], None]:
        """A kernel's arguments must keep their types, which are looked up only the first time."""
        if kernel not in self._entries:
            self._entries[kernel] = kernel.compile(tuple(map(numba.typeof, arguments)))
        return partial(self._entries[kernel], *arguments)

    def _advance(self, drive: Callable[[], None]) -> None:
        sims = None if len(self.active) == self.count else self.active
        self.loop.peaks[:] = 0
        self._error[:] = self.bias
        if noise := self.conditions.force_noise:
            for sim in self.active.tolist():
                self._error[:, sim] += self._noise[sim].normal(0, noise, (SUBSTEPS, 3))
        kept, peak = self.substeps, self.loop.peaks[:, kernels.FORCE]
        force = self.loop.force_line[:, -1, :3]
        sensors = (self._layout.net_force, self._layout.contacts, self._sensors, *self.loop[1:])
        for substep, error in enumerate(self._error):
            drive()
            if kept:
                kept.qpos[substep] = self.qpos
            self.world.step(sims, stage=CURRENT)
            kernels.sense(*sensors, self.active, error, self.tip)
            if kept:
                kept.peak[substep], kept.force[substep] = peak, force
            self._follow(sims)

    def _follow(self, sims: np.ndarray | list[int] | None) -> None:
        if self._nominal is not self.world:
            self._nominal.state[:] = self.world.state
            self._nominal.forward(sims, CURRENT)


def _layout(arm: Arm) -> kernels.Layout:
    model, first, joints = arm.model, int(arm.dofs[0]), len(arm.joints)
    mass_index = np.full((joints, joints), -1)
    for row, dof in enumerate(arm.dofs):
        entries = model.M_rowadr[dof] + np.arange(model.M_rownnz[dof])
        mass_index[row, model.M_colind[entries] - first] = entries

    def offset(component: mujoco.mjtState) -> int:
        earlier = mujoco.mjtState.mjSTATE_INTEGRATION.value & (component.value - 1)
        return mujoco.mj_stateSize(model, earlier)

    return kernels.Layout(
        position=offset(mujoco.mjtState.mjSTATE_QPOS) + int(arm.positions[0]),
        velocity=offset(mujoco.mjtState.mjSTATE_QVEL) + first,
        applied=offset(mujoco.mjtState.mjSTATE_QFRC_APPLIED) + first,
        dof=first,
        tip=arm.tip,
        root=int(arm.bodies[0]),
        bodies_end=int(arm.links[-1]) + 1,
        net_force=int(model.sensor(NET_FORCE).adr[0]),
        contacts=int(model.sensor(CONTACTS).adr[0]),
        gravity=tuple(model.opt.gravity.tolist()),
        joint_body=tuple(model.jnt_bodyid[arm.joints].tolist()),
        mass_index=mass_index,
    )
