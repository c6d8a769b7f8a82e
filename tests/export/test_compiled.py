"""`load(compiled=True)` beside the NumPy runtime: the same commands, errors and memory."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from export.test_agreement import SHAPES, save_random_law
from export.test_arm import simulation
from small_loops import first_order

import steadyhand
from steadyhand import ContactRequirements, Subgoal, TipState
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.tasks.task import arm_task
from steadyhand.design.design import design
from steadyhand.exports import compiled
from steadyhand.exports.program import leaves
from steadyhand.runs import saved
from steadyhand.simulation.task import Task

PRETRAINED = Path(__file__).parents[2] / "pretrained"


class Both:
    """Makes each call on both runtimes, and returns its result or its fault's message."""

    def __init__(self, *arguments):
        self.plain, self.quick = (steadyhand.load(*arguments, compiled=c) for c in (False, True))

    def __call__(self, method, *arguments, **keywords):
        def call(controller):
            try:
                return getattr(controller, method)(*arguments, **keywords)
            except steadyhand.ControllerFault as fault:
                return str(fault)

        expected = call(self.plain)
        numbers = isinstance(expected, np.ndarray)
        assert call(self.quick) == (pytest.approx(expected, abs=1e-9) if numbers else expected)
        memory = dict(leaves(self.quick.memory, ""))
        for name, wanted in leaves(self.plain.memory, ""):
            found = memory[name]
            assert np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, 0, 1e-9), name
        for name in ("in_region", "status", "fault", "done", "blocked"):
            assert getattr(self.quick, name, None) == getattr(self.plain, name, None), name
        return expected


@pytest.mark.parametrize("shape", ["everything", "bare", "format 1"])
def test_a_loop_through_any_order_of_calls(shape, tmp_path):
    frame = save_random_law(tmp_path, **SHAPES[shape]).frame
    both, rng, faults, inside = Both(tmp_path), np.random.default_rng(0), set(), set()
    for k in range(400):
        y = frame.measurement_point + rng.normal(0, 0.5, len(frame.measurement_point))
        r, u = frame.measurement_point[1:] + k // 20 % 2, rng.normal(frame.command_point)
        calls = [
            *[("step", y, r)] * 12,
            ("step", list(y), r.astype(np.float32), u),
            ("step", y, r, None, u),
            ("observe", y, r, u),
            ("reset",),
            ("reset", u),
            ("take_over", u),
            ("take_over", np.nan * u),
            ("step", np.nan * y, r),
            ("step", y, r, np.inf * u),
            ("step", y, r + 1e200),
            ("step", y[1:], r),
        ]
        if isinstance(result := both(*calls[rng.integers(len(calls))]), str):
            faults.add(result[:19])
        inside.add(both.quick.in_region)
        assert (both.quick.state is None) == (both.plain.state is None)
    assert len(faults) == 5 and inside == ({True} if shape == "bare" else {True, False})


def test_measured_disturbances_may_be_given_or_left_out(tmp_path):
    plant = first_order(E=2, disturbance=0.5, measured=True, pi=None, structure="pi")
    found = design(Task(plant, 50), grow=False)
    saved.save(tmp_path, found, found.law)
    both = Both(tmp_path)
    commands = [both("step", 0.0, 0.0, disturbance=d) for d in (None, 0.3, None, np.nan)]
    assert commands[0] == 0 and commands[1] < 0 and "disturbance holds a NaN" in commands[3]


def test_results_and_copies_are_not_changed_by_later_steps(tmp_path):
    y = save_random_law(tmp_path, **SHAPES["everything"]).frame.measurement_point
    controller = steadyhand.load(tmp_path, compiled=True)
    kept = controller.step(y, y[1:] + 0.1), controller.state.linear
    values = copy.deepcopy(kept)
    twins = copy.deepcopy(controller), pickle.loads(pickle.dumps(controller))
    command = controller.step(y, y[1:] - 0.1)
    assert all((a == b).all() for a, b in zip(kept, values, strict=True))
    assert (command != kept[0]).all() and (controller.state.linear != kept[1]).any()
    assert all((twin.step(y, y[1:] - 0.1) == command).all() for twin in twins)


def through_faults_and_a_guard(both, batch, other, axes):
    results = []

    def drive(_, arm):
        if len(results) == 30:
            both("reset", results[-1] + 5)
        if len(results) in (40, 110):  # before the guard trips, and after
            assert "NaN" in both("step", arm._replace(force=np.nan * arm.force), other())
        pushed = arm._replace(force=arm.force + 500 * (len(results) == 105))
        results.append(both("step", pushed, other()))
        return results[-1]

    both("tare", np.full((2, axes), 0.1))
    while len(results) < 120:
        batch.step_with(drive)
    assert both.quick.fault and both.quick.status == 2
    both("reset")
    assert not both.quick.fault


def test_a_three_axis_arm():
    batch = simulation(task := arm_task("peg-push"))
    both = Both(PRETRAINED / "peg-push", 0.001)
    through_faults_and_a_guard(both, batch, lambda: batch.qpos[0, task.objects], 3)


def test_a_six_axis_arm():
    arm = arm_task("peg-insert").arm
    batch, both = ArmBatch(arm, 1, moments=True), Both(PRETRAINED / "peg-insert", 0.002)
    batch.reset(0, arm.home, np.random.default_rng(0))
    home = batch.read(0)
    goal = Subgoal(home.tip_position - [0, 0, 0.03], home.tip_rotation.copy())
    assert "no rotation" in both("step", home, goal._replace(rotation=2 * np.eye(3)))
    through_faults_and_a_guard(both, batch, lambda: goal, 6)


def test_an_arm_that_takes_velocities_keeps_its_memory_on_a_fault(tmp_path):
    timing = {"dt": 0.008, "force_delay": 0.0, "command_delay": 0.008, "velocity_lag": 0.02}
    asked = ContactRequirements(stiffness=5000, speed=0.02, force=20, **timing)
    steadyhand.design_arm("wipe", tmp_path, asked)
    both, goal = Both(tmp_path), Subgoal([0, 0, -1], np.eye(3))
    state = TipState(np.zeros(3), np.eye(3), np.zeros(6))
    assert [both("step", state, goal) for _ in range(5)][-1][2] < 0
    assert "NaN" in both("step", state._replace(force=np.full(6, np.nan)), goal)


def test_no_compiler_or_too_deep_a_stack_is_an_error(tmp_path, monkeypatch):
    save_random_law(tmp_path, **SHAPES["few integrators"])
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(steadyhand.InputError, match="compiled=True needs a C compiler"):
        steadyhand.load(tmp_path, compiled=True)
    monkeypatch.setattr(compiled, "MOST_STACK", 8)
    with pytest.raises(steadyhand.InputError, match="bytes of stack"):
        steadyhand.load(tmp_path, compiled=True)
