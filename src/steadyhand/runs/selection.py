"""A training job that keeps its best checkpoint on held-out episodes. The first is the PI."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.law import Law
from steadyhand.design.blocks import is_large
from steadyhand.learning.policy import Policy, Weights, freeze
from steadyhand.runs.folder import Row
from steadyhand.runs.trainers import Trainer
from steadyhand.tasks.scoring import score
from steadyhand.tasks.simulator import Simulator
from steadyhand.tasks.task import Draws, Kind, Task

HELD_OUT_STREAM = 5
# A gain smaller than this on the held-out episodes may be a loss on others.
CLEAR_GAIN = 0.98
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
        pi = self._pi_core(freeze(policy, trainer.weights(self.first)))
        self.pi_cost, self.pi_failures = self._cost(pi, "steps")
        self.pi_load_cost = self._cost(pi, "load")[0]

    def initial_state(self) -> Progress:
        weights = jax.tree.map(np.array, self.trainer.weights(self.first))
        best = Best(weights, np.array(CLEAR_GAIN * self.pi_cost), np.array(PI))
        return Progress(self.first, best, np.array(0))

    def advance(self, state: Progress) -> tuple[Progress, Row]:
        learner, metrics = self.trainer.advance(state.learner, int(state.chunks))
        weights = jax.tree.map(np.array, self.trainer.weights(learner))
        law, kind, best = freeze(self.policy, weights), LEARNED, state.best
        load_cost = self._cost(law, "load")[0]
        if not load_cost <= CLEAR_GAIN * self.pi_load_cost:  # only the core meets a load
            law, kind, load_cost = self._pi_core(law), LEARNED_ON_PI_CORE, self.pi_load_cost
        cost, failures = self._cost(law, "steps")
        if cost < best.cost and failures <= self.pi_failures:
            best = Best(weights, np.array(cost), np.array(kind))
        row = {
            "steps": (state.chunks + 1) * self.trainer.chunk_steps,
            "cost": cost,
            "best_cost": self.pi_cost if best.kind == PI else best.cost,
            "pi_cost": self.pi_cost,
            "load_cost": load_cost,
            "pi_load_cost": self.pi_load_cost,
        }
        return Progress(learner, best, state.chunks + 1), row | metrics

    def best_law(self, state: Progress) -> Law:
        if state.best.kind == PI:
            return self.policy.law._replace(residual=None)
        law = freeze(self.policy, state.best.weights)
        return law if state.best.kind == LEARNED else self._pi_core(law)

    def _pi_core(self, law: Law) -> Law:
        pieces = zip(self.policy.law.core, law.core, strict=True)
        return law._replace(core=law.core._make(pi + np.zeros_like(own) for pi, own in pieces))

    def _cost(self, law: Law, kind: Kind) -> tuple[float, int]:
        scores = score(self.task, self.simulator, law, self.held_out[kind], kind)
        return float(scores.cost.mean(dtype=float)), int(scores.failed(self.task).sum())
