"""PC-Gym's exothermic stirred tank, anywhere from 325 to 365 K and never above 385 K.

Most of that range is unstable, and its certificate is a chain of funnels.

python examples/stirred_tank.py [OUT]
"""

import sys

import jax.numpy as jnp

import steadyhand


def rates(state, coolant, parameters):
    concentration, temperature = state
    reaction = parameters["k0"] * jnp.exp(-8750 / temperature) * concentration
    heat_capacity = 1000 * 0.239
    cooling = parameters["UA"] / (100 * heat_capacity) * (coolant[0] - temperature)
    warming = 350 - temperature + 5e4 / heat_capacity * reaction + cooling
    return jnp.array([1 - concentration - reaction, warming])


plant = steadyhand.nonlinear_plant(
    rates,
    name="stirred tank",
    time_unit="min",
    dt=0.01,
    parameters={"UA": (4.75e4, 5.25e4), "k0": (6.84e10, 7.56e10)},
    x_point=[0.5, 350],
    u_point=[300],
    y_max=[jnp.inf, 385],
    u_min=270,
    u_max=330,
    tracked=["temperature"],
    reference_min=325,
    reference_max=365,
    load=0.5,
    input_names=["coolant"],
    input_units=["K"],
    measurement_names=["concentration", "temperature"],
    measurement_units=["mol/L", "K"],
)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/stirred-tank")
    print(steadyhand.check(run))
