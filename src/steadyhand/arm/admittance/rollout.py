"""A batch of episodes under the six-axis law, advanced one planner period at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.admittance import law, planner, travel
from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.planner import PLANNER_PERIOD, Planner, View
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.settings import EXACT, PHYSICS_PERIOD, Conditions
from steadyhand.arm.tasks.stage import Score, Stage
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.controller.build import pi_core
from steadyhand.controller.law import Core

HORIZON = round(PLANNER_PERIOD / CONTROL_PERIOD)


class Period(NamedTuple):
    score: Score
    peaks: np.ndarray  # (HORIZON, n, 8), for a Tally


class SixAxis(NamedTuple):
    """The levels of a six-axis controller."""

    gains: Admittance
    core: Core
    planner: Planner


def blank_six_axis(task: ArmTask, gains: Admittance) -> SixAxis:
    """With the PI, and no network yet.

    A planner is done in the goal zone, widened across its z axis by what it is not told.
    """
    unknown = sum(max(spread.shift) for spread in task.draws.poses.values())
    unknown *= "goal" not in task.sees
    arrival = task.goal_zone.half_size + np.array([1, 1, 0]) * unknown
    quick = travel.Travel(task.travel, task.clear, task.surface, unknown) if task.clear else None
    seen = {name.removeprefix("nominal_") for name in task.sees}
    signals = tuple(name for name in planner.SIGNALS if name in seen)
    box = tuple((arrival * (not task.path)).tolist())
    view = View(signals, int(task.history), task.detail, task.turn, box, quick)
    return SixAxis(gains, pi_core(1), Planner((), view))


class ContactRollout:
    """The law runs in the scene's frame, and the planner in that of the robot's base."""

    def __init__(
        self, task: ArmTask, levels: SixAxis, count: int, conditions: Conditions = EXACT
    ) -> None:
        self.task, self.levels, self.view = task, levels, levels.planner.view
        self.gains = Admittance._make(map(float, levels.gains._replace(period=PHYSICS_PERIOD)))
        self.batch = ArmBatch(task.arm, count, conditions, moments=True)
        self.stage, self.memory = Stage(task, self.batch, HORIZON), law.blank(count)
        self.history = np.zeros((count, self.view.history * planner.frame_size(self.view)))
        self.earlier = np.zeros((count, 2, 3))  # the law's velocity, one and two periods ago
        self.found = np.zeros((count, 2))
        self.wanted = np.tile(np.append(task.wanted, np.zeros(3)), (count, 1))
        self.base = np.reshape(task.arm.base.rotation, (3, 3))

    def restart(
        self, slot: int, random: np.random.Generator, options: Mapping[str, ArrayLike] | None = None
    ) -> None:
        self.stage.restart(slot, random, options)
        for array in self._arrays:
            array[slot] = 0
        self.memory.subgoal[slot] = np.append(self.batch.tip[slot], self.batch.tip_rotation[slot])
        self.history[slot] = self._next_history()[slot]

    def observe(self) -> np.ndarray:
        return self.history.copy()

    def plan(self) -> np.ndarray:
        """A row at a time, so that the batch's size changes no bit."""
        return planner.plan(self.levels.planner, self.history[:, None])[:, 0]

    def tip(self) -> np.ndarray:
        """Its pose, along the base's axes."""
        return _turned_pose(self.base.T, self.batch.tip, self.batch.tip_rotation)

    def goal(self, true: bool = False) -> np.ndarray:
        """Likewise the pose that the planner is told of, or the `true` one."""
        return _turned_pose(self.base.T, *self.stage.goals(true))

    def follow(self, action: np.ndarray, watch: Callable[[ArmBatch], None] | None = None) -> Period:
        aim = planner.aim(self.gains, self.view, self._seen(), action)
        core, peaks = self.levels.core, []
        target = self.memory.subgoal[:] = _turned_pose(self.base, aim[:, :3], aim[:, 3:])
        self.earlier[:, 1], self.earlier[:, 0] = self.earlier[:, 0], self.memory.reference[:, :3]
        for _ in range(HORIZON):
            self.batch.step_admittance(self.gains, core, self.memory, target, self.wanted)
            self.stage.record()
            peaks.append(self.batch.loop.peaks.copy())
            if watch is not None:
                watch(self.batch)
        self.history[:] = self._next_history()
        return Period(self.stage.score(), np.array(peaks))

    def snapshot(self) -> Any:
        """All that `restore` needs, under exact conditions."""
        return self.batch.world.state, self.batch.loop, self._arrays, self.stage.snapshot()

    def restore(self, snapshot: Any) -> None:
        state, loop, own, stage = snapshot
        self.stage.restore(stage)
        self.batch.restore(state, loop)
        for array, saved in zip(self._arrays, own, strict=True):
            array[:] = saved

    @property
    def _arrays(self) -> list[np.ndarray]:
        return [*self.memory, self.history, self.earlier, self.found]

    def _seen(self) -> travel.Seen:
        vectors = self.memory.reference, self.memory.felt
        reference, felt = ((each.reshape(-1, 2, 3) @ self.base).reshape(-1, 6) for each in vectors)
        seen = travel.Seen(self.tip(), self.goal(), reference, felt, self.found)
        seen = travel.locate(self.gains, self.view.travel, seen)
        self.found[:] = seen.found
        return seen

    def _next_history(self) -> np.ndarray:
        return planner.remember(self.history, planner.frame(self.gains, self.view, self._seen()))


def _turned_pose(turn: np.ndarray, position: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    parts = turn @ position[..., None], turn @ rotation.reshape(-1, 3, 3)
    return np.concatenate([part.reshape(len(position), -1) for part in parts], axis=1)
