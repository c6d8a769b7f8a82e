"""The six-axis admittance law, written once: NumPy runs it, Numba compiles it, exports trace it.

A turn counts as `lever` metres for each radian, and a moment as a force at that lever, so all six
axes have the same gains. With x, v and F the tip's pose, velocity and wrench, each period h is

    w+ = w + h cutoff (approach (subgoal - x) + compliance (F - F_wanted) - w)
    y  = v - w+                                     the composite variable, m/s
    z  = -damping y
    f  = core(z, s) - F_wanted                      the wrench that the joints apply
    s+ = s + h (integral z - leak s)

w is the velocity of a mass 1 / (compliance cutoff) on a damper and a spring. The core is the
slope-bounded network; the plain PI is z + s. The leak bounds s with no limit in the loop.
f holds no inertia, so an error in the model's inertia does not reach it.

As in `control/task_space.py`, the code works on scalars and allocates nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.control import task_space
from steadyhand.arm.control.task_space import TASK_AXES, ArmGains, ArmState, Scratch
from steadyhand.controller.arrays import Array, Namespace
from steadyhand.controller.law import Core

POSE = 12  # a position, then a rotation row by row
FEELING_TIME = 0.04  # s
_TINY = 1e-20  # m^2: a subgoal that is this near its target has arrived


class Admittance(NamedTuple):
    period: float
    approach: float  # 1/s
    compliance: float  # m/s for each newton
    cutoff: float  # 1/s
    damping: float  # N s/m
    integral: float  # 1/s
    leak: float  # 1/s
    lever: float  # m
    reach: float  # m: how far the subgoal may run ahead of the tip

    @property
    def speed(self) -> float:
        return self.approach * self.reach

    @property
    def force(self) -> float:
        return self.speed / self.compliance


class Memory(NamedTuple):
    """Vectors of six are in the scaled coordinates: metres and newtons on every axis."""

    subgoal: Array  # (POSE,) on its way to the target
    reference: Array  # (6,) w
    integral: Array  # (6,) s
    wanted: Array  # (6,) F_wanted, as it was last limited
    drive: Array  # (6,) the value that w is heading for
    felt: Array  # (6,) F - F_wanted, smoothed for a planner. The law does not read it


def blank(*batch: int) -> Memory:
    return Memory(np.zeros((*batch, POSE)), *np.zeros((5, *batch, TASK_AXES)))


def next_reference(gains: Admittance, reference: Array, drive: Array) -> Array:
    return reference + gains.period * gains.cutoff * (drive - reference)


def driving_velocity(gains: Admittance, offset: Array, force_error: Array) -> Array:
    return gains.approach * offset + gains.compliance * force_error


def pi_terms(gains: Admittance, composite: Array, integral: Array) -> tuple[Array, Array]:
    """z and s+"""
    z = -gains.damping * composite
    return z, integral + gains.period * (gains.integral * z - gains.leak * integral)


def axis_length(gains: Admittance, axis: int) -> float:
    return 1.0 if axis < 3 else gains.lever


def govern(xp: Namespace, gains: Admittance, tip: Array, target: Array, subgoal: Array) -> Array:
    """Move `subgoal` toward `target` while it stays within reach of `tip`. All are poses.

    Returns the share t of the way that it went: the largest, up to 1, with

        |subgoal + t (target - subgoal) - tip| <= max(reach, |subgoal - tip|)

    So the subgoal never backs away from a fixed target, and comes to rest if the tip is blocked.
    """
    ahead, along, way = 0.0, 0.0, 0.0
    for i in range(POSE):
        weight = 1.0 if i < 3 else gains.lever * gains.lever / 2  # |R - R'|^2 = 2 angle^2
        lead, rest = subgoal[i] - tip[i], target[i] - subgoal[i]
        ahead = ahead + weight * lead * lead
        along = along + weight * lead * rest
        way = way + weight * rest * rest
    room = xp.maximum(gains.reach * gains.reach - ahead, 0.0)
    share = xp.minimum((xp.sqrt(along * along + way * room) - along + _TINY) / (way + _TINY), 1.0)
    for i in range(POSE):
        subgoal[i] = subgoal[i] + share * (target[i] - subgoal[i])
    for row in range(3, POSE, 3):  # Gram and Schmidt keep it a rotation
        for above in range(3, row, 3):
            overlap = _dot(subgoal, row, above)
            for k in range(3):
                subgoal[row + k] = subgoal[row + k] - overlap * subgoal[above + k]
        length = xp.sqrt(_dot(subgoal, row, row))
        for k in range(3):
            subgoal[row + k] = subgoal[row + k] / length
    return share


def _dot(values: Array, a: int, b: int) -> Array:
    return values[a] * values[b] + values[a + 1] * values[b + 1] + values[a + 2] * values[b + 2]


def admit(
    xp: Namespace, gains: Admittance, tip: Array, wrench: Array, wanted: Array, memory: Memory
) -> None:
    """Advance w. `wrench` and `wanted` are in N and N m; `wanted` is cut to the force allowed."""
    size = 0.0
    for i in range(TASK_AXES):
        memory.wanted[i] = wanted[i] / axis_length(gains, i)
        size = size + memory.wanted[i] * memory.wanted[i]
    excess = xp.maximum(xp.sqrt(size) * gains.compliance / (gains.approach * gains.reach), 1.0)
    for i in range(TASK_AXES):
        if i < 3:
            offset = memory.subgoal[i] - tip[i]
        else:  # sin(angle) times the axis
            second, third, offset = 3 + 3 * ((i + 1) % 3), 3 + 3 * ((i + 2) % 3), 0.0
            for k in range(3):
                offset = offset + tip[second + k] * memory.subgoal[third + k]
                offset = offset - tip[third + k] * memory.subgoal[second + k]
            offset = offset * gains.lever / 2
        memory.wanted[i] = memory.wanted[i] / excess
        error = wrench[i] / axis_length(gains, i) - memory.wanted[i]
        memory.felt[i] = memory.felt[i] + gains.period / FEELING_TIME * (error - memory.felt[i])
        memory.drive[i] = driving_velocity(gains, offset, error)
        memory.reference[i] = next_reference(gains, memory.reference[i], memory.drive[i])


def wanted_torque(
    xp: Namespace,
    gains: Admittance,
    core: Core,
    joints: ArmGains,
    arm: ArmState,
    memory: Memory,
    work: Scratch,
) -> Array:
    """Advance s, and put J' f into `work.wanted`, with the posture in the null space of J.

    Returns how singular the arm is, from 0 to 1.
    """
    task_space.posture_acceleration(xp, joints, arm, work)
    for i in range(TASK_AXES):
        work.task[i] = 0.0
    singular = task_space.task_force(xp, joints, arm, work)
    for i in range(TASK_AXES):
        velocity = 0.0
        for j in range(len(joints.posture)):
            velocity = velocity + arm.jacobian[i, j] * arm.joint_velocity[j]
        composite = axis_length(gains, i) * velocity - memory.reference[i]
        z, integral = pi_terms(gains, composite, memory.integral[i])
        push = _core(xp, core, z, memory.integral[i]) - memory.wanted[i]
        work.task[i] = work.task[i] + axis_length(gains, i) * push
        memory.integral[i] = integral
    task_space.joint_torque(joints, arm, work)
    return singular


def _core(xp: Namespace, core: Core, z: Array, s: Array) -> Array:
    """`controller.law.core` for one input, in the scalar loops that Numba needs."""
    least = 0.0
    for group in range(core.offset.shape[0]):
        most = 0.0
        for piece in range(core.offset.shape[1]):
            at = group, piece, 0
            value = core.proportional[at] * z + core.integral[at] * s + core.offset[at]
            most = xp.maximum(most, value) if piece else value
        least = xp.minimum(least, most) if group else most
    return least


# What Numba must be told of.
PARTS = (
    next_reference,
    driving_velocity,
    pi_terms,
    axis_length,
    govern,
    _dot,
    admit,
    wanted_torque,
    _core,
)
