"""An evaluation as rows of text, each number with its unit."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import Any

MOST_SIGNALS = 4


def comparison_facts(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    ratios = [kind["ratio"] for kind in result["kinds"].values()]
    diverged = None in ratios
    failed = f"{result['failures']:,} of {result['episodes']:,}"
    return [
        ("Cost ratio, mean of all scenarios", "diverged" if diverged else f"{fmean(ratios):.2f}"),
        ("Cost ratio, worst kind of scenario", "diverged" if diverged else f"{max(ratios):.2f}"),
        (f"Set-point episodes failed (core: {result['pi']['failures']:,})", failed),
    ]


def comparison_table(result: Mapping[str, Any]) -> list[list[str]]:
    columns = {"trained": result} | ({"core": result["pi"]} if "pi" in result else {})
    if (forward := result.get("pi_with_feedforward")) and forward != result["pi"]:
        columns["core with the same feed-forward"] = forward
    units, figures = result["units"], list(columns.values())

    def row(label: str, unit: str, values: list[Any]) -> list[str]:
        cells = ["diverged" if value is None else f"{value:.4g}" for value in values]
        return [f"{label} ({unit})" if unit else label, *cells]

    rows = [["", *columns]]
    for key, label, unit in (
        ("cost", "mean cost", units["cost"]),
        ("worst_cost", "worst cost", units["cost"]),
        ("failures", "failures", f"of {result['episodes']:,} episodes"),
        ("final_error", "mean final error", "weighted error"),
        ("load_cost", "cost under load alone", units["cost"]),
    ):
        rows.append(row(label, unit, [column[key] for column in figures]))
    ends = (column["cost_interval"] for column in figures)
    rows.insert(
        2,
        [
            "  its 95% interval",
            *("-" if None in pair else "{:.4g} to {:.4g}".format(*pair) for pair in ends),
        ],
    )
    for key, label in (("peak", "peak of {}"), ("command_travel", "mean travel of {}")):
        for name in list(result[key])[:MOST_SIGNALS]:
            rows.append(
                row(label.format(name), units[name], [column[key][name] for column in figures])
            )
    uncovered = [column["time_uncovered"] for column in figures]
    if any(uncovered):
        rows.append(row("mean time out of contact", units["time_uncovered"], uncovered))
    return rows


def kinds_table(result: Mapping[str, Any]) -> list[list[str]]:
    def cell(value: float | None, form: str = ".2f") -> str:
        return "diverged" if value is None else format(value, form)

    rows = [["", "cost ratio", "worst episode", "travel ratio", "overshoot", "the core's"]]
    for name, kind in result.get("kinds", {}).items():
        ratios = [cell(kind[key]) for key in ("ratio", "worst_ratio", "travel_ratio")]
        overshoots = [cell(kind[key], ".1%") for key in ("overshoot", "core_overshoot")]
        rows.append([name, *ratios, *(["", ""] if kind["core_overshoot"] is None else overshoots)])
    return rows


def coverage(result: Mapping[str, Any]) -> str:
    outside = len(result["uncertified_episodes"])
    if not outside:
        return "Every episode's plant lies in the certified range."
    return (
        f"{outside:,} of {result['episodes']:,} episodes have a plant outside the certified range."
    )
