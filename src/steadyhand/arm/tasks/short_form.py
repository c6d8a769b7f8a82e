"""A task as an MJCF file states it, in its `custom` section."""

from __future__ import annotations

import dataclasses
from typing import Any

import mujoco
import numpy as np

from steadyhand.arm.admittance.requirements import ContactRequirements
from steadyhand.arm.tasks.draws import Draws, PoseRange, numbers
from steadyhand.errors import InputError

_PLAIN = {
    "episode_seconds": "seconds",
    "planner/history": "history",
    "planner/detail": "detail",
    "planner/turn": "turn",
    "planner/symmetric": "symmetric",
    "planner/travel": "travel",
    "planner/surface": "surface",
    "goal/force": "goal_force",
    "goal/speed": "speed",
    "goal/wait": "wait",
}
_REQUIRED = [f"contact/{field.name}" for field in dataclasses.fields(ContactRequirements)]
_SEES, _CLEAR = "planner/sees", "planner/clear"
_GROUPS = ("planner/", "goal/", "contact/", "draw/", "reward/")


def stated(model: mujoco.MjModel) -> dict[str, Any]:
    """Fields of `ArmTask`, and the `speed` and `wait` of its path. Other entries are left alone."""
    fields: dict[str, Any] = {}
    asked, poses, others, rewards = (dict[str, Any]() for _ in range(4))
    for index in range(model.nnumeric):
        name, data = model.numeric(index).name, model.numeric(index).data.tolist()
        group, _, key = name.partition("/")
        if name == "draw/friction":
            others[key] = tuple(data)
        elif name == _CLEAR:
            fields[key] = tuple(tuple(data[at : at + 2]) for at in range(0, len(data), 2))
        elif group == "draw" and key != "force_bias":
            both = numbers(f"{name}, a shift and a turn,", data + [0] * 3 * (len(data) == 3), (6,))
            poses[key] = PoseRange(*map(tuple, both.reshape(2, 3).tolist()))
        elif name in _PLAIN or name in _REQUIRED or group in ("draw", "reward"):
            value = float(numbers(name, np.squeeze(data).tolist(), ()))
            groups = {"contact": asked, "draw": others, "reward": rewards}
            groups.get(group, fields)[_PLAIN.get(name, key)] = value
        elif name.startswith(_GROUPS):
            known = ", ".join([*_PLAIN, _CLEAR, *_REQUIRED, "draw/...", "reward/..."])
            raise InputError(f"a task has no numeric named {name}; it has {known}")
    for index in range(model.ntext):
        name = mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_TEXT, index)
        if name == _SEES:
            text = model.text_data[model.text_adr[index] :].partition(b"\0")[0].decode()
            fields["sees"] = tuple(text.replace(",", " ").split())
        elif name.startswith(_GROUPS):
            raise InputError(f"a task has no text named {name}, only {_SEES}")
    fields |= {"requirements": ContactRequirements(**asked)} if asked else {}
    return fields | {"draws": Draws(poses, **others)} | ({"rewards": rewards} if rewards else {})
