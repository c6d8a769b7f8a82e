"""What a design hands on."""

import dataclasses

from steadyhand.certificate.proof import Proof
from steadyhand.controller.law import Law
from steadyhand.simulation.task import Task


@dataclasses.dataclass(frozen=True)
class Design:
    task: Task  # with the references that the proof allows
    law: Law
    proof: Proof
    description: dict[str, object]  # the structure and its gains, as plain data
