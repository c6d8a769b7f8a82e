"""What training on three and on six axes shares: numbered episodes, and held-out checkpoints."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

from steadyhand.arm.tasks.episodes import AnyLevels, Stream, episode_random
from steadyhand.arm.tasks.stage import Score
from steadyhand.arm.tasks.tally import FORCE_BINS
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.validation import Checkpoint
from steadyhand.runs.folder import Row


class EpisodicJob(abc.ABC):
    def __init__(self, task: ArmTask, config: ArmConfig, rollout: Any, progress: Any) -> None:
        """`progress` holds NumPy arrays, which change in place. Among them are `subgoals`, set so
        far in each simulation; `episodes`, begun; `successes`; and a `tally`.
        """
        self.task, self._config, self._rollout, self._progress = task, config, rollout, progress
        for slot in range(rollout.batch.count):
            self._restart(slot)

    @abc.abstractmethod
    def levels(self, weights: Any) -> AnyLevels: ...

    @abc.abstractmethod
    def iterate(self) -> None:
        """One subgoal in each simulation, while JAX learns from all that came before it."""

    @abc.abstractmethod
    def _weights(self) -> Any: ...

    @abc.abstractmethod
    def _learners(self) -> tuple: ...

    @abc.abstractmethod
    def _restore(self, learners: list[Any]) -> None: ...

    @abc.abstractmethod
    def _validate(self, weights: Any) -> tuple[Checkpoint, Row, Row]:
        """And the figures of the held-out episodes, then any of this job's own."""

    @property
    def steps(self) -> int:
        each = self._rollout.batch.count * self._rollout.stage.horizon
        return int(self._progress.subgoals * each)

    def start(self) -> tuple[Any, Checkpoint]:
        return self._state(), Checkpoint(np.array([-1.0, 0.0]), self._weights())

    def advance(self, state: Any, chunk: int) -> tuple[Any, Checkpoint, Row]:
        """The figures of training are of all of it so far, noise and exploration included."""
        *learners, snapshot, self._progress = state
        self._restore(learners)
        self._rollout.restore(snapshot)
        until, progress = self._config.next_validation(self.steps), self._progress
        while self.steps < until:
            self.iterate()
        checkpoint, row, own = self._validate(self._weights())
        ended = int(progress.episodes) - self._rollout.batch.count
        row |= {"episodes": ended, "successes": int(progress.successes), **progress.tally.summary()}
        row |= dict(zip(FORCE_BINS, progress.tally.histogram.sum(axis=0), strict=True))
        return self._state(), checkpoint, {"steps": self.steps, **row, **own}

    def _noise(self) -> np.random.Generator:
        return episode_random(self._config.seed, Stream.NOISE, int(self._progress.subgoals))

    def _count(self, score: Score, peaks: np.ndarray) -> None:
        """After a subgoal. It restarts the episodes that have ended."""
        self._progress.tally.add(peaks)
        self._progress.subgoals[...] += 1
        self._progress.successes[...] += score.success.sum()
        for slot in np.flatnonzero(score.ended).tolist():
            self._restart(slot)

    def _restart(self, slot: int) -> None:
        episodes, seed = self._progress.episodes, self._config.seed
        self._rollout.restart(slot, episode_random(seed, Stream.TRAINING, int(episodes)))
        episodes[...] += 1

    def _state(self) -> Any:
        """The arrays are the job's own, and `advance` changes them."""
        return *self._learners(), self._rollout.snapshot(), self._progress
