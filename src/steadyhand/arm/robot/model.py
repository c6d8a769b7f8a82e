"""Read an MJCF scene, find the arm from its tip site, and prepare it for torque control."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from steadyhand.arm.control import guards
from steadyhand.arm.control.frames import Pose
from steadyhand.arm.control.task_space import TASK_AXES, TORQUE_RATE, ArmGains
from steadyhand.arm.robot import contact, gripper, settings
from steadyhand.errors import InputError

PANDA = Path(__file__).with_name("panda.xml")
MOST_JOINTS = 12
SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
# A pivot of the tip's mobility may fall to this share of its value at home before it is raised.
SINGULAR_SHARE = 0.1


@dataclass(frozen=True)
class Arm:
    """A compiled scene. The arm is the chain of joints from the world to the tip."""

    model: mujoco.MjModel
    tip: int  # site
    joints: np.ndarray
    home: np.ndarray  # qpos of the whole scene
    base: Pose  # of the body that the first link is mounted on
    guards: guards.Guards
    gains: ArmGains
    mobilities: np.ndarray  # (6, 6) J M^-1 J' at home

    @property
    def mobility(self) -> float:
        """In 1/kg: the tip's acceleration for each newton at home, on its lightest axis."""
        return float(np.diag(self.mobilities)[:3].max())

    @property
    def dofs(self) -> np.ndarray:
        return self.model.jnt_dofadr[self.joints]

    @property
    def positions(self) -> np.ndarray:
        """Where the arm's joints are in qpos."""
        return self.model.jnt_qposadr[self.joints]

    @property
    def bodies(self) -> np.ndarray:
        root = self.model.body_rootid[self.model.site_bodyid[self.tip]]
        return np.flatnonzero(self.model.body_rootid == root)

    @property
    def links(self) -> np.ndarray:
        """The bodies that the joints move."""
        return contact.subtree(self.model, self.model.jnt_bodyid[self.joints[0]])

    def pose_at(self, position: np.ndarray, data: mujoco.MjData | None = None) -> np.ndarray:
        """The qpos near home that puts the tip at `position`. `data` is working memory."""
        data = data or mujoco.MjData(self.model)
        data.qpos = self.home
        for _ in range(4):
            jacobian = tip_jacobian(self.model, data, self.tip)[:, self.dofs]
            move = np.concatenate([position - data.site_xpos[self.tip], np.zeros(3)])
            rows = 6 if len(self.joints) >= 6 else 3
            data.qpos[self.positions] += np.linalg.lstsq(jacobian[:rows], move[:rows], 1e-4)[0]
        return data.qpos.copy()


def load_arm(path: Path, tip: str = "tip", stiffness: float = 0, visuals: bool = False) -> Arm:
    """`stiffness` is of the arm's contacts, in N/m; 0 keeps the file's. Drawing needs `visuals`."""
    return build_arm(read_scene(path)[0], tip, stiffness, visuals)


def read_scene(path: Path) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        spec.compiler.fusestatic = False  # bodies are known by their numbers
        return spec, spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot read {path}: {' '.join(str(error).split())}") from None


def build_arm(spec: mujoco.MjSpec, tip: str, stiffness: float, visuals: bool) -> Arm:
    plain, place_gripper = spec.compile(), None
    tool = plain.site_bodyid[site_id(plain, tip, "the tip")]
    robot = np.flatnonzero(plain.body_rootid[plain.jnt_bodyid] == plain.body_rootid[tool])
    if len(held := np.setdiff1d(robot, _chain(plain, tool, tip))):
        place_gripper, plain = gripper.weld(spec, plain, held), spec.compile()
    site = site_id(plain, tip, "the tip")
    joints = _chain(plain, tool, tip)
    links = contact.subtree(plain, plain.jnt_bodyid[joints[0]])
    contact.add_contact_sensors(spec, spec.bodies[tool], spec.bodies[links[0]])
    if stiffness:
        contact.separate_contacts(spec, plain, tool, links)
    spec.compiler.discardvisual = not visuals
    model = spec.compile()
    if place_gripper:
        place_gripper(model)
    _prepare(model, links)
    if stiffness:
        contact.set_stiffness(model, tool, links, stiffness)
    data = gripper.at_home(model)
    mount = data.body(model.body_parentid[links[0]])
    base = Pose(tuple(mount.xpos.tolist()), tuple(mount.xmat.tolist()))
    gains, mobility = _gains(model, data, site, joints)
    return Arm(model, site, joints, data.qpos.copy(), base, _guards(model, joints), gains, mobility)


def _prepare(model: mujoco.MjModel, links: np.ndarray) -> None:
    """The controller alone drives the joints and holds the arm up, and it needs the sensors."""
    option, disable = model.opt, mujoco.mjtDisableBit
    option.timestep = settings.PHYSICS_PERIOD
    option.disableflags |= disable.mjDSBL_ACTUATION.value
    option.disableflags &= ~disable.mjDSBL_SENSOR.value
    model.body_gravcomp[links] = 0
    if option.disableflags & disable.mjDSBL_GRAVITY.value:
        option.gravity = 0


def site_id(model: mujoco.MjModel, name: str, role: str) -> int:
    names = [model.site(index).name for index in range(model.nsite)]
    if name not in names:
        known = ", ".join(filter(None, names)) or "none"
        raise InputError(f"the scene has no site named {name!r} for {role}; its sites: {known}")
    return names.index(name)


def tip_jacobian(model: mujoco.MjModel, data: mujoco.MjData, site: int) -> np.ndarray:
    """(6, nv) at `data.qpos`, linear rows first. Brings the poses in `data` up to date."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    jacobian = np.zeros((6, model.nv))
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site)
    return jacobian


def _chain(model: mujoco.MjModel, body: int, tip: str) -> np.ndarray:
    path = []
    while body:
        path.append(body)
        body = model.body_parentid[body]
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, path))
    if not 3 <= len(joints) <= MOST_JOINTS:
        raise InputError(f"{len(joints)} joints move site {tip!r}; an arm needs 3 to {MOST_JOINTS}")
    for joint in joints:
        name = model.joint(joint).name or joint
        if model.jnt_type[joint] not in SCALAR_JOINTS:
            raise InputError(f"joint {name} of the arm must be a hinge or a slide")
    return joints


def _torque_limit(model: mujoco.MjModel, joint: int) -> float:
    """MuJoCo numbers an actuator, its controls and its outputs separately."""
    ranges = [model.jnt_actfrcrange[joint]] if model.jnt_actfrclimited[joint] else []
    for actuator in np.flatnonzero(gripper.driven_joint(model) == joint):
        gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
        control = model.actuator_ctrladr[actuator]
        is_motor = (
            model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE.value
            and model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED.value
        )
        if model.actuator_forcelimited[actuator]:
            ranges.append(gear * model.actuator_forcerange[actuator])
        if is_motor and model.actuator_ctrllimited[control]:
            gain = model.actuator_gainprm[actuator, 0]
            ranges.append(gear * gain * model.actuator_ctrlrange[control])
    if not ranges or not np.abs(ranges).min() > 0:
        name = model.joint(joint).name or joint
        raise InputError(f"joint {name} needs a torque limit each way: give it an actuatorfrcrange")
    return float(np.abs(ranges).min())


def _guards(model: mujoco.MjModel, joints: np.ndarray) -> guards.Guards:
    slides = model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_SLIDE.value
    speed = np.where(slides, guards.SLIDE_SPEED_LIMIT, guards.HINGE_SPEED_LIMIT)
    unlimited = [[-guards.UNLIMITED], [guards.UNLIMITED]]
    ranges = np.where(model.jnt_limited[joints], model.jnt_range[joints].T, unlimited)
    each = map(tuple, (speed.tolist(), *ranges.tolist()))
    return guards.Guards(guards.FORCE_LIMIT, guards.POWER_LIMIT, *each)


def _gains(
    model: mujoco.MjModel, data: mujoco.MjData, site: int, joints: np.ndarray
) -> tuple[ArmGains, np.ndarray]:
    """And the tip's mobility. `data` is at home."""
    jacobian, mass = tip_jacobian(model, data, site), np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, mass)
    mobility = jacobian @ np.linalg.solve(mass, jacobian.T)
    rows = TASK_AXES if len(joints) >= TASK_AXES else 3
    if np.linalg.cond(mobility[:3, :3]) > 1e4 or np.linalg.cond(jacobian[:rows]) > 1e4:
        raise InputError(
            "the tip cannot move or turn in every direction from the arm's first pose: "
            'add a keyframe named "home" with the arm bent'
        )
    # An arm with fewer than six joints has pivots of zero, and gives up those turns.
    least = np.diag(mobility).max() * np.where(np.arange(TASK_AXES) < rows, 1e-9, 1e-2)
    pivots = np.diag(np.linalg.cholesky(mobility + np.diag(least))) ** 2
    gains = ArmGains(
        period=settings.PHYSICS_PERIOD,
        approach=settings.APPROACH,
        compliance=settings.COMPLIANCE,
        bandwidth=settings.BANDWIDTH,
        deadband=settings.DEADBAND,
        turn_frequency=settings.TURN_FREQUENCY,
        posture_frequency=settings.POSTURE_FREQUENCY,
        rotation=tuple(data.site_xmat[site].tolist()),
        least_mobility=tuple(np.maximum(SINGULAR_SHARE * pivots, least).tolist()),
        posture=tuple(data.qpos[model.jnt_qposadr[joints]].tolist()),
        torque_limit=tuple(_torque_limit(model, joint) for joint in joints),
        torque_rate=(TORQUE_RATE,) * len(joints),
    )
    return gains, mobility
