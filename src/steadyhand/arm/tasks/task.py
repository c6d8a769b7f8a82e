"""An arm task: a scene, what is drawn in it, what the planner sees, its costs, and success."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import mujoco
import numpy as np

from steadyhand.arm.admittance.requirements import ContactRequirements
from steadyhand.arm.robot.model import Arm, build_arm, read_scene, site_id
from steadyhand.arm.robot.settings import default_stiffness
from steadyhand.arm.tasks import mounting, short_form
from steadyhand.arm.tasks.draws import Draws, bodies_named, numbers
from steadyhand.arm.tasks.scoring import COSTS, Cost, Path, Trace, follows_path, reaches_goal
from steadyhand.arm.tasks.zones import Zone
from steadyhand.errors import InputError

SCENES = {
    name: pathlib.Path(__file__).with_name(name.replace("-", "_") + ".xml")
    for name in ("peg-maze", "peg-push", "peg-insert", "wipe")
}
MOUNTED = ("peg-insert", "wipe")  # each is a tool and a workpiece, for any arm
EPISODE_SECONDS = 40.0  # for a scene that states no "episode_seconds"
MOST_SECONDS, MOST_HISTORY = 3600.0, 10
DEFAULT_START_SPREAD = 0.005  # m, for a scene with no site named "start"
MOST_OBJECT_COORDINATES = 64
TRIED_DRAWS = 30  # of which each must leave the start free
THREE_AXIS_SIGNALS = ("tip", "objects", "goal")
SIX_AXIS_SIGNALS = ("goal", "nominal_goal", "velocity", "force", "moment")


@dataclasses.dataclass(frozen=True)
class ArmTask:
    """Make one with `arm_task`, and change it with `dataclasses.replace`.

    Attributes:
        seconds: The time limit.
        requirements: With them the six-axis controller runs. With None, the paper's three-axis one.
        sees: The planner's inputs. On three axes it always has "tip" and "objects".
        history: For how many of its periods a six-axis planner sees them.
        detail: m, the size of the features that matter to a six-axis planner.
        turn: The share of its reach that such a planner's turns may use. It limits the moment.
        rewards: A weight for each cost, by name. The reward is minus their weighted sum.
        costs: Your own, beside those of `scoring.COSTS`.
        success: Of the episode so far. It ends the episode.
        goal_force: N, with which the tool should press along the z axis of the site "goal".
        path: Along which the goal moves.
        symmetric: Whether the task is the same when turned about the z axis of the site "goal".
            A six-axis planner then learns from each step at every angle.
        clear: Stretches in which the tool meets nothing head-on. Each is a near and a far distance
            in m before the site "goal", along its z axis.
        travel: m/s, allowed toward the goal in those stretches.
        surface: The distance, likewise, of a surface that the tool meets head-on. The tool lands
            on it at half speed, and that touch shows where the goal and those stretches are.
    """

    name: str
    arm: Arm
    stiffness: float  # N/m, of the arm's contacts; 0 for the scene's own
    seconds: float = EPISODE_SECONDS
    requirements: ContactRequirements | None = None
    draws: Draws = dataclasses.field(default_factory=Draws)
    sees: tuple[str, ...] = ()
    history: int = 1
    detail: float = 0.01
    turn: float = 1.0
    rewards: Mapping[str, float] = dataclasses.field(default_factory=lambda: {"distance": 1.0})
    costs: dict[str, Cost] = dataclasses.field(default_factory=dict)
    success: Callable[[Trace], bool] = reaches_goal
    goal_force: float = 0.0
    path: Path | None = None
    symmetric: bool = False
    clear: tuple[tuple[float, float], ...] = ()
    travel: float = 0.0
    surface: float = 0.0
    # As they are at home, before any draw:
    goal_zone: Zone = dataclasses.field(init=False)
    start_zone: Zone = dataclasses.field(init=False)
    home_tip: np.ndarray = dataclasses.field(init=False)
    objects: np.ndarray = dataclasses.field(init=False)  # the part of qpos that is not the arm's

    def __post_init__(self) -> None:
        model, data = self.arm.model, mujoco.MjData(self.arm.model)
        goal, start = self.zones(model, data)
        found = {"goal_zone": goal, "start_zone": start, "home_tip": data.site_xpos[self.arm.tip]}
        found["objects"] = np.setdiff1d(np.arange(model.nq), self.arm.positions)
        if self.requirements and not self.sees:
            found["sees"] = ("goal", "velocity", "force", "moment")
        for name, value in found.items():
            object.__setattr__(self, name, value)
        self._require_values()
        self._require_controller()

    @property
    def goal(self) -> np.ndarray:
        return self.goal_zone.centre

    @property
    def start(self) -> np.ndarray:
        return self.start_zone.centre

    @property
    def wanted(self) -> np.ndarray:
        """The force that the surroundings should exert on the tool."""
        return -self.goal_force * self.goal_zone.rotation[:, 2]

    @property
    def seen_coordinates(self) -> int:
        """How many a three-axis planner reads, beside the tip's: the objects', then the goal's."""
        return len(self.objects) + 3 * ("goal" in self.sees)

    def allowing(self, speed: float | None, force: float | None) -> ArmTask:
        """With this speed and force in its requirements. None keeps the task's own."""
        given = {"speed": speed, "force": force}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if not changes:
            return self
        if not self.requirements:
            raise InputError(f"{self.name} runs on three axes, whose speed and force are fixed")
        asked = dataclasses.replace(self.requirements, **changes)
        return dataclasses.replace(self, requirements=asked)

    def draw_start(self, random: np.random.Generator) -> np.ndarray:
        return self.start_zone.draw(random)

    def zones(self, model: mujoco.MjModel, data: mujoco.MjData) -> tuple[Zone, Zone]:
        """The goal and the start, in this scene or a drawn copy. `data` is working memory."""
        data.qpos = self.arm.home
        mujoco.mj_kinematics(model, data)
        start = Zone(
            data.site_xpos[self.arm.tip].copy(), np.eye(3), np.full(3, DEFAULT_START_SPREAD)
        )
        if (site := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "start")) >= 0:
            start = Zone.of_site(model, data, site)
        return Zone.of_site(model, data, site_id(model, "goal", "the goal zone")), start

    def require_free(self, start: np.ndarray, model: mujoco.MjModel) -> None:
        arm, data = self.arm, mujoco.MjData(model)
        data.qpos = arm.pose_at(start, data)
        mujoco.mj_forward(model, data)
        if not np.linalg.norm(data.site_xpos[arm.tip] - start) < 1e-3:
            raise InputError('the tip cannot reach its "start" from the pose "home"')
        touching = model.geom_bodyid[data.contact.geom[data.contact.dist < 0]]
        if np.isin(touching, arm.links).any():
            raise InputError("the arm starts in contact: move the start, or exclude that contact")

    def _require_values(self) -> None:
        if not 0 < self.seconds <= MOST_SECONDS:
            raise InputError(f"episode_seconds must be above 0 and at most {MOST_SECONDS:g}")
        if self.history not in range(1, MOST_HISTORY + 1):
            raise InputError(f"history must be a whole number from 1 to {MOST_HISTORY}")
        if not numbers("detail", self.detail, ()) > 0:
            raise InputError("detail must be above 0")
        if not 0 <= numbers("turn", self.turn, ()) <= 1:
            raise InputError("turn must be from 0 to 1")
        if self.symmetric not in (0, 1):
            raise InputError("symmetric must be 0 or 1")
        for stretch in self.clear:
            near, far = numbers("a clear stretch, its near and its far end,", stretch, (2,))
            if not 0 <= near < far:
                raise InputError("a clear stretch needs its near end, from 0, and then its far end")
        travel = numbers("travel", self.travel, ())
        if not 0 <= travel <= 1 or bool(travel) != bool(self.clear):
            raise InputError("travel is a speed of up to 1 m/s, and goes with clear stretches")
        if numbers("surface", self.surface, ()) < 0 or (self.surface and not self.clear):
            raise InputError("surface is a distance before the goal, and needs clear stretches")
        if len(self.objects) > MOST_OBJECT_COORDINATES:
            raise InputError(
                f"the scene's objects have {len(self.objects)} coordinates; "
                f"the planner takes at most {MOST_OBJECT_COORDINATES}"
            )
        for name, weight in self.rewards.items():
            if name not in (known := COSTS | self.costs):
                raise InputError(f"there is no cost named {name!r}; there are {', '.join(known)}")
            numbers(f"the weight of {name}", weight, ())
        for name in self.draws.poses:
            if np.isin(bodies_named(self.arm.model, name), self.arm.bodies).any():
                raise InputError(f"{name} is part of the robot, whose pose cannot be drawn")

    def _require_controller(self) -> None:
        asked, more = self.requirements, "State contact/speed or contact/force for six axes"
        known = SIX_AXIS_SIGNALS if asked else THREE_AXIS_SIGNALS
        for name in set(self.sees) - set(known):
            listed = ", ".join(known) + f". {more}" * (not asked)
            raise InputError(f"this planner cannot see {name!r}, only {listed}")
        if not asked:
            if self.history > 1 or self.goal_force or self.path or self.symmetric or self.clear:
                raise InputError(
                    f"three axes take no history, symmetry, clear stretch, force or path. {more}"
                )
        elif self.path and (self.symmetric or self.clear):
            raise InputError("a task with a path is not symmetric, and has no clear stretch")
        elif not abs(self.goal_force) <= asked.force:
            raise InputError(f"the goal's force is beyond the {asked.force:g} N allowed")
        elif self.path and not 0 < self.path.speed < asked.speed:
            raise InputError(f"the goal's speed must be above 0 and below {asked.speed:g} m/s")
        elif asked.velocity_lag or asked.command_delay or asked.dt:
            raise InputError("a task is simulated under torques, with no dt or command_delay")


def arm_task(
    scene: str | pathlib.Path,
    tip: str = "tip",
    stiffness: float | None = None,
    visuals: bool = False,
    arm: str | pathlib.Path | None = None,
) -> ArmTask:
    """`scene` is a built-in task, or an MJCF file with a site named "goal".

    `stiffness` is of the arm's contacts, in N/m; 0 keeps the file's. The default is 2,000 for
    "peg-maze" and "peg-push", and 0 for any other. "peg-insert" and "wipe" run on the Panda, or on
    the MJCF file `arm` with their tool on its site `tip`.
    """
    stiffness = default_stiffness(str(scene)) if stiffness is None else stiffness
    path = SCENES.get(str(scene), pathlib.Path(scene))
    if not path.is_file():
        raise InputError(f"{scene} is no MJCF file, nor an arm task: {', '.join(SCENES)}")
    spec, model = read_scene(path)
    fields = short_form.stated(model)
    if str(scene) in MOUNTED:
        spec, tip = mounting.mounted(path, pathlib.Path(arm) if arm else None, tip), mounting.TIP
    elif arm:
        raise InputError(f"{scene} holds its own arm: only {' and '.join(MOUNTED)} take another")
    built = build_arm(spec, tip, stiffness, visuals)
    speed, wait = fields.pop("speed", None), fields.pop("wait", 0.0)
    if speed is not None:
        way = Path(_waypoints(built), speed, max(wait, 0.0))
        seconds = way.seconds + 0.1 if speed > 0 else 1.0
        fields = {"path": way, "success": follows_path, "seconds": seconds} | fields
    task = ArmTask(str(scene) if str(scene) in SCENES else path.stem, built, stiffness, **fields)
    task.require_free(task.start, built.model)
    model, data = copy.copy(built.model), mujoco.MjData(built.model)
    random = np.random.default_rng(0)
    for _ in range(TRIED_DRAWS if task.draws.poses else 0):
        task.draws.apply(built.model, task.draws.draw(random), model)
        task.require_free(task.zones(model, data)[1].draw(random), model)
    return task


def _waypoints(arm: Arm) -> np.ndarray:
    """The site "goal", then "path1", "path2" and so on."""
    model, data = arm.model, mujoco.MjData(arm.model)
    data.qpos = arm.home
    mujoco.mj_kinematics(model, data)
    later = (
        mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, f"path{k}") for k in itertools.count(2)
    )
    sites = [site_id(model, name, "the goal's path") for name in ("goal", "path1")]
    return data.site_xpos[[*sites, *itertools.takewhile(lambda site: site >= 0, later)]]
