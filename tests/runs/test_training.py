"""The command line from a plant file to a report, and the run folder's promises."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from faults import FILES
from small_loops import first_order

import steadyhand
from steadyhand.runs.folder import RunFolder

PLANT = """dt = 0.05
A = -1
B = 1
B_error = 0.3
reference_min = -1
reference_max = 1
name = "<script>alert(1)</script>"
input_names = ["$\\\\frac{ & <b>"]
[pi]
kp = 1
ki = 2
"""
COMMAND = [sys.executable, "-m", "steadyhand"]


def cli(*arguments, cwd=None):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert "Traceback" not in done.stderr
    return done


def contents(run):
    return [(run / name).read_bytes() for name in (*FILES, "metrics.csv")]


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    path = tmp_path_factory.mktemp("plant") / "plant.toml"
    path.write_text(PLANT)
    return path


@pytest.fixture(scope="module")
def run(plant):
    return steadyhand.train(plant, plant.parent / "run", steps=700_000, seed=3, progress=False)


def test_training_beats_the_pi_and_is_no_worse_under_load(run):
    result = json.loads(cli("evaluate", run, "--episodes", 300, "--json").stdout)
    assert result["cost"] < 0.5 * result["pi"]["cost"] and result["failures"] == 0
    assert result["load_cost"] <= result["pi"]["load_cost"]
    assert result["uncertified_episodes"] == [] and len(result["kinds"]) == 12
    for name, kind in result["kinds"].items():
        assert kind["ratio"] <= 1 and kind["travel_ratio"] <= 3.1
        assert kind["worst_ratio"] < 1.5 or name == "load after a move"  # where 2% may pass that
    assert result["kinds"]["sine"]["ratio"] < 0.4
    assert json.loads(cli("check", run, "--json").stdout)["certified"]


def test_the_report_opens_with_the_verdict_and_keeps_names_as_text(run):
    page = (run / "report.html").read_text()
    order = "Certified", "Phase margin", "Cost ratio", "<img", ">Proved", ">Assumed", ">Not proved"
    assert sorted(order, key=page.index) == list(order)
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == 6 and "http" not in page.split("<img")[0]


def test_the_reports_figures_are_those_of_evaluate(run):
    result = steadyhand.evaluate(run, episodes=512)
    row = re.search(r"<td>mean cost.*", (run / "report.html").read_text())[0]
    costs = [column["cost"] for column in (result, result["pi"])]
    assert list(map(float, re.findall(r"<td>([\d.]+)<", row))) == pytest.approx(costs, rel=1e-3)


def test_the_plots_are_drawn_from_a_folder(run):
    plots = steadyhand.plot_learning, steadyhand.plot_responses, steadyhand.plot_slopes
    assert [len(plot(run).axes) for plot in plots] == [1, 6, 1]


def test_an_episode_is_the_same_in_any_batch_and_can_be_replayed(run):
    many = steadyhand.evaluate(run, shifted=True, episodes=600, seed=4)
    index = many["worst_episode"]
    few = steadyhand.evaluate(run, shifted=True, episodes=index + 1, seed=4)
    assert (few["worst_episode"], few["worst_cost"]) == (index, many["worst_cost"])
    replayed = steadyhand.replay(run, index, shifted=True, seed=4)
    assert replayed.error.sum() * 0.05 == pytest.approx(many["worst_cost"], rel=1e-4)
    assert 100 < len(many["uncertified_episodes"]) < 300  # a third of the wider range is outside


def test_the_shipped_controller_repeats_the_simulated_one(run):
    from steadyhand.runs.evaluation import EVALUATION_STREAM, contenders
    from steadyhand.simulation.episodes import Draws

    noise = contenders(run)[0].episodes(Draws(0, EVALUATION_STREAM, 7, 1)).noise[0]
    replayed, controller = steadyhand.replay(run, 7), steadyhand.load(run)
    for k, (output, reference, command, _) in enumerate(zip(*replayed, strict=True)):
        step = controller.step(output + noise[k % len(noise)], reference)
        assert step == pytest.approx(command, abs=2e-3)


def test_an_interrupted_run_resumes_to_the_same_bytes(plant, run, tmp_path):
    out = tmp_path / "run"
    assert cli("train", plant, "--out", out, "--seed", 3, "--steps", 1).returncode == 0
    assert contents(out) != contents(run)
    arguments = ["train", str(plant), "--out", str(out), "--resume", "--steps", "700000"]
    process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    while "700000" not in (out / "config.json").read_text() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "--resume" in process.communicate()[1] and process.returncode == 130
    assert cli("train", plant, "--out", out, "--resume").returncode == 0
    assert contents(out) == contents(run)


@pytest.mark.parametrize(
    ("algorithm", "steps"), [("ppo", 300_000), pytest.param("td3", 30_000, marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("no_pictures")
def test_reinforcement_learning_resumes_exactly_and_stays_certified(
    plant, tmp_path, algorithm, steps
):
    settings = {"algorithm": algorithm, "progress": False}
    whole = steadyhand.train(plant, tmp_path / "whole", steps=steps, **settings)
    parts = steadyhand.train(plant, tmp_path / "parts", steps=1, **settings)
    steadyhand.train(plant, parts, steps=steps, resume=True, **settings)
    assert contents(parts) == contents(whole)
    last = RunFolder(whole).metrics()[-1]
    assert last["best_cost"] < last["pi_cost"]
    assert steadyhand.check(whole).rate < 1


def test_a_run_is_never_overwritten_or_resumed_as_another(plant, run):
    before = contents(run)
    for task, settings, words in (
        (plant, {}, "never overwritten"),
        (plant, {"resume": True, "seed": 4}, "begun with seed = 3"),
        (first_order(name="<script>alert(1)</script>"), {"resume": True}, "another plant"),
    ):
        with pytest.raises(steadyhand.InputError, match=words):
            steadyhand.train(task, run, **settings)
    with pytest.raises(steadyhand.InputError, match="not empty"):
        steadyhand.train(plant, plant.parent, resume=True)
    assert contents(run) == before


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder.open(tmp_path, {}, resume=False):
        second = RunFolder.open(tmp_path, {}, resume=True)
        with pytest.raises(steadyhand.InputError, match="another run"):
            second.__enter__()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_loses_nothing(tmp_path, monkeypatch, code):
    def refuse(_):
        raise OSError(code, os.strerror(code))

    message = f"{os.strerror(code)}.*intact"
    with (
        pytest.raises(steadyhand.InputError, match=message),
        RunFolder.open(tmp_path, {}, False) as folder,
    ):
        folder.save([np.ones(3)], [{"steps": 1}])
        monkeypatch.setattr(os, "fsync", refuse)
        folder.save([np.zeros(3)], [{"steps": 2}])
    arrays, rows = RunFolder(tmp_path).restore([np.zeros(3)])
    assert arrays[0].tolist() == [1, 1, 1] and rows == [{"steps": 1}]


def test_exit_statuses_and_config_files(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    assert steadyhand.read_plant(tmp_path / "plant.toml").model.shape == (2, 2, 2)
    assert "never overwritten" in cli("init", cwd=tmp_path).stderr
    (tmp_path / "bad.toml").write_text(PLANT.replace("kp = 1", "kp = 100"))
    (tmp_path / "options.toml").write_text("json = true")
    (tmp_path / "list.toml").write_text("seed = [1, 2]")
    (tmp_path / "one.toml").write_text('algorithm = "sac"')
    refused = cli("certify", "bad.toml", "--config", "options.toml", cwd=tmp_path)
    assert refused.returncode == 1 and json.loads(refused.stdout)["verdict"] == "unstable"
    for arguments, words in (
        (("train", "peg-tuch", "--out", "x"), "did you mean peg-touch"),
        (("train", "plant.toml", "--out", "x", "--steps", "0"), "steps must be"),
        (("train", "plant.toml", "--out", "x", "--config", "options.toml"), "unknown key 'json'"),
        (("train", "plant.toml", "--out", "x", "--config", "list.toml"), "takes one value"),
        (("sweep", "plant.toml", "--out", "x", "--config", "one.toml"), "not 'sac'"),
        (("check", "."), "controller.json"),
    ):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 2 and words in done.stderr
    assert not (tmp_path / "x").exists()


def test_a_refused_plant_leaves_the_folder_free(tmp_path):
    with pytest.raises(steadyhand.Refusal):
        steadyhand.train(first_order(pi={"kp": 100, "ki": 1}), tmp_path, progress=False)
    with RunFolder.open(tmp_path, {}, resume=False) as folder:
        assert folder.config() == {}
