"""The checker: from a plant, a controller and a proof to what is proved, or to a refusal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.cells import leaves, matrix_part, whole_span
from steadyhand.certificate.condition import require
from steadyhand.certificate.conformance import require_conformance
from steadyhand.certificate.funnels.checker import verify_chain
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.impulse import peak_bounds
from steadyhand.certificate.inequality import require_dissipation, signal_bounds
from steadyhand.certificate.integrators import summed_to_zero
from steadyhand.certificate.loop import (
    Loop,
    Surroundings,
    close_loop,
    references,
    start_model,
    surroundings,
)
from steadyhand.certificate.premises import as_limited, require_premises
from steadyhand.certificate.proof import Cell, Claims, Extent, Members, Proof, SlopeBox
from steadyhand.certificate.reach import More, reach, sector
from steadyhand.certificate.scope import Confined, Global, Scope
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.intervals import Interval
from steadyhand.plants.plant import Plant

_CROSSINGS = {
    "x": "the state can leave the box over which the Jacobian is bounded",
    "applied": "the input can leave the box over which the Jacobian is bounded",
    "wanted": "the command can reach its limit",
    "move": "the command can reach its rate limit",
    "y": "an output can cross y_min or y_max",
}


class CheckedCell(NamedTuple):
    members: Members
    loop: Loop
    cell: Cell
    sampled: sampling.Sampled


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
    plant = as_limited(plant, law)
    require_premises(plant, law, proof)
    if isinstance(proof.scope, Chained):
        require(not proof.blocks, "blocks: a chain of funnels has none")
        require_conformance(plant, law._replace(chain=None), proof)  # of the residual's budget
        return verify_chain(plant, law, proof.scope)
    cells, tube, squared_rate = closed_loops(plant, law, proof), Tube.empty(plant), 0.0
    for index, (members, loop, cell, _) in enumerate(cells):
        try:
            squared_rate = max(squared_rate, require_dissipation(loop, cell))
        except NotCertified as failure:
            raise NotCertified(f"{failure} (cell {index})") from None
        tube.widen(members, loop, signal_bounds(loop, np.linalg.inv(cell.metric)))
    if len(proof.blocks) > 1:
        within = np.append(tube.x, tube.applied) <= proof.envelope
        require(within, "couplings: a block exceeds the envelope that the others assume")
    between = sampling.between_samples(plant, proof.scope)
    for condition, used in scope_use(plant, law, proof.scope, tube, between).items():
        require(used < 1, f"region: {condition}")
    overshoot = max(_farthest(one.cell.metric, tube.x[one.members.states]) for one in cells)
    extent, converges = None, False
    if proof.scope.anchored:
        share = min(start_share(plant, law, proof.box, one, tube.x) for one in cells)
        require(share > 0, "region: no start is inside it")
        extent = Extent(share * tube.x, tube.x, tube.y)
        tube = _tube_inside_region(plant, cells) if len(proof.blocks) == 1 else tube
    elif isinstance(proof.scope, Confined):
        extent, converges = confined(plant, law, proof, proof.scope)
    require_conformance(plant, law, proof)
    rate, free = float(np.sqrt(squared_rate)), offset_free(plant, law, proof)
    narrow = _unsaturated_tube(plant, law, proof, cells, tube)
    if np.min(proof.scope.least_slopes(plant, law)) == 1:
        states = narrow.x if proof.scope.anchored else tube.x  # else they measure the overshoot
        return Claims(rate, overshoot, states, narrow.y, narrow.u, extent, free)
    return Claims(rate, overshoot, tube.x, tube.y, tube.u, extent, free, narrow.y, converges)


def closed_loops(plant: Plant, law: Law, proof: Proof) -> list[CheckedCell]:
    between = sampling.between_blocks(plant, proof.partition, proof.scope)
    found = []
    for index, block in enumerate(proof.blocks):
        members = proof.partition.members(index)
        around = surroundings(plant, members, between, proof.envelope)
        spans = leaves(whole_span(plant, members), block.splits)
        require(len(spans) == len(block.cells), "coverage: a cell has no metric")
        for span, cell in zip(spans, block.cells, strict=True):
            sampled = sampling.enclose(plant, members, span, proof.scope, block.correlated)
            loop = close_loop(plant, law, proof.box, proof.scope, members, sampled, around)
            found.append(CheckedCell(members, loop, cell, sampled))
    return found


def scope_use(
    plant: Plant, law: Law, scope: Scope, tube: Tube, between_samples: np.ndarray
) -> dict[str, np.ndarray]:
    """The share of each bound of the scope that the tube takes. All must be below 1."""
    # Within a period that two commands share, each acts in full.
    applied = tube.applied if plant.whole_delays else np.maximum(tube.applied, tube.u + plant.load)
    x, y = np.split(between_samples @ np.concatenate([tube.x, applied, [1.0]]), [len(tube.x)])
    used = tube._replace(x=x, y=y, applied=applied)
    return {
        _CROSSINGS[name]: np.where(bound > 0, getattr(used, name) / bound.clip(1e-300), np.inf)
        for name, bound in scope.bounds(plant, law).items()
    }


def start_share(
    plant: Plant, law: Law, box: SlopeBox, checked: CheckedCell, states: np.ndarray
) -> float:
    """The share of `states` from within which `reset()` leaves the loop inside the tube."""
    members, loop, cell, _ = checked
    start, own = start_model(plant, law, box, members), states[members.states]
    n = len(own)
    sensed = slice(n, len(matrix_part(plant, members)[0]))  # these terms are the measurement's
    measured = plant.measured_disturbances
    c = np.pad(loop.signals[loop.names["y"], :n], ((0, len(measured)), (0, 0)))
    known = np.vstack([np.eye(n), start.centre @ c])

    def distance(state: np.ndarray, unknown: np.ndarray) -> float:
        """The largest |Theta X| with |x| <= state and |y - C x| <= unknown."""
        z = abs(start.z @ c) @ state + abs(start.z) @ unknown
        rest = np.append(np.zeros(n), abs(start.centre) @ unknown + start.spread @ z)
        return _farthest(cell.metric[:, : len(known)] @ known, state) + _farthest(cell.metric, rest)

    fixed = distance(0 * own, np.append((loop.coupled + loop.disturbed)[sensed], measured))
    # The error of C is in those terms, or in the parameters' own.
    terms = loop.radius @ abs(loop.signals[:, :n]) @ own
    error = abs(loop.signals[loop.names["y"], len(loop.step) :]) @ terms
    each = distance(own, np.append(error, 0 * measured))
    return float(np.nan_to_num((1 - fixed) / each))


def offset_free(plant: Plant, law: Law, proof: Proof) -> np.ndarray:
    """An integrator is a state that adds up K (r - y) and nothing else. At rest that is zero."""
    at, dynamics = layout_of(law), law.linear.dynamics
    gains, on_outputs = dynamics[:, at.reference], dynamics[:, at.measurement][:, plant.tracked]
    alone = np.count_nonzero(dynamics, axis=1) == 2 * np.count_nonzero(gains, axis=1)
    integrating = alone & (gains == -on_outputs).all(axis=1)
    result = np.zeros(len(plant.tracked), bool)
    for members in map(proof.partition.members, range(len(proof.blocks))):
        followed = references(plant, members)
        own = gains[np.ix_(members.controller[integrating[members.controller]], followed)]
        result[followed] = summed_to_zero(own)
    return result


def confined(
    plant: Plant, law: Law, proof: Proof, scope: Confined, more: More = None
) -> tuple[Extent, bool]:
    """What the runs can reach, and whether the cells compare them only with their rest."""
    found = reach(plant, law, proof.box, scope, proof.partition.members(0), more)
    covered, met = np.array(scope.least_slopes(plant, law)), sector(plant, law, found)
    require(covered <= met, "sector: a command can pass its limit by more than the cells cover")
    # Between any two runs, a limit that is reached has its least slope.
    contracts = (covered <= Global().least_slopes(plant, law)) | (met == 1)
    boxes = Interval(*scope.start), found.state, found.measurement
    points = plant.x_point, plant.x_point, plant.y_point
    distances = (np.array([at - x.low, x.high - at]) for x, at in zip(boxes, points, strict=True))
    return Extent(*distances), not contracts.all()


def _tube_inside_region(plant: Plant, cells: list[CheckedCell]) -> Tube:
    """Two runs with the same reference differ only by their load and noise: a smaller ellipsoid."""
    tube = Tube.empty(plant)
    for members, loop, cell, _ in cells:
        size = np.sqrt(cell.multipliers @ loop.load_and_noise / (1 - cell.decay))
        quiet = loop._replace(disturbed=loop.load_and_noise)
        tube.widen(members, loop, signal_bounds(quiet, size * np.linalg.inv(cell.metric)))
    return tube


def _unsaturated_tube(
    plant: Plant, law: Law, proof: Proof, cells: list[CheckedCell], tube: Tube
) -> Tube:
    """The narrower of `tube` and what each cell's impulse response gives, if that applies."""
    if len(proof.blocks) > 1 or plant.unmodelled is not None:
        return tube
    narrow, around = Tube.empty(plant), Surroundings.none(plant, cells[0].members)
    for members, _, cell, sampled in cells:
        loop = close_loop(plant, law, proof.box, proof.scope, members, sampled, around, False)
        narrow.widen(members, loop, peak_bounds(loop, cell.metric))
        if np.isinf(narrow.y).all():
            break
    return Tube(*map(np.minimum, narrow, tube))


def _farthest(matrix: np.ndarray, radius: np.ndarray) -> float:
    """A bound on |matrix @ x| where x is within `radius` in its first entries, and zero after."""
    part = matrix[:, : len(radius)]
    return float(np.sqrt(radius @ abs(part.T @ part) @ radius))
