"""Whole episodes without exploration, by their numbers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.kernels import FORCE
from steadyhand.arm.robot.settings import CONTROL_PERIOD, EXACT, Conditions
from steadyhand.arm.tasks.audit import Audit
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.cores import usable_cores

BATCH = 48  # simulations in one thread; many more no longer fit a core's cache


class Stream(enum.IntEnum):
    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2
    NOISE = 3


class Results(NamedTuple):
    """A row for each episode."""

    success: np.ndarray
    diverged: np.ndarray
    seconds: np.ndarray
    cost: np.ndarray  # the integral of the distance to the goal, m s
    stiffness: np.ndarray  # this and the next are an Audit's, in an evaluation
    tripped: np.ndarray
    tally: Tally


class Replay(NamedTuple):
    qpos: np.ndarray
    tip: np.ndarray
    force: np.ndarray


def episode_random(seed: int, stream: Stream, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, index])


def run_episodes(
    task: ArmTask,
    levels: Levels,
    seed: int,
    stream: Stream,
    indices: Sequence[int],
    conditions: Conditions = EXACT,
    plan: Callable[[Rollout], np.ndarray] = Rollout.plan,
    watch: Callable[[ArmBatch], None] | None = None,
) -> Results:
    count, period = len(indices), levels.horizon * CONTROL_PERIOD
    success, diverged, tripped = np.zeros((3, count), bool)
    seconds, cost, stiffness = np.zeros((3, count))
    results = Results(success, diverged, seconds, cost, stiffness, tripped, Tally.empty(count))
    rollout = Rollout(task, levels, min(count, BATCH), conditions)
    batch = rollout.batch
    audit = Audit(batch) if stream == Stream.EVALUATION else None
    row = np.arange(batch.count)  # of the results, for each slot
    for slot in row.tolist():
        rollout.restart(slot, episode_random(seed, stream, indices[slot]))
    while len(active := batch.active):
        segment, rows = rollout.follow(plan(rollout), watch=watch or audit), row[active]
        results.success[rows], results.diverged[rows] = (
            segment.success[active],
            segment.diverged[active],
        )
        if audit:
            stiffness[rows] = np.maximum(stiffness[rows], audit.stiffness[active])
            tripped[rows] |= audit.tripped[active]
            audit.clear()
        results.seconds[rows] += period
        results.cost[rows] -= period * segment.reward[active]
        results.tally.add(segment.peaks[:, active], rows)
        for slot in active[segment.ended[active]].tolist():
            row[slot] = row.max() + 1
            if row[slot] < count:
                rollout.restart(slot, episode_random(seed, stream, indices[row[slot]]))
        batch.active = np.flatnonzero(row < count)
    return results


def run_on_all_cores(
    task: ArmTask, levels: Levels, seed: int, count: int, conditions: Conditions = EXACT
) -> Results:
    """The first `count` episodes of an evaluation."""
    shares = np.array_split(range(count), min(usable_cores(), -(-count // BATCH)))

    def run(share: np.ndarray) -> Results:
        return run_episodes(task, levels, seed, Stream.EVALUATION, share.tolist(), conditions)

    with ThreadPoolExecutor(len(shares)) as pool:
        *columns, tallies = zip(*pool.map(run, shares), strict=True)
    tally = Tally._make(map(np.concatenate, zip(*tallies, strict=True)))
    return Results._make([*map(np.concatenate, columns), tally])


def replay(
    task: ArmTask, levels: Levels, seed: int, index: int, conditions: Conditions = EXACT
) -> Replay:
    """One episode of an evaluation, control step by control step."""
    steps = []

    def watch(batch: ArmBatch) -> None:
        steps.append((batch.qpos[0].copy(), batch.tip[0].copy(), batch.loop.peaks[0, FORCE]))

    run_episodes(task, levels, seed, Stream.EVALUATION, [index], conditions, watch=watch)
    return Replay(*map(np.array, zip(*steps, strict=True)))
