"""The plant in closed loop, for a batch of episodes, in JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.arrays import clip
from steadyhand.controller.law import Array, Law
from steadyhand.plants.analysis import linearise
from steadyhand.plants.graph import Graph
from steadyhand.plants.models import NonlinearModel
from steadyhand.simulation.episodes import Episodes
from steadyhand.simulation.sparse import Entries
from steadyhand.simulation.task import Task

NOISE_GRAINS = 250  # a noisy reference takes at most about this many values in an episode
# A large plant's gradient keeps only every so many states, and runs the steps between them again.
# With 1, XLA fuses that run into the gradient and rounds it in two ways, so max() loses its slope.
STRETCH = 4


class PlantState(NamedTuple):
    state: Array
    queue: Array  # (episodes, longest delay, inputs): past commands, the newest first
    lag: Array  # the input through the lag in the unmodelled dynamics' weight
    position: Array  # what an outer loop sums ...
    demand: Array  # ... and what it adds to the reference


class Sensed(NamedTuple):
    output: Array  # the measurement without its noise
    measurement: Array
    reference: Array
    disturbance: Array  # the measured ones
    scored: Array  # whether this step's error counts

    @property
    def signals(self) -> tuple[Array, Array, Array]:
        """What a controller is given."""
        return self.measurement, self.reference, self.disturbance


class Sample(NamedTuple):
    """One step of each episode. `output` is the measurement without its noise."""

    output: np.ndarray | jax.Array
    reference: np.ndarray | jax.Array
    command: np.ndarray | jax.Array
    error: np.ndarray | jax.Array  # the weighted norm, or 0 before the episode is scored


class Simulator(eqx.Module):
    """Numbers are arguments and only shapes are static, so like plants share compiled code."""

    x_point: Array
    u_point: Array
    y_point: Array
    error_weights: Array
    dt: Array  # of a step
    periods: Array  # in a step
    grain: Array  # the periods for which a noisy reference holds each value
    turn: Array | None  # of each reference that is reached the short way round, or 0
    weight: Array | None  # (3, inputs): `Unmodelled.weight`
    entries: tuple[Entries, ...] | None  # of a `SparsePlant`
    tracked: tuple[int, ...] = eqx.field(static=True)
    measured: tuple[int, ...] = eqx.field(static=True)  # among the channels of a `Course`
    graph: Graph | None = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    substeps: int = eqx.field(static=True)  # of a nonlinear or a sparse model
    terms: int = eqx.field(static=True)  # of a sparse model's series
    longest_delay: int = eqx.field(static=True)

    @classmethod
    def of(cls, task: Task) -> Simulator:
        plant, periods = task.plant, task.decimation
        model, (n, m, _), t = plant.model, plant.model.shape, len(plant.tracked)
        graph, x_point, substeps, dt = None, np.zeros(n), 0, plant.dt * periods
        if isinstance(model, NonlinearModel):
            graph, x_point = model.graph, model.point[:n]
            speed = abs(np.linalg.eigvals(linearise(plant).a)).max() * dt
            needed = np.clip(np.ceil(4 * speed), 1, 200 * periods)
            substeps = periods if plant.discrete else int(needed)
        substeps, terms = task.sparse.series(periods) if task.sparse else (substeps, 0)
        turn = None if plant.wrap is None else plant.wrap[plant.tracked]
        outside = np.zeros(0) if plant.disturbances is None else plant.disturbances.measured
        return cls(
            x_point=x_point,
            u_point=plant.u_point,
            y_point=plant.y_point,
            error_weights=task.error_weights,
            dt=np.array(dt),
            periods=np.array(periods),
            grain=np.array(max(task.horizon // NOISE_GRAINS, 1)),
            turn=None if turn is None else turn * (plant.reference_span > 0.99 * turn),
            weight=None if plant.unmodelled is None else np.array(plant.unmodelled.weight(dt)),
            entries=task.sparse.entries if task.sparse else None,
            tracked=tuple(plant.tracked.tolist()),
            measured=tuple((t + m + np.flatnonzero(outside)).tolist()),
            graph=graph,
            discrete=substeps > 0 and plant.discrete,
            substeps=substeps,
            terms=terms,
            longest_delay=-(-int(plant.delay_line.max()) // periods),
        )

    def start(self, episodes: Episodes) -> PlantState:
        t, m, kick = len(self.tracked), len(self.u_point), episodes.outer.kick
        queue = jnp.repeat(episodes.command[:, None], self.longest_delay, 1)
        applied = episodes.command - self.u_point + episodes.course.base[:, t : t + m]
        return PlantState(episodes.state, queue, applied, jnp.zeros_like(kick), kick)

    def sense(self, episodes: Episodes, now: PlantState, k: Array) -> Sensed:
        output, course = self._output(episodes, now), episodes.course.at(jnp, k * self.periods)
        noise = _cyclic(episodes.reference_noise, k * self.periods // self.grain)
        reference = course[:, : len(self.tracked)] + noise + now.demand
        measurement = output + _cyclic(episodes.noise, k)
        scored = (k * self.periods >= episodes.scored_from)[:, 0]
        return Sensed(output, measurement, reference, _columns(course, self.measured), scored)

    def advance(self, episodes: Episodes, now: PlantState, k: Array, command: Array) -> PlantState:
        """x+ = Ad x + Bd (u[k - delay] + load) + Ed d, with u linear between whole steps."""
        queue, lag, t, m = now.queue, now.lag, len(self.tracked), len(self.u_point)
        if self.longest_delay:
            queue = jnp.concatenate([command[:, None], queue], axis=1)
            late = jnp.arange(self.longest_delay + 1)[:, None] - _cyclic(episodes.delay, k)[:, None]
            command, queue = (queue * jnp.maximum(1 - abs(late), 0)).sum(1), queue[:, :-1]
        course = episodes.course.at(jnp, k * self.periods)
        applied = command - self.u_point + course[:, t : t + m]
        if self.weight is not None:
            rate, low, high = self.weight
            error, lag = high * applied + (low - high) * lag, lag + rate * (applied - lag)
            applied = applied + episodes.unmodelled * error
        state = self._next_state(episodes, now.state, applied, course[:, t + m :])

        kick, gain, hold = episodes.outer
        away = self.followed(self._output(episodes, now)) - episodes.course.base[:, :t]
        position, due = now.position + away * self.periods, (k + 1) * self.periods % hold
        demand = clip(jnp, kick - gain * position, -abs(kick), abs(kick))
        demand = jnp.where(due < self.periods, demand, now.demand)
        # As when it is deployed, the learned part takes the reference as given.
        return PlantState(state, queue, lag, position, jax.lax.stop_gradient(demand))

    def followed(self, output: Array) -> Array:
        return _columns(output, self.tracked)

    def sample(self, sensed: Sensed, command: Array) -> Sample:
        """An angle's reference is taken in the turn that is nearest to it."""
        reference, y = sensed.reference, self.followed(sensed.output)
        if self.turn is not None:
            reference -= self.turn * jnp.round((reference - y) / (self.turn + (self.turn == 0)))
        return Sample(sensed.output, reference, command, self.norm(reference - y) * sensed.scored)

    def norm(self, error: Array) -> Array:
        """|W e|. Its gradient stays finite at zero."""
        return jnp.sqrt(((error * self.error_weights) ** 2).sum(-1) + 1e-24)

    def _output(self, episodes: Episodes, now: PlantState) -> Array:
        n = now.state.shape[-1]
        if self.entries is not None:
            return self.y_point + self._product(episodes, 2, now.state, len(self.y_point))
        if self.graph is None:
            return self.y_point + (episodes.dynamics[:, n:, :n] * now.state[:, None]).sum(-1)
        return self._model(episodes, now.state, episodes.command)[1]

    def _next_state(self, episodes: Episodes, x: Array, applied: Array, outside: Array) -> Array:
        """A continuous nonlinear model goes by Runge-Kutta."""
        if self.entries is not None:
            return self._by_series(episodes, x, applied)
        if self.graph is None:
            stacked = jnp.concatenate([x, applied, outside], axis=-1)
            return (episodes.dynamics[:, : x.shape[-1]] * stacked[:, None]).sum(-1)

        def model(x: Array) -> Array:
            return self._model(episodes, x, applied + self.u_point)[0]

        def substep(_: int, x: Array) -> Array:
            if self.discrete:
                return model(x) - self.x_point
            h, slopes = self.dt / self.substeps, [model(x)]
            for share in (0.5, 0.5, 1.0):
                slopes.append(model(x + share * h * slopes[-1]))
            return x + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])

        return _repeated(substep, self.substeps, x)

    def _by_series(self, episodes: Episodes, x: Array, applied: Array) -> Array:
        """x + h (f + h A / 2 (f + h A / 3 (f + ...))) in each substep, with f = A x + B u."""
        n, h = x.shape[-1], self.dt / self.substeps
        pushed = self._product(episodes, 1, applied, n)

        def substep(_: int, x: Array) -> Array:
            f = self._product(episodes, 0, x, n) + pushed

            def term(k: int, inner: Array) -> Array:
                return f + h / (self.terms - k) * self._product(episodes, 0, inner, n)

            return f if self.discrete else x + h * _repeated(term, self.terms - 1, f)

        return _repeated(substep, self.substeps, x)

    def _product(self, episodes: Episodes, part: int, vector: Array, size: int) -> Array:
        """Each episode's A, B or C times its vector, for a `part` of 0, 1 or 2."""
        assert self.entries is not None
        (rows, columns), first = self.entries[part], sum(len(x.rows) for x in self.entries[:part])
        values = episodes.dynamics[:, first : first + len(rows)]
        return jnp.zeros((len(vector), size)).at[:, rows].add(values * vector[:, columns])

    def _model(self, episodes: Episodes, state: Array, command: Array) -> tuple[Array, Array]:
        assert self.graph is not None
        inputs = [*(state + self.x_point).T, *command.T, *episodes.dynamics.T]
        outputs = [jnp.broadcast_to(v, len(state)) for v in self.graph.evaluate(jnp, inputs)]
        n = state.shape[-1]
        return jnp.stack(outputs[:n], -1), jnp.stack(outputs[n:], -1)


LoopState = tuple[PlantState, control.State]


def begin(simulator: Simulator, law: Law, episodes: Episodes) -> LoopState:
    now, base, u = simulator.start(episodes), episodes.course.base, episodes.command
    y, d = simulator.sense(episodes, now, 0).measurement, _columns(base, simulator.measured)
    resting = control.take_over(jnp, law, y, base[:, : len(simulator.tracked)], u, d)
    reset = control.start(jnp, law, y, u, d)
    return now, jax.tree.map(lambda *pair: jnp.where(episodes.settled, *pair), resting, reset)


def close(
    simulator: Simulator, law: Law, episodes: Episodes, loop: LoopState, k: Array
) -> tuple[LoopState, Sample]:
    now, memory = loop
    sensed = simulator.sense(episodes, now, k)
    memory, command = control.step(jnp, law, memory, *sensed.signals)
    return (simulator.advance(episodes, now, k, command), memory), simulator.sample(sensed, command)


@eqx.filter_jit
def simulate(simulator: Simulator, law: Law, episodes: Episodes, steps: int) -> Sample:
    """Every step of every episode, with time as the first axis."""
    run = partial(jax.lax.scan, partial(close, simulator, law, episodes))
    with jax.default_matmul_precision("highest"):
        first = begin(simulator, law, episodes)
        if simulator.entries is None:
            return run(first, jnp.arange(steps))[1]
        times = jnp.arange(steps + -steps % STRETCH).reshape(-1, STRETCH)
        found = jax.lax.scan(jax.checkpoint(run, prevent_cse=False), first, times)[1]
        return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:steps], found)


def _repeated(step: Callable[[int, Array], Array], count: int, x: Array) -> Array:
    return step(0, x) if count == 1 else jax.lax.fori_loop(0, count, step, x)


def _cyclic(table: Array, k: Array) -> Array:
    """Entry k of each episode's table; k is one number, or a column with one for each."""
    if jnp.ndim(k) == 0:
        return table[:, k % table.shape[1]]
    return table[jnp.arange(len(table)), k[:, 0] % table.shape[1]]


def _columns(array: Array, which: tuple[int, ...]) -> Array:
    """A slice where one will do: XLA is slow to gather, and slower to differentiate that."""
    first = min(which, default=0)
    if which == tuple(range(first, first + len(which))):
        return array[..., first : first + len(which)]
    return array[..., np.array(which)]
