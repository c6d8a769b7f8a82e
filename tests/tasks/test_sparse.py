"""Large plants and their controllers, kept by their non-zero entries, against the dense forms."""

import dataclasses

import jax
import msgspec
import numpy as np
import pytest
from small_loops import designed, random_law, ring

import steadyhand
from steadyhand import documents
from steadyhand.controller import build
from steadyhand.controller import law as control
from steadyhand.controller.arrays import Sparse
from steadyhand.controller.storage import pack
from steadyhand.design.synthesis.given import own_law
from steadyhand.errors import InputError
from steadyhand.runs.comparing import same
from steadyhand.simulation import decimation, sampled
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.simulator import Simulator, simulate
from steadyhand.simulation.task import Task

COUNT = 40


def loops(own, push, dt, hub=0.0, **keys):
    """A chain of like loops, each of which measures its first state."""
    one, first = np.eye(COUNT), np.eye(len(own), 1)
    links = np.eye(COUNT, k=1) - 0.5 * np.eye(COUNT, k=-1)
    links[0, 1:] = links[1:, 0] = hub
    a = np.kron(one, own) + 0.1 * np.kron(links, first @ first.T)
    b = np.kron(one, np.array(push, float)[:, None])
    keys = {"A": a, "A_error": 0.1 * abs(a), "B": b, "B_error": 0.1 * abs(b)} | keys
    return steadyhand.linear_plant(
        C=np.kron(one, first.T), dt=dt, reference_min=-1, reference_max=1, load=0.1, **keys
    )


def with_formulas():
    a = (np.eye(2 * COUNT, k=1) - np.eye(2 * COUNT)).tolist()
    a[0][0], a[7][3] = "-1 / tau", "tau"
    return loops(np.eye(2), [0, 1], 0.1, A=a, A_error=None, parameters={"tau": (0.5, 2)})


PLANTS = {
    "springs in odd units": lambda: loops([[0, 1e-4], [-2e5, -1]], [0, 1e4], 0.05),
    "stiff": lambda: loops([[-1, 1], [0, -60]], [0, 60], 0.05),
    "integrators": lambda: loops(np.eye(3, k=1), [0, 0, 1], 0.5),
    "a hub": lambda: loops([[-1, 1], [0, -2]], [0, 1], 0.1, hub=0.2),
    "discrete": lambda: loops([[0.7, 0.2], [0, 0.5]], [0, 1], 1, discrete=True),
    "formulas": with_formulas,
}


@pytest.mark.parametrize("name", PLANTS)
def test_a_sparse_plant_steps_and_rests_as_its_dense_matrix_does(name):
    task = dataclasses.replace(Task(PLANTS[name](), segment=30), decimation=3)
    plant, rng = task.plant, np.random.default_rng(0)
    episodes = task.episodes(Draws(0, 0, 0, 3), shifted=True)
    factors = task.factors(Draws(0, 0, 0, 3), shifted=True)
    assert task.sparse and episodes.dynamics.ndim == 2

    output, none = rng.uniform(-1, 1, (3, COUNT)), np.zeros((3, 0))
    rest = task.equilibrium(factors, output, none)
    assert rest[2].all()
    for found, dense in zip(rest, sampled.equilibrium(plant, factors, output, none), strict=True):
        np.testing.assert_allclose(found, dense, rtol=1e-7, atol=1e-9)

    @jax.jit
    def step(simulator, episodes, u):
        now = simulator.advance(episodes, simulator.start(episodes), 0, u)
        return now.state, simulator.sense(episodes, now, 1).output

    x, u, n = rest[0] * rng.normal(size=rest[0].shape), output, plant.model.states
    matrix, both = sampled.dynamics(plant, factors, 3), np.hstack([x, u])
    state, measured = step(Simulator.of(task), episodes._replace(state=x), u)
    exact, size = np.einsum("eij,ej->ei", matrix[:, :n], both), abs(matrix[:, :n]).max(0)
    assert (abs(state - exact) <= 1e-6 * size @ abs(both).max(0)).all()
    np.testing.assert_allclose(measured, np.einsum("eij,ej->ei", matrix[:, n:, :n], state))


def test_a_rest_that_does_not_exist_is_not_found():
    task = Task(loops([[-1, 0], [0, -1]], [0, 1], 0.1))  # no input reaches an output
    factors = task.factors(Draws(0, 0, 0, 2), False)
    state, _, found = task.equilibrium(factors, np.ones((2, COUNT)), np.zeros((2, 0)))
    assert task.sparse and not found.any() and not state.any()


def test_a_sparse_loop_has_the_run_and_the_gradient_of_the_dense_one():
    plant = ring(70, u_min=-2, u_max=2, noise=0)
    task, dense, law = Task(plant, segment=5), Task(plant, segment=5), own_law(plant)
    vars(dense)["sparse"] = None

    def gradient(task, law):
        episodes = task.episodes(Draws(0, 0, 0, 2))

        def cost(state):
            run = simulate(Simulator.of(task), law, episodes._replace(state=state), 11)
            return run.error.sum(), run.command

        return jax.grad(cost, has_aux=True)(episodes.state)

    assert task.sparse and isinstance(build.sparse(law).linear.dynamics, Sparse)
    for found, exact in zip(gradient(task, build.sparse(law)), gradient(dense, law), strict=True):
        np.testing.assert_allclose(found, exact, atol=2e-5 * abs(exact).max())


def test_a_sparse_law_gives_the_same_commands_and_is_saved_as_the_same(monkeypatch):
    law, rng = random_law(designed("ring"), 0, 0.3), np.random.default_rng(0)
    monkeypatch.setattr(build, "SPARSE_INPUTS", 2)
    laws = law, build.sparse(law)
    assert isinstance(laws[1].residual.watch, Sparse) and same(*map(pack, laws))
    first = rng.normal(size=(3, 13))
    states = [control.override(x, control.take_over(np, x, *first), first[0]) for x in laws]
    for y, r in rng.normal(size=(5, 2, 13)):
        states = [control.step(np, *pair, y, r)[0] for pair in zip(laws, states, strict=True)]
        for exact, found in zip(*map(jax.tree.leaves, states), strict=True):
            np.testing.assert_allclose(found, exact, atol=1e-12)
    assert states[0].budget.level.all()


def test_many_loops_are_decimated_as_far_as_their_eigenvalues_allow(monkeypatch):
    task = Task(ring(COUNT, dt=0.001))
    found = decimation.decimation_for(task, own_law(task.plant), 1000)
    monkeypatch.setattr(decimation, "MOST_EXACT", COUNT)
    assert 50 < found == decimation.decimation_for(task, own_law(task.plant), 1000) < 200


class Matrices(msgspec.Struct):
    matrix: np.ndarray


def test_a_matrix_of_nearly_all_zeros_is_saved_by_its_entries(tmp_path):
    matrix = np.eye(300, 400, 5) * np.arange(400)
    documents.write(tmp_path, "some", Matrices(matrix))
    assert (documents.read(tmp_path, "some", Matrices).matrix == matrix).all()
    assert (tmp_path / "some.safetensors").stat().st_size < 6000
    assert not same(matrix, np.roll(matrix, 1)) and not same(matrix, 2 * matrix)
    saved = msgspec.json.decode((tmp_path / "some.json").read_bytes())
    entries = saved["content"]["matrix"]
    for change, words in (
        ({"shape": [10**6, 10**6]}, "exceed 2 GiB"),
        ({"shape": [-300, 400]}, "cannot read"),
        ({"shape": [30, 400]}, "do not fit"),
        ({"places": [-1], "values": [1.0]}, "do not fit"),
        ({"places": [3, 3], "values": [1.0, 2.0]}, "do not fit"),
        ({"values": [1.0]}, "do not fit"),
        ({"shape": [300, 401]}, "changed after"),
    ):
        saved["content"]["matrix"] = entries | change
        (tmp_path / "some.json").write_bytes(msgspec.json.encode(saved))
        with pytest.raises(InputError, match=words):
            documents.read(tmp_path, "some", Matrices)
