"""Scoring a checkpoint on held-out episodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from steadyhand.arm.tasks.episodes import AnyLevels, Stream, run_episodes
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.runs.folder import Row

# The rest of the held-out episodes run only if at most one of the first few fails.
FIRST_EPISODES, VALIDATION_EPISODES = 8, 64


class Checkpoint(NamedTuple):
    score: np.ndarray  # held-out successes, then minus the cost
    weights: Any  # the planner's and the low level's

    @property
    def rank(self) -> tuple[float, ...]:
        return tuple((-self.score).tolist())


def validate(
    task: ArmTask, levels: AnyLevels, weights: Any, config: ArmConfig, costed: int = FIRST_EPISODES
) -> tuple[Checkpoint, Row]:
    """The cost is the mean over the first `costed` of the episodes that run."""
    held_out = task, levels, config.seed, Stream.VALIDATION
    first = run_episodes(*held_out, range(FIRST_EPISODES))
    success, costs = first.success, first.cost
    if success.sum() >= FIRST_EPISODES - 1:
        rest = run_episodes(*held_out, range(FIRST_EPISODES, VALIDATION_EPISODES))
        success, costs = np.append(success, rest.success), np.append(costs, rest.cost)
    cost = float(costs[:costed].mean())
    return Checkpoint(np.array([success.sum(), -cost]), weights), {
        "success_rate": float(success.mean()),
        "validation_episodes": len(success),
        "cost": cost,
        "done": bool(config.stop_early) and success.sum() == VALIDATION_EPISODES,
    }
