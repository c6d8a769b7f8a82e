"""The low level's proofs.

A proof holds for every core in BOX and names no scene, so the Panda's is found once and ships
beside this file. Like any other, it is checked whenever a run is saved. After a change of gains,
`python -m steadyhand.arm.proof.certified` finds it again.
"""

from __future__ import annotations

from pathlib import Path

import msgspec

from steadyhand import documents
from steadyhand.arm.proof.axis import CERTIFIED_STIFFNESS
from steadyhand.arm.proof.plant import PANDA_MOBILITY, axis_pi, axis_plant
from steadyhand.arm.robot.settings import PHYSICS_PERIOD
from steadyhand.certificate.proof import Proof, SlopeBox
from steadyhand.design.analysis.prove import prove
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant

BOX = SlopeBox.around_pi(1, 0.3)
CELLS = (128, 256, 512)  # fewer are quicker to check
# The task-space law's period in simulation, and on a real Panda.
INNER_PERIODS = (PHYSICS_PERIOD, 0.001)
_HERE, _SHIPPED = Path(__file__).parent, "axis-proofs"


class _Proofs(msgspec.Struct, frozen=True, eq=False):
    each_period: tuple[Proof, ...]


def proofs(mobility: float) -> list[tuple[Plant, Proof]]:
    """One for each inner period. A tip lighter than the Panda's needs its own: up to a minute."""
    plants = [axis_plant(mobility, period) for period in INNER_PERIODS]
    if mobility == PANDA_MOBILITY:
        return list(zip(plants, documents.read(_HERE, _SHIPPED, _Proofs).each_period, strict=True))
    return [(plant, find_proof(plant)) for plant in plants]


def find_proof(plant: Plant) -> Proof:
    for cells in CELLS:
        try:
            return prove(plant, axis_pi(), BOX, cells=cells)
        except NotCertified as error:
            failure = error
    raise NotCertified(
        f"{failure}. The arm's tip is too light for a proof at {CERTIFIED_STIFFNESS:g} N/m: check "
        "its masses and armature, or train the uncertified TD3/Control"
    )


if __name__ == "__main__":
    found = (find_proof(axis_plant(PANDA_MOBILITY, period)) for period in INNER_PERIODS)
    documents.write(_HERE, _SHIPPED, _Proofs(tuple(found)))
