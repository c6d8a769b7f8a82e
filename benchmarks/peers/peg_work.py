"""peg-touch for the peers, and the one judge of when a controller matches the fixed robust PI.

The peers get a helpful form of it: the position command is an offset from the target, the force
command is a rate added to a slow integrator's (without which Rejax learns to lift the peg and stay
clear), and signals are scaled. They need only match the PI on the training range, with no proof,
and the time that judging takes is not counted.
"""

import json
import time
from typing import Any, NamedTuple

import numpy as np

from peers.work import PPOWork

DT, TRAINING_STEPS, OBSERVATIONS = 0.01, 130, 8
# The steadiest of 14 forms and settings tried with Rejax.
WORK, LOG_NOISE = PPOWork(epochs=4, gae_lambda=0.8, chunk=16 * 64 * 128), -2.0
# tau_x, tau_z, K_s, K_1, K_2, the references, and the start's position and height
LOW = np.float32([0.04, 0.04, 5, -0.2, -0.2, -1, -2, -1, 0])
HIGH = np.float32([0.08, 0.08, 20, 0.2, 0.2, 1, -0.5, 1, 0.1])


class Peg(NamedTuple):
    drawn: Any
    position: Any
    command: Any
    previous: Any  # the measurement


def begin(xp, uniform):
    drawn = LOW + uniform * (HIGH - LOW)
    x = drawn[..., 7]
    position = xp.stack([x, _surface(xp, drawn, x) + drawn[..., 8]], axis=-1)
    return Peg(drawn, position, position, xp.stack([x, 0 * x], axis=-1))


def measure(xp, peg):
    x, z = peg.position[..., 0], peg.position[..., 1]
    return xp.stack([x, peg.drawn[..., 2] * xp.minimum(z - _surface(xp, peg.drawn, x), 0)], axis=-1)


def error(xp, peg):
    return peg.drawn[..., 5:7] - measure(xp, peg)


def advance(xp, peg, command):
    position = peg.position + DT / peg.drawn[..., :2] * (command - peg.position)
    return Peg(peg.drawn, position, command, measure(xp, peg))


def observe(xp, peg):
    now, miss = measure(xp, peg), error(xp, peg)
    change, lead = (now - peg.previous) * np.float32([5, 2]), peg.command - peg.position
    return xp.tanh(xp.concatenate([miss * 2, now / 2, change, lead * np.float32([1, 5])], axis=-1))


def command_for(xp, peg, action):
    action = xp.clip(action, -1, 1)
    across = peg.drawn[..., 5] + 2 * action[..., 0]
    down = peg.command[..., 1] + DT * error(xp, peg)[..., 1] + 0.05 * action[..., 1]
    return xp.stack([across, down], axis=-1)


def reward(xp, peg):
    return -xp.linalg.norm(error(xp, peg), axis=-1)


def judge(controller):
    """The mean cost of 256 episodes of 5 s, or infinity if one fails. `controller(peg) -> u`."""
    peg, norms = begin(np, np.random.default_rng(0).random((256, 9))), []
    for _ in range(500):
        norms.append(-reward(np, peg))
        peg = advance(np, peg, controller(peg))
    return float(np.mean(norms) * 5) if np.max(norms[-50:]) <= 0.4 else np.inf


def robust_pi_cost():
    integral = None

    def controller(peg):
        nonlocal integral
        held, miss = peg.command if integral is None else integral, error(np, peg)
        integral = held + DT * miss * [40.6, 2.8]
        return held + miss * [2.84, 0.069]

    return judge(controller)


def report(began, limit, train_chunk, policy):
    """Train until as good as the PI, or until `limit` seconds after `began`, and print the time."""
    seconds, steps, best, bar = time.time() - began, 0, np.inf, robust_pi_cost()
    while best > bar and seconds < limit:
        start = time.perf_counter()
        train_chunk()
        seconds, steps = seconds + time.perf_counter() - start, steps + WORK.chunk
        cost = judge(lambda peg: command_for(np, peg, policy(np.float32(observe(np, peg)))))
        best = min(best, cost)
    cost = round(best, 4) if best < np.inf else None
    print(
        json.dumps(
            {"seconds": round(seconds, 1), "steps": steps, "cost": cost, "got_there": best <= bar}
        )
    )


def _surface(xp, drawn, x):
    return drawn[..., 3] * xp.sin(x) + drawn[..., 4] * xp.cos(x)
