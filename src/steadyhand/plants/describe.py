"""From the keys that every description shares to a `Plant`."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.analysis import default_disturbances
from steadyhand.plants.duty import Cost
from steadyhand.plants.extras import Disturbances, Unmodelled
from steadyhand.plants.models import LinearModel, Model, is_large
from steadyhand.plants.own_controller import own_controller
from steadyhand.plants.plant import MAX_DELAY_STEPS, Plant, listing
from steadyhand.plants.profile_file import read_profiles
from steadyhand.plants.values import Matrix, Polynomials, Vector
from steadyhand.signals import Signal

if TYPE_CHECKING:
    from control import LTI


class Keys(TypedDict, total=False):
    """What every description of a plant may hold beside its model. Times are in the unit of `dt`.

    Where a key takes a list, one number stands for all.
    """

    dt: float
    """The control period."""
    discrete: bool
    """Whether the model gives the next state, not its rate of change."""
    reference_min: Vector
    """The lowest set-point of each tracked measurement."""
    reference_max: Vector
    """The highest set-point of each tracked measurement."""
    tracked: int | str | Sequence[int | str] | np.ndarray
    """The measurements that follow a reference, by index from 0 or by name. Default: all."""
    integrate: bool | Sequence[bool] | np.ndarray
    """Whether each tracked measurement has an integrator."""
    delay: Vector
    """The dead time of each input; for a transfer matrix, it may be that of each entry."""
    delay_min: Vector
    """The least dead time of each input, if it is known only within a range."""
    delay_max: Vector
    """The most dead time of each input, in place of `delay`."""
    jitter: Vector
    """How far each command's dead time may stray from that, either way, from step to step."""
    u_min: Vector
    """The lower limit of each input; -inf if it has none."""
    u_max: Vector
    """The upper limit of each input; inf if it has none."""
    rate_limit: Vector
    """The most that each input may move in a unit of time."""
    y_min: Vector
    """The least that each true measurement may ever be; -inf if it is free. It is proved."""
    y_max: Vector
    """The most that each true measurement may ever be; inf if it is free. It is proved."""
    load: Vector
    """A bound on what adds to each input."""
    noise: Vector
    """A bound on each sensor's noise."""
    cost_weights: Vector
    """On each error, after dividing it by its range of references."""
    cost: Mapping[str, float]
    """For training: weights on `overshoot`, `effort` and `travel`, and limits on two of them."""
    profiles: str | Path | Sequence[str | Path]
    """CSV files of your own references and loads against time, to train and evaluate on."""
    pi: Mapping[str, Matrix]
    """Your own `kp` and `ki`, in u = kp e + ki * integral(e)."""
    pid: Mapping[str, Matrix]
    """Your own `kp`, `ki`, `kd` and `filter_time`, with the set-point's weights `b` and `c`."""
    controller: Mapping[str, Matrix | Polynomials | bool] | LTI
    """Your own `A`, `B`, `C`, `D`; or `numerator`, `denominator`; or python-control system."""
    structure: Literal["pi", "pid"]
    """The most that the design may use. Default: any linear controller."""
    max_sensitivity: float
    """The highest peak sensitivity on any plant in the range. Default: 2, if it can be met."""
    ripple: Vector
    """The most RMS movement of each command from the noise. Default: 1% of the input's range."""
    wrap: Vector
    """For a measured angle that wraps round, the length of a turn; for other measurements, 0."""
    fitted_to: str
    """The log from which the model came. The certificate then says that it rests on data."""
    name: str
    time_unit: str
    input_names: str | Sequence[str]
    input_units: str | Sequence[str]
    measurement_names: str | Sequence[str]
    measurement_units: str | Sequence[str]


class LinearKeys(Keys, total=False):
    """A linear model holds deviations from an operating point. Limits and references do not."""

    u_point: Vector
    """The input at the operating point."""
    y_point: Vector
    """The measurement at the operating point."""
    unmodelled_frequency: Vector
    """In rad per unit of time: where the model's relative error on each input can reach 100%."""
    unmodelled_low: Vector
    """That error at low frequencies. Default: 0."""
    unmodelled_high: Vector
    """That error at high frequencies. Default: 2."""
    disturbance: Vector
    """A bound on each disturbance d, where E d adds to x'."""
    measured: bool | Sequence[bool] | np.ndarray
    """Whether the controller is given each disturbance. Default: false."""
    disturbance_names: str | Sequence[str]
    disturbance_units: str | Sequence[str]


KEYS = tuple(LinearKeys.__annotations__)


def describe(model: Model, keys: Mapping[str, Any], entry: LinearModel | None = None) -> Plant:
    """`entry` holds E, through which the disturbances enter."""
    _, m, p = model.shape
    keys = {key: value for key, value in keys.items() if value is not None}
    dt = period(keys)
    measurements = _signals("measurement", keys, p, "y")
    tracked = _tracked(keys.get("tracked"), measurements)
    t = len(tracked)

    def vector(key: str, size: int, default: Any = None, infinite: bool = False) -> np.ndarray:
        return values.vector(key, keys.get(key), size, default, infinite)

    if (keys.get("u_min") is None) != (keys.get("u_max") is None):
        raise InputError(
            "give u_min and u_max together; write inf or -inf for a side with no limit"
        )

    def optional(key: str, size: int, infinite: bool = False) -> np.ndarray | None:
        given = vector(key, size, 0.0, infinite)
        return given if key in keys and (infinite or given.any()) else None

    def limit(key: str, free: float) -> np.ndarray | None:
        given = vector(key, p, free, infinite=True)
        return None if (given == free).all() else given

    discrete, peak = flag("discrete", keys.get("discrete", False)), keys.get("max_sensitivity")
    plant = Plant(
        name=_text("name", keys.get("name", "plant")),
        model=model,
        discrete=discrete,
        dt=dt,
        time_unit=_text("time_unit", keys.get("time_unit", "s")),
        inputs=_signals("input", keys, m, "u"),
        measurements=measurements,
        tracked=tracked,
        integrate=np.array(
            [
                flag("integrate", x)
                for x in values.listed("integrate", keys.get("integrate", True), t)
            ]
        ),
        u_point=vector("u_point", m, 0.0),
        y_point=vector("y_point", p, 0.0),
        u_min=vector("u_min", m, -np.inf, infinite=True),
        u_max=vector("u_max", m, np.inf, infinite=True),
        rate_limit=vector("rate_limit", m, np.inf, infinite=True),
        y_min=limit("y_min", -np.inf),
        y_max=limit("y_max", np.inf),
        **_delays(keys, m, dt, whole=discrete or is_large(model)),
        reference_min=vector("reference_min", t),
        reference_max=vector("reference_max", t),
        load=vector("load", m, 0.0),
        noise=vector("noise", p, 0.0),
        cost_weights=vector("cost_weights", t, 1.0),
        unmodelled=_unmodelled(keys, m),
        disturbances=_disturbances(keys, entry),
        wrap=optional("wrap", p),
        max_sensitivity=None if peak is None else values.number("max_sensitivity", peak),
        ripple=optional("ripple", m, infinite=True),
        structure=_text("structure", keys["structure"]).lower() if "structure" in keys else None,
        controller=own_controller(keys, dt, (m, t, p)),
        fitted_to=_text("fitted_to", keys["fitted_to"]) if "fitted_to" in keys else None,
        cost=_cost(keys.get("cost", {})),
    )
    signals = [*(measurements[index] for index in tracked), *plant.inputs]
    signals += plant.disturbances.signals if plant.disturbances else ()
    profiles = read_profiles(values.items(keys.get("profiles", [])), [s.name for s in signals])
    used = plant.used_parameters()
    if unused := [parameter.name for parameter in model.parameters if parameter not in used]:
        raise InputError(
            f"the model does not depend on the parameter {listing(unused)}, so a proof would say "
            "nothing of it: use it in the model, or remove it"
        )
    load, noise = default_disturbances(plant)
    load, noise = vector("load", m, load), vector("noise", p, noise)
    return plant.replace(load=load, noise=noise, profiles=profiles)


def period(keys: Mapping[str, Any]) -> float:
    if keys.get("dt") is None:
        raise InputError("dt, the control period, is missing")
    dt = values.number("dt", keys["dt"])
    if dt <= 0:
        raise InputError(f"dt must be positive, not {dt:g}")
    return dt


def in_periods(key: str, delays: np.ndarray, dt: float, whole: bool = True) -> np.ndarray:
    steps = delays / dt
    for count in steps.flat:
        if not 0 <= count <= MAX_DELAY_STEPS + 1e-6:
            raise InputError(
                f"{key} = {count * dt:g} must be from 0 to {MAX_DELAY_STEPS} periods of "
                f"dt = {dt:g}; it is a time in the unit of dt, not a count of periods. A longer "
                "delay needs a longer dt"
            )
        if whole and abs(count - round(count)) > 1e-6:
            raise InputError(
                f"{key} = {count * dt:g} is not a whole number of periods of dt = {dt:g}, as a "
                f"discrete or a large model needs: use {np.floor(count) * dt:g} or "
                f"{np.ceil(count) * dt:g}, or change dt"
            )
    return np.where(abs(steps - steps.round()) <= 1e-6, steps.round(), steps)


def refuse_unknown(given: Iterable[str], known: Iterable[str], where: str = "") -> None:
    by_lowercase = {key.lower(): key for key in known}
    for key in given:
        if key not in by_lowercase.values():
            near = difflib.get_close_matches(str(key).lower()[:100], by_lowercase, n=1)
            hint = f"did you mean {by_lowercase[near[0]]}?" if near else ""
            hint = hint or f"the keys are {', '.join(by_lowercase.values())}"
            raise InputError(f"unknown key {str(key)[:40]!r}{where}: {hint}")


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{key} must be true or false, not {str(value)[:40]!r}")
    return bool(value)


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or len(value) > 200:
        raise InputError(f"{key} must be text of up to 200 characters, in quotes")
    return value


def _signals(kind: str, keys: Mapping[str, Any], size: int, letter: str) -> tuple[Signal, ...]:
    default = [f"{letter}{index}" for index in range(size)]
    names, units = (
        [_text(key, item) for item in values.listed(key, keys.get(key, fallback), size)]
        for key, fallback in ((f"{kind}_names", default), (f"{kind}_units", ""))
    )
    if len(set(names)) < size:
        raise InputError(f"{kind}_names must be {size} different names")
    return tuple(map(Signal, names, units))


def _tracked(given: Any, measurements: tuple[Signal, ...]) -> np.ndarray:
    names = [signal.name for signal in measurements]
    if given is None:
        return np.arange(len(names))
    indices = [
        names.index(item) if isinstance(item, str) and item in names else item
        for item in values.items(given)
    ]
    for index in indices:
        if isinstance(index, str) or values.number("tracked", index) % 1:
            raise InputError(f"tracked lists {index!r}: give indices from 0, or measurement names")
    return np.array(indices, np.int64)


def _cost(given: Any) -> Cost:
    if not isinstance(given, Mapping):
        raise InputError(
            "cost must be a table of weights; a function goes in Task(plant, cost=...)"
        )
    refuse_unknown(given, Cost.__struct_fields__, " in cost")
    return Cost(**{key: values.number(f"cost.{key}", value) for key, value in given.items()})


def _delays(keys: Mapping[str, Any], m: int, dt: float, whole: bool) -> dict[str, Any]:
    def periods(key: str) -> np.ndarray:
        return in_periods(key, values.vector(key, keys.get(key), m, 0.0), dt, whole)

    ranged = "delay_min" in keys or "delay_max" in keys
    if ranged and ("delay" in keys or "delay_max" not in keys):
        raise InputError("give either delay, or a range as delay_max with an optional delay_min")
    low, high = (periods(key if ranged else "delay") for key in ("delay_min", "delay_max"))
    jitter = periods("jitter") if periods("jitter").any() else None
    exact = jitter is None and np.array_equal(np.floor(low), high)
    return {"delay_min": low, "delay_max": high, "jitter": jitter, "whole_delays": whole or exact}


def _unmodelled(keys: Mapping[str, Any], m: int) -> Unmodelled | None:
    defaults = {"unmodelled_frequency": None, "unmodelled_low": 0.0, "unmodelled_high": 2.0}
    if not keys.keys() & defaults.keys():
        return None
    return Unmodelled(*(values.vector(k, keys.get(k), m, given) for k, given in defaults.items()))


def _disturbances(keys: Mapping[str, Any], entry: LinearModel | None) -> Disturbances | None:
    if entry is None:
        for key in keys.keys() & {
            "disturbance",
            "measured",
            "disturbance_names",
            "disturbance_units",
        }:
            raise InputError(f"{key} needs E: how the disturbances enter x' = A x + B u + E d")
        return None
    count = entry.shape[1]
    measured = values.listed("measured", keys.get("measured", False), count)
    return Disturbances(
        _signals("disturbance", keys, count, "d"),
        values.vector("disturbance", keys.get("disturbance"), count),
        np.array([flag("measured", item) for item in measured]),
        entry,
    )
