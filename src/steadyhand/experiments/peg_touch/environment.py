"""Peg-touch as a Gymnasium environment, with no controller in it."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from steadyhand.errors import InputError
from steadyhand.experiments.peg_touch.task import peg_touch
from steadyhand.plants.models import NonlinearModel
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import SET_POINTS

TRAVEL = 4.0  # m: the command for an action of 1
_MOST_FORCE = 200.0  # N: the stiffest surface, at the end of the travel


class PegTouchEnv(gymnasium.Env):
    """The action is the commanded (x, z) over TRAVEL. The observation is x, z, the force f, and the
    references for x and f. The rewards of an episode add up to minus the task's cost.

    Each reset draws a new plant, from the training range or with `shifted` from the wider one.
    """

    def __init__(self, shifted: bool = False, render_mode: str | None = None) -> None:
        if render_mode is not None:
            raise InputError("PegTouch-v0 draws nothing: leave render_mode out")
        self.task, self.shifted = peg_touch(), shifted
        self.dt = self.task.plant.dt
        bound = np.array([TRAVEL, TRAVEL, _MOST_FORCE, TRAVEL, _MOST_FORCE], np.float32)
        self.observation_space = gymnasium.spaces.Box(-bound, bound)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        draws = Draws(int(self.np_random.integers(2**63)), 0, 0, 1)
        episode = self.task.episodes(draws, SET_POINTS, self.shifted)
        self._state, self._parameters = episode.state[0], episode.dynamics[0]
        self._reference, self._steps = episode.course.base[0, :2], 0
        return self._observe(self._model(self._state)[2:]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != (2,) or np.isnan(action).any():
            raise InputError(f"the action must be two numbers from -1 to 1, not {action}")
        state, before = np.split(self._model(TRAVEL * action.clip(-1, 1)), 2)
        self._state, self._steps = state, self._steps + 1
        reward = -self.dt * float(np.linalg.norm(self._reference - before))
        over = self._steps >= self.task.length(SET_POINTS)
        return self._observe(self._model(state)[2:]), reward, False, over, {}

    def _model(self, command: np.ndarray) -> np.ndarray:
        """The next state, and the present measurement."""
        model = self.task.plant.model
        assert isinstance(model, NonlinearModel)
        return np.array(model.graph.evaluate(np, [*self._state, *command, *self._parameters]))

    def _observe(self, measurement: np.ndarray) -> np.ndarray:
        return np.array([*self._state, measurement[1], *self._reference], np.float32)
