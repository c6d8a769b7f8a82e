"""A loop as an environment for PPO and TD3, and the bounded actor that makes them C-PPO and C-TD3.

The action is what the core's slopes add to the linear controller, and then the residual from -1
to 1. The first is in command scales times the episode's size, so exploring never drowns a small
step, and it counts from the rest at which the episode starts.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Core, Law
from steadyhand.controller.residual import Residual
from steadyhand.learning.environment import Step
from steadyhand.learning.loop.objective import Pool, taken
from steadyhand.learning.policy import Policy, Weights, law_with
from steadyhand.simulation.cost import StepCost, first_span, widened
from steadyhand.simulation.episodes import NEGLIGIBLE
from steadyhand.simulation.simulator import PlantState, Simulator, begin

# These learners take no constraints. So a travel as long as the core's costs this share of the
# core's cost, and error beyond the reference counts this much more.
COST_WEIGHTS = 0.04, 3.0
# Exploring costs in proportion to the move. Where the move is not scored, that would drown every
# other episode, so the cost's unit there is larger by this share of a step's.
EXPLORING = 0.3


class Running(NamedTuple):
    drawn: Pool
    now: PlantState
    memory: control.State
    rest: Array  # z and h at the start, in command scales
    span: Array  # (episodes, 2, tracked): see `StepCost`
    k: Array


class LoopEnvironment(eqx.Module):
    """The rewards of the core alone add up to about minus `length` / 10 in every episode."""

    simulator: Simulator
    cost: StepCost
    law: Law
    pool: Pool
    length: Array
    weights: tuple[float, float] = eqx.field(default=COST_WEIGHTS, static=True)

    def reset(self, key: Array, count: int) -> tuple[Running, Array]:
        drawn = taken(self.pool, jax.random.randint(key, (count,), 0, len(self.pool.gain)))
        now, memory = begin(self.simulator, self.law, drawn.episodes)
        step = drawn.negligible[:, 0] / NEGLIGIBLE * (drawn.episodes.scored_from[:, 0] > 0)
        drawn = drawn._replace(objective=drawn.objective + EXPLORING * step)
        k, frame = jnp.zeros((count, 1), int), self.law.frame
        sensed = self.simulator.sense(drawn.episodes, now, k)
        reference = memory.reference + frame.measurement_point[frame.tracked]
        resting = control.sense(
            jnp, self.law, memory, sensed.measurement, reference, sensed.disturbance
        )
        span = first_span(self.simulator, sensed.output).swapaxes(0, 1)
        running = Running(drawn, now, memory, self._terms(resting), span, k)
        return running, self._observe(running)

    def step(self, running: Running, action: Array, key: Array) -> Step:
        (drawn, now, before, rest, span, k), simulator = running, self.simulator
        law, m, episodes = self.law, before.command.shape[-1], drawn.episodes
        sensed = simulator.sense(episodes, now, k)
        signals = control.sense(jnp, law, before, *sensed.signals)
        sloped = action[:, :m] * self._size(running) * law.frame.command_scale
        core = signals.proportional + signals.integral + sloped
        push = None if law.residual is None else action[:, m:] * drawn.gain
        memory, command = control.act(jnp, law, before, signals, core, push)
        now = simulator.advance(episodes, now, k, command)
        output = simulator.sense(episodes, now, k + 1).output
        sample = simulator.sample(sensed._replace(output=output), command)
        span = widened(span.swapaxes(0, 1), sample.reference)
        terms = self.cost(simulator, episodes, sample, span, before.command)
        cost = (terms.cost + self.weights[1] * terms.overshoot * episodes.size) * simulator.dt
        cost = cost / drawn.objective + self.weights[0] * terms.travel / drawn.travel
        running = Running(drawn, now, memory, rest, span.swapaxes(0, 1), k + 1)
        over, reward = running.k[:, 0] >= self.length, -cost * self.length / 10
        return Step(running, self._observe(running), reward, jnp.zeros_like(over), over)

    def _size(self, running: Running) -> Array:
        """Of the move, in reference scales."""
        scale = self.law.frame.measurement_scale[self.law.frame.tracked]
        return running.drawn.episodes.size[:, None] / self.simulator.norm(scale)

    def _terms(self, signals: control.Signals) -> Array:
        scale = self.law.frame.command_scale
        return jnp.concatenate([signals.proportional / scale, signals.integral / scale], -1)

    def _observe(self, running: Running) -> Array:
        sensed = self.simulator.sense(running.drawn.episodes, running.now, running.k)
        signals = control.sense(jnp, self.law, running.memory, *sensed.signals)
        features = control.features(jnp, self.law, running.memory, signals)
        size, drawn = self._size(running), running.drawn
        # Only the critic reads these. They say how large this episode's rewards and actions are.
        weight = (self.length * self.simulator.dt / drawn.objective)[:, None] / 10
        error = self.simulator.sample(sensed, running.memory.command).error[:, None] * weight
        hints = [jnp.tanh(error), jnp.log(weight * drawn.episodes.size[:, None]) / 3]
        hints += [jnp.log(size) / 3, jnp.tanh(features[:, :1] / size / 3), running.k / self.length]
        return jnp.concatenate([self._terms(signals), running.rest, size, features, *hints], -1)


def bounded_actor(policy: Policy, weights: Weights, observation: Array) -> Array:
    law = law_with(jnp, policy, weights)
    sloped, features = core_action(law.core, law.frame.command_scale, observation)
    if law.residual is None:
        return sloped
    part = law.residual
    if isinstance(part, Residual) and len(part.gather) == 1:
        part = _Ungathered.of(part, features.shape[-1])
    return jnp.concatenate([sloped, part.action(jnp, features)], -1)


class _Ungathered(Residual):
    """The same function, with zero weights on the features that its one network does not see.

    That spares a gather of every row of a batch, which takes XLA longer than the first layer.
    """

    @classmethod
    def of(cls, part: Residual, features: int) -> _Ungathered:
        spread = jax.nn.one_hot(part.gather[0], features, axis=0)
        first, *others = part.weights
        direct = None if part.direct is None else spread @ part.direct
        return cls(*part._replace(weights=(spread @ first, *others), direct=direct))

    def seen(self, features: Array) -> Array:
        used = jax.nn.one_hot(self.gather[0], features.shape[-1]).max(axis=0, keepdims=True)
        return features[..., None, :] * used


def core_action(core: Core, scale: Array, observation: Array) -> tuple[Array, Array]:
    """The first part of the action, and the rest of the observation, from the features on."""
    m = len(scale)
    *terms, size, features = jnp.split(observation, [m, 2 * m, 3 * m, 4 * m, 4 * m + 1], axis=-1)
    # XLA vectorises the last axis, and channels are few: so each channel runs alone, on its rows.
    pieces = jax.tree.map(lambda table: table[:, :, None], core)

    def beyond_linear(z: Array, h: Array) -> Array:
        return jax.vmap(control.core, -1, -1)(pieces, z * scale, h * scale) / scale - z - h

    return (beyond_linear(*terms[:2]) - beyond_linear(*terms[2:])) / size, features
