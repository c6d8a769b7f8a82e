"""Damaged files and killed runs. The tests do a little of each; this does it at length.

python benchmarks/faults.py FOLDER [--mutations N] [--saved N] [--run RUN] [--certify N] [--kills N]
"""

import argparse
import collections
import io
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
from steadyhand.controller.storage import read_controller
from steadyhand.errors import SteadyhandError
from steadyhand.identification.log import read_log
from steadyhand.runs.comparing import same

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "tests" / "fixtures" / "format-1"
TEMPLATE = ROOT / "src/steadyhand/plants/template.toml"
PLANT_FILES = [*sorted(ROOT.glob("examples/*.toml")), *sorted(TEMPLATE.parent.glob("*.toml"))]
FILES = [
    f"{name}.{kind}" for name in ("controller", "certificate") for kind in ("json", "safetensors")
]
TOKENS = [b"0", b"-1", b"1e300", b"1e-300", b"99999999999999999999", b"3", b"0.5", b"true", b"[]"]
TOKENS += [b"[[]]", b'"x"', b"{}", b"nan", b"inf", b"null", b"[1, [2]]", b'"1/0"', b"1000000"]
TOKENS += [b'"sqrt(-1)"', b'"9^9^9"', b'"(("', b'"upper"', b'"max()"', b"", b"12:30", b"1,5"]
_VALUE = re.compile(rb'-?\d[\d.e+-]*|"[^"\n]*"|true|false|null|\[[^\[\]]*\]')
# Each command's words. Both of the arm's levels learn from 13,000 steps on.
KILLED = {
    "gradient": "train {plant} --steps 2500000",
    "ppo": "train {plant} --algorithm ppo --steps 1500000",
    "td3": "train {plant} --algorithm td3 --steps 100000",
    "arm": "train {scene} --steps 26800 --validate-every 1600",
    "adapt": "adapt {run} {log} --steps 1000000",
    "sweep": "sweep {plant} --seeds 2 --workers 1 --episodes 50 --steps 500000",
    "export": "export {run} --precision float32",
}
OVEN = """dt = 1
numerator = ["K"]
denominator = [20, 1]
reference_min = -1
reference_max = 1
parameters = {K = [1, 3]}
"""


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


def oven_log(rows):
    """Steps on the plant of `OVEN`."""
    rng, y, lines = np.random.default_rng(0), 0.0, ["time (s),u0,y0"]
    for k, u in enumerate(np.repeat(rng.uniform(-0.5, 0.5, 10), rows // 10)):
        lines.append(f"{k},{u:.3f},{y + rng.normal(0, 0.002):.4f}")
        y += (2 * u - y) * (1 - np.exp(-1 / 20))
    return "\n".join(lines)


def mutate_tables(folder, count):
    """Each file is read both as a log and as a profile."""
    tally, table, plant = collections.Counter(), folder / "table.csv", folder / "plant.toml"
    plant.write_text(f'{OVEN}profiles = ["{table.name}"]')
    clean = oven_log(50).replace(" (s)", "").encode()
    for seed in range(count):
        table.write_bytes(mutated(clean, random.Random(seed)))
        verdict, log = outcome(read_log, table, "time", ["u0"], ["y0"])
        assert log is None or np.isfinite([log.u, log.y]).all(), f"mutation {seed} gave a NaN"
        tally.update([f"log: {verdict}", f"profile: {outcome(steadyhand.read_plant, plant)[0]}"])
    return tally


def mutate_saved_runs(folder, count, run=SAVED):
    """A run that still loads or checks must mean exactly what it meant before."""

    def controller(run):
        steadyhand.load(run, dt=(saved := read_controller(run)).dt)
        return saved

    def summary(run):
        return json.dumps(steadyhand.check(run).summary())

    tally, truth = collections.Counter(), {read: read(run) for read in (controller, summary)}
    for seed in range(count):
        rng = random.Random(seed)
        for name in FILES:
            shutil.copyfile(run / name, folder / name)
        path = folder / rng.choice(FILES)
        path.write_bytes(mutated(path.read_bytes(), rng))
        for read, expected in truth.items():
            verdict, result = outcome(read, folder)
            assert result is None or same(result, expected), f"mutation {seed} went unnoticed"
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


def run_until_killed(words, out, writes, delay, interrupt):
    """`delay` seconds after so many writes, the kernel ends this process with no clean-up.

    With `interrupt` it gets a Ctrl-C instead. Starting a sweep's worker counts as a write.
    """
    from steadyhand.cli.main import main
    from steadyhand.runs import job

    def count(event, arguments):
        nonlocal writes
        wrote = event == "open" and str(arguments[0]).startswith(str(out)) and arguments[1] == "w"
        started = event == "subprocess.Popen" and str(out) in map(str, arguments[1])
        if (wrote or started) and (writes := writes - 1) == 0:
            signal.setitimer(signal.ITIMER_REAL, delay + started * 20 * delay**0.25)

    if interrupt:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
    job.monotonic = itertools.count(step=60).__next__  # so every chunk of this short run is saved
    sys.addaudithook(count)
    sys.argv[1:], sys.stdout = [*words, "--out", str(out)], io.StringIO()
    try:
        main()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def killed_runs(folder, words, kills):
    """Where the kills landed. Each run must end with every file as an unbroken command leaves it.

    Every third is a Ctrl-C. A run that ends before the kills are used up is followed by another.
    """

    def files(out):
        found = (path for path in out.rglob("*") if path.is_file() and "tfevents" not in path.name)
        return {path.relative_to(out): path.read_bytes() for path in found if path.name != ".lock"}

    resumes = words[0] != "export"  # which is simply run again
    words = words + ["--resume", "--no-progress"] * resumes
    command = [sys.executable, "-m", "steadyhand", *words, "--out", folder / "whole" / "run"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    whole, rng, tally = files(folder / "whole" / "run"), random.Random(0), collections.Counter()
    # Each process is forked from one that has done the imports, and nothing else.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["steadyhand.runs.training", "steadyhand.arm.training.training"]
    )
    for runs in itertools.count(1):
        out, status = folder / str(runs) / "run", None
        while status != 0 and (resumes or files(out) != whole):
            # Short delays land inside the write, and long ones in the work that follows it.
            moment = 1 + int(rng.expovariate(1 / 3)), 10 ** rng.uniform(-4, 0.3 if resumes else -3)
            moment = moment if tally.total() < kills else (-1, 0)
            arguments, began = (words, out, *moment, tally.total() % 3 == 2), time.time()
            process = processes.Process(target=run_until_killed, args=arguments)
            process.start()
            process.join()
            status = process.exitcode
            assert status in (0, 130, -signal.SIGALRM), f"{out} did not resume"
            if status:
                tally["interrupted" if status == 130 else _stage(out, began)] += 1
        assert files(out) == whole, f"{out} differs from the unbroken run"
        if tally.total() == kills:
            return {**tally, "runs": runs}


def _stage(out, began):
    saving = any(path.stat().st_mtime > began - 0.01 for path in out.rglob("*.partial"))
    return "killed in a save" if saving else "killed at work"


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
    parser.add_argument("--mutations", type=int, default=2000, help="of plant files, and of tables")
    parser.add_argument("--saved", type=int, default=300, help="mutations of each saved run")
    parser.add_argument("--certify", type=int, default=40, help="mutated plants to certify")
    parser.add_argument("--kills", type=int, default=9)
    parser.add_argument("--only", action="append", choices=KILLED, help="which command to kill")
    parser.add_argument("--run", action="append", type=Path, help="a saved run to mutate")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True)
    if count := options.mutations:
        for mutate in (mutate_plant_files, mutate_tables):
            print(mutate.__name__, json.dumps(mutate(folder, count)), flush=True)
    for run in (options.run or [SAVED, *ROOT.glob("pretrained/*/")]) if options.saved else ():
        print(run.name, json.dumps(mutate_saved_runs(folder, options.saved, run)), flush=True)
    if options.certify:
        print("certified", json.dumps(certify_mutated_plants(folder, options.certify)), flush=True)
    names = (options.only or list(KILLED)) if options.kills else []
    given = {"plant": folder / "oven.toml", "log": folder / "oven.csv", "run": folder / "oven"}
    given["plant"].write_text(OVEN)
    given["log"].write_text(oven_log(1000))
    given["scene"] = short_push(folder)
    if {"adapt", "export"} & {*names}:
        steadyhand.train(given["plant"], given["run"], steps=1_000_000, progress=False)
    for name in names:
        words = [word.format(**given) for word in KILLED[name].split()]
        landed = killed_runs(folder / name, words, options.kills)
        print(name, "resumed to the same bytes", json.dumps(landed), flush=True)


if __name__ == "__main__":
    main()
