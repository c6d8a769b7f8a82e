"""From a task to a PI, a slope box around it, and the proof that covers the whole box."""

from __future__ import annotations

import dataclasses
from functools import partial
from itertools import islice

from msgspec.structs import replace

from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Proof, Region, SlopeBox
from steadyhand.controller.law import Law
from steadyhand.design.blocks import choose_partition, is_large, with_controller
from steadyhand.design.box import NARROWEST, grow_box, shrunk
from steadyhand.design.large import tune_blocks
from steadyhand.design.prove import Prover
from steadyhand.design.region import LEAST_REFERENCES, fill, scopes
from steadyhand.design.result import Design
from steadyhand.design.search import GENERATIONS, given_pi, tuned_pi
from steadyhand.errors import NotCertified
from steadyhand.tasks.task import Task


def design(task: Task, grow: bool = True, hurry: bool = False) -> Design:
    """Raises NotCertified if no proof is found. Without `grow` the box holds the PI alone.

    In a `hurry` it tunes briefly, and tries only for the strongest kind of claim.
    """
    plant = task.plant
    partition = choose_partition(plant)
    if is_large(plant) and plant.pi is None:
        task, law, box, transform = tune_blocks(task, partition)
        prover = Prover(plant, with_controller(partition, law), None, 8)
        return Design(task, law, _proof(prover, law, box, None), transform)
    failures = []
    for scope in islice(scopes(plant), 1 if hurry else None):
        try:
            if plant.pi is None:
                found = tuned_pi(task, partition, scope, 4 if hurry else GENERATIONS)
            else:
                found = given_pi(task, partition, scope)
            law, witnesses = found.law, found.witnesses
            box = SlopeBox.around_pi(len(plant.inputs), NARROWEST)
            box = grow_box(law, witnesses) if grow else box
            proof = _proof(witnesses.prover, law, box, witnesses.region)
        except NotCertified as failure:
            failures.append(failure)
            continue
        allowed = proof.region.reference if proof.region else task.reference_radius
        task = dataclasses.replace(found.task, reference_radius=allowed)
        return Design(task, law, proof, found.tuning.transform)
    raise failures[0]


def _with_references(law: Law, region: Region, share: float) -> tuple[Law, Region]:
    return law, replace(region, reference=region.reference * share)


def _proof(prover: Prover, law: Law, box: SlopeBox, region: Region | None) -> Proof:
    """With the widest share of `box` that passes. The references count for more than the box."""
    shares = (1.0, 0.4, 0.0) if region is None else (0.4, 0.1, 0.0)
    best, failure = None, None
    for share in shares if box.faces.max() > 1 + 2 * NARROWEST else shares[-1:]:
        try:
            prover.cut(law, shrunk(box, share))
            if region is None:
                proof = prover.proof(law, None)
            else:
                proof = fill(prover, partial(_with_references, law, region), LEAST_REFERENCES)[1]
            verify(prover.plant, law, proof)
        except NotCertified as error:
            failure = error
            continue
        best = proof
        if (
            share <= 0.1
            or not (region and proof.region)
            or (proof.region.reference == region.reference).all()
        ):
            break
    if best is None:
        assert failure is not None
        raise failure
    return best
