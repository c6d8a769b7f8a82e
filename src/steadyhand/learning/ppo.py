"""Proximal policy optimisation (Schulman et al., 2017), for any actor.

The policy is the actor's output plus Gaussian noise of a learned size. `train` runs whole
iterations on a JAX environment; a host loop calls `act` and `update` itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyhand.learning.chance import Stream, key_at, streams
from steadyhand.learning.environment import (
    ActionSpace,
    Environment,
    Episodes,
    Transition,
    advance,
    empty_tally,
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
_LOSSES = ("kl", "value_loss", "skipped")


class PPOState(NamedTuple):
    actor: PyTree
    log_noise: Array  # (a,), the log of the noise's size over its first size
    critic: Layers
    value_scale: Array  # the critic's output is in this unit, so rewards need no scaling
    actor_moments: Moments
    critic_moments: Moments
    keys: Array
    updates: Array


@jax.tree_util.register_dataclass
@dataclass
class PPO:
    config: PPOConfig = field(metadata={"static": True})
    space: ActionSpace
    actor: Actor | None = None  # a tanh network if left out
    anneal_over: float = math.inf  # updates, over which the learning rates fall to zero

    def __post_init__(self) -> None:
        self.actor = self.actor and as_pytree(self.actor)

    @jax.jit(static_argnames="observation_size")
    def init(self, key: Array, observation_size: int, actor: PyTree = None) -> PPOState:
        """`actor` holds the first parameters of the actor given to the constructor."""
        keys = streams(key)
        sizes, actions = (observation_size, *self.config.hidden), len(self.space.scale)
        if actor is None:
            actor = init_layers(key_at(keys, Stream.INIT, 0), (*sizes, actions), last_gain=0.01)
        critic = init_layers(key_at(keys, Stream.INIT, 1), (*sizes, 1), last_gain=0.0)
        log_noise = jnp.zeros(actions)
        moments = init_moments((actor, log_noise)), init_moments(critic)
        return PPOState(actor, log_noise, critic, jnp.zeros(()), *moments, keys, jnp.int32(0))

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
        draw = jax.random.normal(key_at(state.keys, Stream.ACT, step), shape)
        return self._explore(state, observation, draw)

    @jax.jit
    def update(
        self, state: PPOState, rollout: Transition, ended: Array, keep: Array | None = None
    ) -> tuple[PPOState, Metrics]:
        """Learn from arrays of shape (steps, environments, ...) that `state` collected.

        `ended` marks the last step of each episode. Transitions that `keep` does not mark, or
        that are not finite, are left out.
        """
        config, policy = self.config, (state.actor, state.log_noise)
        keep = rollout.finite() if keep is None else rollout.finite() & keep
        observation, next_observation, sample = (
            leaf.reshape(keep.size, -1)
            for leaf in (rollout.observation, rollout.next_observation, rollout.action)
        )
        before = self._log_density(policy, observation, sample)
        value, onward = self.value(state, observation), self.value(state, next_observation)
        surprise = rollout.reward.ravel() + rollout.discount.ravel() * onward - value
        keep &= jnp.isfinite(before + surprise).reshape(keep.shape)
        advantage = _advantages(
            jnp.where(keep, surprise.reshape(keep.shape), 0.0),
            jnp.where(keep & ~ended, config.gae_lambda * rollout.discount, 0.0),
        )
        advantage = jnp.where(keep, advantage, jnp.nan).ravel()
        state = _rescale_critic(state, jnp.sqrt(jnp.nanmean((value + advantage) ** 2)))
        target = (value + advantage) / state.value_scale
        advantage -= jnp.nanmean(advantage)
        advantage /= jnp.sqrt(jnp.nanmean(advantage**2)) + 1e-6 * state.value_scale

        def policy_loss(policy: PyTree, rows: Array) -> tuple[Array, Array]:
            log_ratio = self._log_density(policy, observation[rows], sample[rows]) - before[rows]
            ratio, gain = jnp.exp(log_ratio), advantage[rows]
            clipped = jnp.clip(ratio, 1 - config.clip_ratio, 1 + config.clip_ratio)
            loss = -jnp.minimum(ratio * gain, clipped * gain).mean()
            return loss - config.entropy_bonus * policy[1].sum(), (ratio - 1 - log_ratio).mean()

        def value_loss(critic: Layers, rows: Array) -> tuple[Array, Array]:
            loss = ((tanh_network(critic, observation[rows])[:, 0] - target[rows]) ** 2).mean()
            return loss, loss

        # The two loops share nothing that changes, so XLA runs them on a core each.
        rows = minibatches(key_at(state.keys, Stream.UPDATE, state.updates), keep.ravel(), config)
        share = jnp.maximum(1 - state.updates / self.anneal_over, 0.0)
        (actor, log_noise), actor_moments, kl, actor_skipped = self._fit(
            policy_loss, policy, state.actor_moments, share * config.actor_learning_rate, rows
        )
        critic, critic_moments, error, critic_skipped = self._fit(
            value_loss,
            state.critic,
            state.critic_moments,
            share * config.critic_learning_rate,
            rows,
        )
        state = state._replace(actor=actor, log_noise=log_noise, actor_moments=actor_moments)
        state = state._replace(critic=critic, critic_moments=critic_moments)
        losses = dict(zip(_LOSSES, (kl, error, (actor_skipped + critic_skipped) / 2), strict=True))
        return state._replace(updates=state.updates + 1), losses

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

            shape = (steps, count, len(self.space.scale))
            draws = jax.random.normal(key_at(state.keys, Stream.ACT, state.updates), shape)
            keys = jax.random.split(
                key_at(state.keys, Stream.ENVIRONMENT, state.updates), (steps, 2)
            )
            episodes, (rollout, ended, tally) = jax.lax.scan(step, episodes, (draws, keys))
            state, losses = self.update(state, rollout, ended)
            return state, episodes, jax.tree.map(lambda a, b: a + b.sum(), totals, (tally, losses))

        totals = empty_tally(), dict.fromkeys(_LOSSES, jnp.zeros(()))
        state, episodes, (tally, losses) = jax.lax.fori_loop(
            0, iterations, iteration, (state, episodes, totals)
        )
        return state, episodes, tally.metrics() | {k: v / iterations for k, v in losses.items()}

    def _mean(self, actor: PyTree, observation: Array) -> Array:
        if self.actor is None:
            return self.space.centre + self.space.scale * tanh_network(actor, observation)
        with jax.default_matmul_precision("highest"):
            return self.actor(actor, observation)

    def _explore(self, state: PPOState, observation: Array, draw: Array) -> tuple[Array, Array]:
        mean, size = self._mean(state.actor, observation), self.config.noise * self.space.scale
        noise, limit = jnp.exp(state.log_noise) * draw, self.config.noise_limit
        return self.space.clip(mean + size * jnp.clip(noise, -limit, limit)), mean + size * noise

    def _log_density(self, policy: PyTree, observation: Array, sample: Array) -> Array:
        """Up to a constant."""
        actor, log_noise = policy
        deviation = self.config.noise * self.space.scale * jnp.exp(log_noise)
        draw = (sample - self._mean(actor, observation)) / deviation
        return -0.5 * (draw**2).sum(axis=-1) - log_noise.sum()

    def _fit(
        self, loss: Callable, parameters: PyTree, moments: Moments, rate: Array, rows: Array
    ) -> tuple[PyTree, Moments, Array, Array]:
        """A step for each minibatch. Also the mean of the loss's note, and the share skipped."""

        def step(carry: PyTree, rows: Array) -> tuple[PyTree, tuple[Array, Array]]:
            gradient, note = jax.grad(loss, has_aux=True)(carry[0], rows)
            *carry, skipped = descend(*carry, gradient, rate, self.config.max_gradient_norm)
            return carry, (note, skipped)

        (parameters, moments), (notes, skipped) = jax.lax.scan(step, [parameters, moments], rows)
        return parameters, moments, notes.mean(), skipped.mean()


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


def minibatches(key: Array, keep: Array, config: PPOConfig) -> Array:
    """Row numbers (epochs * minibatches, size), of kept rows only.

    Each run of consecutive rows is dealt round the minibatches from a random start: a stratified
    shuffle that needs no sort. Others are repeated in the place of the rows left out.
    """
    size = min(config.minibatch_size, len(keep))
    count = -(-len(keep) // size)
    starts = jax.random.randint(key, (config.epochs, 1, size + 1), 0, len(keep))
    dealt = count * jnp.arange(size) + (jnp.arange(count)[:, None] + starts[..., 1:]) % count
    rows = (dealt + starts[..., :1]) % jnp.maximum(keep.sum(), 1)
    return jnp.flatnonzero(keep, size=len(keep))[rows].reshape(-1, size)
