"""A saved controller, running on NumPy."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.storage import SavedController, read_controller
from steadyhand.errors import ControllerFault, InputError


class Controller:
    """Call `step` once every `dt`. Signals are in physical units.

    A bad signal raises ControllerFault and changes nothing.
    """

    def __init__(self, saved: SavedController, residual: bool = True) -> None:
        self.saved = saved
        self.dt = saved.dt
        self.law = saved.law if residual else saved.law._replace(residual=None)
        self.state: control.State | None = None
        self.reset()

    def reset(self, command: Any = None) -> None:
        """Begin an episode. The integral term starts at `command`, or at the operating point."""
        self._begin(self.law.frame.command_point if command is None else command, bumpless=False)

    def take_over(self, command: Any) -> None:
        """Replace another controller: the next step returns `command`, with no residual."""
        self._begin(command, bumpless=True)

    def step(self, measurement: Any, reference: Any, applied: Any = None) -> np.ndarray:
        """The next command. `applied` is the last one as the plant got it, if that differed."""
        law, state = self.law, self.state
        y = _signal("measurement", measurement, law.frame.measurement_point)
        r = _signal("reference", reference, law.frame.tracked)
        if applied is not None:
            applied = _signal("applied", applied, law.frame.command_point)
        with np.errstate(all="ignore"):
            if state is None and self._bumpless:
                state = control.take_over(np, law, y, r, self._first)
            elif state is None:
                state = control.start(np, law, y, self._first)
            elif applied is not None:
                state = control.override(law, state, applied)
            after, command = control.step(np, law, state, y, r)
        if self.state is None and self._bumpless:
            # An input with no integrator of its own cannot be matched by the state alone.
            after, command = control.override(law, after, state.command), state.command
        if not _finite(np.concatenate((command, after.integral, after.lag))):
            raise ControllerFault("the signals are so large that the command overflows")
        self.state = after
        return command.copy()

    @property
    def in_region(self) -> bool:
        """False if the last step's signals were outside what the certificate covers.

        True is no proof of the opposite: unmeasured states and parameters cannot be seen.
        """
        monitor, frame = self.saved.monitor, self.law.frame
        if monitor is None or self.state is None:
            return True
        y = self.state.measurement + frame.measurement_point
        r = self.state.reference + frame.measurement_point[frame.tracked]
        return bool(
            ((monitor.measurement_min <= y) & (y <= monitor.measurement_max)).all()
            and ((monitor.reference_min <= r) & (r <= monitor.reference_max)).all()
        )

    def __repr__(self) -> str:
        saved = self.saved
        inputs, measured = (
            ", ".join(signal.name for signal in group)
            for group in (saved.inputs, saved.measurements)
        )
        return f"Controller {saved.name}: ({measured}) -> ({inputs}) every {self.dt:g} {saved.time_unit}"

    def _begin(self, command: Any, bumpless: bool) -> None:
        self._first = _signal("command", command, self.law.frame.command_point).copy()
        self._bumpless, self.state = bumpless, None


def load(folder: str | Path, dt: float | None = None, residual: bool = True) -> Any:
    """The controller in a run folder. Give your loop's period as `dt` to have it compared.

    With `residual=False` only the core runs, which contracts at every instant.
    """
    saved = read_controller(folder)
    if dt is not None and not math.isclose(dt, saved.dt, rel_tol=1e-9):
        raise InputError(
            f"the controller is certified for a period of {saved.dt:g} {saved.time_unit}, "
            f"not {dt:g}: run it at that period, or train again with dt = {dt:g}"
        )
    if saved.kind != "loop":
        raise InputError(f"{folder} holds a controller of an unknown kind, {saved.kind!r}")
    return Controller(saved, residual)


def _signal(name: str, value: Any, like: np.ndarray) -> np.ndarray:
    try:
        array = np.array(value, float, ndmin=1, copy=None)
    except (TypeError, ValueError):
        raise ControllerFault(f"the {name} is not a list of numbers") from None
    if array.shape != like.shape:
        raise ControllerFault(f"the {name} has shape {array.shape}, not {like.shape}")
    if not _finite(array):
        raise ControllerFault(f"the {name} holds a NaN or an infinity: {array}")
    return array


def _finite(array: np.ndarray) -> bool:
    return all(map(math.isfinite, array.tolist()))
