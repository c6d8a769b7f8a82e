"""A loop's training job: held-out episodes choose a checkpoint, and say how much of it may ship."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.law import Law
from steadyhand.learning.loop.objective import joined, taken
from steadyhand.learning.loop.trainers import Trainer
from steadyhand.learning.policy import Policy, Weights, freeze, silent
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import LOAD_AFTER_A_MOVE, LOAD_CHANGE, LOADED, STEPS
from steadyhand.simulation.scoring import Ratios, Scorer, Scores, with_core_of
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

HELD_OUT_STREAM, GUARD_STREAM = 5, 7
SHARES = (1.0, 0.85, 0.7, 0.5, 0.3, 0.15)  # of the learned part, tried in turn
WORST_RATIO = 1.5  # of any one episode's cost over the core's
ROUNDING, LEAST_SAVING = 1e-4, 0.005  # in a ratio of costs
LATE_LOAD = 0.03  # allowed in that ratio for a load after a move, which has little to gain
LEAST_OVERSHOOT = 0.005  # of the step: a smaller difference counts as none


class Checkpoint(NamedTuple):
    weights: Weights
    merit: np.ndarray  # it rises with the mean ratio of cost, and with each broken limit
    cost: np.ndarray

    @property
    def rank(self) -> tuple[float, float]:
        return float(self.merit), float(self.cost)


class LoopJob:
    """The task may be decimated. A checkpoint's cost is in the units of the core's mean."""

    def __init__(self, task: Task, policy: Policy, trainer: Trainer) -> None:
        self.task, self.policy, self.trainer = task, policy, trainer
        self.score, count = Scorer(task, policy.law), workload(task).batch
        each, kinds = -(-count // len(task.kinds)), task.kinds
        drawn = [
            task.episodes(Draws(0, HELD_OUT_STREAM, i * each, each), k) for i, k in enumerate(kinds)
        ]
        order = np.arange(each * len(kinds)).reshape(-1, each).T.ravel()[:count]
        self.held_out, self.kinds = (
            jax.device_put(taken(joined(drawn), order)),
            np.repeat(kinds, each)[order],
        )
        self.core = self.score(silent(policy), self.held_out)

    def start(self) -> tuple[Any, Checkpoint]:
        first = self.trainer.start()
        weights = jax.tree.map(np.array, self.trainer.weights(first))
        return first, Checkpoint(weights, np.array(np.inf), np.array(self.core.mean_cost))

    def advance(self, learner: Any, chunk: int) -> tuple[Any, Checkpoint, dict[str, Any]]:
        learner, metrics = self.trainer.advance(learner, chunk)
        weights = jax.tree.map(np.array, self.trainer.weights(learner))
        scores = self.score(freeze(self.policy, weights), self.held_out)
        ratio, broken = Ratios.of(scores, self.core).cost.mean(), 0.0
        for kind in self.task.kinds:
            pair = (taken(both, self.kinds == kind) for both in (scores, self.core))
            broken += sum(excess for excess, _ in _faults(self.task, kind, *pair))
        # One that breaks a limit may yet be scaled back, so any that gains comes before the rest.
        merit = 1 - 1 / (1 + ratio + broken / 4) if ratio < 1 - LEAST_SAVING else 1 + ratio
        cost = ratio * self.core.mean_cost
        row = {"steps": (chunk + 1) * self.trainer.chunk_steps, "cost": cost}
        row |= {"pi_cost": self.core.mean_cost}
        return (
            learner,
            Checkpoint(weights, np.array(merit), np.array(cost)),
            row | metrics,
        )


class Kept(NamedTuple):
    law: Law
    summary: str


def guarded(task: Task, policy: Policy, weights: Weights, others: Iterable[Weights] = ()) -> Kept:
    """As much of what was learned as is no worse than the core in every kind of scenario.

    The `others` are asked for only if `weights` will not do in full.
    """
    trial, learned, reasons = _Trial(task, policy), freeze(policy, weights), []
    frozen = itertools.chain([learned], (freeze(policy, other) for other in others))
    forms: Iterator[Law] = (law for one in frozen for law in trial.forms(one))
    for share in SHARES if learned.residual else SHARES[:1]:
        forms, laws = itertools.tee(forms)  # each is made once, and only when it is needed
        for law in laws:
            part = law.residual and law.residual._replace(cap=share * law.residual.cap)
            if fault := trial.fault(law := law._replace(residual=part)):
                reasons.append(fault)
            elif share < 1:
                words = f"is scaled back to {share:.0%}: in full, {reasons[0]}"
                return Kept(law, f"The learned part {words}.")
            else:
                words = "is no worse than the core in any kind of scenario"
                if (more := trial.ratios.get(LOAD_AFTER_A_MOVE, 1) - 1) > ROUNDING:
                    words += f", except by {more:.2%} in '{LOAD_AFTER_A_MOVE}'"
                return Kept(law, f"The learned part {words}.")
    cramped = " The region or the budget has no room for a residual." * (learned.residual is None)
    core = policy.law._replace(residual=None)
    return Kept(core, f"The learned part is dropped: {reasons[0]}.{cramped}")


class _Trial:
    """New episodes of each kind, on the loop that really runs."""

    def __init__(self, task: Task, policy: Policy) -> None:
        self.task, self.score, core = task, Scorer(task, policy.law), silent(policy)
        self.episodes = {
            kind: jax.device_put(
                task.episodes(Draws(0, GUARD_STREAM, 0, workload(task).each), kind)
            )
            for kind in task.kinds
        }
        self.core = {kind: self.score(core, drawn, kind) for kind, drawn in self.episodes.items()}
        self.order = list(task.kinds)  # the last to show a fault is tried first
        self.linear, self.ratios = policy.law, dict[str, float]()  # those of the last law tried

    def forms(self, learned: Law) -> list[Law]:
        """Only the slopes meet a load, so they are kept only if they clearly do that better."""
        saving = 1 - Ratios.of(*self.scores(learned, LOAD_CHANGE)).cost.clip(max=1e6)
        sloped = saving.mean() > max(4 * saving.std() / np.sqrt(len(saving)), LEAST_SAVING)
        return [learned] * bool(sloped) + [with_core_of(self.linear, learned)]

    def scores(self, law: Law, kind: str) -> tuple[Scores, Scores]:
        return self.score(law, self.episodes[kind], kind), self.core[kind]

    def fault(self, law: Law) -> str | None:
        for kind in self.order:
            both = self.scores(law, kind)
            for _, words in _faults(self.task, kind, *both):
                self.order.sort(key=kind.__ne__)
                return f"in the scenario '{kind}' {words}"
            self.ratios[kind] = Ratios.of(*both).cost.mean()
        gains = np.mean([*self.ratios.values()]) < 1 - LEAST_SAVING
        return None if gains else "it gained nothing on new episodes"


def _faults(task: Task, kind: str, mine: Scores, core: Scores) -> Iterator[tuple[float, str]]:
    """Each limit that is broken: by how much, and in words."""
    (cost, travel), limits = Ratios.of(mine, core), task.plant.cost
    if cost.mean() > 1 + (LATE_LOAD if kind == LOAD_AFTER_A_MOVE else ROUNDING):
        yield cost.mean() - 1, f"it cost {cost.mean():.3g} times as much as the core"
    # A load that pushes the way of a move can cancel the core's lag. No tracker matches that luck.
    worst = np.quantile(cost, 0.98, method="lower") if kind in LOADED else cost.max()
    if worst > WORST_RATIO:
        yield worst / WORST_RATIO - 1, f"an episode cost {worst:.3g} times the core's"
    if travel.mean() > limits.travel_limit + ROUNDING:
        excess = travel.mean() / limits.travel_limit - 1
        yield excess, f"its command travelled {travel.mean():.3g} times as far as the core's"
    own, allowed = mine.overshoot.mean(), core.overshoot.mean()
    if kind in STEPS and (excess := own - limits.overshoot_limit * allowed - LEAST_OVERSHOOT) > 0:
        yield 10 * excess, f"it overshot by {own:.1%}, and the core by {allowed:.1%}"
    if (more := mine.failed(task).mean() - core.failed(task).mean()) > 0 and kind in STEPS:
        yield more, "it failed more episodes than the core"
