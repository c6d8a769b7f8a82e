"""The tables in docs/arm.md: what each level brings; then a rough robot, and a biased sensor.

python benchmarks/arm_figures.py RUN [EPISODES] [levels|rough]
"""

import dataclasses
import sys

import numpy as np

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.control.tracking import NO_CORRECTION
from steadyhand.arm.proof.plant import axis_pi
from steadyhand.arm.robot.settings import EXACT, ROUGH, Conditions
from steadyhand.arm.tasks.episodes import Stream, run_episodes
from steadyhand.arm.training.evaluation import evaluate_arm, restore

CASES = {
    "Rough": ROUGH,
    "Rough, and wrong masses in gravity compensation": dataclasses.replace(
        ROUGH, gravity_error=True
    ),
    **{f"Bias of {size} N": Conditions(force_bias=size, tare=False) for size in (0.15, 0.2, 0.3)},
    "Bias of 20 N, tared from 100 noisy readings": Conditions(force_bias=20.0, force_noise=0.1),
}
# Until each time in seconds, a direction. Nothing is observed.
BLIND = {
    "peg-maze": [(7, (0, 1, 0)), (11.5, (1, 0, 0)), (17, (0, -1, 0)), (99, (-1, -0.3, 0))],
    "peg-push": [(3, (-1, 0, -0.5)), (7, (1, 0, -0.3)), (12, (0, -1, -1)), (99, (0, 1, -0.3))],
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


def levels_table(run, count):
    task, trained, _ = restore(run)
    frozen = trained._replace(law=axis_pi())
    ends, ways = map(np.array, zip(*BLIND[task.name], strict=True))

    def blind(rollout):
        return ways[np.searchsorted(ends, CONTROL_PERIOD * rollout.stage.steps, "right")] * 1.0

    row("Planner", "Low level", "Success", "Time, s", "Under 1 N", "Peak, N", "Success, rough")
    for *names, levels, plan in (
        ("Trained", "Learned", trained, {}),
        ("Trained", "The frozen PI", frozen, {}),
        ("Trained", "None", trained._replace(low_level=NO_CORRECTION), {}),
        ("Blind script", "The frozen PI", frozen, {"plan": blind}),
    ):
        episodes = task, levels, 0, Stream.EVALUATION, range(count)
        found, rough = (run_episodes(*episodes, each, watch=id, **plan) for each in (EXACT, ROUGH))
        contact = (COLUMNS[key].format(**found.tally.summary()) for key in ("Under 1 N", "Peak, N"))
        exact = f"{found.success.mean():.0%}", f"{found.seconds.mean():.1f}", *contact
        row(*names, *exact, f"{rough.success.mean():.0%}")


def main(run, episodes="100", table="rough"):
    if table == "levels":
        return levels_table(run, int(episodes))
    row("Conditions", *COLUMNS)
    row(*["---"] * (1 + len(COLUMNS)))
    for label, conditions in CASES.items():
        result = evaluate_arm(restore(run), conditions, int(episodes))
        row(label, *(form.format(**result) for form in COLUMNS.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
