"""Small plants and controllers that several test files use."""

import functools

import jax
import numpy as np
from msgspec.structs import replace

import steadyhand
from steadyhand.design.analysis.blocks import choose_partition
from steadyhand.design.analysis.region import ellipsoids
from steadyhand.design.design import design
from steadyhand.design.designer import Designer
from steadyhand.design.learned_part import with_learned_part
from steadyhand.design.synthesis.given import own_law
from steadyhand.learning.policy import freeze, initial_weights
from steadyhand.plants.plant import OwnPID
from steadyhand.runs.training import policy_of
from steadyhand.simulation.task import Task


def first_order(**keys):
    """x' = -x + u, 10% uncertain, with a PI."""
    defaults = {"dt": 0.05, "A": -1, "B": 1, "A_error": 0.1, "B_error": 0.1}
    defaults |= {"reference_min": -1, "reference_max": 1, "pi": {"kp": 3, "ki": 5}}
    return steadyhand.linear_plant(**defaults | keys)


def ring(size, coupling=0.3, **keys):
    """Lags that each feel both neighbours: past twelve inputs it is proved block by block."""
    one = np.eye(size)
    a = -one + coupling * (np.roll(one, 1, 0) + np.roll(one, -1, 0))
    pi = {"kp": 4 * one, "ki": 6 * one}
    return first_order(A=a, B=one, A_error=0.1 * one, B_error=0.1 * one, **{"pi": pi} | keys)


PLANTS = {
    "limited": lambda: first_order(u_min=-2, u_max=2, rate_limit=20, delay_max=0.05),
    "unstable": lambda: first_order(A=1, u_min=-20, u_max=20, pi={"kp": 6, "ki": 6}),
    "ring": lambda: ring(13),
}


@functools.cache
def designed(name):
    plant = PLANTS[name]()
    return with_learned_part(
        in_ellipsoid(plant) if name == "unstable" else design(Task(plant)), residual=True
    )


def in_ellipsoid(plant, grow=True):
    """The proof that a design falls back on, where impulse responses bound too little."""
    designer = Designer(Task(plant), choose_partition(plant), grow, hurry=False)
    return designer.finished(designer.held(next(ellipsoids(plant))))


def random_law(start, seed=0, size=1.0):
    """The law of random weights: training could have produced it."""
    policy, rng = policy_of(start), np.random.default_rng(seed)
    weights = initial_weights(policy, seed)
    return freeze(policy, jax.tree.map(lambda w: size * rng.normal(size=w.shape), weights))


def pi_law(plant, kp, ki):
    """The law of u = kp e + ki integral(e), with back-calculation."""
    kp, ki = np.array(kp, float), np.array(ki, float)
    given = OwnPID(kp, ki, 0 * kp, 0.0, np.ones(kp.shape[1]), 0.0)
    return own_law(plant.replace(controller=given, structure=None))


def changed(whole, path, change):
    """`whole`, with `change` applied to the part at a dotted path."""
    if not path:
        return change(whole) if callable(change) else change
    key, _, rest = path.partition(".")
    if key.isdigit():
        at = int(key)
        return (*whole[:at], changed(whole[at], rest, change), *whole[at + 1 :])
    new = {key: changed(getattr(whole, key), rest, change)}
    return whole._replace(**new) if isinstance(whole, tuple) else replace(whole, **new)


def times(factor):
    return lambda value: value * factor
