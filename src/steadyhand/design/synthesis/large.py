"""A large, sparsely coupled plant: each block gets a PID of its own, and the pieces are joined."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.loop import block_indices
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Global
from steadyhand.controller.law import Law, Linear
from steadyhand.design.analysis.active_cells import ActiveCells
from steadyhand.design.analysis.blocks import choose_partition, isolate
from steadyhand.design.analysis.box import NARROWEST
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.design.analysis.margins import Peaks
from steadyhand.design.analysis.metric import MetricSearch
from steadyhand.design.synthesis.compensator import framed
from steadyhand.design.synthesis.given import own_structure
from steadyhand.design.synthesis.leads import RATES, Leads, best_leads, described
from steadyhand.design.synthesis.optimise import Tuned
from steadyhand.design.synthesis.provable import Core, provable_core, with_antiwindup
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.structures import PID, Description
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.errors import NotCertified
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.progress import slow

RESERVE = 0.005  # how far each block's slopes may move
QUIET = 0.75  # the rest is left for the rate, and for blocks that are not alike
ALIKE = 2.0  # a block within this factor of a tuned one, entry by entry, starts from its gains
OVERSHOOT = 3.0  # its penalty in a lead is high, since the neighbours feel a block's swing too


class Kind(NamedTuple):
    """The first of some blocks that are alike. They share its leads."""

    tuned: Tuned
    leads: Leads | None


def tune_blocks(
    plant: Plant, partition: Partition
) -> tuple[Law, SlopeBox, list[Description], Peaks]:
    whole = plant.model.bounds(*plant.everything, ranges(plant.factors), None)[:, :-1]
    centre, radius = whole.centre, whole.radius
    if not np.isfinite(radius).all():
        raise NotCertified("a large nonlinear plant needs slopes that are bounded everywhere")
    position = np.zeros(centre.shape[1], np.int64)  # of each column within its block
    parts = [matrix_part(plant, partition.members(index)) for index in range(partition.count)]
    for _, columns in parts:
        position[columns] = np.arange(len(columns))
    kinds: list[Kind] = []
    blocks, descriptions, peak, ripple = [], [], 1.0, np.zeros(len(plant.inputs))
    for index, (rows, columns) in enumerate(slow(parts, "tuning blocks")):
        members = partition.members(index)
        part = isolate(plant, members, centre, radius)
        outside, inflow = abs(centre[rows]) + radius[rows], np.zeros((len(rows), len(columns)))
        outside[:, columns] = 0
        outside[: len(members.states)] *= 1 if plant.discrete else plant.dt
        np.add.at(inflow.T, position % len(columns), outside.T)
        core, leads = _block_core(part, inflow, kinds)
        blocks.append((leads.on(core.law) if leads else core.law).linear)
        trial = core.tuned.trial
        if trial.merit < UNSTABLE:  # or else there will be no proof
            peak, ripple[members.inputs] = max(peak, trial.peak), trial.ripple
        descriptions.append(described(part, core.tuned.structure, leads))
    box = SlopeBox.around_pi(len(plant.inputs), NARROWEST if plant.controller else RESERVE)
    return _joined(plant, partition, blocks), box, descriptions, Peaks(peak, ripple)


def _block_core(part: Plant, inflow: np.ndarray, kinds: list[Kind]) -> tuple[Core, Leads | None]:
    """`inflow` is what its neighbours' signals add to it. A new kind of block joins `kinds`."""
    partition = choose_partition(part)
    if part.controller is not None:
        own = Search(part, partition).judge(own_structure(part, part.controller))
        box = SlopeBox.around_pi(len(part.inputs), NARROWEST)
        return with_antiwindup(own, ActiveCells(part, partition, Global()), box), None
    search = Search(part.replace(structure=part.structure or "pid"), partition)
    like = next((one for one in kinds if _alike(one.tuned.trial.problem.plant, part)), None)
    if like is None or not search.follow(like.tuned):
        search.run()
    best, active = provable_core(search, Global())
    core = _detuned(best, active, inflow) if inflow.any() else best
    if like is None:
        # A block that its neighbours have detuned can still follow its own reference quickly.
        leads = best_leads(part, core.tuned.trial, core.law, RATES[:1], OVERSHOOT)
        kinds.append(like := Kind(best.tuned, leads))
    return core, like.leads


def _joined(plant: Plant, partition: Partition, blocks: list[Linear]) -> Law:
    """The inverse of `block_linear`."""
    labels = np.repeat(np.arange(len(blocks)), [len(own.bias) for own in blocks])
    partition, n = replace(partition, controller=labels), len(labels)
    _, m, p = plant.model.shape
    w = n + p + len(plant.tracked) + m
    shapes = (n, w), (m, w), (m, w), (n, m), (n + m, w - n), (n, m)
    law = framed(plant, Linear(*map(np.zeros, shapes)))
    for index, own in enumerate(blocks):
        places = block_indices(plant, law, partition.members(index))
        for matrix, place, piece in zip(law.linear, places, own, strict=True):
            matrix[place] = piece
    return law


def _detuned(core: Core, active: ActiveCells, inflow: np.ndarray) -> Core:
    """Lower the gains until neighbours that moved as this block does would move it less.

    A loop that is tuned alone answers a push with a large command, which its neighbours then feel.
    """
    structure, box, tried = (
        core.tuned.structure,
        SlopeBox.around_pi(len(core.law.linear.integral), RESERVE),
        [],
    )
    assert isinstance(structure, PID)
    for share in (1.0, 0.7, 0.5, 0.35, 0.2, 0.1):
        tuned = Tuned.of(core.tuned.trial.problem, structure.detuned(share))
        if tuned.merit < UNSTABLE:
            law = core.recipe.law(tuned.trial)
            gain = max(_coupling_gain(*cell, law, box, inflow) for cell in active.spans)
            tried.append((gain, core._replace(tuned=tuned, law=law)))
            if gain < QUIET:
                return tried[-1][1]
    least = min(gain for gain, _ in tried)
    return next(one for gain, one in tried if gain <= 1.1 * least)


def _coupling_gain(
    search: BlockSearch, span: Span, law: Law, box: SlopeBox, inflow: np.ndarray
) -> float:
    """The block's tube over its neighbours', if each of theirs were in proportion to its own."""
    loop, felt = search.loop(law, box, span), inflow.sum(axis=0)
    margin, reached = search.margin(law, box, span), np.ones(len(felt))
    for evaluations in (4, 15):  # the first finds the proportions
        pushed = np.pad(inflow @ reached, (0, len(loop.coupled) - len(inflow)))
        importance = np.pad(felt, (0, len(loop.signals) - len(felt)))
        metric = MetricSearch(loop._replace(disturbed=pushed), importance)
        if (ellipsoid := metric.first(margin)) is None:
            return np.inf
        assumed = reached
        reached = metric.bounds(metric.narrow(ellipsoid, evaluations))[: len(felt)]
    return float(felt @ reached / (felt @ assumed))


def _alike(first: Plant, second: Plant) -> bool:
    def numbers(plant: Plant) -> np.ndarray:
        assert isinstance(plant.model, LinearModel)
        parts = plant.model.nominal.ravel(), plant.reference_span, plant.delay_max + 1
        return np.concatenate([*parts, plant.integrate, plant.tracked, plant.limited])

    a, b = numbers(first), numbers(second)
    if first.model.shape != second.model.shape or a.shape != b.shape:
        return False
    return bool((abs(a - b) <= (ALIKE - 1) * np.minimum(abs(a), abs(b))).all())
