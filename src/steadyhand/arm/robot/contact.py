"""Contacts of a stated stiffness in N/m, and the sensors that report them."""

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


def add_contact_sensors(spec: mujoco.MjSpec, tool: mujoco.MjsBody, base: mujoco.MjsBody) -> None:
    """The net force on the tool, for control, and each of the arm's contacts, which can cancel."""
    field = mujoco.mjtConDataField
    force, distance = 1 << field.mjCONDATA_FORCE.value, 1 << field.mjCONDATA_DIST.value
    largest_force, net_force = 2, 3
    for name, body, parameters in (
        (NET_FORCE, tool, [force, net_force, 1]),
        (CONTACTS, base, [force | distance, largest_force, CONTACT_SLOTS]),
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


def set_stiffness(model: mujoco.MjModel, tool: int, stiffness: float) -> None:
    """Make each contact point between the tool and another body a spring of `stiffness` N/m.

    MuJoCo's stiffness is per unit of the two bodies' inverse weight, so each geom gets its own.
    """
    if not 0 < stiffness <= MOST_STIFFNESS:
        raise InputError(
            f"stiffness must be above 0 and at most {MOST_STIFFNESS:g} N/m, not {stiffness}"
        )
    others = model.body_rootid[model.geom_bodyid] != model.body_rootid[tool]
    own_weight = model.body_invweight0[model.geom_bodyid[others], 0]
    weight = model.body_invweight0[tool, 0] + own_weight
    damping = DAMPING_TIME * stiffness * weight * (1 - SURFACE) * DEEP / SURFACE
    spring = stiffness * weight * (1 - SURFACE) * (DEEP / SURFACE) ** 2
    model.geom_solref[others] = -np.stack([spring, damping], axis=1)
    model.geom_solimp[others] = IMPEDANCE
    model.geom_priority[others] = model.geom_priority.max() + 1 + (own_weight > 0)
