"""The verb `adapt`: from a run and a log of its machine, to a run for that very machine."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steadyhand.controller.law import Law
from steadyhand.design.result import Design
from steadyhand.errors import InputError, PoorResult
from steadyhand.identification import excitation
from steadyhand.identification.findings import Finding, examined
from steadyhand.identification.locate import whole_range
from steadyhand.identification.log import Log, read_log
from steadyhand.identification.narrowing import narrowed
from steadyhand.identification.times import SECONDS
from steadyhand.plants import values
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import listing
from steadyhand.plants.table import Column
from steadyhand.runs import saved
from steadyhand.runs.compilation import remember_compilations
from steadyhand.runs.config import MAX_SEED, loop_config, require_settings
from steadyhand.runs.evaluation import scores_of
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.report.loop import write_report
from steadyhand.runs.training import train_loop
from steadyhand.simulation.scenarios import LOAD_CHANGE, SET_POINTS
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

MAX_STATES, MAX_SIGNALS, MAX_UNKNOWNS = 64, 8, 24
MOST_SAMPLES, RESOLVED = 5000, 20  # in a fit, and in the core's response if a log is thinned
HELD_OUT_SEED = MAX_SEED
KEPT = "Training found nothing better for this machine, so the old run's weights are kept."


@dataclasses.dataclass(frozen=True, repr=False)
class Adaptation:
    """What `adapt` found and made. A ratio is of the new controller's error to the old one's."""

    folder: Path
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    narrowed: bool
    set_point_ratio: float
    load_ratio: float
    kept_old_weights: bool = False

    def summary(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        findings = [finding._asdict() for finding in self.findings]
        return dataclasses.asdict(self) | {"folder": str(self.folder), "findings": findings}

    def __repr__(self) -> str:
        kept = "is NEW, and covers only" if self.narrowed else "is the same. The training was for"
        lines = [*(f"WARNING: {text}" for text in self.warnings), "The log shows:"]
        lines += [f"  - {finding}." for finding in self.findings]
        lines.append(f"The certificate {kept} the plants that fit the log.")
        ratios = (
            f"Simulated on those, the error is {self.set_point_ratio:.2f} of the old controller's "
            f"on set-points, and {self.load_ratio:.2f} on a change of load."
        )
        lines.append(KEPT if self.kept_old_weights else ratios)
        return "\n".join(lines)


def adapt(
    run: str | Path,
    log: str | Path,
    out: str | Path,
    *,
    narrow: bool = False,
    time: Column | None = None,
    inputs: Column | Sequence[Column] = (),
    outputs: Column | Sequence[Column] = (),
    period: float | None = None,
    seed: int = 0,
    steps: int | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Adaptation:
    """Train a run's learned part again, for the plant that a log shows, under the same proof.

    If that gives nothing better on the machine than the run's own weights, those are kept.

    Args:
        out: A new folder for the adapted run, or with `resume` the one to continue.
        narrow: Design and prove again for the range that the log leaves, and then train.
        time: The log's column of times. Default: the one named time, or else the first.
        inputs: Its columns of the commands. Default: those with the plant's names.
        outputs: And of the measurements.
        period: The time between two rows, for a log with no column of times.

    Raises:
        OutsideRange: The machine is outside the certified range, and nothing is trained. With
            `narrow`, only if no values of the model's parameters explain the log.
        InputError: The log cannot be read, or shows too little.
    """
    require_settings({"seed": seed, "steps": steps})
    core, before = saved.restore_pi(Path(run)), saved.restore(Path(run))
    plant = core.task.plant
    data = _log_of(core.task, Path(log), time, values.items(inputs), values.items(outputs), period)
    found, findings, warnings = examined(core.task, data, narrow)
    task = dataclasses.replace(core.task, located=found.draws(plant))
    start: Design | None = dataclasses.replace(core, task=task)
    if narrow:
        box = found.likely(plant)
        task, start = Task(narrowed(plant, box, found.leftover(), data.period, data.name)), None
    kept = RunFolder(Path(run)).begun(True, ["residual", "instructions"])
    config = loop_config(task.plant, kept | {"seed": seed, "steps": steps})
    remember_compilations()
    shortfall = train_loop(task, Path(out), config, resume, progress, start).shortfall
    # The old controller is the slower, so both get its time for each set-point.
    trial = dataclasses.replace(before.task, plant=task.plant, located=task.located)
    law = saved.restore(Path(out)).law
    unchanged = start is not None and not _no_worse(trial, law, before.law)
    if start is not None and unchanged:
        saved.save(Path(out), start, law := before.law)
        write_report(Path(out), start, KEPT)
    elif shortfall:
        raise PoorResult(shortfall)
    moves, loads = (_ratio(trial, law, before.law, kind, 0) for kind in (SET_POINTS, LOAD_CHANGE))
    if narrow and moves > 1:
        warnings.append("The new controller follows set-points no better than the old one.")
    return Adaptation(Path(out), tuple(findings), tuple(warnings), narrow, moves, loads, unchanged)


def _no_worse(task: Task, new: Law, old: Law) -> bool:
    """On set-points, and on average over the kinds of scenario. No report uses these episodes."""
    ratios = {kind: _ratio(task, new, old, kind, HELD_OUT_SEED) for kind in task.kinds}
    return bool(ratios[SET_POINTS] <= 1 and np.mean([*ratios.values()]) <= 1)


def _ratio(task: Task, new: Law, old: Law, kind: str, seed: int) -> float:
    scores = scores_of(task, {"new": new, "old": old}, kind, False, workload(task).each, seed)
    return scores["new"].mean_cost / scores["old"].mean_cost if scores["old"].mean_cost else 1.0


def _log_of(
    task: Task,
    path: Path,
    time: Column | None,
    inputs: list[Column],
    outputs: list[Column],
    row_period: float | None,
) -> Log:
    """In the plant's unit of time, and thinned if it is long."""
    plant, (n, m, p) = task.plant, task.plant.model.shape
    if not isinstance(plant.model, LinearModel):
        raise InputError("adapt needs a run on a linear model, and this one's is nonlinear")
    if (
        n > MAX_STATES
        or max(m, p) > MAX_SIGNALS
        or (whole_range(plant).radius > 0).sum() > MAX_UNKNOWNS
    ):
        raise InputError(
            f"adapt is limited to {MAX_STATES} states, {MAX_SIGNALS} inputs or measurements, "
            f"and {MAX_UNKNOWNS} unknowns"
        )
    inputs = inputs or [signal.name for signal in plant.inputs]
    outputs = outputs or [signal.name for signal in plant.measurements]
    if (len(inputs), len(outputs)) != (m, p):
        names = listing([signal.name for signal in plant.inputs + plant.measurements])
        raise InputError(f"give {m} of --input and {p} of --output, in the plant's order: {names}")
    log = read_log(path, time, inputs, outputs, row_period)
    if log.time_unit in SECONDS and plant.time_unit in SECONDS:
        period = log.period * SECONDS[log.time_unit] / SECONDS[plant.time_unit]
        log = dataclasses.replace(log, period=period)
    log, periods = dataclasses.replace(log, time_unit=plant.time_unit), log.period / plant.dt
    if periods > max(task.response, 1.01) or len(log.u) * periods < 3 * task.response:
        raise InputError(
            f"{path} has a row every {log.period:g} for {len(log.u) * log.period:g}, and the loop "
            f"responds in about {task.response * plant.dt:.3g} {plant.time_unit}: log every period "
            "through several changes of set-point, and check the log's unit of time"
        )
    if plant.discrete and not math.isclose(periods, max(round(periods), 1), rel_tol=0.01):
        raise InputError(
            f"a discrete model needs a log at its period of {plant.dt:g}, or a multiple"
        )
    if plant.wrap is not None:
        y = [
            np.unwrap(x, period=turn) if turn else x
            for x, turn in zip(log.y.T, plant.wrap, strict=True)
        ]
        log = dataclasses.replace(log, y=np.column_stack(y))
    excitation.require_movement(log)
    factor = min(len(log.u) / MOST_SAMPLES + 1, task.response / periods / RESOLVED)
    return log.decimated(max(int(factor - 1) // 2 * 2 + 1, 1)).busiest(MOST_SAMPLES)
