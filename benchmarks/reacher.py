"""The core alone in `CertifiedLoop` on Gymnasium's Reacher-v5, beside the best PD.

python benchmarks/reacher.py
"""

import itertools

import gymnasium
import numpy as np

import steadyhand

UPPER, LOWER = 0.1, 0.11  # the links' lengths
# Each joint has an armature of 1, a damping of 1 and a gear of 200. The links weigh almost nothing.
KEYS = {
    "A": np.kron([[0, 1], [0, -1]], np.eye(2)),
    "B": [[0, 0], [0, 0], ["gear", 0], [0, "gear"]],
    "parameters": {"gear": (198, 202)},
    "dt": 0.02,
    "tracked": [0, 1],
    "u_min": -1,
    "u_max": 1,
    "reference_min": [-np.pi, -3],
    "reference_max": [np.pi, 3],
}


def measurement(seen):
    return [*np.arctan2(seen[2:4], seen[:2]), *seen[6:8]]


def reference(seen):
    """The angles that reach the target, with the elbow on the side that turns the shoulder less."""
    x, y = seen[4:6]
    cosine = (x * x + y * y - UPPER**2 - LOWER**2) / (2 * UPPER * LOWER)
    elbow = np.copysign(min(np.arccos(np.clip(cosine, -1, 1)), 3), y)
    return [
        np.arctan2(y, x) - np.arctan2(LOWER * np.sin(elbow), UPPER + LOWER * np.cos(elbow)),
        elbow,
    ]


def mean_return(env, policy, seeds):
    total = 0.0
    for seed in seeds:
        (seen, _), done = env.reset(seed=seed), False
        while not done:
            seen, reward, _, done, _ = env.step(policy(seen))
            total += reward
    return total / len(seeds)


def pd(kp, kd):
    return lambda seen: np.clip(
        kp * np.subtract(reference(seen), measurement(seen)[:2]) - kd * seen[6:8], -1, 1
    )


if __name__ == "__main__":
    env, tuning, held_out = gymnasium.make("Reacher-v5"), range(1000, 1030), range(200)
    gains = itertools.product(np.geomspace(0.1, 1, 7), np.geomspace(0.02, 0.15, 7))
    best = max(gains, key=lambda pair: mean_return(env, pd(*pair), tuning))
    print(f"PD, kp {best[0]:.2f}, kd {best[1]:.3f}: {mean_return(env, pd(*best), held_out):.2f}")
    for gentle in (True, False):
        plant = steadyhand.linear_plant(**KEYS)
        loop = steadyhand.CertifiedLoop(env, plant, measurement, reference, gentle=gentle)
        print(f"the core, gentle={gentle}: {mean_return(loop, lambda _: [0, 0], held_out):.2f}")
