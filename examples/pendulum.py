"""Gymnasium's Pendulum-v1: a learned swing-up from any start, and then a proved catch.

Its torque can hold it only within 23.6 degrees of upright, so only the funnels there are proved.

    python examples/pendulum.py [OUT]
"""

import sys

import gymnasium
import jax.numpy as jnp
import numpy as np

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
    wrap=[2 * np.pi, 0],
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


def measurement(observation):
    cosine, sine, speed = observation
    return [np.arctan2(sine, cosine), speed]


def play(controller, episodes=200):
    """From Gymnasium's own starts: the mean return, and how many episodes end in the funnels."""
    env, total, inside = gymnasium.make("Pendulum-v1"), 0.0, 0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        controller.reset()
        while not over:
            torque = controller.step(measurement(observation), 0.0)
            observation, reward, _, over, _ = env.step(torque)
            total += reward
        inside += controller.in_region
    return total / episodes, inside


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/pendulum")
    print(steadyhand.check(run))
    print("mean return {:.1f}; {} of 200 episodes end inside".format(*play(steadyhand.load(run))))
