"""From a task to a linear core, a slope box around it, and the proof that covers the whole box."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Partition, Proof, SlopeBox
from steadyhand.certificate.scope import Global, Regional
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import ActiveCells
from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.analysis.box import MARGIN_USED, NARROWEST, grow_box, shrunk
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.obstacles import instability
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import LEAST_REFERENCES, fill, reshaped, scopes
from steadyhand.design.result import Design
from steadyhand.design.summary import figures
from steadyhand.design.synthesis.given import own_law, own_structure
from steadyhand.design.synthesis.large import tune_blocks
from steadyhand.design.synthesis.provable import provable_core, with_antiwindup
from steadyhand.design.synthesis.requirements import Requirements, require_met
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.models import is_large
from steadyhand.simulation.task import Task

# The shares of the slope box that are tried in turn. A region needs room for its references too.
GLOBAL_SHARES, REGIONAL_SHARES = (1.0, 0.4, 0.0), (0.4, 0.0)
GIVEN_CELLS = 64  # a user's own controller cannot be detuned, so its proof may take more cells


def design(task: Task, grow: bool = True, hurry: bool = False) -> Design:
    """Raises NotCertified if no proof is found. Without `grow` the box holds the core alone.

    In a `hurry` it tunes briefly, and tries only for the strongest kind of claim.
    """
    plant = task.plant
    partition = choose_partition(plant)
    if is_large(plant.model):
        return _block_by_block(task, partition)
    search, failures = Search(plant, partition, hurry), []
    own = search.judge(own_structure(plant, plant.controller)) if plant.controller else None
    if own is None:
        search.run()
    elif own.merit >= UNSTABLE and (reason := instability(plant, own_law(plant))):
        raise NotCertified(reason)
    for scope in islice(scopes(plant), 1 if hurry else None):
        try:
            if own is None:
                core, active = provable_core(search, scope)
            else:
                box = SlopeBox.around_pi(len(plant.inputs), NARROWEST)
                active = ActiveCells(plant, partition, scope, GIVEN_CELLS)
                core = with_antiwindup(own, active, box)
                active = reshaped(active, core.law, box)
            assessment = Assessment(plant, core.law)
            assessment.search(assessment.unit)
            proof = _proof(core.law, active, assessment if grow else None)
            require_met(plant, *assessment.peaks(proof.box))
        except NotCertified as failure:
            failures.append(failure)
        else:
            task = dataclasses.replace(task, reference_radius=proof.scope.reference_radius(plant))
            margins = {} if hurry else {"margins": figures(plant, core.law, proof.box, assessment)}
            return Design(task, core.law, proof, core.tuned.structure.describe(plant) | margins)
    raise failures[0]


def _block_by_block(task: Task, partition: Partition) -> Design:
    plant = task.plant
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
    proof = _global_proof(Prover(plant, partition, Global(), 8), law, box)
    return Design(task, law, proof, description)


def _proof(law: Law, active: ActiveCells, assessment: Assessment | None) -> Proof:
    """With an `assessment`, the box grows as far as the requirements allow."""
    box = SlopeBox.around_pi(len(active.plant.inputs), NARROWEST)
    if assessment is not None:
        allowed, hardest = _within_requirements(assessment), assessment.hardest(assessment.unit, 2)
        box = grow_box(len(active.plant.inputs), lambda trial: allowed(trial, hardest))
        bare = active.gain(law, shrunk(box, 0))
        for share in (0.4, 0.4, 0.4, 0.0):
            provable = active.gain(law, box) <= bare + max(MARGIN_USED * (1 - bare), 0.01)
            if provable and allowed(box, assessment.shares):
                break
            box = shrunk(box, share)
    if isinstance(active.scope, Regional):
        return _regional_proof(active.prover, law, box, active.scope)
    return _global_proof(active.prover, law, box)


def _within_requirements(assessment: Assessment) -> Callable[[SlopeBox, list[np.ndarray]], bool]:
    """Slopes may take a peak up to its limit; one that is past its limit, only a little further."""
    wanted = Requirements.of(assessment.plant)
    limits, bare = (
        np.append(wanted.sensitivity, wanted.ripple),
        np.hstack(assessment.peaks(assessment.unit)),
    )
    limits = np.where(bare < limits, limits - (limits - bare).clip(max=1e300) / 10, 1.01 * bare)
    return lambda box, among: bool((np.hstack(assessment.peaks(box, among)) <= limits).all())


def _global_proof(prover: Prover, law: Law, box: SlopeBox) -> Proof:
    return next(_proofs(prover, law, box, GLOBAL_SHARES, lambda: prover.proof(law, Global())))


def _regional_proof(prover: Prover, law: Law, box: SlopeBox, scope: Regional) -> Proof:
    """The references count for more than the box: a box that costs any of them gives way."""

    def with_references(share: float) -> tuple[Law, Regional]:
        return law, replace(scope, reference=scope.reference * share)

    def filled() -> Proof:
        return fill(prover, with_references, LEAST_REFERENCES)[1]

    for proof in _proofs(prover, law, box, REGIONAL_SHARES, filled):
        if (proof.scope.reference_radius(prover.plant) >= scope.reference).all():
            break
    return proof


def _proofs(
    prover: Prover, law: Law, box: SlopeBox, shares: tuple[float, ...], attempt: Callable[[], Proof]
) -> Iterator[Proof]:
    """A checked proof for each share of the box that has one. Raises if none has."""
    shares = shares if np.ptp(box.faces) > 4 * NARROWEST else shares[-1:]
    failures = []
    for share in shares:
        try:
            prover.cut(law, shrunk(box, share))
            proof = attempt()
            verify(prover.plant, law, proof)
        except NotCertified as failure:
            failures.append(failure)
        else:
            yield proof
    if len(failures) == len(shares):
        raise failures[-1]
