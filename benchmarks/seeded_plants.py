"""Seeded random plants, each with a PI, on which soundness and usefulness are measured."""

from __future__ import annotations

import numpy as np

from steadyhand.plants.linear import linear_plant
from steadyhand.plants.plant import Plant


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
