"""Rejax's PPO on peg-touch, until it is as good as the fixed robust PI."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

from peers import peg_work as task
from peers.pendulum_rejax import compiled_chunk, create_ppo, ppo_mean


class PegTouch(environment.Environment):
    @property
    def default_params(self):
        return environment.EnvParams(task.TRAINING_STEPS)

    def reset_env(self, key, params):
        peg = task.begin(jnp, jax.random.uniform(key, (9,)))
        return task.observe(jnp, peg), (peg, 0)

    def step_env(self, key, state, action, params):
        peg, steps = task.advance(jnp, state[0], task.command_for(jnp, state[0], action)), state[1]
        done = steps + 1 >= task.TRAINING_STEPS
        return task.observe(jnp, peg), (peg, steps + 1), task.reward(jnp, peg), done, {}

    def action_space(self, params=None):
        return spaces.Box(-1.0, 1.0, (2,), jnp.float32)

    def observation_space(self, params=None):
        return spaces.Box(-1.0, 1.0, (task.OBSERVATIONS,), jnp.float32)


def main(began, limit):
    agent = create_ppo(PegTouch(), task.WORK)
    state = agent.init_state(jax.random.PRNGKey(0))
    first = state.actor_ts.params["params"]  # a quiet start, for which it has no options
    first["action_log_std"] += task.LOG_NOISE
    first["action_mean"]["kernel"] *= 0.01
    chunk = compiled_chunk(agent, task.WORK.chunk // agent.iteration_size)
    act = jax.jit(lambda parameters, inputs: ppo_mean(agent, parameters, inputs))

    def train_chunk():
        nonlocal state
        state = jax.block_until_ready(chunk(state))

    task.report(began, limit, train_chunk, lambda x: np.asarray(act(state.actor_ts.params, x)))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
