"""What the running controllers on three and on six axes share. Each has a cycle of its own."""

from __future__ import annotations

import abc
import logging
import math
from collections.abc import Sequence, Sized
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from steadyhand.arm.control.guards import CAUSES
from steadyhand.arm.control.task_space import ArmGains
from steadyhand.controller.arrays import Array
from steadyhand.controller.cycle import OK
from steadyhand.controller.faults import as_signal, require_finite
from steadyhand.errors import InputError


class RunningArm(abc.ABC):
    """Call `step` once every `dt`, and always apply the command that it returns.

    `status` is that of the last step: 0, 1 if no proof covers it, or 2 once a guard has stopped
    the arm. A bad signal raises ControllerFault and changes nothing.
    """

    COMMAND: ClassVar[str]  # the field of the memory that holds it
    dt: float
    status: int
    memory: Any
    blank: Any  # the memory of a controller that was just loaded
    signals: dict[str, np.ndarray]  # zeros in the shapes that `tick` takes, by their exported names

    @abc.abstractmethod
    def tick(self, memory: Any, *signals: Array) -> tuple[Any, Array, Array]:
        """The next memory, a status, and whether the signals were sound. Exports trace it."""

    @abc.abstractmethod
    def _refuse(self, signals: Sequence[np.ndarray]) -> NoReturn:
        """Raise the ControllerFault that says why they were not."""

    @property
    def in_region(self) -> bool:
        """False after a step that no proof covers, whose status was not 0."""
        return self.status == OK

    @property
    def fault(self) -> str | None:
        """Why a guard has stopped the arm. It brakes until `reset`."""
        return CAUSES.get(int(self.memory.stop))

    def reset(self, command: ArrayLike | None = None) -> None:
        """Begin again, keeping the tare. A torque moves on from `command`, or from gravity's."""
        memory = self.blank._replace(force_offset=self.memory.force_offset)
        if command is not None:
            given = _finite("command", command, getattr(memory, self.COMMAND).shape)
            memory = memory._replace(running=np.ones(()), **{self.COMMAND: given})
        self.memory, self.status = memory, OK

    def tare(self, readings: ArrayLike) -> None:
        """Zero the force sensor, from `readings` (count, axes) taken at rest and out of contact."""
        count = len(readings) if isinstance(readings, Sized) else 0
        given = _finite("force", readings, (max(count, 1), len(self.blank.force_offset)))
        self.memory = self.memory._replace(force_offset=given.mean(axis=0))

    def _command(self, signals: Sequence[np.ndarray]) -> np.ndarray:
        stopped = self.fault
        status, good = self._advance(signals)
        if not good:
            self._refuse(signals)
        self.status = status
        if self.fault and not stopped:
            logging.getLogger("steadyhand").error("The arm brakes until reset: %s.", self.fault)
        return np.array(getattr(self.memory, self.COMMAND))

    @np.errstate(all="ignore")
    def _advance(self, signals: Sequence[np.ndarray]) -> tuple[int, bool]:
        memory, status, good = self.tick(self.memory, *signals)
        if good:
            self.memory = memory
        return int(status), bool(good)


def timed_gains(gains: ArmGains, periods: tuple[float, ...], dt: float | None) -> ArmGains:
    if dt is None:  # the caller may run at any of the periods, so a step suits the shortest
        rate = np.multiply(gains.torque_rate, min(periods) / periods[0])
        return gains._replace(period=periods[0], torque_rate=tuple(rate.tolist()))
    if not any(math.isclose(dt, period) for period in periods):
        raise InputError(
            f"the arm's controller runs at a period of {' or '.join(map(str, periods))} s, "
            f"not {dt:g}"
        )
    return gains._replace(period=dt)


def _finite(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = as_signal(name, value, shape)
    require_finite(**{name: array})
    return array.copy()  # the memory keeps some, and a caller may reuse its buffer
