"""Both learners on one probe environment, whose arrays choose the case: one compilation each."""

import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from safetensors.numpy import load_file, save_file

from steadyhand.errors import InputError
from steadyhand.learning.environment import (
    Step,
    Transition,
    action_space,
    advance,
    start_episodes,
)
from steadyhand.learning.networks import init_layers, relu_network, tanh_network
from steadyhand.learning.ppo import PPO
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.learning.td3 import TD3

COUNT = 16
POINTS = np.float32([[-0.5, 0], [0, 0], [0.5, 0]])


class Probe(NamedTuple):
    """Each episode draws x. The reward is 1, less `penalty` times the miss from 3 x + 5."""

    limit: int = 5
    terminal: bool = False
    penalty: float = 0.0
    unit: float = 1.0
    clock: float = 0.0  # 1 shows the time in the observation
    bad_observation: float = 0.0  # added on the second step of episodes with x > 0.7
    bad_reward: float = 0.0

    def reset(self, key, count):
        x = jax.random.uniform(key, (count,), minval=-1.0)
        return (x, jnp.zeros(count, int)), jnp.stack([x, 0 * x], axis=1)

    def step(self, state, action, key):
        x, time = state[0], state[1] + 1
        bad, over = (time == 2) & (x > 0.7), time >= self.limit
        reward = self.unit * (1 - self.penalty * (action[:, 0] - 3 * x - 5) ** 2)
        observation = jnp.stack([x + jnp.where(bad, self.bad_observation, 0), self.clock * time], 1)
        reward += jnp.where(bad, self.bad_reward, 0)
        return Step(
            (x, time),
            observation,
            reward,
            over & self.terminal,
            over & jnp.logical_not(self.terminal),
        )


def line(offset, parameters, observation):
    """An actor that is no network, has frozen data, and leaves [-1, 1]."""
    return offset + parameters["slope"] * observation[:, :1] + parameters["shift"]


def begin(name, probe, seed=0, offset=4.0, space=None):
    actor, space = Partial(line, np.float32(offset)), space or action_space(scale=[2.0])
    shared = {"hidden": (64,), "discount": 0.9, "critic_learning_rate": 1e-2}
    if name == "ppo":
        config = PPOConfig(32, 8, 512, actor_learning_rate=2e-2, **shared)
        learner = PPO(config, space, actor)
    else:
        config = TD3Config(
            64, 1000, 40, target_rate=0.1, noise=0.5, actor_learning_rate=1e-2, **shared
        )
        learner = TD3(config, space, actor)
    first = {"slope": np.zeros(1, np.float32), "shift": np.zeros(1, np.float32)}
    state = learner.init(jax.random.PRNGKey(seed), 2, first)
    return learner, state, start_episodes(probe, jax.random.PRNGKey(seed), COUNT)


def trained(name, probe):
    learner, state, episodes = begin(name, probe)
    state, _, metrics = learner.train(state, probe, episodes, 60 if name == "ppo" else 2500)
    return learner, state, metrics


def values(learner, state):
    if isinstance(learner, PPO):
        return learner.value(state, POINTS)
    return learner.value(state, POINTS, learner.policy(state.actor, POINTS))


def arrays(tree):
    return {f"{index:03}": np.array(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


both = pytest.mark.parametrize("name", ["ppo", "td3"])


@both
@pytest.mark.parametrize(("probe", "value"), [(Probe(), 10), (Probe(1, terminal=True), 1)])
def test_the_value_goes_on_past_a_time_limit_but_not_past_an_end(name, probe, value):
    learner, state, metrics = trained(name, probe)
    np.testing.assert_allclose(values(learner, state), value, rtol=0.03)
    assert metrics["episode_return"] == pytest.approx(probe.limit)


@both
def test_any_actor_learns_the_best_action_outside_the_unit_range(name):
    learner, state, _ = trained(name, Probe(1, terminal=True, penalty=0.2))
    np.testing.assert_allclose(learner.policy(state.actor, POINTS)[:, 0], [3.5, 5, 6.5], atol=0.3)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_ppo_needs_no_reward_scaling(unit):
    learner, state, _ = trained("ppo", Probe(1, terminal=True, penalty=0.2, unit=unit))
    np.testing.assert_allclose(learner.policy(state.actor, POINTS)[:, 0], [3.5, 5, 6.5], atol=0.3)
    np.testing.assert_allclose(values(learner, state), unit, rtol=0.1)


@both
@pytest.mark.parametrize("fault", [{"bad_observation": np.nan}, {"bad_reward": np.inf}])
def test_a_diverged_episode_is_counted_and_teaches_nothing(name, fault):
    learner, state, metrics = trained(name, Probe(**fault))
    assert metrics["diverged"] / metrics["episodes"] == pytest.approx(0.15, abs=0.02)
    assert metrics["skipped"] == 0
    assert metrics["episode_return"] == pytest.approx(5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    np.testing.assert_allclose(values(learner, state), 10, rtol=0.03)


def test_a_reset_restarts_its_slot_alone_and_keeps_the_final_observation():
    probe = Probe(clock=1.0)
    episodes = start_episodes(probe, jax.random.PRNGKey(0), COUNT)
    late = np.arange(COUNT) % 2 == 0
    episodes = episodes._replace(state=(episodes.state[0], np.where(late, 4, 1)))
    step, x, starts = jax.jit(advance), np.array(episodes.state[0]), []
    for seed in (1, 2):
        keys = jax.random.split(jax.random.PRNGKey(seed))
        after, transition, ended, tally = step(probe, episodes, np.zeros((COUNT, 1)), keys, 0.9)
        starts.append(np.array(after.observation)[late, 0])
    np.testing.assert_array_equal(ended, late)
    np.testing.assert_array_equal(transition.next_observation, np.c_[x, np.where(late, 5, 2)])
    np.testing.assert_array_equal(np.array(after.observation)[~late, 0], x[~late])
    np.testing.assert_array_equal(after.state[1], np.where(late, 0, 2))
    np.testing.assert_array_equal(after.score, ~late)
    assert len({*x[late], *starts[0], *starts[1]}) == 3 * late.sum() == 3 * tally.episodes


@both
def test_exploration_is_bounded_by_its_scale_and_by_the_bounds(name):
    space = action_space([-np.inf, -np.inf, 3.9], [np.inf, np.inf, 4.05], scale=[1, 0.01, 1])
    learner, state, _ = begin(name, Probe())
    learner = type(learner)(learner.config, space, learner.actor)
    state = state._replace(actor=state.actor | {"shift": np.zeros(3, np.float32)})
    if name == "ppo":
        state = state._replace(log_noise=np.zeros(3, np.float32))
    noises = []
    for step in (0, 0, 1):
        action = learner.act(state, np.zeros((5000, 2)), step)
        noises.append(np.array(action[0] if name == "ppo" else action) - 4)
    np.testing.assert_allclose(noises[0].max(axis=0), [1.5, 0.015, 0.05], rtol=1e-3)
    np.testing.assert_allclose(noises[0].min(axis=0), [-1.5, -0.015, -0.1], rtol=1e-3)
    np.testing.assert_allclose(noises[0].std(axis=0)[:2], [0.5, 0.005], rtol=0.05)
    np.testing.assert_array_equal(noises[0], noises[1])
    assert abs(np.corrcoef(noises[0][:, 0], noises[2][:, 0])[0, 1]) < 0.05


@both
def test_new_data_seeds_and_lengths_do_not_compile_again(name, caplog):
    learner, state, episodes = begin(name, Probe())
    learner.train(state, Probe(), episodes, 1)
    with jax.log_compiles():
        probe = Probe(3, penalty=0.5)
        learner, state, episodes = begin(name, probe, 7, 2.0, action_space(-9, 9))
        for iterations in (2, 5):
            state, episodes, _ = learner.train(state, probe, episodes, iterations)
        jax.jit(lambda x: x)(0)
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    assert len(compiled) == 1 and "lambda" in compiled[0]


def continue_saved(name, path):
    probe = Probe(penalty=0.2)
    learner, *template = begin(name, probe, seed=99)
    leaves = [leaf for _, leaf in sorted(load_file(path).items())]
    state, episodes = jax.tree.unflatten(jax.tree.structure(template), leaves)
    for iterations in (3, 4):
        state, episodes, _ = learner.train(state, probe, episodes, iterations)
    save_file(arrays((state, episodes)), path)


@both
def test_resuming_in_a_new_process_is_exact(name, tmp_path):
    probe, path = Probe(penalty=0.2), tmp_path / "state.safetensors"

    def after(iterations):
        learner, state, episodes = begin(name, probe)
        return arrays(learner.train(state, probe, episodes, iterations)[:2])

    save_file(after(7), path)
    subprocess.run([sys.executable, __file__, name, path], check=True)
    np.testing.assert_equal(load_file(path), after(14))


def one_step(shape, reward, discount):
    observation = np.zeros((*shape, 2), np.float32)
    action = np.random.default_rng(0).normal(4, 1, (*shape, 1)).astype(np.float32)
    reward, discount = (np.broadcast_to(np.float32(x), shape) for x in (reward, discount))
    return Transition(observation, action, reward, observation, discount)


def test_ppo_on_the_host_uses_each_discount_and_leaves_out_what_is_not_kept():
    learner, state, _ = begin("ppo", Probe())
    keep = np.random.default_rng(1).random((32, COUNT)) < 0.7
    rollout = one_step(keep.shape, np.where(keep, 1, 1000), 0.5)
    for _ in range(30):
        state, _ = learner.update(state, rollout, ~keep, keep)
    assert values(learner, state)[1] == pytest.approx(2, rel=0.03)
    after, metrics = learner.update(state, rollout, ~keep, np.zeros_like(keep))
    assert metrics["skipped"] == metrics["critic_skipped"] == 1
    np.testing.assert_equal(arrays(after.actor), arrays(state.actor))


def pay_extra(factor, batch, key):
    return batch._replace(reward=factor * batch.extra["pay"])


def test_td3_on_the_host_waits_for_its_warmup_relabels_and_uses_each_discount():
    learner, state, _ = begin("td3", Probe())
    state = learner.init(jax.random.PRNGKey(0), 2, state.actor, extra={"pay": np.float32(0)})
    batch = one_step((30,), 1000, 0.5)._replace(extra={"pay": np.ones(30, np.float32)})
    for updates in (0, 1500):
        state, _ = learner.update(learner.add(state, batch), 1500, Partial(pay_extra, 3.0))
        assert state.updates == updates
    assert learner.value(state, POINTS[1:2], batch.action[:1]) == pytest.approx(6, rel=0.03)
    # Targets follow the count of updates, whatever was added: on every second one.
    first, _ = learner.update(state, 1, Partial(pay_extra, 9.0))
    second, _ = learner.update(first, 1, Partial(pay_extra, 9.0))
    np.testing.assert_equal(arrays(first.target_critics), arrays(state.target_critics))
    blend = jax.tree.map(lambda a, b: 0.9 * a + 0.1 * b, state.target_critics, second.critics)
    for got, wanted in zip(*map(jax.tree.leaves, (second.target_critics, blend)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)
    # A gradient that is not finite moves no weight, and leaves no trace to poison later steps.
    after, metrics = learner.update(state, 1, Partial(pay_extra, np.nan))
    assert metrics["skipped"] == 1
    np.testing.assert_equal(arrays(after.critics), arrays(state.critics))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))


@pytest.mark.parametrize("network", [tanh_network, relu_network])
def test_products_keep_full_precision_whatever_the_default(network):
    layers = jax.eval_shape(lambda: init_layers(jax.random.PRNGKey(0), (2, 8, 1)))
    with jax.default_matmul_precision("bfloat16"):
        gradient = jax.jit(jax.grad(lambda layers: network(layers, POINTS).sum()))
        text = gradient.lower(layers).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PPOConfig(discount=1.5), "discount must be from 0 to 1"),
        (lambda: PPOConfig(hidden=(64, 0)), "hidden must be a whole number"),
        (lambda: TD3Config(noise=np.nan), "noise must be"),
        (lambda: TD3Config(buffer_size=10), "exceeds buffer_size"),
        (lambda: action_space(1, -1), "low < high"),
        (lambda: action_space(scale=0), "scale must be positive"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


if __name__ == "__main__":
    continue_saved(*sys.argv[1:])
