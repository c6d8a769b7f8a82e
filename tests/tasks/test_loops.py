"""The simulators, against the equations that they stand for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.controller.build import standard_features
from steadyhand.experiments.peg_touch.task import peg_touch
from steadyhand.learning.loop.environment import LoopEnvironment
from steadyhand.learning.loop.objective import draw_pool
from steadyhand.plants.formula_plant import formula_plant
from steadyhand.runs.evaluation import contenders, scores_of
from steadyhand.simulation.cost import StepCost
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.sampled import equilibrium
from steadyhand.simulation.simulator import Simulator, simulate
from steadyhand.simulation.task import Task

ROBUST_PI = np.diag([2.84, 0.069]), np.diag([40.6, 2.8])


@pytest.mark.parametrize("periods", [0, 1, 3])
def test_an_impulse_comes_out_exactly_as_late_as_the_delay(periods):
    task = Task(first_order(delay=0.05 * periods, load=0), segment=10)
    simulator, episodes = Simulator.of(task), task.episodes(Draws(0, 0, 0, 2))
    now, moved = simulator.start(episodes), []
    for k in range(6):
        now = simulator.advance(episodes, now, k, jnp.full((2, 1), float(k == 0)))
        moved.append(bool(now.state.any()))
    assert moved.index(True) == periods


def test_peg_touch_is_the_papers_equation_6():
    task = peg_touch()
    episodes = task.episodes(Draws(0, 0, 0, 200), shifted=True)
    run = simulate(Simulator.of(task), pi_law(task.plant, *ROBUST_PI), episodes, 40)
    tau_x, tau_z, k_s, k_1, k_2 = episodes.dynamics.T
    x, z = episodes.state.T
    assert 0.02 <= tau_x.min() < 0.025 and 38 < k_s.max() <= 40 and not episodes.course.sizes.any()
    assert (np.abs(z - k_1 * np.sin(x) - k_2 * np.cos(x) - 0.05) <= 0.05).all()
    for output, command in zip(np.array(run.output), np.array(run.command), strict=True):
        force = k_s * np.minimum(z - k_1 * np.sin(x) - k_2 * np.cos(x), 0)
        assert np.allclose(output, np.column_stack([x, force]), atol=1e-4)
        x, z = x + 0.01 / tau_x * (command[:, 0] - x), z + 0.01 / tau_z * (command[:, 1] - z)


def test_a_continuous_nonlinear_plant_is_integrated_accurately():
    keys = {"x_point": [1], "u_point": [1], "reference_min": 1, "reference_max": 2, "load": 0}
    task = Task(steadyhand.nonlinear_plant(lambda x, u, _: u - x**2, dt=0.5, **keys), segment=10)
    simulator, episodes = Simulator.of(task), task.episodes(Draws(0, 0, 0, 1))
    after = simulator.advance(episodes, simulator.start(episodes), 0, jnp.zeros((1, 1)))
    assert after.state[0, 0] + 1 == pytest.approx(1 / 1.5, rel=1e-4)


def test_each_reset_of_the_learning_environment_is_a_new_plant_with_a_clear_integrator():
    task = Task(first_order(), segment=2, response=1.0)
    law = pi_law(task.plant, [[3.0]], [[5.0]])
    pool, cost = draw_pool(task, law, 0, ["set-points"]), StepCost.of(task, law)
    law = law._replace(features=standard_features(law.frame, law.linear))
    environment = jax.device_put(LoopEnvironment(Simulator.of(task), cost, law, pool, 4))
    (state, _), (other, _) = (environment.reset(jax.random.key(seed), 8) for seed in (0, 1))
    assert not np.allclose(state.drawn.episodes.dynamics, other.drawn.episodes.dynamics)
    assert not state.memory.linear.any()
    for k in range(4):
        state, _, reward, terminated, truncated = environment.step(state, jnp.zeros((8, 1)), None)
        assert (reward < 0).all() and not terminated.any() and (truncated == (k == 3)).all()


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.slow
def test_a_short_run_on_peg_touch_already_beats_the_robust_pi(tmp_path):
    run = steadyhand.train("peg-touch", tmp_path, steps=1_500_000, progress=False)
    assert steadyhand.check(run).summary()["scope"] == "in contact"
    task, laws = contenders(run)
    laws = {"ours": laws["controller"], "core": laws["pi"], "fixed": pi_law(task.plant, *ROBUST_PI)}
    for shifted, share, other in ((False, 0.55, "fixed"), (True, 1.0, "core")):
        scores = scores_of(task, laws, "set-points", shifted, 1024, 0)
        assert scores["ours"].mean_cost < share * scores[other].mean_cost
        assert not scores["ours"].failed(task).any()
    for kind in steadyhand.evaluate(run, episodes=256)["kinds"].values():
        assert kind["ratio"] <= 1.0001


@pytest.mark.parametrize("seed", range(8))
def test_the_operating_point_is_found_as_its_own_rest_despite_rounding(seed):
    feed, first, second, flow = np.random.default_rng(seed).uniform(0.5, 2, 4).tolist()
    plant = formula_plant(
        {
            "rates": {
                "upper": f"{feed} * u - {first} * sqrt(upper)",
                "lower": f"{first} * sqrt(upper) - {second} * sqrt(lower)",
            },
            "x_point": [(feed * flow / first) ** 2, (feed * flow / second) ** 2],
            **{"inputs": ["u"], "u_point": [flow], "tracked": ["lower"], "dt": 0.1},
            **{"reference_min": 0.1, "reference_max": 4},
        }
    )
    none = np.zeros((1, 0))
    *moved, found = equilibrium(plant, none, plant.y_point[None, plant.tracked], none)
    assert found.all() and abs(np.hstack(moved)).max() < 1e-9
