"""The whole job on an arm: prove, learn, save and report."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from steadyhand.arm.admittance import certificate, storage
from steadyhand.arm.admittance.design import design, settings_of
from steadyhand.arm.admittance.rollout import blank_six_axis
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.storage import ArmSettings, pack_arm
from steadyhand.arm.proof import certified
from steadyhand.arm.proof.axis import verify_arm
from steadyhand.arm.proof.plant import mobility_bound
from steadyhand.arm.tasks.motion import require_motion
from steadyhand.arm.tasks.task import ArmTask, arm_task
from steadyhand.arm.training import report
from steadyhand.arm.training.config import SETTINGS, ArmConfig, arm_config
from steadyhand.arm.training.contact_job import ContactJob
from steadyhand.arm.training.episodic import EpisodicJob
from steadyhand.arm.training.evaluation import SIX_AXIS_METHOD, ArmEvaluation, evaluate_arm, restore
from steadyhand.arm.training.job import ArmJob
from steadyhand.arm.training.methods import METHODS, Method, method_named
from steadyhand.certificate.storage import publish
from steadyhand.errors import InputError
from steadyhand.learning.precision import single_precision
from steadyhand.runs.folder import Row, RunFolder
from steadyhand.runs.job import keep_best
from steadyhand.runs.outcome import Outcome

SAVE_EVERY = 20.0  # s


@single_precision()
def train_arm(
    task: str,
    out: Path,
    settings: Mapping[str, object],
    resume: bool,
    progress: bool,
    methods: Sequence[Method] = METHODS,
) -> Outcome:
    """`settings` are fields of ArmConfig. On `resume`, one left out is as the run began."""
    settings = {**RunFolder(out).begun(resume, SETTINGS), **settings}
    config = arm_config(task, settings)
    method = method_named(config.algorithm, methods)
    scene = arm_task(config.task, config.tip, config.stiffness, arm=config.arm)
    scene = scene.allowing(config.speed, config.force)
    if scene.requirements:
        if "algorithm" in settings and method.name != SIX_AXIS_METHOD:
            raise InputError(f"a six-axis task has one method, {SIX_AXIS_METHOD}")
        method, found = method_named(SIX_AXIS_METHOD), design(scene.arm, scene.requirements)
    else:
        require_motion(scene)
    config = dataclasses.replace(config, algorithm=method.name)
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:

        def learn(job: EpisodicJob) -> Any:
            return keep_best(job, folder, config.budget, progress, SAVE_EVERY)[1].weights

        if scene.requirements:
            blank = blank_six_axis(scene, found.gains)
            where = config.task, config.tip, config.arm, scene.stiffness
            described = msgspec.structs.replace(
                settings_of(scene.arm, scene.requirements, found),
                trained=storage.Trained(*where, blank.planner.view),
            )
            weights = learn(ContactJob(scene, config, blank))
            saved = storage.pack(scene.name, described, blank.core, weights)
            certificate.publish(out, saved, found.proof)
        else:
            _train_three_axes(scene, config, method, out, learn)
        run = restore(out, low_levels={method.low_level.name: method.low_level})
        result = evaluate_arm(run, episodes=report.EPISODES)
        report.write_report(out, run, result)
        return _outcome(config, result, folder.metrics())


def _train_three_axes(
    scene: ArmTask, config: ArmConfig, method: Method, out: Path, learn: Callable[[ArmJob], Any]
) -> None:
    cases, notes = [], [method.why_uncertified or ""]
    if method.why_uncertified is None:
        cases, notes = certified.proofs(mobility_bound(scene.arm)), []
    job = ArmJob(scene, config, method)
    levels = job.levels(learn(job))
    described = ArmSettings(
        method=method.name,
        low_level=levels.low_level.name,
        reach=levels.reach,
        horizon=levels.horizon,
        objects=scene.seen_coordinates,
        periods=certified.INNER_PERIODS,
        gains=scene.arm.gains,
        guards=scene.arm.guards,
        scene=config.task,
        tip=config.tip,
        stiffness=scene.stiffness or None,
        base=scene.arm.base,
    )
    publish(out, pack_arm(scene.name, CONTROL_PERIOD, levels, described), cases, notes, verify_arm)


def _outcome(config: ArmConfig, result: ArmEvaluation, rows: list[Row]) -> Outcome:
    count = result["episodes"]
    summary = (
        f"In {count} simulated episodes it succeeds in {result['success_rate']:.0%}, with a peak "
        f"force of {result['peak_force_N']:.3g} N."
    )
    if guarded := len(result["guarded_episodes"]):
        summary += f" In {guarded} of them a guard would have stopped a running controller."
    succeeds = result["success_rate"] or any(row["success_rate"] for row in rows)
    if succeeds or rows[-1]["steps"] < config.default_budget:
        return Outcome(summary)
    return Outcome(
        summary,
        f"after {rows[-1]['steps']:,.0f} steps the arm has reached its goal in no held-out "
        "episode. Check that the goal can be reached, or add --resume with more --steps",
    )
