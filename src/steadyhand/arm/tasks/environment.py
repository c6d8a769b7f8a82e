"""An arm task as a Gymnasium environment, whose action is the subgoal of a certified low level."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.admittance.design import design
from steadyhand.arm.admittance.rollout import blank_six_axis
from steadyhand.arm.proof.plant import PANDA_MOBILITY, in_range, mobility_bound
from steadyhand.arm.robot.settings import EXACT, Conditions
from steadyhand.arm.tasks.audit import Audit
from steadyhand.arm.tasks.episodes import rollout_of
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask, arm_task
from steadyhand.errors import InputError

_BOUND = 100.0  # on each observation: 3 m from the start


class ArmEnv(gymnasium.Env):
    """The action is the subgoal's offset from the tip, in units of the reach, cut to length 1.

    On three axes a step lasts 0.5 s, the reach is 3 cm, and the observation is the tip's and the
    objects' offsets from home in that unit. On six a step lasts 0.1 s. `scene` may be an `ArmTask`.
    The `options` of `reset` replace what the task draws, by name.
    """

    def __init__(
        self,
        scene: str | Path | ArmTask = "peg-maze",
        tip: str = "tip",
        stiffness: float | None = None,
        conditions: Conditions = EXACT,
        render_mode: None = None,
        arm: str | Path | None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError(
                f"there is no render_mode {render_mode!r}: steadyhand play shows a run"
            )
        task = scene if isinstance(scene, ArmTask) else arm_task(scene, tip, stiffness, arm=arm)
        asked = task.requirements
        levels = (
            blank_six_axis(task, design(task.arm, asked).gains) if asked else blank_levels(task)
        )
        self.task, self._rollout = task, rollout_of(task, levels, 1, conditions)
        self._audit = Audit(self._rollout.stage)
        self._proved = not asked and mobility_bound(task.arm) == PANDA_MOBILITY
        self.action_space = gymnasium.spaces.Box(-1, 1, (6 if asked else 3,), np.float32)
        shape = self._rollout.observe().shape[1:]
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._rollout.restart(0, self.np_random, options)
        drawn = {name: values[0].copy() for name, values in self._rollout.stage.drawn.items()}
        return self._observe(), {"drawn": drawn}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != (shape := self.action_space.shape) or not np.isfinite(action).all():
            raise InputError(f"an action must be finite numbers of shape {shape}, not {action}")
        rollout, audit, tally = self._rollout, self._audit, Tally.empty(1)
        audit.clear()
        segment = rollout.follow(np.clip(action, -1, 1)[None], watch=audit)
        covered = self._proved and in_range(audit.stiffness[0], rollout.batch.conditions)
        tally.add(segment.peaks)
        success, ended = bool(segment.score.success[0]), bool(segment.score.ended[0])
        info = {
            "is_success": success,
            "diverged": bool(segment.score.diverged[0]),
            # The subgoal depends on the state, so only the low level's tracking of it is proved.
            "guarantee": "bounded tracking" if covered else "none",
            "in_region": covered and not (tally.singular + tally.limited).any(),
            "costs": {name: float(cost[0]) for name, cost in segment.score.costs.items()},
            **tally.summary(),
        }
        return self._observe(), float(segment.score.reward[0]), success, ended and not success, info

    def _observe(self) -> np.ndarray:
        return np.clip(self._rollout.observe()[0], -_BOUND, _BOUND).astype(np.float32)
