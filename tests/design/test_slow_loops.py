"""Loops that need many thousands of periods to settle."""

import dataclasses

import numpy as np
import pytest
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.policy import freeze, initial_weights
from steadyhand.runs.training import for_training, policy_of
from steadyhand.simulation import horizon
from steadyhand.simulation.decimation import decimated, decimation_for
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scoring import Scorer
from steadyhand.simulation.simulator import Simulator, simulate
from steadyhand.simulation.task import Task

LAGS = {"A": np.eye(3, k=-1) - np.eye(3), "B": [1, 0, 0], "C": [0, 0, 1], "B_error": [0.2, 0, 0]}
LAGS |= {"A_error": None, "pi": None, "u_min": -3, "u_max": 3, "load": 0.1}


def test_a_short_period_is_tuned_as_well_as_a_long_one():
    def cost(dt):
        plant = first_order(**LAGS, dt=dt)
        start = design(Task(plant), grow=False)
        law, task = start.law, Task(plant, segment=round(15 / dt))
        episodes = task.episodes(Draws(0, 0, 0, 32))
        found = Scorer(task, law)(law, episodes, "set-points").cost.mean()
        return found, 1 / start.description["ki"][0][0]  # and a load's integrated error

    # The shorter period's margin goes to rejecting loads, so large steps saturate for longer.
    assert (np.divide(cost(0.001), cost(0.05)) < [1.15, 0.9]).all()


def test_a_fast_start_does_not_hide_a_slow_tail(monkeypatch):
    """Three quarters of the step take 50 periods, and the rest has a time constant of 2,000."""
    plant = first_order(dt=0.01, noise=0)
    law = pi_law(plant, [[3.0]], [[0.2]])
    task = horizon.timed(Task(plant), law)[0]
    assert task.segment == pytest.approx(2 * 2000 * np.log(0.25 / 0.05), rel=0.15)
    monkeypatch.setattr(horizon, "WINDOWS", horizon.WINDOWS[:1])
    with pytest.warns(UserWarning, match=r"not settled after 1,000 periods \(10 s\)"):
        horizon.timed(Task(plant), law)


def test_decimation_stops_short_of_the_loops_crossover():
    task = Task(first_order(dt=0.001), segment=50_000)
    slow, fast = (pi_law(task.plant, [[kp]], [[1.0]]) for kp in (3.0, 200.0))
    assert (decimation_for(task, slow, 50), decimation_for(task, fast, 50)) == (50, 2)


def test_weights_learned_under_decimation_do_the_same_on_the_real_loop():
    plant = first_order(dt=0.001, delay=0.01, u_min=-2, u_max=2)
    start = with_learned_part(design(Task(plant), grow=False), residual=True)
    quick, rng = for_training(start), np.random.default_rng(0)
    periods, weights = quick.task.decimation, initial_weights(policy_of(start), 0)
    layers = tuple((0.3 * rng.normal(size=w.shape), b) for w, b in weights.layers)

    def output(task, law):
        run = simulate(
            Simulator.of(task),
            law,
            task.episodes(Draws(0, 0, 0, 8)),
            task.segment // task.decimation,
        )
        return np.array(run.output)

    coarse, fine = (
        output(one.task, freeze(policy_of(one), weights._replace(layers=layers)))
        for one in (quick, start)
    )
    assert periods > 1 and abs(fine[::periods][: len(coarse)] - coarse).max() < 0.03
    assert abs(fine - output(start.task, start.law)).max() > 0.1


@pytest.mark.parametrize("kind", ["linear", "nonlinear"])
@pytest.mark.parametrize("discrete", [False, True])
def test_a_decimated_step_is_as_many_periods_with_the_command_held(kind, discrete):
    keys = {"dt": 0.1, "discrete": discrete, "load": 0, "reference_min": -1, "reference_max": 1}
    plant = (
        steadyhand.linear_plant(A=-0.8, B=1, **keys)
        if kind == "linear"
        else steadyhand.nonlinear_plant(lambda x, u, _: u - 0.8 * x, x_point=0, u_point=0, **keys)
    )
    task = dataclasses.replace(Task(plant, segment=10), decimation=5)
    simulator, episodes = Simulator.of(task), task.episodes(Draws(0, 0, 0, 1))
    after = simulator.advance(episodes, simulator.start(episodes), 0, np.ones((1, 1)))
    exact = (1 + 0.8**5) / 1.8 if discrete else (1 - np.exp(-0.4)) / 0.8
    assert after.state[0, 0] == pytest.approx(exact, rel=1e-4)


def test_a_predictor_does_the_same_under_decimation():
    plant = first_order(dt=0.01, delay=0.6, pi=None, noise=0)
    task, law = Task(plant, segment=600), design(Task(plant), grow=False).law

    def output(task, law):
        episodes = task.episodes(Draws(0, 0, 0, 8))
        return np.array(simulate(Simulator.of(task), law, episodes, 600 // task.decimation).output)

    assert law.linear.dynamics.shape[1] > 60
    assert abs(output(*decimated(task, law, 4)) - output(task, law)[::4]).mean() < 0.01
