"""The core loop, linearised at its operating point, as a python-control system."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.storage import check
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.design.analysis.response import SampledPlant
from steadyhand.errors import require_extra
from steadyhand.plants.plant import Plant, ranges


def closed_loop(run: str | Path | Certificate, broken_at_input: bool = False) -> Any:
    """A run's linearised core loop, as a python-control system.

    It goes from the references to the tracked measurements, for the middle plant and the longest
    delay.

    With `broken_at_input` it is instead the loop gain L, for margins: the loop closes as 1 + L.
    """
    control = require_extra("control", "control")
    certificate = run if isinstance(run, Certificate) else check(run)
    plant = certificate.cases[0].plant
    process, t = sampled_system(control, plant), len(plant.tracked)
    controller = control.ss(*controller_matrices(certificate.law), plant.dt)
    feedback = controller[:, t:]
    if broken_at_input:
        return -feedback * process
    # One copy of the controller's states serves both of its inputs.
    sense = np.vstack([np.zeros((t, process.noutputs)), np.eye(process.noutputs)])
    loop = control.feedback(process * controller, control.ss([], [], [], sense, plant.dt), sign=1)
    return loop[plant.tracked.tolist(), :t]


def sampled_system(control: Any, plant: Plant, factors: np.ndarray | None = None) -> Any:
    """The plant as the controller meets it, with its longest delay."""
    factors = ranges(plant.factors).centre if factors is None else factors
    one, m = SampledPlant(plant, np.append(factors, plant.delay_max)), len(plant.inputs)
    # An input whose delay ends between two samples keeps its last command as a state.
    late = np.flatnonzero(one.older.any(axis=0))
    a = np.pad(np.hstack([one.a, one.older[:, late]]), ((0, len(late)), (0, 0)))
    b, c = (
        np.vstack([one.b[:, :m] - one.older, np.eye(m)[late]]),
        np.pad(one.c, ((0, 0), (0, len(late)))),
    )
    delays = [control.tf2ss([1], [1] + [0] * steps, plant.dt) for steps in one.whole]
    return control.ss(a, b, c, 0, plant.dt) * control.append(*delays)


def controller_matrices(law: Law) -> list[np.ndarray]:
    """From (reference, measurement) to the command, with the slopes that the core has at rest."""
    linear, at, pieces = law.linear, layout_of(law), law.core
    (n, m), each = linear.bias.shape, np.arange(len(law.frame.command_point))
    group = pieces.offset.max(axis=1).argmin(axis=0)
    active = group, pieces.offset[group, :, each].argmax(axis=1), each
    u = pieces.proportional[active][:, None] * linear.proportional
    u = u + pieces.integral[active][:, None] * linear.integral
    w = np.eye(u.shape[1])
    step = np.vstack([w[:n] + linear.dynamics, u, w[at.commands][:-m]])
    states = np.append(np.arange(n), np.arange(len(w))[at.commands])
    keep = np.arange(len(states) if step[:, at.commands].any() else n)
    inputs = np.r_[at.reference, at.measurement]
    return [rows[:, columns] for rows in (step[keep], u) for columns in (states[keep], inputs)]
