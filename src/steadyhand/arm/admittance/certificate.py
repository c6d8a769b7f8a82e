"""The proof through contact on disk, and in words."""

from __future__ import annotations

import dataclasses
import decimal
import math
from pathlib import Path
from typing import Any

import msgspec

from steadyhand import documents
from steadyhand.arm.admittance import storage
from steadyhand.arm.admittance.checker import ContactProof, verify
from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.plant import (
    MOST_DAMPING_TIME,
    MUJOCO_DAMPING_TIME,
    MUJOCO_INERTIA_TIME,
    Envelope,
)
from steadyhand.certificate.condition import require
from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.storage import NAME
from steadyhand.controller import storage as controllers
from steadyhand.controller.storage import SavedController
from steadyhand.errors import InputError, NotCertified


class _Saved(msgspec.Struct, frozen=True, eq=False):
    controller_checksum: str
    proof: ContactProof


def rounded(value: float, direction: int = 1, digits: int = 3) -> float:
    """Up, or with a `direction` of -1 down."""
    way = decimal.ROUND_CEILING if direction > 0 else decimal.ROUND_FLOOR
    return float(decimal.Context(digits, way).create_decimal(f"{value:.15g}"))


def resting_stiffness(gains: Admittance, envelope: Envelope, slope: float) -> float:
    """In N/m, of a resting tip to its subgoal, for a core whose slopes are all `slope`.

    At rest w = approach e + compliance E and E = -slope damping (1 + integral / leak) w, where E is
    the force less the wanted one. An arm that takes velocities rests at w = 0.
    """
    give = 1 / (slope * gains.damping * (1 + gains.integral / gains.leak))
    return gains.approach / (gains.compliance + give * (envelope.velocity_lag is None))


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class ContactCertificate(Certificate):
    """Of a six-axis arm. It has no `law` and no `cases`, which are those of a loop."""

    law: Any = None
    cases: tuple[()] = ()
    name: str
    gains: Admittance
    envelope: Envelope
    decay: float  # 1/s
    travel: float = 0.0  # m/s, that a planner may ask for in its clear stretches

    @property
    def rate(self) -> float:
        return math.exp(-self.decay * self.gains.period)

    @property
    def resting_force(self) -> tuple[float, float]:
        """(a, b): at rest |F| <= a + b |F_wanted|. `docs/contact.md` derives it."""
        gains, envelope, share = self.gains, self.envelope, self.envelope.slope_share
        least, most = (resting_stiffness(gains, envelope, 1 + s) for s in (-share, share))
        return most * gains.reach, most / least

    def statement(self) -> dict[str, list[str]]:
        return {
            "Design": self._design(),
            "Proved": self._proved(),
            "Assumed": self._assumed(),
            "Not proved": self._not_proved(),
        }

    def summary(self) -> dict[str, Any]:
        words = {key.lower().replace(" ", "_"): text for key, text in self.statement().items()}
        figures = {"rate": self.rate, "time_constant": 1 / self.decay, "time_unit": "s"}
        figures |= {"resting_force_N": self.resting_force[0], "gains": self.gains._asdict()}
        covered = msgspec.json.decode(msgspec.json.encode(self.envelope))
        return {"certified": True, **figures, **covered, **words, "checksum": self.checksum}

    def __repr__(self) -> str:
        body = super().__repr__().partition("\n")[2]
        return f"Certified: {self.name}, through contact\n{body}"

    def _design(self) -> list[str]:
        g = self.gains
        low_level = (
            f"A PI of {g.damping:.3g} N s/m, with an integral rate of {g.integral:.3g} /s and a "
            f"leak of {g.leak:.3g} /s, tracks that motion."
        )
        mass, spring = 1 / (g.compliance * g.cutoff), g.approach / g.compliance
        quick = (
            f"Where its task says that the way is clear, the planner may lead by up to "
            f"{self.travel / g.approach:.3g} m, which asks for {self.travel:.3g} m/s."
        )
        return [
            f"The tip moves as a mass of {mass:.3g} kg on a damper of {1 / g.compliance:.3g} N s/m "
            f"and a spring of {spring:.3g} N/m to an inner subgoal. That moves toward yours while "
            f"it is within {g.reach:.3g} m of the tip, which asks for {g.speed:.3g} m/s.",
            *[quick] * (self.travel > g.speed),
            f"A radian counts as {g.lever:g} m, and a newton metre as {1 / g.lever:.3g} N.",
            low_level if self.envelope.velocity_lag is None else "The output is that velocity.",
        ]

    def _proved(self) -> list[str]:
        envelope, (force, factor) = self.envelope, self.resting_force
        sentences = [
            "While the inner subgoal and the wanted force are fixed, the tip converges on all six "
            "axes to one rest, however often it makes and breaks contact, with a time constant of "
            f"at most {rounded(1 / self.decay):g} s.",
            f"If the inner subgoal is within {rounded(self.gains.reach, -1):g} m of a pose that "
            f"touches nothing, the resting force is at most {rounded(force):g} N, plus "
            f"{rounded(factor):g} times the wanted force, plus the sensor's bias.",
        ]
        if envelope.velocity_lag is None:
            sentences.append(
                f"That holds for every network whose slopes are {1 - envelope.slope_share:g} to "
                f"{1 + envelope.slope_share:g} times the PI's."
            )
        return sentences

    def _assumed(self) -> list[str]:
        envelope, (least, most) = self.envelope, self.envelope.inertia
        shortest = "half a period" if envelope.velocity_lag is None else "0"
        contact = (
            "The surroundings are any number of fixed, flat, frictionless, one-sided springs, of "
            f"up to {envelope.stiffness:g} N/m together in any direction: one at a distance d "
            f"from the tip counts up to 1 + (d / {self.gains.lever:g} m)^2 times. They share one "
            f"damping time T, from {shortest} to {MOST_DAMPING_TIME:g} s or one period. Each "
            "pushes while x + T u is inside it, where u is the mean of the velocities before and "
            "after the step."
        )
        arm = (
            "Whatever the force, the arm follows each axis's velocity with a constant lag of up to "
            f"{envelope.velocity_lag} s."
        )
        if envelope.velocity_lag is None:
            contact += (
                " Or they have the law of MuJoCo's default contact at any stiffness, and push "
                f"while x + {MUJOCO_DAMPING_TIME:.3g} v + {MUJOCO_INERTIA_TIME:.3g} a is inside."
            )
            arm = (
                "The tip's true inertia is any constant matrix, coupled or not, with eigenvalues "
                f"from {least:g} to {most:g} kg. Gravity and the Coriolis terms are compensated."
            )
        periods = " or ".join(f"{period:g}" for period in envelope.periods)
        return [
            contact,
            arm,
            f"The controller runs every {periods} s in float64, and the arm moves by semi-implicit "
            "Euler steps of that length. Turns are small enough to add as vectors.",
            f"The force is read one period late, and then any constant number of whole periods up "
            f"to {envelope.force_delay:g} s. A command acts {envelope.command_delay:g} s late.",
        ]

    def _not_proved(self) -> list[str]:
        sentences = [
            "An inner subgoal that moves: the way to your subgoal, and a planner's choices. Where "
            "it stops short of yours, which depends on the motion before.",
            "The peak force of an impact, and so that no guard stops the arm (status 2).",
            "Friction, in a contact or a joint. Curved or moving surfaces, and edges. Contact that "
            "the sensor does not feel. The change in a force's moment as the tool turns, by which "
            "a long tool can buckle.",
        ]
        if self.envelope.velocity_lag is None:
            sentences += [
                "MuJoCo's own onset: it waits for the bodies to overlap, where the law above "
                "begins to brake a little sooner. It also stiffens over its first millimetre.",
                "The posture loop, and the inertia's change along a motion. Steps at a torque "
                "limit, near a singularity, or with the model's inertia out of range have "
                "status 1.",
            ]
        return sentences


def publish(folder: Path, controller: SavedController, proof: ContactProof) -> ContactCertificate:
    """Save a controller with its proof, after checking it."""
    derived = _derive(controller, proof)
    checksum = documents.write(folder, controllers.NAME, controller)
    checksum = documents.write(folder, NAME, _Saved(checksum, proof))
    return dataclasses.replace(derived, checksum=checksum)


def check(folder: str | Path) -> ContactCertificate:
    controller = documents.inspect(Path(folder), controllers.NAME, SavedController)
    saved = documents.inspect(Path(folder), NAME, _Saved)
    derived = _derive(controller.content, saved.content.proof)
    require(controller.intact, "checksum: the controller changed after it was saved")
    require(saved.intact, "checksum: the certificate changed after it was saved")
    same = saved.content.controller_checksum == controller.checksum
    require(same, "checksum: the certificate was made for another controller")
    return dataclasses.replace(derived, checksum=saved.checksum)


def _derive(controller: SavedController, proof: ContactProof) -> ContactCertificate:
    try:
        settings, core, planner = storage.unpack(controller)
    except InputError as error:
        raise NotCertified(str(error)) from None
    gains, envelope = settings.gains, settings.envelope
    verify(gains, core, envelope, proof)
    travel = planner.view.travel.speed if planner and planner.view.travel else 0.0
    return ContactCertificate(
        name=controller.name, gains=gains, envelope=envelope, decay=proof.decay, travel=travel
    )
