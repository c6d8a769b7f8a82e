"""That the checker's model of the controller explains the code that runs.

Pairs of runs take one random step of the real law, from small signals to some far past the limits.
Their difference must be a step of the model, with each unknown term within its bound.
"""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.cells import matrix_part
from steadyhand.certificate.condition import require
from steadyhand.certificate.loop import (
    Surroundings,
    block_linear,
    close_loop,
    references,
    remembered,
    start_model,
)
from steadyhand.certificate.proof import Members, Proof, SlopeBox
from steadyhand.certificate.sampling import Sampled
from steadyhand.certificate.scope import Global
from steadyhand.controller import law as control
from steadyhand.controller.build import is_feedforward, layout_of, sparse
from steadyhand.controller.law import Law, State
from steadyhand.controller.residual import Budget, Residual
from steadyhand.plants.plant import Plant

PAIRS = 24
TOLERANCE = 1e-9  # of the numbers that a step adds up
_FAILURE = "law: the code that runs does not do what the proof's model of it does"


def require_conformance(plant: Plant, law: Law, proof: Proof) -> None:
    frame, at, rng = law.frame, layout_of(law), np.random.default_rng(0)
    m, width = len(plant.inputs), frame.command_max - frame.command_min
    # Each entry of w is scaled to move some command by about that command's range.
    unit = np.where(np.isfinite(width), width, frame.command_scale)
    effect = ((abs(law.linear.proportional) + abs(law.linear.integral)) / unit[:, None]).max(axis=0)
    size = 1 / np.where(effect > 0, effect, 1)
    size[at.commands] = np.resize(unit, len(size[at.commands]))
    w = size * rng.normal(size=(2, PAIRS, len(size))) * np.logspace(-4, 1, PAIRS)[:, None]
    s, y, r, d, commands = (w[..., part] for part in at)
    measurement, reference = frame.measurement_point + y, frame.measurement_point[frame.tracked] + r

    runs = sparse(law)
    rest = control.start(np, runs, measurement, frame.command_point + 0 * commands[..., :m], d)
    before = State(
        s, frame.command_point + commands[..., :m], commands[..., m:], y, r, _budget(law, rest, rng)
    )
    turns = 0 if law.wrap is None else law.wrap.measurement * rng.integers(-2, 3, y.shape)
    after, command = control.step(np, runs, before, measurement + turns, reference, d)
    push = 0 * command
    if law.residual is not None:
        push = _push(runs, before, measurement, reference, d)
        require(abs(push) <= law.residual.cap, _FAILURE)
    if isinstance(law.residual, Residual):
        _require_budget(
            law.residual,
            before.budget,
            after.budget,
            np.concatenate([after.reference, d], -1),
            push,
        )
    if is_feedforward(law):
        other = _push(runs, _with_other_plant(law, before), measurement[::-1], reference, d)
        require(other == push, _FAILURE + ": its feed-forward reads the plant")
    wanted = control.core(law.core, w @ law.linear.proportional.T, w @ law.linear.integral.T) + push
    clipped = np.clip(frame.command_point + wanted, plant.u_min, plant.u_max)
    seen = {"w": w, "residual": push, "wanted": wanted, "clipped": clipped, "u": command}
    seen |= {"next": after.linear, "past": np.concatenate([after.command, after.earlier], axis=-1)}
    seen |= {"y": measurement, "r": reference}
    # Each pair's difference, and the size of the numbers from which that was taken.
    gaps = {name: np.stack([run[1] - run[0], abs(run).sum(axis=0)]) for name, run in seen.items()}
    summed = _reset_sums(law, rest.measurement, d)
    for members in map(proof.partition.members, range(len(proof.blocks))):
        _require_step(plant, law, proof.box, members, gaps)
        if proof.scope.has_region:
            model, first = start_model(plant, law, proof.box, members), rest.measurement
            first = np.concatenate([first[..., members.measurements], d], axis=-1)
            error = abs(rest.linear[..., members.controller] - first @ model.centre.T)
            allowed = abs(first @ model.z.T) @ model.spread.T
            allowed += TOLERANCE * summed[..., members.controller]
            require(error <= allowed, _FAILURE + " at a reset")


def _reset_sums(law: Law, y: np.ndarray, d: np.ndarray) -> np.ndarray:
    """The size of the numbers that a reset adds up for each state. They may cancel."""
    linear, signals = law.linear, abs(np.concatenate([y, y[..., law.frame.tracked], d], axis=-1))
    s, z = np.split(signals @ abs(linear.reset[:, : signals.shape[-1]]).T, [len(linear.bias)], -1)
    w = np.concatenate([s, signals], axis=-1)
    return s + (z + w @ abs(linear.integral[:, : w.shape[-1]]).T) @ abs(linear.bias).T


def _budget(law: Law, rest: State, rng: np.random.Generator) -> Budget:
    """Any that can occur, from far below its floor up to its ceiling."""
    level, history = rest.budget
    if not isinstance(law.residual, Residual):
        return Budget(rng.random(level.shape), history)
    part = law.residual
    level = part.ceiling * np.exp(-20 * rng.random(level.shape) ** 2)
    size = (
        np.resize(part.unit, history.shape[-1]) * level[..., :1] * rng.integers(2, size=(PAIRS, 1))
    )
    return Budget(level, history + size * rng.normal(size=history.shape))


def _push(law: Law, state: State, y: np.ndarray, r: np.ndarray, d: np.ndarray) -> np.ndarray:
    assert law.residual is not None
    signals = control.sense(np, law, state, y, r, d)
    action = law.residual.action(np, control.features(np, law, state, signals))
    return action * law.residual.authority(np, signals.budget.level)


def _require_budget(
    part: Residual, before: Budget, after: Budget, moving: np.ndarray, push: np.ndarray
) -> None:
    """The residual keeps to a budget that only movement of r and d refills."""
    last, seen = (budget.history[..., : len(part.watch)] for budget in (before, after))
    faded = np.maximum(part.fade * (before.level + part.floor) - part.floor, 0)
    level = np.minimum(faded + abs(seen - last) @ part.watch, part.ceiling)
    level = level + TOLERANCE * (level + part.floor)
    allowed = part.cap * level[..., part.group[-len(part.cap) :]]
    failure = _FAILURE + ": the residual exceeds its budget"
    require(after.level <= level, failure)
    require(abs(push) <= allowed, failure)
    require(seen == moving, failure)


def _with_other_plant(law: Law, state: State) -> State:
    """Each run with its own past of r and d, and all else from the other run of its pair."""
    assert isinstance(law.residual, Residual)
    (level, history), part = state.budget, law.residual
    own = np.arange(history.shape[-1]) % len(part.unit) < len(part.watch)
    budget = Budget(level, np.where(own, history, history[::-1]))
    return State._make([*(array[::-1] for array in state[:4]), state.reference, budget, None])


def _require_step(
    plant: Plant, law: Law, box: SlopeBox, members: Members, gaps: dict[str, np.ndarray]
) -> None:
    (n, m, _, _), inputs, at = map(len, members), members.inputs, layout_of(law)
    rows, columns = map(len, matrix_part(plant, members))
    outside = np.zeros(0, bool) if plant.disturbances is None else plant.disturbances.measured
    nothing = np.zeros((rows, columns + len(outside) + 1))
    none = Sampled(nothing, nothing, nothing, np.zeros(m, int))
    loop = close_loop(plant, law, box, Global(), members, none, Surroundings.none(plant, members))
    assert loop.terms is not None
    lengths = remembered(law, block_linear(plant, law, members), members)
    line = [i + len(plant.inputs) * np.arange(k) for i, k in zip(inputs, lengths, strict=True)]
    kept = np.concatenate([inputs[np.isfinite(plant.rate_limit[inputs])], *line])
    w, past = gaps["w"], gaps["w"][..., at.commands]

    # The plant's state is zero, so the measurement is all in its unknown term.
    size = len(loop.step)
    both = np.zeros((2, PAIRS, size + len(loop.radius)))
    own = slice(n, n + len(members.controller) + len(kept))
    both[..., own] = np.concatenate([w[..., members.controller], past[..., kept]], axis=-1)
    q = {name: both[..., size:][..., term] for name, term in loop.terms.items()}
    q["plant"][..., n:] = gaps["y"][..., members.measurements]
    q["reference"][:] = gaps["r"][..., references(plant, members)]
    q["disturbance"][..., outside] = w[..., at.disturbance]
    q["residual"][:] = gaps["residual"][..., inputs]
    last = past[0][..., inputs] * np.isfinite(plant.rate_limit[inputs])
    for term, signal, value in (
        ("core", "wanted", gaps["wanted"][0][..., inputs]),
        ("clip", "move", gaps["clipped"][0][..., inputs] - last),
        ("move", "u", gaps["u"][0][..., inputs]),
    ):
        made = loop.signals[loop.names[signal]]
        q[term][0] = value - both[0] @ made.T
        rounding = (
            both[1] @ abs(made).T + gaps["u"][1][..., inputs] + gaps["clipped"][1][..., inputs]
        )
        q[term][1] = rounding
        allowed = abs(both[0] @ loop.signals.T) @ loop.radius[loop.terms[term]].T
        require(abs(q[term][0]) <= allowed + TOLERANCE * rounding, _FAILURE)
    real = np.concatenate([gaps["next"][..., members.controller], gaps["past"][..., kept]], axis=-1)
    error = abs(real[0] - both[0] @ loop.step[own].T)
    require(error <= TOLERANCE * (real[1] + both[1] @ abs(loop.step[own]).T), _FAILURE)
