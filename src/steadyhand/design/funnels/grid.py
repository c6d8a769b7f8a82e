"""The grid of cells over the references: its order, and each cell's neighbours."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from steadyhand.plants.intervals import Interval


def outward(cells: Interval, start: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each cell, from the one at `start` out, with those before it that share a face with it."""
    places = _places(cells)
    first = places[abs(cells.centre - start).sum(axis=1).argmin()]
    order = np.argsort(abs(places - first).sum(axis=1), kind="stable")
    for count, k in enumerate(order):
        before = order[:count]
        yield int(k), before[abs(places[before] - places[k]).sum(axis=1) == 1].tolist()


def nearby(cells: Interval, radii: np.ndarray) -> np.ndarray:
    """(cells, k): those that touch each, and along each axis one as far as these radii reach.

    Every period tests them all, and those between would speed a move by only 1%.
    """
    places = _places(cells)
    counts, widths = places.max(axis=0) + 1, 2 * cells.radius[0]
    sizes, reach = np.minimum(3, counts), np.minimum(radii / widths.clip(1e-300), counts).round()
    block = (places - 1).clip(0, counts - sizes)[:, None] + np.array([*np.ndindex(*sizes)])
    far = np.diag(reach.astype(int))[(reach > 1) & (counts > 3)]
    far = (places[:, None] + np.vstack([far, -far])).clip(0, counts - 1)
    every = np.moveaxis(np.hstack([block, far]), -1, 0)
    return np.ravel_multi_index(tuple(every), tuple(counts)).astype(float)


def _places(cells: Interval) -> np.ndarray:
    return np.transpose([np.unique(axis, return_inverse=True)[1] for axis in cells.low.T])
