"""Simulating a saved arm controller: success, and the four figures of contact."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import NamedTuple, final

import numpy as np
from scipy.special import betaincinv

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.control.storage import ArmSettings, unpack_arm
from steadyhand.arm.control.tracking import CORE, LOW_LEVELS, LowLevels
from steadyhand.arm.proof.plant import in_range
from steadyhand.arm.robot.settings import EXACT, Conditions
from steadyhand.arm.tasks.episodes import run_on_all_cores
from steadyhand.arm.tasks.tally import FORCE_BINS, ContactFigures
from steadyhand.arm.tasks.task import ArmTask, arm_task
from steadyhand.controller.storage import read_controller
from steadyhand.errors import InputError

EPISODES = 100


class ArmRun(NamedTuple):
    task: ArmTask
    levels: Levels
    settings: ArmSettings


@final
class ArmEvaluation(ContactFigures):
    """What `evaluate` returns for an arm. Episodes are listed by their indices."""

    task: str
    method: str
    episodes: int
    seed: int
    success_rate: float
    success_interval: list[float]  # at 95%
    mean_time_s: float
    worst_time_s: float
    cost_m_s: float  # the mean integral of the distance to the goal
    failed_episodes: list[int]
    diverged_episodes: list[int]
    guarded_episodes: list[int]  # in which a guard would have stopped a running controller
    force_histogram: dict[str, int]
    stiffness_N_per_m: float | None  # as it was set; None for the scene's own contacts
    stiffest_contact_N_per_m: float | None  # as it was met; None if a link touched something
    conditions: dict[str, float]
    # Even in range only the low level is proved, and only between changes of contact.
    in_certified_range: bool
    uncertified_episodes: list[int]


def restore(
    folder: str | Path,
    stiffness: float | None = None,
    visuals: bool = False,
    low_levels: LowLevels = LOW_LEVELS,
) -> ArmRun:
    """A run's task, under its saved gains. `stiffness` replaces the run's; 0 is the file's own."""
    levels, settings = unpack_arm(read_controller(folder), low_levels)
    stiffness = settings.stiffness or 0 if stiffness is None else stiffness
    task = arm_task(settings.scene, settings.tip, stiffness, visuals)
    if (len(task.arm.joints), len(task.objects)) != (len(settings.gains.posture), settings.objects):
        raise InputError(f"the joints of {settings.scene} have changed since this run was trained")
    arm = dataclasses.replace(task.arm, gains=settings.gains, guards=settings.guards)
    return ArmRun(dataclasses.replace(task, arm=arm), levels, settings)


def evaluate_arm(
    run: ArmRun, conditions: Conditions = EXACT, episodes: int | None = None, seed: int = 0
) -> ArmEvaluation:
    (task, levels, settings), count = run, episodes or EPISODES
    results = run_on_all_cores(task, levels, seed, count, conditions)
    wins = int(results.success.sum())
    stiffest = float(results.stiffness.max())
    covered = [levels.low_level == CORE and in_range(k, conditions) for k in results.stiffness]
    counts = results.tally.histogram.sum(axis=0).astype(int).tolist()
    return {
        "task": task.name,
        "method": settings.method,
        "episodes": count,
        "seed": seed,
        "success_rate": wins / count,
        "success_interval": _interval(wins, count),
        **results.tally.summary(),
        "mean_time_s": float(results.seconds.mean()),
        "worst_time_s": float(results.seconds.max()),
        "cost_m_s": float(results.cost.mean()),
        "failed_episodes": np.flatnonzero(~results.success).tolist(),
        "diverged_episodes": np.flatnonzero(results.diverged).tolist(),
        "guarded_episodes": np.flatnonzero(results.tripped).tolist(),
        "force_histogram": dict(zip(FORCE_BINS, counts, strict=True)),
        "stiffness_N_per_m": task.stiffness or None,
        "stiffest_contact_N_per_m": stiffest if np.isfinite(stiffest) else None,
        "conditions": dataclasses.asdict(conditions),
        "in_certified_range": all(covered),
        "uncertified_episodes": [index for index, inside in enumerate(covered) if not inside],
    }


def _interval(wins: int, count: int) -> list[float]:
    """Clopper and Pearson's, at 95%."""
    low = betaincinv(wins, count - wins + 1, 0.025) if wins else 0
    high = betaincinv(wins + 1, count - wins, 0.975) if wins < count else 1
    return [float(low), float(high)]
