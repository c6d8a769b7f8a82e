"""One block of the closed loop, as a known linear map plus bounded unknown terms.

    X+ = step @ [X; q]      p = signals @ [X; q]      |q| <= radius @ |p| + coupled + disturbed

X is the difference between two runs in (plant state, integrators, lags, last command if it is
rate-limited, delay line). With a region, the second run rests at the operating point instead.
The lines of `close_loop` follow those of `controller.law`.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.cells import matrix_part
from steadyhand.certificate.proof import Members, Region, SlopeBox
from steadyhand.certificate.sampling import Sampled
from steadyhand.controller.build import gain_axes
from steadyhand.controller.law import Gains, Law
from steadyhand.plants.plant import Plant


class Loop(NamedTuple):
    step: np.ndarray
    signals: np.ndarray
    radius: np.ndarray
    coupled: np.ndarray  # from other blocks, while they keep to the envelope
    disturbed: np.ndarray  # from load and noise; with a region, also reference, residual and drift
    load_and_noise: np.ndarray
    names: dict[str, slice]  # of the signals
    rounding: np.ndarray | float = 0.0  # bounds the error in `step`, entry by entry


class Surroundings(NamedTuple):
    """What one block meets of the rest, over its own rows of the model's matrix."""

    radius: np.ndarray
    coupled: np.ndarray


def surroundings(
    plant: Plant, members: Members, between: np.ndarray, envelope: np.ndarray
) -> Surroundings:
    rows, columns = matrix_part(plant, members)
    others = np.append(envelope, 0.0)
    others[columns] = 0
    return Surroundings(between[np.ix_(rows, np.append(columns, -1))], between[rows] @ others)


def references(plant: Plant, members: Members) -> np.ndarray:
    """The references that a block's measurements follow."""
    return np.flatnonzero((plant.tracked[:, None] == members.measurements).any(axis=1))


def block_gains(plant: Plant, gains: Gains, members: Members) -> Gains:
    _, inputs, measurements, integrators, filters = members
    axes = gain_axes(inputs, measurements, references(plant, members), integrators, filters)
    return Gains(*(gain[np.ix_(*at)] for gain, at in zip(gains, axes, strict=True)))


def close_loop(
    plant: Plant,
    law: Law,
    box: SlopeBox,
    region: Region | None,
    members: Members,
    sampled: Sampled,
    delay: np.ndarray,
    around: Surroundings,
) -> Loop:
    gains, inputs = block_gains(plant, law.gains, members), members.inputs
    n, m, p, integrators, filters = map(len, members)
    followed = references(plant, members)
    slow = np.isfinite(plant.rate_limit[inputs]) & (law.rate_limit is not None)
    # Inside a region no limit is reached. Elsewhere a limit is any slope from its least to 1.
    clip_least = np.where(plant.limited[inputs] & (region is None), 0.0, 1.0)[:, None]
    move_least = np.ones((m, 1))
    if law.rate_limit is not None and region is None:
        move_least[slow, 0] = law.rate_limit.leak[inputs][slow]

    parts = _slices(x=n, s=integrators, lag=filters, last=int(slow.sum()), line=int(delay.sum()))
    terms = _slices(
        plant=n + p, load=m, reference=len(followed), core=m, residual=m, clip=m, move=m
    )
    size, count = parts["line"].stop, terms["move"].stop
    basis = np.eye(size + count)
    x, s, lag, last, line = (basis[part] for part in parts.values())
    q = {name: basis[size:][term] for name, term in terms.items()}
    centre, spread = sampled.centre, sampled.radius + around.radius
    p_low, p_high, i_low, i_high = box.faces[:, inputs, None]

    y, r = centre[n:, :n] @ x + q["plant"][n:], q["reference"]
    gap = gains.filter_input @ y - lag
    z = (gains.reference + gains.feedforward) @ r - gains.measurement @ y - gains.derivative @ gap
    held = gains.integral @ s
    wanted = (p_low + p_high) / 2 * z + (i_low + i_high) / 2 * held + q["core"] + q["residual"]
    previous = np.eye(m)[:, slow] @ last
    move = (1 + clip_least) / 2 * wanted + q["clip"] - previous
    u = previous + (1 + move_least) / 2 * move + q["move"]
    error = r - y[np.searchsorted(members.measurements, plant.tracked[followed])]
    next_s = s + gains.integration @ error + gains.antiwindup @ (u - wanted)
    queues = [
        np.vstack(pair) for pair in zip(u, np.split(line, np.cumsum(delay)[:-1]), strict=False)
    ]
    applied = np.array([queue[-1] for queue in queues]).reshape(u.shape) + q["load"]
    next_x = centre[:n, :n] @ x + centre[:n, n:-1] @ applied + q["plant"][:n]

    signals = {"x": x, "applied": applied, "y": y, "z": z, "held": held}
    signals |= {"wanted": wanted, "move": move, "u": u}
    names = _slices(**{name: len(signal) for name, signal in signals.items()})
    radius = np.zeros((count, names["u"].stop))
    radius[terms["plant"], : n + m] = spread[:, :-1]
    for term, signal, low, high in (
        ("core", "z", p_low, p_high),
        ("core", "held", i_low, i_high),
        ("clip", "wanted", clip_least, 1.0),
        ("move", "move", move_least, 1.0),
    ):
        radius[terms[term], names[signal]] = np.eye(m) * (high - low) / 2

    coupled, load_and_noise = np.zeros((2, count))
    coupled[terms["plant"]] = around.coupled
    load_and_noise[terms["plant"]][n:] = plant.noise[members.measurements]
    load_and_noise[terms["load"]] = plant.load[inputs]
    disturbed = load_and_noise.copy()
    disturbed[terms["plant"]] += abs(centre[:, -1]) + spread[:, -1] + sampled.rounding[:, -1]
    if region is not None:
        disturbed[terms["reference"]] = region.reference[followed]
        if law.residual is not None:
            disturbed[terms["residual"]] = law.residual.cap[inputs]
            next_s += law.residual.to_integral[np.ix_(members.integrators, inputs)] @ q["residual"]

    next_lag = lag + gains.filter_rate[:, None] * gap
    step = np.vstack([next_x, next_s, next_lag, u[slow], *(queue[:-1] for queue in queues)])
    rounding = np.zeros_like(step)
    rounding[:n] = sampled.rounding[:n, :-1] @ abs(np.vstack([x, applied]))
    p_rows = np.vstack(list(signals.values()))
    return Loop(step, p_rows, radius, coupled, disturbed, load_and_noise, names, rounding)


def _slices(**sizes: int) -> dict[str, slice]:
    ends = accumulate(sizes.values())
    return {
        name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
    }
