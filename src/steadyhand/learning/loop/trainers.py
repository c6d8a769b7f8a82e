"""Each learning algorithm on a loop, in chunks whose size does not depend on the run's length."""

from __future__ import annotations

from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from steadyhand.learning import gradients
from steadyhand.learning.environment import action_space, start_episodes
from steadyhand.learning.loop.environment import LoopEnvironment, bounded_actor
from steadyhand.learning.loop.objective import Batch, batch_loss, batches
from steadyhand.learning.policy import Policy, Weights, initial_weights, law_with
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import DEFAULT_STEPS, PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3
from steadyhand.simulation.simulator import Simulator
from steadyhand.simulation.task import CostWeights, Draws, Task
from steadyhand.simulation.workload import workload

CHUNKS = 24  # in a run of the default length


class Trainer(Protocol):
    chunk_steps: int

    def start(self) -> Any: ...

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]: ...

    def weights(self, state: Any) -> Weights: ...


def trainer_for(task: Task, policy: Policy, algorithm: str, seed: int) -> Trainer:
    if algorithm == "gradient":
        return GradientTrainer(task, policy, seed)
    return ReinforcementTrainer(task, policy, algorithm, seed)


class _Loss(eqx.Module):
    simulator: Simulator
    penalties: CostWeights
    policy: Policy
    steps: int = eqx.field(static=True)

    def __call__(self, weights: Weights, batch: Batch) -> jax.Array:
        law = law_with(jnp, self.policy, weights)
        return batch_loss(self.simulator, self.penalties, law, batch, self.steps)


class GradientTrainer:
    def __init__(self, task: Task, policy: Policy, seed: int) -> None:
        self.task, self.policy, self.seed = task, policy, seed
        length, shared = task.length("training"), workload(task.plant).shared_network
        self.size = 4 if shared else 32 if length <= 400 else 16
        updates = 500 if shared else DEFAULT_STEPS["gradient"] / (self.size * length)
        self.updates = int(np.clip(updates, 240, 2400)) // CHUNKS
        self.chunk_steps = self.updates * self.size * length
        self.loss = _Loss(Simulator.of(task), _numbers(task.penalties), policy, length)

    def start(self) -> gradients.GradientState:
        # Left to itself, each array of zeros in it is compiled alone.
        return jax.jit(gradients.start)(initial_weights(self.policy, self.seed))

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]:
        drawn = batches(self.task, self.seed, chunk * self.updates, self.updates, self.size)
        return gradients.descend(self.loss, state, drawn, np.array(self.updates * CHUNKS))

    def weights(self, state: Any) -> Weights:
        return state.weights


class ReinforcementTrainer:
    """C-PPO and C-TD3: the plain algorithms, given the bounded actor."""

    def __init__(self, task: Task, policy: Policy, algorithm: str, seed: int) -> None:
        self.task, self.policy, self.seed = task, policy, seed
        self.simulator, length = Simulator.of(task), task.length("training")
        m, pushes = len(task.plant.inputs), policy.law.residual is not None
        reach = np.repeat([np.inf, 1.0][: 1 + pushes], m)
        space = action_space(-reach, reach, np.repeat([0.05, 0.4][: 1 + pushes], m))
        actor = jax.tree_util.Partial(bounded_actor, policy)
        discount = float(np.exp(-4 / task.segment))
        budget = DEFAULT_STEPS[algorithm] // CHUNKS
        self.learner: Any
        if algorithm == "ppo":
            self.count, each = 64, 64 * 128
            self.iterations = budget // each
            settings = PPOConfig(
                epochs=4, discount=discount, gae_lambda=0.9, actor_learning_rate=2e-3
            )
            self.learner = PPO(settings, space, actor, 1.05 * self.iterations * CHUNKS)
        else:
            self.count = each = 8
            self.iterations = budget // each
            self.learner = TD3(
                TD3Config(
                    discount=discount,
                    warmup=min(4 * self.count * length, 20_000),
                    critic_warmup=3000,
                    actor_learning_rate=3e-4,
                    noise=0.4,
                ),
                space,
                actor,
            )
        self.chunk_steps = self.iterations * each
        sizes, needed = workload(task.plant), 2 * self.chunk_steps // length + self.count
        self.pool_size = sizes.batch if sizes.shared_network else needed

    def start(self) -> Any:
        first, second = jax.random.split(jax.random.PRNGKey(self.seed))
        episodes = start_episodes(self._environment(0), first, self.count)
        weights = initial_weights(self.policy, self.seed)
        return self.learner.init(second, episodes.observation.shape[1], actor=weights), episodes

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]:
        environment = self._environment(chunk + 1)
        *after, metrics = self.learner.train(state[0], environment, state[1], self.iterations)
        return tuple(after), metrics

    def weights(self, state: Any) -> Weights:
        return state[0].actor

    def _environment(self, chunk: int) -> LoopEnvironment:
        task = self.task
        pool = task.episodes(
            Draws(self.seed, 2, chunk * self.pool_size, self.pool_size), "training"
        )
        length = np.array(task.length("training"))
        return LoopEnvironment(
            self.simulator, _numbers(task.penalties), self.policy.law, pool, length
        )


def _numbers(penalties: CostWeights) -> CostWeights:
    """As arrays they are arguments of the compiled code, not constants in it."""
    return CostWeights(*map(np.array, penalties))
