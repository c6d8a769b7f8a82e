"""Entries that share a parameter, and a late command, each move along one direction."""

import numpy as np
import pytest
from attack import Attack, broken
from scipy.linalg import expm
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.certificate import sampling
from steadyhand.certificate.cells import whole_span
from steadyhand.certificate.loop import Surroundings, close_loop
from steadyhand.certificate.proof import Members, SlopeBox
from steadyhand.certificate.scope import Global

EXACT = {"A_error": None, "B_error": None}
SPRING = {"A": [[0, 0, 1, 0], [0, 0, 0, 1], ["-k", "k", 0, 0], ["k", "-k", 0, 0]]}
SPRING |= {"B": [0, 0, 1, 0], "C": [0, 1, 0, 0], "dt": 0.1, "pi": None} | EXACT
PLANTS = {
    "spring": SPRING | {"parameters": {"k": (0.9, 1.1)}},
    "curved": {"A": [["-1/t", 0], ["g/t", -2]], "B": ["1/t", 0], "C": [0, 1], "dt": 0.7}
    | {"parameters": {"t": (0.8, 1.3), "g": (0.9, 1.1)}, "A_error": [[0, 0], [0, 0.05]]},
    "growing": {"A": "a", "B": "a", "dt": 1.0, "parameters": {"a": (0.8, 1.2)}},
    "discrete": {"A": "1/t", "B": "t", "discrete": True, "parameters": {"t": (2, 3)}},
}


def enclosed(plant, together):
    members = Members(*map(np.arange, plant.model.shape), np.arange(1))
    span = whole_span(plant, members)
    return members, span.factors, sampling.enclose(plant, members, span, Global(), together)


@pytest.mark.parametrize("name", PLANTS)
def test_each_sampled_plant_is_its_directions_plus_a_remainder_within_the_radius(name):
    plant = first_order(**EXACT | PLANTS[name])
    _, factors, sampled = enclosed(plant, True)
    (left, right, reach), n, used = sampled.directions, plant.model.states, 0.0
    for signs in np.random.default_rng(0).uniform(-3, 3, (40, len(factors.low))).clip(-1, 1):
        away = signs * factors.radius
        exact = plant.model.matrices((factors.centre + away)[None])[0, :n]
        exact = exact if plant.discrete else expm(np.pad(exact, ((0, 1), (0, 0))) * plant.dt)[:n]
        assert (abs(away[: len(reach)]) <= reach).all()
        model = sampled.centre[:n] + left[:n] * away[: len(reach)] @ right
        allowed = sampled.radius[:n] + sampled.rounding[:n]
        used = max(used, (abs(exact - model[:, :-1]) / allowed[:, :-1]).max())
    assert 0.2 < used <= 1


def test_a_sensors_gain_moves_its_row_together():
    keys = {"A": [[-1, 0], [0, -2]], "B": [1, 1], "C": ["g", "-2 * g**2"]}
    plant = first_order(**EXACT | keys, parameters={"g": (0.9, 1.1)})
    _, factors, sampled = enclosed(plant, True)
    (left, right, reach), used = sampled.directions, 0.0
    for away in np.linspace(-1, 1, 21) * factors.radius:
        exact = plant.model.matrices((factors.centre + away)[None])[0, 2:, :2]
        error = abs(exact - (sampled.centre + left * away @ right)[2:, :2])
        used = max(used, (error / (sampled.radius + sampled.rounding)[2:, :2]).max())
    assert reach >= factors.radius and 0.2 < used <= 1
    assert sampled.radius[2].max() < 0.15 * enclosed(plant, False)[2].radius[2].max()


def test_a_spring_between_two_masses_is_no_spring_to_the_ground():
    plant, rigid = first_order(**PLANTS["spring"]), np.array([1, 1, 0, 0, 0, 0])
    apart, together = (enclosed(plant, flag)[2] for flag in (False, True))
    assert abs(together.directions.right @ rigid).max() < 1e-12
    assert (together.radius @ rigid).max() < 0.01 * (apart.radius @ rigid).max()


@pytest.mark.parametrize("delays", [(0.2, 0.6), (0.7, 1.4)])
def test_the_loops_model_holds_a_true_step_for_every_delay_and_parameter(delays):
    """The unknown terms take their true values, and what is left must be within its bound."""
    keys = {"A": [["-a", 3], [-3, -0.5]], "B": [0, 1], "C": [1, 0], "dt": 1.0}
    keys |= {"parameters": {"a": (0.49, 0.51)}, "delay_min": delays[0], "delay_max": delays[1]}
    plant, rng = first_order(**keys, **EXACT), np.random.default_rng(0)
    (members, _, sampled), law = enclosed(plant, True), pi_law(plant, [[0.5]], [[0.1]])
    around = Surroundings.none(plant, members)
    loop = close_loop(plant, law, SlopeBox.around_pi(1, 0), Global(), members, sampled, around)
    size, used = len(loop.step), 0.0
    for delay, a in zip(np.linspace(*delays, 41), rng.choice([0.49, 0.51], 41), strict=True):
        both = np.append(rng.normal(size=size), np.zeros(len(loop.radius)))
        q, signal = both[size:], lambda name: loop.signals[loop.names[name]] @ both  # noqa: B023
        commands, age, share = np.append(signal("u"), both[3:size]), int(delay), delay % 1
        rates = np.array([[-a, 3, 0], [-3, -0.5, 1], [0, 0, 0]])
        x = (expm(rates * share) @ [*both[:2], commands[age + 1]])[:2]
        x = (expm(rates * (1 - share)) @ [*x, commands[age]])[:2]
        q[loop.terms["delay"]] = np.interp(delay, range(len(commands)), commands) - signal(
            "applied"
        )
        q[loop.terms["parameters"]] = (a - 0.5) * signal("along")
        q[:2] = x - loop.step[:2] @ both
        bound = loop.radius @ abs(loop.signals @ both)
        assert (abs(q) <= bound + 1e-12).all()
        used = max(used, (abs(q[:2]) / bound[:2]).max())
    assert used > 0.2


def test_the_two_mass_benchmark_is_certified_over_its_whole_range():
    plant = first_order(**SPRING, parameters={"k": (0.5, 2)}, load=0.05)
    certificate = steadyhand.certify(plant)
    assert certificate.cases[0].proof.blocks[0].correlated
    assert "observer" in certificate.design["structure"]
    assert certificate.design["margins"]["peak_sensitivity"] < 2.5
    _, proof, claims = certificate.cases[0]
    assert not broken(Attack(plant, certificate.law, proof, claims).findings(steps=30))
