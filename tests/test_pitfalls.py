"""Faults that users of similar tools report, and that no one part's tests would show."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.stats import binomtest
from small_loops import designed, first_order, pi_law, random_law

import steadyhand
from steadyhand.controller import law as control
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.loop.trainers import trainer_for
from steadyhand.runs import saved
from steadyhand.runs.evaluation import compare, scores_of
from steadyhand.runs.report.table import comparison_table
from steadyhand.runs.training import policy_of
from steadyhand.simulation.task import Task

CLOSED_LOOP = """
def closed_loop(step):
    x, commands = 0.0, []
    for k in range(10_000):
        commands.append(float(step([x], [(0.5, 4.0, -1.0, -6.0)[k // 250 % 4]])[0]))
        x += 0.05 * (commands[-1] - x)
    return commands
"""


@pytest.fixture(scope="module")
def with_units():
    units = {"input_units": "V", "measurement_units": "rad", "time_unit": "min"}
    return with_learned_part(design(Task(first_order(**units), 40), grow=False), residual=True)


def test_a_fresh_process_repeats_the_law_that_was_saved_for_10000_steps(tmp_path):
    law, names = random_law(designed("limited")), {}
    saved.save(tmp_path, designed("limited"), law)
    states = [control.start(np, law, np.zeros(1), np.zeros(1))]

    def step(y, r):
        states[0], command = control.step(np, law, states[0], np.array(y), np.array(r))
        return command

    exec(CLOSED_LOOP, names)
    expected = names["closed_loop"](step)
    program = f"import sys, steadyhand\n{CLOSED_LOOP}"
    program += "print(*closed_loop(steadyhand.load(sys.argv[1]).step))"
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=0, atol=1e-12)
    assert 2000 < (np.abs(expected) > 1.99).sum() < 8000


@pytest.mark.parametrize("name", ["controller.safetensors", "controller.json"])
def test_a_pickle_in_place_of_a_file_is_refused_and_not_run(name, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    saved.save(tmp_path, designed("limited"), designed("limited").law)
    (tmp_path / name).write_bytes(pickle.dumps(Marker()))
    for read in (steadyhand.load, steadyhand.check):
        with pytest.raises(steadyhand.InputError, match="cannot read"):
            read(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_each_amount_in_a_certificate_has_its_unit(with_units, tmp_path):
    saved.save(tmp_path, with_units, with_units.law)
    text = repr(steadyhand.check(tmp_path))
    assert set(re.findall(r"±\S+ (\S+) on (\w+)", text)) == {("V", "u0"), ("rad", "y0")}
    assert len(re.findall(r"±\S+ (?:V|rad) ", text)) == text.count("±")
    times = re.findall(r"(?:constant of at most|zero from|every|delay of) [\d.]+ (\w+)", text)
    assert times == ["min"] * 4


def test_an_evaluation_gives_counts_intervals_the_worst_case_and_units(with_units):
    task = with_units.task
    laws = {"controller": pi_law(task.plant, [[38.5]], [[5.0]])}  # unstable on about half
    result = compare(task, laws, False, 200, 0)
    scores = scores_of(task, laws, "set-points", False, 200, 0)["controller"]
    assert 20 < result["failures"] == scores.failed(task).sum() < 180
    exact = binomtest(result["failures"], 200, alternative="less").proportion_ci(0.95)
    assert result["failure_rate_at_most"] == pytest.approx(exact.high)
    cost = scores.cost.astype(float)
    assert np.ptp(result["cost_interval"]) == pytest.approx(3.92 * cost.std(ddof=1) / 200**0.5)
    assert cost[result["worst_episode"]] == result["worst_cost"] == cost.max()
    labels = " ".join(row[0] for row in comparison_table(result))
    assert all(unit in labels for unit in ("min", "rad", "V"))


def test_training_keeps_full_precision_and_what_is_certified_is_float64(with_units):
    trainer = trainer_for(with_units.task, policy_of(with_units), "gradient", 0)
    with jax.default_matmul_precision("bfloat16"):
        traced = str(jax.make_jaxpr(lambda state: trainer.advance(state, 0))(trainer.start()))
    assert traced.count("dot_general[") == traced.count("precision=(Precision.HIGHEST") > 0
    kinds = {np.asarray(leaf).dtype.name for leaf in jax.tree.leaves(random_law(with_units))}
    assert kinds == {"float64", "int64"}
