"""A trained loop beside its PI, on episodes that are the same for every controller."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import betaincinv

from steadyhand.controller.law import Law
from steadyhand.controller.storage import read_controller
from steadyhand.design.analysis.blocks import is_large
from steadyhand.plants.plant import ranges
from steadyhand.progress import slow
from steadyhand.runs import saved
from steadyhand.simulation.scoring import Scores, score
from steadyhand.simulation.simulator import Sample, Simulator, simulate
from steadyhand.simulation.task import Draws, Kind, Task

EVALUATION_STREAM = 6
BATCH = 256


def contenders(folder: Path) -> tuple[Task, dict[str, Law]]:
    """The run's task, its controller, and the baselines."""
    start, controller = folder / saved.PI_FOLDER, read_controller(folder)
    if "baseline" in controller.settings:  # it has no certificate, so the task is its PI's
        plain = saved.restore(start)
        return plain.task, {"controller": controller.law, "pi": plain.law._replace(residual=None)}
    trained = saved.restore(folder)
    if not start.exists():
        return trained.task, {"controller": trained.law}
    return trained.task, beside_pi(trained.law, saved.restore(start).law)


def beside_pi(trained: Law, start: Law) -> dict[str, Law]:
    pi = start._replace(residual=None)
    return {
        "controller": trained,
        "pi": pi,
        "pi_with_feedforward": pi._replace(gains=trained.gains),
    }


def scores_of(
    task: Task, laws: dict[str, Law], kind: Kind, shifted: bool, episodes: int, seed: int
) -> dict[str, Scores]:
    simulator = Simulator.of(task)

    def run(draws: Draws) -> list[Scores]:
        drawn = jax.device_put(task.episodes(draws, kind, shifted))
        return [score(task, simulator, law, drawn, kind) for law in laws.values()]

    first, *others = _batches(task, episodes, seed)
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


def evaluate_loop(folder: Path, shifted: bool, episodes: int | None, seed: int) -> dict[str, Any]:
    task, laws = contenders(folder)
    result = compare(task, laws, shifted, episodes or (64 if is_large(task.plant) else 8000), seed)
    if "baseline" in read_controller(folder).settings:
        result["uncertified_episodes"] = list(range(result["episodes"]))
    return result


def compare(
    task: Task, laws: dict[str, Law], shifted: bool, episodes: int, seed: int
) -> dict[str, Any]:
    """The controller's figures stand at the top level, and each baseline's under its name."""
    steps = scores_of(task, laws, "steps", shifted, episodes, seed)
    load = scores_of(task, laws, "load", shifted, min(episodes, 1024), seed)
    figures = {name: _figures(task, steps[name], load[name]) for name in laws}
    plant, whole = task.plant, ranges(task.plant.factors)
    drawn = (task.factors(draws, shifted) for draws in _batches(task, episodes, seed))
    outside = np.concatenate([((f < whole.low) | (f > whole.high)).any(axis=1) for f in drawn])
    units = {
        "cost": f"weighted error × {plant.time_unit}",  # noqa: RUF001
        "time_uncovered": plant.time_unit,
        **{signal.name: signal.unit for signal in (*plant.measurements, *plant.inputs)},
    }
    return {
        "task": plant.name,
        "range": "shifted" if shifted else "training",
        "episodes": episodes,
        "seed": seed,
        **figures.pop("controller"),
        **figures,
        "uncertified_episodes": np.flatnonzero(outside[:episodes]).tolist(),
        "units": units,
    }


def trajectories(task: Task, law: Law, first: int, count: int, seed: int, shifted: bool) -> Sample:
    episodes = task.episodes(Draws(seed, EVALUATION_STREAM, first, count), "steps", shifted)
    return jax.tree.map(
        np.asarray, simulate(Simulator.of(task), law, episodes, task.length("steps"))
    )


def _batches(task: Task, episodes: int, seed: int) -> Iterator[Draws]:
    size = 16 if is_large(task.plant) else BATCH
    return (Draws(seed, EVALUATION_STREAM, first, size) for first in range(0, episodes, size))


def _figures(task: Task, scores: Scores, load: Scores) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return float(value) if np.isfinite(value) else None  # None: an episode diverged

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
            "load_cost": number(load.cost.mean(dtype=float)),
            "peak": named(plant.measurements, scores.peak.max(axis=0)),
            "command_travel": named(plant.inputs, scores.activity.mean(axis=0, dtype=float)),
            "time_uncovered": number(scores.outside.mean(dtype=float) * plant.dt),
        }
