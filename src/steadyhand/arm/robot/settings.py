"""The arm's periods and gains, and the ways in which a simulation can differ from the model."""

from __future__ import annotations

import math
from dataclasses import dataclass

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.errors import InputError

PHYSICS_PERIOD = 0.002  # s; the task-space law runs at every physics step
SUBSTEPS = round(CONTROL_PERIOD / PHYSICS_PERIOD)

APPROACH = 1.0  # 1/s
# A subgoal is at most this far from the tip. That bounds the speed and the force with no
# saturation in the loop, so the loop stays linear and position contracts everywhere.
REACH = 0.03  # m
COMPLIANCE = 0.08  # m/s for each newton
BANDWIDTH = 40.0  # 1/s
DEADBAND = 0.03  # N
CORRECTION_LIMIT = 0.08  # m/s, on each axis of the low level's command
TURN_FREQUENCY = 20.0  # rad/s
POSTURE_FREQUENCY = 10.0  # rad/s
TARE_SAMPLES = 100

STIFFNESS = 2000.0  # N/m, in the paper's two tasks
# Past this the 2 ms step cannot integrate the contact of a light object.
MOST_STIFFNESS = 50_000.0
MOST_FORCE_DELAY = 0.1  # s


def default_stiffness(scene: str) -> float:
    """Any but the paper's two scenes keeps its own contacts, which is written 0."""
    return STIFFNESS if scene in ("peg-maze", "peg-push") else 0.0


@dataclass(frozen=True)
class Conditions:
    """What the controller is not told. The defaults are an exact model and a perfect sensor."""

    mass_error: float = 0.0  # each link is heavier or lighter by this share, drawn each episode
    gravity_error: bool = False  # whether gravity compensation uses the wrong masses too
    joint_friction: float = 0.0  # N m, dry
    force_noise: float = 0.0  # N, the standard deviation on each axis at each physics step
    force_delay: float = 0.0  # s, beyond the one physics step that every reading takes
    force_bias: float = 0.0  # N, in a direction drawn each episode
    tare: bool = True  # whether the sensor is zeroed before each episode

    def __post_init__(self) -> None:
        for name, most in (
            ("mass_error", 0.9),
            ("joint_friction", 100.0),
            ("force_noise", 100.0),
            ("force_delay", MOST_FORCE_DELAY),
            ("force_bias", 100.0),
        ):
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"{name} must be from 0 to {most:g}, not {getattr(self, name)}")
        if not math.isclose(self.delay_steps * PHYSICS_PERIOD, self.force_delay):
            raise InputError(
                f"force_delay must be a whole number of {PHYSICS_PERIOD} s physics steps, "
                f"not {self.force_delay} s"
            )

    @property
    def delay_steps(self) -> int:
        return round(self.force_delay / PHYSICS_PERIOD)


EXACT = Conditions()
ROUGH = Conditions(mass_error=0.2, joint_friction=0.3, force_noise=0.1, force_delay=0.004)
