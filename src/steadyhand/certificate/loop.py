"""One block of the closed loop, as a known linear map plus bounded unknown terms.

    X+ = step @ [X; q]      p = signals @ [X; q]      |q| <= radius @ |p| + coupled + disturbed

X is the difference between two runs in the plant's state, the controller's, the last command if it
is rate-limited, the line of past commands, and the weight of the unmodelled dynamics. Their term
keeps to its bound in the sum of squares over time, not at each instant. The controller's matrices
are the law's own, and `conformance` holds this model against the code that runs them.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.cells import matrix_part
from steadyhand.certificate.correlated import Directions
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
    own = np.zeros(len(plant.measurements), bool)
    own[members.measurements] = True
    return np.flatnonzero(own[plant.tracked])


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
    around: Surroundings,
    saturating: bool = True,
    gains: np.ndarray | None = None,
) -> Loop:
    """Without `saturating`, the loop for as long as no limit is reached.

    With `gains`, the limits and rate limits are those gains, and `radius` leaves their terms out.
    """
    own, inputs, late = block_linear(plant, law, members), members.inputs, sampled.late
    (n, m, p, states), followed = map(len, members), references(plant, members)
    lengths = np.maximum(sampled.delay, remembered(law, own, members))
    for one in late:
        lengths[one.input] = max(lengths[one.input], one.age + 1)
    slow, outside = np.isfinite(plant.rate_limit[inputs]), plant.disturbances
    least = most = np.ones((2, 1, 1)) if gains is None else gains[:, inputs, None]
    if saturating and gains is None:
        least = np.array(scope.least_slopes(plant, law))[:, inputs, None]
    p_low, p_high, i_low, i_high = box.faces[:, inputs, None]
    bound = np.zeros(0) if outside is None else outside.bound
    weighted = m * (plant.unmodelled is not None)

    parts = slices(x=n, s=states, last=int(slow.sum()), line=int(lengths.sum()), weight=weighted)
    sizes = {"plant": n + p, "load": m, "reference": len(followed), "core": m, "residual": m}
    sizes |= {"clip": m, "move": m, "delay": m * bool(late), "unmodelled": weighted}
    none = Directions(np.zeros((n + p, 0)), np.zeros((0, sampled.centre.shape[1])), np.zeros(0))
    left, right, reach = sampled.directions or none
    terms = slices(**sizes, disturbance=len(bound), parameters=len(reach))
    size, count = parts["weight"].stop, terms["parameters"].stop
    basis = np.eye(size + count)
    x, s, last, line, weight = (basis[part] for part in parts.values())
    q = {name: basis[size:][term] for name, term in terms.items()}
    lines = np.split(line, np.cumsum(lengths)[:-1])

    # The controller, as `controller.law` has it.
    y = sampled.centre[n:, :n] @ x + q["plant"][n:] + left[n:] @ q["parameters"]
    measured = q["disturbance"] if outside is None else q["disturbance"][outside.measured]
    w, known = (
        np.zeros((len(own.dynamics.T), len(basis))),
        np.vstack([s, y, q["reference"], measured]),
    )
    w[: len(known)] = known
    for index, past in enumerate(lines):
        taps = w[len(known) + index :: m]
        taps[: len(past)] = past[: len(taps)]
    z, h = own.proportional @ w, own.integral @ w
    wanted = (p_low + p_high) / 2 * z + (i_low + i_high) / 2 * h + q["core"] + q["residual"]
    previous = np.eye(m)[:, slow] @ last
    move = (most[0] + least[0]) / 2 * wanted + q["clip"] - previous
    u = previous + (most[1] + least[1]) / 2 * move + q["move"]
    next_s = s + own.dynamics @ w + own.antiwindup @ (u - wanted)
    if law.residual is not None:
        next_s += law.residual.to_integral[np.ix_(members.controller, inputs)] @ q["residual"]

    # The way to the plant: the delay, the load, and what is not modelled.
    queues = [np.vstack(pair) for pair in zip(u, lines, strict=True)]
    changes = np.array([np.diff(queues[one.input][one.age :][:2], axis=0)[0] for one in late])
    changes, shares = changes.reshape(len(late), len(basis)), np.zeros((2, m, len(late)))
    remainder = np.reshape([(one.centre, one.slope, one.radius) for one in late], (-1, 3, n)).T
    for index, one in enumerate(late):
        shares[:, one.input, index] = (one.least + one.most) / 2, (one.most - one.least) / 2
    applied = np.array([queue[age] for queue, age in zip(queues, sampled.delay, strict=True)])
    applied += q["load"] + (shares[0] @ changes + q["delay"] if late else 0)
    error, next_weight = weight, weight
    if plant.unmodelled is not None:
        rate, low, high = (part[:, None] for part in plant.unmodelled.weight(plant.dt))
        error, next_weight = (
            high * applied + (low - high) * weight,
            weight + rate * (applied - weight),
        )
        applied = applied + q["unmodelled"]
    driving = np.vstack([x, applied, q["disturbance"]])
    next_x = sampled.centre[:n, :-1] @ driving + remainder[:, 0] @ changes + q["plant"][:n]
    next_x += left[:n] @ q["parameters"]
    # If an input has one late command, its term in the delay is that command's alone.
    inputs_late = [one.input for one in late]
    alone = np.bincount(inputs_late, minlength=m)[inputs_late] == 1
    next_x += (remainder[:, 1] * alone) @ q["delay"][inputs_late]
    step = np.vstack([next_x, next_s, u[slow], *(queue[:-1] for queue in queues), next_weight])
    rounding = np.zeros_like(step)
    rounding[:n] = sampled.rounding[:n, :-1] @ abs(driving)

    signals = {"x": x, "applied": applied, "y": y, "z": z, "h": h, "wanted": wanted, "move": move}
    signals |= {"u": u, "changes": changes, "error": error, "along": right[:, :-1] @ driving}
    names = slices(**{name: len(signal) for name, signal in signals.items()})
    radius = np.zeros((count, names["along"].stop))
    radius[terms["plant"], : n + m] = sampled.radius[:, : n + m] + around.radius[:, :-1]
    swing = abs(remainder[:, 1]) * shares[1].sum(axis=0)
    radius[:n, names["changes"]] = remainder[:, 2] + swing * ~alone
    if plant.unmodelled is not None:  # the error acts on the remainder too, at its largest gain
        largest = plant.unmodelled.high[[one.input for one in late]]
        radius[:n, names["changes"]] += largest * (abs(remainder[:, 0]) + swing + remainder[:, 2])
    radius[terms["delay"], names["changes"]] = shares[1, : m * bool(late)]
    radius[terms["unmodelled"], names["error"]] = np.eye(weighted)
    radius[terms["parameters"], names["along"]] = np.diag(reach)
    for term, signal, lowest, highest in (
        ("core", "z", p_low, p_high),
        ("core", "h", i_low, i_high),
        ("clip", "wanted", least[0], most[0]),
        ("move", "move", least[1], most[1]),
    ):
        radius[terms[term], names[signal]] = np.eye(m) * (highest - lowest) / 2

    coupled, load_and_noise = np.zeros((2, count))
    coupled[terms["plant"]] = around.coupled
    load_and_noise[terms["plant"]] = sampled.radius[:, n + m : -1] @ bound
    load_and_noise[terms["plant"]][n:] += plant.noise[members.measurements]
    load_and_noise[terms["load"]], load_and_noise[terms["disturbance"]] = plant.load[inputs], bound
    disturbed = load_and_noise.copy()
    if scope.anchored:
        drift = abs(sampled.centre) + sampled.radius + sampled.rounding
        disturbed[terms["plant"]] += drift[:, -1] + around.radius[:, -1]
        disturbed[terms["reference"]] = scope.reference_radius(plant)[followed]
        disturbed[terms["residual"]] = 0 if law.residual is None else law.residual.cap[inputs]
    p_rows = np.vstack(list(signals.values()))
    return Loop(step, p_rows, radius, coupled, disturbed, load_and_noise, names, rounding, terms)


class Start(NamedTuple):
    """After `reset()` at the operating point's command, |s - centre v| <= spread |z v|.

    v is the first measurement, and then the measured disturbances.
    """

    centre: np.ndarray
    spread: np.ndarray
    z: np.ndarray


def start_model(plant: Plant, law: Law, box: SlopeBox, members: Members) -> Start:
    """The reset finds the h with core(z, h) = 0: it is -z times a ratio of the core's slopes."""
    own, (_, _, p, states) = block_linear(plant, law, members), map(len, members)
    tracked = np.searchsorted(members.measurements, plant.tracked[references(plant, members)])
    y, d = np.split(np.eye(p + len(plant.measured_disturbances)), [p])
    signals = np.vstack([y, y[tracked], d])  # the first reference is the output
    signals = np.pad(signals, ((0, own.reset.shape[1] - len(signals)), (0, 0)))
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
