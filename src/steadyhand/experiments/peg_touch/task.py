"""The paper's first example (its Eq. 6): a peg must reach a place on a surface, and press on it."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from steadyhand.plants.intervals import Interval
from steadyhand.plants.nonlinear import nonlinear_plant
from steadyhand.plants.tracing import in_contact
from steadyhand.simulation.episodes import Draws, Episodes
from steadyhand.simulation.scenarios import SET_POINTS
from steadyhand.simulation.task import Task

DT = 0.01
TRAINING = {"tau_x": (0.04, 0.08), "tau_z": (0.04, 0.08), "K_s": (5, 20)}
TRAINING |= {"K_1": (-0.2, 0.2), "K_2": (-0.2, 0.2)}
SHIFTED = {"tau_x": (0.02, 0.12), "tau_z": (0.02, 0.12), "K_s": (2.5, 40)}
SHIFTED |= {"K_1": (-0.3, 0.3), "K_2": (-0.3, 0.3)}


def surface(xp: Any, x: Any, parameters: dict[str, Any]) -> Any:
    return parameters["K_1"] * xp.sin(x) + parameters["K_2"] * xp.cos(x)


def _euler_step(state: Any, command: Any, parameters: dict[str, Any]) -> Any:
    share = DT / jnp.array([parameters["tau_x"], parameters["tau_z"]])
    return state + share * (command - state)


def _measure(state: Any, parameters: dict[str, Any]) -> Any:
    x, z = state
    return [x, parameters["K_s"] * in_contact(z - surface(jnp, x, parameters))]


@dataclasses.dataclass(frozen=True, eq=False)
class PegTouch(Task):
    """Episodes of 5 s with one set-point. The certificate covers the shifted range."""

    failure_error = 0.4

    @property
    def error_weights(self) -> np.ndarray:
        return np.ones(2)

    @property
    def training_range(self) -> Interval:
        return Interval(*np.transpose(list(TRAINING.values())))

    @property
    def shifted_range(self) -> Interval:
        return Interval(*np.transpose(list(SHIFTED.values())))

    @property
    def measurement_range(self) -> Interval:
        return Interval([-np.inf, -np.inf], [np.inf, -1e-12])  # no force, no contact

    def length(self, kind: str | None = None) -> int:
        return 500 if kind == SET_POINTS else super().length(kind)

    def set_points(self, draws: Draws, factors: np.ndarray) -> Episodes:
        """One set-point and no load, from a start above the surface."""
        episodes, parameters = super().set_points(draws, factors), _named(factors)
        x, height = draws.uniform(-1, 1), draws.uniform(0, 0.1)
        start = np.column_stack([x, surface(np, x, parameters) + height])
        course = episodes.course._replace(sizes=0 * episodes.course.sizes)
        return episodes._replace(state=start, command=start, course=course)

    def equilibrium(
        self, factors: np.ndarray, output: np.ndarray, disturbance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Out of contact the force has no slope for Newton's method to follow."""
        (x, force), parameters = output.T, _named(factors)
        rest = np.column_stack([x, surface(np, x, parameters) + force / parameters["K_s"]])
        return rest, rest, np.ones((len(rest), 1), bool)


def _named(factors: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(TRAINING, factors.T, strict=True))


def peg_touch() -> PegTouch:
    plant = nonlinear_plant(
        _euler_step,
        measure=_measure,
        discrete=True,
        name="peg-touch",
        dt=DT,
        parameters=SHIFTED,
        x_point=[0, 0],
        u_point=[0, 0],
        input_names=["u_x", "u_z"],
        input_units="m",
        measurement_names=["x", "f"],
        measurement_units=["m", "N"],
        reference_min=[-1, -2],
        reference_max=[1, -0.5],
        load=0.001,
        noise=0,
        structure="pi",  # as in the paper
        # Peaks of force matter, and the controller must work well beyond its training range.
        cost={"overshoot": 1.0, "gain_margin": 2.2},
    )
    return PegTouch(plant, segment=130)
