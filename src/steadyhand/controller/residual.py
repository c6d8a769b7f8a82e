"""The learned part: an unconstrained network whose output is bounded by a budget that fades.

The budget b is a leaky sum of the movement of the references r and the measured disturbances d:

    b+ = fade b + watch . |change of [r; d]|,        residual = cap min(b, 1) action

The network sees only what a steady state cannot change, each divided by b. So a standing load is
invisible to it, and a small move is a scaled copy of a large one until a limit or the cap is near.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.controller.arrays import Array, Namespace, clip, dot
from steadyhand.controller.network import forward

LARGEST_FEATURE = 3.0  # as the budget runs out, noise and load would outgrow any scale


class Budget(NamedTuple):
    level: Array  # b, for each group of channels
    history: Array  # the last watched signals, then their leaky sums of change


class Residual(NamedTuple):
    """It watches v = [r; d; y; the last command; z + h], c signals in all. Its features are

    - min(b, 1) and 1 - 1 / max(b, 1), for each of g groups of channels;
    - over `unit` b: for each factor in `keep`, the sums S+ = keep S + change of v; then the errors;
    - how near each command is to its upper and its lower limit, from 0 (out of reach) to 1; then
      the same of its slowest average, to which it will return;
    - the references, over their scales.
    """

    cap: Array  # (m,), command units
    to_integral: Array  # G (n, m)
    fade: Array  # (), the budget's factor each period
    floor: Array  # (): the budget decays toward minus this, so it ends instead of lingering
    ceiling: Array  # (): and it never exceeds this
    watch: Array  # (t + d, g)
    keep: Array  # (rates,)
    unit: Array  # (c,)
    group: Array  # (c,): whose budget divides each signal
    integrated: Array  # (t,): 1, or 0 for an error that a load changes at rest
    gather: Array  # (g, inputs): the features that each group's network sees
    scatter: Array  # (m,): where each channel is among the groups' outputs
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    direct: Array | None = None  # (inputs, outputs): a linear path beside the network
    explained: Array | None = None  # (): the most error that a move can leave, over its budget

    def rest(self, xp: Namespace, watched: Array, _: bool) -> Budget:
        level = xp.zeros_like(watched, shape=(*watched.shape[:-1], self.watch.shape[1]))
        sums = [xp.zeros_like(watched)] * len(self.keep)
        return Budget(level, xp.concatenate([watched, *sums], axis=-1))

    def spend(self, xp: Namespace, budget: Budget, watched: Array) -> Budget:
        c, batch = len(self.unit), watched.shape[:-1]
        change = watched - budget.history[..., :c]
        sums = budget.history[..., c:].reshape((*batch, -1, c))
        sums = sums * self.keep[:, None] + change[..., None, :]
        faded = xp.maximum(self.fade * budget.level - (1 - self.fade) * self.floor, 0.0)
        level = xp.minimum(
            faded + dot(abs(change[..., : self.watch.shape[0]]), self.watch), self.ceiling
        )
        return Budget(level, xp.concatenate([watched, sums.reshape((*batch, -1))], axis=-1))

    def features(
        self, xp: Namespace, budget: Budget, error: Array, room: Array, reference: Array
    ) -> Array:
        """`room` is (2, m): from the last command to each upper limit, and to each lower."""
        (level, history), c, m = budget, len(self.unit), self.cap.shape[-1]
        batch, owned = level.shape[:-1], level if level.shape[-1] == 1 else level[..., self.group]
        size = self.unit * xp.maximum(owned, self.floor)
        sums = history[..., c:].reshape((*batch, -1, c)) / size[..., None, :]
        error, reach = error * self.integrated / size[..., : error.shape[-1]], size[..., None, -m:]
        moved = history[..., None, -2 * m : -m]  # the command, from its slowest average
        room = xp.concatenate([room, room + xp.concatenate([moved, -moved], axis=-2)], axis=-2)
        nearness = (1 - clip(xp, room, 0.0, reach) / reach) ** 4
        parts = [xp.minimum(level, 1.0), 1 - 1 / xp.maximum(level, 1.0)]
        parts += [sums.reshape((*batch, -1)), error, nearness.reshape((*batch, -1)), reference]
        return clip(xp, xp.concatenate(parts, axis=-1), -LARGEST_FEATURE, LARGEST_FEATURE)

    def authority(self, xp: Namespace, level: Array) -> Array:
        """The residual for an action of 1."""
        owned = level if level.shape[-1] == 1 else level[..., self.group[-self.cap.shape[-1] :]]
        return self.cap * xp.minimum(owned, 1.0)

    def seen(self, features: Array) -> Array:
        """(g, inputs): the inputs of each group's network."""
        return features[..., self.gather]

    def action(self, xp: Namespace, features: Array) -> Array:
        """From -1 to 1 on each input. The linear path keeps its gain when b is above 1."""
        seen, g = self.seen(features), self.watch.shape[1]
        outputs = forward(xp.tanh, list(zip(self.weights, self.biases, strict=True)), seen)
        if self.direct is not None:
            outputs = outputs + seen.dot(self.direct) / (1 - features[..., g : 2 * g, None])
        outputs = xp.tanh(outputs)
        if self.explained is not None:
            outputs = outputs * self._share(xp, seen, features.shape[-1], self.explained)
        return outputs.reshape((*features.shape[:-1], -1))[..., self.scatter]

    def _share(self, xp: Namespace, seen: Array, count: int, explained: Array) -> Array:
        """An error that no move explains is a load's, and the network leaves that to the core."""
        place = np.arange(count) - 2 * self.watch.shape[1] - len(self.keep) * len(self.unit)
        errors = self.seen(xp.asarray(1.0 * ((place >= 0) & (place < len(self.integrated)))))
        largest = abs(seen * errors).max(axis=-1, keepdims=True)
        return xp.minimum((LARGEST_FEATURE - largest) / (LARGEST_FEATURE - explained), 1.0)


class TimedResidual(NamedTuple):
    """Format 1's form: only a step of a reference that has rested refills the budget.

    Its network sees the budget and `Law.features`, and its history is the periods of rest so far.
    """

    cap: Array
    to_integral: Array
    fade: Array
    rest_steps: Array  # (), how long the reference must rest
    gather: Array
    scatter: Array
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    @property
    def floor(self) -> float:
        return 0.02

    @property
    def ceiling(self) -> float:
        return 1.0

    def rest(self, xp: Namespace, watched: Array, bumpless: bool) -> Budget:
        zero = xp.zeros_like(watched[..., :1])
        return Budget(zero, zero if bumpless else zero + self.rest_steps)

    def spend(self, xp: Namespace, budget: Budget, moves: Array) -> Budget:
        """A move of a quarter of a reference's scale fills it."""
        moved = moves.max(axis=-1, keepdims=True)
        faded = budget.level * self.fade - self.floor * (1 - self.fade)
        refill = xp.minimum(moved / 0.25, 1.0) * (budget.history >= self.rest_steps)
        return Budget(xp.maximum(faded, refill), (budget.history + 1) * (moved == 0))

    def authority(self, xp: Namespace, level: Array) -> Array:
        return self.cap * level

    def action(self, xp: Namespace, features: Array) -> Array:
        layers = list(zip(self.weights, self.biases, strict=True))
        outputs = xp.tanh(forward(xp.tanh, layers, features[..., self.gather]))
        return outputs.reshape((*features.shape[:-1], -1))[..., self.scatter]
