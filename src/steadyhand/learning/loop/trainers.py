"""Each learning algorithm on a loop, in chunks whose size does not depend on the run's length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np

from steadyhand.learning import gradients
from steadyhand.learning.environment import action_space, start_episodes
from steadyhand.learning.loop.environment import LoopEnvironment, bounded_actor
from steadyhand.learning.loop.objective import Loss, Pool, draw_pool, taken
from steadyhand.learning.loop.whitening import Whitening
from steadyhand.learning.policy import Policy, Weights, initial_weights, silent
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import DEFAULT_STEPS, PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3
from steadyhand.simulation.cost import StepCost
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.simulator import Simulator
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

CHUNKS = 24  # in a run of the default length
BATCH_STREAM = 3
SHIELDED_STEP = 2  # a step through funnels takes several times as long, so there are fewer
WHITE_STEP = 15.0  # over the root of the number of updates: a longer run takes smaller steps
TIGHTENINGS = (0.1, 0.2, 0.4)  # see `Loss`: one for each further round
ROUND_CHUNKS, ROUND_SHARE = 2, 0.3  # its length, and the end of the rate's decay that it repeats


class Trainer(Protocol):
    chunk_steps: int

    def start(self) -> Any: ...

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]: ...

    def weights(self, state: Any) -> Weights: ...

    def more_cautious(self, state: Any, weights: Weights) -> Iterator[Weights]:
        """These weights, trained on to keep ever farther inside their limits, if it can."""


def trainer_for(task: Task, policy: Policy, algorithm: str, seed: int) -> Trainer:
    pool = draw_pool(task, silent(policy), seed, task.kinds)
    if algorithm == "gradient":
        return GradientTrainer(task, policy, pool, seed)
    return ReinforcementTrainer(task, policy, pool, algorithm, seed)


class GradientTrainer:
    def __init__(self, task: Task, policy: Policy, pool: Pool, seed: int) -> None:
        self.policy, self.seed, self.loss = policy, seed, Loss.of(task, policy, pool)
        length, shared = task.length(), workload(task).shared_network
        self.size = 4 if shared else 32 if length <= 400 else 16
        updates = 480 if shared else DEFAULT_STEPS["gradient"] / (self.size * length)
        updates /= 1 if policy.law.chain is None else SHIELDED_STEP
        self.updates = int(np.clip(updates, 240, 1320)) // CHUNKS
        self.chunk_steps = self.updates * self.size * length
        gain = WHITE_STEP / np.sqrt(self.updates * CHUNKS)
        some = taken(jax.device_get(pool.episodes), np.s_[::16])
        self.whitening = Whitening.of(self.loss.simulator, silent(policy), some, length, gain)

    def start(self) -> gradients.GradientState:
        # Left to itself, each array of zeros in it is compiled alone.
        constraints = 2 * len(self.loss.stepped)
        first = self.whitening(initial_weights(self.policy, self.seed))
        return jax.jit(gradients.start, static_argnums=1)(first, constraints)

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]:
        return self._descend(self.loss, state, chunk, self.updates * CHUNKS)

    def weights(self, state: Any) -> Weights:
        return state.weights

    def more_cautious(self, state: Any, weights: Weights) -> Iterator[Weights]:
        updates, state = ROUND_CHUNKS * self.updates, state._replace(weights=weights)
        decay = round(updates / ROUND_SHARE)
        for index, tightening in enumerate(TIGHTENINGS):
            loss = eqx.tree_at(lambda loss: loss.tightening, self.loss, np.array(tightening))
            state = state._replace(updates=np.int32(decay - updates))
            for chunk in range(ROUND_CHUNKS):
                state = self._descend(loss, state, CHUNKS + index * ROUND_CHUNKS + chunk, decay)[0]
            yield state.weights

    def _descend(self, loss: Loss, state: Any, chunk: int, decay: int) -> tuple[Any, Any]:
        """Each batch takes one episode from each of as many even parts of the pool."""
        draws = Draws(self.seed, BATCH_STREAM, chunk * self.updates, self.updates)
        places = (np.arange(self.size) + draws.uniform(0, 1, self.size)) / self.size
        chosen = (places * len(loss.pool.gain)).astype(np.int32)
        return gradients.descend(loss, state, chosen, np.array(decay), self.whitening)


class ReinforcementTrainer:
    """C-PPO and C-TD3: the plain algorithms, given the bounded actor."""

    def __init__(self, task: Task, policy: Policy, pool: Pool, algorithm: str, seed: int) -> None:
        self.policy, self.seed, length = policy, seed, task.length()
        cost = StepCost.of(task, policy.law)
        self.environment = LoopEnvironment(
            Simulator.of(task), cost, policy.law, pool, np.array(length)
        )
        m, pushes = len(task.plant.inputs), policy.law.residual is not None
        reach = np.repeat([np.inf, 1.0][: 1 + pushes], m)
        space = action_space(-reach, reach, np.repeat([0.02, 0.1][: 1 + pushes], m))
        actor = jax.tree_util.Partial(bounded_actor, policy)
        discount = float(np.exp(-0.5 * task.decimation / task.response))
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
                    discount=discount**2.5,
                    warmup=min(4 * self.count * length, 20_000),
                    critic_warmup=3000,
                    actor_learning_rate=2e-4,
                    noise=1.0,
                ),
                space,
                actor,
            )
        self.chunk_steps = self.iterations * each

    def start(self) -> Any:
        first, second = jax.random.split(jax.random.PRNGKey(self.seed))
        episodes = start_episodes(self.environment, first, self.count)
        weights = initial_weights(self.policy, self.seed)
        return self.learner.init(second, episodes.observation.shape[1], actor=weights), episodes

    def advance(self, state: Any, chunk: int) -> tuple[Any, dict[str, Any]]:
        *after, metrics = self.learner.train(state[0], self.environment, state[1], self.iterations)
        return tuple(after), metrics

    def weights(self, state: Any) -> Weights:
        return state[0].actor

    def more_cautious(self, state: Any, weights: Weights) -> Iterator[Weights]:
        """These learners weigh travel and overshoot in their reward, and have no limits."""
        return iter(())
