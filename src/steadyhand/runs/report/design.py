"""The report's section on the linear core: its loop gain and its sensitivity."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.response import largest_gain, sensitivity_scales
from steadyhand.design.design import approach
from steadyhand.design.result import Design
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.runs.report.page import Section
from steadyhand.runs.report.table import MOST_SIGNALS

COLOURS = "#1f5fbf", "#d9730d", "#1f7a4d", "#8e44ad"


def design_sections(start: Design) -> list[Section]:
    if (assessment := approach(start.task.plant).assessment(start.law)) is None:
        return []
    text = (
        "The loop gain at each input with the other loops closed, and the largest sensitivity at "
        "the inputs. The bold line is the middle plant, and the faint ones are others in the range."
    )
    return [Section("Bode and sensitivity plots", text, draw_frequency_responses(assessment))]


def draw_frequency_responses(assessment: Assessment) -> Figure:
    plant = assessment.plant
    figure = Figure((5.6, 5.6), layout="constrained")
    gain, phase, peak = figure.subplots(3, sharex=True)
    for index, shares in enumerate(assessment.shares[:12]):
        angles, (at_input,), *_ = assessment.responses(shares, assessment.unit, worst=False)
        style = {"lw": 0.6, "alpha": 0.35} if index else {"lw": 1.6}
        loops, frequency = 1 / at_input.diagonal(0, 1, 2).T - 1, angles / plant.dt
        for signal, loop, colour in zip(plant.inputs[:MOST_SIGNALS], loops, COLOURS, strict=False):
            gain.loglog(frequency, abs(loop), colour, label="" if index else signal.name, **style)
            degrees = np.degrees(np.unwrap(np.angle(loop)))
            crossover = np.argmax((abs(loop[:-1]) >= 1) & (abs(loop[1:]) < 1))  # the first
            phase.plot(
                frequency,
                degrees - 360 * np.round((degrees[crossover] + 180) / 360),
                colour,
                **style,
            )
        peak.plot(
            frequency, largest_gain(at_input * sensitivity_scales(plant)[0]), COLOURS[0], **style
        )
    for axes, level in ((gain, 1), (phase, -180), (peak, Requirements.of(plant).sensitivity)):
        axes.axhline(level, color="k", ls="--", lw=0.8)
    slow, fast = assessment.bandwidth
    gain.set(
        ylabel="loop gain",
        ylim=(1e-2, 1e2),
        xlim=np.array([slow / 30, min(30 * fast, np.pi)]) / plant.dt,
    )
    phase.set(ylabel="phase (degrees)", ylim=(-450, 45), yticks=range(-450, 1, 90))
    peak.set(ylabel="sensitivity", ylim=0)
    peak.set_xlabel(f"frequency (rad/{plant.time_unit})", parse_math=False)
    for text in gain.legend(loc="upper right").get_texts():
        text.set_parse_math(False)
    return figure
