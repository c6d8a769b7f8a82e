"""Pilot runs of HIRO on peg-maze and PPO/Control on peg-push, on a seed that no experiment uses.

python benchmarks/tune_arm_baselines.py

Each line is one setting, and how far it got. A run stops at 90% held-out success.
"""

import dataclasses
from unittest import mock

from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training import planners
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.job import ArmJob
from steadyhand.arm.training.methods import method_named
from steadyhand.experiments.hiro import method as hiro
from steadyhand.runs.compilation import remember_compilations

SEED = 100
# Each is the share of the torque limits, and the subgoal's reach in radians.
HIRO = (0.03, 0.05), (0.01, 0.05), (0.005, 0.05), (0.0025, 0.05), (0.01, 0.025), (0.01, 0.1)
PPO = (1.0, 0.01), (3.0, 0.01), (10.0, 0.01), (3.0, 0.0)  # the bonuses for novelty and entropy


def pilot(label, config):
    job = ArmJob(arm_task(config.task), config, method_named(config.algorithm, hiro.METHODS))
    state, _, row = job.advance(job.start()[0], 0)
    while row["steps"] < config.budget and row["success_rate"] < 0.9:
        state, _, row = job.advance(state, 0)
    shown = "steps", "success_rate", "successes", "cells_visited", "share_under_1N"
    print(config.algorithm, label, {key: round(row[key], 3) for key in shown}, flush=True)


if __name__ == "__main__":
    remember_compilations()
    for share, reach in HIRO:
        with mock.patch.object(hiro, "REACH", reach):
            pilot((share, reach), ArmConfig("peg-maze", SEED, "HIRO", 300_000, torque_share=share))
    for novelty, entropy in PPO:
        settings = dataclasses.replace(planners.PPO_CONFIG, entropy_bonus=entropy)
        with mock.patch.multiple(planners, PPO_BONUS=novelty, PPO_CONFIG=settings):
            pilot((novelty, entropy), ArmConfig("peg-push", SEED, "PPO/Control", 600_000))
