"""Published plants give their known answers."""

import runpy
from pathlib import Path

import control
import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import brentq

import steadyhand
from steadyhand.controller.build import layout_of
from steadyhand.design.analysis.obstacles import least_stable
from steadyhand.design.design import design
from steadyhand.design.funnels.schedule import one_block
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.design.synthesis.search import Search
from steadyhand.plants.analysis import linearise
from steadyhand.plants.own_controller import own_controller
from steadyhand.simulation.task import Task

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    path = EXAMPLES / name
    return (
        steadyhand.read_plant(path)
        if path.suffix == ".toml"
        else runpy.run_path(str(path))["plant"]
    )


def system(plant):
    return control.ss(*linearise(plant), 0)


def with_pi(plant, pairing):
    keys = {"pi": {"kp": 0.4 * pairing, "ki": 0.002 * pairing}}
    return plant.replace(controller=own_controller(keys, plant.dt, (2, 2, 2)))


def column(percent):
    plant = example("distillation_column.toml")
    error = np.zeros((4, 4))
    error[:2, 2:] = abs(linearise(plant).b) * percent / 100
    return plant.replace(model=replace(plant.model, error=error))


@pytest.mark.slow
def test_the_column_is_certified_near_its_limit():
    assert np.linalg.cond(system(column(0)).dcgain()) == pytest.approx(141.7, abs=0.1)
    assert steadyhand.certify(column(0.65)).summary()["scope"] == "global"


@pytest.mark.slow
def test_the_column_is_impossible_past_it():
    with pytest.raises(steadyhand.Refusal, match="singular") as refusal:
        steadyhand.certify(column(0.75))
    assert refusal.value.verdict == "impossible"
    share = float(refusal.value.remedies["all uncertainty"].split()[2].rstrip("%")) / 100
    assert 0.6 < 0.75 * share < 0.723


def test_the_tanks_have_their_published_gains_and_zero():
    minimum, other = (system(example(f"tanks_{k}minimum_phase.toml")) for k in ("", "non"))
    assert np.allclose(minimum.dcgain(), [[2.61, 1.50], [1.41, 2.84]], atol=0.01)
    assert np.allclose(other.dcgain(), [[1.52, 2.45], [2.56, 1.60]], atol=0.01)
    assert other.zeros().real.max() == pytest.approx(0.0128, abs=1e-4)


def test_the_non_minimum_phase_tanks_need_the_swapped_pairing():
    plant, swap = example("tanks_nonminimum_phase.toml"), np.eye(2)[::-1]
    assert steadyhand.certify(with_pi(plant, swap)).rate < 1
    with pytest.raises(steadyhand.NotCertified):
        design(Task(with_pi(plant, np.eye(2))))
    tuned = steadyhand.certify(plant).law
    assert np.linalg.det(tuned.linear.dynamics[:2, layout_of(tuned).reference]) < 0
    assert least_stable(plant, tuned)[1] < 1


def test_the_pendulum_is_certified_only_where_its_torque_can_hold_it():
    plant = example("pendulum.py")
    summary = steadyhand.certify(plant).summary()
    assert summary["scope"] == "funnels"
    assert np.degrees(summary["region"]["state_max"][0]) < 23.6


@pytest.mark.slow
def test_the_stirred_tank_has_three_equilibria_and_is_held_over_its_range():
    plant = example("stirred_tank.py")

    def warming(temperature):
        concentration = 1 / (1 + 7.2e10 * np.exp(-8750 / temperature))
        return plant.model.graph.evaluate(np, [concentration, temperature, 300, 5e4, 7.2e10])[1]

    found = [brentq(warming, *span) for span in ((310, 335), (340, 360), (360, 390))]
    assert found == pytest.approx([324.5, 350.0, 369.7], abs=0.05)
    assert np.linalg.eigvals(linearise(plant).a).real.max() > 0
    summary = steadyhand.certify(plant).summary()
    assert summary["scope"] == "funnels" and 365 < summary["region"]["state_max"][1] < 385


def test_a_tuning_that_slips_through_a_coarse_grid_is_taken_again():
    """The cart-pole of the Control Tutorials for MATLAB and Simulink, with two encoders."""
    a = [[0, 1, 0, 0], [0, -0.1818, 2.6727, 0], [0, 0, 0, 1], [0, -0.4545, 31.1818, 0]]
    plant = steadyhand.linear_plant(
        **{"A": a, "B": [0, 1.8182, 0, 4.5455], "C": np.eye(4)[::2], "tracked": [0], "dt": 0.005},
        **{"u_min": -10, "u_max": 10, "reference_min": -0.2, "reference_max": 0.2},
        **{"load": 0.1, "noise": [2e-5, 8e-4]},
    )
    search = Search(plant, one_block(plant))
    search.requirements = search.requirements._replace(exposure=908.0)
    search.run()
    assert least_stable(plant, Recipe().law(next(search.preferred()).trial))[1] < 1
