"""The plant and the PI of the arm's low level. `axis.py` has the equations."""

from __future__ import annotations

import math

import numpy as np

from steadyhand.arm.proof import axis
from steadyhand.arm.robot.model import Arm
from steadyhand.arm.robot.settings import (
    APPROACH,
    BANDWIDTH,
    COMPLIANCE,
    CONTROL_PERIOD,
    CORRECTION_LIMIT,
    EXACT,
    PHYSICS_PERIOD,
    REACH,
    Conditions,
)
from steadyhand.controller.build import pi_core
from steadyhand.controller.law import Frame, Law, Linear
from steadyhand.plants.describe import describe
from steadyhand.plants.plant import Plant

PANDA_MOBILITY = 1.25  # 1/kg
MOBILITY_MARGIN = 1.45  # over the pose "home": for lighter links, and for other poses
# The PI on the composite variable, and its anti-windup's share in each period.
PROPORTIONAL, INTEGRAL, ANTIWINDUP = 0.1, 5.0, 0.2
LOAD, NOISE = 0.001, 0.0001  # m/s: the disturbances for which the certificate states its tube


def mobility_bound(arm: Arm) -> float:
    """In 1/kg, rounded up to a quarter."""
    return max(math.ceil(4 * MOBILITY_MARGIN * arm.mobility) / 4, PANDA_MOBILITY)


def in_range(stiffness: float, conditions: Conditions) -> bool:
    """Whether the plant describes a simulation whose stiffest contact had this many N/m."""
    return conditions == EXACT and bool(stiffness <= axis.CERTIFIED_STIFFNESS)


def axis_plant(mobility: float, inner_period: float = PHYSICS_PERIOD) -> Plant:
    """Free space and lasting contact, for a tip whose mobility is at most `mobility` per kg."""
    model = axis.Axis(inner_period, APPROACH, COMPLIANCE, BANDWIDTH).model(mobility)
    keys = {
        "name": f"tip axis at {1 / inner_period:g} Hz",
        "dt": CONTROL_PERIOD,
        "discrete": True,
        "u_min": -CORRECTION_LIMIT,
        "u_max": CORRECTION_LIMIT,
        "input_names": ["correction"],
        "input_units": "m/s",
        "measurement_names": ["composite"],
        "measurement_units": "m/s",
        "reference_min": -APPROACH * REACH,
        "reference_max": APPROACH * REACH,
        "load": LOAD,
        "noise": NOISE,
    }
    return describe(model, keys)


def axis_pi() -> Law:
    """The PI at the centre of the slope box."""
    limit, zero = np.array([CORRECTION_LIMIT]), np.zeros(1)
    s, y, r, _ = np.eye(4)[:, None]
    linear = Linear(
        dynamics=CONTROL_PERIOD * INTEGRAL * (r - y),
        proportional=PROPORTIONAL * (r - y),
        integral=s,
        antiwindup=np.array([[ANTIWINDUP]]),
        reset=np.zeros((2, 3)),
        bias=np.ones((1, 1)),
    )
    frame = Frame(np.array([0]), zero, zero, limit, limit / 10, -limit, limit, np.zeros(0))
    return Law(frame, linear, pi_core(1))
