"""The work that every library does on Pendulum, and the one way it is timed and scored."""

import json
import statistics
import time
from typing import NamedTuple

import numpy as np

RATE = 1e-3


class PPOWork(NamedTuple):
    epochs: int
    environments: int = 64
    rollout: int = 128
    minibatch: int = 512
    hidden: tuple = (64, 64)
    discount: float = 0.95
    gae_lambda: float = 0.95
    chunk: int = 4 * 64 * 128  # environment steps
    chunks: int = 8


class TD3Work(NamedTuple):
    """One update for each environment step."""

    hidden: tuple
    buffer: int = 100_000
    batch: int = 256
    warmup: int = 500
    discount: float = 0.98
    chunk: int = 1_000
    chunks: int = 10


WORK = {
    "ppo-10": PPOWork(epochs=10),
    "ppo-4": PPOWork(epochs=4),
    "td3-64": TD3Work((64, 64)),
    "td3-256": TD3Work((256, 256), chunks=7),
}


def report(work, train_chunk, policy):
    """Print the median speed after the first chunk, which compiles, and the best return.

    The best after any chunk, because a solved policy's return still dips now and then.
    """
    seconds, returns = [], []
    for _ in range(work.chunks):
        start = time.perf_counter()
        train_chunk()
        seconds.append(time.perf_counter() - start)
        returns.append(pendulum_return(policy))
    typical = statistics.median(seconds[1:])
    figures = {
        "steps_per_s": round(work.chunk / typical),
        "compile_s": round(max(seconds[0] - typical, 0.0), 1),
        "return": round(max(returns)),
    }
    print(json.dumps(figures))


def race(steps, rounds, contenders):
    """Each function's median steps a second. They take turns, so a drifting clock favours none."""
    seconds = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, train_chunk in contenders.items():
            start = time.perf_counter()
            train_chunk()
            seconds[name].append(time.perf_counter() - start)
    return {name: round(steps / statistics.median(each[1:])) for name, each in seconds.items()}


def pendulum_step(xp, angle, speed, torque):
    """Gymnasium's Pendulum-v1: the next angle and speed, and the reward."""
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = xp.clip(speed + 0.05 * (15 * xp.sin(angle) + 3 * torque), -8, 8)
    return angle + 0.05 * speed, speed, -cost


def pendulum_observation(xp, angle, speed):
    return xp.stack([xp.cos(angle), xp.sin(angle), speed], axis=-1)


def pendulum_return(policy):
    """The mean over 200 fixed starts: near -1,200 untrained, and -150 solved."""
    angle, speed = np.random.default_rng(0).uniform(-1, 1, (2, 200)) * [[np.pi], [1]]
    total = 0.0
    for _ in range(200):
        action = policy(np.float32(pendulum_observation(np, angle, speed)))
        angle, speed, reward = pendulum_step(np, angle, speed, np.clip(action, -2, 2)[:, 0])
        total += float(reward.mean())
    return total
