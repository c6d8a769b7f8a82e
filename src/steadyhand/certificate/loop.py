"""One block of the closed loop, as a known linear map plus bounded unknown terms.

    X+ = step @ [X; q]      p = signals @ [X; q]      |q| <= radius @ |p| + coupled + disturbed

X is the difference between two runs in the plant's state, the controller's, the last command if it
is rate-limited, and the line of past commands. The controller's matrices are the law's own, and
`conformance` holds this model against the code that runs them.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.cells import matrix_part
from steadyhand.certificate.proof import Members, SlopeBox
from steadyhand.certificate.sampling import Sampled
from steadyhand.certificate.scope import Scope
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law, Linear
from steadyhand.plants.plant import Plant


class Loop(NamedTuple):
    step: np.ndarray
    signals: np.ndarray
    radius: np.ndarray
    coupled: np.ndarray  # from other blocks, while they keep to the envelope
    disturbed: np.ndarray  # from load and noise; in a region also reference, residual and drift
    load_and_noise: np.ndarray
    names: dict[str, slice]  # of the signals
    rounding: np.ndarray | float = 0.0  # bounds the error in `step`, entry by entry
    terms: dict[str, slice] | None = None


class Surroundings(NamedTuple):
    """What one block meets of the rest, over its own rows of the model's matrix."""

    radius: np.ndarray
    coupled: np.ndarray

    @classmethod
    def none(cls, plant: Plant, members: Members) -> Surroundings:
        rows, columns = map(len, matrix_part(plant, members))
        return cls(np.zeros((rows, columns + 1)), np.zeros(rows))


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


def block_columns(plant: Plant, law: Law, members: Members) -> np.ndarray:
    """A block's entries of the law's w. Every block may read the measured disturbances."""
    at, size = layout_of(law), law.linear.dynamics.shape[1]
    periods = np.arange(at.commands.start, size, len(plant.inputs))
    return np.concatenate(
        [
            members.controller,
            at.measurement.start + members.measurements,
            at.reference.start + references(plant, members),
            np.arange(at.disturbance.start, at.disturbance.stop),
            (periods[:, None] + members.inputs).ravel(),
        ]
    )


def block_indices(plant: Plant, law: Law, members: Members) -> list[tuple[np.ndarray, np.ndarray]]:
    """Where a block's part stands in each matrix of `Linear`."""
    s, u, w = members.controller, members.inputs, block_columns(plant, law, members)
    n, signals = len(law.linear.bias), w[len(s) :]
    places = (s, w), (u, w), (u, w), (s, u), (np.append(s, n + u), signals - n), (s, u)
    return [(rows[:, None], columns) for rows, columns in places]


def block_linear(plant: Plant, law: Law, members: Members) -> Linear:
    places = block_indices(plant, law, members)
    return Linear(*(matrix[at] for matrix, at in zip(law.linear, places, strict=True)))


def remembered(law: Law, own: Linear, members: Members) -> np.ndarray:
    """For each input, the age of the oldest command that the block's controller reads."""
    m, at = len(members.inputs), layout_of(law)
    periods = (law.linear.dynamics.shape[1] - at.commands.start) // len(law.frame.command_point)
    read = np.vstack(own[:3])[:, -periods * m :].any(axis=0).reshape(periods, m)
    return (read * np.arange(1, periods + 1)[:, None]).max(axis=0)


def close_loop(
    plant: Plant,
    law: Law,
    box: SlopeBox,
    scope: Scope,
    members: Members,
    sampled: Sampled,
    delay: np.ndarray,
    around: Surroundings,
) -> Loop:
    own, inputs = block_linear(plant, law, members), members.inputs
    n, m, p, states = map(len, members)
    followed, lengths = references(plant, members), np.maximum(delay, remembered(law, own, members))
    slow = np.isfinite(plant.rate_limit[inputs])
    clip_least, move_least = (least[inputs, None] for least in scope.least_slopes(plant, law))
    p_low, p_high, i_low, i_high = box.faces[:, inputs, None]

    parts = slices(x=n, s=states, last=int(slow.sum()), line=int(lengths.sum()))
    terms = slices(plant=n + p, load=m, reference=len(followed), core=m, residual=m, clip=m, move=m)
    size, count = parts["line"].stop, terms["move"].stop
    basis = np.eye(size + count)
    x, s, last, line = (basis[part] for part in parts.values())
    q = {name: basis[size:][term] for name, term in terms.items()}
    lines = np.split(line, np.cumsum(lengths)[:-1])
    centre, spread = sampled.centre, sampled.radius + around.radius

    y = centre[n:, :n] @ x + q["plant"][n:]
    w = np.zeros((own.dynamics.shape[1], len(basis)))
    known = np.vstack([s, y, q["reference"]])
    w[: len(known)] = known
    for index, past in enumerate(lines):
        taps = w[len(known) + index :: m]
        taps[: len(past)] = past[: len(taps)]
    z, h = own.proportional @ w, own.integral @ w
    wanted = (p_low + p_high) / 2 * z + (i_low + i_high) / 2 * h + q["core"] + q["residual"]
    previous = np.eye(m)[:, slow] @ last
    move = (1 + clip_least) / 2 * wanted + q["clip"] - previous
    u = previous + (1 + move_least) / 2 * move + q["move"]
    next_s = s + own.dynamics @ w + own.antiwindup @ (u - wanted)
    if law.residual is not None:
        next_s += law.residual.to_integral[np.ix_(members.controller, inputs)] @ q["residual"]
    queues = [np.vstack(pair) for pair in zip(u, lines, strict=True)]
    applied = np.array([queue[age] for queue, age in zip(queues, delay, strict=True)]) + q["load"]
    next_x = centre[:n, :n] @ x + centre[:n, n:-1] @ applied + q["plant"][:n]
    step = np.vstack([next_x, next_s, u[slow], *(queue[:-1] for queue in queues)])
    rounding = np.zeros_like(step)
    rounding[:n] = sampled.rounding[:n, :-1] @ abs(np.vstack([x, applied]))

    signals = {"x": x, "applied": applied, "y": y, "z": z, "h": h}
    signals |= {"wanted": wanted, "move": move, "u": u}
    names = slices(**{name: len(signal) for name, signal in signals.items()})
    radius = np.zeros((count, names["u"].stop))
    radius[terms["plant"], : n + m] = spread[:, :-1]
    for term, signal, low, high in (
        ("core", "z", p_low, p_high),
        ("core", "h", i_low, i_high),
        ("clip", "wanted", clip_least, 1.0),
        ("move", "move", move_least, 1.0),
    ):
        radius[terms[term], names[signal]] = np.eye(m) * (high - low) / 2

    coupled, load_and_noise = np.zeros((2, count))
    coupled[terms["plant"]] = around.coupled
    load_and_noise[terms["plant"]][n:] = plant.noise[members.measurements]
    load_and_noise[terms["load"]] = plant.load[inputs]
    disturbed = load_and_noise.copy()
    if scope.anchored:
        disturbed[terms["plant"]] += abs(centre[:, -1]) + spread[:, -1] + sampled.rounding[:, -1]
        disturbed[terms["reference"]] = scope.reference_radius(plant)[followed]
        disturbed[terms["residual"]] = 0 if law.residual is None else law.residual.cap[inputs]
    p_rows = np.vstack(list(signals.values()))
    return Loop(step, p_rows, radius, coupled, disturbed, load_and_noise, names, rounding, terms)


class Start(NamedTuple):
    """After `reset()` at the operating point's command, |s - centre y| <= spread |z y|."""

    centre: np.ndarray
    spread: np.ndarray
    z: np.ndarray


def start_model(plant: Plant, law: Law, box: SlopeBox, members: Members) -> Start:
    """The reset finds the h with core(z, h) = 0: it is -z times a ratio of the core's slopes."""
    own, (_, _, p, states) = block_linear(plant, law, members), map(len, members)
    tracked = np.searchsorted(members.measurements, plant.tracked[references(plant, members)])
    signals = np.eye(own.reset.shape[1], p)
    signals[p : p + len(tracked)] = signals[tracked]  # the first reference is the output
    s, z = np.split(own.reset @ signals, [states])
    p_low, p_high, i_low, i_high = box.faces[:, members.inputs]
    least, most = p_low / i_high, p_high / i_low
    h = -(least + most)[:, None] / 2 * z - own.integral @ np.vstack([s, signals])
    return Start(s + own.bias @ h, abs(own.bias) * (most - least) / 2, z)


def slices(**sizes: int) -> dict[str, slice]:
    ends = accumulate(sizes.values())
    return {
        name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
    }
