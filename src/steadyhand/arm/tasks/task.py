"""An arm task: a scene, where episodes start, and the zone to reach."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from steadyhand.arm.robot.model import Arm, load_arm, site_id
from steadyhand.arm.robot.settings import default_stiffness
from steadyhand.arm.tasks.zones import Zone
from steadyhand.errors import InputError

SCENES = {
    "peg-maze": Path(__file__).with_name("peg_maze.xml"),
    "peg-push": Path(__file__).with_name("peg_push.xml"),
}
EPISODE_SECONDS = 40.0  # for a scene with no custom numeric named "episode_seconds"
MOST_SECONDS = 3600.0
DEFAULT_START_SPREAD = 0.005  # m, for a scene with no site named "start"
MOST_OBJECT_COORDINATES = 64


@dataclass(frozen=True)
class ArmTask:
    """The reward is minus the tip's distance to `goal`. Entering `goal_zone` is success."""

    name: str
    arm: Arm
    stiffness: float  # N/m, of the arm's contacts; 0 for the scene's own
    goal_zone: Zone
    start_zone: Zone
    objects: np.ndarray  # the part of qpos that is not the arm's
    home_tip: np.ndarray
    seconds: float  # the time limit

    @property
    def goal(self) -> np.ndarray:
        return self.goal_zone.centre

    @property
    def start(self) -> np.ndarray:
        return self.start_zone.centre

    def draw_start(self, random: np.random.Generator) -> np.ndarray:
        return self.start_zone.draw(random)


def arm_task(
    scene: str | Path, tip: str = "tip", stiffness: float | None = None, visuals: bool = False
) -> ArmTask:
    """`scene` is "peg-maze", "peg-push" or an MJCF file with a site named "goal".

    `stiffness` is of the arm's contacts, in N/m; 0 keeps the file's. The default is 2,000 for a
    built-in task, and 0 for any other.
    """
    stiffness = default_stiffness(str(scene)) if stiffness is None else stiffness
    path = SCENES.get(str(scene), Path(scene))
    if not path.is_file():
        raise InputError(f"{scene} is no MJCF file, nor an arm task: {', '.join(SCENES)}")
    arm = load_arm(path, tip, stiffness, visuals)
    model, data = arm.model, mujoco.MjData(arm.model)
    data.qpos = arm.home
    mujoco.mj_kinematics(model, data)
    goal = Zone.of_site(model, data, site_id(model, "goal", "the goal zone"))
    home_tip = data.site_xpos[arm.tip].copy()
    start = Zone(home_tip, np.eye(3), np.full(3, DEFAULT_START_SPREAD))
    if (site := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "start")) >= 0:
        start = Zone.of_site(model, data, site)
    objects = np.setdiff1d(np.arange(model.nq), arm.positions)
    if len(objects) > MOST_OBJECT_COORDINATES:
        raise InputError(
            f"the scene's objects have {len(objects)} coordinates; "
            f"the planner takes at most {MOST_OBJECT_COORDINATES}"
        )
    name = str(scene) if str(scene) in SCENES else path.stem
    task = ArmTask(name, arm, stiffness, goal, start, objects, home_tip, _seconds(model))
    _require_free_start(task, data)
    return task


def _seconds(model: mujoco.MjModel) -> float:
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, "episode_seconds")
    seconds = float(model.numeric(index).data[0]) if index >= 0 else EPISODE_SECONDS
    if not 0 < seconds <= MOST_SECONDS:
        raise InputError(f"episode_seconds must be above 0 and at most {MOST_SECONDS:g}")
    return seconds


def _require_free_start(task: ArmTask, data: mujoco.MjData) -> None:
    arm = task.arm
    data.qpos = arm.pose_at(task.start, data)
    mujoco.mj_forward(arm.model, data)
    if not np.linalg.norm(data.site_xpos[arm.tip] - task.start) < 1e-3:
        raise InputError('the tip cannot reach the site "start" from the pose "home"')
    touching = arm.model.geom_bodyid[data.contact.geom[data.contact.dist < 0]]
    if np.isin(touching, arm.links).any():
        raise InputError("the arm starts in contact: move the start, or exclude that contact")
