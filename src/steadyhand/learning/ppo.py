"""Proximal policy optimisation (Schulman et al., 2017), for any actor.

The policy is the actor's output plus Gaussian noise of a learned size. `train` runs whole
iterations on a JAX environment; a host loop calls `act` and `update` itself. An iteration is three
compiled calls (collect, fit the actor, fit the critic), so `train` and `update` are not for `jit`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyhand.errors import InputError
from steadyhand.learning.advantages import generalised_advantages, minibatches
from steadyhand.learning.environment import (
    ActionSpace,
    Environment,
    Episodes,
    EpisodeTotals,
    Rows,
    Transition,
    advance,
)
from steadyhand.learning.networks import Actor, Layers, PyTree, as_pytree, init_layers, tanh_network
from steadyhand.learning.optimiser import Moments, adam_step, init_moments
from steadyhand.learning.precision import single_precision
from steadyhand.learning.randomness import Stream, key_at, streams
from steadyhand.learning.settings import PPOConfig

Metrics = dict[str, Array]
# XLA hands a product over more rows to its thread pool, which costs more than it saves.
_PIECE_ROWS = 256


class PPOState(NamedTuple):
    actor: PyTree
    log_noise: Array  # (a,), the log of the noise's size over its first size
    critic: Layers
    value_scale: Array  # the critic's output is in this unit, so rewards need no scaling
    actor_moments: Moments
    critic_moments: Moments
    keys: Array
    updates: Array


class _Batch(NamedTuple):
    """A rollout, flattened and ready to learn from."""

    observation: Array
    sample: Array
    log_density: Array
    advantage: Array
    target: Array  # in units of the value scale
    minibatches: Array  # row numbers
    rate_share: Array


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

    def update(
        self, state: PPOState, rollout: Transition, ended: Rows, keep: Rows | None = None
    ) -> tuple[PPOState, Metrics]:
        """Learn from arrays of shape (steps, environments, ...) that `state` collected.

        `ended` marks the last step of each episode. Transitions that `keep` does not mark, or
        that are not finite, are left out.
        """
        return self._learn(*self._prepare(state, rollout, ended, keep))

    def train(
        self, state: PPOState, environment: Environment, episodes: Episodes, iterations: int
    ) -> tuple[PPOState, Episodes, Metrics]:
        """`iterations` rollouts and updates. How a run is cut into calls changes nothing."""
        if iterations < 1:
            raise InputError(f"PPO needs at least one iteration, not {iterations}.")
        history = []
        for _ in range(iterations):
            state, batch, episodes, tally = self._collect(state, environment, episodes)
            state, losses = self._learn(state, batch)
            history.append((tally, losses))
        tally, losses = jax.tree.map(lambda *values: np.sum(values), *jax.device_get(history))
        return state, episodes, tally.metrics() | {k: v / iterations for k, v in losses.items()}

    @jax.jit
    def _collect(
        self, state: PPOState, environment: Environment, episodes: Episodes
    ) -> tuple[PPOState, _Batch, Episodes, EpisodeTotals]:
        def step(episodes: Episodes, random: tuple[Array, Array]) -> tuple[Episodes, PyTree]:
            action, sample = self._explore(state, episodes.observation, random[0])
            episodes, transition, ended, tally = advance(
                environment, episodes, action, random[1], self.config.discount
            )
            return episodes, (transition._replace(action=sample), ended, tally)

        shape = (self.config.rollout_steps, len(episodes.score), len(self.space.scale))
        draws = jax.random.normal(key_at(state.keys, Stream.ACT, state.updates), shape)
        keys = jax.random.split(
            key_at(state.keys, Stream.ENVIRONMENT, state.updates), (shape[0], 2)
        )
        episodes, (rollout, ended, tally) = jax.lax.scan(step, episodes, (draws, keys))
        state, batch = self._prepare(state, rollout, ended, None)
        return state, batch, episodes, jax.tree.map(jnp.sum, tally)

    @jax.jit
    def _prepare(
        self, state: PPOState, rollout: Transition, ended: Array, keep: Array | None
    ) -> tuple[PPOState, _Batch]:
        observation, next_observation, sample = (
            leaf.reshape(ended.size, -1)
            for leaf in (rollout.observation, rollout.next_observation, rollout.action)
        )
        log_density = self._log_density((state.actor, state.log_noise), observation, sample)
        value, next_value = self.value(state, observation), self.value(state, next_observation)
        td_error = rollout.reward.ravel() + rollout.discount.ravel() * next_value - value
        sound = rollout.finite() & jnp.isfinite(log_density + td_error).reshape(ended.shape)
        keep = sound if keep is None else sound & keep
        decay = jnp.where(ended, 0.0, self.config.gae_lambda * rollout.discount)
        advantage = generalised_advantages(td_error.reshape(ended.shape), decay, keep).ravel()
        state = _rescale_critic(state, jnp.sqrt(jnp.nanmean((value + advantage) ** 2)))
        target = (value + advantage) / state.value_scale
        advantage -= jnp.nanmean(advantage)
        advantage /= jnp.sqrt(jnp.nanmean(advantage**2)) + 1e-6 * state.value_scale
        key = key_at(state.keys, Stream.UPDATE, state.updates)
        rows = minibatches(key, keep.ravel(), self.config.minibatch_size, self.config.epochs)
        share = jnp.maximum(1 - state.updates / self.anneal_over, 0.0)
        batch = _Batch(observation, sample, log_density, advantage, target, rows, share)
        return state._replace(updates=state.updates + 1), batch

    def _learn(self, state: PPOState, batch: _Batch) -> tuple[PPOState, Metrics]:
        # JAX runs one thread's calls in order, so a second core needs a second thread.
        with ThreadPoolExecutor(1) as pool:
            fitted = pool.submit(single_precision()(self._fit_critic), state, batch)
            (actor, log_noise), actor_moments, kl, skipped = self._fit_actor(state, batch)
            critic, critic_moments, error, critic_skipped = fitted.result()
        state = state._replace(actor=actor, log_noise=log_noise, actor_moments=actor_moments)
        state = state._replace(critic=critic, critic_moments=critic_moments)
        losses = {"kl": kl, "value_loss": error}
        return state, losses | {"skipped": skipped, "critic_skipped": critic_skipped}

    @jax.jit
    def _fit_actor(self, state: PPOState, batch: _Batch) -> tuple[PyTree, Moments, Array, Array]:
        """Maximise mean min(p A, clip(p, 1 ± clip_ratio) A), with p = pi(a) / pi_old(a)."""
        config = self.config

        def loss(policy: PyTree, rows: Array) -> tuple[Array, Array]:
            log_density = self._log_density(policy, batch.observation[rows], batch.sample[rows])
            log_ratio = log_density - batch.log_density[rows]
            ratio, advantage = jnp.exp(log_ratio), batch.advantage[rows]
            clipped = jnp.clip(ratio, 1 - config.clip_ratio, 1 + config.clip_ratio)
            gain = jnp.minimum(ratio * advantage, clipped * advantage).mean()
            return -gain - config.entropy_bonus * policy[1].sum(), (ratio - 1 - log_ratio).mean()

        policy = state.actor, state.log_noise
        return self._fit(loss, policy, state.actor_moments, config.actor_learning_rate, batch)

    @jax.jit
    def _fit_critic(self, state: PPOState, batch: _Batch) -> tuple[Layers, Moments, Array, Array]:
        def loss(critic: Layers, rows: Array) -> tuple[Array, Array]:
            value = tanh_network(critic, batch.observation[rows])[:, 0]
            error = ((value - batch.target[rows]) ** 2).mean()
            return error, error

        rate = self.config.critic_learning_rate
        return self._fit(loss, state.critic, state.critic_moments, rate, batch)

    def _fit(
        self, loss: Callable, parameters: PyTree, moments: Moments, rate: float, batch: _Batch
    ) -> tuple[PyTree, Moments, Array, Array]:
        """A step for each minibatch. Also the mean of the loss's metric, and the share skipped."""
        gradients = jax.vmap(jax.grad(loss, has_aux=True), in_axes=(None, 0))

        def step(carry: tuple[PyTree, Moments], rows: Array) -> tuple[PyTree, PyTree]:
            pieces = rows.reshape(-1, _PIECE_ROWS) if len(rows) % _PIECE_ROWS == 0 else rows[None]
            gradient, metric = jax.tree.map(lambda x: x.mean(axis=0), gradients(carry[0], pieces))
            parameters, moments, skipped = adam_step(
                *carry, gradient, rate * batch.rate_share, self.config.max_gradient_norm
            )
            return (parameters, moments), (metric, skipped)

        carry, (metrics, skipped) = jax.lax.scan(step, (parameters, moments), batch.minibatches)
        return *carry, metrics.mean(), skipped.mean()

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
        """log pi(a) = -|(a - mean) / sigma|^2 / 2 - sum(log sigma), up to a constant."""
        actor, log_noise = policy
        deviation = self.config.noise * self.space.scale * jnp.exp(log_noise)
        draw = (sample - self._mean(actor, observation)) / deviation
        return -0.5 * (draw**2).sum(axis=-1) - log_noise.sum()


def _rescale_critic(state: PPOState, size: Array) -> PPOState:
    """Make the critic's unit follow the size of the returns, without changing any value."""
    scale = jnp.maximum(jnp.where(jnp.isfinite(size), size, 0.0), 0.9 * state.value_scale + 1e-12)
    last = jax.tree.map(lambda leaf: leaf * (state.value_scale / scale), state.critic[-1])
    return state._replace(critic=(*state.critic[:-1], last), value_scale=scale)
