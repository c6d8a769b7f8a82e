"""What a task draws, shows and scores; grippers; and the six-axis tasks from end to end."""

import ctypes
import dataclasses
import functools
import subprocess

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import steadyhand
from steadyhand import Draws, InputError, PoseRange, Subgoal, arm_task
from steadyhand.arm.admittance import planner, travel
from steadyhand.arm.admittance.design import design
from steadyhand.arm.admittance.rollout import ContactRollout, blank_six_axis
from steadyhand.arm.robot.model import load_arm
from steadyhand.arm.tasks import scoring
from steadyhand.arm.tasks.episodes import Stream, episode_random, replay, run_episodes
from steadyhand.arm.tasks.task import SCENES
from steadyhand.arm.training import contact_job, critic_view, imitation, report
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.evaluation import restore
from steadyhand.learning import replay as buffer
from steadyhand.learning.environment import Transition
from steadyhand.learning.networks import init_layers
from steadyhand.learning.optimiser import init_moments

HAND = """<site name="nose" pos=".08 0 0"/>
<body name="left" pos=".06 .02 0" euler=".3 0 0"><joint name="left" type="slide" axis="0 1 0"/>
<geom size=".005" type="sphere"/></body>
<body name="right" pos=".06 -.02 0"><joint name="right" axis="0 0 1"/>
<geom size=".005" type="sphere" pos=".03 0 0"/></body>"""
LINKAGE = """<tendon><fixed name="grip"><joint joint="left" coef="1"/></fixed></tendon>
<equality><joint joint1="left" joint2="right"/></equality>
<sensor><jointpos joint="left"/></sensor><actuator><position tendon="grip"/>"""


@pytest.fixture(scope="module")
def insert(pretrained):
    return restore(pretrained / "peg-insert")


def stating(tmp_path, custom, scene="peg-maze"):
    path = tmp_path / "task.xml"
    path.write_text(f'<mujoco><include file="{SCENES[scene]}"/><custom>{custom}</custom></mujoco>')
    return path


def test_a_gripper_is_held_where_home_has_it(six_axis_with):
    changes = '<site name="nose" pos=".08 0 0"/>', HAND, "<actuator>", LINKAGE
    path = six_axis_with(*changes, ".92 0 0", ".92 0 0 .01 .5")
    arm, whole = load_arm(path, "nose"), mujoco.MjModel.from_xml_path(str(path))
    assert (len(arm.joints), arm.model.nq) == (6, 13)
    poses = []
    for model, qpos in ((arm.model, arm.home), (whole, whole.key("home").qpos)):
        data = mujoco.MjData(model)
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        poses.append(np.hstack([data.xipos, data.ximat]))
    np.testing.assert_allclose(*poses, atol=1e-12)


def test_a_task_goes_on_another_arm_with_only_its_tip_named(six_axis_with):
    path = six_axis_with('name="start"', 'name="a"', 'name="goal"', 'name="b"')
    task = arm_task("peg-insert", "nose", arm=path)
    assert len(task.arm.joints) == 6 and np.linalg.norm(task.goal - task.start) == pytest.approx(
        0.038
    )
    with pytest.raises(InputError, match="holds its own arm"):
        arm_task("peg-maze", arm=path)
    with pytest.raises(InputError, match="needs the arm"):
        arm_task("wipe", "nose")


def test_the_drawn_maze_takes_its_walls_goal_and_start_along(tmp_path):
    custom = '<numeric name="draw/maze,ceiling" data=".02 .02 0"/>'
    custom += '<text name="planner/sees" data="goal"/>'
    env = gymnasium.make("steadyhand/PegMaze-v0", scene=stating(tmp_path, custom)).unwrapped
    shifts = np.array([env.reset(seed=seed)[1]["drawn"]["maze,ceiling"] for seed in range(40)])
    assert 0.018 < np.linalg.norm(shifts, axis=1).max() <= 0.02 and not shifts[:, 2:].any()
    ends = []
    for shift in (-0.01, 0.015):
        first, _ = env.reset(seed=0, options={"maze,ceiling": [shift, 0, 0, 0, 0, 0]})
        assert 0.03 * first[3] == pytest.approx(shift)
        ends.append(0.03 * [env.step([-1, 0, 0]) for _ in range(4)][-1][0][0] - shift)
    assert ends == pytest.approx([-0.06] * 2, abs=5e-4)  # against the near wall
    for options, words in (
        ({"hole": 1}, "draws no 'hole'"),
        ({"maze,ceiling": [1, 2]}, "6 finite numbers"),
        ({"start": [0.6, 0, 0.15]}, "starts in contact"),
    ):
        with pytest.raises(InputError, match=words):
            env.reset(options=options)


@pytest.mark.parametrize(
    ("custom", "words"),
    [
        ('<numeric name="draw/mace" data="1 1 1"/>', "no body named 'mace'"),
        ('<numeric name="draw/link3" data="1 1 1"/>', "part of the robot"),
        ('<numeric name="draw/maze" data="1 1"/>', "6 finite numbers"),
        ('<numeric name="draw/ceiling" data="0 0 .03"/>', "starts in contact"),
        ('<numeric name="draw/friction" data=".5 .2"/>', "friction"),
        ('<numeric name="reward/speed" data="1"/>', "no cost named 'speed'"),
        ('<numeric name="contact/sped" data="1"/>', "contact/speed"),
        ('<text name="planner/sees" data="force"/>', "for six axes"),
        ('<numeric name="planner/symmetric" data="1"/>', "for six axes"),
        ('<numeric name="planner/clear" data=".01 .02 .03"/>', "2 finite numbers"),
        ('<numeric name="planner/clear" data=".02 .01"/>', "near end"),
        ('<numeric name="planner/clear" data=".01 .02"/>', "goes with clear"),
        ('<numeric name="planner/surface" data=".01"/>', "needs clear"),
        ('<numeric name="goal/speed" data=".01"/>', "path1"),
        ('<numeric name="contact/force" data="3"/><numeric name="goal/force" data="4"/>', "beyond"),
    ],
)
def test_a_mistake_in_the_short_form_is_named(tmp_path, custom, words):
    with pytest.raises(InputError, match=words):
        arm_task(stating(tmp_path, custom))


def test_costs_and_success_may_be_written_in_python(maze):
    task = dataclasses.replace(
        maze,
        draws=Draws({"maze": PoseRange((0, 0, 0.001))}, friction=(0.1, 0.2)),
        rewards={"time": 2.0, "height": 1.0},
        costs={"height": lambda trace: trace.tip[:, 2]},
        success=lambda trace: len(trace.time) == 50,
    )
    env = gymnasium.make("steadyhand/PegMaze-v0", scene=task)
    env.reset(seed=0)
    _, reward, ended, _, info = env.step(np.zeros(3))
    assert info["costs"] == {"time": 2, "height": pytest.approx(0.17, abs=0.01)}
    assert reward == -sum(info["costs"].values()) and not ended
    assert env.step(np.zeros(3))[2]


def test_the_hole_is_drawn_as_stated_and_only_the_sensor_has_its_bias(insert):
    rollout = ContactRollout(insert.task, insert.levels, 1)
    drawn = [insert.task.draws.draw(np.random.default_rng(seed)) for seed in range(300)]
    hole, bias = (np.array([each[name] for each in drawn]) for name in ("hole", "force_bias"))
    sizes = [np.linalg.norm(part, axis=1).max() for part in (hole[:, :3], hole[:, 3:], bias)]
    assert sizes == pytest.approx([0.003, np.radians(2), 0.5], rel=0.02)
    seen, pushes = [], []
    for shift in (0, 0.002):
        options = {"hole": [shift, 0, 0, 0, 0, 0], "force_bias": [0.1, 0, 0]}
        rollout.restart(0, np.random.default_rng(0), options | {"start": insert.task.start})
        seen.append(rollout.observe())
        for _ in range(22):
            rollout.follow(np.array([[0, 0, -1.0, 0, 0, 0]]))
        pushes.append(rollout.stage.trace(0).force[-1, 2])
    np.testing.assert_equal(*seen)  # the planner is not told where the hole is
    assert pushes[0] == 0 and pushes[1] > 2


def test_a_path_succeeds_only_on_it_at_its_force_and_in_contact():
    task = arm_task("wipe")
    time = 0.02 * np.arange(1, 377)
    goal, force = task.path.at(time), np.tile([0, 0, 5.0], (len(time), 1))
    assert np.linalg.norm(np.diff(goal, axis=0), axis=1).max() == pytest.approx(0.05 * 0.02)
    good = scoring.Trace(
        time, goal, goal, force, force[:, 2], task.goal_zone, task.wanted, task.path
    )
    assert task.success(good) and task.success(good._replace(force=0.91 * force))
    assert not task.success(good._replace(force=0.89 * force))
    assert not task.success(good._replace(tip=goal + np.array([0.011, 0, 0])))
    assert not task.success(good._replace(peak=np.arange(376) != 40))
    assert not task.success(scoring.Trace(*(part[:300] for part in good[:5]), *good[5:]))


def test_an_action_turns_the_subgoal_by_its_share_of_the_reach(insert):
    gains, start = insert.levels.gains, Rotation.from_rotvec([0.3, 2.0, -1.0])
    tip, view = np.append(np.zeros(3), start.as_matrix()), planner.View((), 1, 1, 0.5)
    aim = planner.aim(gains, view, travel.Seen(tip, *[None] * 4), np.array([0, 3.0, 0, 0, 0, 4.0]))
    turn = (Rotation.from_matrix(aim[3:].reshape(3, 3)) * start.inv()).as_rotvec()
    wanted = gains.reach * np.array([0, 0.6, 0, 0, 0, 0.4 / gains.lever])
    np.testing.assert_allclose(np.append(aim[:3], turn), wanted, rtol=2e-3, atol=1e-12)
    np.testing.assert_allclose(planner.turn_between(tip, aim), turn, rtol=2e-3, atol=1e-12)


@pytest.mark.parametrize(
    ("lower", "felt", "found"),
    [
        (0.002, (0, 0.5, 2), 0.002),
        (-0.0029, (0, 0, 1.1), -0.0029),
        (0.002, (0, 0, 0.9), None),  # a bias can be half of that
        (0.002, (3, 0, 1.6), None),  # friction on a wall
        (0.004, (0, 0, 2), None),  # the surface cannot be there
    ],
)
def test_only_a_first_head_on_touch_locates_the_goal(insert, lower, felt, found):
    gains, given = insert.levels.gains, insert.levels.planner.view.travel
    goal = np.append(np.zeros(3), np.diag([1.0, -1, -1]))
    tip = goal + (0.03 - lower) * np.eye(12)[2]
    seen = travel.Seen(tip, goal, np.zeros(6), np.append(felt, np.zeros(3)), np.zeros(2))
    after = travel.locate(gains, given, seen)
    assert [after.found[0], after.goal[2]] == pytest.approx([int(bool(found)), -(found or 0)])
    if found:
        again = travel.locate(gains, given, seen._replace(tip=tip + 1e-4, found=after.found))
        np.testing.assert_equal(again.goal, after.goal)


def test_a_full_push_is_quick_only_where_the_way_is_clear(insert):
    """The first hole is as high as it can be, and the second is covered by a rim out of range."""
    rollout, speeds = ContactRollout(insert.task, insert.levels, 2), []
    for slot, hole in enumerate(([0, 0, -0.003], [0.003, 0, 0.012])):
        options = {"hole": [*hole, 0, 0, 0], "start": insert.task.start, "force_bias": [0, 0, 0]}
        rollout.restart(slot, np.random.default_rng(0), options)

    def watch(batch):
        speeds.append([0.03 + (rollout.goal(True) - rollout.tip())[0, 2], *batch.tip_velocity()[0]])

    for _ in range(35):
        rollout.follow(np.tile([0, 0, -1.0, 0, 0, 0], (2, 1)), watch)
    depth, *_, speed = abs(np.transpose(speeds))
    assert speed.max() > 0.04 and speed[depth > 0.0245].max() < 0.0105
    assert speed[depth < 3e-4].max() < 0.006  # the landing
    assert 3 < rollout.stage.trace(1).force[-25:, 2].mean() < 6  # the full lead would give 25 N


def test_the_pretrained_run_inserts_and_its_c_does_the_same_and_says_done(
    pretrained, insert, tmp_path
):
    task, levels, _ = insert
    assert run_episodes(task, levels, 7, Stream.VALIDATION, range(8)).success.sum() >= 7
    source = steadyhand.export(pretrained / "peg-insert", tmp_path, dt=0.002)[1]
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "c.so", "-lm"], check=True)
    library, state = ctypes.CDLL(str(tmp_path / "c.so")), np.zeros(1000)
    rollout, progress, path = ContactRollout(task, levels, 1), np.zeros(1), []
    rollout.restart(0, episode_random(0, Stream.EVALUATION, 0))
    goal = Subgoal(task.goal, task.goal_zone.rotation, np.zeros(6))

    def step(_, arm):
        torque = np.empty(7)
        assert (
            library.controller_step(*(x.ctypes for x in (state, *arm, *goal, torque, progress))) < 2
        )
        return torque

    while not progress[0] and len(path) < 750:
        rollout.batch.step_with(step)
        path.append(rollout.batch.tip[0].copy())
    trained = replay(task, levels, 0, 0).tip
    np.testing.assert_allclose(path[: len(trained)], trained, atol=1e-6)
    assert progress[0] == 1 and np.linalg.norm(path[-1] - rollout.stage.zones[0].centre) < 0.003


def test_the_symmetry_turns_a_step_into_that_of_the_turned_hole(insert):
    """A quarter turn is found among the random angles, and the arm itself is not symmetric."""
    rollout, steps = ContactRollout(insert.task, insert.levels, 1), []
    for hole, action in (([0.002, 0], [0.3, 0]), ([0, -0.002], [0, 0.3])):  # the hole's z is down
        options = {"hole": [*hole, -0.003, 0, 0, 0], "force_bias": [*action, 0], "friction": 0.3}
        rollout.restart(0, np.random.default_rng(0), options | {"start": insert.task.start})
        action = np.array([[*action, -0.9, 0, 0, 0]])
        for _ in range(4):
            before = critic_view.critic_inputs(rollout)
            rollout.follow(action)
        steps.append(Transition(before, action, np.zeros(1), critic_view.critic_inputs(rollout), 1))
    many = Transition(*(np.repeat(part, 2000, axis=0) for part in steps[0][:5]))
    turned = critic_view.turned(np.array([0, 0, -1.0]), many, jax.random.PRNGKey(0))
    nearest = np.argmax(turned.action[:, 1])
    for name in ("observation", "action", "next_observation"):
        first, second = (getattr(step, name)[0] for step in steps)
        np.testing.assert_allclose(getattr(turned, name)[nearest], second, atol=0.06)
        assert abs(first - second).max() > 0.25


@pytest.mark.slow
def test_hybrid_control_wipes_and_the_skipping_is_reported_until_the_contact_is_smooth():
    task = arm_task("wipe")
    levels = blank_six_axis(task, design(task.arm, task.requirements).gains)
    teacher = functools.partial(imitation.hybrid, tuning=imitation.HybridGains())
    found = run_episodes(task, levels, 0, Stream.EVALUATION, range(2), plan=teacher)
    assert found.success.all() and found.tally.peak_force.max() < 20
    assert (found.squares[:, 1] == 2260).all()  # the physics steps from 2.98 s to 7.5 s
    assert (found.raw_force_rms > 5 * found.force_rms).all() and found.skipped.all()
    task.arm.model.geom_solimp[:, :3] = 0, 0.95, 5e-5
    found = run_episodes(task, levels, 0, Stream.EVALUATION, range(1), plan=teacher)
    assert found.success.all() and found.raw_force_rms < 0.5 and not found.skipped.any()


def test_imitation_fits_the_planner_to_its_lessons_from_its_own_inputs_alone():
    inputs = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    lessons, key = 0.2 * inputs[:, :2], jax.random.PRNGKey(0)
    steps = Transition(inputs, lessons, inputs[:, 0], inputs, inputs[:, 0], lessons)
    stored = buffer.add(buffer.empty(jax.tree.map(lambda rows: rows[0], steps), 200), steps, None)
    layers = init_layers(key, (3, 16, 2), last_gain=0.1)
    moments = init_moments(layers)
    for period in range(20):
        layers, moments = imitation.imitate(layers, moments, stored, key + period, 1.0)
    assert abs(critic_view.actor(layers, inputs) - lessons).mean() < 0.02


def test_the_speed_and_force_allowed_can_be_changed_on_six_axes_only(insert, maze):
    asked = insert.task.allowing(0.03, None).requirements
    assert asked == dataclasses.replace(insert.task.requirements, speed=0.03)
    with pytest.raises(InputError, match="speed must be from"):
        insert.task.allowing(-1, None)
    with pytest.raises(InputError, match="three axes"):
        maze.allowing(None, 5)


def test_training_on_six_axes_resumes_exactly_and_saves_a_certified_run(
    insert, tmp_path, monkeypatch
):
    small = dataclasses.replace(contact_job.CONFIG, warmup=16, hidden=(8,), buffer_size=500)
    monkeypatch.setattr(contact_job, "CONFIG", small)
    monkeypatch.setattr("steadyhand.arm.training.validation.FIRST_EPISODES", 2)
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    monkeypatch.setattr(report, "EPISODES", 1)
    task = dataclasses.replace(arm_task("wipe"), seconds=0.3)
    config = ArmConfig("wipe", steps=800, validate_every=400)
    first, second = (contact_job.ContactJob(task, config, insert.levels) for _ in range(2))
    half = jax.tree.map(np.array, first.advance(first.start()[0], 0)[0])
    copy = jax.tree.map(np.array, half)
    ends = first.advance(half, 1)[0], second.advance(copy, 1)[0]
    np.testing.assert_equal(*([np.array(leaf) for leaf in jax.tree.leaves(end)] for end in ends))
    with pytest.raises(InputError, match="one method"):
        steadyhand.train("wipe", tmp_path, algorithm="HIRO")
    steadyhand.train("peg-insert", tmp_path, steps=80, speed=0.03, force=10, progress=False)
    assert restore(tmp_path).task.requirements.speed == 0.03
    assert "asks for 0.06 m/s" in repr(verdict := steadyhand.check(tmp_path))
    assert "however often it makes and breaks contact" in repr(verdict)
    assert steadyhand.load(tmp_path, 0.001).parts.planner
    assert not steadyhand.load(tmp_path, 0.001, residual=False).parts.planner
