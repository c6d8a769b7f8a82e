"""The whole job on a loop: design, prove, learn, save and report."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

import numpy as np

from steadyhand.design.analysis.blocks import is_large
from steadyhand.design.equip import equip
from steadyhand.design.refusal import design_or_explain
from steadyhand.design.result import Design
from steadyhand.design.stride import for_training
from steadyhand.errors import InputError, NotCertified
from steadyhand.learning.policy import Policy
from steadyhand.runs import saved
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.job import run_job
from steadyhand.runs.report.loop import write_report
from steadyhand.runs.selection import LoopJob
from steadyhand.runs.trainers import CHUNKS, trainer_for
from steadyhand.simulation.task import Task


def train_loop(task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool) -> None:
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:
        start = certified_start(task, folder, config.residual, progress)
        simulated = for_training(start)
        trainer = trainer_for(simulated.task, policy_of(simulated), config)
        job = LoopJob(start.task, policy_of(start), trainer)
        state, _ = run_job(job, folder, config.steps or CHUNKS * trainer.chunk_steps, progress)
        saved.save(out, start, job.best_law(state))
        write_report(out, start)


def certified_start(task: Task, folder: RunFolder, residual: bool, progress: bool) -> Design:
    """The run's PI. It is always read back from the folder, so a resumed run sees the same."""
    if not (folder.path / saved.PI_FOLDER).exists():
        if progress:
            print("designing the PI and its proof", file=sys.stderr)
        try:
            saved.save_pi(folder.path, equip(design_or_explain(task), residual))
        except (NotCertified, InputError):
            folder.abandon()
            raise
    start = saved.restore(folder.path / saved.PI_FOLDER)
    derived = {"segment": start.task.segment, "reference_radius": start.task.reference_radius}
    return dataclasses.replace(start, task=dataclasses.replace(task, **derived))


def policy_of(start: Design) -> Policy:
    """A region's proof holds the feed-forward fixed. Elsewhere it is learned, block by block."""
    frame, partition = start.law.frame, start.proof.partition
    unit = 0.3 * np.outer(frame.command_scale, 1 / frame.measurement_scale[frame.tracked])
    together = partition.inputs[:, None] == partition.measurements[frame.tracked]
    unit *= together & (start.proof.region is None)
    return Policy(start.law, start.proof.box.faces, unit, _directions(start))


def _directions(start: Design) -> np.ndarray | None:
    """Those in which the PI's integral moves each output."""
    gains, frame = start.law.gains, start.law.frame
    if is_large(start.task.plant) or not len(gains.integral) == len(frame.tracked) == len(
        gains.integration
    ):
        return None
    moves = (
        gains.integration * frame.measurement_scale[frame.tracked] / frame.command_scale[:, None]
    )
    return moves / abs(moves).max(axis=0)
