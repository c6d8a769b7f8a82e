"""What a search for a PI hands to the proof."""

from typing import NamedTuple

from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import ActiveCells
from steadyhand.design.synthesis.gains import Tuning
from steadyhand.simulation.task import Task


class Found(NamedTuple):
    task: Task
    tuning: Tuning
    law: Law
    active: ActiveCells
