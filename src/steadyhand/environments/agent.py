"""A policy learned on a Gymnasium environment, with its input scaling. It carries no proof."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import gymnasium
import msgspec
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from steadyhand import documents
from steadyhand.errors import InputError
from steadyhand.learning.environment import ActionSpace, action_space
from steadyhand.learning.ppo import PPO
from steadyhand.learning.precision import single_precision
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3

MAX_OBSERVATION_SIZE = 4096
# Environments write "no bound" as the largest float as often as they write infinity.
_UNBOUNDED = 1e30


class Learned(msgspec.Struct):
    algorithm: Literal["ppo", "td3"]
    layers: list[tuple[np.ndarray, np.ndarray]]
    mean: np.ndarray  # of the observations
    deviation: np.ndarray
    low: np.ndarray  # of the actions
    high: np.ndarray
    returns: np.ndarray  # (episodes, 2): the steps taken when each ended, and its return


class Agent:
    """`act(observation)` gives the action without exploration."""

    def __init__(self, learned: Learned, env: gymnasium.Env | VectorEnv) -> None:
        self._learned, self.returns = learned, learned.returns
        self._observations, self._actions = checked_spaces(env)
        space = bounds(self._actions)
        sizes = len(learned.mean), spaces.flatdim(self._observations)
        same = np.array_equal(space.low, learned.low) and np.array_equal(space.high, learned.high)
        if sizes[0] != sizes[1] or not same:
            raise InputError(
                f"the agent takes {sizes[0]} numbers and acts from {learned.low} to {learned.high};"
                f" this environment gives {sizes[1]} and acts from {space.low} to {space.high}"
            )
        self._learner = (
            PPO(PPOConfig(), space) if learned.algorithm == "ppo" else TD3(TD3Config(), space)
        )
        self._layers = [tuple(map(np.float32, layer)) for layer in learned.layers]

    def __repr__(self) -> str:
        return f"<Agent: {self._learned.algorithm}, {len(self.returns)} episodes, not certified>"

    @single_precision()
    def act(self, observation: Any) -> np.ndarray:
        row = np.asarray(spaces.flatten(self._observations, observation))
        if row.shape != self._learned.mean.shape or not np.isfinite(row).all():
            raise InputError(f"an observation is {len(self._learned.mean)} finite numbers: {row}")
        scaled = standardise(self._learned.mean, self._learned.deviation, row[None])
        action = self._learner.policy(self._layers, scaled)
        return np.array(action, self._actions.dtype).reshape(self._actions.shape)

    def save(self, folder: str | Path) -> None:
        """Write agent.json and agent.safetensors. A saved agent is never overwritten."""
        folder = Path(folder)
        if (folder / "agent.json").exists():
            raise InputError(f"{folder} already holds an agent")
        folder.mkdir(parents=True, exist_ok=True)
        documents.write(folder, "agent", self._learned)

    @staticmethod
    def load(folder: str | Path, env: gymnasium.Env | VectorEnv) -> Agent:
        """`env` supplies the spaces, which must match those of training."""
        return Agent(documents.read(Path(folder), "agent", Learned), env)


def standardise(mean: Any, deviation: Any, observation: Any) -> Any:
    """For NumPy or JAX. An infinity becomes NaN, so that the clip does not hide it."""
    with np.errstate(invalid="ignore"):
        scaled = ((observation - mean) / deviation).clip(-10, 10) + 0 * observation
    return scaled.astype("float32")


def bounds(actions: spaces.Box) -> ActionSpace:
    low, high = actions.low.ravel(), actions.high.ravel()
    return action_space(
        np.where(low < -_UNBOUNDED, -np.inf, low), np.where(high > _UNBOUNDED, np.inf, high)
    )


def checked_spaces(env: gymnasium.Env | VectorEnv) -> tuple[gymnasium.Space, spaces.Box]:
    """The observation and action spaces of one environment, if the learners can take them."""
    if isinstance(env, VectorEnv):
        observations, actions = env.single_observation_space, env.single_action_space
    else:
        observations, actions = env.observation_space, env.action_space
    if not (isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating)):
        raise InputError(f"PPO and TD3 need continuous actions (a Box of floats), not {actions}")
    if not observations.is_np_flattenable or spaces.flatdim(observations) > MAX_OBSERVATION_SIZE:
        raise InputError(
            f"observations must flatten to at most {MAX_OBSERVATION_SIZE} numbers, and these do "
            f"not: {observations}"
        )
    return observations, actions
