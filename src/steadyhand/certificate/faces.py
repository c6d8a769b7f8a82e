"""A state cannot cross a face of its box if, on that face, it moves inward (Nagumo's theorem).

That may hold for every input within the limits. Or it holds for the commands that can be in force
on the face: each was given a delay ago, when the state was already near it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from steadyhand.certificate.cells import Span
from steadyhand.certificate.scope import Confined
from steadyhand.plants.intervals import Interval, around, hull, meet, point
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant

# Bounds on the wanted commands, less the operating point, at the samples where the state with this
# index is on this side (1 or -1) of this level, also less the operating point.
Provided = Callable[[int, int, float], Interval]


def held(
    plant: Plant, scope: Confined, span: Span, state: Interval, command: Interval, wanted: Provided
) -> Interval:
    """`state`, cut back to each face of the scope's box that it cannot cross.

    `state` and `command` must hold until the state first leaves that box.
    """
    inside, ends = meet(state, Interval(*scope.state)), np.array([state.low, state.high])
    for end, side in enumerate((-1, 1)):
        for index in np.flatnonzero(side * ends[end] >= side * scope.state[end]).tolist():
            face = scope.state[end, index]
            if plant.discrete:  # it can jump there from anywhere
                after = values(plant, np.array([index]), span, inside, command)
                kept = _most(after, side) <= side * face
            else:
                kept = _turns_back(plant, scope, span, inside, command, wanted, index, side)
            ends[end, index] = face if kept else np.nextafter(ends[end, index], side * np.inf)
    return Interval(*ends)


def _turns_back(
    plant: Plant,
    scope: Confined,
    span: Span,
    inside: Interval,
    command: Interval,
    wanted: Provided,
    index: int,
    side: int,
) -> bool:
    face, start = scope.state[int(side > 0), index], scope.start[int(side > 0), index]

    def outward(depth: float, commands: Interval) -> float:
        """The most that the state moves toward the face, within this depth of it."""
        slab = Interval(inside.low.copy(), inside.high.copy())
        slab.low[index], slab.high[index] = np.sort([face, face - side * depth])
        return _most(values(plant, np.array([index]), span, meet(slab, inside), commands), side)

    def inward(commands: Interval) -> bool:
        """Intervals cannot bound a power of exactly zero, but can from zero up."""
        return any(outward(depth, commands) <= 0 for depth in (0.0, 1e-12 * (1 + abs(face))))

    if inward(command):
        return True
    age, depth = (plant.delay_line.max() + 1) * plant.dt, np.inf
    for _ in range(3):  # the state was within this depth when it gave the commands now in force
        depth = np.minimum(depth, age * outward(depth, command))
    if not 0 < depth < np.inf:
        return False
    near = wanted(index, side, face - side * depth - plant.x_point[index])
    ends = np.sort(
        np.clip(plant.u_point + np.array([near.low, near.high]), command.low, command.high), 0
    )
    slow = np.isfinite(plant.rate_limit)  # such a command can lag far behind the wanted one
    acting = Interval(*np.where(slow, [command.low, command.high], ends))
    if side * (face - start) <= depth:  # the line of past commands starts at the operating point
        acting = hull(acting, point(plant.u_point))
    elif (near.low > near.high).any():
        return True
    return inward(acting)


def values(
    plant: Plant, rows: np.ndarray, span: Span, state: Interval, command: Interval
) -> Interval:
    """These rows of (x' or the next x, y), under any load and disturbance, in physical units."""
    model, applied = plant.model, command + around(plant.load)
    if isinstance(model, NonlinearModel):
        box = Interval(np.append(state.low, applied.low), np.append(state.high, applied.high))
        return model.values(rows, span.factors, box)
    matrix, applied = (
        model.bounds(*plant.everything, span.factors, None),
        applied - point(plant.u_point),
    )
    parts = [point(np.append(np.zeros(model.states), plant.y_point))]
    parts += [matrix[:, j] * state[j] for j in range(model.states)]
    parts += [matrix[:, model.states + j] * applied[j] for j in range(len(applied.low))]
    if (given := plant.disturbances) is not None:
        pushed = given.bounds(span.factors).magnitude @ given.bound
        parts.append(around(np.append(pushed, 0 * plant.y_point)))
    return functools.reduce(operator.add, parts)[rows]


def _most(found: Interval, side: int) -> float:
    return float((found.high if side > 0 else -found.low)[0])
