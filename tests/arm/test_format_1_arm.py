"""Runs that the first release saved, with the torques and the costs that it gave."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import steadyhand

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1-arm"
COSTS = {"certified": 2.8519681780054746, "hiro": 2.8073493564362666}


@pytest.fixture(params=COSTS)
def name(request):
    return request.param


@pytest.fixture
def run(name, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{name}.tar.xz", tmp_path / name, filter="data")
    return tmp_path / name


def test_it_gives_the_same_torques_in_python_and_exported(name, run, maze, push, started, forms):
    task, steps = push if name == "certified" else maze, np.load(FIXTURES / f"{name}-steps.npz")
    batch, controllers = started(task.arm), forms(run, dt=0.002, force=name == "hiro")
    keys = "joint_position", "joint_velocity", "force", "objects", "torque"
    for position, velocity, force, objects, torque in zip(*map(steps.get, keys), strict=True):
        batch.qpos[0, :7], batch.qvel[0, :7] = position, velocity
        batch.refresh()
        for step in controllers.values():
            command, status = step(batch.read(0)._replace(force=force), objects)
            assert status == 0 and abs(command - torque).max() < 1e-9


def test_it_is_checked_and_evaluated(name, run):
    if name == "certified":
        assert steadyhand.check(run).rate < 1
    else:
        with pytest.raises(steadyhand.NotCertified, match="unconstrained"):
            steadyhand.check(run)
        (run / "certificate.json").unlink()  # as on a machine that only runs controllers
        with pytest.raises(steadyhand.NotCertified, match="force"):
            steadyhand.load(run)
    assert steadyhand.evaluate(run, episodes=2)["cost_m_s"] == pytest.approx(COSTS[name], rel=1e-3)
