"""One period of an arm's running controller: planner, low level and task-space law, each when due.

The NumPy runtime calls `tick`, and the exports are traced from it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.control import guards
from steadyhand.arm.control import levels as arm_levels
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.levels import CONTROL_PERIOD, Levels, Motion
from steadyhand.arm.control.task_space import ArmGains, ArmState
from steadyhand.controller.cycle import FAULT, blank_state, branch, sound
from steadyhand.controller.law import Array, State


class Constants(NamedTuple):
    gains: ArmGains
    levels: Levels
    guards: guards.Guards
    base: Pose  # in the scene


class Memory(NamedTuple):
    """All zeros is a controller that was just reset, with a sensor that needs no taring."""

    running: Array  # 1 once `torque` holds a command; until then it starts at gravity compensation
    ticks: Array  # since the low level last ran
    steps: Array  # of the low level, since the planner last ran
    force_offset: Array  # (3,) what the sensor reads with no contact
    subgoal: Array
    low_level: State
    correction: Array  # the low level's command
    torque: Array  # the command
    stop: Array  # 0, or from a guard's trip until the next reset, a key of guards.CAUSES


def blank(gains: ArmGains, levels: Levels) -> Memory:
    joints = len(gains.posture)
    size = len(levels.low_level.position(np.zeros(3), np.zeros(joints)))
    low_level = blank_state(levels.law, 3)
    counters = np.zeros(()), np.zeros(()), np.zeros(())
    commands = np.zeros(size), np.zeros(joints)
    return Memory(*counters, np.zeros(3), np.zeros(size), low_level, *commands, np.zeros(()))


def tick(
    fixed: Constants, memory: Memory, arm: ArmState, objects: Array
) -> tuple[Memory, Array, Array]:
    """The next memory, whose torque is the command; a status; and whether the signals were sound.

    OUTSIDE_REGION means that a singularity or a torque limit changed the command. A FAULT is a
    guard's trip, after which the arm brakes, or an unsound signal, which changes no memory.
    """
    signals = [signal.reshape(-1) for signal in (*arm, objects)]
    arm = fixed.base.apply(arm._replace(force=arm.force - memory.force_offset))
    stop = branch(
        memory.stop > 0, lambda: memory.stop, lambda: guards.breach(fixed.guards, fixed.gains, arm)
    )
    after, wanted, singular = branch(
        stop > 0,
        lambda: (memory, guards.brake(fixed.gains, arm), 0.0),
        lambda: _control(fixed.gains, fixed.levels, memory, arm, objects),
    )
    torque, changed = guards.limited(
        fixed.gains, memory.running, memory.torque, arm.gravity, wanted
    )
    after = after._replace(running=0 * memory.running + 1, torque=torque, stop=stop)
    status = guards.status(stop, singular + changed)
    results = after.torque, after.subgoal, after.correction, after.low_level.linear.reshape(-1)
    good = sound(*signals, *results)
    return *branch(good, lambda: (after, status), lambda: (memory, FAULT)), good


def _control(
    gains: ArmGains, levels: Levels, memory: Memory, arm: ArmState, objects: Array
) -> tuple[Memory, Array, Array]:
    """The next memory but for its torque, and what `LowLevel.torque` returns."""
    subgoal = branch(
        memory.ticks + memory.steps == 0,
        lambda: _plan(levels, arm, objects),
        lambda: memory.subgoal,
    )
    low_level, correction = branch(
        memory.ticks == 0,
        lambda: _track(gains, levels, memory.low_level, arm, subgoal),
        lambda: (memory.low_level, memory.correction),
    )
    ticks = (memory.ticks + 1) * (memory.ticks + 1 < round(CONTROL_PERIOD / gains.period))
    steps = memory.steps + (ticks == 0)
    after = memory._replace(
        ticks=ticks,
        steps=steps * (steps < levels.horizon),
        subgoal=subgoal,
        low_level=low_level,
        correction=correction,
    )
    return after, *levels.low_level.torque(gains, arm, subgoal, correction)


def _plan(levels: Levels, arm: ArmState, objects: Array) -> Array:
    tip, joints = arm.tip_position, arm.joint_position
    inputs = arm_levels.planner_inputs(np, levels, tip, objects, joints)
    return arm_levels.subgoal(np, levels, tip, joints, arm_levels.plan(np, levels, inputs))


def _track(
    gains: ArmGains, levels: Levels, state: State, arm: ArmState, subgoal: Array
) -> tuple[State, Array]:
    velocity = arm.jacobian[:3] @ arm.joint_velocity
    motion = Motion(arm.tip_position, velocity, arm.force, arm.joint_position, arm.joint_velocity)
    sensed = levels.low_level.sense(gains, levels, state, motion, subgoal)
    return levels.low_level.act(levels, state, sensed, 0.0)[:2]
