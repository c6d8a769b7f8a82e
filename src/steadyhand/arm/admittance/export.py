"""The exported interface of a six-axis controller. All that it computes is `cycle`."""

from __future__ import annotations

from steadyhand.arm.admittance import cycle
from steadyhand.arm.admittance.controller import AdmittanceController
from steadyhand.arm.admittance.storage import unpack
from steadyhand.arm.control.task_space import TASK_AXES, ArmState
from steadyhand.arm.export import MEANINGS, STATUSES, Wording, interface_of
from steadyhand.controller.cycle import FAULT, OK, OUTSIDE_REGION
from steadyhand.controller.storage import SavedController
from steadyhand.exports.program import Interface, Port

_SIGNALS = MEANINGS._asdict() | {
    "force": "N and N m, of the surroundings on the tool and about its tip, in the base frame",
    "subgoal_position": "m, in the base frame, at any distance",
    "subgoal_rotation": "like tip_rotation",
    "subgoal_force": "wanted, like force",
}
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
    command = Port("torque", controller.blank.command.shape, "N m")
    statuses = STATUSES | {"OUTSIDE_REGION": (OUTSIDE_REGION, _OUTSIDE)}
    if not isinstance(controller.like, ArmState):
        command = Port("velocity", (TASK_AXES,), "of the tip in the base frame: m/s, then rad/s")
        statuses = {"OK": (OK, "The velocity is good."), "FAULT": (FAULT, _STOPPED)}
    words = Wording(
        "One period.",
        "Begin again, keeping the tare. A torque's rate limit starts from this command.",
        "the mean reading at rest and out of contact",
        _SIGNALS,
        statuses,
    )
    results = {"command": command, "progress": Port("progress", (1,), _PROGRESS)}
    return interface_of(controller, words, results)
