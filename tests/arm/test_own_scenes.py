"""What a user's MJCF file may hold."""

import pickle

import gymnasium
import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

import steadyhand
from steadyhand import documents
from steadyhand.arm.robot.kernels import FORCE, PENETRATION
from steadyhand.arm.robot.model import load_arm
from steadyhand.arm.robot.settings import ROUGH
from steadyhand.arm.tasks.environment import ArmEnv
from steadyhand.arm.tasks.episodes import Stream, episode_random, replay
from steadyhand.arm.tasks.motion import require_motion
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training import report
from steadyhand.arm.training.evaluation import restore
from steadyhand.controller.storage import read_controller
from steadyhand.errors import InputError

OPTION = '<compiler angle="radian"/>'
GOAL = '<site name="goal" pos=".55 .03 .15" size=".012"/>'
TOOL = '<geom fromto="0 0 0 .08 0 0" size=".01" contype="1"/>'
NAMED_TOOL = TOOL.replace("<geom", '<geom name="tool" condim="1"')
SOFT = 'solref="-200 -0.1" solimp=".002 .002 .001"'


def table(options=""):
    """Its top is 5 mm below the tool."""
    box = 'type="box" pos=".55 0 .13" size=".05 .05 .005"'
    return f'<geom name="table" {box} conaffinity="1" {options}/>'


def press(path, **options):
    env = ArmEnv(path, "nose", **options)
    env.reset(seed=0)
    return env, [env.step([0, 0, -1])[-1] for _ in range(4)]


@pytest.mark.slow
def test_a_turned_and_raised_base_is_the_frame_of_the_signals(
    six_axis_with, tmp_path, forms, started, monkeypatch
):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    path = six_axis_with(
        *(
            '<body pos="0 0 .1">\n      <joint name="pan"',
            '<body name="base" pos="1.1 0 .02" euler="0 0 3"><body pos="0 0 .1"><joint name="pan"',
        ),
        *('<site name="start"', '</body><site name="start"'),
    )
    steadyhand.train(
        path, tmp_path / "run", tip="nose", algorithm="TD3/PI", steps=1, progress=False
    )
    task, levels, _ = restore(tmp_path / "run")
    expected = replay(task, levels, 0, 0).tip
    for step in forms(tmp_path / "run", dt=0.002).values():
        batch = started(task.arm, task.draw_start(episode_random(0, Stream.EVALUATION, 0)))
        data = batch.world.get_data(0)
        mujoco.mj_forward(task.arm.model, data)
        back, arm = data.body("base").xmat.reshape(3, 3).T, batch.read(0)
        np.testing.assert_allclose(arm.tip_position, back @ (batch.tip[0] - [1.1, 0, 0.02]))
        np.testing.assert_allclose(
            arm.jacobian[:3, 0], np.cross([0, 0, 1], arm.tip_position), atol=1e-12
        )
        for _ in range(30):
            batch.step_with(lambda _, arm, f=step, b=batch: f(arm, b.qpos[0, task.objects])[0])
        np.testing.assert_allclose(batch.tip[0], expected[29], atol=1e-9)
    assert np.linalg.norm(expected[29] - expected[0]) > 1e-4


@pytest.mark.parametrize("stiffness", [None, 2000])
def test_an_objects_contacts_with_the_scene_are_the_files(stiffness, six_axis):
    def pushed(model):
        data = mujoco.MjData(model)
        data.qpos = model.key("home").qpos
        data.xfrc_applied[model.body("cube").id, 1] = 0.2 * 9.81 * model.body("cube").mass[0]
        mujoco.mj_step(model, data, 200)
        return data.qpos[:3]

    plain = pushed(mujoco.MjModel.from_xml_path(str(six_axis)))
    assert abs(plain[1] - 0.2) < 1e-3
    np.testing.assert_allclose(
        pushed(arm_task(six_axis, "nose", stiffness).arm.model), plain, atol=1e-6
    )


@pytest.mark.parametrize("option", ['cone="elliptic"', 'cone="pyramidal" impratio="3"'])
@pytest.mark.parametrize("shared", [False, True])  # whether the cube can meet the table too
def test_a_given_stiffness_is_the_one_that_is_met(option, shared, six_axis_with):
    cube = 'contype="1" conaffinity="1"/>'
    path = six_axis_with(
        *(OPTION, f"{OPTION}<option {option}/>", GOAL, GOAL + table('friction=".3"')),
        *(TOOL, TOOL.replace("<geom", '<geom friction=".3"')),
        *(
            cube,
            cube if shared else 'contype="2"/>',
            'size="1 1 .1" conaffinity="1"',
            'size="1 1 .1" conaffinity="2"',
        ),
    )
    env, infos = press(path, stiffness=1500)
    assert env.task.arm.model.npair == (2 if shared else 0)
    force, depth = env._rollout.batch.loop.peaks[0, [FORCE, PENETRATION]]
    assert force / depth == pytest.approx(1500, rel=0.03)
    assert env._audit.stiffness[0] == pytest.approx(1500, rel=0.01)
    assert all(info["guarantee"] == "bounded tracking" for info in infos)


@pytest.mark.parametrize(
    ("changes", "stiffness", "covered"),
    [
        ((GOAL, GOAL + table()), None, False),
        ((GOAL, GOAL + table(f'priority="1" condim="1" {SOFT}')), None, True),
        (  # an explicit pair, with MuJoCo's default
            (
                *(GOAL, GOAL + table(f'priority="1" {SOFT}'), TOOL, NAMED_TOOL),
                *(OPTION, f'{OPTION}<contact><pair geom1="tool" geom2="table"/></contact>'),
            ),
            None,
            False,
        ),
        (
            (
                *(GOAL, GOAL + table(f'priority="1" condim="1" {SOFT}')),
                *(OPTION, f'{OPTION}<option><flag override="enable"/></option>'),
            ),
            None,
            False,
        ),
        (  # four points at once
            (
                GOAL,
                GOAL + table(),
                TOOL,
                '<geom type="box" pos=".08 0 0" size=".01 .01 .01" contype="1" euler="0 .0008 0"/>',
            ),
            2000,
            False,
        ),
    ],
)
def test_the_contacts_that_occur_decide_what_is_covered(changes, stiffness, covered, six_axis_with):
    _, infos = press(six_axis_with(*changes), stiffness=stiffness)
    assert infos[-1]["contact_share"] > 0
    assert (infos[-1]["guarantee"] != "none") == covered


def test_evaluation_reports_the_stiffest_contact_and_the_guards(pretrained, tmp_path):
    run = pretrained / "peg-maze"
    result = steadyhand.evaluate(run, episodes=1)
    assert result["stiffest_contact_N_per_m"] == pytest.approx(2000, rel=0.01)
    assert result["in_certified_range"] and not result["guarded_episodes"]
    saved = read_controller(run)
    guards = steadyhand.load(run).settings.guards._replace(force=0.2)
    changed = saved.settings | {"stiffness": 3000, "guards": guards}
    documents.write(tmp_path, "controller", replace(saved, settings=changed))
    result = steadyhand.evaluate(tmp_path, episodes=1)
    assert result["uncertified_episodes"] == result["guarded_episodes"] == [0]
    assert not result["in_certified_range"]


def test_a_disabled_sensor_flag_leaves_the_force_sensor_on(six_axis_with):
    flag = f'{OPTION}<option><flag sensor="disable"/></option>'
    _, infos = press(six_axis_with(OPTION, flag, GOAL, GOAL + table()), stiffness=2000)
    assert 0.3 < infos[-1]["peak_force_N"] < 0.6


@pytest.mark.parametrize("shape", ["sphere", "box", "ellipsoid", "cylinder", "capsule"])
def test_the_goal_has_its_sites_shape(shape, six_axis_with):
    site = f'<site name="goal" type="{shape}" pos=".5 0 .2" size=".03 .01 .02" euler=".3 .5 1"/>'
    task = arm_task(six_axis_with(GOAL, site), "nose")
    model, data = task.arm.model, mujoco.MjData(task.arm.model)
    mujoco.mj_kinematics(model, data)
    points = task.goal + np.random.default_rng(0).uniform(-0.04, 0.04, (2000, 3))
    inside = [bool(mujoco.mj_insideSite(model, data, model.site("goal").id, p)) for p in points]
    assert task.goal_zone.contains(points).tolist() == inside and 50 < sum(inside) < 1950


@pytest.mark.parametrize(
    "changes",
    [
        ("<body pos=", '<body gravcomp="1" pos='),
        (OPTION, f'{OPTION}<option><flag gravity="disable"/></option>'),
    ],
)
def test_gravity_is_compensated_once(changes, six_axis_with, started):
    batch = started(load_arm(six_axis_with(*changes), "nose"))
    start = batch.tip.copy()
    for _ in range(25):
        batch.step_joints(np.zeros((1, 6)))
    np.testing.assert_allclose(batch.tip, start, atol=1e-9)


def test_torque_limits_are_read_after_an_actuator_with_several_inputs(six_axis_with):
    ball = '<body pos="0 1 1"><joint name="ball" type="ball"/><geom size=".01 .01"/></body>'
    path = six_axis_with(
        *(GOAL, GOAL + ball, ".92 0 0", ".92 0 0 1 0 0 0"),
        *("<actuator>", '<actuator><orientation joint="ball" kp="1" forcerange="0 1"/>'),
        *('<position joint="pan"/>', '<motor joint="pan" gear="5" ctrlrange="-2 2"/>'),
        *('<position joint="lift"/>', '<position joint="lift" gear="2"/>'),
    )
    arm = load_arm(path, "nose")
    assert arm.model.nu > arm.model.nactuator
    assert arm.gains.torque_limit == (10, 120, 60, 60, 60, 60)


def test_an_arm_with_no_armature_and_a_light_wrist_moves(six_axis_with):
    path = six_axis_with(
        'armature=".3" damping="2"', "", TOOL, TOOL.replace("<geom", '<geom mass=".5"')
    )
    env = ArmEnv(path, "nose")
    require_motion(env.task)
    before, after = env.reset(seed=0)[0], env.step([0, 1, 0])
    assert after[0][1] - before[1] == pytest.approx(1 - np.exp(-0.5), abs=0.03)
    assert after[-1]["singular_share"] == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (('forcerange="-60 60"', 'forcerange="-2 2"'), "torque limits"),
        (('damping="2"', 'frictionloss="40" solimpfriction=".999 .999 .001"'), "friction"),
    ],
)
def test_an_arm_that_cannot_move_is_refused_before_training(
    changes, cause, six_axis_with, tmp_path
):
    with pytest.raises(InputError, match=cause):
        steadyhand.train(six_axis_with(*changes), tmp_path / "run", tip="nose")
    assert not (tmp_path / "run").exists()


def test_an_environment_takes_no_render_mode_and_is_pickled_in_mid_episode():
    env = gymnasium.make("steadyhand/PegPush-v0", render_mode=None, conditions=ROUGH)
    env.reset(seed=0)
    env.step([0, 0, -1])
    twin = pickle.loads(pickle.dumps(env))
    for action in ([0, 0, -1], [1, 0, -1], [0, 1, -1]):
        np.testing.assert_allclose(twin.step(action)[0], env.step(action)[0], atol=1e-7)
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])
