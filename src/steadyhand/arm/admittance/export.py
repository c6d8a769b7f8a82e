"""The exported interface of a six-axis controller. All that it computes is `cycle`."""

from __future__ import annotations

from functools import partial

from steadyhand.arm.admittance import cycle
from steadyhand.arm.admittance.controller import BLANK_SUBGOAL, AdmittanceController
from steadyhand.arm.admittance.cycle import Memory, Subgoal
from steadyhand.arm.admittance.storage import unpack
from steadyhand.arm.control.task_space import TASK_AXES, ArmState
from steadyhand.arm.export import MEANINGS, STATUSES, tare
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION, branch, sound
from steadyhand.controller.storage import SavedController
from steadyhand.exports.program import Function, Interface, Port, layout, trace

_WRENCH = "N and N m, of the surroundings on the tool and about its tip, in the base frame"
_SUBGOAL = Subgoal(
    "m, in the base frame, at any distance", "like tip_rotation", "wanted, like force"
)
_PROGRESS = (
    f"{cycle.MOVING}: moving. {cycle.DONE}: done. {cycle.BLOCKED}: at rest short of the subgoal"
)
_OUTSIDE = "No proof covers the step: a singularity, a torque limit, or an inertia out of range."
_STOPPED = (
    "The velocity is zero. Either the force is beyond its limit, and the arm stays stopped until "
    "the next reset; or a signal is a NaN, an infinity or absurdly large, or no rotation."
)


def admittance_interface(saved: SavedController, dt: float | None, planner: bool) -> Interface:
    """The period is by default the shortest that is proved."""
    dt = min(unpack(saved).settings.envelope.periods) if dt is None else dt
    controller = AdmittanceController(saved, dt, planner)
    memory, meanings = controller.memory, MEANINGS._replace(force=_WRENCH)._asdict()
    inputs = [Port(key, v.shape, meanings[key]) for key, v in controller.like._asdict().items()]
    goal = zip(Subgoal._fields, BLANK_SUBGOAL, _SUBGOAL, strict=True)
    inputs += [Port(f"subgoal_{name}", like.shape, meaning) for name, like, meaning in goal]
    command = Port("torque", memory.command.shape, "N m")
    statuses = STATUSES | {"OUTSIDE_REGION": (OUTSIDE_REGION, _OUTSIDE)}
    if not isinstance(controller.like, ArmState):
        command = Port("velocity", (TASK_AXES,), "of the tip in the base frame: m/s, then rad/s")
        statuses = {"OK": (OK, "The velocity is good."), "FAULT": (FAULT, _STOPPED)}

    def step(inputs: list[Port]) -> Function:
        outputs = command, Port("progress", (1,), _PROGRESS)
        return trace("step", "One period.", partial(_step, controller), memory, inputs, outputs)

    def calls() -> list[Function]:
        at_rest = Port("force", (TASK_AXES,), "the mean reading at rest and out of contact")
        last = command._replace(name="command")
        begin = "Begin again, keeping the tare. A torque's rate limit starts from this command."
        optional = "gravity", "subgoal_force"
        return [
            trace("reset_at", begin, partial(_reset_at, memory), memory, [last]),
            trace("tare", "Zero the force sensor.", tare, memory, [at_rest]),
            step([port._replace(optional=port.name in optional) for port in inputs]),
        ]

    return Interface(controller.dt, "s", layout(memory), {}, statuses, calls, partial(step, inputs))


def _step(controller: AdmittanceController, memory: Memory, **signals: Array) -> tuple:
    arm = type(controller.like)(*(signals[name] for name in controller.like._fields))
    goal = Subgoal._make(signals[f"subgoal_{name}"] for name in Subgoal._fields)
    memory, status, _ = cycle.tick(controller.parts, memory, arm, goal)
    return memory, memory.command, memory.progress.reshape(1), status


def _reset_at(blank: Memory, memory: Memory, command: Array) -> tuple:
    begun = blank._replace(running=1.0, command=command, force_offset=memory.force_offset)
    return branch(sound(command), lambda: (begun, OK), lambda: (memory, FAULT))
