"""Quick travel along the goal's z axis, where the task says that the way is clear.

The speed of the requirements is for meeting things. This raises it between them, whatever the
planner has learned, so exploration is as gentle as the trained planner. Leading axes are a batch.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.arm.admittance.law import Admittance
from steadyhand.controller.arrays import Array

TOUCH = 0.25  # of the force allowed
# Of the speed allowed, until a stated surface is found or passed. A tool sinks into it in
# proportion to its speed, and between two edges it can then wedge.
LANDING = 0.5


class Travel(msgspec.Struct, frozen=True):
    """Distances are in m before the true goal, along its z axis."""

    speed: float  # m/s
    clear: tuple[tuple[float, float], ...]  # the near and the far end of each stretch
    surface: float  # that the tool meets head-on, or 0
    unknown: float  # how far the goal may be from where it is said to be


class Seen(NamedTuple):
    tip: Array  # a pose, as is the next
    goal: Array
    reference: Array  # of `law.Memory`, as is the next
    felt: Array
    found: Array  # (2,) 1 once the surface is found, and how much further it was than expected

    @property
    def axis(self) -> Array:
        return self.goal[..., 5::3]

    @property
    def distance(self) -> Array:
        return dot(self.goal[..., :3] - self.tip[..., :3], self.axis)


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1, keepdims=True)


def locate(gains: Admittance, travel: Travel | None, seen: Seen) -> Seen:
    """Move the goal along its axis, by what the first touch of the surface has shown.

    A touch is head-on if its force is within 45 degrees of the axis, which friction's is not.
    """
    if not (travel and travel.surface):
        return seen
    force, further = seen.felt[..., :3], travel.surface - seen.distance
    push = -dot(force, seen.axis)
    touch = (push > TOUCH * gains.force) & (2 * push * push > dot(force, force))
    first = np.where(touch & (abs(further) < travel.unknown), 1 - seen.found[..., :1], 0.0)
    found = seen.found + np.concatenate([first, first * further], axis=-1)
    position = seen.goal[..., :3] + found[..., 1:] * seen.axis
    return seen._replace(goal=np.concatenate([position, seen.goal[..., 3:]], -1), found=found)


def paced(gains: Admittance, travel: Travel, seen: Seen, shift: Array, period: float) -> Array:
    """`shift`, a lead within the reach, with its part toward the goal raised or cut.

    x + w / cutoff advances at the speed asked for, which gives the most from which the tip can
    still brake by the end of its stretch. The gain fades as the force nears the force allowed.
    """
    margin, distance = _margin(travel, seen), seen.distance
    ahead: Array = 0.0
    for near, far in travel.clear:
        ahead = np.maximum(ahead, np.where(distance + margin < far, distance - margin - near, 0.0))
    coast = np.maximum(dot(seen.reference[..., :3], seen.axis), 0.0) / gains.cutoff
    quick = np.minimum((ahead - coast) / period, travel.speed) / gains.speed
    slow: Array = 1.0
    if travel.surface:
        slow = np.where(distance + margin > travel.surface, LANDING, 1.0)
        slow = np.maximum(slow, seen.found[..., :1])
    force, along = seen.felt[..., :3] / gains.force, np.maximum(dot(shift, seen.axis), 0.0)
    most = slow + np.maximum(quick - slow, 0.0) * np.maximum(1 - dot(force, force), 0.0)
    lead = np.minimum(along * np.maximum(most, 1.0), most * gains.reach)
    return shift + (lead - along) * seen.axis


def is_clear_ahead(travel: Travel, seen: Seen) -> Array:
    return seen.distance - _margin(travel, seen) > min(travel.clear)[0]


def _margin(travel: Travel, seen: Seen) -> Array:
    return travel.unknown * (1 - seen.found[..., :1])
