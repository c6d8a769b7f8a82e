"""HIRO as a method of training the arm."""

from __future__ import annotations

import dataclasses

import jax
import numpy as np

from steadyhand.arm.control.levels import Levels
from steadyhand.arm.tasks.levels import coordinate_scales
from steadyhand.arm.tasks.rollout import Segment
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.arm.training import methods
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.planners import TD3Planner
from steadyhand.arm.training.trackers import TIP_CONFIG, Tracker, free_actor
from steadyhand.experiments.hiro.control import JOINTS
from steadyhand.experiments.hiro.relabelling import relabel

HORIZON, REACH = 10, 0.05  # of a subgoal: control periods, and rad
CONFIG = dataclasses.replace(TIP_CONFIG, buffer_size=200_000, critic_warmup=0, target_rate=0.02)
STEPS_PER_UPDATE = 10


def in_joint_space(levels: Levels, task: ArmTask, config: ArmConfig) -> Levels:
    """The planner also sees the joints, with no Fourier features of them."""
    arm = task.arm
    return levels._replace(
        centre=np.append(levels.centre, arm.gains.posture),
        scale=np.append(levels.scale, coordinate_scales(arm.model)[arm.positions]),
        frequencies=np.pad(levels.frequencies, ((0, len(arm.joints)), (0, 0))),
        reach=REACH,
        horizon=HORIZON,
        torque_scale=config.torque_share * np.array(arm.gains.torque_limit),
    )


def joint_tracker(levels: Levels, example: Segment, key: jax.Array, seed: int) -> Tracker:
    return Tracker(CONFIG, STEPS_PER_UPDATE, free_actor(CONFIG, example, key), 1.0, example, key)


HIRO = methods.Method(
    "HIRO", TD3Planner, JOINTS, joint_tracker, methods.UNCONSTRAINED, in_joint_space, relabel
)
METHODS = (*methods.METHODS, HIRO)
