"""A loop's controller and certificate in a folder, and the way back from there to its task."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np

from steadyhand.certificate.checker import verify
from steadyhand.certificate.storage import checked, publish
from steadyhand.controller.law import Law
from steadyhand.controller.storage import Monitor, SavedController, pack
from steadyhand.design.result import Design
from steadyhand.errors import InputError
from steadyhand.experiments.peg_touch.task import PegTouch
from steadyhand.simulation.task import Task

PI_FOLDER = "pi"  # the certified PI from which training starts: a controller in its own right
_TASKS = {kind.__name__: kind for kind in (Task, PegTouch)}


def save(folder: Path, design: Design, law: Law) -> None:
    task, plant, region = design.task, design.task.plant, design.proof.region
    seen, wanted = task.measurement_range, np.full(len(plant.tracked), np.inf)
    low, high = seen.low, seen.high
    if region is not None and (extent := verify(plant, law, design.proof).region):
        reach = extent.measurement
        low, high = np.maximum(low, plant.y_point - reach), np.minimum(high, plant.y_point + reach)
        wanted = region.reference * (1 + 1e-12)
    point = plant.y_point[plant.tracked]
    controller = SavedController(
        plant.name,
        plant.dt,
        plant.time_unit,
        plant.inputs,
        plant.measurements,
        pack(law),
        Monitor(low, high, point - wanted, point + wanted),
        settings={
            "task": type(task).__name__,
            "segment": task.segment,
            "transform": design.transform,
        },
    )
    publish(folder, controller, [(plant, design.proof)])


def save_pi(run: Path, design: Design) -> None:
    partial = run / f"{PI_FOLDER}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    save(partial, design, design.law)
    partial.rename(run / PI_FOLDER)


def restore(folder: Path) -> Design:
    """The folder's controller with its task and proof, checked."""
    controller, certificate = checked(folder)
    plant, proof, _ = certificate.cases[0]
    match controller.settings:
        case {"task": str(name), "segment": int(segment), "transform": str(transform)} if (
            segment > 0
        ):
            allowed = proof.region.reference if proof.region else np.inf
            task = _TASKS.get(name, Task)(plant, segment, allowed)
            return Design(task, certificate.law, proof, transform)
    raise InputError(f"{folder} does not hold the controller of a trained loop")
