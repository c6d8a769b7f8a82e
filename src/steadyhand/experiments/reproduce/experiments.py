"""What each experiment trains. This imports no JAX, so that a wrong name is refused at once."""

from __future__ import annotations

from typing import NamedTuple

from steadyhand.errors import InputError
from steadyhand.runs.sweep.plan import Value

QUICK_ARM_STEPS = 4_000


class Method(NamedTuple):
    label: str
    folder: str  # of its sweep
    settings: dict[str, Value]  # for `train`


class Experiment(NamedTuple):
    task: str
    methods: tuple[Method, ...]
    episodes: int  # of each evaluation
    seeds: int = 5


def _arm(name: str, steps: int, stop_early: bool) -> Method:
    settings: dict[str, Value] = {"algorithm": name, "steps": steps, "stop_early": stop_early}
    return Method(name, name.lower().replace("/", "-"), settings)


EXPERIMENTS = {
    "robustness": Experiment(
        "peg-touch",
        (
            Method("PPO", "ppo", {"algorithm": "ppo-free"}),
            Method("PPO, trained shifted", "ppo-shifted", {"algorithm": "ppo-free-shifted"}),
            Method("C-PPO, signs only", "signs-only", {"algorithm": "ppo-signs"}),
            Method("C-PPO, slope box", "slope-box", {"algorithm": "ppo", "residual": False}),
            Method("Default", "default", {"algorithm": "gradient"}),
        ),
        episodes=8_000,
    ),
    # The lengths are the paper's. No run stops early, because forces are counted all the way.
    "peg-maze": Experiment(
        "peg-maze", (_arm("TD3/C-TD3", 1_000_000, False), _arm("HIRO", 2_300_000, False)), 100
    ),
    "peg-push": Experiment(
        "peg-push",
        tuple(
            _arm(name, 3_000_000, True)
            for name in ("TD3/C-TD3", "TD3/TD3", "TD3/Control", "PPO/Control")
        ),
        episodes=100,
    ),
}


def experiment_named(name: str, quick: bool) -> Experiment:
    """The quick version writes every file of the full one, and is too short to show anything."""
    if name not in EXPERIMENTS:
        raise InputError(f"there is no experiment {name!r}: they are {', '.join(EXPERIMENTS)}")
    full = EXPERIMENTS[name]
    if not quick:
        return full
    steps, episodes = (1, 256) if name == "robustness" else (QUICK_ARM_STEPS, 2)
    methods = (each._replace(settings=each.settings | {"steps": steps}) for each in full.methods)
    return Experiment(full.task, tuple(methods), episodes, seeds=1)
