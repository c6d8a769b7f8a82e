"""Damaged files and killed runs. The tests do a little of each; this does it at length.

python benchmarks/faults.py FOLDER [--mutations 10000] [--certify 40] [--kills 50]
"""

import argparse
import collections
import itertools
import json
import multiprocessing
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np

import steadyhand
from steadyhand.errors import SteadyhandError

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "tests" / "fixtures" / "format-1"
PLANT_FILES = [*sorted(ROOT.glob("examples/*.toml")), ROOT / "src/steadyhand/plants/template.toml"]
FILES = [
    f"{name}.{kind}" for name in ("controller", "certificate") for kind in ("json", "safetensors")
]
TOKENS = [b"0", b"-1", b"1e300", b"1e-300", b"99999999999999999999", b"3", b"0.5", b"true", b"[]"]
TOKENS += [b"[[]]", b'"x"', b"{}", b"nan", b"inf", b"null", b"[1, [2]]", b'"1/0"', b"1000000"]
_VALUE = re.compile(rb'-?\d[\d.e+-]*|"[^"\n]*"|true|false|null|\[[^\[\]]*\]')
KILLED = {
    "gradient": {"algorithm": "gradient", "steps": 2_500_000},
    "ppo": {"algorithm": "ppo", "steps": 1_500_000},
    "td3": {"algorithm": "td3", "steps": 100_000},
    "arm": {"steps": 26_800, "validate_every": 1600},  # both levels learn from 13,000 steps on
}


def mutated(data, rng):
    at, choice = rng.randrange(len(data)), rng.random()
    values = list(_VALUE.finditer(data))
    if choice < 0.6 and values:
        value = rng.choice(values)
        other = rng.choice([*TOKENS, rng.choice(values).group()])
        return data[: value.start()] + other + data[value.end() :]
    if choice < 0.8:
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    if choice < 0.85:
        return data[:at]
    lines = data.split(b"\n")
    line = rng.randrange(len(lines))
    lines[line : line + 1] = rng.choice([[], [lines[line]] * 2, [lines[line].lstrip(b"# ")]])
    return b"\n".join(lines)


def outcome(read, *arguments):
    try:
        return "read", read(*arguments)
    except SteadyhandError as error:
        return type(error).__name__, None


def mutate_plant_files(folder, count):
    """Any exception but the library's own is a fault, and ends the run."""
    tally, path = collections.Counter(), folder / "plant.toml"
    for seed in range(count):
        rng = random.Random(seed)
        path.write_bytes(mutated(rng.choice(PLANT_FILES).read_bytes(), rng))
        tally[outcome(steadyhand.read_plant, path)[0]] += 1
    return tally


def mutate_saved_runs(folder, count):
    """A run that still loads or checks must mean exactly what it meant before."""

    def behaviour(run):
        controller = steadyhand.load(run)
        return np.array([controller.step([0.1 * k, 0.0], [0.5, -0.5]) for k in range(5)]).tolist()

    def summary(run):
        return steadyhand.check(run).summary()

    tally, truth = collections.Counter(), {read: read(SAVED) for read in (behaviour, summary)}
    for seed in range(count):
        rng = random.Random(seed)
        for name in FILES:
            shutil.copyfile(SAVED / name, folder / name)
        path = folder / rng.choice(FILES)
        path.write_bytes(mutated(path.read_bytes(), rng))
        for read, expected in truth.items():
            verdict, result = outcome(read, folder)
            assert result in (None, expected), f"mutation {seed} of {path.name} went unnoticed"
        tally[verdict] += 1
    return tally


def certify_mutated_plants(folder, count):
    """Those that still read, and differ from every other in more than their comments."""
    tally, path, slowest = collections.Counter(), folder / "plant.toml", 0.0
    seen = [tomllib.loads(file.read_text()) for file in PLANT_FILES]
    for seed in itertools.count():
        if tally.total() == count:
            return {**tally, "most_cpu_seconds": round(slowest)}
        rng = random.Random(seed)
        path.write_bytes(mutated(rng.choice(PLANT_FILES).read_bytes(), rng))
        if outcome(steadyhand.read_plant, path)[0] != "read":
            continue
        if (keys := tomllib.loads(path.read_text())) not in seen:
            seen.append(keys)
            began = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, 300)  # a hang ends the run, and leaves its file
            verdict, certificate = outcome(steadyhand.certify, path)
            signal.setitimer(signal.ITIMER_PROF, 0)
            tally[repr(certificate).partition(":")[0] if certificate else verdict] += 1
            slowest = max(slowest, time.process_time() - began)


def train_until_killed(task, out, settings, writes, delay):
    """The kernel ends this process, with no clean-up, `delay` seconds after so many writes."""
    from steadyhand.runs import job

    def count(event, arguments):
        nonlocal writes
        if event == "open" and str(arguments[0]).startswith(str(out)) and arguments[1] == "w":
            writes -= 1
            if writes == 0:
                signal.setitimer(signal.ITIMER_REAL, delay)

    job.monotonic = itertools.count(step=60).__next__  # so every chunk of this short run is saved
    sys.addaudithook(count)
    steadyhand.train(task, out, resume=True, progress=False, **settings)


def killed_runs(folder, task, settings, kills):
    """Where the kills landed. Each run must end with every file as an unbroken command leaves it.

    A run that ends before the kills are used up is followed by another.
    """

    def files(out):
        found = (path for path in out.rglob("*") if path.is_file() and "tfevents" not in path.name)
        return {path.relative_to(out): path.read_bytes() for path in found if path.name != ".lock"}

    options = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "steadyhand", "train", task, "--out", folder / "whole"]
    subprocess.run([*command, *options, "--no-progress"], check=True, stdout=subprocess.DEVNULL)
    whole, rng, tally = files(folder / "whole"), random.Random(0), collections.Counter()
    # Each process is forked from one that has done the imports, and nothing else.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["steadyhand.runs.training", "steadyhand.arm.training.training"]
    )
    for runs in itertools.count(1):
        out, status = folder / f"run-{runs}", None
        while status != 0:
            # Short delays land inside the write, and long ones in the work that follows it.
            moment = 1 + int(rng.expovariate(1 / 3)), 10 ** rng.uniform(-4, 0.3)
            arguments = task, out, settings, *(moment if tally.total() < kills else (-1, 0))
            began = time.time()
            process = processes.Process(target=train_until_killed, args=arguments)
            process.start()
            process.join()
            status = process.exitcode
            assert status in (0, -signal.SIGALRM), f"{out} did not resume"
            if status:
                tally[_stage(out, whole, began)] += 1
        assert files(out) == whole, f"{out} differs from the unbroken run"
        if tally.total() == kills:
            return {**tally, "runs": runs}


def _stage(out, whole, began):
    if any(path.stat().st_mtime > began for path in out.rglob("*.partial")):
        return "saving"
    if not (out / "tensorboard").exists():
        return "starting"
    metrics = Path("metrics.csv")
    done = (out / metrics).exists() and (out / metrics).read_bytes() == whole[metrics]
    return "finishing" if done else "training"


def short_push(folder):
    """peg-push with episodes of 1 s."""
    from steadyhand.arm.tasks.task import SCENES

    path, limit = folder / "short.xml", '<numeric name="episode_seconds" data="1"/>'
    included = f'<include file="{SCENES["peg-push"]}"/>'
    path.write_text(f"<mujoco>{included}<custom>{limit}</custom></mujoco>")
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mutations", type=int, default=10_000)
    parser.add_argument("--certify", type=int, default=40, help="mutated plants to certify")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--only", action="append", choices=KILLED, help="which training to kill")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True)
    for mutate, count in (
        (mutate_plant_files, options.mutations),
        (mutate_saved_runs, options.mutations),
        (certify_mutated_plants, options.certify),
    ):
        if count:
            print(mutate.__name__, json.dumps(mutate(folder, count)), flush=True)
    for name in (options.only or KILLED) if options.kills else ():
        task = short_push(folder) if name == "arm" else PLANT_FILES[-1]
        landed = killed_runs(folder / name, task, KILLED[name], options.kills)
        print(name, "resumed to the same bytes", json.dumps(landed), flush=True)


if __name__ == "__main__":
    main()
