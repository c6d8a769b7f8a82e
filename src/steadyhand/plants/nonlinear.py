"""Nonlinear plants, from a JAX function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.describe import KEYS, describe, flag, refuse_unknown
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.plants.tracing import trace


def nonlinear_plant(
    f: Callable[..., Any],
    *,
    x_point: Any,
    u_point: Any,
    parameters: Mapping[str, Any] | None = None,
    measure: Callable[..., Any] | None = None,
    state_min: Any = None,
    state_max: Any = None,
    **keys: Any,
) -> Plant:
    """x' = f(x, u, parameters), or the next x with `discrete=True`; y = measure(x, parameters).

    `parameters` maps each name to its range, and the functions receive a dict of those names.
    (`x_point`, `u_point`) is the operating point, at or near an equilibrium. The certified region
    lies inside `state_min` to `state_max`; without them the slopes must be bounded everywhere.
    Other keys are those of a plant file.
    """
    refuse_unknown(keys, set(KEYS) - {"y_point"})
    x = values.vector("x_point", x_point, np.size(x_point))
    u = values.vector("u_point", u_point, np.size(u_point))
    uncertain = values.parameters(parameters)

    def both(state: Any, command: Any, theta: Any) -> Any:
        named = {parameter.name: theta[index] for index, parameter in enumerate(uncertain)}
        change = jnp.ravel(jnp.asarray(f(state, command, named)))
        if change.shape != state.shape:
            raise InputError(f"f returns {change.size} numbers, but x_point has {state.size}")
        return change, state if measure is None else jnp.asarray(measure(state, named))

    graph = trace(both, [len(x), len(u), len(uncertain)])
    middle = np.concatenate([x, u, ranges(list(uncertain)).centre])
    with np.errstate(all="ignore"):
        y = np.array(graph.evaluate(np, list(middle))[len(x) :], float)
    below = x - values.vector("state_min", state_min, len(x), -np.inf, infinite=True)
    above = values.vector("state_max", state_max, len(x), np.inf, infinite=True) - x
    discrete = flag("discrete", keys.get("discrete", False))
    model = NonlinearModel(
        graph, uncertain, np.concatenate([x, u, y]), np.minimum(below, above), discrete
    )
    return describe(model, {**keys, "u_point": u, "y_point": y})
