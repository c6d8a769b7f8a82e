"""Simulating a saved arm controller: success, and the four figures of contact."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import NamedTuple, final

import numpy as np
from scipy.special import betaincinv

from steadyhand.arm.admittance import storage
from steadyhand.arm.admittance.rollout import SixAxis
from steadyhand.arm.control.guards import Guards
from steadyhand.arm.control.storage import ArmSettings, unpack_arm
from steadyhand.arm.control.task_space import ArmGains
from steadyhand.arm.control.tracking import CORE, LOW_LEVELS, LowLevels
from steadyhand.arm.proof.plant import in_range
from steadyhand.arm.robot.settings import EXACT, Conditions
from steadyhand.arm.tasks.episodes import AnyLevels, run_on_all_cores
from steadyhand.arm.tasks.tally import FORCE_BINS, ContactFigures
from steadyhand.arm.tasks.task import ArmTask, arm_task
from steadyhand.controller.storage import read_controller
from steadyhand.errors import InputError

EPISODES = 100
SIX_AXIS_METHOD = "TD3/PI"


class ArmRun(NamedTuple):
    task: ArmTask
    levels: AnyLevels
    settings: ArmSettings | storage.Settings

    @property
    def method(self) -> str:
        return self.settings.method if isinstance(self.settings, ArmSettings) else SIX_AXIS_METHOD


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
    cost_m_s: float  # the mean integral of minus the reward: by default, of the goal's distance
    worst_force_rms_N: float | None  # of the error from any wanted force, in means over 0.1 s
    worst_raw_force_rms_N: float | None  # the same of each physics step, with no mean taken
    lost_contact_episodes: list[int]  # in which the tool, having touched, came away for 20 ms
    skipping_episodes: list[int]  # or, where a force is wanted, for even one physics step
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
    saved = read_controller(folder)
    if saved.kind == storage.KIND:
        return _six_axis_run(storage.unpack(saved), stiffness, visuals)
    levels, settings = unpack_arm(saved, low_levels)
    stiffness = settings.stiffness or 0 if stiffness is None else stiffness
    task = arm_task(settings.scene, settings.tip, stiffness, visuals)
    if task.seen_coordinates != settings.objects:
        raise InputError(f"the joints of {settings.scene} have changed since this run was trained")
    return ArmRun(_under(task, settings.gains, settings.guards), levels, settings)


def _six_axis_run(parts: storage.Parts, stiffness: float | None, visuals: bool) -> ArmRun:
    settings, core, planner = parts
    if not (trained := settings.trained) or not planner:
        raise InputError("this controller follows your own subgoals: it has no task to simulate")
    stiffness = trained.stiffness if stiffness is None else stiffness
    task = arm_task(trained.scene, trained.tip, stiffness, visuals, trained.arm)
    task = task.allowing(round(settings.gains.speed, 9), round(settings.gains.force, 9))
    levels = SixAxis(settings.gains, core, planner)
    return ArmRun(_under(task, settings.joints, settings.guards), levels, settings)


def _under(task: ArmTask, gains: ArmGains, guards: Guards) -> ArmTask:
    if len(task.arm.joints) != len(gains.posture):
        raise InputError(f"the joints of {task.name} have changed since this run was trained")
    return dataclasses.replace(task, arm=dataclasses.replace(task.arm, gains=gains, guards=guards))


def evaluate_arm(
    run: ArmRun, conditions: Conditions = EXACT, episodes: int | None = None, seed: int = 0
) -> ArmEvaluation:
    (task, levels, _), count = run, episodes or EPISODES
    results = run_on_all_cores(task, levels, seed, count, conditions)
    wins = int(results.success.sum())
    stiffest = float(results.stiffness.max())
    # On six axes nothing watches for friction and edges, which the proof leaves out.
    proved = not isinstance(levels, SixAxis) and levels.low_level == CORE
    covered = [proved and in_range(k, conditions) for k in results.stiffness]
    counts = results.tally.histogram.sum(axis=0).astype(int).tolist()
    return {
        "task": task.name,
        "method": run.method,
        "episodes": count,
        "seed": seed,
        "success_rate": wins / count,
        "success_interval": _interval(wins, count),
        **results.tally.summary(),
        "mean_time_s": float(results.seconds.mean()),
        "worst_time_s": float(results.seconds.max()),
        "cost_m_s": float(results.cost.mean()),
        "worst_force_rms_N": float(results.force_rms.max()) if task.goal_force else None,
        "worst_raw_force_rms_N": float(results.raw_force_rms.max()) if task.goal_force else None,
        "lost_contact_episodes": np.flatnonzero(results.lost_contact).tolist(),
        "skipping_episodes": np.flatnonzero(results.skipped).tolist(),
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
