"""Through the command line, with real processes and a real Ray cluster on loopback."""

import contextlib
import csv
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import filelock
import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.cli.sweep import command
from steadyhand.runs.sweep.cluster import changes, store
from steadyhand.runs.sweep.summary import estimate

STAND_IN = str(Path(__file__).parent / "stand_in")
PLANT = "dt = 0.1\nA = [[-1.0]]\nB = [[1.0]]\nC = [[1.0]]\nreference_min = -1\nreference_max = 1\n"
SECOND = "runs/0-all-seeds/seed-1"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", STAND_IN)
    (tmp_path / "plant.toml").write_text(f'name = "stand-in"\n{PLANT}')
    return tmp_path / "plant.toml"


@contextlib.contextmanager
def started(program, *arguments, env=None):
    line = [Path(sys.executable).with_name(program), *map(str, arguments)]
    with subprocess.Popen(line, env=env) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def starts(out):
    return [len(path.read_text()) for path in sorted(out.glob("runs/*/*/starts"))]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_methods_are_compared_seed_by_seed_in_every_output(plant, tmp_path):
    out = tmp_path / "out"
    options = ["--seeds", "2", "--steps", "5", "--vary", "residual=true,false", "--episodes", "9"]
    result = CliRunner().invoke(command, [str(plant), "--out", str(out), *options])
    assert "residual=False 2 3 ± 13" in " ".join(result.stdout.split())
    first, second = json.loads((out / "summary.json").read_text())["methods"]
    assert first["settings"] == {"residual": True, "steps": 5}
    assert (first["training"]["cost"]["mean"], second["shifted"]["cost"]["mean"]) == (1.5, 6)
    assert second["training"]["cost"]["less_first"] == estimate([1, 2])
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [float(row["cost"]) for row in rows] == [1, 2, 2, 4, 2, 4, 4, 8]
    page = (out / "report.html").read_text()
    assert "4 of 4 runs finished" in page and "same 9 episodes" in page
    assert page.count('src="data:image/png') == page.count("src=") == 2


def test_an_interval_is_students_and_a_diverged_run_is_not_averaged_away():
    assert estimate([1, 2, 3, 4, 5])["interval"] == pytest.approx([1.0368, 4.9632], abs=1e-4)
    assert estimate([2]) == {"count": 1, "mean": 2, "interval": None}
    assert estimate([1, None, 3]) == {"count": 3, "mean": None, "interval": None}


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_sweep_leaves_no_process_and_resumes(plant, tmp_path, stop, status):
    out = tmp_path / "out"
    with started("steadyhand", "sweep", plant, "--out", out, "--seeds", 3, "--workers", 1) as sweep:
        wait_for((out / SECOND / "halfway").exists, sweep)
        with pytest.raises(steadyhand.InputError, match="another run is writing"):
            steadyhand.sweep(plant, out, resume=True)
        sweep.send_signal(stop)
        assert sweep.wait(60) == status
    with filelock.FileLock(out / SECOND / ".lock", timeout=60):  # its worker has let go
        assert starts(out) == [1, 1]
    assert not steadyhand.sweep(plant, out, resume=True, progress=False)["failed"]
    assert starts(out) == [1, 2, 1]


def test_failed_runs_are_listed_and_a_sweep_resumes_only_as_it_began(plant, tmp_path):
    out = tmp_path / "out"
    summary = steadyhand.sweep(plant, out, seeds=1, settings={"steps": [13, 14]}, progress=False)
    failed = [(run["error"], run["refused"]) for run in summary["failed"]]
    assert failed == [("RuntimeError: <b>no</b> luck", False), ("it is unstable", True)]
    assert "&lt;b&gt;no" in (out / "report.html").read_text()
    grown = steadyhand.sweep(plant, out, seeds=2, resume=True, progress=False)
    assert [[run["seed"] for run in method["runs"]] for method in grown["methods"]] == [[1], [1]]
    with pytest.raises(steadyhand.InputError, match="never overwritten"):
        steadyhand.sweep(plant, out)
    with pytest.raises(steadyhand.InputError, match="begun with settings"):
        steadyhand.sweep(plant, out, settings={"steps": 5}, resume=True)
    plant.write_text(plant.read_text().replace("-1.0", "-2.0"))
    with pytest.raises(steadyhand.InputError, match="another plant"):
        steadyhand.sweep(plant, out, resume=True)


def test_a_run_that_falls_short_is_marked_and_counted(plant, tmp_path):
    options = [str(plant), "--out", str(tmp_path / "out"), "--seeds", "2", "--steps", "15"]
    result = CliRunner().invoke(command, options)
    assert result.exit_code == 0 and "1 of the runs finished, but fail" in result.stdout
    (method,) = json.loads((tmp_path / "out" / "summary.json").read_text())["methods"]
    assert [run["shortfall"] for run in method["runs"]] == ["it fails half", None]
    assert method["training"]["cost"]["mean"] == 1.5
    assert "it fails half" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--algorithm ppo --algorithm sac", "algorithm must be one of"),
        ("--vary colour=red", "not a setting of a loop"),
        ("--vary seed=1,2", "not a setting that a sweep can vary"),
        ("--vary steps", "NAME=A,B"),
        ("--vary steps=1e3,1000", "a value twice"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 600 --vary residual=true,false", "the limit is 1,000"),
        ("--ray local", "an address is auto"),
        ("--ray 127.0.0.1:{port}", "cannot join the Ray cluster"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(plant, tmp_path, options, cause):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        options = options.format(port=unanswered.getsockname()[1]).split()
        result = CliRunner().invoke(command, [str(plant), "--out", str(tmp_path / "out"), *options])
    assert isinstance(result.exception, steadyhand.InputError) and cause in str(result.exception)
    assert not (tmp_path / "out").exists()


def test_a_copy_follows_a_run_with_only_its_changes_in_their_order(tmp_path):
    here, there, sent = tmp_path / "here", tmp_path / "there", {}
    names = ["run/config", "run/pi/b", "run/pi/a", "run/log/old", "run/checkpoint"]
    for age, name in enumerate([*names, "run/.lock", "run/new.partial/a", "other/config"]):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(name)
        os.utime(here / name, (age, age))
    store(there, first := changes(here, "run", sent))
    assert list(first) == names and changes(there, "run", {}) == first
    (here / "run/log/old").unlink()
    (here / "run/checkpoint").write_text("later")
    store(there, second := changes(here, "run", sent))
    assert second == {"run/log/old": None, "run/checkpoint": b"later"}
    assert changes(there, "run", {}) == changes(here, "run", {})


@pytest.fixture(scope="module")
def cluster():
    """The address, and the environment in which Ray speaks to nothing but loopback."""
    with tempfile.TemporaryDirectory() as home:  # pytest's paths are too long for Ray's sockets
        # Without this file Ray asks the clouds' metadata services, even with usage reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {"XDG_CACHE_HOME": str(Path.home() / ".cache"), **os.environ} | {
            "HOME": home,
            "TMPDIR": home,
            "PYTHONPATH": STAND_IN,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # it would report that reporting is off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: seek no outside route
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        }
        port = free_port()
        options = [
            *("--head", "--block", "--disable-usage-stats", "--include-dashboard=false"),
            *(f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={home}/ray"),
            *("--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}', "--no-monitor"),
            *("--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0"),
        ]
        with started("ray", "start", *options, env=env) as head:
            wait_for(Path(home, "ray", "ray_current_cluster").exists, head)
            yield f"127.0.0.1:{port}", env


@pytest.mark.slow
def test_a_killed_ray_worker_loses_nothing_and_its_run_resumes(cluster, plant, tmp_path):
    (address, env), out = cluster, tmp_path / "out"
    arguments = "sweep", plant, "--out", out, "--seeds", 3, "--ray", address
    with started("steadyhand", *arguments, env=env) as sweep:
        wait_for((out / SECOND / "halfway").exists, sweep)
        assert (out / "runs/0-all-seeds/seed-0/result.json").exists()
        _, worker = json.loads((out / SECOND / "halfway").read_text())
        assert worker != sweep.pid
        os.kill(worker, signal.SIGKILL)
        assert sweep.wait(240) == 0
    assert starts(out) == [1, 2, 1]
    runs = json.loads((out / "summary.json").read_text())["methods"][0]["runs"]
    assert [run["training"]["cost"] for run in runs] == [1, 2, 3]


@pytest.mark.slow
def test_a_real_run_comes_back_from_ray_whole_and_certified(cluster, tmp_path):
    (address, env), out = cluster, tmp_path / "out"
    (tmp_path / "plant.toml").write_text(PLANT)
    options = "--seeds", 1, "--steps", 1, "--episodes", 8, "--vary", "residual=false"
    arguments = "sweep", tmp_path / "plant.toml", "--out", out, "--ray", address, *options
    with started("steadyhand", *arguments, env=env) as sweep:
        assert sweep.wait(400) == 0
    (run,) = json.loads((out / "summary.json").read_text())["methods"][0]["runs"]
    assert run["certified"] and run["training"]["failures"] == 0 and run["training"]["cost"] > 0
    assert steadyhand.check(out / run["folder"]).summary()["certified"]
    assert steadyhand.load(out / run["folder"]).step([0.0], [1.0])[0] > 0
