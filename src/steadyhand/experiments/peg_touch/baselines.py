"""What peg-touch's certified controllers are compared with: PPO without the slope box.

Each baseline starts at the certified core and has C-PPO's learner, simulator and cost, so the
constraint is all that differs. None is certified.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

from steadyhand.certificate.storage import publish
from steadyhand.controller.law import Array, Core, Law, Namespace
from steadyhand.controller.residual import TimedResidual
from steadyhand.controller.storage import Monitor, pack, read_controller
from steadyhand.design.result import Design
from steadyhand.errors import InputError
from steadyhand.experiments.peg_touch.task import PegTouch
from steadyhand.learning.loop.environment import core_action
from steadyhand.learning.loop.objective import draw_pool
from steadyhand.learning.loop.selection import HELD_OUT_STREAM
from steadyhand.learning.loop.trainers import ReinforcementTrainer
from steadyhand.learning.policy import Policy, Weights, freeze, in_float64
from steadyhand.learning.precision import single_precision
from steadyhand.learning.settings import DEFAULT_STEPS
from steadyhand.plants.intervals import Interval
from steadyhand.runs import saved
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.evaluation import outcome
from steadyhand.runs.folder import Row
from steadyhand.runs.job import keep_best
from steadyhand.runs.outcome import Outcome
from steadyhand.runs.report.loop import measurements
from steadyhand.runs.report.page import write_page
from steadyhand.runs.training import opened, policy_of
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import SET_POINTS
from steadyhand.simulation.scoring import Scorer
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

STEPS = 6_000_000  # more than any certified method has
WHY_UNCERTIFIED = {
    "ppo-free": "It is an unconstrained network.",
    "ppo-free-shifted": "It is an unconstrained network, trained on the shifted range.",
    "ppo-signs": "Only the signs of its slopes are constrained, which does not imply stability.",
}


class Tuning(NamedTuple):
    """Multiples of C-PPO's settings. `benchmarks/tune_baselines.py` compares others."""

    rate: float = 1.0
    noise: float = 1.0
    to_integral: float = 1.0  # how much of a free network's action the integral keeps


FREE, SIGNS = Tuning(rate=0.5, noise=3.0, to_integral=0.0), Tuning(rate=2.0, noise=25.0)


class ShiftedPegTouch(PegTouch):
    @property
    def training_range(self) -> Interval:
        return self.shifted_range


class Checkpoint(NamedTuple):
    weights: Weights
    cost: np.ndarray

    @property
    def rank(self) -> tuple[float]:
        return (float(self.cost),)


class BaselineJob:
    """It trains on the set-points alone, and each checkpoint is judged on more of them."""

    def __init__(self, start: Design, config: TrainConfig, tuning: Tuning | None = None) -> None:
        self.task, self.signs_only = start.task, config.algorithm == "ppo-signs"
        if config.algorithm == "ppo-free-shifted":
            fields = dataclasses.fields(start.task)
            self.task = ShiftedPegTouch(**{f.name: getattr(start.task, f.name) for f in fields})
        tuning = tuning or (SIGNS if self.signs_only else FREE)
        self.policy = _signs_policy(start) if self.signs_only else _free_policy(start, tuning)
        core = start.law._replace(residual=None)
        pool = draw_pool(self.task, core, config.seed, [SET_POINTS])
        pool = pool._replace(gain=jnp.ones_like(pool.gain))
        self.trainer = ReinforcementTrainer(self.task, self.policy, pool, "ppo", config.seed)
        # They need not keep to the limits on travel and overshoot, so they pay nothing for those.
        self.trainer.environment = dataclasses.replace(self.trainer.environment, weights=(0, 0))
        ours, signs = self.trainer.learner, jax.tree_util.Partial(_signs_actor, self.policy)
        self.trainer.learner = dataclasses.replace(
            ours,
            config=dataclasses.replace(
                ours.config, actor_learning_rate=tuning.rate * ours.config.actor_learning_rate
            ),
            space=ours.space._replace(scale=tuning.noise * ours.space.scale),
            actor=signs if self.signs_only else ours.actor,
            anneal_over=ours.anneal_over * STEPS / DEFAULT_STEPS["ppo"],
        )
        draws = Draws(0, HELD_OUT_STREAM, 0, workload(self.task).each)
        self.score, self.held_out = Scorer(self.task, core), self.task.episodes(draws)

    def start(self) -> tuple[Any, Checkpoint]:
        first = self.trainer.start()
        return first, Checkpoint(self._weights(first), np.array(np.inf))

    def advance(self, learner: Any, chunk: int) -> tuple[Any, Checkpoint, Row]:
        learner, metrics = self.trainer.advance(learner, chunk)
        weights = self._weights(learner)
        cost = self.score(self.law(weights), self.held_out, SET_POINTS).mean_cost
        row = {"steps": (chunk + 1) * self.trainer.chunk_steps, "cost": cost}
        return learner, Checkpoint(weights, np.array(cost)), row | metrics

    def law(self, weights: Weights) -> Law:
        if self.signs_only:
            return self.policy.law._replace(core=signed_core(np, self.policy, in_float64(weights)))
        return freeze(self.policy, weights)

    def _weights(self, learner: Any) -> Weights:
        return jax.tree.map(np.array, self.trainer.weights(learner))


def signed_core(xp: Namespace, policy: Policy, weights: Weights) -> Core:
    """The paper's Eq. 4 on a stable plant: every slope is positive, and nothing else is asked."""
    proportional, integral, offset = weights.core
    return Core(xp.exp(proportional), xp.exp(integral), offset * policy.law.frame.command_scale)


@single_precision()
def train_baseline(
    task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool
) -> Outcome:
    if not isinstance(task, PegTouch):
        raise InputError(f"{config.algorithm} is an uncertified baseline, for peg-touch only")
    pi, reason = out / saved.PI_FOLDER, WHY_UNCERTIFIED[config.algorithm]
    with opened(task, out, config, resume, progress) as (folder, start):
        job = BaselineJob(start, config)
        _, best = keep_best(job, folder, config.steps or STEPS, progress)
        controller, nowhere = read_controller(pi), np.outer([1, -1, 1, -1], [np.inf] * 2)
        controller = msgspec.structs.replace(
            controller,
            arrays=pack(job.law(best.weights)),
            monitor=Monitor(*nowhere),  # no signal is inside a certified region
            settings={"baseline": config.algorithm},
        )
        publish(out, controller, [], [reason])
        laws = {"controller": controller.law, "pi": start.law._replace(residual=None)}
        reported, sections = measurements(start.task, laws, certified=False)
        write_page(out, f"steadyhand: peg-touch, {config.algorithm}", reason, sections)
        return outcome(start.task, laws, reported, folder.metrics()[-1]["steps"] >= STEPS)


def _free_policy(start: Design, tuning: Tuning) -> Policy:
    """The core plus a network that sees the signals as they are, with a budget that never fades."""
    law, inputs = start.law, len(start.task.plant.inputs)
    assert law.features is not None
    features = 1 + len(law.features.weights)
    lasting = TimedResidual(
        cap=5 * law.frame.command_scale,
        to_integral=tuning.to_integral / start.task.response * law.linear.bias,
        fade=np.array(1.0),
        rest_steps=np.array(start.task.segment - 1.0),
        gather=np.arange(features)[None],
        scatter=np.arange(inputs),
        weights=(np.zeros((features, inputs)),),
        biases=(np.zeros((1, inputs)),),
    )
    return policy_of(start)._replace(law=law._replace(residual=lasting), faces=np.ones((4, inputs)))


def _signs_policy(start: Design) -> Policy:
    """The faces only centre the first weights on zero, where `signed_core` is linear."""
    faces = np.outer([0, 2, 0, 2], np.ones(len(start.task.plant.inputs)))
    return policy_of(start)._replace(law=start.law._replace(residual=None), faces=faces)


def _signs_actor(policy: Policy, weights: Weights, observation: Array) -> Array:
    core = signed_core(jnp, policy, weights)
    return core_action(core, policy.law.frame.command_scale, observation)[0]
