"""Trying to break a certificate by simulation: two runs of the real law on the sampled plant.

    python benchmarks/attack.py RUN [RUN ...]

Nothing here uses the checker's model of the loop. At each step the second run takes, from corners
of the slope box and of the disturbances, the one that drives it farthest from the first.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.linalg import expm

import steadyhand
from steadyhand.certificate.cells import constants, leaves, whole_span
from steadyhand.controller import law as control
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.obstacles import least_stable
from steadyhand.plants.graph import Node
from steadyhand.plants.models import LinearModel

RUNS, CHOICES = 24, 8
TOLERANCE = 1e-7
SUBSTEPS = 4  # of Runge-Kutta in a period


class Run(NamedTuple):
    x: np.ndarray
    memory: control.State
    line: np.ndarray  # (..., longest delay, inputs), the newest command first


class LinearPlants:
    """One exactly sampled plant for each row of `factors`. Signals are (runs, choices, size)."""

    def __init__(self, plant, factors):
        (n, m, _), matrices = plant.model.shape, plant.model.matrices(factors)
        step = matrices[:, :n]
        if not plant.discrete:
            step = expm(np.pad(step, ((0, 0), (0, m), (0, 0))) * plant.dt)[:, :n]
        self.plant, self.a, self.b, self.c = plant, *np.split(step, [n], -1), matrices[:, n:, :n]

    def output(self, x):
        return self.plant.y_point + x @ self.c.mT

    def step(self, x, applied):
        return x @ self.a.mT + (applied - self.plant.u_point) @ self.b.mT


class NonlinearPlants:
    """Likewise, by Runge-Kutta. Contact lasts, as the certificate assumes."""

    def __init__(self, plant, factors):
        graph = plant.model.graph
        nodes = tuple(
            Node("max", node.arguments * 2) if node.operation == "in_contact" else node
            for node in graph.nodes
        )
        self.plant, self.graph = plant, replace(graph, nodes=nodes)
        self.n, self.factors = plant.model.shape[0], factors.T[..., None]
        self.point = plant.model.point[: self.n]

    def output(self, x):
        return self._model(x, self.plant.u_point)[..., self.n :]

    def step(self, x, applied):
        if self.plant.discrete:
            return self._model(x, applied)[..., : self.n] - self.point
        h = self.plant.dt / SUBSTEPS
        for _ in range(SUBSTEPS):
            slopes = [0.0]
            for share in (0, 0.5, 0.5, 1):
                slopes.append(self._model(x + share * h * slopes[-1], applied)[..., : self.n])
            x = x + h / 6 * (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4])
        return x

    def _model(self, x, u):
        inputs = [*np.moveaxis(x + self.point, -1, 0), *np.moveaxis(u, -1, 0), *self.factors]
        return np.stack(np.broadcast_arrays(*self.graph.evaluate(np, inputs)), axis=-1)


class Attack:
    """`faces` and `spread` may overstep what was proved."""

    def __init__(self, plant, law, proof, claims, seed=0, faces=None, spread=1.0):
        self.plant, self.law, self.proof, self.claims = plant, law, proof, claims
        self.faces = proof.box.faces if faces is None else faces
        self.rng = rng = np.random.default_rng(seed)
        self.n, self.m, _ = plant.model.shape
        linear = isinstance(plant.model, LinearModel)
        unknown = constants(plant, whole_partition(plant, law).members(0))
        low, high = np.array([(q.low, q.high) for q in unknown], float).T
        shares = rng.random((RUNS, len(low)))
        shares[RUNS // 4 :] = shares[RUNS // 4 :].round()
        values = low + shares * (high - low)
        if linear and len(proof.blocks) == 1:
            values[-4:] = least_stable(plant, law)[0].low
        values[:, -self.m :] = values[:, -self.m :].round()
        values = values.clip(low, high)
        self.delay = values[:, -self.m :].astype(int)
        middle = (low + high)[: -self.m] / 2
        factors = middle + (values[:, : -self.m] - middle) * spread
        self.plants = (LinearPlants if linear else NonlinearPlants)(plant, factors)
        self.metric, self.blocks = self._metrics(dict(zip(unknown, values.T, strict=True)))

    def findings(self, steps=120):
        """How much of each claim the worst run used. Above 1 the certificate is false."""
        found = {"rate": self._rate(steps), **self._tubes(steps)}
        if self.proof.scope.anchored:
            found["region"] = self._region(steps)
        return found

    def _rate(self, steps):
        reference = self._reference()
        first, second = self._start(), self._start()
        worst, before = 0.0, self._distance(first, second)
        for _ in range(steps):
            first, second, after, _ = self._advance(first, second, reference, disturbed=False)
            worst = np.maximum(worst, _share(after, before.clip(1e-5)))  # below that is rounding
            before = after
        return worst / self.claims.rate

    def _tubes(self, steps):
        reference, claims, worst = self._reference(), self.claims, np.zeros(3)
        tubes = claims.measurement_tube, claims.state_tube, claims.command_tube
        first = second = self._start()
        for _ in range(3 * steps):
            first, second, _, moved = self._advance(first, second, reference, disturbed=True)
            gaps = moved, second.x - first.x, second.memory.command - first.memory.command
            worst = np.maximum(worst, list(map(_share, gaps, tubes)))
        return dict(zip(("tube", "state's tube", "command's tube"), worst, strict=True))

    def _region(self, steps):
        """The distance is from the operating point, under corner references and residuals."""
        plant, worst = self.plant, 0.0
        origin, second, rest = self._start(0.0), self._start(), plant.y_point[plant.tracked]
        # A nonlinear model's output may be off the operating point there.
        still = origin.memory._replace(linear=0 * origin.memory.linear)
        origin = origin._replace(memory=still)
        for k in range(3 * steps):
            if k % (1 + steps // 2) == 0:
                signs = self.rng.choice([-1, 1], (RUNS, 1, len(rest)))
            wanted = rest + signs * self.proof.scope.reference_radius(plant)
            choices, seen = self._choices(second, wanted, True, (0.0, 0.0), pushed=True)
            second, distance = self._farthest(origin, choices)
            command = second.memory.command
            limited = ((command <= plant.u_min) | (command >= plant.u_max)).any()
            extent = self.claims.region
            reach = _share(second.x, extent.state), _share(seen - plant.y_point, extent.measurement)
            worst = np.max([worst, distance.max(), *reach, 2.0 * limited])
        return worst

    def _reference(self):
        """Without a region, some are far out of reach, so that every limit is met."""
        plant, shape = self.plant, (RUNS, 1, len(self.plant.tracked))
        size = plant.reference_span * self.rng.choice([0.0, 0.5, 5.0], (RUNS, 1, 1))
        size = self.proof.scope.reference_radius(plant) if self.proof.scope.anchored else size
        return plant.y_point[plant.tracked] + size * self.rng.uniform(-1, 1, shape)

    def _start(self, share=1.0):
        plant, region = self.plant, self.claims.region
        size = region.start if region else 3 * self.claims.state_tube
        x = share * size * self.rng.uniform(-2, 2, (RUNS, 1, self.n)).clip(-1, 1)
        command = np.broadcast_to(plant.u_point, (RUNS, 1, self.m))
        line = np.repeat(command[..., None, :], plant.delay_max.max(), axis=-2)
        return Run(x, control.start(np, self.law, self.plants.output(x), command), line)

    def _advance(self, first, second, reference, disturbed):
        output = self.plants.output(first.x)
        base = control.sense(np, self.law, first.memory, output, reference)
        choices, seen = self._choices(second, reference, disturbed, base[1:3])
        first = self._step(first, base, base.proportional + base.integral, None, 0.0)
        return first, *self._farthest(first, choices), seen - output

    def _choices(self, run, reference, disturbed, base, pushed=False):
        """Next states of `run`, whose core is the PI at `base` and has corner slopes from there."""

        def corners(low, high):
            return np.where(self.rng.random((RUNS, CHOICES, len(low))) < 0.5, low, high)

        plant, push = self.plant, None
        seen = self.plants.output(run.x) + corners(-plant.noise, plant.noise) * disturbed
        reference = reference + 0 * seen[..., plant.tracked]
        run = run._replace(memory=_each(run.memory, _for_choices))
        signals = control.sense(np, self.law, run.memory, seen, reference)
        core = sum(base) + corners(*self.faces[:2]) * (signals.proportional - base[0])
        core = core + corners(*self.faces[2:]) * (signals.integral - base[1])
        if pushed and self.law.residual is not None:
            signals = signals._replace(budget=_each(signals.budget, np.ones_like))
            push = corners(-np.ones(self.m), np.ones(self.m))
        load = corners(-plant.load, plant.load) * disturbed
        return self._step(run, signals, core, push, load), seen

    def _farthest(self, first, choices):
        distance = self._distance(first, choices)
        best = distance.argmax(axis=1)

        def pick(array):
            return _for_choices(array)[np.arange(RUNS), best][:, None]

        return _each(choices, pick), pick(distance)

    def _step(self, run, signals, core, push, load):
        memory, command = control.act(np, self.law, run.memory, signals, core, push)
        old = np.broadcast_to(run.line, (*command.shape[:2], *run.line.shape[2:]))
        line = np.concatenate([command[..., None, :], old], axis=-2)
        applied = np.take_along_axis(line, self.delay[:, None, None], axis=-2)[..., 0, :]
        return Run(self.plants.step(run.x, applied + load), memory, line[..., :-1, :])

    def _metrics(self, values):
        """Each run's metric on all that `_distance` lines up, and which rows are each block's."""
        plant, longest = self.plant, self.plant.delay_max.max()
        s, last, line, size = np.cumsum(
            [self.n, len(self.law.linear.bias), self.m, self.m * longest]
        )
        metric, blocks = np.zeros((RUNS, size, size)), np.zeros((size, len(self.proof.blocks)))
        for index, block in enumerate(self.proof.blocks):
            own = self.proof.partition.members(index)
            slow = own.inputs[np.isfinite(plant.rate_limit[own.inputs])]
            fixed = own.states, s + own.controller, last + slow
            spans = leaves(whole_span(plant, own), block.splits)
            for run, v in enumerate(np.transpose([values[q] for q in constants(plant, own)])):
                inside = [(span.low <= v).all() and (v <= span.high).all() for span in spans]
                queues = (line + i * longest + np.arange(self.delay[run, i]) for i in own.inputs)
                at = np.concatenate([*fixed, *queues])
                metric[run][np.ix_(at, at)] = block.cells[inside.index(True)].metric
                blocks[at, index] = 1
        return metric, blocks

    def _distance(self, first, second):
        """The largest over the blocks."""

        def parts(run):
            line = run.line.mT.reshape(*run.line.shape[:2], -1)
            return run.x, run.memory.linear, run.memory.command, line

        gaps = [a - b for a, b in zip(parts(first), parts(second), strict=True)]
        width = max(gap.shape[1] for gap in gaps)
        whole = np.concatenate([np.broadcast_to(g, (RUNS, width, g.shape[2])) for g in gaps], -1)
        return np.sqrt(((whole @ self.metric.mT) ** 2 @ self.blocks).max(axis=-1))


def _each(tree, function):
    if isinstance(tree, tuple):
        return tree._make(_each(part, function) for part in tree)
    return function(tree)


def _for_choices(array):
    return np.broadcast_to(array, (RUNS, CHOICES, *array.shape[2:]))


def _share(gap, radius):
    """A NaN stays one, so a run that diverges counts as broken."""
    return (abs(gap) / np.maximum(radius, 1e-300)).max()


def broken(findings):
    return [claim for claim, used in findings.items() if not used <= 1 + TOLERANCE]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    false = []
    for run in parser.parse_args().runs:
        certificate = steadyhand.check(run)
        for plant, proof, claims in certificate.cases:
            findings = Attack(plant, certificate.law, proof, claims).findings()
            shares = ", ".join(f"{used:.6f} of the {claim}" for claim, used in findings.items())
            print(f"{run}, {plant.name}: the worst run used {shares}")
            false += broken(findings)
    sys.exit(f"Broken: {', '.join(false)}" if false else 0)


if __name__ == "__main__":
    main()
