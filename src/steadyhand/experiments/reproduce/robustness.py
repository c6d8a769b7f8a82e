"""The paper's Fig. 3: what each policy does on plants that training never showed it."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from steadyhand.controller.law import Law
from steadyhand.controller.storage import read_controller
from steadyhand.experiments.reproduce.findings import Findings, Record, Runs
from steadyhand.experiments.reproduce.slopes import plot_slope_space
from steadyhand.runs import saved
from steadyhand.runs.compilation import remember_compilations
from steadyhand.runs.evaluation import trajectories
from steadyhand.runs.sweep.summary import RANGES
from steadyhand.simulation.task import Task

PI = "Certified PI"
FIGURES = ("cost", "failures", "final_error")
FLOOR, CEILING = 1e-8, 1e3  # of the plotted errors; float32 rounds at about 1e-7


def robustness_findings(runs: Runs, episodes: int) -> Findings:
    remember_compilations()
    records = [
        run.record(method) | _figures(run.result) for method, own in runs.items() for run in own
    ]
    laws = {
        method: [read_controller(run.folder).law for run in own] for method, own in runs.items()
    }
    last = [*runs.values()][-1][0]  # every run begins at the same PI
    start = saved.restore_pi(last.folder)
    laws[PI] = [start.law._replace(residual=None)]
    pi = _figures({span: last.result[span]["pi"] for span in RANGES})
    records.append({"method": PI, "seed": None, "certified": True, "steps": 0} | pi)
    errors = (
        plot_errors(start.task, laws, records, episodes),
        "Above: the error of seed 0 over all episodes of the shifted range. An episode fails if it "
        "is over the dashed line in its last 0.5 s. Below: every seed, on both ranges; an arrow "
        "head is a figure that diverged.",
    )
    slopes = (
        plot_slope_space(start, laws),
        "Each seed's slopes where episodes of the training range end. Past a boundary, a PI with "
        "those gains is unstable on some plant of that range. The unconstrained networks also see "
        "the other channel and the last step, so for them the boundary is only a guide.",
    )
    return Findings({"errors": errors, "slopes": slopes}, {"results": records})


def plot_errors(
    task: Task, laws: dict[str, list[Law]], records: list[Record], episodes: int
) -> Figure:
    figure = Figure((12, 6.5), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False)[:, 0]
    panels = above.subplots(1, len(laws), sharey=True)
    for index, (axes, (method, own)) in enumerate(zip(panels, laws.items(), strict=True)):
        error = trajectories(task, own[0], 0, episodes, 0, shifted=True).error
        error = np.nan_to_num(error, nan=CEILING).clip(FLOOR, CEILING)
        time = task.plant.dt * np.arange(len(error))
        for level, alpha, label in ((1, 0.2, "all"), (0.99, 0.35, "99%"), (0.5, 1, "half")):
            top = np.quantile(error, level, axis=1)
            axes.fill_between(time, FLOOR, top, color=f"C{index}", alpha=alpha, lw=0, label=label)
        axes.axhline(task.failure_error, color="k", ls="--", lw=0.8)
        axes.set(title=method, xlabel="time (s)", yscale="log", ylim=(FLOOR, CEILING))
    panels[0].set_ylabel("error, shifted range")
    panels[-1].legend(title="episodes", loc="center right", fontsize="small")
    cost, failures, final = below.subplots(1, 3, sharey=True)
    for axes, key in zip((cost, failures, final), FIGURES, strict=True):
        _plot_seeds(axes, list(laws), records, key)
    cost.set(xlabel="mean cost (error x s)", xscale="log", ylim=(len(laws) - 0.5, -0.5))
    cost.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    cost.xaxis.set_minor_formatter("")
    cost.set_yticks(range(len(laws)), list(laws))
    failures.set_xscale("symlog", linthresh=1)
    failures.set(xlabel=f"failures in {episodes:,} episodes", xlim=(-0.3, episodes))
    final.set(xlabel="mean final error", xscale="log")
    for span, fill in zip(RANGES, ("none", "k"), strict=True):
        final.plot([], [], "o", color="k", mfc=fill, label=f"{span} range")
    final.legend(loc="lower right", fontsize="small")
    return figure


def _plot_seeds(axes: Axes, methods: list[str], records: list[Record], key: str) -> None:
    limit = np.inf if key == "failures" else CEILING
    for record in records:
        row = methods.index(record["method"])
        for span, shift, fill in zip(RANGES, (-0.18, 0.18), ("none", f"C{row}"), strict=True):
            value = record[f"{key}_{span}"]
            value, marker = (limit, ">") if value is None or value > limit else (value, "o")
            axes.plot(value, row + shift, marker, color=f"C{row}", mfc=fill, alpha=0.7)
    axes.grid(axis="x", alpha=0.3)


def _figures(result: dict) -> Record:
    figures = {f"{key}_{span}": result[span][key] for span in RANGES for key in FIGURES}
    return figures | {"peak_force_N_shifted": result["shifted"]["peak"]["f"]}
