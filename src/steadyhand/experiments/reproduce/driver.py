"""Running an experiment: a sweep for each method, then the figures from whatever they saved."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, cast

from steadyhand.cores import usable_cores
from steadyhand.errors import InputError
from steadyhand.experiments.reproduce.experiments import Experiment, Method, experiment_named
from steadyhand.experiments.reproduce.findings import Findings, Result, Run, Runs, publish
from steadyhand.runs.config import MAX_STEPS, require_count
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.sweep.driver import run_all, sweep
from steadyhand.runs.sweep.plan import MAX_RUNS, RESULT, checked_grid, trials
from steadyhand.runs.sweep.worker import Attempt


def reproduce(
    experiment: str,
    out: str | Path,
    *,
    quick: bool = False,
    seeds: int | None = None,
    extend_to: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> list[Result]:
    """Run "robustness", "peg-maze" or "peg-push", and return the rows of `results.csv`.

    The same call continues after any interruption, and `seeds` may grow. With `extend_to`, the runs
    of peg-push that are unsolved once the figures are published go on to that many steps.
    """
    plan, out = experiment_named(experiment, quick), Path(out)
    counts = ("seeds", seeds, MAX_RUNS), ("workers", workers, MAX_RUNS)
    for label, value, most in (*counts, ("extend_to", extend_to, MAX_STEPS)):
        if value is not None:
            require_count(label, value, 1, most)
    if extend_to and experiment != "peg-push":
        raise InputError(f"only peg-push can be extended: {experiment}'s runs have fixed lengths")
    if RunFolder(out).started and "experiment" not in RunFolder(out).config():
        raise InputError(f"{out} holds a run or a sweep, not an experiment: choose another --out")

    def finish(method: Method, count: int) -> list[Run]:
        if progress:
            print(method.label, file=sys.stderr)
        return _swept(plan, method, out / method.folder, count, workers, progress)

    with RunFolder.open(out, {"experiment": experiment, "quick": quick}, resume=True):
        begun = max(len(list(out.glob(f"{each.folder}/runs/*/seed-*"))) for each in plan.methods)
        count = max(seeds or begun or plan.seeds, begun)
        runs = {method.label: finish(method, count) for method in plan.methods}
        records = _publish(experiment, plan, quick, out, runs)
        for method in plan.methods if extend_to else ():
            longer = method._replace(settings=method.settings | {"steps": extend_to or 0})
            if _extend(plan, longer, out / method.folder, runs[method.label], workers, progress):
                runs[method.label] = finish(method, count)
                records = _publish(experiment, plan, quick, out, runs)
    return records


def _swept(
    plan: Experiment, method: Method, root: Path, seeds: int, workers: int | None, progress: bool
) -> list[Run]:
    options: dict[str, Any] = {"seeds": seeds, "episodes": plan.episodes, "workers": workers}
    summary = sweep(
        plan.task, root, settings=method.settings, resume=True, progress=progress, **options
    )
    for run in summary["failed"]:  # a figure without every seed would mislead
        raise _failure(f"{method.label}, seed {run['seed']}", run["error"])
    return [Run.read(run["seed"], root / run["folder"]) for run in summary["methods"][0]["runs"]]


def _extend(
    plan: Experiment,
    method: Method,
    root: Path,
    runs: list[Run],
    workers: int | None,
    progress: bool,
) -> bool:
    """Train the unsolved runs on from their checkpoints. False if there are none."""
    every = trials(plan.task, checked_grid(method.settings), len(runs), plan.episodes)
    unsolved = [
        trial
        for trial, last in zip(every, (run.metrics[-1] for run in runs), strict=True)
        if not last["done"] and last["steps"] < int(method.settings["steps"])
    ]
    for trial in unsolved:
        (root / trial.folder / RESULT).unlink()  # it is of the shorter run
    for folder, ending in run_all(
        root, unsolved, Attempt, workers or usable_cores(), progress
    ).items():
        raise _failure(str(root / folder), ending.error)
    return bool(unsolved)


def _failure(run: str, error: str) -> InputError:
    return InputError(f"a run failed, and the same command tries it again ({run}): {error}")


def _publish(name: str, plan: Experiment, quick: bool, out: Path, runs: Runs) -> list[Result]:
    findings = _findings(name, plan, runs)
    preface = (
        f"{len(runs)} methods on {plan.task}, each with {len(next(iter(runs.values())))} seed(s) "
        f"and the same {plan.episodes:,} episodes of each evaluation. All of it is simulation: "
        "evidence, not proof. The paper's task parameters are not published, so its figures are "
        "context only. An empty cell diverged, or was never reached."
    )
    if quick:
        preface = f"This is the quick version: its runs are too short to compare. {preface}"
    publish(out, f"steadyhand: {name}{', quick' * quick}", preface, findings)
    return cast(list[Result], findings.tables["results"])


def _findings(name: str, plan: Experiment, runs: Runs) -> Findings:
    if name == "robustness":
        from steadyhand.experiments.reproduce.robustness import robustness_findings

        return robustness_findings(runs, plan.episodes)
    from steadyhand.experiments.reproduce.arm import maze_findings, push_findings

    return maze_findings(runs, plan.episodes) if name == "peg-maze" else push_findings(runs)
