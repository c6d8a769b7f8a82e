"""The controller that a user brings with their plant: [pi], [pid] or [controller]."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import values
from steadyhand.plants.plant import OwnPID, OwnSystem

TABLES = {
    "pi": ("kp", "ki"),
    "pid": ("kp", "ki", "kd", "filter_time", "b", "c"),
    "controller": ("A", "B", "C", "D", "numerator", "denominator", "discrete"),
}
_ROWS = "a row for each input, a column for each tracked measurement"


def own_controller(
    keys: Mapping[str, Any], dt: float, shape: tuple[int, int, int]
) -> OwnPID | OwnSystem | None:
    """`shape` counts the inputs, the tracked measurements and all the measurements."""
    from steadyhand.plants.describe import KEYS, refuse_unknown

    match [name for name in TABLES if name in keys]:
        case []:
            return None
        case [name]:
            given = keys[name]
        case names:
            raise InputError(f"give one controller, not both [{names[0]}] and [{names[1]}]")
    if name == "controller" and not isinstance(given, Mapping):
        given = _from_control(given, dt)
    if not isinstance(given, Mapping):
        raise InputError(f"{name} must be a table with {', '.join(TABLES[name])}")
    for key in given:
        if key in KEYS and key not in TABLES[name]:
            raise InputError(
                f"{key} stands below [{name}], so it was read as {name}.{key}: move it above"
            )
    refuse_unknown(given, TABLES[name], f" in [{name}]")
    return _system(given, dt, shape) if name == "controller" else _pid(name, given, dt, shape[:2])


def _pid(name: str, given: Mapping[str, Any], dt: float, shape: tuple[int, int]) -> OwnPID:
    if not {"kp", "ki"} <= given.keys():
        raise InputError(f"[{name}] needs both kp and ki; write zeros for a term that it lacks")
    kp, ki, kd = (
        values.shaped(f"{name}.{key}", values.matrix(f"{name}.{key}", given[key]), shape, _ROWS)
        if key in given
        else np.zeros(shape)
        for key in ("kp", "ki", "kd")
    )
    if kd.any() and "filter_time" not in given:
        raise InputError(
            "[pid] has kd, so it needs filter_time: the time constant of the derivative's filter. "
            "A tenth of kd / kp is usual, and 0 is a plain difference"
        )
    lag = values.number("pid.filter_time", given.get("filter_time", 0.0))
    b = values.vector("pid.b", given.get("b"), shape[1], 1.0)
    return OwnPID(kp, ki, kd, lag, b, values.number("pid.c", given.get("c", 0.0)))


def _system(given: Mapping[str, Any], dt: float, shape: tuple[int, int, int]) -> OwnSystem:
    from steadyhand.plants.describe import flag

    discrete, (m, t, p) = flag("controller.discrete", given.get("discrete", False)), shape
    if given.keys() & {"numerator", "denominator"}:
        if given.keys() & set("ABCD"):
            raise InputError("[controller] is a transfer function or a state-space model, not both")
        a, b, c, d = _realised(given, dt, discrete)
    elif not {"A", "B", "C"} <= given.keys():
        raise InputError("[controller] needs A, B and C, or a numerator and a denominator")
    else:
        a, b, c = (values.matrix(f"controller.{key}", given[key]) for key in "ABC")
        values.shaped("controller.A", a, (len(a),) * 2, "it is square")
        b = b.T if b.shape == (1, len(a)) else b
        values.shaped("controller.B", b, (len(a), b.shape[1]), "a row for each state")
        c = values.shaped("controller.C", c, (m, len(a)), "a row for each of the plant's inputs")
        d = values.matrix("controller.D", given["D"]) if "D" in given else np.zeros((m, len(b.T)))
        d = values.shaped("controller.D", d, (m, len(b.T)), "the rows of C, and the columns of B")
    if len(d) != m or len(d.T) not in (t, t + p):
        raise InputError(
            f"the controller has {len(d.T)} inputs and {len(d)} outputs. It needs {m} outputs, and "
            f"as inputs the {t} errors, or the {t} references and then the {p} measurements"
        )
    return OwnSystem(np.block([[a, b], [c, d]]), len(a), discrete)


def _realised(given: Mapping[str, Any], dt: float, discrete: bool) -> tuple[np.ndarray, ...]:
    """The feedthrough is taken out, and the rest is realised and checked as a plant's is."""
    from steadyhand.plants.transfer import polynomials, transfer_model

    tops, bottoms = np.broadcast_arrays(
        *(polynomials(f"controller.{key}", given.get(key)) for key in ("numerator", "denominator"))
    )
    direct, rest = np.zeros(tops.shape), np.empty(tops.shape, object)
    for at in np.ndindex(tops.shape):
        top, bottom = (
            np.trim_zeros(values.vector("each coefficient of the controller", x, len(x)), "f")
            for x in (tops[at], bottoms[at])
        )
        if len(top) > len(bottom) or not len(bottom):
            raise InputError("the controller has more zeros than poles: filter its derivative")
        top = np.pad(top, (len(bottom) - len(top), 0))
        direct[at] = top[0] / bottom[0]
        rest[at] = [0.0, *(top - direct[at] * bottom)[1:].tolist()]
    if not any(map(any, rest.flat)):
        return np.zeros((0, 0)), direct[:0], direct[:, :0], direct
    keys = {"numerator": rest.tolist(), "denominator": bottoms.tolist(), "discrete": discrete}
    model = transfer_model(keys | {"dt": dt}, ())[0]
    n = model.states
    return model.nominal[:n, :n], model.nominal[:n, n:], model.nominal[n:, :n], direct


def _from_control(system: Any, dt: float) -> Any:
    """The table that stands for a python-control system."""
    if not hasattr(system, "isdtime"):
        return system
    discrete = bool(system.isdtime(strict=True))
    if discrete and system.dt is not True and not np.isclose(system.dt, dt, 1e-9, 0):
        raise InputError(f"the controller's period is {system.dt:g}, and dt is {dt:g}")
    if hasattr(system, "num"):
        return {"numerator": system.num, "denominator": system.den, "discrete": discrete}
    if not hasattr(system, "A"):
        raise InputError("the controller must be a StateSpace or a TransferFunction")
    if not system.nstates:
        return {"numerator": system.D[..., None].tolist(), "denominator": [1]}
    return {key: getattr(system, key) for key in "ABCD"} | {"discrete": discrete}
