"""The grid of cells over the references: its order, and each cell's neighbours."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from steadyhand.plants.intervals import Interval

MOST_NEARBY = 25  # funnels that a step looks at


def outward(cells: Interval, start: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each cell, from the one at `start` out, with those before it that share a face with it."""
    places = _places(cells)
    first = places[abs(cells.centre - start).sum(axis=1).argmin()]
    order = np.argsort(abs(places - first).sum(axis=1), kind="stable")
    for count, k in enumerate(order):
        before = order[:count]
        yield int(k), before[abs(places[before] - places[k]).sum(axis=1) == 1].tolist()


def nearby(cells: Interval, radii: np.ndarray) -> np.ndarray:
    """(cells, k): a block of cells round each, as far as a funnel of these radii reaches."""
    places = _places(cells)
    counts, widths = places.max(axis=0) + 1, 2 * cells.radius[0]
    most = MOST_NEARBY ** (1 / max((counts > 1).sum(), 1)) // 2
    reach = np.ceil(radii / widths.clip(1e-300)).clip(1, max(most, 1)).astype(int)
    sizes = np.minimum(2 * reach + 1, counts)
    block = (places - reach).clip(0, counts - sizes)[:, None] + np.array([*np.ndindex(*sizes)])
    return np.ravel_multi_index(tuple(np.moveaxis(block, -1, 0)), tuple(counts)).astype(float)


def _places(cells: Interval) -> np.ndarray:
    return np.transpose([np.unique(axis, return_inverse=True)[1] for axis in cells.low.T])
