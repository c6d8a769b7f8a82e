"""Every feature on a small job and on one ten times its size, by command and from Python.

Each figure comes from a process of its own. A command's CPU time is the whole process, with what
has not been compiled yet; Python's is the call alone, after the imports and with the compilation
cache that the command left. More steps or episodes compile nothing new, so there only Python's
figures show the growth. The ratio is ten over the worst growth of time or of peak memory.

The rows `channels` train two sparse plants in full, with nothing compiled beforehand.
"""

import functools
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import SCRATCH, cpu_seconds

import steadyhand

SMALL = {"channels": 1, "states": 2, "delay": 4}
# The fewest channels that are proved block by block.
RING = {"channels": 13, "states": 1, "delay": 1, "dt": 0.1}
# A child's peak memory starts from its parent's, so the parent must be small.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print("", used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def fresh():
    return tempfile.mkdtemp(dir=SCRATCH.name)


@functools.cache
def plant(channels, states, delay, dt=0.02):
    """A ring of loops with a PI. Each has a slow lag, and its other states are fast ones."""
    one, first = np.eye(channels), np.eye(states, 1)
    own = np.diag([-1.0, *np.linspace(-20, -40, states - 1)])
    own[0, 1:], own[1:, 0] = 1 / states, 5
    a = np.kron(one, own) + 0.1 * (channels > 1) * np.kron(np.roll(one, 1, 0), first @ first.T)
    b = np.kron(one, first)
    keys = {"A": a, "B": b, "C": b.T, "B_error": 0.1 * b, "dt": dt, "delay": dt * delay}
    keys |= {"reference_min": -1, "reference_max": 1, "pi.kp": 0.6 * one, "pi.ki": 0.5 * one}
    path = Path(fresh(), "plant.toml")
    path.write_text("".join(f"{key} = {np.array(value).tolist()}\n" for key, value in keys.items()))
    return str(path)


def along(axis, times):
    sizes = RING if axis == "channels" else SMALL
    return plant(**sizes | {axis: sizes[axis] * times}) if axis else plant(**sizes)


def many(times):
    return plant(**RING | {"channels": 40 * times})


def process(*arguments, cache=SCRATCH.name):
    """CPU seconds and peak megabytes, and what it printed."""
    env = os.environ | {"XDG_CACHE_HOME": cache}
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *arguments], env=env)
    printed, seconds, kilobytes = output.rsplit(b" ", 2)
    return float(seconds), int(kilobytes) / 1024, printed


def in_python(verb, *arguments, **options):
    _, megabytes, printed = process(__file__, repr((verb, arguments, options)))
    return {"python": (float(printed), megabytes)}


def both(verb, target, **options):
    """`out`, if there is one, is a function that gives each its folder."""

    def given():
        return options | {"out": options["out"]()} if "out" in options else options

    flags = [f"--{key}" + f"={value}" * (value is not True) for key, value in given().items()]
    quiet = verb in ("train", "sweep")
    command = process("-m", "steadyhand", verb, target, *flags, *["--no-progress"] * quiet)
    keywords = given() | ({"progress": False} if quiet else {})
    if verb == "sweep":
        keywords["settings"] = {"steps": keywords.pop("steps")}
    return {"command": command[:2]} | in_python(verb, target, **keywords)


@functools.cache
def trained(file, algorithm="gradient", steps=1):
    """A run, and what it took to train. One step is rounded up to a chunk."""
    runs = [fresh(), fresh()]
    return runs[0], both("train", file, out=runs.copy().pop, algorithm=algorithm, steps=steps)


def run(axis, times):
    return trained(along(axis, times))[0]


def resume(folder, file):
    """Of a finished run: read the checkpoint, save the controller, and write the report."""
    return both("train", file, out=lambda: folder, resume=True)


def wrap(folder, steps):
    import gymnasium

    size = len(steadyhand.load(folder).saved.inputs)

    class Lags(gymnasium.Env):
        dt = steadyhand.load(folder).dt
        observation_space = action_space = gymnasium.spaces.Box(-1e3, 1e3, (size,), float)

        def reset(self, seed=None, options=None):
            self.y = np.zeros(size)
            return self.y, {}

        def step(self, action):
            self.y = self.y + 0.02 * (action - self.y)
            return self.y, 0.0, False, False, {}

    env = steadyhand.CertifiedLoop(Lags(), folder, lambda y: y, np.ones(size))
    env.reset()
    for _ in range(steps):
        env.step(np.zeros(size))


def grid(count):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/power_grid.py"))["grid"](count)


def zones(count):
    """A chain of rooms, each with a heater, air that is measured, and a wall that is not."""
    rng, one = np.random.default_rng(1), np.eye(count)
    air, wall = rng.uniform(0.8, 1.2, (count, 1)), rng.uniform(6, 9, (count, 1))
    doors = np.diag(rng.uniform(0.03, 0.06, count - 1), 1)
    doors, film = doors + doors.T, np.diag(rng.uniform(0.25, 0.35, count))
    rooms = doors - np.diag(doors.sum(axis=1)) - film - 0.1 * one
    a = np.block([[rooms / air, film / air], [film / wall, -(film + 0.2 * one) / wall]])
    b, c = np.vstack([one / air, 0 * one]), np.eye(count, 2 * count)
    keys = {"dt": 0.2, "delay": 0.4, "time_unit": "min", "reference_min": -2, "reference_max": 2}
    return steadyhand.linear_plant(name="zones", A=a, B=b, C=c, B_error=0.15 * b, **keys)


def train_sparse(name, count, out):
    steadyhand.train(globals()[name](count), out, progress=False)


def in_full(name, count):
    """The limit is 0.6 s for each channel, and no less than 2 minutes."""
    out, cache, figures = fresh(), fresh(), {}
    for way, arguments in {
        "train": (__file__, repr(("train_sparse", (name, count, out), {}))),
        "check": ("-m", "steadyhand", "check", out),
        "export": ("-m", "steadyhand", "export", out, "--out", fresh()),
        "evaluate": ("-m", "steadyhand", "evaluate", out, "--json"),
    }.items():
        *figures[way], printed = process(*arguments, cache=cache)
    kinds = json.loads(printed)["kinds"]
    return {
        "ratio": max(0.6 * count, 120) / figures["train"][0],
        "target": 1,
        **{way: "{:.1f} s, {:.0f} MB".format(*taken) for way, taken in figures.items()},
        "cost_over_the_cores": {kind: round(one["ratio"], 2) for kind, one in kinds.items()},
    }


def fill_buffer(size):
    from steadyhand.learning.settings import TD3Config

    config = TD3Config(buffer_size=size)
    steadyhand.train_agent("Pendulum-v1", "td3", steps=3000, config=config, progress=False)


def growth(work):
    small, large = work(1), work(10)
    worst = max(np.max(np.divide(large[way], small[way])) for way in small)
    figures = {
        way: "{0:.1f} to {2:.1f} s, {1:.0f} to {3:.0f} MB".format(*small[way], *large[way])
        for way in small
    }
    return {"ratio": 10 / worst, "target": 0.9, **figures}


ALONG_THE_PLANT = {
    "certify": lambda *size: both("certify", along(*size)),
    "train": lambda *size: trained(along(*size))[1],
    "resume-and-report": lambda *size: resume(run(*size), along(*size)),
    "check": lambda *size: both("check", run(*size)),
    "evaluate": lambda *size: both("evaluate", run(*size)),
    "export-c": lambda *size: both("export", run(*size), out=fresh, format="c"),
    "export-onnx": lambda *size: both("export", run(*size), out=fresh, format="onnx"),
}
WORK = {
    f"{feature}-{axis}": functools.partial(work, axis)
    for feature, work in ALONG_THE_PLANT.items()
    for axis in (SMALL if feature in ("certify", "train", "evaluate") else ["channels"])
} | {
    # At 13 channels the fixed costs hide the growth. These begin at 40.
    "train-many-channels": lambda times: trained(many(times))[1],
    "evaluate-many-channels": lambda times: both("evaluate", trained(many(times))[0]),
    "train-ppo-steps": lambda times: trained(along(None, 1), "ppo", 160_000 * times)[1],
    "train-td3-steps": lambda times: trained(along(None, 1), "td3", 16_000 * times)[1],
    "evaluate-episodes": lambda times: both("evaluate", run(None, 1), episodes=10_000 * times),
    "sweep-seeds": lambda times: both(
        "sweep", along(None, 1), out=fresh, seeds=times, steps=1, episodes=256
    ),
    "wrapper-channels": lambda times: in_python("wrap", run("channels", times), 5000),
    "wrapper-steps": lambda times: in_python("wrap", run(None, 1), 5000 * times),
    "agent-buffer": lambda times: in_python("fill_buffer", 100_000 * times),
}
ROWS = {f"feature-{name}": functools.partial(growth, work) for name, work in WORK.items()}
ROWS |= {
    f"channels-{count:04}-{name}": functools.partial(in_full, name, count)
    for name in ("grid", "zones")
    for count in (100, 1000)
}


if __name__ == "__main__":  # one call from Python, for `in_python`
    import ast
    import importlib

    verb, arguments, options = ast.literal_eval(sys.argv[1])
    function = globals().get(verb) or getattr(steadyhand, verb)
    if late := {
        "train": "runs.training",
        "evaluate": "runs.evaluation",
        "fill_buffer": "environments.training",
    }.get(verb):
        importlib.import_module(f"steadyhand.{late}")
    began = cpu_seconds()
    function(*arguments, **options)
    print(cpu_seconds() - began)
