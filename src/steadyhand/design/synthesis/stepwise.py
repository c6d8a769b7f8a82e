"""The paper's step-wise transform, for a Jacobian that moves with the state. Not certified."""

from __future__ import annotations

from typing import Any

import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.build import pi_core
from steadyhand.design.synthesis.starts import cascade_transform
from steadyhand.errors import ControllerFault, InputError
from steadyhand.plants.intervals import point
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant, ranges


class StepwiseController:
    """T_y and T_a are found again at each step, from the Jacobian at the measured state.

    Each channel of the cascade gets a double pole at -`bandwidth`, through `core` if one is given.
    """

    certified = False
    assumption = (
        "Not certified. The paper's argument assumes that the transforms change slowly enough to "
        "ignore, and that sampling, delay and limits do not matter. None of that is checked."
    )

    def __init__(self, plant: Plant, bandwidth: float, core: control.Core | None = None) -> None:
        model, (n, m, _) = plant.model, plant.model.shape
        if not (
            isinstance(model, NonlinearModel)
            and not plant.discrete
            and n == m
            and model.graph.outputs[n:] == tuple(range(n))
            and np.array_equal(plant.tracked, np.arange(n))
        ):
            raise InputError(
                "the step-wise transform needs a continuous nonlinear plant that measures and "
                "tracks its whole state, with as many inputs as states"
            )
        self.plant, self.graph, self.bandwidth = plant, model.graph, bandwidth
        self.core = core or pi_core(m)
        self.reset()

    def reset(self, command: Any = None) -> None:
        # The integral is kept in the input's own coordinates, so a new transform causes no bump.
        self.integral = np.array(self.plant.u_point if command is None else command, float)
        self.command = self.integral

    def step(self, measurement: Any, reference: Any) -> np.ndarray:
        plant, x, r = self.plant, np.asarray(measurement, float), np.asarray(reference, float)
        if not (x.shape == r.shape == self.command.shape and np.isfinite(x + r).all()):
            raise ControllerFault("the measurement and the reference must each be one finite state")
        a, b = self._jacobian(x)
        t_y, t_a = cascade_transform(a, b)
        pole, gain, z = np.diag(t_y @ a @ t_y.T), np.diag(t_y @ b @ t_a), t_y @ (r - x)
        if not (gain > 1e-12 * abs(b).max()).all():
            raise ControllerFault("the inputs cannot move every state from here")
        proportional = np.maximum(2 * self.bandwidth + pole, 0) / gain * z
        wanted = t_a @ control.core(self.core, proportional, t_a.T @ self.integral)
        self.command = np.clip(wanted, plant.u_min, plant.u_max)
        unwound = 0.5 * (self.command - wanted)
        self.integral = self.integral + t_a @ (plant.dt * self.bandwidth**2 / gain * z) + unwound
        return self.command.copy()

    def __repr__(self) -> str:
        return f"StepwiseController for {self.plant.name}. {self.assumption}"

    def _jacobian(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, at = len(x), np.concatenate([x, self.command, ranges(self.plant.factors).centre])
        rows = self.graph.bound([*map(point, at)], range(n), [*map(point, np.eye(2 * n))])
        matrix = np.array([np.zeros(2 * n) if slope is None else slope.centre for _, slope in rows])
        if not np.isfinite(matrix).all():
            raise ControllerFault("the model has no slope at this state")
        return matrix[:, :n], matrix[:, n:]
