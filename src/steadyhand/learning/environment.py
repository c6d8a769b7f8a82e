"""What the learners ask of a batch of environments, and the auto-reset around it."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from steadyhand.errors import InputError
from steadyhand.learning.networks import PyTree
from steadyhand.learning.randomness import fast_key

Rows = Any  # a NumPy or a JAX array, with the batch on its leading axes


class Step(NamedTuple):
    state: PyTree
    observation: Array  # (count, o); at an episode's end, its final observation
    reward: Array  # (count,)
    terminated: Array  # (count,), nothing follows: the value is zero
    truncated: Array  # (count,), a time limit: the value goes on


class Environment(Protocol):
    """A pytree (an `equinox.Module`, say), so its arrays are arguments of the compiled code.

    Every leaf of its state has the batch as its first axis. It never resets itself, and keeps
    no key: each call is given a new one.
    """

    def reset(self, key: Array, count: int) -> tuple[PyTree, Array]:
        """The state and observation of `count` new episodes."""

    def step(self, state: PyTree, action: Array, key: Array) -> Step: ...


class Transition(NamedTuple):
    observation: Rows
    action: Rows
    reward: Rows
    next_observation: Rows  # of the same episode, also at its end
    discount: Rows  # on the next value: 0 if terminated, else gamma, or gamma^n after n steps
    extra: PyTree = ()  # anything more to keep in a replay buffer

    def finite(self) -> Array:
        """For each transition, whether all of its numbers are finite."""
        batch = jnp.shape(self.reward)
        columns = [jnp.reshape(leaf, (*batch, -1)) for leaf in jax.tree.leaves(self)]
        return jnp.isfinite(jnp.concatenate(columns, axis=-1)).all(axis=-1)


class ActionSpace(NamedTuple):
    """Each (a,). Noise settings are in units of `scale`. A missing bound is infinite."""

    centre: Array
    scale: Array
    low: Array
    high: Array

    def clip(self, action: Array) -> Array:
        return jnp.clip(action, self.low, self.high)


def action_space(
    low: ArrayLike = -np.inf, high: ArrayLike = np.inf, scale: ArrayLike | None = None
) -> ActionSpace:
    """`scale` defaults to half the range, and to 1 where a bound is missing."""
    given = np.atleast_1d(low, high, 1.0 if scale is None else scale)
    low, high, size = np.broadcast_arrays(*given)
    if low.ndim != 1 or not np.all(low < high):
        raise InputError(f"Action bounds must be vectors with low < high, not {low} and {high}.")
    if not np.all((size > 0) & np.isfinite(size)):
        raise InputError(f"The action scale must be positive and finite, not {size}.")
    bounded = np.isfinite(low) & np.isfinite(high)
    lower, upper = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    size = (upper - lower) / 2 if scale is None else size
    fields = (upper + lower) / 2, size, low, high
    return ActionSpace(*(jax.device_put(np.float32(field)) for field in fields))


class Episodes(NamedTuple):
    """The episodes in progress."""

    state: PyTree
    observation: Array
    score: Array  # (count,), the sum of rewards so far


class EpisodeTotals(NamedTuple):
    """Totals over the episodes that ended."""

    episodes: Array
    score: Array  # the sum over those that stayed finite
    diverged: Array  # how many were ended by a NaN or an infinity

    def metrics(self) -> dict[str, Array]:
        """`episode_return` is NaN if no episode ended."""
        with np.errstate(invalid="ignore"):
            mean = self.score / (self.episodes - self.diverged)
        return {"episodes": self.episodes, "episode_return": mean, "diverged": self.diverged}


@jax.jit(static_argnames="count")
def start_episodes(environment: Environment, key: Array, count: int) -> Episodes:
    state, observation = environment.reset(fast_key(key), count)
    # Weak types would change after one step, and so compile the training loop twice.
    state, observation = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), (state, observation))
    return Episodes(state, observation, jnp.zeros(count))


def advance(
    environment: Environment, episodes: Episodes, action: Array, keys: Array, discount: float
) -> tuple[Episodes, Transition, Array, EpisodeTotals]:
    """Step, then restart the episodes that ended, and only those. `keys` are two keys."""
    with jax.default_matmul_precision("highest"):
        step = environment.step(episodes.state, action, keys[0])
    discounts = jnp.where(step.terminated, 0.0, discount)
    transition = Transition(episodes.observation, action, step.reward, step.observation, discounts)
    diverged = ~transition.finite()
    ended = step.terminated | step.truncated | diverged
    going = Episodes(step.state, step.observation, episodes.score + step.reward)

    def restart() -> tuple[Episodes, EpisodeTotals]:
        fresh = start_episodes(environment, keys[1], len(action))
        score = jnp.where(ended & ~diverged, going.score, 0.0).sum()
        return select(ended, fresh, going), EpisodeTotals(ended.sum(), score, diverged.sum())

    episodes, tally = jax.lax.cond(ended.any(), restart, lambda: (going, no_episodes()))
    return episodes, transition, ended, tally


def no_episodes() -> EpisodeTotals:
    return EpisodeTotals(jnp.zeros((), int), jnp.zeros(()), jnp.zeros((), int))


def select(mask: Array, chosen: PyTree, other: PyTree) -> PyTree:
    """`where` over two pytrees, with `mask` on the leading axes of every leaf."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(mask, range(mask.ndim, a.ndim)), a, b), chosen, other
    )
