import dataclasses

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scripted_paths import Script

from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.settings import ROUGH
from steadyhand.arm.tasks import episodes
from steadyhand.arm.tasks.environment import ArmEnv
from steadyhand.arm.tasks.episodes import Stream, run_episodes
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training.evaluation import restore
from steadyhand.errors import InputError


def scripted(task, straight):
    script, levels = Script(task, 3, straight), blank_levels(task)
    return run_episodes(
        task, levels, 0, Stream.EVALUATION, range(3), plan=lambda r: script.act(r.batch.tip)
    )


@pytest.mark.parametrize("name", ["maze", "push"])
def test_a_scripted_path_solves_the_task_gently(name, request):
    results = scripted(request.getfixturevalue(name), straight=False)
    assert results.success.all()
    assert results.tally.summary()["peak_force_N"] < 1
    assert len(set(results.cost)) == 3  # the starts differ


@pytest.mark.parametrize("name", ["maze", "push"])
def test_heading_straight_for_the_goal_fails(name, request):
    results = scripted(request.getfixturevalue(name), straight=True)
    assert not results.success.any()
    assert results.tally.summary()["contact_share"] > 0.9


def test_the_shortest_way_through_the_maze_is_long_and_leads_away(maze):
    model, data = maze.arm.model, mujoco.MjData(maze.arm.model)
    mujoco.mj_kinematics(model, data)
    walls = np.flatnonzero(abs(data.geom_xpos[:, 2] - 0.1725) < 1e-6)
    grid = np.mgrid[0.53:0.67:0.002, -0.095:0.095:0.002].reshape(2, -1).T
    outside = abs(grid[:, None] - data.geom_xpos[walls, :2]) - model.geom_size[walls, :2]
    free = grid[np.linalg.norm(outside.clip(0), axis=-1).min(axis=1) > 0.0099]
    to_goal, tree = np.linalg.norm(free - maze.goal[:2], axis=1), KDTree(free)
    links = tree.sparse_distance_matrix(tree, 0.009)
    lengths, onward, _ = dijkstra(
        links,
        indices=np.flatnonzero(to_goal < maze.goal_zone.half_size[0]),
        min_only=True,
        return_predecessors=True,
    )
    starts = np.flatnonzero(
        (abs(free - maze.start[:2]) <= maze.start_zone.half_size[:2]).all(axis=1)
    )
    assert lengths[starts].min() >= 0.3
    path = [starts[0]]
    while onward[path[-1]] >= 0:
        path.append(onward[path[-1]])
    assert (to_goal[path] - np.minimum.accumulate(to_goal[path])).max() > 0.04


def test_the_hood_keeps_the_peg_from_going_over_the_walls(maze):
    rollout = Rollout(maze, blank_levels(maze), 1)
    rollout.restart(0, np.random.default_rng(0))
    for action in [[0, 1, 0]] * 5 + [[0.6, 0, 0.8]] * 8:
        rollout.follow(np.array([action]))
    x, _, z = rollout.batch.tip[0]
    assert z < 0.181  # the walls' tops are at 0.195
    assert x < 0.561


@pytest.mark.parametrize(("name", "top"), [("maze", 0.195), ("push", 0.225)])
def test_a_tilted_peg_cannot_leave_either(name, top, request):
    task, random = request.getfixturevalue(name), np.random.default_rng(0)
    batch, data = ArmBatch(task.arm, 4), mujoco.MjData(task.arm.model)
    for sim in range(4):
        batch.reset(sim, task.arm.pose_at(task.start, data), random)
    for _ in range(12):
        torque = 0.03 * random.uniform(-1, 1, (4, 7)) * task.arm.gains.torque_limit
        for _ in range(25):
            batch.step_joints(torque)
            assert (batch.tip[:, 2] < top).all()
    assert (abs(batch.tip[:, :2] - [0.6, 0]) < [0.08, 0.1]).all()
    assert abs(batch.qpos[:, :7] - task.arm.home[:7]).max() > 1


def test_an_episode_is_the_same_in_any_batch_and_on_any_threads(pretrained, monkeypatch):
    task, levels, _ = restore(pretrained / "peg-maze")
    task = dataclasses.replace(task, seconds=1.5)
    apart = run_episodes(task, levels, 3, Stream.EVALUATION, [4, 1, 3], ROUGH)
    monkeypatch.setattr(episodes, "BATCH", 2)
    together = episodes.run_on_all_cores(task, levels, 3, 5, ROUGH)
    np.testing.assert_array_equal(apart.cost, together.cost[[4, 1, 3]])
    np.testing.assert_array_equal(apart.tally.peak_force, together.tally.peak_force[[4, 1, 3]])


def test_a_restart_clears_its_own_slot_alone(maze):
    rollout = Rollout(maze, blank_levels(maze), 2)
    for slot in range(2):
        rollout.restart(slot, np.random.default_rng(slot))
    for _ in range(3):
        rollout.follow(-np.ones((2, 3)))
    integral, tip = rollout.low_state.linear.copy(), rollout.batch.tip.copy()
    rollout.restart(0, np.random.default_rng(2))
    assert integral[0].all()
    assert not rollout.low_state.linear[0].any() and not rollout.batch.loop.force[0].any()
    np.testing.assert_array_equal(rollout.low_state.linear[1], integral[1])
    np.testing.assert_array_equal(rollout.batch.tip[1], tip[1])


def test_a_simulation_that_diverges_fails_its_episode(maze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file
    # MuJoCo puts a diverged arm back at qpos0, and here any pose counts as success.
    rollout = Rollout(dataclasses.replace(maze, success=lambda _: True), blank_levels(maze), 2)
    for slot in range(2):
        rollout.restart(slot, np.random.default_rng(slot))
    rollout.batch.qvel[0] = np.nan
    segment = rollout.follow(np.zeros((2, 3)))
    assert segment.score.diverged.tolist() == [True, False]
    assert segment.score.success.tolist() == [False, True]
    rollout.restart(0, np.random.default_rng(0))
    assert rollout.follow(np.zeros((2, 3))).score.success.all()


@pytest.mark.parametrize("name", ["peg-maze", "peg-push"])
def test_the_environment_passes_gymnasiums_checker_and_can_be_solved(name):
    env = ArmEnv(name)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    script, terminated, truncated = Script(env.task, 1), False, False
    observation = env.step(np.zeros(3))[0]
    while not (terminated or truncated):
        tip = env.task.home_tip + 0.03 * observation[:3]
        observation, _, terminated, truncated, info = env.step(script.act(tip[None])[0])
    assert terminated and info["is_success"] and not truncated
    with pytest.raises(InputError, match="finite"):
        env.step([np.nan, 0, 0])


def test_a_scene_must_have_a_goal_and_a_free_start(six_axis, tmp_path):
    for old, new, message in (
        ('name="goal"', 'name="end"', "no site named 'goal'"),
        ('pos=".55 0 .15"', 'pos=".55 0 .005"', "starts in contact"),
        ('pos=".55 0 .15"', 'pos="3 0 .15"', "cannot reach"),
    ):
        (tmp_path / "bad.xml").write_text(six_axis.read_text().replace(old, new))
        with pytest.raises(InputError, match=message):
            arm_task(tmp_path / "bad.xml", "nose")
