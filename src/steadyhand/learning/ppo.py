"""Proximal policy optimisation (Schulman et al., 2017), for any actor.

The policy is the actor's output plus Gaussian noise of a learned size. `train` runs whole
iterations on a JAX environment; a host loop calls `act` and `update` itself.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from steadyhand.learning.environment import (
    ActionSpace,
    Environment,
    Episodes,
    Transition,
    advance,
    empty_tally,
    select,
)
from steadyhand.learning.networks import (
    Actor,
    Layers,
    PyTree,
    as_pytree,
    init_layers,
    tanh_network,
)
from steadyhand.learning.optimiser import Moments, descend, init_moments
from steadyhand.learning.settings import PPOConfig

Metrics = dict[str, Array]
_LOSSES = ("policy_loss", "value_loss", "kl", "skipped")


class PPOState(NamedTuple):
    actor: PyTree
    log_noise: Array  # (a,), the log of the noise's size over its first size
    critic: Layers
    value_scale: Array  # the critic's output is in this unit, so rewards need no scaling
    actor_moments: Moments
    critic_moments: Moments
    keys: Array  # (3, 2), fixed: for acting, updating and environments. Counters are folded in.
    updates: Array


class _Batch(NamedTuple):
    observation: Array
    sample: Array
    log_density: Array
    advantage: Array
    target: Array
    weight: Array  # 0 for a transition that is left out


class PPO(eqx.Module):
    config: PPOConfig = eqx.field(static=True)
    space: ActionSpace
    actor: Actor
    anneal_over: Array

    def __init__(
        self,
        config: PPOConfig,
        space: ActionSpace,
        actor: Actor | None = None,
        anneal_over: float = math.inf,
    ) -> None:
        """The learning rates fall linearly to zero over `anneal_over` updates."""
        self.config, self.space = config, space
        self.actor = Partial(_default_actor, space) if actor is None else as_pytree(actor)
        self.anneal_over = jnp.asarray(anneal_over, jnp.float32)

    @jax.jit(static_argnames="observation_size")
    def init(self, key: Array, observation_size: int, actor: PyTree = None) -> PPOState:
        """`actor` holds the first parameters of the actor given to the constructor."""
        keys = jax.random.key_data(jax.random.split(key, 5))
        sizes, actions = (observation_size, *self.config.hidden), len(self.space.scale)
        if actor is None:
            actor = init_layers(keys[3], (*sizes, actions), last_gain=0.01)
        critic = init_layers(keys[4], (*sizes, 1), last_gain=0.0)
        log_noise = jnp.zeros(actions)
        moments = init_moments((actor, log_noise)), init_moments(critic)
        return PPOState(actor, log_noise, critic, jnp.zeros(()), *moments, keys[:3], jnp.int32(0))

    @jax.jit
    def policy(self, actor: PyTree, observation: Array) -> Array:
        """The action without exploration."""
        return self.space.clip(self._mean(actor, observation))

    @jax.jit
    def value(self, state: PPOState, observation: Array) -> Array:
        return state.value_scale * tanh_network(state.critic, observation)[..., 0]

    @jax.jit
    def act(self, state: PPOState, observation: Array, step: int) -> tuple[Array, Array]:
        """The action to apply, and the unclipped sample to store as the transition's action.

        The noise is a function of `step`, which must not repeat within a run.
        """
        shape = (len(observation), len(self.space.scale))
        draw = jax.random.normal(jax.random.fold_in(state.keys[0], step), shape)
        return self._explore(state, observation, draw)

    @jax.jit
    def update(
        self, state: PPOState, rollout: Transition, ended: Array, keep: Array | None = None
    ) -> tuple[PPOState, Metrics]:
        """Learn from arrays of shape (steps, environments, ...) that `state` collected.

        `ended` marks the last step of each episode. Transitions that `keep` does not mark, or
        that are not finite, are left out.
        """
        config = self.config
        keep = rollout.finite() if keep is None else rollout.finite() & keep
        rollout = select(keep, rollout, jax.tree.map(jnp.zeros_like, rollout))
        value = self.value(state, rollout.observation)
        onward = rollout.reward + rollout.discount * self.value(state, rollout.next_observation)
        log_density = self._log_density(
            (state.actor, state.log_noise), rollout.observation, rollout.action
        )
        keep &= jnp.isfinite(log_density)
        advantage = _advantages(
            jnp.where(keep, onward - value, 0.0),
            jnp.where(keep & ~ended, config.gae_lambda * rollout.discount, 0.0),
        )
        target = value + advantage
        state = _rescale_critic(state, jnp.sqrt(jnp.mean(target**2, where=keep)))
        advantage -= advantage.mean(where=keep)
        advantage /= advantage.std(where=keep) + 1e-6 * state.value_scale
        target /= state.value_scale
        batch = _Batch(rollout.observation, rollout.action, log_density, advantage, target, keep)
        batch = select(keep, batch, jax.tree.map(jnp.zeros_like, batch))
        batch = jax.tree.map(lambda leaf: leaf.reshape(keep.size, *leaf.shape[2:]), batch)

        def minibatch(state: PPOState, rows: Array) -> tuple[PPOState, Metrics]:
            return self._descend(state, jax.tree.map(lambda leaf: leaf[rows], batch))

        key = jax.random.fold_in(state.keys[1], state.updates)
        state, metrics = jax.lax.scan(minibatch, state, _minibatches(key, keep.size, config))
        return state._replace(updates=state.updates + 1), jax.tree.map(jnp.mean, metrics)

    @jax.jit
    def train(
        self, state: PPOState, environment: Environment, episodes: Episodes, iterations: int
    ) -> tuple[PPOState, Episodes, Metrics]:
        """`iterations` rollouts and updates. How a run is cut into calls changes nothing."""
        steps, count = self.config.rollout_steps, len(episodes.score)

        def iteration(_: int, carry: PyTree) -> PyTree:
            state, episodes, totals = carry

            def step(episodes: Episodes, chance: tuple[Array, Array]) -> tuple[Episodes, PyTree]:
                action, sample = self._explore(state, episodes.observation, chance[0])
                episodes, transition, ended, tally = advance(
                    environment, episodes, action, chance[1], self.config.discount
                )
                return episodes, (transition._replace(action=sample), ended, tally)

            noise_key, _, world_key = jax.vmap(jax.random.fold_in, (0, None))(
                state.keys, state.updates
            )
            draws = jax.random.normal(noise_key, (steps, count, len(self.space.scale)))
            keys = jax.random.split(world_key, (steps, 2))
            episodes, (rollout, ended, tally) = jax.lax.scan(step, episodes, (draws, keys))
            state, losses = self.update(state, rollout, ended)
            return state, episodes, jax.tree.map(lambda a, b: a + b.sum(), totals, (tally, losses))

        totals = empty_tally(), dict.fromkeys(_LOSSES, jnp.zeros(()))
        state, episodes, (tally, losses) = jax.lax.fori_loop(
            0, iterations, iteration, (state, episodes, totals)
        )
        return state, episodes, tally.metrics() | {k: v / iterations for k, v in losses.items()}

    def _mean(self, actor: PyTree, observation: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return self.actor(actor, observation)

    def _explore(self, state: PPOState, observation: Array, draw: Array) -> tuple[Array, Array]:
        mean, size = self._mean(state.actor, observation), self.config.noise * self.space.scale
        noise, limit = jnp.exp(state.log_noise) * draw, self.config.noise_limit
        return self.space.clip(mean + size * jnp.clip(noise, -limit, limit)), mean + size * noise

    def _log_density(self, policy: PyTree, observation: Array, sample: Array) -> Array:
        """Up to a constant."""
        actor, log_noise = policy
        mean = self._mean(actor, observation.reshape(-1, observation.shape[-1]))
        deviation = self.config.noise * self.space.scale * jnp.exp(log_noise)
        draw = (sample - mean.reshape(sample.shape)) / deviation
        return -0.5 * (draw**2).sum(axis=-1) - log_noise.sum()

    def _descend(self, state: PPOState, batch: _Batch) -> tuple[PPOState, Metrics]:
        config = self.config

        def policy_loss(policy: PyTree) -> tuple[Array, Array]:
            log_ratio = self._log_density(policy, batch.observation, batch.sample)
            log_ratio = jnp.where(batch.weight, log_ratio - batch.log_density, 0.0)
            ratio = jnp.exp(log_ratio)
            clipped = jnp.clip(ratio, 1 - config.clip_ratio, 1 + config.clip_ratio)
            gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
            return -gain - config.entropy_bonus * policy[1].sum(), (ratio - 1 - log_ratio).mean()

        def value_loss(critic: Layers) -> Array:
            error = tanh_network(critic, batch.observation)[:, 0] - batch.target
            return (batch.weight * error**2).mean()

        share = jnp.maximum(1 - state.updates / self.anneal_over, 0.0)
        policy, limit = (state.actor, state.log_noise), config.max_gradient_norm
        (policy_cost, kl), gradient = jax.value_and_grad(policy_loss, has_aux=True)(policy)
        (actor, log_noise), actor_moments, actor_skipped = descend(
            policy, state.actor_moments, gradient, share * config.actor_learning_rate, limit
        )
        value_cost, gradient = jax.value_and_grad(value_loss)(state.critic)
        critic, critic_moments, critic_skipped = descend(
            state.critic, state.critic_moments, gradient, share * config.critic_learning_rate, limit
        )
        state = PPOState(
            actor, log_noise, critic, state.value_scale, actor_moments, critic_moments, *state[-2:]
        )
        losses = policy_cost, value_cost, kl, actor_skipped | critic_skipped
        return state, dict(zip(_LOSSES, losses, strict=True))


def _default_actor(space: ActionSpace, layers: Layers, observation: Array) -> Array:
    return space.centre + space.scale * tanh_network(layers, observation)


def _advantages(surprise: Array, carried: Array) -> Array:
    """Generalised advantages: A[t] = surprise[t] + carried[t] A[t + 1]."""

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + now[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(surprise[0]), (surprise, carried), reverse=True)[1]


def _rescale_critic(state: PPOState, size: Array) -> PPOState:
    """Make the critic's unit follow the size of the returns, without changing any value."""
    scale = jnp.maximum(jnp.where(jnp.isfinite(size), size, 0.0), 0.9 * state.value_scale + 1e-12)
    last = jax.tree.map(lambda leaf: leaf * (state.value_scale / scale), state.critic[-1])
    return state._replace(critic=(*state.critic[:-1], last), value_scale=scale)


def _minibatches(key: Array, total: int, config: PPOConfig) -> Array:
    """Row numbers (minibatches, size). Each epoch is a new shuffle, less any remainder."""
    size = min(config.minibatch_size, total)
    keys = jax.random.split(key, config.epochs)
    orders = jax.vmap(lambda key: jax.random.permutation(key, total))(keys)
    return orders[:, : total - total % size].reshape(-1, size)
