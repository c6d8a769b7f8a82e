"""From a core that can be proved to its slope box, and a checked proof of the whole box."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Proof, SlopeBox
from steadyhand.certificate.scope import Confined, Global, Regional
from steadyhand.controller.law import Law
from steadyhand.design.analysis.box import MARGIN_USED, NARROWEST, grow_box, shrunk
from steadyhand.design.analysis.confine import Confiner
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import LEAST_REFERENCES, fill
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.design.synthesis.saturating import Choice
from steadyhand.errors import NotCertified

# The shares of the slope box that are tried in turn. A region needs room for its references too.
GLOBAL_SHARES, REGIONAL_SHARES, CONFINED_SHARES = (1.0, 0.4, 0.0), (0.4, 0.0), (1.0, 0.4, 0.1)


def proof_of(choice: Choice, assessment: Assessment | None) -> Proof:
    """With an `assessment`, the box grows as far as the requirements allow."""
    law, active = choice.law, choice.active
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
    if choice.confiner is not None and isinstance(active.scope, Confined):
        return _confined_proof(active.prover, choice.confiner, law, box, active.scope)
    return global_proof(active.prover, law, box)


def _within_requirements(assessment: Assessment) -> Callable[[SlopeBox, list[np.ndarray]], bool]:
    """Slopes may take a peak up to its limit; one that is past its limit, only a little further."""
    wanted = Requirements.of(assessment.plant)
    limits, bare = (
        np.append(wanted.sensitivity, wanted.ripple),
        np.hstack(assessment.peaks(assessment.unit)),
    )
    limits = np.where(bare < limits, limits - (limits - bare).clip(max=1e300) / 10, 1.01 * bare)
    return lambda box, among: bool((np.hstack(assessment.peaks(box, among)) <= limits).all())


def global_proof(prover: Prover, law: Law, box: SlopeBox) -> Proof:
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


def _confined_proof(
    prover: Prover, confiner: Confiner, law: Law, box: SlopeBox, scope: Confined
) -> Proof:
    """The starts and then the box take half of the room that the core leaves to the residual."""
    spare, bare = confiner.spare(law, shrunk(box, 0), scope), scope
    for _ in range(3):  # a cell that fails joins those on which the starts are chosen
        wide = confiner.with_starts(law, shrunk(box, 0), bare, spare)
        if (scope := confiner.confirmed(law, shrunk(box, 0), wide) or bare) is not bare:
            break

    for share in CONFINED_SHARES if np.ptp(box.faces) > 4 * NARROWEST else ():
        found = confiner.holds(law, shrunk(box, share), scope, 1 + (spare - 1) / 2)
        if found and (fitted := confiner.confirmed(law, shrunk(box, share), found[0])):
            box, scope = shrunk(box, share), fitted
            break
    else:
        box = shrunk(box, 0)
    return next(_proofs(prover, law, box, GLOBAL_SHARES, lambda: prover.proof(law, scope)))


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
