"""The whole job on a loop: design, prove, learn, save and report."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from steadyhand.controller.build import layout_of, sparse
from steadyhand.controller.storage import read_controller
from steadyhand.design.learned_part import with_learned_part
from steadyhand.design.refusal import design_or_explain
from steadyhand.design.result import Design
from steadyhand.errors import InputError, NotCertified
from steadyhand.learning.loop.recovery import with_recovery
from steadyhand.learning.loop.selection import LoopJob, guarded
from steadyhand.learning.loop.trainers import CHUNKS, trainer_for
from steadyhand.learning.policy import Policy
from steadyhand.learning.precision import single_precision
from steadyhand.runs import saved
from steadyhand.runs.budget import network_sizes, within_budget
from steadyhand.runs.comparing import same, same_plant
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.evaluation import beside_pi, outcome
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.job import keep_best
from steadyhand.runs.outcome import Outcome
from steadyhand.runs.report.loop import write_report
from steadyhand.simulation.cost import require_own_cost
from steadyhand.simulation.decimation import decimated, training_decimation
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload


@single_precision()
def train_loop(
    task: Task,
    out: Path,
    config: TrainConfig,
    resume: bool,
    progress: bool,
    core: Design | None = None,
) -> Outcome:
    """A `core` that is given takes the place of a new design."""
    require_own_cost(task)
    with opened(task, out, config, resume, progress, core) as (folder, start):
        if _is_format_1(out):
            return Outcome("An earlier version finished this run, and it is left as it is.")
        quick = for_training(start)
        trainer = trainer_for(quick.task, policy_of(quick), config.algorithm, config.seed)
        job, budget = LoopJob(quick.task, policy_of(quick), trainer), CHUNKS * trainer.chunk_steps
        last, best = keep_best(job, folder, config.steps or budget, progress)
        whole_budget = folder.metrics()[-1]["steps"] >= budget
        others = trainer.more_cautious(last, best.weights) if whole_budget else ()
        law, verdict = guarded(start.task, policy_of(start), best.weights, others)
        saved.save(out, start, law)
        reported = write_report(out, start, verdict)
        found = outcome(start.task, beside_pi(law, start.law), reported, whole_budget)
        return found._replace(summary=f"{found.summary} {verdict}")


def for_training(start: Design) -> Design:
    """What a learner should simulate. Its weights then serve `start` as they are."""
    task, law = decimated(start.task, start.law, training_decimation(start.task, start.law))
    return dataclasses.replace(start, task=task, law=law._replace(recovery=None))


@contextlib.contextmanager
def opened(
    task: Task,
    out: Path,
    config: TrainConfig,
    resume: bool,
    progress: bool,
    core: Design | None = None,
) -> Iterator[tuple[RunFolder, Design]]:
    """The run's folder and its core. That is always read back, so a resumed run sees the same."""
    pi, settings, start = out / saved.PI_FOLDER, dataclasses.asdict(config), None
    settings["cost"] = task.cost and getattr(task.cost, "__name__", type(task.cost).__name__)
    if resume and pi.exists():
        start = saved.restore(pi, task)
        alike = same_plant(task.plant, start.task.plant, pi / "certificate.json")
        if not alike or (core and not same(task.located, start.task.located)):
            raise InputError(
                f"{out} was begun with another plant, or {pi} is another run's core: resume it as "
                "it was, or choose another --out"
            )
        begun = RunFolder(out).begun(resume, ["plant_checksum", "steps"])
        finished = (out / "controller.json").exists() and begun.get("steps") == config.steps
        if _is_format_1(out) and not finished:
            raise InputError(
                f"{out} was begun by an earlier version, whose learned part had another form, so "
                "training cannot go on from it. The run is intact: train again with another --out"
            )
        settings |= begun | {"steps": config.steps}
    with RunFolder.open(out, settings, resume) as folder:
        if not pi.exists():
            if progress and core is None:
                print("designing the core and its proof", file=sys.stderr)
            try:
                if core is None:
                    design = with_learned_part(design_or_explain(task), config.residual)
                    law = with_recovery(design.task, design.law, config.seed)
                    design = dataclasses.replace(design, law=law)
                    core = within_budget(design, config.instructions)
                saved.save_pi(out, core)
            except (NotCertified, InputError):
                folder.abandon()
                raise
        yield folder, start or saved.restore(pi, task)


def _is_format_1(run: Path) -> bool:
    return "response" not in read_controller(run / saved.PI_FOLDER).settings


def policy_of(start: Design) -> Policy:
    free = np.array(float(not start.proof.scope.counts_residual))
    return Policy(
        sparse(start.law), start.proof.box.faces, free, _directions(start), *network_sizes(start)
    )


def _directions(start: Design) -> np.ndarray | None:
    """Those in which the core's integral moves each output."""
    if workload(start.task).shared_network:
        return None
    linear, frame, at = start.law.linear, start.law.frame, layout_of(start.law)
    sums = ~linear.dynamics[:, at.state].any(axis=1, keepdims=True)  # not a filter's states
    gains = linear.integral[:, at.state] @ (linear.dynamics[:, at.reference] * sums)
    square = (
        len(gains) == len(frame.tracked) == (linear.integral[:, at.state] * sums.T).any(0).sum()
    )
    if not square:
        return None
    moves = gains * frame.measurement_scale[frame.tracked] / frame.command_scale[:, None]
    return moves / abs(moves).max(axis=0)
