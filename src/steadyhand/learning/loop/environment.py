"""A loop as an environment for PPO and TD3, and the bounded actor that makes them C-PPO and C-TD3.

The action is what the core adds to the PI, in command scales, then the residual from -1 to 1.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Law
from steadyhand.learning.environment import Step
from steadyhand.learning.loop.objective import origin_at, step_cost
from steadyhand.learning.policy import Policy, Weights, law_with
from steadyhand.simulation.simulator import PlantState, Sample, Simulator, begin
from steadyhand.simulation.task import CostWeights, Episodes


class Running(NamedTuple):
    episodes: Episodes
    now: PlantState
    memory: control.State
    first_output: Array
    k: Array


class LoopEnvironment(eqx.Module):
    """Each reset draws from `pool`, which the caller renews as training goes on."""

    simulator: Simulator
    penalties: CostWeights
    law: Law
    pool: Episodes
    length: Array

    def reset(self, key: Array, count: int) -> tuple[Running, Array]:
        chosen = jax.random.randint(key, (count,), 0, len(self.pool.state))
        episodes = jax.tree.map(lambda table: table[chosen], self.pool)
        now, memory = begin(self.simulator, self.law, episodes)
        k = jnp.zeros((count, 1), int)
        running = Running(episodes, now, memory, self.simulator.sense(episodes, now, k)[0], k)
        return running, self._observe(running)

    def step(self, running: Running, action: Array, key: Array) -> Step:
        episodes, now, before, first_output, k = running
        law, m = self.law, before.command.shape[-1]
        signals = self._signals(running)
        core = signals.proportional + signals.integral + action[:, :m] * law.frame.command_scale
        memory, command = control.act(jnp, law, before, signals, core, action[:, m:])
        now = self.simulator.advance(episodes, now, k, command)
        running = Running(episodes, now, memory, first_output, k + 1)
        output, _, _ = self.simulator.sense(episodes, now, k + 1)
        reference = signals.reference + self.simulator.y_point[self.simulator.tracked]
        sample = Sample(output, reference, command, self.simulator.error(output, reference))
        origin = origin_at(self.simulator, episodes, first_output, k)
        previous = jnp.where(k > 0, before.command, command)
        cost = step_cost(self.simulator, self.penalties, law, sample, origin, previous)
        over = running.k[:, 0] >= self.length
        return Step(running, self._observe(running), -cost, jnp.zeros_like(over), over)

    def _signals(self, running: Running) -> control.Signals:
        _, measurement, reference = self.simulator.sense(running.episodes, running.now, running.k)
        return control.sense(jnp, self.law, running.memory, measurement, reference)

    def _observe(self, running: Running) -> Array:
        signals, scale = self._signals(running), self.law.frame.command_scale
        features = control.features(jnp, self.law, running.memory, signals)
        return jnp.concatenate(
            [signals.proportional / scale, signals.integral / scale, features], -1
        )


def bounded_actor(policy: Policy, weights: Weights, observation: Array) -> Array:
    law, scale = law_with(jnp, policy, weights), policy.law.frame.command_scale
    z, held, features = jnp.split(observation, [len(scale), 2 * len(scale)], axis=-1)
    # XLA vectorises the last axis, and channels are few: so each channel runs alone, on its rows.
    pieces = jax.tree.map(lambda table: table[:, :, None], law.core)
    command = jax.vmap(control.core, -1, -1)(pieces, z * scale, held * scale)
    beyond_pi, residual = command / scale - z - held, law.residual
    if residual is None:
        return beyond_pi
    if residual.gather.shape == (1, features.shape[-1]):  # it sees all, and indexing is slow
        residual = residual._replace(gather=slice(None), scatter=slice(None))
    return jnp.concatenate([beyond_pi, residual.action(jnp, features)], -1)
