"""A full disk, a read-only folder, a damaged checkpoint and oversized input: one line each."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from faults import SAVED

import steadyhand
from steadyhand.runs.folder import CHECKPOINT, RunFolder
from steadyhand.runs.job import keep_best


class Kept(NamedTuple):
    count: np.ndarray

    @property
    def rank(self):
        return (abs(float(self.count) - 3),)


class Counting:
    """Its TensorBoard log grows faster than its checkpoint, unless `size` is large."""

    def __init__(self, size):
        self.size = size

    def start(self):
        return np.zeros(self.size), Kept(np.array(0.0))

    def advance(self, state, chunk):
        assert chunk == state[0]
        row = {"steps": chunk + 1} | dict.fromkeys("abcdefgh", chunk)
        return state + 1, None if chunk == 3 else Kept(np.array(chunk + 0.1)), row


def count(out, size, steps):
    with RunFolder.open(out, {}, resume=True) as folder:
        state, best = keep_best(Counting(size), folder, steps, progress=False, save_every=np.inf)
        return [state, best.count], folder.metrics()


def test_the_best_of_what_is_offered_is_kept_across_a_resume(tmp_path):
    count(tmp_path, 1, 3)
    (_, best), rows = count(tmp_path, 1, 6)
    assert best == 2.1  # 3.1 is nearer, but was not offered
    assert [row["best_cost"] for row in rows] == pytest.approx([2.9, 1.9, 0.9, 0.9, 0.9, 0.9])


@contextlib.contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # An import meanwhile would leave half of a .pyc file in the installation.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("size", "steps"), [(1, 200), (10_000, 4)], ids=["log", "checkpoint"])
def test_a_write_that_fails_half_way_loses_nothing(tmp_path, size, steps):
    count(tmp_path, size, 3)
    before = (tmp_path / CHECKPOINT).read_bytes()
    with pytest.raises(steadyhand.InputError, match=r"intact.*--resume"), disk_full_at(8000):
        count(tmp_path, size, steps)
    assert (tmp_path / CHECKPOINT).read_bytes() == before and not list(tmp_path.glob("*.partial"))
    (state, _), rows = count(tmp_path, size, steps)
    assert state[0] == len(rows) == steps


def test_a_checkpoint_that_cannot_go_on_leaves_its_run_as_it_was(tmp_path):
    run = shutil.copytree(SAVED, tmp_path / "run")
    RunFolder(run).save([np.zeros(3)], [{"steps": 1}])
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    with pytest.raises(steadyhand.InputError, match=r"cannot go on.*intact"):
        steadyhand.train(run / "template.toml", run, resume=True, steps=2_000_000, progress=False)
    assert {path: path.read_bytes() for path in before} == before


def test_a_read_only_folder_is_named_and_left_as_it_was(tmp_path, monkeypatch):
    run = shutil.copytree(SAVED, tmp_path / "run")
    run.chmod(0o555)
    monkeypatch.chdir(run)
    user = os.geteuid()
    os.seteuid(user or 65534)  # permissions do not bind root
    try:
        assert RunFolder(Path()).config()
        with pytest.raises(steadyhand.InputError, match=r"cannot write to \.: Permission denied"):
            count(".", 1, 1)
    finally:
        os.seteuid(user)
        run.chmod(0o755)
    assert {path.name for path in run.iterdir()} == {path.name for path in SAVED.iterdir()}


def test_a_damaged_checkpoint_is_refused_or_means_the_same(tmp_path):
    state, rows = count(tmp_path, 2, 2)
    whole, refused = (tmp_path / CHECKPOINT).read_bytes(), 0
    for at in range(len(whole)):
        (tmp_path / CHECKPOINT).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            arrays, read = RunFolder(tmp_path).restore(state)
        except steadyhand.InputError:
            refused += 1
        else:
            assert all(map(np.array_equal, arrays, state)) and read == rows
    assert refused > len(whole) / 2


UNDER_A_CAP = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from steadyhand.cli.main import main
for line in json.load(sys.stdin):
    sys.argv[1:], message = line.split(), io.StringIO()
    try:
        with contextlib.redirect_stderr(message):
            main()
    except SystemExit as end:
        print(end.code, *message.getvalue().split())
"""


def test_oversized_input_is_refused_under_a_cap_on_memory(tmp_path):
    def plant(name, states, more="", entries=()):
        matrices = f"A = {{shape = [{states}, {states}], entries = {list(entries)}}}\n"
        matrices += f"B = {{shape = [{states}, 1], entries = [[0, 0, 1]]}}\n"
        matrices += f"C = {{shape = [1, {states}], entries = [[0, 0, 1]]}}\n"
        keys = "dt = 1\nreference_min = 0\nreference_max = 1\n"
        (tmp_path / name).write_text(matrices + keys + more)

    plant("vast.toml", 10**9)
    plant("large.toml", 401, entries=([i, i, -1000] for i in range(401)))
    plant("late.toml", 1, "delay = 1e12")
    for run, name in (("run", "steps.json"), ("swollen", "controller.safetensors")):
        os.truncate(shutil.copytree(SAVED, tmp_path / run) / name, 2**36)
    refusals = {
        "certify run/steps.json": "larger than the limit",
        "certify vast.toml": "from 1 to",
        "certify late.toml": "delay",
        "certify late.toml --config run/steps.json": "larger than the limit",
        "check swollen": "larger than the limit",
        "export swollen --out out --force": "larger than the limit",
        "train large.toml --out out": "limited to 1,000,000 products",
        "train large.toml --out out --steps 1000000000000": "steps must be",
        "evaluate run --episodes 1000000000000": "episodes must be",
        "sweep large.toml --out out --seeds 1000 --vary steps=1,2": "2,000 runs",
    }
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP],
        input=json.dumps(list(refusals)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for line, words in zip(done.stdout.splitlines(), refusals.values(), strict=True):
        assert line.startswith("2 ") and words in line
    assert not (tmp_path / "out").exists()
