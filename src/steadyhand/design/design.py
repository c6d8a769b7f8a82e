"""From a task to a linear core, a slope box around it, and the proof that covers the whole box."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from steadyhand.certificate.scope import Global
from steadyhand.certificate.statement import Certificate
from steadyhand.controller.law import Law
from steadyhand.design.analysis import obstacles
from steadyhand.design.analysis.blocks import choose_partition, loop_partition
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.worst_case import with_worst_case
from steadyhand.design.designer import Designer
from steadyhand.design.proofs import global_proof
from steadyhand.design.result import Design
from steadyhand.design.synthesis.large import tune_blocks
from steadyhand.design.synthesis.requirements import require_met
from steadyhand.errors import NotCertified
from steadyhand.plants.models import is_large
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task


def design(task: Task, grow: bool = True, hurry: bool = False) -> Design:
    """Raises NotCertified if no proof is found. Without `grow` the box holds the core alone.

    In a `hurry` it tunes briefly, and tries only for the strongest kinds of claim.
    """
    return approach(task.plant).design(task, grow, hurry)


class Approach(Protocol):
    """How a plant is designed, and what analysis of its whole loop is affordable."""

    @property
    def tunes_together(self) -> bool:
        """Whether one search tunes all the loops."""

    def design(self, task: Task, grow: bool, hurry: bool) -> Design: ...

    def impossibility(self) -> str | None:
        """Why no controller of this kind can exist, if that can be shown."""

    def hindrance(self) -> str | None:
        """What makes the plant hard for any controller, if it has a known difficulty."""

    def instability(self, law: Law) -> str | None:
        """A plant in the range that this law leaves unstable, if one is found."""

    def assessment(self, law: Law) -> Assessment | None:
        """The frequency responses of the whole loop."""

    def with_worst_case(self, certificate: Certificate) -> Certificate:
        """The certificate, with any simulated worst case beside its tube."""


def approach(plant: Plant) -> Approach:
    return LoopByLoop(plant) if is_large(plant.model) else WholeLoop(plant)


class WholeLoop(NamedTuple):
    """One search, and dense matrices throughout."""

    plant: Plant
    tunes_together: bool = True

    def design(self, task: Task, grow: bool, hurry: bool) -> Design:
        return Designer(task, choose_partition(self.plant), grow, hurry).widest()

    def impossibility(self) -> str | None:
        return obstacles.too_few_inputs(self.plant) or obstacles.impossibility(self.plant)

    def hindrance(self) -> str | None:
        return obstacles.hindrance(self.plant)

    def instability(self, law: Law) -> str | None:
        return obstacles.instability(self.plant, law)

    def assessment(self, law: Law) -> Assessment:
        return Assessment(self.plant, law)

    def with_worst_case(self, certificate: Certificate) -> Certificate:
        return with_worst_case(certificate)


class LoopByLoop(NamedTuple):
    """Each loop is tuned and proved alone, and the couplings are bounded. The proof is global."""

    plant: Plant
    tunes_together: bool = False

    def design(self, task: Task, grow: bool, hurry: bool) -> Design:
        plant, partition = self.plant, loop_partition(self.plant)
        if plant.has_output_limits:
            raise NotCertified(
                "y_min and y_max cannot be proved for a plant that is proved loop by loop"
            )
        law, box, blocks, peaks = tune_blocks(plant, partition)
        require_met(plant, *peaks)
        names = " or ".join(sorted({str(block["structure"]) for block in blocks}))
        description: dict[str, object] = {
            "structure": f"{names} in each of {len(blocks)} blocks",
            "blocks": blocks,
        }
        description["margins"] = {
            "peak_sensitivity": peaks.sensitivity,
            "ripple": peaks.ripple.tolist(),
        }
        proof = global_proof(Prover(plant, partition, Global(), 8), law, box)
        return Design(task, law, proof, description)

    def impossibility(self) -> str | None:
        return obstacles.too_few_inputs(self.plant)

    def hindrance(self) -> None:
        return None

    def instability(self, law: Law) -> None:
        return None

    def assessment(self, law: Law) -> None:
        return None

    def with_worst_case(self, certificate: Certificate) -> Certificate:
        return certificate
