"""The methods by name: the planner's algorithm, then the low level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from steadyhand.arm.control.levels import Levels, LowLevel
from steadyhand.arm.control.tracking import CORE, NETWORK, NO_CORRECTION
from steadyhand.arm.tasks.rollout import Segment
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.exploration import Relabel
from steadyhand.arm.training.planners import PPOPlanner, TD3Planner
from steadyhand.arm.training.trackers import Tracker, core_tracker, network_tracker
from steadyhand.errors import InputError


class Method(NamedTuple):
    name: str
    planner: type[TD3Planner | PPOPlanner]
    low_level: LowLevel
    tracker: Callable[[Levels, Segment, jax.Array, int], Tracker] | None  # if the low level learns
    why_uncertified: str | None = None
    rescale: Callable[[Levels, ArmTask, ArmConfig], Levels] | None = None  # the blank levels
    relabel: Relabel | None = None


UNCONSTRAINED = "Its low level is an unconstrained network."
_NONE = "It has no low level above the task-space law, and no proof was sought."
METHODS = (
    Method("TD3/C-TD3", TD3Planner, CORE, core_tracker),
    Method("TD3/PI", TD3Planner, CORE, None),
    Method("TD3/TD3", TD3Planner, NETWORK, network_tracker, UNCONSTRAINED),
    Method("TD3/Control", TD3Planner, NO_CORRECTION, None, _NONE),
    Method("PPO/Control", PPOPlanner, NO_CORRECTION, None, _NONE),
)


def method_named(name: str, methods: Sequence[Method] = METHODS) -> Method:
    for method in methods:
        if method.name.lower() == name.lower():
            return method
    names = ", ".join(method.name for method in methods)
    raise InputError(f"an arm has no method {name!r}; choose from {names}")
