"""Plants that saturate, are unstable or are nonlinear, each over its whole range of references.

`PLANTS[name](**changes)` builds one. The first four measure their whole state.
"""

import runpy
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from steadyhand import linear_plant, nonlinear_plant

GRAVITY = 9.81
EXAMPLES = Path(__file__).parent.parent / "examples"
tank_rates = runpy.run_path(str(EXAMPLES / "stirred_tank.py"))["rates"]
arm_rates = runpy.run_path(str(EXAMPLES / "two_link_arm.py"))["rates"]


def levitation_rates(state, current, p):
    gap, speed = state
    return jnp.array([speed, GRAVITY - p["c"] * 6.53e-5 * (current[0] / gap) ** 2 / (2 * 0.068)])


def cart_pole_rates(state, force, p):
    """Gymnasium's equations, whose gravity is 9.8."""
    _, speed, angle, spin = state
    pole, total, half = 0.1, p["cart"] + 0.1, p["half_length"]
    sine, cosine = jnp.sin(angle), jnp.cos(angle)
    push = (force[0] + pole * half * spin**2 * sine) / total
    turn = (9.8 * sine - cosine * push) / (half * (4 / 3 - pole * cosine**2 / total))
    return jnp.array([speed, push - pole * half * turn * cosine / total, spin, turn])


def car_rates(speed, force, p):
    drag = 1.3 * 0.32 * 2.4 / 2 * speed**2
    return (force - drag) / p["mass"] - 9.8 * 0.01


def heater_rates(temperature, duty, p):
    return 2.43 * duty - p["cooling"] * ((temperature - 25) / 100) ** 1.35


def ball_rates(state, current, p):
    gap, speed = state
    return jnp.array([speed, GRAVITY - p["coil"] / (2 * 0.068) * (current[0] / gap) ** 2])


def pendulum_rates(state, torque, p):
    angle, spin = state
    mass, length, friction = 0.15, 0.5, 0.1
    driven = (torque[0] - friction * spin) / (mass * length**2)
    return jnp.array([spin, GRAVITY / length * jnp.sin(angle) + driven])


def quadrotor_rates(state, command, p):
    tilt, (thrust, torque) = state[2], command
    sideways, up = -thrust * jnp.sin(tilt) / p["mass"], thrust * jnp.cos(tilt) / p["mass"]
    return jnp.concatenate([state[3:], jnp.array([sideways, up - GRAVITY, torque / 0.0023])])


def valve_rates(state, command, p):
    """Equal percentage, with a rangeability of 50."""
    stem, flow = state
    settled = 100 * p["gain"] * jnp.exp(3.912 * (stem / 100 - 1))
    return jnp.array([(command[0] - stem) / 2, (settled - flow) / 5])


def within(key, low, high=None):
    """The keys of a range: from -low to low, if there is no high."""
    low, high = (np.negative(low), low) if high is None else (low, high)
    return {f"{key}_min": low, f"{key}_max": high}


_INF, _COIL = np.inf, 6.5308e-5
_TANK_RATE = 7.2e10 * np.exp(-8750 / 345)  # at the middle of the range
_LEVEL = {
    **{"A": [[0, "-k"], [0, -0.2]], "B": [0, 0.2], "C": [1, 0], "dt": 1, "delay": 4},
    **{"parameters": {"k": (0.008, 0.012)}, "u_point": 50, "y_point": 50, "load": 15, "noise": 0.3},
    **within("u", 0, 100),
    **within("reference", 30, 70),
}

# fmt: off
PLANTS = {
    "stirred_tank": partial(
        nonlinear_plant, tank_rates, dt=0.01, time_unit="min", tracked=[1], load=0.5,
        parameters={"UA": (4.75e4, 5.25e4), "k0": (6.84e10, 7.56e10)},
        x_point=[1 / (1 + _TANK_RATE), 345],
        u_point=[345 - (5 + 5e4 / 239 * _TANK_RATE / (1 + _TANK_RATE)) * 23900 / 5e4],
        **within("u", 270, 330), **within("reference", 325, 365), y_max=[_INF, 385],
    ),
    "levitation": partial(
        nonlinear_plant, levitation_rates, dt=0.001, tracked=[0], load=0.02,
        parameters={"c": (0.9, 1.1)},
        x_point=[0.008, 0], u_point=[0.008 * np.sqrt(2 * 0.068 * GRAVITY / 6.53e-5)],
        **within("u", 0, 3), **within("reference", 0.004, 0.012),
        **within("state", [0.001, -_INF], [0.016, _INF]),
    ),
    "arm": partial(
        nonlinear_plant, arm_rates, dt=0.005, tracked=[0, 1], load=[0.2, 0.1],
        parameters={"payload": (0, 0.5)},
        x_point=[0] * 4, u_point=[6.5 * GRAVITY * 0.4, 2.25 * GRAVITY * 0.4],
        **within("u", [60, 30]), **within("reference", 1.5),
    ),
    "cart_pole": partial(
        nonlinear_plant, cart_pole_rates, dt=0.02, tracked=[0], load=0.1,
        parameters={"cart": (0.9, 1.1), "half_length": (0.45, 0.55)},
        x_point=[0] * 4, u_point=[0],
        **within("u", 10), **within("reference", 1.5), **within("state", [2.4, _INF, _INF, _INF]),
    ),
    # The inverted pendulum of the Control Tutorials for MATLAB and Simulink, with two encoders.
    "linear_cart_pole": partial(
        linear_plant, dt=0.005, tracked=[0], load=0.1, noise=[2e-5, 8e-4],
        A=[[0, 1, 0, 0], [0, -0.1818, 2.6727, 0], [0, 0, 0, 1], [0, -0.4545, 31.1818, 0]],
        B=[0, 1.8182, 0, 4.5455], C=[[1, 0, 0, 0], [0, 0, 1, 0]],
        **within("u", 10), **within("reference", 0.2),
    ),
    # Astrom and Murray's car. The load is a hill of 2.3 degrees.
    "cruise": partial(
        nonlinear_plant, car_rates, dt=0.1, delay=0.2, load=630, noise=0.05,
        parameters={"mass": (1200, 2000)}, x_point=[25], u_point=[469],
        **within("u", 3000), **within("reference", 10, 40), **within("state", 1, 49),
    ),
    # A 3D printer's hot end, in a room at 25 C.
    "heater": partial(
        nonlinear_plant, heater_rates, dt=0.25, delay=5.5,
        parameters={"cooling": (0.53, 0.59)}, x_point=[220], u_point=[0.5677],
        **within("u", 0, 1), **within("reference", 180, 260), **within("state", 25, 300),
    ),
    # A joint that takes a speed.
    "joint": partial(
        linear_plant, A=[[0, 1], [0, -20]], B=[0, 20], C=[1, 0], dt=0.01,
        **within("u", 3), **within("reference", 0, 6.283),
    ),
    # A surge drum with an outlet valve, in percent; and the same under its SIMC PI.
    "level": partial(linear_plant, **_LEVEL),
    "level_simc": partial(linear_plant, **_LEVEL, pi={"kp": -4, "ki": -0.04}),
    # Quanser's levitated ball, with the gap alone measured.
    "ball": partial(
        nonlinear_plant, ball_rates, measure=lambda x, p: x[:1], dt=0.001, load=0.01, noise=1e-5,
        parameters={"coil": (0.97 * _COIL, 1.03 * _COIL)},
        x_point=[0.006, 0], u_point=[0.006 * np.sqrt(2 * 0.068 * GRAVITY / _COIL)],
        **within("u", 0, 3), **within("reference", 0.005, 0.007),
        **within("state", [0.002, -0.3], [0.01, 0.3]),
    ),
    "pendulum_box": partial(
        nonlinear_plant, pendulum_rates, dt=0.01, tracked=[0], x_point=[0, 0], u_point=[0],
        **within("reference", 0.1), **within("state", 6),
    ),
    # The aircraft of the same tutorials: pitch rate and pitch are measured.
    "pitch": partial(
        linear_plant, dt=0.02, delay=0.02, tracked=[1], load=0.03, noise=[2e-5, 1e-3],
        A=[[-0.313, 56.7, 0], [-0.0139, -0.426, 0], [0, 56.7, 0]],
        B=["0.232 * g", "0.0203 * g", 0], C=[[0, 1, 0], [0, 0, 1]], parameters={"g": (0.8, 1.2)},
        **within("u", 0.436), **within("reference", 0.2), rate_limit=1.05,
    ),
    "quadrotor": partial(
        nonlinear_plant, quadrotor_rates, dt=0.01, tracked=[0, 1], load=[0.1, 0.001], noise=0.001,
        parameters={"mass": (0.48, 0.52)}, x_point=[0] * 6, u_point=[0.5 * GRAVITY, 0],
        **within("u", [0, -0.4], [10, 0.4]), **within("reference", 1),
        **within("state", [3, 3, 0.5, 3, 3, 6]),
    ),
    # A voice-coil stage with an encoder.
    "servo": partial(
        linear_plant, A=[[0, 1], [0, 0]], B=[0, "1 / m"], C=[1, 0], parameters={"m": (0.8, 1.2)},
        dt=0.001, delay=0.001, load=2, noise=1e-6, **within("u", 50), **within("reference", 0.005),
    ),
    "valve": partial(
        nonlinear_plant, valve_rates, measure=lambda x, p: x[1:], dt=0.5, delay=1, load=2,
        parameters={"gain": (0.9, 1.1)}, x_point=[50, 14.14], u_point=[50], noise=0.1,
        **within("u", 0, 100), **within("reference", 6, 33), **within("state", 0, [100, 110]),
    ),
}
# fmt: on
PLANTS = {name: partial(build, name=name) for name, build in PLANTS.items()}
