"""The finished runs' figures, gathered by method, with confidence intervals over seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np
from scipy.special import stdtrit

from steadyhand.documents import read_bounded
from steadyhand.errors import InputError
from steadyhand.runs.sweep.plan import RESULT, Trial, Value
from steadyhand.runs.sweep.worker import Ending

Range = Literal["training", "shifted"]
RANGES: tuple[Range, ...] = ("training", "shifted")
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


class Estimate(TypedDict):
    """A mean over seeds. One run that diverged leaves neither it nor its 95% interval."""

    count: int
    mean: float | None
    interval: list[float] | None


class Comparison(Estimate):
    less_first: Estimate | None  # the difference from the first method, seed by seed


class FinishedRun(TypedDict):
    seed: int
    folder: str  # within the sweep's
    certified: bool
    shortfall: str | None  # why it fails its own task, if it does
    training: dict[str, float | None]  # by figure
    shifted: dict[str, float | None]


class FailedRun(TypedDict):
    method: str
    seed: int
    error: str
    refused: bool  # the plant has no proof


class Method(TypedDict):
    method: str  # the settings that vary, in words
    settings: dict[str, Value]
    runs: list[FinishedRun]
    training: dict[str, Comparison]  # by figure
    shifted: dict[str, Comparison]


class Summary(TypedDict):
    """What `summary.json` holds."""

    task: str
    figures: list[str]  # the keys of `evaluate` that are compared
    episodes: int | None
    cost_unit: str | None
    pi_cost: dict[Range, float | None]
    methods: list[Method]
    failed: list[FailedRun]


class _Result(msgspec.Struct):
    certified: bool
    training: dict[str, Any]
    shifted: dict[str, Any]
    shortfall: str | None = None


def summarise(
    out: Path, title: str, plan: Sequence[Trial], errors: Mapping[str, Ending]
) -> Summary:
    methods = {
        each.method: Method(
            method=each.method, settings=each.settings, runs=[], training={}, shifted={}
        )
        for each in plan
    }
    failed, result = [], _Result(False, {}, {})
    for trial in plan:
        if trial.folder in errors:
            error, _, refused = errors[trial.folder]
            failed.append(
                FailedRun(method=trial.method, seed=trial.seed, error=error, refused=refused)
            )
            continue
        result = _read(out / trial.folder / RESULT)
        methods[trial.method]["runs"].append(
            FinishedRun(
                seed=trial.seed,
                folder=trial.folder,
                certified=result.certified,
                shortfall=result.shortfall,
                training=_compared(result.training),
                shifted=_compared(result.shifted),
            )
        )
    figures, first = list(_compared(result.training)), methods[plan[0].method]["runs"]
    for method in methods.values():
        for span in RANGES:
            method[span] = {key: _compare(method["runs"], first, span, key) for key in figures}
    return Summary(
        task=title,
        figures=figures,
        episodes=result.training.get("episodes"),
        cost_unit=result.training.get("units", {}).get("cost"),
        pi_cost={span: getattr(result, span).get("pi", {}).get("cost") for span in RANGES},
        methods=list(methods.values()),
        failed=failed,
    )


def estimate(values: Sequence[float | None]) -> Estimate:
    """Student's interval: mean ± t(0.975, n - 1) s / sqrt(n)."""
    if not values or None in values:
        return {"count": len(values), "mean": None, "interval": None}
    numbers, count, interval = np.array(values, float), len(values), None
    if count > 1:
        margin = stdtrit(count - 1, 0.975) * numbers.std(ddof=1) / np.sqrt(count)
        interval = [float(numbers.mean() - margin), float(numbers.mean() + margin)]
    return {"count": count, "mean": float(numbers.mean()), "interval": interval}


def _compared(evaluation: dict[str, Any]) -> dict[str, float | None]:
    return {key: evaluation[key] for key in FIGURES if key in evaluation}


def _compare(
    runs: list[FinishedRun], first: list[FinishedRun], span: Range, key: str
) -> Comparison:
    own, base = ({run["seed"]: run[span][key] for run in group} for group in (runs, first))
    pairs = [(own[seed], base[seed]) for seed in own if seed in base]
    difference = estimate([None if a is None or b is None else a - b for a, b in pairs])
    return {**estimate(list(own.values())), "less_first": None if runs is first else difference}


def _read(path: Path) -> _Result:
    try:
        return msgspec.json.decode(read_bounded(path), type=_Result)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}. Delete it, then add --resume") from None
