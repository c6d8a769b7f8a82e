"""Figures of a trained loop. Each returns a Matplotlib figure, and opens no window."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from steadyhand.controller.law import Law
from steadyhand.design.result import Design
from steadyhand.errors import InputError
from steadyhand.runs import saved
from steadyhand.runs.evaluation import contenders, trajectories
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.report.table import MOST_SIGNALS
from steadyhand.signals import Signal
from steadyhand.simulation.simulator import Sample
from steadyhand.simulation.task import Task

OURS, BASELINE = "#1f5fbf", "#d9730d"
EPISODES = 3
Runs = dict[tuple[str, str], Sample]  # by label and colour


def plot_learning(folder: str | Path) -> Figure:
    """Plot the cost on held-out episodes against steps of training."""
    rows, keys = RunFolder(Path(folder)).metrics(), ("steps", "cost", "best_cost", "pi_cost")
    if not (rows and rows[0].keys() >= set(keys)):
        raise InputError(f"{folder} does not hold the learning curve of a certified loop")
    steps, cost, best, pi = (np.array([row[key] for row in rows]) for key in keys)
    figure = Figure((5.6, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.axhline(pi[0], color=BASELINE, label="core")
    axes.plot(steps, cost, ".", color=OURS, alpha=0.5, label="checkpoint")
    axes.step([0, *steps], [pi[0], *best], where="post", color=OURS, label="best so far")
    axes.set(xlabel="steps of training", ylabel="held-out cost", ylim=(0, 1.35 * pi[0]))
    axes.legend(ncols=3, loc="upper right")
    return figure


def plot_responses(folder: str | Path, seed: int = 0, shifted: bool = False) -> Figure:
    """Plot the first episodes of the evaluation, under the controller and under the core."""
    return draw_responses(*contenders(Path(folder)), seed, shifted)


def plot_slopes(folder: str | Path) -> Figure:
    """Plot each input's learned slopes inside the box that the proof covers."""
    return draw_slopes(saved.restore(Path(folder)))


def draw_responses(task: Task, laws: dict[str, Law], seed: int, shifted: bool) -> Figure:
    return _responses(task, _first_episodes(task, laws, seed, shifted), range(EPISODES))


def draw_each_response(task: Task, laws: dict[str, Law]) -> list[Figure]:
    """A narrow figure for each episode, so that a page can stack them on a small screen."""
    runs = _first_episodes(task, laws, 0, False)
    return [_responses(task, runs, [episode]) for episode in range(EPISODES)]


def _first_episodes(task: Task, laws: dict[str, Law], seed: int, shifted: bool) -> Runs:
    return {
        (label, colour): trajectories(task, laws[name], 0, EPISODES, seed, shifted)
        for name, label, colour in (("pi", "core", BASELINE), ("controller", "trained", OURS))
        if name in laws
    }


def _responses(task: Task, runs: Runs, episodes: Sequence[int]) -> Figure:
    plant, shown = task.plant, slice(2 * task.segment)
    outputs, inputs = plant.tracked[:MOST_SIGNALS], range(min(len(plant.inputs), MOST_SIGNALS))
    signals = [plant.measurements[i] for i in outputs] + [plant.inputs[i] for i in inputs]
    figure = Figure((3.25 * len(episodes), 0.6 + 1.4 * len(signals)), layout="constrained")
    grid = figure.subplots(len(signals), len(episodes), sharex=True, squeeze=False)
    for (label, colour), run in runs.items():
        both = np.concatenate([run.output[..., outputs], run.command[..., inputs]], -1)[shown]
        time = np.arange(len(both)) * plant.dt
        for (row, column), axes in np.ndenumerate(grid):
            axes.plot(time, both[:, episodes[column], row], color=colour, lw=1.2, label=label)
    for (row, column), axes in np.ndenumerate(grid):
        if row < len(outputs):
            reference = run.reference[shown, episodes[column], row]
            axes.plot(time, reference, "k--", lw=0.8, label="reference")
        if column == 0:
            axes.set_ylabel(label_of(signals[row]), parse_math=False)
    figure.supxlabel(f"time ({plant.time_unit})", fontsize="medium", parse_math=False)
    compact = {"fontsize": "small", "columnspacing": 1, "handlelength": 1.4, "frameon": False}
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, ncols=3, loc="outside upper center", **compact)
    return figure


def draw_slopes(design: Design) -> Figure:
    inputs, core = design.task.plant.inputs[:MOST_SIGNALS], design.law.core
    figure = Figure((2 + 2.6 * min(len(inputs), 3), 3.2), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, len(inputs), squeeze=False)[0]):
        left, right, bottom, top = design.proof.box.faces[:, index]
        box = Rectangle((left, bottom), right - left, top - bottom, fc="#e3f1e8", ec="#1f7a4d")
        axes.add_patch(box).set_label("certified")
        axes.plot(1, 1, "x", color=BASELINE, ms=9, label="linear core")
        slopes = core.proportional[..., index].ravel(), core.integral[..., index].ravel()
        axes.plot(*slopes, "o", color=OURS, ms=4, label="learned pieces")
        axes.set_title(inputs[index].name, parse_math=False)
        axes.set(xlabel="proportional slope / core's", ylabel="integral slope / core's")
    figure.legend(*axes.get_legend_handles_labels(), ncols=3, loc="outside lower center")
    return figure


def label_of(signal: Signal) -> str:
    return f"{signal.name} ({signal.unit})" if signal.unit else signal.name
