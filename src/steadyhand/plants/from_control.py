"""Plants from python-control systems."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import block_diag, matrix_balance, orth

from steadyhand.errors import InputError, require_extra
from steadyhand.plants import values
from steadyhand.plants.linear import linear_plant
from steadyhand.plants.plant import Plant


def from_control(system: Any, *, gain_error: Any = None, **keys: Any) -> Plant:
    """A plant from a `StateSpace` or a `TransferFunction`, with a plant file's keys beside it.

    `gain_error` is a relative ± on each entry of a transfer-function matrix: 0.1 is 10%.
    """
    control = require_extra("control", "control")
    if isinstance(system, control.TransferFunction):
        if keys.keys() & {"A_error", "B_error", "C_error"}:
            raise InputError("a transfer function has no A, B or C of its own: give gain_error")
        matrices = _realise(control, system, gain_error)
    elif not isinstance(system, control.StateSpace):
        raise InputError(f"expected a StateSpace or TransferFunction, not {type(system).__name__}")
    elif gain_error is not None:
        raise InputError("gain_error is for transfer functions: give B_error or C_error")
    else:
        matrices = dict(zip("ABC", _strictly_proper(system), strict=True))
    if system.isdtime(strict=True) and system.dt is not True:
        dt = values.number("dt", keys.setdefault("dt", system.dt))
        if not np.isclose(dt, system.dt, 1e-9, 0):
            raise InputError(f"dt = {dt:g} differs from the system's period, {system.dt:g}")
    names = {"input_names": system.input_labels, "measurement_names": system.output_labels}
    return linear_plant(**{**names, **keys, **matrices, "discrete": system.isdtime(strict=True)})


def _strictly_proper(system: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if np.any(system.D):
        raise InputError("the system has direct feedthrough (D is not zero): add the sensor's lag")
    return system.A, system.B, system.C


def _realise(control: Any, system: Any, gain_error: Any) -> dict[str, np.ndarray]:
    """Each entry alone, then the states that several entries share merged."""
    p, m = system.noutputs, system.ninputs
    error = np.zeros((p, m)) if gain_error is None else values.matrix("gain_error", gain_error)
    if error.size > 1:
        values.shaped("gain_error", error, (p, m), "one number, or one for each entry")
    error, parts = np.broadcast_to(error, (p, m)), []
    for i, j in np.ndindex(p, m):
        if np.any(system.num[i][j]):
            try:
                a, b, c = _strictly_proper(control.tf2ss(system[i, j], method="scipy"))
            except ValueError as failure:
                raise InputError(f"entry [{i}][{j}] of the system: {failure}") from None
            parts.append(
                (a, b * np.eye(m)[j], np.eye(p)[:, [i]] * c, error[i, j] * np.ones(len(a)))
            )
    if not parts:
        raise InputError("the transfer function is zero")
    blocks, inputs, outputs, errors = zip(*parts, strict=True)
    a, (scale, _) = matrix_balance(block_diag(*blocks), permute=False, separate=True)
    b, c = np.vstack(inputs) / scale[:, None], np.hstack(outputs) * scale
    if gain_error is not None:  # entries that err apart cannot share states
        return {"A": a, "B": b, "C": c, "C_error": abs(c) * np.concatenate(errors)}
    a, b, c = _reachable(a, b, c)
    a, c, b = (matrix.T for matrix in _reachable(a.T, c.T, b.T))
    return {"A": a, "B": b, "C": c}


def _reachable(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
    basis = orth(b / (np.linalg.norm(b, axis=0) + 1e-300), 1e-12)
    for _ in range(len(a)):
        basis = orth(np.hstack([basis, a @ basis / (np.linalg.norm(a) + 1e-300)]), 1e-12)
    return (a, b, c) if basis.shape[1] == len(a) else (basis.T @ a @ basis, basis.T @ b, c @ basis)
