"""The learners' settings. This file imports no JAX, so a config can be checked at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from steadyhand.errors import InputError

DEFAULT_STEPS = {"gradient": 5_000_000, "ppo": 4_000_000, "td3": 400_000}  # on a certified loop


@dataclass(frozen=True)
class PPOConfig:
    rollout_steps: int = 128  # of each environment, between updates
    epochs: int = 10
    minibatch_size: int = 512
    hidden: tuple[int, ...] = (64, 64)  # the critic, and the default actor
    actor_learning_rate: float = 1e-3
    critic_learning_rate: float = 1e-3
    discount: float = 0.99
    gae_lambda: float = 0.95
    clip_ratio: float = 0.2
    entropy_bonus: float = 0.0
    max_gradient_norm: float = 0.5
    noise: float = 0.5  # the first standard deviation, in action scales; it is then learned
    noise_limit: float = 3.0  # applied noise never exceeds this many times `noise`

    def __post_init__(self) -> None:
        _require(self, _COUNT, "rollout_steps epochs minibatch_size hidden")
        _require(self, _POSITIVE, "critic_learning_rate clip_ratio max_gradient_norm")
        _require(self, _POSITIVE, "noise noise_limit")
        _require(self, _NOT_NEGATIVE, "actor_learning_rate entropy_bonus")
        _require(self, _SHARE, "discount gae_lambda")


@dataclass(frozen=True)
class TD3Config:
    batch_size: int = 256
    buffer_size: int = 100_000
    warmup: int = 1_000  # transitions to collect before the first update
    random_warmup: bool = False  # collect them with uniform actions instead of the actor's
    critic_warmup: int = 0  # updates before the actor's first, to spare an actor that starts well
    updates_per_step: int = 1  # in `train`, after each step of the whole batch of environments
    hidden: tuple[int, ...] = (64, 64)  # the critics, and the default actor
    actor_learning_rate: float = 1e-3
    critic_learning_rate: float = 1e-3
    discount: float = 0.99
    target_rate: float = 0.005
    policy_delay: int = 2
    noise: float = 0.1  # standard deviation of exploration, in action scales
    noise_limit: float = 3.0  # it never exceeds this many times `noise`
    target_noise: float = 0.2  # in action scales
    target_noise_limit: float = 2.5  # times `target_noise`

    def __post_init__(self) -> None:
        _require(self, _COUNT, "batch_size buffer_size warmup updates_per_step hidden policy_delay")
        _require(self, _POSITIVE, "critic_learning_rate noise_limit target_noise_limit")
        _require(self, _NOT_NEGATIVE, "actor_learning_rate critic_warmup noise target_noise")
        _require(self, _SHARE, "discount target_rate")
        if self.warmup > self.buffer_size:
            raise InputError(f"warmup ({self.warmup}) exceeds buffer_size ({self.buffer_size}).")


_Rule = tuple[str, Callable[[float], bool]]
_COUNT: _Rule = "a whole number from 1 up", lambda x: isinstance(x, int) and x >= 1
_POSITIVE: _Rule = "positive and finite", lambda x: 0 < x < math.inf
_NOT_NEGATIVE: _Rule = "zero or more, and finite", lambda x: 0 <= x < math.inf
_SHARE: _Rule = "from 0 to 1", lambda x: 0 <= x <= 1


def _require(config: object, rule: _Rule, names: str) -> None:
    wording, holds = rule
    for name in names.split():
        value = getattr(config, name)
        items = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(item, int | float) and holds(item) for item in items):
            raise InputError(f"{name} must be {wording}, not {value!r}.")
