"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018), for any actor.

`train` runs whole steps on a JAX environment; a host loop calls `act`, `add` and `update` itself.
`add` and `train` reuse `state.replay` in place, so the buffer of the state passed in is gone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from steadyhand.learning import replay as buffer
from steadyhand.learning.environment import (
    ActionSpace,
    Environment,
    Episodes,
    Rows,
    Transition,
    advance,
    no_episodes,
)
from steadyhand.learning.networks import (
    Actor,
    Layers,
    PyTree,
    as_pytree,
    init_layers,
    relu_network,
)
from steadyhand.learning.optimiser import Moments, adam_step, init_moments
from steadyhand.learning.randomness import Stream, key_at, streams
from steadyhand.learning.replay import Replay
from steadyhand.learning.settings import TD3Config

Metrics = dict[str, Array]
Relabel = Callable[[Transition, Array], Transition]  # (a sampled batch, a key) -> the batch to use
_LOSSES = ("critic_loss", "value", "skipped")


class TD3State(NamedTuple):
    actor: PyTree
    critics: tuple[Layers, Layers]
    target_actor: PyTree
    target_critics: tuple[Layers, Layers]
    actor_moments: Moments
    critic_moments: Moments
    keys: Array
    updates: Array
    steps: Array  # taken by `train`, each of the whole batch of environments
    replay: Replay


@jax.tree_util.register_dataclass
@dataclass
class TD3:
    config: TD3Config = field(metadata={"static": True})
    space: ActionSpace
    actor: Actor | None = None  # if left out, a ReLU network, squashed where there are bounds

    def __post_init__(self) -> None:
        self.actor = self.actor and as_pytree(self.actor)

    @jax.jit(static_argnames="observation_size")
    def init(
        self, key: Array, observation_size: int, actor: PyTree = None, extra: PyTree = ()
    ) -> TD3State:
        """`actor` holds the first parameters; `extra` is an example of one `Transition.extra`."""
        keys = streams(key)
        first = jax.random.split(key_at(keys, Stream.INIT, 0), 3)
        hidden, actions = self.config.hidden, len(self.space.scale)
        if actor is None:
            actor = init_layers(first[0], (observation_size, *hidden, actions), last_gain=0.1)
        sizes = (observation_size + actions, *hidden, 1)
        critics = init_layers(first[1], sizes, 0.1), init_layers(first[2], sizes, 0.1)
        observation, number, zero = jnp.zeros(observation_size), jnp.zeros(()), jnp.int32(0)
        example = Transition(observation, jnp.zeros(actions), number, observation, number, extra)
        replay = buffer.empty(example, self.config.buffer_size)
        moments = init_moments(actor), init_moments(critics)
        return TD3State(actor, critics, actor, critics, *moments, keys, zero, zero, replay)

    @jax.jit
    def policy(self, actor: PyTree, observation: Array) -> Array:
        """The action without exploration."""
        if self.actor is None:
            action = relu_network(actor, observation)
            action = jnp.where(self.space.high - self.space.low < jnp.inf, jnp.tanh(action), action)
            return self.space.clip(self.space.centre + self.space.scale * action)
        with jax.default_matmul_precision("highest"):
            return self.space.clip(self.actor(actor, observation))

    @jax.jit
    def value(self, state: TD3State, observation: Array, action: Array) -> Array:
        return jnp.minimum(*self._values(state.critics, observation, action))

    @jax.jit
    def act(self, state: TD3State, observation: Array, step: int | Array) -> Array:
        """An exploring action. The noise is a function of `step`, which must not repeat."""
        config, space = self.config, self.space
        action = self.policy(state.actor, observation)
        draw = jax.random.normal(key_at(state.keys, Stream.ACT, step), action.shape)
        action = self._add_noise(action, draw, config.noise, config.noise_limit)
        if config.random_warmup:
            uniform = space.clip(space.centre + space.scale * jax.lax.erf(draw / math.sqrt(2)))
            action = jnp.where(state.replay.size < config.warmup, uniform, action)
        return action

    def add(self, state: TD3State, batch: Transition, keep: Rows | None = None) -> TD3State:
        """Store the transitions that `keep` marks and that are finite."""
        return state._replace(replay=buffer.add(state.replay, batch, keep))

    def update(
        self, state: TD3State, count: int = 1, relabel: Relabel | None = None
    ) -> tuple[TD3State, Metrics]:
        """`count` updates, or none while the buffer holds fewer than `warmup` transitions."""
        learned, metrics = self._update(state, count, relabel and as_pytree(relabel))
        return learned._replace(replay=state.replay), metrics

    def train(
        self, state: TD3State, environment: Environment, episodes: Episodes, iterations: int
    ) -> tuple[TD3State, Episodes, Metrics]:
        """`iterations` steps and their updates. How a run is cut into calls changes nothing."""
        return self._train(_without_replay(state), state.replay, environment, episodes, iterations)

    def due(self, replay: Replay, count: int) -> Array:
        return jnp.where(replay.size >= self.config.warmup, count, 0)

    def draw(
        self, state: TD3State, replay: Replay, relabel: Relabel | None
    ) -> tuple[Transition, Array]:
        """The batch for the next update, and the noise for its targets."""
        keys = jax.random.split(key_at(state.keys, Stream.UPDATE, state.updates), 3)
        batch = buffer.sample(replay, keys[0], self.config.batch_size)
        if relabel is not None:
            batch = relabel(batch, keys[1])
        return batch, jax.random.normal(keys[2], batch.action.shape)

    def fit(self, state: TD3State, batch: Transition, noise: Array) -> tuple[TD3State, Metrics]:
        """One update, for use inside a compiled function."""
        state, losses = self._fit_critics(state, batch, noise)
        state = state._replace(updates=state.updates + 1)
        delayed = state.updates % self.config.policy_delay == 0
        improved = jax.lax.cond(
            delayed, lambda: self._improve_actor(state, batch.observation), lambda: state
        )
        return improved, losses

    @jax.jit
    def _update(
        self, state: TD3State, count: int, relabel: Relabel | None
    ) -> tuple[TD3State, Metrics]:
        learned, totals = self._learn(
            _without_replay(state), state.replay, count, relabel, _no_losses()
        )
        return learned, _means(totals, learned.updates - state.updates)

    @jax.jit(donate_argnames="replay")
    def _train(
        self,
        start: TD3State,
        replay: Replay,
        environment: Environment,
        episodes: Episodes,
        iterations: int,
    ) -> tuple[TD3State, Episodes, Metrics]:
        config = self.config

        def iteration(index: int, carry: PyTree) -> PyTree:
            state, replay, episodes, tally, totals = carry
            action = self.act(state._replace(replay=replay), episodes.observation, state.steps)
            keys = jax.random.split(key_at(state.keys, Stream.ENVIRONMENT, state.steps))
            episodes, transition, _, ends = advance(
                environment, episodes, action, keys, config.discount
            )
            replay = buffer.add(replay, transition)
            state, totals = self._learn(state, replay, config.updates_per_step, None, totals)
            tally = jax.tree.map(jnp.add, tally, ends)
            return state._replace(steps=state.steps + 1), replay, episodes, tally, totals

        state, replay, episodes, tally, totals = jax.lax.fori_loop(
            0, iterations, iteration, (start, replay, episodes, no_episodes(), _no_losses())
        )
        metrics = tally.metrics() | _means(totals, state.updates - start.updates)
        return state._replace(replay=replay), episodes, metrics

    def _learn(
        self, state: TD3State, replay: Replay, count: int, relabel: Relabel | None, totals: Metrics
    ) -> tuple[TD3State, Metrics]:
        def once(_: int, carry: tuple[TD3State, Metrics]) -> tuple[TD3State, Metrics]:
            state, totals = carry
            state, losses = self.fit(state, *self.draw(state, replay, relabel))
            return state, jax.tree.map(jnp.add, totals, losses)

        return jax.lax.fori_loop(0, self.due(replay, count), once, (state, totals))

    def _fit_critics(
        self, state: TD3State, batch: Transition, noise: Array
    ) -> tuple[TD3State, Metrics]:
        """Fit Q1 and Q2 to r + gamma min(Q1', Q2')(s+, actor'(s+) + noise), of the targets."""
        config = self.config
        action = self.policy(state.target_actor, batch.next_observation)
        action = self._add_noise(action, noise, config.target_noise, config.target_noise_limit)
        next_value = self._values(state.target_critics, batch.next_observation, action)
        target = batch.reward + batch.discount * jnp.minimum(*next_value)

        def loss(critics: tuple[Layers, Layers]) -> Array:
            first, second = self._values(critics, batch.observation, batch.action)
            return ((first - target) ** 2 + (second - target) ** 2).mean()

        cost, gradient = jax.value_and_grad(loss)(state.critics)
        critics, moments, skipped = adam_step(
            state.critics, state.critic_moments, gradient, config.critic_learning_rate, math.inf
        )
        losses = dict(zip(_LOSSES, (cost, target.mean(), skipped), strict=True))
        return state._replace(critics=critics, critic_moments=moments), losses

    def _improve_actor(self, state: TD3State, observation: Array) -> TD3State:
        """The delayed step: the actor climbs the first critic, and the targets follow."""
        config = self.config

        def loss(actor: PyTree) -> Array:
            action = self.policy(actor, observation)
            return -self._values(state.critics[:1], observation, action)[0].mean()

        rate = jnp.where(state.updates > config.critic_warmup, config.actor_learning_rate, 0.0)
        actor, moments, _ = adam_step(
            state.actor, state.actor_moments, jax.grad(loss)(state.actor), rate, math.inf
        )
        target_actor, target_critics = optax.incremental_update(
            (actor, state.critics), (state.target_actor, state.target_critics), config.target_rate
        )
        return state._replace(
            actor=actor,
            actor_moments=moments,
            target_actor=target_actor,
            target_critics=target_critics,
        )

    def _values(self, critics: Sequence[Layers], observation: Array, action: Array) -> list[Array]:
        action = (action - self.space.centre) / self.space.scale
        inputs = jnp.concatenate([observation, action], axis=-1)
        return [relu_network(critic, inputs)[..., 0] for critic in critics]

    def _add_noise(self, action: Array, draw: Array, size: float, limit: float) -> Array:
        return self.space.clip(action + size * self.space.scale * jnp.clip(draw, -limit, limit))


def _without_replay(state: TD3State) -> TD3State:
    """The state without its buffer, which a loop or a compiled call might copy."""
    return state._replace(replay=None)  # type: ignore[arg-type]


def _no_losses() -> Metrics:
    return dict.fromkeys(_LOSSES, jnp.zeros(()))


def _means(totals: Metrics, updates: Array) -> Metrics:
    return {name: total / jnp.maximum(updates, 1) for name, total in totals.items()}
