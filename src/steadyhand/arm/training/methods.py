"""The methods by name: the planner's algorithm, then the low level. This file imports no JAX."""

from __future__ import annotations

from typing import Literal, NamedTuple

from steadyhand.arm.control.levels import LowLevel
from steadyhand.errors import InputError


class Method(NamedTuple):
    name: str
    planner: Literal["td3", "ppo"]
    low_level: LowLevel
    learns_low_level: bool
    why_uncertified: str | None


_FREE = "Its low level is an unconstrained network."
_NONE = "It has no low level above the task-space law, and no proof was sought."
METHODS = {
    method.name: method
    for method in (
        Method("TD3/C-TD3", "td3", "core", True, None),
        Method("TD3/PI", "td3", "core", False, None),
        Method("TD3/TD3", "td3", "network", True, _FREE),
        Method("TD3/Control", "td3", "none", False, _NONE),
        Method("PPO/Control", "ppo", "none", False, _NONE),
        Method("HIRO", "td3", "joints", True, _FREE),
    )
}
DEFAULT = "TD3/C-TD3"


def method_named(name: str | None) -> Method:
    for method in METHODS.values():
        if method.name.lower() == (name or DEFAULT).lower():
            return method
    raise InputError(f"an arm has no method {name!r}; choose from {', '.join(METHODS)}")
