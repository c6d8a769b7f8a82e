"""Plants from python-control systems."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Unpack

from steadyhand.errors import InputError, require_extra
from steadyhand.plants import values
from steadyhand.plants.describe import KEYS, LinearKeys, flag, refuse_unknown
from steadyhand.plants.linear import linear_plant
from steadyhand.plants.plant import Plant
from steadyhand.plants.values import Matrix

if TYPE_CHECKING:
    from control import StateSpace, TransferFunction


def from_control(
    system: StateSpace | TransferFunction,
    *,
    gain_error: Matrix | None = None,
    A_error: Matrix | None = None,
    B_error: Matrix | None = None,
    C_error: Matrix | None = None,
    **keys: Unpack[LinearKeys],
) -> Plant:
    """A plant from a python-control system, with a plant file's keys beside it.

    A transfer function takes `gain_error`, a relative ± on each entry (0.1 is 10%), and its
    `delay` may be a matrix: the dead time of each entry. A state-space system takes `A_error`,
    `B_error` and `C_error`. A discrete system brings its own `dt`.
    """
    control = require_extra("control", "control")
    if not isinstance(system, control.TransferFunction | control.StateSpace):
        raise InputError(f"expected a StateSpace or TransferFunction, not {type(system).__name__}")
    errors = {"gain_error": gain_error, "A_error": A_error, "B_error": B_error, "C_error": C_error}
    refuse_unknown(keys, (*errors, *KEYS))
    given: dict[str, Any] = {key: value for key, value in keys.items() if value is not None}
    if system.isdtime(strict=True):
        if not flag("discrete", given.setdefault("discrete", True)):
            raise InputError("the system is discrete, but discrete = False")
        if system.dt is not True:
            dt = values.number("dt", given.setdefault("dt", system.dt))
            if not math.isclose(dt, system.dt):
                raise InputError(f"dt = {dt:g} differs from the system's period, {system.dt:g}")
    if isinstance(system, control.TransferFunction):
        given |= {"numerator": system.num, "denominator": system.den}
    elif system.D.any():
        raise InputError(
            "the system has direct feedthrough (D is not zero): add the sensor's lag, or give it "
            "as a transfer function with its delay"
        )
    else:
        given |= {"A": system.A, "B": system.B, "C": system.C}
    names = {"input_names": system.input_labels, "measurement_names": system.output_labels}
    given = names | errors | given
    return linear_plant(**given)
