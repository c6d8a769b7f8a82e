"""The peers' side of arm.py. Each runs under its own interpreter and prints one line of JSON."""

import json
import sys
import time


def robosuite():
    import numpy as np
    import robosuite

    env = robosuite.make(
        "Wipe", "Panda", has_offscreen_renderer=False, use_camera_obs=False, ignore_done=True
    )
    env.reset()
    random, steps = np.random.default_rng(0), 300
    env.step(np.zeros(env.action_dim))
    start = time.perf_counter()
    for _ in range(steps):
        env.step(random.uniform(-0.2, 0.2, env.action_dim))
    return steps * env.control_timestep / env.model_timestep / (time.perf_counter() - start)


def sb3(*steadyhands_path):
    """TD3 plans over the certified PI. For each subgoal it makes as many updates as the planner and
    the exploration policy together, with their batch and layers; it has no low level to train."""
    sys.path += steadyhands_path
    from stable_baselines3 import TD3

    from steadyhand.arm.tasks.environment import ArmEnv
    from steadyhand.arm.tasks.levels import HORIZON

    options = {"batch_size": 128, "gradient_steps": 5, "learning_starts": 20}
    model = TD3("MlpPolicy", ArmEnv(), policy_kwargs={"net_arch": [64, 64]}, seed=0, **options)
    model.learn(40)
    start, subgoals = time.perf_counter(), 400
    model.learn(subgoals, reset_num_timesteps=False)
    return subgoals * HORIZON / (time.perf_counter() - start)


if __name__ == "__main__":
    peer = {"robosuite": robosuite, "sb3": sb3}[sys.argv[1]]
    print(json.dumps({"steps_per_s": round(peer(*sys.argv[2:]))}))
