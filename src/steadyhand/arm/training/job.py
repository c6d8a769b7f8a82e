"""Training both levels at once, and scoring each pair on held-out episodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.robot.settings import CONTROL_PERIOD
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout, Segment
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.episodic import EpisodicJob
from steadyhand.arm.training.exploration import CELLS, Extras, Tracked, cell_of
from steadyhand.arm.training.methods import Method
from steadyhand.arm.training.planners import Experience
from steadyhand.arm.training.validation import Checkpoint, validate
from steadyhand.learning.environment import Transition
from steadyhand.runs.folder import Row

ENVS = 8
DISCOUNT_HORIZON = 50.0  # s: the planner's discount is 1/e this far ahead
REWARD_SCALE = 20.0  # for each metre second
CELL_SIZE = 0.7  # in the planner's inputs


class Progress(NamedTuple):
    subgoals: np.ndarray
    episodes: np.ndarray
    successes: np.ndarray
    visits: np.ndarray
    tally: Tally


class ArmJob(EpisodicJob):
    def __init__(self, task: ArmTask, config: ArmConfig, method: Method) -> None:
        self._method, seed = method, config.seed
        blank = blank_levels(task, method.low_level, seed)
        self._blank = method.rescale(blank, task, config) if method.rescale else blank
        counters = np.array(0), np.array(0), np.array(0)
        progress = Progress(*counters, np.zeros(CELLS, np.float32), Tally.empty(ENVS))
        super().__init__(task, config, Rollout(task, self._blank, ENVS), progress)
        keys = jax.random.split(jax.random.PRNGKey(seed))
        segment, learner = self._rollout.blank_segment(), method.tracker
        self._tracker = learner(self._blank, segment, keys[0], seed) if learner else None
        inputs = self._rollout.observe()
        action = np.zeros((ENVS, self._rollout.action_size))
        example = jax.tree.map(lambda rows: rows[0], self._transition(inputs, action, segment))
        self._planner: Any = method.planner(self._blank, example, ENVS, keys[1])

    def levels(self, weights: Any) -> Levels:
        levels = self._blank._replace(planner=weights[0])
        return self._tracker.install(levels, weights[1]) if self._tracker else levels

    def iterate(self) -> None:
        rollout, planner, tracker = self._rollout, self._planner, self._tracker
        progress, random = self._progress, self._noise()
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
        self._count(segment.score, segment.peaks)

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

    def _weights(self) -> Any:
        return self._planner.layers, self._tracker.weights if self._tracker else ()

    def _learners(self) -> tuple:
        return self._planner.state, self._tracker.state if self._tracker else ()

    def _restore(self, learners: list[Any]) -> None:
        self._planner.state, low = learners
        if self._tracker:
            self._tracker.state = low

    def _validate(self, weights: Any) -> tuple[Checkpoint, Row, Row]:
        own: Row = {"cells_visited": int(np.count_nonzero(self._progress.visits))}
        return *validate(self.task, self.levels(weights), weights, self._config), own
