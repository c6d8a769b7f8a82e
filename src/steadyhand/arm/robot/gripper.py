"""Holding a gripper, or any joint of the robot that does not move the tip, where it is at home."""

from __future__ import annotations

from collections.abc import Callable

import mujoco
import numpy as np

_EQUALITY = mujoco.mjtEq
_ON_JOINT = (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value)


def at_home(model: mujoco.MjModel) -> mujoco.MjData:
    """At the keyframe "home", or else at qpos0."""
    data, keys = mujoco.MjData(model), [model.key(index).name for index in range(model.nkey)]
    data.qpos = model.key("home").qpos if "home" in keys else model.qpos0
    mujoco.mj_forward(model, data)
    return data


def driven_joint(model: mujoco.MjModel) -> np.ndarray:
    """For each actuator, its joint or -1."""
    return np.where(np.isin(model.actuator_trntype, _ON_JOINT), model.actuator_trnid[:, 0], -1)


def weld(
    spec: mujoco.MjSpec, model: mujoco.MjModel, held: np.ndarray
) -> Callable[[mujoco.MjModel], None]:
    """Take the joints `held` out of `spec`, and all that acts on them. `model` is `spec` compiled.

    Returns what puts their bodies at home in a model compiled afterwards.
    """
    data, bodies = at_home(model), np.unique(model.jnt_bodyid[held])
    robot = model.body_rootid == model.body_rootid[bodies[0]]
    wraps = (model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT.value) & np.isin(model.wrap_objid, held)
    tendons = np.unique(np.searchsorted(model.tendon_adr, np.flatnonzero(wraps), "right") - 1)

    def acts_on_held(index: int) -> bool:
        kind, pair = model.eq_type[index], [model.eq_obj1id[index], model.eq_obj2id[index]]
        if kind in (_EQUALITY.mjEQ_CONNECT.value, _EQUALITY.mjEQ_WELD.value):
            on_sites = model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE.value
            return bool(robot[model.site_bodyid[pair] if on_sites else pair].all())
        gone = {_EQUALITY.mjEQ_JOINT.value: held, _EQUALITY.mjEQ_TENDON.value: tendons}
        return bool(np.isin(pair, gone.get(kind, [])).any())

    driven = driven_joint(model)
    unused = [
        *spec.sensors,
        *spec.keys,
        *(each for each in spec.actuators if driven[each.id] in (-1, *held)),
        *(each for each in spec.equalities if acts_on_held(each.id)),
        *(each for each in spec.tendons if each.id in tendons),
        *(each for each in spec.joints if each.id in held),
    ]
    for element in unused:
        spec.delete(element)
    joint_of = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1
    spec.add_key(name="home", qpos=data.qpos[~np.isin(joint_of, held)])

    def place(welded: mujoco.MjModel) -> None:
        for body, parent in zip(bodies, model.body_parentid[bodies], strict=True):
            back = data.xmat[parent].reshape(3, 3).T
            welded.body_pos[body] = back @ (data.xpos[body] - data.xpos[parent])
            turn = back @ data.xmat[body].reshape(3, 3)
            mujoco.mju_mat2Quat(welded.body_quat[body], turn.ravel())
        mujoco.mj_setConst(welded, mujoco.MjData(welded))

    return place
