"""A ring of 100 generators, each steering its own rotor angle, no two alike (swing equations).

python examples/power_grid.py [OUT]
"""

import sys

import numpy as np

import steadyhand


def grid(buses):
    rng = np.random.default_rng(0)
    inertia, damping = rng.uniform(0.08, 0.12, buses), rng.uniform(0.08, 0.12, buses)
    lines = np.roll(np.diag(rng.uniform(0.4, 0.6, buses)), 1, axis=1)
    lines += lines.T
    stiffness = np.diag(lines.sum(axis=1)) - lines
    zero, one = np.zeros((buses, buses)), np.eye(buses)
    swing = -np.hstack([stiffness, np.diag(damping)]) / inertia[:, None]
    a, b = np.vstack([np.hstack([zero, one]), swing]), np.vstack([zero, one / inertia])
    return steadyhand.linear_plant(
        name="power grid",
        dt=0.02,
        A=a,
        B=b,
        A_error=0.1 * np.vstack([np.hstack([zero, zero]), abs(swing)]),
        B_error=0.1 * b,
        tracked=range(buses),
        delay=0.02,
        load=0.0025,
        reference_min=-0.1,
        reference_max=0.1,
        input_names=[f"power {bus}" for bus in range(buses)],
        input_units="pu",
        measurement_names=[f"{name} {bus}" for name in ("angle", "speed") for bus in range(buses)],
        measurement_units=["rad"] * buses + ["rad/s"] * buses,
    )


plant = grid(100)


if __name__ == "__main__":
    run = steadyhand.train(plant, sys.argv[1] if len(sys.argv) > 1 else "runs/power-grid")
    print(steadyhand.check(run))
