"""The low level's learner: plain TD3, given a slope-bounded actor or an ordinary network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from steadyhand.arm.control.levels import Levels, network
from steadyhand.arm.proof.certified import BOX
from steadyhand.arm.tasks.rollout import Segment
from steadyhand.controller.law import core
from steadyhand.controller.network import Layers
from steadyhand.learning.environment import Transition, action_space
from steadyhand.learning.networks import init_layers
from steadyhand.learning.policy import CoreWeights, bounded_core, in_float64, initial_core
from steadyhand.learning.settings import TD3Config
from steadyhand.learning.td3 import TD3

# A tip's three axes give three transitions a step, and its low level starts out working.
TIP_CONFIG = TD3Config(
    batch_size=128, buffer_size=50_000, critic_warmup=200, discount=0.9, noise=0.2, noise_limit=2.0
)
TIP_STEPS_PER_UPDATE = 100


class Actor(NamedTuple):
    function: Partial  # (weights, inputs) -> commands from -1 to 1
    weights: Any  # the first
    install: Callable[[Levels, Any], Levels]  # puts weights into the levels


class Tracker:
    """Its reward is minus the size of its error after each step. Its episodes never end."""

    def __init__(
        self,
        config: TD3Config,
        steps_per_update: int,
        actor: Actor,
        scale: float,
        example: Segment,
        key: jax.Array,
    ) -> None:
        """`scale` is the size of an ordinary command, as a share of its limit."""
        self._config, self._shape, self.install = config, example.commands.shape, actor.install
        self._td3 = TD3(config, action_space(-np.ones(self._shape[-1]), 1, scale), actor.function)
        self._noise = config.noise * scale
        self._updates = max(example.peaks[..., 0].size // steps_per_update, 1)
        self.state = self._td3.init(key, example.inputs.shape[-1], actor.weights)

    @property
    def weights(self) -> Any:
        return in_float64(self.state.actor)

    def noise(self, random: np.random.Generator) -> np.ndarray:
        """Bounded, so that to the certificate it is a disturbance."""
        limit = self._config.noise_limit
        return self._noise * random.normal(size=self._shape).clip(-limit, limit)

    def learn(self) -> None:
        self.state, _ = self._td3.update(self.state, self._updates)

    def remember(self, segment: Segment) -> None:
        reward = -np.linalg.norm(segment.errors[1:], axis=-1)
        before, command, after = (
            part.reshape(reward.size, -1)
            for part in (segment.inputs[:-1], segment.commands, segment.inputs[1:])
        )
        keep = np.ones(reward.shape, bool)
        keep[:, segment.score.diverged] = False
        discount = np.full(reward.size, self._config.discount)
        batch = Transition(before, command, reward.ravel(), after, discount)
        self.state = self._td3.add(self.state, batch, keep.ravel())


def core_tracker(levels: Levels, example: Segment, key: jax.Array, seed: int) -> Tracker:
    scale, weights = _tip_scale(levels), initial_core(BOX.faces, np.random.default_rng(seed))
    actor = Actor(Partial(_bounded_actor, BOX.faces, scale), weights, with_core)
    return Tracker(TIP_CONFIG, TIP_STEPS_PER_UPDATE, actor, scale, example, key)


def network_tracker(levels: Levels, example: Segment, key: jax.Array, seed: int) -> Tracker:
    actor = free_actor(TIP_CONFIG, example, key)
    return Tracker(TIP_CONFIG, TIP_STEPS_PER_UPDATE, actor, _tip_scale(levels), example, key)


def free_actor(config: TD3Config, example: Segment, key: jax.Array) -> Actor:
    sizes = example.inputs.shape[-1], *config.hidden, example.commands.shape[-1]
    weights = init_layers(key, sizes, last_gain=0.01)
    return Actor(Partial(_free_actor), weights, lambda levels, w: levels._replace(tracker=w))


def with_core(levels: Levels, weights: CoreWeights) -> Levels:
    pieces = bounded_core(np, weights, BOX.faces, levels.law.frame.command_scale)
    return levels._replace(law=levels.law._replace(core=pieces))


def _tip_scale(levels: Levels) -> float:
    return (levels.law.frame.command_scale / levels.law.frame.command_max).item()


def _bounded_actor(faces: Any, scale: Any, weights: CoreWeights, inputs: jax.Array) -> jax.Array:
    """The core is the same function in any unit, so it runs here in command scales."""
    return scale * core(bounded_core(jnp, weights, faces, 1.0), inputs[:, :1], inputs[:, 1:])


def _free_actor(layers: Layers, inputs: jax.Array) -> jax.Array:
    return network(jnp, layers, inputs)
