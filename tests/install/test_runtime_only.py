"""A machine that only runs controllers has NumPy, msgspec and safetensors, and nothing else."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import steadyhand
from steadyhand.arm.control.task_space import blank_state
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.runs import saved
from steadyhand.simulation.task import Task

MAZE = Path(__file__).parents[2] / "pretrained" / "peg-maze"
NEEDED = ("numpy", "msgspec", "safetensors")
PROGRAM = """
import json, os, sys
import numpy as np
before = dict(os.environ)
import steadyhand
from steadyhand.arm.control.task_space import blank_state
loop, arm = steadyhand.load(sys.argv[1]), steadyhand.load(sys.argv[2])
bent = blank_state(7)._replace(mass=np.eye(7), joint_position=np.array([0, 0, 0, -1, 0, 1, 0]))
commands = [*loop.step(0.0, 0.5), *arm.step(bent)]
assert steadyhand.load(sys.argv[1], compiled=True).step(0.0, 0.5) == commands[0]
assert dict(os.environ) == before
print(json.dumps([commands, sorted({name.split(".")[0] for name in sys.modules})]))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    plant = steadyhand.linear_plant(
        dt=0.05, A=-1, B=1, reference_min=-1, reference_max=1, pi={"kp": 1, "ki": 1}
    )
    found, folder = (
        with_learned_part(design(Task(plant, 50), grow=False), True),
        tmp_path_factory.mktemp("run"),
    )
    saved.save(folder, found, found.law)
    return folder


def test_controllers_run_with_three_packages(run, tmp_path):
    (tmp_path / "steadyhand").symlink_to(Path(steadyhand.__file__).parent)
    for package in map(importlib.metadata.distribution, NEEDED):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (tmp_path / top).symlink_to(package.locate_file(top))
    bare = [sys.executable, "-S", "-E", "-c"]  # only the working folder is on the path
    assert subprocess.run([*bare, "import jax"], cwd=tmp_path, capture_output=True).returncode
    commands, _ = json.loads(subprocess.check_output([*bare, PROGRAM, run, MAZE], cwd=tmp_path))
    bent = blank_state(7)._replace(mass=np.eye(7), joint_position=np.array([0, 0, 0, -1, 0, 1, 0]))
    torque = steadyhand.load(MAZE).step(bent)
    assert commands == [0.5, *torque] and torque.any()


def test_loading_imports_nothing_heavy_even_where_it_is_installed(run):
    _, loaded = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, run, MAZE]))
    # Gymnasium is imported where it exists, to register the environments.
    assert not {"jax", "mujoco", "numba", "scipy", "matplotlib"} & set(loaded)
