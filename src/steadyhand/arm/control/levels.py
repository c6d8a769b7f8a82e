"""The two levels above the task-space law, for NumPy and JAX. Leading axes are a batch.

Every `horizon` control periods the planner sets a subgoal within `reach` of the tip. Every control
period a low level tracks that subgoal.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

from steadyhand.arm.control.task_space import ArmGains, ArmState
from steadyhand.controller.arrays import Array, Namespace
from steadyhand.controller.law import Law, Signals, State
from steadyhand.controller.network import Layers, forward

if TYPE_CHECKING:
    from steadyhand.arm.robot.batch import ArmBatch

CONTROL_PERIOD = 0.02  # s, of the low level


class Motion(NamedTuple):
    """What a low level may read, in the scene's frame."""

    tip: Array
    tip_velocity: Array
    force: Array
    joints: Array
    speeds: Array


class Sensed(NamedTuple):
    inputs: Array  # of the low level's network
    error: Array  # what the low level should bring to zero, over its scale
    signals: Signals | None  # of the law, if it runs


class LowLevel(Protocol):
    """What stands between the planner's subgoal and the torques. It keeps no state of its own."""

    @property
    def name(self) -> str:
        """As it is saved."""

    def position(self, tip: Array, joints: Array) -> Array:
        """The coordinates in which a subgoal is set. A command has as many."""

    def planner_view(self, tip: Array, objects: Array, joints: Array) -> list[Array]:
        """Those of these that the planner sees."""

    def sense(
        self, gains: ArmGains, levels: Levels, state: State, motion: Motion, subgoal: Array
    ) -> Sensed: ...

    def act(
        self, levels: Levels, state: State, sensed: Sensed, noise: Array
    ) -> tuple[State, Array, Array]:
        """The next state, the command, and the command as a share of its limit, like `noise`."""

    def torque(
        self, gains: ArmGains, arm: ArmState, subgoal: Array, command: Array
    ) -> tuple[Array, Array]:
        """The joint torques before any limit, and how far a singularity changed them."""

    def drive(self, batch: ArmBatch, subgoal: Array, command: Array) -> None:
        """Apply those torques, within their limits, for one control period of a simulation."""


class Levels(NamedTuple):
    planner: Layers
    centre: Array  # of the planner's inputs
    scale: Array
    frequencies: Array  # (inputs, features)
    reach: float  # of a subgoal
    horizon: int
    low_level: LowLevel
    law: Law
    tracker: Layers  # the low level's unconstrained network, if it has one
    torque_scale: Array  # N m for each unit of that network's output, if it gives torques


def network(xp: Namespace, layers: Layers, inputs: Array) -> Array:
    """A low level's network, with outputs from -1 to 1."""
    return xp.tanh(_relu_network(xp, layers, inputs))


def planner_network(xp: Namespace, layers: Layers, features: Array) -> Array:
    """a / sqrt(1 + |a|^2), in the unit ball. Unlike tanh, it can still turn at full length."""
    raw = _relu_network(xp, layers, features)
    return raw / xp.sqrt(1 + (raw * raw).sum(axis=-1, keepdims=True))


def planner_inputs(
    xp: Namespace, levels: Levels, tip: Array, objects: Array, joints: Array
) -> Array:
    seen = xp.concatenate(levels.low_level.planner_view(tip, objects, joints), axis=-1)
    return (seen - levels.centre) / levels.scale


def planner_features(xp: Namespace, frequencies: Array, inputs: Array) -> Array:
    """[x, sin(x B), cos(x B)]: Fourier features let a small network tell a wall's sides apart."""
    phases = inputs @ frequencies
    return xp.concatenate([inputs, xp.sin(phases), xp.cos(phases)], axis=-1)


def plan(xp: Namespace, levels: Levels, inputs: Array) -> Array:
    return planner_network(xp, levels.planner, planner_features(xp, levels.frequencies, inputs))


def subgoal(xp: Namespace, levels: Levels, tip: Array, joints: Array, action: Array) -> Array:
    """position + reach action / max(|action|, 1)"""
    length = xp.sqrt((action * action).sum(axis=-1, keepdims=True))
    return levels.low_level.position(tip, joints) + levels.reach * action / xp.maximum(length, 1.0)


def _relu_network(xp: Namespace, layers: Layers, inputs: Array) -> Array:
    return forward(lambda values: xp.maximum(values, 0.0), layers, inputs)
