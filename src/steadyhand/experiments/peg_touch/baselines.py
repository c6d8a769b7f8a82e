"""What peg-touch's certified controllers are compared with: PPO without the slope box.

Each baseline starts at the certified PI and has C-PPO's learner, simulator and cost, so the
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
from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Core, Law, Namespace
from steadyhand.controller.storage import Monitor, pack, read_controller
from steadyhand.design.result import Design
from steadyhand.errors import InputError
from steadyhand.experiments.peg_touch.task import PegTouch
from steadyhand.learning.policy import Policy, Weights, freeze, in_float64
from steadyhand.plants.intervals import Interval
from steadyhand.runs import saved
from steadyhand.runs.config import BASELINES, DEFAULT_STEPS, TrainConfig
from steadyhand.runs.evaluation import BATCH
from steadyhand.runs.folder import Row, RunFolder
from steadyhand.runs.job import run_job
from steadyhand.runs.report.loop import measurements
from steadyhand.runs.report.page import write_page
from steadyhand.runs.selection import HELD_OUT_STREAM
from steadyhand.runs.trainers import ReinforcementTrainer
from steadyhand.runs.training import certified_start, policy_of
from steadyhand.simulation.scoring import score
from steadyhand.simulation.task import Draws, Task

STEPS = max(DEFAULT_STEPS.values())  # as many as any certified method has


class Tuning(NamedTuple):
    """Multiples of C-PPO's settings. `benchmarks/tune_baselines.py` compares others."""

    rate: float = 1.0
    noise: float = 1.0
    to_integral: float = 1.0  # how much of a free network's action the integral keeps


FREE, SIGNS = Tuning(to_integral=0.0), Tuning(rate=5.0, noise=10.0)


class ShiftedPegTouch(PegTouch):
    @property
    def training_range(self) -> Interval:
        return self.shifted_range


class Progress(NamedTuple):
    learner: Any
    best: Weights
    best_cost: np.ndarray
    chunks: np.ndarray


class BaselineJob:
    """Keeps the best checkpoint on held-out episodes of the range that it trains on."""

    def __init__(self, start: Design, config: TrainConfig, tuning: Tuning | None = None) -> None:
        self.task, self.signs_only = start.task, config.algorithm == "ppo-signs"
        if config.algorithm == "ppo-free-shifted":
            self.task = ShiftedPegTouch(start.task.plant, start.task.segment)
        tuning = tuning or (SIGNS if self.signs_only else FREE)
        self.policy = _signs_policy(start) if self.signs_only else _free_policy(start, tuning)
        as_ppo = dataclasses.replace(config, algorithm="ppo")
        self.trainer = ReinforcementTrainer(self.task, self.policy, as_ppo)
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
        self.held_out = jax.device_put(self.task.episodes(Draws(0, HELD_OUT_STREAM, 0, BATCH)))

    def initial_state(self) -> Progress:
        first = self.trainer.start()
        return Progress(first, self._weights(first), np.array(np.inf), np.array(0))

    def advance(self, state: Progress) -> tuple[Progress, Row]:
        learner, metrics = self.trainer.advance(state.learner, int(state.chunks))
        weights, simulator = self._weights(learner), self.trainer.simulator
        scores = score(self.task, simulator, self.law(weights), self.held_out, "steps")
        cost = np.array(scores.cost.mean(dtype=float))
        best = (weights, cost) if cost < state.best_cost else (state.best, state.best_cost)
        steps = (state.chunks + 1) * self.trainer.chunk_steps
        row = {"steps": steps, "cost": cost, "best_cost": best[1]}
        return Progress(learner, *best, state.chunks + 1), row | metrics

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


def train_baseline(
    task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool
) -> None:
    if not isinstance(task, PegTouch):
        raise InputError(f"{config.algorithm} is an uncertified baseline, for peg-touch only")
    pi, reason = out / saved.PI_FOLDER, BASELINES[config.algorithm]
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:
        start = certified_start(task, folder, config.residual, progress)
        job = BaselineJob(start, config)
        state, _ = run_job(job, folder, config.steps or STEPS, progress)
        controller, nowhere = read_controller(pi), np.outer([1, -1, 1, -1], [np.inf] * 2)
        controller = msgspec.structs.replace(
            controller,
            arrays=pack(job.law(state.best)),
            monitor=Monitor(*nowhere),  # no signal is inside a certified region
            settings={"baseline": config.algorithm},
        )
        publish(out, controller, [], [reason])
        laws = {"controller": controller.law, "pi": start.law._replace(residual=None)}
        sections = measurements(start.task, laws, certified=False)
        write_page(out, f"steadyhand: peg-touch, {config.algorithm}", reason, sections)


def _free_policy(start: Design, tuning: Tuning) -> Policy:
    """The PI plus the residual's network, with a budget that never fades."""
    residual, inputs = start.law.residual, len(start.task.plant.inputs)
    assert residual is not None
    lasting = residual._replace(
        fade=np.array(1.0), to_integral=tuning.to_integral * residual.to_integral
    )
    law = start.law._replace(residual=lasting)
    return policy_of(start)._replace(law=law, faces=np.ones((4, inputs)))


def _signs_policy(start: Design) -> Policy:
    """The faces only centre the first weights on zero, where `signed_core` is the PI."""
    faces = np.outer([0, 2, 0, 2], np.ones(len(start.task.plant.inputs)))
    return policy_of(start)._replace(law=start.law._replace(residual=None), faces=faces)


def _signs_actor(policy: Policy, weights: Weights, observation: Array) -> Array:
    scale = policy.law.frame.command_scale
    z, held, _ = jnp.split(observation, [len(scale), 2 * len(scale)], axis=-1)
    command = control.core(signed_core(jnp, policy, weights), z * scale, held * scale)
    return command / scale - z - held
