"""The figures in docs/arm.md. Each command prints a Markdown table.

python benchmarks/arm_figures.py seeds peg-maze TD3/C-TD3 --out DIR [--seeds 5] [--steps N]
python benchmarks/arm_figures.py robustness RUN [RUN ...]
python benchmarks/arm_figures.py bias RUN
python benchmarks/arm_figures.py stiffness RUN
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

CONTACT = ["Under 1 N", "Peak, N", "Penetration, mm", "In contact"]


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def contact(result):
    return (
        f"{result['share_under_1N']:.3%}",
        f"{result['peak_force_N']:.2f}",
        f"{result['penetration_mm']:.2f}",
        f"{result['contact_share']:.0%}",
    )


def seeds(options):
    """Each run is a process of its own. A finished run in --out is not trained again."""
    from steadyhand import evaluate
    from steadyhand.runs.folder import RunFolder

    header("Seed", "Steps", "Success", *CONTACT, "Wall, s", "CPU, s", "Memory, GB")
    for seed in range(options.first, options.first + options.seeds):
        out = options.out / f"{options.task}-{options.method.replace('/', '-')}-{seed}"
        if not (timing := out / "timing.json").exists():
            command = [Path(sys.executable).with_name("steadyhand"), "train", options.task]
            command += ["--out", out, "--seed", str(seed), "--method", options.method]
            command += ["--steps", str(options.steps)] * bool(options.steps)
            start = time.perf_counter()
            child = subprocess.Popen([*command, "--no-progress"], stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"seed {seed} failed")
            cpu, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20
            timing.write_text(json.dumps([time.perf_counter() - start, cpu, gigabytes]))
        wall, cpu, gigabytes = json.loads(timing.read_text())
        last = RunFolder(out).metrics()[-1]
        success = evaluate(out, episodes=options.episodes)["success_rate"]
        spent = round(wall), round(cpu), f"{gigabytes:.1f}"
        row(seed, f"{last['steps']:,.0f}", f"{success:.0%}", *contact(last), *spent)


def sweep(options, title, cases):
    from steadyhand.runs.arm.evaluation import evaluate_arm

    header("Run", title, "Success", *CONTACT, "At a torque limit")
    for run in options.runs:
        for label, settings in cases.items():
            result = evaluate_arm(run, episodes=options.episodes, **settings)
            limited = f"{result['torque_limited_share']:.0%}"
            row(run.name, label, f"{result['success_rate']:.0%}", *contact(result), limited)


def robustness(options):
    from steadyhand.robot.settings import ROUGH

    cases = {"true": ROUGH, "wrong": dataclasses.replace(ROUGH, gravity_error=True)}
    sweep(options, "Gravity's masses", {key: {"conditions": c} for key, c in cases.items()})


def bias(options):
    from steadyhand.robot.settings import Conditions

    cases = {f"{size}": Conditions(force_bias=size, tare=False) for size in (0.1, 0.15, 0.2, 0.3)}
    cases["20, tared"] = Conditions(force_bias=20.0, force_noise=0.1)
    sweep(options, "Bias, N", {key: {"conditions": c} for key, c in cases.items()})


def stiffness(options):
    cases = {f"{value:,}": value for value in (500, 2000, 5000, 10_000, 50_000)}
    cases["MuJoCo's default"] = 0
    sweep(options, "N/m", {key: {"stiffness": value} for key, value in cases.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for table in (seeds, robustness, bias, stiffness):
        command = commands.add_parser(table.__name__)
        command.set_defaults(table=table)
        command.add_argument("--episodes", type=int, default=100)
        if table is seeds:
            command.add_argument("task")
            command.add_argument("method")
            command.add_argument("--out", type=Path, required=True)
            command.add_argument("--seeds", type=int, default=5)
            command.add_argument("--first", type=int, default=0)
            command.add_argument("--steps", type=int)
        else:
            command.add_argument("runs", type=Path, nargs="+")
    chosen = parser.parse_args()
    chosen.table(chosen)
