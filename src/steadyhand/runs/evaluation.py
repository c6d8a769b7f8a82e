"""A trained loop beside its core, on episodes that are the same for every controller."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import betaincinv

from steadyhand.controller.build import sparse
from steadyhand.controller.law import Law
from steadyhand.controller.storage import read_controller
from steadyhand.learning.precision import single_precision
from steadyhand.plants.plant import ranges
from steadyhand.progress import slow
from steadyhand.runs import saved
from steadyhand.runs.comparing import same
from steadyhand.runs.figures import Figures, KindFigures, LoopEvaluation
from steadyhand.runs.outcome import Outcome
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import LOAD_CHANGE, SET_POINTS, STEPS
from steadyhand.simulation.scoring import Ratios, Scorer, Scores
from steadyhand.simulation.simulator import Sample, Simulator, simulate
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

EVALUATION_STREAM = 6
MOST_FAILURES = 0.01  # the share of its own episodes that a trained controller may fail


def contenders(folder: Path) -> tuple[Task, dict[str, Law]]:
    """The run's task, its controller, and the baselines."""
    if not (folder / saved.PI_FOLDER).exists():
        trained = saved.restore(folder)
        return trained.task, {"controller": trained.law}
    if not _proved(folder):
        start, law = saved.restore_pi(folder), read_controller(folder).law
        return start.task, {"controller": law, "pi": start.law._replace(residual=None)}
    trained, start = saved.restore(folder), saved.restore(folder / saved.PI_FOLDER)
    saved.require_own_pi(folder, *((each.task.plant, each.proof) for each in (start, trained)))
    return trained.task, beside_pi(trained.law, start.law)


def beside_pi(trained: Law, start: Law) -> dict[str, Law]:
    """Only format 1 learned a static feed-forward: elsewhere the last two are one law."""
    pi = start._replace(residual=None)
    forward = pi if same(pi.linear, trained.linear) else pi._replace(linear=trained.linear)
    return {"controller": trained, "pi": pi, "pi_with_feedforward": forward}


@single_precision()
def scores_of(
    task: Task, laws: dict[str, Law], kind: str, shifted: bool, episodes: int, seed: int
) -> dict[str, Scores]:
    laws = _sparse(laws)
    score = Scorer(task, next(iter(laws.values())))
    distinct = {id(law): law for law in laws.values()}

    @single_precision()
    def run(draws: Draws) -> list[Scores]:
        drawn = jax.device_put(task.episodes(draws, kind, shifted))
        found = {key: score(law, drawn, kind) for key, law in distinct.items()}
        return [found[id(law)] for law in laws.values()]

    first, *others = _batches(task, episodes, seed, kind)
    done = [run(first)]  # alone, so that it is compiled once
    with ThreadPoolExecutor(2) as pool:  # XLA keeps a batch this small on one core
        try:
            done += [
                job.result() for job in slow([pool.submit(run, d) for d in others], "evaluating")
            ]
        finally:
            pool.shutdown(cancel_futures=True)
    return {
        name: Scores(*(np.concatenate(column)[:episodes] for column in zip(*batches, strict=True)))
        for name, batches in zip(laws, zip(*done, strict=True), strict=True)
    }


def evaluate_loop(folder: Path, shifted: bool, episodes: int | None, seed: int) -> Any:
    task, laws = contenders(folder)
    result = compare(task, laws, shifted, episodes or workload(task).evaluation, seed)
    if not _proved(folder):
        result["uncertified_episodes"] = list(range(result["episodes"]))
    return result


def outcome(
    task: Task, laws: dict[str, Law], reported: LoopEvaluation, whole_budget: bool
) -> Outcome:
    """From the report's episodes. If they leave a doubt, from all that `evaluate` runs."""
    result, laws = reported, {name: laws[name] for name in ("controller", "pi")}
    if whole_budget and result["failure_rate_at_most"] > MOST_FAILURES:
        result = compare(task, laws, False, workload(task).evaluation, 0)
    failed, pi, count = result["failures"], result["pi"], result["episodes"]
    cost, pi_cost = ("infinite" if x is None else f"{x:.4g}" for x in (result["cost"], pi["cost"]))
    summary = (
        f"In {count:,} simulated episodes the mean cost is {cost}, and the core's {pi_cost} "
        f"({result['units']['cost']}). The controller fails {failed:,} of them, and the core "
        f"{pi['failures']:,}."
    )
    ratios = [kind["ratio"] or np.inf for kind in reported["kinds"].values()]
    summary += f" By kind of scenario it costs {min(ratios):.2f} to {max(ratios):.2f} of the core."
    if not whole_budget or failed <= MOST_FAILURES * count:
        return Outcome(summary)
    return Outcome(
        summary,
        f"the controller fails {failed:,} of its {count:,} evaluation episodes, which is more than "
        f"{MOST_FAILURES:.0%}: their weighted error is still above {task.failure_error:g} near "
        "the end. The report shows its responses",
    )


def compare(
    task: Task, laws: dict[str, Law], shifted: bool, episodes: int, seed: int
) -> LoopEvaluation:
    """The controller's figures stand at the top level, and each baseline's under its name."""
    laws = _sparse(laws)
    steps, sizes = scores_of(task, laws, SET_POINTS, shifted, episodes, seed), workload(task)
    each = min(episodes, sizes.each * max(episodes // (8 * sizes.batch), 1))
    kinds = {kind: scores_of(task, laws, kind, shifted, each, seed) for kind in task.kinds[1:]}
    kinds, load = {SET_POINTS: steps} | kinds, kinds[LOAD_CHANGE]
    figures = {name: _figures(task, steps[name], load[name]) for name in laws}
    plant, whole = task.plant, ranges(task.plant.factors)
    drawn = (task.factors(draws, shifted) for draws in _batches(task, episodes, seed))
    outside = np.concatenate([((f < whole.low) | (f > whole.high)).any(axis=1) for f in drawn])
    units = {
        "cost": f"weighted error × {plant.time_unit}",  # noqa: RUF001
        "time_uncovered": plant.time_unit,
        **{signal.name: signal.unit for signal in (*plant.measurements, *plant.inputs)},
    }
    result: LoopEvaluation = {
        "task": plant.name,
        "range": "shifted" if shifted else "training",
        "episodes": episodes,
        "seed": seed,
        **figures["controller"],
        "uncertified_episodes": np.flatnonzero(outside[:episodes]).tolist(),
        "units": units,
    }
    for name in ("pi", "pi_with_feedforward"):
        if name in figures:
            result[name] = figures[name]
    if "pi" in laws:
        result["kinds"] = {k: _kind(k, both["controller"], both["pi"]) for k, both in kinds.items()}
    return result


@single_precision()
def trajectories(
    task: Task, law: Law, first: int, count: int, seed: int, shifted: bool, kind: str = SET_POINTS
) -> Sample:
    episodes = task.episodes(Draws(seed, EVALUATION_STREAM, first, count), kind, shifted)
    return jax.tree.map(
        np.asarray, simulate(Simulator.of(task), sparse(law), episodes, task.length(kind))
    )


def _sparse(laws: dict[str, Law]) -> dict[str, Law]:
    """A law that has two names is still one object."""
    made = {key: sparse(law) for key, law in {id(law): law for law in laws.values()}.items()}
    return {name: made[id(law)] for name, law in laws.items()}


def _proved(folder: Path) -> bool:
    """An uncertified controller has no plant or task of its own, and is judged on its core's."""
    return "task" in read_controller(folder).settings


def _batches(task: Task, episodes: int, seed: int, kind: str = SET_POINTS) -> Iterator[Draws]:
    size = workload(task).batch if kind == SET_POINTS else workload(task).each
    return (Draws(seed, EVALUATION_STREAM, first, size) for first in range(0, episodes, size))


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None  # None: an episode diverged


@np.errstate(all="ignore")
def _kind(kind: str, mine: Scores, core: Scores) -> KindFigures:
    ratios = Ratios.of(mine, core)
    own, theirs = (number(x.overshoot.mean()) if kind in STEPS else None for x in (mine, core))
    return {
        "episodes": len(mine.cost),
        "cost": number(mine.mean_cost),
        "core_cost": number(core.mean_cost),
        "ratio": number(ratios.cost.mean()),
        "worst_ratio": number(ratios.cost.max()),
        "travel_ratio": number(ratios.travel.mean()),
        "overshoot": own,
        "core_overshoot": theirs,
    }


def _figures(task: Task, scores: Scores, load: Scores) -> Figures:
    def named(signals: Any, values: np.ndarray) -> dict[str, float | None]:
        return {signal.name: number(value) for signal, value in zip(signals, values, strict=True)}

    plant, count, failed = task.plant, len(scores.cost), int(scores.failed(task).sum())
    with np.errstate(all="ignore"):
        cost = scores.cost.astype(float)
        margin = 1.96 * cost.std() / np.sqrt(count - 1)
        return {
            "cost": number(cost.mean()),
            "cost_interval": [number(cost.mean() - margin), number(cost.mean() + margin)],
            "worst_cost": number(cost.max()),
            "worst_episode": int(cost.argmax()),
            "failures": failed,
            # Clopper and Pearson's one-sided 95% bound.
            "failure_rate_at_most": float(betaincinv(failed + 1, count - failed, 0.95))
            if failed < count
            else 1.0,
            "final_error": number(scores.final_error.mean(dtype=float)),
            "load_cost": number(load.mean_cost),
            "peak": named(plant.measurements, scores.peak.max(axis=0)),
            "command_travel": named(plant.inputs, scores.command_travel.mean(axis=0, dtype=float)),
            "time_uncovered": number(scores.outside.mean(dtype=float) * plant.dt),
        }
