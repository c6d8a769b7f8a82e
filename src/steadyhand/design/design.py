"""From a task to a PI, a slope box around it, and the proof that covers the whole box."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec.structs import replace

from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Partition, Proof, SlopeBox
from steadyhand.certificate.scope import Global, Regional, Scope
from steadyhand.controller.law import Law
from steadyhand.design.analysis.blocks import choose_partition, is_large, with_controller
from steadyhand.design.analysis.box import NARROWEST, grow_box, shrunk
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import LEAST_REFERENCES, fill, scopes
from steadyhand.design.result import Design
from steadyhand.design.synthesis.found import Found
from steadyhand.design.synthesis.given import given_pi
from steadyhand.errors import NotCertified
from steadyhand.simulation.task import Task

# The shares of the slope box that are tried in turn. A region needs room for its references too.
GLOBAL_SHARES, REGIONAL_SHARES = (1.0, 0.4, 0.0), (0.4, 0.1, 0.0)


def design(task: Task, grow: bool = True, hurry: bool = False) -> Design:
    """Raises NotCertified if no proof is found. Without `grow` the box holds the PI alone.

    In a `hurry` it tunes briefly, and tries only for the strongest kind of claim.
    """
    plant = task.plant
    partition = choose_partition(plant)
    if is_large(plant) and plant.pi is None:
        return _block_by_block(task, partition)
    failures = []
    for scope in islice(scopes(plant), 1 if hurry else None):
        try:
            return _proved(_pi(task, partition, scope, hurry), grow)
        except NotCertified as failure:
            failures.append(failure)
    raise failures[0]


def _block_by_block(task: Task, partition: Partition) -> Design:
    from steadyhand.design.synthesis.large import (
        tune_blocks,  # JAX is slow to import, and judging needs none
    )

    task, law, box, transform = tune_blocks(task, partition)
    prover = Prover(task.plant, with_controller(partition, law), Global(), 8)
    return Design(task, law, _global_proof(prover, law, box), transform)


def _pi(task: Task, partition: Partition, scope: Scope, hurry: bool) -> Found:
    if task.plant.pi is not None:
        return given_pi(task, partition, scope)
    from steadyhand.design.synthesis.search import tuned_pi  # likewise

    return tuned_pi(task, partition, scope, hurry)


def _proved(found: Found, grow: bool) -> Design:
    task, tuning, law, active = found
    box = grow_box(law, active) if grow else SlopeBox.around_pi(len(task.plant.inputs), NARROWEST)
    if not isinstance(active.scope, Regional):
        return Design(task, law, _global_proof(active.prover, law, box), tuning.transform)
    proof = _regional_proof(active.prover, law, box, active.scope)
    task = dataclasses.replace(task, reference_radius=proof.scope.reference_radius(task.plant))
    return Design(task, law, proof, tuning.transform)


def _global_proof(prover: Prover, law: Law, box: SlopeBox) -> Proof:
    return next(_proofs(prover, law, box, GLOBAL_SHARES, lambda: prover.proof(law, Global())))[1]


def _regional_proof(prover: Prover, law: Law, box: SlopeBox, scope: Regional) -> Proof:
    """The references count for more than the box: a wide box that costs any of them gives way."""

    def with_references(share: float) -> tuple[Law, Regional]:
        return law, replace(scope, reference=scope.reference * share)

    def filled() -> Proof:
        return fill(prover, with_references, LEAST_REFERENCES)[1]

    proofs = _proofs(prover, law, box, REGIONAL_SHARES, filled)
    share, proof = next(proofs)
    if (
        share == REGIONAL_SHARES[0]
        and (proof.scope.reference_radius(prover.plant) < scope.reference).any()
    ):
        _, proof = next(proofs, (share, proof))
    return proof


def _proofs(
    prover: Prover, law: Law, box: SlopeBox, shares: tuple[float, ...], attempt: Callable[[], Proof]
) -> Iterator[tuple[float, Proof]]:
    """Each share of the box that has a proof, with that proof, checked. Raises if none has."""
    shares = shares if box.faces.max() > 1 + 2 * NARROWEST else shares[-1:]
    failures = []
    for share in shares:
        try:
            prover.cut(law, shrunk(box, share))
            proof = attempt()
            verify(prover.plant, law, proof)
        except NotCertified as failure:
            failures.append(failure)
        else:
            yield share, proof
    if len(failures) == len(shares):
        raise failures[-1]
