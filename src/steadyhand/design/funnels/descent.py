"""The searches for a funnel: sequential quadratic programming, and an evolution strategy.

Candidates are judged in batches, so a gradient by differences costs about as much as one value.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from cmaes import CMA
from scipy.optimize import minimize

RESERVE = 0.03  # of each condition: the search aims this far inside it
PENALTIES = np.array([4.0, 8.0, 20.0])  # of exceeding each of `_groups`
UNDEFINED = 1e3
STEP, NUDGE, POPULATION = 0.1, 1e-6, 20
Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class Space(Generic[Candidate]):
    """Coordinates round a start, in which a unit changes something by about `STEP`.

    `judged` gives each point's merit and its shares of the conditions. Those before `ends[0]` are
    only aims. Those before `ends[1]` need the attractor, which is unknown until the rest hold.
    """

    size: int
    judged: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    candidate: Callable[[np.ndarray], Candidate]
    ends: tuple[int, int]

    def evolved(self) -> Candidate:
        """Slower than `improved`, but no kink in a share can stop it."""
        search = CMA(np.zeros(self.size), 0.7, seed=0, population_size=POPULATION)
        for _ in range(6 * self.size):
            points = np.array([search.ask() for _ in range(POPULATION)])
            found = ranks(*self.judged(points), self.ends, 0.0)
            search.tell(list(zip(points, found, strict=True)))
        return self.candidate(points[found.argmin()])

    def improved(self, iterations: int) -> tuple[Candidate, float]:
        """The best that was met, and the most that it uses of any condition."""
        size, seen = self.size, dict[bytes, np.ndarray]()
        best = (np.inf, np.zeros(size), np.inf)

        def table(x: np.ndarray, nudged: bool) -> np.ndarray:
            """The merit and the shares: at x, and then a nudge along each axis."""
            nonlocal best
            if len(seen.get(key := x[:size].tobytes(), ())) <= nudged:
                merit, shares = self.judged(x[:size] + NUDGE * np.eye(1 + size * nudged, size, -1))
                seen[key] = np.column_stack([merit, shares])
                if (rank := ranks(merit, shares, self.ends)[0]) < best[0]:
                    best = rank, x[:size].copy(), shares[0, self.ends[0] :].max()
            return seen[key]

        def slopes(x: np.ndarray) -> np.ndarray:
            values = table(x, True)
            return ((values[1:] - values[0]) / NUDGE).T.clip(-1e3, 1e3)

        # The last unknowns are by how much each group of shares is exceeded.
        over = table(np.zeros(size), True)[0, 1:] - 1 + RESERVE
        eased = _groups(len(over), self.ends)
        with contextlib.suppress(np.linalg.LinAlgError):
            minimize(
                lambda x: (table(x, False)[0, 0] + PENALTIES @ x[size:]) / STEP,
                np.append(np.zeros(size), (eased * over[:, None]).max(axis=0).clip(0)),
                method="SLSQP",
                jac=lambda x: np.append(slopes(x)[0], PENALTIES) / STEP,
                bounds=[(-15, 15)] * size + [(0, None)] * len(PENALTIES),
                constraints={
                    "type": "ineq",
                    "fun": lambda x: 1 - RESERVE + eased @ x[size:] - table(x, False)[0, 1:],
                    "jac": lambda x: np.hstack([-slopes(x)[1:], eased]),
                },
                options={"maxiter": iterations, "ftol": 0.003},
            )
        return self.candidate(best[1]), float(best[2])


def ranks(
    merit: np.ndarray, shares: np.ndarray, ends: tuple[int, int], broken: float = 5.0
) -> np.ndarray:
    """The merit, with a penalty on each share that is exceeded."""
    over = ((shares - 1 + RESERVE)[..., None] * _groups(shares.shape[1], ends)).max(1, initial=0)
    penalised = (
        merit + np.log1p(over) @ PENALTIES + broken * (over[:, 1:] > RESERVE * 0.7).sum(axis=1)
    )
    return np.where(shares.max(axis=1) < UNDEFINED, penalised, 1e3 - np.nan_to_num(merit, nan=-1e3))


def _groups(count: int, ends: tuple[int, int]) -> np.ndarray:
    """(shares, 3): the aim; those that need the attractor; the rest."""
    return np.eye(3)[np.searchsorted(ends, np.arange(count), "right")]
