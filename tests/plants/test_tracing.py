"""A traced model is the user's function, or it is refused."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import steadyhand
from steadyhand.plants import graph, tracing
from steadyhand.plants.recording import record


def plant_of(f, n=2, **keys):
    keys = {"x_point": [0] * n, "u_point": [0], "reference_min": 0, "reference_max": 1} | keys
    return steadyhand.nonlinear_plant(f, dt=0.1, **keys)


def rates(plant, *inputs):
    return plant.model.graph.evaluate(np, inputs)[: plant.model.shape[0]]


def in_contact(gap):
    return 7 * gap


@jax.custom_jvp
def steep(x):
    return 30 * x


steep.defjvp(lambda x, change: (steep(*x), -change[0]))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x, u, p: x.at[jnp.array([1, 5])].get(mode="fill", fill_value=0.0) + u, [8, 5]),
        (lambda x, u, p: jnp.take(x, jnp.array([9, 0]), fill_value=1.0) + u, [6, 7]),
        (lambda x, u, p: x.at[jnp.array([1, 5])].set(u[0], mode="drop"), [2, 5]),
        (lambda x, u, p: jax.jit(in_contact)(x) + u, [19, 26]),
        (lambda x, u, p: steep(x) + jax.lax.stop_gradient(u), [65, 95]),
        (lambda x, u, p: steadyhand.in_contact(x - 2.5) + u, [4.5, 5]),
        (lambda x, u, p: jnp.zeros(2, "float32").at[0].set(u[0].astype("float32")) + x, [7, 3]),
        (lambda x, u, p: x ** jnp.array([2.0, 3.0]) + jnp.array([u[0], 2])[1] * u, [14, 37]),
    ],
)
def test_functions_that_invite_a_misreading_are_traced_as_they_are(f, expected):
    assert rates(plant_of(f), 2.0, 3.0, 5.0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x, u, p: x.at[0].apply(lambda v: 30 * v) + u, r"'at\[\].apply'"),
        (lambda x, u, p: jnp.take(x, jnp.array([0, 9])), "outside its bounds"),
        (lambda x, u, p: x.astype("float16") + u, "'convert_element_type'"),
        (lambda x, u, p: jnp.log(x - 1), "undefined"),
        (lambda x, u, p: u - jnp.sign(x), "a sign as tanh"),
        (lambda x, u, p: jnp.linalg.solve(jnp.outer(x + 1, x + 1), x), "singular"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(f, words):
    with pytest.raises(steadyhand.InputError, match=words):
        plant_of(f)


def test_a_function_that_changes_between_calls_is_refused():
    calls = itertools.count(1)
    with pytest.raises(steadyhand.InputError, match="is not the function: the value"):
        plant_of(lambda x, u, p: u - next(calls) * x)


def test_a_wrong_value_or_slope_in_the_tracer_is_caught(monkeypatch):
    def f(x, u, p):
        return u - jnp.tan(x)

    with monkeypatch.context() as patch:
        patch.setitem(tracing._ELEMENTWISE, "tan", np.sin)
        with pytest.raises(steadyhand.InputError, match="the value of output 0 differs"):
            plant_of(f)
    wrong = graph.OPERATIONS["cos"]._replace(partials=lambda y, a: (graph.iv.sin(a),))
    monkeypatch.setitem(graph.OPERATIONS, "cos", wrong)
    with pytest.raises(steadyhand.InputError, match="the slope of output 0 differs"):
        plant_of(f)


STEPS = [
    lambda a, b, r: a * b + r.normal(size=3),
    lambda a, b, r: a / (2 + jnp.sin(b)) - jnp.cos(b[::-1]),
    lambda a, b, r: r.normal(size=(3, 3)).round() @ a + b @ r.normal(size=(3, 3)),
    lambda a, b, r: jnp.outer(a, b).T @ jnp.tanh(a),
    lambda a, b, r: jnp.tensordot(r.normal(size=(3, 3, 3)), jnp.outer(a, b), ([2, 0], [0, 1])),
    lambda a, b, r: jnp.stack([a, b, a]).sum(axis=int(r.integers(2))),
    lambda a, b, r: a.at[r.integers(-3, 6, 3)].get(mode="fill", fill_value=r.normal()),
    lambda a, b, r: a.at[r.integers(-3, 6, 3)].get(mode="clip") - jnp.roll(b, 1),
    lambda a, b, r: a.at[r.permutation(5)[:2]].set(b[:2], mode="drop"),
    lambda a, b, r: jnp.pad(a[1:], (1, 0), constant_values=r.normal()) + jnp.tile(b[:1], 3),
    lambda a, b, r: jnp.where(r.random(3) < 0.5, a, b),
    lambda a, b, r: jnp.clip(a, -0.3, 0.5) + jnp.maximum(a, b) * jnp.abs(b),
    lambda a, b, r: jax.nn.sigmoid(a) ** 1.5 + jax.nn.relu(b),
    lambda a, b, r: jnp.log(1 + a**2) * jax.lax.rsqrt(1 + b**4) + jnp.arctan(a),
    lambda a, b, r: (2 + jnp.sin(a)) ** jnp.tanh(b) * 10.0 ** r.integers(-9, 9),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_array_programs_are_traced_to_their_values(seed):
    def f(x, u, p):
        random, arrays = np.random.default_rng(seed), [x, x * p["k"] + u]
        for step in random.integers(len(STEPS), size=6):
            arrays.append(STEPS[step](arrays[-1], arrays[random.integers(len(arrays))], random))
        return arrays[-1] + arrays[1]

    plant = plant_of(f, 3, parameters={"k": (1, 2)})
    with jax.enable_x64():
        for v in np.random.default_rng(seed).uniform(-1, 1, (3, 5)):
            true = f(jnp.array(v[:3]), v[3:4], {"k": v[4]})
            assert rates(plant, *v) == pytest.approx(np.array(true), rel=1e-7, abs=1e-9)


def test_in_contact_is_an_ordinary_jax_function():
    gaps = jnp.array([-2.0, 3.0])
    assert jax.jit(steadyhand.in_contact)(gaps).tolist() == [-2, 0]
    assert jax.vmap(jax.grad(steadyhand.in_contact))(gaps).tolist() == [1, 0]


def test_a_numpy_function_is_recorded_in_the_order_of_its_arithmetic():
    recorded = record(lambda x, k: [(1 - k) * np.sin(x) + 0 * k, x * x], 2)
    assert [node.operation for node in recorded.nodes] == [
        "constant",
        "sub",
        "sin",
        "mul",
        "square",
    ]
    assert recorded.evaluate(np, [2.0, 3.0]) == [-2 * np.sin(2), 4]


def test_a_parameter_that_the_function_ignores_is_named():
    with pytest.raises(steadyhand.InputError, match="does not depend on the parameter mass,"):
        plant_of(lambda x, u, p: u - p["k"] * x, parameters={"mass": (1, 9), "k": (1, 2)})


def inertia(x):
    rows = jnp.outer(x, jnp.cos(x)) + jnp.diag(jnp.array([1.0, 2, 3]))
    return rows @ rows.T + jnp.eye(3)


def hypot(a, b):
    return a - b


SPELLINGS = {
    "solve": lambda x: jnp.linalg.solve(inertia(x) + jnp.triu(jnp.ones(3) * x[:, None]) / 4, x),
    "inverse": lambda x: x @ jnp.linalg.inv(inertia(x)) @ jnp.diag(x),
    "swapped rows": lambda x: jnp.linalg.solve(jnp.roll(jnp.diag(2 + x), 1, axis=0), x),
    "constant matrix": lambda x: jnp.linalg.solve(np.array([[0, 1, 2], [3, 0, 1], [1, 1, 0.0]]), x),
    "cholesky": lambda x: jax.scipy.linalg.solve(inertia(x), x, assume_a="pos"),
    "transposed": lambda x: jax.scipy.linalg.solve_triangular(inertia(x), x, trans=1),
    "from the right": lambda x: jax.lax.linalg.triangular_solve(inertia(x), x[None], lower=True),
    "geometry": lambda x: jnp.cross(x, x[::-1] ** 2) * jnp.hypot(x[0], 2) + jnp.linalg.norm(x + 2),
    "angles": lambda x: jnp.arctan2(x, 2 + x[0]) + jnp.arctan2(2 + x[1], x) + jnp.arccos(x / 2),
    "exponentials": lambda x: jnp.sinh(x) * jnp.log1p(x * x) + jax.nn.softplus(x) * jnp.cosh(x),
    "sums": lambda x: jnp.cumsum(x).at[jnp.array([0, 0])].add(x[1:]) + x.prod() * x.max(),
    "batches": lambda x: jnp.einsum("ij,ij->i", inertia(x), jnp.outer(x, x + 1)),
    "a Lagrangian": jax.grad(lambda x: x @ inertia(x) @ x),
    "a borrowed name": lambda x: jax.jit(hypot)(x, x[::-1]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_natural_spellings_are_traced_to_their_values(name):
    plant = plant_of(lambda x, u, p: SPELLINGS[name](x) + u, 3, state_min=-1, state_max=1)
    x = np.array([0.9, -0.6, 0.3])
    with jax.enable_x64():
        assert rates(plant, *x, 0.0) == pytest.approx(np.ravel(SPELLINGS[name](jnp.array(x))))


def test_a_pivot_that_can_vanish_is_passed_over_though_it_is_the_largest():
    def f(x, u, p):
        coupling = 2 * jnp.cos(x[0])
        return jnp.linalg.solve(jnp.array([[1, coupling], [coupling, 9]]), u - x)

    model = plant_of(f).model.graph
    box = [graph.Interval(-3, 3)] * 3
    assert all(np.isfinite(value.magnitude) for value, _ in model.bound(box, [0, 1]))


def test_an_angle_has_no_bounds_where_its_form_would_be_wrong():
    model = plant_of(
        lambda x, u, p: u + jnp.arctan2(x, 2 + x[::-1]), state_min=-1, state_max=1
    ).model.graph
    behind = [graph.Interval(-4, -3)] * 3
    assert np.isnan(model.bound(behind, [0])[0][0].magnitude)


@pytest.mark.parametrize(("power", "low"), [(1.35, 0.0), (2.5, 0.5), (0.4, 0.5)])
def test_the_slope_of_a_fractional_power_is_bounded_exactly_even_from_zero(power, low):
    model = record(lambda x: [(2 * x) ** power], 1)
    [(_, slope)] = model.bound([graph.Interval(low, 3)], [0], [graph.point(1.0)])
    ends = sorted(2 * power * (2 * x) ** (power - 1) for x in (low, 3))
    assert slope.low <= ends[0] and slope.high >= ends[1]
    assert [slope.low, slope.high] == pytest.approx(ends)
    assert np.isnan(model.bound([graph.Interval(-1e-9, 3)], [0], [graph.point(1.0)])[0][1].low)
