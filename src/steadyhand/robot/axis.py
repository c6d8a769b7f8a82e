"""One axis of the arm under the task-space law, as the low level meets it: the plant to certify.

With x measured from the resting point, each physics step of length h is

    F  = -stiffness (x + h v)                      a spring and its damper; 0 in free space
    y  = v + approach x - compliance F_last        F_last is the step before's
    v+ = v + h (gain bandwidth (u - y) + mobility F)
    x+ = x + h v+

and the low level reads y and sets u once in SUBSTEPS of them. `gain` is the model's inertia over
the true one. `mobility` is the true acceleration for each newton at the tip.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from steadyhand.controller.build import pi_core
from steadyhand.controller.law import Frame, Gains, Law
from steadyhand.robot import settings
from steadyhand.robot.contact import DAMPING_TIME

PROPORTIONAL, INTEGRAL = 0.2, 8.0  # the PI on the composite variable: 1 and 1/s


def measure(state: Any, parameters: dict[str, Any]) -> Any:
    x, v, pressed = state
    return v + settings.APPROACH * x + settings.COMPLIANCE * parameters["stiffness"] * pressed


def advance(state: Any, command: Any, parameters: dict[str, Any]) -> list[Any]:
    """One control period. The third state is the last physics step's x + h v."""
    x, v, pressed = state
    h = settings.PHYSICS_PERIOD
    follow = h * settings.BANDWIDTH * parameters["gain"]
    keep, spring = 1 - follow, h * parameters["mobility"] * parameters["stiffness"]
    felt = settings.COMPLIANCE * parameters["stiffness"]
    for _ in range(settings.SUBSTEPS):
        wanted = command[0] - settings.APPROACH * x - felt * pressed
        pressed = x + DAMPING_TIME * v
        v = keep * v + follow * wanted - spring * pressed
        x = x + h * v
    return [x, v, pressed]


def pi_law() -> Law:
    limit, one, none = np.array([settings.CORRECTION_LIMIT]), np.ones((1, 1)), np.zeros((1, 0))
    frame = Frame(np.array([0]), np.zeros(1), np.zeros(1), limit, limit, -limit, limit)
    T = settings.CONTROL_PERIOD
    gains = Gains(
        PROPORTIONAL * one,
        PROPORTIONAL * one,
        0 * one,
        none,
        none.T,
        np.zeros(0),
        T * INTEGRAL * one,
        one,
        one,
        0.5 * one,
    )
    return Law(frame, gains, pi_core(1), None, None)
