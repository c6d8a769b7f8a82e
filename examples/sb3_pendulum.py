"""Stable-Baselines3's PPO or SAC, unmodified, on Gymnasium's Pendulum-v1 under a certified core.
The learned network is then put into the controller, checked, and exported as C.

    pip install stable-baselines3
    python examples/sb3_pendulum.py ppo runs/sb3-ppo [SEED]
"""

import sys
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import torch
from pendulum import measurement, plant
from stable_baselines3 import PPO, SAC

import steadyhand

EPISODE_STEPS, EPISODES = 60, 200


class NearUpright(gymnasium.Wrapper):
    """Starts that the certificate allows. The dynamics and the reward are Gymnasium's."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=EPISODE_STEPS))

    def reset(self, *, seed=None, options=None):
        angle, speed = self.start
        return self.env.reset(seed=seed, options={"x_init": angle, "y_init": speed})


def train(loop, algorithm, seed):
    """The agent, and its deterministic policy as layers with a tanh after each."""
    env = gymnasium.wrappers.TransformReward(loop, lambda reward: 1000 * reward)
    network = {"net_arch": [32, 32], "activation_fn": torch.nn.Tanh}
    settings = {"policy_kwargs": network, "gamma": 0.95, "seed": seed}
    if algorithm == "ppo":
        # SAC ends in a tanh by itself. PPO gets one here.
        env = gymnasium.wrappers.TransformAction(env, np.tanh, gymnasium.spaces.Box(-10, 10, (1,)))
        agent = PPO("MlpPolicy", env, n_steps=1024, batch_size=256, learning_rate=2e-3, **settings)
        modules, steps = [*agent.policy.mlp_extractor.policy_net, agent.policy.action_net], 30_000
    else:
        agent = SAC("MlpPolicy", env, learning_rate=2e-3, ent_coef="auto_0.1", **settings)
        modules, steps = [*agent.actor.latent_pi, agent.actor.mu], 6_000
    guarantees = Counter()

    def count(step, _):
        guarantees.update(info["guarantee"] for info in step["infos"])
        return True

    agent.learn(steps, callback=count)
    print(f"guarantee at each step of training: {dict(guarantees)}")
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    return agent, [(x.weight.detach().numpy().T, x.bias.detach().numpy()) for x in linear]


def cost(env, policy, reset=lambda: None):
    """Minus Gymnasium's return, averaged over the same episodes every time."""
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=10_000 + episode)
        reset()
        for _ in range(EPISODE_STEPS):
            observation, reward, *_ = env.step(policy(observation))
            total -= reward
    return total / EPISODES


def main(algorithm, out, seed=0):
    torch.set_num_threads(1)
    env = NearUpright()
    loop = steadyhand.CertifiedLoop(env, plant, measurement, reference=0.0)
    env.start = 0.99 * np.array(loop.certificate.summary()["region"]["start_radius"])
    print(loop.certificate)

    agent, layers = train(loop, algorithm, int(seed))
    squash = np.tanh if algorithm == "ppo" else np.asarray
    learned = cost(loop, lambda seen: squash(agent.predict(seen, deterministic=True)[0]))
    print(f"cost of the core alone: {cost(loop, lambda _: [0.0]):.6f}")
    print(f"cost with {algorithm.upper()}:          {learned:.6f}")

    # From here on neither PyTorch nor the wrapper is needed.
    run = loop.save(out, layers)
    controller = steadyhand.load(run, dt=env.unwrapped.dt)
    deployed = cost(env, lambda seen: controller.step(measurement(seen), 0.0), controller.reset)
    print(f"cost as deployed:       {deployed:.6f}")
    print("exported", *steadyhand.export(run, Path(out) / "c"))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in ("ppo", "sac"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
