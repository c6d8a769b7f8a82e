"""One axis of an arm under the task-space law: the plant that its low level's proof must be of.

With x measured from the resting point, each step of the task-space law, of length h, is

    F  = -stiffness (x + DAMPING_TIME v)           0 in free space
    y  = v + approach x - compliance F_last        F_last is the step before's
    v+ = v + h (gain bandwidth (u - y) + mobility F)
    x+ = x + h v+

and the low level reads y and sets u once in a control period. `gain` is the model's inertia over
the true one, and `mobility` the tip's true acceleration for each newton on it.

All three constants move the frequency of the contact, to which the sampled plant is most
sensitive. So the proof ranges over a box of three others that holds every case, in far fewer cells:

    spring  = stiffness (gain bandwidth compliance + mobility)       that frequency, squared
    passive = mobility / (gain bandwidth compliance + mobility)      the part that acts at once
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.storage import ArmSettings, unpack_arm
from steadyhand.arm.control.tracking import CORE
from steadyhand.certificate.condition import require
from steadyhand.controller.law import Array
from steadyhand.controller.storage import SavedController
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.models import NonlinearModel, Parameter
from steadyhand.plants.plant import Plant
from steadyhand.plants.recording import record

CERTIFIED_STIFFNESS = 2500.0  # N/m
DAMPING_TIME = 0.002  # s: a contact's damping over its stiffness
INERTIA_ERROR = 0.2
_HEAVY, _LIGHT = 1 / (1 + INERTIA_ERROR), 1 / (1 - INERTIA_ERROR)


class Axis(NamedTuple):
    """The constants of the task-space law that move the tip. `ArmGains` has their units."""

    period: float
    approach: float
    compliance: float
    bandwidth: float

    def constants(self, stiffness: float, gain: float, mobility: float) -> dict[str, float]:
        total = gain * self.bandwidth * self.compliance + mobility
        return {"spring": stiffness * total, "gain": gain, "passive": mobility / total}

    def model(self, mobility: float) -> NonlinearModel:
        """Free space and lasting contact, for a tip whose mobility is at most `mobility` per kg."""
        stiffest = self.constants(CERTIFIED_STIFFNESS, _LIGHT, mobility)
        parameters = (
            Parameter("spring", 0.0, stiffest["spring"]),
            Parameter("gain", _HEAVY, _LIGHT),
            Parameter("passive", 0.0, self.constants(0, _HEAVY, mobility)["passive"]),
        )

        def step(x: Array, v: Array, lag: Array, command: Array, *values: Array) -> list[Array]:
            given = {q.name: value for q, value in zip(parameters, values, strict=True)}
            return [*self._advance(x, v, lag, command, given), self._measure(x, v, lag, given)]

        graph = record(step, 7)
        return NonlinearModel(graph, parameters, np.zeros(5), True, state_radius=np.full(3, np.inf))

    # Saved graphs are compared node by node, so reordering these two would fail every saved arm.

    def _advance(
        self, x: Array, v: Array, lag: Array, command: Array, given: dict[str, Array]
    ) -> tuple[Array, Array, Array]:
        """One control period. Each constant appears as seldom as it can, for narrow intervals."""
        h = self.period
        follow, spring = h * self.bandwidth * given["gain"], h * given["spring"]
        damping = follow + spring * given["passive"] * DAMPING_TIME
        restoring, late = follow * self.approach + spring, spring * (1 - given["passive"])
        keep, drive = 1 - damping, follow * command
        for _ in range(round(CONTROL_PERIOD / h)):
            push = drive - restoring * x - late * lag
            v, lag = keep * v + push, (DAMPING_TIME - h * keep) * v - h * push
            x = x + h * v
        return x, v, lag

    def _measure(self, x: Array, v: Array, lag: Array, given: dict[str, Array]) -> Array:
        """`lag` is how far the last step's x + DAMPING_TIME v lies from this step's x."""
        felt = given["spring"] * (1 - given["passive"]) / (given["gain"] * self.bandwidth)
        return v + self.approach * x + felt * (x + lag)


def verify_arm(saved: SavedController, plants: Sequence[Plant]) -> tuple[str, ...]:
    """That proofs of these plants are proofs of this arm. Returns what they leave unproved."""
    is_core = saved.settings.get("low_level") == CORE.name
    require(is_core, "arm: its low level is not the core that is proved")
    try:
        settings = unpack_arm(saved)[1]
    except InputError as error:
        raise NotCertified(str(error)) from None
    return not_proved(settings, require_own_axis(settings, plants))


def require_own_axis(settings: ArmSettings, plants: Sequence[Plant]) -> float:
    """That the proved plants are this arm's axis at each of its periods. Returns their mobility."""
    gains, unlike = settings.gains, "arm: the proved plant is not the axis under the saved gains"
    passive = {q.name: q.high for q in plants[0].model.parameters}.get("passive", 0)
    active = _HEAVY * gains.bandwidth * gains.compliance
    require(0 < passive < 1 and active > 0, unlike)
    # The compliance shows only in the ranges: with this mobility they must give the same stiffness.
    mobility = active * passive / (1 - passive)
    for period in sorted(set(settings.periods)):
        model = Axis(period, gains.approach, gains.compliance, gains.bandwidth).model(mobility)
        require(any(_is(plant, model) for plant in plants), f"{unlike} at a period of {period:g} s")
    return mobility


def not_proved(settings: ArmSettings, mobility: float) -> tuple[str, ...]:
    contacts: tuple[str, ...] = ()
    if settings.stiffness is None:
        contacts = (
            "This scene's own contacts, if their stiffness is not in the proved range, as that of "
            "MuJoCo's default is not. Evaluation reports the stiffest that occurs.",
        )
    elif settings.stiffness > CERTIFIED_STIFFNESS:
        contacts = ("Any contact in this scene: its stiffness is not in the proved range.",)
    return (
        *contacts,
        f"The planner's choices. The proof is of the low level at {1 / CONTROL_PERIOD:g} Hz, on "
        "each axis of the tip, while the subgoal stays where it is.",
        "Making or breaking contact, contact on two axes at once, friction, and slanted or moving "
        "surfaces. The proof holds in free space, and in lasting contact with a fixed, "
        "frictionless surface square to the axis, of any stiffness up to "
        f"{CERTIFIED_STIFFNESS:g} N/m over all its points, with a damper of {DAMPING_TIME:g} s "
        f"times that. In contact the force must exceed the {settings.gains.deadband:g} N deadband, "
        "and be read one step of the task-space law late.",
        "What couples the axes: errors of inertia, a contact's push on the other two, and the "
        "acceleration dJ/dt dq/dt. The arm's true inertia may differ from the model's by a common "
        f"factor within {INERTIA_ERROR:.0%}, and a newton at the tip may accelerate it by up to "
        f"{mobility:g} m/s^2. Both are taken as constant.",
        "The orientation and posture loops, and steps at a torque limit or near a singularity. "
        "Evaluation counts those steps.",
    )


def _is(plant: Plant, model: NonlinearModel) -> bool:
    def ends(model: NonlinearModel) -> list[tuple[float, float]]:
        return [(q.low, q.high) for q in model.parameters]

    theirs = plant.model
    return (
        isinstance(theirs, NonlinearModel)
        and (theirs.graph, theirs.shape) == (model.graph, model.shape)
        and (plant.discrete, plant.dt) == (True, CONTROL_PERIOD)
        and not plant.delay_min.any()
        and np.allclose(ends(theirs), ends(model), rtol=1e-9, atol=0)
    )
