"""Resuming, extending and publishing, with stand-ins for the arm's hours of training."""

import csv

import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.arm.tasks.tally import FORCE_BINS
from steadyhand.cli.reproduce import command
from steadyhand.experiments.reproduce import arm, driver
from steadyhand.experiments.reproduce.findings import Result
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.sweep.worker import Ending

CONTACT = dict.fromkeys(arm.CONTACT, 0.5)


@pytest.fixture
def trained(stand_in):
    """The runs that were begun. Only TD3/C-TD3 solves its task, and a run in `broken` fails."""

    class Log(list):
        broken = None

    log = Log()

    def train(folder, trial):
        method, steps = trial.settings["algorithm"], trial.settings["steps"]
        log.append((method, trial.seed, steps))
        if log[-1] == log.broken:
            return Ending("out of memory")
        solved = method == "TD3/C-TD3"
        row = CONTACT | dict.fromkeys(FORCE_BINS, 1) | {"cost": 1, "done": int(solved)}
        curve = (100, 0.5), (200, 0.95 * solved), (steps, float(solved))
        RunFolder(folder).write_metrics([row | {"steps": n, "success_rate": s} for n, s in curve])
        figures = {"success_rate": float(solved)}
        return {"certified": solved, "training": figures, "shifted": figures}

    stand_in(train)
    return log


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_failed_run_publishes_nothing_and_is_all_that_is_tried_again(trained, tmp_path):
    trained.broken = "PPO/Control", 1, 3_000_000
    with pytest.raises(steadyhand.InputError, match=r"PPO/Control, seed 1.*out of memory"):
        steadyhand.reproduce("peg-push", tmp_path, seeds=2, progress=False)
    assert len(trained) == 8 and not (tmp_path / "results.csv").exists()
    trained.broken = None
    rows = steadyhand.reproduce("peg-push", tmp_path, progress=False)
    assert trained[8:] == [("PPO/Control", 1, 3_000_000)]
    assert rows[0].keys() < Result.__annotations__.keys()
    assert [row["seed"] for row in rows] == [0, 1] * 4
    assert [row["steps_to_90_percent"] for row in rows] == [200] * 2 + [None] * 6
    with pytest.raises(steadyhand.InputError, match="begun with quick = False"):
        steadyhand.reproduce("peg-push", tmp_path, quick=True)


def test_only_unsolved_runs_are_extended_and_after_publishing(trained, tmp_path, monkeypatch):
    published = []
    monkeypatch.setattr(
        driver, "publish", lambda *args: published.append(args[-1].tables["results"])
    )
    for _ in range(2):
        steadyhand.reproduce("peg-push", tmp_path, seeds=1, extend_to=12_000_000, progress=False)
    assert trained[4:] == [(m, 0, 12_000_000) for m in ("TD3/TD3", "TD3/Control", "PPO/Control")]
    assert [row["steps"] // 10**6 for row in published[0]] == [3, 3, 3, 3]
    assert [row["steps"] // 10**6 for row in published[-1]] == [3, 12, 12, 12]


def test_the_maze_measures_every_stiffness_once(trained, tmp_path, monkeypatch):
    measured = []

    def evaluate(stiffness, episodes):
        measured.append(stiffness)
        return CONTACT | {"episodes": episodes, "success_rate": 1.0, "peak_force_N": stiffness}

    monkeypatch.setattr(arm, "restore", lambda folder, stiffness, low_levels: stiffness)
    monkeypatch.setattr(arm, "evaluate_arm", evaluate)
    for extra in ([], ["--resume"]):
        done = CliRunner().invoke(command, ["peg-maze", "--out", tmp_path, "--seeds", "1", *extra])
        assert done.exit_code == 0, done.exception
    assert trained == [("TD3/C-TD3", 0, 1_000_000), ("HIRO", 0, 2_300_000)]
    assert measured == [*arm.STIFFNESSES] * 2 and 0 in measured
    rows = table(tmp_path / "stiffness.csv")
    assert [int(row["peak_force_N"]) for row in rows] == measured
    assert [row["certified"] for row in table(tmp_path / "results.csv")] == ["True", "False"]
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("maze", {}, "they are robustness, peg-maze, peg-push"),
        ("peg-maze", {"seeds": 0}, "seeds must be"),
        ("peg-push", {"extend_to": -1}, "extend_to must be"),
        ("robustness", {"extend_to": 10}, "only peg-push"),
        ("robustness", {}, "not empty"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_touched(name, options, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(steadyhand.InputError, match=cause):
        steadyhand.reproduce(name, tmp_path, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
