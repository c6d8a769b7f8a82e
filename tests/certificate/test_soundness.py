"""What is certified is true: against attack, against exact sampling, and against poles."""

import control
import numpy as np
import pytest
from attack import Attack, broken
from msgspec.structs import replace
from scipy.linalg import expm
from seeded_plants import random_plant, varied_plant
from small_loops import designed, first_order, ring
from true_plants import LinearPlants, Link

import steadyhand
from steadyhand.certificate import sampling
from steadyhand.certificate.cells import whole_span
from steadyhand.certificate.checker import verify
from steadyhand.certificate.scope import Global
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.linearised import sampled_system
from steadyhand.design.design import design
from steadyhand.design.synthesis.given import own_law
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
    assert "rate" in attack(found, claims=lambda c: replace(c, rate=c.rate**8))
    assert attack(found, claims=lambda c: replace(c, overshoot=0.9)) == ["overshoot"]
    assert attack(found, claims=lambda c: replace(c, measurement_tube=c.measurement_tube / 8)) == [
        "tube"
    ]


@pytest.mark.parametrize("seed", [1, 12, 15, 21, 27, 33, 36, 39, 41, 46])
def test_varied_certified_plants_survive_the_attack(seed):
    assert attack(design(Task(varied_plant(seed)))) == []


TIGHT = {"A_error": None, "B_error": None, "pi": {"kp": 12, "ki": 0}}
FAST = {"A": -40, "B": 40, "pi": {"kp": 0.5, "ki": 2}}
MOVED = {"E": [[1]], "disturbance": 1, "load": 0}


@pytest.mark.parametrize(
    "proved, true, claim",
    [
        ({"delay": 0.05}, {"delay": 0.07}, "rate"),
        ({"delay_min": 0.01, "delay_max": 0.02}, {"delay_max": 0.04}, "rate"),
        (FAST | {"delay": 0.025}, {"jitter": 0.025}, "rate"),
        ({"delay": 0.05, "jitter": 0.005}, {"jitter": 0.03}, "rate"),
        ({"unmodelled_frequency": 14}, {"unmodelled_frequency": 7}, "rate"),
        (MOVED, {"E": [[1.1]]}, "tube"),
        (MOVED | {"measured": True, "pi": None}, {"E": [[0]]}, "tube"),
        ({"wrap": 2}, {"wrap": 2.5}, "tube"),
    ],
)
def test_the_attack_catches_a_plant_beyond_the_one_that_was_proved(proved, true, claim):
    found = design(Task(first_order(**TIGHT | proved)), grow=False)
    assert attack(found) == []
    assert claim in attack(found, truth=first_order(**TIGHT | proved | true))


def test_the_attack_catches_a_false_unsaturated_tube():
    found = design(Task(first_order(u_min=-2, u_max=2)), grow=False)
    halved = attack(found, claims=lambda c: replace(c, unsaturated_tube=c.unsaturated_tube / 2))
    assert halved == ["unsaturated tube"]


def test_the_attacks_plants_split_the_period_where_a_command_arrives():
    """Two commands are under way, and the newer one overtakes the older."""
    plant = first_order(A_error=None, B_error=None, dt=1.0, delay=1.0, jitter=0.75)
    link = Link(plant, np.ones((1, 1)), np.random.default_rng(0))
    commands, plants = (
        np.reshape([5.0, 3, 2], (1, 1, 3, 1)),
        LinearPlants(plant, np.zeros((1, 0)), link.times),
    )
    for delays, switch, old, new in (
        ([0.25, 1.75, 0.25], 0.25, 2, 5),
        ([1.75, 1.75, 1.75], 0.75, 2, 3),
    ):
        jumps = link.jumps(commands, np.reshape(delays, (1, 1, 3, 1)))
        x = plants.step(np.zeros((1, 1, 1)), jumps, np.zeros((1, 1, 0)))
        assert x.item() == pytest.approx(
            new + (old * (1 - np.exp(-switch)) - new) * np.exp(switch - 1)
        )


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
    members = whole_partition(plant, own_law(plant)).members(0)
    centre, radius, *_ = sampling.enclose(plant, members, whole_span(plant, members), Global())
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
        own, spread, *_ = sampling.enclose(plant, members, whole_span(plant, members), Global())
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
