"""Every feature on a small job and on one ten times its size, by command and from Python.

Each figure comes from a process of its own. A command's CPU time is the whole process, with what
has not been compiled yet; Python's is the call alone, after the imports and with the compilation
cache that the command left. More steps or episodes compile nothing new, so there only Python's
figures show the growth. The ratio is ten over the worst growth of time or of peak memory.
"""

import functools
import os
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


def process(*arguments):
    """CPU seconds and peak megabytes, and what it printed."""
    env = os.environ | {"XDG_CACHE_HOME": SCRATCH.name}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=env) as child:
        printed, (_, status, used) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, printed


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
