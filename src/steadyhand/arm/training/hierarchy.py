"""What a planner needs beyond plain TD3 or PPO: a reward for novelty, and noise that persists.

The distance to the goal misleads wherever the way leads away from it. So beside the planner, which
learns from the task's reward alone, a scout learns from novelty alone. Both learn from all the
data; the scout only gathers it, and is not saved with the controller.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyhand.arm.control.levels import Layers, planner_features, planner_network
from steadyhand.experiments.hiro.relabelling import Tracked, relabel
from steadyhand.learning.environment import Transition
from steadyhand.learning.replay import Replay
from steadyhand.learning.td3 import TD3, TD3State

Agents = tuple[TD3State, TD3State]  # the planner and the scout, without buffers
SCOUT_DISCOUNT = 0.95
CELLS = 2**16  # states are counted in a hash table of this size
_MIX = np.random.RandomState(0).randint(1, 2**31, 128)  # this generator's stream is frozen


class Trace(NamedTuple):
    """Kept with each of the planner's transitions."""

    cell: Any  # of the next observation
    tracked: Tracked | None  # for HIRO's relabelling


class Wander(NamedTuple):
    """Random actions that are held for a while, since independent noise goes nowhere."""

    action: np.ndarray
    left: np.ndarray  # planner steps

    def renew(self, random: np.random.Generator, chance: float, mean_hold: float) -> Wander:
        """Each row that is not holding an action starts to with probability `chance`."""
        left = np.maximum(self.left - 1, 0)
        begins = (left == 0) & (random.random(len(left)) < chance)
        fresh = random.normal(size=self.action.shape)
        fresh /= np.linalg.norm(fresh, axis=1, keepdims=True)
        hold = random.geometric(1 / mean_hold, len(left))
        return Wander(np.where(begins[:, None], fresh, self.action), np.where(begins, hold, left))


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
    tracker: Layers,
) -> Agents:
    """`count` updates of each agent. They share each batch, which costs as much as an update."""

    def once(_: int, agents: Agents) -> Agents:
        planner, scout = agents
        batch, noise = td3.draw(planner, replay, partial(_for_planner, frequencies, tracker))
        planner = td3.fit(planner, batch, noise)[0]
        scout = td3.fit(scout, _for_scout(visits, batch), noise)[0]
        return planner, scout

    return jax.lax.fori_loop(0, td3.due(replay, count), once, agents)


def _for_planner(frequencies: Array, tracker: Layers, batch: Transition, key: Array) -> Transition:
    """A stored batch as the planner learns from it today."""
    if batch.extra.tracked is not None:
        batch = batch._replace(action=relabel(tracker, batch.action, batch.extra.tracked, key))
    return batch._replace(
        observation=planner_features(jnp, frequencies, batch.observation),
        next_observation=planner_features(jnp, frequencies, batch.next_observation),
    )


def _for_scout(visits: Array, batch: Transition) -> Transition:
    """The reward is today's novelty, less 1 so that an action never tried looks best.

    The goal ends an episode but is no prize for the scout, so there too its value goes on.
    """
    return batch._replace(
        reward=novelty(visits, batch.extra.cell) - 1,
        discount=jnp.full_like(batch.discount, SCOUT_DISCOUNT),
    )
