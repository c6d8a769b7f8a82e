"""On peg-touch: what the guarantee costs, and how soon each library matches the fixed robust PI."""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers.environments import run

PEER_LIMIT = 15  # times our seconds; a peer that is stopped there gives only a lower bound
_SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def first_controller(cache):
    """The shortest `steadyhand train`, design, proof and report included, and its result's cost."""
    import numpy as np
    from peers import peg_work as task

    from steadyhand.controller import law as control
    from steadyhand.controller.storage import read_controller

    if cache == "warm":
        first_controller("empty")
    out = Path(_SCRATCH.name, cache)
    command = [sys.executable, "-m", "steadyhand", "train", "peg-touch", "--steps=1", "--out", out]
    env, began = os.environ | {"XDG_CACHE_HOME": _SCRATCH.name}, time.time()
    subprocess.run(command, env=env, check=True, capture_output=True)
    seconds, law, state = time.time() - began, read_controller(out).law, None

    def controller(peg):
        nonlocal state
        state = state or control.start(np, law, task.measure(np, peg), peg.command)
        state, command = control.step(np, law, state, task.measure(np, peg), peg.drawn[:, 5:7])
        return command

    cost, bar = task.judge(controller), task.robust_pi_cost()
    if not cost <= bar:
        raise RuntimeError(f"our controller costs {cost}, and the fixed robust PI {bar}")
    return {
        "seconds": round(seconds, 1),
        "certified_pi_saved_after_s": round((out / "pi").stat().st_mtime - began, 1),
        "cost": round(cost, 4),
        "robust_pi_cost": round(bar, 4),
    }


def time_to_robust_pi(peer, target):
    """The ratio is for a first run, with an empty compilation cache."""
    from peers.environments import python

    python(peer)  # installed before the clock starts
    ours = first_controller("empty")
    theirs = run(peer, f"peers.peg_{peer}", time.time(), PEER_LIMIT * ours["seconds"])
    return {
        "ratio": theirs["seconds"] / ours["seconds"],
        "target": target,
        "steadyhand": ours,
        "steadyhand_second_run": first_controller("warm"),
        peer: theirs,
    }


def cost_of_guarantee(algorithm, iterations):
    """`train`'s own learner, with the bounded actor and with a free network of the same layers."""
    import jax
    from peers.pendulum_steadyhand import Training
    from peers.work import race

    from steadyhand.learning.loop.trainers import trainer_for
    from steadyhand.learning.networks import init_layers
    from steadyhand.learning.policy import HIDDEN, initial_weights
    from steadyhand.runs import saved
    from steadyhand.runs.training import policy_of

    first_controller("empty")
    start = saved.restore(Path(_SCRATCH.name, "empty", saved.PI_FOLDER))
    policy = policy_of(start)
    trainer = trainer_for(start.task, policy, algorithm, seed=0)
    learner, environment = trainer.learner, jax.device_put(trainer.environment)
    observations = jax.eval_shape(lambda key: environment.reset(key, 1)[1], jax.random.key(0))
    sizes = observations.shape[1], *HIDDEN, len(learner.space.scale)
    free = dataclasses.replace(learner, actor=None), init_layers(jax.random.key(0), sizes, 0.01)
    actors = {"bounded": (learner, initial_weights(policy, 0)), "free": free}
    contenders = {
        name: Training(each, environment, trainer.count, iterations, weights)
        for name, (each, weights) in actors.items()
    }
    for training in contenders.values():
        training()
        while training.state.updates == 0:  # TD3 is still filling its buffer
            training()
    speeds = race(iterations * trainer.chunk_steps // trainer.iterations, 15, contenders)
    return {"ratio": speeds["bounded"] / speeds["free"], "target": 0.9, "steps_per_s": speeds}


ROWS = {
    "guarantee-cost-ppo": lambda: cost_of_guarantee("ppo", 4),
    "guarantee-cost-td3": lambda: cost_of_guarantee("td3", 200),
    "time-to-robust-pi-vs-rejax": lambda: time_to_robust_pi("rejax", 2),
    "time-to-robust-pi-vs-sb3": lambda: time_to_robust_pi("sb3", 10),
}
