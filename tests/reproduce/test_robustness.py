"""The uncertified baselines, slope space, and the experiment that compares them."""

import csv
import shutil

import jax
import numpy as np
import pytest
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.controller.law import core
from steadyhand.experiments.peg_touch.baselines import BaselineJob
from steadyhand.experiments.peg_touch.task import SHIFTED, TRAINING
from steadyhand.experiments.reproduce.findings import Result
from steadyhand.experiments.reproduce.slopes import final_slopes, stability_margin
from steadyhand.learning.policy import initial_weights
from steadyhand.runs import saved
from steadyhand.runs.config import TrainConfig
from steadyhand.runs.evaluation import scores_of


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("baseline") / "free"
    return steadyhand.train("peg-touch", out, algorithm="ppo-free", steps=1, progress=False)


@pytest.fixture(scope="module")
def start(run):
    return saved.restore(run / "pi")


@pytest.mark.slow
def test_a_baseline_learns(tmp_path):
    steadyhand.train("peg-touch", tmp_path, algorithm="ppo-free", steps=10**6, progress=False)
    result = steadyhand.evaluate(tmp_path, episodes=256)
    assert result["cost"] < 0.9 * result["pi"]["cost"]


def test_a_baseline_is_never_called_certified(run, tmp_path):
    assert steadyhand.evaluate(run, episodes=256)["uncertified_episodes"] == list(range(256))
    for verb in (steadyhand.check, lambda folder: steadyhand.export(folder, tmp_path / "c")):
        with pytest.raises(steadyhand.NotCertified, match="unconstrained network"):
            verb(run)
    assert "Proved" not in (run / "report.html").read_text()
    with pytest.raises(steadyhand.NotCertified, match="force=True"):
        steadyhand.load(run)
    controller = steadyhand.load(run, force=True)
    for _ in range(400):
        controller.step([0.1, -1.0], [0.5, -1.0])
    assert not controller.in_region
    assert controller.state.budget.level == 1  # the network acts for good


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [(first_order(), {}, "peg-touch only"), ("peg-touch", {"residual": False}, "no fading")],
)
def test_a_baseline_refuses_what_it_is_not_for(task, options, cause, tmp_path):
    with pytest.raises(steadyhand.InputError, match=cause):
        steadyhand.train(task, tmp_path / "run", algorithm="ppo-signs", **options)
    assert not (tmp_path / "run").exists()


def test_only_the_shifted_baseline_meets_the_shifted_range(start):
    for algorithm, outside in (("ppo-free", False), ("ppo-free-shifted", True)):
        job = BaselineJob(start, TrainConfig("", "", algorithm=algorithm))
        for episodes in (job.held_out, job.trainer.environment.pool.episodes):
            assert (episodes.dynamics[:, 2].max() > TRAINING["K_s"][1]) == outside


def test_signs_only_keeps_the_signs_and_nothing_else(start):
    job, rng = (
        BaselineJob(start, TrainConfig("", "", algorithm="ppo-signs")),
        np.random.default_rng(0),
    )
    first = initial_weights(job.policy, 0)
    assert np.allclose(job.law(first).core[:2], 1, atol=0.2)
    wild = jax.tree.map(lambda w: 3 * rng.normal(size=w.shape).astype(np.float32), first)
    law = job.law(wild)
    assert law.residual is None and 0 < np.min(law.core[:2]) < 0.1 and np.max(law.core[:2]) > 10
    # What PPO trains is what is saved.
    seen, scale = rng.normal(size=(5, 15)).astype(np.float32), law.frame.command_scale
    z, held, seen[:, 4:8], seen[:, 8] = seen[:, :2], seen[:, 2:4], 0, 1
    shipped = (core(law.core, z * scale, held * scale) - core(law.core, *np.zeros((2, 2)))) / scale
    assert np.allclose(job.trainer.learner.policy(wild, seen) + z + held, shipped, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("kp", "ki", "channel"),
    [
        ([2.5, 0.07], [30, 3], None),
        ([4.5, 0.07], [30, 3], 0),
        ([2.5, 0.14], [30, 3], 1),
        ([2.5, 0.02], [30, 6], 1),
    ],
)
def test_the_boundary_is_where_the_simulator_fails(start, kp, ki, channel):
    law = pi_law(start.task.plant, np.diag(kp), np.diag(ki))
    scores = scores_of(start.task, {"pi": law}, "set-points", True, 512, 0)["pi"]
    unstable = [c for c in (0, 1) if stability_margin(kp[c], ki[c], c, SHIFTED) <= 0]
    assert unstable == [channel] * (channel is not None)
    assert scores.failed(start.task).any() == bool(unstable)


def test_the_slopes_of_a_pi_are_its_gains(start):
    law = start.law._replace(residual=None)
    on_y = law.linear.proportional[:, 2:4], law.linear.dynamics[:, 2:4] / start.task.plant.dt
    gains = [-np.diag(gain) for gain in on_y]
    assert np.allclose(final_slopes(start.task, law), np.array(gains)[:, None], rtol=1e-4)


@pytest.mark.slow
def test_every_method_and_the_pi_are_published(run, stand_in, tmp_path):
    result = {"certified": False}
    for span in ("training", "shifted"):
        result[span] = steadyhand.evaluate(run, shifted=span == "shifted", episodes=256)
    asked = []

    def train(folder, trial):
        asked.append(trial.settings["algorithm"])
        shutil.copytree(run, folder, dirs_exist_ok=True)
        diverged = {"shifted": result["shifted"] | {"cost": None, "final_error": None}}
        return result | (diverged if asked[-1] == "ppo-signs" else {})

    stand_in(train)
    steadyhand.reproduce("robustness", tmp_path, quick=True, progress=False)
    assert asked == ["ppo-free", "ppo-free-shifted", "ppo-signs", "ppo", "gradient"]
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert float(rows[0]["cost_shifted"]) == pytest.approx(result["shifted"]["cost"])
    assert rows[2]["cost_shifted"] == "" and rows[0].keys() < Result.__annotations__.keys()
    assert rows[5]["method"] == "Certified PI"
    assert float(rows[5]["cost_training"]) == pytest.approx(result["training"]["pi"]["cost"])
    assert {path.name for path in tmp_path.glob("*.png")} == {"errors.png", "slopes.png"}
    assert "too short to compare" in (tmp_path / "report.html").read_text()
