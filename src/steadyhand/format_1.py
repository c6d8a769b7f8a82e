"""Reading what format 1 saved, as format 2. The files themselves are never rewritten.

Format 1 knew one controller. With integrators s and derivative filters f it was

    z  = (Kr + F) r - Ky y + Kd (f - H y),    h = S s
    s+ = s + Ki (r - y[tracked]) + W (u - v) + G residual,    f+ = f + rate (H y - f)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Fetch = Callable[[Any], np.ndarray]  # an array from its key, or from its numbers


def upgrade(name: str, content: Any, fetch: Fetch) -> Any:
    if name == "controller":
        arrays = {key: fetch(value) for key, value in content["arrays"].items()}
        return content | {"arrays": _law(arrays)}
    if name == "certificate":
        cases = [
            case | {"plant": _plant(case["plant"], fetch), "proof": _proof(case["proof"], fetch)}
            for case in content["cases"]
        ]
        return content | {"cases": cases}
    return content


def _law(old: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    new = {key: array for key, array in old.items() if not key.startswith("gains.")}
    gains = {key.removeprefix("gains."): old[key] for key in old.keys() - new.keys()}
    (q, t), (f, p), m = (
        gains["integration"].shape,
        gains["filter_input"].shape,
        len(gains["integral"]),
    )
    s, lag, y, r, u, last_y = np.split(np.eye(q + f + 2 * p + t + m), np.cumsum([q, f, p, t, m]))
    error, gap = r - y[old["frame.tracked"]], gains["filter_input"] @ y - lag
    z = (gains["reference"] + gains["feedforward"]) @ r - gains["measurement"] @ y
    z, h = z - gains["derivative"] @ gap, gains["integral"] @ s
    dynamics = np.vstack([gains["integration"] @ error, gains["filter_rate"][:, None] * gap])
    reset = np.vstack([0 * s, gains["filter_input"] @ y, gains["feedforward"] @ r])
    y_scale, u_scale = (old[f"frame.{key}_scale"][:, None] for key in ("measurement", "command"))
    seen = error / y_scale[old["frame.tracked"]], y / y_scale, (y - last_y) / y_scale

    def for_all_states(matrix: np.ndarray) -> np.ndarray:
        return np.pad(matrix, ((0, f), (0, 0)))

    if "residual.to_integral" in old:
        new["residual.to_integral"] = for_all_states(old["residual.to_integral"])
    return new | {
        "frame.disturbance_scale": np.zeros(0),
        "linear.dynamics": dynamics[:, :-p],
        "linear.proportional": z[:, :-p],
        "linear.integral": h[:, :-p],
        "linear.antiwindup": for_all_states(gains["antiwindup"]),
        "linear.reset": reset[:, q + f : -p],
        "linear.bias": for_all_states(gains["integral_inverse"]),
        "features.weights": np.vstack([*seen, h / u_scale, (u - h) / u_scale]),
    }


def _plant(old: dict[str, Any], fetch: Fetch) -> dict[str, Any]:
    """What format 1 lacks has a default that adds nothing: its delays are whole periods."""
    if old["pi"] is None:
        return old
    gain = fetch(old["pi"]["kp"])
    rest = {"kd": 0 * gain, "filter_time": 0.0, "b": np.ones(gain.shape[1]), "c": 0.0}
    return old | {"controller": {"type": "pid", **old["pi"], **rest}}


def _proof(old: dict[str, Any], fetch: Fetch) -> dict[str, Any]:
    def cell(old: dict[str, Any]) -> dict[str, Any]:
        return old | {"multipliers": old["prices"], "scalings": old["magnitudes"]}

    labels, region = old["partition"], old["region"]
    controller = np.append(fetch(labels["integrators"]), fetch(labels["filters"]))
    return old | {
        "partition": labels | {"controller": controller},
        "scope": {"type": "global"} if region is None else {"type": "regional", **region},
        "blocks": [block | {"cells": [*map(cell, block["cells"])]} for block in old["blocks"]],
    }
