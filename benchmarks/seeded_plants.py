"""Three families of seeded random plants, on which soundness and usefulness are measured."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag
from seeded_loops import spread

from steadyhand.plants.linear import linear_plant
from steadyhand.plants.nonlinear import nonlinear_plant
from steadyhand.plants.plant import Plant

KINDS = {"lags": 0.45, "fast": 0.15, "ringing": 0.2, "integrator": 0.12, "unstable": 0.08}


def random_plant(seed: int) -> Plant:
    """1 to 8 coupled states, 5% to 20% error on each entry, 0 to 3 periods of delay.

    Half have input limits and about one in ten is unstable. The PI is a lambda tuning through the
    inverse gain, from timid to reckless, made with no regard to whether it can be proved.
    """
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 9))
    m = int(rng.integers(1, min(n, 3) + 1))
    speed = np.exp(rng.uniform(np.log(0.5), np.log(5), n))
    links = (rng.random((n, n)) < 0.6) & ~np.eye(n, dtype=bool)
    a = links * rng.normal(size=(n, n)) * np.sqrt(np.outer(speed, speed) / n) * 0.7 - np.diag(speed)
    if rng.random() < 0.1:
        a[0, 0] = 0.3 * speed[0]
    b = (np.eye(n, m) + 0.3 * rng.normal(size=(n, m))) * speed[:, None]
    c = np.eye(m, n) + 0.2 * rng.normal(size=(m, n))
    error = rng.uniform(0.05, 0.2)
    dt = float(rng.choice([0.01, 0.02, 0.05]))
    delay = int(rng.integers(0, 4))
    steady = np.linalg.inv(c @ np.linalg.solve(-a, b))
    bandwidth = min(np.exp(rng.uniform(np.log(0.2), np.log(8))), 0.8 / ((delay + 0.5) * dt))
    kp = bandwidth * np.linalg.inv(c @ b)
    stable = np.linalg.eigvals(a).real.max() < 0
    ki = bandwidth * steady if stable else kp * bandwidth / 4
    reach = abs(steady).sum(axis=1) * rng.uniform(1.5, 4)
    limits = {"u_min": -reach, "u_max": reach} if rng.random() < 0.5 else {}
    return linear_plant(
        name=f"random-{seed}",
        dt=dt,
        A=a,
        B=b,
        C=c,
        A_error=error * abs(a),
        B_error=error * abs(b),
        delay=delay * dt,
        reference_min=-1,
        reference_max=1,
        pi={"kp": kp, "ki": ki},
        **limits,
    )


def varied_plant(seed: int) -> Plant:
    """1 to 4 states and 1 or 2 inputs, with each thing that a plant file can hold drawn by chance.

    Two in five single loops have their core designed, and one in five of the others. The rest bring
    a [pid] or a [controller], from timid to reckless, with no regard to whether it can be proved.
    """
    rng = np.random.default_rng([1, seed])
    m = 1 + int(rng.random() < 0.1)
    keys, slow = _varied_model(rng, m)
    dt = float(slow / spread(rng, 2, 12))
    keys |= {"name": f"varied-{seed}", "dt": dt, "reference_min": -1, "reference_max": 1}
    periods = rng.choice([0, 1, 2, 3, 6, 9], m, p=[0.25, 0.25, 0.15, 0.1, 0.15, 0.1]).astype(float)
    if discrete := rng.random() < 0.12:
        step = np.linalg.inv(np.eye(len(keys["A"])) - dt * keys["A"])  # backward Euler
        keys |= {key: dt * abs(step) @ keys[key] for key in ("A_error", "B_error")}
        keys |= {"A": step, "B": dt * step @ keys["B"], "discrete": True}
    snap = np.ceil if discrete else np.asarray
    periods = snap(periods + rng.random(m) * (rng.random() < 0.6))
    if rng.random() < 0.3:
        keys |= {"delay_min": dt * periods, "delay_max": dt * snap(periods + rng.uniform(0.1, 1.5))}
    else:
        keys["delay"] = dt * periods
    if rng.random() < 0.3:
        keys["jitter"] = dt * snap(spread(rng, 0.1, 1.5))
    lag = (periods.max() + 1) * dt
    if rng.random() < 0.3:
        keys["unmodelled_frequency"] = spread(rng, 1, 8) / max(lag, slow / 2)
        keys |= {"unmodelled_low": rng.uniform(0, 0.2), "unmodelled_high": rng.uniform(1.2, 3)}
    if rng.random() < 0.3:
        count = int(rng.integers(1, 3))
        keys["E"] = rng.normal(size=(len(keys["A"]), count)) * abs(keys["B"]).max()
        keys["disturbance"] = rng.uniform(0.01, 0.1, count)
        keys["measured"] = rng.random(count) < 0.6
    if rng.random() < 0.15:
        keys["wrap"] = rng.choice([2.0, 2 * np.pi])  # the references span the first
    if rng.random() < 0.5:
        reach = rng.uniform(2, 8, m)
        keys |= {"u_min": -reach, "u_max": reach}
        if rng.random() < 0.25:
            keys["rate_limit"] = reach / dt * rng.uniform(0.3, 1.5)
    if rng.random() < 0.4 + 0.2 * m:
        keys |= _own_controller(rng, m, dt, slow, lag)
    if rng.random() < 0.3:  # one parameter in several entries, as a mass or a volume would be
        keys["parameters"] = {
            "k": 1 + rng.uniform(0.03, 0.1 if discrete else 0.3) * np.array([-1, 1])
        }
        for key in keys.keys() & {"A", "B", "E"}:
            first, *others = keys[key].tolist()
            keys[key] = [[f"{entry!r} / k" if entry else 0 for entry in first], *others]
    return linear_plant(**keys)


def saturating_plant(seed: int) -> Plant:
    """One loop with tight, unequal limits and an uneven range of references.

    It is one or two integrators, an unstable or a stable lag, or a nonlinear tank or pendulum in a
    box. One in three has limits on its output, and each other key is drawn by chance.
    """
    rng = np.random.default_rng([2, seed])
    kind = rng.choice(["integrator", "mass", "unstable", "lag", "tank", "pendulum"])
    dt, lag, load = 1 / spread(rng, 8, 40), spread(rng, 2, 10), spread(rng, 0.01, 0.2)
    low, high = np.sort(rng.uniform(-1, 1, 2)) + np.array([-0.1, 0.1])
    reach = rng.uniform(1.5, 4, 2) if kind in ("lag", "tank", "pendulum") else rng.uniform(1, 3, 2)
    keys = {"name": f"{kind}-{seed}", "dt": dt, "reference_min": low, "reference_max": high}
    keys |= {"u_min": -reach[0], "u_max": reach[1], "load": load, "noise": spread(rng, 1e-4, 5e-3)}
    keys["delay"] = dt * (rng.integers(0, 4) + rng.random() * (rng.random() < 0.3))
    keys["parameters"] = {"k": 1 + rng.uniform(0.02, 0.2) * np.array([-1, 1])}
    if rng.random() < 0.15:
        keys["jitter"] = dt * rng.uniform(0.1, 0.5)
    if rng.random() < 0.2:
        keys["rate_limit"] = reach.sum() / dt * rng.uniform(0.05, 0.5)
    elif rng.random() < 0.15:
        keys["u_max"] = np.inf
    if rng.random() < 1 / 3:
        margin = rng.uniform(0.1, 0.8, 2)
        keys |= {"y_min": min(low, 0) - margin[0], "y_max": max(high, 0) + margin[1]}
    if kind in ("tank", "pendulum"):
        box = rng.uniform(1.3, 2, 2) * [-1, 1]
        return _nonlinear(kind, keys, box, rng.uniform(0.05, 0.25))
    pole = {"unstable": rng.uniform(0.1, 0.5), "lag": -1.0}.get(kind, 0.0)
    second = [0.0, 0.0, "k"] if kind == "mass" else [0.0, -lag, f"{lag!r} * k"]
    if rng.random() < 0.2:
        keys |= {"E": [[1.0], [0.0]], "disturbance": load / 2, "measured": rng.random() < 0.5}
    return linear_plant(A=[[pole, 1.0], second[:2]], B=[[0.0], second[2:]], C=[[1, 0]], **keys)


def _nonlinear(kind, keys, box, bend):
    def tank(x, u, p):
        return p["k"] * u - x - bend * x**2

    def pendulum(x, u, p):
        return jnp.array([x[1], 2 * bend * jnp.sin(x[0]) - x[1] + p["k"] * u[0]])

    if kind == "tank":
        return nonlinear_plant(
            tank, x_point=[0], u_point=[0], state_min=box[0], state_max=box[1], **keys
        )
    keys |= {"state_min": [box[0], -5], "state_max": [box[1], 5], "measure": lambda x, _: x[:1]}
    return nonlinear_plant(pendulum, x_point=[0, 0], u_point=[0], **keys)


def _varied_model(rng, m):
    """A small plant for each input, of gain near 1 and weakly coupled; and the slowest time."""
    slow, chains = spread(rng, 0.01, 100), []
    for _ in range(m):
        kind = rng.choice(list(KINDS), p=list(KINDS.values()))
        rates = [1.0, *rng.uniform(1.5, 5, rng.integers(0, 3 if m == 1 else 2))]
        rates = np.array([spread(rng, 5, 100)] if kind == "fast" else rates)
        a = np.diag(-rates) + np.diag(rates[1:], -1)
        a[0, 0] *= {"integrator": 0, "unstable": -0.2}.get(kind, 1)
        b = rates[0] * np.eye(len(a), 1)
        if kind == "ringing":
            w, damping = spread(rng, 1, 5), spread(rng, 0.08, 0.5)
            a, b = np.array([[-2 * damping * w, -w], [w, 0]]), np.array([[w], [0]])
        if kind == "integrator" and len(a) == 3:  # two masses on a spring: a case for an observer
            spring, damper = rates[1] / 2 * np.array([[-1, 1], [1, -1]]), -0.05 * np.eye(2)
            a, b = np.block([[damper, spring], [np.eye(2), 0 * damper]]), np.eye(4, 1)
        c = np.eye(len(a))[-1:] + rng.uniform(-0.3, 0.3) * np.eye(1, len(a)) * (rng.random() < 0.3)
        chains.append((a / slow, b / slow, c))
    a, b, c = (block_diag(*parts) for parts in zip(*chains, strict=True))
    b = b @ (np.eye(m) + 0.2 * rng.normal(size=(m, m)))
    errors = rng.uniform(0.02, 0.15, 2) * (rng.random(2) < [0.4, 0.8])
    a_error = errors[0] * abs(a) * np.eye(len(a), 1)
    return {"A": a, "B": b, "C": c, "A_error": a_error, "B_error": errors[1] * abs(b)}, slow


def _own_controller(rng, m, dt, slow, lag):
    one, integral_time = np.eye(m), max(slow, lag) * spread(rng, 0.7, 5)
    kp = spread(rng, 0.1, 1.2) * min(slow / lag, 2)
    kp = min(kp, spread(rng, 0.3, 3))
    if rng.random() < 0.6:
        pid = {"kp": kp * one, "ki": kp / integral_time * one, "b": rng.uniform(0, 1)}
        pid |= {"kd": kp * lag * rng.uniform(0, 0.4) * one, "filter_time": dt * rng.uniform(0, 3)}
        return {"pid": pid | {"c": rng.uniform(0, 1)}}
    # A PI in series with a lead or a lag.
    pole, ratio = 1 / dt / spread(rng, 0.7, 5), spread(rng, 0.5, 2.5)
    a, b = np.array([[0, 0], [pole / integral_time, -pole]]), np.array([[1], [pole]])
    c, d = kp * np.array([[ratio / integral_time, 1 - ratio]]), np.array([[kp * ratio]])
    return {
        "controller": {key: np.kron(one, x) for key, x in zip("ABCD", (a, b, c, d), strict=True)}
    }
