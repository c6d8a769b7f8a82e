"""Gymnasium's Pendulum-v1, held upright. Its torque can hold it only within 23.6 degrees, so the
certificate is regional.

    python examples/pendulum.py [OUT]
"""

import sys

import jax.numpy as jnp

import steadyhand

DT = 0.05


def step(state, torque, parameters):
    angle, speed = state
    speed = speed + DT * (15 * jnp.sin(angle) + 3 * torque[0] / parameters["mass"])
    return jnp.array([angle + DT * speed, speed])


plant = steadyhand.nonlinear_plant(
    step,
    discrete=True,
    name="pendulum",
    dt=DT,
    parameters={"mass": (0.95, 1.05)},
    x_point=[0, 0],
    u_point=[0],
    state_min=[-0.6, -4],
    state_max=[0.6, 4],
    u_min=-2,
    u_max=2,
    tracked=["angle"],
    reference_min=-0.1,
    reference_max=0.1,
    load=0.05,
    input_names=["torque"],
    input_units=["N m"],
    measurement_names=["angle", "speed"],
    measurement_units=["rad", "rad/s"],
)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/pendulum")
    print(steadyhand.check(run))
