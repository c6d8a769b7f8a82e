"""The exported interface of an arm's controller. All that it computes is `control.cycle`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from steadyhand.arm.control import cycle as arm_cycle
from steadyhand.arm.control.controller import ArmController
from steadyhand.arm.control.cycle import Memory
from steadyhand.arm.control.guards import CAUSES
from steadyhand.arm.control.task_space import ArmState, blank_state
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, branch, sound
from steadyhand.controller.law import Array
from steadyhand.exports.program import Function, Interface, Port, layout, trace

DEFAULT_PERIOD = 0.001  # s, a Panda's
STATUSES = {
    "OK": (OK, "The torque is good."),
    "OUTSIDE_REGION": (OUTSIDE_REGION, "A singularity or a torque limit changed the torque."),
    "FAULT": (
        FAULT,
        "Either a guard has stopped the arm: the torque brakes it until the next reset, so go on "
        "applying it. The state's last value then says why. "
        + " ".join(f"{number}: {cause}." for number, cause in CAUSES.items())
        + " Or a signal is a NaN, an infinity or absurdly large, or the mass matrix is singular: "
        "the state is unchanged, and the torque is the last one, or zero if there was none. A "
        "held torque does not hold a pose: if the fault lasts, stop the robot.",
    ),
}
MEANINGS = ArmState(
    joint_position="rad, or m for a slide",
    joint_velocity="rad/s",
    tip_position="m, in the base frame",
    tip_rotation="from the tip's frame to the base frame, row by row",
    jacobian="6 x joints in the base frame, row by row, the linear rows first",
    mass="joints x joints, kg m^2",
    coriolis="N m, with any joint damping that is known",
    force="N, of the surroundings on the peg, in the base frame: minus libfranka's O_F_ext_hat_K",
    gravity="N m; zeros if the robot compensates gravity itself, as a Panda does",
)
_STEP = "One period of the task-space law, with the low level and the planner when they are due."
_RESET_AT = "Begin an episode, keeping the tare. The rate limit starts from this torque."
_TARE = "Zero the force sensor."


def arm_interface(controller: ArmController) -> Interface:
    memory, joints = controller.memory, len(controller.gains.posture)
    frame = "the base frame" if controller.settings.base else "the scene's world frame"
    meanings = (meaning.replace("the base frame", frame) for meaning in MEANINGS)
    fields = zip(ArmState._fields, blank_state(joints), meanings, strict=True)
    inputs = [Port(name, like.shape, meaning) for name, like, meaning in fields]
    if count := controller.settings.objects:
        meaning = "the scene's other joint positions, as in qpos; then the goal, if it is seen"
        inputs.append(Port("objects", (count,), meaning))
    torque = [Port("torque", (joints,), "N m")]

    def step(inputs: list[Port]) -> Function:
        return trace("step", _STEP, partial(_step, controller), memory, inputs, torque)

    def calls() -> list[Function]:
        at_rest = Port("force", (3,), "N, the mean reading at rest and out of contact")
        return [
            trace("reset_at", _RESET_AT, partial(_reset_at, memory), memory, torque),
            trace("tare", _TARE, tare, memory, [at_rest]),
            step([port._replace(optional=port.name == "gravity") for port in inputs]),
        ]

    return Interface(controller.dt, "s", layout(memory), {}, STATUSES, calls, partial(step, inputs))


def _step(controller: ArmController, memory: Memory, **signals: Array) -> tuple:
    arm = ArmState(*(signals[name] for name in ArmState._fields))
    objects = signals.get("objects", np.zeros(0))
    memory, status, _ = arm_cycle.tick(controller.constants, memory, arm, objects)
    return memory, memory.torque, status


def _reset_at(blank: Memory, memory: Memory, torque: Array) -> tuple:
    begun = blank._replace(running=1.0, torque=torque, force_offset=memory.force_offset)
    return branch(sound(torque), lambda: (begun, OK), lambda: (memory, FAULT))


def tare(memory: Any, force: Array) -> tuple:
    tared = memory._replace(force_offset=force)
    return branch(sound(force), lambda: (tared, OK), lambda: (memory, FAULT))
