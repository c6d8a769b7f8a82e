"""The admittance law, its core and any planner, as a saved controller of the kind "admittance"."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.planner import (
    PLANNER_PERIOD,
    SIGNALS,
    Planner,
    View,
    frame_size,
    plan,
)
from steadyhand.arm.admittance.plant import Envelope
from steadyhand.arm.admittance.requirements import ContactRequirements
from steadyhand.arm.control.guards import Guards
from steadyhand.arm.control.storage import read_layers, write_layers
from steadyhand.arm.control.task_space import TASK_AXES, ArmGains
from steadyhand.controller.law import Core
from steadyhand.controller.network import Layers
from steadyhand.controller.storage import SavedController
from steadyhand.errors import InputError

KIND = "admittance"


class Trained(msgspec.Struct, frozen=True):
    """Of a planner."""

    scene: str
    tip: str
    arm: str | None
    stiffness: float
    view: View


class Settings(msgspec.Struct, frozen=True):
    gains: Admittance
    envelope: Envelope
    joints: ArmGains  # of which the law uses the posture, the singularity's floors and the limits
    guards: Guards
    trained: Trained | None = None


class Parts(NamedTuple):
    settings: Settings
    core: Core
    planner: Planner | None


def pack(name: str, settings: Settings, core: Core, planner: Layers = ()) -> SavedController:
    arrays = {f"core.{key}": value for key, value in core._asdict().items()}
    arrays |= write_layers(planner, "planner")
    period, plain = settings.gains.period, msgspec.to_builtins(settings)
    return SavedController(name, period, "s", (), (), arrays, kind=KIND, settings=plain)


def unpack(saved: SavedController) -> Parts:
    try:
        settings = msgspec.convert(saved.settings, Settings)
        core = Core(*(saved.arrays[f"core.{key}"] for key in Core._fields))
        trained = settings.trained
        planner = Planner(read_layers(saved.arrays, "planner"), trained.view) if trained else None
        _require_fit(settings, core)
        if planner:
            _require_planner(planner, settings.envelope.periods)
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"the arm's controller is malformed: {error}") from None
    return Parts(settings, core, planner)


def _require_fit(settings: Settings, core: Core) -> None:
    """Numba checks no index, so every length is checked here."""
    gains, envelope, joints, guards, _ = msgspec.structs.astuple(settings)
    each_joint = joints.posture, joints.torque_limit, joints.torque_rate, *guards[2:]
    shapes = {part.shape for part in core}
    if (
        len(set(map(len, each_joint))) > 1
        or (len(joints.rotation), len(joints.least_mobility)) != (9, TASK_AXES)
        or shapes != {(*core.offset.shape[:2], 1)}
        or not core.offset.size
        or not np.isfinite(core).all()
    ):
        raise ValueError("its sizes do not fit each other")
    if not (min(*gains, *envelope.inertia) > 0 and envelope.inertia[0] < envelope.inertia[1]):
        raise ValueError("its gains and its range of inertia must be positive")
    if not all(limit > 0 for limit in (*joints.torque_limit, *joints.torque_rate)):
        raise ValueError("its limits on the torque must be positive")
    if gains.period not in envelope.periods or len(envelope.periods) > 2:
        raise ValueError("the period of its gains is not among its one or two periods")
    if not 0 <= envelope.slope_share < 1:
        raise ValueError("its box must hold positive slopes only")
    names = "stiffness", "force_delay", "command_delay", "velocity_lag"
    for period in envelope.periods:
        ContactRequirements(dt=period, **{name: getattr(envelope, name) for name in names})


def _require_planner(planner: Planner, periods: tuple[float, ...]) -> None:
    view = planner.view
    if not set(view.signals) <= set(SIGNALS) or not view.detail > 0 or len(view.arrival) != 3:
        raise ValueError("its planner's view is unknown")
    if view.travel and not (view.travel.clear and 0 < view.travel.speed <= 1):
        raise ValueError("its planner's travel needs a clear stretch, and up to 1 m/s")
    if planner.layers[0][0].shape[0] != view.history * frame_size(view):
        raise ValueError("its planner does not fit its view")
    action = plan(planner, np.zeros(view.history * frame_size(view)))
    if action.shape != (TASK_AXES,) or not np.isfinite(action).all():
        raise ValueError("its planner gives no six finite numbers")
    if not np.allclose(steps := np.divide(PLANNER_PERIOD, periods), steps.round()):
        raise ValueError(f"its periods do not divide the planner's {PLANNER_PERIOD:g} s")
