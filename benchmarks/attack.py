"""Trying to break a certificate by simulation: two runs of the real law on the sampled plant.

Nothing here uses the checker's model of the loop. At each step the second run takes, from corners
of the slope box and of the disturbances, the one that drives it farthest from the first.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from steadyhand.certificate.cells import leaves, whole_span
from steadyhand.controller import law as control
from steadyhand.design.obstacles import least_stable

RUNS, CHOICES = 24, 8
TOLERANCE = 1e-7


class Run(NamedTuple):
    x: np.ndarray
    memory: control.State
    line: np.ndarray  # (..., longest delay, inputs), the newest command first


class Attack:
    """For a linear plant in one block. `faces` and `spread` may overstep what was proved."""

    def __init__(self, plant, law, proof, claims, seed=0, faces=None, spread=1.0):
        self.plant, self.law, self.proof, self.claims = plant, law, proof, claims
        self.faces = proof.box.faces if faces is None else faces
        self.rng = rng = np.random.default_rng(seed)
        (self.n, self.m, self.p), block = plant.model.shape, proof.blocks[0]
        whole = whole_span(plant, proof.partition.members(0))
        low, high = np.array(whole.low), np.array(whole.high)
        shares = rng.random((RUNS, len(low)))
        shares[RUNS // 4 :] = shares[RUNS // 4 :].round()
        values = low + shares * (high - low)
        values[-4:] = least_stable(plant, law)[0].low
        values[:, -self.m :] = values[:, -self.m :].round()
        values = values.clip(low, high)
        spans = leaves(whole, block.splits)
        inside = [[(s.low <= v).all() and (v <= s.high).all() for s in spans] for v in values]
        assert np.any(inside, axis=1).all(), "a plant lies in no cell"
        self.metrics = [block.cells[index].metric for index in np.argmax(inside, axis=1)]
        self.delay = values[:, -self.m :].astype(int)
        middle = (low + high)[: -self.m] / 2
        self.matrices = plant.model.matrices(middle + (values[:, : -self.m] - middle) * spread)
        for matrix in self.matrices if not plant.discrete else ():
            square = np.vstack([matrix[: self.n], np.zeros((self.m, self.n + self.m))])
            matrix[: self.n] = expm(square * plant.dt)[: self.n]
        self.measure = self._metric_on_all_states()

    def findings(self, steps=120):
        """How much of each claim the worst run used. Above 1 the certificate is false."""
        found = {"rate": self._rate(steps), "tube": self._tube(steps)}
        if self.proof.region is not None:
            found["region"] = self._region(steps)
        return found

    def _rate(self, steps):
        reference = self._reference()
        first, second = self._start(), self._start()
        worst, before = 0.0, self._distance(first, second)
        for _ in range(steps):
            first, second, after, _ = self._advance(first, second, reference, disturbed=False)
            worst = max(worst, (after / np.maximum(before, 1e-5)).max())  # below that is rounding
            before = after
        return worst / self.claims.rate

    def _tube(self, steps):
        reference, worst = self._reference(), 0.0
        first = second = self._start()
        for _ in range(3 * steps):
            first, second, _, moved = self._advance(first, second, reference, disturbed=True)
            worst = max(worst, (moved / self.claims.measurement_tube).max())
        return worst

    def _region(self, steps):
        """The first run rests at the operating point, and the second gets corner references."""
        plant, worst = self.plant, 0.0
        first, second = self._start(0.0), self._start()
        rest = plant.y_point[plant.tracked]
        for k in range(3 * steps):
            if k % (1 + steps // 2) == 0:
                signs = self.rng.choice([-1, 1], (RUNS, 1, len(rest)))
            wanted = rest + signs * self.proof.region.reference
            first, second, distance, _ = self._advance(first, second, rest, True, wanted)
            command = second.memory.command
            limited = ((command <= plant.u_min) | (command >= plant.u_max)).any()
            reach = (abs(second.x) / self.claims.region.state).max()
            worst = max(worst, distance.max(), reach, 2.0 * limited)
        return worst

    def _reference(self):
        """Without a region, some are far out of reach, so that every limit is met."""
        plant, shape = self.plant, (RUNS, 1, len(self.plant.tracked))
        size = plant.reference_span * self.rng.choice([0.0, 0.5, 5.0], (RUNS, 1, 1))
        size = size if self.proof.region is None else self.proof.region.reference
        return plant.y_point[plant.tracked] + size * self.rng.uniform(-1, 1, shape)

    def _start(self, share=1.0):
        plant, region = self.plant, self.claims.region
        size = region.start if region else 3 * self.claims.state_tube
        x = share * size * self.rng.uniform(-2, 2, (RUNS, 1, self.n)).clip(-1, 1)
        command = np.broadcast_to(plant.u_point, (RUNS, 1, self.m))
        line = np.repeat(command[..., None, :], plant.delay_max.max(), axis=-2)
        return Run(x, control.start(np, self.law, self._output(x), command), line)

    def _output(self, x):
        return self.plant.y_point + x @ self.matrices[:, self.n :, : self.n].mT

    def _advance(self, first, second, reference, disturbed, second_reference=None):
        def corners(low, high):
            return np.where(self.rng.random((RUNS, CHOICES, len(low))) < 0.5, low, high)

        law, plant = self.law, self.plant
        seen = self._output(second.x) + corners(-plant.noise, plant.noise) * disturbed
        wanted = reference if second_reference is None else second_reference
        base = control.sense(np, law, first.memory, self._output(first.x), reference)
        other = control.sense(np, law, second.memory, seen, wanted + 0 * seen[..., plant.tracked])
        command = base.proportional + base.integral
        steered = command + corners(*self.faces[:2]) * (other.proportional - base.proportional)
        steered = steered + corners(*self.faces[2:]) * (other.integral - base.integral)
        moved = abs(seen - self._output(first.x))
        first = self._step(first, base, command, 0.0)
        second = self._step(second, other, steered, corners(-plant.load, plant.load) * disturbed)
        distance = self._distance(first, second)
        best = distance.argmax(axis=1)

        def pick(array):
            array = np.broadcast_to(array, (RUNS, CHOICES, *array.shape[2:]))
            return array[np.arange(RUNS), best][:, None]

        second = Run(pick(second.x), control.State(*map(pick, second.memory)), pick(second.line))
        return first, second, pick(distance), moved

    def _step(self, run, signals, core, load):
        memory, command = control.act(np, self.law, run.memory, signals, core, None)
        old = np.broadcast_to(run.line, (*command.shape[:2], *run.line.shape[2:]))
        line = np.concatenate([command[..., None, :], old], axis=-2)
        applied = np.take_along_axis(line, self.delay[:, None, None], axis=-2)[..., 0, :]
        a, b = np.split(self.matrices[:, : self.n], [self.n], axis=-1)
        x = run.x @ a.mT + (applied + load - self.plant.u_point) @ b.mT
        memory = memory._replace(reference=memory.reference + 0 * signals.error)
        return Run(x, memory, line[..., :-1, :])

    def _metric_on_all_states(self):
        """Each run's metric, with zero columns for the part of the line beyond its own delay."""
        longest, slow = self.plant.delay_max.max(), np.isfinite(self.plant.rate_limit)
        fixed = self.n + len(self.law.gains.integration) + len(self.law.gains.filter_rate)
        size = fixed + self.m * (1 + longest)
        result = np.zeros((RUNS, size, size))
        for matrix, metric, delay in zip(result, self.metrics, self.delay, strict=True):
            line = (np.arange(longest) < delay[:, None]).ravel()
            matrix[: len(metric), np.concatenate([np.ones(fixed, bool), slow, line])] = metric
        return result

    def _distance(self, first, second):
        def parts(run):
            line = run.line.mT.reshape(*run.line.shape[:2], -1)
            return run.x, run.memory.integral, run.memory.lag, run.memory.command, line

        gaps = [a - b for a, b in zip(parts(first), parts(second), strict=True)]
        width = max(gap.shape[1] for gap in gaps)
        whole = np.concatenate([np.broadcast_to(g, (RUNS, width, g.shape[2])) for g in gaps], -1)
        return np.linalg.norm(whole @ self.measure.mT, axis=-1)


def broken(findings):
    return [claim for claim, used in findings.items() if not used <= 1 + TOLERANCE]
