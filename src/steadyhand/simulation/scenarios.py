"""The kinds of scenario in a plant's life. Each starts at rest anywhere, under a standing load.

Moves are from 0.5% to 100% of the range, evenly on a log scale. Times are in the core's responses.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from steadyhand.plants.duty import Profile
from steadyhand.plants.plant import Plant
from steadyhand.simulation.episodes import Course, Draws, Episodes

if TYPE_CHECKING:
    from steadyhand.simulation.task import Task

SET_POINTS, STEP, LOAD_CHANGE = "set-points", "step", "load change"
SATURATION, MEASURED = "saturation", "measured disturbance"
LOAD_IN_A_MOVE, LOAD_AFTER_A_MOVE = "load in a move", "load after a move"
STEPS = (SET_POINTS, STEP, "overlapping steps", "staircase", SATURATION)  # these have an overshoot
LOADED = (LOAD_IN_A_MOVE, LOAD_AFTER_A_MOVE)  # in these a load and a move can cancel
SMALLEST = 0.005
STAIRS = 5
MOST_RAMPS = 128  # a stretch of the user's profile with more rows is resampled


class Scene:
    """A batch of one kind as it is put together. `move` fits in the range, from where it rests."""

    def __init__(self, task: Task, episodes: Episodes, factors: np.ndarray, draws: Draws) -> None:
        self.task, self.episodes, self.factors, self.draws = task, episodes, factors, draws
        self.t, self.bound = len(task.plant.tracked), load_bounds(task.plant)
        load = draws.uniform(-self.bound, self.bound, len(self.bound))
        self.other_load = draws.uniform(-self.bound, self.bound, len(self.bound)) - load
        self.course = Course.resting(np.pad(load, ((0, 0), (self.t, 0))), ramps(task.plant))
        self.place(SMALLEST)

    def place(self, smallest: float) -> None:
        allowed, direction = self.task.reference_range, self.draws.uniform(-1, 1, self.t)
        self.share = self.draws.log_uniform(smallest, 1, 1)
        direction /= abs(direction).max(axis=-1, keepdims=True)
        self.move = 2 * allowed.radius * self.share * direction
        ends = allowed.low - self.move.clip(max=0), allowed.high - self.move.clip(min=0)
        self.course.base[:, : self.t] = self.draws.uniform(*ends, self.t)

    def time(self, low: float, high: float) -> np.ndarray:
        return np.ceil(self.task.response * self.draws.log_uniform(low, high))

    def ramp(self, index: int, size: np.ndarray, start: object = 0, span: object = 1) -> None:
        self.course.sizes[:, index, : size.shape[-1]] = size
        self.course.starts[:, index], self.course.spans[:, index] = start, span

    def as_load(self, size: np.ndarray) -> np.ndarray:
        return np.pad(size, ((0, 0), (self.t, 0)))

    def rest(self, away: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        output, _, outside = np.split(self.course.base, self.splits, axis=1)
        return self.task.equilibrium(self.factors, output + away, outside)

    @property
    def splits(self) -> list[int]:
        return [self.t, self.t + len(self.task.plant.inputs)]


def _step(scene: Scene) -> None:
    scene.ramp(0, scene.move)


def _overlapping_steps(scene: Scene) -> None:
    """The second comes while the loop still moves, and goes on or turns back."""
    shares = scene.draws.uniform(0.1, 1, 2, 1)
    scene.ramp(0, scene.move * shares[:, 0])
    scene.ramp(1, scene.move * (shares[:, 1] - shares[:, 0]), scene.time(0.2, 4))


def _staircase(scene: Scene) -> None:
    tread = scene.time(0.4, 2)
    for index in range(STAIRS):
        scene.ramp(index, scene.move / STAIRS, index * tread)


def _ramp(scene: Scene) -> None:
    scene.ramp(0, scene.move, span=scene.time(3, 10))


def _sine(scene: Scene) -> None:
    """From a sixth of the core's bandwidth up to all of it."""
    phase, rate = scene.draws.uniform(0, 2 * np.pi), 2 * np.pi / scene.time(2 * np.pi, 12 * np.pi)
    scene.course.base[:, : scene.t] += scene.move * (1 + np.cos(phase))[:, None] / 2
    scene.course.amplitude[:, : scene.t] = scene.move / 2
    scene.course.wave[:, 1:] = np.column_stack([0 * rate + scene.task.horizon, rate, phase])


def _smooth_move(scene: Scene) -> None:
    span = scene.time(1, 8)
    scene.course.amplitude[:, : scene.t] = -scene.move / 2
    scene.course.wave[:, 1:3] = np.column_stack([span, np.pi / span])


def _noisy_reference(scene: Scene) -> None:
    """A move, quick or slow, with noise of 1% to 20% of its size."""
    level = scene.move * scene.draws.log_uniform(0.01, 0.2, 1)
    noise = scene.draws.uniform(-1, 1, scene.task.noise_period, scene.t) * level[:, None]
    scene.course.base[:, : scene.t] += level
    scene.ramp(0, scene.move - 2 * level, span=scene.time(0.1, 10))
    scene.episodes = scene.episodes._replace(reference_noise=noise)


def _load_change(scene: Scene) -> None:
    """Every other one is sudden."""
    span = np.where(scene.draws.uniform(0, 1) < 0.5, 1, scene.time(1, 8))
    scene.ramp(0, scene.as_load(scene.other_load * ~_measured(scene.task.plant)), span=span)


def _load_in_a_move(scene: Scene) -> None:
    scene.ramp(0, scene.move, span=scene.time(0.1, 10))
    scene.ramp(1, scene.as_load(scene.other_load), scene.time(0.2, 5))


def _load_after_a_move(scene: Scene) -> None:
    """The residual's budget has not run out. Only the load is scored, or the move would hide it.

    The network sees every signal over its budget, so a small move stands for an older, large one.
    """
    scene.place(SMALLEST / 10)
    start, unmeasured = scene.time(3, 7), ~_measured(scene.task.plant)
    scene.ramp(0, scene.move)
    scene.ramp(1, scene.as_load(scene.other_load * unmeasured), start)
    scene.episodes = scene.episodes._replace(scored_from=start[:, None])


def _measured_disturbance(scene: Scene) -> None:
    size = scene.other_load * _measured(scene.task.plant) * np.sqrt(scene.share)
    scene.ramp(0, scene.as_load(size), span=scene.time(0.02, 8))


def _saturation(scene: Scene) -> None:
    """A large step and its return, under a load that leaves little room or none at the far end.

    In a region the load keeps to its bound.
    """
    scene.place(0.1)
    plant, near, far = scene.task.plant, scene.rest()[1], scene.rest(scene.move)[1]
    limit = np.where(far >= near, plant.u_max, plant.u_min) - plant.u_point
    room = scene.draws.uniform(-0.1, 1, len(plant.inputs)) * (far - near)
    load = scene.course.base[:, slice(*scene.splits)]
    load[:] = np.where(np.isfinite(limit), far + room - limit, load)
    if np.isfinite(scene.task.reference_radius).any():
        load[:] = load.clip(-plant.load, plant.load)
    scene.ramp(0, scene.move)
    scene.ramp(1, -scene.move, scene.time(3, 7))


def _outer_loop(scene: Scene) -> None:
    """It steers the output's integral, as a position loop does a speed."""
    hold, task = scene.time(0.05, 3)[:, None].astype(int), scene.task
    gain = scene.draws.uniform(0.15, 0.75, 1) / (task.response + hold / 2)
    scene.course.base[:, : scene.t] += scene.move / 2
    outer = scene.episodes.outer._replace(kick=scene.move / 2, gain=gain, hold=hold)
    scene.episodes = scene.episodes._replace(outer=outer)


def _own(profile: Profile, scene: Scene) -> None:
    """A stretch of the user's profile, one episode long. Its references are cut to a region's."""
    task, course, plant = scene.task, scene.course, scene.task.plant
    times, count = np.round((profile.times - profile.times[0]) / plant.dt), course.starts.shape[1]
    times = times - 1 + (np.diff(times, append=np.inf) > 0)  # two rows at one time are a step
    point, radius = plant.y_point[plant.tracked], task.reference_radius
    ends = np.array([point - radius, point + radius])
    ends = np.hstack([ends, np.outer([-np.inf, np.inf], np.ones(len(scene.bound)))])
    values = profile.values.clip(*ends[:, profile.columns])
    lead = task.horizon / 2
    firsts = scene.draws.uniform(-lead, max(times[-1] - lead, 0)).clip(min=0).round() - 1
    for index, first in enumerate(firsts):
        last = first + task.horizon
        knots = np.unique(np.append(times[(times > first) & (times < last)], [first, last]))
        knots = knots if len(knots) <= count + 1 else np.linspace(first, last, count + 1)
        found = np.transpose([np.interp(knots, times, column) for column in values.T])
        used = slice(len(knots) - 1)
        course.base[index, profile.columns] = found[0]
        course.sizes[index][used, profile.columns] = np.diff(found, axis=0)
        course.starts[index, used], course.spans[index, used] = knots[:-1] - first, np.diff(knots)
    scene.move = abs(course.sizes[..., : scene.t].cumsum(axis=1)).max(axis=1)


_KINDS: dict[str, Callable[[Scene], None]] = {
    STEP: _step,
    "overlapping steps": _overlapping_steps,
    "staircase": _staircase,
    "ramp": _ramp,
    "sine": _sine,
    "smooth move": _smooth_move,
    "noisy reference": _noisy_reference,
    LOAD_CHANGE: _load_change,
    LOAD_IN_A_MOVE: _load_in_a_move,
    LOAD_AFTER_A_MOVE: _load_after_a_move,
    MEASURED: _measured_disturbance,
    SATURATION: _saturation,
    "outer loop": _outer_loop,
}


def kinds(task: Task) -> dict[str, Callable[[Scene], None]]:
    plant, found = task.plant, dict(_KINDS)
    if not (plant.limited.any() and task.saturates):
        del found[SATURATION]
    if not _measured(plant).any():
        del found[MEASURED]
    return found | {f"profile {own.name}": partial(_own, own) for own in plant.profiles}


def episodes(task: Task, kind: str, drawn: Episodes, factors: np.ndarray, draws: Draws) -> Episodes:
    """`drawn` gives the plants and the noise. A rest beyond a limit gets a load that allows it."""
    plant, scene = task.plant, Scene(task, drawn, factors, draws)
    kinds(task)[kind](scene)
    (state, needed, settled), load = scene.rest(), scene.course.base[:, slice(*scene.splits)]
    if plant.unmodelled is not None:
        needed = needed / (1 + drawn.unmodelled * plant.unmodelled.low)
    command = np.clip(plant.u_point + needed - load, plant.u_min, plant.u_max)
    load[:] = plant.u_point + needed - command
    return scene.episodes._replace(
        state=state,
        command=command,
        settled=settled,
        course=scene.course,
        noise=drawn.noise * (np.arange(drawn.noise.shape[1]) > 0)[:, None],
        size=task.size_of(scene.move),
    )


def load_bounds(plant: Plant) -> np.ndarray:
    """Of the load on each input, and then of each disturbance."""
    return np.append(plant.load, [] if plant.disturbances is None else plant.disturbances.bound)


def ramps(plant: Plant) -> int:
    return min(max([STAIRS, *(len(own.times) + 1 for own in plant.profiles)]), MOST_RAMPS)


def _measured(plant: Plant) -> np.ndarray:
    given = np.zeros(0) if plant.disturbances is None else plant.disturbances.measured
    return np.append(np.zeros(len(plant.inputs)), given).astype(bool)
