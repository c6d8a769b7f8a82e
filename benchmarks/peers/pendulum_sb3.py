"""Stable-Baselines3, or SBX, on the shared work. PPO gets reward scaling, as ours scales values."""

import importlib
import sys

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from peers.work import RATE, WORK, PPOWork, report


def create_ppo(library, env, work, **policy):
    return library.PPO(
        "MlpPolicy",
        VecNormalize(env, norm_obs=False, gamma=work.discount),
        n_steps=work.rollout,
        batch_size=work.minibatch,
        gae_lambda=work.gae_lambda,
        n_epochs=work.epochs,
        policy_kwargs={"net_arch": list(work.hidden), **policy},
        learning_rate=RATE,
        gamma=work.discount,
        seed=0,
        device="cpu",
    )


def main(work, library):
    if isinstance(work, PPOWork):
        model = create_ppo(library, make_vec_env("Pendulum-v1", work.environments, seed=0), work)
    else:
        model = library.TD3(
            "MlpPolicy",
            "Pendulum-v1",
            buffer_size=work.buffer,
            learning_starts=work.warmup,
            batch_size=work.batch,
            action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
            policy_kwargs={"net_arch": list(work.hidden)},
            learning_rate=RATE,
            gamma=work.discount,
            seed=0,
            device="cpu",
        )
    report(
        work,
        lambda: model.learn(work.chunk, reset_num_timesteps=False),
        lambda inputs: model.predict(inputs, deterministic=True)[0],
    )


if __name__ == "__main__":
    main(WORK[sys.argv[1]], importlib.import_module(sys.argv[2]))
