"""The planner's learners: TD3 with an exploration policy, or PPO with a bonus for novelty.

Each is called in the order act, learn, remember. JAX runs `learn` while the caller simulates.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from steadyhand.arm.control.levels import Levels, plan, planner_features
from steadyhand.arm.training.exploration import (
    HeldAction,
    Relabel,
    learn_together,
    novelty,
    planner_actor,
)
from steadyhand.controller.network import Layers
from steadyhand.learning import replay
from steadyhand.learning.environment import Transition, action_space
from steadyhand.learning.networks import init_layers
from steadyhand.learning.policy import in_float64
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3

HIDDEN = (64, 64)
# A fast target lets value cross the whole path, some 40 subgoals, within one episode's updates.
TD3_CONFIG = TD3Config(batch_size=128, warmup=500, hidden=HIDDEN, target_rate=0.2)
STEPS_PER_UPDATE = 10  # low-level steps, for the planner and for the exploration policy
NOISE = 0.3
HOLD_CHANCE, HOLD_STEPS = 0.1, 3.0
EXPLORING = (0.75, 0.25)  # their share of the simulations, before and after the planner succeeds
PPO_CONFIG = PPOConfig(
    rollout_steps=40, minibatch_size=80, hidden=HIDDEN, noise=0.8, entropy_bonus=0.01
)
PPO_BONUS = 3.0


class Experience(NamedTuple):
    """Of one subgoal, in each simulation."""

    transition: Transition
    ended: np.ndarray
    keep: np.ndarray
    success: np.ndarray


class TD3Planner:
    class State(NamedTuple):
        planner: Any
        explorer: Any  # it has no buffer of its own
        held: HeldAction
        succeeded: np.ndarray  # whether an episode that the planner drove has

    def __init__(self, levels: Levels, example: Transition, envs: int, key: jax.Array) -> None:
        actions, features = len(example.action), _feature_count(levels)
        self._td3 = TD3(TD3_CONFIG, action_space(-np.ones(actions), 1), planner_actor)
        self._updates = envs * levels.horizon // STEPS_PER_UPDATE
        planner: Any
        explorer: Any
        planner, explorer = (
            self._td3.init(part, features, _first_layers(part, features, actions))
            for part in jax.random.split(key)
        )
        # The buffer holds plain inputs; features are made from each sampled batch.
        stored = replay.empty(jax.device_put(example), TD3_CONFIG.buffer_size)
        held = HeldAction(np.zeros((envs, actions)), np.zeros(envs, int))
        self.state = self.State(
            planner._replace(replay=stored), explorer._replace(replay=None), held, np.array(False)
        )

    @property
    def layers(self) -> Layers:
        return in_float64(self.state.planner.actor)

    @property
    def exploring(self) -> np.ndarray:
        envs = len(self.state.held.left)
        return np.arange(envs) < int(envs * EXPLORING[int(self.state.succeeded)])

    def act(self, levels: Levels, inputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        explorer = levels._replace(planner=in_float64(self.state.explorer.actor))
        explored, planned = plan(np, explorer, inputs), plan(np, levels, inputs)
        action: np.ndarray = np.asarray(np.where(self.exploring[:, None], explored, planned))
        action += random.normal(0, NOISE * (3 / action.shape[1]) ** 0.5, action.shape)
        chance = HOLD_CHANCE if int(self.state.planner.updates) else 1.0
        held = self.state.held.renew(random, chance, HOLD_STEPS)
        self.state = self.state._replace(held=held)
        return np.clip(np.where(held.left[:, None] > 0, held.action, action), -1, 1)

    def learn(self, levels: Levels, visits: np.ndarray, relabel: Relabel | None = None) -> None:
        state, stored = self.state, self.state.planner.replay
        known = levels.frequencies, Partial(relabel, levels.tracker) if relabel else None
        agents = state.planner._replace(replay=None), state.explorer
        planner, explorer = learn_together(
            self._td3, agents, stored, self._updates, visits.copy(), *known
        )
        self.state = state._replace(planner=planner._replace(replay=stored), explorer=explorer)

    def remember(self, experience: Experience, visits: np.ndarray) -> None:
        state = self.state
        self.state = state._replace(
            planner=self._td3.add(state.planner, experience.transition, experience.keep),
            held=state.held._replace(left=state.held.left * ~experience.ended),
            succeeded=state.succeeded | (experience.success & ~self.exploring).any(),
        )


class PPOPlanner:
    """PPO learns only from its own episodes, so novelty is a bonus in its reward."""

    class State(NamedTuple):
        planner: Any
        rollout: Transition
        ended: np.ndarray
        keep: np.ndarray
        steps: np.ndarray

    def __init__(self, levels: Levels, example: Transition, envs: int, key: jax.Array) -> None:
        actions, features = len(example.action), _feature_count(levels)
        self._ppo = PPO(PPO_CONFIG, action_space(-np.ones(actions), 1), planner_actor)
        self._frequencies = levels.frequencies
        shape = PPO_CONFIG.rollout_steps, envs
        sizes = (features,), (actions,), (), (features,), ()
        rollout = Transition(*(np.zeros(shape + size, np.float32) for size in sizes))
        planner = self._ppo.init(key, features, _first_layers(key, features, actions))
        flags = np.zeros(shape, bool), np.zeros(shape, bool)
        self.state = self.State(planner, rollout, *flags, np.array(0))

    @property
    def layers(self) -> Layers:
        return in_float64(self.state.planner.actor)

    def act(self, levels: Levels, inputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        features = planner_features(np, self._frequencies, inputs)
        action, self._sample = self._ppo.act(self.state.planner, features, int(self.state.steps))
        return np.asarray(action, float)

    def learn(self, levels: Levels, visits: np.ndarray, relabel: Relabel | None = None) -> None:
        """Nothing: an update between acting and remembering would leave the data off-policy."""

    def remember(self, experience: Experience, visits: np.ndarray) -> None:
        before, _, reward, after, discount, extras = experience.transition
        before, after = (planner_features(np, self._frequencies, part) for part in (before, after))
        reward = reward + PPO_BONUS * novelty(visits, extras.cell)
        planner, rollout, ended, keep, steps = self.state
        row = int(steps) % PPO_CONFIG.rollout_steps
        values = before, self._sample, reward, after, discount, experience.ended, experience.keep
        for array, value in zip((*rollout[:5], ended, keep), values, strict=True):
            array[row] = value
        if row == PPO_CONFIG.rollout_steps - 1:
            planner = jax.block_until_ready(self._ppo.update(planner, rollout, ended, keep)[0])
        self.state = self.state._replace(planner=planner, steps=steps + 1)


def _feature_count(levels: Levels) -> int:
    return len(planner_features(np, levels.frequencies, levels.centre))


def _first_layers(key: jax.Array, features: int, actions: int) -> Layers:
    return init_layers(key, (features, *HIDDEN, actions), last_gain=0.1)
