"""Training both levels at once, and keeping the best pair on held-out episodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.proof.plant import axis_pi
from steadyhand.arm.robot.settings import CONTROL_PERIOD
from steadyhand.arm.tasks.episodes import Stream, episode_random, run_episodes
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout, Stretch
from steadyhand.arm.tasks.tally import FORCE_BINS, Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.hierarchy import CELLS, Trace, cell_of
from steadyhand.arm.training.methods import METHODS
from steadyhand.arm.training.planners import Outcome, PPOPlanner, TD3Planner
from steadyhand.arm.training.trackers import Tracker, with_low_level
from steadyhand.experiments.hiro.relabelling import Tracked
from steadyhand.learning.environment import Transition
from steadyhand.runs.folder import Row

ENVS = 8
# The rest of the held-out episodes run only if at most one of the first few fails.
FIRST_EPISODES, VALIDATION_EPISODES = 8, 64
FORESIGHT = 50.0  # s: the planner's discount is 1/e this far ahead
REWARD_SCALE = 20.0  # for each metre second
CELL_SIZE = 0.7  # in the planner's inputs


class Progress(NamedTuple):
    """NumPy arrays, changed in place."""

    subgoals: np.ndarray  # set so far in each simulation
    episodes: np.ndarray  # begun
    successes: np.ndarray
    visits: np.ndarray
    tally: Tally
    best_score: np.ndarray  # held-out successes, then minus the cost


class ArmJob:
    def __init__(self, task: ArmTask, config: ArmConfig) -> None:
        method, seed = METHODS[config.algorithm], config.seed
        self.task, self.seed, self._config = task, seed, config
        self._blank = blank_levels(task, method.low_level, axis_pi(), seed, config.torque_share)
        self._rollout = Rollout(task, self._blank, ENVS)
        counters = np.array(0), np.array(0), np.array(0)
        visits, worst = np.zeros(CELLS, np.float32), np.array([-1.0, 0.0])
        self._progress = Progress(*counters, visits, Tally.empty(ENVS), worst)
        for slot in range(ENVS):
            self._restart(slot)
        keys, stretch = jax.random.split(jax.random.PRNGKey(seed)), self._rollout.blank_stretch()
        self._tracker = (
            Tracker(self._blank, stretch, keys[0], seed) if method.learns_low_level else None
        )
        inputs = self._rollout.observe()
        action = np.zeros((ENVS, self._rollout.action_size))
        example = jax.tree.map(lambda rows: rows[0], self._transition(inputs, action, stretch))
        planner = TD3Planner if method.planner == "td3" else PPOPlanner
        self._planner = planner(self._blank, example, ENVS, keys[1])
        self._best = self._weights()

    def initial_state(self) -> Any:
        """Also the state now: the arrays are the job's own, and `advance` changes them."""
        low = self._tracker.state if self._tracker else ()
        return self._planner.state, low, self._rollout.snapshot(), self._progress, self._best

    def advance(self, state: Any) -> tuple[Any, Row]:
        self._planner.state, low, snapshot, self._progress, self._best = state
        if self._tracker:
            self._tracker.state = low
        self._rollout.restore(snapshot)
        every = self._config.validate_every
        until = min((self.steps // every + 1) * every, self._config.budget)
        while self.steps < until:
            self.iterate()
        row = {"steps": self.steps, **self._validate(), **self._exploration()}
        return self.initial_state(), row

    @property
    def steps(self) -> int:
        return int(self._progress.subgoals) * ENVS * self._blank.horizon

    def best(self, state: Any) -> Levels:
        return self._levels(state[-1])

    def iterate(self) -> None:
        """One subgoal in each simulation, while JAX learns from all that came before it."""
        rollout, planner, tracker = self._rollout, self._planner, self._tracker
        progress = self._progress
        random = episode_random(self.seed, Stream.NOISE, int(progress.subgoals))
        rollout.levels, inputs = self._levels(self._weights()), rollout.observe()
        action = planner.act(rollout.levels, inputs, random)
        planner.learn(rollout.levels, progress.visits)
        if tracker:
            tracker.learn()
        stretch = rollout.follow(action, tracker.noise(random) if tracker else None)
        transition = self._transition(inputs, action, stretch)
        np.add.at(progress.visits, transition.extra.cell, 1)
        outcome = Outcome(transition, stretch.ended, ~stretch.diverged, stretch.success)
        planner.remember(outcome, progress.visits)
        if tracker:
            tracker.remember(stretch)
        progress.tally.add(stretch.peaks)
        progress.subgoals[...] += 1
        progress.successes[...] += stretch.success.sum()
        for slot in np.flatnonzero(stretch.ended):
            self._restart(int(slot))

    def _transition(self, inputs: np.ndarray, action: np.ndarray, stretch: Stretch) -> Transition:
        after, seconds = self._rollout.observe(), self._blank.horizon * CONTROL_PERIOD
        tracked: Any = None
        if self._blank.low_level == "joints":
            tracked = Tracked._make(part.swapaxes(0, 1) for part in stretch[:2])
        trace = Trace(cell_of(after[:, : 3 + len(self.task.objects)], CELL_SIZE), tracked)
        # Success is the one end with no future. At the time limit the value goes on.
        discount = np.exp(-seconds / FORESIGHT) * ~stretch.success
        reward = REWARD_SCALE * seconds * stretch.reward
        return Transition(inputs, action, reward, after, discount, trace)

    def _restart(self, slot: int) -> None:
        episodes = self._progress.episodes
        self._rollout.restart(slot, episode_random(self.seed, Stream.TRAINING, int(episodes)))
        episodes[...] += 1

    def _weights(self) -> Any:
        return self._planner.layers, self._tracker.weights if self._tracker else ()

    def _levels(self, weights: Any) -> Levels:
        return with_low_level(self._blank._replace(planner=weights[0]), weights[1])

    def _validate(self) -> Row:
        weights = self._weights()
        held_out = self.task, self._levels(weights), self.seed, Stream.VALIDATION
        first = run_episodes(*held_out, range(FIRST_EPISODES))
        success = first.success
        if success.sum() >= FIRST_EPISODES - 1:
            rest = run_episodes(*held_out, range(FIRST_EPISODES, VALIDATION_EPISODES))
            success = np.append(success, rest.success)
        score = [float(success.sum()), -float(first.cost.mean())]
        if score > self._progress.best_score.tolist():
            self._progress.best_score[:], self._best = score, weights
        return {
            "success_rate": float(success.mean()),
            "validation_episodes": len(success),
            "cost": -score[1],
            "done": self._config.stop_early and success.sum() == VALIDATION_EPISODES,
        }

    def _exploration(self) -> Row:
        """Over all of training so far, noise and scouts included."""
        progress = self._progress
        return {
            "episodes": int(progress.episodes) - ENVS,
            "successes": int(progress.successes),
            "cells_visited": int(np.count_nonzero(progress.visits)),
            **progress.tally.summary(),
            **dict(zip(FORCE_BINS, progress.tally.histogram.sum(axis=0), strict=True)),
        }
