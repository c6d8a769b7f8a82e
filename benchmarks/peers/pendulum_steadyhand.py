"""Our learners on the shared work."""

import json
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from peers.work import RATE, WORK, PPOWork, pendulum_observation, pendulum_step, race, report
from steadyhand.learning.environment import Step, action_space, start_episodes
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3


class Pendulum(NamedTuple):
    def reset(self, key, count):
        angle, speed = jax.random.uniform(key, (2, count), minval=-1.0)
        state = angle * jnp.pi, speed, jnp.zeros(count, int)
        return state, pendulum_observation(jnp, *state[:2])

    def step(self, state, action, key):
        angle, speed, reward = pendulum_step(jnp, *state[:2], action[:, 0])
        observation, steps = pendulum_observation(jnp, angle, speed), state[2] + 1
        return Step((angle, speed, steps), observation, reward, steps < 0, steps >= 200)


class Training:
    """Each call trains for one chunk. The first also starts and compiles."""

    def __init__(self, learner, environment, count, iterations, actor=None):
        self.learner, self.environment, self.actor = learner, environment, actor
        self.count, self.iterations, self.state = count, iterations, None

    def __call__(self):
        if self.state is None:
            self.episodes = start_episodes(self.environment, jax.random.PRNGKey(1), self.count)
            size = self.episodes.observation.shape[1]
            self.state = self.learner.init(jax.random.PRNGKey(0), size, self.actor)
        result = self.learner.train(self.state, self.environment, self.episodes, self.iterations)
        self.state, self.episodes, _ = jax.block_until_ready(result)

    def policy(self, observation):
        return np.asarray(self.learner.policy(self.state.actor, observation))


def on_pendulum(work):
    shared = {
        "hidden": work.hidden,
        "discount": work.discount,
        "actor_learning_rate": RATE,
        "critic_learning_rate": RATE,
    }
    space = action_space(-2, 2)
    if isinstance(work, PPOWork):
        sizes = work.rollout, work.epochs, work.minibatch
        learner = PPO(PPOConfig(*sizes, gae_lambda=work.gae_lambda, **shared), space)
        iterations = work.chunk // (work.environments * work.rollout)
        return Training(learner, Pendulum(), work.environments, iterations)
    config = TD3Config(work.batch, work.buffer, work.warmup, random_warmup=True, **shared)
    return Training(TD3(config, space), Pendulum(), 1, work.chunk)


def with_full_buffer(capacity, chunk):
    """Its first transitions are repeated to fill it: a nearly empty buffer fits in the cache."""
    training = on_pendulum(WORK["td3-64"]._replace(buffer=capacity, chunk=chunk))
    training()
    replay = training.state.replay
    rows = jax.tree.map(lambda leaf: np.resize(np.array(leaf)[:chunk], leaf.shape), replay.rows)
    full = jax.device_put(replay._replace(rows=rows, size=np.int32(capacity)))
    training.state = training.state._replace(replay=full)
    return training


if __name__ == "__main__":
    if sys.argv[1] == "full-buffers":
        both = {size: with_full_buffer(size, 250) for size in (100_000, 1_000_000)}
        print(json.dumps(race(250, 25, both)))
    else:
        training = on_pendulum(WORK[sys.argv[1]])
        report(WORK[sys.argv[1]], training, training.policy)
