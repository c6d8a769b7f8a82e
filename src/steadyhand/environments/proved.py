"""The checked controller that a wrapper runs: where it comes from, and how it is saved again."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.storage import checked, publish
from steadyhand.controller.law import Law
from steadyhand.controller.residual import Residual
from steadyhand.controller.storage import SavedController, pack
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.plant import Plant
from steadyhand.simulation.registry import loop_task


class Proved(NamedTuple):
    controller: SavedController
    case: ProvedCase


def proved(source: str | Path | Plant, residual: bool, gentle: bool | None) -> Proved:
    """From a run's folder, or designed now for a plant, a plant file or a task's name."""
    if isinstance(source, Plant):
        return _designed_once(source, gentle)
    if isinstance(source, str | Path) and Path(source).is_dir():
        if gentle:
            raise InputError("a run has its core already: for gentle=True, give the plant instead")
        found = _read(Path(source))
        # A run that dropped its learned part is its first core, which was saved with room for one.
        if residual and found.controller.law.residual is None:
            from steadyhand.runs.saved import PI_FOLDER

            if (start := Path(source) / PI_FOLDER).is_dir():
                return _read(start)
        return found
    return _designed(source, gentle)


def save(folder: Path, loop: Proved, law: Law) -> None:
    """The checker runs again, on the law as it is saved."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder: choose another")
    folder.mkdir(parents=True, exist_ok=True)
    publish(folder, replace(loop.controller, arrays=pack(law)), [loop.case[:2]])


def with_network(law: Law, layers: Sequence[tuple[Any, Any]], features: int) -> Law:
    """The law whose residual is these (weight, bias) layers, with a tanh after each."""
    if law.residual is None:
        raise InputError("only a residual's network can be saved in the controller")
    weights = tuple(np.array(weight, float) for weight, _ in layers)
    biases = tuple(np.array(bias, float).reshape(1, -1) for _, bias in layers)
    inputs = len(law.frame.command_point)
    sizes = [features, *(bias.size for bias in biases)]
    shapes = [weight.shape for weight in weights]
    if not layers or sizes[-1] != inputs or shapes != list(pairwise(sizes)):
        raise InputError(
            f"the layers must lead from the {features} features to {inputs} outputs, and each "
            f"weight be (inputs, outputs), the transpose of PyTorch's; they are {shapes}"
        )
    gather, scatter = np.arange(features)[None], np.arange(inputs)
    network = law.residual._replace(gather=gather, scatter=scatter, weights=weights, biases=biases)
    if isinstance(network, Residual):  # it must act just as it did outside
        network = network._replace(direct=None, explained=None)
    return law._replace(residual=network)


def _read(folder: Path) -> Proved:
    controller, certificate = checked(folder)
    if controller.kind != "loop" or len(certificate.cases) != 1:
        raise InputError(f"{folder} does not hold the controller of one loop")
    return Proved(controller, certificate.cases[0])


def _designed(source: str | Path | Plant, gentle: bool | None) -> Proved:
    from steadyhand.design.gentle import calls_for_gentle, gentle_design
    from steadyhand.design.learned_part import with_learned_part
    from steadyhand.design.refusal import design_or_explain
    from steadyhand.runs import saved

    task, core = loop_task(source), None
    if gentle:
        core = gentle_design(task)
    elif gentle is None and calls_for_gentle(task.plant):
        with contextlib.suppress(NotCertified):
            core = gentle_design(task)
    # Only the linear core runs here, so the proof needs no box, which leaves a region more room.
    found = with_learned_part(core or design_or_explain(task, grow=False), residual=True)
    with tempfile.TemporaryDirectory() as folder:
        saved.save(Path(folder), found, found.law)
        return _read(Path(folder))


_designed_once = functools.lru_cache(maxsize=8)(_designed)  # for the copies in a vector environment
