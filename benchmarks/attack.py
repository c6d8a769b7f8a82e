"""Trying to break a certificate by simulation: two runs of the real law on the sampled plant.

    python benchmarks/attack.py RUN [RUN ...]

Nothing here uses the checker's model of the loop. At each step the second run takes, from corners
of the slope box, of the disturbances and of the jitter, the one that drives it farthest from the
first. The tubes also meet the worst disturbances of each run's own impulse response. A region
meets references, loads and residuals that jump between their ends at every pace.
"""

import argparse
import contextlib
import signal
import sys
from typing import NamedTuple

import numpy as np
from true_plants import LinearPlants, Link, ModelError, NonlinearPlants

import steadyhand
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.cells import constants, leaves, whole_span
from steadyhand.certificate.proof import sides
from steadyhand.certificate.scope import Confined
from steadyhand.controller import law as control
from steadyhand.controller.build import layout_of
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.obstacles import least_stable
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel

RUNS, CHOICES = 24, 8
TOLERANCE = 1e-7
PULSE = 1e-3  # of each disturbance's bound
TUBES = ("tube", "state's tube", "command's tube", "unsaturated tube")


class Run(NamedTuple):
    """Each field is (runs, choices, ...)."""

    x: np.ndarray
    memory: control.State
    line: np.ndarray  # (..., age, inputs): past commands less the operating point, newest first
    delays: np.ndarray  # of the coming command, and of those
    lagged: np.ndarray  # this and the next are the states of `ModelError`
    echo: np.ndarray
    last: np.ndarray  # the last measurement and reference, before any angle wraps
    fair: np.ndarray  # whether no angle has yet moved by half a turn, as the certificate assumes
    free: np.ndarray  # whether no limit has yet been reached


class Push(NamedTuple):
    """What moves the second run, and not the first."""

    noise: np.ndarray
    load: np.ndarray
    disturbance: np.ndarray


class Attack:
    """`faces`, `spread` and `truth`, the plant that is simulated, may overstep what was proved."""

    def __init__(self, plant, law, proof, claims, seed=0, faces=None, spread=1.0, truth=None):
        self.plant, self.law, self.proof, self.claims = plant, law, proof, claims
        self.truth = truth = truth or plant
        self.region = claims.region if proof.scope.name != "global" else None
        # Where runs only converge, two of them are compared for as long as they meet no limit.
        self.flag = "free" if claims.only_converges else "fair"
        self.faces = proof.box.faces if faces is None else faces
        self.rng = rng = np.random.default_rng(seed)
        self.n, self.m, _ = _, m, p = plant.model.shape
        linear = isinstance(plant.model, LinearModel)
        unknown = constants(plant, whole_partition(plant, law).members(0))
        low, high = np.array([(q.low, q.high) for q in unknown], float).T
        shares = rng.random((RUNS, len(low)))
        shares[RUNS // 4 :] = shares[RUNS // 4 :].round()
        if not plant.whole_delays:  # the worst can lie between two samples
            shares[: RUNS // 2, -m:] = rng.random((RUNS // 2, m))
        values = low + shares * (high - low)
        if linear and len(proof.blocks) == 1:
            values[-4:] = least_stable(plant, law)[0].low
        if plant.whole_delays:
            values[:, -m:] = values[:, -m:].round()
        values = values.clip(low, high)
        delay = values[:, -m:]
        if truth is not plant:
            delay = truth.delay_min + shares[:, -m:] * (truth.delay_max - truth.delay_min)
        middle = (low + high)[:-m] / 2
        factors = middle + (values[:, :-m] - middle) * spread
        self.link = Link(truth, delay, rng)
        self.plants = (LinearPlants if linear else NonlinearPlants)(truth, factors, self.link.times)
        self.error = truth.unmodelled and ModelError(truth, claims.rate, RUNS, rng)
        given = truth.disturbances
        self.bounds = Push(truth.noise, truth.load, given.bound if given else np.zeros(0))
        self.measured = given.measured if given else np.zeros(0, bool)
        self.calm = Push(*(np.zeros((RUNS, 1, len(bound))) for bound in self.bounds))
        self.turns = np.zeros(p + len(plant.tracked))
        if law.wrap is not None:
            self.turns = np.append(truth.wrap, law.wrap.reference)
        reads = np.vstack(law.linear[:3])[:, layout_of(law).commands].any(axis=0).reshape(-1, m)
        self.read = (reads * np.arange(1, len(reads) + 1)[:, None]).max(axis=0)
        self.longest = np.max([plant.delay_line, truth.delay_line, self.read])
        self.metric, self.blocks = self._metrics(dict(zip(unknown, values.T, strict=True)))

    def findings(self, steps=120):
        """How much of each claim the worst run used. Above 1 the certificate is false."""
        tubes = self._tubes(3 * steps)
        if len(self.proof.blocks) == 1:
            tubes = np.maximum(tubes, self._impulses(3 * steps))
        found = {"rate": self._rate(steps), "overshoot": self._overshoot(steps // 3)}
        found |= dict(zip(TUBES, tubes, strict=True))
        if self.claims.unsaturated_tube is None:
            del found["unsaturated tube"]
        if self.proof.scope.anchored:
            found["region"] = self._region(steps)
        if isinstance(self.proof.scope, Confined):
            run, found["region"], found["limits"] = self._shaken(12 * steps)
            if self.claims.only_converges:
                found["convergence"] = self._convergence(run, 12 * steps)
        return found

    def _rate(self, steps):
        """In each step; but an unmodelled error stores energy, so then only from the start."""
        reference = self._reference()
        first, second = self._start(), self._start()
        worst, before = 0.0, self._distance(first, second).clip(1e-5)  # below that is rounding
        for k in range(steps):
            first, second, after = self._advance(first, second, reference, disturbed=False)
            after = after * _both(first, second, self.flag)[..., 0]
            if self.error:
                shrunk = _share((after - 1e-9).clip(0), before) ** (1 / (k + 1))
            else:
                shrunk, before = _share(after, before), after.clip(1e-5)
            worst = np.maximum(worst, shrunk)
        return worst / self.claims.rate

    def _overshoot(self, steps):
        """Two runs that differ at first in the plant's state alone."""
        claims, reference, first = self.claims, self._reference(), self._start(0.5)
        radii = claims.region.state if self.proof.scope.anchored else claims.state_tube
        apart = 0.01 * (self.region.start / radii).min() if self.proof.scope.anchored else 0.01
        if self.region and not self.proof.scope.anchored:
            apart *= min((sides(self.region.start).radius / radii).min(), 1)
        second = first._replace(x=first.x + apart * radii * self.rng.choice([-1, 1], first.x.shape))
        worst = 0.0
        for k in range(1, steps + 1):
            first, second, _ = self._advance(first, second, reference, disturbed=False)
            gap = (abs(second.x - first.x) / radii - 1e-9).clip(0)
            gap = gap * _both(first, second, self.flag)
            worst = np.maximum(worst, _share(gap, claims.overshoot * apart * claims.rate**k))
        return worst

    def _tubes(self, steps):
        reference, worst = self._reference(), np.zeros(4)
        first = second = self._start()
        for _ in range(steps):
            first, second, _ = self._advance(first, second, reference, disturbed=True)
            worst = np.maximum(worst, self._tube_shares(self._gaps(first, second)))
        return worst

    def _impulses(self, steps):
        """With fixed slopes and no limit reached, the worst case is the sum of |pulse response|."""
        sizes = [len(bound) for bound in self.bounds]
        pulses = PULSE * np.diag(np.concatenate(self.bounds)) + np.zeros((RUNS, 1, 1))
        push, slopes = Push(*np.split(pulses, np.cumsum(sizes)[:-1], -1)), self._slopes(1)
        reference, total = self.plant.y_point[self.plant.tracked], [0.0] * 4
        first = second = self._start(0.0)
        for _ in range(steps):
            first, base = self._step(first, reference, self.calm)
            second, push = self._step(second, reference, push, slopes, base)[0], self.calm
            gaps = self._gaps(first, second)
            total = [so_far + gap for so_far, gap in zip(total, gaps, strict=True)]
        free = _both(first, second, "free").all(axis=1)
        return self._tube_shares([gaps.sum(axis=1) / PULSE * free for gaps in total])

    def _region(self, steps):
        """The distance is from the operating point, under corner references and residuals."""
        plant, worst = self.plant, 0.0
        origin, rest = self._start(0.0), plant.y_point[plant.tracked]
        # A nonlinear model's output may be off the operating point there.
        origin = origin._replace(memory=origin.memory._replace(linear=0 * origin.memory.linear))
        run, extent = self._start(push=self._corner_push(1)), self.claims.region
        for k in range(3 * steps):
            if k % (1 + steps // 2) == 0:
                signs = self.rng.choice([-1, 1], (RUNS, 1, len(rest)))
            wanted = rest + signs * self.proof.scope.reference_radius(plant)
            run = run._replace(delays=self.link.redrawn(run.delays, CHOICES))
            action = self._corners(-np.ones(self.m), np.ones(self.m), CHOICES)
            push, slopes = self._corner_push(CHOICES), self._slopes(CHOICES)
            choices = self._step(run, wanted, push, slopes, action=action)[0]
            _, run, distance = self._farthest(origin, choices)
            seen = (choices.last[..., : len(plant.y_point)] - plant.y_point) * choices.fair
            reach = _share(run.x * run.fair, extent.state), _share(seen, extent.measurement)
            worst = np.max([worst, distance.max(), *reach, 2.0 * (run.fair & ~run.free).any()])
        return worst

    def _shaken(self, steps):
        """The last run, and the most that was used of the region's bounds, and of the plant's.

        Each signal of each run jumps at its own pace. In every other run the references instead
        push the way that the outputs already move.
        """
        plant, extent, rng, worst = self.plant, self.claims.region, self.rng, np.zeros(2)
        allowed, t = self.proof.scope.references(plant), len(plant.tracked)
        run = self._start(push=self._corner_push(1), region=extent)
        sizes = [t, self.m, *map(len, self.bounds)]
        signs = rng.choice([-1, 1], (RUNS, 1, sum(sizes)))
        pace = np.exp(rng.uniform(-np.log(steps / 2), 0, signs.shape))
        pumps, before = np.arange(RUNS)[:, None, None] % 2, self.plants.output(run.x)
        kept = not ProvedCase(plant, self.proof, self.claims).leaves_box.any()
        for _ in range(steps):
            signs = np.where(rng.random(signs.shape) < pace, -signs, signs)
            side, action, *pushes = np.split(signs, np.cumsum(sizes)[:-1], axis=-1)
            y = self.plants.output(run.x)
            side, before = np.where(pumps, np.sign(y - before)[..., plant.tracked], side), y
            push = Push(*(sign * bound for sign, bound in zip(pushes, self.bounds, strict=True)))
            run = run._replace(delays=self.link.redrawn(run.delays, 1))
            wanted = allowed.centre + side * allowed.radius
            run = self._step(run, wanted, push, self._slopes(1), action=action)[0]
            seen, true = (v - plant.y_point for v in (self._outputs(run), y))
            fair, limits = run.fair, plant.output_box
            region = [_used(run.x * fair, sides(extent.state))]
            region.append(_used(seen * fair, sides(extent.measurement)))
            if np.min(self.proof.scope.least_slopes(plant, self.law)) == 1:
                region.append(2.0 * (fair & ~run.free).any())
            crossed = [
                _used(true * fair, Interval(*np.array([limits.low, limits.high]) - plant.y_point))
            ]
            crossed += [_used(run.x * fair, plant.state_reach)] * kept
            worst = np.maximum(worst, [np.max(region), np.max(crossed)])
        return run, *worst

    def _convergence(self, run, steps):
        """In each step toward the rest of a constant reference and load, from wherever it was."""
        reference, load = self._reference(), self.calm._replace(load=self._corner_push(1).load)
        rest, path = run._replace(delays=self.link.steady(self.longest + 1)), []
        for _ in range(8 * steps):
            path.append(rest)
            rest = self._step(rest, reference, load)[0]
            moving = self._distance(path[-1], rest) / (1 - self.claims.rate)
            if not (moving > 1e-9).any():
                break
        gaps = np.array([self._distance(rest, one) for one in path[:steps]])
        # The last state may be as far from the true rest as `moving`.
        after, before = (gaps[1:] - moving - 1e-9).clip(0), gaps[:-1] + moving + 1e-9
        return _share(after, before) / self.claims.rate if len(path) > 1 else 0.0

    def _gaps(self, first, second):
        """In the order of TUBES."""
        y, fair = self._outputs(second) - self._outputs(first), _both(first, second, self.flag)
        gaps = y, second.x - first.x, second.memory.command - first.memory.command
        return [abs(gap) * fair for gap in (*gaps, y * _both(first, second, "free"))]

    def _outputs(self, run):
        return run.last[..., : len(self.plant.y_point)]

    def _tube_shares(self, gaps):
        claims = self.claims
        narrow = np.inf if claims.unsaturated_tube is None else claims.unsaturated_tube
        tubes = claims.measurement_tube, claims.state_tube, claims.command_tube, narrow
        return np.array(list(map(_share, gaps, tubes)))

    def _reference(self):
        """Without a region, some are far out of reach, so that every limit is met."""
        plant, shape = self.plant, (RUNS, 1, len(self.plant.tracked))
        size = plant.reference_span * self.rng.choice([0.0, 0.5, 5.0], (RUNS, 1, 1))
        if self.region:
            allowed = self.proof.scope.references(plant)
            return self.rng.uniform(allowed.low, allowed.high, shape)
        return plant.y_point[plant.tracked] + size * self.rng.uniform(-1, 1, shape)

    def _start(self, share=1.0, push=None, region=None):
        plant, region, push = self.plant, region or self.region, push or self.calm
        x = self.rng.uniform(-2, 2, (RUNS, 1, self.n)).clip(-1, 1)
        if region:
            x = share * x * np.where(x < 0, -sides(region.start).low, sides(region.start).high)
        else:  # some begin so near to rest that they meet no limit
            x = share * x * 3 * self.claims.state_tube * self.rng.choice([1, 1, 1e-3], (RUNS, 1, 1))
        y, middle = self.plants.output(x) + push.noise, plant.y_point.copy()
        middle[plant.tracked] = (plant.reference_min + plant.reference_max) / 2
        last = np.concatenate([y, y[..., plant.tracked]], axis=-1)
        command = np.broadcast_to(plant.u_point, (RUNS, 1, self.m))
        d = push.disturbance[..., self.measured]
        memory = control.start(np, self.law, self._wrapped(last)[0], command, d)
        line, still = (
            np.zeros((RUNS, 1, k, self.m)) for k in (self.longest, len(self.link.times[0]))
        )
        fair = self._near(last, np.append(middle, middle[plant.tracked]))
        delays = self.link.steady(self.longest + 1)
        return Run(x, memory, line, delays, still, still, last, fair, np.ones_like(fair))

    def _advance(self, first, second, reference, disturbed):
        """The two runs share their jitter."""
        delays = self.link.redrawn(first.delays, CHOICES)
        first, base = self._step(first._replace(delays=delays), reference, self.calm)
        push = self._corner_push(CHOICES) if disturbed else self.calm
        second = second._replace(delays=delays)
        second = self._step(second, reference, push, self._slopes(CHOICES), base)[0]
        return self._farthest(first, second)

    def _step(self, run, reference, push, slopes=(1, 1), base=(0, 0), action=None):
        """The next run, and its z and h. The core is linear at `base`, with `slopes` from there."""
        law, plant = self.law, self.plant
        y = self.plants.output(run.x) + push.noise
        width = max(y.shape[1], run.memory.linear.shape[1])
        memory, y, d = (_widened(part, width) for part in (run.memory, y, push.disturbance))
        now = np.concatenate([y, reference + 0 * y[..., plant.tracked]], axis=-1)
        signals = control.sense(np, law, memory, *self._wrapped(now), d[..., self.measured])
        z, h = signals.proportional, signals.integral
        core = sum(base) + slopes[0] * (z - base[0]) + slopes[1] * (h - base[1])
        wanted = plant.u_point + core
        if action is not None and law.residual is not None:
            signals = signals._replace(budget=_each(np.ones_like, signals.budget))
            wanted = wanted + action * law.residual.cap
        after, command = control.act(np, law, memory, signals, core, action)
        passed = abs(command - wanted) <= 1e-12 * (abs(command) + abs(memory.command))

        sent = (command - plant.u_point)[..., None, :]
        line = np.concatenate([sent, _widened(run.line, sent.shape[1])], axis=2)
        jumps, lagged, echo = self.link.jumps(line, run.delays), run.lagged, run.echo
        jumps[..., 0, :] += push.load
        if self.error:
            lagged, echo, jumps = self.error.step(lagged, echo, jumps)
        x = self.plants.step(_widened(run.x, jumps.shape[1]), jumps, d)
        delays = np.concatenate([run.delays[:, :, :1], run.delays[:, :, :-1]], axis=2)
        fair = run.fair & self._near(now, run.last)
        free = run.free & passed.all(axis=-1, keepdims=True)
        return Run(x, after, line[:, :, :-1], delays, lagged, echo, now, fair, free), (z, h)

    def _wrapped(self, signals):
        """The measurement and the reference as the law gets them. The seam is at their rest."""
        point = self.plant.y_point
        if self.turns.any():
            seam = np.append(point, point[self.plant.tracked])
            signals = signals - self.turns * ((signals - seam) // (self.turns + (self.turns == 0)))
        return signals[..., : len(point)], signals[..., len(point) :]

    def _near(self, angles, last):
        return ((self.turns == 0) | (abs(angles - last) < self.turns / 2)).all(-1, keepdims=True)

    def _corners(self, low, high, choices):
        return np.where(self.rng.random((RUNS, choices, len(low))) < 0.5, low, high)

    def _corner_push(self, choices):
        return Push(*(self._corners(-bound, bound, choices) for bound in self.bounds))

    def _slopes(self, choices):
        return self._corners(*self.faces[:2], choices), self._corners(*self.faces[2:], choices)

    def _farthest(self, first, second):
        """Both runs in the choice that parts them most, and that distance."""
        distance = self._distance(first, second)
        best = distance.argmax(axis=1)

        def pick(array):
            return array if array.shape[1] == 1 else array[np.arange(RUNS), best][:, None]

        return _each(pick, first), _each(pick, second), pick(distance)

    def _metrics(self, values):
        """Each run's metric on all that `_distance` lines up, and which rows are each block's."""
        plant, longest = self.plant, self.longest
        sizes = self.n, len(self.law.linear.bias), self.m, self.m * longest, self.m
        s, last, line, weight, size = np.cumsum(sizes)
        jitter = np.zeros(self.m) if plant.jitter is None else plant.jitter
        metric, blocks = np.zeros((RUNS, size, size)), np.zeros((size, len(self.proof.blocks)))
        for index, block in enumerate(self.proof.blocks):
            own = self.proof.partition.members(index)
            slow = own.inputs[np.isfinite(plant.rate_limit[own.inputs])]
            fixed = own.states, s + own.controller, last + slow
            weights = weight + own.inputs[: None if plant.unmodelled else 0]
            spans = leaves(whole_span(plant, own), block.splits)
            for run, v in enumerate(np.transpose([values[q] for q in constants(plant, own)])):
                cell = [(span.low <= v).all() and (v <= span.high).all() for span in spans].index(
                    True
                )
                ages = np.ceil(spans[cell].delay.high + jitter[own.inputs]).astype(int)
                ages = zip(own.inputs, np.maximum(ages, self.read[own.inputs]), strict=True)
                queues = (line + i * longest + np.arange(age) for i, age in ages)
                at = np.concatenate([*fixed, *queues, weights])
                metric[run][np.ix_(at, at)] = block.cells[cell].metric
                blocks[at, index] = 1
        return metric, blocks

    def _distance(self, first, second):
        """The largest over the blocks. The weight's state follows the period's mean input."""

        def parts(run):
            line = run.line.mT.reshape(*run.line.shape[:2], -1)
            weight = (run.lagged * (1 - self.link.times[:, None])).sum(axis=2)
            return run.x, run.memory.linear, run.memory.command, line, weight

        gaps = [a - b for a, b in zip(parts(first), parts(second), strict=True)]
        width = max(gap.shape[1] for gap in gaps)
        whole = np.concatenate([_widened(gap, width) for gap in gaps], axis=-1)
        distance = np.sqrt(((whole @ self.metric.mT) ** 2 @ self.blocks).max(axis=-1))
        return distance * _both(first, second, "fair")[..., 0]


def _each(function, tree):
    if isinstance(tree, tuple):
        return tree._make(_each(function, part) for part in tree)
    return None if tree is None else function(tree)


def _widened(tree, choices):
    return _each(lambda x: x if x.shape[1] == choices else x.repeat(choices, axis=1), tree)


def _both(first, second, flag):
    return getattr(first, flag) & getattr(second, flag)


def _share(gap, radius):
    """A NaN stays one, so a run that diverges counts as broken."""
    return (abs(gap) / np.maximum(radius, 1e-300)).max()


def _used(values, box):
    """The share of the way from zero to each side of the box."""
    return np.max([_share(values.clip(0), box.high), _share(values.clip(max=0), -box.low)])


@contextlib.contextmanager
def at_most(seconds):
    """Raises TimeoutError after so much CPU time. Zero sets no limit."""

    def give_up(*_):
        raise TimeoutError("the design ran out of patience")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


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
