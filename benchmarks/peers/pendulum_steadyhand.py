"""Our learners on the shared work."""

import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from peers.work import RATE, WORK, PPOWork, pendulum_observation, pendulum_step, report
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


def main(work):
    shared = {
        "hidden": work.hidden,
        "discount": work.discount,
        "actor_learning_rate": RATE,
        "critic_learning_rate": RATE,
    }
    space = action_space(-2, 2)
    if isinstance(work, PPOWork):
        learner = PPO(PPOConfig(work.rollout, work.epochs, work.minibatch, **shared), space)
        count, iterations = work.environments, work.chunk // (work.environments * work.rollout)
    else:
        config = TD3Config(work.batch, work.buffer, work.warmup, random_warmup=True, **shared)
        learner, count, iterations = TD3(config, space), 1, work.chunk
    state = episodes = None

    def train_chunk():
        nonlocal state, episodes
        if state is None:
            state = learner.init(jax.random.PRNGKey(0), 3)
            episodes = start_episodes(Pendulum(), jax.random.PRNGKey(1), count)
        result = learner.train(state, Pendulum(), episodes, iterations)
        state, episodes, _ = jax.block_until_ready(result)

    report(work, train_chunk, lambda inputs: np.asarray(learner.policy(state.actor, inputs)))


if __name__ == "__main__":
    main(WORK[sys.argv[1]])
