"""What is certified is true: against attack, against exact sampling, and against poles."""

import control
import numpy as np
import pytest
from attack import Attack, broken
from msgspec.structs import replace
from scipy.linalg import expm
from seeded_plants import random_plant
from small_loops import designed, first_order, pi_law, ring

import steadyhand
from steadyhand.certificate import sampling
from steadyhand.certificate.cells import whole_span
from steadyhand.certificate.checker import verify
from steadyhand.certificate.scope import Global
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.linearised import sampled_system
from steadyhand.design.design import design
from steadyhand.plants.plant import ranges
from steadyhand.simulation.task import Task


def attack(found, **excess):
    plant = found.task.plant
    claims = excess.pop("claims", lambda claims: claims)(verify(plant, found.law, found.proof))
    return broken(Attack(plant, found.law, found.proof, claims, **excess).findings(steps=50))


@pytest.mark.parametrize("seed", [1, 2, 6, 7, 9, 11, 14, 16, 21, 23])
def test_random_certified_plants_survive_the_attack(seed):
    assert attack(design(Task(random_plant(seed)))) == []


@pytest.mark.parametrize("name", ["limited", "unstable"])
def test_rate_limits_delay_ranges_and_regions_survive_the_attack(name):
    assert attack(designed(name)) == []


def test_the_attack_catches_false_claims():
    found = design(Task(random_plant(11)))
    assert "rate" in attack(found, faces=found.proof.box.faces * [[0.05], [20], [0.05], [20]])
    assert "rate" in attack(found, spread=12.0)
    assert attack(found, claims=lambda c: replace(c, rate=c.rate**8)) == ["rate"]
    assert attack(found, claims=lambda c: replace(c, measurement_tube=c.measurement_tube / 8)) == [
        "tube"
    ]


def corners(plant, count=40):
    whole = ranges(plant.factors)
    upper = np.random.default_rng(0).random((count, len(whole.low))) < 0.5
    return np.where(upper, whole.high, whole.low)


def exactly_sampled(plant, factors):
    (n, m, _), matrices = plant.model.shape, plant.model.matrices(factors)
    return expm(np.pad(matrices[:, :n], ((0, 0), (0, m), (0, 0))) * plant.dt)[:, :n]


@pytest.mark.parametrize("seed", range(8))
def test_the_sampled_plant_lies_in_its_enclosure(seed):
    plant = random_plant(seed).replace(dt=0.3)
    members = whole_partition(
        plant, pi_law(plant, plant.controller.kp, plant.controller.ki)
    ).members(0)
    centre, radius, _ = sampling.enclose(plant, members, whole_span(plant, members), Global())
    n = plant.model.states
    assert (
        abs(exactly_sampled(plant, corners(plant)) - centre[:n, :-1]) <= radius[:n, :-1] + 1e-14
    ).all()


def test_blocks_and_couplings_together_enclose_the_sampled_plant():
    found = designed("ring")
    plant, partition, n = found.task.plant.replace(dt=0.5), found.proof.partition, 13
    centre, radius = (
        np.zeros((n, 2 * n)),
        sampling.between_blocks(plant, partition, Global())[:n, :-1],
    )
    for members in map(partition.members, range(n)):
        own, spread, _ = sampling.enclose(plant, members, whole_span(plant, members), Global())
        place = members.states[0], [members.states[0], n + members.inputs[0]]
        centre[place], radius[place] = own[0, :-1], radius[place] + spread[0, :-1]
    assert (abs(exactly_sampled(plant, corners(plant)) - centre) <= radius + 1e-14).all()


def slowest_pole(plant, factors=None):
    kp, ki = plant.controller.kp, plant.controller.ki
    pi = control.ss(np.eye(len(ki)), plant.dt * ki, np.eye(len(ki)), kp, plant.dt)
    loop = sampled_system(control, plant, factors) * pi
    return abs(control.feedback(loop, np.eye(len(ki))).poles()).max()


def proved_rate(plant):
    try:
        found = design(Task(plant), grow=False)
    except steadyhand.NotCertified:
        return None
    return verify(plant, found.law, found.proof).rate


def test_no_verdict_contradicts_the_poles():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(25):
        gains = {"kp": rng.uniform(0, 30), "ki": rng.uniform(0.1, 150)}
        plant = first_order(A=rng.normal(0, 2), delay=0.05 * rng.integers(3), pi=gains)
        rate, pole = proved_rate(plant), max(slowest_pole(plant, f) for f in corners(plant, 8))
        assert pole <= rate if rate else pole > 0.97
        verdicts.append(bool(rate))
    assert 5 < sum(verdicts) < 20


@pytest.mark.parametrize("coupling", [0.3, 1.0, 25.0])
def test_no_verdict_on_blocks_contradicts_the_poles(coupling):
    plant = ring(13, coupling)
    rate = proved_rate(plant)
    assert bool(rate) == (coupling < 2)
    assert slowest_pole(plant) <= rate if rate else slowest_pole(plant) > 1


def test_a_loop_that_two_samples_of_delay_destabilise_is_refused_for_two():
    fast = {"pi": {"kp": 15, "ki": 10}, "A_error": 0.01, "B_error": 0.01}
    assert steadyhand.certify(first_order(**fast)).rate < 1
    for delay in ({"delay": 0.1}, {"delay_min": 0, "delay_max": 0.1}):
        with pytest.raises(steadyhand.Refusal, match=r"unstable.*delay of 0.1 s") as refusal:
            steadyhand.certify(first_order(**fast, **delay))
        assert refusal.value.remedies["delay"] == "a delay of at most 0.05 s"
