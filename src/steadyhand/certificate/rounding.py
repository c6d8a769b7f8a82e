"""The proof that a controller's run in float32 stays near a run of the certified, exact loop.

X is the difference between the two runs, which share their load, noise, references and residual.
A step's errors are further terms q of the checker's loop. They grow with the signals of the run in
float32, which are those of the exact run plus the difference:

    |q| <= E [|w|; |v|; 1]  <=  E |difference| + E [sizes; 1]

The first part joins the loop's radius and the second is its only disturbance. The checker's own
inequality then bounds the difference. Its metrics come from a search that is not trusted.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from steadyhand.certificate import sampling
from steadyhand.certificate.checker import CheckedCell, Tube, closed_loops, confined, scope_use
from steadyhand.certificate.condition import require
from steadyhand.certificate.impulse import peak_bounds
from steadyhand.certificate.inequality import require_dissipation, signal_bounds
from steadyhand.certificate.loop import Loop, close_loop, surroundings
from steadyhand.certificate.proof import Cell, Extent, Members, Proof
from steadyhand.certificate.roundoff import TINY
from steadyhand.certificate.scope import Confined
from steadyhand.certificate.step_agreement import require_agreement
from steadyhand.certificate.step_errors import Errors, Step, step_errors
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.plant import Plant


class RoundingProof(NamedTuple):
    cells: list[Cell]
    share: float  # of the proof's envelope, to which the difference keeps in every block


# It finds a metric for each cell's loop. The cell's own, of a loop much like it, may be its start.
Search = Callable[[Plant, Law, Proof, list[CheckedCell]], RoundingProof]


class Sizes(NamedTuple):
    """Radii around the operating point."""

    state: np.ndarray  # the controller's
    measurement: np.ndarray
    reference: np.ndarray
    disturbance: np.ndarray
    command: np.ndarray  # before and after its limits

    def of_w(self, law: Law) -> np.ndarray:
        known = np.concatenate(self[:-1])
        return np.append(known, np.resize(self.command, law.linear.dynamics.shape[1] - len(known)))


class Rounding(NamedTuple):
    """Bounds on each measurement while the exact run keeps to `sizes`, or k times both, k >= 1."""

    sizes: Sizes
    gap: np.ndarray  # between the two runs
    unsaturated_gap: np.ndarray  # while neither reaches a limit; or in the end, once neither does


@np.errstate(all="ignore")  # every condition is written so that a NaN fails it
def verify_rounding(plant: Plant, law: Law, proof: Proof, step: Step, search: Search) -> Rounding:
    """For a law and a proof that `checker.verify` has passed. Raises NotCertified."""
    cells, scope, sizes = closed_loops(plant, law, proof), proof.scope, _usual_sizes(plant, law)
    if scope.anchored:  # then the sizes are proved too
        exact, states = _tube(plant, cells), np.zeros(len(sizes.state))
        for members, _, cell, _ in cells:
            own = np.linalg.norm(np.linalg.inv(cell.metric)[_controller(members)], axis=1)
            states[members.controller] = np.maximum(states[members.controller], own * (1 + 1e-6))
        known = scope.reference_radius(plant), sizes.disturbance, np.maximum(exact.u, exact.wanted)
        sizes = Sizes(states, exact.y, *known)
    errors = step_errors(law, step, from_reset=scope.anchored)
    require_agreement(law, step, errors, sizes.of_w(law))

    def proved(loops: list[CheckedCell]) -> list[CheckedCell]:
        return _proved(plant, proof, loops, search(plant, law, proof, loops))

    rounded = proved([_difference(law, one, errors, sizes) for one in cells])
    gap = _tube(plant, rounded)
    if scope.anchored:
        both, between = Tube(*map(np.add, exact, gap)), sampling.between_samples(plant, scope)
        for condition, used in scope_use(plant, law, scope, both, between).items():
            require(used < 1, f"float32: with the rounding, {condition}")
    errors, free = step_errors(law, step, scope.anchored, saturating=False), []
    between = sampling.between_blocks(plant, proof.partition, scope)
    for one in cells:
        model = one.members, one.sampled, surroundings(plant, one.members, between, proof.envelope)
        loop = close_loop(plant, law, proof.box, scope, *model, saturating=False)
        free.append(_difference(law, one._replace(loop=loop), errors, sizes))
    narrow, summable = Tube.empty(plant), len(proof.blocks) == 1 and plant.unmodelled is None
    for (members, loop, *_), (*_, cell, _) in zip(free, rounded, strict=True) if summable else ():
        narrow.widen(members, loop, peak_bounds(loop, cell.metric))
    if not summable or np.isinf(narrow.y).any():
        narrow = gap
        if np.min(scope.least_slopes(plant, law)) < 1:
            with contextlib.suppress(NotCertified):
                narrow = _tube(plant, proved(free))
    return Rounding(sizes, gap.y, np.minimum(narrow.y, gap.y))


@np.errstate(all="ignore")
def confined_with_rounding(
    plant: Plant, law: Law, proof: Proof, scope: Confined, step: Step
) -> tuple[Extent, bool]:
    """`checker.confined`, for all runs from a reset whose errors are within their bounds.

    Its signals are a run's own, so only the references and disturbances need their sizes.
    """
    errors, members = step_errors(law, step, from_reset=True), proof.partition.members(0)
    limits = np.array([plant.u_min, plant.u_max])
    # A face of the box of states may count on a command's being exactly its clipped v.
    clipped = np.isfinite(plant.rate_limit) | ~errors.command.any(axis=1)
    require(
        (np.float32(limits) == limits).all() and (clipped.all() or np.isinf(scope.state).all()),
        "float32: the proof of this region needs commands that keep exactly to their limits",
    )
    none = Sizes(*(0 * part for part in _usual_sizes(plant, law)))
    sizes = none._replace(
        reference=scope.reference_radius(plant), disturbance=law.frame.disturbance_scale
    )
    return confined(plant, law, proof, scope, partial(_with_errors, law, members, errors, sizes))


def _proved(
    plant: Plant, proof: Proof, loops: list[CheckedCell], found: RoundingProof
) -> list[CheckedCell]:
    require(len(found.cells) == len(loops) and found.share >= 0, "float32: a cell has no metric")
    cells = [
        one._replace(loop=one.loop._replace(coupled=found.share * one.loop.coupled), cell=cell)
        for one, cell in zip(loops, found.cells, strict=True)
    ]
    for one in cells:
        require_dissipation(one.loop, one.cell)
    if len(proof.blocks) > 1:
        tube = _tube(plant, cells)
        within = np.append(tube.x, tube.applied) <= found.share * proof.envelope
        require(within, "float32: a block exceeds the envelope that the others assume")
    return cells


def _tube(plant: Plant, cells: list[CheckedCell]) -> Tube:
    tube = Tube.empty(plant)
    for members, loop, cell, _ in cells:
        tube.widen(members, loop, signal_bounds(loop, np.linalg.inv(cell.metric)))
    return tube


def _controller(members: Members) -> slice:
    """Where its states stand in X."""
    return slice(len(members.states), len(members.states) + len(members.controller))


def _difference(law: Law, checked: CheckedCell, errors: Errors, sizes: Sizes) -> CheckedCell:
    """The two runs share all that comes from outside."""
    none = 0 * checked.loop.disturbed
    quiet = checked.loop._replace(disturbed=none, load_and_noise=none)
    return checked._replace(loop=_with_errors(law, checked.members, errors, sizes, quiet))


def _with_errors(law: Law, members: Members, errors: Errors, sizes: Sizes, loop: Loop) -> Loop:
    """New terms come last, and so do new signals: the entries of X on which the errors depend.

    e_v goes where the core's term does. e_u goes where the rate limit's does, but not into s.
    """
    at = layout_of(law)
    assert loop.terms is not None
    (size, width), own, inputs = loop.step.shape, _controller(members), members.inputs
    columns = np.r_[loop.terms["core"], loop.terms["move"]] + size
    into, states = loop.step[:, columns], np.eye(size)[:, own]
    into[own, len(inputs) :] = 0
    rows = np.vstack(
        [errors.wanted[inputs], errors.command[inputs], errors.state[members.controller]]
    )

    held = dict(zip(members.controller.tolist(), range(own.start, own.stop), strict=True))
    held |= _past_commands(law, members, loop)
    signal_of = {entry: len(loop.signals) + index for index, entry in enumerate(held)}
    for name, first, part in (
        ("y", at.measurement.start, members.measurements),
        ("wanted", law.linear.dynamics.shape[1], inputs),
    ):
        signal_of |= zip(first + part, np.r_[loop.names[name]], strict=True)
    shared = np.r_[at.reference, at.disturbance, -1]  # these count at their sizes
    unknown = np.delete(rows, np.r_[[*signal_of], shared], axis=1)
    require(unknown == 0, "float32: an error depends on a signal that the proof does not follow")
    radius = np.pad(loop.radius, ((0, len(rows)), (0, len(held))))
    radius[-len(rows) :, [*signal_of.values()]] = rows[:, [*signal_of]]

    signals = np.vstack([loop.signals, np.eye(size, width)[[*held.values()]]])
    rounding = loop.rounding + 0 * loop.step
    fixed = rows @ np.concatenate([sizes.of_w(law), sizes.command, [1.0]]) + TINY
    return loop._replace(
        step=np.hstack([loop.step, into, states]),
        signals=np.hstack([signals, signals[:, columns], 0 * signals[:, own]]),
        rounding=np.hstack([rounding, rounding[:, columns], 0 * states]),
        radius=radius,
        coupled=np.append(loop.coupled, 0 * fixed),
        disturbed=np.append(loop.disturbed, fixed),
        load_and_noise=np.append(loop.load_and_noise, fixed),
    )


def _past_commands(law: Law, members: Members, loop: Loop) -> dict[int, int]:
    """The entries of w that X holds. One that is updated to a command holds it a period later."""
    found, first = {}, _controller(members).stop
    size, m = law.linear.dynamics.shape[1], len(law.frame.command_point)
    for i, command in zip(members.inputs, loop.signals[loop.names["u"]], strict=True):
        for entry in range(layout_of(law).commands.start + i, size, m):
            holders = first + np.flatnonzero((loop.step[first:] == command).all(axis=1))
            if not len(holders):
                break
            found[entry], command = int(holders[-1]), np.eye(1, len(command), holders[-1])[0]
    return found


def _usual_sizes(plant: Plant, law: Law) -> Sizes:
    """About what the signals reach in the plant's own duty. Any others would be as sound."""
    frame, linear = law.frame, law.linear
    ends = np.array([plant.reference_min, plant.reference_max]) - plant.y_point[plant.tracked]
    y, r = 2 * frame.measurement_scale + plant.noise, abs(ends).max(axis=0)
    y[plant.tracked] = np.maximum(y[plant.tracked], 2 * r)
    limits = abs(np.array([plant.u_min, plant.u_max]) - plant.u_point).max(axis=0)
    u, n = limits.clip(max=16 * frame.command_scale), len(linear.bias)
    sizes = Sizes(np.zeros(n), y, r, frame.disturbance_scale, u)
    # A state is as it would be at rest, after a take-over, and after one more step at a limit.
    signals = sizes.of_w(law)[n:]
    at_rest = abs(linear.reset) @ signals
    states = at_rest[:n] + abs(linear.bias) @ (u + at_rest[n:])
    return sizes._replace(
        state=states + abs(linear.dynamics[:, n:]) @ signals + abs(linear.antiwindup) @ u
    )
