"""Any controller on a task's plants: its cost in episodes, and its robustness over the range.

A controller has `begin(simulator, episodes)`, which gives its memory, and `step(memory, sensed)`,
which gives the next memory and the command. All of this needs JAX's float64.
"""

import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from steadyhand.controller import law as control
from steadyhand.design.analysis.margins import constant_range, corners
from steadyhand.design.analysis.response import inverse, largest_gain, sensitivity_scales, times
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.learning.loop.objective import taken
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scoring import negligible
from steadyhand.simulation.simulator import Simulator, begin

WORST_ERROR = 10.0  # weighted: what a step costs once the loop has diverged
FREQUENCIES = 200


class Ours(NamedTuple):
    law: control.Law

    def begin(self, simulator, episodes):
        return begin(simulator, self.law, episodes)[1]

    def step(self, memory, sensed):
        return control.step(jnp, self.law, memory, *sensed.signals)


class Scores(NamedTuple):
    cost: np.ndarray  # the integral of the weighted error
    beyond: np.ndarray  # how far a limit was crossed, over its distance from the operating point


class Judge:
    def __init__(self, task):
        plant, self.task, self.simulator = task.plant, task, Simulator.of(task)
        outputs, states = plant.output_box, plant.state_reach
        self.low = np.append(outputs.low - plant.y_point, states.low)
        self.high = np.append(outputs.high - plant.y_point, states.high)

    def __call__(self, controller, episodes, kind=None):
        steps, box = np.array(self.task.length(kind)), (self.low, self.high)
        cost, beyond = map(np.asarray, _scores(self.simulator, controller, episodes, steps, box))
        return Scores(cost + negligible(self.task, np.asarray(episodes.size))[0], beyond)


@eqx.filter_jit
def _scores(simulator, controller, episodes, steps, box):
    def advance(k, carry):
        now, memory, (cost, beyond) = carry
        sensed = simulator.sense(episodes, now, k)
        memory, command = controller.step(memory, sensed)
        error = jnp.fmin(simulator.sample(sensed, command).error, WORST_ERROR)
        signals = jnp.concatenate([sensed.output - simulator.y_point, now.state], axis=-1)
        past = jnp.maximum(-signals / abs(box[0]), signals / abs(box[1])).max(axis=-1) - 1
        past = jnp.where(error < WORST_ERROR, jnp.fmin(past, 1), 1)
        scores = cost + error * simulator.dt, jnp.maximum(beyond, past)
        return simulator.advance(episodes, now, k, command), memory, scores

    zero = jnp.zeros(len(episodes.state))
    first = simulator.start(episodes), controller.begin(simulator, episodes)
    return jax.lax.fori_loop(0, steps, advance, (*first, (zero, zero - 1)))[-1]


def at_rest(task, shares, references):
    """Episodes in which nothing happens, on the plant at each row of shares of its range."""
    plant, (low, high), m = task.plant, constant_range(task.plant), len(task.plant.inputs)
    factors, delay = np.split(low + shares * (high - low), [-m], axis=1)
    drawn = task.set_points(Draws(0, 0, 0, len(shares)), factors)
    state, needed, found = task.equilibrium(factors, references, np.zeros((len(shares), 0)))
    course = jax.tree.map(np.zeros_like, drawn.course)._replace(spans=drawn.course.spans)
    course.base[:, : references.shape[1]] = references
    episodes = drawn._replace(
        state=state,
        command=plant.u_point + needed,
        settled=found,
        course=course,
        delay=(delay.round() if plant.whole_delays else delay)[:, None],
        size=np.full(len(shares), task.size_of(plant.reference_span)),
    )
    inside = (plant.u_min < episodes.command) & (episodes.command < plant.u_max)
    return taken(episodes, found[:, 0] & inside.all(axis=1))


def grid(task, points):
    """Each corner of the plants at each point of a grid of references: shares, and references."""
    (low, high), span = constant_range(task.plant), task.reference_range
    shares = np.full((len(varied := corners((low < high).sum())), len(low)), 0.5)
    shares[:, low < high] = varied
    references = itertools.product(*np.linspace(span.low, span.high, points).T)
    return map(np.array, zip(*itertools.product(shares, references), strict=True))


class Robustness:
    """The loop linearised at the corners of the plants, all over the range of references."""

    def __init__(self, task):
        self.task, self.simulator = task, Simulator.of(task)
        self.rests = at_rest(task, *grid(task, 5 if len(task.plant.tracked) == 1 else 3))
        self.rests = self.rests._replace(noise=0 * self.rests.noise)
        self.references = self.rests.course.base[:, : len(task.plant.tracked)]
        self.angles = np.geomspace(0.02 / task.response, np.pi, FREQUENCIES)
        self.plants = [*map(np.asarray, _plant_matrices(self.simulator, self.rests))]
        self.gain = self.response(*self.plants)

    def response(self, a, b, c, d):
        """(plants, frequencies, outputs, inputs)."""
        z = np.exp(1j * self.angles)[:, None, None] * np.eye(a.shape[-1])
        each = zip(a, b, c, d, strict=True)
        return np.array([c @ np.linalg.solve(z - a, b[None]) + d for a, b, c, d in each])

    def matrices(self, controller):
        """From the measurement to the command, once the loop has rested for an episode."""
        steps = np.array(2 * self.task.horizon)
        return [*map(np.asarray, _matrices(self.simulator, controller, self.rests, steps))]

    def peaks(self, feedback):
        """For each plant: the design's peak sensitivity, then each command's ripple."""
        plant, gain, tracked = self.task.plant, self.gain, self.task.plant.tracked
        at_input = inverse(np.eye(gain.shape[-1]) - times(feedback, gain))
        noise = times(at_input, feedback)
        at_output = np.eye(len(tracked)) + times(gain[..., tracked, :], noise[..., tracked])
        pairs = zip((at_input, at_output), sensitivity_scales(plant), strict=True)
        peak = np.max([largest_gain(matrix * scale) for matrix, scale in pairs], axis=(0, 2))
        power = abs(noise) ** 2 @ (plant.noise**2 / 3)
        return np.column_stack([peak, np.sqrt(np.trapezoid(power, self.angles, axis=1) / np.pi)])

    def radius(self, matrices):
        """The largest size of a closed loop's eigenvalue."""
        a, b, c, _ = self.plants
        ak, bk, ck, dk = (np.broadcast_to(x, (len(a), *x.shape[-2:])) for x in matrices)
        return abs(np.linalg.eigvals(np.block([[a + b @ dk @ c, b @ ck], [bk @ c, ak]]))).max()


def _linearised(function, state, signal):
    """A, B, C and D of a function from (state, signal) to (next state, result)."""
    flat, unflatten = ravel_pytree(state)

    def vectors(flat, signal):
        after, result = function(unflatten(flat), signal)
        return ravel_pytree(after)[0], result[0]

    (a, b), (c, d) = jax.jacfwd(vectors, (0, 1))(flat, signal)
    return a, b[:, 0], c, d[:, 0]


def _alone(episodes):
    return jax.tree.map(lambda table: table[:, None], episodes)


@eqx.filter_jit
def _plant_matrices(simulator, rests):
    def one(rest):
        start = simulator.start(rest)

        def step(state, command):
            now = start._replace(state=state[0], queue=state[1])
            return simulator.advance(rest, now, 0, command)[:2], simulator.sense(
                rest, now, 0
            ).output

        return _linearised(step, start[:2], rest.command)

    return jax.vmap(one)(_alone(rests))


@eqx.filter_jit
def _matrices(simulator, controller, rests, steps):
    def one(rest):
        def advance(k, loop):
            memory, command = controller.step(loop[1], simulator.sense(rest, loop[0], k))
            return simulator.advance(rest, loop[0], k, command), memory

        def step(memory, y):
            return controller.step(memory, sensed._replace(measurement=y))

        first = simulator.start(rest), controller.begin(simulator, rest)
        now, memory = jax.lax.fori_loop(0, steps, advance, first)
        sensed = simulator.sense(rest, now, 0)
        return _linearised(step, memory, sensed.measurement)

    return jax.vmap(one)(_alone(rests))


def own_robustness(robustness, core):
    """Our feedback, its peaks, and the limits on another's: the design's, or ours if higher."""
    feedback = robustness.response(*robustness.matrices(Ours(core)))
    peaks = robustness.peaks(feedback).max(axis=0)
    return feedback, peaks, np.fmax(np.hstack(Requirements.of(robustness.task.plant)[:2]), peaks)
