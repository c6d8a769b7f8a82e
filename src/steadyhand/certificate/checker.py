"""The checker: from a plant, a controller and a proof to what is proved, or to a refusal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import leaves, matrix_part, whole_span
from steadyhand.certificate.inequality import require_dissipation, signal_bounds
from steadyhand.certificate.loop import Loop, block_gains, close_loop, references, surroundings
from steadyhand.certificate.premises import require, require_premises
from steadyhand.certificate.proof import Cell, Claims, Extent, Members, Proof, Region
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant


class CheckedCell(NamedTuple):
    members: Members
    loop: Loop
    metric: np.ndarray


class Tube(NamedTuple):
    """The largest value of each signal of `loop.Loop`, over all blocks and cells."""

    x: np.ndarray
    y: np.ndarray
    applied: np.ndarray
    wanted: np.ndarray
    move: np.ndarray
    u: np.ndarray

    @classmethod
    def empty(cls, plant: Plant) -> Tube:
        n, m, p = plant.model.shape
        return cls(np.zeros(n), np.zeros(p), *np.zeros((4, m)))

    def widen(self, members: Members, loop: Loop, bounds: np.ndarray) -> None:
        for name, whole in self._asdict().items():
            own = {"x": members.states, "y": members.measurements}.get(name, members.inputs)
            whole[own] = np.maximum(whole[own], bounds[loop.names[name]])


@np.errstate(all="ignore")  # every condition is written so that a NaN fails it
def verify(plant: Plant, law: Law, proof: Proof) -> Claims:
    """What the proof establishes. Raises NotCertified, naming the first condition that fails."""
    require_premises(plant, law, proof)
    cells, tube, squared_rate = closed_loops(plant, law, proof), Tube.empty(plant), 0.0
    witnesses = [cell for block in proof.blocks for cell in block.cells]
    for index, ((members, loop, metric), cell) in enumerate(zip(cells, witnesses, strict=True)):
        try:
            squared_rate = max(squared_rate, require_dissipation(loop, cell))
        except NotCertified as failure:
            raise NotCertified(f"{failure} (cell {index})") from None
        tube.widen(members, loop, signal_bounds(loop, np.linalg.inv(metric)))
    if len(proof.blocks) > 1:
        within = np.append(tube.x, tube.applied) <= proof.envelope
        require(within, "couplings: a block exceeds the envelope that the others assume")
    extent = None
    if proof.region is not None:
        between = sampling.between_samples(plant, proof.region)
        for condition, used in region_use(plant, law, proof.region, tube, between).items():
            require(used < 1, f"region: {condition}")
        share = min(_start_share(plant, law, proof, cell, tube.x) for cell in cells)
        require(share > 0, "region: no start is inside it")
        extent = Extent(share * tube.x, tube.x, tube.y)
    overshoot = max(_farthest(cell.metric, tube.x[cell.members.states]) for cell in cells)
    if extent is not None and len(proof.blocks) == 1:
        tube = _tube_inside_region(plant, cells, witnesses)
    rate, offset_free = float(np.sqrt(squared_rate)), _offset_free(plant, law, proof)
    return Claims(rate, overshoot, tube.x, tube.y, tube.u, extent, offset_free)


def closed_loops(plant: Plant, law: Law, proof: Proof) -> list[CheckedCell]:
    between = sampling.between_blocks(plant, proof.partition, proof.region)
    found = []
    for index, block in enumerate(proof.blocks):
        members = proof.partition.members(index)
        around = surroundings(plant, members, between, proof.envelope)
        spans = leaves(whole_span(plant, members), block.splits)
        require(len(spans) == len(block.cells), "coverage: a cell has no metric")
        for span, cell in zip(spans, block.cells, strict=True):
            sampled = sampling.enclose(plant, members, span, proof.region)
            loop = close_loop(
                plant, law, proof.box, proof.region, members, sampled, span.delay, around
            )
            found.append(CheckedCell(members, loop, cell.metric))
    return found


def headroom(plant: Plant) -> np.ndarray:
    """How far each command can go, either way from the operating point, before a limit."""
    return np.minimum(plant.u_max - plant.u_point, plant.u_point - plant.u_min)


def region_use(
    plant: Plant, law: Law, region: Region, tube: Tube, between_samples: np.ndarray
) -> dict[str, np.ndarray]:
    """The share of each bound of the region that the tube takes. All must be below 1."""
    states = between_samples @ np.concatenate([tube.x, tube.applied, [1.0]])
    shares = {
        "the state can leave the box over which the Jacobian is bounded": (states, region.state),
        "the input can leave the box over which the Jacobian is bounded": (
            tube.applied,
            region.input,
        ),
        "the command can reach its limit": (tube.wanted, headroom(plant)),
    }
    if law.rate_limit is not None:
        knee = np.where(law.rate_limit.leak < 1, law.rate_limit.knee, np.inf)
        shares["the command can reach its rate limit"] = (tube.move, knee)
    return {
        condition: np.where(allowed > 0, used / np.maximum(allowed, 1e-300), np.inf)
        for condition, (used, allowed) in shares.items()
    }


def _tube_inside_region(plant: Plant, cells: list[CheckedCell], witnesses: list[Cell]) -> Tube:
    """Two runs with the same reference differ only by their load and noise: a smaller ellipsoid."""
    tube = Tube.empty(plant)
    for (members, loop, metric), cell in zip(cells, witnesses, strict=True):
        size = np.sqrt(cell.prices @ loop.load_and_noise / (1 - cell.decay))
        quiet = loop._replace(disturbed=loop.load_and_noise)
        tube.widen(members, loop, signal_bounds(quiet, size * np.linalg.inv(metric)))
    return tube


def _start_share(
    plant: Plant, law: Law, proof: Proof, cell: CheckedCell, states: np.ndarray
) -> float:
    """The share of `states` from within which `reset()` leaves the loop inside the tube."""
    members, loop, metric = cell
    gains, own = block_gains(plant, law.gains, members), states[members.states]
    n = len(own)
    sensed = slice(n, len(matrix_part(plant, members)[0]))  # these terms are the measurement's
    c = loop.signals[loop.names["y"], :n]
    tracked = np.searchsorted(members.measurements, plant.tracked[references(plant, members)])
    p_low, p_high, i_low, i_high = proof.box.faces[:, members.inputs]
    ratio = Interval(p_low / i_high, p_high / i_low)
    forward = gains.feedforward @ np.eye(len(c))[tracked]

    def distance(state: np.ndarray, unknown: np.ndarray) -> float:
        # `law.start` sets each lag to its input, and S s to -ratio * (the feed-forward).
        doubt = ratio.radius * (abs(forward @ c) @ state) + ratio.high * (abs(forward) @ unknown)
        integral = -gains.integral_inverse * ratio.centre @ forward @ c
        known = np.vstack([np.eye(n), integral, gains.filter_input @ c])
        rest = [np.zeros(n), abs(gains.integral_inverse) @ doubt, abs(gains.filter_input) @ unknown]
        return _farthest(metric[:, : len(known)] @ known, state) + _farthest(
            metric, np.concatenate(rest)
        )

    fixed = distance(0 * own, (loop.coupled + loop.disturbed)[sensed])
    return float(np.nan_to_num((1 - fixed) / distance(own, loop.radius[sensed, :n] @ own)))


def _farthest(matrix: np.ndarray, radius: np.ndarray) -> float:
    """A bound on |matrix @ x| where x is within `radius` in its first entries, and zero after."""
    part = matrix[:, : len(radius)]
    return float(np.sqrt(radius @ abs(part.T @ part) @ radius))


def _offset_free(plant: Plant, law: Law, proof: Proof) -> np.ndarray:
    result = np.zeros(len(plant.tracked), bool)
    for index in range(len(proof.blocks)):
        members = proof.partition.members(index)
        integration = block_gains(plant, law.gains, members).integration
        summed = integration.any(axis=0)
        if summed.any() and np.linalg.matrix_rank(integration) == summed.sum():
            result[references(plant, members)] = summed
    return result
