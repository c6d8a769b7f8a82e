"""What is learned ships only as far as it is no worse than the core, in every kind of scenario."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from small_loops import first_order

import steadyhand
from steadyhand.controller.build import feature_layout
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.loop.selection import guarded
from steadyhand.learning.loop.trainers import trainer_for
from steadyhand.learning.policy import OUTPUT, freeze, initial_weights
from steadyhand.runs.training import policy_of
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scoring import Scorer
from steadyhand.simulation.task import Task

SLUGGISH = {"pi": {"kp": 1, "ki": 1}, "delay": 0.05}


@functools.cache
def start(**cost):
    return with_learned_part(
        design(Task(first_order(**SLUGGISH, cost=cost)), grow=False), residual=True
    )


def kept(gain, overshoot_limit=1e3, **cost):
    """A learned part that is more gain on the error."""
    cost["overshoot_limit"] = overshoot_limit
    policy = policy_of(start(**cost))
    weights, part = initial_weights(policy, 0), policy.law.residual
    direct = (part.gather[0] == feature_layout(part).error)[:, None] * gain / OUTPUT
    law, summary = guarded(start(**cost).task, policy, weights._replace(direct=direct))
    return float(law.residual.cap[0] / part.cap[0]) if law.residual else 0, summary


def test_a_part_that_helps_is_kept_whole():
    assert kept(0.03) == (1, "The learned part is no worse than the core in any kind of scenario.")


def test_a_part_that_does_harm_or_nothing_is_dropped():
    for gain, words in ((-0.03, "times as much as the core"), (0.0, "gained nothing")):
        share, summary = kept(gain)
        assert share == 0 and "dropped" in summary and words in summary


def test_a_part_that_helps_on_moves_but_fights_a_late_load_is_dropped():
    """It adds gain on the error, and takes some back on the error's recent change."""
    policy = policy_of(designed := start(overshoot_limit=1e3))
    at, seen = feature_layout(policy.law.residual), policy.law.residual.gather[0]
    gains = 0.03 * (seen == at.error) + 0.02 * (seen == at.sums[-1, 1])
    gains -= 0.02 * (seen == at.sums[-1, 0])
    weights = initial_weights(policy, 0)._replace(direct=gains[:, None] / OUTPUT)
    summary = guarded(designed.task, policy, weights).summary
    assert "dropped: in the scenario 'load after a move' it cost 1.2" in summary


def test_a_part_that_travels_too_far_is_scaled_back_unless_the_user_allows_it():
    share, summary = kept(0.4)
    assert 0 < share < 1 and f"scaled back to {share:.0%}" in summary and "travelled" in summary
    assert kept(0.4, travel_limit=50)[0] > share


def test_a_part_that_overshoots_more_is_scaled_back():
    share, summary = kept(0.05, overshoot_limit=1)
    assert 0 < share < 1 == kept(0.05)[0] and "overshot" in summary


def test_the_users_cost_is_what_must_be_no_worse():
    assert kept(0.03, effort=30)[0] == 0


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.slow
def test_a_users_function_changes_what_is_learned(tmp_path):
    def gentle(measurement, reference, command, last):
        return 10 * jnp.abs(command - last).sum()

    def travel(name, task):
        run = steadyhand.train(task, tmp_path / name, steps=1_000_000, progress=False)
        return steadyhand.evaluate(run, episodes=256)["kinds"]["step"]["travel_ratio"]

    plant = first_order(**SLUGGISH)
    assert travel("own", steadyhand.Task(plant, cost=gentle)) < 0.7 * travel("plain", plant)
    with pytest.raises(steadyhand.InputError, match="begun with cost = gentle"):
        steadyhand.train(plant, tmp_path / "own", resume=True)


@pytest.mark.parametrize(
    "cost", [lambda y, r, u, last: u, lambda y: y, lambda y, r, u, _: np.sin(u[0])]
)
def test_a_function_that_jax_cannot_use_is_refused_at_once(cost, tmp_path):
    with pytest.raises(steadyhand.InputError, match="cost must be a JAX function"):
        steadyhand.train(steadyhand.Task(first_order(), cost=cost), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_weights_are_asked_for_only_after_a_fault_and_come_before_scaling_back():
    policy = policy_of(designed := start(overshoot_limit=1e3))
    part, asked = policy.law.residual, []

    def more_gain(gain):
        direct = (part.gather[0] == feature_layout(part).error)[:, None] * gain / OUTPUT
        asked.append(gain)
        return initial_weights(policy, 0)._replace(direct=direct)

    for first, tried in ((0.03, [0.03]), (0.4, [0.4, 0.5, 0.03])):
        asked.clear()
        law = guarded(
            designed.task, policy, more_gain(first), map(more_gain, (0.5, 0.03, 0.02))
        ).law
        assert asked == tried and law.residual.cap == part.cap
        assert law.residual.direct.max() == pytest.approx(0.03)


def test_whitening_is_symmetric_and_tightening_lowers_the_travel():
    designed = start(travel_limit=1.5)
    policy = policy_of(designed)
    trainer = trainer_for(designed.task, policy, "gradient", 0)
    rng, like = np.random.default_rng(0), initial_weights(policy, 0)
    a, b = (jax.tree.map(lambda w: rng.normal(size=w.shape), like) for _ in "ab")
    pairs = (a, trainer.whitening(b)), (trainer.whitening(a), b)
    first, second = (float(ravel_pytree(x)[0] @ ravel_pytree(y)[0]) for x, y in pairs)
    assert first == pytest.approx(second, rel=1e-4)

    score, episodes = Scorer(designed.task, policy.law), designed.task.episodes(Draws(1, 0, 0, 256))
    state = trainer.start()
    for chunk in range(4):
        state = trainer.advance(state, chunk)[0]
    *_, last = trainer.more_cautious(state, state.weights)
    bold, cautious = (score(freeze(policy, w), episodes) for w in (state.weights, last))
    assert cautious.travel.mean() < 0.8 * bold.travel.mean()
