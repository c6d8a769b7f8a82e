"""A learned planner above the law. It sees only what is relative to the goal that it is given.

Leading axes are a batch. Every vector is in the frame of the robot's base.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.control.levels import planner_network
from steadyhand.controller.arrays import Array
from steadyhand.controller.network import Layers

PLANNER_PERIOD = 0.1  # s
MOST_INPUT = 4.0
SIGNALS = ("goal", "velocity", "force", "moment")
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class View(msgspec.Struct, frozen=True):
    """What a planner sees, and how far it may turn the tool."""

    signals: tuple[str, ...]  # of SIGNALS
    history: int  # how many planner periods, the present one included
    detail: float  # m: the size of the features that matter
    turn: float  # the share of the reach that its turns may use
    arrival: tuple[float, ...] = (0.0, 0.0, 0.0)  # m: within this box about the goal it is done


class Planner(NamedTuple):
    layers: Layers
    view: View


def turn_between(start: Array, end: Array) -> Array:
    """sin(angle) times the axis, from one pose's rotation to another's."""
    a, b = (pose[..., 3:].reshape(*pose.shape[:-1], 3, 3) for pose in (start, end))
    crossed = a[..., _NEXT, :] * b[..., _LAST, :] - a[..., _LAST, :] * b[..., _NEXT, :]
    return crossed.sum(axis=-1) / 2


def frame(
    gains: Admittance, view: View, tip: Array, goal: Array, reference: Array, felt: Array
) -> Array:
    """One period's signals, each of size about 1. The last two are of `law.Memory`."""
    offset, turn = (goal[..., :3] - tip[..., :3]) / view.detail, turn_between(tip, goal)
    signals = {
        "goal": [offset, turn * gains.lever / view.detail / 2],
        "velocity": [2 * reference / gains.speed],
        "force": [4 * felt[..., :3] / gains.force],
        "moment": [4 * felt[..., 3:] * gains.lever / gains.force / view.detail],
    }
    seen = np.concatenate([part for name in view.signals for part in signals[name]], axis=-1)
    return softened(seen)


def softened(vectors: Array) -> Array:
    """Each value stays under MOST_INPUT, so that an impact does not drown the rest."""
    return vectors / np.sqrt(1 + vectors * vectors / MOST_INPUT**2)


def frame_size(view: View) -> int:
    return sum(6 if name in SIGNALS[:2] else 3 for name in view.signals)


def remember(history: Array, newest: Array) -> Array:
    """The planner's inputs: the newest frame first. Those from before the episode are zero."""
    return np.concatenate([newest, history], axis=-1)[..., : history.shape[-1]]


def plan(planner: Planner, history: Array) -> Array:
    return planner_network(np, planner.layers, history)


def aim(gains: Admittance, view: View, tip: Array, action: Array) -> Array:
    """The pose at `reach action / max(|action|, 1)` from the tip, in scaled coordinates.

    A column c of the rotation turns by Cayley's formula, with t = tan(angle / 2) times the axis:
    c + 2 t x (c + t x c) / (1 + |t|^2).
    """
    length = np.sqrt((action * action).sum(axis=-1, keepdims=True))
    move = gains.reach * action / np.maximum(length, 1.0)
    t = view.turn * move[..., 3:, None] / (2 * gains.lever)
    rotation = tip[..., 3:].reshape(*tip.shape[:-1], 3, 3)

    def across(c: Array) -> Array:
        return t[..., _NEXT, :] * c[..., _LAST, :] - t[..., _LAST, :] * c[..., _NEXT, :]

    size = (t * t).sum(axis=-2, keepdims=True)
    turned = rotation + 2 * across(rotation + across(rotation)) / (1 + size)
    return np.concatenate([tip[..., :3] + move[..., :3], turned.reshape(*tip.shape[:-1], 9)], -1)
