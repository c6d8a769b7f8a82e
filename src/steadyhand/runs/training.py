"""The whole job on a loop: design, prove, learn, save and report."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from steadyhand.controller.build import layout_of
from steadyhand.design.equip import equip
from steadyhand.design.refusal import design_or_explain
from steadyhand.design.result import Design
from steadyhand.design.stride import for_training
from steadyhand.errors import InputError, NotCertified
from steadyhand.learning.loop.selection import LoopJob
from steadyhand.learning.loop.trainers import CHUNKS, trainer_for
from steadyhand.learning.policy import Policy
from steadyhand.learning.precision import single_precision
from steadyhand.runs import saved
from steadyhand.runs.comparing import same_plant
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.evaluation import beside_pi, outcome
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.job import keep_best
from steadyhand.runs.outcome import Outcome
from steadyhand.runs.report.loop import write_report
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload


@single_precision()
def train_loop(task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool) -> Outcome:
    with opened(task, out, config, resume, progress) as (folder, start):
        simulated = for_training(start)
        trainer = trainer_for(simulated.task, policy_of(simulated), config.algorithm, config.seed)
        job, budget = LoopJob(start.task, policy_of(start), trainer), CHUNKS * trainer.chunk_steps
        law = job.law(keep_best(job, folder, config.steps or budget, progress)[1])
        saved.save(out, start, law)
        reported = write_report(out, start)
        whole_budget = folder.metrics()[-1]["steps"] >= budget
        return outcome(start.task, beside_pi(law, start.law), reported, whole_budget)


@contextlib.contextmanager
def opened(
    task: Task, out: Path, config: TrainConfig, resume: bool, progress: bool
) -> Iterator[tuple[RunFolder, Design]]:
    """The run's folder and its PI. That is always read back, so a resumed run sees the same."""
    pi, settings, start = out / saved.PI_FOLDER, dataclasses.asdict(config), None
    if resume and pi.exists():
        start = saved.restore(pi, task)
        if not same_plant(task.plant, start.task.plant, pi / "certificate.json"):
            raise InputError(
                f"{out} was begun with another plant, or {pi} is another run's PI: resume it as "
                "it was, or choose another --out"
            )
        settings |= RunFolder(out).begun(resume, ["plant_checksum"])
    with RunFolder.open(out, settings, resume) as folder:
        if not pi.exists():
            if progress:
                print("designing the PI and its proof", file=sys.stderr)
            try:
                saved.save_pi(out, equip(design_or_explain(task), config.residual))
            except (NotCertified, InputError):
                folder.abandon()
                raise
        yield folder, start or saved.restore(pi, task)


def policy_of(start: Design) -> Policy:
    """A region's proof holds the feed-forward fixed. Elsewhere it is learned, block by block."""
    frame, partition = start.law.frame, start.proof.partition
    unit = 0.3 * np.outer(frame.command_scale, 1 / frame.measurement_scale[frame.tracked])
    together = partition.inputs[:, None] == partition.measurements[frame.tracked]
    unit *= together & (not start.proof.scope.anchored)
    return Policy(start.law, start.proof.box.faces, unit, _directions(start))


def _directions(start: Design) -> np.ndarray | None:
    """Those in which the PI's integral moves each output."""
    linear, frame, at = start.law.linear, start.law.frame, layout_of(start.law)
    gains = linear.integral[:, at.state] @ linear.dynamics[:, at.reference]
    square = len(gains) == len(frame.tracked) == linear.integral.any(axis=0).sum()
    if workload(start.task.plant).shared_network or not square:
        return None
    moves = gains * frame.measurement_scale[frame.tracked] / frame.command_scale[:, None]
    return moves / abs(moves).max(axis=0)
