"""Every bound holds at every point tried."""

import json
from fractions import Fraction

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steadyhand
from steadyhand.plants.graph import OPERATIONS, Graph
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.plant import ranges

numbers = st.floats(-1e6, 1e6).filter(lambda x: x == 0 or abs(x) > 1e-6)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(numbers, numbers)
def test_arithmetic_rounds_outward_of_the_exact_result(a, b):
    for name in ("add", "sub", "mul", "div")[: 4 if b else 3]:
        exact = OPERATIONS[name].value(None, Fraction(a), Fraction(b))
        bound = OPERATIONS[name].bound(point(a), point(b))
        assert Fraction(float(bound.low)) <= exact <= Fraction(float(bound.high))


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {"in_contact"}))
def test_each_operation_bounds_its_values_and_secant_slopes(name):
    rng, operation = np.random.default_rng(0), OPERATIONS[name]
    ends = np.sort(rng.normal(0, 3, (operation.arity, 2, 400)), axis=1)
    boxes = [Interval(*pair) for pair in ends]
    here, there = rng.uniform(ends[:, 0], ends[:, 1], (2, operation.arity, 400))
    with np.errstate(all="ignore"):
        result = operation.bound(*boxes)
        change = point(0.0)
        for partial, step in zip(operation.partials(result, *boxes), there - here, strict=True):
            change = change + partial * point(step)
        before, after = operation.value(np, *here), operation.value(np, *there)
    defined = np.isfinite(result.magnitude + change.magnitude)
    assert defined.sum() > 50
    assert ((result.low <= before) & (before <= result.high))[defined].all()
    assert (abs(after - before - change.centre) <= change.radius + 1e-9)[defined].all()
    assert not defined[np.isnan(before)].any()


def awkward(x, u, parameters):
    turn = jnp.array([[0.0, 1.0], [-parameters["k"], -0.3]])
    drag = jnp.clip(x[1], -0.2, 0.2) * jnp.abs(x[0]) + jax.nn.sigmoid(x[0]) ** 1.5
    push = jnp.zeros(2).at[1].set(jnp.tan(0.3 * u[0]) / jnp.sqrt(2 + x[0] ** 3) - drag)
    return turn @ jnp.sin(x[::-1])[::-1] + push * jnp.sum(jnp.exp(-(x**2)))


def plant_of(f, **keys):
    keys = {"x_point": [0, 0], "u_point": [0], "parameters": {"k": (1, 2)}} | keys
    return steadyhand.nonlinear_plant(f, dt=0.1, reference_min=0, reference_max=1, **keys)


def test_a_traced_model_equals_its_function_and_bounds_its_jacobian():
    plant = plant_of(awkward)
    graph = msgspec.json.decode(msgspec.json.encode(plant.model.graph), type=Graph)
    window = plant.near(np.array([1.0, 0.5, 2.0]))
    bounds = plant.model.bounds(*plant.everything, ranges(plant.factors), window)[:2, :3]
    points = np.random.default_rng(0).uniform([-1, -0.5, -2, 1], [1, 0.5, 2, 2], (300, 4))

    def f(v):
        return awkward(v[:2], v[2:3], {"k": v[3]})

    with jax.enable_x64():
        values, slopes = jax.jit(jax.vmap(lambda v: (f(v), jax.jacfwd(f)(v)[:, :3])))(points)
        values, slopes = np.array(values), np.array(slopes)
    assert np.allclose(np.transpose(graph.evaluate(np, list(points.T))[:2]), values, atol=1e-12)
    assert ((bounds.low <= slopes) & (slopes <= bounds.high)).all()
    assert (bounds.high - bounds.low <= 3 * np.ptp(slopes, axis=0)).all()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x, u, p: jnp.floor(x), "'floor'"),
        (lambda x, u, p: jnp.where(x > 0, x, 0.0), "'gt'"),
        (lambda x, u, p: x if x[0] > 0 else -x, "must not branch"),
        (lambda x, u, p: np.sin(x), "jax.numpy"),
        (lambda x, u, p: x[:1], "returns 1 numbers"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(f, words):
    with pytest.raises(steadyhand.InputError, match=words):
        plant_of(f)


def test_a_saved_graph_with_an_unlisted_operation_is_refused():
    saved = json.dumps({"inputs": 1, "nodes": [["eval", [0]]], "outputs": [1]})
    with pytest.raises(msgspec.ValidationError, match="'eval' is not one of"):
        msgspec.json.decode(saved, type=Graph)
