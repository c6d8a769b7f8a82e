"""Learning the way into the funnels from any angle, by gradients through the plant's model.

The funnels are not in the loop. A step costs the square of each angle, in half turns from the
middle funnel's rest, and a share of log(1 + level^2), where that funnel is level <= 1.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from steadyhand.controller import law as control
from steadyhand.controller.arrays import Array
from steadyhand.controller.funnels import Funnels, by_cell
from steadyhand.controller.law import Law
from steadyhand.controller.recovery import Recovery
from steadyhand.learning.loop.objective import taken
from steadyhand.plants.analysis import linearise
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant, ranges
from steadyhand.simulation.episodes import Draws, Episodes
from steadyhand.simulation.simulator import PlantState, Sensed, Simulator
from steadyhand.simulation.task import Task

HIDDEN, UPDATES, BATCH, POOL, HELD_OUT = (32, 32), 600, 64, 4096, 256
STEPS, TIME_CONSTANTS = 64, 13.0  # of an episode, in the model's quickest
MOST_PERIODS = 64  # in one of those steps
LEARNING_RATE, LEVEL_WEIGHT, STEEPEST = 1e-2, 0.03, 5.0
TRAINING_STREAM, HELD_OUT_STREAM = 12, 13
Layers = tuple[tuple[Array, ...], tuple[Array, ...]]


def with_recovery(task: Task, law: Law, seed: int) -> Law:
    """`law` with a recovery, if the plant suits one and more held-out starts then end inside."""
    plant = task.plant
    if law.chain is None or not _suits(plant):
        return law
    speed = abs(np.log(np.linalg.eigvals(_sampled(plant)) + 1e-9 + 0j)).max()
    periods = max(round(TIME_CONSTANTS / STEPS / max(speed, 1e-9)), 1)
    if periods > MOST_PERIODS:
        return law
    tables = by_cell(law.chain.funnels)
    funnel = Funnels(*(table[len(table) // 2] for table in tables))
    learned = _learned(dataclasses.replace(task, decimation=periods), funnel, seed)
    starts = _starts(task, funnel, Draws(seed, HELD_OUT_STREAM, 0, HELD_OUT), 1.0)
    laws = law._replace(recovery=learned), law
    success = np.array([_ending_inside(task, one, starts, 4 * STEPS * periods) for one in laws])
    keep = success[0] > success[1]
    return law._replace(recovery=learned._replace(success=success)) if keep else law


def _suits(plant: Plant) -> bool:
    """Whether it measures its state, has limits, and is the same after a turn of some angle."""
    model, (n, m, _) = plant.model, plant.model.shape
    if plant.wrap is None or not isinstance(model, NonlinearModel):
        return False
    if model.graph.outputs[n:] != tuple(range(n)) or np.isinf(plant.u_max - plant.u_min).any():
        return False
    rng, middle = np.random.default_rng(0), ranges(plant.factors).centre

    def change(x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return model.graph.evaluate(np, [*x, *u, *middle])[:n] - plant.discrete * x

    with np.errstate(all="ignore"):
        x = plant.x_point + rng.random((8, n)) * np.where(plant.wrap > 0, plant.wrap, 0.1)
        pairs = zip(x, rng.uniform(plant.u_min, plant.u_max, (8, m)), strict=True)
        return all(
            np.allclose(change(x + turn, u), change(x, u), 1e-3, 1e-3 * abs(change(x, u)).max())
            for (x, u), turn in itertools.product(pairs, np.diag(plant.wrap))
        )


def _sampled(plant: Plant) -> np.ndarray:
    """A, of about one period."""
    a = linearise(plant).a
    return a if plant.discrete else np.eye(len(a)) + plant.dt * a


def _reach(funnel: Funnels, states: int) -> np.ndarray:
    return np.linalg.norm(np.linalg.inv(funnel.metric), axis=1)[:states]


def _starts(task: Task, funnel: Funnels, draws: Draws, spread: float) -> Episodes:
    """At any angle. Each other state is within `spread` times the funnel's reach of its rest."""
    plant, n = task.plant, task.plant.model.shape[0]
    assert plant.wrap is not None
    episodes = task.set_points(draws, task.factors(draws, shifted=False))
    radius = np.where(plant.wrap > 0, plant.wrap / 2, spread * _reach(funnel, n))
    course = episodes.course._replace(sizes=0 * episodes.course.sizes)
    course.base[:, len(plant.tracked) :] = episodes.course.sizes[:, 1, len(plant.tracked) :]
    state = funnel.centre[:n] + draws.uniform(-radius, radius, n)
    return episodes._replace(state=state, course=course)


def _learned(task: Task, funnel: Funnels, seed: int) -> Recovery:
    plant, (n, m, _), rng = task.plant, task.plant.model.shape, np.random.default_rng(seed)
    assert plant.wrap is not None
    angles = plant.wrap > 0
    pitch = 2 * np.pi * angles / np.where(angles, plant.wrap, 1)
    blank = Recovery(~angles / (2 * _reach(funnel, n)), pitch, np.zeros(2), (), ())
    shapes = list(itertools.pairwise([2 * n, *HIDDEN, m]))
    weights = tuple(rng.normal(size=shape) / math.sqrt(shape[0]) for shape in shapes)
    layers = weights, tuple(np.zeros(shape[1]) for shape in shapes)
    pool = _starts(task, funnel, Draws(seed, TRAINING_STREAM, 0, POOL), 2.0)
    order = rng.integers(POOL, size=(UPDATES, BATCH))
    goal = funnel.centre[:n], funnel.metric[:, :n], plant.u_min, plant.u_max
    layers = _descend(Simulator.of(task), blank, layers, pool, order, goal)
    weights, biases = jax.tree.map(lambda array: np.array(array, float), layers)
    return blank._replace(weights=weights, biases=biases)


@eqx.filter_jit
def _descend(
    simulator: Simulator,
    blank: Recovery,
    layers: Layers,
    pool: Episodes,
    order: Array,
    goal: tuple[Array, ...],
) -> Layers:
    rest, metric, low, high = goal
    rate = optax.cosine_decay_schedule(LEARNING_RATE, len(order), 0.02)
    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(rate))

    def loss(layers: Layers, episodes: Episodes) -> Array:
        recovery = blank._replace(weights=layers[0], biases=layers[1])

        def step(now: PlantState, k: Array) -> tuple[PlantState, Array]:
            y = simulator.sense(episodes, now, k).measurement - simulator.y_point
            wanted = recovery.command(jnp, y, low, high)
            # A command at its limit must still feel a gradient.
            command = wanted + jax.lax.stop_gradient(wanted.clip(low, high) - wanted)
            now = simulator.advance(
                episodes, now._replace(state=_tamed(now.state, metric)), k, command
            )
            turns = jnp.round((now.state - rest) * blank.pitch / (2 * np.pi))
            away = now.state - rest - 2 * np.pi * turns / jnp.where(blank.pitch > 0, blank.pitch, 1)
            level = jnp.log1p(((away @ metric.T) ** 2).sum(-1))
            return now, ((away * blank.pitch / np.pi) ** 2).sum(-1) + LEVEL_WEIGHT * level

        return jax.lax.scan(step, simulator.start(episodes), jnp.arange(STEPS))[1].sum(0).mean()

    def update(carry: tuple[Layers, optax.OptState], which: Array) -> tuple[tuple, None]:
        steps, state = optimiser.update(jax.grad(loss)(carry[0], taken(pool, which)), carry[1])
        return (optax.apply_updates(carry[0], steps), state), None

    return jax.lax.scan(update, (layers, optimiser.init(layers)), order)[0][0]


@jax.custom_gradient
def _tamed(state: Array, metric: Array) -> tuple:
    """Near a saddle an episode's gradient grows without bound, and must not drown the others."""

    def backward(gradient: Array) -> tuple[Array, Array]:
        size = jnp.linalg.norm(gradient / jnp.linalg.norm(metric, axis=0), axis=-1, keepdims=True)
        return gradient / jnp.maximum(size * len(gradient) / STEEPEST, 1), 0 * metric

    return state, backward


def _ending_inside(task: Task, law: Law, starts: Episodes, steps: int) -> float:
    """With the whole law, and with no residual, since that is yet to be learned."""
    simulator, law = Simulator.of(task), law._replace(residual=None)
    now, sensed = _advance(simulator, starts, None, np.array(0), None)
    state = control.start(np, law, np.array(sensed.measurement, float), starts.command)
    with np.errstate(all="ignore"):
        for k in range(steps):
            y, r = (np.array(signal, float) for signal in sensed[1:3])
            state, command = control.step(np, law, state, y, r)
            now, sensed = _advance(simulator, starts, now, np.array(k), command)
    assert state.governor is not None
    return float((state.governor.lost == 0).mean())


@eqx.filter_jit
def _advance(
    simulator: Simulator, episodes: Episodes, now: PlantState | None, k: Array, command: Array
) -> tuple[PlantState, Sensed]:
    after = (
        simulator.start(episodes) if now is None else simulator.advance(episodes, now, k, command)
    )
    return after, simulator.sense(episodes, after, k + 1)
