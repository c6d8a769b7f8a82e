"""A loop's controller and certificate in a folder, and the way back from there to its task."""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from steadyhand.catalogue import TASK_CLASSES
from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import sides
from steadyhand.certificate.storage import checked, publish
from steadyhand.controller.law import Law
from steadyhand.controller.storage import Monitor, SavedController, pack, read_controller
from steadyhand.design.result import Design, within_scope
from steadyhand.errors import InputError
from steadyhand.plants.intervals import around, meet, point
from steadyhand.runs.comparing import same
from steadyhand.simulation.task import Task

PI_FOLDER = "pi"  # the certified core from which training starts: a controller in its own right


def save(folder: Path, design: Design, law: Law) -> None:
    publish(folder, controller_of(design, law), [(design.task.plant, design.proof)])


def controller_of(design: Design, law: Law) -> SavedController:
    task, plant, scope = design.task, design.task.plant, design.proof.scope
    seen, wanted = task.measurement_range, scope.references(plant)
    if scope.has_region and (extent := verify(plant, law, design.proof).region):
        seen = meet(seen, point(plant.y_point) + sides(extent.measurement))
    wanted = wanted + around(1e-12 * wanted.magnitude)
    return SavedController(
        plant.name,
        plant.dt,
        plant.time_unit,
        plant.inputs,
        plant.measurements,
        pack(law),
        Monitor(seen.low, seen.high, wanted.low, wanted.high),
        settings={
            "task": _name_of(type(task)),
            "segment": task.segment,
            "response": task.response,
            "design": design.description,
        }
        | ({} if task.located is None else {"located": task.located.tolist()}),
        disturbances=plant.measured_signals,
    )


def save_pi(run: Path, design: Design) -> None:
    partial = run / f"{PI_FOLDER}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    save(partial, design, design.law)
    partial.rename(run / PI_FOLDER)


def restore(folder: Path, task: Task | None = None) -> Design:
    """The folder's controller with its task and proof, checked.

    A task of the user's own class is code, which is never saved: it must be given again.
    """
    controller, certificate = checked(folder)
    plant, proof, _ = certificate.cases[0]
    settings = controller.settings
    if "response" not in settings and isinstance(settings.get("segment"), int):  # format 1
        settings = settings | {"response": settings["segment"] / 12}
    match settings:
        case {"task": str(name), "segment": int(segment), "response": float(response)} if (
            0 < response < segment
        ):
            task = task or resolve_name(TASK_CLASSES.get(name, TASK_CLASSES["Task"]))(plant)
            if name not in (_name_of(type(task)), type(task).__name__):  # format 1 has the latter
                raise InputError(
                    f"{folder} was trained on a task of the class {name}, which is code and is not "
                    "saved, so no other task stands in for it. Its figures are in the run's "
                    "report.html, and train with that task resumes it"
                )
            task = dataclasses.replace(task, plant=plant, segment=segment, response=response)
            task = within_scope(task, certificate.law, proof.scope)
            if "located" in settings:
                task = dataclasses.replace(task, located=np.array(settings["located"], float))
            return Design(
                task, certificate.law, proof, controller.settings.get("design", {"structure": "PI"})
            )
    raise InputError(f"{folder} does not hold the controller of a trained loop")


def restore_pi(run: Path) -> Design:
    """The core at which a finished run began."""
    both = read_controller(run), read_controller(run / PI_FOLDER)
    require_own_pi(run, *((c.name, c.dt, c.inputs, c.measurements) for c in both))
    return restore(run / PI_FOLDER)


def require_own_pi(run: Path, its: object, runs: object) -> None:
    """Refuse a core's folder that differs from the run in something that the two must share."""

    if not same(its, runs):
        raise InputError(f"{run / PI_FOLDER} is another run's core: put this run's own back")


def _name_of(kind: type[Task]) -> str:
    path = f"{kind.__module__}:{kind.__name__}"
    return kind.__name__ if path in TASK_CLASSES.values() else path
