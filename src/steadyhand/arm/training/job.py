"""Training both levels at once, and scoring each pair on held-out episodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.robot.settings import CONTROL_PERIOD
from steadyhand.arm.tasks.episodes import Stream, episode_random
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout, Segment
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.exploration import CELLS, Extras, Tracked, cell_of
from steadyhand.arm.training.methods import Method
from steadyhand.arm.training.planners import Experience
from steadyhand.arm.training.validation import Checkpoint, training_figures, validate
from steadyhand.learning.environment import Transition
from steadyhand.runs.folder import Row

ENVS = 8
DISCOUNT_HORIZON = 50.0  # s: the planner's discount is 1/e this far ahead
REWARD_SCALE = 20.0  # for each metre second
CELL_SIZE = 0.7  # in the planner's inputs


class Progress(NamedTuple):
    """NumPy arrays, changed in place."""

    subgoals: np.ndarray  # set so far in each simulation
    episodes: np.ndarray  # begun
    successes: np.ndarray
    visits: np.ndarray
    tally: Tally


class ArmJob:
    def __init__(self, task: ArmTask, config: ArmConfig, method: Method) -> None:
        self.task, self.seed, self._config, self._method = task, config.seed, config, method
        blank = blank_levels(task, method.low_level, self.seed)
        self._blank = method.rescale(blank, task, config) if method.rescale else blank
        self._rollout = Rollout(task, self._blank, ENVS)
        counters = np.array(0), np.array(0), np.array(0)
        self._progress = Progress(*counters, np.zeros(CELLS, np.float32), Tally.empty(ENVS))
        for slot in range(ENVS):
            self._restart(slot)
        keys = jax.random.split(jax.random.PRNGKey(self.seed))
        segment, learner = self._rollout.blank_segment(), method.tracker
        self._tracker = learner(self._blank, segment, keys[0], self.seed) if learner else None
        inputs = self._rollout.observe()
        action = np.zeros((ENVS, self._rollout.action_size))
        example = jax.tree.map(lambda rows: rows[0], self._transition(inputs, action, segment))
        self._planner: Any = method.planner(self._blank, example, ENVS, keys[1])

    def start(self) -> tuple[Any, Checkpoint]:
        return self._state(), Checkpoint(np.array([-1.0, 0.0]), self._weights())

    def advance(self, state: Any, chunk: int) -> tuple[Any, Checkpoint, Row]:
        self._planner.state, low, snapshot, self._progress = state
        if self._tracker:
            self._tracker.state = low
        self._rollout.restore(snapshot)
        until = self._config.next_validation(self.steps)
        while self.steps < until:
            self.iterate()
        weights, (_, episodes, successes, visits, tally) = self._weights(), self._progress
        checkpoint, row = validate(self.task, self.levels(weights), weights, self._config)
        row |= training_figures(int(episodes) - ENVS, int(successes), tally)
        row |= {"cells_visited": int(np.count_nonzero(visits))}
        return self._state(), checkpoint, {"steps": self.steps, **row}

    @property
    def steps(self) -> int:
        return int(self._progress.subgoals) * ENVS * self._blank.horizon

    def levels(self, weights: Any) -> Levels:
        levels = self._blank._replace(planner=weights[0])
        return self._tracker.install(levels, weights[1]) if self._tracker else levels

    def iterate(self) -> None:
        """One subgoal in each simulation, while JAX learns from all that came before it."""
        rollout, planner, tracker = self._rollout, self._planner, self._tracker
        progress = self._progress
        random = episode_random(self.seed, Stream.NOISE, int(progress.subgoals))
        rollout.levels, inputs = self.levels(self._weights()), rollout.observe()
        action = planner.act(rollout.levels, inputs, random)
        planner.learn(rollout.levels, progress.visits, self._method.relabel)
        if tracker:
            tracker.learn()
        segment = rollout.follow(action, tracker.noise(random) if tracker else None)
        transition = self._transition(inputs, action, segment)
        np.add.at(progress.visits, transition.extra.cell, 1)
        experience = Experience(
            transition, segment.score.ended, ~segment.score.diverged, segment.score.success
        )
        planner.remember(experience, progress.visits)
        if tracker:
            tracker.remember(segment)
        progress.tally.add(segment.peaks)
        progress.subgoals[...] += 1
        progress.successes[...] += segment.score.success.sum()
        for slot in np.flatnonzero(segment.score.ended):
            self._restart(int(slot))

    def _transition(self, inputs: np.ndarray, action: np.ndarray, segment: Segment) -> Transition:
        after, seconds = self._rollout.observe(), self._blank.horizon * CONTROL_PERIOD
        tracked = None
        if self._method.relabel:
            tracked = Tracked._make(part.swapaxes(0, 1) for part in segment[:2])
        place = after[:, : 3 + len(self.task.objects)].copy()
        if "goal" in self.task.sees:  # places are counted from the goal
            place[:, :3] -= after[:, place.shape[1] : place.shape[1] + 3]
        extras = Extras(cell_of(place, CELL_SIZE), tracked)
        # Success is the one end with no future. At the time limit the value goes on.
        discount = np.exp(-seconds / DISCOUNT_HORIZON) * ~segment.score.success
        reward = REWARD_SCALE * seconds * segment.score.reward
        return Transition(inputs, action, reward, after, discount, extras)

    def _restart(self, slot: int) -> None:
        episodes = self._progress.episodes
        self._rollout.restart(slot, episode_random(self.seed, Stream.TRAINING, int(episodes)))
        episodes[...] += 1

    def _weights(self) -> Any:
        return self._planner.layers, self._tracker.weights if self._tracker else ()

    def _state(self) -> Any:
        """The arrays are the job's own, and `advance` changes them."""
        low = self._tracker.state if self._tracker else ()
        return self._planner.state, low, self._rollout.snapshot(), self._progress
