"""The kinds of loop that the design must handle, and what it says when it cannot."""

import runpy
import tomllib
from pathlib import Path

import control
import numpy as np
import pytest
from attack import Attack, broken
from small_loops import first_order, ring

import steadyhand
from steadyhand.design.analysis.obstacles import impossibility

MASS = {"A": [[0, 1], ["-k", -0.2]], "B": [0, 1], "parameters": {"k": [3, 5]}}
MASS |= {"A_error": None, "B_error": None, "pi": None, "dt": 0.02}


def survives(certificate):
    plant, proof, claims = certificate.cases[0]
    return not broken(Attack(plant, certificate.law, proof, claims).findings(steps=50))


def test_a_mass_with_only_its_position_measured_gets_a_composite_variable():
    certificate = steadyhand.certify(first_order(**MASS, C=[1, 0]))
    assert certificate.law.linear.proportional[0, 1] > 0  # on the lagged position
    assert survives(certificate)
    assert control.dcgain(steadyhand.closed_loop(certificate)) == pytest.approx(1)


def test_channels_with_and_without_an_integrator():
    keys = {
        "A": [[-1, 0.5], [0.3, -2]],
        "B": np.eye(2),
        "A_error": None,
        "B_error": 0.1 * np.eye(2),
    }
    certificate = steadyhand.certify(first_order(**keys, pi=None, integrate=[True, False]))
    assert certificate.cases[0].claims.offset_free.tolist() == [True, False]
    assert survives(certificate)
    gain = control.dcgain(steadyhand.closed_loop(certificate))
    assert gain[0] == pytest.approx([1, 0], abs=1e-9) and abs(gain[1, 1] - 1) > 1e-3


def test_more_inputs_than_references_share_one_integrator():
    keys = {"B": [[1, 0.5]], "B_error": [[0.1, 0.1]], "u_min": -3, "u_max": 3}
    certificate = steadyhand.certify(first_order(**keys, pi={"kp": [2, 1], "ki": [3, 2]}))
    assert certificate.law.linear.bias.shape == (1, 2)
    assert survives(certificate)


def test_the_linearised_loop_is_the_textbook_one():
    certificate = steadyhand.certify(first_order(delay=0.05))
    z = control.tf([1, 0], [1], 0.05)
    expected = (3 + 5 * 0.05 / (z - 1)) * control.tf(1, [1, 1]).sample(0.05) / z
    at = np.exp(0.3j)
    assert steadyhand.closed_loop(certificate, broken_at_input=True)(at) == pytest.approx(
        expected(at)
    )
    assert steadyhand.closed_loop(certificate)(at) == pytest.approx(control.feedback(expected)(at))


def test_the_tube_holds_the_worst_simulated_case_and_is_not_much_wider():
    summary = steadyhand.certify(first_order()).summary()
    assert 1 <= summary["tube"]["measurement"][0] / summary["worst_simulated"][0] < 2.5


def test_a_large_plant_is_tuned_block_by_block():
    certificate = steadyhand.certify(ring(13, pi=None))
    assert certificate.summary()["blocks"] == 13
    assert abs(steadyhand.closed_loop(certificate).poles()).max() <= certificate.rate


def test_a_lead_quickens_the_steps_of_detuned_blocks_and_leaves_their_feedback():
    plant = runpy.run_path(Path(__file__).parents[2] / "examples/power_grid.py")["grid"](13)
    led, plain = (steadyhand.certify(plant.replace(structure=form)) for form in (None, "pid"))
    assert led.design["blocks"][0]["kp"] == plain.design["blocks"][0]["kp"]
    assert led.cases[0].claims.offset_free.all() and survives(led)
    quick, slow = (
        1 - control.step_response(steadyhand.closed_loop(one)[0, 0], 2.0).outputs
        for one in (led, plain)
    )
    assert abs(quick).sum() < 0.8 * abs(slow).sum() and quick.min() > -0.15


def test_a_cascade_passes_however_strong_its_couplings():
    one = np.eye(16)
    platoon = np.block([[0 * one, np.eye(16, k=-1) - one], [0 * one, -2 * one]])
    keys = {"A": platoon, "B": np.vstack([0 * one, 2 * one]), "A_error": None, "B_error": None}
    plant = first_order(**keys, tracked=range(16), pi={"kp": -one, "ki": -0.2 * one})
    certificate = steadyhand.certify(plant)
    tube = certificate.cases[0].claims.measurement_tube
    assert tube[15] > 100 * tube[0] and " on y15" in repr(certificate)


def test_a_densely_coupled_large_plant_is_refused_at_once():
    dense = {"A": -np.eye(65) + 0.01, "B": np.ones((65, 1)), "C": np.ones((1, 65))}
    with pytest.raises(steadyhand.InputError, match="coupled group of 65 states"):
        steadyhand.certify(first_order(**dense, A_error=None, B_error=None))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"A": np.diag([1, -1]), "B": [0, 1], "C": [1, 1]}, "cannot be moved by the inputs"),
        ({"A": np.diag([1, -1]), "B": [1, 1], "C": [0, 1]}, "cannot be seen"),
        ({"A": -np.eye(2), "B": [1, 1]}, "2 measurements cannot all follow"),
        ({"A": -np.eye(2), "B": np.ones((2, 2))}, "singular"),
    ],
)
def test_what_is_impossible_is_called_so(keys, words):
    with pytest.raises(steadyhand.Refusal, match=f"impossible: .*{words}"):
        steadyhand.certify(first_order(**keys, A_error=None, B_error=None, pi=None))


def test_a_refusal_names_the_responsible_factor_and_its_remedy_passes():
    keys = {"B": "gain", "B_error": None, "pi": {"kp": 10, "ki": 5}}
    with pytest.raises(steadyhand.Refusal) as refusal:
        steadyhand.certify(first_order(**keys, parameters={"gain": [0.5, 5]}))
    remedies = refusal.value.remedies
    assert "gain" in remedies and "A_error" not in remedies and "dt" in remedies
    half = 2.25 * float(remedies["gain"].split()[2].rstrip("%")) / 100
    assert steadyhand.certify(first_order(**keys, parameters={"gain": [2.75 - half, 2.75 + half]}))


def test_a_region_that_misses_references_is_refused_and_the_named_range_passes():
    keys = {"A": 1, "u_min": -5, "u_max": 5, "dt": 0.01, "pi": {"kp": 3, "ki": 1}, "load": 0.01}
    with pytest.raises(steadyhand.Refusal, match="covers none of the range") as refusal:
        steadyhand.certify(first_order(**keys, reference_min=3, reference_max=4))
    assert refusal.value.verdict == "partly proved"
    named = tomllib.loads(refusal.value.remedies["references"].replace(" and ", "\n"))
    assert "100% of the range" in repr(steadyhand.certify(first_order(**keys, **named)))


def test_a_fast_resonance_is_certified_and_a_conserved_quantity_is_not():
    exact = {"A_error": None, "B_error": None, "pi": {"kp": 0.5, "ki": 0.4}}
    filtered = [[-5, 5, 0], [0, 0, 2e6], [0, -2e6, -3e5]]
    assert steadyhand.certify(first_order(A=filtered, B=[0, 0, 2e6], C=[1, 0, 0], **exact)).rate < 1
    for fast in (1e6, 1e9, 1e12, 1e14):
        exchange = [[-1, 0, 0], [0, -fast, fast], [0, fast, -fast]]
        with pytest.raises(steadyhand.Refusal) as refusal:
            steadyhand.certify(first_order(A=exchange, B=[1, 0, 0], C=[1, 0, 1], **exact))
        assert refusal.value.verdict in ("impossible", "not proved")


def test_a_stiff_plant_with_an_integrator_is_not_called_impossible():
    keys = {"A": [[0, 1e-3], [0, -1e12]], "B": [0, 1e12], "C": [1, 0], "A_error": None}
    assert impossibility(first_order(**keys, B_error=None, pi=None)) is None
