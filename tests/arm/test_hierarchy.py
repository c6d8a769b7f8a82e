import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyhand.arm.control.levels import network
from steadyhand.arm.proof.certified import BOX
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training import job as jobs
from steadyhand.arm.training import planners
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.exploration import HeldAction, cell_of
from steadyhand.arm.training.methods import METHODS
from steadyhand.arm.training.trackers import with_core
from steadyhand.experiments.hiro import relabelling as hiro
from steadyhand.experiments.hiro.control import JOINTS
from steadyhand.experiments.hiro.method import in_joint_space
from steadyhand.learning.networks import init_layers
from steadyhand.learning.policy import CoreWeights


def test_relabelling_recovers_a_planted_goal_and_keeps_a_right_one():
    random, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    tracker = init_layers(key, (5, 32, 3))
    path = np.cumsum(random.normal(0, 0.05, (50, 11, 3)), axis=1)
    moved, rest = path - path[:, :1], random.normal(size=(50, 11, 2))
    stored = random.uniform(-0.5, 0.5, (50, 3))

    def seen_under(goal):
        return np.concatenate([goal[:, None] - moved, rest], axis=-1)

    for planted in (moved[:, -1], stored):
        tracked = hiro.Tracked(
            seen_under(stored), network(np, tracker, seen_under(planted)[:, :-1])
        )
        found = jax.jit(hiro.relabel)(tracker, stored, tracked, key)
        np.testing.assert_allclose(found, planted, atol=1e-6)


def test_hiros_absolute_target_stays_fixed_as_the_arm_moves(maze):
    levels = in_joint_space(blank_levels(maze, JOINTS), maze, ArmConfig(""))
    tracker = jax.device_get(init_layers(jax.random.PRNGKey(0), (24, 7)))
    rollout, joints = Rollout(maze, levels._replace(tracker=tracker), 1), []
    rollout.restart(0, np.random.default_rng(0))
    action, first = np.full((1, 7), 0.2), rollout.batch.qpos.copy()
    segment = rollout.follow(action, watch=lambda batch: joints.append(batch.qpos.copy()))
    targets = np.array([first, *joints]) + levels.reach * segment.inputs[..., :7]
    assert abs(joints[-1] - first).max() > 1e-3
    np.testing.assert_allclose(targets - (first + levels.reach * action), 0, atol=1e-12)


def test_a_time_limit_is_no_failure_at_either_level(short_push, monkeypatch):
    """Episodes end after two subgoals, yet the planner's value is that of going on for ever."""
    monkeypatch.setattr(jobs, "DISCOUNT_HORIZON", -0.5 / np.log(0.9))
    job = jobs.ArmJob(
        arm_task(short_push, stiffness=2000),
        ArmConfig("", steps=14_000, stop_early=False),
        METHODS[0],
    )
    (planner, low, *_), checkpoint, row = job.advance(job.start()[0], 0)
    assert row["episodes"] == 280
    stored = jax.tree.map(lambda rows: np.array(rows[:560]), planner.planner.replay.rows)
    np.testing.assert_allclose(stored.discount, 0.9, 1e-6)
    np.testing.assert_allclose(low.replay.rows.discount[: low.replay.size], 0.9, 1e-6)
    # No transition joins two episodes: each moves by less than a subgoal's reach.
    assert np.linalg.norm((stored.next_observation - stored.observation)[:, :3], axis=1).max() < 0.5
    learner, levels = job._planner, job.levels(checkpoint.weights)
    rows = learner.state.planner.replay.rows
    rewarded = learner.state.planner.replay._replace(
        rows=rows._replace(reward=jnp.ones_like(rows.reward))
    )
    learner.state = learner.state._replace(planner=learner.state.planner._replace(replay=rewarded))
    for _ in range(60):
        learner.learn(levels, job._progress.visits)
    features = planners.planner_features(np, levels.frequencies, stored.observation)
    value = learner._td3.value(learner.state.planner, features, stored.action)
    assert value.mean() == pytest.approx(10, abs=1)


@pytest.mark.parametrize("size", [0.1, 1e3, 1e30])
def test_any_weights_of_the_low_level_keep_to_the_box(size, maze):
    weights = CoreWeights(*np.random.default_rng(0).normal(0, size, (3, 3, 3, 1)))
    core = with_core(blank_levels(maze), weights).law.core
    slopes = np.array([core.proportional, core.integral])
    assert BOX.faces.min() <= slopes.min() < slopes.max() <= BOX.faces.max()


def test_a_random_action_is_held_for_its_mean_time():
    random, held, changes = (
        np.random.default_rng(0),
        HeldAction(np.zeros((500, 3)), np.zeros(500, int)),
        [],
    )
    for _ in range(60):
        before, held = held, held.renew(random, 1.0, 4.0)
        changes.append((before.action != held.action).any(axis=1).mean())
    assert np.mean(changes[1:]) == pytest.approx(1 / 4, rel=0.05)


def test_few_cells_of_a_scene_share_a_count():
    grid = np.indices((8, 8, 6, 3, 3)).reshape(5, -1).T - 4.0
    assert len(set(cell_of(grid, 1.0))) > 0.95 * len(grid)
