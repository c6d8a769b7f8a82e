"""The paper's Fig. 4c and 4d: how soon each method solves an arm's task, and how hard it hits."""

from __future__ import annotations

import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadyhand.arm.tasks.tally import FORCE_BINS, FORCE_EDGES
from steadyhand.arm.training.evaluation import evaluate_arm, restore
from steadyhand.documents import read_bounded, write_atomically
from steadyhand.experiments.hiro.control import LOW_LEVELS
from steadyhand.experiments.reproduce.findings import Findings, Record, Run, Runs

SOLVED = 0.9  # held-out success
STIFFNESSES = (500, 2_000, 10_000, 50_000, 0)  # N/m; 0 is MuJoCo's default contact
STIFFNESS_EPISODES = 20
CONTACT = ("share_under_1N", "peak_force_N", "penetration_mm", "contact_share")
LEGEND_ABOVE: dict = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}


def maze_findings(runs: Runs, episodes: int) -> Findings:
    stiffness = [
        {"method": method, "seed": run.seed} | _at_stiffness(run, value, episodes)
        for method, own in runs.items()
        for run in own
        for value in STIFFNESSES
    ]
    figure = Figure((12, 4), layout="constrained")
    success, forces = figure.subplots(1, 2)
    _plot_curves(success, runs, "success_rate", "held-out success")
    _plot_forces(forces, runs)
    figures = {
        "learning": (figure, "Each line is a seed. Forces are of every step of training."),
        "stiffness": (
            plot_stiffness(list(runs), stiffness),
            "The trained controllers on other walls, with no more training. Each dot is a seed.",
        ),
    }
    return Findings(figures, {"results": _records(runs), "stiffness": stiffness})


def push_findings(runs: Runs) -> Findings:
    figure = Figure((12, 4), layout="constrained")
    cost, success = figure.subplots(1, 2)
    _plot_curves(cost, runs, "cost", "held-out cost (m s): minus the return")
    _plot_curves(success, runs, "success_rate", "held-out success")
    caption = "Each line is a seed. It ends where every held-out episode succeeds, or the run does."
    return Findings({"learning": (figure, caption)}, {"results": _records(runs)})


def plot_stiffness(methods: list[str], records: list[Record]) -> Figure:
    figure = Figure((12, 6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True).ravel()
    labels = "success", "share of steps under 1 N", "peak force (N)", "penetration (mm)"
    labels_and_keys = zip((*labels, "share in contact"), ("success_rate", *CONTACT), strict=True)
    for axes, (label, key) in zip(grid, labels_and_keys, strict=False):
        for index, method in enumerate(methods):
            own = [record for record in records if record["method"] == method]
            places = [STIFFNESSES.index(record["stiffness_N_per_m"]) for record in own]
            values = np.array([record[key] for record in own], float)
            axes.plot(np.add(places, 0.1 * index), values, "o", alpha=0.6, label=method)
        names = [f"{value:,}" if value else "default" for value in STIFFNESSES]
        axes.set_xticks(range(len(names)), names)
        axes.tick_params(labelbottom=True)
        axes.set(xlabel="stiffness (N/m)", ylabel=label)
    for shares in grid[[0, 1, 4]]:
        shares.set_ylim(-0.05, 1.05)
    grid[2].set_yscale("log")
    grid[-1].legend(*grid[0].get_legend_handles_labels(), loc="center")
    grid[-1].set_axis_off()
    return figure


def _records(runs: Runs) -> list[Record]:
    return [
        run.record(method)
        | {
            "steps_to_90_percent": next(
                (int(row["steps"]) for row in run.metrics if row["success_rate"] >= SOLVED), None
            ),
            "success_rate": run.result["training"]["success_rate"],
            "success_rate_shifted": run.result["shifted"]["success_rate"],
        }
        | {f"{key}_in_training": run.metrics[-1][key] for key in CONTACT}
        for method, own in runs.items()
        for run in own
    ]


def _at_stiffness(run: Run, stiffness: int, episodes: int) -> Record:
    """Kept in the run's folder, so that an interruption loses one evaluation at most."""
    path = run.folder / f"stiffness-{stiffness}.json"
    if not path.exists():
        count = min(episodes, STIFFNESS_EPISODES)
        measured = evaluate_arm(
            restore(run.folder, stiffness, low_levels=LOW_LEVELS), episodes=count
        )
        write_atomically(path, msgspec.json.encode(measured))
    result = msgspec.json.decode(read_bounded(path))
    keys = "episodes", "success_rate", *CONTACT
    return {"stiffness_N_per_m": stiffness} | {key: result[key] for key in keys}


def _plot_curves(axes: Axes, runs: Runs, key: str, label: str) -> None:
    lines = {}
    for index, (method, own) in enumerate(runs.items()):
        for run in own:
            points = np.array([(row["steps"] / 1e6, row[key]) for row in run.metrics])
            (lines[method],) = axes.plot(*points.T, ".-", color=f"C{index}", lw=1, alpha=0.6)
    axes.set(xlabel="millions of low-level steps", ylabel=label, xlim=(0, None))
    if key == "success_rate":
        axes.set_ylim(-0.05, 1.05)
    axes.legend(lines.values(), lines, **LEGEND_ABOVE)


def _plot_forces(axes: Axes, runs: Runs) -> None:
    places, width = np.arange(len(FORCE_BINS)), 0.8 / len(runs)
    for index, (method, own) in enumerate(runs.items()):
        counts = np.sum([[run.metrics[-1][key] for key in FORCE_BINS] for run in own], axis=0)
        shares = counts / counts.sum()
        label = f"{method}: {shares[:-1][FORCE_EDGES <= 1].sum():.4%} under 1 N"
        axes.bar(places + index * width, shares, width, align="edge", log=True, label=label)
    axes.set_xticks(places + 0.4, ["none", *(f"{round(edge, 2):g}" for edge in FORCE_EDGES)])
    axes.set(xlabel="contact force, from (N)", ylabel="share of the steps of training")
    axes.legend(**LEGEND_ABOVE)
