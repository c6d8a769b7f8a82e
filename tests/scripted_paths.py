"""Fixed paths, which show that each task can be solved. No learner sees them."""

from __future__ import annotations

import numpy as np

from steadyhand.arm.robot.settings import REACH
from steadyhand.arm.tasks.task import ArmTask

# From the goal, in metres.
WAYPOINTS = {
    "peg-maze": [(-0.05, 0.1, 0), (0.05, 0.1, 0), (0.05, 0, 0), (0, 0, 0)],
    "peg-push": [
        (-0.045, -0.04, 0.075),  # past the lid's edge
        (-0.045, -0.04, 0.052),  # down beside it
        (0.005, -0.04, 0.052),  # slide it open
        (0, -0.04, 0),  # down the slot, beside the block
        (0, 0.01, 0),  # push the block
    ],
}
NEAR = 0.006  # m


class Script:
    """Actions that take each tip through `waypoints`; with none, straight at the goal."""

    def __init__(self, task: ArmTask, count: int, straight: bool = False) -> None:
        self._points = task.goal + np.array([(0, 0, 0)] if straight else WAYPOINTS[task.name])
        self._next = np.zeros(count, int)

    def act(self, tip: np.ndarray) -> np.ndarray:
        self._next += np.linalg.norm(self._points[self._next] - tip, axis=1) < NEAR
        self._next = np.minimum(self._next, len(self._points) - 1)
        action = 2.5 * (self._points[self._next] - tip) / REACH
        return action / np.maximum(abs(action).max(axis=1, keepdims=True), 1)
