"""One period of a running six-axis controller: guards, any planner, the law and its limits.

The NumPy runtime calls `tick`, and the exports are traced from it. All is in the base frame.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.arm.admittance import law, planner, travel
from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.storage import Parts
from steadyhand.arm.control import guards, task_space
from steadyhand.arm.control.task_space import TASK_AXES, ArmState
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import FAULT, branch, sound

MOVING, DONE, BLOCKED = 0, 1, 2  # progress
AT_REST = 0.02  # of the speed allowed
ROTATION_ERROR = 1e-3  # the most in R R' - I


class TipState(NamedTuple):
    """All that an arm that takes velocities reports. The fields are those of `ArmState`."""

    tip_position: Array
    tip_rotation: Array
    force: Array


class Subgoal(NamedTuple):
    """Where the tip should go, in the frame of the robot's base. It may be at any distance."""

    position: Array  # (3,) m
    rotation: Array  # (3, 3) from the tip's frame to the base frame
    force: Array = (0.0,) * TASK_AXES  # that the surroundings should exert on the tool: N, N m


class Memory(NamedTuple):
    """All zeros is a controller that was just reset, with a sensor that needs no taring."""

    running: Array  # 1 once `command` holds one; until then a torque starts at gravity's
    begun: Array  # 1 once the subgoal has been put at the tip
    force_offset: Array  # (6,) what the sensor reads with no contact
    law: law.Memory
    ticks: Array  # since the planner last ran
    history: Array  # its inputs
    found: Array  # of `travel.Seen`
    command: Array
    progress: Array
    stop: Array  # 0, or from a guard's trip until the next reset, a key of guards.CAUSES


def blank(parts: Parts) -> Memory:
    settings, _, given = parts
    seen = given.view.history * planner.frame_size(given.view) if given else 0
    size = len(settings.joints.posture) if settings.envelope.velocity_lag is None else TASK_AXES
    own = (np.zeros(shape) for shape in ((), seen, 2 * bool(given), size, (), ()))
    return Memory(np.zeros(()), np.zeros(()), np.zeros(TASK_AXES), law.blank(), *own)


def tick(
    parts: Parts, memory: Memory, arm: ArmState | TipState, goal: Subgoal
) -> tuple[Memory, Array, Array]:
    """The next memory, which holds the command; a status; and whether the signals were sound.

    A FAULT is a guard's trip, after which the arm brakes, or an unsound signal, which changes no
    memory.
    """
    signals = [signal.reshape(-1) for signal in (*arm, *goal)]
    arm = arm._replace(force=arm.force - memory.force_offset)
    stop = branch(memory.stop > 0, lambda: memory.stop, lambda: _breach(parts, arm))
    after, outside = branch(
        stop > 0,
        lambda: (memory._replace(command=_brake(parts, arm), progress=0 * stop), 0.0),
        lambda: _control(parts, memory, arm, goal),
    )
    if isinstance(arm, ArmState):
        last = memory.running, memory.command, arm.gravity
        torque, changed = guards.limited(parts.settings.joints, *last, after.command)
        after, outside = after._replace(command=torque), outside + changed
    after = after._replace(running=0 * memory.running + 1, stop=stop)
    status = guards.status(stop, outside)
    good = sound(*signals, after.command, *after.law) & is_rotation(goal.rotation)
    good = good & is_rotation(arm.tip_rotation)
    # A velocity that is held would carry the arm on.
    held = memory if isinstance(arm, ArmState) else memory._replace(command=0 * memory.command)
    return *branch(good, lambda: (after, status), lambda: (held, FAULT)), good


def is_rotation(matrix: Array) -> Array:
    error = (matrix[:, None] * matrix).sum(axis=-1) - np.eye(3)
    third = (
        matrix[0, [1, 2, 0]] * matrix[1, [2, 0, 1]] - matrix[0, [2, 0, 1]] * matrix[1, [1, 2, 0]]
    )
    return (abs(error).max() < ROTATION_ERROR) & (third.dot(matrix[2]) > 0)


def _lengths(gains: Admittance) -> np.ndarray:
    return np.array([law.axis_length(gains, axis) for axis in range(TASK_AXES)])


def _breach(parts: Parts, arm: ArmState | TipState) -> Array:
    """The limit on the force holds for the moment too, at the lever."""
    settings, cause = parts.settings, 0.0
    if isinstance(arm, ArmState):
        cause = guards.breach(settings.guards, settings.joints, arm._replace(force=arm.force[:3]))
    scaled = arm.force / _lengths(settings.gains)
    return np.where(scaled.dot(scaled) > settings.guards.force**2, 1.0, cause)


def _brake(parts: Parts, arm: ArmState | TipState) -> Array:
    if isinstance(arm, ArmState):
        return guards.brake(parts.settings.joints, arm)
    return np.zeros(TASK_AXES)


def _control(
    parts: Parts, memory: Memory, arm: ArmState | TipState, goal: Subgoal
) -> tuple[Memory, Array]:
    """The next memory, with a command that is not yet limited; and if no proof covers the step."""
    settings, gains = parts.settings, parts.settings.gains
    tip = np.concatenate([arm.tip_position, arm.tip_rotation.reshape(-1)])
    target = np.concatenate([goal.position, goal.rotation.reshape(-1)])
    subgoal = branch(memory.begun > 0, lambda: memory.law.subgoal, lambda: tip)
    memory = memory._replace(law=memory.law._replace(subgoal=subgoal))
    if parts.planner:
        memory = _plan(gains, parts.planner, memory, tip, target)
        target = memory.law.subgoal
    own = law.Memory(*(part.copy() for part in memory.law))
    share = law.govern(np, gains, tip, target, own.subgoal)
    law.admit(np, gains, tip, arm.force, goal.force, own)
    velocity, command, outside = own.reference, own.reference / _lengths(gains), 0.0
    if isinstance(arm, ArmState):
        work = task_space.scratch_like(arm.mass)
        outside = law.wanted_torque(np, gains, parts.core, settings.joints, arm, own, work)
        outside = outside + _inertia_is_outside(gains, settings.envelope.inertia, work.system)
        velocity, command = (arm.jacobian @ arm.joint_velocity) * _lengths(gains), work.wanted
    if not parts.planner:
        motion = np.concatenate([velocity, own.drive - own.reference])
        rests = motion.dot(motion) < (AT_REST * gains.speed) ** 2
        offset = own.drive - gains.compliance * (arm.force / _lengths(gains) - own.wanted)
        arrived = (share > 1 - 1e-9) & (offset.dot(offset) < (2 * AT_REST * gains.speed) ** 2)
        memory = memory._replace(progress=np.where(rests, np.where(arrived, DONE, BLOCKED), MOVING))
    return memory._replace(begun=0 * memory.begun + 1, law=own, command=command), outside


def _plan(
    gains: Admittance, given: planner.Planner, memory: Memory, tip: Array, goal: Array
) -> Memory:
    """The planner sets the inner subgoal. Once at its goal it rests, and the pose is held."""

    def choose() -> Memory:
        seen = travel.Seen(tip, goal, memory.law.reference, memory.law.felt, memory.found)
        seen = travel.locate(gains, given.view.travel, seen)
        history = planner.remember(memory.history, planner.frame(gains, given.view, seen))
        aim = planner.aim(gains, given.view, seen, planner.plan(given, history))
        local = (goal[3:].reshape(3, 3) * (tip - seen.goal)[:3, None]).sum(axis=0)
        arrived = (abs(local) - np.array(given.view.arrival)).max() < 0
        aim, progress = branch(arrived, lambda: (tip, DONE), lambda: (aim, MOVING))
        own = memory.law._replace(subgoal=aim)
        return memory._replace(history=history, found=seen.found, law=own, progress=progress)

    memory = branch(memory.ticks + memory.progress == 0, choose, lambda: memory)
    ticks = memory.ticks + 1
    return memory._replace(ticks=ticks * (ticks < round(planner.PLANNER_PERIOD / gains.period)))


def _inertia_is_outside(gains: Admittance, inertia: tuple[float, float], system: Array) -> Array:
    """1 if an eigenvalue of the model's scaled J M^-1 J' is out of range: a pivot then shows it.

    `task_force` has left that matrix's factors, as -L D L', in the last rows of `system`.
    """
    factors, lengths = system[-TASK_AXES:, -TASK_AXES:], _lengths(gains)
    eye, pivots = np.eye(TASK_AXES), factors[range(TASK_AXES), range(TASK_AXES)]
    lower = (factors * np.tri(TASK_AXES, k=-1) + eye) * lengths[:, None]
    mobility = -(lower[:, None] * pivots * lower).sum(axis=-1)
    outside: Array = False
    for matrix in (eye / inertia[0] - mobility, mobility - eye / inertia[1]):
        for k in range(TASK_AXES):
            outside = outside | (matrix[k, k] <= 0)
            matrix[k, k] = np.maximum(matrix[k, k], 1e-12)
            task_space.eliminate(matrix, k, TASK_AXES)
    return outside * 1.0
