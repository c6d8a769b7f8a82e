"""A transfer function is read as the plant that it is, in any units."""

import control
import numpy as np
import pytest
from scipy.linalg import block_diag

import steadyhand
from steadyhand.design.analysis.linearised import sampled_system
from steadyhand.plants import realisation
from steadyhand.plants.analysis import linearise

RANGE = {"reference_min": -1, "reference_max": 1}
s = control.tf("s")


def plant_of(numerator, denominator, **keys):
    keys = {"dt": 1} | RANGE | keys
    return steadyhand.linear_plant(numerator=numerator, denominator=denominator, **keys)


def response(plant, x, factors=None):
    a, b, c = linearise(plant, factors)
    return c @ np.linalg.solve(x * np.eye(len(a)) - a, b)


def steps(plant, factors, count=70):
    system = sampled_system(control, plant, np.array(factors, float))
    return control.step_response(system, np.arange(count) * plant.dt, squeeze=False).outputs


def random_roots(random, count):
    """Over four decades: real, resonant, repeated, unstable or at zero."""
    roots = []
    while len(roots) < count:
        size, kind = 10 ** random.uniform(-2, 2), random.integers(8)
        pair = size * np.exp(1j * random.uniform(1.5, 3))
        roots += [[pair, pair.conjugate()], [-size] * 3, [size], [0], [-size]][min(kind, 4)]
    return np.array(roots)


@pytest.mark.parametrize("seed", range(40))
def test_random_transfer_functions_keep_their_response_in_any_units(seed):
    random = np.random.default_rng(seed)
    poles = random_roots(random, random.integers(3, 10))
    zeros = random_roots(random, random.integers(len(poles) - 2))
    time, gain = 10 ** random.uniform(-6, 6), 10 ** random.uniform(-12, 12)
    top, bottom = (np.atleast_1d(np.poly(roots * time).real) for roots in (zeros, poles))
    top = top * gain * time ** (len(poles) - len(zeros))
    plant = steadyhand.from_control(control.tf(top, bottom), dt=0.01 / time, **RANGE)
    assert plant.model.states == len(poles)
    for x in 1j * np.logspace(-3, 2, 11):
        exact = gain * np.prod(x - zeros) / np.prod(x - poles)
        assert response(plant, x * time).item() == pytest.approx(exact, rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_a_matrix_made_from_a_state_space_model_gets_its_order_back(seed):
    random = np.random.default_rng(seed)
    modes = [[[0]], [[0.3]], [[-0.2, 2], [-2, -0.2]], [[-1, 1], [0, -1]], [[-7]], [[0, 1], [-9, 0]]]
    a = block_diag(*(modes[k] for k in random.permutation(6)[:3]))
    b, c = random.normal(size=(len(a), 2)), random.normal(size=(random.integers(1, 4), len(a)))
    system, time = control.tf(control.ss(a, b, c, 0)), 10 ** random.uniform(-4, 4)
    units = np.outer(10 ** random.uniform(-7, 7, len(c)), 10 ** random.uniform(-7, 7, 2))
    top, bottom = (
        [[p * time ** np.arange(len(p))[::-1] for p in row] for row in part]
        for part in (system.num, system.den)
    )
    top = [
        [p * unit for p, unit in zip(*rows, strict=True)] for rows in zip(top, units, strict=True)
    ]
    plant = plant_of(top, bottom, dt=0.01 * time)
    assert plant.model.states == len(a)
    assert response(plant, 0.7j / time) / units == pytest.approx(system(0.7j), rel=1e-7)


@pytest.mark.parametrize(("unit", "gain"), [(1, 1), (1e4, 1), (1e-5, 1e9), (1e3, 1e-9)])
def test_the_verdict_on_an_inverse_response_is_the_same_in_any_units(unit, gain):
    system = gain * (1 - 2 * unit * s) / (unit * s + 1) ** 5

    def judge(kp):
        pi = {"kp": kp / gain, "ki": 0.05 / gain / unit}
        return steadyhand.certify(steadyhand.from_control(system, dt=0.2 * unit, pi=pi, **RANGE))

    assert judge(0.5).rate < 1  # the ultimate gain is near 1.3
    with pytest.raises(steadyhand.Refusal, match="unstable on a plant"):
        judge(1.6)


@pytest.mark.parametrize("pole", [[1, -2], [1, 0], [1, 0, 4]])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_lasting_mode_that_a_zero_hides_is_kept_and_refused(pole, outputs):
    tops = [[pole], [np.polymul(pole, [3])]][:outputs]
    plant = plant_of(tops, np.polymul(pole, [1, 1]), dt=0.01, tracked=0)
    assert plant.model.states == len(pole)
    with pytest.raises(steadyhand.Refusal, match="does not decay"):
        steadyhand.certify(plant)


@pytest.mark.parametrize("gain_error", [None, 0.1])
@pytest.mark.parametrize("delay", [0, [[1, 4]]])
@pytest.mark.parametrize("flipped", [False, True])
def test_entries_share_an_integrator_that_is_truly_one(gain_error, delay, flipped):
    top, bottom = [[2, -1]], [[[1, 0], [5, 1, 0]]]
    if flipped:
        top, bottom, delay = [[2], [-1]], [[[1, 0]], [[5, 1, 0]]], np.transpose(delay)
    plant = plant_of(top, bottom, gain_error=gain_error, delay=delay, tracked=0)
    for factors in ([q.low for q in plant.factors], [q.high for q in plant.factors]):
        poles = np.linalg.eigvals(linearise(plant, np.array(factors)).a)
        assert (abs(poles - plant.discrete) < 1e-6).sum() == 1


def test_nearly_shared_unstable_modes_stay_apart():
    assert plant_of([[1, 1], [1, 1]], [1, -1]).model.states == 1
    assert plant_of([[1, 1], [1, 1 + 1e-7]], [1, -1]).model.states == 2
    assert plant_of([[1, 1]], [[[1, -1], [1, -1 - 1e-7]]]).model.states == 2
    assert plant_of([[1e-14, 0], [0, 1e9]], [1, -1]).model.states == 2


@pytest.mark.parametrize("gain_error", [None, 0.05])
def test_dead_times_take_the_fewest_states(gain_error):
    """The Shell fractionator: 27 + 0 + 8 periods that no input's delay can take, and 7 lags."""
    gain = np.array([[4.05, 1.77, 5.88], [5.39, 5.72, 6.9], [4.38, 4.42, 7.2]])
    lag = np.array([[50, 60, 50], [50, 60, 40], [33, 44, 19]])
    dead = np.array([[27, 28, 27], [18, 14, 15], [20, 22, 0]])
    plant = plant_of(gain, np.stack([lag, lag**0], -1), delay=dead, gain_error=gain_error)
    assert plant.delay_max.tolist() == [18, 14, 0]
    assert plant.model.states == 42
    factors = np.random.default_rng(0).uniform(0.95, 1.05, len(plant.factors))
    gain = gain * (factors.reshape(3, 3) if gain_error else 1)
    since = np.maximum(np.arange(70) - dead[..., None], 0)
    assert steps(plant, factors) == pytest.approx(
        -gain[..., None] * np.expm1(-since / lag[..., None])
    )


def test_formulas_feedthrough_and_fractions_of_a_period_are_exact_at_the_samples():
    plant = plant_of(
        [["K", [3, 1]], [[2], "-K/2"]],
        [[["tau", 1], [6, 1]], [["known**2", "2*known", 1], 1]],
        delay=[[2.25, 1], [0.5, 3.5]],
        parameters={"K": [1, 3], "tau": [4, 8], "known": 2},
    )
    t, k, tau = np.arange(70.0), 2.5, 5
    exact = [
        [
            k * (1 - np.exp(-(t - 2.25) / tau)) * (t > 2.25),
            (1 - np.exp((1 - t) / 6) / 2) * (t >= 1),
        ],
        [2 * (1 - (0.75 + t / 2) * np.exp(0.25 - t / 2)) * (t > 0.5), -k / 2 * (t > 3.5)],
    ]
    assert steps(plant, [k, tau]) == pytest.approx(np.array(exact))


def test_a_gain_with_dead_time_is_certified_up_to_its_ultimate_gain():
    """An integrator on a delay of L periods is stable below 2 sin(pi / (4 L + 2)) a period."""
    ultimate = 2 * np.sin(np.pi / 26)

    def judge(ki, **delay):
        return steadyhand.certify(plant_of(-2, 1, pi={"kp": 0, "ki": -ki / 2}, **delay))

    assert judge(0.9 * ultimate, delay=6).rate < 1
    for delay in ({"delay": 6}, {"delay_min": 2, "delay_max": 6}):
        with pytest.raises(steadyhand.Refusal, match="unstable on a plant"):
            judge(1.02 * ultimate, **delay)


def test_a_file_holds_a_lag_with_ranges_and_a_discrete_function_keeps_its_poles(tmp_path):
    (tmp_path / "lag.toml").write_text(
        'dt = 1\nnumerator = "K"\ndenominator = ["tau", 1]\ndelay = 2\ngain_error = 0.1\n'
        "reference_min = 0\nreference_max = 1\n[parameters]\nK = [1, 2]\ntau = [20, 30]"
    )
    plant = steadyhand.read_plant(tmp_path / "lag.toml")
    assert (plant.discrete, plant.delay_max.tolist()) == (False, [2])
    assert response(plant, 0.1j, np.array([2, 25, 1.1])) == pytest.approx(2.2 / (2.5j + 1))
    system = (1 / (s + 1) / (s + 2) / (s + 3)).sample(0.002)
    a = linearise(steadyhand.from_control(system, **RANGE)).a
    assert np.sort(np.log(np.linalg.eigvals(a))) / 0.002 == pytest.approx([-3, -2, -1], rel=1e-5)


def test_a_realisation_that_is_another_plant_is_an_error(monkeypatch):
    true = realisation.chain

    def without_the_zero(entry, *timing):
        return true(entry._replace(numerator=entry.numerator[-1:]), *timing)

    def cancelled(entry, *timing):
        return true(entry._replace(numerator=[1], denominator=[1, 1], typical=[1, 1]), *timing)

    monkeypatch.setattr(realisation, "chain", without_the_zero)
    with pytest.raises(steadyhand.InputError, match="another frequency response"):
        plant_of([1e-6, 1], [1, 2, 1])
    monkeypatch.setattr(realisation, "chain", cancelled)
    with pytest.raises(steadyhand.InputError, match="lost a pole"):
        plant_of([1, -1], [1, 0, -1])


@pytest.mark.parametrize(
    ("top", "bottom", "keys", "words"),
    [
        (1, None, {}, "denominator is missing"),
        (1, "5*s + 1", {}, "A polynomial is a list"),
        (0, [1, 1], {}, "is zero"),
        (1, [0, 0], {}, "denominator of entry .0..0. is zero"),
        ([1, 1, 1], [1, 1], {}, "more zeros than poles"),
        (2, 1, {}, "feedthrough"),
        (2, 1, {"delay_max": 3}, "feedthrough"),
        (2, 1, {"delay": -1}, "must be from 0"),
        (1, [1, 1], {"A_error": 0.1}, "has no A_error"),
        (1, [1, 1], {"gain_error": -0.1}, "negative"),
        (1, [1, float("nan")], {}, "coefficient of denominator"),
        ([[1, 2], [3]], [1, 1], {}, "equal length"),
        ([[]], [1, 1], {}, "is zero"),
        ([[1, 2]], [[[1, 1]], [[1, 2]]], {}, "denominator is 2 x 1"),
        (1, ["tau", 1], {"parameters": {"tau": [-1, 2]}}, "undefined"),
        (1, ["tau", 1], {"parameters": {"tau": [1, 2], "K": 3}}, "the parameter K,"),
        ([[1], [1]], ["a", 1, 1], {"parameters": {"a": [1, 2]}, "delay": [[0], [1]]}, "order 2"),
        ([[1], [1]], [1, 0.5], {"discrete": True, "delay": [[0], [1.5]]}, "whole number"),
    ],
)
def test_bad_transfer_functions_name_the_cause(top, bottom, keys, words):
    with pytest.raises(steadyhand.InputError, match=words):
        plant_of(top, bottom, **keys)


def test_no_argument_beside_a_system_is_ignored():
    system = control.ss(-0.5, 1, 1, 0)
    assert steadyhand.from_control(system, dt=1, discrete=True, **RANGE).discrete
    for keys, words in [
        ({"discrete": False}, "the system is discrete"),
        ({"A": 3}, "unknown key 'A'"),
        ({"gain_eror": 0.1}, "did you mean gain_error"),
        ({"gain_error": 0.1}, "is for transfer functions"),
    ]:
        with pytest.raises(steadyhand.InputError, match=words):
            steadyhand.from_control(system.sample(1), **RANGE, **keys)


def test_a_slow_plant_of_high_order_and_huge_gain_is_certified():
    poles, zeros = -np.geomspace(5e-5, 500, 16), -np.geomspace(0.02, 3, 13)
    top, bottom = np.poly(zeros), np.poly(poles)
    ki = 1e-5 * bottom[-1] / top[-1]
    assert top[-1] / bottom[-1] > 1e4
    assert steadyhand.certify(plant_of(1e8 * top, bottom, dt=100, pi={"kp": 0, "ki": ki / 1e8}))
