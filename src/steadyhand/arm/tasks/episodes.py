"""Whole episodes without exploration, by their numbers."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import mujoco
import numpy as np

from steadyhand.arm.admittance.rollout import ContactRollout, SixAxis
from steadyhand.arm.control.levels import Levels
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.kernels import FORCE
from steadyhand.arm.robot.settings import CONTROL_PERIOD, EXACT, Conditions
from steadyhand.arm.tasks.audit import Audit
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.scoring import force_rms, loses_contact
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.cores import usable_cores

BATCH = 48  # simulations in one thread, about; many more no longer fit a core's cache
AnyLevels = Levels | SixAxis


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
    cost: np.ndarray  # the integral of minus the reward
    force_rms: np.ndarray  # of the error from the wanted force
    lost_contact: np.ndarray
    stiffness: np.ndarray  # this and the next three are an Audit's, in an evaluation
    tripped: np.ndarray
    skipped: np.ndarray
    squares: np.ndarray
    tally: Tally

    @property
    def raw_force_rms(self) -> np.ndarray:
        return np.sqrt(self.squares[:, 0] / self.squares[:, 1].clip(min=1))


class Replay(NamedTuple):
    qpos: np.ndarray
    tip: np.ndarray
    force: np.ndarray
    model: mujoco.MjModel  # as it was drawn


def episode_random(seed: int, stream: Stream, index: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, index])


def rollout_of(
    task: ArmTask, levels: AnyLevels, count: int, conditions: Conditions = EXACT
) -> Rollout | ContactRollout:
    if isinstance(levels, SixAxis):
        return ContactRollout(task, levels, count, conditions)
    return Rollout(task, levels, count, conditions)


def run_episodes(
    task: ArmTask,
    levels: AnyLevels,
    seed: int,
    stream: Stream,
    indices: Sequence[int],
    conditions: Conditions = EXACT,
    plan: Callable[[Any], np.ndarray] = operator.methodcaller("plan"),
    watch: Callable[[ArmBatch], None] | None = None,
) -> Results:
    """`plan` gives the actions for a rollout."""
    count = len(indices)
    success, diverged, lost, tripped, skipped = np.zeros((5, count), bool)
    seconds, cost, rms, stiffness = np.zeros((4, count))
    columns = success, diverged, seconds, cost, rms, lost, stiffness, tripped, skipped
    results = Results(*columns, np.zeros((count, 2)), Tally.empty(count))
    rounds = max(round(count / BATCH), 1)  # a last round of a few episodes would be mostly overhead
    rollout = rollout_of(task, levels, -(-count // rounds), conditions)
    batch, period = rollout.batch, rollout.stage.horizon * CONTROL_PERIOD
    audit = Audit(rollout.stage) if stream == Stream.EVALUATION else None
    row = np.arange(batch.count)  # of the results, for each slot
    for slot in row.tolist():
        rollout.restart(slot, episode_random(seed, stream, indices[slot]))
    while len(active := batch.active):
        segment, rows = rollout.follow(plan(rollout), watch=watch or audit), row[active]
        score = segment.score
        success[rows], diverged[rows] = score.success[active], score.diverged[active]
        if audit:
            stiffness[rows] = np.maximum(stiffness[rows], audit.stiffness[active])
            tripped[rows] |= audit.tripped[active]
            skipped[rows] |= audit.skipped[active]
            results.squares[rows] += audit.squares[active]
            audit.clear()
        seconds[rows] += period
        cost[rows] -= period * score.reward[active]
        results.tally.add(segment.peaks[:, active], rows)
        for slot in active[score.ended[active]].tolist():
            trace = rollout.stage.trace(slot)
            rms[row[slot]], lost[row[slot]] = force_rms(trace), loses_contact(trace)
            row[slot] = row.max() + 1
            if row[slot] < count:
                rollout.restart(slot, episode_random(seed, stream, indices[row[slot]]))
        batch.active = np.flatnonzero(row < count)
    return results


def run_on_all_cores(
    task: ArmTask, levels: AnyLevels, seed: int, count: int, conditions: Conditions = EXACT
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
    task: ArmTask, levels: AnyLevels, seed: int, index: int, conditions: Conditions = EXACT
) -> Replay:
    """One episode of an evaluation, control step by control step."""
    steps = []

    def watch(batch: ArmBatch) -> None:
        steps.append((batch.qpos[0].copy(), batch.tip[0].copy(), batch.loop.peaks[0, FORCE]))

    run_episodes(task, levels, seed, Stream.EVALUATION, [index], conditions, watch=watch)
    stage = rollout_of(task, levels, 1, conditions).stage
    stage.restart(0, episode_random(seed, Stream.EVALUATION, index))
    qpos, tip, force = map(np.array, zip(*steps, strict=True))
    return Replay(qpos, tip, force, stage.model_of(0))
