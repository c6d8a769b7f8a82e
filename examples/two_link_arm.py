"""A geared two-link arm in a level plane, its elbow near a right angle, carrying 0 to 0.5 kg.

python examples/two_link_arm.py [OUT]
"""

import sys

import jax.numpy as jnp

import steadyhand

LENGTH, MASS, FRICTION = 0.4, 2.0, 0.5  # each link is a point mass at its end
ROTOR = 1.0  # kg m^2: each motor's inertia, through its gears


def rates(state, torque, parameters):
    elbow, speed = state[1], state[2:]
    tip = (MASS + parameters["payload"]) * LENGTH**2
    sine, cosine = jnp.sin(elbow), jnp.cos(elbow)
    coriolis = tip * sine * jnp.array([speed[0] ** 2 - (speed[0] + speed[1]) ** 2, speed[0] ** 2])
    net = torque - FRICTION * speed - coriolis
    # The inverse of the inertia, written so that each uncertain term appears few times.
    lever = (1 + cosine) / (1 + ROTOR / tip)
    inertia = ROTOR + MASS * LENGTH**2 + (1 + cosine) * (2 - lever) * tip
    shoulder = (net[0] - lever * net[1]) / inertia
    return jnp.array([*speed, shoulder, net[1] / (tip + ROTOR) - lever * shoulder])


plant = steadyhand.nonlinear_plant(
    rates,
    name="two-link arm",
    dt=0.01,
    parameters={"payload": (0, 0.5)},
    x_point=[0, jnp.pi / 2, 0, 0],
    u_point=[0, 0],
    state_min=[-1, jnp.pi / 2 - 0.5, -2, -2],
    state_max=[1, jnp.pi / 2 + 0.5, 2, 2],
    u_min=[-20, -10],
    u_max=[20, 10],
    tracked=["shoulder", "elbow"],
    reference_min=[-0.1, jnp.pi / 2 - 0.1],
    reference_max=[0.1, jnp.pi / 2 + 0.1],
    load=0.05,
    input_names=["shoulder torque", "elbow torque"],
    input_units="N m",
    measurement_names=["shoulder", "elbow", "shoulder speed", "elbow speed"],
    measurement_units=["rad", "rad", "rad/s", "rad/s"],
)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/two-link-arm")
    print(steadyhand.check(run))
