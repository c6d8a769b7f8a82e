"""Rejax on the shared work. It gets reward scaling for PPO, as ours scales its values."""

import sys

import jax
import numpy as np
import rejax

from peers.work import RATE, WORK, PPOWork, report


def create_ppo(env, work):
    return rejax.PPO.create(
        env=env,
        num_envs=work.environments,
        num_steps=work.rollout,
        num_epochs=work.epochs,
        num_minibatches=work.environments * work.rollout // work.minibatch,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": work.hidden},
        learning_rate=RATE,
        gamma=work.discount,
        gae_lambda=work.gae_lambda,
        ent_coef=0.0,
        max_grad_norm=0.5,
        normalize_rewards=True,
    )


def ppo_mean(agent, parameters, observation):
    return agent.actor.apply(parameters, observation, method="_action_dist").loc


def compiled_chunk(agent, iterations):
    """Its own iterations, without the evaluation that its `train` adds."""
    return jax.jit(
        lambda state: jax.lax.fori_loop(0, iterations, lambda _, s: agent.train_iteration(s), state)
    )


def main(work):
    if isinstance(work, PPOWork):
        agent = create_ppo("Pendulum-v1", work)
        chunk = compiled_chunk(agent, work.chunk // agent.iteration_size)
        act = jax.jit(lambda parameters, inputs: ppo_mean(agent, parameters, inputs))
    else:
        agent = rejax.TD3.create(
            env="Pendulum-v1",
            buffer_size=work.buffer,
            fill_buffer=work.warmup,
            batch_size=work.batch,
            actor_kwargs={"activation": "relu"},
            critic_kwargs={"activation": "relu"},
            learning_rate=RATE,
            gamma=work.discount,
            polyak=0.995,
            exploration_noise=0.2,
        )
        agent = agent.replace(  # its TD3 has no option for the sizes
            actor=agent.actor.clone(hidden_layer_sizes=work.hidden),
            critic=agent.critic.clone(hidden_layer_sizes=work.hidden),
        )
        chunk = compiled_chunk(agent, work.chunk // agent.policy_delay)
        act = jax.jit(agent.actor.apply)
    state = None

    def train_chunk():
        nonlocal state
        state = jax.block_until_ready(chunk(state or agent.init_state(jax.random.PRNGKey(0))))

    report(work, train_chunk, lambda inputs: np.asarray(act(state.actor_ts.params, inputs)))


if __name__ == "__main__":
    main(WORK[sys.argv[1]])
