"""The tables in docs/arm.md: a trained arm on a rough robot, and with a biased force sensor.

python benchmarks/arm_figures.py RUN [EPISODES]
"""

import dataclasses
import sys

from steadyhand.arm.robot.settings import ROUGH, Conditions
from steadyhand.arm.training.evaluation import evaluate_arm, restore

CASES = {
    "Rough": ROUGH,
    "Rough, and wrong masses in gravity compensation": dataclasses.replace(
        ROUGH, gravity_error=True
    ),
    **{f"Bias of {size} N": Conditions(force_bias=size, tare=False) for size in (0.15, 0.2, 0.3)},
    "Bias of 20 N, tared from 100 noisy readings": Conditions(force_bias=20.0, force_noise=0.1),
}
COLUMNS = {
    "Success": "{success_rate:.0%}",
    "Under 1 N": "{share_under_1N:.3%}",
    "Peak, N": "{peak_force_N:.2f}",
    "Penetration, mm": "{penetration_mm:.2f}",
    "In contact": "{contact_share:.0%}",
    "At a torque limit": "{torque_limited_share:.0%}",
}


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main(run, episodes="100"):
    row("Conditions", *COLUMNS)
    row(*["---"] * (1 + len(COLUMNS)))
    for label, conditions in CASES.items():
        result = evaluate_arm(restore(run), conditions, int(episodes))
        row(label, *(form.format(**result) for form in COLUMNS.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
