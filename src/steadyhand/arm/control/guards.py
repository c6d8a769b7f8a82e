"""The limits beyond which a running arm stops, how it stops, and the limits on its torque."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.control.task_space import ArmGains, ArmState, limit_torque
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, branch
from steadyhand.controller.law import Array

FORCE_LIMIT = 15.0  # N
# A surface does next to no work on the tip. With the force's sign reversed it seems to, as the law
# drives the tip into it: this limit trips at about 1.5 N, while a heavy arm can still stop gently.
POWER_LIMIT = 0.08  # W
HINGE_SPEED_LIMIT, SLIDE_SPEED_LIMIT = 1.5, 0.5  # rad/s and m/s
UNLIMITED = 1e9  # the end of a joint that has no range: JSON has no infinity
LOOKAHEAD = 0.1  # s: several times the brake's time constant
ROTATION_SLACK = 0.1  # rad, for calibration

# Why an arm stopped, by the number that its memory holds. 0 is an arm that has not.
CAUSES = {
    1: "the force is beyond its limit",
    2: "the force drives the tip along: check its sign and its tare",
    3: "a joint is beyond its speed limit",
    4: "a joint is at the end of its range, or about to reach it",
    5: "the tip's rotation does not fit the joint positions: check its frame and its order",
}


class Guards(NamedTuple):
    force: float  # N, on the size of the tared force
    power: float  # W, on that force times the tip's velocity
    speed: tuple[float, ...]  # (n,)
    lowest: tuple[float, ...]  # (n,) joint positions
    highest: tuple[float, ...]


def excesses(
    guards: Guards, force: Array, power: Array, position: Array, speed: Array
) -> list[Array]:
    """For causes 1 to 4, a number that is positive past the limit. Leading axes are a batch."""
    ahead = position + LOOKAHEAD * speed
    low, high = np.minimum(position, ahead), np.maximum(position, ahead)
    return [
        force - guards.force,
        power - guards.power,
        (abs(speed) - np.array(guards.speed)).max(axis=-1),
        np.maximum(np.array(guards.lowest) - low, high - np.array(guards.highest)).max(axis=-1),
    ]


def breach(guards: Guards, gains: ArmGains, arm: ArmState) -> Array:
    """The first of CAUSES that holds, or 0.

    No joint turns the tip by more than its own angle, so in the right frame

        |R - R_home|_F / sqrt(2) <= angle(R, R_home) <= sum |q - q_home|
    """
    error = arm.tip_rotation.reshape(-1) - np.array(gains.rotation)
    travel = abs(arm.joint_position - np.array(gains.posture)).sum()
    force = np.sqrt(arm.force.dot(arm.force))
    power = arm.force.dot(arm.jacobian[:3] @ arm.joint_velocity)
    found = excesses(guards, force, power, arm.joint_position, arm.joint_velocity)
    found.append(np.sqrt((error * error).sum() / 2) - travel - ROTATION_SLACK)
    cause: Array = 0.0
    for number in reversed(CAUSES):
        cause = np.where(found[number - 1] > 0, float(number), cause)
    return cause


def brake(gains: ArmGains, arm: ArmState) -> Array:
    """tau = gravity + coriolis - bandwidth M dq/dt

    It has no spring, so it pushes on nothing. It uses no signal of the tip, which may be the fault.
    """
    return arm.gravity + arm.coriolis - gains.bandwidth * (arm.mass @ arm.joint_velocity)


def limited(
    gains: ArmGains, running: Array, last: Array, gravity: Array, wanted: Array
) -> tuple[Array, Array]:
    """The torque, on its way from `last` or at first from `gravity`; and 0 if it is `wanted`."""
    limit, start = np.array(gains.torque_limit), branch(running > 0, lambda: last, lambda: gravity)
    torque = np.minimum(np.maximum(start, -limit), limit)
    return torque, limit_torque(np, gains, wanted, torque)


def status(stop: Array, outside: Array) -> Array:
    """Of a step, from a guard's cause and from whether anything left the proof."""
    unstopped = branch(outside > 0, lambda: OUTSIDE_REGION, lambda: OK)
    return branch(stop > 0, lambda: FAULT, lambda: unstopped)
