"""How many episodes each job simulates."""

from typing import NamedTuple

from steadyhand.plants.models import is_large
from steadyhand.simulation.task import Task


class Workload(NamedTuple):
    batch: int  # simulated at once
    each: int  # of each kind of scenario: held out, and in a report
    pool: int  # that training draws from
    report: int
    evaluation: int
    # Of a large plant's blocks, which share one network: an episode teaches it many times over.
    shared_network: bool


def workload(task: Task) -> Workload:
    if is_large(task.plant.model):
        return Workload(batch=16, each=16, pool=384, report=16, evaluation=64, shared_network=True)
    each = 256 if task.horizon <= 600 else 64 if task.horizon <= 6000 else 32
    return Workload(256, each, pool=3072, report=512, evaluation=8000, shared_network=False)
