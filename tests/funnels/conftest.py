import jax.numpy as jnp
import pytest

import steadyhand
from steadyhand.design.funnels.design import chain_design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.runs import saved
from steadyhand.simulation.task import Task


def tilting(state, torque, p):
    angle, speed = state
    speed = speed + 0.05 * (15 * jnp.sin(angle) + 3 * torque[0] / p["mass"])
    return jnp.array([angle + 0.05 * speed, speed])


@pytest.fixture(scope="session")
def pendulum():
    """Its torque holds it only within 0.41 rad, and the angle may not pass 0.33."""
    return steadyhand.nonlinear_plant(
        tilting,
        discrete=True,
        dt=0.05,
        parameters={"mass": (0.95, 1.05)},
        x_point=[0, 0],
        u_point=[0],
        u_min=-2,
        u_max=2,
        y_max=[0.33, float("inf")],
        tracked=[0],
        reference_min=-0.1,
        reference_max=0.15,
        load=0.05,
    )


@pytest.fixture(scope="session")
def design(pendulum):
    return with_learned_part(chain_design(Task(pendulum)), residual=True)


@pytest.fixture(scope="session")
def run(design, tmp_path_factory):
    folder = tmp_path_factory.mktemp("funnels")
    saved.save(folder, design, design.law)
    return folder
