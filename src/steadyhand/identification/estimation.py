"""The prediction-error method: y = G(theta) u + v, with theta such that e = F v is least.

F is fitted too, so that drift does not pass for the plant, and feedback in the log does not bias
the fit. See `channel.py`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares

from steadyhand.identification.channel import Channel, Solution, orthonormal
from steadyhand.identification.response import Path

FOLDS, RUN = 10, 4  # of cross-validation, and the samples in each run that is held out
STRETCHES = 16  # of the log, whose disagreement checks the covariance
NUDGE = 1e-6


class Model(Protocol):
    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]: ...

    @property
    def has_gains(self) -> bool:
        """Whether each response of a path has a free coefficient. If not, it is 1."""

    def paths(self, theta: np.ndarray, output: int) -> Sequence[Path]: ...

    def prior(self, theta: np.ndarray) -> np.ndarray:
        """Further errors, in standard deviations."""


@dataclasses.dataclass(frozen=True)
class Fit:
    model: Model
    theta: np.ndarray
    channels: tuple[Channel, ...]
    at_rest: bool = False  # whether the log is taken to begin so

    def paths(self, channel: Channel, nudge: np.ndarray | float = 0.0) -> Sequence[Path]:
        return self.model.paths(self.theta + nudge, channel.output)

    @functools.cached_property
    def solutions(self) -> list[Solution]:
        return [c.solve(self.paths(c), self.model.has_gains, self.at_rest) for c in self.channels]

    @property
    def errors(self) -> np.ndarray:
        return np.concatenate([*(s.errors for s in self.solutions), self.model.prior(self.theta)])

    @property
    def innovations(self) -> list[np.ndarray]:
        """F v of each channel, over its RMS."""
        return [s.errors[: len(s.errors) // 2] for s in self.solutions]

    @property
    def cost(self) -> float:
        return sum(c.cost for c in self.channels) + np.sum(self.model.prior(self.theta) ** 2)

    @functools.cached_property
    def simulated(self) -> list[np.ndarray]:
        """Each channel's y from the inputs alone, with the best offset."""
        found = []
        for channel, (_, gains, start) in zip(self.channels, self.solutions, strict=True):
            forced, free = channel.columns(self.paths(channel), self.at_rest)
            y = (forced @ gains + free @ start)[len(channel.y) :]
            found.append(y + (channel.y - y)[channel.seen].mean())
        return found

    @property
    def followed(self) -> list[float]:
        """Of each channel, 1 - |y - simulated| / |y - mean|."""
        pairs = zip(self.channels, self.simulated, strict=True)
        return [float(1 - (c.y - y)[c.seen].std() / c.y[c.seen].std()) for c, y in pairs]

    @property
    def evidence(self) -> float:
        """Twice the log of the likelihood's ratio to that of noise and drift alone."""
        pairs = ((c, c.refitted([], 0 * c.y)) for c in self.channels)
        return float(
            sum(2 * c.count * np.log(none.noise.scale / c.noise.scale) for c, none in pairs)
        )

    def improved(self, rounds: int = 5) -> Fit:
        """Gauss-Newton on theta and on F in turn. Each round on theta allows for F's slopes."""
        fits = [self]
        while len(fits) <= rounds and (len(fits) < 3 or fits[-2].cost - fits[-1].cost > 1.5):
            fit = fits[-1]._descended()
            pairs = zip(fit.channels, fit.simulated, strict=True)
            channels = tuple(channel.refitted(fit.paths(channel), y) for channel, y in pairs)
            fits.append(dataclasses.replace(fit, channels=channels))
        return min(fits[1:], key=lambda fit: fit.cost)

    def _descended(self) -> Fit:
        if not len(self.theta):
            return self
        found = least_squares(
            lambda theta: dataclasses.replace(self, theta=theta).errors,
            self.theta.clip(*self.model.bounds),
            bounds=self.model.bounds,
            method="dogbox",
            x_scale=0.5,
            ftol=0.3 / sum(channel.count for channel in self.channels),
            max_nfev=12,
        )
        return dataclasses.replace(self, theta=found.x)

    @functools.cached_property
    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the innovations against theta and then any gains, and a basis of those against the
        offset, the first state and F. The first are made orthogonal to the second."""
        wanted, nuisance = [], []
        for channel, (_, gains, start) in zip(self.channels, self.solutions, strict=True):
            forced, free = channel.columns(self.paths(channel), self.at_rest)
            columns = []
            for nudge in NUDGE * np.eye(len(self.theta)):
                moved = channel.columns(self.paths(channel, nudge), self.at_rest)
                unforced = (moved[1] - free) @ start if moved[1].shape == free.shape else 0
                columns.append(((moved[0] - forced) @ gains + unforced) / NUDGE)
            own = np.column_stack([*columns, forced[:, : None if self.model.has_gains else 0]])
            x, others = (
                channel.weighted(each)[: channel.count]
                for each in (own, np.hstack([channel.nuisance, free]))
            )
            nuisance.append(basis := orthonormal(others))
            wanted.append(x - basis @ (basis.T @ x))
        return np.vstack(wanted), block_diag(*nuisance)

    @functools.cached_property
    def held_out(self) -> float:
        """`cost` on samples that the fit did not use, for one channel.

        Each tenth of the log is held out in turn, in short runs, and the linearised model is
        fitted again to the rest.
        """
        x, (e,) = orthonormal(np.hstack(self.slopes)), self.innovations
        e = e - x @ (x.T @ e)
        folds, total = np.arange(len(e)) // RUN % FOLDS, 0.0
        for fold in range(FOLDS):
            rest, out = x[folds != fold], folds == fold
            step = np.linalg.solve(rest.T @ rest + 0.02 * np.eye(x.shape[1]), rest.T @ e[~out])
            total += np.sum((e[out] - x[out] @ step) ** 2)
        return self.cost + len(e) * float(np.log(total / (e @ e)))

    def covariance(
        self, free: np.ndarray | None = None, prior: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Of theta and the gains, with those that are not `free` held. `prior` adds to J'J.

        It is widened where stretches of the log disagree by more than white errors would.
        """
        (x, nuisance), e = self.slopes, np.concatenate(self.innovations)
        free = np.ones(x.shape[1], bool) if free is None else free
        x = x[:, free]
        normal = x.T @ x + prior
        sizes = np.sqrt(normal.diagonal()) + 1e-12
        scales = np.outer(sizes, sizes)
        inverse = np.linalg.inv(normal / scales + 1e-9 * np.eye(len(sizes))) / scales
        white = inverse * (e @ e) / max(len(e) - nuisance.shape[1] - len(sizes), 1)
        e = e - x @ inverse @ (x.T @ e)
        pulls = np.array([part.sum(axis=0) for part in np.array_split(x * e[:, None], STRETCHES)])
        wider = np.sqrt(np.maximum(((pulls @ inverse) ** 2).sum(axis=0) / white.diagonal(), 1))
        found = np.zeros((len(free), len(free)))
        found[np.ix_(free, free)] = white * np.outer(wider, wider)
        return found
