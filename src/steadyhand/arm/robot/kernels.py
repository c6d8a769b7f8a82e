"""Numba loops between MuJoCo's batched arrays and the task-space law."""

from __future__ import annotations

import inspect
import zlib
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from steadyhand.arm.admittance import law as admittance
from steadyhand.arm.control import task_space as arm_law
from steadyhand.arm.control.task_space import ArmGains, ArmState
from steadyhand.arm.robot.contact import CONTACT_SLOTS
from steadyhand.arm.robot.settings import SUBSTEPS
from steadyhand.controller.law import Core

# `_nrt=False` drops reference counting, which would take half the time, where nothing allocates.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "fastmath": {"contract"}}
_LEAN: dict[str, Any] = _OPTIONS | {"_nrt": False}
for _part in (*arm_law.PARTS, *admittance.PARTS):
    register_jitable(**_LEAN)(_part)
for _maker in (arm_law.blank_state, arm_law.scratch):
    register_jitable(**_OPTIONS)(_maker)
compiled = numba.njit(cache=True, **_LEAN)
# Numba's cache watches this file alone. In a Layout, this array's type ties it to the law's too.
_SOURCE = inspect.getsource(arm_law) + inspect.getsource(admittance)
LAW_VERSION = np.zeros(1, [(f"law{zlib.crc32(_SOURCE.encode())}", float)])

# Columns of Loop.peaks: the largest value of each over one control period.
FORCE, PENETRATION, SINGULAR, LIMITED = range(4)
# Where moments are sensed there follow the largest net force, and its mean on three axes.
NET, MEAN = 4, 5

# The cdof and cinert of one model. Both are about its centre of mass, so they go together.
Weighed = tuple[np.ndarray, np.ndarray]


class Layout(NamedTuple):
    """Where the arm is in MuJoCo's arrays. Its joints and its bodies are each consecutive."""

    position: int  # in a state row, as are the next two
    velocity: int
    applied: int
    dof: int
    tip: int
    root: int
    bodies_end: int
    net_force: int  # in sensordata, as is the next
    contacts: int
    gravity: tuple[float, float, float]
    joint_body: tuple[int, ...]
    mass_index: np.ndarray  # (n, n) into the sparse M; -1 for a zero
    law: np.ndarray = LAW_VERSION


class Dynamics(NamedTuple):
    """Live outputs of a mujoco Batch, under their own names. Spatial vectors are angular first."""

    site_xpos: np.ndarray
    site_xmat: np.ndarray
    subtree_com: np.ndarray
    cdof: np.ndarray
    cinert: np.ndarray
    M: np.ndarray
    qfrc_bias: np.ndarray
    qfrc_passive: np.ndarray


class Loop(NamedTuple):
    """The inner loop's own state, a row for each simulation."""

    torque: np.ndarray  # the last command
    force_line: np.ndarray  # (sims, delay + 1, 3 or 6): true forces, oldest first
    force: np.ndarray  # what the controller reads
    peaks: np.ndarray


@compiled
def read_arm(
    at: Layout, state: np.ndarray, live: Dynamics, weighed: Weighed, sim: int, arm: ArmState
) -> None:
    """Fill `arm`, but for its force. `weighed` is the model that gravity compensation uses."""
    joints = len(at.joint_body)
    for i in range(3):
        arm.tip_position[i] = live.site_xpos[sim, at.tip, i]
        for k in range(3):
            arm.tip_rotation[i, k] = live.site_xmat[sim, at.tip, 3 * i + k]
    _gravity(at, (live.cdof, live.cinert), sim, arm.coriolis)
    _gravity(at, weighed, sim, arm.gravity)
    for j in range(joints):
        dof = at.dof + j
        arm.joint_position[j] = state[sim, at.position + j]
        arm.joint_velocity[j] = state[sim, at.velocity + j]
        arm.coriolis[j] = live.qfrc_bias[sim, dof] - live.qfrc_passive[sim, dof] - arm.coriolis[j]
        for i in range(3):
            a, b = (i + 1) % 3, (i + 2) % 3
            arm.jacobian[3 + i, j] = live.cdof[sim, dof, i]
            arm.jacobian[i, j] = (
                live.cdof[sim, dof, 3 + i]
                + live.cdof[sim, dof, a] * (arm.tip_position[b] - live.subtree_com[sim, at.root, b])
                - live.cdof[sim, dof, b] * (arm.tip_position[a] - live.subtree_com[sim, at.root, a])
            )
        for k in range(j + 1):
            index = at.mass_index[j, k]
            arm.mass[j, k] = arm.mass[k, j] = live.M[sim, index] if index >= 0 else 0.0


@compiled
def _gravity(at: Layout, weighed: Weighed, sim: int, out: np.ndarray) -> None:
    """The torque that holds up everything beyond each joint, from its mass and first moment."""
    (gx, gy, gz), (cdof, cinert) = at.gravity, weighed
    mass = x = y = z = 0.0
    end = at.bodies_end
    for j in range(len(at.joint_body) - 1, -1, -1):
        for body in range(at.joint_body[j], end):
            x, y = x + cinert[sim, body, 6], y + cinert[sim, body, 7]
            z, mass = z + cinert[sim, body, 8], mass + cinert[sim, body, 9]
        end, dof = at.joint_body[j], at.dof + j
        out[j] = -(
            cdof[sim, dof, 0] * (y * gz - z * gy)
            + cdof[sim, dof, 1] * (z * gx - x * gz)
            + cdof[sim, dof, 2] * (x * gy - y * gx)
            + mass * (cdof[sim, dof, 3] * gx + cdof[sim, dof, 4] * gy + cdof[sim, dof, 5] * gz)
        )


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def drive_tip(
    gains: ArmGains,
    at: Layout,
    state: np.ndarray,
    live: Dynamics,
    weighed: Weighed,
    loop: Loop,
    sims: np.ndarray,
    subgoal: np.ndarray,
    correction: np.ndarray,
) -> None:
    # Made here, their sizes are constants and the compiler can unroll the law.
    joints = len(gains.posture)
    arm, work = arm_law.blank_state(joints), arm_law.scratch(joints)
    goal, command, torque = np.zeros(3), np.zeros(3), np.zeros(joints)
    for sim in sims:
        read_arm(at, state, live, weighed, sim, arm)
        for i in range(3):
            arm.force[i], goal[i], command[i] = (
                loop.force[sim, i],
                subgoal[sim, i],
                correction[sim, i],
            )
        for j in range(joints):
            torque[j] = loop.torque[sim, j]
        singular, limited = arm_law.task_space_step(np, gains, arm, goal, command, torque, work)
        loop.peaks[sim, SINGULAR] = max(loop.peaks[sim, SINGULAR], singular)
        loop.peaks[sim, LIMITED] = max(loop.peaks[sim, LIMITED], limited)
        for j in range(joints):
            state[sim, at.applied + j] = loop.torque[sim, j] = torque[j]


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def drive_admittance(
    gains: ArmGains,
    at: Layout,
    state: np.ndarray,
    live: Dynamics,
    weighed: Weighed,
    loop: Loop,
    sims: np.ndarray,
    law: admittance.Admittance,
    core: Core,
    memory: admittance.Memory,
    target: np.ndarray,
    wanted: np.ndarray,
) -> None:
    joints = len(gains.posture)
    arm, work, tip = arm_law.blank_state(joints), arm_law.scratch(joints), np.zeros(12)
    for sim in sims:
        read_arm(at, state, live, weighed, sim, arm)
        for i in range(12):
            tip[i] = live.site_xpos[sim, at.tip, i] if i < 3 else live.site_xmat[sim, at.tip, i - 3]
        a, b, c, d, e, f = memory
        own = admittance.Memory(a[sim], b[sim], c[sim], d[sim], e[sim], f[sim])
        admittance.govern(np, law, tip, target[sim], own.subgoal)
        admittance.admit(np, law, tip, loop.force[sim], wanted[sim], own)
        singular = admittance.wanted_torque(np, law, core, gains, arm, own, work)
        limited = arm_law.limit_torque(np, gains, work.wanted, loop.torque[sim])
        loop.peaks[sim, SINGULAR] = max(loop.peaks[sim, SINGULAR], singular)
        loop.peaks[sim, LIMITED] = max(loop.peaks[sim, LIMITED], limited)
        for j in range(joints):
            state[sim, at.applied + j] = loop.torque[sim, j]


@compiled
def drive_joints(
    gains: ArmGains,
    at: Layout,
    state: np.ndarray,
    live: Dynamics,
    weighed: Weighed,
    loop: Loop,
    sims: np.ndarray,
    torque: np.ndarray,
    wanted: np.ndarray,
) -> None:
    for sim in sims:
        _gravity(at, weighed, sim, wanted)
        for j in range(len(gains.posture)):
            wanted[j] += torque[sim, j]
        limited = arm_law.limit_torque(np, gains, wanted, loop.torque[sim])
        loop.peaks[sim, LIMITED] = max(loop.peaks[sim, LIMITED], limited)
        for j in range(len(gains.posture)):
            state[sim, at.applied + j] = loop.torque[sim, j]


@compiled
def sense(
    net_force: int,
    contacts: int,
    sensors: np.ndarray,
    force_line: np.ndarray,
    force: np.ndarray,
    peaks: np.ndarray,
    sims: np.ndarray,
    error: np.ndarray,
    tip: np.ndarray,
) -> None:
    """After a physics step: delay the force, add the sensor's `error`, and raise the peaks.

    If `force` has six axes, the last three are the moment about `tip`.
    It takes a Loop's arrays one by one, since Numba is slow to find the type of a tuple.
    """
    newest = force_line.shape[1] - 1
    for sim in sims:
        for i in range(force.shape[1]):
            for age in range(newest):
                force_line[sim, age, i] = force_line[sim, age + 1, i]
            force_line[sim, newest, i] = sensors[sim, net_force + i]
            if i >= 3:
                a, b = net_force + (i + 1) % 3, net_force + (i + 2) % 3
                along = sensors[sim, a + 6] - tip[sim, a - net_force]
                across = sensors[sim, b + 6] - tip[sim, b - net_force]
                force_line[sim, newest, i] += along * sensors[sim, b] - across * sensors[sim, a]
            force[sim, i] = force_line[sim, 0, i] + (error[sim, i] if i < 3 else 0.0)
        total = 0.0
        for slot in range(contacts, contacts + 4 * CONTACT_SLOTS, 4):
            x, y, z = sensors[sim, slot], sensors[sim, slot + 1], sensors[sim, slot + 2]
            total += np.sqrt(x * x + y * y + z * z)
            peaks[sim, PENETRATION] = max(peaks[sim, PENETRATION], -sensors[sim, slot + 3])
        peaks[sim, FORCE] = max(peaks[sim, FORCE], total)
        if peaks.shape[1] > NET:
            net = force_line[sim, newest]
            x, y, z = net[0], net[1], net[2]
            peaks[sim, NET] = max(peaks[sim, NET], np.sqrt(x * x + y * y + z * z))
            for i in range(3):
                peaks[sim, MEAN + i] += net[i] / SUBSTEPS


@compiled
def tip_velocity(
    at: Layout, state: np.ndarray, live: Dynamics, arm: ArmState, out: np.ndarray
) -> None:
    for sim in range(len(out)):
        read_arm(at, state, live, (live.cdof, live.cinert), sim, arm)
        for i in range(3):
            out[sim, i] = 0.0
            for j in range(len(at.joint_body)):
                out[sim, i] += arm.jacobian[i, j] * arm.joint_velocity[j]
