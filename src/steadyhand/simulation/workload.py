"""How many episodes each job simulates."""

from typing import NamedTuple

from steadyhand.plants.plant import Plant


class Workload(NamedTuple):
    batch: int  # simulated at once, and held out to choose a checkpoint
    report: int
    evaluation: int
    # Of a large plant's blocks, which share one network: an episode teaches it many times over.
    shared_network: bool


def workload(plant: Plant) -> Workload:
    states, inputs, _ = plant.model.shape
    if states > 24 or inputs > 12:
        return Workload(batch=16, report=16, evaluation=64, shared_network=True)
    return Workload(batch=256, report=512, evaluation=8000, shared_network=False)
