"""The best linear controller of each structure, within the requirements on every plant."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from steadyhand.certificate.proof import Partition
from steadyhand.design.analysis.margins import COARSE, at_shares, sample_shares
from steadyhand.design.synthesis.observer import observer_starts
from steadyhand.design.synthesis.optimise import Tuned, optimise
from steadyhand.design.synthesis.problem import Problem, costly
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.design.synthesis.robust import robustified
from steadyhand.design.synthesis.starts import ladder, pid_starts
from steadyhand.design.synthesis.structures import PID, Structure, predicted_periods
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.plants.plant import Plant

CLOSE = 0.02  # a simpler structure wins if its cost is within this share of the best
COSTED = 5  # plants: the middle one, and corners
WIDENINGS = 10


class Search:
    """`found` holds each structure's best, the simplest first."""

    def __init__(self, plant: Plant, partition: Partition, hurry: bool = False) -> None:
        self.plant, self.partition, self.hurry = plant, partition, hurry
        self.requirements, self.shares = Requirements.of(plant), sample_shares(plant, 0)
        if len(self.shares) > COSTED:  # opposite corners, in pairs
            self.shares = self.shares[
                [0, 1, -1, 4, -4] if len(self.shares) == 9 else np.arange(COSTED)
            ]
        elif len(self.shares) == 3 and _modes_move(plant, self.shares[1:]):
            self.shares = sample_shares(plant, 4)
        self.found: list[Tuned] = []
        self._starts: list[Tuned] = []
        self._robust: set[int] = set()

    def run(self) -> None:
        """Tune a PI, a PID, that with sections and a predictor, and an observer, as allowed."""
        allowed, wide = self.plant.structure, self._problem(1.0)
        starts = [within_blocks(self.plant, self.partition, s) for s in pid_starts(self.plant)]
        plain, derived = ([s for s in starts if bool(s.kd.size) == kd] for kd in (False, True))
        pi = self._keep(self._from_starts(wide, plain))
        if allowed == "pi":
            self._keep(None if pi else self._widened(plain))
            return
        found = [self._from_starts(wide, derived)]
        if pi and isinstance(pi.structure, PID):
            grown = pi.structure.with_derivative(5 * pi.trial.bandwidth[1])
            found.append(self._tuned(pi.trial.problem, grown))
        best = min(filter(None, found), key=lambda tuned: tuned.merit, default=None)
        self._keep(best or self._widened(derived))
        if allowed is None and not (self.hurry and self.found):
            self._add_sections()
            self._add_observers(wide)

    def follow(self, like: Tuned) -> bool:
        """Start from the result for a similar plant. Returns whether that is stable here."""
        return self._keep(optimise(self.placed(like), self.partition, 1)) is not None

    def placed(self, like: Tuned) -> Tuned:
        """The result for a similar plant, as it does on this one."""
        return Tuned.of(self._problem(1.0, like.trial.bandwidth), like.structure)

    def judge(self, structure: Structure) -> Tuned:
        """A given controller, on a grid that suits it."""
        tuned = Tuned.of(self._problem(1.0), structure)
        if tuned.merit >= UNSTABLE:
            return tuned
        return Tuned.of(tuned.trial.problem.around(tuned.trial.bandwidth), structure)

    def preferred(self) -> Iterator[Tuned]:
        """The simplest structure that is close to the best, then the same of those left.

        Each is first made to hold on every plant, which may cost it its place.
        """
        left = list(range(len(self.found)))
        while left := [index for index in left if self.found[index].merit < UNSTABLE]:
            least = min(self.found[index].merit for index in left)
            index = next(index for index in left if self.found[index].merit <= least + CLOSE)
            if index in self._robust:
                left.remove(index)
                yield self.found[index]
            else:
                self.found[index] = robustified(self.found[index], self.partition)
                self._robust.add(index)

    def gentle_starts(self, anchored: bool) -> list[Tuned]:
        """The stable starts, best first. In a region a reference enters by the integral alone."""
        starts = self._starts
        if anchored:
            starts = [
                Tuned.of(one.trial.problem, one.structure.without_kick(self.plant))
                for one in starts
            ]
        return sorted((one for one in starts if one.merit < UNSTABLE), key=lambda one: one.merit)

    def turned_down(self) -> Iterator[Tuned]:
        """The plainest tuned PID with a derivative, at less and less gain."""
        tuned = (one.structure for one in self.found if one.merit < UNSTABLE)
        for pid in islice((one for one in tuned if isinstance(one, PID) and one.kd.size), 1):
            for share in 0.75 ** np.arange(1, 13):
                gains = {key: share * getattr(pid, key) for key in ("kp", "ki", "kd", "kr")}
                yield self.judge(dataclasses.replace(pid, **gains))

    def _from_starts(self, problem: Problem, starts: Iterable[Structure]) -> Tuned | None:
        tried = [Tuned.of(problem, start) for start in starts]
        self._starts += [tuned for tuned in tried if tuned.merit < UNSTABLE]
        return self._best(tried)

    def _add_sections(self) -> None:
        """Add sections to the PID, and a predictor, for as long as each addition pays."""
        if not self.found or costly(self.plant):
            return
        pid, late = self.found[-1], predicted_periods(self.plant).any()
        once = self._sectioned(pid)
        if late and isinstance(pid.structure, PID):
            self._keep(predicting := self._tuned(pid.trial.problem, pid.structure.with_predictor()))
        self._keep(once)
        if once.merit < pid.merit - 2 * CLOSE and len(self.plant.inputs) == 1:
            self._keep(self._sectioned(once))
        if late and predicting.merit < pid.merit - CLOSE:
            self._keep(self._sectioned(predicting))

    def _sectioned(self, base: Tuned) -> Tuned:
        """A section starts as a lead above the crossover, or as a notch on a sharp mode."""
        assert isinstance(base.structure, PID)
        problem, crossover = base.trial.problem, base.trial.bandwidth[1]
        modes = np.log(1 + problem.plants[0].poles + 1e-300)
        sharp = np.sort(
            modes.imag[(modes.imag > crossover / 4) & (abs(modes.real) < 0.3 * modes.imag)]
        )
        places = [(crossover, 0.7), (3 * crossover, 0.5)][: 3 - min(len(problem.load), 2)]
        places += [(2 * np.tan(mode / 2), 0.3) for mode in sharp[:2]]
        starts = (Tuned.of(problem, base.structure.with_section(*place)) for place in places)
        best = min((optimise(start, self.partition, 1) for start in starts), key=lambda t: t.merit)
        return self._tuned(problem, best.structure)

    def _add_observers(self, wide: Problem) -> None:
        """Only where PIDs struggle: with lasting or ringing modes, or where they break a limit."""
        modes = np.log(1 + wide.plants[0].poles + 1e-300)
        lasting = modes.real > -1e-9
        ringing = len(wide.plants[0].sharp_modes)
        met = self.found and min(tuned.trial.excess.max() for tuned in self.found) < 0.01
        if self.partition.count > 1 or (met and lasting.sum() < 3 and ringing < 2):
            return
        starts = list(observer_starts(self.plant))
        found = self._from_starts(wide, starts) or self._widened(starts)
        # Poles near z = 1 make terms that cancel to many digits, and leave a region no room.
        if found and self.plant.limited.any() and lasting.any():
            quick = (dataclasses.replace(start, quick=True) for start in starts)
            self._keep(self._best(Tuned.of(wide, start) for start in quick))
        self._keep(found)

    def _best(self, tried: Iterable[Tuned]) -> Tuned | None:
        best = min(tried, key=lambda tuned: tuned.merit, default=None)
        if best is None or best.merit >= UNSTABLE:
            return None
        found = self._tuned(best.trial.problem.around(best.trial.bandwidth), best.structure)
        return found if found.merit < UNSTABLE else None

    def _tuned(self, problem: Problem, structure: Structure) -> Tuned:
        """The grid follows the bandwidth."""
        tuned = Tuned.of(problem, structure)
        for _ in range(4):
            before = tuned.structure
            tuned = optimise(
                tuned, self.partition, (2 if self.hurry else 8) // (1 + costly(self.plant))
            )
            if (
                tuned.merit >= UNSTABLE
                or abs(np.log(np.divide(tuned.trial.bandwidth, problem.band))).max() < 0.6
            ):
                break
            problem = problem.around(tuned.trial.bandwidth)
            tuned = Tuned.of(problem, tuned.structure)
            if tuned.merit >= UNSTABLE:  # the last grid missed a mode: take that step again
                tuned = Tuned.of(problem, before)
        return tuned

    def _widened(self, starts: Iterable[Structure]) -> Tuned | None:
        """No start holds every plant: tune on a narrower range, and widen it step by step."""
        width, narrow = 0.0, self._problem(0.0)
        tuned = self._best(Tuned.of(narrow, start) for start in starts)
        for _ in range(WIDENINGS):
            if tuned is None or width == 1:
                break
            for width in width + (1 - width) * 0.6 ** np.arange(7):  # noqa: B020
                wider = Tuned.of(self._problem(width, tuned.trial.bandwidth), tuned.structure)
                if wider.merit < UNSTABLE:
                    break
            tuned = optimise(wider, self.partition, 2) if wider.merit < UNSTABLE else None
        return self._best([tuned]) if tuned and width == 1 else None

    def _problem(self, width: float, band: tuple[float, float] | None = None) -> Problem:
        """With each range at this share of its width. With no `band` the grid is coarse."""
        plant, shares = self.plant, 0.5 + (self.shares - 0.5) * width
        plants = [at_shares(plant, row) for row in shares[: None if width else 1]]
        if band is None:
            slowest, fastest = ladder(plant)[[-1, 0]] * plant.dt
            return Problem(
                plant, self.requirements, plants, len(plants), (slowest, fastest), COARSE, width
            )
        return Problem(plant, self.requirements, plants, len(plants), band, width=width)

    def _keep(self, tuned: Tuned | None) -> Tuned | None:
        if tuned is None or tuned.merit >= UNSTABLE:
            return None
        self.found.append(tuned)
        return tuned


def _modes_move(plant: Plant, ends: np.ndarray) -> bool:
    """Whether a lightly damped mode moves between these plants, so that those between matter."""
    first, last = (np.sort(at_shares(plant, row).sharp_modes.imag) for row in ends)
    return first.shape != last.shape or not np.allclose(first, last, rtol=0.02)


def within_blocks(plant: Plant, partition: Partition, pid: PID) -> PID:
    own = partition.inputs[:, None] == partition.measurements
    followed = own[:, plant.tracked]
    kd = pid.kd * followed[:, : pid.kd.shape[1]]
    return dataclasses.replace(
        pid, kp=pid.kp * own, ki=pid.ki * followed, kr=pid.kr * followed, kd=kd
    )
