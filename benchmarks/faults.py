"""Damaged files and killed runs. The tests do a little of each; this does it at length.

python benchmarks/faults.py FOLDER [--mutations 10000] [--kills 50]
"""

import argparse
import collections
import json
import random
import re
import shutil
import subprocess
import sys
import time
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


def killed_run_equals_whole_run(folder, plant, algorithm, steps, kills):
    """Each kill comes at a random moment; a run that ends first is begun again in a new folder."""

    def start(out):
        options = f"--algorithm {algorithm} --steps {steps} --resume --no-progress".split()
        command = [sys.executable, "-m", "steadyhand", "train", plant, "--out", out, *options]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def result(out):
        return [(out / name).read_bytes() for name in (*FILES, "metrics.csv")]

    began, rng = time.perf_counter(), random.Random(0)
    assert start(folder / f"{algorithm}-whole").wait() == 0
    length, whole = time.perf_counter() - began, result(folder / f"{algorithm}-whole")
    for attempt in range(kills + 1):
        out = folder / f"{algorithm}-{attempt}"
        while True:
            process = start(out)
            try:
                assert process.wait(rng.uniform(0.05, 0.6) * length if kills else None) == 0
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                kills -= 1
        if result(out) != whole:
            return False
        if not kills:
            return True
    raise RuntimeError("the runs ended before they could be killed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mutations", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    for mutate in (mutate_plant_files, mutate_saved_runs):
        print(mutate.__name__, json.dumps(mutate(options.folder, options.mutations)), flush=True)
    budgets = {"gradient": 2_500_000, "ppo": 1_500_000, "td3": 60_000} if options.kills else {}
    for algorithm, steps in budgets.items():
        same = killed_run_equals_whole_run(
            options.folder, PLANT_FILES[-1], algorithm, steps, options.kills
        )
        print(algorithm, "resumed to the same bytes" if same else "DIFFERS", flush=True)


if __name__ == "__main__":
    main()
