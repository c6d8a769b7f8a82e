"""A batch of episodes, advanced one subgoal at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.control import levels as arm_levels
from steadyhand.arm.control.levels import Levels, Motion, Sensed
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.settings import EXACT, Conditions
from steadyhand.arm.tasks.stage import Score, Stage
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.controller.cycle import blank_state
from steadyhand.controller.law import State
from steadyhand.controller.residual import Budget


class Segment(NamedTuple):
    """What happened under one subgoal: h control steps of n simulations."""

    inputs: np.ndarray  # (h + 1, n, ...) the low level's
    commands: np.ndarray  # (h, n, ...) from -1 to 1
    errors: np.ndarray  # (h + 1, n, ...) what the low level should bring to zero, over its scale
    peaks: np.ndarray  # (h, n, 4), for a Tally
    score: Score


class Rollout:
    """Episode k of a seed is the same in any slot of any batch. Nothing restarts by itself."""

    def __init__(
        self,
        task: ArmTask,
        levels: Levels,
        count: int,
        conditions: Conditions = EXACT,
    ) -> None:
        self.task, self.levels = task, levels
        self.batch = ArmBatch(task.arm, count, conditions)
        self.stage = Stage(task, self.batch, levels.horizon)
        self.low_state = blank_state(levels.law, count, 3)
        positions, dofs = task.arm.positions, task.arm.dofs
        self._joints, self._dofs = (
            slice(positions[0], positions[-1] + 1),
            slice(dofs[0], dofs[-1] + 1),
        )
        self.action_size = len(levels.low_level.position(task.home_tip, positions))

    def restart(
        self, slot: int, random: np.random.Generator, options: Mapping[str, ArrayLike] | None = None
    ) -> None:
        self.stage.restart(slot, random, options)
        arrays = [np.array(array) for array in _flat(self.low_state)]  # some fields share memory
        for array in arrays:
            array[slot] = 0
        self.low_state = _nested(arrays)

    def observe(self) -> np.ndarray:
        qpos = self.batch.qpos
        objects, joints = qpos[:, self.task.objects], qpos[:, self._joints]
        if "goal" in self.task.sees:
            objects = np.hstack([objects, self.stage.goals()[0]])
        return arm_levels.planner_inputs(np, self.levels, self.batch.tip, objects, joints)

    def plan(self) -> np.ndarray:
        """The planner's actions, a row at a time, so that the batch's size changes no bit."""
        return arm_levels.plan(np, self.levels, self.observe()[:, None])[:, 0]

    def follow(
        self,
        action: np.ndarray,
        noise: np.ndarray | None = None,
        watch: Callable[[ArmBatch], None] | None = None,
    ) -> Segment:
        """Track the subgoal that `action` sets. `noise` (h, n, ...) disturbs the low level."""
        levels, low_level, batch = self.levels, self.levels.low_level, self.batch
        goal = arm_levels.subgoal(np, levels, batch.tip, batch.qpos[:, self._joints], action)
        seen, shares, peaks = [self._sense(goal)], [], []
        for step in range(levels.horizon):
            added = 0.0 if noise is None else noise[step]
            self.low_state, command, share = low_level.act(levels, self.low_state, seen[-1], added)
            low_level.drive(batch, goal, command)
            shares.append(share)
            seen.append(self._sense(goal))
            self.stage.record()
            peaks.append(batch.loop.peaks.copy())
            if watch is not None:
                watch(batch)
        return Segment(
            inputs=np.array([sensed.inputs for sensed in seen]),
            commands=np.array(shares),
            errors=np.array([sensed.error for sensed in seen]),
            peaks=np.array(peaks),
            score=self.stage.score(),
        )

    def blank_segment(self) -> Segment:
        """Zeros in the shapes that `follow` returns."""
        steps, count = self.levels.horizon, self.batch.count
        inputs, errors, _ = self._sense(np.zeros((count, self.action_size)))
        shapes: tuple = (
            (steps + 1, *inputs.shape),
            (steps, *errors.shape),
            (steps + 1, *errors.shape),
        )
        score = Score({}, np.zeros(count), *np.zeros((3, count), bool))
        return Segment._make([*map(np.zeros, (*shapes, (steps, count, 4))), score])

    def snapshot(self) -> Any:
        """All that `restore` needs, under exact conditions."""
        return self.batch.world.state, self.batch.loop, _flat(self.low_state), self.stage.snapshot()

    def restore(self, snapshot: Any) -> None:
        state, loop, low_state, stage = snapshot
        self.stage.restore(stage)
        self.batch.restore(state, loop)
        self.low_state = _nested(low_state)

    def _sense(self, goal: np.ndarray) -> Sensed:
        batch, levels = self.batch, self.levels
        joints = batch.qpos[:, self._joints], batch.qvel[:, self._dofs]
        motion = Motion(batch.tip, batch.tip_velocity(), batch.loop.force, *joints)
        return levels.low_level.sense(self.task.arm.gains, levels, self.low_state, motion, goal)


def _flat(state: State) -> list[np.ndarray]:
    """In the order that checkpoints have."""
    linear, command, earlier, measurement, reference, budget, _ = state
    return [linear, earlier, command, measurement, reference, *budget]


def _nested(arrays: list[np.ndarray]) -> State:
    linear, earlier, command, measurement, reference, *budget = arrays
    return State(linear, command, earlier, measurement, reference, Budget(*budget))
