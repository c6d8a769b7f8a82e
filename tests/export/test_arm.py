"""The arm's exports, driving MuJoCo at 1 kHz."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import steadyhand
from steadyhand import documents
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.storage import ArmSettings, pack_arm
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.kernels import FORCE
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.task import EPISODE_SECONDS, arm_task
from steadyhand.arm.training.config import ArmConfig
from steadyhand.experiments.hiro.control import LOW_LEVELS
from steadyhand.experiments.hiro.method import in_joint_space

PRETRAINED = Path(__file__).parents[2] / "pretrained" / "peg-maze"
PERIOD = 0.001


def simulation(task):
    task.arm.model.opt.timestep = PERIOD
    batch = ArmBatch(task.arm, 1)
    pose = task.arm.pose_at(task.start, mujoco.MjData(task.arm.model))
    batch.reset(0, pose, np.random.default_rng(0))
    return batch


class InC:
    def __init__(self, run, out, runners, **options):
        header, _ = steadyhand.export(run, out, **options)
        self.library = runners.compile(out, "-O1")
        self.state = np.zeros(runners.state_size(header))

    def step(self, arm, objects=()):
        torque, signals = np.empty(7), [*arm, *[objects] * (len(objects) > 0)]
        pointers = (None if x is None else x.ctypes for x in (self.state, *signals, torque))
        return torque, self.library.controller_step(*pointers)


def test_the_compiled_c_solves_the_maze(runners, tmp_path):
    task, controller = arm_task("peg-maze"), InC(PRETRAINED, tmp_path, runners)
    batch, peak = simulation(task), 0.0
    assert "CONTROLLER_CERTIFIED 1" in (tmp_path / "controller.h").read_text()
    while not task.goal_zone.contains(batch.tip[0]):
        batch.step_with(lambda _, arm: controller.step(arm)[0])
        peak = max(peak, batch.loop.peaks[0, FORCE])
        assert batch.world.bind("time")[0] < EPISODE_SECONDS
    assert peak < 2 and not batch.diverged()[0]


def save_random_levels(folder, task, low_level):
    rng, levels = np.random.default_rng(0), blank_levels(task, LOW_LEVELS[low_level])
    if low_level == "joints":
        levels = in_joint_space(levels, task, ArmConfig(""))

    def layers(inputs, outputs):
        shapes = (inputs, 8), (8, outputs)
        return tuple((rng.normal(0, 0.5, shape), rng.normal(0, 0.5, shape[1])) for shape in shapes)

    features = len(levels.centre) + 2 * levels.frequencies.shape[1]
    tracker = {"network": layers(2, 1), "joints": layers(24, 7)}.get(low_level, ())
    planner = layers(features, 7 if low_level == "joints" else 3)
    sizes = levels.reach, levels.horizon, len(task.objects)
    settings = ArmSettings(
        "",
        low_level,
        *sizes,
        (0.002, PERIOD),
        task.arm.gains,
        task.arm.guards,
        "",
        "tip",
        None,
        task.arm.base,
    )
    saved = pack_arm(
        "arm", CONTROL_PERIOD, levels._replace(planner=planner, tracker=tracker), settings
    )
    documents.write(folder, "controller", saved)


@pytest.mark.parametrize(
    "scene, low_level", [("peg-push", "core"), ("peg-maze", "network"), ("peg-maze", "joints")]
)
def test_numpy_c_and_onnx_agree(scene, low_level, runners, tmp_path):
    task, statuses = arm_task(scene), []
    save_random_levels(tmp_path, task, low_level)
    python, c = (
        steadyhand.load(tmp_path, PERIOD, force=True),
        InC(tmp_path, tmp_path, runners, force=True),
    )
    session = runners.session(steadyhand.export(tmp_path, tmp_path, "onnx", force=True)[0])
    batch, offset = simulation(task), np.array([0.1, -0.2, 0.05])
    python.tare([offset])
    assert c.library.controller_tare(c.state.ctypes, offset.ctypes) == 0
    state = c.state.copy()

    def drive(_, arm):
        nonlocal state
        if len(statuses) == 30:
            far = python.memory.torque + 5  # so that the rate limit acts
            python.reset(far)
            assert c.library.controller_reset_at(c.state.ctypes, far.ctypes) == 0
            state = c.state.copy()
        if len(statuses) in (50, 51):
            arm = (
                arm._replace(mass=arm.mass * np.inf)
                if len(statuses) % 2
                else arm._replace(force=arm.force * np.nan)
            )
        objects = batch.qpos[0, task.objects]
        try:
            expected = python.step(arm, objects), int(not python.in_region)
        except steadyhand.ControllerFault:
            expected = python.memory.torque, 2
        feed = {"state": state, **arm._asdict()} | ({"objects": objects} if len(objects) else {})
        *in_onnx, state = session.run(None, feed)
        for torque, status in (c.step(arm, objects), in_onnx):
            assert status == expected[1] and abs(torque - expected[0]).max() < 1e-9
        statuses.append(expected[1])
        return expected[0]

    for _ in range(56):  # past the planner's second subgoal
        batch.step_with(drive)
    assert set(statuses) == {0, 1, 2} and statuses.count(2) == 2
    arm, torques = batch.read(0), []
    for gravity in (None, np.zeros(7)):
        c.library.controller_reset(c.state.ctypes)
        torques.append(c.step(arm._replace(gravity=gravity), batch.qpos[0, task.objects])[0])
    assert (torques[0] == torques[1]).all() and 0 < abs(torques[0]).max() <= 1 + 1e-12


def test_a_period_that_is_not_proved_is_refused(tmp_path):
    save_random_levels(tmp_path, arm_task("peg-maze"), "core")
    with pytest.raises(steadyhand.InputError, match=r"0\.002 or 0\.001"):
        steadyhand.export(tmp_path, tmp_path, dt=0.004, force=True)
