"""Time limits on a loop's commands, as whole processes where that is how people meet them."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from jobs import EXAMPLES, plant_named, trained
from timing import COMMAND, SCRATCH, process, timed, within

import steadyhand


def peg_touch():
    return trained("peg-touch")[0]


def second_train():
    def compiled():
        return set(Path(SCRATCH.name, "cache-peg-touch").rglob("*-cache"))

    run, before = peg_touch(), compiled()
    again = "train", "peg-touch", "--seed", "1", "--out", f"{run}-again"
    taken = process(*COMMAND, *again, cache="cache-peg-touch").wall
    added = len(compiled() - before)
    return {"ratio": len(before) / (len(before) + added), "target": 1, "seconds": round(taken, 2)}


def quick(*arguments):
    return within(0.5, sorted(process(*arguments) for _ in range(7))[3])


def evaluate():
    run = peg_touch()
    steadyhand.evaluate(run, episodes=1)
    # `evaluate` also runs two baselines, and the load's episodes.
    return within(2, timed(steadyhand.evaluate, run))


def coupled_plant(states, inputs):
    """A plant file with an error on every entry, two periods of delay, and limits."""
    rng = np.random.default_rng(states)
    a = 0.3 * rng.normal(size=(states, states)) - np.diag(rng.uniform(1.5, 3, states))
    b = np.eye(states, inputs) + 0.2 * rng.normal(size=(states, inputs))
    keys = {"A": a, "B": b, "A_error": 0.05 * abs(a), "B_error": 0.05 * abs(b)}
    keys |= {"tracked": range(inputs), "dt": 0.02, "delay": 0.04, "u_min": -10, "u_max": 10}
    keys |= {"reference_min": -1, "reference_max": 1}
    path = Path(SCRATCH.name) / f"coupled-{states}.toml"
    path.write_text("".join(f"{key} = {np.array(value).tolist()}\n" for key, value in keys.items()))
    return path


def certify(limit, path):
    return within(limit, process(*COMMAND, "certify", path, cache=f"cold-{path.stem}"))


def certify_grid(buses):
    return within(0.6 * buses, timed(lambda: steadyhand.certify(plant_named(f"grid-{buses}"))))


def growth(work):
    """Ten times the job over the growth of the time, after compilation."""
    work(1)
    small, large = timed(work, 1).wall, timed(work, 10).wall
    return {
        "ratio": 10 * small / large,
        "target": 0.9,
        "seconds": [round(small, 2), round(large, 2)],
    }


def more_episodes(times):
    steadyhand.evaluate(peg_touch(), episodes=4000 * times)


def more_steps(times):
    with tempfile.TemporaryDirectory() as out:
        steadyhand.train(EXAMPLES / "motor.toml", out, steps=1_000_000 * times, progress=False)


def more_delay(times):
    keys = {"A": -1, "B": 1, "B_error": 0.2, "reference_min": -1, "reference_max": 1}
    steadyhand.certify(steadyhand.linear_plant(dt=0.01, delay=0.04 * times, **keys))


ROWS = {
    "loop-second-train-compiles-nothing": second_train,
    "loop-help": lambda: quick(*COMMAND, "--help"),
    "loop-check": lambda: quick(*COMMAND, "check", peg_touch()),
    "loop-load": lambda: quick(
        sys.executable, "-c", f"import steadyhand; steadyhand.load({str(peg_touch())!r})"
    ),
    "loop-evaluate-8000": evaluate,
    "loop-certify-4-states": lambda: certify(5, coupled_plant(4, 4)),
    "loop-certify-tanks": lambda: certify(5, EXAMPLES / "tanks_minimum_phase.toml"),
    "loop-certify-motor": lambda: certify(5, EXAMPLES / "motor.toml"),
    "loop-certify-column": lambda: certify(5, EXAMPLES / "distillation_column.toml"),
    "loop-certify-10-states": lambda: certify(30, coupled_plant(10, 10)),
    "loop-certify-100-channels": lambda: certify_grid(100),
    "loop-growth-episodes": lambda: growth(more_episodes),
    "loop-growth-steps": lambda: growth(more_steps),
    "loop-growth-delay": lambda: growth(more_delay),
}

if __name__ == "__main__":  # too long for every run: python benchmarks/loops.py 1000
    print(certify_grid(int(sys.argv[1])))
