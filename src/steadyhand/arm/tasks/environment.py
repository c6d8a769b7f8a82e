"""An arm task as a Gymnasium environment, whose action is the subgoal of the certified PI."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.proof.plant import PANDA_MOBILITY, in_range, mobility_bound
from steadyhand.arm.robot.settings import EXACT, Conditions
from steadyhand.arm.tasks.audit import Audit
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import arm_task
from steadyhand.errors import InputError

_BOUND = 100.0  # on each observation: 3 m from the start


class ArmEnv(gymnasium.Env):
    """A step lasts 0.5 s.

    The action is the subgoal's offset from the tip, in units of 3 cm, shortened to length 1. The
    observation is the tip's and the objects' offsets from home in the same unit. The reward is
    minus the mean distance to the goal, in metres.
    """

    def __init__(
        self,
        scene: str | Path = "peg-maze",
        tip: str = "tip",
        stiffness: float | None = None,
        conditions: Conditions = EXACT,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError(
                f"there is no render_mode {render_mode!r}: steadyhand play shows a run"
            )
        self.task = arm_task(scene, tip, stiffness)
        levels = blank_levels(self.task)
        self._rollout = Rollout(self.task, levels, 1, conditions)
        self._audit = Audit(self._rollout.batch)
        self._proved = mobility_bound(self.task.arm) == PANDA_MOBILITY
        self.action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, levels.centre.shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._rollout.restart(0, self.np_random)
        return self._observe(), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != (3,) or not np.isfinite(action).all():
            raise InputError(f"an action must be three finite numbers, not {action}")
        rollout, audit, tally = self._rollout, self._audit, Tally.empty(1)
        audit.clear()
        segment = rollout.follow(np.clip(action, -1, 1)[None], watch=audit)
        covered = self._proved and in_range(audit.stiffness[0], rollout.batch.conditions)
        tally.add(segment.peaks)
        success, ended = bool(segment.success[0]), bool(segment.ended[0])
        info = {
            "is_success": success,
            "diverged": bool(segment.diverged[0]),
            # The subgoal depends on the state, so only the low level's tracking of it is proved.
            "guarantee": "bounded tracking" if covered else "none",
            "in_region": covered and not (tally.singular + tally.limited).any(),
            **tally.summary(),
        }
        return self._observe(), float(segment.reward[0]), success, ended and not success, info

    def _observe(self) -> np.ndarray:
        return np.clip(self._rollout.observe()[0], -_BOUND, _BOUND).astype(np.float32)
