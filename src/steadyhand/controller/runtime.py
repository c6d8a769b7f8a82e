"""A saved controller, running on NumPy."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.controller import cycle
from steadyhand.controller import law as control
from steadyhand.controller.build import sparse
from steadyhand.controller.faults import as_signal, require_finite
from steadyhand.controller.storage import SavedController
from steadyhand.errors import ControllerFault, InputError


class Controller:
    """A loop's running controller, as `load` returns it. Call `step` once every `dt`.

    Signals are in physical units. A bad one raises ControllerFault and changes nothing, so hold
    the last command.
    """

    def __init__(self, saved: SavedController, residual: bool = True) -> None:
        self.saved = saved
        self.dt = saved.dt
        self.law = saved.law if residual else saved.law._replace(residual=None)
        self.memory: cycle.Memory = cycle.blank(self._sparse)

    @property
    def law(self) -> control.Law:
        """The controller as data."""
        return self._law

    @law.setter
    def law(self, law: control.Law) -> None:
        self._law, self._sparse = law, sparse(law)

    @property
    def state(self) -> control.State | None:
        """The controller's state. It is None until the first step after a reset or a take-over."""
        return self.memory.state if self.memory.phase == cycle.RUNNING else None

    def reset(self, command: ArrayLike | None = None) -> None:
        """Begin an episode. The integral term starts at `command`, or at the operating point."""
        self._begin(cycle.RESET, self.law.frame.command_point if command is None else command)

    def take_over(self, command: ArrayLike) -> None:
        """Replace another controller: the next step returns `command`, with no residual.

        With funnels, the shield may change it.
        """
        self._begin(cycle.TAKE_OVER, command)

    def step(
        self,
        measurement: ArrayLike,
        reference: ArrayLike,
        applied: ArrayLike | None = None,
        action: ArrayLike | None = None,
        *,
        disturbance: ArrayLike | None = None,
    ) -> np.ndarray:
        """Run one period, and return the command for each input, within its limits.

        Args:
            measurement: Every measurement, in the plant's order.
            reference: One value for each tracked measurement.
            applied: The last command as the plant really got it, if that differed.
            action: An outside agent's action, from -1 to 1 on each input. It replaces the output
                of the residual's network.
            disturbance: The measured disturbances. If left out, they count as zero.
        """
        sensed = self._sensed(measurement, reference, applied, disturbance)
        if action is not None:
            action = as_signal("action", action, self.law.frame.command_point.shape)
        command, good = self._advance(sensed, action)
        if not good:
            _fault(**sensed._asdict(), action=action)
        return command.copy()

    @np.errstate(all="ignore")
    def observe(
        self,
        measurement: ArrayLike,
        reference: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        disturbance: ArrayLike | None = None,
    ) -> np.ndarray:
        """What the residual's network, or an outside agent, sees in the next step."""
        sensed = self._sensed(measurement, reference, applied, disturbance)
        features, good = cycle.observe(self._sparse, self.memory, sensed)
        if not good:
            _fault(**sensed._asdict())
        return features

    @property
    def in_region(self) -> bool:
        """False if the last step's signals were outside what the certificate covers.

        True does not prove that the loop is inside, since the controller cannot see the
        parameters or the unmeasured states.
        """
        state = self.state
        return state is None or bool(cycle.in_region(self.law, self.saved.monitor, state))

    def __repr__(self) -> str:
        saved = self.saved
        inputs, measured = (
            ", ".join(signal.name for signal in group)
            for group in (saved.inputs, saved.measurements + saved.disturbances)
        )
        period = f"{self.dt:g} {saved.time_unit}"
        return f"Controller {saved.name}: ({measured}) -> ({inputs}) every {period}"

    @np.errstate(all="ignore")
    def _advance(self, sensed: cycle.Sensed, action: np.ndarray | None) -> tuple[np.ndarray, bool]:
        self.memory, command, good = cycle.advance(self._sparse, self.memory, sensed, action)
        return command, good

    @np.errstate(all="ignore")
    def _begin(self, phase: int, command: Any) -> None:
        command = as_signal("command", command, self.law.frame.command_point.shape)
        self.memory, status = cycle.begin(self._sparse, self.memory, phase, command)
        if status == cycle.FAULT:
            _fault(command=command)

    def _sensed(self, y: Any, r: Any, applied: Any, d: Any) -> cycle.Sensed:
        frame = self.law.frame
        return cycle.Sensed(
            as_signal("measurement", y, frame.measurement_point.shape),
            as_signal("reference", r, frame.tracked.shape),
            None if applied is None else as_signal("applied", applied, frame.command_point.shape),
            None if d is None else as_signal("disturbance", d, frame.disturbance_scale.shape),
        )


def running(saved: SavedController, dt: float | None = None, residual: bool = True) -> Controller:
    if dt is not None and not math.isclose(dt, saved.dt, rel_tol=1e-9):
        raise InputError(
            f"the controller is certified for a period of {saved.dt:g} {saved.time_unit}, "
            f"not {dt:g}: run it at that period, or train again with dt = {dt:g}"
        )
    return Controller(saved, residual)


def _fault(**signals: np.ndarray | None) -> NoReturn:
    require_finite(**signals)
    raise ControllerFault(f"a signal or the command is beyond {cycle.LARGEST_SIGNAL:g}")
