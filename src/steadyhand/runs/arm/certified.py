"""The low level's proofs, and the words that say what they cover."""

from __future__ import annotations

import functools
import math

from steadyhand.certificate.proof import Proof, SlopeBox
from steadyhand.design.prove import prove
from steadyhand.plants.plant import Plant
from steadyhand.robot.axis import CERTIFIED_STIFFNESS, INERTIA_ERROR, axis_pi, axis_plant
from steadyhand.robot.contact import DAMPING_TIME
from steadyhand.robot.model import Arm
from steadyhand.robot.settings import CONTROL_PERIOD, DEADBAND, PHYSICS_PERIOD

BOX = SlopeBox.around_pi(1, 0.3)
CELLS = 112
# The task-space law's period in simulation, and on a real Panda.
INNER_PERIODS = (PHYSICS_PERIOD, 0.001)
MOBILITY_MARGIN = 1.45  # over the pose "home": for lighter links, and for other poses


def mobility_bound(arm: Arm) -> float:
    """In 1/kg, rounded up to a quarter."""
    return math.ceil(4 * MOBILITY_MARGIN * arm.mobility) / 4


@functools.cache
def proofs(mobility: float) -> list[tuple[Plant, Proof]]:
    """They hold for every core in BOX, so they are found before anything is learned."""
    plants = [axis_plant(mobility, period) for period in INNER_PERIODS]
    return [(plant, prove(plant, axis_pi(), BOX, cells=CELLS)) for plant in plants]


def scope(mobility: float, stiffness: float | None) -> list[str]:
    too_stiff = (stiffness or math.inf) > CERTIFIED_STIFFNESS
    return too_stiff * ["THIS SCENE'S CONTACTS: their stiffness is not in the proved range."] + [
        f"The planner's choices: the proof is of the low level at {1 / CONTROL_PERIOD:g} Hz, on each "
        "axis of the tip, while the subgoal stays where it is.",
        "Making or breaking contact, friction, and slanted or moving surfaces. The proof holds in "
        "free space, and in lasting contact with a fixed, frictionless surface square "
        f"to that axis, of any stiffness up to {CERTIFIED_STIFFNESS:g} N/m with a damper of "
        f"{DAMPING_TIME:g} s times that. In contact the force must exceed the {DEADBAND:g} N "
        "deadband, and be read one step of the task-space law late.",
        "Errors of inertia that couple the axes. "
        f"The arm's true inertia may differ from the model's by a common factor within "
        f"{INERTIA_ERROR:.0%}. A newton at the tip may accelerate it by up to {mobility:g} m/s^2. "
        "Both are taken as constant.",
        "The orientation and posture loops, and steps at a torque limit or near a singularity. "
        "Evaluation counts those steps.",
    ]
