import jax.numpy as jnp
import numpy as np
import pytest
from small_loops import designed, random_law

from steadyhand.certificate.checker import verify
from steadyhand.controller.law import core
from steadyhand.learning import gradients


@pytest.mark.parametrize("size", [0.0, 0.1, 3.0, 1e30])
@pytest.mark.parametrize("name", ["limited", "unstable", "ring"])
def test_any_weights_keep_every_secant_slope_in_the_box(name, size):
    start = designed(name)
    law, faces = random_law(start, size=size), start.proof.box.faces
    assert verify(start.task.plant, law, start.proof).rate < 1
    z, s, step = np.random.default_rng(1).normal(0, 2, (3, 2000, faces.shape[1]))
    step += np.sign(step) * 1e-3
    here = core(law.core, z, s)
    for moved, (low, high) in (((z + step, s), faces[:2]), ((z, s + step), faces[2:])):
        slopes = (core(law.core, *moved) - here) / step
        assert (low - 1e-9 <= slopes).all() and (slopes <= high + 1e-9).all()


def test_gradient_descent_prices_a_constraint_and_skips_a_nan():
    def loss(weights, target):
        return ((weights - target) ** 2).sum(), weights[:1] - 0.4

    targets = np.full(600, 0.5)
    targets[[3, 300]] = np.nan
    start = gradients.start(jnp.zeros(2), 1)
    state, metrics = gradients.descend(loss, start, targets, np.array(600))
    assert metrics["skipped"] == 2
    # The Lagrangian is least at 0.5 less half the multiplier, which rises while that is above 0.4.
    assert state.multipliers > 0.05
    assert np.allclose(state.weights, [0.5 - state.multipliers[0] / 2, 0.5], atol=1e-2)
