"""Our PPO and TD3 on any continuous Gymnasium environment, single or vector."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any, Literal

import gymnasium
import jax
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers.utils import RunningMeanStd
from jax.tree_util import Partial
from tqdm import tqdm

from steadyhand.environments.agent import Agent, Learned, bounds, checked_spaces, standardise
from steadyhand.environments.stepping import Stepper
from steadyhand.errors import InputError
from steadyhand.learning.environment import ActionSpace, Transition
from steadyhand.learning.networks import Layers
from steadyhand.learning.ppo import PPO
from steadyhand.learning.precision import single_precision
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3

Scaling = tuple[np.ndarray, np.ndarray]  # the observations' mean and deviation
_PPO_BATCH = 2048  # transitions between updates, by default
_PPO_COPIES = 16  # of an environment given by name
_TD3_BLOCK = 50  # steps between changes of the scaling


def train_agent(
    env: str | gymnasium.Env | VectorEnv,
    algorithm: Literal["ppo", "td3"] = "ppo",
    *,
    steps: int = 100_000,
    seed: int = 0,
    config: PPOConfig | TD3Config | None = None,
    progress: bool = True,
) -> Agent:
    """Train an unconstrained network for at least `steps` steps, summed over a vector's copies.

    Observations are standardised as training goes. Steps that are not finite are left out.
    An environment that is passed in is left open.
    """
    kinds = {"ppo": PPOConfig, "td3": TD3Config}
    if algorithm not in kinds:
        raise InputError(f"unknown algorithm {algorithm!r}: choose from {', '.join(kinds)}")
    if config is not None and not isinstance(config, kinds[algorithm]):
        raise InputError(f"{algorithm} needs a {kinds[algorithm].__name__}, not {config!r}")
    if steps < 1 or seed < 0:
        raise InputError(f"steps must be 1 or more and seed 0 or more, not {steps} and {seed}")
    if isinstance(env, str):
        with closing(_make(env, _PPO_COPIES if algorithm == "ppo" else 1)) as made:
            return train_agent(
                made, algorithm, steps=steps, seed=seed, config=config, progress=progress
            )
    space = bounds(checked_spaces(env)[1])
    vector = env if isinstance(env, VectorEnv) else _vector_of_one(env)
    config = config or _default_config(algorithm, vector.num_envs)
    stepper = Stepper(vector, seed, config.discount)
    with single_precision(), tqdm(total=steps, unit="step", disable=not progress or None) as bar:
        key = jax.random.PRNGKey(seed)
        if isinstance(config, PPOConfig):
            blocks = _ppo(PPO(config, space), stepper, key)
        else:
            blocks = _td3(TD3(config, space), stepper, key)
        while stepper.steps < steps:
            layers, scaling = next(blocks)
            if recent := stepper.returns[-20:]:
                bar.set_postfix(episode_return=np.mean(recent, axis=0)[1], refresh=False)
            bar.update(min(stepper.steps, steps) - bar.n)
    arrays = list(layers), *scaling, space.low, space.high, np.reshape(stepper.returns, (-1, 2))
    wide = jax.tree.map(lambda leaf: np.array(leaf, np.float64), arrays)
    return Agent(Learned(algorithm, *wide), env)


def _ppo(ppo: PPO, stepper: Stepper, key: jax.Array) -> Iterator[tuple[Layers, Scaling]]:
    state, seen = ppo.init(key, stepper.observation.shape[1]), _Statistics(stepper.observation)
    while True:
        scaling, steps = seen.scaling(), []
        for _ in range(ppo.config.rollout_steps):
            action, sample = ppo.act(
                state, standardise(*scaling, stepper.observation), stepper.steps
            )
            transition, ended, real = stepper.step(_applicable(ppo.space, action))
            steps.append((transition._replace(action=np.asarray(sample)), ended, real))
        rollout, ended, real = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        state, _ = ppo.update(state, _scale_batch(scaling, rollout), ended, real)
        yield state.actor, scaling
        seen.add(rollout.observation)


def _td3(td3: TD3, stepper: Stepper, key: jax.Array) -> Iterator[tuple[Layers, Scaling]]:
    """The buffer holds raw observations, and each sampled batch gets the scaling of the moment."""
    state, seen = td3.init(key, stepper.observation.shape[1]), _Statistics(stepper.observation)
    while True:
        scaling, observations = seen.scaling(), []
        rescale = Partial(_scale_batch, jax.device_put(scaling))
        for _ in range(_TD3_BLOCK):
            action = td3.act(state, standardise(*scaling, stepper.observation), stepper.steps)
            transition, _, real = stepper.step(_applicable(td3.space, action))
            state = td3.add(state, transition, real)
            state, _ = td3.update(state, td3.config.updates_per_step, rescale)
            observations.append(transition.observation)
        yield state.actor, scaling
        seen.add(np.stack(observations))


class _Statistics:
    """Of the finite observations so far. A signal that has not moved keeps its own unit."""

    def __init__(self, first: np.ndarray) -> None:
        self._moments = RunningMeanStd(epsilon=0.0, shape=first.shape[1:])
        self.add(first)

    def add(self, observations: np.ndarray) -> None:
        rows = observations[np.isfinite(observations).all(axis=-1)].astype(float)
        if len(rows):
            self._moments.update(rows)

    def scaling(self) -> Scaling:
        mean, deviation = self._moments.mean, np.sqrt(self._moments.var)
        return mean.astype(np.float32), np.where(deviation > 1e-8, deviation, 1).astype(np.float32)


def _scale_batch(scaling: Scaling, batch: Transition, key: Any = None) -> Transition:
    return batch._replace(
        observation=standardise(*scaling, batch.observation),
        next_observation=standardise(*scaling, batch.next_observation),
    )


def _applicable(space: ActionSpace, action: jax.Array) -> np.ndarray:
    """An environment never gets a NaN back, even after giving one."""
    array = np.asarray(action)
    if np.isfinite(array).all():
        return array
    return np.where(np.isfinite(array), array, space.clip(space.centre))


def _default_config(algorithm: str, copies: int) -> PPOConfig | TD3Config:
    if algorithm == "ppo":
        return PPOConfig(rollout_steps=max(_PPO_BATCH // copies, 32), minibatch_size=256)
    return TD3Config(random_warmup=True, updates_per_step=copies)


def _vector_of_one(env: gymnasium.Env) -> VectorEnv:
    return SyncVectorEnv([lambda: env], autoreset_mode="SameStep")


def _make(name: str, copies: int) -> VectorEnv:
    try:
        return gymnasium.make_vec(name, copies, vectorization_mode="sync")
    except gymnasium.error.Error as error:
        raise InputError(f"cannot make the environment {name!r}: {error}") from None
