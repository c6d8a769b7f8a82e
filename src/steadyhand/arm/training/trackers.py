"""The low level's learner: plain TD3, given a slope-bounded actor or an ordinary network."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from steadyhand.arm.control.levels import Layers, Levels, network
from steadyhand.arm.proof.certified import BOX
from steadyhand.arm.tasks.rollout import Stretch
from steadyhand.controller.law import core
from steadyhand.learning.environment import Transition, action_space
from steadyhand.learning.networks import init_layers
from steadyhand.learning.policy import CoreWeights, bounded_core, in_float64, initial_core
from steadyhand.learning.settings import TD3Config
from steadyhand.learning.td3 import TD3

# A tip's three axes give three transitions a step, and its low level starts out working.
TIP_CONFIG = TD3Config(
    batch_size=128, buffer_size=50_000, critic_warmup=200, discount=0.9, noise=0.2, noise_limit=2.0
)
JOINT_CONFIG = dataclasses.replace(
    TIP_CONFIG, buffer_size=200_000, critic_warmup=0, target_rate=0.02
)
TIP_STEPS_PER_UPDATE, JOINT_STEPS_PER_UPDATE = 100, 10


class Tracker:
    """Its reward is minus the size of its error after each step. Its episodes never end."""

    def __init__(self, levels: Levels, example: Stretch, key: jax.Array, seed: int) -> None:
        frame, in_joints = levels.law.frame, levels.low_level == "joints"
        inputs, commands = example.inputs.shape[-1], example.commands.shape[-1]
        self._config = JOINT_CONFIG if in_joints else TIP_CONFIG
        scale = 1.0 if in_joints else (frame.command_scale / frame.command_max).item()
        weights: Any
        if levels.low_level == "core":
            weights = initial_core(BOX.faces, np.random.default_rng(seed))
            actor = Partial(_bounded_actor, BOX.faces, scale)
        else:
            weights = init_layers(key, (inputs, *self._config.hidden, commands), last_gain=0.01)
            actor = Partial(_free_actor)
        self._td3 = TD3(self._config, action_space(-np.ones(commands), 1, scale), actor)
        self._noise, self._shape = self._config.noise * scale, example.commands.shape
        per_update = JOINT_STEPS_PER_UPDATE if in_joints else TIP_STEPS_PER_UPDATE
        self._updates = max(example.peaks[..., 0].size // per_update, 1)
        self.state = self._td3.init(key, inputs, weights)

    @property
    def weights(self) -> Any:
        return in_float64(self.state.actor)

    def noise(self, random: np.random.Generator) -> np.ndarray:
        """Bounded, so that to the certificate it is a disturbance."""
        limit = self._config.noise_limit
        return self._noise * random.normal(size=self._shape).clip(-limit, limit)

    def learn(self) -> None:
        self.state, _ = self._td3.update(self.state, self._updates)

    def remember(self, stretch: Stretch) -> None:
        reward = -np.linalg.norm(stretch.errors[1:], axis=-1)
        before, command, after = (
            part.reshape(reward.size, -1)
            for part in (stretch.inputs[:-1], stretch.commands, stretch.inputs[1:])
        )
        keep = np.ones(reward.shape, bool)
        keep[:, stretch.diverged] = False
        discount = np.full(reward.size, self._config.discount)
        batch = Transition(before, command, reward.ravel(), after, discount)
        self.state = self._td3.add(self.state, batch, keep.ravel())


def with_low_level(levels: Levels, weights: Any) -> Levels:
    """`weights` are a Tracker's, or () for a low level that does not learn."""
    if levels.low_level == "core" and weights:
        pieces = bounded_core(np, weights, BOX.faces, levels.law.frame.command_scale)
        return levels._replace(law=levels.law._replace(core=pieces))
    return levels._replace(tracker=weights)


def _bounded_actor(faces: Any, scale: Any, weights: CoreWeights, inputs: jax.Array) -> jax.Array:
    """The core is the same function in any unit, so it runs here in command scales."""
    return scale * core(bounded_core(jnp, weights, faces, 1.0), inputs[:, :1], inputs[:, 1:])


def _free_actor(layers: Layers, inputs: jax.Array) -> jax.Array:
    return network(jnp, layers, inputs)
