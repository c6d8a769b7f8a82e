"""The running controller: resets, take-overs, wind-up, the budget, and faults."""

import numpy as np
import pytest
from small_loops import designed, first_order, random_law

import steadyhand
from steadyhand.controller import law as control
from steadyhand.design.design import design
from steadyhand.runs import saved
from steadyhand.simulation.task import Task


def running(folder, name="limited", **options):
    start = designed(name)
    saved.save(folder, start, random_law(start))
    return steadyhand.load(folder, **options)


def track(controller, references, x=0.0, pole=-1.0):
    """The plant x' = pole x + u under the controller: its outputs and the commands."""
    outputs, commands = [], []
    for reference in references:
        commands.append(controller.step([x], [reference])[0])
        x += controller.dt * (pole * x + commands[-1])
        outputs.append(x)
    return np.array(outputs), np.array(commands)


def test_a_given_pi_runs_as_written(tmp_path):
    found = design(Task(first_order()), grow=False)
    saved.save(tmp_path, found, found.law)
    controller, integral = steadyhand.load(tmp_path), 0.25
    controller.reset(command=[0.25])
    for y, r in np.random.default_rng(0).normal(size=(20, 2)):
        assert controller.step([y], [r])[0] == pytest.approx(3 * (r - y) + integral)
        integral += 5 * 0.05 * (r - y)


def test_after_reset_the_integral_term_is_the_given_command(tmp_path):
    controller = running(tmp_path)
    track(controller, [1.0] * 10)
    controller.reset(command=[0.7])
    assert controller.step([0.4], [0.4]) == pytest.approx([0.7])


def test_taking_over_causes_no_bump_and_grants_no_budget(tmp_path):
    controller = running(tmp_path)
    controller.take_over([1.2])
    assert controller.step([0.3], [0.35]) == pytest.approx([1.2], abs=1e-12)
    assert controller.step([0.3], [0.35]) == pytest.approx([1.2], abs=0.05)
    assert controller.state.budget.level == 0


def test_limits_and_rate_limits_hold(tmp_path):
    commands = track(running(tmp_path), np.repeat([50, -50, 50], 40))[1]
    assert 1.99 < abs(commands).max() <= 2
    assert 0.7 < abs(np.diff(commands)).max() <= 20 * 0.05


def test_recovery_does_not_depend_on_the_time_spent_at_a_limit(tmp_path):
    def recovery(seconds):
        controller = running(tmp_path, residual=False)
        controller.reset(command=[2.0])
        outputs = track(controller, [4.0] * (20 * seconds) + [0.5] * 200, x=2.0)[0]
        return abs(outputs[-200:] - 0.5).sum()

    assert recovery(1) == pytest.approx(recovery(60), rel=0.1)


def test_a_command_that_was_overridden_does_not_wind_up(tmp_path):
    controller = running(tmp_path, residual=False)
    for _ in range(2000):
        command = controller.step([0.0], [0.01], applied=[0.5])
    assert command == pytest.approx([0.5], abs=0.1)


def test_taking_over_causes_no_bump_on_any_piece_of_the_core():
    rng, law = np.random.default_rng(0), designed("limited").law
    core = control.Core(*rng.uniform(0.5, 2, (2, 3, 3, 1)), rng.normal(0, 0.3, (3, 3, 1)))
    law, (y, r, command) = law._replace(core=core), rng.uniform(-1, 1, (3, 200, 1))
    state = control.take_over(np, law, y, r, command)
    np.testing.assert_allclose(control.step(np, law, state, y, r)[1], command, atol=1e-12)


@pytest.mark.parametrize("bad", [[np.nan], [np.inf], [1.0, 2.0], [], "high", [1e308]])
def test_a_bad_signal_is_a_fault_and_changes_nothing(tmp_path, bad):
    controller, twin = running(tmp_path), running(tmp_path)
    for each in (controller, twin):
        track(each, [0.5] * 3)
    for arguments in ((bad, [0.5]), ([-1e308], bad)):
        with pytest.raises(steadyhand.ControllerFault):
            controller.step(*arguments)
    assert np.array_equal(track(controller, [0.5] * 5), track(twin, [0.5] * 5))


def test_leaving_a_region_is_flagged(tmp_path):
    controller = running(tmp_path, "unstable")
    for reference in np.repeat([1.0, -1.0], 2):
        track(controller, [reference] * 50, pole=1.0)
        assert controller.in_region
    controller.step([0.0], [3.0])
    assert not controller.in_region
    controller.step([100.0], [0.0])
    assert not controller.in_region


def test_another_period_is_refused(tmp_path):
    assert running(tmp_path, dt=0.05).dt == 0.05
    with pytest.raises(steadyhand.InputError, match=r"period of 0.05 s"):
        running(tmp_path, dt=0.1)
