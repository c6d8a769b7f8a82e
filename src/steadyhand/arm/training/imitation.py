"""The first lessons of a planner that follows a path: it imitates hybrid control.

TD3 alone finds the force to about 5% of the force allowed, and a path needs 1%. So the planner is
first fitted to what hybrid position and force control would do in the states that it visits itself
(DAgger: Ross, Gordon and Bagnell, 2011).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from steadyhand.arm.admittance.planner import PLANNER_PERIOD, turn_between
from steadyhand.arm.admittance.rollout import ContactRollout
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.training.critic_view import actor
from steadyhand.controller.network import Layers
from steadyhand.learning import replay
from steadyhand.learning.optimiser import Moments, adam_step

UPDATES, BATCH, LEARNING_RATE = 32, 128, 2e-3  # in each planner period
TOUCHING = 0.2  # of the wanted force


class HybridGains(NamedTuple):
    frequency: float = 1.7  # rad/s, of the position loop, which is critically damped
    force: float = 0.35  # on the force's error
    inertia: float = 0.85  # the share of the virtual mass that is cancelled across the surface
    approach: float = 0.02  # m/s


def hybrid(rollout: ContactRollout, tuning: HybridGains) -> np.ndarray:
    """Actions that control the pose along the path, and any wanted force across it.

    An action a pulls with f = a force, and the law moves as m dw/dt + w / c = f + F - F_wanted.
    """
    gains, path, wanted = rollout.gains, rollout.task.path, rollout.task.wanted
    assert path is not None
    mass, time = 1 / (gains.compliance * gains.cutoff), CONTROL_PERIOD * rollout.stage.steps
    time = np.minimum(time, path.seconds - 2 * PLANNER_PERIOD)[:, None]  # it ends at full speed
    velocity = np.diff(path.at(time + PLANNER_PERIOD * np.arange(3)), axis=1) / PLANNER_PERIOD
    w, error = rollout.memory.reference[:, :3], rollout.memory.felt[:, :3]
    offset, rate = rollout.stage.goals()[0] - rollout.batch.tip, tuning.frequency
    change = (velocity[:, 1] - velocity[:, 0]) / PLANNER_PERIOD
    change += 2 * rate * (velocity[:, 0] - w) + rate**2 * offset
    pull = velocity[:, 0] / gains.compliance + mass * change - error
    if size := np.linalg.norm(wanted):
        normal, approach = wanted / size, min(tuning.approach, gains.speed / 2)
        speed, excess = w @ normal, error @ normal
        trend = (w - rollout.earlier[:, -1]) @ normal / (rollout.earlier.shape[1] * PLANNER_PERIOD)
        press = speed / gains.compliance + tuning.force * excess + tuning.inertia * mass * trend
        land = size - approach / gains.compliance - 2 * rate * mass * (approach + speed)
        across = np.where(excess > (TOUCHING - 1) * size, press, land)
        pull += np.outer(across - pull @ normal, normal)
    tilt = gains.lever * turn_between(rollout.tip(), rollout.goal())
    spin = rollout.memory.reference[:, 3:] @ rollout.base
    twist = mass * (rate**2 * tilt - 2 * rate * spin) * rollout.view.turn
    action = np.hstack([pull @ rollout.base, twist]) / gains.force
    return np.asarray(action / np.linalg.norm(action, axis=1, keepdims=True).clip(min=1))


@jax.jit
def imitate(
    layers: Layers, moments: Moments, stored: replay.Replay, key: Array, share: float
) -> tuple[Layers, Moments]:
    """Fit the planner to each transition's `extra`, at a `share` of the first learning rate."""

    def once(index: int, carry: tuple[Layers, Moments]) -> tuple[Layers, Moments]:
        batch = replay.sample(stored, jax.random.fold_in(key, index), BATCH)

        def loss(layers: Layers) -> Array:
            return abs(actor(layers, batch.observation) - batch.extra).mean()

        return adam_step(*carry, jax.grad(loss)(carry[0]), share * LEARNING_RATE, math.inf)[:2]

    return jax.lax.fori_loop(0, UPDATES, once, (layers, moments))
