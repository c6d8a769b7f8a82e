"""The sampled plant round each cell's rest, and bounds on all that its tangent leaves out.

With z = [x; the commands that are on their way; u; the load; the parameters; the delay's shares],
each less its value at the rest, and T the period,

    x' = rate z + drift + push q(t)
    x+ = step z + offset + through mean(q) + a remainder within `wobble` max|q| + `fixed`.

A delay that is uncertain, varies, or ends between two samples gives the plant some mixture of the
commands in its range. Each difference of two such commands enters times a share within 1/2. Where
a delay ends between two samples, the share changes within the period.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.expansion import Expansion, Form, Sizes, Spread, Terms
from steadyhand.controller.arrays import times
from steadyhand.plants.as_graph import graph_of
from steadyhand.plants.plant import Plant, ranges

ROUNDING = 1e-11  # an allowance on every sum that forms the next state
PIECES = 32  # of a period, in the bounds on integrals over it
MOST_FACTORS = 6  # each doubles the corners at which a funnel is tested
SLACK = 1.03  # of a bound that must reproduce itself


class Layout(NamedTuple):
    """z begins with X, which has d entries: n states, and then m commands for each past period."""

    n: int
    m: int
    d: int
    ages: list[tuple[int, int]]  # the least and the most of each input's commands that can act
    held: np.ndarray  # the bounds of z's entries after u

    @classmethod
    def of(cls, plant: Plant) -> Layout:
        n, m, _ = plant.model.shape
        least = np.floor(plant.delay_min - (0 if plant.jitter is None else plant.jitter)).clip(0)
        ages = list(zip(least.astype(int).tolist(), plant.delay_line.tolist(), strict=True))
        periods = max(int(plant.delay_line.max()), int(np.isfinite(plant.rate_limit).any()))
        shares = np.full(sum(most - least for least, most in ages), 0.5)
        held = np.concatenate([plant.load, ranges(plant.factors).radius, shares])
        return cls(n, m, n + m * periods, ages, held)

    @property
    def size(self) -> int:
        return self.d + self.m + len(self.held)

    def command(self, index: int, age: int) -> int:
        return self.d + index if age == 0 else self.n + self.m * (age - 1) + index

    def at_rest(self, both: np.ndarray) -> np.ndarray:
        """[X; u] from [x; u], along the second axis."""
        return both[
            :, np.r_[: self.n, np.resize(self.n + np.arange(self.m), self.d + self.m - self.n)]
        ]


class Tangent(NamedTuple):
    """Of the model itself. A discrete one's `rate` is of its change in a period."""

    rate: np.ndarray
    drift: np.ndarray
    push: np.ndarray
    error: np.ndarray  # the rounding in `drift`
    sensed: Form  # y, less the operating point
    terms: Terms
    variables: np.ndarray  # rows on z: the model's own inputs, and the delay's shares


class Local(NamedTuple):
    """The first axis runs over cells. The rows of `step`, `offset` and `through` are all of X."""

    rate: np.ndarray
    drift: np.ndarray
    push: np.ndarray
    travel: np.ndarray  # (n, n): bounds the integral of |exp(A t)| over a period
    step: np.ndarray
    offset: np.ndarray
    through: np.ndarray
    wobble: np.ndarray
    fixed: np.ndarray  # (d,): the part of the remainder that does not grow with z
    bends: np.ndarray  # (factors, d, z): the second order of X+ is sum_j (factors z)_j bends_j z
    factors: np.ndarray
    bent: np.ndarray  # (terms,): whether `bends` has each term's second order
    steady: np.ndarray  # (terms,): whether that order is constant over a period
    terms: Terms

    def take(self, cells: np.ndarray | list[int]) -> Local:
        own = Terms(*self.terms[:2], *(part[cells] for part in self.terms[2:]))
        return Local._make([*(part[cells] for part in self[:-4]), *self[-4:-1], own])

    def pushes(self, terms: np.ndarray, second: np.ndarray, beyond_bends: bool) -> np.ndarray:
        """Columns whose sum, each times a number within 1, is what the terms add to X+.

        `terms` and their `second` order are as in `Sizes`. With `beyond_bends` the columns leave
        out what `bends` holds.
        """
        higher, (d, n) = abs(terms - second), (self.step.shape[-2], self.travel.shape[-1])
        mean = np.where(self.bent & beyond_bends, higher, terms)
        changing = np.where(self.steady, higher, terms)
        box = np.eye(d, n) * (times(self.wobble, changing) + self.fixed)[..., None]
        return np.concatenate([self.through * mean[..., None, :], box], axis=-1)

    def weights(self, bounds: Variation) -> np.ndarray:
        """(terms + n, signals): the sizes of `pushes` beyond `bends`, as `bounds` has the terms."""
        higher, n = abs(bounds.whole - bounds.second), self.travel.shape[-1]
        mean = np.where(self.bent[:, None], higher, bounds.whole)
        changing = np.where(self.steady[:, None], higher, bounds.whole)
        return np.concatenate([mean, self.wobble[..., :n, :] @ changing], axis=-2)

    def corners(self, spread: Spread) -> np.ndarray:
        """(corners, d, z): what the second order adds to `step`, at each corner of the factors."""
        signs = np.array([*itertools.product((-1.0, 1.0), repeat=len(self.factors))])
        *cells, count, d, size = self.bends.shape
        moves = signs * spread.reach(self.factors)[..., None, :]
        bends = moves @ self.bends.reshape(*cells, count, d * size)
        return bends.reshape(*bends.shape[:-1], d, size)

    def directed(self, factors: np.ndarray, spread: Spread) -> np.ndarray:
        """Columns for sum_j f_j M_j z in x+, with |f| <= `factors`, that keep its directions.

        M_j = D (D^-1 M_j) for any D, and its singular vectors leave the fewest columns.
        """
        n = self.travel.shape[-1]
        lengths = np.linalg.norm(self.bends[..., :n, :], axis=-1, keepdims=True) + 1e-300
        axes = np.linalg.svd(unit := self.bends[..., :n, :] / lengths)[0]
        along = Spread(*(part[..., None, :, :] for part in spread)).reach(axes.mT @ unit)
        each = np.moveaxis(lengths * axes * (factors[..., None] * along)[..., None, :], -3, -2)
        return each.reshape(*each.shape[:-2], n * len(self.factors))


class Remainder(NamedTuple):
    """While z at each sample is within some spread."""

    sizes: Sizes
    moved: np.ndarray  # (n,): how far x goes within a period


class Variation(NamedTuple):
    """Two runs within some spread differ in their terms by at most `whole` |`signals` dz|."""

    signals: np.ndarray  # the terms' forms, and the linear part of x'
    whole: np.ndarray
    second: np.ndarray  # the part of `whole` that covers the second order, and nothing else


@np.errstate(all="ignore")
def tangent(plant: Plant, centre: np.ndarray) -> Tangent:
    """`centre` is (cells, d + m): X and u, less the operating point. It need not be a rest."""
    at, factors = Layout.of(plant), ranges(plant.factors)
    (n, m), k = at[:2], len(factors.low)
    graph, origin = graph_of(plant.model)
    held = np.concatenate([np.zeros(m), factors.centre, np.zeros(len(at.held) - m - k)])
    point = np.hstack([centre + at.at_rest(origin[None]), np.tile(held, (len(centre), 1))])
    builder = Expansion(point, len(graph.nodes) + len(at.held))
    z, apply, half = builder.inputs, builder.apply, builder.constant(0.5)
    load, shares, applied = z[at.d + m :], iter(z[at.d + 2 * m + k :]), []
    for i, (least, most) in enumerate(at.ages):
        u = [z[at.command(i, age)] for age in range(least, most + 1)]
        mixed = apply("add", apply("mul", apply("add", u[0], u[-1]), half), load[i])
        for newer, older in itertools.pairwise(u):
            mixed = apply("add", mixed, apply("mul", next(shares), apply("sub", older, newer)))
        applied.append(mixed)
    outputs = builder.evaluate(graph, [*z[:n], *applied, *load[m : m + k]])
    if plant.discrete:
        outputs[:n] = [apply("sub", *pair) for pair in zip(outputs[:n], z, strict=False)]
    (value, row, error), terms = builder.finish(outputs)
    sensed = Form(value[:, n:] - origin[n + m :], row[:, n:], error[:, n:])
    rate, push = np.split(row[:, :n], [at.size], axis=-1)
    variables = [*z[at.d + 2 * m :], *z[:n], *applied]
    rows = np.array([form.row[0, : at.size] for form in variables])
    return Tangent(rate, value[:, :n], push, error[:, :n], sensed, terms, rows)


@np.errstate(all="ignore")
def sampled(plant: Plant, found: Tangent) -> Local:
    at, (rate, drift, push, error, _, terms, variables) = Layout.of(plant), found
    (n, m, d), count = at[:3], len(rate)
    # Away from a rest a share has a linear part too, which wobbles as a term does.
    shares = slice(d + 2 * m + len(plant.factors), None)
    both = np.concatenate([push, rate[..., shares] * (not plant.whole_delays) / 2], axis=-1)
    if plant.discrete:
        held, travel, wobble = np.tile(np.eye(n), (count, 1, 1)), np.zeros((count, n, n)), 0 * both
    else:
        held, travel, wobble = _integrals(rate[..., :n], both, plant.dt)
    wobble, switching = np.split(wobble, [push.shape[-1]], axis=-1)

    def padded(rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, [(0, 0), (0, d - n), (0, 0)][: rows.ndim])

    # exp(A T) = I + held A, and each command grows one period older.
    step = padded(held @ rate + np.eye(n, at.size))
    step[:, np.arange(n, d), np.r_[d : d + m, n : d - m][: d - n]] = 1
    offset, rounding = times(held, drift), times(abs(held) + travel, error + ROUNDING * abs(drift))
    fixed = rounding + switching.sum(axis=-1)
    offset, through, wobble, fixed = map(padded, (offset, held @ push, wobble, fixed))
    bends = _bends(terms, through, variables)
    shared = terms.rows[..., shares].any(axis=(0, 2))
    steady = plant.whole_delays | ~shared.reshape(2, push.shape[-1]).any(axis=0)
    parts = rate, drift, push, travel, step, offset, through, wobble, fixed
    return Local._make([*parts, *bends, steady, terms])


def _bends(terms: Terms, through: np.ndarray, variables: np.ndarray) -> tuple[np.ndarray, ...]:
    """The terms' second order, added up, so that what cancels is gone. Any choice here is sound.

    Of each term's two forms, one must be made of a few chosen `variables`: the factors.
    """
    count, unit = through.shape[-1], variables / (variables**2).sum(axis=1, keepdims=True)
    shares = terms.rows @ unit.T
    exact = (abs(shares @ variables - terms.rows) <= 1e-14 * abs(terms.rows)).all(axis=(0, 2))
    bending = np.tile(terms.bend * through.any(axis=1), 2)[..., None] != 0
    bending &= np.roll(terms.rows.any(axis=-1, keepdims=True), count, axis=1)
    needs, chosen = ((shares != 0) & bending).any(axis=0), np.zeros(len(variables), bool)
    sides = np.full(count, -1)
    for _ in range(count):
        more = np.where(exact & np.tile(sides < 0, 2), (needs & ~chosen).sum(axis=1), np.inf)
        side = int(np.argmin(more + 1e-3 * needs @ np.linspace(1, 2, len(variables))))
        if more[side] + chosen.sum() > MOST_FACTORS:
            break
        sides[side % count], chosen = side, chosen | needs[side]
    weights = through * (terms.bend * (sides >= 0))[:, None]
    others = terms.rows[:, (sides + count) % max(2 * count, 1)]
    bends = np.einsum("cdk,ckj,ckz->cjdz", weights, shares[:, sides][..., chosen], others)
    return bends, variables[chosen], sides >= 0


def _integrals(a: np.ndarray, push: np.ndarray, period: float) -> tuple[np.ndarray, ...]:
    """Over a period, of exp(A t); and bounds on those of its size and of |(it - its mean) push|.

    On a piece that starts at s, |exp(A (s + t))| <= |exp(A s)| exp(M t), with M Metzler's matrix.
    """
    n, h = a.shape[-1], period / PIECES

    (moved, piece), bound = _flow(a, h), _flow(np.where(np.eye(n), a, abs(a)), h)[1]
    starts = [np.tile(np.eye(n), (len(a), 1, 1))]
    for _ in range(PIECES - 1):
        starts.append(starts[-1] @ moved)
    held, travel = np.sum(starts, axis=0) @ piece, np.abs(starts).sum(axis=0) @ abs(bound)
    wobble = abs((np.array(starts) - held / period) @ push).sum(axis=0) + travel @ abs(a @ push)
    return held, travel * (1 + 1e-9), wobble * h * (1 + 1e-9)


def _flow(a: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
    """exp(A t) and its integral F, for thousands of A: SciPy's `expm` takes them one by one.

    Taylor's series gives them for a short time. With E = exp(A t) - I, F(2 t) = 2 F + E F.
    """
    one, sizes = np.eye(a.shape[-1]), abs(a).sum(axis=-1) * time
    halvings = max(int(np.frexp(sizes[np.isfinite(sizes)].max(initial=0))[1]) + 4, 0)
    short, series = time / 2**halvings, one
    for k in range(10, 1, -1):
        series = one + a @ series * (short / k)
    change, integral = a @ series * short, series * short
    for _ in range(halvings):
        change, integral = 2 * change + change @ change, 2 * integral + change @ integral
    return one + change, integral


def remainder(local: Local, spread: Spread) -> Remainder:
    """Bounds that reproduce themselves, or NaN if none are found.

    |x(t) - x(0)| <= travel (|the linear part of x'(0)| + |push| |q|), which moves the terms' forms.
    """
    terms, n = local.terms, local.travel.shape[-1]
    sizes, by_state = terms.sized(spread), abs(terms.rows[..., :n]) @ local.travel
    first, push = spread.reach(local.rate) + abs(local.drift), abs(local.push)
    q, speed = np.zeros((*first.shape[:-1], push.shape[-1])), SLACK * first
    for _ in range(terms.depth and min(terms.depth, 8) + 3):
        q = SLACK * sizes(q, times(by_state, speed)).terms
        speed = SLACK * (first + times(push, q))
    found = sizes(q, times(by_state, speed))
    valid = np.where((found.terms <= q).all(axis=-1), 1.0, np.nan)[..., None]
    return Remainder(Sizes(*(valid * part for part in found)), valid * times(local.travel, speed))


def variation(local: Local, spread: Spread) -> Variation:
    """Of the gap between two runs within this spread."""
    sizes = remainder(local, spread).sizes
    return _passed_on(local, spread, np.concatenate([sizes.by_left, sizes.by_right], axis=-1), True)


def sector(local: Local, spread: Spread, sizes: Sizes, commands: slice) -> Variation:
    """Of z itself. Each term is a bounded gain on one of its forms, and either would be sound.

    It is the one that reads the `commands`: where that is large, a funnel has room to spare.
    """
    left, right = np.split(local.terms.rows[..., commands].any(axis=-1), 2, axis=-1)
    chosen = np.concatenate([left | ~right, right & ~left], axis=-1)
    gains = np.concatenate([sizes.over_left, sizes.over_right], axis=-1)
    return _passed_on(local, spread, gains, chosen)


def _passed_on(
    local: Local, spread: Spread, gains: np.ndarray, chosen: np.ndarray | bool
) -> Variation:
    """With R the `gains` on the `chosen` forms, p their linear parts and v that of x', in a period

    q <= R (|p| + |how x moves p| travel (|v| + |push| q) + feeds q).
    """
    terms, (n, count) = local.terms, local.push.shape[-2:]
    linear = np.roll(np.tile(abs(terms.bend), 2) * spread.reach(terms.rows), count, axis=-1)
    slopes, second = (
        (sides * chosen)[..., None, :] * np.tile(np.eye(count), 2) for sides in (gains, linear)
    )
    by_speed = abs(terms.rows[..., :n]) @ local.travel
    kept = np.eye(count) - slopes @ (by_speed @ abs(local.push) + terms.feeds)
    finite = np.isfinite(kept).all(axis=(-2, -1), keepdims=True)
    inverse = np.linalg.inv(np.where(finite, kept, np.eye(count)))
    # Only the inverse of an M-matrix keeps the inequality's direction.
    ordered = finite & (inverse.sum(axis=-1, keepdims=True) > 0).all(axis=-2, keepdims=True)
    by_forms = np.where(ordered, abs(inverse), np.nan) @ slopes
    return Variation(
        np.concatenate([terms.rows, local.rate], axis=-2),
        np.concatenate([by_forms, by_forms @ by_speed], axis=-1),
        np.concatenate([second, np.zeros((*second.shape[:-1], n))], axis=-1),
    )
