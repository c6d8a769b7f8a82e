"""A task's side of a batch of episodes, under either controller: its draws, rewards and success."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.kernels import FORCE, MEAN
from steadyhand.arm.tasks import draws
from steadyhand.arm.tasks.scoring import COSTS, Trace, reaches_goal
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.tasks.zones import Zone
from steadyhand.errors import InputError


class Score(NamedTuple):
    """Of the steps under one subgoal, with a row for each simulation."""

    costs: dict[str, np.ndarray]  # each one's mean, times its weight
    reward: np.ndarray  # minus their sum
    success: np.ndarray
    diverged: np.ndarray  # the simulation failed, and so has the episode
    ended: np.ndarray  # for either reason, or at the time limit


class Stage:
    def __init__(self, task: ArmTask, batch: ArmBatch, horizon: int) -> None:
        """`horizon` is the number of control steps under one subgoal."""
        self.task, self.batch, self.horizon, count = task, batch, horizon, batch.count
        self.limit = round(task.seconds / CONTROL_PERIOD)
        self.steps = np.zeros(count, int)
        self.drawn = {key: np.zeros((count, *shape)) for key, shape in task.draws.shapes.items()}
        self.zones = [task.goal_zone] * count
        self._rows = np.zeros((count, self.limit + horizon, 7))  # tip, force and peak
        self._model = copy.copy(task.arm.model) if self.drawn else task.arm.model
        self._data = mujoco.MjData(task.arm.model)
        self._varied = [
            name for name in draws.FIELDS if self.drawn and getattr(self._model, name).size
        ]

    def restart(
        self, slot: int, random: np.random.Generator, options: Mapping[str, ArrayLike] | None = None
    ) -> None:
        """`options` replace drawn values by name. "start" is the tip's position in the scene."""
        task, shapes = self.task, self.task.draws.shapes | {"start": (3,)}
        for name in (options or {}).keys() - shapes.keys():
            raise InputError(f"{task.name} draws no {name!r}, only {', '.join(shapes)}")
        given = {key: draws.numbers(key, v, shapes[key]) for key, v in (options or {}).items()}
        if not given.get("friction", 1) > 0:
            raise InputError("friction must be above 0")
        for name, value in task.draws.draw(random).items():
            self.drawn[name][slot] = given.get(name, value)
        start = given.get("start", self._place(slot).draw(random))
        if "start" in given:
            task.require_free(start, self._model)
        self.batch.reset(slot, task.arm.pose_at(start, self._data), random)
        if "force_bias" in self.drawn:
            self.batch.bias[slot] += self.drawn["force_bias"][slot]
            self.batch.loop.force[slot, :3] = self.batch.bias[slot]
        self.steps[slot] = 0

    def model_of(self, slot: int) -> mujoco.MjModel:
        """The scene as it was drawn, until the next call."""
        for name in self._varied:
            getattr(self._model, name)[:] = self.batch.vary(name)[slot]
        return self._model

    def goals(self, true: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The positions and rotations that a planner is told of now, or the `true` ones."""
        task = self.task
        zones = self.zones if true or "goal" in task.sees else [task.goal_zone] * self.batch.count
        rotations = np.array([zone.rotation for zone in zones])
        if task.path:
            return task.path.at(self.steps * CONTROL_PERIOD), rotations
        return np.array([zone.centre for zone in zones]), rotations

    def record(self) -> None:
        """After each control step."""
        batch, active = self.batch, self.batch.active
        if self.steps[active].max() >= self._rows.shape[1]:  # a caller has gone on past the limit
            self._rows = np.pad(self._rows, ((0, 0), (0, self._rows.shape[1]), (0, 0)))
        force = batch.loop.peaks[:, MEAN:] if batch.moments else batch.loop.force_line[:, -1]
        row = batch.tip, force, batch.loop.peaks[:, FORCE, None]
        self._rows[active, self.steps[active]] = np.concatenate(row, axis=1)[active]
        self.steps[active] += 1

    def trace(self, slot: int, last: int | None = None) -> Trace:
        """The episode so far, or its `last` steps."""
        task, end, zone = self.task, self.steps[slot], self.zones[slot]
        first = end - last if last else 0
        rows, time = self._rows[slot, first:end], CONTROL_PERIOD * np.arange(first + 1, end + 1)
        goal = task.path.at(time) if task.path else zone.centre[None].repeat(len(time), 0)
        asked = task.wanted, task.path, task.requirements.force if task.requirements else 0.0
        return Trace(time, rows[:, :3], goal, rows[:, 3:6], rows[:, 6], zone, *asked)

    def score(self) -> Score:
        task, count = self.task, self.batch.count
        costs = {name: np.zeros(count) for name in task.rewards}
        success, diverged, known = np.zeros(count, bool), self.batch.diverged(), COSTS | task.costs
        for slot in self.batch.active.tolist():
            recent = self.trace(slot, self.horizon)
            for name, weight in task.rewards.items():
                costs[name][slot] = weight * np.mean(known[name](recent))
            success[slot] = task.success(self.trace(slot) if self._remembers else recent)
        success &= ~diverged
        ended = success | diverged | (self.steps >= self.limit)
        return Score(costs, -sum(costs.values(), np.zeros(count)), success, diverged, ended)

    def snapshot(self) -> list[np.ndarray]:
        return [self.steps, *self.drawn.values(), *[self._rows] * self._remembers]

    def restore(self, snapshot: list[np.ndarray]) -> None:
        """Under exact conditions. Restore the batch afterwards."""
        for array, saved in zip(self.snapshot(), snapshot, strict=True):
            array[:] = saved
        for slot in range(self.batch.count):
            self._place(slot)
        self.batch.bias[:] = self.drawn.get("force_bias", 0)

    @property
    def _remembers(self) -> bool:
        return self.task.success is not reaches_goal

    def _place(self, slot: int) -> Zone:
        """Set one simulation's scene and goal. Returns its start."""
        if not self.drawn:
            return self.task.start_zone
        model, drawn = self._model, {name: values[slot] for name, values in self.drawn.items()}
        self.task.draws.apply(self.task.arm.model, drawn, model)
        for name in self._varied:
            self.batch.vary(name)[slot] = getattr(model, name)
        self.zones[slot], start = self.task.zones(model, self._data)
        return start
