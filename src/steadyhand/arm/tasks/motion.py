"""A short test that an arm follows its subgoals, before any time goes into proving or training."""

from __future__ import annotations

import copy
import dataclasses

import mujoco
import numpy as np

from steadyhand.arm.tasks.audit import Audit
from steadyhand.arm.tasks.levels import blank_levels
from steadyhand.arm.tasks.rollout import Rollout
from steadyhand.arm.tasks.tally import Tally
from steadyhand.arm.tasks.task import ArmTask
from steadyhand.errors import InputError

# In one subgoal's 0.5 s, an ideal tip covers 1 - exp(-0.5) = 39% of the way.
LEAST_PROGRESS = 0.1


def require_motion(task: ArmTask) -> None:
    """With contacts off, the PI must move the tip along each axis, at least one way."""
    model = copy.copy(task.arm.model)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    task = dataclasses.replace(task, arm=dataclasses.replace(task.arm, model=model))
    levels, ways = blank_levels(task), np.vstack([np.eye(3), -np.eye(3)])
    rollout = Rollout(task, levels, 6)
    audit, tally = Audit(rollout.stage), Tally.empty(6)
    for slot in range(6):
        rollout.restart(slot, np.random.default_rng(0))
    subgoals = rollout.batch.tip + levels.reach * ways
    segment = rollout.follow(ways, watch=audit)
    tally.add(segment.peaks)
    progress = 1 - np.linalg.norm(subgoals - rollout.batch.tip, axis=1) / levels.reach
    diverged = segment.score.diverged
    moved = (progress > LEAST_PROGRESS) & ~diverged & ~audit.tripped
    for axis in np.flatnonzero(~(moved[:3] | moved[3:])):
        singular, limited = (x[axis] > levels.horizon / 2 for x in (tally.singular, tally.limited))
        causes = {
            "the simulation diverges: check the masses, and add armature": diverged[axis],
            'it starts near a singularity: change the keyframe "home"': singular,
            "its torque limits are too low": limited,
            "a joint is at the end of its range, or too fast": audit.tripped[axis],
            "joint friction or a constraint holds it": True,
        }
        cause = next(words for words, holds in causes.items() if holds)
        raise InputError(f"the arm does not follow a subgoal along {'xyz'[axis]}, because {cause}")
