"""What a run says of itself, and that what it is judged on is its own."""

import shutil

import gymnasium
import jax
import numpy as np
import pytest
from small_loops import first_order

import steadyhand
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.loop import trainers
from steadyhand.learning.settings import PPOConfig, TD3Config
from steadyhand.runs import saved
from steadyhand.runs.config import loop_config
from steadyhand.runs.training import train_loop
from steadyhand.simulation.task import Task

PLANT = first_order()
pytestmark = pytest.mark.usefixtures("no_pictures")


def train(task, out, resume=False, **settings):
    return train_loop(task, out, loop_config(task.plant, settings), resume, progress=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train(Task(PLANT), out, steps=1)
    return out


@pytest.mark.parametrize("limit", [0.5, pytest.param(2.0, marks=pytest.mark.slow)])
def test_only_failures_after_the_whole_budget_are_a_shortfall(limit, tmp_path, monkeypatch):
    """Within ±0.5 no controller holds an output near 1."""
    monkeypatch.setitem(trainers.DEFAULT_STEPS, "gradient", 1)
    task = Task(first_order(u_min=-limit, u_max=limit))
    early = train(task, tmp_path, steps=1)
    assert early.shortfall is None and "In 512 simulated episodes" in early.summary
    whole = train(task, tmp_path, resume=True)
    result = steadyhand.evaluate(tmp_path, episodes=None if limit < 1 else 512)
    assert f"is {result['cost']:.4g}, and the core's {result['pi']['cost']:.4g}" in whole.summary
    if limit < 1:
        assert f"fails {result['failures']:,} of its 8,000" in whole.shortfall
    else:
        assert whole.shortfall is None and "fails 0 of them" in whole.summary


@pytest.mark.parametrize("other", [{"B": 1.1}, {"pi": {"kp": 1, "ki": 1}}, {"name": "other"}])
def test_another_runs_pi_is_refused(run, other, tmp_path):
    mixed = shutil.copytree(run, tmp_path / "mixed", ignore=shutil.ignore_patterns("pi"))
    saved.save_pi(mixed, with_learned_part(design(Task(first_order(**other))), True))
    for read in (
        steadyhand.evaluate,
        steadyhand.plot_responses,
        lambda folder: steadyhand.replay(folder, 0),
        lambda folder: steadyhand.train(PLANT, folder, resume=True, progress=False),
    ):
        with pytest.raises(steadyhand.InputError, match="another run's core"):
            read(mixed)


@pytest.mark.slow
def test_no_other_task_stands_in_for_the_users_own(tmp_path):
    strict = type("Task", (Task,), {"failure_error": 0.0})(PLANT)
    assert "fails 512 of them" in train(strict, tmp_path / "run", steps=1).summary
    assert "fails 512 of them" in train(strict, tmp_path / "run", True, steps=1).summary
    assert steadyhand.check(tmp_path / "run").rate < 1
    for other in (steadyhand.evaluate, lambda out: train(Task(PLANT), out, True, steps=1)):
        with pytest.raises(steadyhand.InputError, match="no other task stands in"):
            other(tmp_path / "run")
    with pytest.raises(steadyhand.InputError, match="own class"):
        steadyhand.sweep(strict, tmp_path / "sweep")


@pytest.fixture
def turn_x64_on():
    yield lambda: jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(
    "algorithm",
    ["gradient", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ppo", "td3"))],
)
def test_x64_changes_no_byte_of_a_run(algorithm, turn_x64_on, tmp_path):
    def trained(out):
        train(Task(PLANT), out, algorithm=algorithm, steps=1)
        files = (out / f"{name}.safetensors" for name in ("controller", "checkpoint"))
        return [file.read_bytes() for file in files], steadyhand.evaluate(out, episodes=600)

    single = trained(tmp_path / "off")
    turn_x64_on()
    assert trained(tmp_path / "on") == single and jax.enable_x64.value


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [("ppo", PPOConfig(rollout_steps=32)), ("td3", TD3Config(warmup=20, batch_size=8))],
)
def test_an_agent_learns_the_same_with_x64_which_its_environment_keeps(
    algorithm, config, turn_x64_on
):
    def action():
        seen.clear()
        agent = steadyhand.train_agent(env, algorithm, steps=64, config=config, progress=False)
        return agent.act(np.array([1.0, 0.0, 0.5])), set(seen)

    seen = []
    env = gymnasium.wrappers.TransformReward(
        gymnasium.make("Pendulum-v1"), lambda reward: seen.append(jax.enable_x64.value) or reward
    )
    single, _ = action()
    turn_x64_on()
    assert action() == (single, {True})
