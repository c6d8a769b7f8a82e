"""The two levels above the task-space law, for NumPy and JAX. Leading axes are a batch.

Every `horizon` control periods the planner sets a subgoal within `reach` of the tip. Every control
period the low level turns each axis of the composite variable into a correction. The three axes
are alike, so one single-channel law serves them all, each with a state of its own.

HIRO plans and tracks in joint space instead, and its low level gives torques.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Law, Namespace

Layers = tuple[tuple[Array, Array], ...]
LowLevel = Literal["core", "network", "none", "joints"]

CONTROL_PERIOD = 0.02  # s, of the low level
# HIRO's networks see joint angles, speeds and forces in these units.
JOINT_SCALE, JOINT_SPEED_SCALE, FORCE_SCALE = 0.2, 0.3, 5.0


class Levels(NamedTuple):
    planner: Layers
    centre: Array  # of the planner's inputs: the tip, the objects' joints, and for HIRO the arm's
    scale: Array
    frequencies: Array  # (inputs, waves)
    reach: float  # m, or for HIRO rad
    horizon: int
    low_level: LowLevel
    law: Law  # its core runs only if `low_level` is "core"
    tracker: Layers  # the low level's unconstrained network, if it has one
    torque_scale: Array  # N m for each unit of HIRO's output


def network(xp: Namespace, layers: Layers, inputs: Array) -> Array:
    """A low level's network, with outputs from -1 to 1."""
    return xp.tanh(_layers(xp, layers, inputs))


def planner_network(xp: Namespace, layers: Layers, features: Array) -> Array:
    """A point in the unit ball. Unlike tanh on each axis, it can still turn at full length."""
    raw = _layers(xp, layers, features)
    return raw / xp.sqrt(1 + (raw * raw).sum(axis=-1, keepdims=True))


def planner_inputs(
    xp: Namespace, levels: Levels, tip: Array, objects: Array, joints: Array
) -> Array:
    parts = [tip, objects, joints] if levels.low_level == "joints" else [tip, objects]
    return (xp.concatenate(parts, axis=-1) - levels.centre) / levels.scale


def planner_features(xp: Namespace, frequencies: Array, inputs: Array) -> Array:
    """Fixed waves beside the inputs let a small network tell the two sides of a wall apart."""
    phases = inputs @ frequencies
    return xp.concatenate([inputs, xp.sin(phases), xp.cos(phases)], axis=-1)


def plan(xp: Namespace, levels: Levels, inputs: Array) -> Array:
    return planner_network(xp, levels.planner, planner_features(xp, levels.frequencies, inputs))


def subgoal(xp: Namespace, levels: Levels, position: Array, action: Array) -> Array:
    """Where `action` points from the tip, or for HIRO from the joint angles: within `reach`."""
    length = xp.sqrt((action * action).sum(axis=-1, keepdims=True))
    return position + levels.reach * action / xp.maximum(length, 1.0)


def start(xp: Namespace, levels: Levels, like: Array) -> control.State:
    """The low level at rest, for a composite variable shaped `like`."""
    zero = xp.zeros_like(like[..., None])
    return control.start(xp, levels.law, zero, zero)


def sense(xp: Namespace, levels: Levels, state: control.State, composite: Array) -> control.Signals:
    y = composite[..., None]
    return control.sense(xp, levels.law, state, y, xp.zeros_like(y))


def tracker_inputs(xp: Namespace, law: Law, signals: control.Signals) -> Array:
    """(..., 3, 2): what the core sees on each axis, in command scales."""
    both = xp.concatenate([signals.proportional, signals.integral], axis=-1)
    return both / law.frame.command_scale


def correct(
    xp: Namespace, levels: Levels, state: control.State, signals: control.Signals, noise: Array = 0
) -> tuple[control.State, Array]:
    """The next state and the correction (..., 3) in m/s. `noise` is a share of the limit."""
    law = levels.law
    if levels.low_level == "none":
        return state, xp.zeros_like(signals.integral[..., 0])
    if levels.low_level == "core":
        command = control.core(law.core, signals.proportional, signals.integral)
    else:
        inputs = tracker_inputs(xp, law, signals)
        command = law.frame.command_max * network(xp, levels.tracker, inputs)
    command = command + noise * law.frame.command_max
    state, command = control.act(xp, law, state, signals, command, None)
    return state, command[..., 0]


def joint_inputs(
    xp: Namespace, levels: Levels, goal: Array, joints: Array, speeds: Array, force: Array
) -> Array:
    """What HIRO's low level sees. The relative goal comes first, so relabelling can replace it."""
    home = levels.centre[-joints.shape[-1] :]
    parts = [(goal - joints) / levels.reach, (joints - home) / JOINT_SCALE]
    return xp.concatenate([*parts, speeds / JOINT_SPEED_SCALE, xp.tanh(force / FORCE_SCALE)], -1)


def _layers(xp: Namespace, layers: Layers, inputs: Array) -> Array:
    for weight, bias in layers[:-1]:
        inputs = xp.maximum(inputs @ weight + bias, 0.0)
    weight, bias = layers[-1]
    return inputs @ weight + bias
