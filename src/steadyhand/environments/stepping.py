"""Whole transitions from a Gymnasium vector environment, whichever way it resets itself."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from steadyhand.learning.environment import Transition


class Stepper:
    """Observations are flat float32 rows. `returns` holds (steps so far, an episode's return)."""

    def __init__(self, env: VectorEnv, seed: int, discount: float) -> None:
        self.env, self.discount = env, discount
        # The attribute comes first: the metadata can be one dict for all vectors of a class.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        self.observation = self._rows(env.reset(seed=seed)[0])
        self.steps, self._x64 = 0, jax.enable_x64.value
        self.returns: list[tuple[int, float]] = []
        self._score = np.zeros(env.num_envs)
        self._restarting = np.zeros(env.num_envs, bool)

    def step(self, action: np.ndarray) -> tuple[Transition, np.ndarray, np.ndarray]:
        """The transitions, which of them end an episode, and which are real.

        In the next-step mode, the step after an episode's end only resets: it is not real.
        """
        env = self.env
        applied = action.reshape(env.action_space.shape or ()).astype(env.action_space.dtype)
        with jax.enable_x64(self._x64):  # an environment in JAX keeps its program's precision
            raw, reward, terminated, truncated, info = env.step(applied)
        ended, real = np.logical_or(terminated, truncated), ~self._restarting
        before, after = self.observation, self._rows(raw)
        self.observation = after.copy()
        if self.mode == AutoresetMode.NEXT_STEP:
            self._restarting = ended
        elif self.mode == AutoresetMode.SAME_STEP:
            for slot in np.flatnonzero(ended):
                after[slot] = spaces.flatten(env.single_observation_space, info["final_obs"][slot])
        elif ended.any():
            with jax.enable_x64(self._x64):
                raw = env.reset(options={"reset_mask": ended})[0]
            self.observation[ended] = self._rows(raw)[ended]
        self.steps += env.num_envs
        self._score += np.where(real, reward, 0.0)
        self.returns += [(self.steps, float(score)) for score in self._score[ended]]
        self._score[ended] = 0.0
        discount = np.float32(np.where(terminated, 0.0, self.discount))
        reward = np.array(reward, np.float32)
        return Transition(before, action, reward, after, discount), ended, real

    def _rows(self, batch: Any) -> np.ndarray:
        space: Space = self.env.single_observation_space
        if not isinstance(space, spaces.Box):
            batch = [
                spaces.flatten(space, one) for one in iterate(self.env.observation_space, batch)
            ]
        return np.array(batch, np.float32).reshape(self.env.num_envs, -1)
