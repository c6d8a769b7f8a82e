"""A learned planner above the law. It sees only what is relative to the goal that it is given.

Leading axes are a batch. Every vector is in the frame of the robot's base.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.travel import Seen, Travel, dot, is_clear_ahead, paced
from steadyhand.arm.control.levels import planner_network
from steadyhand.controller.arrays import Array
from steadyhand.controller.network import Layers

PLANNER_PERIOD = 0.1  # s
MOST_INPUT = 4.0
SIGNALS = ("goal", "velocity", "force", "moment")
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class View(msgspec.Struct, frozen=True):
    """What a planner sees, how far it may turn the tool, and where it may travel quickly."""

    signals: tuple[str, ...]  # of SIGNALS
    history: int  # how many planner periods, the present one included
    detail: float  # m: the size of the features that matter
    turn: float  # the share of the reach that its turns may use
    arrival: tuple[float, ...] = (0.0, 0.0, 0.0)  # m: within this box about the goal it is done
    travel: Travel | None = None


class Planner(NamedTuple):
    layers: Layers
    view: View


def turn_between(start: Array, end: Array) -> Array:
    """sin(angle) times the axis, from one pose's rotation to another's."""
    a, b = (pose[..., 3:].reshape(*pose.shape[:-1], 3, 3) for pose in (start, end))
    crossed = a[..., _NEXT, :] * b[..., _LAST, :] - a[..., _LAST, :] * b[..., _NEXT, :]
    return crossed.sum(axis=-1) / 2


def frame(gains: Admittance, view: View, seen: Seen) -> Array:
    """One period's signals, each of size about 1."""
    tip, goal, reference, felt, _ = seen
    offset, turn = (goal[..., :3] - tip[..., :3]) / view.detail, turn_between(tip, goal)
    signals = {
        "goal": [offset, turn * gains.lever / view.detail / 2],
        "velocity": [2 * reference / gains.speed],
        "force": [4 * felt[..., :3] / gains.force],
        "moment": [4 * felt[..., 3:] * gains.lever / gains.force / view.detail],
    }
    return softened(np.concatenate([x for name in view.signals for x in signals[name]], axis=-1))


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


def aim(gains: Admittance, view: View, seen: Seen, action: Array) -> Array:
    """The inner subgoal: `reach action / max(|action|, 1)` from the tip, in scaled coordinates.

    Until it is past any clear stretches the tool is held at the goal's orientation, for which they
    are clear.
    """
    move = gains.reach * _within_ball(action)
    shift, turn = move[..., :3], view.turn * move[..., 3:]
    if view.travel:
        shift = paced(gains, view.travel, seen, shift, PLANNER_PERIOD)
        upright = _within_ball(turn_between(seen.tip, seen.goal) * gains.lever / gains.reach)
        turn = np.where(is_clear_ahead(view.travel, seen), gains.reach * upright, turn)
    return _moved(seen.tip, shift, turn / gains.lever)


def _within_ball(vectors: Array) -> Array:
    return vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1.0)


def _moved(tip: Array, shift: Array, turn: Array) -> Array:
    """A column c of the rotation turns by Cayley's formula, with t = `turn` / 2:

    c + 2 t x (c + t x c) / (1 + |t|^2)
    """
    t = turn[..., None] / 2
    rotation = tip[..., 3:].reshape(*tip.shape[:-1], 3, 3)

    def across(c: Array) -> Array:
        return t[..., _NEXT, :] * c[..., _LAST, :] - t[..., _LAST, :] * c[..., _NEXT, :]

    size = (t * t).sum(axis=-2, keepdims=True)
    turned = rotation + 2 * across(rotation + across(rotation)) / (1 + size)
    return np.concatenate([tip[..., :3] + shift, turned.reshape(*tip.shape[:-1], 9)], -1)
