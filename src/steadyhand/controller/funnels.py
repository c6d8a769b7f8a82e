"""A chain of funnels: an observer, a reference governor, a shield, and scheduled gains.

The range of references is cut into cells. X is the plant's state and the commands that are still
on their way, and c(w) is its rest for the reference w. Each cell has a funnel, and a backup law
that never leaves it:

    |metric (X - c(w))| <= 1,        u = u(w) + gain (X - c(w)),        for any w in the cell.

The governor moves w toward the reference r as far as X stays in the funnel of w. The shield lets
any command through from which the next X is in some funnel, and otherwise scales it back toward
the backup's.

Near r the command is that of r's own linear core. A step is calm if that core acts alone, inside a
window where it is proved to contract. After `patience` steps that are not, with r at rest, the
backup takes over for a time. The core then starts from the rest that the backup has reached, and
its set-point slides back to r. Each such retry is twice as slow as the last.

A table has one funnel on each index of its last axis. So has every vector here: it is 1 long for
one that was picked, and longer for those nearby. All signals are less the operating point.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import numpy as np

from steadyhand.controller.arrays import Array, Namespace, clip, columns

LARGEST = 1e30  # of s: nothing proves that the anti-windup bounds it, and it must not overflow
NEVER = -1e9  # the score of a funnel that cannot be taken


class Funnels(NamedTuple):
    """X has d entries, of which the first n are the plant's state."""

    low: Array  # (t, N): the cell of references
    high: Array
    centre: Array  # (d + m, N): X and u at rest, for the middle of the cell
    slope: Array  # (d + m, t, N): and their change with w
    metric: Array  # (d, d, N)
    gain: Array  # (m, d, N)
    margin: Array  # (1, N): the observer's error, in the metric
    nearest: Array  # (t, d, N): from X less the centre to the w whose rest is nearest
    command_min: Array  # (m, N): the commands that the shield may pass
    command_max: Array
    model: Array  # (d, d + m, N): X+ = following + model ([X; u] - centre)
    following: Array  # (d, N)
    effort: Array  # (m, d + m, N): from [X; u] - centre to what that prediction's error grows with
    nearby: Array  # (k, N): the funnels that can be taken from this one
    room: Array  # (k, N): in each of them, for the predicted gap and the effort together


class Cores(NamedTuple):
    """Each cell's linear controller, on v = [s; y; the past commands], less their rests for r."""

    dynamics: Array  # (states, v, N): s+ = s + dynamics v + antiwindup (u - wanted)
    output: Array  # (m, v, N): wanted = u(r) + output v
    antiwindup: Array  # (states, m, N)
    shift: Array  # (states, t, N): the change of s with r
    window: Array  # (1, N): of X - c(r), in the funnel's metric
    command_window: Array  # (m, N)


class Settings(NamedTuple):
    sensor: Array  # C (p, n)
    correction: Array  # L (n, p): x = predicted + L (y - C predicted)
    weights: Array  # (t,): the distance from w to r is weights . |r - w|
    stride: Array  # (): w moves by at least this distance, unless it stops on a cell's edge or r
    patience: Array  # (), in periods
    retry: Array  # (): the periods for which the backup first takes over


class Chain(NamedTuple):
    funnels: Funnels
    cores: Cores
    settings: Settings

    def decided(self, value: Array) -> Array:
        """What the governor and the shield decide on. A learner takes no gradient through it."""
        return value


class Governor(NamedTuple):
    """What is kept from one period to the next. Truth is 0 or 1."""

    predicted: Array  # (n,)
    funnel: Array  # (1,): one that holds the state ...
    governed: Array  # (t,): ... with this w
    lost: Array  # (1,): unless none does
    strikes: Array  # (1,): the steps that were not calm, since r moved or the last retry
    retry: Array  # (1,): the length of that retry
    waiting: Array  # (1,): the periods for which the backup still acts alone
    offset: Array  # of [y; the past commands; u] from their rests, at which the core now aims


class Plan(NamedTuple):
    """One period, before the learned part and the shield have acted."""

    governor: Governor
    state: Array  # X
    backup: Array
    proposal: Array
    free: Array  # (1,): whether anything but the backup may act
    windowed: Array  # (1,): whether the state and the core's command are inside the window
    wanted: Array  # by the core
    after: Array  # its next s, if it gets what it wants
    antiwindup: Array


Table = TypeVar("Table", Funnels, Cores)


def start(xp: Namespace, chain: Chain, output: Array) -> Governor:
    """With no funnel yet. The observer starts from the rest at the tracked `output`."""
    w = _in_range(xp, chain.funnels, output[..., None])
    index = cell_of(xp, chain.funnels, w)
    rest = _rest(_picked(chain.funnels, index), w)[..., : len(chain.settings.correction), 0]
    zero = xp.zeros_like(output[..., :1])
    offset = zero * np.zeros(
        len(chain.settings.sensor) + len(chain.funnels.centre) - rest.shape[-1]
    )
    return Governor(rest, zero + index[..., 0], w[..., 0], zero + 1, zero, zero, zero, offset)


def rest_at(xp: Namespace, chain: Chain, output: Array) -> Array:
    """[X; u] of the middle plant, at rest on the reference that is nearest to `output`."""
    w = _in_range(xp, chain.funnels, output[..., None])
    return _rest(_picked(chain.funnels, cell_of(xp, chain.funnels, w)), w)[..., 0]


def plan(
    xp: Namespace,
    chain: Chain,
    before: Governor,
    s: Array,
    y: Array,
    output: Array,
    references: tuple[Array, Array],
    past: Array,
) -> Plan:
    """`references` are the last r and this one. `past` holds commands, the newest first."""
    funnels, cores, settings = chain
    (n, _), d = settings.correction.shape, len(funnels.metric)
    x = before.predicted + (y - before.predicted.dot(settings.sensor.T)).dot(settings.correction.T)
    state = xp.concatenate([x, past[..., : d - n]], axis=-1)[..., None]
    last, r = (_in_range(xp, funnels, each[..., None]) for each in references)
    cell = cell_of(xp, funnels, r)
    core, home = _picked(cores, cell), _picked(funnels, cell)
    given = map(chain.decided, (state, output[..., None], r))
    index, w, lost = _govern(xp, chain, before, home, *given)
    held = _picked(funnels, index)
    rest = _rest(held, w)
    backup = rest[..., d:, :] + _times(held.gain, state - rest[..., :d, :])

    restless = (_sum(abs(r - last)) > 0) | (lost > 0)
    strikes, retry, waiting, offset = (xp.where(restless, 0.0, x[..., None]) for x in before[4:])
    due = strikes > settings.patience
    retry = xp.where(due, xp.maximum(2 * retry, settings.retry), retry)
    strikes, waiting = xp.where(due, 0.0, strikes), xp.where(due, retry, xp.maximum(waiting - 1, 0))
    rest, free, m = _rest(home, r), waiting == 0, backup.shape[-2]
    away, sensed = state - rest[..., :d, :], y - rest[..., :n, 0].dot(settings.sensor.T)
    seen = xp.concatenate([sensed[..., None], away[..., n:, :], backup - rest[..., d:, :]], axis=-2)
    offset = xp.where(free, offset - offset / xp.maximum(retry, 1.0), seen)

    inside = _within(_times(home.metric, away), core.window)
    s = xp.where(
        free, clip(xp, s[..., None] + _times(core.shift, r - last), -LARGEST, LARGEST), 0.0
    )
    v = xp.concatenate([s, (seen - offset)[..., :-m, :]], axis=-2)
    push = offset[..., -m:, :] + _times(core.output, v)
    inside = inside & free & (index == cell) & (_sum(abs(r - w)) == 0)
    inside = inside & ((abs(push) - core.command_window).max(axis=-2, keepdims=True) <= 0)
    wanted = rest[..., d:, :] + push
    proposal = xp.where(free, wanted, backup)

    kept = index, w, lost, strikes, retry, waiting, offset
    after = s + _times(core.dynamics, v)
    planned = state, backup, proposal, free * 1.0, inside * 1.0, wanted, after, core.antiwindup
    return Plan(Governor(x, *(a[..., 0] for a in kept)), *(a[..., 0] for a in planned))


def shield(
    xp: Namespace, chain: Chain, plan: Plan, proposal: Array, backup: Array, alone: Array
) -> tuple[Governor, Array]:
    """The next memory, and the command: as far from `backup` toward `proposal` as is safe.

    Both are within the input's limits. `alone` is whether the proposal is the plan's own.
    """
    funnels, governor, n = chain.funnels, plan.governor, len(chain.settings.correction)
    d, held = len(funnels.metric), _picked(funnels, governor.funnel[..., None])
    calm = alone & (plan.windowed > 0)
    shielded = (~calm & (plan.free > 0) & (governor.lost == 0))[..., None]
    state, proposal, backup = plan.state[..., None], proposal[..., None], backup[..., None]
    proposal = xp.where(shielded, clip(xp, proposal, held.command_min, held.command_max), proposal)

    tried = [xp.concatenate([state, u], axis=-2) - held.centre for u in (backup, proposal)]
    safe, bold = (held.following + _times(held.model, z) for z in tried)

    ends = [chain.decided(state) for state in (safe, bold)]
    indices, near = _nearby(funnels, governor.funnel[..., None])
    w = (near.low + near.high) / 2 + _times(near.nearest, ends[1] - near.centre[..., :d, :])
    w = clip(xp, w, near.low, near.high)
    efforts = (_times(held.effort, chain.decided(z)) + xp.zeros_like(indices) for z in tried)
    first, last = (
        xp.concatenate([_gap(near, end, w), effort], axis=-2)
        for end, effort in zip(ends, efforts, strict=True)
    )
    share = _share(xp, first, last, held.room[..., None, :, 0])
    score = share - 1e-3 * xp.minimum(_sum(last * last), 1.0)
    index, share, w = _best(xp, score, indices, share, w)
    moves = shielded & (share >= 0)
    share = xp.where(shielded, xp.maximum(share, 0.0), 1.0)
    command = xp.where(share >= 1, proposal, backup + share * (proposal - backup))
    return governor._replace(
        predicted=(safe + share * (bold - safe))[..., :n, 0],
        strikes=governor.strikes + xp.where(calm, 0.0, plan.free),
        funnel=xp.where(moves[..., 0], index[..., 0], governor.funnel),
        governed=xp.where(moves[..., 0], w[..., 0], governor.governed),
    ), command[..., 0]


def by_cell(tables: Table) -> Table:
    """With the funnels on the first axis."""
    return type(tables)(*(np.moveaxis(table, -1, 0) for table in tables))


def _govern(
    xp: Namespace,
    chain: Chain,
    before: Governor,
    home: Funnels,
    state: Array,
    output: Array,
    r: Array,
) -> tuple[Array, Array, Array]:
    """A funnel that holds the state, its w, and whether none was found."""
    funnels, settings = chain.funnels, chain.settings
    index, w = before.funnel[..., None], before.governed[..., None]
    held = _picked(funnels, index)
    lost = (before.lost[..., None] > 0) | ~_within(_gap(held, state, w), 1 + held.margin)
    w = xp.where(lost, _in_range(xp, funnels, output), w)
    index = xp.where(lost, cell_of(xp, funnels, w), index)

    def distance(these: Funnels, governed: Array) -> Array:
        """On an edge, r's own cell counts as the nearer."""
        elsewhere = xp.where(_sum(abs(these.low - home.low)) > 0, settings.stride, 0.0)
        return _sum(abs(r - governed) * settings.weights[:, None]) + elsewhere

    indices, near = _nearby(funnels, index)
    first, last = (clip(xp, end, near.low, near.high) for end in (w, r))
    share = _share(xp, _gap(near, state, first), _gap(near, state, last), 1 - near.margin)
    moved = xp.where(share >= 1, last, first + share * (last - first))
    gain = distance(held, w) - distance(near, moved)
    worth = lost | (gain >= settings.stride) | ((share >= 1) & (gain > 0))
    gain = xp.where((share >= 0) & worth, gain, NEVER)
    best, gain, moved = _best(xp, gain, indices, gain, moved)
    found = gain > NEVER
    return (
        xp.where(found, best, index),
        xp.where(found, moved, w),
        xp.where(lost & ~found, 1.0, 0.0),
    )


def _share(xp: Namespace, first: Array, last: Array, room: Array) -> Array:
    """The largest k from 0 to 1 with |first + k (last - first)| <= room, or -1 if there is none."""
    change = last - first
    a, b, c = _sum(change * change), _sum(first * change), _sum(first * first) - room * room
    crosses = (b * b > a * c) & (a > 1e-18) & (room > 0)
    root = (xp.sqrt(xp.where(crosses, b * b - a * c, 1.0)) - b) / xp.where(crosses, a, 1.0)
    return xp.where(
        _within(last, room), 1.0, xp.where(crosses & (root >= 0) & (root < 1), root, -1.0)
    )


def _within(gap: Array, room: Array) -> Array:
    return (_sum(gap * gap) <= room * room) & (room > 0)


def _rest(these: Funnels, w: Array) -> Array:
    return these.centre + _times(these.slope, w - (these.low + these.high) / 2)


def _gap(these: Funnels, state: Array, w: Array) -> Array:
    return _times(these.metric, state - _rest(these, w)[..., : state.shape[-2], :])


def _in_range(xp: Namespace, funnels: Funnels, w: Array) -> Array:
    """The cells are a grid, in order."""
    return clip(xp, w, funnels.low[:, :1], funnels.high[:, -1:])


def cell_of(xp: Namespace, funnels: Funnels, w: Array) -> Array:
    indices = np.arange(float(funnels.low.shape[-1]))[None]
    return _best(xp, -_sum(abs(w - clip(xp, w, funnels.low, funnels.high))), indices)[0]


def _best(xp: Namespace, score: Array, *vectors: Array) -> list[Array]:
    """The entries of these vectors for the first funnel with the highest score."""
    indices = np.arange(float(score.shape[-1]))
    highest = score >= score.max(axis=-1, keepdims=True)
    index = xp.where(highest, indices, indices[-1]).min(axis=-1, keepdims=True)
    return [xp.where(index == indices, x, 0.0).sum(-1, keepdims=True) for x in vectors]


def _picked(tables: Table, index: Array) -> Table:
    return type(tables)(*(columns(table, index[..., 0, :]) for table in tables))


def _nearby(funnels: Funnels, index: Array) -> tuple[Array, Funnels]:
    indices = columns(funnels.nearby, index[..., 0, :])[..., None, :, 0]
    return indices, _picked(funnels, indices)


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[..., None, :, :]).sum(axis=-2)


def _sum(vector: Array) -> Array:
    return vector.sum(axis=-2, keepdims=True)
