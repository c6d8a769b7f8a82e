"""A picture of a fit: each output beside its model, and below them the inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from steadyhand.identification.estimation import Fit

MODEL, LOGGED = "#1f5fbf", "#8a8a8a"


def draw_fit(fits: Sequence[Fit]) -> Figure:
    pairs = [pair for fit in fits for pair in zip(fit.channels, fit.simulated, strict=True)]
    log = pairs[0][0].log
    time, signals = np.arange(len(log.u)) * log.period, [*log.outputs, *log.inputs]
    heights = [2.4] * len(log.outputs) + [1.1] * len(log.inputs)
    figure = Figure((9, 0.8 + sum(heights)), layout="constrained")
    rows = figure.subplots(len(signals), sharex=True, height_ratios=heights)
    for axes, (channel, simulated) in zip(rows, pairs, strict=False):
        y = log.y[:, channel.output]
        axes.plot(time, np.where(channel.seen, y, np.nan), ".", ms=2, color=LOGGED, label="logged")
        axes.plot(time, y[0] + simulated, color=MODEL, label="the model, from the inputs alone")
    for axes, u in zip(rows[len(pairs) :], log.u.T, strict=True):
        axes.step(time, u, where="post", color=LOGGED)
    for axes, signal in zip(rows, signals, strict=True):
        axes.set_ylabel(f"{signal.name}\n{signal.unit}".strip(), parse_math=False)
    rows[-1].set_xlabel(f"time {log.time_unit and f'({log.time_unit})'}", parse_math=False)
    figure.legend(*rows[0].get_legend_handles_labels(), ncols=2, loc="outside upper center")
    return figure
