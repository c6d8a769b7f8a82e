"""A plant's description, cut down to what a log shows."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from steadyhand.identification.leftover import Bands, Weight, covering
from steadyhand.plants.extras import Unmodelled
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel, Parameter
from steadyhand.plants.plant import Plant

TOLERATED = 0.03  # a relative error that is not worth a word


def uncovered(plant: Plant, left: Bands, period: float) -> np.ndarray:
    """In each band and on each input, the certain error that the unmodelled dynamics lack."""
    return (left.certain - stated(plant, left.w, period) - TOLERATED).clip(0)


def stated(plant: Plant, w: np.ndarray, period: float) -> np.ndarray:
    """|W| of the plant's own unmodelled dynamics, as (frequencies, inputs)."""
    if (given := plant.unmodelled) is None:
        return np.zeros((len(w), 1))
    weights = map(Weight, given.frequency * period, given.low, given.high)
    return np.transpose([weight.size(w) for weight in weights])


def narrowed(plant: Plant, box: Interval, left: Bands, period: float, source: str) -> Plant:
    """`box` is of points. A controller of the user's own is dropped, since it would not change."""
    model, m = plant.model, len(plant.inputs)
    assert isinstance(model, LinearModel)
    named = len(model.parameters)
    parameters = tuple(
        Parameter(q.name, *(float(f"{end[k]:.4g}") for end in (box.low, box.high)))
        if q.low < q.high
        else q
        for k, q in enumerate(model.parameters)
    )
    nominal, error, entries = model.nominal.copy(), model.error.copy(), model.error > 0
    nominal[entries] += box.centre[named:-m]
    error[entries] = box.radius[named:-m]
    outside = plant.disturbances
    low, high = box.low[-m:], box.high[-m:]
    if plant.discrete:
        low, high = np.floor(low + 0.3), np.ceil(high - 0.3)
    return plant.replace(
        model=replace(model, parameters=parameters, nominal=nominal, error=error),
        disturbances=outside
        and replace(outside, model=replace(outside.model, parameters=parameters)),
        delay_min=low,
        delay_max=high,
        whole_delays=plant.discrete or (plant.whole_delays and np.array_equal(np.floor(low), high)),
        unmodelled=_unmodelled(plant, left, period),
        controller=None,
        fitted_to=source,
    )


def _unmodelled(plant: Plant, left: Bands, period: float) -> Unmodelled | None:
    """A quicker loop would meet what the model has left out, so the log's errors are added."""
    if not uncovered(plant, left, period).any():
        return plant.unmodelled
    possible = np.maximum(left.possible, stated(plant, left.w, period))
    weights = [covering(left.w, *errors) for errors in zip(possible.T, left.certain.T, strict=True)]
    frequency, low, high = np.transpose(weights)
    return Unmodelled(frequency / period, low, high)
