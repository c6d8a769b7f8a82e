"""A large, sparsely coupled plant: each block is tuned alone, and the pieces are put together."""

from __future__ import annotations

import dataclasses

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.cells import Span, matrix_part
from steadyhand.certificate.loop import block_indices
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Global
from steadyhand.controller.law import Law, Linear
from steadyhand.design.analysis.blocks import choose_partition, isolate
from steadyhand.design.analysis.box import grow_box
from steadyhand.design.analysis.cutting import BlockSearch
from steadyhand.design.analysis.metric import MetricSearch
from steadyhand.design.synthesis.found import Found
from steadyhand.design.synthesis.gains import gains_of, law_of
from steadyhand.design.synthesis.search import RESERVE, tuned_like, tuned_pi
from steadyhand.errors import NotCertified
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.progress import slow
from steadyhand.simulation.task import Task

QUIET = 0.75  # the rest is left for the rate, and for blocks that are not alike
ALIKE = 2.0  # a block within this factor of a tuned one, entry by entry, starts from its gains


def tune_blocks(task: Task, partition: Partition) -> tuple[Task, Law, SlopeBox, str]:
    plant = task.plant
    whole = plant.model.bounds(*plant.everything, ranges(plant.factors), None)[:, :-1]
    centre, radius = whole.centre, whole.radius
    if not np.isfinite(radius).all():
        raise NotCertified("a large nonlinear plant needs slopes that are bounded everywhere")
    position = np.zeros(centre.shape[1], np.int64)  # of each column within its block
    parts = [matrix_part(plant, partition.members(index)) for index in range(partition.count)]
    for _, columns in parts:
        position[columns] = np.arange(len(columns))
    kinds: list[Found] = []
    blocks, faces = [], np.zeros((4, len(plant.inputs)))
    for index, (rows, columns) in enumerate(slow(parts, "tuning blocks")):
        members = partition.members(index)
        part = isolate(plant, members, centre, radius)
        like = next((found for found in kinds if _alike(found.task.plant, part)), None)
        if like is None:
            kinds.append(found := tuned_pi(Task(part), choose_partition(part), Global()))
        else:
            found = tuned_like(Task(part), choose_partition(part), like)
        outside, inflow = abs(centre[rows]) + radius[rows], np.zeros((len(rows), len(columns)))
        outside[:, columns] = 0
        outside[: len(members.states)] *= 1 if plant.discrete else plant.dt
        np.add.at(inflow.T, position % len(columns), outside.T)
        law, box = _calmed(found, inflow)
        faces[:, members.inputs] = box.faces
        blocks.append(law.linear)
    task = dataclasses.replace(task, segment=max(found.task.segment for found in kinds))
    transforms = ", ".join(sorted({found.tuning.transform for found in kinds}))
    law = law_of(plant, _joined(plant, partition, blocks))
    return task, law, SlopeBox(*faces), f"{transforms}, block by block"


def _joined(plant: Plant, partition: Partition, blocks: list[Linear]) -> Linear:
    """The inverse of `block_linear`."""
    labels = np.repeat(np.arange(len(blocks)), [len(own.bias) for own in blocks])
    partition, n = replace(partition, controller=labels), len(labels)
    _, m, p = plant.model.shape
    w = n + p + len(plant.tracked) + m
    whole = Linear(*map(np.zeros, ((n, w), (m, w), (m, w), (n, m), (n + m, w - n), (n, m))))
    law = law_of(plant, whole)
    for index, own in enumerate(blocks):
        places = block_indices(plant, law, partition.members(index))
        for matrix, place, piece in zip(whole, places, own, strict=True):
            matrix[place] = piece
    return whole


def _calmed(found: Found, inflow: np.ndarray) -> tuple[Law, SlopeBox]:
    """Lower the gains until neighbours that moved as this block does would move it less.

    A PI tuned alone sits at the edge of the provable, where its tube magnifies any coupling.
    """
    if not inflow.any():
        return found.law, grow_box(found.law, found.active)
    plant, tuning = found.task.plant, found.tuning
    box, tried = SlopeBox.around_pi(len(plant.inputs), RESERVE / 2), []
    for share in (1.0, 0.7, 0.5, 0.35, 0.2, 0.1):
        lower = tuning._replace(
            ky=tuning.ky * share, kd=tuning.kd * share**0.5, ki=tuning.ki * share**1.5
        )
        law = law_of(plant, gains_of(plant, lower))
        tried.append((max(_echo(*pair, law, box, inflow) for pair in found.active.spans), law))
        if tried[-1][0] < QUIET:
            return law, box
    least = min(echo for echo, _ in tried)
    return next(law for echo, law in tried if echo <= 1.1 * least), box


def _echo(search: BlockSearch, span: Span, law: Law, box: SlopeBox, inflow: np.ndarray) -> float:
    loop, felt = search.loop(law, box, span), inflow.sum(axis=0)
    margin, reached = search.margin(law, box, span), np.ones(len(felt))
    for evaluations in (4, 15):  # the first finds the proportions
        pushed = np.pad(inflow @ reached, (0, len(loop.coupled) - len(inflow)))
        metric = MetricSearch(
            loop._replace(disturbed=pushed), np.pad(felt, (0, len(loop.signals) - len(felt)))
        )
        if (ellipsoid := metric.first(margin)) is None:
            return np.inf
        assumed, reached = (
            reached,
            metric.bounds(metric.narrow(ellipsoid, evaluations))[: len(felt)],
        )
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
