"""The plant in closed loop, for a batch of episodes, in JAX."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Law
from steadyhand.plants.analysis import linearise
from steadyhand.plants.graph import Graph
from steadyhand.plants.models import NonlinearModel
from steadyhand.simulation.task import Episodes, Task


class PlantState(NamedTuple):
    state: Array
    queue: Array  # (episodes, longest delay, inputs): past commands, the newest first


class Sample(NamedTuple):
    """One step of each episode. `output` is the measurement without its noise."""

    output: np.ndarray | jax.Array
    reference: np.ndarray | jax.Array
    command: np.ndarray | jax.Array
    error: np.ndarray | jax.Array  # the weighted norm


class Simulator(eqx.Module):
    """Numbers are arguments and only shapes are static, so like plants share compiled code."""

    x_point: Array
    u_point: Array
    y_point: Array
    tracked: Array
    error_weights: Array
    dt: Array
    graph: Graph | None = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    substeps: int = eqx.field(static=True)  # of a nonlinear model, or of Runge-Kutta on it
    longest_delay: int = eqx.field(static=True)

    @classmethod
    def of(cls, task: Task) -> Simulator:
        plant = task.plant
        model, n = plant.model, plant.model.shape[0]
        graph, x_point, substeps, dt = None, np.zeros(n), 0, plant.dt * task.stride
        if isinstance(model, NonlinearModel):
            graph, x_point = model.graph, model.point[:n]
            speed = abs(np.linalg.eigvals(linearise(plant).a)).max() * dt
            needed = np.clip(np.ceil(4 * speed), 1, 200 * task.stride)
            substeps = task.stride if plant.discrete else int(needed)
        points = x_point, plant.u_point, plant.y_point, plant.tracked, task.error_weights
        discrete, delay = graph is not None and plant.discrete, int(plant.delay_line.max())
        return cls(*points, np.array(dt), graph, discrete, substeps, delay)

    def start(self, episodes: Episodes) -> PlantState:
        return PlantState(
            episodes.state, jnp.repeat(episodes.command[:, None], self.longest_delay, 1)
        )

    def sense(self, episodes: Episodes, now: PlantState, k: Any) -> tuple[Array, Array, Array]:
        """The true output, the measurement and the reference at step k."""
        n = now.state.shape[-1]
        if self.graph is None:
            output = self.y_point + (episodes.dynamics[:, n:, :n] * now.state[:, None]).sum(-1)
        else:
            output = self._model(episodes, now.state, episodes.command)[1]
        held = jnp.where(k < episodes.switch, episodes.references[:, 0], episodes.references[:, 1])
        return (
            output,
            output + _cyclic(episodes.noise, k),
            held + _cyclic(episodes.reference_motion, k),
        )

    def advance(self, episodes: Episodes, now: PlantState, k: Any, command: Array) -> PlantState:
        """x+ = Ad x + Bd (u[k - delay] + load); a continuous nonlinear model by Runge-Kutta."""
        queue, n = now.queue, now.state.shape[-1]
        if self.longest_delay:
            queue = jnp.concatenate([command[:, None], queue], axis=1)
            due = jnp.arange(self.longest_delay + 1)[:, None] == episodes.delay[:, None]
            command, queue = jnp.where(due, queue, 0).sum(1), queue[:, :-1]
        applied = command + jnp.where(k >= episodes.load_start, episodes.load, 0)
        if self.graph is None:
            both = jnp.concatenate([now.state, applied - self.u_point], axis=-1)
            return PlantState((episodes.dynamics[:, :n] * both[:, None]).sum(-1), queue)

        def period(_: Any, x: Array) -> Array:
            return self._model(episodes, x, applied)[0] - self.x_point

        def runge_kutta(_: Any, x: Array) -> Array:
            h = self.dt / self.substeps
            slopes = [self._model(episodes, x, applied)[0]]
            for share in (0.5, 0.5, 1.0):
                slopes.append(self._model(episodes, x + share * h * slopes[-1], applied)[0])
            return x + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])

        if self.discrete and self.substeps == 1:
            return PlantState(period(0, now.state), queue)
        substep = period if self.discrete else runge_kutta
        return PlantState(jax.lax.fori_loop(0, self.substeps, substep, now.state), queue)

    def error(self, output: Array, reference: Array) -> Array:
        """|W (r - y)|, the Euclidean norm."""
        weighted = (reference - output[:, self.tracked]) * self.error_weights
        return jnp.sqrt((weighted**2).sum(-1) + 1e-30)  # the gradient stays finite at zero

    def _model(self, episodes: Episodes, state: Array, command: Array) -> tuple[Array, Array]:
        assert self.graph is not None
        inputs = [*(state + self.x_point).T, *command.T, *episodes.dynamics.T]
        outputs = [jnp.broadcast_to(v, len(state)) for v in self.graph.evaluate(jnp, inputs)]
        n = state.shape[-1]
        return jnp.stack(outputs[:n], -1), jnp.stack(outputs[n:], -1)


LoopState = tuple[PlantState, control.State]


def begin(simulator: Simulator, law: Law, episodes: Episodes) -> LoopState:
    now = simulator.start(episodes)
    return now, control.start(jnp, law, simulator.sense(episodes, now, 0)[1], episodes.command)


def close(
    simulator: Simulator, law: Law, episodes: Episodes, loop: LoopState, k: Any
) -> tuple[LoopState, Sample]:
    now, memory = loop
    output, measurement, reference = simulator.sense(episodes, now, k)
    memory, command = control.step(jnp, law, memory, measurement, reference)
    sample = Sample(output, reference, command, simulator.error(output, reference))
    return (simulator.advance(episodes, now, k, command), memory), sample


@eqx.filter_jit
def simulate(simulator: Simulator, law: Law, episodes: Episodes, steps: int) -> Sample:
    """Every step of every episode, with time as the first axis."""
    with jax.default_matmul_precision("highest"):
        return jax.lax.scan(
            lambda loop, k: close(simulator, law, episodes, loop, k),
            begin(simulator, law, episodes),
            jnp.arange(steps),
        )[1]


def _cyclic(table: Array, k: Any) -> Array:
    """Entry k of each episode's table; k is one number, or a column with one for each."""
    if jnp.ndim(k) == 0:
        return table[:, k % table.shape[1]]
    return table[jnp.arange(len(table)), k[:, 0] % table.shape[1]]
