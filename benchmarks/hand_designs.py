"""Load error of the designed core beside a published or hand tuning, on the middle plant.

python benchmarks/hand_designs.py
"""

import time

import control
import numpy as np

import steadyhand
from steadyhand.design.analysis.linearised import sampled_system

WOOD_BERRY = {
    "numerator": [[12.8, -18.9], [6.6, -19.4]],
    "denominator": [[[16.7, 1], [21.0, 1]], [[10.9, 1], [14.4, 1]]],
    "delay": [[1, 3], [7, 3]],
    "gain_error": 0.1,
    "dt": 1,
    "time_unit": "min",
    "reference_min": -0.5,
    "reference_max": 0.5,
}
LUYBEN = {"kp": np.diag([0.375, -0.075]), "ki": np.diag([0.375 / 8.29, -0.075 / 23.6])}
FLYWHEEL = {"A": -2, "B": 100, "u_min": -12, "u_max": 12, "reference_min": 0, "reference_max": 400}
DEAD_TIME = {"numerator": [2], "denominator": [1, 1], "gain_error": 0.15, "delay": 2.5, "dt": 0.01}


def simc(gain, lag, delay):
    """Skogestad's PI, with the closed loop's time constant equal to the delay."""
    kp = lag / (2 * gain * delay)
    return {"kp": kp, "ki": kp / min(lag, 8 * delay)}


CASES = {
    "Wood-Berry, against Luyben": (WOOD_BERRY, LUYBEN, 2000),
    "flywheel, 112 periods of delay, against SIMC": (
        FLYWHEEL | {"dt": 0.001, "delay": 0.112},
        simc(50, 0.5, 0.112),
        8000,
    ),
    "flywheel, 4.075 periods of delay, against SIMC": (
        FLYWHEEL | {"dt": 0.02, "delay": 0.0815},
        simc(50, 0.5, 0.0815),
        500,
    ),
    "250 periods of delay, against SIMC": (
        DEAD_TIME | {"reference_min": -1, "reference_max": 1},
        simc(2, 1, 2.5),
        8000,
    ),
}


def load_error(certificate, periods):
    """The IAE of every tracked output, summed over a unit step of load on each input."""
    plant = certificate.cases[0].plant
    loop = steadyhand.closed_loop(certificate, broken_at_input=True)
    one = control.ss([], [], [], np.eye(loop.ninputs), plant.dt)
    response = sampled_system(control, plant) * control.feedback(one, loop)
    return abs(control.step_response(response, plant.dt * np.arange(periods)).y).sum() * plant.dt


if __name__ == "__main__":
    for name, (keys, pi, periods) in CASES.items():
        start = time.process_time()
        ours = steadyhand.certify(steadyhand.linear_plant(**keys))
        seconds = time.process_time() - start
        theirs = steadyhand.certify(steadyhand.linear_plant(**keys, pi=pi))
        peaks = [one.design["margins"]["peak_sensitivity"] for one in (ours, theirs)]
        print(
            f"{name}: {load_error(ours, periods) / load_error(theirs, periods):.2f} of the load "
            f"error, peak sensitivity {peaks[0]:.2f} against {peaks[1]:.2f}, in {seconds:.1f} s "
            f"({ours.design['structure']})",
            flush=True,
        )
