"""The verbs. Each imports what it needs when it is called, so that the cheap ones stay cheap."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadyhand.runs.config import (
    BASELINES,
    MAX_EPISODES,
    MAX_SEED,
    SETTINGS,
    loop_config,
    require_count,
    require_settings,
)
from steadyhand.simulation.registry import ARM_TASKS, loop_task

if TYPE_CHECKING:
    from steadyhand.certificate.statement import Certificate
    from steadyhand.plants.plant import Plant
    from steadyhand.simulation.simulator import Sample


def certify(plant: str | Path | Plant) -> Certificate:
    """Design and prove without training; a plant with a `pi` has that controller judged.

    Raises `Refusal`, which says why there is no proof and what would pass.
    """
    from steadyhand.certificate.checker import verify
    from steadyhand.certificate.statement import Certificate, ProvedCase
    from steadyhand.design.analysis.worst_case import with_worst_case
    from steadyhand.design.refusal import design_or_explain

    task = loop_task(plant)
    if task.plant.pi is None:
        _use_jax()
    found = design_or_explain(task, grow=task.plant.pi is None)
    claims = verify(task.plant, found.law, found.proof)
    return with_worst_case(Certificate(found.law, (ProvedCase(task.plant, found.proof, claims),)))


def train(
    task: str | Path | Plant,
    out: str | Path,
    *,
    seed: int | None = None,
    algorithm: str | None = None,
    steps: int | None = None,
    resume: bool = False,
    progress: bool = True,
    **options: Any,
) -> Path:
    """Train on a built-in task, a plant file or a plant, and save the run in the new folder `out`.

    A setting that is left out has its default, or on `resume` the value that the run began with.
    A loop takes the option `residual=False`; the arm's options are in `docs/arm.md`.
    """
    from steadyhand.runs.folder import RunFolder

    out, given = Path(out), {"seed": seed, "algorithm": algorithm, "steps": steps, **options}
    given = {key: value for key, value in given.items() if value is not None}
    if is_arm(task):
        from steadyhand.arm.training.training import train_arm

        _use_jax()
        train_arm(str(task), out, resume=resume, progress=progress, **given)
        return out
    given = RunFolder(out).begun(resume, SETTINGS) | given
    require_settings(given)
    resolved = loop_task(task)
    config = loop_config(resolved.plant, given)
    _use_jax()
    if config.algorithm in BASELINES:
        from steadyhand.experiments.peg_touch.baselines import train_baseline

        train_baseline(resolved, out, config, resume, progress)
        return out
    from steadyhand.runs.training import train_loop

    train_loop(resolved, out, config, resume, progress)
    return out


def evaluate(
    folder: str | Path, *, shifted: bool = False, episodes: int | None = None, seed: int = 0
) -> dict[str, Any]:
    """Simulate a run's controller. The result is plain data: see `docs/reference.md`."""
    from steadyhand.controller.storage import read_controller

    require_count("seed", seed, 0, MAX_SEED)
    if episodes is not None:
        require_count("episodes", episodes, 1, MAX_EPISODES)
    if read_controller(folder).kind == "arm":
        from steadyhand.arm.training.evaluation import evaluate_arm

        return evaluate_arm(Path(folder), shifted=shifted, episodes=episodes, seed=seed)
    from steadyhand.runs.evaluation import evaluate_loop

    _use_jax()
    return evaluate_loop(Path(folder), shifted, episodes, seed)


def replay(folder: str | Path, episode: int, *, shifted: bool = False, seed: int = 0) -> Sample:
    """One episode of a loop's evaluation, by its index: output, reference, command and error."""
    from steadyhand.runs.evaluation import contenders, trajectories

    require_count("episode", episode, 0, MAX_EPISODES)
    require_count("seed", seed, 0, MAX_SEED)
    _use_jax()
    task, laws = contenders(Path(folder))
    run = trajectories(task, laws["controller"], episode, 1, seed, shifted)
    return type(run)(*(signal[:, 0] for signal in run))


def is_arm(task: object) -> bool:
    return task in ARM_TASKS or (isinstance(task, str | Path) and str(task).endswith(".xml"))


def _use_jax() -> None:
    from steadyhand.runs.compilation import remember_compilations

    remember_compilations()
