"""Seeded plants, and the tests that are logged on them.

The plants are those of seeded_loops.py, each with two more short lags and a small mode at high
frequency, so that none is in the family that `identify` fits. The sensor has white noise of 0.1%
to 2% of the logged range, and one in three has steps of twice that. The load is a random walk that
ends at 1% to 10% of the input's moves, or a tenth of that on an integrator in open loop.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import control
import numpy as np
import seeded_loops
from seeded_loops import product, spread

import steadyhand
from steadyhand.design.analysis.linearised import controller_matrices, sampled_system
from steadyhand.design.design import design

KINDS = seeded_loops.KINDS[:5]  # all but the unstable
TESTS = ("steps", "binary", "closed loop")
REFERENCES = {"reference_min": -1, "reference_max": 1}


class Case(NamedTuple):
    name: str
    model: dict  # numerator, denominator, delay and dt
    test: str
    settling: int  # in periods
    rng: np.random.Generator


def case(index):
    kind, rng = KINDS[index % len(KINDS)], np.random.default_rng([17, index])
    shape = kind(rng)
    w, ratio = spread(rng, 5, 20) / shape.quick, rng.uniform(0.9, 1.1)
    top = np.polymul(shape.numerator, [(ratio * w) ** -2, 0.2 / (ratio * w), 1])
    lags = product(shape.quick * rng.uniform(0.02, 0.15, 2))
    bottom = np.polymul(np.polymul(shape.denominator, lags), [w**-2, 0.2 / w, 1])
    scale, gain = spread(rng, 0.01, 1000), spread(rng, 0.05, 50) * rng.choice([1, 1, 1, -1])
    dt = float(f"{scale * shape.quick / spread(rng, 6, 25):.2g}")

    def timed(polynomial):
        return polynomial * scale ** np.arange(len(polynomial))[::-1]

    model = {"numerator": timed(gain * top), "denominator": timed(bottom)}
    model |= {"delay": shape.delay * scale, "dt": dt}
    poles = np.roots(shape.denominator)
    slowest = min((1 / abs(poles[poles != 0].real)).sum(), 15 * shape.quick + 3)
    settling = (
        scale * (4 * slowest + 2 * shape.delay + 8 * shape.quick * bool(shape.crossover)) / dt
    )
    test = TESTS[index % 3] if (poles == 0).sum() < 2 else TESTS[2]
    return Case(f"{kind.__name__}-{index}", model, test, int(np.clip(settling, 60, 500)), rng)


def process(model):
    return sampled_system(control, steadyhand.linear_plant(**model, **REFERENCES))


def loop(system, law):
    """From the reference, the load and the noise, to the output and the command."""
    core = control.ss(*controller_matrices(law), system.dt, inputs=["r", "m"], outputs="u")
    plant = control.ss(system, inputs="v", outputs="y", name="process")
    sums = control.summing_junction(["u", "d"], "v"), control.summing_junction(["y", "n"], "m")
    return control.interconnect([core, plant, *sums], inputs=["r", "d", "n"], outputs=["y", "u"])


def logged(one, law=None, changes=None):
    """Columns of time, input and output. A closed loop is under `law`, or a cautious PID."""
    rng, system, hold = one.rng, process(one.model), one.settling
    integrates = one.model["denominator"][-1] == 0
    if one.test == "binary":
        levels = np.repeat(rng.choice([-1.0, 1.0], 60), hold // 10)
    else:
        count = changes or rng.integers(2, 7)
        levels = np.repeat(rng.uniform(0.4, 1, count) * (-1) ** np.arange(count), hold)
    moves = np.append(np.zeros(hold // 5), levels)
    load = np.cumsum(rng.normal(size=len(moves))) * spread(rng, 0.01, 0.1) / np.sqrt(len(moves))
    noise = rng.normal(size=len(moves)) * (level := spread(rng, 0.001, 0.02))
    if one.test == "closed loop":
        if law is None:
            cautious = {"structure": "pid", "noise": 3 * level}
            plant = steadyhand.linear_plant(**one.model, **REFERENCES, **cautious, gain_error=0.3)
            law = design(steadyhand.Task(plant), grow=False, hurry=True).law
        closed = loop(system, law)
        y, u = control.forced_response(closed, U=[moves, 0 * moves, 0 * moves]).outputs
        span = np.ptp(y)
        y, u = control.forced_response(closed, U=[moves, load * u.std(), noise * span]).outputs
    else:
        u = moves
        y = control.forced_response(system, U=u + load * (0.1 if integrates else 1)).outputs
        span = np.ptp(y)
    y = y + noise * span
    if one.test != "closed loop" and rng.random() < 1 / 3:
        y = np.round(y / (step := 2 * level * span)) * step
    return np.column_stack([np.arange(len(u)) * one.model["dt"], u, y])


def save(path, table):
    np.savetxt(path, table, "%.10g", ",", header="time,u0,y0", comments="")
    return path


def driven(run, system, references, load, noise):
    """The commands and the true outputs, under a saved controller at an operating point of 0."""
    controller, x, rows = steadyhand.load(run), np.zeros(system.nstates), []
    for reference, push, error in zip(references, load, noise, strict=True):
        y = system.C @ x
        u = controller.step(y + error, [reference])
        x = system.A @ x + system.B @ (u + push)
        rows.append([u[0], y[0]])
    return np.transpose(rows)


def resumed(results, count, measure):
    """The rows of `measure(index, folder)`. They are kept in a file, so a stopped run goes on."""
    results.touch()
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    for index in range(len(rows), count):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(index, Path(folder)))
        with results.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    return rows
