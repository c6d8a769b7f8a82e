import ctypes
import functools
import subprocess
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest

import steadyhand
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.model import PANDA, load_arm
from steadyhand.arm.tasks.task import SCENES, arm_task

BENT = "0 -0.2338 0 -2.698 0 2.4642 0"  # the tip is at (0.6, 0, 0.17)


@pytest.fixture(scope="session")
def maze():
    return arm_task("peg-maze")


@pytest.fixture(scope="session")
def push():
    return arm_task("peg-push")


@pytest.fixture(scope="session")
def pretrained():
    return Path(__file__).parents[2] / "pretrained"


@pytest.fixture(scope="session")
def six_axis():
    return Path(__file__).with_name("six_axis.xml")


@pytest.fixture
def panda_among(tmp_path):
    """The Panda in a world of the given MJCF."""

    def build(world="", more_qpos="", **options):
        path = tmp_path / "scene.xml"
        path.write_text(
            f'<mujoco><include file="{PANDA}"/><option><flag eulerdamp="disable"/></option>'
            f"<worldbody>{world}</worldbody>"
            f'<keyframe><key name="home" qpos="{BENT} {more_qpos}"/></keyframe></mujoco>'
        )
        return load_arm(path, **{"stiffness": 2000} | options)

    return build


@pytest.fixture
def six_axis_with(six_axis, tmp_path):
    """The path of the six-axis scene, after pairs of an old text and a new one."""

    def edit(*changes):
        text, path = six_axis.read_text(), tmp_path / "edited.xml"
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        path.write_text(text)
        return path

    return edit


@pytest.fixture
def started():
    """One simulation of an arm, at home or with its tip at `position`."""

    def start(arm, position=None, **options):
        batch = ArmBatch(arm, 1, **options)
        pose = arm.home if position is None else arm.pose_at(position, mujoco.MjData(arm.model))
        batch.reset(0, pose, np.random.default_rng(0))
        return batch

    return start


@pytest.fixture
def short_push(tmp_path):
    """peg-push with episodes of 1 s."""
    path = tmp_path / "short.xml"
    limit = '<custom><numeric name="episode_seconds" data="1"/></custom>'
    path.write_text(f'<mujoco><include file="{SCENES["peg-push"]}"/>{limit}</mujoco>')
    return path


@pytest.fixture(scope="session")
def forms(tmp_path_factory):
    """A run as Python, C and ONNX. Each is step(arm, objects) -> (torque, status), newly reset."""

    @functools.cache
    def built(run, **options):
        out = tmp_path_factory.mktemp("export")
        _, source = steadyhand.export(run, out, "c", **options)
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", out / "c.so", "-lm"], check=True)
        threads = onnxruntime.SessionOptions()
        threads.intra_op_num_threads = 1
        graph = steadyhand.export(run, out, "onnx", **options)[0]
        return ctypes.CDLL(str(out / "c.so")), onnxruntime.InferenceSession(graph, threads)

    def make(run, dt=0.001, force=False):
        library, session = built(run, dt=dt, force=force)
        controller = steadyhand.load(run, dt, force=force)
        c_state, onnx_state = np.zeros((2, *session.get_inputs()[0].shape))

        def python(arm, objects=()):
            return controller.step(arm, objects), controller.status

        def c(arm, objects=()):
            torque, signals = np.empty_like(arm.gravity), [*arm, *[objects] * (len(objects) > 0)]
            status = library.controller_step(*(x.ctypes for x in (c_state, *signals, torque)))
            return torque, status

        def onnx(arm, objects=()):
            feed = arm._asdict() | ({"objects": objects} if len(objects) else {})
            torque, status, onnx_state[:] = session.run(None, {"state": onnx_state, **feed})
            return torque, int(status)

        python.controller, c.state, onnx.state = controller, c_state, onnx_state
        return {"python": python, "c": c, "onnx": onnx}

    return make
