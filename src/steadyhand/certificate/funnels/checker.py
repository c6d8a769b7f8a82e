"""From a plant, a chain of funnels and its proof to what is proved, or to a refusal."""

from __future__ import annotations

import itertools

import msgspec
import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.funnels import conditions, shell
from steadyhand.certificate.funnels.backup import Backup, box_of, farthest, joined
from steadyhand.certificate.funnels.conditions import FULL, Observer, Pairs, estimate_margin
from steadyhand.certificate.funnels.conformance import require_conformance
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, sampled, tangent
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.funnels.region import Region, following
from steadyhand.certificate.inequality import require_dissipation, signal_bounds
from steadyhand.certificate.integrators import summed_to_zero
from steadyhand.certificate.proof import Cell, Claims, Extent
from steadyhand.controller.arrays import times
from steadyhand.controller.funnels import Cores, Funnels, Settings, by_cell
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant

MAX_FUNNELS, MAX_STATES = 400, 16  # the states of X: the plant's, and its commands on their way


def beyond_funnels(plant: Plant) -> str | None:
    """Why no chain of funnels can cover this plant, if that is plain at once."""
    turns = 0 if plant.wrap is None else plant.wrap[plant.tracked]
    reasons = {
        "unmodelled dynamics or disturbances through E": plant.unmodelled or plant.disturbances,
        f"more than {MAX_STATES} states, counting each period of delay on each input": (
            Layout.of(plant).d > MAX_STATES
        ),
        "more references than inputs": len(plant.tracked) > len(plant.inputs),
        "references that span a turn": np.any((turns > 0) & (plant.reference_span > turns / 2)),
    }
    return next((f"funnels do not cover {why}" for why, holds in reasons.items() if holds), None)


def verify_chain(plant: Plant, law: Law, proof: Chained) -> Claims:
    try:
        return _verify(plant, law, proof)
    except np.linalg.LinAlgError:
        raise NotCertified("funnels: a metric is singular or not finite") from None


def _verify(plant: Plant, law: Law, proof: Chained) -> Claims:
    if reason := beyond_funnels(plant):
        raise NotCertified(reason)
    if law.chain is None:
        raise NotCertified("funnels: the controller has none")
    at, settings = Layout.of(plant), law.chain.settings
    n, funnels, cores = at.n, by_cell(law.chain.funnels), by_cell(law.chain.cores)
    _require_premises(plant, at, funnels, proof)
    finite = all(np.isfinite(table).all() for tables in law.chain for table in tables)
    require(finite, "tables: one holds a NaN or an infinity")
    cells, found = Interval(funnels.low, funnels.high), tangent(plant, funnels.centre)
    noise = conditions.linear_sensor(plant, found, funnels.centre[:, :n], settings.sensor)
    observer = Observer(settings.sensor, settings.correction, noise, proof.observer)
    local, slide = sampled(plant, found), funnels.slope * cells.radius[:, None]
    backup = Backup(at, local, funnels.metric, funnels.gain, slide, observer.unseen, proof.sectors)
    _require_rests(plant, funnels, backup, settings.sensor[plant.tracked])

    if proof.inner is not None:
        backup = _require_shell(plant, funnels, backup._replace(inner=proof.inner))
    growth = backup.growth(proof.backup_decay)
    require(growth <= FULL, "invariance: the backup can leave its funnel")
    spread = backup.under_backup(backup.funnel)
    _require_commands(plant, funnels, spread, "backup")
    if law.rate_limit is not None:
        move, most = conditions.command_reach(at, spread)[1], law.rate_limit.free_move
        require(move <= FULL * most, "backup: its command can reach the rate limit")
    unlike = _model_error(funnels, backup)
    moved = _require_shield(funnels, backup, observer, unlike)
    reach = conditions.state_reach(backup, observer.sensor, moved)
    room = conditions.state_room(plant, observer.sensor, funnels.centre[:, :n])
    require(reach <= FULL * room, "limits: a funnel crosses a limit on the states or the outputs")
    starts = _starts(funnels, backup, None if conditions.measures_all(law.chain) else observer)
    require(starts > 0, "starts: the governor's margin leaves none")

    attractor = backup.attractor(proof.backup_decay)
    _require_governor(funnels, settings, backup, attractor)
    growth, errors = backup.drift(attractor, proof.backup_decay)
    require(growth <= FULL, "backup: it may not come to rest")
    growth = observer._replace(noise=0 * noise).growth(backup, joined([errors, unlike]))
    require(growth <= FULL, "observer: it may not come to rest")

    windows = cores.window, cores.command_window
    region = Region(backup, observer, cores.dynamics, cores.output, *windows)
    _require_commands(plant, funnels, region.spread, "core")
    require(following(backup, region.spread) <= FULL, "core: a calm step can leave the funnel")
    states, commands = region.rests(attractor)
    require(states <= FULL * cores.window[:, 0], "retry: a rest on its way is outside the window")
    require(commands <= FULL * cores.command_window, "retry: a command on its way is outside it")
    rate, overshoot, tube = _contraction(region, proof)
    require_conformance(law)

    middle = np.hstack([funnels.centre[:, :n], funnels.centre[:, :n] @ settings.sensor.T])
    reach = np.array([reach - middle, reach + middle]).max(axis=1)
    extent = Extent(starts, reach[:, :n], reach[:, n:])
    free = _offset_free(plant, cores)
    return Claims(
        rate, overshoot, tube["x"], tube["y"], tube["u"], extent, free, only_converges=True
    )


def _require_shell(plant: Plant, funnels: Funnels, backup: Backup) -> Backup:
    inner = np.asarray(backup.inner)
    fits = backup.at.d in shell.CUTS and inner.shape == (len(funnels.low),)
    require(fits and ((inner > 0) & (inner < 1)).all(), "shapes: the shells do not fit the funnels")
    inward = shell.outward(plant, funnels.centre, backup) <= FULL - 1
    require(inward, "invariance: the backup may not lead inward from a funnel's shell")
    return backup


def _require_governor(
    funnels: Funnels, settings: Settings, backup: Backup, attractor: Spread
) -> None:
    """From where the backup leads, w can take a stride in any cell that touches its own."""
    require(np.append(settings.weights, settings.stride) > 0, "governor: its stride has no length")
    require(settings.patience >= 0 and settings.retry >= 1, "retry: its times are not positive")
    d, cells = backup.at.d, Interval(funnels.low, funnels.high)
    pairs = Pairs.of(cells, funnels.centre[:, :d], funnels.slope[:, :d])
    listed = (funnels.nearby[pairs.first] == pairs.second[:, None]).any(axis=1)
    require(listed, "governor: it overlooks a cell")
    strides = np.linalg.norm(funnels.metric @ funnels.slope[:, :d], axis=1) / settings.weights
    room = 1 - funnels.margin[:, 0] - settings.stride * strides.max(axis=1)
    used = farthest(funnels.metric[pairs.second], pairs.arriving(attractor, backup.unseen))
    require(used <= FULL * room[pairs.second], "governor: it can stall short of the reference")


def _require_premises(plant: Plant, at: Layout, funnels: Funnels, proof: Chained) -> None:
    count = len(funnels.low)
    require(count <= MAX_FUNNELS, f"size: a chain may have {MAX_FUNNELS} funnels")
    rows = msgspec.structs.astuple(proof)[3:]
    fits = [
        row.shape[:1] == (count,) and row.ndim == k
        for row, k in zip(rows, (1, 3, 1, 2, 2), strict=True)
    ]
    fits += [proof.observer.shape == (at.n, at.n), funnels.room.shape == funnels.nearby.shape]
    require(
        all(fits) and funnels.metric.shape[1] == at.d, "shapes: the funnels do not fit the plant"
    )
    require(np.isin(funnels.nearby, range(count)), "governor: it lists an unknown cell")
    # Each axis is cut at some edges, and the cells are all their products, in order.
    axes = [np.unique(np.append(*ends)) for ends in zip(funnels.low.T, funnels.high.T, strict=True)]
    sides = [list(itertools.pairwise(edges)) or [(edges[0], edges[0])] for edges in axes]
    covers = np.prod([float(len(side)) for side in sides]) == count and np.array_equal(
        [*itertools.product(*sides)], np.stack([funnels.low, funnels.high], axis=-1)
    )
    point = plant.y_point[plant.tracked]
    ends = (
        funnels.low[0] == plant.reference_min - point,
        funnels.high[-1] == plant.reference_max - point,
    )
    require(covers and np.all(ends), "coverage: the cells are not a grid over the references")
    own = np.r_[: at.n, at.d : at.d + at.m]
    resting = (np.array_equal(at.at_rest(x[:, own]), x) for x in (funnels.centre, funnels.slope))
    require(all(resting), "rest: the past commands differ from the present one")


def _require_rests(plant: Plant, funnels: Funnels, backup: Backup, tracked: np.ndarray) -> None:
    """c(w) is the tangent to the middle plant's rests, and the `tracked` rows of C give w there."""
    n, middle = tracked.shape[1], (funnels.low + funnels.high) / 2
    slope = tracked @ funnels.slope[:, :n] - np.eye(len(tracked))
    wrong = abs(funnels.centre[:, :n] @ tracked.T - middle)
    wrong += times(abs(slope), funnels.high - funnels.low)
    require(wrong <= 1e-7 * plant.reference_span, "rest: its output is not its reference")
    columns = [*range(len(tracked)), -1]  # the slide's and the drift's
    unrest = farthest(funnels.metric, box_of(backup.constant_pushes()[..., columns]))
    require(unrest <= 1e-6, "rest: the middle plant does not stay there")


def _require_commands(plant: Plant, funnels: Funnels, spread: Spread, who: str) -> None:
    """No limit changes the command, and the shield's bounds hold for it."""
    at = Layout.of(plant)
    middle, reach = funnels.centre[:, at.d :], conditions.command_reach(at, spread)[0]
    low = np.maximum(funnels.command_min, plant.u_min - plant.u_point)
    room = np.minimum(
        np.minimum(funnels.command_max, plant.u_max - plant.u_point) - middle, middle - low
    )
    require(reach <= FULL * room, f"{who}: its command can reach a limit")


def _shield_reach(funnels: Funnels) -> np.ndarray:
    """How far the shield's commands go from each cell's middle one."""
    middle = funnels.centre[:, funnels.metric.shape[-1] :]
    return np.maximum(funnels.command_max - middle, middle - funnels.command_min)


def _model_error(funnels: Funnels, backup: Backup) -> np.ndarray:
    """Columns by which the law's prediction of x differs from the tangent's, as by rounding."""
    (n, m, d), local = backup.at[:3], backup.local
    spread = backup.under_any(_shield_reach(funnels))
    gap = funnels.model - local.step[..., : d + m]
    wrong = Spread(spread.ball[:, : d + m], spread.box[:, : d + m]).reach(gap)
    wrong += abs(gap[..., :n] @ backup.unseen).sum(axis=-1)
    wrong += abs(funnels.following - (funnels.centre[:, :d] + local.offset))
    require(wrong[:, n:] == 0, "shield: it misplaces the past commands")
    return wrong[:, :n, None] * np.eye(n)


def _require_shield(
    funnels: Funnels, backup: Backup, observer: Observer, unlike: np.ndarray
) -> np.ndarray:
    """The bounds on which the tests at run time rest. Returns how far x goes within a period."""
    n, reach = backup.at.n, _shield_reach(funnels)
    errors, left = backup.misprediction(backup.under_any(reach))
    errors = joined([errors, unlike])
    require(observer.growth(backup, errors) <= FULL, "observer: its error can exceed its bound")
    margin = estimate_margin(funnels.metric, observer.unseen)[:, None]
    require(margin <= FULL * funnels.margin, "governor: its test forgets the observer's error")
    more = joined([unlike, backup.local.step[:, :n, :n] @ observer.unseen])
    metrics = funnels.metric[funnels.nearby.astype(int)]
    room = conditions.shield_room(backup, metrics, reach, funnels.effort, more)
    require(funnels.room <= room, "shield: its prediction can be further out than allowed")
    return left.moved


def _contraction(region: Region, proof: Chained) -> tuple[float, float, dict[str, np.ndarray]]:
    """The rate, the overshoot constant and the tube, between two calm runs with one reference."""
    loops, rates, tubes, shape = region.loops(), [], [], np.linalg.inv(proof.metric)
    for k, loop in enumerate(loops):
        cell = Cell(proof.metric[k], float(proof.decay[k]), proof.multipliers[k], proof.scalings[k])
        try:
            rates.append(require_dissipation(loop, cell))
        except NotCertified as failure:
            raise NotCertified(f"{failure} (the core of cell {k})") from None
        tubes.append(signal_bounds(loop, shape[k]))
    n = region.backup.at.n
    starts = box_of(np.linalg.norm(shape[:, :n], axis=-1)[..., None] * np.eye(n))
    tube = {name: np.max(tubes, axis=0)[loops[0].names[name]] for name in "xyu"}
    return float(np.sqrt(max(rates))), float(farthest(proof.metric[..., :n], starts).max()), tube


def _starts(funnels: Funnels, backup: Backup, observer: Observer | None) -> np.ndarray:
    """How far X may be from the rest at its first measured output, and be found in a funnel.

    An `observer` must also start within its bound. There is none if all is measured.
    """
    n, d = backup.at.n, backup.at.d
    radii = np.linalg.norm(backup.funnel.ball, axis=-1).min(axis=0)
    box = Spread(np.zeros((d, 0)), np.diag(radii))
    shares = (1 - 2 * funnels.margin[:, 0]) / farthest(funnels.metric, box)
    if observer is not None:
        shares = np.append(shares, 1 / farthest(np.linalg.inv(observer.shape) @ np.eye(n, d), box))
    return FULL * shares.min() * radii


def _offset_free(plant: Plant, cores: Cores) -> np.ndarray:
    """An integrator is a state that adds up the tracked errors and nothing else."""
    gains = cores.dynamics[..., cores.dynamics.shape[1] + plant.tracked]
    alone = np.count_nonzero(cores.dynamics, axis=-1) == np.count_nonzero(gains, axis=-1)
    return np.all([*map(summed_to_zero, gains * alone[..., None])], axis=0)
