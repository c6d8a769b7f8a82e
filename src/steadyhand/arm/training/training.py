"""The whole job on an arm: prove, learn, save and report."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.storage import ArmSettings, pack_arm
from steadyhand.arm.proof import certified
from steadyhand.arm.proof.axis import verify_arm
from steadyhand.arm.proof.plant import mobility_bound
from steadyhand.arm.tasks.motion import require_motion
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training import report
from steadyhand.arm.training.config import SETTINGS, ArmConfig, arm_config
from steadyhand.arm.training.evaluation import ArmEvaluation, evaluate_arm, restore
from steadyhand.arm.training.job import ArmJob
from steadyhand.arm.training.methods import METHODS, Method, method_named
from steadyhand.certificate.storage import publish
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
    config = arm_config(task, {**RunFolder(out).begun(resume, SETTINGS), **settings})
    method = method_named(config.algorithm, methods)
    config = dataclasses.replace(config, algorithm=method.name)
    scene = arm_task(config.task, config.tip, config.stiffness)
    require_motion(scene)
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:
        cases, notes = [], [method.why_uncertified or ""]
        if method.why_uncertified is None:
            cases, notes = certified.proofs(mobility_bound(scene.arm)), []
        job = ArmJob(scene, config, method)
        levels = job.levels(keep_best(job, folder, config.budget, progress, SAVE_EVERY)[1].weights)
        described = ArmSettings(
            method=method.name,
            low_level=levels.low_level.name,
            reach=levels.reach,
            horizon=levels.horizon,
            objects=len(scene.objects),
            periods=certified.INNER_PERIODS,
            gains=scene.arm.gains,
            guards=scene.arm.guards,
            scene=config.task,
            tip=config.tip,
            stiffness=scene.stiffness or None,
            base=scene.arm.base,
        )
        saved = pack_arm(scene.name, CONTROL_PERIOD, levels, described)
        publish(out, saved, cases, notes, verify_arm)
        run = restore(out, low_levels={described.low_level: method.low_level})
        result = evaluate_arm(run, episodes=report.EPISODES)
        report.write_report(out, run, result)
        return _outcome(config, result, folder.metrics())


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
