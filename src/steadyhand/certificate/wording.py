"""Figures in words, rounded so as to claim less."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial

import numpy as np

from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant, listing
from steadyhand.signals import Signal


def reached(signals: Sequence[Signal], radii: np.ndarray) -> str:
    """A conclusion: the words may only widen it."""
    return _within(signals, [up(radius) for radius in radii], np.argsort(-radii, kind="stable"))


def allowed(signals: Sequence[Signal], radii: np.ndarray) -> str:
    """A premise: the words may only narrow it, so of many signals they name the narrowest."""
    return _within(signals, [down(radius) for radius in radii], np.argsort(radii, kind="stable"))


def between(signals: Sequence[Signal], box: Interval, premise: bool) -> str:
    """Each end is rounded to a thousandth of the width or finer: inward for a premise."""
    parts = []
    for signal, low, high in zip(signals, box.low, box.high, strict=True):
        size = max(abs(end) for end in (low, high, 1e-300) if np.isfinite(end))
        digits = 3 + math.ceil(math.log10(np.clip(size / (high - low + 1e-300), 1, 1e9)))
        above, below = (partial(rule, digits=digits) for rule in (up, down))
        low, high = (float(f"{end:.12g}") for end in (low, high))  # the intervals' own rounding
        low, high = (above(low), below(high)) if premise else (below(low), above(high))
        parts.append(f"{low:.12g} to {high:.12g} {signal.unit}".strip() + f" on {signal.name}")
    return listing(parts)


def states_of(plant: Plant) -> list[Signal]:
    named = isinstance(plant.model, NonlinearModel) and plant.model.state_names
    return [*map(Signal, named or (f"state {index}" for index in range(len(plant.x_point))))]


def _within(signals: Sequence[Signal], radii: list[float], order: np.ndarray) -> str:
    parts = [f"±{s.amount(radius)} on {s.name}" for s, radius in zip(signals, radii, strict=True)]
    if len(parts) <= 4:
        return ", ".join(parts)
    named = ", ".join(parts[index] for index in order[:3])
    return f"{named} and no more on the other {len(parts) - 3}"


def up(value: float, digits: int = 3) -> float:
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{value:.15g}"))


def down(value: float, digits: int = 3) -> float:
    return float(Context(digits, ROUND_FLOOR).create_decimal(f"{value:.15g}"))


def pace(plant: Plant, rate: float, overshoot: float) -> str:
    digits = max(7, 2 - math.floor(math.log10(1 - rate)))  # so that it never reads 1
    return (
        f"by a factor of {up(rate, digits)} or better each period (a time constant of at most "
        f"{up(-plant.dt / math.log(rate)):g} {plant.time_unit}; overshoot constant "
        f"{up(overshoot):g})."
    )


def limits_kept(plant: Plant, states: bool) -> str:
    """Those that the plant has, with its box of `states` or without. It may have none."""
    kept, box = [], plant.output_box
    if len(limited := np.flatnonzero(np.isfinite(box.low) | np.isfinite(box.high))):
        names = [plant.measurements[i] for i in limited]
        kept.append(f"y_min and y_max ({between(names, box[limited], premise=False)})")
    if states and np.isfinite([plant.state_box.low, plant.state_box.high]).any():
        kept.append("state_min and state_max")
    return ", and ".join(kept)
