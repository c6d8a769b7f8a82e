"""Limits on the commands that are tighter than the plant's, where that saves detuning.

A proof in one region must hold at every state that a saturated command can reach. A valve's gain
may be far higher there than at any rest that the references need.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from steadyhand.controller.law import Law
from steadyhand.design.analysis.confine import Confiner, outer_box
from steadyhand.design.analysis.margins import constant_range, corners, sample_shares
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant
from steadyhand.simulation.sampled import equilibrium

HEADROOM = 0.1  # beyond the commands at rest, as a share of their range
SHORT = 1.25  # loads: a limit that is this far inward keeps the loaded input inside the plant's


def derated(plant: Plant, law: Law, states: Interval) -> Iterator[tuple[Plant, int]]:
    """Plants whose runs keep to these states, with the number of sides that each has derated."""
    own, needed = np.array([plant.u_min, plant.u_max]), _needed(plant)
    # After a take-over outside the tighter limits, the jump to them could pass a rate limit.
    if needed is None or np.isinf(own).any() or np.isfinite(plant.rate_limit).any():
        return
    inward = np.array([[1.0], [-1.0]])
    most = (inward * (needed - own)).clip(0)
    for sides in np.array([[0, 1], [1, 0], [1, 1]], bool):
        for least in (0, SHORT * plant.load) if most[sides].any(axis=1).all() else ():
            low, high = own + inward * np.where(sides[:, None], most, np.minimum(most, least))
            narrow = plant.replace(u_min=low, u_max=high)
            if Confiner(narrow, law, outer_box(narrow, states)).invariant(law, whole=False):
                yield narrow, int(sides.sum())
                break


def _needed(plant: Plant) -> np.ndarray | None:
    """(2, inputs): the least and the most command at any rest, with the load and `HEADROOM`."""
    if plant.disturbances is not None:
        return None
    (low, high), m = constant_range(plant), len(plant.inputs)
    factors = (low + sample_shares(plant, 2) * (high - low))[:, :-m]
    t = len(plant.tracked)
    shares = np.vstack([corners(t), np.outer([0.25, 0.5, 0.75], np.ones(t))])
    references = plant.reference_min + shares * (plant.reference_max - plant.reference_min)
    factors, references = map(np.array, zip(*itertools.product(factors, references), strict=True))
    _, rests, found = equilibrium(plant, factors, references, np.zeros((len(factors), 0)))
    low, high = rests.min(axis=0).clip(max=0) - plant.load, rests.max(axis=0).clip(0) + plant.load
    if not (found.all() and (low < high).all()):
        return None
    return plant.u_point + np.array([low, high]) + HEADROOM * np.outer([-1, 1], high - low)
