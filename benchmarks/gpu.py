"""The same code on a GPU: whether it agrees with the CPU, and PPO with thousands of environments.

python benchmarks/gpu.py FOLDER
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

from steadyhand.learning.environment import action_space, start_episodes
from steadyhand.learning.policy import initial_weights
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import PPOConfig
from steadyhand.runs import saved
from steadyhand.runs.training import policy_of
from steadyhand.tasks.loop_environment import LoopEnvironment, bounded_actor
from steadyhand.tasks.simulator import Simulator
from steadyhand.tasks.task import Draws


def command(platform, *arguments):
    env = os.environ | {"JAX_PLATFORMS": platform}
    line = [sys.executable, "-m", "steadyhand", *map(str, arguments)]
    return subprocess.run(line, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def ppo_steps_per_second(run, count):
    start = saved.restore(run / saved.PI_FOLDER)
    task, policy = start.task, policy_of(start)
    pool = task.episodes(Draws(0, 0, 0, 4 * count), "training")
    environment = jax.device_put(
        LoopEnvironment(Simulator.of(task), task.caution, policy.law, pool, 130)
    )
    config = PPOConfig(epochs=4, minibatch_size=8 * count)
    space = action_space(scale=np.full(4, 0.1))
    learner = PPO(config, space, jax.tree_util.Partial(bounded_actor, policy))
    episodes = start_episodes(environment, jax.random.PRNGKey(0), count)
    state = learner.init(
        jax.random.PRNGKey(1), episodes.observation.shape[1], initial_weights(policy, 0)
    )
    state, episodes, _ = jax.block_until_ready(learner.train(state, environment, episodes, 2))
    began = time.perf_counter()
    jax.block_until_ready(learner.train(state, environment, episodes, 10))
    return 10 * count * config.rollout_steps / (time.perf_counter() - began)


def main(folder):
    for trained_on in ("cpu", "cuda"):
        run, began = Path(folder) / trained_on, time.perf_counter()
        command(trained_on, "train", "peg-touch", "--out", run, "--no-progress")
        print(f"trained on {trained_on} in {time.perf_counter() - began:.0f} s", flush=True)
        for platform in ("cpu", "cuda"):
            result = json.loads(command(platform, "evaluate", run, "--json"))
            print(
                f"  evaluated on {platform}: cost {result['cost']:.7f}, {result['failures']} failures"
            )
    for count in (64, 4096, 32768):
        print(
            f"C-PPO, {count} environments: {ppo_steps_per_second(run, count):,.0f} steps/s",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1])
