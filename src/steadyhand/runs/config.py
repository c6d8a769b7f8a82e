"""The settings of a training run. This imports no JAX, so that bad ones are refused at once."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from steadyhand.catalogue import BASELINES
from steadyhand.errors import InputError
from steadyhand.learning.settings import DEFAULT_STEPS

if TYPE_CHECKING:
    from steadyhand.plants.plant import Plant

ALGORITHMS = (*DEFAULT_STEPS, *BASELINES)
SETTINGS = ("seed", "algorithm", "steps", "residual", "instructions")
MAX_STEPS = 2_000_000_000
MAX_EPISODES = 1_000_000
MAX_SEED = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    task: str
    plant_checksum: str  # a run resumes only on the plant that it was begun with
    seed: int = 0
    algorithm: str = "gradient"
    steps: int | None = None  # None: the algorithm's budget, for this plant's horizon
    residual: bool = True
    instructions: int | None = None  # that a step may take, in float32 on a Cortex-M4F

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, str) or self.algorithm not in ALGORITHMS:
            raise InputError(
                f"algorithm must be one of {', '.join(ALGORITHMS)}, not {self.algorithm!r}"
            )
        require_count("seed", self.seed, 0, MAX_SEED)
        if self.steps is not None:
            require_count("steps", self.steps, 1, MAX_STEPS)
        if not isinstance(self.residual, bool):
            raise InputError(f"residual must be true or false, not {self.residual!r}")
        if self.instructions is not None:
            require_count("instructions", self.instructions, 1, MAX_STEPS)
            if self.algorithm in BASELINES:
                raise InputError(
                    f"{self.algorithm} has networks of its own size: it takes no budget"
                )
        if self.algorithm in BASELINES and not self.residual:
            raise InputError(f"{self.algorithm} has no fading residual to turn off")


def loop_config(plant: Plant, settings: Mapping[str, Any]) -> TrainConfig:
    from steadyhand.simulation.sparse import require_trainable  # SciPy is slow to import
    from steadyhand.simulation.task import Task

    require_trainable(Task(plant).sparse)
    described = msgspec.msgpack.encode(plant, enc_hook=lambda array: array.tobytes())
    return TrainConfig(plant.name, hashlib.sha256(described).hexdigest()[:16], **settings)


def require_settings(settings: Mapping[str, Any]) -> None:
    """Refuse an unknown setting of a loop's training, or a bad value, without starting it."""
    for key in settings.keys() - set(SETTINGS):
        raise InputError(f"{key} is not a setting of a loop: they are {', '.join(SETTINGS)}")
    TrainConfig("", "", **settings)


def require_count(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
