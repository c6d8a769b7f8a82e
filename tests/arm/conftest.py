from pathlib import Path

import mujoco
import numpy as np
import pytest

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
        return load_arm(path, **options)

    return build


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
