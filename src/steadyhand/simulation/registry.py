"""A loop's task from what the user gave. Importing this is cheap."""

from __future__ import annotations

import difflib
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from steadyhand.catalogue import ARM_TASKS, LOOP_TASKS
from steadyhand.errors import InputError

if TYPE_CHECKING:
    from steadyhand.plants.plant import Plant
    from steadyhand.simulation.task import Task


def loop_task(given: str | Path | Plant | Task) -> Task:
    """The task of a name, a plant file or a plant."""
    from steadyhand.plants.plant import Plant
    from steadyhand.plants.plant_file import read_plant
    from steadyhand.simulation.task import Task

    if isinstance(given, Task):
        return given
    if isinstance(given, Plant):
        return Task(given)
    if not isinstance(given, str | Path):
        raise InputError(
            f"expected a task's name, a plant file or a Plant, not {type(given).__name__}; "
            "steadyhand.from_control converts a python-control system"
        )
    if isinstance(given, str) and given in LOOP_TASKS:
        return resolve_name(LOOP_TASKS[given])()
    if given in ARM_TASKS:
        raise InputError(f"{given} is certified as it is trained: use steadyhand train {given}")
    if not Path(given).exists():
        names = [*LOOP_TASKS, *ARM_TASKS]
        near = difflib.get_close_matches(str(given), names, n=1)
        hint = f"did you mean {near[0]}?" if near else f"the tasks are {', '.join(names)}"
        raise InputError(f"there is no file or task {str(given)!r}: {hint}")
    return Task(read_plant(given))
