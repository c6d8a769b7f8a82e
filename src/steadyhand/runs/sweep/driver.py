"""Running a sweep. The folder is its only memory, so it resumes after any interruption."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tqdm import tqdm

from steadyhand import documents
from steadyhand.catalogue import ARM_CONFIG, ARM_TASKS, LOOP_TASKS
from steadyhand.cores import usable_cores
from steadyhand.errors import InputError
from steadyhand.runs.comparing import same_plant
from steadyhand.runs.config import MAX_EPISODES, require_count, require_settings
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.sweep import cluster
from steadyhand.runs.sweep.plan import MAX_RUNS, PLANT, RESULT, Trial, Value, checked_grid, trials
from steadyhand.runs.sweep.report import write_report
from steadyhand.runs.sweep.summary import Summary, summarise
from steadyhand.runs.sweep.worker import Attempt, Ending
from steadyhand.simulation.registry import loop_task
from steadyhand.simulation.task import Task

if TYPE_CHECKING:
    from steadyhand.plants.plant import Plant

DEFAULT_SEEDS = 5
ATTEMPTS = 4  # of a run whose process or node is lost
Start = Callable[[Path, Trial], Attempt | cluster.RemoteAttempt]


def sweep(
    task: str | Path | Plant,
    out: str | Path,
    *,
    seeds: int | None = None,
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    episodes: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Summary:
    """Train and evaluate every combination of `settings` with seeds 0 to `seeds` - 1.

    `settings` maps an option of `train` to a value or a list of them. On `resume`, what is left
    out is as the sweep began, and `seeds` may grow. Returns what `summary.json` holds; a run that
    failed is listed there under "failed", and does not stop the others.
    """
    out = Path(out)
    begun = RunFolder(out).config() if resume and RunFolder(out).started else {}
    if begun and "sweep_of" not in begun:
        raise InputError(f"{out} holds a single run, not a sweep: choose another --out")
    grid = checked_grid(settings or begun.get("settings", {}))
    episodes = begun.get("episodes") if episodes is None else episodes
    counts = ("seeds", seeds, MAX_RUNS), ("workers", workers, MAX_RUNS)
    for label, value, most in (*counts, ("episodes", episodes, MAX_EPISODES)):
        if value is not None:
            require_count(label, value, 1, most)
    name, plant = _resolve(task)
    so_far = len(list(out.glob("runs/0-*/seed-*"))) if begun else 0
    plan = trials(name, grid, max(seeds or so_far or DEFAULT_SEEDS, so_far), episodes)
    for trial in plan:
        if name is None or name in LOOP_TASKS:
            require_settings(trial.settings)
        else:
            resolve_name(ARM_CONFIG)(name, trial.settings)
    title = plant.name if plant else name
    config: dict[str, object] = {"sweep_of": title, "settings": grid, "episodes": episodes}
    place = cluster.connected(ray) if ray else contextlib.nullcontext(usable_cores())
    with place as cores, RunFolder.open(out, config, resume):
        if plant is not None:
            _keep_plant(out, plant)
        for trial in plan:
            (out / trial.folder).mkdir(parents=True, exist_ok=True)
        start: Start = cluster.RemoteAttempt if ray else Attempt
        errors = run_all(out, plan, start, workers or max(cores, 1), progress)
        summary = summarise(out, str(title), plan, errors)
        write_report(out, summary)
    return summary


def run_all(
    out: Path, plan: list[Trial], start: Start, workers: int, progress: bool
) -> dict[str, Ending]:
    """How each run that failed ended, by its folder."""
    stopping = threading.Event()

    def see_through(trial: Trial) -> Ending:
        last = Ending("interrupted")
        for _ in range(ATTEMPTS):
            with contextlib.closing(start(out, trial)) as attempt:
                while (ending := attempt.poll()) is None:
                    if stopping.is_set():
                        return last
            last = ending
            if not ending.lost or stopping.is_set():
                break
        return last

    waiting = [trial for trial in plan if not (out / trial.folder / RESULT).exists()]
    bar = tqdm(total=len(plan), initial=len(plan) - len(waiting), unit="run", disable=not progress)
    pool, errors = ThreadPoolExecutor(workers), {}
    try:
        running = {pool.submit(see_through, trial): trial.folder for trial in waiting}
        for future in as_completed(running):
            if future.result().error:
                errors[running[future]] = future.result()
                bar.set_postfix(failed=len(errors))
            bar.update()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        bar.close()
    return errors


def _resolve(task: str | Path | Plant) -> tuple[str | None, Plant | None]:
    """What to call the task in `train`, or else the plant, of which the sweep keeps a copy."""
    if isinstance(task, str) and task in (*LOOP_TASKS, *ARM_TASKS):
        return task, None
    if isinstance(task, str | Path) and Path(task).suffix == ".xml" and Path(task).is_file():
        return str(Path(task).resolve()), None
    given = loop_task(task)
    if type(given) is not Task:
        raise InputError("a sweep's processes cannot be given a task of your own class: use train")
    return None, given.plant


def _keep_plant(out: Path, plant: Plant) -> None:
    document = out / f"{PLANT}.json"
    if not document.exists():
        documents.write(out, PLANT, plant)
    elif not same_plant(plant, documents.read(out, PLANT, type(plant)), document):
        raise InputError(f"{out} was begun with another plant: restore it, or choose another --out")
