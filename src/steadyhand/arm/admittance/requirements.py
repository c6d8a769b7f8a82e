"""What the user asks of an arm in contact."""

from __future__ import annotations

import dataclasses

from steadyhand.errors import InputError

MOST_DELAY = 20  # periods
# The least, the most and the unit of each.
_RANGES = {
    "stiffness": (1, 1e8, "N/m"),
    "force_delay": (0, 1, "s"),
    "speed": (1e-4, 1, "m/s"),
    "force": (0.01, 1e4, "N"),
    "stop_force": (0.01, 1e5, "N"),
    "dt": (2e-4, 0.02, "s"),
    "command_delay": (0, 1, "s"),
    "velocity_lag": (1e-4, 1, "s"),
    "inertia_margin": (1, 10, "times"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContactRequirements:
    """The gains are designed from these, and proved for them.

    Attributes:
        stiffness: N/m, of the stiffest contact, over all its points.
        force_delay: s, at most, beyond the one period that every reading takes.
        speed: m/s, the most that a subgoal asks for.
        force: N, with which a distant subgoal pulls a blocked tip. It limits a wanted force too.
        stop_force: N, at which a guard stops the arm. By default 6 times `force`, as impacts peak.
        dt: s, the period of your loop. By default both 0.002 and 0.001 are proved.
        command_delay: s, from a command to its effect: a whole number of periods.
        velocity_lag: s, at most. Give it for an arm that takes velocities and no torques.
        inertia_margin: The tip's true inertia may be this many times more, or less, than at home.
    """

    stiffness: float = 200_000.0
    force_delay: float = 0.004
    speed: float = 0.03
    force: float = 10.0
    stop_force: float | None = None
    dt: float | None = None
    command_delay: float = 0.0
    velocity_lag: float | None = None
    inertia_margin: float = 1.5

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, (least, most, unit) = getattr(self, field.name), _RANGES[field.name]
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if value is not field.default and not (is_number and least <= value <= most):
                raise InputError(
                    f"{field.name} must be from {least:g} to {most:g} {unit}, not {value!r}"
                )
        if self.stop_force is not None and self.stop_force <= self.force:
            raise InputError(f"stop_force must be above the force of {self.force:g} N")
        for period in self.periods:
            for name in ("force_delay", "command_delay"):
                if getattr(self, name) > MOST_DELAY * period * (1 + 1e-9):
                    raise InputError(f"{name} may be {MOST_DELAY} periods of {period:g} s at most")
            if abs(self.command_delay / period - round(self.command_delay / period)) > 1e-6:
                raise InputError(f"command_delay must be a whole number of {period:g} s periods")

    @property
    def periods(self) -> tuple[float, ...]:
        return (0.002, 0.001) if self.dt is None else (self.dt,)
