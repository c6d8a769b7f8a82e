"""The settings of an arm's training run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadyhand.arm.robot.settings import default_stiffness
from steadyhand.errors import InputError
from steadyhand.runs.config import MAX_SEED, MAX_STEPS, require_count

DEFAULT_STEPS = {"peg-maze": 500_000, "wipe": 100_000}
OTHER_STEPS = 1_500_000


@dataclasses.dataclass(frozen=True)
class ArmConfig:
    task: str  # a built-in task, or the path of an MJCF file
    seed: int = 0
    algorithm: str = "TD3/C-TD3"
    steps: int | None = None  # of the low level
    tip: str = "tip"
    arm: str | None = None  # an MJCF file, in place of the Panda
    stiffness: float | None = None  # N/m; 0 keeps the file's contacts
    speed: float | None = None  # m/s, allowed on six axes, in place of the task's
    force: float | None = None  # N, likewise
    stop_early: bool = True  # once every held-out episode succeeds
    validate_every: int = 50_000
    torque_share: float = 0.005  # of each joint's limit, for a low level that gives torques

    def __post_init__(self) -> None:
        if self.stiffness is None:
            object.__setattr__(self, "stiffness", default_stiffness(self.task))
        require_count("seed", self.seed, 0, MAX_SEED)
        require_count("validate_every", self.validate_every, 1, MAX_STEPS)
        if self.steps is not None:
            require_count("steps", self.steps, 1, MAX_STEPS)
        for name, kinds, wording in (
            ("algorithm", (str,), "a name"),
            ("tip", (str,), "a site's name"),
            ("arm", (str, type(None)), "a file's name"),
            ("stiffness", (int, float), "a number"),
            ("torque_share", (int, float), "a number"),
            ("stop_early", (bool,), "true or false"),
        ):
            if type(getattr(self, name)) not in kinds:
                raise InputError(f"{name} must be {wording}, not {getattr(self, name)!r}")
        if not 0 < self.torque_share <= 1:
            raise InputError(f"torque_share must be above 0 and at most 1, not {self.torque_share}")

    @property
    def budget(self) -> int:
        return self.steps or self.default_budget

    def next_validation(self, steps: int) -> int:
        return min((steps // self.validate_every + 1) * self.validate_every, self.budget)

    @property
    def default_budget(self) -> int:
        return DEFAULT_STEPS.get(self.task, OTHER_STEPS)


SETTINGS = tuple(field.name for field in dataclasses.fields(ArmConfig) if field.name != "task")


def arm_config(task: str, settings: Mapping[str, Any]) -> ArmConfig:
    for key in settings.keys() - set(SETTINGS):
        raise InputError(f"{key} is not a setting of an arm: they are {', '.join(SETTINGS)}")
    if isinstance(arm := settings.get("arm"), str | Path):
        settings = {**settings, "arm": str(Path(arm).resolve())}
    return ArmConfig(str(Path(task).resolve()) if task.endswith(".xml") else task, **settings)
