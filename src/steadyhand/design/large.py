"""A large, sparsely coupled plant: each block is tuned alone, and the pieces are put together."""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.certificate.loop import references
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.controller.build import gain_axes
from steadyhand.controller.law import Gains, Law
from steadyhand.design.blocks import choose_partition, isolate
from steadyhand.design.box import grow_box
from steadyhand.design.gains import law_of
from steadyhand.design.search import GENERATIONS, Found, tuned_pi
from steadyhand.errors import NotCertified
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.tasks.task import Task

ALIKE = 2.0  # a block within this factor of a tuned one, entry by entry, starts from its gains


def tune_blocks(task: Task, partition: Partition) -> tuple[Task, Law, SlopeBox, str]:
    plant = task.plant
    whole = plant.model.bounds(*plant.everything, ranges(plant.factors), None)[:, :-1]
    centre, radius = whole.centre, whole.radius
    if not np.isfinite(radius).all():
        raise NotCertified("a large nonlinear plant needs slopes that are bounded everywhere")
    kinds: list[Found] = []
    blocks, faces = [], np.zeros((4, len(plant.inputs)))
    for members in map(partition.members, range(partition.count)):
        part = isolate(plant, members, centre, radius)
        like = next((found for found in kinds if _alike(found.task.plant, part)), None)
        found = tuned_pi(Task(part), choose_partition(part), None, GENERATIONS, like)
        kinds += [] if like else [found]
        faces[:, members.inputs] = grow_box(found.law, found.witnesses).faces
        blocks.append((members, found.law.gains))

    _, m, p = plant.model.shape
    t = len(plant.tracked)
    q, f = (sum(len(getattr(g, key)) for _, g in blocks) for key in ("integration", "filter_rate"))
    gains = Gains(*(np.zeros(shape) for shape in gain_axes(m, p, t, q, f)))
    q = f = 0
    for members, own in blocks:
        integrators, filters = (
            q + np.arange(len(own.integration)),
            f + np.arange(len(own.filter_rate)),
        )
        q, f = q + len(integrators), f + len(filters)
        places = (
            members.inputs,
            members.measurements,
            references(plant, members),
            integrators,
            filters,
        )
        for gain, piece, axes in zip(gains, own, gain_axes(*places), strict=True):
            gain[np.ix_(*axes)] = piece
    task = dataclasses.replace(task, segment=max(found.task.segment for found in kinds))
    transforms = ", ".join(sorted({found.tuning.transform for found in kinds}))
    return task, law_of(plant, gains), SlopeBox(*faces), f"{transforms}, block by block"


def _alike(first: Plant, second: Plant) -> bool:
    def numbers(plant: Plant) -> np.ndarray:
        assert isinstance(plant.model, LinearModel)
        parts = plant.model.nominal.ravel(), plant.reference_span, plant.delay_max + 1
        return np.concatenate([*parts, plant.integrate, plant.tracked, plant.limited])

    a, b = numbers(first), numbers(second)
    if first.model.shape != second.model.shape or a.shape != b.shape:
        return False
    return bool((abs(a - b) <= (ALIKE - 1) * np.minimum(abs(a), abs(b))).all())
