"""Low levels that correct the task-space law.

Each turns an axis of the composite variable into a correction in m/s. The three axes are alike, so
one single-channel law serves them all, each with a state of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from steadyhand.arm.control import task_space
from steadyhand.arm.control.levels import Levels, LowLevel, Motion, Sensed, network
from steadyhand.arm.control.task_space import ArmGains, ArmState
from steadyhand.controller import law as control
from steadyhand.controller.arrays import Array
from steadyhand.controller.law import Signals, State

if TYPE_CHECKING:
    from steadyhand.arm.robot.batch import ArmBatch


class TipTracking(NamedTuple):
    """A `LowLevel` whose subgoal is a position of the tip."""

    name: str
    correction: Callable[[Levels, Signals, Array], Array]  # of the signals and the network's inputs

    def position(self, tip: Array, joints: Array) -> Array:
        return tip

    def planner_view(self, tip: Array, objects: Array, joints: Array) -> list[Array]:
        return [tip, objects]

    def sense(
        self, gains: ArmGains, levels: Levels, state: State, motion: Motion, subgoal: Array
    ) -> Sensed:
        """The inputs are (..., 3, 2): what the core sees on each axis, in command scales."""
        tip = motion.tip, motion.tip_velocity, motion.force
        y = task_space.composite(np, gains, *tip, subgoal)[..., None]
        signals = control.sense(np, levels.law, state, y, np.zeros_like(y))
        both = np.concatenate([signals.proportional, signals.integral], axis=-1)
        error = -signals.measurement / (gains.approach * levels.reach)
        return Sensed(both / levels.law.frame.command_scale, error, signals)

    def act(
        self, levels: Levels, state: State, sensed: Sensed, noise: Array
    ) -> tuple[State, Array, Array]:
        assert sensed.signals is not None
        limit = levels.law.frame.command_max
        command = self.correction(levels, sensed.signals, sensed.inputs) + noise * limit
        state, command = control.act(np, levels.law, state, sensed.signals, command, None)
        return state, command[..., 0], command / limit

    def torque(
        self, gains: ArmGains, arm: ArmState, subgoal: Array, command: Array
    ) -> tuple[Array, Array]:
        work = task_space.scratch_like(arm.mass)
        singular = task_space.wanted_torque(np, gains, arm, subgoal, command, work)
        return work.wanted, singular

    def drive(self, batch: ArmBatch, subgoal: Array, command: Array) -> None:
        batch.step(subgoal, command)


def _core(levels: Levels, signals: Signals, _: Array) -> Array:
    return control.core(levels.law.core, signals.proportional, signals.integral)


def _network(levels: Levels, _: Signals, inputs: Array) -> Array:
    return levels.law.frame.command_max * network(np, levels.tracker, inputs)


def _none(_: Levels, signals: Signals, inputs: Array) -> Array:
    return np.zeros_like(signals.integral)


CORE = TipTracking("core", _core)  # the only one that a proof covers
NETWORK, NO_CORRECTION = TipTracking("network", _network), TipTracking("none", _none)
LowLevels = Mapping[str, LowLevel]
LOW_LEVELS: LowLevels = {each.name: each for each in (CORE, NETWORK, NO_CORRECTION)}
