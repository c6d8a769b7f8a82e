"""The report's section on a chain of funnels."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from steadyhand.controller.funnels import by_cell
from steadyhand.controller.law import Law
from steadyhand.runs.evaluation import trajectories
from steadyhand.runs.report.page import Section
from steadyhand.runs.report.plots import BASELINE, label_of
from steadyhand.runs.report.table import MOST_SIGNALS
from steadyhand.simulation.task import Task

EPISODES, MOST_DRAWN = 3, 60


def funnel_section(task: Task, law: Law) -> Section:
    text = (
        "The green shapes are the funnels, projected onto the measurements. The solid lines are "
        "the first episodes of the evaluation, and any dashed ones are limits."
    )
    return Section("Funnels", text, draw_funnels(task, law))


def draw_funnels(task: Task, law: Law) -> Figure:
    """The first tracked measurement against each other one; or against time if it is alone."""
    assert law.chain is not None
    plant, funnels, sensor = task.plant, by_cell(law.chain.funnels), law.chain.settings.sensor
    n, first, box = sensor.shape[1], plant.tracked[0], plant.output_box
    drawn = slice(None, None, -(-len(funnels.low) // MOST_DRAWN))
    centres = plant.y_point + funnels.centre[drawn, :n] @ sensor.T
    shapes = sensor @ np.linalg.inv(funnels.metric[drawn])[:, :n]
    runs = np.asarray(trajectories(task, law, 0, EPISODES, 0, False).output)
    others = [index for index in range(len(sensor)) if index != first][: MOST_SIGNALS - 1]
    figure = Figure((3.2 + 2.4 * max(len(others), 1), 3.4), layout="constrained")
    panels = figure.subplots(1, max(len(others), 1), squeeze=False, sharey=True)[0]
    angles = np.linspace(0, 2 * np.pi, 65)
    for axes, other in zip(panels, others, strict=False):
        for centre, shape in zip(
            centres[:, [other, first]], shapes[:, [other, first]], strict=True
        ):
            left, sizes, _ = np.linalg.svd(shape, full_matrices=False)
            edge = centre[:, None] + left * sizes @ np.array([np.cos(angles), np.sin(angles)])
            axes.fill(*edge, fc="#e3f1e8", ec="#1f7a4d", lw=0.4, alpha=0.6)
        axes.plot(runs[..., other], runs[..., first], lw=1.2)
        axes.set_xlabel(label_of(plant.measurements[other]), parse_math=False)
    if not others:
        radii = (
            np.linalg.norm(shapes[:, first], axis=-1) + abs(funnels.high - funnels.low).max() / 2
        )
        ends = (centres[:, first] - radii).min(), (centres[:, first] + radii).max()
        panels[0].axhspan(*ends, fc="#e3f1e8", ec="#1f7a4d")
        panels[0].plot(np.arange(len(runs)) * plant.dt, runs[..., first], lw=1.2)
        panels[0].set_xlabel(f"time ({plant.time_unit})", parse_math=False)
    for axes in panels:
        for limit in filter(np.isfinite, (box.low[first], box.high[first])):
            axes.axhline(limit, color=BASELINE, ls="--", lw=0.8)
    panels[0].set_ylabel(label_of(plant.measurements[first]), parse_math=False)
    return figure
