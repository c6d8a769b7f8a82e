"""Training a six-axis planner above the frozen PI: by TD3, and along a path first by imitation."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from steadyhand.arm.admittance.planner import Planner, plan
from steadyhand.arm.admittance.rollout import ContactRollout, SixAxis
from steadyhand.arm.control.task_space import TASK_AXES
from steadyhand.arm.robot.kernels import NET
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.critic_view import actor, critic_inputs, turned
from steadyhand.arm.training.episodic import EpisodicJob
from steadyhand.arm.training.imitation import HybridGains, hybrid, imitate
from steadyhand.arm.training.validation import VALIDATION_EPISODES, Checkpoint, validate
from steadyhand.learning.environment import Transition, action_space
from steadyhand.learning.networks import init_layers
from steadyhand.learning.optimiser import init_moments
from steadyhand.learning.policy import in_float64
from steadyhand.learning.settings import TD3Config
from steadyhand.learning.td3 import TD3
from steadyhand.runs.folder import Row

ENVS, UPDATES = 16, 8  # in each planner period
CONFIG = TD3Config(
    batch_size=256,
    buffer_size=300_000,
    warmup=2_000,
    hidden=(128, 128),
    discount=0.96,
    target_rate=0.02,
    actor_learning_rate=5e-4,
    target_noise=0.1,
)
ACTOR = (64, 64)
REWARD_SCALE = 10.0
# On each axis, for each simulation: some search widely, and others show what small changes do.
NOISE = np.geomspace(0.3, 0.03, ENVS)[:, None]
NOISE_MEMORY = 0.7  # the share of it that lasts to the next period

LEAST_STEPS = 300_000  # a planner goes on getting quicker and gentler after it always succeeds
LESSONS, SHOWN = 1250, 0.1  # along a path: the periods of imitation, and the teacher's share
PRESSING_NOISE = 0.3  # the share of the noise that is then kept along a wanted force


class Progress(NamedTuple):
    subgoals: np.ndarray
    episodes: np.ndarray
    successes: np.ndarray
    noise: np.ndarray
    tally: Tally
    net_force: np.ndarray  # the most so far; opposing contacts cancel in it


class ContactJob(EpisodicJob):
    def __init__(self, task: ArmTask, config: ArmConfig, blank: SixAxis) -> None:
        self._blank, noise = blank, np.zeros((ENVS, TASK_AXES))
        counters = np.array(0), np.array(0), np.array(0)
        progress = Progress(*counters, noise, Tally.empty(ENVS), np.zeros(()))
        super().__init__(task, config, ContactRollout(task, blank, ENVS), progress)
        key, inputs = jax.random.PRNGKey(config.seed), self._rollout.history.shape[1]
        self._key, self._lessons = key, LESSONS if task.path else 0
        settings = dataclasses.replace(CONFIG, critic_warmup=self._lessons * UPDATES)
        self._td3 = TD3(settings, action_space(-np.ones(TASK_AXES), 1), actor)
        layers = init_layers(key, (inputs, *ACTOR, TASK_AXES), last_gain=0.1)
        seen, lesson = critic_inputs(self._rollout).shape[1], noise[0] if task.path else ()
        self._learner = self._td3.init(key, seen, layers, lesson)
        self._moments = init_moments(layers)
        axis = task.goal_zone.rotation[:, 2] @ self._rollout.base
        self._relabel = Partial(turned, axis) if task.symmetric else None

    def levels(self, weights: Any) -> SixAxis:
        return self._blank._replace(planner=Planner(weights, self._blank.planner.view))

    def iterate(self) -> None:
        rollout, progress, random = self._rollout, self._progress, self._noise()
        fresh = random.normal(0, NOISE * (1 - NOISE_MEMORY**2) ** 0.5, progress.noise.shape)
        progress.noise[:] = NOISE_MEMORY * progress.noise + fresh
        before, planner = critic_inputs(rollout), self.levels(self._weights()).planner
        action, noise = plan(planner, rollout.history), progress.noise
        lesson = hybrid(rollout, HybridGains()) if self.task.path else ()
        if progress.subgoals < self._lessons:
            action = lesson if progress.subgoals < SHOWN * self._lessons else action
            # Only a planner that strays learns to come back. Noise that presses would hit hard.
            normal = np.append(
                self.task.wanted @ rollout.base / (self.task.goal_force or 1), [0] * 3
            )
            noise = noise - (1 - PRESSING_NOISE) * np.outer(noise @ normal, normal)
            self._imitate()
        action = action + noise
        action /= np.linalg.norm(action, axis=1, keepdims=True).clip(min=1)
        self._learner = self._td3.update(self._learner, UPDATES, self._relabel)[0]
        score, peaks = rollout.follow(action)
        # Reaching a goal is the one end with no future. At the end of a path the value goes on.
        discount = CONFIG.discount * ~(score.success & (self.task.path is None))
        after = critic_inputs(rollout)
        step = Transition(before, action, REWARD_SCALE * score.reward, after, discount, lesson)
        self._learner = self._td3.add(self._learner, step, ~score.diverged)
        progress.net_force[...] = np.fmax(progress.net_force, peaks[..., NET].max())
        self._count(score, peaks)

    def _imitate(self) -> None:
        if period := int(self._progress.subgoals):  # or there is nothing to learn from yet
            learner, key = self._learner, jax.random.fold_in(self._key, period)
            layers, self._moments = imitate(
                learner.actor, self._moments, learner.replay, key, 1 - period / self._lessons
            )
            self._learner = learner._replace(actor=layers)

    def _weights(self) -> Any:
        return in_float64(self._learner.actor)

    def _learners(self) -> tuple:
        return self._learner, self._moments

    def _restore(self, learners: list[Any]) -> None:
        self._learner, self._moments = learners

    def _validate(self, weights: Any) -> tuple[Checkpoint, Row, Row]:
        scored = self.task, self.levels(weights), weights, self._config
        checkpoint, row = validate(*scored, costed=VALIDATION_EPISODES)
        row["done"] = row["done"] and self.steps >= LEAST_STEPS
        return checkpoint, row, {"peak_net_force_N": float(self._progress.net_force)}
