"""A fit finds the plant, its uncertainty holds the truth, and a poor log is refused."""

import json
import tomllib

import control
import numpy as np
import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.cli.main import steadyhand as cli
from steadyhand.design.analysis.margins import at_shares
from steadyhand.design.design import design
from steadyhand.identification import search
from steadyhand.identification.leftover import Weight, covering
from steadyhand.identification.plant_file import _cascade
from steadyhand.identification.terms import Term, path_of
from steadyhand.plants.formulas import formula

STEPS = np.repeat([0, 1, 1, 1, -0.5, -0.5, -0.5, 0.5, 0.5, 0.5], 30)
ONE = {"time": "time", "inputs": "u0", "outputs": "y0"}


def noise(size, count=300, seed=0):
    return size * np.random.default_rng(seed).normal(size=count)


def closed_loop(numerator, denominator, kp, ki, reference):
    """The command and the measurement under a PI, with 2 samples of delay, noise and drift."""
    plant = control.c2d(control.tf(numerator, denominator), 1) * control.tf([1], [1, 0, 0], 1)
    pi, error = control.tf([kp, ki - kp], [1, -1], 1), noise(0.01, len(reference))
    load = noise(0.003, len(reference), 1).cumsum()

    def response(system, signal):
        return control.forced_response(control.ss(system), U=signal).outputs

    u = response(control.feedback(pi, plant), reference - error)
    y = response(control.feedback(pi * plant), reference - error) + error
    return u - response(control.feedback(pi * plant), load), y + response(
        control.feedback(plant, pi), load
    )


def assert_covered(plant, numerator, denominator, delay):
    """A plant of the ranges is within the unmodelled error of the truth, while that is below 1."""
    keys = {"dt": plant.dt, "delay": delay, "reference_min": -1, "reference_max": 1}
    truth = steadyhand.linear_plant(numerator=numerator, denominator=denominator, **keys)
    shares = np.random.default_rng(0).random((40, len(plant.factors) + 1))
    if given := plant.unmodelled:
        weight = Weight(given.frequency[0] * plant.dt, given.low[0], given.high[0])
    else:  # Q stands for it, and is the last factor
        q, corner = plant.model.parameters[-2:]
        weight, shares[:, -2] = Weight(corner.low / np.sqrt(q.high**2 - 1), 0, q.high), 0.5
    w = np.geomspace(0.05, min(weight.frequency, 1), 20)
    true = at_shares(truth, np.array([0.5])).response(w)[:, 0, 0]
    errors = [abs(true / at_shares(plant, x).response(w)[:, 0, 0] - 1) for x in shares]
    assert (errors / weight.size(w)).max(axis=1).min() < 1


TERMS = [
    Term(0, 2.3, (20.0, 20.0, 3.0), zeros=1),
    Term(0, 0.0, (9.0,), (0.4, 0.1), zeros=2),
    Term(0, 4.0, (5.0,), integrator=2, zeros=1),
    Term(0, 1.5, (40.0, 2.0), unstable=True),
]


@pytest.mark.parametrize("term", TERMS)
def test_a_term_is_simulated_and_written_as_its_transfer_function(term):
    gains = np.array([2.0, -6.0, 30.0])[: term.zeros + 1]
    system = control.tf(gains[::-1], np.poly(term.poles).real * term.lead)
    fine = control.step_response(system, np.arange(601) / 10).outputs
    steps = np.append(np.zeros(round(10 * term.delay)), fine)[:600:10]
    np.testing.assert_allclose(path_of(term).response(np.ones((1, 60))) @ gains, steps, atol=1e-7)
    named = {f"T{k + 1}": lag for k, lag in enumerate(term.lags)} | {"K": 2, "N1": -3, "N2": 15}
    named |= {"R": 2 / term.lags[0], "w": 0.4, "zeta": 0.1, "Q": -1.5, "wq": 0.7}
    for by_rate, with_error in ((False, False), (True, False), (False, term.integrator > 0)):
        a, b, c = (
            np.vectorize(lambda x: float(formula("", str(x), named)))(m)
            for m in _cascade(term, by_rate, with_error)
        )
        expected = system(0.3j) * (1 - with_error * 1.5 * 0.3j / (0.3j + 0.7))
        assert c @ np.linalg.solve(0.3j * np.eye(len(a)) - a, b) == pytest.approx(expected)


def test_a_weight_covers_any_error():
    rng, w = np.random.default_rng(0), np.geomspace(0.01, 2, 16)
    for _ in range(50):
        possible = rng.uniform(0, 1, 16) * w ** rng.uniform(0, 2) * 3
        certain = possible * (rng.random(16) < 0.2)
        size = covering(w, possible, certain).size(w)
        assert (size >= np.maximum(possible.clip(max=1), certain) - 1e-9).all()


@pytest.mark.parametrize(
    ("numerator", "denominator", "form"),
    [
        ([-12, 3], [60, 19, 1], "2 lags, a zero and"),
        ([0.5], [9, 0.9, 1], "a resonance and"),
        ([0.1], [6, 1, 0], "an integrator, a lag and"),
    ],
)
def test_each_form_is_found(numerator, denominator, form, simulate, save):
    y = simulate(numerator, denominator, 4, STEPS + noise(0.001, seed=1).cumsum())
    found = steadyhand.identify(save(STEPS, y + noise(0.005 * np.ptp(y))), **ONE)
    assert found.summary()["models"][0]["form"].startswith(form)
    assert_covered(found.plant, numerator, denominator, 4)


@pytest.mark.parametrize(
    ("denominator", "kp", "ki"), [([30, 1], 3, 0.15), ([30, -1], 4, 0.08)], ids=["lag", "unstable"]
)
def test_feedback_does_not_bias_the_fit(denominator, kp, ki, save):
    found = steadyhand.identify(save(*closed_loop([1], denominator, kp, ki, STEPS)), **ONE)
    (model,) = found.summary()["models"]
    assert model["unstable"] == (denominator[1] < 0) and model["lags"][0] == pytest.approx(30, 0.1)
    assert_covered(found.plant, [1], denominator, 2)


def test_the_gain_s_range_holds_its_change_with_the_input(simulate, save):
    u = np.repeat([0.5, 1, 0.7, 0, 0.3, 0.9, 0.1, 0.6], 40)
    y = simulate([1], [8, 1], 2, u + u**2 / 2 - 0.625) + noise(0.005, 320)
    (model,) = steadyhand.identify(save(u, y), **ONE).summary()["models"]
    assert model["gain"] == pytest.approx(1.5, 0.05) and model["gain_error"] > 0.3  # from 1 to 2


def test_an_integrator_is_certified_with_its_limits_if_it_rests_between_them(simulate, save):
    y = simulate([0.1], [1, 0], 2, STEPS) + noise(0.02)
    plant = steadyhand.identify(save(STEPS, y), **ONE).plant
    assert (plant.u_min, plant.u_max) == (-0.5, 1)
    assert design(steadyhand.Task(plant), grow=False, hurry=True).law.frame.command_max == 1
    filling = STEPS.clip(min=0)  # nothing ever lowers it
    found = steadyhand.identify(
        save(filling, simulate([0.1], [1, 0], 2, filling) + noise(0.02)), **ONE
    )
    assert found.plant.unmodelled and "NO LIMITS" in str(found) and "# u_min" in found.text


def test_an_actuator_s_limits_are_found_if_the_logged_command_passes_them(save):
    (u, y), total, error = np.zeros((2, 301)), 0.0, noise(0.005, 301)
    for k in range(2, 300):
        u[k] = 3 * (STEPS[k] - y[k] - error[k]) + total
        total += 0.2 * (STEPS[k] - y[k] - error[k]) + 0.1 * (u[k].clip(-0.5, 0.8) - u[k])
        y[k + 1] = y[k] + (2 * u[k - 2].clip(-0.5, 0.8) - y[k]) / 25
    found = steadyhand.identify(save(u[:-1], (y + error)[:-1]), **ONE)
    assert (found.plant.u_min[0], found.plant.u_max[0]) == pytest.approx((-0.5, 0.8), abs=0.06)
    assert found.summary()["models"][0]["gain"] == pytest.approx(2, 0.05)


def test_what_happened_in_a_pause_does_not_reach_the_model(simulate, save):
    log = save(STEPS, simulate([2], [15, 1], 3, STEPS) + noise(0.01))
    lines = log.read_text().splitlines()
    log.write_text("\n".join(lines[:110] + lines[150:]))  # a step is lost with them
    (model,) = steadyhand.identify(log, **ONE).summary()["models"]
    lag, *short = model["lags"]
    assert (model["gain"], lag, model["delay"] + sum(short)) == pytest.approx((2, 15, 3), 0.03)


def test_two_loops(simulate, save):
    u = np.column_stack([STEPS, np.roll(STEPS, 45) * (np.arange(300) > 45)])
    first = simulate([2], [12, 1], 1, u[:, 0]) + simulate([-1], [20, 1], 5, u[:, 1])
    y = np.column_stack([first, simulate([3], [8, 1], 3, u[:, 1])]) + noise(0.01, (300, 2))
    found = steadyhand.identify(save(u, y), time=1, inputs=[2, 3], outputs=[4, 5])
    keys = found.summary()["plant"]
    np.testing.assert_allclose(np.array(keys["numerator"])[..., 0], [[2, -1], [0, 3]], 0.02)
    np.testing.assert_allclose(keys["delay"], [[1, 5], [0, 3]], atol=0.5)


def test_a_long_log_is_thinned_and_gets_a_longer_period(simulate, save, monkeypatch):
    monkeypatch.setattr(search, "MOST_SAMPLES", 300)
    u = np.repeat(STEPS, 10)
    found = steadyhand.identify(save(u, simulate([2], [150, 1], 110, u) + noise(0.05, 3000)), **ONE)
    assert found.plant.dt == 5 and found.plant.noise == pytest.approx(0.05 * np.sqrt(3), 0.1)
    assert found.summary()["models"][0]["delay"] == pytest.approx(110, abs=3)


def test_the_command_writes_a_file_that_is_certified_as_resting_on_data(simulate, save, tmp_path):
    log = save(40 + 10 * STEPS, 300 + simulate([-20], [15, 1], 3, STEPS) + noise(0.1), period=0.25)
    name = 'a "b" \\ $x^$ # c'
    log.write_text(log.read_text().replace("y0", '"' + name.replace('"', '""') + '"'))
    words = ["identify", str(log), "--time=1", "--input=2", "--output=3", "--json"]
    result = CliRunner().invoke(cli, [*words, f"--out={tmp_path / 'oven.toml'}"])
    keys = tomllib.loads(text := (tmp_path / "oven.toml").read_text())
    assert json.loads(result.stdout)["plant"] == keys and keys["measurement_names"] == [name]
    assert (keys["dt"], keys["u_min"], keys["u_max"]) == (0.25, [35], [50])
    assert keys["y_point"][0] == pytest.approx(300 - 2 * (keys["u_point"][0] - 40), abs=0.1)
    assert 280 < keys["reference_min"][0] < 285 and 305 < keys["reference_max"][0] < 310
    for key, truth in (("K", -2), ("T1", 3.75)):
        assert keys["parameters"][key][0] < truth < keys["parameters"][key][1]
    assert (tmp_path / "oven.png").read_bytes().startswith(b"\x89PNG")
    assert "came from data (log.csv)" in str(steadyhand.certify(tmp_path / "oven.toml"))
    with pytest.raises(steadyhand.InputError, match="never overwritten"):
        steadyhand.identify(log, tmp_path / "oven.toml", **ONE)
    assert (tmp_path / "oven.toml").read_text() == text


def test_a_log_that_cannot_support_a_model_names_a_test(simulate, save):
    step = STEPS[:90]
    for cause, u, y in (
        ("never moves", 0 * step, noise(1, 90)),
        ("excitation", step, noise(1, 90)),
        ("excitation", STEPS, noise(1).cumsum()),
        ("excitation", *closed_loop([1], [30, 1], 3, 0.15, 0 * STEPS)),
        ("too short", step, simulate([2], [300, 1], 3, step) + noise(0.003, 90)),
    ):
        with pytest.raises(steadyhand.InputError, match=f"{cause}.* step test"):
            steadyhand.identify(save(u, y), **ONE)
    with pytest.raises(steadyhand.InputError, match=r"move together.* step test"):
        steadyhand.identify(save(np.outer(step, [1, 2]), step), time=1, inputs=[2, 3], outputs=4)
