"""A batch of episodes, advanced one subgoal at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from steadyhand.arm.control import levels as arm_levels
from steadyhand.arm.control.levels import Levels
from steadyhand.arm.control.task_space import composite
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.settings import CONTROL_PERIOD, EXACT, Conditions
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.controller.law import State


class Stretch(NamedTuple):
    """What happened under one subgoal: h control steps of n simulations."""

    inputs: np.ndarray  # (h + 1, n, ...) the low level's
    commands: np.ndarray  # (h, n, ...) from -1 to 1
    errors: np.ndarray  # (h + 1, n, ...) what the low level should bring to zero, over its scale
    peaks: np.ndarray  # (h, n, 4), for a Tally
    reward: np.ndarray  # (n,) minus the mean distance to the goal, m
    success: np.ndarray  # (n,) the tip has been in the goal zone
    diverged: np.ndarray  # (n,) the simulation failed, and so has the episode
    ended: np.ndarray  # (n,) for either reason, or at the time limit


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
        self.limit = round(task.seconds / CONTROL_PERIOD)
        self.steps = np.zeros(count, int)
        self.low_state = _own(arm_levels.start(np, levels, np.zeros((count, 3))))
        self._joints, self._dofs = task.arm.positions, task.arm.dofs
        self.action_size = len(self._joints) if levels.low_level == "joints" else 3
        self._data = mujoco.MjData(task.arm.model)

    def restart(self, slot: int, random: np.random.Generator) -> None:
        pose = self.task.arm.pose_at(self.task.draw_start(random), self._data)
        self.batch.reset(slot, pose, random)
        self.steps[slot] = 0
        self.low_state = _own(self.low_state)
        fresh = arm_levels.start(np, self.levels, np.zeros(3))
        for array, value in zip(_arrays(self.low_state), _arrays(fresh), strict=True):
            array[slot] = value

    def observe(self) -> np.ndarray:
        qpos = self.batch.qpos
        objects, joints = qpos[:, self.task.objects], qpos[:, self._joints]
        return arm_levels.planner_inputs(np, self.levels, self.batch.tip, objects, joints)

    def plan(self) -> np.ndarray:
        """The planner's actions, a row at a time, so that the batch's size changes no bit."""
        return arm_levels.plan(np, self.levels, self.observe()[:, None])[:, 0]

    def follow(
        self,
        action: np.ndarray,
        noise: np.ndarray | None = None,
        watch: Callable[[ArmBatch], None] | None = None,
    ) -> Stretch:
        """Track the subgoal that `action` sets. `noise` (h, n, ...) disturbs the low level."""
        levels, batch = self.levels, self.batch
        in_joints = levels.low_level == "joints"
        position = batch.qpos[:, self._joints] if in_joints else batch.tip
        goal = arm_levels.subgoal(np, levels, position, action)
        sense = self._sense_joints if in_joints else self._sense_tip
        drive = self._drive_joints if in_joints else self._drive_tip
        seen, commands, tips, peaks = [sense(goal)], [], [], []
        for step in range(levels.horizon):
            commands.append(drive(goal, seen[-1], 0.0 if noise is None else noise[step]))
            seen.append(sense(goal))
            tips.append(batch.tip.copy())
            peaks.append(batch.loop.peaks.copy())
            if watch is not None:
                watch(batch)
        self.steps += levels.horizon
        path = np.array(tips)
        distance = np.linalg.norm(path - self.task.goal, axis=-1)
        diverged = batch.diverged()
        success = self.task.goal_zone.contains(path).any(axis=0) & ~diverged
        return Stretch(
            inputs=np.array([sight[0] for sight in seen]),
            commands=np.array(commands),
            errors=np.array([sight[1] for sight in seen]),
            peaks=np.array(peaks),
            reward=-distance.mean(axis=0),
            success=success,
            diverged=diverged,
            ended=success | diverged | (self.steps >= self.limit),
        )

    def blank_stretch(self) -> Stretch:
        """Zeros in the shapes that `follow` returns."""
        steps, count = self.levels.horizon, self.batch.count
        sense = self._sense_joints if self.levels.low_level == "joints" else self._sense_tip
        inputs, errors, *_ = sense(np.zeros((count, self.action_size)))
        shapes: tuple = (
            (steps + 1, *inputs.shape),
            (steps, *errors.shape),
            (steps + 1, *errors.shape),
        )
        numbers = map(np.zeros, (*shapes, (steps, count, 4), count))
        return Stretch(*numbers, *np.zeros((3, count), bool))

    def snapshot(self) -> Any:
        """All that `restore` needs, under exact conditions."""
        return self.batch.world.state, self.batch.loop, self.low_state, self.steps

    def restore(self, snapshot: Any) -> None:
        state, loop, low_state, self.steps[:] = snapshot
        self.batch.restore(state, loop)
        self.low_state = _own(low_state)

    def _sense_tip(self, goal: np.ndarray) -> tuple:
        batch, levels, gains = self.batch, self.levels, self.task.arm.gains
        y = composite(np, gains, batch.tip, batch.tip_velocity(), batch.loop.force, goal)
        signals = arm_levels.sense(np, levels, self.low_state, y)
        error = -signals.measurement / (gains.approach * levels.reach)
        return arm_levels.tracker_inputs(np, levels.law, signals), error, signals

    def _drive_tip(self, goal: np.ndarray, seen: tuple, noise: Any) -> np.ndarray:
        levels = self.levels
        self.low_state, correction = arm_levels.correct(np, levels, self.low_state, seen[2], noise)
        self.batch.step(goal, correction)
        return correction[..., None] / levels.law.frame.command_max

    def _sense_joints(self, goal: np.ndarray) -> tuple:
        batch = self.batch
        joints, speeds = batch.qpos[:, self._joints], batch.qvel[:, self._dofs]
        inputs = arm_levels.joint_inputs(np, self.levels, goal, joints, speeds, batch.loop.force)
        return inputs, inputs[:, : len(self._joints)]

    def _drive_joints(self, _: np.ndarray, seen: tuple, noise: Any) -> np.ndarray:
        command = arm_levels.network(np, self.levels.tracker, seen[0][:, None])[:, 0]
        command = np.clip(command + noise, -1, 1)
        self.batch.step_joints(command * self.levels.torque_scale)
        return command


def _arrays(state: State) -> list[np.ndarray]:
    return [*state[:-1], *state.budget]


def _own(state: State) -> State:
    """A copy whose fields share no memory, so that one slot can be written."""
    return State._make(
        [*map(np.array, state[:-1]), state.budget._make(map(np.array, state.budget))]
    )
