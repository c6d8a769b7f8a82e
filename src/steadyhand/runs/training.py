"""The whole job on a loop: design, prove, learn, save and report."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

import numpy as np

from steadyhand.design.blocks import is_large
from steadyhand.design.equip import equip
from steadyhand.design.refusal import design_or_explain
from steadyhand.design.result import Design
from steadyhand.errors import InputError, NotCertified
from steadyhand.learning.policy import Policy
from steadyhand.runs import saved
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.job import run_job
from steadyhand.runs.report.loop import write_report
from steadyhand.runs.selection import LoopJob
from steadyhand.runs.trainers import CHUNKS, trainer_for
from steadyhand.tasks.task import Task

MAX_TRAINED_STATES = 400  # the simulator is dense, so its time grows as the square of this


def train_loop(task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool) -> None:
    if task.plant.model.shape[0] > MAX_TRAINED_STATES:
        raise InputError(
            f"training is limited to {MAX_TRAINED_STATES} states, and this plant has "
            f"{task.plant.model.shape[0]}; certify takes larger ones"
        )
    with RunFolder.open(out, dataclasses.asdict(config), resume) as folder:
        if not (out / saved.PI_FOLDER).exists():
            if progress:
                print("designing the PI and its proof", file=sys.stderr)
            try:
                saved.save_pi(out, equip(design_or_explain(task), config.residual))
            except (NotCertified, InputError):
                folder.abandon()
                raise
        start = saved.restore(out / saved.PI_FOLDER)
        start = dataclasses.replace(start, task=dataclasses.replace(task, **_derived(start.task)))
        policy = policy_of(start)
        trainer = trainer_for(start.task, policy, config)
        job = LoopJob(start.task, policy, trainer)
        state, _ = run_job(job, folder, config.steps or CHUNKS * trainer.chunk_steps, progress)
        saved.save(out, start, job.best_law(state))
        write_report(out)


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


def _derived(task: Task) -> dict:
    return {"segment": task.segment, "reference_radius": task.reference_radius}
