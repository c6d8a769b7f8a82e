"""Whether what is given to a run that goes on is what the run has saved."""

from __future__ import annotations

from pathlib import Path

import msgspec
import numpy as np

from steadyhand.documents import read_bounded
from steadyhand.plants.analysis import default_disturbances, per_unit_time, tracked_gain
from steadyhand.plants.plant import Plant


def same(first: object, second: object) -> bool:
    """Of two structures that may hold arrays."""
    packed = (msgspec.msgpack.encode(x, enc_hook=_listed) for x in (first, second))
    one, other = map(msgspec.msgpack.decode, packed)
    return bool(one == other)


def _listed(array: np.ndarray) -> object:
    """A large plant's matrices are nearly all zeros, and would be slow to list."""
    if array.size < 10_000:
        return array.tolist()
    places = np.flatnonzero(array != 0)
    return array.shape, places.tolist(), array.flat[places].tolist()


def same_plant(given: Plant, saved: Plant, document: Path) -> bool:
    """Whether `given` describes the plant that was `saved` in this JSON document.

    Format 1 made another default load and another form of the model from the same description.
    So there the models are compared by their uncertain constants and their frequency response.
    """
    if msgspec.json.decode(read_bounded(document))["version"] > 1:
        return same(given, saved)
    free = {"model", "load"} if same(given.load, default_disturbances(given)[0]) else {"model"}
    kept = set(Plant.__struct_fields__) - free
    return (
        all(same(getattr(given, key), getattr(saved, key)) for key in kept)
        and same(given.factors, saved.factors)
        and all(
            np.linalg.norm(one - other) <= 1e-8 * np.linalg.norm(other)
            for one, other in zip(_response(given), _response(saved), strict=True)
        )
    )


def _response(plant: Plant) -> list[np.ndarray]:
    model = per_unit_time(plant)
    return [tracked_gain(plant, model, (1 + 1j) * s / plant.dt) for s in np.logspace(-5, 0, 6)]
