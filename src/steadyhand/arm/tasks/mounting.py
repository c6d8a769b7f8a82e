"""Putting a task's tool on any arm, and its workpiece in front of that tool."""

from __future__ import annotations

from pathlib import Path

import mujoco
import numpy as np

from steadyhand.arm.robot.gripper import at_home
from steadyhand.arm.robot.model import PANDA, read_scene, site_id
from steadyhand.errors import InputError

TIP, _PREFIX = "tool/tip", "workpiece/"
_PANDA_HOME = (0, 0, 0, -2.2, 0, 2.2, 0)  # the flange faces down, 0.5 m ahead of the base


def mounted(task: Path, arm: Path | None, flange: str) -> mujoco.MjSpec:
    """The task's bodies "tool" and "workpiece" are each given in the frame of the site `flange`.

    The tool is fixed to that site. The workpiece is fixed in the world, where it is at home.
    """
    spec, model = read_scene(arm or PANDA)
    if arm is None:
        if flange != "tip":
            raise InputError(f"the tip {flange!r} needs the arm that it is on: give its MJCF file")
        spec.delete(spec.body("peg"))
        spec.add_key(name="home", qpos=_PANDA_HOME)
        model, flange = spec.compile(), "flange"
    site, turn = at_home(model).site(site_id(model, flange, "the tool")), np.zeros(4)
    mujoco.mju_mat2Quat(turn, site.xmat)
    place = spec.worldbody.add_frame(pos=site.xpos, quat=turn)
    spec.site(flange).attach_body(read_scene(task)[0].body("tool"), "tool/", "")
    place.attach_body(read_scene(task)[0].body("workpiece"), _PREFIX, "")
    try:
        for element in (*spec.bodies, *spec.sites):
            if element.name.startswith(_PREFIX):
                element.name = element.name.removeprefix(_PREFIX)
        spec.compile()
    except ValueError as error:
        raise InputError(f"cannot put the task on {arm}: {' '.join(str(error).split())}") from None
    return spec
