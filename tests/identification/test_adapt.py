"""A log places the machine in the certified range, or outside it."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.cli.main import steadyhand as cli
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.identification.findings import examined
from steadyhand.identification.log import read_log
from steadyhand.identification.narrowing import narrowed
from steadyhand.runs import saved
from steadyhand.runs.comparing import same
from steadyhand.simulation.episodes import Draws

STEPS = np.repeat([0, 1, -0.5, 0.5, -1, 0.3], 50)
NOISE = 0.005 * np.random.default_rng(0).normal(size=len(STEPS))
KEYS = {"dt": 1, "delay": 2, "reference_min": -1, "reference_max": 1}
LAG = {"numerator": ["K"], "denominator": [8, 1], "parameters": {"K": (0.5, 2)}}


@pytest.fixture(scope="module")
def examine(simulate, save):
    def found(keys, numerator, denominator=(8, 1), delay=2, narrow=False, u=STEPS):
        plant = steadyhand.linear_plant(**KEYS | keys)
        path = save(u, simulate(numerator, denominator, delay, u) + NOISE)
        log = read_log(path, None, ["u0"], ["y0"])
        location, findings, warnings = examined(steadyhand.Task(plant, response=8.0), log, narrow)
        narrow = narrowed(plant, location.likely(plant), location.leftover(), 1.0, "log.csv")
        return findings, warnings, narrow, location.draws(plant)

    return found


def test_each_unknown_is_found_and_its_range_narrowed(examine):
    keys = {"denominator": ["T", 1], "parameters": {"K": (0.5, 2), "T": (4, 16)}}
    keys |= {"delay": None, "delay_min": 1, "delay_max": 6, "pi": {"kp": 0.3, "ki": 0.03}}
    findings, warnings, plant, _ = examine(LAG | keys, [0.7], [11, 1], 4)
    assert [f.value for f in findings] == pytest.approx([0.7, 11, 4], 0.02) and not warnings
    (gain, lag), delay = plant.factors, (plant.delay_min[0], plant.delay_max[0])
    assert 0.65 < gain.low < 0.7 < gain.high < 0.75 and 10 < lag.low < 11 < lag.high < 12
    assert 3.5 < delay[0] < 4 < delay[1] < 4.5
    assert (plant.fitted_to, plant.controller, plant.unmodelled) == ("log.csv", None, None)


def test_training_keeps_to_a_product_that_the_log_shows(examine):
    keys = {"A": -1 / 8, "B": 1 / 8, "C": 1, "B_error": 0.05, "C_error": 0.4}
    _, _, plant, draws = examine(keys, [1.2])
    assert np.median(abs((1 + 8 * draws[:, 0]) * (1 + draws[:, 1]) - 1.2)) < 0.08
    assert plant.model.error[0, 1] > 0.02  # neither factor is known alone


def test_a_discrete_model_is_located(examine):
    a = np.exp(-1 / 8)
    keys = {"A": a, "B": f"K*{1 - a}", "discrete": True, "parameters": {"K": (0.5, 2)}}
    findings, warnings, plant, _ = examine(keys, [1.5])
    assert findings[0].value == pytest.approx(1.5, 0.01) and not warnings
    assert plant.delay_min == plant.delay_max == 2


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"numerator": [2.3]}, "K is 2.*OUTSIDE the certified 0.5 to 2"),
        ({"numerator": [1], "delay": 4}, "the delay of u0 is [34].*OUTSIDE"),
        ({"numerator": [-1]}, "OUTSIDE.*no values"),
        ({"numerator": [1], "denominator": [40, 1]}, "OUTSIDE"),
    ],
)
def test_a_machine_outside_the_range_is_refused(machine, words, examine):
    with pytest.raises(steadyhand.OutsideRange, match=words):
        examine(LAG, **machine)


def test_unmodelled_dynamics_may_cover_a_machine_and_narrowing_may_follow_it_out(examine):
    assert not examine(LAG | {"unmodelled_frequency": 0.5}, [1], delay=3)[1]
    _, warnings, plant, _ = examine(LAG, [3], narrow=True)
    assert "OUTSIDE" in warnings[0] and 2.8 < plant.factors[0].low < 3 < plant.factors[0].high


def test_what_the_model_lacks_becomes_unmodelled_dynamics(examine):
    _, warnings, plant, _ = examine(
        LAG, [1.4, 0.3, 1], np.polymul([8, 1], [1, 0.3, 1]), narrow=True
    )
    assert "differs from every plant" in warnings[-1] and plant.unmodelled.frequency < 1.2


def test_a_log_with_no_excitation_is_not_taken_for_an_alarm(examine):
    with pytest.raises(steadyhand.InputError, match="excitation"):
        examine(LAG, [1], u=1e-4 * STEPS)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.slow
def test_the_adapted_run_has_the_same_proof_and_trains_on_the_machine(simulate, save, tmp_path):
    plant = steadyhand.linear_plant(**KEYS, **LAG, pi={"kp": 0.6, "ki": 0.08})
    core, run, out = (
        with_learned_part(design(steadyhand.Task(plant)), True),
        tmp_path / "run",
        tmp_path / "out",
    )
    run.mkdir()
    saved.save_pi(run, core)
    saved.save(run, core, core.law._replace(residual=None))
    far, near = (save(STEPS, simulate([gain], [8, 1], 2, STEPS) + NOISE) for gain in (3, 0.6))
    refused = CliRunner().invoke(cli, ["adapt", str(run), str(far), f"--out={out}", "--json"])
    assert json.loads(refused.stdout)["findings"][0]["outside"] and not out.exists()
    found = steadyhand.adapt(run, near, out, steps=1_000_000, progress=False)
    new = saved.restore(out)
    assert same((new.task.plant, new.proof), (plant, core.proof))
    assert found.set_point_ratio < 0.75 and json.dumps(found.summary())
    assert new.task.factors(Draws(0, 0, 0, 50), False) == pytest.approx(0.6, 0.05)
    assert np.ptp(new.task.factors(Draws(0, 0, 0, 50), True)) > 1
    again = steadyhand.adapt(out, near, tmp_path / "again", steps=1, progress=False)
    assert again.kept_old_weights and "weights are kept" in str(again)
    assert same(saved.restore(again.folder).law, new.law) and not found.kept_old_weights
    other = save(STEPS, simulate([1.5], [8, 1], 2, STEPS) + NOISE)
    with pytest.raises(steadyhand.InputError, match="begun with another plant"):
        steadyhand.adapt(run, other, out, resume=True, progress=False)


def drifting_integrator(save, gain, drift, leak=0.0, late=0.0):
    """Under a PI, with noise of 0.001. A share of the command may come a period `late`."""
    rng, (u, y), total = np.random.default_rng(0), np.zeros((2, 1500)), 0.0
    references = np.repeat(rng.uniform(-1, 1, 10), 150)
    load, noise = drift * rng.normal(size=1500).cumsum(), 0.001 * rng.normal(size=1500)
    for k in range(3, 1499):
        total += (error := references[k] - y[k] - noise[k])
        u[k] = 1.5 * error + 0.05 * total
        applied = (1 - late) * u[k - 2] + late * u[k - 3]
        y[k + 1] = (1 - leak) * y[k] + gain / 10 * (applied + load[k])
    plant = steadyhand.linear_plant(**KEYS | LAG | {"denominator": [10, 0]})
    log = read_log(save(u, y + noise), None, ["u0"], ["y0"])
    return examined(steadyhand.Task(plant, response=8.0), log, False)[1]


@pytest.mark.parametrize(("drift", "late"), [(0.001, 0), (0.01, 0), (0.03, 0), (0.02, 0.3)])
def test_an_integrator_under_a_drifting_load_is_not_called_outside(drift, late, save):
    (finding,) = drifting_integrator(save, 1.2, drift, late=late)
    assert finding.value == pytest.approx(1.2, 0.08) and not finding.outside


def test_drift_does_not_hide_a_machine_that_is_outside(save):
    with pytest.raises(steadyhand.OutsideRange, match=r"K is 2\.[34].*OUTSIDE"):
        drifting_integrator(save, 2.4, 0.01)
    with pytest.raises(steadyhand.OutsideRange, match="no values"):
        drifting_integrator(save, 1.2, 0.01, leak=0.1)
