"""Nonlinear plants, from a JAX function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.describe import Keys, refuse_unknown
from steadyhand.plants.intervals import Interval
from steadyhand.plants.operating_point import plant_at
from steadyhand.plants.plant import Plant, ranges
from steadyhand.plants.tracing import trace
from steadyhand.plants.values import Ranges, Vector

Named = dict[str, jax.Array]
Result = ArrayLike | Sequence[ArrayLike]
_OWN = ("x_point", "u_point", "parameters", "measure", "state_min", "state_max")
_CHECKED_POINTS = 128


def nonlinear_plant(
    f: Callable[[jax.Array, jax.Array, Named], Result],
    *,
    x_point: Vector,
    u_point: Vector,
    parameters: Ranges | None = None,
    measure: Callable[[jax.Array, Named], Result] | None = None,
    state_min: Vector | None = None,
    state_max: Vector | None = None,
    **keys: Unpack[Keys],
) -> Plant:
    """x' = f(x, u, parameters), or the next x with `discrete=True`; y = measure(x, parameters).

    `parameters` maps each name to its range, and the functions receive a dict of those names.
    (`x_point`, `u_point`) is the operating point, at or near an equilibrium. The certified region
    lies inside `state_min` to `state_max`; without them the slopes must be bounded everywhere.
    Other keys are those of a plant file.
    """
    refuse_unknown(keys, (*_OWN, *Keys.__annotations__))
    n, m = np.size(x_point), np.size(u_point)
    x, u = values.vector("x_point", x_point, n), values.vector("u_point", u_point, m)
    uncertain = values.parameters(parameters)

    def both(inputs: jax.Array) -> jax.Array:
        state, command, theta = inputs[:n], inputs[n : n + m], inputs[n + m :]
        named = {parameter.name: theta[index] for index, parameter in enumerate(uncertain)}
        change = jnp.ravel(jnp.asarray(f(state, command, named)))
        if change.shape != state.shape:
            raise InputError(f"f returns {change.size} numbers, but x_point has {state.size}")
        return jnp.append(change, state if measure is None else jnp.asarray(measure(state, named)))

    low = values.vector("state_min", state_min, n, -np.inf, infinite=True)
    high = values.vector("state_max", state_max, n, np.inf, infinite=True)
    spans, free = ranges(list(uncertain)), np.full(m, np.inf)
    middle = np.concatenate([x, u, spans.centre])
    box = Interval(np.r_[low, -free, spans.low], np.r_[high, free, spans.high])
    return plant_at(trace(both, _points(middle, box)), x, u, uncertain, Interval(low, high), keys)


def _points(middle: np.ndarray, box: Interval) -> np.ndarray:
    """The middle, then points all over the box: near and far, where it has no side."""
    random = np.random.default_rng(0)
    reach = np.where(middle, abs(middle), 1) * np.logspace(-4, 3, _CHECKED_POINTS)[:, None]
    low = np.where(np.isfinite(box.low), box.low, middle - reach)
    high = np.where(np.isfinite(box.high), box.high, middle + reach)
    return np.vstack([middle, low + (high - low) * random.random(reach.shape)])
