"""An arm's two levels and task-space law, as a saved controller of the kind "arm"."""

from __future__ import annotations

import math
from typing import Any

import msgspec
import numpy as np

from steadyhand.arm.control import levels as arm_levels
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.guards import FORCE_LIMIT, HINGE_SPEED_LIMIT, POWER_LIMIT, Guards
from steadyhand.arm.control.levels import CONTROL_PERIOD, Levels
from steadyhand.arm.control.task_space import TASK_AXES, TORQUE_RATE, ArmGains
from steadyhand.arm.control.tracking import LOW_LEVELS, LowLevels
from steadyhand.controller.network import Layers
from steadyhand.controller.storage import SavedController, pack
from steadyhand.errors import InputError
from steadyhand.signals import Signal

KIND = "arm"
_SHORTEST_PERIOD = 1e-5  # s
_SCALES = ("centre", "scale", "frequencies", "torque_scale")
_PANDA_RANGES = (
    (-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973),
    (2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973),
)


class ArmSettings(msgspec.Struct, frozen=True):
    method: str
    low_level: str
    reach: float
    horizon: int
    objects: int  # how many coordinates of movable things the planner reads
    periods: tuple[float, ...]  # at which the task-space law may run
    gains: ArmGains
    guards: Guards
    # Where it was trained:
    scene: str
    tip: str
    stiffness: float | None  # None for the scene's own contacts
    base: Pose | None = None  # in the scene; format 1 has none, and reads the scene's frame


def pack_arm(name: str, dt: float, levels: Levels, settings: ArmSettings) -> SavedController:
    """`dt`, the signals and the law are those of one axis of the low level."""
    arrays = pack(levels.law) | {f"levels.{key}": getattr(levels, key) for key in _SCALES}
    for part in ("planner", "tracker"):
        arrays |= write_layers(getattr(levels, part), part)
    signals = (Signal("correction", "m/s"),), (Signal("composite", "m/s"),)
    plain = msgspec.to_builtins(settings)
    return SavedController(name, dt, "s", *signals, arrays, kind=KIND, settings=plain)


def unpack_arm(
    saved: SavedController, low_levels: LowLevels = LOW_LEVELS
) -> tuple[Levels, ArmSettings]:
    if saved.kind != KIND:
        raise InputError(f"{saved.name} is not an arm's controller")
    try:
        settings = msgspec.convert(_with_guards(saved.settings), ArmSettings)
        levels = Levels(
            planner=read_layers(saved.arrays, "planner"),
            tracker=read_layers(saved.arrays, "tracker"),
            reach=settings.reach,
            horizon=settings.horizon,
            low_level=low_levels[settings.low_level],
            law=saved.law,
            **{key: saved.arrays[f"levels.{key}"] for key in _SCALES},
        )
        _require_fit(levels, settings)
        _require_periods(settings)
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"the arm's controller is malformed: {error}") from None
    return levels, settings


def _with_guards(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 saved no guards, and a torque rate of 1,000 N m/s.

    The built-in tasks have the Panda's ranges. Any other joint gets half a turn each way from home.
    """
    if "guards" in settings:
        return settings
    gains = msgspec.convert(settings["gains"], ArmGains)
    ranges: Any = np.add.outer([-np.pi, np.pi], gains.posture).tolist()
    if settings["scene"] in ("peg-maze", "peg-push"):
        ranges = _PANDA_RANGES
    guards = Guards(FORCE_LIMIT, POWER_LIMIT, (HINGE_SPEED_LIMIT,) * len(gains.posture), *ranges)
    rate = tuple(min(rate, TORQUE_RATE) for rate in gains.torque_rate)
    return settings | {"guards": guards, "gains": gains._replace(torque_rate=rate)}


def write_layers(layers: Layers, part: str) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for index, (weight, bias) in enumerate(layers):
        arrays |= {f"{part}.weight{index}": weight, f"{part}.bias{index}": bias}
    return arrays


def read_layers(arrays: dict[str, Any], part: str) -> Layers:
    count = sum(key.startswith(f"{part}.weight") for key in arrays)
    return tuple((arrays[f"{part}.weight{i}"], arrays[f"{part}.bias{i}"]) for i in range(count))


def _require_fit(levels: Levels, settings: ArmSettings) -> None:
    """Numba checks no index, so every length is checked here."""
    gains = settings.gains
    joints = len(gains.posture)
    lengths = [len(part) for part in (gains.rotation, gains.least_mobility)]
    lengths += [len(part) for part in (gains.torque_limit, gains.torque_rate, levels.torque_scale)]
    inputs = arm_levels.planner_inputs(np, levels, *map(np.zeros, (3, settings.objects, joints)))
    action = arm_levels.plan(np, levels, inputs)
    lengths += [len(action)]
    planned = len(levels.low_level.position(np.zeros(3), np.zeros(joints)))
    if lengths != [9, TASK_AXES, joints, joints, joints, planned] or levels.horizon < 1:
        raise ValueError("its sizes do not fit each other")
    if {len(part) for part in settings.guards[2:]} != {joints}:
        raise ValueError("its guards do not fit its joints")
    turn = np.reshape((settings.base or Pose()).inverse().rotation, (3, 3))
    if not np.allclose(turn @ turn.T, np.eye(3)):
        raise ValueError("its base's rotation is no rotation")
    if not np.isfinite(action).all():
        raise ValueError("its planner holds a NaN or an infinity")


def _require_periods(settings: ArmSettings) -> None:
    if settings.gains.period not in settings.periods:
        raise ValueError("the period of its gains is not among its periods")
    for period in settings.periods:
        if period < _SHORTEST_PERIOD or not math.isclose(
            period * round(CONTROL_PERIOD / period), CONTROL_PERIOD
        ):
            raise ValueError(
                f"a period of {period:g} s does not divide the low level's {CONTROL_PERIOD:g} s"
            )
