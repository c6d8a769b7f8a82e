"""Nonlinear plants, from the formulas of a plant file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from steadyhand.errors import InputError
from steadyhand.plants import elimination, values
from steadyhand.plants.describe import Keys, flag, refuse_unknown
from steadyhand.plants.formulas import NAME, defined, formula
from steadyhand.plants.graph import Graph
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import MAX_NONLINEAR_STATES
from steadyhand.plants.operating_point import come_to_rest, guesses, plant_at
from steadyhand.plants.plant import Plant, listing, ranges
from steadyhand.plants.recording import Samples, graph_of

MAX_CHARACTERS = 50_000  # of all the formulas
_NAMING = ("rates", "next", "constants", "definitions", "parameters")
_TABLES = (*_NAMING, "mass_matrix", "measurements")
_OWN = ("inputs", "x_point", "u_point", "state_min", "state_max")
KEYS = (*_TABLES, *_OWN, *Keys.__annotations__)
_PER_INPUT = {"u_min": -np.inf, "u_max": np.inf, "rate_limit": np.inf, "load": 0.0, "delay": 0.0}
_PER_MEASUREMENT = {"y_min": -np.inf, "y_max": np.inf, "noise": 0.0, "wrap": 0.0}


def is_in_formulas(keys: Mapping[str, Any]) -> bool:
    is_linear = keys.keys() & {"A", "numerator"}
    return bool(keys.keys() & {"rates", "next", *(() if is_linear else ("inputs", "x_point"))})


def formula_plant(given: Mapping[str, Any]) -> Plant:
    """The states are the names under [rates], or under [next] for a discrete model."""
    refuse_unknown(given, KEYS, " for a model in formulas")
    tables = _tables(given)
    discrete = _is_discrete(given)
    kind = "next" if discrete else "rates"
    states, inputs = list(tables[kind]), _inputs(given.get("inputs"))
    _require_names(tables, inputs)
    measured = list(tables["measurements"]) or states
    keys = {"input_names": inputs, "measurement_names": measured, **given, "discrete": discrete}
    for names, defaults in ((inputs, _PER_INPUT), (measured, _PER_MEASUREMENT)):
        for key in defaults.keys() & given.keys():
            keys[key] = _by_name(key, given[key], names, defaults[key])
    if "tracked" in given:  # by the formulas' names too, where reports use others
        place = {name: index for index, name in enumerate(measured)}
        keys["tracked"] = [place.get(str(x), x) for x in values.items(given["tracked"])]

    parameters = values.parameters(tables["parameters"])
    uncertain = tuple(q for q in parameters if q.low != q.high)
    known = {q.name: np.float64(q.low) for q in parameters if q.low == q.high}
    middle = ranges(list(uncertain)).centre
    stated, box = _point_and_box(given, states, inputs, middle)
    samples, n = Samples(guesses(stated, box)[[1, 0, 2, 3]]), len(states)
    names = [*states, *inputs, *(q.name for q in uncertain)]
    graph = _graph(tables, kind, samples, known | dict(zip(names, samples.inputs, strict=True)))
    for output, name in enumerate(measured, n):
        for index in set(graph.needed([output])) & set(range(n, n + len(inputs))):
            raise InputError(
                f"measurements.{name} depends on the input {names[index]} directly: give the "
                "sensor or the actuator a lag, as one more state"
            )
    outputs = [f"{kind}.{name}" for name in states] + [f"measurements.{y}" for y in measured]
    point = _operating_point(graph, stated, box, names, outputs, n, discrete)
    plant = plant_at(graph, point[:n], point[n : n + len(inputs)], uncertain, box[:n], keys)
    return plant.replace(model=replace(plant.model, state_names=tuple(states)))


def _tables(given: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    tables = {key: given.get(key, {}) for key in _TABLES}
    for key, table in tables.items():
        if not isinstance(table, Mapping):
            raise InputError(f"{key} must be a table: a line [{key}], and below it name = ...")
    text = " ".join(str(entry) for table in tables.values() for entry in table.values())
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the formulas may have {MAX_CHARACTERS} characters in all")
    used = set(NAME.findall(text))
    for key, table in tables.items():
        for name in table.keys() & set(KEYS) - used:
            raise InputError(
                f"{name} stands below [{key}], so it was read as a part of that table: move it "
                "above the first table, or rename it"
            )
    if len(tables["rates"] or tables["next"]) > MAX_NONLINEAR_STATES:
        raise InputError(f"a nonlinear plant may have {MAX_NONLINEAR_STATES} states")
    return tables


def _is_discrete(given: Mapping[str, Any]) -> bool:
    discrete = bool(given.get("next"))
    if discrete == bool(given.get("rates")):
        raise InputError(
            'give one table with a line state = "formula" for each state: [rates] for their '
            "rates of change, or [next] for their values a period later"
        )
    if flag("discrete", given.get("discrete", discrete)) != discrete:
        raise InputError("discrete disagrees with the table: [rates] is continuous, [next] is not")
    if discrete and "mass_matrix" in given:
        raise InputError("mass_matrix goes with [rates], not with [next]")
    return discrete


def _inputs(given: Any) -> list[str]:
    names = values.items(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError('inputs must list the names that the formulas use, as in ["voltage"]')
    return names


def _require_names(tables: Mapping[str, Mapping[str, Any]], inputs: list[str]) -> None:
    homes: dict[str, str] = {}
    for key, names in [("inputs", inputs), *((key, tables[key]) for key in _NAMING)]:
        for name in names:
            if not NAME.fullmatch(name):
                raise InputError(
                    f"{name[:40]!r} in {key} cannot be a name in a formula: use letters, digits "
                    "and _, with no digit first"
                )
            if name in homes:
                raise InputError(f"{name} is named twice, in {homes[name]} and in {key}")
            homes[name] = key


def _by_name(key: str, given: Any, names: Sequence[str], default: float) -> Any:
    """A table such as {gap = 0.01} as a list. Anything else stays as it is."""
    if not isinstance(given, Mapping):
        return given
    refuse_unknown(given, names, f" in {key}")
    return [
        values.number(f"{key}.{name}", given[name], np.isinf(default)) if name in given else default
        for name in names
    ]


def _point_and_box(
    given: Mapping[str, Any], states: list[str], inputs: list[str], middle: np.ndarray
) -> tuple[np.ndarray, Interval]:
    """Of (x, u, parameters). The point is NaN where it is not stated."""

    def vector(key: str, names: list[str], default: float) -> np.ndarray:
        entry = given.get(key, {})
        if isinstance(entry, Mapping):
            return np.array(_by_name(key, entry, names, default))
        return values.vector(key, entry, len(names), infinite=np.isinf(default))

    def joined(for_states: str, for_inputs: str, default: float) -> np.ndarray:
        parts = vector(for_states, states, default), vector(for_inputs, inputs, default)
        return np.concatenate([*parts, middle])

    if "x_point" not in given:
        raise InputError(
            f"x_point, the operating point, is missing: give the states {listing(states)} as a "
            f"list, or those that you know, as in {{{states[0]} = 1.0}}"
        )
    point = joined("x_point", "u_point", np.nan)
    box = Interval(joined("state_min", "u_min", -np.inf), joined("state_max", "u_max", np.inf))
    for name, low, high in zip([*states, *inputs], box.low, box.high, strict=False):
        if low >= high:
            key = "state" if name in states else "u"
            raise InputError(f"{key}_min must be below {key}_max, and for {name} it is not")
    return point, box


def _graph(
    tables: Mapping[str, Mapping[str, Any]], kind: str, samples: Samples, named: dict[str, Any]
) -> Graph:
    def keyed(*keys: str) -> dict[str, tuple[str, Any]]:
        return {name: (f"{key}.{name}", text) for key in keys for name, text in tables[key].items()}

    named = defined(keyed("constants", "definitions"), named)
    changes = {name: formula(*entry, named) for name, entry in keyed(kind).items()}
    if rows := tables["mass_matrix"]:
        refuse_unknown(rows, changes, " in mass_matrix")
        matrix = [
            [formula(key, text, named) for text in values.listed(key, values.items(row), len(rows))]
            for key, row in keyed("mass_matrix").values()
        ]
        right = samples.array([[changes[name]] for name in rows])
        changes |= zip(rows, elimination.solve(samples, samples.array(matrix), right), strict=True)
    measured = [formula(*entry, named) for entry in keyed("measurements").values()]
    return graph_of(samples.inputs, [*changes.values(), *(measured or map(named.get, changes))])


def _operating_point(
    graph: Graph,
    point: np.ndarray,
    box: Interval,
    names: list[str],
    outputs: list[str],
    states: int,
    discrete: bool,
) -> np.ndarray:
    """The stated point, completed to an equilibrium at the middle of the parameters."""
    sought = [name for name, value in zip(names, point, strict=True) if np.isnan(value)]
    left = np.zeros(states)
    if sought:
        point, left = come_to_rest(graph, point, box, states, discrete)
    where = listing([f"{name} = {value:.6g}" for name, value in zip(names, point, strict=True)], 20)
    with np.errstate(all="ignore"):
        for key, value in zip(outputs, graph.evaluate(np, list(point)), strict=True):
            if not np.isfinite(value):
                raise InputError(f"{key} is undefined at the operating point, where {where}")
    for index in np.flatnonzero(left):
        raise InputError(
            f"no {listing(sought)} was found, within the limits, that holds x_point at rest: at "
            f"best {outputs[index]} is off by {left[index]:.3g}, where {where}. Move x_point, "
            "leave out the states that you do not know, or give all of x_point and u_point"
        )
    return point
