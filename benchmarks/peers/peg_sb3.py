"""Stable-Baselines3's PPO on a vectorised peg-touch, until it is as good as the fixed robust PI."""

import sys

import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from peers import peg_work as task
from peers.pendulum_sb3 import create_ppo


class PegTouch(VecEnv):
    render_mode = None

    def __init__(self, count):
        super().__init__(count, spaces.Box(-1, 1, (task.OBSERVATIONS,)), spaces.Box(-1, 1, (2,)))
        self.rng = np.random.default_rng(1)

    def reset(self):
        self.peg, self.steps = task.begin(np, self.rng.random((self.num_envs, 9), np.float32)), 0
        return task.observe(np, self.peg)

    def step_async(self, actions):
        self.peg = task.advance(np, self.peg, task.command_for(np, self.peg, actions))
        self.steps += 1

    def step_wait(self):
        observation, reward = task.observe(np, self.peg), task.reward(np, self.peg)
        if self.steps < task.TRAINING_STEPS:
            return observation, reward, np.zeros(self.num_envs, bool), [{}] * self.num_envs
        infos = [{"terminal_observation": row, "TimeLimit.truncated": True} for row in observation]
        return self.reset(), reward, np.ones(self.num_envs, bool), infos

    def get_attr(self, name, indices=None):
        return [getattr(self, name)] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = None  # abstract, and not used by training


def main(began, limit):
    env = PegTouch(task.WORK.environments)
    model = create_ppo(stable_baselines3, env, task.WORK, log_std_init=task.LOG_NOISE)
    task.report(
        began,
        limit,
        lambda: model.learn(task.WORK.chunk, reset_num_timesteps=False),
        lambda inputs: model.predict(inputs, deterministic=True)[0],
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
