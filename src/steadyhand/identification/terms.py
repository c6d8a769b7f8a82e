"""The family that is fitted. From one input to one output, with time in samples:

    (b0 + b1 s + b2 s^2) exp(-delay s) / (s (T1 s + 1) ... (s^2 / w^2 + 2 zeta s / w + 1))

Any factor may be absent, s may be s^2, and the first lag may be unstable: (T1 s - 1).
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from steadyhand.identification.response import GROWTH, Path

SHORTEST_LAG, LEAST_DAMPING = 0.2, 0.003


class Term(NamedTuple):
    input: int
    delay: float = 0.0
    lags: tuple[float, ...] = ()
    resonance: tuple[float, ...] = ()  # w and zeta
    integrator: int = 0  # how many
    unstable: bool = False
    zeros: int = 0

    @property
    def form(self) -> tuple[int, ...]:
        return len(self.lags), len(self.resonance), self.integrator, self.unstable, self.zeros

    @property
    def order(self) -> int:
        return len(self.lags) + len(self.resonance) + self.integrator

    @property
    def theta(self) -> np.ndarray:
        """The delay plus 1, the lags and the resonance, as logarithms."""
        return np.log([self.delay + 1, *self.lags, *self.resonance])

    def at(self, theta: np.ndarray) -> Term:
        (delay, *rest), count = np.exp(theta).tolist(), len(self.lags)
        return self._replace(
            delay=max(delay - 1, 0), lags=(*rest[:count],), resonance=(*rest[count:],)
        )

    def bounds(self, samples: int) -> np.ndarray:
        lags = [(SHORTEST_LAG, 1.0 * samples)] * len(self.lags)
        lags[: self.unstable] = [(1.0, 0.9 * samples / GROWTH)] * self.unstable
        resonance = [(8 / samples, 2.8), (LEAST_DAMPING, 0.95)][: len(self.resonance)]
        return np.log([(1, samples / 3), *lags, *resonance])

    def ordered(self) -> Term:
        """With the stable lags from the longest down."""
        first, rest = self.lags[: self.unstable], self.lags[self.unstable :]
        return self._replace(lags=(*first, *sorted(rest, reverse=True)))

    @property
    def poles(self) -> np.ndarray:
        found = [(1 if self.unstable and not k else -1) / lag for k, lag in enumerate(self.lags)]
        if self.resonance:
            w, zeta = self.resonance
            found += [w * (-zeta + sign * 1j * np.sqrt(1 - zeta**2)) for sign in (1, -1)]
        return np.array(found + [0.0] * self.integrator)

    @property
    def lead(self) -> float:
        """The first coefficient of the denominator."""
        return float(np.prod(self.lags) / (self.resonance[0] ** 2 if self.resonance else 1))

    @property
    def quick(self) -> float:
        """The time that a controller must resolve: the delay, and all lag but the longest."""
        times = sorted([*self.lags, *[1 / w for w in self.resonance[:1]] * 2])
        return self.delay + sum(times) - (0 if self.integrator else 0.97 * times[-1])

    def frequency_response(self, gains: np.ndarray, w: np.ndarray) -> np.ndarray:
        below = self.lead * np.prod(1j * w - self.poles[:, None], axis=0)
        return np.polyval(gains[::-1], 1j * w) * np.exp(-1j * w * self.delay) / below

    def words(self) -> str:
        count = len(self.lags) - self.unstable
        parts = [[], ["an integrator"], ["2 integrators"]][self.integrator] + [
            "an unstable pole"
        ] * self.unstable
        parts += [f"{count} lags" if count > 1 else "a lag"] * bool(count)
        parts += ["a resonance"] * bool(self.resonance)
        parts += [[], ["a zero"], ["2 zeros"]][self.zeros]
        return ", ".join(parts) + " and a dead time"


@functools.lru_cache(64)
def path_of(term: Term) -> Path:
    """The poles in cascade. State 0 is u / denominator, so row k of c gives s^k times that."""
    poles, n = term.poles, term.order
    a = np.diag(poles) + np.eye(n, k=1)
    c = [np.linalg.matrix_power(a, k)[0] for k in range(term.zeros + 1)]
    return Path(term.input, a, np.eye(n)[-1] / term.lead, np.array(c), term.delay)


class Terms(NamedTuple):
    """The model of one output. An input with no term does not move it."""

    terms: tuple[Term, ...]
    samples: int
    has_gains: bool = True

    @property
    def theta(self) -> np.ndarray:
        return np.concatenate([[], *(term.theta for term in self.terms)])

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.vstack([term.bounds(self.samples) for term in self.terms]).T
        return low, high

    def at(self, theta: np.ndarray) -> list[Term]:
        values = iter(theta)
        return [t.at(np.fromiter(values, float, 1 + t.order - t.integrator)) for t in self.terms]

    def paths(self, theta: np.ndarray, output: int) -> list[Path]:
        return [path_of(term) for term in self.at(theta)]

    def prior(self, theta: np.ndarray) -> np.ndarray:
        """A dead time that is a good part of the log needs evidence: lags are the likelier."""
        return np.array([30 * term.delay / self.samples for term in self.at(theta)])
