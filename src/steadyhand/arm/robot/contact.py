"""The arm's contacts: sensing them, and giving them a stiffness in N/m."""

from __future__ import annotations

import mujoco
import numpy as np

from steadyhand.arm.proof.axis import DAMPING_TIME
from steadyhand.arm.robot.settings import MOST_STIFFNESS
from steadyhand.errors import InputError

NET_FORCE = "steadyhand/net-force"
CONTACTS = "steadyhand/contacts"
CONTACT_SLOTS = 8
# MuJoCo's solimp. A small impedance makes a contact a plain spring, linear to 1% over its first
# millimetre. By 8 mm it is 36 times as stiff, so that no torque forces the peg through a wall.
SURFACE, DEEP = 0.002, 0.012
IMPEDANCE = (SURFACE, DEEP, 0.008, 0.5, 6.0)
_OWN_PRIORITY = 2**30


def add_contact_sensors(spec: mujoco.MjSpec, tool: mujoco.MjsBody, first: mujoco.MjsBody) -> None:
    """The net wrench on the tool and its point, and each of the arm's contacts: they can cancel."""
    field = mujoco.mjtConDataField
    force, distance = 1 << field.mjCONDATA_FORCE.value, 1 << field.mjCONDATA_DIST.value
    wrench = force | 1 << field.mjCONDATA_TORQUE.value | 1 << field.mjCONDATA_POS.value
    largest_force, net_force = 2, 3
    for name, body, parameters in (
        (NET_FORCE, tool, [wrench, net_force, 1]),
        (CONTACTS, first, [force | distance, largest_force, CONTACT_SLOTS]),
    ):
        body.name = body.name or name
        # As the second party of each contact, the subtree gets the force that acts on it.
        spec.add_sensor(
            name=name,
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            reftype=mujoco.mjtObj.mjOBJ_XBODY,
            refname=body.name,
            intprm=parameters,
        )


def subtree(model: mujoco.MjModel, body: int) -> np.ndarray:
    """`body` and all that it carries. MuJoCo numbers bodies depth first."""
    after = np.flatnonzero(np.append(model.body_parentid[body + 1 :], -1) < body)
    return np.arange(body, body + 1 + after[0])


def separate_contacts(
    spec: mujoco.MjSpec, model: mujoco.MjModel, tool: int, links: np.ndarray
) -> None:
    """Give every contact of `links` with the scene parameters that no other contact shares.

    A geom that meets only the tool takes the highest priority, and holds them itself. Any other
    gets explicit pairs, which MuJoCo is slower to search.
    """
    ours, weld = np.isin(model.geom_bodyid, links), model.body_weldid[model.geom_bodyid]
    meets = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    adjacent = (model.body_weldid[model.body_parentid[weld]][:, None] == weld) & (weld > 0)
    meets = (meets | meets.T) & (weld[:, None] != weld) & ~adjacent & ~adjacent.T
    paired = set(map(frozenset, zip(model.pair_geom1, model.pair_geom2, strict=True)))
    excluded = {frozenset(divmod(key, 2**16)) for key in model.exclude_signature.tolist()}
    grip, geoms = np.column_stack([model.geom_condim, model.geom_friction]), spec.geoms

    def mixed(pair: np.ndarray) -> np.ndarray:
        """The dimension and friction that MuJoCo gives this contact."""
        return grip[pair[model.geom_priority[pair] == model.geom_priority[pair].max()]].max(axis=0)

    for other in np.flatnonzero(~ours):
        pairs = [np.array([link, other]) for link in np.flatnonzero(meets[other] & ours)]
        only_tool = (model.geom_bodyid[meets[other]] == tool).all()
        if only_tool and all((mixed(pair) == grip[other]).all() for pair in pairs):
            geoms[other].priority = _OWN_PRIORITY
            continue
        for pair in pairs:
            if frozenset(pair) in paired or frozenset(model.geom_bodyid[pair]) in excluded:
                continue
            for index in pair:
                geoms[index].name = geoms[index].name or f"steadyhand/geom{index}"
            spec.add_pair(
                geomname1=geoms[pair[0]].name,
                geomname2=geoms[other].name,
                condim=int(mixed(pair)[0]),
                friction=mixed(pair)[[1, 1, 2, 3, 3]],
                margin=model.geom_margin[pair].sum(),
                gap=model.geom_gap[pair].sum(),
            )


def set_stiffness(model: mujoco.MjModel, tool: int, links: np.ndarray, stiffness: float) -> None:
    """After `separate_contacts`, make each contact point of `links` a spring of `stiffness` N/m."""
    if not 0 < stiffness <= MOST_STIFFNESS:
        raise InputError(f"stiffness must be from 0 to {MOST_STIFFNESS:g} N/m, not {stiffness}")
    if model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE:
        raise InputError("the scene's override flag sets every contact: remove it, or stiffness")

    def solref(weight: np.ndarray, dim: np.ndarray, friction: np.ndarray) -> np.ndarray:
        """MuJoCo's stiffness is per unit of the two bodies' inverse weight.

        A pyramidal cone has a spring on each of its 2 (dim - 1) edges, and an edge's weight is
        2 mu^2 (1 + mu^2) / impratio times the bodies'.
        """
        if model.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL:
            square = friction[:, 0] ** 2
            edges = square * (1 + square) / (model.opt.impratio * np.maximum(dim - 1, 1))
            weight = weight * np.where(dim > 1, edges, 1)
        ratio = DEEP / SURFACE
        return -np.outer(stiffness * weight * (1 - SURFACE), [ratio**2, DAMPING_TIME * ratio])

    inverse, own = model.body_invweight0[:, 0], model.geom_priority == _OWN_PRIORITY
    weight = inverse[tool] + inverse[model.geom_bodyid]
    model.geom_solref[own] = solref(weight, model.geom_condim, model.geom_friction)[own]
    bodies = model.geom_bodyid[[model.pair_geom1, model.pair_geom2]]
    ours, weight = np.isin(bodies, links).any(axis=0), inverse[bodies].sum(axis=0)
    model.pair_solref[ours] = solref(weight, model.pair_dim, model.pair_friction)[ours]
    model.geom_solimp[own] = model.pair_solimp[ours] = IMPEDANCE
