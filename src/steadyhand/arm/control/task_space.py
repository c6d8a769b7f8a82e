"""The arm's task-space law, written once: NumPy runs it, Numba compiles it, exports trace it.

With x, v and F the tip's position, velocity and contact force in the scene's frame, one step is

    y   = v - approach (subgoal - x) - compliance F          the composite variable, m/s
    a   = bandwidth (correction - y)                         the tip's acceleration
    tau = J' (J M^-1 J')^-1 ([a; turn] - J posture) + M posture + coriolis + gravity

`correction` is the low level's command, `turn` holds the orientation and `posture` holds the joints
that the task leaves free. The code works on scalars, has no branches, and its loops have fixed
counts. It allocates nothing: the caller owns every array, and `xp` supplies minimum and maximum.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller.law import Array, Namespace

TASK_AXES = 6
TORQUE_RATE = 999.9  # N m/s: libfranka's limit is 999.999
# The posture pulls no harder than at this offset, in rad: at a singularity it acts on the tip too.
POSTURE_PULL = 0.1
# Likewise the orientation, about each axis. So it returns at turn_frequency TURN_PULL / 2 at most.
TURN_PULL = 0.04


class ArmGains(NamedTuple):
    """Constants of the law, in SI units. Tuples let Numba see the loop counts."""

    period: float
    approach: float  # 1/s: desired speed for each metre to the subgoal
    compliance: float  # m/s given up for each newton
    bandwidth: float  # 1/s
    deadband: float  # N, on each axis
    turn_frequency: float  # rad/s, critically damped
    posture_frequency: float  # rad/s, likewise
    rotation: tuple[float, ...]  # (9,) the tip's orientation to hold, row by row
    least_mobility: tuple[float, ...]  # (6,) floors on the pivots of J M^-1 J'
    posture: tuple[float, ...]  # (n,)
    torque_limit: tuple[float, ...]  # (n,)
    torque_rate: tuple[float, ...]  # (n,) per second


class ArmState(NamedTuple):
    """What the robot reports. Vectors at the tip are in the frame of its base."""

    joint_position: Array  # (n,)
    joint_velocity: Array  # (n,)
    tip_position: Array  # (3,)
    tip_rotation: Array  # (3, 3)
    jacobian: Array  # (6, n), linear rows first
    mass: Array  # (n, n)
    coriolis: Array  # (n,), with any joint damping that is known
    force: Array  # (3,) of the surroundings on the tool; (6,) with their moment about the tip
    gravity: Array  # (n,); zeros if the robot compensates gravity itself, as a Panda does


class Scratch(NamedTuple):
    """Working memory. `system` is the lower triangle of [[M, J'], [J, 0]], factorised in place."""

    system: Array  # (n + 6, n + 6)
    task: Array  # (6,)
    posture: Array  # (n,)
    wanted: Array  # (n,)


def blank_state(joints: int, force_axes: int = 3) -> ArmState:
    return ArmState(
        joint_position=np.zeros(joints),
        joint_velocity=np.zeros(joints),
        tip_position=np.zeros(3),
        tip_rotation=np.zeros((3, 3)),
        jacobian=np.zeros((TASK_AXES, joints)),
        mass=np.zeros((joints, joints)),
        coriolis=np.zeros(joints),
        force=np.zeros(force_axes),
        gravity=np.zeros(joints),
    )


def scratch(joints: int) -> Scratch:
    size = joints + TASK_AXES
    return Scratch(np.zeros((size, size)), np.zeros(TASK_AXES), np.zeros(joints), np.zeros(joints))


def scratch_like(mass: Array) -> Scratch:
    """Of numbers, or in an export of symbols."""
    return Scratch(*(np.zeros_like(mass, shape=part.shape) for part in scratch(len(mass))))


def felt_force(xp: Namespace, gains: ArmGains, force: Array) -> Array:
    """One axis of the tared force, less the deadband."""
    return force - xp.minimum(xp.maximum(force, -gains.deadband), gains.deadband)


def composite(
    xp: Namespace, gains: ArmGains, position: Array, velocity: Array, force: Array, subgoal: Array
) -> Array:
    """The composite variable y, on one axis or on arrays of them."""
    desired = gains.approach * (subgoal - position)
    return velocity - desired - gains.compliance * felt_force(xp, gains, force)


def task_space_step(
    xp: Namespace,
    gains: ArmGains,
    arm: ArmState,
    subgoal: Array,
    correction: Array,
    torque: Array,
    work: Scratch,
) -> tuple[Array, Array]:
    """Replace `torque`, the last period's command, with this period's.

    Returns how far a singularity and how far a torque limit changed it: both are 0 if neither did.
    """
    singular = wanted_torque(xp, gains, arm, subgoal, correction, work)
    return singular, limit_torque(xp, gains, work.wanted, torque)


def wanted_torque(
    xp: Namespace, gains: ArmGains, arm: ArmState, subgoal: Array, correction: Array, work: Scratch
) -> Array:
    """Into `work.wanted`: tau, before any limit. Returns how singular the arm is, from 0 to 1."""
    posture_acceleration(xp, gains, arm, work)
    _task_acceleration(xp, gains, arm, subgoal, correction, work)
    singular = task_force(xp, gains, arm, work)
    joint_torque(gains, arm, work)
    return singular


def posture_acceleration(xp: Namespace, gains: ArmGains, arm: ArmState, work: Scratch) -> None:
    """Into `work.posture`: what would draw the joints home, were there no task."""
    joints = len(gains.posture)
    rate, stretch = gains.posture_frequency, 1.0
    for j in range(joints):
        stretch = xp.maximum(stretch, abs(gains.posture[j] - arm.joint_position[j]) / POSTURE_PULL)
    for j in range(joints):
        offset = (gains.posture[j] - arm.joint_position[j]) / stretch
        work.posture[j] = rate * (rate * offset - 2 * arm.joint_velocity[j])


def joint_torque(gains: ArmGains, arm: ArmState, work: Scratch) -> None:
    """Into `work.wanted`: J' task + M posture + coriolis + gravity."""
    joints = len(gains.posture)
    for j in range(joints):
        total = arm.coriolis[j] + arm.gravity[j]
        for k in range(joints):
            total = total + arm.mass[j, k] * work.posture[k]
        for i in range(TASK_AXES):
            total = total + arm.jacobian[i, j] * work.task[i]
        work.wanted[j] = total


def limit_torque(xp: Namespace, gains: ArmGains, wanted: Array, torque: Array) -> Array:
    """Move `torque` toward `wanted` within the limits; returns 0 if it got there.

    The rate limit shortens the whole move, since clipping each joint would turn the tip's force.
    """
    joints = len(gains.posture)
    excess, slowdown = 0.0, 1.0
    for j in range(joints):
        limit = gains.torque_limit[j]
        excess = xp.maximum(excess, abs(wanted[j]) / limit - 1)
        wanted[j] = xp.minimum(xp.maximum(wanted[j], -limit), limit)
        step = gains.torque_rate[j] * gains.period
        slowdown = xp.maximum(slowdown, abs(wanted[j] - torque[j]) / step)
    for j in range(joints):
        torque[j] = torque[j] + (wanted[j] - torque[j]) / slowdown
    return excess + (slowdown - 1)


def _task_acceleration(
    xp: Namespace, gains: ArmGains, arm: ArmState, subgoal: Array, correction: Array, work: Scratch
) -> None:
    """Into `work.task`: the wanted acceleration."""
    joints = len(gains.posture)
    for i in range(3):
        velocity, spin = 0.0, 0.0
        for j in range(joints):
            velocity = velocity + arm.jacobian[i, j] * arm.joint_velocity[j]
            spin = spin + arm.jacobian[3 + i, j] * arm.joint_velocity[j]
        y = composite(xp, gains, arm.tip_position[i], velocity, arm.force[i], subgoal[i])
        work.task[i] = gains.bandwidth * (correction[i] - y)
        # sin(angle) times the axis: it always takes the short way, and has no sign to choose.
        second, third, turn = (i + 1) % 3, (i + 2) % 3, 0.0
        for k in range(3):
            turn = turn + arm.tip_rotation[second, k] * gains.rotation[3 * third + k]
            turn = turn - arm.tip_rotation[third, k] * gains.rotation[3 * second + k]
        turn = xp.minimum(xp.maximum(turn / 2, -TURN_PULL), TURN_PULL)
        work.task[3 + i] = gains.turn_frequency * (gains.turn_frequency * turn - 2 * spin)


def task_force(xp: Namespace, gains: ArmGains, arm: ArmState, work: Scratch) -> Array:
    """task = (J M^-1 J')^-1 (task - J posture). Returns how singular the arm is, from 0 to 1.

    Eliminating the joints leaves -J M^-1 J' in the last rows. As a pivot falls from twice its
    floor to its floor, the task fades out. That leaves the posture term, which damps the joints
    and draws them toward home, so the arm stalls at the edge of its reach.
    """
    joints = len(gains.posture)
    size = joints + TASK_AXES
    system, task = work.system, work.task
    for i in range(TASK_AXES):
        for j in range(joints):
            task[i] = task[i] - arm.jacobian[i, j] * work.posture[j]
    for k in range(joints):
        for j in range(k, joints):
            system[j, k] = arm.mass[j, k]
        for i in range(TASK_AXES):
            system[joints + i, k] = arm.jacobian[i, k]
    for i in range(joints, size):
        for k in range(joints, i + 1):
            system[i, k] = 0.0
    for k in range(joints):
        eliminate(system, k, size)
    singular = 0.0
    for i in range(TASK_AXES):
        k, floor = joints + i, gains.least_mobility[i]
        # An arm with fewer than six joints always lacks some turns; that is no singularity.
        counts = i < 3 or joints >= TASK_AXES
        singular = xp.maximum(singular, counts * xp.minimum(2 + system[k, k] / floor, 1.0))
        system[k, k] = xp.minimum(system[k, k], -floor)
        eliminate(system, k, size)
        for below in range(i + 1, TASK_AXES):
            task[below] = task[below] - system[joints + below, k] * task[i]
    for i in range(TASK_AXES - 1, -1, -1):
        task[i] = -task[i] / system[joints + i, joints + i]
        for below in range(i + 1, TASK_AXES):
            task[i] = task[i] - system[joints + below, joints + i] * task[below]
    for i in range(TASK_AXES):
        task[i] = task[i] * (1 - singular)
    return singular


def eliminate(system: Array, k: int, size: int) -> None:
    """Column k of an L D L' factorisation."""
    inverse = 1 / system[k, k]
    for row in range(size - 1, k, -1):
        factor = system[row, k] * inverse
        for column in range(k + 1, row + 1):
            system[row, column] = system[row, column] - factor * system[column, k]
        system[row, k] = factor


# What Numba must be told of, to compile `task_space_step`.
PARTS = (
    felt_force,
    composite,
    task_space_step,
    wanted_torque,
    posture_acceleration,
    joint_torque,
    limit_torque,
    _task_acceleration,
    task_force,
    eliminate,
)
