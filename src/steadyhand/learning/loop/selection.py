"""A loop's training job: held-out episodes say which checkpoints may replace the PI."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.law import Core, Law
from steadyhand.learning.loop.trainers import Trainer
from steadyhand.learning.policy import Policy, Weights, freeze
from steadyhand.simulation.scoring import Scores, score
from steadyhand.simulation.simulator import Simulator
from steadyhand.simulation.task import Draws, Episodes, Kind, Task
from steadyhand.simulation.workload import workload

HELD_OUT_STREAM = 5
PI, LEARNED, LEARNED_ON_PI_CORE = 0, 1, 2


class Checkpoint(NamedTuple):
    weights: Weights
    cost: np.ndarray
    kind: np.ndarray

    @property
    def rank(self) -> tuple[float]:
        return (float(self.cost),)


class LoopJob:
    def __init__(self, task: Task, policy: Policy, trainer: Trainer) -> None:
        self.task, self.policy, self.trainer = task, policy, trainer
        self.simulator = Simulator.of(task)
        self.held_out = {"steps": held_out(task, "steps"), "load": held_out(task, "load")}
        self.first = trainer.start()
        # The PI goes in the learned law's shapes, so that one compiled function scores both.
        pi = with_core_of(policy.law, freeze(policy, trainer.weights(self.first)))
        self.pi, self.pi_load = self._score(pi, "steps"), self._score(pi, "load")

    def start(self) -> tuple[Any, Checkpoint]:
        weights = jax.tree.map(np.array, self.trainer.weights(self.first))
        return self.first, Checkpoint(weights, np.array(self.pi.mean_cost), np.array(PI))

    def advance(self, learner: Any, chunk: int) -> tuple[Any, Checkpoint | None, dict[str, Any]]:
        learner, metrics = self.trainer.advance(learner, chunk)
        weights = jax.tree.map(np.array, self.trainer.weights(learner))
        law, kind = freeze(self.policy, weights), LEARNED
        load = self._score(law, "load")
        if not _clearly_better(load, self.pi_load):  # only the core meets a load
            law, kind, load = with_core_of(self.policy.law, law), LEARNED_ON_PI_CORE, self.pi_load
        scores = self._score(law, "steps")
        no_more_failures = scores.failed(self.task).sum() <= self.pi.failed(self.task).sum()
        fit = no_more_failures and _clearly_better(scores, self.pi)
        offered = Checkpoint(weights, np.array(scores.mean_cost), np.array(kind)) if fit else None
        row = {
            "steps": (chunk + 1) * self.trainer.chunk_steps,
            "cost": scores.mean_cost,
            "pi_cost": self.pi.mean_cost,
            "load_cost": load.mean_cost,
            "pi_load_cost": self.pi_load.mean_cost,
        }
        return learner, offered, row | metrics

    def law(self, checkpoint: Checkpoint) -> Law:
        if checkpoint.kind == PI:
            return self.policy.law._replace(residual=None)
        law = freeze(self.policy, checkpoint.weights)
        return law if checkpoint.kind == LEARNED else with_core_of(self.policy.law, law)

    def _score(self, law: Law, kind: Kind) -> Scores:
        return score(self.task, self.simulator, law, self.held_out[kind], kind)


def held_out(task: Task, kind: Kind) -> Episodes:
    draws = Draws(0, HELD_OUT_STREAM, 0, workload(task.plant).batch)
    return jax.device_put(task.episodes(draws, kind))


def with_core_of(pi: Law, law: Law) -> Law:
    """`law` with each of its pieces set to the PI's."""
    pieces = zip(pi.core, law.core, strict=True)
    return law._replace(core=Core(*(plain + np.zeros_like(own) for plain, own in pieces)))


def _clearly_better(mine: Scores, theirs: Scores) -> bool:
    """mean(d) > 4 std(d) / sqrt(n), with d the saving in each episode: so not by luck."""
    with np.errstate(all="ignore"):
        gain = theirs.cost.astype(float) - mine.cost
        return bool(gain.mean() > 4 * gain.std() / np.sqrt(len(gain)))
