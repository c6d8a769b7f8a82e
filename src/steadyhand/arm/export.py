"""The exported interface of an arm's controller. All that it computes is its cycle."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from steadyhand.arm.control.controller import ArmController
from steadyhand.arm.control.guards import CAUSES
from steadyhand.arm.control.running import RunningArm
from steadyhand.arm.control.task_space import ArmState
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
OPTIONAL = "gravity", "subgoal_force"


class Wording(NamedTuple):
    """Of the exported calls."""

    step: str
    reset_at: str
    tare: str  # of its force
    signals: Mapping[str, str]
    statuses: dict[str, tuple[int, str]]


def arm_interface(controller: ArmController) -> Interface:
    frame = "the base frame" if controller.settings.base else "the scene's world frame"
    signals = {
        key: text.replace("the base frame", frame) for key, text in MEANINGS._asdict().items()
    }
    signals["objects"] = (
        "the scene's other joint positions, as in qpos; then the goal, if it is seen"
    )
    words = Wording(
        "One period of the task-space law, with the low level and the planner when they are due.",
        "Begin an episode, keeping the tare. The rate limit starts from this torque.",
        "N, the mean reading at rest and out of contact",
        signals,
        STATUSES,
    )
    torque = Port("torque", controller.blank.torque.shape, "N m")
    return interface_of(controller, words, {"torque": torque})


def interface_of(controller: RunningArm, words: Wording, results: Mapping[str, Port]) -> Interface:
    """`results` are the step's, by the fields of the memory that hold them."""
    blank, signals = controller.blank, controller.signals.items()
    inputs = [Port(name, like.shape, words.signals[name]) for name, like in signals]

    def tick(memory: Any, **given: Array) -> tuple:
        memory, status, _ = controller.tick(memory, *(given[name] for name in controller.signals))
        values = (getattr(memory, key).reshape(port.shape) for key, port in results.items())
        return memory, *values, status

    def reset_at(memory: Any, **command: Array) -> tuple:
        begun = blank._replace(running=1.0, force_offset=memory.force_offset, **command)
        return branch(sound(*command.values()), lambda: (begun, OK), lambda: (memory, FAULT))

    def step(inputs: list[Port]) -> Function:
        return trace("step", words.step, tick, blank, inputs, list(results.values()))

    def calls() -> list[Function]:
        last = results[controller.COMMAND]._replace(name=controller.COMMAND)
        at_rest = Port("force", blank.force_offset.shape, words.tare)
        return [
            trace("reset_at", words.reset_at, reset_at, blank, [last]),
            trace("tare", "Zero the force sensor.", _tare, blank, [at_rest]),
            step([port._replace(optional=port.name in OPTIONAL) for port in inputs]),
        ]

    state = layout(blank)
    return Interface(controller.dt, "s", state, {}, words.statuses, calls, partial(step, inputs))


def _tare(memory: Any, force: Array) -> tuple:
    tared = memory._replace(force_offset=force)
    return branch(sound(force), lambda: (tared, OK), lambda: (memory, FAULT))
