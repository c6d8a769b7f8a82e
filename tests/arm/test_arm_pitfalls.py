"""Faults that users of similar tools report, on the arm."""

import jax
import numpy as np
import pytest

import steadyhand
from steadyhand.arm.tasks.task import arm_task
from steadyhand.arm.training import job as jobs
from steadyhand.arm.training.config import ArmConfig
from steadyhand.arm.training.methods import method_named


def test_training_does_not_depend_on_how_often_it_is_validated(short_push, monkeypatch):
    monkeypatch.setattr("steadyhand.arm.training.validation.FIRST_EPISODES", 2)
    task = arm_task(short_push)

    def trained(every):
        config = ArmConfig("", 0, "TD3/Control", 800, stop_early=False, validate_every=every)
        job = jobs.ArmJob(task, config, method_named(config.algorithm))
        state = job.start()[0]
        while job.steps < 800:
            state = job.advance(state, 0)[0]
        planner, _, simulations, progress = state
        return [np.array(leaf) for leaf in jax.tree.leaves((planner, simulations, progress.visits))]

    np.testing.assert_equal(trained(200), trained(800))


@pytest.mark.parametrize("readings", [1.0, [], [0.0, 0.0, 1.0], [[0, 0, np.nan]], None])
def test_bad_readings_are_a_fault_and_leave_the_tare(readings, pretrained):
    controller = steadyhand.load(pretrained / "peg-maze")
    controller.tare([[1.0, 2.0, 3.0]])
    with pytest.raises(steadyhand.ControllerFault):
        controller.tare(readings)
    assert controller.memory.force_offset.tolist() == [1, 2, 3]
