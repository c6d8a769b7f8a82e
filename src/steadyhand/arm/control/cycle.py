"""One period of an arm's running controller: planner, low level and task-space law, each when due.

The NumPy runtime calls `tick`, and the exports are traced from it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.control import guards
from steadyhand.arm.control import levels as arm_levels
from steadyhand.arm.control import task_space as arm_law
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.levels import CONTROL_PERIOD, Levels
from steadyhand.arm.control.task_space import ArmGains, ArmState, Scratch
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, blank_state, branch, sound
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
    correction: Array  # or for HIRO, torques
    torque: Array  # the command
    stop: Array  # 0, or from a guard's trip until the next reset, a key of guards.CAUSES


def blank(gains: ArmGains, levels: Levels) -> Memory:
    joints = len(gains.posture)
    size = joints if levels.low_level == "joints" else 3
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
    limit = np.array(fixed.gains.torque_limit)
    last = branch(memory.running > 0, lambda: memory.torque, lambda: arm.gravity)
    last = np.minimum(np.maximum(last, -limit), limit)
    stop = branch(
        memory.stop > 0, lambda: memory.stop, lambda: guards.breach(fixed.guards, fixed.gains, arm)
    )
    begun = memory._replace(running=0 * memory.running + 1, torque=last, stop=stop)
    after, status = branch(
        stop > 0,
        lambda: (begun._replace(torque=guards.brake(fixed.gains, arm, last)), FAULT),
        lambda: _control(fixed.gains, fixed.levels, begun, arm, objects),
    )
    results = after.torque, after.subgoal, after.correction, after.low_level.linear.reshape(-1)
    good = sound(*signals, *results)
    return *branch(good, lambda: (after, status), lambda: (memory, FAULT)), good


def _control(
    gains: ArmGains, levels: Levels, memory: Memory, arm: ArmState, objects: Array
) -> tuple[Memory, Array]:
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
    torque = memory.torque.copy()
    if levels.low_level == "joints":
        changed = arm_law.limit_torque(np, gains, correction + arm.gravity, torque)
    else:
        work = Scratch(
            *(np.zeros_like(arm.mass, shape=a.shape) for a in arm_law.scratch(len(torque)))
        )
        singular, limited = arm_law.task_space_step(
            np, gains, arm, subgoal, correction, torque, work
        )
        changed = singular + limited
    ticks = (memory.ticks + 1) * (memory.ticks + 1 < round(CONTROL_PERIOD / gains.period))
    steps = memory.steps + (ticks == 0)
    after = memory._replace(
        ticks=ticks,
        steps=steps * (steps < levels.horizon),
        subgoal=subgoal,
        low_level=low_level,
        correction=correction,
        torque=torque,
    )
    return after, branch(changed > 0, lambda: OUTSIDE_REGION, lambda: OK)


def _plan(levels: Levels, arm: ArmState, objects: Array) -> Array:
    inputs = arm_levels.planner_inputs(np, levels, arm.tip_position, objects, arm.joint_position)
    here = arm.joint_position if levels.low_level == "joints" else arm.tip_position
    return arm_levels.subgoal(np, levels, here, arm_levels.plan(np, levels, inputs))


def _track(
    gains: ArmGains, levels: Levels, state: State, arm: ArmState, subgoal: Array
) -> tuple[State, Array]:
    if levels.low_level == "joints":
        seen = subgoal, arm.joint_position, arm.joint_velocity, arm.force
        inputs = arm_levels.joint_inputs(np, levels, *seen)
        return state, levels.torque_scale * arm_levels.network(np, levels.tracker, inputs)
    velocity = arm.jacobian[:3] @ arm.joint_velocity
    y = arm_law.composite(np, gains, arm.tip_position, velocity, arm.force, subgoal)
    return arm_levels.correct(np, levels, state, arm_levels.sense(np, levels, state, y))
