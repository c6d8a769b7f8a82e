"""The forms that a core can take. Each is numbers to tune, and the compensator that they give.

Gains and frequencies are in periods until `describe` puts them in the plant's units.
"""

from __future__ import annotations

import dataclasses
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.certificate.proof import Partition
from steadyhand.design.synthesis.compensator import Compensator, signal_rows, tustin
from steadyhand.plants.plant import Plant

MOST_CROSS_GAINS = 24  # beyond this many, each input is tuned on its own measurement alone
SLOWEST = np.nan  # as a bound: a mode far below the bandwidth would set the rate and the tube
Description = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Structure:
    """A flat vector of the entries that `free` marks is what an optimiser sees."""

    # The least and the most of each field that is a logarithm, or that has bounds.
    BOUNDS: ClassVar[dict[str, tuple[ArrayLike, ArrayLike]]] = {}

    @property
    def name(self) -> str:
        raise NotImplementedError

    def compensator(self, plant: Plant) -> Compensator:
        raise NotImplementedError

    def free(self, plant: Plant, partition: Partition) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def describe(self, plant: Plant) -> Description:
        raise NotImplementedError

    @property
    def modes(self) -> np.ndarray:
        """|z - 1| of the poles that `BOUNDS` cannot keep from being slow, in order."""
        return np.zeros(0)

    def without_kick(self, plant: Plant) -> Self:
        """With the references entering by their integrators alone, where they have one."""
        return self

    def knobs(self) -> list[Self]:
        """Copies that each turn one of its few main gains up by as much again. It may have none."""
        return []

    def vector(self, free: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([getattr(self, key)[mask] for key, mask in free.items()])

    def limits(self, free: dict[str, np.ndarray], slowest: float) -> np.ndarray:
        """(2, entries). No frequency may go below the `slowest`, or lower than it is."""
        ends = {key: self.BOUNDS.get(key, (-np.inf, np.inf)) for key in free}
        low, high = np.hstack(
            [
                [np.broadcast_to(end, mask.shape)[mask] for end in ends[key]]
                for key, mask in free.items()
            ]
        )
        return np.array(
            [np.where(np.isnan(low), self.vector(free).clip(max=np.log(slowest)), low), high]
        )

    def with_vector(self, free: dict[str, np.ndarray], vector: np.ndarray) -> Self:
        changes, start = {}, 0
        for key, mask in free.items():
            changes[key], count = getattr(self, key).copy(), int(mask.sum())
            changes[key][mask], start = vector[start : start + count], start + count
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class PID(Structure):
    """u = sections(ki sum(e) - kp y - kd dy) + kr r + feed-forward(d) - predictor(past u).

    dy is the tracked measurements' change in a period, through a lag. A section is
    (s^2 / wz^2 + 2 zz s / wz + 1) / (s^2 / wp^2 + 2 zp s / wp + 1). The predictor subtracts a
    weighted mean of the commands that the dead time still hides.
    """

    kp: np.ndarray  # (inputs, measurements)
    ki: np.ndarray  # (inputs, tracked)
    kr: np.ndarray  # likewise
    kd: np.ndarray  # likewise, or no columns
    filter: np.ndarray  # (1,): the log of the share of its gap that the lag closes in a period
    sections: np.ndarray  # (count, inputs, 4): logs of wz, zz, wp and zp
    predictor: np.ndarray  # (inputs, 2), or no rows: its gain, and the log of oldest over newest
    feedforward: np.ndarray  # (2, inputs, measured disturbances): on d, and on d less its lag
    lead: np.ndarray  # (measured disturbances,): like `filter`
    kd_reference: float = 0.0  # the set-point's weight in the derivative

    BOUNDS: ClassVar = {
        "filter": (SLOWEST, 0.0),
        "lead": (SLOWEST, 0.0),
        "sections": (np.log([SLOWEST, 0.01, SLOWEST, 0.15]), np.log([20, 10, 3, 10])),
        "predictor": ([0, -5], [30, 5]),
    }

    @classmethod
    def of(
        cls,
        plant: Plant,
        kp: np.ndarray,
        ki: np.ndarray,
        kr: np.ndarray,
        kd: np.ndarray | None = None,
        rate: float = 0.5,
    ) -> PID:
        m, k, logs = len(kp), len(plant.measured_disturbances), np.log([rate])
        kd = np.zeros((m, 0)) if kd is None else kd
        none = np.zeros((0, m, 4)), np.zeros((0, 2))
        return cls(kp, ki, kr, kd, logs, *none, np.zeros((2, m, k)), np.repeat(logs, k))

    @property
    def name(self) -> str:
        count = len(self.sections)
        parts = [f"{count} second-order section{'s' * (count > 1)}"] * bool(count)
        parts += ["a dead-time predictor"] * bool(len(self.predictor))
        return ("PID" if self.kd.size else "PI") + " with " * bool(parts) + " and ".join(parts)

    def compensator(self, plant: Plant) -> Compensator:
        (m, lags), k = self.kd.shape, len(self.lead)
        x, y, r, d = signal_rows(plant, lags + k + 2 * m * len(self.sections))
        outputs = y[plant.tracked]
        change = np.exp(self.filter) * ((outputs - self.kd_reference * r)[:lags] - x[:lags])
        ahead = d - x[lags : lags + k]
        rows = [change, np.exp(self.lead)[:, None] * ahead]
        command, summed = -self.kp @ y - self.kd @ change, self.ki @ (r - outputs)
        pairs = x[lags + k :].reshape(len(self.sections), m, 2, len(x.T))
        for (stage, i), state in zip(
            np.ndindex(pairs.shape[:2]), pairs.reshape(-1, 2, len(x.T)), strict=True
        ):
            # A section passes a constant unchanged, so the integral goes round it, and only the
            # integral's increments stir its state.
            section = _section(*np.exp(self.sections[stage, i]))
            stepped = section @ np.vstack([state, command[i]])
            rows.append(stepped[:2] - np.outer([1, 0], summed[i]))
            command[i] = stepped[2]
        command += self.kr @ r + self.feedforward[0] @ d + self.feedforward[1] @ ahead
        return Compensator(np.vstack([*rows, command]), self.ki, self._taps(plant))

    def free(self, plant: Plant, partition: Partition) -> dict[str, np.ndarray]:
        own = partition.inputs[:, None] == partition.measurements
        if own.sum() > MOST_CROSS_GAINS + len(own):
            strength = abs(self.kp) / (abs(self.kp).max(axis=0) + 1e-300)
            own &= strength == strength.max(axis=0)
        followed = own[:, plant.tracked]
        return {
            "kp": own,
            "ki": followed & plant.integrate,
            "kr": followed & plant.integrate,
            "kd": followed[:, : self.kd.shape[1]],
            "filter": np.array([self.kd.size > 0]),
            "sections": np.ones(self.sections.shape, bool),
            "predictor": (predicted_periods(plant)[: len(self.predictor), None] > 0).repeat(2, 1),
            "feedforward": np.ones(self.feedforward.shape, bool),
            "lead": np.ones(len(self.lead), bool),
        }

    def with_vector(self, free: dict[str, np.ndarray], vector: np.ndarray) -> Self:
        """A single loop never kicks away from its set-point: at a limit nothing would undo that."""
        moved = super().with_vector(free, vector)
        if moved.ki.size == 1 and (moved.kr * moved.ki < 0).all():
            return dataclasses.replace(moved, kr=0 * moved.kr)
        return moved

    def with_derivative(self, rate: float) -> PID:
        kd = self.kd if self.kd.size else np.zeros(self.ki.shape)
        return dataclasses.replace(self, kd=kd, filter=np.log([min(rate, 1)]))

    def with_section(self, frequency: float, damping: float) -> PID:
        """One that does nothing yet."""
        section = np.log([min(frequency, 3), damping] * 2) + np.zeros((1, len(self.ki), 4))
        return dataclasses.replace(self, sections=np.concatenate([self.sections, section]))

    def with_predictor(self) -> PID:
        return dataclasses.replace(self, predictor=np.zeros((len(self.ki), 2)))

    def without_kick(self, plant: Plant) -> PID:
        return dataclasses.replace(self, kr=self.kr * ~plant.integrate)

    def knobs(self) -> list[PID]:
        """All the gains, and each gain on each signal."""
        found = [self.detuned(2.0)]
        for key in ("kp", "ki", "kd", "kr"):
            gain = getattr(self, key)
            step = (
                gain
                if key != "kr"
                else self.ki * abs(self.kp).max() / (2 * abs(self.ki).max() + 1e-300)
            )
            for column in np.eye(gain.shape[1])[step.any(axis=0)]:
                found.append(dataclasses.replace(self, **{key: gain + step * column}))
        return found

    def detuned(self, share: float) -> PID:
        """As if the bandwidth were lower."""
        gains = {"kp": 1, "kr": 1, "kd": 0.5, "ki": 1.5}
        return dataclasses.replace(
            self, **{k: getattr(self, k) * share**p for k, p in gains.items()}
        )

    def describe(self, plant: Plant) -> Description:
        dt, found = plant.dt, {"kp": self.kp, "ki": self.ki / plant.dt, "kr": self.kr}
        if self.kd.size:
            found |= {"kd": self.kd * dt, "filter_time": dt * np.expm1(-self.filter[0]).round(9)}
        if len(self.sections):
            found["sections"] = np.exp(self.sections) / [dt, 1, dt, 1]
        if len(self.predictor):
            found["predictor_taps"] = -self._taps(plant).T
        if len(self.lead):
            found |= {"feedforward": self.feedforward[0], "feedforward_lead": self.feedforward[1]}
            found["feedforward_filter_time"] = dt * np.expm1(-self.lead).round(9)
        return {"structure": self.name} | {
            key: (value + 0.0).tolist() for key, value in found.items()
        }

    def _taps(self, plant: Plant) -> np.ndarray:
        if not len(self.predictor):
            return np.zeros((0, len(self.ki)))
        periods = predicted_periods(plant)
        ages = (np.arange(periods.max())[:, None] + 0.5) / np.maximum(periods, 1)
        weights = np.exp(self.predictor[:, 1] * ages) * (ages < 1) * (periods > 0)
        return -self.predictor[:, 0] * weights / np.maximum(weights.sum(axis=0), 1e-300)


@dataclasses.dataclass(frozen=True)
class StateSpace(Structure):
    """Any compensator: one that began as an observer with state feedback, or the user's own."""

    system: np.ndarray
    ki: np.ndarray
    origin: str
    quick: bool = False  # whether tuning must keep its modes near the bandwidth

    @property
    def name(self) -> str:
        order = len(self.system) - len(self.ki) + np.linalg.matrix_rank(self.ki)
        return f"{self.origin} of order {order}"

    def compensator(self, plant: Plant) -> Compensator:
        taps = np.zeros((0, len(self.ki)))
        return Compensator(self.system, self.ki, taps, observes=plant.controller is None)

    @property
    def modes(self) -> np.ndarray:
        n = (len(self.system) - len(self.ki)) * self.quick
        return np.sort(abs(np.linalg.eigvals(np.nan_to_num(self.system[:n, :n]))))

    def free(self, plant: Plant, partition: Partition) -> dict[str, np.ndarray]:
        """A is in real Schur form, where its middle three diagonals move every pole."""
        n, (_, _, r, _) = len(self.system) - len(self.ki), signal_rows(plant)
        mask = np.ones(self.system.shape, bool)
        mask[:n, :n] = abs(np.arange(n) - np.arange(n)[:, None]) <= 1
        mask[:, n:] &= ~r[~plant.integrate].any(axis=0)
        return {"system": mask, "ki": np.ones(self.ki.shape, bool) & plant.integrate}

    def describe(self, plant: Plant) -> Description:
        n = len(self.system) - len(self.ki)
        (a, b), (c, d) = (np.split(rows, [n], axis=1) for rows in np.split(self.system, [n]))
        found = {"ki": self.ki / plant.dt, "A": np.eye(n) + a, "B": b, "C": c, "D": d}
        return {"structure": self.name} | {key: value.tolist() for key, value in found.items()}


def predicted_periods(plant: Plant) -> np.ndarray:
    """The middle of each input's delay, where that is long enough for a predictor."""
    periods = np.round((plant.delay_min + plant.delay_max) / 2).astype(int)
    return periods * (periods >= 4)


def _section(wz: float, zz: float, wp: float, zp: float) -> np.ndarray:
    """Its first state is the input, low-passed, so at rest it equals the input."""
    ratio = wp / wz
    output = [1 - ratio**2, 2 * ratio * (zz - zp * ratio), ratio**2]
    return tustin(np.array([[0, wp, 0], [-wp, -2 * zp * wp, wp], output]), 2)
