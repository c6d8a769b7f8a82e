"""Load error of the designed core beside a published or hand tuning, on the middle plant.

python benchmarks/hand_designs.py
"""

import time

import control
import numpy as np
from range_plants import PLANTS

import steadyhand
from steadyhand.controller.law import start as start_law
from steadyhand.controller.law import step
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


def settling_time(certificate, start, reference, seconds=3.0):
    """To within 2% of the step, with the real law and its limits. The first state is the output."""
    plant, law = certificate.cases[0].plant, certificate.law
    model = sampled_system(control, plant)
    x, late = start * np.eye(model.nstates)[0], 0.0
    state = start_law(np, law, model.C @ x, plant.u_point)
    for k in range(round(seconds / plant.dt)):
        state, command = step(np, law, state, model.C @ x, np.array([reference]))
        x = model.A @ x + model.B @ command
        late = (k + 2) * plant.dt if abs(x[0] - reference) > 0.02 * abs(start - reference) else late
    return late


def through_the_limits():
    """Integrators whose inputs saturate."""
    level, servo = (steadyhand.certify(PLANTS[name]()) for name in ("level", "servo"))
    textbook = steadyhand.certify(PLANTS["level_simc"]())
    print(f"level, against SIMC: {load_error(level, 3000) / load_error(textbook, 3000):.2f}")
    print(f"servo: a load of 2 N gives an IAE of {2 * load_error(servo, 3000):.2g} m s")
    joint = steadyhand.certify(PLANTS["joint"]())
    print(f"joint: a quarter of a turn settles in {settling_time(joint, np.pi / 2, 0.0):.2f} s")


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
    through_the_limits()
