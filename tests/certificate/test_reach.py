"""Bounds on runs through the limits: each step at its tight case, each condition broken alone."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from attack import Attack, broken
from msgspec.structs import replace
from small_loops import changed, pi_law, ring, times

import steadyhand
from steadyhand.certificate.cells import whole_span
from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import LEAF, SlopeBox
from steadyhand.certificate.reach import Reach, reach, sector
from steadyhand.certificate.response import Response
from steadyhand.certificate.sampling import motion
from steadyhand.certificate.scope import Confined, Global, Regional
from steadyhand.controller.build import rate_limit
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.analysis.prove import prove
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.plants.extras import Unmodelled
from steadyhand.plants.intervals import Interval, around, point
from steadyhand.simulation.task import Task

ONE, FREE = np.ones(1), np.array([[-np.inf], [np.inf]])
KEYS = {"dt": 0.1, "reference_min": -1, "reference_max": 2, "load": 0, "noise": 0}


def lag(**keys):
    return steadyhand.linear_plant(**{"A": -1, "B": 1} | KEYS | keys)


def bounds(plant, kp=2.0, ki=0.0, start=(0, 0), state=FREE, gains=(1, 1), share=0.0, law=None):
    """For one state and one input."""
    law = law or pi_law(plant, [[kp]], [[ki]])
    start, state, gains = (np.reshape(x, (2, -1)).astype(float) for x in (start, state, gains))
    scope = Confined(start, state, FREE, gains, gains, (LEAF,))
    members = whole_partition(plant, law).members(0)
    with np.errstate(all="ignore"):
        return reach(plant, law, SlopeBox.around_pi(1, share), scope, members)


def ends(interval):
    return np.ravel([interval.low, interval.high])


@pytest.mark.parametrize("seed", range(5))
def test_the_worst_inputs_reach_the_bounds_of_a_response(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d, entry = (rng.normal(size=s) for s in ((4, 4), (4, 2), (1, 4), (1, 2), (4, 3)))
    a *= 0.9 / abs(np.linalg.eigvals(a)).max()
    q, w = (Interval(*np.sort(rng.normal(size=(2, size)), axis=0)) for size in (2, 3))
    found = Response(np.hstack([a, b]), np.hstack([c, d]), entry).bounds(q, w)

    def most(sign):
        row, total, best = sign * c, np.maximum(sign * d * q.low, sign * d * q.high).sum(), -np.inf
        for _ in range(400):
            best = max(best, total + np.maximum(row @ entry * w.low, row @ entry * w.high).sum())
            row, total = row @ a, total + np.maximum(row @ b * q.low, row @ b * q.high).sum()
        return best

    assert found.low < -most(-1) and most(1) < found.high
    assert ends(found) == pytest.approx([-most(-1), most(1)], abs=2e-3)


def test_a_response_that_is_cut_short_counts_its_tail(monkeypatch):
    monkeypatch.setattr("steadyhand.certificate.response.MOST_ENTRIES", 1)
    response = Response(np.array([[0.98, 0.02]]), np.array([[1.0, 0]]), np.zeros((1, 1)))
    assert response.bounds(around(ONE), point(0 * ONE)).high == pytest.approx(1, abs=1e-4)
    with pytest.raises(steadyhand.NotCertified, match="too slowly"):
        Response(np.array([[0.999, 1]]), np.array([[1.0, 0]]), np.zeros((1, 1)))


def test_a_condition_on_the_state_narrows_the_command():
    """x follows q, and p = 1 - 2 x."""
    response = Response(np.array([[0.9, 0.1, 0]]), np.array([[1.0, 0, 0], [-2, 0, 1]]), ONE[None])
    given = Interval([-1, 1], [1, 1]), point(0 * ONE), slice(1, 2), 0
    assert response.provided(*given, 1, 0.5).high == pytest.approx(0, abs=1e-3)
    assert response.provided(*given, -1, -0.5).low == pytest.approx(2, abs=1e-3)
    never = response.provided(*given, 1, 1.1)
    assert never.low > never.high


# Under u = 2 (r - y), x' = -x + u rests at (2 r + load - 2 noise) / 3, and never overshoots.
@pytest.mark.parametrize(
    ("keys", "how", "expected"),
    [
        ({}, {}, (-2 / 3, 4 / 3)),
        ({"load": 0.3}, {}, (-2.3 / 3, 4.3 / 3)),
        ({"noise": 0.3}, {}, (-2.6 / 3, 4.6 / 3)),
        ({"E": 1, "disturbance": 0.3}, {}, (-2.3 / 3, 4.3 / 3)),
        ({}, {"start": (-3, 0.5)}, (-3, 4 / 3)),
        ({"u_min": -0.2, "u_max": 0.5}, {"gains": (0, 1)}, (-0.2, 0.5)),
        ({"u_min": -0.2, "u_max": 0.5, "load": 0.1}, {"gains": (0, 1)}, (-0.3, 0.6)),
        ({"reference_min": 6, "reference_max": 7, "y_point": 5}, {}, (0, 4 / 3)),
    ],
)
def test_each_cause_moves_the_bounds_by_what_it_can_do(keys, how, expected):
    assert ends(bounds(lag(**keys), **how).state) == pytest.approx(expected, abs=2e-3)


def test_doubt_in_the_plant_the_slopes_and_the_drift_is_counted():
    assert bounds(lag(A_error=0.3)).state.high >= 4 / 2.7
    assert bounds(lag(), share=0.2).state.high >= 4.8 / 3.4
    drifting = steadyhand.nonlinear_plant(
        lambda x, u, p: u - x + p["k"],
        parameters={"k": (0.1, 0.5)},
        x_point=[0],
        u_point=[0],
        **KEYS,
    )
    assert bounds(drifting).state.high == pytest.approx(4.5 / 3, abs=2e-3)


def test_the_reset_reads_the_start_and_the_noise():
    plant = lag(reference_min=0, reference_max=0, noise=0.1)
    law = pi_law(plant, [[0.0]], [[0.01]])
    law = changed(law, "linear.reset", lambda reset: reset + np.eye(*reset.shape, k=0)[::-1] * -9)
    assert bounds(plant, law=law).wanted.high >= 0.9
    assert bounds(plant, law=law, start=(0, 1)).wanted.high >= 9.9


def test_a_rate_limit_lets_the_command_fall_behind():
    plant = lag(u_min=-9, u_max=9, rate_limit=5)
    assert bounds(plant, kp=0.5, gains=(1, 0.3)).move.high >= 1.5
    with pytest.raises(steadyhand.NotCertified, match="reproduce"):
        bounds(lag(A=0.5, u_min=-1, u_max=1))


@pytest.mark.parametrize("delay", [0, 0.25])
def test_an_output_must_keep_its_limit_between_samples_too(delay):
    """A mode that turns once in a period is at rest at every sample, and swings to 2 u between."""
    w = 2 * np.pi
    keys = {"A": [[0, w], [-w, -0.01]], "B": [0, w], "C": [1, 0], "dt": 1, "delay": delay}
    keys |= {"reference_min": 0, "reference_max": 0, "load": 1}
    two = {"kp": 1e-9, "start": np.zeros(4), "state": FREE.repeat(2, 1)}
    assert bounds(lag(**keys), **two).output.high < 1.1 or delay
    with pytest.raises(steadyhand.NotCertified, match="y_min or y_max"):
        bounds(lag(**keys, y_max=1.9), **two)


def test_the_bounds_of_the_input_and_the_measurement_hold_the_load_and_the_noise():
    found = bounds(lag(u_min=-1, u_max=1, load=0.5, noise=0.25), gains=(0, 1))
    assert ends(found.input) == pytest.approx([-1.5, 1.5])
    assert ends(found.measurement) == pytest.approx([-1.75, 1.75], abs=1e-3)


def test_a_limit_passes_the_most_at_its_corner():
    """With a gain of a half, what is left is 0.5 at v = 1, and less beyond."""
    plant = lag(u_min=-1, u_max=1, reference_min=0, reference_max=2.5)
    assert bounds(plant, kp=0.8, gains=(0.5, 1)).state.high >= 1


def test_doubt_in_the_gain_acts_on_the_load_too():
    plant = lag(u_min=-1, u_max=1, load=1, B_error=0.5)
    assert bounds(plant, gains=(0, 1)).state.high == pytest.approx(3, abs=1e-2)


def test_a_rate_limit_may_be_asked_for_the_whole_range():
    assert bounds(lag(u_min=-1, u_max=1, rate_limit=1), gains=(0, 0.01)).move.high >= 2


def test_slopes_in_a_box_leave_the_reset_in_doubt():
    plant = lag(reference_min=0, reference_max=0)
    law = changed(
        pi_law(plant, [[0.0]], [[0.01]]), "linear.reset", np.array([[0, 0, 0], [1.0, 0, 0]])
    )
    assert bounds(plant, law=law, start=(0, 1), share=0.2).wanted.low <= -1.5 * 1.2


def test_a_start_may_outlast_the_response_that_is_summed(monkeypatch):
    monkeypatch.setattr("steadyhand.certificate.response.MOST_ENTRIES", 1)
    # The start takes 70 steps along a line to show.
    a, shown = np.eye(71, k=-1) * 0.98, np.eye(1, 72, 70)
    response = Response(np.pad(a, ((0, 0), (0, 1))), shown, np.eye(71, 1))
    assert response.bounds(point(0 * ONE), around(ONE)).high >= 0.98**70


@pytest.mark.parametrize(
    ("keys", "sizes", "jumps", "rate", "expected"),
    [
        ({}, (0, 0), 0, 1, 0.1**2 / 8),
        ({"A_error": 0.5}, (2, 0), 0, 0, 1.5 * 0.1**2 / 8),
        ({"E": 1, "disturbance": 1}, (0, 0), 0, 0, 0.1**2 / 8),
        ({}, (0, 0), 1, 0, 1 - np.exp(-0.1)),
        ({}, (0, 0), 1, 100, 100 * 0.1**2 / 8 + 2 * (1 - np.exp(-0.1))),
    ],
)
def test_each_cause_of_motion_between_samples_is_counted(keys, sizes, jumps, rate, expected):
    plant = lag(**keys)
    span = whole_span(plant, whole_partition(plant, pi_law(plant, [[1]], [[0]])).members(0))
    found = motion(plant, span, Global()).creep(
        plant, np.array(sizes), jumps * ONE, around(rate * ONE)
    )
    assert (expected <= found * (1 + 1e-9)).all() and (found <= 1.06 * expected).all()


def test_a_state_between_samples_feels_each_command_of_a_split_period():
    keys = {"u_min": -1, "u_max": 1, "y_max": 50, "dt": 1}
    whole, split = (bounds(lag(**keys, delay=d), gains=(0, 1)).state.high for d in (1, 0.5))
    assert 1.2 < whole < split - 1


def test_a_face_of_a_linear_plant_feels_its_disturbances():
    how = {"state": (-9, 2.2), "gains": (0, 1), "kp": 20}
    assert bounds(lag(u_min=-1, u_max=2, dt=1), **how).state.high == 2.2
    with pytest.raises(steadyhand.NotCertified, match="the state can leave"):
        bounds(lag(u_min=-1, u_max=2, dt=1, E=1, disturbance=0.3), **how)


def test_the_sector_is_measured_from_the_worst_rest():
    plant = lag(u_min=-2, u_max=4, rate_limit=10)
    law, none = pi_law(plant, [[1]], [[1]]), point(ONE)

    def slopes(wanted, rest, move=0.1):
        wanted, rest = (Interval(*np.reshape(x, (2, 1))) for x in (wanted, rest))
        return sector(plant, law, Reach(*[none] * 4, wanted, around(move * ONE), rest)).ravel()

    leak = rate_limit(ONE, 6 * ONE).leak[0]
    assert slopes((-2, 4), (-1, 1)).tolist() == [1, 1]
    assert slopes((-2, 13), (-1, 1))[0] == pytest.approx(3 / 12)
    assert slopes((-11, 13), (-1, 1))[0] == pytest.approx(1 / 10)
    assert slopes((-2, 4), (-1, 1), move=6)[1] == pytest.approx(1 / 6)
    assert slopes((-2, 13), (-2, 1), move=6).tolist() == [0, leak]  # a rest may be at a limit
    assert slopes((-11, 4), (-1, 5), move=6).tolist() == [0, leak]


def test_a_rest_counts_the_references_the_load_and_the_doubt():
    assert ends(bounds(lag(load=0.5), ki=1).rest) == pytest.approx([-1.5, 2.5], abs=1e-4)
    assert bounds(lag(load=0.5, A_error=0.2), ki=1).rest.high >= 2.9


def tank(box, **keys):
    """Its level can rest from -3 to 3, give or take the load."""
    keys = KEYS | {"u_min": -3, "u_max": 3, "load": 0.2, "x_point": [0], "u_point": [0]} | keys
    rates = (lambda x, u, _: 0.9 * x + 0.1 * u) if "discrete" in keys else lambda x, u, _: u - x
    return steadyhand.nonlinear_plant(rates, state_min=box[0], state_max=box[1], **keys)


@pytest.mark.parametrize(
    ("box", "keys", "start", "holds"),
    [
        ((-3.21, 3.21), {}, 3.21, True),  # under every input
        ((-3.21, 3.21), {"discrete": True}, 3.21, True),
        ((-3.21, 2.3), {}, 2.3, True),  # because the loop turns back
        ((-1.3, 3.21), {}, 0, True),
        ((-3.21, 2.3), {"discrete": True}, 0, False),
        ((-3.21, 2.3), {"delay": 1}, 0, False),  # too late
        ((-3.21, 2.3), {"dt": 1}, 0, False),
        ((-3.1, 3.21), {"reference_min": -4}, 0, False),  # the load pushes it through
        ((-3.21, 2.3), {"rate_limit": 0.1}, 0, False),
        ((-3.21, 2.01), {"noise": 0.5}, 0, False),
        ((-4.6, 1), {"reference_max": -0.9, "delay": 0.1, "load": 1.5}, 0, True),
        (
            (-4.6, 1),
            {"reference_max": -0.9, "delay": 0.1, "load": 1.5},
            1,
            False,
        ),  # before any command acts
    ],
)
def test_a_face_holds_only_if_the_state_turns_back_there(box, keys, start, holds):
    plant = tank(box, **keys)
    how = {
        "kp": 20,
        "start": (0, start),
        "state": box,
        "gains": (0, 0.01 if "rate_limit" in keys else 1),
    }
    if holds:
        assert (ends(bounds(plant, **how).state) * [-1, 1] <= np.abs(box)).all()
    else:
        with pytest.raises(steadyhand.NotCertified, match="the state can leave"):
            bounds(plant, **how)


def level(**keys):
    keys |= {"A": 0, "B": "k", "parameters": {"k": (0.9, 1.1)}, "u_min": -0.5, "u_max": 0.8}
    return lag(**keys, load=0.1, noise=0.001, delay=0.1, pi={"kp": 3, "ki": 2})


def pendulum():
    return steadyhand.nonlinear_plant(
        lambda x, u, _: jnp.sin(x) + u, x_point=[0], u_point=[0], state_min=-6, state_max=7,
        **KEYS | {"load": 0.05}, pi={"kp": 6, "ki": 3}, y_max=6,
    )  # fmt: skip


@functools.cache
def proved(build):
    found = with_learned_part(design(Task(build()), grow=False), residual=True)
    return found.task.plant, found.law, found.proof


PLANT, LAW, PROOF, SCOPE = "0.", "1.", "2.", "2.scope."
BREAKAGES = [
    (level, SCOPE + "slopes", lambda s: s * [[3], [1]], "sector|contraction"),
    (level, SCOPE + "slopes", lambda s: s * [[0], [1]], "contraction"),
    (level, SCOPE + "everywhere", True, "contraction"),
    (level, SCOPE + "gains", np.ones((2, 1)), "reproduce"),
    (level, SCOPE + "gains", times(0), "does not decay"),
    (level, SCOPE + "gains", times(np.nan), "not finite"),
    (level, SCOPE + "gains", times(0.5), "sector|reproduce"),
    (level, SCOPE + "gains", np.ones((2, 2)), "shapes: the region"),
    (level, SCOPE + "start", times(100), "reproduce|sector"),
    (level, SCOPE + "start", lambda s: s[::-1], "do not hold the operating point"),
    (level, SCOPE + "state", np.array([[-1e-3], [np.inf]]), "a start is outside"),
    (level, SCOPE + "input", times(0.9), "the input can leave"),
    (level, SCOPE + "splits", (0,), "do not cover"),
    (level, SCOPE + "splits", (0,) * 5000, "region has too many cells"),
    (level, PLANT + "reference_max", times(50), "reproduce|sector"),
    (level, PLANT + "y_max", 2.01 * ONE, "y_min or y_max"),
    (level, PLANT + "y_min", -1.01 * ONE, "y_min or y_max"),
    (level, PLANT + "unmodelled", Unmodelled(ONE, 0 * ONE, 2 * ONE), "covers unmodelled"),
    (level, LAW + "residual.cap", times(100), "reproduce|sector"),
    (level, LAW + "core.offset", lambda offset: offset + 1, "not zero at rest"),
    (pendulum, SCOPE + "correlated", True, "only a linear plant"),
    (pendulum, PROOF + "scope", Global(), "y_min and y_max need one"),
]


@pytest.mark.parametrize(("build", "path", "change", "words"), BREAKAGES)
def test_a_broken_condition_is_named(build, path, change, words):
    assert verify(*proved(build)).region
    with pytest.raises(steadyhand.NotCertified, match=words):
        verify(*changed(proved(build), path, change))


def test_cells_that_cover_too_little_saturation_are_refused():
    plant, law, proof = proved(level)
    scope = replace(proof.scope, slopes=np.array([[0.5], [1]]))
    with pytest.raises(steadyhand.NotCertified, match="sector"):
        prove(plant, law, proof.box, scope=scope)


def test_such_a_region_is_one_block():
    found = design(Task(ring(13)), grow=False)
    zero, free = np.zeros((2, 13)), FREE.repeat(13, 1)
    scope = Confined(zero, free, free, zero + 1, zero + 1, (LEAF,))
    with pytest.raises(steadyhand.NotCertified, match="must be proved in one"):
        verify(found.task.plant, found.law, replace(found.proof, scope=scope))


def test_an_ellipsoid_keeps_to_the_limits_of_the_outputs():
    def proof(y_max):
        plant, scope = lag(y_max=y_max), Regional(np.inf * ONE, np.inf * ONE, 2 * ONE)
        return prove(plant, pi_law(plant, [[2]], [[0]]), SlopeBox.around_pi(1, 0.5), scope=scope)

    assert proof(4)
    with pytest.raises(steadyhand.NotCertified, match="y_min or y_max"):
        proof(2)


def test_runs_contract_only_where_the_slopes_between_any_two_are_covered():
    assert verify(*proved(level)).only_converges
    assert not verify(*proved(pendulum)).only_converges


@pytest.mark.parametrize("build", [level, pendulum])
def test_the_attack_breaks_no_claim_and_catches_false_ones(build):
    plant, law, proof = proved(build)
    claims = verify(plant, law, proof)
    assert broken(Attack(plant, law, proof, claims).findings(steps=20)) == []
    region = replace(claims.region, state=claims.region.state / 50)
    false = replace(claims, region=region, rate=0.5)
    findings = Attack(plant.replace(y_max=2 * ONE), law, proof, false).findings(steps=20)
    assert {"region", "limits", *["convergence"] * claims.only_converges} <= {*broken(findings)}


def test_the_plants_box_is_judged_between_samples_even_if_the_scope_has_none():
    """It rings once in a period, so the samples of its speed stay near zero."""
    plant = steadyhand.nonlinear_plant(
        lambda x, u, p: [6.3 * x[1], 6.3 * (u[0] - x[0]) - x[1]],
        x_point=[0, 0],
        u_point=[0],
        state_min=[-9, -0.3],
        state_max=[9, 0.3],
        tracked=[0],
        **KEYS | {"dt": 1.0, "load": 1},
    )
    found = bounds(plant, kp=0.01, start=np.zeros(4), state=np.tile(FREE, 2))
    assert found.state.high[1] > 0.88  # a quarter of a period after a step of the load
