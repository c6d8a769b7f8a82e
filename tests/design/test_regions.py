"""A region costs the tuning nothing where it can, and says so where it cannot."""

import jax.numpy as jnp
import numpy as np
import pytest
from small_loops import changed, pi_law

import steadyhand
from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import SlopeBox
from steadyhand.controller import law as control
from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.analysis.margins import at_shares
from steadyhand.design.analysis.prove import prove
from steadyhand.design.design import design
from steadyhand.design.designer import Designer
from steadyhand.design.learned_part import with_learned_part
from steadyhand.design.synthesis import provable
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.leads import Leads, best_leads
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.smoothing import linear_runs, smoothed
from steadyhand.runs import saved
from steadyhand.simulation.task import Task

KEYS = {"dt": 0.1, "reference_min": 0, "reference_max": 1}


def said(plant):
    return repr(steadyhand.certify(plant))


def test_an_integrator_keeps_its_best_tuning_through_its_limits(tmp_path):
    keys = KEYS | {"A": 0, "B": 1, "load": 0.1, "structure": "pi", "ripple": np.inf}
    free = design(Task(steadyhand.linear_plant(**keys)), grow=False)
    plant = steadyhand.linear_plant(**keys, u_min=-0.5, u_max=0.8)
    found = with_learned_part(design(Task(plant), grow=False), residual=True)
    assert all(found.description[gain] == free.description[gain] for gain in ("kp", "ki"))
    assert found.law.residual.cap > 0.5 and "saturation" in found.task.kinds
    saved.save(tmp_path, found, found.law)
    words = repr(steadyhand.check(tmp_path))
    assert "converges, through any limit" in words and "any two runs" not in words
    assert "saturation" in saved.restore(tmp_path).task.kinds
    running = steadyhand.load(tmp_path)
    assert [running.step([0.0], [r]) is None or running.in_region for r in (1, -0.1)] == [1, 0]


def test_a_heater_may_start_cold_on_the_face_of_its_box():
    heater = steadyhand.nonlinear_plant(
        lambda x, u, _: (3 * u - x**1.35) / 10, x_point=[1], u_point=[1 / 3], state_min=0,
        state_max=2, u_min=0, u_max=1, dt=0.05, reference_min=0.8, reference_max=1.2,
        pi={"kp": 10, "ki": 10},
    )  # fmt: skip
    summary = steadyhand.certify(heater).summary()
    assert summary["region"]["start_min"] == [0] and summary["keeps_state_box"]
    assert any("state_max are never crossed" in text for text in summary["proved"])


@pytest.mark.parametrize(("box", "kept"), [(9, True), (1.01, False)])
def test_a_box_never_loses_a_global_proof(box, kept):
    keys = KEYS | {"x_point": [0], "u_point": [0], "state_min": -box, "state_max": box}
    plant = steadyhand.nonlinear_plant(
        lambda x, u, _: 0.5 * abs(x) + u, **keys, pi={"kp": 5, "ki": 5}
    )
    summary = steadyhand.certify(plant).summary()
    assert summary["scope"] == "global" and summary["keeps_state_box"] == kept
    assert any("keeps to state_min" in text for text in summary["not_proved"]) != kept
    assert any("outside state_min" in text for text in summary["assumed"]) != kept


def test_a_limit_on_an_output_is_proved_or_refused_with_one_that_passes():
    keys = KEYS | {"A": -1, "B": 1, "pi": {"kp": 1, "ki": 6}}
    with pytest.raises(steadyhand.Refusal, match="inside y_min and y_max") as refusal:
        steadyhand.certify(steadyhand.linear_plant(**keys, y_max=1.1))
    passes = float(refusal.value.remedies["output limits"].split("[")[-1].strip("]"))
    assert "never crossed" in said(steadyhand.linear_plant(**keys, y_max=passes))


def test_a_filter_on_the_references_is_two_lags_and_nothing_else():
    plant = steadyhand.linear_plant(**KEYS, A=-1, B=1, u_min=-1, u_max=1, pi={"kp": 2, "ki": 3})
    law, rng = pi_law(plant, [[2]], [[3]]), np.random.default_rng(0)
    laws, first = (law, smoothed(law, 0.2)), np.array([0.3])
    states, lags = [control.start(np, one, first, first) for one in laws], [first, first]
    for y, r in rng.normal(size=(50, 2, 1)):
        lags[0] = lags[0] + 0.2 * (r - lags[0])
        lags[1] = lags[1] + 0.2 * (lags[0] - lags[1])
        states[0], plain = control.step(np, laws[0], states[0], y, lags[1])
        states[1], filtered = control.step(np, laws[1], states[1], y, r)
        assert filtered == pytest.approx(plain)
    proof = prove(plant, laws[1], SlopeBox.around_pi(1, 0.01))
    assert verify(plant, laws[1], proof).offset_free.all()


def test_leads_are_their_formula_and_keep_the_integrator():
    plant = steadyhand.linear_plant(**KEYS, A=-1, B=1, u_min=-1, u_max=1, pi={"kp": 2, "ki": 3})
    law, rng = pi_law(plant, [[2]], [[3]]), np.random.default_rng(0)
    rates, gains, first = np.array([1, 0.3]), np.array([2, -0.5]), np.array([0.3])
    laws, lags = (law, Leads(rates, gains[:, None]).on(law)), np.full(2, 0.3)
    states = [control.start(np, one, first, first) for one in laws]
    for y, r in rng.normal(size=(50, 2, 1)) / 5:
        states[0], plain = control.step(np, laws[0], states[0], y, r + gains @ (r - lags))
        states[1], led = control.step(np, laws[1], states[1], y, r)
        lags = lags + rates * (r - lags)
        assert led == pytest.approx(plain)
    proof = prove(plant, laws[1], SlopeBox.around_pi(1, 0.01))
    assert verify(plant, laws[1], proof).offset_free.all()


def test_a_core_that_saturates_follows_a_ramp_with_its_leads():
    plant = steadyhand.linear_plant(**KEYS, A=0, B=1, delay=0.2, load=0.1, u_min=-1, u_max=1)
    found = design(Task(plant), grow=False)
    ramp = [(np.array([[0.002 * k]]), 0.0) for k in range(200)]
    *_, (y, _) = linear_runs(plant, [at_shares(plant, np.array([0.5]))], found.law, ramp)
    lag = (np.array(found.description["kp"]) - found.description["kr"]) / found.description["ki"]
    assert abs(ramp[-1][0] - y) < 0.25 * 0.02 * lag  # at 0.02 a second


def test_a_penalty_on_overshoot_lowers_that_of_the_leads():
    keys = KEYS | {"A": -1, "B": 1, "delay": 0.2, "u_min": -9, "u_max": 9}
    search = Search(pi := steadyhand.linear_plant(**keys, structure="pi"), choose_partition(pi))
    search.run()
    trial, step = search.found[0].trial, [(np.array([[0.01]]), 0.0)] * 100
    law = Recipe().law(trial)

    def overshoot(penalty):
        plant = steadyhand.linear_plant(**keys, cost={"overshoot": penalty})
        led = best_leads(plant, trial, law).on(law)
        return max(y for y, _ in linear_runs(plant, trial.problem.plants[:1], led, step)) / 0.01 - 1

    assert overshoot(1.0) < 0.7 * overshoot(0.0)


def test_leads_take_up_the_lag_of_a_filter_and_keep_to_the_limits():
    keys = KEYS | {"A": [[0, 1], [0, -1]], "B": [0, 1], "C": np.eye(2), "tracked": [0]}
    plant = steadyhand.linear_plant(**keys, y_max=[np.inf, 1])  # of the speed
    designer = Designer(Task(plant), choose_partition(plant), grow=False, hurry=False)
    plain, model = designer._kept, [at_shares(plant, np.array([0.5]))]
    found = designer.finished(plain)

    def outputs(law, references):
        signals = [(np.array([[r]]), 0.0) for r in references]
        return np.ravel([y for y, _ in linear_runs(plant, model, law, signals)])

    ramp = 0.002 * np.arange(200)
    before, after = (abs(ramp - outputs(one.law, ramp))[-1] for one in (plain, found))
    assert plain.rate and after < 0.8 * before  # about 0.7, by the rounding of the tuning
    steps = np.random.default_rng(0).integers(2, size=60).repeat(8)
    assert 0.5 < np.diff(outputs(found.law, steps)).max() / plant.dt < 1


def test_a_valve_is_derated_where_its_gain_would_cost_the_tuning(tmp_path, monkeypatch):
    monkeypatch.setattr(provable, "GENERATIONS", 1)

    def rates(x, u, _):
        return jnp.array([u[0] - x[0], jnp.exp(x[0]) - x[1]])

    plant = steadyhand.nonlinear_plant(
        rates, measure=lambda x, _: x[1:], x_point=[0, 1], u_point=[0], u_min=-3, u_max=3,
        dt=0.2, load=0.05, reference_min=0.6, reference_max=1.5, structure="pi",
    )  # fmt: skip
    designer = Designer(Task(plant), choose_partition(plant), grow=False, hurry=False)
    law = Recipe().law(designer._best.trial)
    best = min(filter(None, designer._saturated(plant.state_box, law)), key=lambda one: one.merit)
    found = with_learned_part(designer.finished(best), residual=True)
    frame = found.law.frame
    assert frame.command_min < np.log(0.6) - 0.05 and np.log(1.5) + 0.05 < frame.command_max < 1
    saved.save(tmp_path, found, found.law)
    certificate = steadyhand.check(tmp_path)
    assert "tighter than u_min and u_max: -0.66" in repr(certificate)
    assert certificate.cases[0].plant.u_max == 3
    with pytest.raises(steadyhand.NotCertified):
        verify(plant, changed(found.law, "frame.command_max", plant.u_max), found.proof)
