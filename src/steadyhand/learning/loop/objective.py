"""What every learner minimises on a loop: each episode's cost over the core's on that episode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller.funnels import Chain
from steadyhand.controller.law import Array, Law, Namespace
from steadyhand.controller.residual import Residual
from steadyhand.learning.policy import Policy, Weights, law_with
from steadyhand.simulation.cost import StepCost, first_span, widened
from steadyhand.simulation.episodes import Draws, Episodes
from steadyhand.simulation.scenarios import SET_POINTS, STEP, STEPS
from steadyhand.simulation.scoring import Scorer, negligible
from steadyhand.simulation.simulator import Simulator, simulate
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

POOL_STREAM, GAIN_STREAM = 2, 4
TWICE = (SET_POINTS, STEP)  # these kinds have a double share of training
AIM = 0.85  # of each limit, so that held-out episodes keep to it too
OVERSHOOT_UNIT, SLIGHT = 0.05, 0.002  # of a step
STEEPEST = 60.0  # of an episode's loss against one action
Tree = TypeVar("Tree")


class Pool(NamedTuple):
    """The episodes of training, with the core's figures on each."""

    episodes: Episodes
    kind: Array  # (episodes, kinds): 1 / the kind's share of the pool, in its own column
    gain: Array  # (episodes, inputs), on the learned part
    objective: Array
    travel: Array
    overshoot: Array
    negligible: Array  # (episodes, 2): see `scoring.negligible`


def draw_pool(task: Task, core: Law, seed: int, kinds: Sequence[str]) -> Pool:
    sizes, scorer = workload(task), Scorer(task, core)
    slots = [*kinds, *(kind for kind in TWICE if kind in kinds)]
    each = sizes.pool // len(slots)
    counts = np.append([each] * (len(slots) - 1), sizes.pool - each * (len(slots) - 1))
    episodes = joined(
        [
            task.episodes(Draws(seed, POOL_STREAM, index * each, count), kind)
            for index, (kind, count) in enumerate(zip(slots, counts.tolist(), strict=True))
        ]
    )
    parts = (slice(first, first + sizes.batch) for first in range(0, sizes.pool, sizes.batch))
    scores = joined([scorer(core, taken(episodes, part)) for part in parts])
    kind = np.repeat(np.array(slots)[:, None] == np.array(task.kinds), counts, axis=0)
    margin, draws = task.plant.cost.gain_margin, Draws(seed, GAIN_STREAM, 0, sizes.pool)
    return jax.device_put(
        Pool(
            episodes,
            kind / np.maximum(kind.mean(axis=0), 1e-9),
            draws.log_uniform(1 / margin, margin, len(task.plant.inputs)),
            scores.objective,
            scores.travel,
            scores.overshoot,
            np.column_stack(negligible(task, episodes.size)),
        )
    )


def joined(batches: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def taken(batch: Tree, which: Array) -> Tree:
    return jax.tree.map(lambda table: table[which], batch)


class _Tamed(Residual):
    """If the network's feedback rings in one episode, that gradient must not drown the rest."""

    def action(self, xp: Namespace, features: Array) -> Array:
        return _with_clipped_gradient(super().action(xp, features))


class _Decided(Chain):
    """Which funnel is taken, and how far a command is scaled back, jump too much to be followed."""

    def decided(self, value: Array) -> Array:
        return jax.lax.stop_gradient(value)


@jax.custom_gradient
def _with_clipped_gradient(action: Array) -> tuple[Array, Callable[[Array], Array]]:
    most = STEEPEST / len(action)
    return action, lambda gradient: gradient.clip(-most, most)


class Loss(eqx.Module):
    """The mean of q + 2 max(q - 1, 0) + 4 max(q - 1.2, 0), with q the cost over the core's.

    A step that overshoots by a tenth more than is allowed pays for the rest as well.
    The constraints are each kind's mean travel and overshoot, beyond what the limits allow.
    `tightening` lowers both, and raises the penalty on an episode that is worse than the core's.
    """

    simulator: Simulator
    cost: StepCost
    policy: Policy
    pool: Pool
    limits: Array  # on travel and on overshoot
    stepped: Array  # (kinds,): whether each has an overshoot
    tightening: Array
    steps: int = eqx.field(static=True)

    @classmethod
    def of(cls, task: Task, policy: Policy, pool: Pool) -> Loss:
        limits = np.array([task.plant.cost.travel_limit, task.plant.cost.overshoot_limit])
        cost, stepped = StepCost.of(task, policy.law), np.isin(task.kinds, STEPS)
        simulator, tightening = Simulator.of(task), np.array(0.0)
        return cls(simulator, cost, policy, pool, limits, stepped, tightening, task.length())

    def __call__(self, weights: Weights, chosen: Array) -> tuple[Array, Array]:
        law, batch, simulator = (
            law_with(jnp, self.policy, weights),
            taken(self.pool, chosen),
            self.simulator,
        )
        if law.residual is not None:
            law = law._replace(
                residual=_Tamed(*law.residual._replace(cap=law.residual.cap * batch.gain))
            )
        law = law._replace(chain=law.chain and _Decided(*law.chain))
        sample = simulate(simulator, law, batch.episodes, self.steps)
        first = first_span(simulator, sample.output[0])
        reference = jax.lax.stop_gradient(sample.reference)
        spans = jax.lax.scan(lambda span, r: (widened(span, r),) * 2, first, reference)[1]
        last = jnp.concatenate([batch.episodes.command[None], sample.command[:-1]])
        terms = self.cost(simulator, batch.episodes, sample, spans.swapaxes(0, 1), last)
        ratio = (terms.cost.sum(0) * simulator.dt + batch.negligible[:, 0]) / batch.objective
        travel = (terms.travel.sum(0) + batch.negligible[:, 1]) / batch.travel
        travel = travel / jnp.maximum(AIM * self.limits[0], 1) - 1
        allowed = AIM * self.limits[1] * batch.overshoot + SLIGHT
        overshoot = (terms.overshoot.max(0) - allowed) / OVERSHOOT_UNIT
        worse = 2 * jax.nn.relu(ratio - 1) + 4 * jax.nn.relu(ratio - 1.2)
        value = ratio + (1 + 15 * self.tightening) * worse
        value += (
            jax.nn.relu(overshoot - 2) * OVERSHOOT_UNIT * ((batch.kind > 0) & self.stepped).any(1)
        )
        travel, overshoot = travel + self.tightening, overshoot + self.tightening
        excess = travel[:, None] * batch.kind, overshoot[:, None] * batch.kind * self.stepped
        return value.mean(), jnp.concatenate(excess, axis=1).mean(axis=0)
