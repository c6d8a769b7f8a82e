"""What a design hands on."""

import dataclasses

import numpy as np

from steadyhand.certificate.proof import Proof
from steadyhand.certificate.scope import Scope
from steadyhand.controller.law import Law
from steadyhand.simulation.task import Task


@dataclasses.dataclass(frozen=True)
class Design:
    task: Task  # with the references that the proof allows
    law: Law
    proof: Proof
    description: dict[str, object]  # the structure and its gains, as plain data


def within_scope(task: Task, law: Law, scope: Scope) -> Task:
    """The task with the references that a proof allows, and saturation if it covers that."""
    saturates = not scope.has_region or np.min(scope.least_slopes(task.plant, law)) < 1
    radius = scope.reference_radius(task.plant)
    return dataclasses.replace(task, reference_radius=radius, saturates=bool(saturates))
