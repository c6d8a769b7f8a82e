"""Bounds on every signal of every run from a box of starts, by summing impulse responses.

Each limit is written as a fixed gain plus what is left, q = limit(v) - gain v. That is an interval
wherever v is, so the loop is linear, with every input in an interval:

    p_k = C A^k X_0 + sum_j g_j q_(k-j).

A gain of 1 suits a limit that is seldom passed, and 0 a stable plant. For an integrator it is
small: |q| is then at most the room, until v is 2 / gain times past it. Intervals of p that give
intervals of q that give those of p again hold for all time, by induction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadyhand.certificate import faces, sampling
from steadyhand.certificate.cells import Span, leaves, whole_span
from steadyhand.certificate.condition import require
from steadyhand.certificate.loop import Loop, Surroundings, close_loop, start_model
from steadyhand.certificate.proof import Members, SlopeBox
from steadyhand.certificate.response import Response
from steadyhand.certificate.scope import Confined, Global
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval, around, hull, meet, point, within
from steadyhand.plants.plant import Plant

ROUNDS = 60  # of the search for intervals that reproduce themselves
_WIDER = 1.002
More = Callable[[Loop], Loop] | None  # appends further terms and signals, as rounding does


class Reach(NamedTuple):
    """The first four are in physical units, and the others less the operating point."""

    state: Interval  # between the samples too, if anything is asked of it
    output: Interval  # likewise; without the noise
    measurement: Interval
    input: Interval  # with the load
    wanted: Interval
    move: Interval
    rest: Interval  # the wanted command at any rest of the loop without its limits


class CellPlant(NamedTuple):
    """What `cell_reach` needs of the plant. It depends on the scope only through its window."""

    members: Members
    span: Span
    sampled: sampling.Sampled
    motion: sampling.Motion | None

    @classmethod
    def of(cls, plant: Plant, members: Members, span: Span, scope: Confined) -> CellPlant:
        local = scope.local
        found = sampling.enclose(plant, members, span, local, scope.correlated)
        found = found._replace(radius=found.radius + found.rounding)
        ends = [*scope.state, plant.state_box.low, plant.state_box.high]
        asked = np.isfinite(ends).any() or plant.has_output_limits
        moves = asked and not plant.discrete
        return cls(members, span, found, sampling.motion(plant, span, local) if moves else None)


def reach(
    plant: Plant, law: Law, box: SlopeBox, scope: Confined, members: Members, more: More = None
) -> Reach:
    """Over all cells. Raises NotCertified unless each keeps to the scope and the plant's limits."""
    found = []
    for span in leaves(whole_span(plant, members), scope.splits):
        cell = CellPlant.of(plant, members, span, scope)
        found.append(cell_reach(plant, law, box, scope, cell, more))
        require_inside(plant, scope, found[-1])
    return joined(found)


def joined(reaches: list[Reach]) -> Reach:
    return Reach(*(functools.reduce(hull, parts) for parts in zip(*reaches, strict=True)))


def require_inside(plant: Plant, scope: Confined, found: Reach) -> None:
    require(within(found.state, Interval(*scope.state)), "reach: the state can leave its box")
    require(within(found.input, Interval(*scope.input)), "reach: the input can leave its box")
    require(within(found.output, plant.output_box), "reach: an output can cross y_min or y_max")


@np.errstate(all="ignore")
def sector(plant: Plant, law: Law, found: Reach) -> np.ndarray:
    """(2, inputs): the least slope of each limit and rate limit, measured from the loop's rest.

    From a rest v* to a command v past the limit L, the slope is (L - v*) / (v - v*).
    """
    limits, wanted, rest = plant.input_reach, found.wanted, found.rest
    sides = (limits.high, wanted.high, rest.high), (-limits.low, -wanted.low, -rest.low)
    clip = np.min([np.where(v <= end, 1, (end - at) / (v - at)) for end, v, at in sides], axis=0)
    leak, knee = law.rate_limit or (np.ones(len(clip)), 0)
    size = found.move.magnitude
    move = np.where(size <= knee, 1, leak + (1 - leak) * knee / size)
    if not has_room(plant, found):  # then only the slopes between any two runs are known
        return np.where(np.array([clip, move]) == 1, 1, Global().least_slopes(plant, law))
    return np.array([clip, move])


def has_room(plant: Plant, found: Reach) -> bool:
    limits = plant.input_reach
    return bool(((limits.low < found.rest.low) & (found.rest.high < limits.high)).all())


@np.errstate(all="ignore")
def cell_reach(
    plant: Plant, law: Law, box: SlopeBox, scope: Confined, cell: CellPlant, more: More = None
) -> Reach:
    """It holds until the state or the input first leaves the scope's box."""
    (n, m, p), alone = plant.model.shape, Surroundings.none(plant, cell.members)
    free, loop = (
        close_loop(plant, law, box, scope, cell.members, cell.sampled, alone, gains=gains)
        for gains in (np.ones((2, m)), scope.gains)
    )
    if more is not None:
        free, loop = more(free), more(loop)
    names, count = loop.names, len(loop.signals)
    given = _given(plant, law, loop, cell.sampled)
    # The state's rate of change at each sample is bounded too, as the last signals.
    rates = np.zeros((0, n + m)) if cell.motion is None else cell.motion.bounds.centre[:n, : n + m]
    entry, starts = _starts(plant, law, box, scope, cell.members, loop, given)
    response = Response(loop.step, np.vstack([loop.signals, rates @ loop.signals[: n + m]]), entry)
    known, caps = response.bounds(given, starts), _caps(plant, scope, loop, len(rates))

    def terms(signals: Interval) -> Interval:
        return _dependent(plant, law, scope.gains, loop, meet(signals, caps)[:count])

    signals = _reproduced(known, lambda guess: known + response.added(terms(guess)))
    if signals is None:
        raise NotCertified("reach: no bounds on the signals reproduce themselves")
    every, capped = given + terms(signals), meet(signals, caps)
    seen = {name: capped[at] for name, at in names.items()}
    command = meet(seen["u"] + point(plant.u_point), Interval(plant.u_min, plant.u_max))
    command = hull(command, point(plant.u_point))
    creep = np.zeros(n + p)
    if cell.motion is not None:
        late = [one.input for one in cell.sampled.late]
        jumps = np.bincount(late, seen["changes"].magnitude, m) * (not plant.whole_delays)
        creep = cell.motion.creep(plant, capped.magnitude[: n + m], jumps, capped[count:])
    state = signals[names["x"]] + point(plant.x_point) + around(creep[:n])
    if cell.motion is not None or plant.discrete:

        def wanted(index: int, side: int, level: float) -> Interval:
            return response.provided(every, starts, names["wanted"], index, side, level)

        state = faces.held(plant, scope, cell.span, state, command, wanted)
    measurement = seen["y"] + point(plant.y_point)
    shown = faces.values(plant, np.arange(n, n + p), cell.span, state, command)
    output = meet(measurement + around(creep[n:]), shown)
    measurement = meet(measurement, shown + around(plant.noise))
    rest = _rest(free, _given(plant, law._replace(residual=None), loop, cell.sampled))
    applied = command + around(plant.load)
    return Reach(state, output, measurement, applied, seen["wanted"], seen["move"], rest)


def _given(plant: Plant, law: Law, loop: Loop, sampled: sampling.Sampled) -> Interval:
    """The part of each term that does not depend on the signals."""
    at, centre, radius = loop.terms, np.zeros(len(loop.radius)), loop.load_and_noise.copy()
    assert at is not None
    asked = Interval(plant.reference_min, plant.reference_max) - point(plant.y_point[plant.tracked])
    centre[at["reference"]], radius[at["reference"]] = asked.centre, asked.radius
    centre[at["plant"]] = sampled.centre[:, -1]
    radius[at["plant"]] += sampled.radius[:, -1]
    radius[at["residual"]] = 0 if law.residual is None else law.residual.cap
    return Interval(centre - radius, centre + radius)


def _dependent(plant: Plant, law: Law, gains: np.ndarray, loop: Loop, p: Interval) -> Interval:
    """The part of each term that the signals `p` allow. Each interval holds zero."""
    at, names, limits = loop.terms, loop.names, plant.input_reach
    assert at is not None
    q = around(loop.radius @ p.magnitude)
    leak, knee = law.rate_limit or (np.ones(len(gains.T)), np.zeros(len(gains.T)))
    for term, signal, gain, slope, corners in (
        ("clip", p[names["wanted"]], gains[0], 0.0, (limits.low, limits.high)),
        ("move", p[names["move"]], gains[1], leak, (-knee, knee)),
    ):
        # What is left is piecewise linear, so it is extreme at an end or a corner.
        v = np.clip([signal.low, signal.high, *corners], signal.low, signal.high)
        left = (slope - gain) * v + (1 - slope) * v.clip(*corners)
        q.low[at[term]], q.high[at[term]] = left.min(axis=0).clip(max=0), left.max(axis=0).clip(0)
    return q


def _caps(plant: Plant, scope: Confined, loop: Loop, extra: int) -> Interval:
    """What is known of the signals beforehand: the scope's box of states, and the limits."""
    caps, limits = around(np.full(len(loop.signals) + extra, np.inf)), plant.input_reach
    for name, cap in (
        ("x", Interval(*scope.state) - point(plant.x_point)),
        ("u", limits),
        ("applied", limits + around(plant.load)),
        ("move", limits - limits),
    ):
        caps.low[loop.names[name]], caps.high[loop.names[name]] = cap.low, cap.high
    return caps


def _starts(
    plant: Plant,
    law: Law,
    box: SlopeBox,
    scope: Confined,
    members: Members,
    loop: Loop,
    given: Interval,
) -> tuple[np.ndarray, Interval]:
    """X_0 as a matrix times intervals: of x, of what else the reset reads, and of its own doubt."""
    reset, size = start_model(plant, law, box, members), len(loop.step)
    x, y = Interval(*scope.start) - point(plant.x_point), loop.signals[loop.names["y"]]
    n, measured = len(x.low), plant.measured_disturbances
    terms = given.magnitude + loop.radius @ abs(loop.signals[:, :n]) @ x.magnitude
    unknown = np.append(abs(y[:, size:]) @ terms, measured)
    c = np.pad(y[:, :n], ((0, len(measured)), (0, 0)))
    z = abs(reset.z @ c) @ x.magnitude + abs(reset.z) @ unknown
    controller = np.hstack([reset.centre @ c, reset.centre, reset.spread])
    entry = np.zeros((size, controller.shape[1]))
    entry[:n, :n], entry[n : n + len(controller)] = np.eye(n), controller
    return entry, Interval(np.r_[x.low, -unknown, -z], np.r_[x.high, unknown, z])


def _rest(loop: Loop, given: Interval) -> Interval:
    """At a rest p = G q, with G the loop's gain at zero frequency."""
    size, wanted = len(loop.step), loop.names["wanted"]
    try:
        states = np.linalg.solve(np.eye(size) - loop.step[:, :size], loop.step[:, size:])
    except np.linalg.LinAlgError:
        return around(np.full(wanted.stop - wanted.start, np.inf))
    gain = loop.signals[:, :size] @ states + loop.signals[:, size:]
    known = point(gain @ given.centre) + around(abs(gain) @ given.radius)
    # Bounds that reproduce themselves with some to spare show that |G| R has a gain below 1.
    found = _reproduced(known, lambda p: known + around(abs(gain) @ loop.radius @ p.magnitude))
    return (found or around(np.full(len(gain), np.inf)))[wanted]


def _reproduced(guess: Interval, follows: Callable[[Interval], Interval]) -> Interval | None:
    """What follows from intervals that strictly hold both zero and all that follows from them."""
    for _ in range(ROUNDS):
        spare = (_WIDER - 1) * guess.magnitude + 1e-150
        guess = hull(guess, point(0.0)) + around(spare)
        after = follows(guess)
        if ((guess.low < after.low) & (after.high < guess.high)).all():
            return after
        guess = after
    return None
