import jax
import numpy as np
import pytest
from small_loops import designed, first_order

from steadyhand.controller import law as control
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.loop.environment import bounded_actor
from steadyhand.learning.policy import freeze, initial_weights
from steadyhand.runs.training import policy_of
from steadyhand.simulation.task import Task


def slow_loop():
    """It trains several periods at a step."""
    return with_learned_part(design(Task(first_order(dt=0.001)), grow=False), residual=True)


@pytest.mark.parametrize("name", ["limited", "ring", "slow"])
def test_the_actor_that_learns_is_the_law_that_ships(name):
    policy, rng = (
        policy_of(slow_loop() if name == "slow" else designed(name)),
        np.random.default_rng(0),
    )
    weights = jax.tree.map(lambda w: 0.3 * rng.normal(size=w.shape), initial_weights(policy, 0))
    law = freeze(policy, weights)
    scale = law.frame.command_scale
    z, held, z_rest, held_rest = rng.normal(size=(4, 7, len(scale)))
    features = rng.uniform(0, 0.5, size=(7, law.residual.gather.max() + 1))

    seen = np.hstack([z, held, z_rest, held_rest, np.full((7, 1), 0.5), features])
    action = jax.jit(bounded_actor)(policy, weights, seen)

    beyond_pi, push = np.split(np.asarray(action), 2, axis=1)
    command = control.core(law.core, z * scale, held * scale)
    at_rest = control.core(law.core, z_rest * scale, held_rest * scale) / scale - z_rest - held_rest
    np.testing.assert_allclose(0.5 * beyond_pi + z + held + at_rest, command / scale, atol=1e-4)
    np.testing.assert_allclose(push, law.residual.action(np, features), atol=1e-4)
