"""Dividing a plant into blocks that are proved one by one."""

from __future__ import annotations

import graphlib

import numpy as np
from msgspec.structs import replace
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from steadyhand.certificate.cells import matrix_part
from steadyhand.certificate.loop import references
from steadyhand.certificate.proof import Members, Partition
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.errors import InputError
from steadyhand.plants.graph import Graph
from steadyhand.plants.models import MAX_BLOCK_INPUTS, MAX_BLOCK_STATES, LinearModel
from steadyhand.plants.plant import OwnPID, Plant, ranges

MAX_BLOCK_DELAY_STEPS = 600
_NONE = np.zeros(0, np.int64)


def whole_partition(plant: Plant, law: Law) -> Partition:
    states, inputs, measurements = (np.zeros(size, np.int64) for size in plant.model.shape)
    return with_controller(Partition(states, inputs, measurements, _NONE), law)


def with_controller(partition: Partition, law: Law) -> Partition:
    """Put each of the controller's states in the block of the input that it drives."""
    linear, at = law.linear, layout_of(law)
    if partition.count == 1:
        return replace(partition, controller=np.zeros(len(linear.bias), np.int64))
    drives = (abs(linear.proportional) + abs(linear.integral))[:, at.state]
    links = linear.dynamics[:, at.state] != 0
    labels = np.zeros(len(links), np.int64)
    count, groups = connected_components(csr_array(links), directed=False) if len(links) else (0, 0)
    for group in range(count):
        driven = drives[:, groups == group].sum(axis=1)
        read = abs(linear.dynamics[groups == group][:, at.measurement]).sum(axis=0)
        label = (
            partition.inputs[driven.argmax()]
            if driven.any()
            else partition.measurements[read.argmax()]
        )
        labels[groups == group] = label
    return replace(partition, controller=labels)


def choose_partition(plant: Plant) -> Partition:
    """One block, unless the plant is a cascade whose cells would multiply."""
    if len(plant.model.parameters) > 2 and _divisible(plant):
        return _divided(plant, cut_feedback=False)
    return _labelled(plant, np.zeros(sum(plant.model.shape), np.int64))


def loop_partition(plant: Plant) -> Partition:
    """A block for each input, or for each group of inputs that the user's PID joins."""
    if not _divisible(plant):
        raise InputError(
            "a large plant is proved loop by loop, which covers no jitter, unmodelled dynamics, E "
            "or [controller]; it does take a [pid]"
        )
    return _divided(plant, cut_feedback=True)


def _divisible(plant: Plant) -> bool:
    return plant.is_plain and isinstance(plant.controller, OwnPID | None)


def _divided(plant: Plant, cut_feedback: bool) -> Partition:
    """Without `cut_feedback`, channels that affect each other share a block."""
    n, m, p = plant.model.shape
    matrix = plant.model.bounds(*plant.everything, ranges(plant.factors), None).magnitude[:, :-1]
    matrix = np.nan_to_num(matrix, nan=1.0, posinf=1.0)
    # Nodes are states, inputs and measurements; an edge runs from cause to effect.
    rows, causes = np.nonzero(matrix)
    effects = np.append(np.arange(n), n + m + np.arange(p))[rows]
    channels = _channels(plant, causes, effects, matrix[rows, causes], n + m + p)
    joined = np.zeros((m, m), bool)
    if isinstance(own := plant.controller, OwnPID):
        i, j = np.nonzero(abs(own.kp) + abs(own.ki) + abs(own.kd))
        joined[channels[n + i], channels[n + m + plant.tracked[j]]] = True
        joined |= joined.T
    if not cut_feedback:
        joined[channels[causes], channels[effects]] = True
    groups = connected_components(joined, connection="strong")[1][channels]
    return _labelled(plant, np.unique(groups, return_inverse=True)[1].astype(np.int64))


def _labelled(plant: Plant, labels: np.ndarray) -> Partition:
    n, m, _ = plant.model.shape
    partition = Partition(labels[:n], labels[n : n + m], labels[n + m :], _NONE)
    _require_sizes(plant, partition)
    return partition


def cascade_order(partition: Partition, couplings: np.ndarray) -> list[int] | None:
    """The blocks, each after all that affect it; None if some affect each other."""
    rows = np.append(partition.states, partition.measurements)
    effects, causes = np.nonzero(couplings)
    affects = np.zeros((partition.count,) * 2, bool)
    affects[rows[effects], np.append(partition.states, partition.inputs)[causes]] = True
    np.fill_diagonal(affects, False)
    try:
        before = {block: np.flatnonzero(row).tolist() for block, row in enumerate(affects)}
        return list(graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError:
        return None


def isolate(plant: Plant, members: Members, whole: np.ndarray, spread: np.ndarray) -> Plant:
    """One block as a plant of its own, given the centre and radius of the whole model's matrix."""
    rows, columns = matrix_part(plant, members)
    n, inputs, outputs = len(members.states), members.inputs, members.measurements
    nominal, error = whole[np.ix_(rows, columns)], spread[np.ix_(rows, columns)]
    followed = references(plant, members)
    model = LinearModel(n, nominal, error, (), Graph(0, (), ()), np.zeros((0, 2), np.int64))
    by_input = ("u_point", "u_min", "u_max", "rate_limit", "delay_min", "delay_max", "load")
    by_reference = ("integrate", "reference_min", "reference_max", "cost_weights")
    own, given = np.ix_(inputs, followed), plant.controller
    if isinstance(given, OwnPID):
        given = replace(
            given, kp=given.kp[own], ki=given.ki[own], kd=given.kd[own], b=given.b[followed]
        )
    return plant.replace(
        model=model,
        inputs=tuple(plant.inputs[i] for i in inputs),
        measurements=tuple(plant.measurements[i] for i in outputs),
        tracked=np.searchsorted(outputs, plant.tracked[followed]),
        controller=given,
        ripple=None if plant.ripple is None else plant.ripple[inputs],
        wrap=None if plant.wrap is None else plant.wrap[outputs],
        **{key: getattr(plant, key)[inputs] for key in by_input},
        **{key: getattr(plant, key)[followed] for key in by_reference},
        **{key: getattr(plant, key)[outputs] for key in ("y_point", "noise")},
    )


def _channels(
    plant: Plant, causes: np.ndarray, effects: np.ndarray, sizes: np.ndarray, count: int
) -> np.ndarray:
    """For each node, the input whose path to its tracked output passes nearest."""
    n, m, _ = plant.model.shape
    # Fewest links first, and among those the strongest, each against its row's strongest.
    strongest = np.zeros(count)
    np.maximum.at(strongest, effects, sizes)
    length = 1 + 1e-3 * np.log(strongest[effects] / sizes).clip(max=100)
    graph = csr_array((length, (causes, effects)), shape=(count, count))
    outputs = n + m + plant.tracked
    after, before, apart = (
        np.nan_to_num(shortest_path(g, directed=directed, indices=at), posinf=1e6)
        for g, directed, at in (
            (graph, True, n + np.arange(m)),
            (graph.T, True, outputs),
            (graph, False, outputs),
        )
    )
    inputs, tracked = linear_sum_assignment(after[:, outputs])
    detour = after[inputs] + before[tracked] - after[inputs, outputs[tracked]][:, None]
    channels = inputs[(detour + 1e-4 * apart[tracked]).argmin(axis=0)]
    channels[n + inputs] = channels[outputs[tracked]] = inputs
    return channels


def _require_sizes(plant: Plant, partition: Partition) -> None:
    count = partition.inputs.max() + 1
    states, inputs = (np.bincount(x, minlength=count) for x in (partition.states, partition.inputs))
    delays = np.bincount(partition.inputs, plant.delay_line)
    if (
        not 0 < states.min() <= states.max() <= MAX_BLOCK_STATES
        or inputs.max() > MAX_BLOCK_INPUTS
        or delays.max() > MAX_BLOCK_DELAY_STEPS
    ):
        raise InputError(
            f"the plant has a coupled group of {states.max()} states, {inputs.max()} inputs and "
            f"{delays.max():.0f} periods of delay in all; the limits are {MAX_BLOCK_STATES}, "
            f"{MAX_BLOCK_INPUTS} and {MAX_BLOCK_DELAY_STEPS}, and each group needs a state. A "
            "larger plant must consist of loops that are coupled sparsely"
        )
