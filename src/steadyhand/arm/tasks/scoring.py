"""The named costs of a task, and what counts as success."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.tasks.zones import Zone

FORCE_TOLERANCE = 0.1  # of the wanted force, as a root mean square along a path
SMOOTHING = 5  # control steps
RAMP = 1.0  # s, in which a path comes up to speed


class Path(NamedTuple):
    """The goal waits at the first point, and then moves along straight lines through the rest."""

    points: np.ndarray  # (count, 3), in the scene
    speed: float  # m/s
    wait: float  # s

    @property
    def lengths(self) -> np.ndarray:
        return np.append(0, np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum())

    @property
    def seconds(self) -> float:
        return self.wait + RAMP / 2 + float(self.lengths[-1]) / self.speed

    def at(self, time: np.ndarray) -> np.ndarray:
        ramp = np.clip(time - self.wait, 0, RAMP)
        way = self.speed * (ramp**2 / (2 * RAMP) + np.maximum(time - self.wait - RAMP, 0))
        return np.stack([np.interp(way, self.lengths, axis) for axis in self.points.T], axis=-1)


class Trace(NamedTuple):
    """Control steps of one episode, a row each. It is the truth, in the scene's frame."""

    time: np.ndarray  # s
    tip: np.ndarray
    goal: np.ndarray
    force: np.ndarray  # the net force on the tool; on six axes, its mean over the step
    peak: np.ndarray  # the step's largest sum of the sizes of the contact forces
    zone: Zone  # the goal's, as it was drawn
    wanted: np.ndarray  # (3,) force
    path: Path | None
    allowed: float = 0.0  # N: on six axes, the force of the requirements

    @property
    def off_axis(self) -> np.ndarray:
        """The tip's distance from the goal, square to the zone's z axis."""
        return np.linalg.norm((self.tip - self.goal) @ self.zone.rotation[:, :2], axis=-1)

    @property
    def force_error(self) -> np.ndarray:
        """Along the wanted force, or if there is none along the zone's z axis.

        It is a mean over each 0.1 s, since on MuJoCo's default contact a sliding tool skips.
        """
        size, block = np.linalg.norm(self.wanted), np.arange(len(self.time)) // SMOOTHING
        error = self.force @ (self.wanted / size if size else self.zone.rotation[:, 2]) - size
        return (np.bincount(block, error) / np.bincount(block))[block]


Cost = Callable[[Trace], np.ndarray]  # a value for each row
COSTS: dict[str, Cost] = {
    "distance": lambda trace: np.linalg.norm(trace.tip - trace.goal, axis=-1),
    "off_axis": lambda trace: trace.off_axis,
    "force": lambda trace: trace.peak,
    "excess_force": lambda trace: (trace.peak - trace.allowed).clip(min=0),
    "force_error": lambda trace: abs(trace.force_error),
    "time": lambda trace: np.ones_like(trace.time),
}


def reaches_goal(trace: Trace) -> bool:
    return bool(trace.zone.contains(trace.tip).any())


def follows_path(trace: Trace) -> bool:
    """To its end, within the zone's width of it; and holding any wanted force with no break."""
    assert trace.path is not None
    if trace.time[-1] < trace.path.seconds - CONTROL_PERIOD / 2:
        return False
    on_path = trace.off_axis[trace.time >= trace.path.wait].max() <= trace.zone.half_size[0]
    size = np.linalg.norm(trace.wanted)
    holds = force_rms(trace) <= FORCE_TOLERANCE * size and not loses_contact(trace)
    return bool(on_path and (holds or not size))


def force_rms(trace: Trace) -> float:
    """From when any path begins to move."""
    moving = trace.time >= min(trace.path.wait if trace.path else 0, trace.time[-1])
    return float(np.sqrt(np.mean(trace.force_error[moving] ** 2)))


def loses_contact(trace: Trace) -> bool:
    """For a whole control step, after the first touch."""
    touching = trace.peak > 0
    return bool((np.maximum.accumulate(touching) & ~touching).any())
