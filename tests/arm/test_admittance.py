"""A designed six-axis controller as its user meets it: own subgoals, faults, C and libfranka."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import arm_attack
import mujoco
import numpy as np
import onnxruntime
import pytest
from scipy.spatial.transform import Rotation

import steadyhand
from steadyhand import ContactRequirements, Subgoal, TipState, documents
from steadyhand.arm.admittance import cycle, law
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.model import tip_jacobian
from steadyhand.controller.build import pi_core
from steadyhand.controller.storage import read_controller

EXAMPLE = Path(__file__).parents[2] / "examples" / "franka"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("design") / "run"
    steadyhand.design_arm("wipe", folder)
    return folder


@pytest.fixture(scope="module")
def corner():
    return arm_attack.corner()


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("c")
    source = steadyhand.export(run, out, "c")[1]
    subprocess.run(["cc", "-c", "-fPIC", source, "-o", out / "c.o"], check=True)
    subprocess.run(["cc", "-shared", out / "c.o", "-o", out / "c.so", "-lm"], check=True)
    return out


def at_home(arm):
    batch = ArmBatch(arm, 1, moments=True)
    batch.reset(0, arm.home, np.random.default_rng(0))
    return batch, batch.read(0)


def simulate(arm, controller, subgoal, seconds):
    """By the compiled law, which the next test holds against the controller's."""
    (batch, _), memory = at_home(arm), law.blank(1)
    memory.subgoal[:] = np.hstack([batch.tip, batch.tip_rotation])
    target, speeds = np.append(subgoal.position, subgoal.rotation)[None], []
    gains, wanted = controller.parts.settings.gains, np.array([subgoal.force], float)
    for _ in range(round(seconds / 0.02)):
        batch.step_admittance(gains, pi_core(1), memory, target, wanted)
        speeds.append(np.linalg.norm(batch.tip_velocity()))
    own = law.Memory(*(part[0] for part in memory))
    now = {"begun": np.ones(()), "running": np.ones(()), "command": batch.loop.torque[0]}
    controller.memory = controller.memory._replace(law=own, **now)
    controller.step(batch.read(0), subgoal)
    return batch.read(0), max(speeds)


def test_the_compiled_law_is_the_running_controllers_with_any_network(run, corner):
    controller, (batch, home) = steadyhand.load(run, 0.002), at_home(corner)
    core, memory = arm_attack.extreme_core(np.random.default_rng(0), 0.3), law.blank(1)
    controller.parts = controller.parts._replace(core=core)
    goal = Subgoal(home.tip_position - [0, 0, 0.1], home.tip_rotation, np.arange(6.0) / 9)
    compiled, target = at_home(corner)[0], np.append(*goal[:2])[None]
    memory.subgoal[:] = np.append(home.tip_position, home.tip_rotation)
    for _ in range(15):
        batch.step_with(lambda _, state: controller.step(state, goal))
        compiled.step_admittance(
            controller.parts.settings.gains, core, memory, target, goal[2][None]
        )
    assert batch.loop.force[0, 2] > 1
    np.testing.assert_allclose(batch.qpos, compiled.qpos, atol=1e-9)
    for z, s in np.random.default_rng(1).normal(0, 3, (20, 2, 1)):
        assert law._core(np, core, z, s) == steadyhand.controller.law.core(core, z, s)


def test_a_far_subgoal_is_reached_at_the_speed_allowed_and_reported_done(run, corner):
    controller, home = steadyhand.load(run, 0.002), at_home(corner)[1]
    turn = Rotation.from_rotvec([0.1, -0.1, 0.3]).as_matrix()
    goal = Subgoal(home.tip_position + np.array([-0.05, 0.05, 0.1]), turn @ home.tip_rotation)
    simulate(corner, controller, goal, 2)
    assert not controller.done and not controller.blocked
    state, fastest = simulate(corner, controller, goal, 10)
    assert controller.done and controller.status == 0
    assert 0.02 < fastest < 0.03
    np.testing.assert_allclose(state.tip_position, goal.position, atol=1e-4)
    np.testing.assert_allclose(state.tip_rotation, goal.rotation, atol=1e-3)


def test_a_blocked_tip_rests_within_the_bound_and_a_wanted_force_is_held(run, corner):
    controller, home = steadyhand.load(run, 0.002), at_home(corner)[1]
    state, _ = simulate(corner, controller, Subgoal(home.tip_position - [0, 0, 1], home[3]), 6)
    assert controller.blocked and 6 < state.force[2] < steadyhand.check(run).resting_force[0] <= 10
    surface, wanted = home.tip_position - [0, 0, arm_attack.GAP], [0, 0, 5, -0.05, -0.05, 0]
    state, _ = simulate(corner, controller, Subgoal(surface, home.tip_rotation, wanted), 6)
    assert controller.done
    np.testing.assert_allclose(state.force, wanted, atol=0.02)
    state, _ = simulate(corner, controller, Subgoal(surface, home[3], [0, 0, 500, 0, 0, 0]), 6)
    assert state.force[2] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(("degrees", "way"), [(179, 1), (181, -1)])
def test_the_subgoal_turns_the_short_way_and_stays_within_reach(run, degrees, way):
    gains = steadyhand.load(run, 0.002).parts.settings.gains
    tip = np.append(np.zeros(3), np.eye(3))
    target = np.append(np.zeros(3), Rotation.from_euler("z", degrees, degrees=True).as_matrix())
    subgoal = tip.copy()
    for _ in range(3000):
        law.govern(np, gains, tip, target, subgoal)
    angle = Rotation.from_matrix(subgoal[3:].reshape(3, 3)).as_rotvec()[2]
    assert way * angle * gains.lever == pytest.approx(gains.reach, rel=0.02)
    assert law.govern(np, gains, tip, tip, subgoal) == pytest.approx(1)  # it can always come back


def test_an_inertia_outside_the_proved_range_is_status_1(run, corner):
    home = at_home(corner)[1]
    for factor, status in ((0.6, 1), (0.7, 0), (1.5, 0), (1.6, 1)):
        controller = steadyhand.load(run, 0.002)
        controller.step(home._replace(mass=factor * home.mass), Subgoal(*home[2:4]))
        assert controller.status == status


def test_bad_signals_change_nothing_and_a_large_moment_stops_the_arm(run, corner):
    controller, home = steadyhand.load(run, 0.001), at_home(corner)[1]
    goal, before = Subgoal(*home[2:4]), controller.memory
    for words, state, subgoal in (
        ("force has shape", home._replace(force=np.zeros(3)), goal),
        ("subgoal holds a NaN", home, goal._replace(position=[0, np.nan, 0])),
        ("subgoal holds no rotation", home, goal._replace(rotation=-goal.rotation)),
        ("tip_rotation holds no rotation", home._replace(tip_rotation=2 * home[3]), goal),
        ("needs a Subgoal", home, [0, 0, 0]),
    ):
        with pytest.raises(steadyhand.ControllerFault, match=words):
            controller.step(state, subgoal)
        assert controller.memory is before
    twisted = home._replace(force=np.array([0, 0, 0, 0, 0, 14.0]))
    np.testing.assert_allclose(controller.step(twisted, goal), home.gravity)
    assert (controller.status, controller.fault) == (2, "the force is beyond its limit")
    controller.reset()
    controller.tare([twisted.force])
    controller.step(twisted, goal)
    assert controller.status == 0 and controller.done


def test_a_period_that_is_left_out_or_not_proved_is_refused(run):
    for dt, words in ((None, "give the period"), (0.004, "0.002 or 0.001")):
        with pytest.raises(steadyhand.InputError, match=words):
            steadyhand.load(run, dt)
    with pytest.raises(steadyhand.InputError, match="no task"):
        steadyhand.evaluate(run)


@pytest.mark.parametrize(
    ("part", "index", "value", "words"),
    [
        ("gains", 3, 60.0, "decrease"),
        ("gains", 2, -0.003, "positive"),
        ("gains", 8, 1.0, "checksum"),
        ("joints", 10, [-5.0] * 7, "limits on the torque"),
        ("envelope", "stiffness", -1.0, "stiffness"),
        ("envelope", "slope_share", 1.5, "box"),
        ("envelope", "periods", [], "periods"),
    ],
)
def test_an_edited_run_fails_its_check(run, tmp_path, part, index, value, words):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    saved = read_controller(run)
    saved.settings[part][index] = value
    documents.write(tmp_path, "controller", saved)
    with pytest.raises(steadyhand.NotCertified, match=words):
        steadyhand.check(tmp_path)


@pytest.mark.parametrize(
    "asked",
    [{"speed": 0}, {"force": "9"}, {"stiffness": np.nan}, {"force_delay": 0.1}, {"stop_force": 5}],
)
def test_bad_requirements_are_named(asked):
    with pytest.raises(steadyhand.InputError, match=next(iter(asked))):
        ContactRequirements(**asked)


def test_c_and_onnx_agree_with_python_through_contact_and_a_fault(run, corner, exported):
    library, controller = ctypes.CDLL(str(exported / "c.so")), steadyhand.load(run, 0.001)
    session = onnxruntime.InferenceSession(steadyhand.export(run, exported, "onnx")[0])
    c_state, onnx_state = np.zeros((2, *session.get_inputs()[0].shape))
    (batch, home), statuses = at_home(corner), []
    goal = Subgoal(home.tip_position - [0, 0, 0.1], home.tip_rotation, np.zeros(6))

    def step(_, state):
        state = state._replace(force=state.force + 99 * (len(statuses) > 190))
        torque, progress, wanted = np.empty(7), np.empty(1), controller.step(state, goal)
        status = library.controller_step(
            *(x.ctypes for x in (c_state, *state, *goal, torque, progress))
        )
        feed = state._asdict() | {f"subgoal_{key}": v for key, v in goal._asdict().items()}
        theirs, _, also, onnx_state[:] = session.run(None, {"state": onnx_state, **feed})
        np.testing.assert_allclose([torque, theirs], [wanted] * 2, atol=1e-9)
        assert (status, also, progress[0]) == (*[controller.status] * 2, controller.memory.progress)
        statuses.append(status)
        return wanted

    for _ in range(20):
        batch.step_with(step)
    assert {0, 2} <= set(statuses)


def test_an_arm_that_takes_velocities_rests_on_the_wall_that_was_proved(tmp_path):
    timing = {"dt": 0.008, "force_delay": 0.0, "command_delay": 0.008, "velocity_lag": 0.02}
    with pytest.raises(steadyhand.NotCertified, match="N/m would pass"):
        steadyhand.design_arm("wipe", tmp_path, ContactRequirements(**timing))
    asked = ContactRequirements(stiffness=5000, speed=0.02, force=20, **timing)
    bound = steadyhand.design_arm("wipe", tmp_path, asked).resting_force[0]
    controller, goal = steadyhand.load(tmp_path), Subgoal([0, 0, -1], np.eye(3))
    height, speed, command, force = 0.005, 0.0, 0.0, 0.0
    for _ in range(500):
        state = TipState([0, 0, height], np.eye(3), [0, 0, force, 0, 0, 0])
        force, speed = max(-5000 * height, 0), speed - np.expm1(-0.4) * (command - speed)
        command, height = controller.step(state, goal)[2], height + 0.008 * speed
    assert controller.blocked and force == pytest.approx(bound, rel=0.01) and bound <= 20.001
    broken = TipState(np.full(3, np.nan), np.eye(3), np.zeros(6))
    moving = controller.memory._replace(command=np.ones(6))
    memory, status, _ = cycle.tick(controller.parts, moving, broken, Subgoal(*map(np.array, goal)))
    assert status == 2 and not memory.command.any()
    assert "double velocity[6]" in steadyhand.export(tmp_path, tmp_path / "c")[0].read_text()


def test_the_franka_example_homes_tares_and_touches_on_a_stand_in(corner, exported, capfd):
    """The stand-in follows libfranka's headers. Its frame K is offset, and its sensor biased."""
    includes = [f"-I{folder}" for folder in (Path(__file__).parent, exported)]
    (exported / "touch.cpp").write_text(
        f'#include "{EXAMPLE}/touch.cpp"\nextern "C" void wrench(double* out) {{\n'
        'std::copy_n(steadyhand::wrench(franka::Robot("").readOnce()).data(), 6, out); }'
    )
    build = ["c++", "-std=c++17", "-shared", "-fPIC", *includes, exported / "touch.cpp"]
    subprocess.run([*build, exported / "c.o", "-o", exported / "touch.so"], check=True)
    model, data, last = corner.model, mujoco.MjData(corner.model), np.zeros(7)
    model = model.__copy__()
    model.opt.timestep, data.qpos = 0.001, np.add(corner.home, [0, -0.05, 0, 0, 0, 0, 0.1])
    lever, k_frame = (
        np.array([0.02, -0.03, 0.05]),
        Rotation.from_rotvec([0.3, 0.2, 0.9]).as_matrix(),
    )
    mass, seen, bias = np.zeros((7, 7)), [], 3

    def transform(rotation, position):
        return np.block([[rotation, position[:, None]], [np.eye(4)[3]]]).ravel("F")

    @ctypes.CFUNCTYPE(None, ctypes.c_int, *[ctypes.POINTER(ctypes.c_double)] * 2)
    def exchange(mode, command, out):
        if mode == 1:
            data.qpos = command[:7]
        if mode == 2:
            last[:] = command[:7]
            mujoco.mj_step(model, data)
        speed, data.qvel = data.qvel.copy(), 0
        mujoco.mj_forward(model, data)
        gravity, data.qvel = data.qfrc_bias.copy(), speed
        data.qfrc_applied = gravity + last
        mujoco.mj_forward(model, data)
        mujoco.mj_fullM(model, data, mass)
        tip, turn = data.site_xpos[corner.tip], data.site_xmat[corner.tip].reshape(3, 3)
        force, moment, point = data.sensor("steadyhand/net-force").data.reshape(3, 3)
        about_k = np.array([force, moment + np.cross(point - tip - turn @ lever, force)])
        parts = [data.qpos, data.qpos, speed, last, transform(turn, tip), transform(k_frame, lever)]
        parts += [bias - about_k @ turn @ k_frame, tip_jacobian(model, data, corner.tip).T]
        flat = np.concatenate([*parts, mass - 0.1 * np.eye(7), data.qfrc_bias - gravity], None)
        np.ctypeslib.as_array(out, flat.shape)[:] = flat
        seen.append([*force, *(moment + np.cross(point - tip, force))])

    library = ctypes.CDLL(str(exported / "touch.so"))
    ctypes.c_void_p.in_dll(library, "exchange").value = ctypes.cast(exchange, ctypes.c_void_p).value
    assert library.main(2, (ctypes.c_char_p * 2)(b"touch", b"stand-in")) == 0
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "touched\n"
    assert 6 < seen[-1][2] < 10
    bias, converted = 0, np.zeros(6)
    library.wrench(converted.ctypes)
    np.testing.assert_allclose(converted, seen[-1], atol=1e-9)


@pytest.mark.skipif("LIBFRANKA_INCLUDE" not in os.environ, reason="it needs libfranka's headers")
def test_the_franka_example_compiles_against_libfranka(exported):
    includes = [f"-I{exported}", "-isystem", os.environ["LIBFRANKA_INCLUDE"]]
    flags = ["-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["c++", *flags, *includes, EXAMPLE / "touch.cpp"], check=True)
