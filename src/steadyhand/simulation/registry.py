"""The built-in tasks by name. Importing this is cheap: each task is loaded when it is asked for."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

from steadyhand.errors import InputError

if TYPE_CHECKING:
    from steadyhand.plants.plant import Plant
    from steadyhand.simulation.task import Task

PEG_TOUCH = "peg-touch"
ARM_TASKS = ("peg-maze", "peg-push")


def loop_task(given: str | Path | Plant | Task) -> Task:
    """The task of a name, a plant file or a plant."""
    from steadyhand.plants.linear import read_plant
    from steadyhand.plants.plant import Plant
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
    if given == PEG_TOUCH:
        from steadyhand.experiments.peg_touch.task import peg_touch

        return peg_touch()
    if given in ARM_TASKS:
        raise InputError(f"{given} is certified as it is trained: use steadyhand train {given}")
    if not Path(given).exists():
        names = [PEG_TOUCH, *ARM_TASKS]
        near = difflib.get_close_matches(str(given), names, n=1)
        hint = f"did you mean {near[0]}?" if near else f"the tasks are {', '.join(names)}"
        raise InputError(f"there is no file or task {str(given)!r}: {hint}")
    return Task(read_plant(given))
