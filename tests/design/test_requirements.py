"""The robustness that a user states is met or refused, and the margins shown are the true ones."""

import dataclasses
from types import SimpleNamespace

import control
import numpy as np
import pytest

import steadyhand
from steadyhand.design.funnels.schedule import one_block
from steadyhand.design.refusal import Refusal
from steadyhand.design.synthesis import search

GAINS = (0.85, 1.0, 1.15)
LAGS = control.tf(1, [1, 3, 3, 1])
DT = 0.05
ANGLES = np.geomspace(1e-4, np.pi, 20_000)


def lags(**keys):
    keys = {"gain_error": 0.15, "dt": DT, "reference_min": -1, "reference_max": 1} | keys
    return steadyhand.from_control(LAGS, **keys)


def feedback(certificate, z):
    """From the measurement to minus the command, by the law's own matrices."""
    linear = certificate.law.linear
    n, out = len(linear.bias), linear.proportional + linear.integral
    a, b = np.eye(n) + linear.dynamics[:, :n], linear.dynamics[:, n : n + 1]
    return -control.ss(a, b, out[:, :n], out[:, n : n + 1], DT)(z)


def peak_and_ripple(certificate, noise):
    z = np.exp(1j * ANGLES)
    k, p = feedback(certificate, z), control.c2d(control.ss(LAGS), DT)(z)
    sensitivity = np.array([1 / (1 + gain * p * k) for gain in GAINS])
    power = np.trapezoid(abs(k * sensitivity) ** 2, ANGLES) / np.pi
    return abs(sensitivity).max(), noise * np.sqrt(power.max() / 3)


@pytest.mark.parametrize("peak, ripple", [(1.3, 0.05), (1.7, 0.004)])
def test_a_stated_peak_and_ripple_are_met_and_used(peak, ripple):
    certificate = steadyhand.certify(lags(max_sensitivity=peak, ripple=ripple, noise=0.001))
    found = peak_and_ripple(certificate, 0.001)
    assert 0.95 * peak < found[0] <= peak
    assert 0.8 * ripple < found[1] <= ripple
    assert certificate.design["margins"]["peak_sensitivity"] == pytest.approx(found[0], rel=0.02)


def test_a_peak_that_no_controller_reaches_is_refused():
    """A pole at 1 per s, behind 0.5 s of delay."""
    keys = {"A": 1, "B": 1, "dt": DT, "delay": 0.5, "reference_min": -1, "reference_max": 1}
    with pytest.raises(Refusal, match=r"not met: max_sensitivity is 1\.1.*unstable pole"):
        steadyhand.certify(steadyhand.linear_plant(**keys, max_sensitivity=1.1))
    default = steadyhand.certify(steadyhand.linear_plant(**keys))
    assert default.design["margins"]["peak_sensitivity"] > 1.1


def test_each_richer_structure_rejects_a_load_better():
    """A load's integrated error is 1 / ki."""
    designs = [steadyhand.certify(lags(structure=form)).design for form in ("pi", "pid", None)]
    assert [design["structure"] for design in designs[:2]] == ["PI", "PID"]
    pi, pid, free = (design["ki"][0][0] for design in designs)
    assert 2 * pi < pid < free / 1.1


def test_a_given_pid_has_the_margins_that_python_control_finds():
    gains = {"kp": 2.0, "ki": 0.8, "kd": 1.2, "filter_time": 0.1}
    certificate = steadyhand.certify(lags(pid=gains, gain_error=0))
    z = control.tf([1, 0], 1, DT)
    derivative = (z - 1) / ((gains["filter_time"] + DT) * z - gains["filter_time"])
    pid = gains["kp"] + gains["ki"] * DT / (z - 1) + gains["kd"] * derivative
    at = np.exp(1j * ANGLES)
    assert feedback(certificate, at[::500]) == pytest.approx(pid(at[::500]), rel=1e-6)
    loop = control.frd(pid(at) * control.c2d(control.ss(LAGS), DT)(at), ANGLES / DT)
    gain, phase, distance, _, crossover, _ = control.stability_margins(loop)
    margins = certificate.design["margins"]
    assert margins["gain_margin"] == pytest.approx(gain, rel=0.005)
    assert margins["phase_margin"] == pytest.approx(phase, rel=0.005)
    assert margins["delay_margin"] == pytest.approx(np.radians(phase) / crossover, rel=0.005)
    assert margins["peak_sensitivity"] == pytest.approx(1 / distance, rel=0.005)


def test_a_dead_time_has_the_gain_margin_of_its_formula():
    """With ki / (z - 1) and N periods of delay, the edge is at ki = 2 sin(pi / (4 N + 2))."""
    keys = {"numerator": [1], "denominator": [1], "delay": 30, "dt": 1, "pi": {"kp": 0, "ki": 0.01}}
    plant = steadyhand.linear_plant(**keys, reference_min=-1, reference_max=1)
    margin = steadyhand.certify(plant).design["margins"]["gain_margin"]
    assert margin == pytest.approx(2 * np.sin(np.pi / 122) / 0.01, rel=0.002)


def test_a_given_system_is_judged_as_it_is():
    lead = control.tf([2, 2.4, 0.8], [0.1, 1, 0])
    certificate = steadyhand.certify(lags(controller=lead))
    z = np.exp(1j * ANGLES[::500])
    assert feedback(certificate, z) == pytest.approx(control.c2d(lead, DT, "tustin")(z), rel=1e-6)
    with pytest.raises(Refusal, match="unstable"):
        steadyhand.certify(lags(controller=40 * lead))
    with pytest.raises(Refusal, match=r"not met.*your controller has"):
        steadyhand.certify(lags(controller=lead, max_sensitivity=1.1))


def test_a_long_dead_time_gets_a_predictor_and_no_slow_mode():
    keys = {"numerator": [-1], "denominator": [1], "delay": 18, "dt": 1}
    plant = steadyhand.linear_plant(**keys, reference_min=-1, reference_max=1)
    certificate = steadyhand.certify(plant)
    assert "predictor" in certificate.design["structure"]
    assert certificate.cases[0].claims.rate < 0.999


def test_the_exported_loop_gain_keeps_a_fraction_of_a_period():
    """Far below the Nyquist frequency, a delay only turns the phase."""
    whole, later = (
        steadyhand.closed_loop(
            steadyhand.certify(lags(pi={"kp": 1, "ki": 0.3}, delay=delay)), broken_at_input=True
        )(np.exp(1j * DT))
        for delay in (0.1, 0.12)
    )
    assert later / whole == pytest.approx(np.exp(-0.02j), abs=1e-4)


def test_a_filter_that_dies_out_within_a_period_does_not_upset_the_metric():
    rates = [[-5, 5, 0], [0, 0, 2e6], [0, -2e6, -6e5]]
    keys = {"A": rates, "B": [0, 0, 2e6], "C": [1, 0, 0], "dt": 0.002, "pi": {"kp": 1, "ki": 5}}
    plant = steadyhand.linear_plant(**keys, reference_min=-1, reference_max=1)
    assert steadyhand.certify(plant).cases[0].claims.rate < 0.999


def test_a_step_that_only_a_coarse_grid_finds_stable_is_taken_again(monkeypatch):
    def misled_once(start, *rest):
        monkeypatch.undo()
        wild = dataclasses.replace(start.structure, ki=1e3 * start.structure.ki)
        faster = tuple(3 * end for end in start.trial.problem.band)
        return search.Tuned(wild, SimpleNamespace(merit=start.merit - 1, bandwidth=faster))

    plant = lags(structure="pi")
    usual, misled = (search.Search(plant, one_block(plant)) for _ in range(2))
    usual.run()
    monkeypatch.setattr(search, "optimise", misled_once)
    misled._widened = lambda starts: None  # the other way to a stable tuning
    misled.run()
    assert misled.found[0].merit == pytest.approx(usual.found[0].merit, abs=0.02)
