"""A sweep's report.html, summary.json and results.csv."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

from steadyhand.documents import write_atomically
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.sweep.summary import FIGURES, RANGES, Estimate, Summary

MOST_PLOTTED = 20  # methods; the tables hold them all
_CURVES = {"cost": "held-out cost", "success_rate": "held-out success rate"}


def write_report(out: Path, summary: Summary) -> None:
    write_atomically(out / "summary.json", msgspec.json.format(msgspec.json.encode(summary)))
    write_atomically(out / "results.csv", _csv(summary))
    sections = [Section("What was run", _overview(summary))]
    if summary["failed"]:
        rows = [[run["method"], str(run["seed"]), run["error"]] for run in summary["failed"]]
        text = "They are in no mean below. Resuming the sweep tries them again."
        sections.append(Section("Runs that failed", text, table=[["Method", "Seed", "Why"], *rows]))
    if rows := shortfalls(summary):
        text, header = "They are in every mean below.", ["Method", "Seed", "Why"]
        sections.append(Section("Runs that fall short", text, table=[header, *rows]))
    for index, key in enumerate(summary["figures"]):
        figure = plot_comparison(summary, key) if index == 0 else None
        table = comparison_table(summary, key)
        sections.append(Section(FIGURES[key], _unit(summary, key), figure, table))
    if summary["figures"]:
        sections.append(Section("Learning", "One line for each seed.", plot_curves(out, summary)))
        sections.append(Section("Every run", table=_every_run(summary)))
    write_page(out, f"Sweep of {summary['task']}", None, sections)


def shortfalls(summary: Summary) -> list[list[str]]:
    """The method, seed and reason of each run that finished, but fails its own task."""
    return [
        [method["method"], str(run["seed"]), run["shortfall"]]
        for method in summary["methods"]
        for run in method["runs"]
        if run["shortfall"]
    ]


def comparison_table(summary: Summary, key: str) -> list[list[str]]:
    """The first row is the header."""
    several = len(summary["methods"]) > 1
    rows = [["Method", "Seeds"]]
    for span in RANGES:
        rows[0] += [f"{span.capitalize()} range", "Less the first"][: 1 + several]
    for method in summary["methods"]:
        rows.append([method["method"], str(len(method["runs"]))])
        for figures in (method[span][key] for span in RANGES):
            rows[-1] += [_estimate(figures), _estimate(figures["less_first"])][: 1 + several]
    return rows


def plot_comparison(summary: Summary, key: str) -> Figure:
    """Each seed as a dot, and the mean with its interval."""
    methods = summary["methods"][:MOST_PLOTTED]
    figure = Figure((9, 1.4 + 0.45 * len(methods)), layout="constrained")
    for axes, span in zip(figure.subplots(1, 2, sharey=True), RANGES, strict=True):
        for row, method in enumerate(methods):
            values = np.array([run[span][key] for run in method["runs"]], float)
            axes.plot(values, np.full(len(values), row + 0.18), ".", color=f"C{row}", alpha=0.7)
            axes.plot(method[span][key]["interval"] or [np.nan] * 2, [row] * 2, color=f"C{row}")
            axes.plot(np.array(method[span][key]["mean"], float), row, "o", color=f"C{row}")
        if key == "cost" and (pi_cost := summary["pi_cost"][span]) is not None:
            axes.axvline(pi_cost, color="0.4", linestyle="--", label="core")
            axes.legend()
        axes.set(title=f"{span} range", xlabel=FIGURES[key], ylim=(len(methods) - 0.4, -0.6))
        axes.locator_params("x", nbins=5)
        axes.set_yticks(range(len(methods)), [m["method"] for m in methods], parse_math=False)
    return figure


def plot_curves(out: Path, summary: Summary) -> Figure:
    figure, key = Figure((9, 3.5), layout="constrained"), summary["figures"][0]
    axes, lines = figure.subplots(), {}
    for index, method in enumerate(summary["methods"][:MOST_PLOTTED]):
        for run in method["runs"]:
            rows = RunFolder(out / run["folder"]).metrics()
            points = np.array([[row["steps"], row.get(key, np.nan)] for row in rows])
            points = points[np.isfinite(points[:, 1])]
            lines[method["method"]] = axes.plot(*points.T, ".-", color=f"C{index}", alpha=0.6)[0]
    axes.set(xlabel="steps of training", ylabel=_CURVES.get(key, key), xscale="log")
    for text in figure.legend(lines.values(), lines, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure


def _overview(summary: Summary) -> str:
    runs = [run for method in summary["methods"] for run in method["runs"]]
    text = f"{len(runs)} of {len(runs) + len(summary['failed'])} runs finished"
    if not runs:
        return f"{text}."
    return (
        f"{text}, and {sum(run['certified'] for run in runs)} of them are certified: each run's "
        f"own report says what is proved. All met the same {summary['episodes']} episodes of each "
        "range; simulation is evidence, not proof. A figure is the mean over seeds, with Student's "
        '95% interval after the ±. "Less the first" is the difference from the first method, seed '
        "by seed: if its interval holds zero, these seeds do not tell the two apart."
    )


def _unit(summary: Summary, key: str) -> str:
    return f"In {summary['cost_unit']}." if key.endswith("cost") and summary["cost_unit"] else ""


def _every_run(summary: Summary) -> list[list[str]]:
    keys = [(span, key) for key in summary["figures"] for span in RANGES]
    rows = [["Method", "Seed", "Certified", *(f"{FIGURES[key]}, {span}" for span, key in keys)]]
    for method in summary["methods"]:
        for run in method["runs"]:
            start = [method["method"], str(run["seed"]), "yes" if run["certified"] else "no"]
            rows.append(start + [_number(run[span][key]) for span, key in keys])
    return rows


def _csv(summary: Summary) -> bytes:
    """A method's name starts with a setting's, so no spreadsheet takes it for a formula."""
    text, keys = io.StringIO(), summary["figures"]
    writer = csv.writer(text)
    writer.writerow(["method", "seed", "certified", "range", *keys])
    for method in summary["methods"]:
        for run in method["runs"]:
            start = [method["method"], run["seed"], run["certified"]]
            writer.writerows([*start, span, *(run[span][key] for key in keys)] for span in RANGES)
    return text.getvalue().encode()


def _estimate(figures: Estimate | None) -> str:
    if not figures or not figures["count"]:
        return ""
    if figures["interval"] is None or figures["mean"] is None:
        return _number(figures["mean"])
    mean, margin = figures["mean"], figures["interval"][1] - figures["mean"]
    if margin <= 1e-9 * abs(mean):
        return f"{_number(mean)} ± 0"
    places = max(1 - math.floor(math.log10(margin)), 0)  # two digits of the margin
    return f"{mean:.{places}f} ± {margin:.{places}f}"


def _number(value: float | None) -> str:
    return "diverged" if value is None else f"{value:.5g}"
