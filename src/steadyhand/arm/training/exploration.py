"""What a planner needs beyond plain TD3 or PPO: a reward for novelty, and noise that persists.

The distance to the goal misleads wherever the way leads away from it. So beside the planner, which
learns from the task's reward alone, an exploration policy learns from novelty alone. Both learn
from all the data; the exploration policy only gathers it, and is not saved with the controller.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyhand.arm.control.levels import planner_features, planner_network
from steadyhand.controller.network import Layers
from steadyhand.learning.environment import Transition
from steadyhand.learning.replay import Replay
from steadyhand.learning.td3 import TD3, TD3State

Agents = tuple[TD3State, TD3State]  # the planner and the exploration policy, without buffers
EXPLORATION_DISCOUNT = 0.95
CELLS = 2**16  # states are counted in a hash table of this size
_MIX = np.random.RandomState(0).randint(1, 2**31, 128)  # this generator's stream is frozen


class Tracked(NamedTuple):
    """The low level's steps under one subgoal."""

    inputs: Any  # (steps + 1, o)
    commands: Any  # (steps, a)


# (today's low level, stored subgoals, how they were tracked, a key) -> the subgoals to learn from
Relabel = Callable[[Layers, Array, Tracked, Array], Array]


class Extras(NamedTuple):
    """Kept with each of the planner's transitions."""

    cell: Any  # of the next observation
    tracked: Tracked | None  # for a method that relabels


class HeldAction(NamedTuple):
    """Random actions that are held for a while, since independent noise goes nowhere."""

    action: np.ndarray
    left: np.ndarray  # planner steps

    def renew(self, random: np.random.Generator, chance: float, mean_hold: float) -> HeldAction:
        """Each row that is not holding an action starts to with probability `chance`."""
        left = np.maximum(self.left - 1, 0)
        begins = (left == 0) & (random.random(len(left)) < chance)
        fresh = random.normal(size=self.action.shape)
        fresh /= np.linalg.norm(fresh, axis=1, keepdims=True)
        hold = random.geometric(1 / mean_hold, len(left))
        return HeldAction(
            np.where(begins[:, None], fresh, self.action), np.where(begins, hold, left)
        )


def cell_of(observation: np.ndarray, size: float) -> np.ndarray:
    """Which cell of a grid each row lies in. Zero is in the middle of a cell."""
    index = np.rint(np.nan_to_num(observation) / size).astype(np.int64)
    return (index @ _MIX[: index.shape[-1]] % 2_147_483_647 % CELLS).astype(np.int32)


def novelty(visits: Any, cell: Any) -> Any:
    """1 for a cell seen once, falling as the root of its count. For NumPy and JAX."""
    return visits[cell].clip(1) ** -0.5


def planner_actor(layers: Layers, features: Array) -> Array:
    return planner_network(jnp, layers, features)


@jax.jit
def learn_together(
    td3: TD3,
    agents: Agents,
    replay: Replay,
    count: int,
    visits: Array,
    frequencies: Array,
    relabel: Callable[[Array, Tracked, Array], Array] | None,
) -> Agents:
    """`count` updates of each agent. They share each batch, which costs as much as an update."""

    def once(_: int, agents: Agents) -> Agents:
        planner, explorer = agents
        batch, noise = td3.draw(planner, replay, partial(_for_planner, frequencies, relabel))
        planner = td3.fit(planner, batch, noise)[0]
        explorer = td3.fit(explorer, _for_explorer(visits, batch), noise)[0]
        return planner, explorer

    return jax.lax.fori_loop(0, td3.due(replay, count), once, agents)


def _for_planner(
    frequencies: Array, relabel: Callable | None, batch: Transition, key: Array
) -> Transition:
    """A stored batch as the planner learns from it today."""
    if relabel is not None:
        batch = batch._replace(action=relabel(batch.action, batch.extra.tracked, key))
    return batch._replace(
        observation=planner_features(jnp, frequencies, batch.observation),
        next_observation=planner_features(jnp, frequencies, batch.next_observation),
    )


def _for_explorer(visits: Array, batch: Transition) -> Transition:
    """The reward is today's novelty, less 1 so that an action never tried looks best.

    The goal ends an episode but is no prize for exploration, so there too its value goes on.
    """
    return batch._replace(
        reward=novelty(visits, batch.extra.cell) - 1,
        discount=jnp.full_like(batch.discount, EXPLORATION_DISCOUNT),
    )
