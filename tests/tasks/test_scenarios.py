"""Each kind of scenario is what its name says, on every kind of plant."""

import functools

import jax
import numpy as np
import pytest
from small_loops import first_order

import steadyhand
from steadyhand.design.synthesis.given import own_law
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scoring import Scorer
from steadyhand.simulation.simulator import Simulator, simulate
from steadyhand.simulation.task import Task

QUIET = {"noise": 0, "load": 0.3}
PLANTS = {
    "limited": lambda: first_order(**QUIET, u_min=-2, u_max=3, u_point=1, y_point=0.2),
    "integrator": lambda: first_order(**QUIET, A=0, A_error=0, delay=0.07),
    "disturbed": lambda: first_order(**QUIET, E=[[1, 2]], disturbance=0.3, measured=[False, True]),
    "unmodelled": lambda: first_order(
        **QUIET, unmodelled_frequency=40, unmodelled_low=0.2, delay=0.05, jitter=0.02
    ),
    "nonlinear": lambda: steadyhand.nonlinear_plant(
        lambda x, u, p: u - p["k"] * x**2,
        parameters={"k": (0.9, 1.1)},
        **{"x_point": [1], "u_point": [1], "reference_min": 0.7, "reference_max": 2, "dt": 0.05},
        **QUIET | {"pi": {"kp": 3, "ki": 5}},
    ),
}


@functools.cache
def task_of(name):
    return Task(PLANTS[name](), segment=60, response=10.0)


def run(task, episodes):
    found = simulate(Simulator.of(task), own_law(task.plant), episodes, task.length())
    return jax.tree.map(np.array, found)


def drawn(task, kind, count=200):
    return task.episodes(Draws(0, 0, 0, count), kind)


def course(episodes, steps=120):
    return np.array([episodes.course.at(np, k) for k in range(-1, steps)])


@pytest.mark.parametrize("name", PLANTS)
def test_an_episode_starts_at_a_true_rest_anywhere_under_a_load(name):
    task = task_of(name)
    episodes = drawn(task, "step")
    sample = run(
        task, episodes._replace(course=episodes.course._replace(sizes=0 * episodes.course.sizes))
    )
    assert sample.error.max() < 1e-5 and episodes.settled.all()
    assert np.ptp(sample.output[0]) > 0.8 * task.plant.reference_span
    assert np.ptp(episodes.course.base[:, 1]) > 0.5


@pytest.mark.parametrize("kind", task_of("limited").kinds)
def test_references_keep_to_the_range_and_episode_k_is_the_same_in_any_batch(kind):
    task = task_of("limited")
    episodes, alone = drawn(task, kind), task.episodes(Draws(0, 0, 17, 1), kind)
    reference = run(task, episodes).reference
    assert abs(reference).max() <= 1 + 1e-6
    assert (
        np.ptp(np.vstack([episodes.course.base[None, :, :1], reference]), axis=0) > 1e-4
    ).mean() == pytest.approx(float(kind != "load change"), abs=0.05)
    for many, one in zip(*map(jax.tree.leaves, (episodes, alone)), strict=True):
        np.testing.assert_allclose(many[17], one[0], atol=1e-12)


def test_steps_go_from_half_a_percent_to_the_whole_range():
    sizes = np.ptp(course(drawn(task_of("limited"), "step", 1000))[..., 0], axis=0) / 2
    assert 0.005 <= sizes.min() < 0.0055 and 0.95 < sizes.max() <= 1
    assert np.median(sizes) == pytest.approx(0.005**0.5, rel=0.25)


def test_saturation_reaches_a_limit_and_only_where_there_is_one():
    task = task_of("limited")
    command = run(task, drawn(task, "saturation")).command
    assert ((command == 3) | (command == -2)).any(axis=(0, 2)).mean() > 0.9
    assert "saturation" not in task_of("integrator").kinds


def test_each_disturbance_moves_in_its_own_kind_and_the_law_gets_the_measured_one():
    task = task_of("disturbed")
    for kind, moving in (("load change", [1, 2]), ("measured disturbance", [3])):
        episodes = drawn(task, kind)
        assert np.flatnonzero(np.ptp(course(episodes), axis=0).max(axis=0)).tolist() == moving
    simulator = Simulator.of(task)
    told = simulator.sense(episodes, simulator.start(episodes), 30).disturbance
    np.testing.assert_allclose(told[:, 0], course(episodes)[31, :, 3], atol=1e-6)
    assert run(task, episodes).error.max() > 0.01


def test_a_load_after_a_move_is_scored_from_its_start():
    task = task_of("limited")
    episodes = drawn(task, "load after a move")
    sample, loads = run(task, episodes), course(episodes)[..., 1]
    loaded = loads[1:] != loads[0]
    assert not loaded[:30].any() and loaded[70:].all()
    error = abs(sample.reference - sample.output)[..., 0] * task.error_weights
    np.testing.assert_allclose(sample.error, error * loaded, atol=1e-6)
    assert error[0].min() > 0


def test_an_outer_loop_brings_the_outputs_integral_to_its_target():
    task = task_of("limited")
    episodes = drawn(task, "outer loop")
    sample = simulate(Simulator.of(task), own_law(task.plant), episodes, 3000)
    position = (np.array(sample.output, float) - episodes.course.base[:, :1]).sum(axis=0)
    np.testing.assert_allclose(position, episodes.outer.kick / episodes.outer.gain, rtol=0.01)


def test_a_delay_between_periods_shares_an_impulse_between_two():
    task = Task(first_order(A=0, A_error=0, B_error=0, delay=0.065, load=0), segment=10)
    simulator, episodes = Simulator.of(task), drawn(task, "set-points", 1)
    now, states = simulator.start(episodes), []
    for k in range(4):
        now = simulator.advance(episodes, now, k, np.full((1, 1), float(k == 0)))
        states.append(now.state[0, 0] / 0.05)
    assert states == pytest.approx([0, 0.7, 1, 1])


def test_an_angle_has_no_error_after_going_the_short_way_round():
    keys = {"reference_min": -np.pi, "reference_max": np.pi, "wrap": 2 * np.pi}
    task = Task(first_order(A=0, A_error=0, load=0, **keys), segment=200, response=10.0)
    law = own_law(task.plant)
    assert Scorer(task, law)(law, drawn(task, "set-points"), "set-points").final_error.max() < 0.01


def test_each_term_of_the_users_cost_is_as_the_manual_says():
    def own(measurement, reference, command, last):
        return 0.5 * command[0] ** 2

    weights = {"overshoot": 2, "effort": 3, "travel": 0.1}
    task = Task(first_order(pi={"kp": 3, "ki": 30}, cost=weights), 60, response=10.0, cost=own)
    episodes, law = drawn(task, "step", 8), own_law(task.plant)
    y, r, u, error = (np.squeeze(signal) for signal in run(task, episodes))
    beyond = abs(y - np.clip(y, np.minimum(y[0], r), np.maximum(y[0], r))) / 2
    effort = ((u - episodes.command.T) / 2) ** 2 / episodes.size
    travel = abs(np.diff(u, axis=0, prepend=episodes.command.T)) / 2
    expected = (error + 2 * beyond + 3 * effort + 0.1 * 10 * travel + 0.5 * u**2).sum(axis=0) * 0.05
    scores = Scorer(task, law)(law, episodes)
    np.testing.assert_allclose(scores.objective, expected, rtol=2e-3)
    np.testing.assert_allclose(scores.overshoot, beyond.max(axis=0) / episodes.size, rtol=1e-3)
    assert scores.overshoot.min() > 0.1


def test_a_profile_beside_the_plant_file_is_a_kind_of_its_own(tmp_path):
    (tmp_path / "day.csv").write_text(
        "\ufeffTime, y0, u0\r\n7,0,0.1\r\n8,0,0.1\r\n8,0.5,0.1\r\n9,1,-0.1\r\n"
    )
    keys = 'dt = 0.05\nA = -1\nB = 1\nreference_min = -1\nreference_max = 1\nprofiles = ["day.csv"]'
    (tmp_path / "plant.toml").write_text(keys)
    task = Task(steadyhand.read_plant(tmp_path / "plant.toml"), segment=60, response=10.0)
    assert task.kinds[-1] == "profile day"
    found = course(drawn(task, "profile day", 1))[1:, 0]
    np.testing.assert_allclose(found[[0, 19, 20, 30, 40, 100], 0], [0, 0, 0.5, 0.75, 1, 1])
    np.testing.assert_allclose(found[[0, 20, 30, 100], 1], [0.1, 0.1, 0, -0.1], atol=1e-12)


def test_a_profile_may_be_saved_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "day.csv").write_text("Monday;;\ntime;y0;\n0;0,5;\n;;\n2,5;-1;\n")
    (profile,) = first_order(profiles=tmp_path / "day.csv").profiles
    assert profile.times.tolist() == [0, 2.5] and profile.values.tolist() == [[0.5], [-1]]


def test_episodes_cover_the_whole_of_a_long_profile(tmp_path):
    times = np.arange(0, 100, 0.01)
    table = np.column_stack([times, times / 50 - 1])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="time,y0", comments="")
    task = Task(first_order(profiles=tmp_path / "log.csv"), segment=60, response=10.0)
    found = course(drawn(task, "profile log"))[..., 0]
    assert found.min() < -0.99 and found.max() > 0.99
    assert np.median(np.diff(found, axis=0)) == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows of numbers"),
        ("time,speed\n0,1\n1,2", "among y0, u0"),
        ("time,y0\nms,V\n0,1\n1,2", "with no units"),
        ("time,y0\n0,1\n1,high", "line 3"),
        ("time,y0\n0,1\n1", "line 3"),
        ("time,y0\n0,1\n1,nan", "line 3"),
        ("time,y0\n1,1\n0,2", "in order of time"),
        ("time,y0\n0,1", "two rows"),
    ],
)
def test_a_bad_profile_is_refused_by_its_cause(text, words, tmp_path):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(steadyhand.InputError, match=words):
        first_order(profiles=[tmp_path / "bad.csv"])


@pytest.mark.parametrize(
    ("cost", "words"),
    [
        ({"overshot": 1}, "did you mean overshoot"),
        ({"effort": -1}, "at least 0"),
        ({"travel_limit": 0.5}, "at least 1"),
        (abs, "goes in Task"),
    ],
)
def test_a_bad_cost_is_refused_by_its_cause(cost, words):
    with pytest.raises(steadyhand.InputError, match=words):
        first_order(cost=cost)
