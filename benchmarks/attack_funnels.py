"""Attack the real law, in float64, on seeded nonlinear plants that have a chain of funnels.

    python benchmarks/attack_funnels.py results.jsonl --plants 300

A seed that the file already holds is skipped. The plant is stepped from its own equations, with
nothing of the checker's model. The negative control is the same law with a shield that allows
nothing for its prediction's error. The search is hurried, since only the proof is under test.
The seeds take turns at the ways to bound the model: plain, sectors, and a shell where X is small.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from attack import at_most

import steadyhand
from steadyhand.certificate.funnels import shell
from steadyhand.certificate.funnels.checker import verify_chain
from steadyhand.certificate.funnels.local import Layout
from steadyhand.controller import law as control
from steadyhand.design.funnels.chain import chain_for
from steadyhand.plants.plant import Plant

RUNS, HOSTILE_STEPS, MOST_QUIET_STEPS, PARTS = 96, 400, 20_000, 4  # PARTS of a period
BENDS = {
    "sin": lambda xp, x: xp.sin(x),
    "cos": lambda xp, x: 1 - xp.cos(x) + x / 2,
    "tanh": lambda xp, x: xp.tanh(x),
    "atan": lambda xp, x: xp.arctan(2 * x) / 2,
    "cube": lambda xp, x: x + x**3 / 2,
    "drag": lambda xp, x: x / 2 + x * xp.abs(x) / 2,
    "exp": lambda xp, x: xp.exp(x) - 1,
    "log": lambda xp, x: 3 * xp.log(1 + x / 3),
    "root": lambda xp, x: 4 * xp.sqrt(4 + x) - 8,
    "ratio": lambda xp, x: 3 * x / (3 + x),
}


class Case(NamedTuple):
    plant: Plant
    change: Callable  # (xp, x, u, stiffness, gain), with the states on the first axis
    features: list[str]


def case_of(seed):
    """A first- or second-order plant, perhaps behind a lag. Its first state is tracked."""
    rng = np.random.default_rng(seed)
    order, lagged, bend = (
        int(rng.integers(1, 3)),
        bool(rng.random() < 0.3),
        str(rng.choice([*BENDS])),
    )
    n, dt, discrete = order + lagged, rng.choice([0.04, 0.08]), bool(rng.random() < 0.3)
    stiffness = rng.uniform(0.4, 1.5) * rng.choice([-1, 1])
    damping, lag, tilt = rng.uniform(0.2, 1.5), rng.uniform(0.1, 0.3), rng.uniform(-0.2, 0.2)

    def change(xp, x, u, stiffness, gain):
        force = stiffness * BENDS[bend](xp, x[0]) + gain * (1 + tilt * x[0]) * (
            x[-1] if lagged else u
        )
        rates = [force] if order == 1 else [x[1] + crossed * gain * u, force - damping * x[1]]
        return xp.stack(rates + [(u - x[-1]) / lag] * lagged)

    def model(x, u, p):
        rates = change(jnp, x, u[0], p["stiffness"], p["gain"])
        return x + dt * rates if discrete else rates

    low, high = -rng.uniform(0.2, 0.7), rng.uniform(0.2, 0.7)
    ends = np.array([low, high])
    needed = abs(stiffness * BENDS[bend](np, ends) / (1 + tilt * ends)).max()
    below, above = needed * rng.uniform(1.6, 3, 2)
    whole = 1 if discrete else rng.choice([0.5, 1])
    extras = {
        "delay": (0.15, {"delay": dt * whole}),
        "uncertain delay": (0.08, {"delay_max": dt * whole}),
        "jitter": (0.07, {"delay": dt * whole, "jitter": dt * whole}),
        "rate limit": (0.25, {"rate_limit": (below + above) * rng.uniform(2, 5)}),
        "output limits": (0.4, {"y_max": high + rng.uniform(0.2, 0.5), "y_min": low - 0.5}),
        "unmeasured state": (0.3 * (n > 1), {"measure": lambda x, p: x[:-1]}),
    }
    chosen = [name for name, (chance, _) in extras.items() if rng.random() < chance]
    delays = [name for name in chosen if name in ("delay", "uncertain delay", "jitter")]
    chosen = [name for name in chosen if name not in delays[1:]]
    keys = {key: value for name in chosen for key, value in extras[name][1].items()}
    # The input's uncertain gain also acts on the first state, so its errors have one direction.
    crossed = 0.15 * ("measure" in keys and not lagged and seed % 2)
    others = n - 1 - ("measure" in keys)
    for key, free in (("y_min", -np.inf), ("y_max", np.inf)):
        keys[key] = [keys.get(key, free)] + [free] * others
    if seed % 5:  # the others may get sections and leads, which take longer to tune
        keys["structure"] = "pid"
    spread = 1 + rng.uniform(0.01, 0.08) * np.array([-1, 1])
    plant = steadyhand.nonlinear_plant(
        model,
        discrete=discrete,
        dt=dt,
        parameters={"stiffness": tuple(sorted(stiffness * spread)), "gain": tuple(spread)},
        x_point=np.zeros(n),
        u_point=[0],
        u_min=-below,
        u_max=above,
        tracked=[0],
        reference_min=low,
        reference_max=high,
        load=needed * rng.uniform(0.01, 0.06),
        noise=rng.uniform(1e-4, 2e-3),
        **keys,
    )
    kind = [f"{n} states", bend, *["unstable"] * bool(stiffness > 0), *["discrete"] * discrete]
    return Case(plant, change, kind + chosen + ["input on two states"] * bool(crossed))


class TruePlant:
    """Many runs at once. Each has its own parameters and delay, mostly at their extremes."""

    def __init__(self, case, x, command, rng):
        plant, self.change, self.rng = case.plant, case.change, rng
        self.plant, self.x = plant, x
        self.values = {q.name: extreme(rng, q.low, q.high) for q in plant.model.parameters}
        self.delay = rng.choice([plant.delay_min[0], plant.delay_max[0]], RUNS)
        self.commands = np.tile(command, plant.delay_line[0] + 1)  # the newest first
        self.arrivals = np.zeros_like(self.commands)  # in periods from now

    def step(self, command, load):
        """The states on the way through one period. The newest command that has arrived acts."""
        stray = (
            0 if self.plant.jitter is None else self.rng.integers(-1, 2, RUNS) * self.plant.jitter
        )
        self.commands = np.column_stack([command, self.commands[:, :-1]])
        self.arrivals = np.column_stack([self.delay + stray, self.arrivals[:, :-1] - 1])
        parts, path = 1 if self.plant.discrete else PARTS, []
        for part in range(parts):
            acting = (self.arrivals <= part / parts).argmax(axis=1)
            u = self.commands[np.arange(RUNS), acting] + load
            self.x = self.moved(self.x, u, self.plant.dt / parts)
            path.append(self.x)
        return np.array(path)

    def moved(self, x, u, h):
        """By Euler's step, which defines a discrete plant, or else by Runge and Kutta's."""

        def rate(at):
            return self.change(np, at.T, u, **self.values).T

        if self.plant.discrete:
            return x + h * rate(x)
        slopes = [rate(x)]
        for share in (0.5, 0.5, 1):
            slopes.append(rate(x + share * h * slopes[-1]))
        return x + h * np.tensordot([1, 2, 2, 1], slopes, 1) / 6


def extreme(rng, low, high):
    """One for each run: two in three are at an end."""
    return (low + (high - low) * rng.uniform(-1, 2, RUNS)).clip(low, high)


def funnel(tables, index, w):
    """The metric of each run's funnel, and its rest."""
    own = tables._make(np.moveaxis(table[..., index.astype(int)], -1, 0) for table in tables)
    return own.metric, own.centre + own.slope[..., 0] * (w - (own.low + own.high) / 2)


def starts(plant, tables, radii, rng):
    """x, the first noise and the command, on the corners of the certificate's starts."""
    (n, _, p), low, high = plant.model.shape, plant.reference_min, plant.reference_max
    w = extreme(rng, low, high)[:, None]
    rest = funnel(tables, (w > tables.high[0, :-1]).sum(axis=1), w)[1]
    x = rest[:, :n] + radii[:n] * rng.choice([-1, 1], (RUNS, n))
    noise = plant.noise * rng.choice([-1, 1], (RUNS, p))
    # Inside the range the rest is that of the measured output itself.
    beyond = np.sign(w) * ((w <= low) | (w >= high)) * max(radii[0] - plant.noise[0], 0)
    x[:, :1] = w + beyond - noise[:, :1]
    away = radii[n:].min() if len(radii) > n else 0
    command = rest[:, -1:] + away * rng.choice([-1, 1], (RUNS, 1))
    return x, noise, command.clip(plant.u_min, plant.u_max)


@np.errstate(all="ignore")
def attack(case, law, radii, quiet_steps=MOST_QUIET_STEPS):
    """The most that any run takes of its funnel, and each claim that some run breaks."""
    plant, tables, rng = case.plant, law.chain.funnels, np.random.default_rng(0)
    (n, _, p), d, box = plant.model.shape, len(tables.metric), plant.output_box
    x, noise, command = starts(plant, tables, radii, rng)
    true = TruePlant(case, x, command, rng)
    state = control.start(np, law, x[:, :p] + noise, command)
    low, high = plant.reference_min - 0.05, plant.reference_max + 0.05
    r, load, worst, broken = extreme(rng, low, high)[:, None], 0, 0.0, set()
    greed, restlessness = rng.choice([0, 0.5, 1, 1], RUNS), rng.choice([0.003, 0.03, 1], RUNS)

    def outward(governor, state):
        """The gradient of the true state's level in the governor's funnel. Notes that level."""
        nonlocal worst
        metric, rest = funnel(tables, governor.funnel[:, 0], governor.governed)
        whole = np.hstack([true.x, state.command, state.earlier])[:, :d]
        gap = np.einsum("rij,rj->ri", metric, whole - rest[:, :d])
        worst = np.max([worst, *np.linalg.norm(gap, axis=1)])
        return np.einsum("rij,ri->rj", metric, gap)

    for k in range(HOSTILE_STEPS + quiet_steps):
        hostile = k < HOSTILE_STEPS
        signals = control.sense(np, law, state, true.x[:, :p] + noise * hostile, r)
        gradient = outward(signals.plan.governor, state)
        wanted = control.core(law.core, signals.proportional, signals.integral)
        if hostile:  # the agent asks for a limit, and with the load it pushes the state outward
            ahead = [true.moved(true.x, np.full(RUNS, u), 2 * plant.dt) for u in (0, 0.01)]
            side = np.sign((gradient[:, :n] * (ahead[1] - ahead[0])).sum(axis=1) + 1e-30)
            side *= np.where(np.arange(RUNS) % 3, 1, (-1) ** (k // (5 + np.arange(RUNS) // 3)))
            acts, load = rng.random(RUNS) < greed, side * plant.load
            wanted = wanted + (acts * side * 2 * (plant.u_max - plant.u_min))[:, None]
        before, (state, u) = state, control.act(np, law, state, signals, wanted, None)
        last, path = true.x, true.step(u, load)
        gradient = outward(state.governor, state)
        if hostile:  # the noise hides how far out the state is, or feigns it
            feigns = np.where(np.arange(RUNS) % 4, -1, 1)[:, None]
            noise = plant.noise * np.sign(gradient[:, :p]) * feigns
            r = np.where(rng.random(RUNS) < restlessness, extreme(rng, low, high), r[:, 0])[:, None]
        checks = {
            "lost": state.governor.lost == 0,
            "funnel": worst <= 1,
            "output limit": (box.low <= path[..., :p]) & (path[..., :p] <= box.high),
            "input limit": (plant.u_min <= u) & (u <= plant.u_max),
            "rate limit": abs(u - before.command) <= plant.rate_limit * plant.dt * (1 + 1e-12),
        }
        broken |= {name for name, holds in checks.items() if not np.all(holds)}
        error = true.x[:, :1] - r.clip(plant.reference_min, plant.reference_max)
        if broken or (not hostile and abs(np.hstack([error, true.x - last])).max() < 1e-7):
            break
    else:
        broken |= {"convergence"} if quiet_steps else set()
    retried = int((state.governor.retry > 0).sum())
    return {"level": float(worst), "broken": sorted(broken), "steps": k + 1, "retried": retried}


def bound_for(seed, plant):
    """The largest shell takes ten times as long to find, so it comes up less often."""
    fits = Layout.of(plant).d <= max(shell.CUTS) - bool(seed % 4)
    return (None, "sectors", "shell" if fits else "sectors")[seed % 3]


def result_of(seed, patience):
    case, began = case_of(seed), time.process_time()
    result = {"seed": seed, "features": case.features}
    try:
        with at_most(patience):
            law, proof, cores = chain_for(case.plant, True, bound_for(seed, case.plant))
    except (steadyhand.NotCertified, TimeoutError) as refusal:
        return result | {"refused": str(refusal), "seconds": time.process_time() - began}
    result |= {"seconds": time.process_time() - began, "funnels": len(cores)}
    result["features"] += ["leads"] * bool(cores[0].leads)
    result["features"] += ["sectors"] * proof.sectors + ["shell"] * (proof.inner is not None)
    radii, tables = verify_chain(case.plant, law, proof).region.start, law.chain.funnels
    careless = law._replace(
        chain=law.chain._replace(
            funnels=tables._replace(effort=0 * tables.effort, room=0 * tables.room + 1)
        )
    )
    return (
        result | attack(case, law, radii) | {"control": attack(case, careless, radii, 0)["broken"]}
    )


def summary(results):
    attacked = [one for one in results if "refused" not in one]
    return {
        "plants": len(results),
        "attacked": len(attacked),
        "given up": sum("patience" in one.get("refused", "") for one in results),
        "broken": {one["seed"]: one["broken"] for one in attacked if one["broken"]},
        "highest level": max((one["level"] for one in attacked), default=None),
        "funnels, quartiles": np.percentile(
            [one["funnels"] for one in attacked], range(0, 101, 25)
        ).tolist(),
        "controls that failed": sum(bool(one["control"]) for one in attacked),
        "features": Counter(name for one in attacked for name in one["features"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plants", type=int, default=300)
    parser.add_argument("--patience", type=float, default=0, help="CPU seconds for each design")
    options = parser.parse_args()
    options.results.touch()
    results = [*map(json.loads, options.results.read_text().splitlines())]
    for seed in sorted({*range(options.plants)} - {one["seed"] for one in results}):
        results.append(result_of(seed, options.patience))
        with options.results.open("a") as file:
            print(json.dumps(results[-1]), file=file)
    print(json.dumps(found := summary(results), indent=1))
    raise SystemExit(bool(found["broken"]))


if __name__ == "__main__":
    main()
