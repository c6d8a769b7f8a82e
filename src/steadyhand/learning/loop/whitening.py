"""Steps of the residual's weights, scaled by how much each combination of its inputs moves.

The inputs are a few signals at several rates, so what tells a ramp from a sine is a small
difference of large ones, and needs large weights. With C their second moment, the weights that
read them move by (C + FLOOR^2)^(-1/2) times the optimiser's step.
"""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.controller import law as control
from steadyhand.controller.build import feature_layout
from steadyhand.controller.law import Array, Law
from steadyhand.controller.residual import Residual
from steadyhand.learning.policy import Weights
from steadyhand.simulation.episodes import Episodes
from steadyhand.simulation.simulator import LoopState, Simulator, begin, close

FLOOR = 0.02  # below this, a combination is mostly noise
# The size taken for the other inputs, such as the nearness of a limit. They lie within 1, and may
# be zero in all but a few episodes, where a large weight would do harm.
BOUNDED = 0.4
DIRECT = 0.25  # of the step, for a weight with no hidden unit between it and the action
OFFSET = 0.1  # likewise for the last bias, which pushes one way whichever way the move goes


class Whitening(eqx.Module):
    """A symmetric linear map of the weights."""

    matrix: Array

    @classmethod
    def of(
        cls, simulator: Simulator, core: Law, episodes: Episodes, steps: int, gain: float
    ) -> Whitening:
        if not isinstance(core.residual, Residual):
            return cls(np.zeros((0, 0), np.float32))
        moment = np.nan_to_num(np.array(_moment(simulator, core, episodes, np.array(steps)), float))
        at = feature_layout(core.residual)
        linear = np.isin(core.residual.gather[0], np.append(at.sums, at.error))
        moment = np.where(np.outer(linear, linear), moment, np.diag(~linear * BOUNDED**2))
        values, vectors = np.linalg.eigh(moment)
        return cls(np.float32(gain * vectors / np.sqrt(values.clip(0) + FLOOR**2) @ vectors.T))

    def __call__(self, weights: Weights) -> Weights:
        if not weights.layers:
            return weights
        matrices, biases = map(list, zip(*weights.layers, strict=True))
        matrices[0] = self.matrix @ matrices[0] * (1.0 if len(matrices) > 1 else DIRECT)
        biases[-1] = OFFSET * biases[-1]
        layers = tuple(zip(matrices, biases, strict=True))
        return weights._replace(layers=layers, direct=DIRECT * self.matrix @ weights.direct)


@eqx.filter_jit
def _moment(simulator: Simulator, law: Law, episodes: Episodes, steps: Array) -> Array:
    """The mean over episodes of sum(b^2 x x') / sum(b^2), for the inputs x and the budget b."""
    assert law.residual is not None
    gather = law.residual.gather
    Sums = tuple[LoopState, Array, Array]

    def advance(k: Array, sums: Sums) -> Sums:
        (now, memory), products, total = sums
        signals = control.sense(jnp, law, memory, *simulator.sense(episodes, now, k).signals)
        level = signals.budget.level[..., None]
        x = level * control.features(jnp, law, memory, signals)[:, gather]
        loop = close(simulator, law, episodes, (now, memory), k)[0]
        return loop, products + x.mT @ x, total + (level**2).sum(1, keepdims=True)

    count, inputs = len(episodes.state), gather.shape[1]
    with jax.default_matmul_precision("highest"):
        zeros = jnp.zeros((count, inputs, inputs)), jnp.zeros((count, 1, 1))
        _, products, total = jax.lax.fori_loop(
            0, steps, advance, (begin(simulator, law, episodes), *zeros)
        )
    return (products / (total + 1e-30)).mean(axis=0)
