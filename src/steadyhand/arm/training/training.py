"""The whole job on an arm: prove, learn, save and report."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.storage import ArmSettings, pack_arm
from steadyhand.arm.proof import certified
from steadyhand.arm.proof.plant import mobility_bound
from steadyhand.arm.tasks.motion import require_motion
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training.config import SETTINGS, arm_config
from steadyhand.arm.training.job import ArmJob
from steadyhand.arm.training.methods import METHODS
from steadyhand.arm.training.report import write_report
from steadyhand.certificate.storage import publish
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.job import run_job

SAVE_EVERY = 20.0  # s


def train_arm(
    task: str, out: str | Path, *, resume: bool = False, progress: bool = True, **settings: Any
) -> None:
    """`settings` are the fields of ArmConfig. On `resume`, one left out is as the run began."""
    out = Path(out)
    begun = RunFolder(out).begun(resume, SETTINGS)
    config = arm_config(task, begun | settings)
    method, scene = METHODS[config.algorithm], arm_task(config.task, config.tip, config.stiffness)
    require_motion(scene)
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:
        cases, notes = [], [method.why_uncertified or ""]
        if method.why_uncertified is None:
            cases, notes = certified.proofs(mobility_bound(scene.arm)), []
        job = ArmJob(scene, config)
        state, _ = run_job(job, folder, config.budget, progress, SAVE_EVERY)
        levels = job.best(state)
        described = ArmSettings(
            method=method.name,
            low_level=levels.low_level,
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
        publish(out, pack_arm(scene.name, CONTROL_PERIOD, levels, described), cases, notes)
        write_report(out)
