"""PC-Gym's exothermic stirred tank, held at its unstable equilibrium: 350 K with coolant at 300 K.

python examples/stirred_tank.py [OUT]
"""

import sys

import jax.numpy as jnp

import steadyhand


def rates(state, coolant, parameters):
    concentration, temperature = state
    reaction = 7.2e10 * jnp.exp(-8750 / temperature) * concentration
    heat_capacity = 1000 * 0.239
    cooling = parameters["UA"] / (100 * heat_capacity) * (coolant[0] - temperature)
    warming = 350 - temperature + 5e4 / heat_capacity * reaction + cooling
    return jnp.array([1 - concentration - reaction, warming])


plant = steadyhand.nonlinear_plant(
    rates,
    name="stirred tank",
    time_unit="min",
    dt=0.01,
    parameters={"UA": (4.9e4, 5.1e4)},
    x_point=[0.5, 350],
    u_point=[300],
    state_min=[0.3, 342],
    state_max=[0.7, 358],
    u_min=270,
    u_max=330,
    tracked=["temperature"],
    reference_min=349,
    reference_max=351,
    load=0.3,
    input_names=["coolant"],
    input_units=["K"],
    measurement_names=["concentration", "temperature"],
    measurement_units=["mol/L", "K"],
)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/stirred-tank")
    print(steadyhand.check(run))
