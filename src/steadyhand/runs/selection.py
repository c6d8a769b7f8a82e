"""A training job that keeps its best checkpoint on held-out episodes. The first is the PI."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.law import Core, Law
from steadyhand.design.analysis.blocks import is_large
from steadyhand.learning.policy import Policy, Weights, freeze
from steadyhand.runs.folder import Row
from steadyhand.runs.trainers import Trainer
from steadyhand.simulation.scoring import Scores, score
from steadyhand.simulation.simulator import Simulator
from steadyhand.simulation.task import Draws, Kind, Task

HELD_OUT_STREAM = 5
PI, LEARNED, LEARNED_ON_PI_CORE = 0, 1, 2


class Best(NamedTuple):
    weights: Weights
    cost: np.ndarray
    kind: np.ndarray


class Progress(NamedTuple):
    learner: Any
    best: Best
    chunks: np.ndarray


class LoopJob:
    def __init__(self, task: Task, policy: Policy, trainer: Trainer) -> None:
        self.task, self.policy, self.trainer = task, policy, trainer
        self.simulator = Simulator.of(task)
        draws = 16 if is_large(task.plant) else 256
        kinds: tuple[Kind, ...] = ("steps", "load")
        self.held_out = {
            kind: jax.device_put(task.episodes(Draws(0, HELD_OUT_STREAM, 0, draws), kind))
            for kind in kinds
        }
        self.first = trainer.start()
        # The PI goes in the learned law's shapes, so that one compiled function scores both.
        pi = with_core_of(policy.law, freeze(policy, trainer.weights(self.first)))
        self.pi, self.pi_load = self._score(pi, "steps"), self._score(pi, "load")

    def initial_state(self) -> Progress:
        weights = jax.tree.map(np.array, self.trainer.weights(self.first))
        best = Best(weights, np.array(_mean(self.pi)), np.array(PI))
        return Progress(self.first, best, np.array(0))

    def advance(self, state: Progress) -> tuple[Progress, Row]:
        learner, metrics = self.trainer.advance(state.learner, int(state.chunks))
        weights = jax.tree.map(np.array, self.trainer.weights(learner))
        law, kind, best = freeze(self.policy, weights), LEARNED, state.best
        load = self._score(law, "load")
        if not _clearly_better(load, self.pi_load):  # only the core meets a load
            law, kind, load = with_core_of(self.policy.law, law), LEARNED_ON_PI_CORE, self.pi_load
        scores = self._score(law, "steps")
        no_more_failures = scores.failed(self.task).sum() <= self.pi.failed(self.task).sum()
        if _mean(scores) < best.cost and no_more_failures and _clearly_better(scores, self.pi):
            best = Best(weights, np.array(_mean(scores)), np.array(kind))
        row = {
            "steps": (state.chunks + 1) * self.trainer.chunk_steps,
            "cost": _mean(scores),
            "best_cost": best.cost,
            "pi_cost": _mean(self.pi),
            "load_cost": _mean(load),
            "pi_load_cost": _mean(self.pi_load),
        }
        return Progress(learner, best, state.chunks + 1), row | metrics

    def best_law(self, state: Progress) -> Law:
        if state.best.kind == PI:
            return self.policy.law._replace(residual=None)
        law = freeze(self.policy, state.best.weights)
        return law if state.best.kind == LEARNED else with_core_of(self.policy.law, law)

    def _score(self, law: Law, kind: Kind) -> Scores:
        return score(self.task, self.simulator, law, self.held_out[kind], kind)


def with_core_of(pi: Law, law: Law) -> Law:
    """`law` with each of its pieces set to the PI's."""
    pieces = zip(pi.core, law.core, strict=True)
    return law._replace(core=Core(*(plain + np.zeros_like(own) for plain, own in pieces)))


def _mean(scores: Scores) -> float:
    return float(scores.cost.mean(dtype=float))


def _clearly_better(mine: Scores, theirs: Scores) -> bool:
    """By four standard errors, episode against episode: a lucky gain may be a loss elsewhere."""
    with np.errstate(all="ignore"):
        gain = theirs.cost.astype(float) - mine.cost
        return bool(gain.mean() > 4 * gain.std() / np.sqrt(len(gain)))
