"""Small plants, and their true steps, against which the checker's bounds are held."""

from functools import cache

import numpy as np
import pytest

from steadyhand.certificate.funnels.backup import Backup
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, sampled, tangent
from steadyhand.plants.formula_plant import formula_plant
from steadyhand.plants.plant import ranges

DT, PARTS, SAMPLES = 0.1, 8, 1500
FORCES = {  # each is zero at x = v = u = 0
    "mul": "x * v - k * u * x",
    "div": "(x + u) / (1.5 + x - v)",
    "square": "x**2 - (x + v)**2 / 2",
    "exp": "exp(x) - 1",
    "log": "log(1 + x)",
    "sqrt": "sqrt(1 + x) - 1",
    "sin": "sin(x)",
    "cos": "cos(x) - 1",
    "tanh": "tanh(x)",
    "atan": "atan(x)",
    "abs": "abs(x)",
    "min": "min(x, 0.1 + v)",
    "max": "max(x, v - 0.1)",
    "nested": "-sin(x * exp(v)) / (2 + k * cos(x + u))",
}
DELAYS = {
    "whole": {"delay": 2 * DT},
    "half": {"delay": DT / 2},
    "uncertain": {"delay_min": DT / 4, "delay_max": 1.5 * DT},
    "jitter": {"delay": DT, "jitter": DT},
}


@cache
def plant_of(force, discrete=False, delay=None):
    """A mass on a spring whose force is `force`."""
    return plant_with({"x": "v", "v": f"{force} - v / 2 + k * u"}, discrete, delay)


def plant_with(rates, discrete=False, delay=None):
    if discrete:
        model = {"next": {name: f"{name} + {DT} * ({rate})" for name, rate in rates.items()}}
    else:
        model = {"rates": rates}
    keys = {"inputs": ["u"], "x_point": [0, 0], "u_point": [0], "parameters": {"k": [0.95, 1.05]}}
    keys |= {"dt": DT, "tracked": ["x"], "reference_min": -0.1, "reference_max": 0.1}
    return formula_plant(model | keys | {"load": 0.02, "noise": 0} | DELAYS.get(delay, {}))


def path(plant, rest, z, ages):
    """X through one period, less the rest. `ages` says which command acts in each part of it."""
    at, k = Layout.of(plant), z[:, Layout.of(plant).d + 2] + ranges(plant.factors).centre
    commands = z[:, [at.d, *range(at.n, at.d)]]

    def f(x, age):
        u = rest[2] + commands[np.arange(len(z)), age] + z[:, at.d + 1]
        return np.transpose(plant.model.graph.evaluate(np, [*x.T, u, k])[:2])

    states, h = [rest[:2] + z[:, :2]], DT / PARTS
    for age in ages[:1] if plant.discrete else ages:
        x, slopes = states[-1], [f(states[-1], age)]
        for share in (0.5, 0.5, 1):
            slopes.append(f(x + share * h * slopes[-1], age))
        mean = np.tensordot([1, 2, 2, 1], slopes, 1) / 6
        states.append(slopes[0] if plant.discrete else x + h * mean)
    past = commands[:, : at.d - at.n]
    return np.array([np.hstack([x - rest[:2], past]) for x in states])


def drawn(spread, rng):
    """Points of one cell's spread. Most are on its edge."""
    ball, box = (part[0] for part in spread)
    e = rng.normal(size=(SAMPLES, ball.shape[1]))
    e *= rng.uniform(0, 3, (SAMPLES, 1)).clip(max=1) / np.linalg.norm(e, axis=1, keepdims=True)
    return e @ ball.T + rng.uniform(-4, 4, (SAMPLES, box.shape[1])).clip(-1, 1) @ box.T


def delayed(plant, z, rng):
    """The ages that act, with an older command first; and z with the shares that they make."""
    (least, most), *_ = Layout.of(plant).ages
    ages = np.sort(rng.integers(least, most + 1, (2, SAMPLES)), axis=0)
    switch = 0 if plant.whole_delays else rng.integers(PARTS, size=SAMPLES)
    ages = np.where(np.arange(PARTS)[:, None] < switch, ages[1], ages[0])
    shares = (ages[..., None] > np.arange(least, most)).mean(axis=0) - 0.5
    return ages, np.hstack([z[:, : z.shape[1] - most + least], shares])


def second_order(local, z):
    return np.einsum("sj,jdz,sz->sd", z @ local.factors.T, local.bends[0], z)


def use_of(errors, columns):
    """The most that the errors take of the columns' sum, in any direction of (x, v)."""
    angles = np.linspace(0, np.pi, 24, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    bounds = abs(directions @ columns[..., :2, :]).sum(axis=-1)
    return (abs(errors[:, :2] @ directions.T) / (bounds + 1e-10)).max()


def around(plant, x, size=0.25):
    """The model round a point that is no rest, under a backup in a tilted funnel."""
    at, rest = Layout.of(plant), np.array([x, 0.02, -0.03])
    local = sampled(plant, tangent(plant, at.at_rest(rest[None])))
    shape = size * (np.eye(at.d) - 0.3 * np.eye(at.d, k=-1))
    gain, slide = -np.eye(1, at.d) - np.eye(1, at.d, 1), np.full((1, at.d + 1, 1), 0.01)
    metric, unseen = np.linalg.inv(shape)[None], 0.003 * np.eye(2)
    return rest, Backup(at, local, metric, gain[None], slide, unseen)


def spread_of(backup):
    spread = backup.under_any(np.array([[0.2]]))
    return Spread(*(np.broadcast_to(part, (1, *part.shape[-2:])) for part in spread))


CASES = [(force, discrete, None) for force in FORCES.values() for discrete in (False, True)]
CASES += [(force, False, delay) for force in ("x", FORCES["nested"]) for delay in DELAYS]
CASES += [(FORCES["mul"], True, "jitter")]
every_case = pytest.mark.parametrize("case", CASES, ids=str)
