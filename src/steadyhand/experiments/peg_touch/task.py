"""The paper's first example (its Eq. 6): a peg must reach a place on a surface, and press on it."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from steadyhand.plants.intervals import Interval
from steadyhand.plants.nonlinear import nonlinear_plant
from steadyhand.plants.tracing import in_contact
from steadyhand.simulation.task import CostWeights, Draws, Episodes, Kind, Task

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
    # Peaks of force matter, and the controller must work well beyond its training range.
    penalties = CostWeights(overshoot=10.0, command_move=0.6)
    gain_spread = 0.4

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

    def length(self, kind: Kind) -> int:
        return self.segment if kind in ("training", "load") else 500

    def with_starts(
        self, episodes: Episodes, factors: np.ndarray, draws: Draws, kind: Kind
    ) -> Episodes:
        parameters = dict(zip(TRAINING, factors.T, strict=True))
        allowed = self.reference_range
        x, height = draws.uniform(-1, 1), draws.uniform(0, 0.1)
        # Later set-points find the peg already pressing, so a share of training starts that way.
        pressing = draws.uniform(0, 1) < {"training": 0.25, "load": 1.0}.get(kind, 0.0)
        force = draws.uniform(allowed.low[1], allowed.high[1])
        height = np.where(pressing, force / parameters["K_s"], height)
        start = np.column_stack([x, surface(np, x, parameters) + height])
        wanted = np.column_stack([x, force]) if kind == "load" else episodes.references[:, 0]
        return episodes._replace(
            state=start,
            command=start,
            references=np.stack([wanted] * 2, 1),
            load=episodes.load * (kind == "load"),
        )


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
    )
    return PegTouch(plant, segment=130)
