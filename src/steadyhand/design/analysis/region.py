"""Regions, for plants that cannot be held from everywhere: unstable with limits, or nonlinear."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate import sampling
from steadyhand.certificate.checker import scope_use
from steadyhand.certificate.proof import Proof, SlopeBox
from steadyhand.certificate.scope import Regional
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import FULL, ActiveCells
from steadyhand.design.analysis.prove import Prover
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import lasting_poles, per_unit_time
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant

LEAST_REFERENCES = 0.01  # a region that allows less of the references' range is of no use


def may_be_global(plant: Plant) -> bool:
    """With every input limited, a mode that does not decay cannot contract from everywhere."""
    return not (plant.limited.all() and len(lasting_poles(plant, per_unit_time(plant).a)))


def ellipsoids(plant: Plant) -> Iterator[Regional]:
    """The regions to try in which no limit is reached, the widest first."""
    box = plant.state_radius
    point = plant.y_point[plant.tracked]
    references = np.maximum(abs(plant.reference_min - point), abs(plant.reference_max - point))
    # A loop that only regulates still needs room to start in.
    references = np.where(references > 0, references, 0.1 * plant.reference_span)
    boxed, limited = np.isfinite(box).any(), plant.limited.any() or plant.has_output_limits
    for share in (1.0, 0.5, 0.25, 0.1) if boxed else (1.0,) * bool(limited):
        yield Regional(box * share, (plant.headroom + plant.load) * max(share, 0.5), references)


def reshaped(active: ActiveCells, law: Law, box: SlopeBox, step: float = 0.7) -> ActiveCells:
    """Move each side of the region: inward tightens the Jacobian, and outward makes room."""
    plant = active.plant
    if not isinstance(active.scope, Regional) or not isinstance(plant.model, NonlinearModel):
        return active
    best, n = active.excess(law, box), len(active.scope.state)
    most = np.append(plant.state_radius, plant.headroom + plant.load)
    for side in np.flatnonzero(np.isfinite(most)):
        factor, moves = step, 0
        while moves < 3:
            assert isinstance(active.scope, Regional)
            sides = np.append(active.scope.state, active.scope.input)
            sides[side] = min(sides[side] * factor, most[side])
            trial = active.within(replace(active.scope, state=sides[:n], input=sides[n:]))
            if (excess := trial.excess(law, box)) < best - 0.002:
                best, active, moves = excess, trial, moves + 1
            elif moves == 0 and factor < 1 and sides[side] < factor * most[side] * 0.99:
                factor = 1 / factor
            else:
                break
    return active


def enlarged(prover: Prover, law: Law, proof: Proof) -> Proof:
    """Grow V <= 1 to V <= c^2, until it fills the region. That is invariant too, for any c > 1."""
    if len(proof.blocks) > 1:
        return proof
    between = sampling.between_samples(prover.plant, proof.scope)
    used = scope_use(prover.plant, law, proof.scope, prover.tube, between)
    factor = np.clip(FULL / max(1e-9, *(share.max() for share in used.values())), 1, 1e3)
    cells = tuple(
        replace(cell, metric=cell.metric / factor, multipliers=cell.multipliers / factor**2)
        for cell in proof.blocks[0].cells
    )
    return replace(proof, blocks=(replace(proof.blocks[0], cells=cells),))


def fill(
    prover: Prover, scaled: Callable[[float], tuple[Law, Regional]], least: float
) -> tuple[Law, Proof]:
    """The proof for the largest scale, from `least` to 1, at which the tube fits its region."""
    between = sampling.between_samples(prover.plant, scaled(1.0)[1])
    best, low, high, scale, tried = None, least, 1.0, 1.0, [(0.0, 0.0)]
    for _ in range(7):
        law, scope = scaled(scale)
        proof = prover.proof(law, scope)
        used = scope_use(prover.plant, law, scope, prover.tube, between)
        condition, share = max(((k, v.max()) for k, v in used.items()), key=lambda pair: pair[1])
        if share <= FULL:
            best, low = (law, enlarged(prover, law, proof)), scale
        else:
            high = scale
        if low == 1 or high == least or (best and share > 0.95 * FULL and share <= FULL):
            break
        # The tube grows about linearly with the scale.
        (before, then), tried = tried[-1], [*tried, (scale, share)]
        aim = scale + (0.98 * FULL - share) * (scale - before) / (share - then + 1e-12)
        scale = aim if low < aim < high else (low + high) / 2 if best else least
    if best is None:
        raise NotCertified(f"no invariant region was found: {condition}")
    return best
