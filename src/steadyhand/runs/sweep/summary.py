"""The finished runs' figures, gathered by method, with confidence intervals over seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.special import stdtrit

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.runs.sweep.plan import RESULT, Trial
from steadyhand.runs.sweep.worker import Ending

RANGES = ("training", "shifted")
# The figures of `evaluate` that are compared, where a task has them. The first is the headline.
FIGURES = {
    "cost": "Mean cost",
    "failures": "Failed episodes",
    "worst_cost": "Worst episode's cost",
    "load_cost": "Cost of a load",
    "success_rate": "Success rate",
    "share_under_1N": "Share of steps under 1 N",
    "peak_force_N": "Peak force, N",
    "penetration_mm": "Penetration, mm",
    "contact_share": "Share of steps in contact",
}


class _Result(msgspec.Struct):
    certified: bool
    training: dict[str, Any]
    shifted: dict[str, Any]
    shortfall: str | None = None


def summarise(
    out: Path, title: str, plan: Sequence[Trial], errors: Mapping[str, Ending]
) -> dict[str, Any]:
    methods: dict[str, dict[str, Any]] = {}
    failed, about = [], {}
    for trial in plan:
        blank = {"method": trial.method, "settings": trial.settings, "runs": []}
        method, run = methods.setdefault(trial.method, blank), {"seed": trial.seed}
        if trial.folder in errors:
            error, _, refused = errors[trial.folder]
            failed.append({"method": trial.method, **run, "error": error, "refused": refused})
            continue
        result = _read(out / trial.folder / RESULT)
        figures = {
            span: {key: getattr(result, span)[key] for key in FIGURES if key in result.training}
            for span in RANGES
        }
        verdict = {"certified": result.certified, "shortfall": result.shortfall}
        method["runs"].append(run | {"folder": trial.folder} | verdict | figures)
        about = {
            "figures": list(figures["training"]),
            "episodes": result.training.get("episodes"),
            "cost_unit": result.training.get("units", {}).get("cost"),
            "pi_cost": {span: getattr(result, span).get("pi", {}).get("cost") for span in RANGES},
        }
    first = next(iter(methods.values()))["runs"]
    for method in methods.values():
        for span in RANGES:
            method[span] = {
                key: _compare(method["runs"], first, span, key) for key in about.get("figures", ())
            }
    return {"task": title, "figures": [], **about, "methods": [*methods.values()], "failed": failed}


def estimate(values: Sequence[float | None]) -> dict[str, Any]:
    """The mean and Student's 95% interval for it. One run that diverged (None) leaves neither."""
    if not values or None in values:
        return {"count": len(values), "mean": None, "interval": None}
    numbers, count, interval = np.array(values, float), len(values), None
    if count > 1:
        margin = stdtrit(count - 1, 0.975) * numbers.std(ddof=1) / np.sqrt(count)
        interval = [float(numbers.mean() - margin), float(numbers.mean() + margin)]
    return {"count": count, "mean": float(numbers.mean()), "interval": interval}


def _compare(runs: list[dict], first: list[dict], span: str, key: str) -> dict[str, Any]:
    own, base = ({run["seed"]: run[span][key] for run in group} for group in (runs, first))
    pairs = [(own[seed], base[seed]) for seed in own if seed in base]
    difference = estimate([None if None in pair else pair[0] - pair[1] for pair in pairs])
    return estimate(list(own.values())) | {"less_first": None if runs is first else difference}


def _read(path: Path) -> _Result:
    try:
        return msgspec.json.decode(read_bounded(path), type=_Result)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}. Delete it, then add --resume") from None
