"""The learned part: an unconstrained network whose output is bounded by a budget that fades."""

from __future__ import annotations

from typing import NamedTuple

from steadyhand.controller.arrays import Array, Namespace
from steadyhand.controller.network import forward

# The budget loses this share of its cap each time constant, so it ends instead of lingering.
BUDGET_LEAK = 0.02
# A reference step of this many reference scales fills the budget.
FULL_BUDGET_STEP = 0.25


class Budget(NamedTuple):
    level: Array  # (1,), from 0 to 1
    rested: Array  # (1,), steps since the reference last moved


class Residual(NamedTuple):
    """residual = cap * budget * tanh(network(features))."""

    cap: Array  # (m,), command units
    to_integral: Array  # G (n, m)
    fade: Array  # (), the budget's factor each step
    rest_steps: Array  # (), how long the reference must rest before it can refill the budget
    gather: Array  # (groups, inputs): the features that each group of channels sees
    scatter: Array  # (m,): where each channel is among the groups' outputs
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def spend(self, xp: Namespace, budget: Budget, moves: Array) -> Budget:
        """Only a step after a rest refills the budget: a moving reference gets the core."""
        moved = moves.max(axis=-1, keepdims=True)
        faded = budget.level * self.fade - BUDGET_LEAK * (1 - self.fade)
        refill = xp.minimum(moved / FULL_BUDGET_STEP, 1.0) * (budget.rested >= self.rest_steps)
        return Budget(xp.maximum(faded, refill), (budget.rested + 1) * (moved == 0))

    def action(self, xp: Namespace, features: Array) -> Array:
        """From -1 to 1 on each input."""
        layers = list(zip(self.weights, self.biases, strict=True))
        outputs = xp.tanh(forward(xp.tanh, layers, features[..., self.gather]))
        return outputs.reshape((*features.shape[:-1], -1))[..., self.scatter]
