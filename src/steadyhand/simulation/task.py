"""A task: a plant, and the episodes on which controllers for it are trained and judged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property

import numpy as np

from steadyhand.controller.arrays import Array
from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant, ranges
from steadyhand.simulation import sampled, scenarios
from steadyhand.simulation.episodes import NOISE_PERIOD, Course, Draws, Episodes, OuterLoop
from steadyhand.simulation.scenarios import SET_POINTS
from steadyhand.simulation.sparse import SparsePlant, sparse_plant

# (measurement, reference, command, last command) of one step, to what that step adds to the error.
CostFunction = Callable[[Array, Array, Array, Array], Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A plant, with any `cost` of your own to add to its error: see the manual's reference."""

    plant: Plant
    segment: int = 0  # periods for which each set-point is held; 0 leaves it to the design
    reference_radius: Array = np.inf  # around the operating point: what a region allows
    response: float = 0.0  # the core's error on a step over the step, in periods; 0: likewise
    decimation: int = 1  # the periods in each step of a simulation, for which the command is held
    cost: CostFunction | None = None
    # The plants of the range that a log left, if episodes keep to them: factors, and then delays.
    located: np.ndarray | None = None
    saturates: bool = True  # whether the proof lets a command reach its limit

    # An episode fails if its error is above this in the last tenth of its length.
    failure_error = 0.2

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant) or not (self.cost is None or callable(self.cost)):
            raise InputError("a Task takes a Plant, as from read_plant, and a function as its cost")

    @property
    def error_weights(self) -> np.ndarray:
        """The error is the Euclidean norm of r - y times these."""
        return self.plant.cost_weights / self.plant.reference_span

    @cached_property
    def sparse(self) -> SparsePlant | None:
        return sparse_plant(self.plant, self.shifted_range)

    @cached_property
    def training_range(self) -> Interval:
        return ranges(self.plant.factors)

    @property
    def shifted_range(self) -> Interval:
        """Half as wide again as the description says, so partly outside the certificate."""
        whole = self.training_range
        low, high = whole.centre - 1.5 * whole.radius, whole.centre + 1.5 * whole.radius
        # A mass or a time constant must keep its sign.
        low = np.where(whole.low > 0, np.maximum(low, whole.low / 1.5), low)
        return Interval(low, np.where(whole.high < 0, np.minimum(high, whole.high / 1.5), high))

    @property
    def measurement_range(self) -> Interval:
        """Where the measurement shows the plant's assumptions to hold."""
        return Interval(*np.outer([-np.inf, np.inf], np.ones(len(self.plant.measurements))))

    @property
    def reference_range(self) -> Interval:
        plant = self.plant
        point = plant.y_point[plant.tracked]
        ends = plant.reference_min, plant.reference_max
        return Interval(
            *np.clip(ends, point - self.reference_radius, point + self.reference_radius)
        )

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of scenario that this plant can meet."""
        return (SET_POINTS, *scenarios.kinds(self))

    @property
    def horizon(self) -> int:
        """The periods in an episode of training, and in one of any kind but the set-points."""
        return max(self.segment, round(12 * self.response), 64)

    @property
    def noise_period(self) -> int:
        """Noise is most of a large plant's episode, so it gets no more than an episode uses."""
        longest = max(self.horizon, 2 * self.segment)
        return min(longest, NOISE_PERIOD) if self.sparse else NOISE_PERIOD

    def length(self, kind: str | None = None) -> int:
        """In steps."""
        return (2 * self.segment if kind == SET_POINTS else self.horizon) // self.decimation

    def factors(self, draws: Draws, shifted: bool) -> np.ndarray:
        if self.located is not None and not shifted:
            return self._one_located(draws)[:, : -len(self.plant.inputs)]
        span = self.shifted_range if shifted else self.training_range
        return draws.uniform(span.low, span.high, len(span.low))

    def _one_located(self, draws: Draws) -> np.ndarray:
        """The same for an episode at each call."""
        assert self.located is not None
        return self.located[(draws.first + np.arange(draws.count)) % len(self.located)]

    def episodes(self, draws: Draws, kind: str = SET_POINTS, shifted: bool = False) -> Episodes:
        factors = self.factors(draws, shifted)
        episodes = self.set_points(draws, factors)
        if kind == SET_POINTS:
            return episodes
        return scenarios.episodes(self, kind, episodes, factors, draws)

    def set_points(self, draws: Draws, factors: np.ndarray) -> Episodes:
        """From a reset at the operating point: two set-points in turn, and then a step of load."""
        plant, allowed, count = self.plant, self.reference_range, draws.count
        (n, m, p), t = plant.model.shape, len(plant.tracked)
        delay = draws.uniform(plant.delay_min, plant.delay_max + plant.whole_delays, 1, m)
        if self.located is not None:
            delay = self._one_located(draws)[:, None, -m:] + plant.whole_delays / 2
        first, second = draws.uniform(allowed.low, allowed.high, 2, t).swapaxes(0, 1)
        bound = scenarios.load_bounds(plant)
        load = draws.uniform(-bound, bound, len(bound))
        period = self.noise_period
        noise = draws.uniform(-plant.noise, plant.noise, period if plant.noise.any() else 1, p)
        if plant.jitter is not None:
            delay = delay + draws.uniform(-plant.jitter, plant.jitter, NOISE_PERIOD, m)
        delay = np.floor(delay) if plant.whole_delays else delay
        course = Course.resting(np.hstack([first, 0 * load]), scenarios.ramps(plant))
        course.sizes[:, 0, :t], course.sizes[:, 1, t:] = second - first, load
        course.starts[:, :2] = self.segment, self.segment * 3 // 2
        return Episodes(
            dynamics=self.sparse.values(factors)
            if self.sparse
            else sampled.dynamics(plant, factors, self.decimation),
            # Holding the command is itself a delay of half a step.
            delay=np.maximum(delay - (self.decimation - 1) / 2, 0) / self.decimation,
            unmodelled=np.zeros((count, m))
            if plant.unmodelled is None
            else draws.uniform(-1, 1, m),
            state=np.zeros((count, n)),
            command=np.tile(plant.u_point, (count, 1)),
            settled=np.zeros((count, 1), bool),
            course=course,
            outer=OuterLoop(np.zeros((count, t)), np.zeros((count, 1)), np.ones((count, 1), int)),
            reference_noise=np.zeros((count, period, t)),
            noise=noise,
            size=np.full(count, self.size_of(allowed.radius)),
            scored_from=np.zeros((count, 1)),
        )

    def equilibrium(
        self, factors: np.ndarray, output: np.ndarray, disturbance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `sampled.equilibrium`."""
        if self.sparse:
            return sampled.sparse_equilibrium(self.sparse, factors, output)
        return sampled.equilibrium(self.plant, factors, output, disturbance)

    def size_of(self, move: np.ndarray) -> np.ndarray:
        """As a weighted error. One that is nearly nothing counts as a thousandth of the range."""
        least = 1e-3 * np.linalg.norm(self.plant.reference_span * self.error_weights)
        return np.maximum(np.linalg.norm(move * self.error_weights, axis=-1), least)
