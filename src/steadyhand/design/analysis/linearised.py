"""The core loop, linearised at its operating point, as a python-control system."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.storage import check
from steadyhand.controller import law as control_law
from steadyhand.controller.law import Law
from steadyhand.errors import require_extra
from steadyhand.plants.analysis import linearise
from steadyhand.plants.plant import Plant


def closed_loop(run: str | Path | Certificate, broken_at_input: bool = False) -> Any:
    """From the references to the tracked measurements, for the middle plant and longest delay.

    With `broken_at_input` it is instead the loop gain L, for margins: the loop closes as 1 + L.
    """
    control = require_extra("control", "control")
    certificate = run if isinstance(run, Certificate) else check(run)
    plant = certificate.cases[0].plant
    process, t = sampled_system(control, plant), len(plant.tracked)
    controller = control.ss(*_controller_matrices(certificate.law), plant.dt)
    feedback = controller[:, t:]
    if broken_at_input:
        return -feedback * process
    # One copy of the controller's states serves both of its inputs.
    sense = np.vstack([np.zeros((t, process.noutputs)), np.eye(process.noutputs)])
    loop = control.feedback(process * controller, control.ss([], [], [], sense, plant.dt), sign=1)
    return loop[plant.tracked.tolist(), :t]


def sampled_system(control: Any, plant: Plant, factors: np.ndarray | None = None) -> Any:
    """The plant as the controller meets it, with its longest delay."""
    system = control.ss(*linearise(plant, factors), 0, plant.dt if plant.discrete else 0)
    system = system if plant.discrete else system.sample(plant.dt)
    delays = [control.tf2ss([1], [1] + [0] * int(steps), plant.dt) for steps in plant.delay_max]
    return system * control.append(*delays)


def _controller_matrices(law: Law) -> list[np.ndarray]:
    """From (reference, measurement) to the command, by differentiating the law itself."""
    m, t = law.gains.reference.shape
    frame = law.frame._replace(command_min=np.full(m, -np.inf), command_max=np.full(m, np.inf))
    law = law._replace(frame=frame, residual=None, rate_limit=None)
    rest = control_law.start(np, law, frame.measurement_point, frame.command_point)
    q = len(rest.integral)

    def step(state: Any, inputs: Any) -> Any:
        point = frame.measurement_point
        before = rest._replace(integral=state[:q], lag=state[q:])
        after, command = control_law.step(
            jnp, law, before, point + inputs[t:], point[frame.tracked] + inputs[:t]
        )
        return jnp.append(after.integral, after.lag), command

    with jax.enable_x64():
        at = np.append(rest.integral, rest.lag), np.zeros(t + len(frame.measurement_point))
        return [np.asarray(part) for part in jax.tree.leaves(jax.jacfwd(step, (0, 1))(*at))]
