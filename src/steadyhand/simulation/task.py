"""A task: a plant, and the episodes on which controllers for it are tuned, trained and judged."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from steadyhand.plants.exponential import exponential
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant, ranges

# steps: what `evaluate` runs. training: the same, cut to where the learning is.
# load: the reference rests at the operating point, and only the load and noise act.
Kind = Literal["steps", "training", "load"]
NOISE_PERIOD = 251  # noise repeats after this many steps


class Episodes(NamedTuple):
    """A batch of episodes, in physical units but for `state`, which is less the operating point."""

    dynamics: Any  # the sampled [[A, B], [C, 0]] of a linear plant, or a nonlinear one's parameters
    delay: Any
    state: Any
    command: Any  # in force before the start
    references: Any  # (episodes, 2, tracked): before and after `switch`
    switch: Any
    reference_motion: Any  # (episodes, period, tracked), added to the reference
    load: Any
    load_start: Any
    noise: Any  # (episodes, period, measurements)


class CostWeights(NamedTuple):
    """The terms that training adds to the error. The reported cost is the error alone."""

    overshoot: Any = 0.5  # on the squared weighted excursion past the reference
    command_move: Any = 0.02  # on the squared move of the command, in its own scale


class Draws:
    """Uniform numbers such that episode k gets the same ones in whatever batch it is drawn."""

    def __init__(self, seed: int, stream: int, first: int, count: int) -> None:
        self.first, self.count, self._seed, self._calls = first, count, (seed, stream), 0

    def uniform(self, low: Any, high: Any, *shape: int) -> np.ndarray:
        self._calls += 1
        bits = np.random.PCG64([*self._seed, self._calls]).advance(self.first * int(np.prod(shape)))
        return low + np.random.Generator(bits).random((self.count, *shape)) * (high - low)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Two set-points in turn from rest at the operating point, with noise and a step of load."""

    plant: Plant
    segment: int = 0  # steps for which each set-point is held; 0 leaves it to the design
    reference_radius: Any = np.inf  # around the operating point: what a region allows
    stride: int = 1  # the periods in each step, for which the command is held

    # An episode fails if its error is above this in the last tenth of its length.
    failure_error = 0.2
    penalties = CostWeights()
    # Training multiplies the residual by exp(g) in each episode, with g uniform within ± this.
    gain_spread = 0.0

    @property
    def error_weights(self) -> np.ndarray:
        """The cost is the integral of the Euclidean norm of the errors times these."""
        return self.plant.cost_weights / self.plant.reference_span

    @property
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

    def length(self, kind: Kind) -> int:
        return self.segment * (1 if kind == "load" else 2)

    def factors(self, draws: Draws, shifted: bool) -> np.ndarray:
        span = self.shifted_range if shifted else self.training_range
        return draws.uniform(span.low, span.high, len(span.low))

    def episodes(self, draws: Draws, kind: Kind = "steps", shifted: bool = False) -> Episodes:
        plant, factors = self.plant, self.factors(draws, shifted)
        (n, m, p), t, count = plant.model.shape, len(plant.tracked), draws.count
        allowed = self.reference_range
        episodes = Episodes(
            dynamics=_dynamics(plant, factors, self.stride),
            delay=draws.uniform(plant.delay_min, np.floor(plant.delay_max) + 1, m).astype(int)
            // self.stride,
            state=np.zeros((count, n)),
            command=np.tile(plant.u_point, (count, 1)),
            references=draws.uniform(allowed.low, allowed.high, 2, t),
            switch=np.full((count, 1), self.segment),
            reference_motion=np.zeros((count, 1, t)),
            load=draws.uniform(-plant.load, plant.load, m),
            load_start=np.full((count, 1), 0 if kind == "load" else self.segment * 3 // 2),
            noise=draws.uniform(
                -plant.noise, plant.noise, NOISE_PERIOD if plant.noise.any() else 1, p
            ),
        )
        episodes.noise[:, 0] *= kind != "load"  # so that no budget is granted at the start
        return self.with_starts(episodes, factors, draws, kind)

    def with_starts(
        self, episodes: Episodes, factors: np.ndarray, draws: Draws, kind: Kind
    ) -> Episodes:
        """Set the starts and the references."""
        if kind != "load":
            return episodes
        rest = self.plant.y_point[self.plant.tracked]
        return episodes._replace(references=np.broadcast_to(rest, episodes.references.shape))


def _dynamics(plant: Plant, factors: np.ndarray, stride: int) -> np.ndarray:
    """[[Ad, Bd], [C, 0]] with a zero-order hold: [[Ad, Bd], [0, I]] = exp([[A, B], [0, 0]] T)."""
    if not isinstance(plant.model, LinearModel):
        return factors
    matrices = plant.model.matrices(factors)
    n, m, _ = plant.model.shape
    square = np.zeros((len(matrices), n + m, n + m))
    square[:, :n] = matrices[:, :n]
    if plant.discrete:
        square[:, n:, n:] = np.eye(m)
        matrices[:, :n] = np.linalg.matrix_power(square, stride)[:, :n]
    else:
        matrices[:, :n] = exponential(square * (plant.dt * stride))[:, :n]
    return matrices
