"""One axis of the arm under the task-space law, as the low level meets it: the plant to certify.

With x measured from the resting point, each physics step of length h is

    F  = -stiffness (x + DAMPING_TIME v)           0 in free space
    y  = v + approach x - compliance F_last        F_last is the step before's
    v+ = v + h (gain bandwidth (u - y) + mobility F)
    x+ = x + h v+

and the low level reads y and sets u once in a control period. `gain` is the model's inertia over
the true one, and `mobility` the tip's true acceleration for each newton on it.

All three constants move the frequency of the contact, to which the sampled plant is most
sensitive. So the proof ranges over a box of three others that holds every case, in far fewer cells:

    spring  = stiffness (gain bandwidth compliance + mobility)       that frequency, squared
    passive = mobility / (gain bandwidth compliance + mobility)      the part that acts at once
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from steadyhand.controller.build import pi_core
from steadyhand.controller.law import Frame, Gains, Law
from steadyhand.plants.plant import Plant
from steadyhand.robot.contact import DAMPING_TIME
from steadyhand.robot.model import Arm
from steadyhand.robot.settings import (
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

CERTIFIED_STIFFNESS = 2500.0  # N/m
INERTIA_ERROR = 0.2
PANDA_MOBILITY = 1.25  # 1/kg
MOBILITY_MARGIN = 1.45  # over the pose "home": for lighter links, and for other poses
# The PI on the composite variable, and its anti-windup's share in each period.
PROPORTIONAL, INTEGRAL, ANTIWINDUP = 0.1, 5.0, 0.2
LOAD, NOISE = 0.001, 0.0001  # m/s: the disturbances for which the certificate states its tube


def mobility_bound(arm: Arm) -> float:
    """In 1/kg, rounded up to a quarter."""
    return max(math.ceil(4 * MOBILITY_MARGIN * arm.mobility) / 4, PANDA_MOBILITY)


def in_range(stiffness: float | None, conditions: Conditions = EXACT) -> bool:
    """Whether a simulation's settings are among those that the plant describes."""
    return conditions == EXACT and (stiffness or math.inf) <= CERTIFIED_STIFFNESS


def constants(stiffness: float, gain: float, mobility: float) -> dict[str, float]:
    total = gain * BANDWIDTH * COMPLIANCE + mobility
    return {"spring": stiffness * total, "gain": gain, "passive": mobility / total}


def measure(state: Any, given: dict[str, Any]) -> Any:
    """The third state is how far the last step's x + DAMPING_TIME v lies from today's x."""
    x, v, lag = state
    felt = given["spring"] * (1 - given["passive"]) / (given["gain"] * BANDWIDTH)
    return v + APPROACH * x + felt * (x + lag)


def advance(state: Any, command: Any, given: dict[str, Any], h: float = PHYSICS_PERIOD) -> list:
    """One control period. Each constant appears as seldom as it can, to keep intervals narrow."""
    x, v, lag = state
    follow, spring = h * BANDWIDTH * given["gain"], h * given["spring"]
    damping = follow + spring * given["passive"] * DAMPING_TIME
    restoring, late = follow * APPROACH + spring, spring * (1 - given["passive"])
    keep, drive = 1 - damping, follow * command[0]
    for _ in range(round(CONTROL_PERIOD / h)):
        push = drive - restoring * x - late * lag
        v, lag = keep * v + push, (DAMPING_TIME - h * keep) * v - h * push
        x = x + h * v
    return [x, v, lag]


def axis_plant(mobility: float, inner_period: float = PHYSICS_PERIOD) -> Plant:
    """Free space and lasting contact, for a tip whose mobility is at most `mobility` per kg."""
    from steadyhand.plants.nonlinear import nonlinear_plant  # here, since it imports JAX

    heavy, light = 1 / (1 + INERTIA_ERROR), 1 / (1 - INERTIA_ERROR)
    return nonlinear_plant(
        partial(advance, h=inner_period),
        measure=measure,
        discrete=True,
        name=f"tip axis at {1 / inner_period:g} Hz",
        dt=CONTROL_PERIOD,
        parameters={
            "spring": (0, constants(CERTIFIED_STIFFNESS, light, mobility)["spring"]),
            "gain": (heavy, light),
            "passive": (0, constants(0, heavy, mobility)["passive"]),
        },
        x_point=[0, 0, 0],
        u_point=[0],
        u_min=-CORRECTION_LIMIT,
        u_max=CORRECTION_LIMIT,
        input_names=["correction"],
        input_units="m/s",
        measurement_names=["composite"],
        measurement_units="m/s",
        reference_min=[-APPROACH * REACH],
        reference_max=[APPROACH * REACH],
        load=LOAD,
        noise=NOISE,
    )


def axis_pi() -> Law:
    """The PI at the centre of the slope box."""
    limit, zero, one = np.array([CORRECTION_LIMIT]), np.zeros(1), np.ones((1, 1))
    gains = Gains(
        measurement=PROPORTIONAL * one,
        reference=PROPORTIONAL * one,
        feedforward=0 * one,
        derivative=np.zeros((1, 0)),
        filter_input=np.zeros((0, 1)),
        filter_rate=np.zeros(0),
        integration=CONTROL_PERIOD * INTEGRAL * one,
        integral=one,
        integral_inverse=one,
        antiwindup=ANTIWINDUP * one,
    )
    frame = Frame(np.array([0]), zero, zero, limit, limit / 10, -limit, limit)
    return Law(frame, gains, pi_core(1), None, None)
