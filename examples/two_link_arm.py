"""A direct-drive two-link arm in an upright plane, over 3 rad on each joint, with 0 to 0.5 kg.

python examples/two_link_arm.py [OUT]
"""

import sys

import jax.numpy as jnp

import steadyhand

GRAVITY, LENGTH, MASS, FRICTION = 9.81, 0.4, 2.0, 0.5  # each link is a point mass at its end


def rates(state, torque, parameters):
    """The shoulder turns from the horizontal, and the elbow from the first link."""
    (shoulder, elbow), speed = state[:2], state[2:]
    outer = MASS + parameters["payload"]
    tip = outer * LENGTH**2
    coupling = tip * (1 + jnp.cos(elbow))
    inertia = jnp.array([[MASS * LENGTH**2 + 2 * coupling, coupling], [coupling, tip]])
    turning = jnp.array([-speed[1] * (2 * speed[0] + speed[1]), speed[0] ** 2])
    forearm = outer * GRAVITY * LENGTH * jnp.cos(shoulder + elbow)
    weight = jnp.array([(MASS + outer) * GRAVITY * LENGTH * jnp.cos(shoulder) + forearm, forearm])
    net = torque - FRICTION * speed - tip * jnp.sin(elbow) * turning - weight
    return jnp.concatenate([speed, jnp.linalg.solve(inertia, net)])


plant = steadyhand.nonlinear_plant(
    rates,
    name="two-link arm",
    dt=0.005,
    parameters={"payload": (0, 0.5)},
    x_point=[0, 0, 0, 0],
    u_point=[6.5 * GRAVITY * LENGTH, 2.25 * GRAVITY * LENGTH],  # holds it level, with 0.25 kg
    u_min=[-60, -30],
    u_max=[60, 30],
    tracked=["shoulder", "elbow"],
    reference_min=-1.5,
    reference_max=1.5,
    load=[0.2, 0.1],
    input_names=["shoulder torque", "elbow torque"],
    input_units="N m",
    measurement_names=["shoulder", "elbow", "shoulder speed", "elbow speed"],
    measurement_units=["rad", "rad", "rad/s", "rad/s"],
)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/two-link-arm")
    print(steadyhand.check(run))
