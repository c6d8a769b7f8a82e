"""Train every example at its defaults, and measure it beside its core, the best PID and MPC.

    python benchmarks/value.py FOLDER [NAME ...] [--seeds 3]

What is finished in FOLDER is kept, so the same command goes on after an interruption. A ratio
is the mean, over episodes, of one controller's cost over the other's on that episode.
"""

import argparse
import dataclasses
import json
import resource
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from fixed_gains import Rival
from loops_export import time_c
from mpc import best_mpc
from two_dof_pid import best_pid

import steadyhand
from steadyhand.design.learned_part import with_learned_part
from steadyhand.learning.loop.objective import taken
from steadyhand.learning.loop.selection import LoopJob
from steadyhand.learning.loop.trainers import CHUNKS, trainer_for
from steadyhand.learning.policy import freeze
from steadyhand.plants.models import LinearModel
from steadyhand.runs import saved
from steadyhand.runs.compilation import remember_compilations
from steadyhand.runs.evaluation import EVALUATION_STREAM, contenders, scores_of
from steadyhand.runs.training import for_training, policy_of
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import (
    LOAD_AFTER_A_MOVE,
    LOADED,
    SATURATION,
    SET_POINTS,
    STEP,
    STEPS,
)
from steadyhand.simulation.scoring import Ratios, Scorer, in_shapes_of, negligible
from steadyhand.simulation.workload import workload

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES = [path.stem for path in sorted(EXAMPLES.glob("*.toml"))]
NAMES += ["pendulum", "stirred_tank", "two_link_arm", "power_grid"]
GROUPS = {"steps": set(STEPS) - {SATURATION}, "moving": {"ramp", "sine"}}
MPC_EPISODES = 64  # of each kind
TRAIN = """
import runpy, sys, steadyhand
path, out, seed = sys.argv[1:]
plant = path if path.endswith(".toml") else runpy.run_path(path)["plant"]
steadyhand.train(plant, out, seed=int(seed), resume=True, progress=False)
"""


def cpu_seconds(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *map(str, command)], check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def kept(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def objectives(task, law):
    """Of each episode of each kind."""
    found = (scores_of(task, {"": law}, kind, False, workload(task).each, 0) for kind in task.kinds)
    return {kind: one[""].objective.tolist() for kind, one in zip(task.kinds, found, strict=True)}


def linear_feedforward(run):
    """The same filters of the reference, bound, limits and training, with no hidden layer."""
    start = with_learned_part(saved.restore(run / saved.PI_FOLDER), residual=False)
    quick = for_training(start)
    policy = policy_of(quick)._replace(hidden=())
    job = LoopJob(quick.task, policy, trainer_for(quick.task, policy, "gradient", 0))
    state, best = job.start()
    for chunk in range(CHUNKS):
        state, offered, _ = job.advance(state, chunk)
        best = min(best, offered, key=lambda checkpoint: checkpoint.rank)
    return freeze(policy_of(start), best.weights)


def nonlinear_pid(run):
    """Its feedback is tuned on the scenarios too. An episode that crosses a limit has no cost."""
    task, laws = contenders(run)
    with jax.enable_x64():
        rival = Rival(task, laws["pi"])
        pid, each, costs = rival.tuned(), workload(task).each, {}
        for kind in task.kinds:
            cost, beyond = rival.judge(
                pid, task.episodes(Draws(0, EVALUATION_STREAM, 0, each), kind), kind
            )
            costs[kind] = np.where(beyond > 0, np.nan, cost).tolist()
    return costs


def against_mpc(run, task, core):
    mpc, peak = best_mpc(task, core)
    costs = {}
    for kind in task.kinds:
        episodes = task.episodes(Draws(0, EVALUATION_STREAM, 0, MPC_EPISODES), kind)
        costs[kind] = (mpc.costs(episodes, kind)[0] + negligible(task, episodes.size)[0]).tolist()
    alone = (task.episodes(Draws(0, EVALUATION_STREAM, index, 1)) for index in range(8))
    solver = np.concatenate([mpc.costs(one, SET_POINTS, every_step=True)[1] for one in alone])
    output, reference, *_ = steadyhand.replay(run, 0)
    ours = time_c(run, list(zip(output.astype(float), reference.astype(float), strict=True)), ["0"])
    times = {
        "solver_us": 1e6 * np.median(solver),
        "solver_worst_us": 1e6 * np.quantile(solver, 0.99),
    }
    return {"costs": costs, "peak": peak, "our_us": np.median(ours) / 1e3, **times}


def standing_load(task, law):
    """The most that the largest allowed load changes any plant's error on a step of 1%."""
    draws, plant = Draws(0, EVALUATION_STREAM, 0, workload(task).each), task.plant
    drawn, t, m = task.episodes(draws, STEP), len(plant.tracked), len(plant.inputs)
    sizes, costs = drawn.course.sizes.copy(), []
    sizes[:, 0, :t] *= 0.02 / abs(sizes[:, 0, :t] / task.reference_range.radius).max(1)[:, None]
    for load in (0 * plant.load, plant.load, -plant.load):
        base = drawn.course.base.copy()
        command, base[:, t : t + m] = drawn.command + base[:, t : t + m] - load, load
        episodes = drawn._replace(
            command=command, course=drawn.course._replace(base=base, sizes=sizes)
        )
        costs.append(Scorer(task, law)(law, episodes).cost)
    return float(abs(np.array(costs[1:]) / costs[0] - 1).max())


def outer_loops(task, law, core):
    """Loops on the output's integral that have a gain margin of 2 or 4 round the core.

    They run at five rates on eight plants. Returns how many settle, and how many there are.
    """
    holds, gains, plants = np.geomspace(0.05, 6, 5), np.geomspace(0.3, 30, 32), 8
    plants //= 8 if workload(task).shared_network else 1
    long = dataclasses.replace(task, segment=round(400 * task.response))
    drawn = task.episodes(Draws(0, EVALUATION_STREAM, 0, plants), STEP)
    kick = drawn.course.sizes[:, 0, : len(task.plant.tracked)]
    kick = kick * 0.1 / abs(kick / task.reference_range.radius).max(axis=1, keepdims=True)
    hold = np.ceil(task.response * holds).astype(int)

    def ringing(law, gain):
        """`gain` is (plants, holds, count). Gives the error that is left, over the first."""
        index = np.indices(gain.shape).reshape(3, -1)
        one = taken(drawn, index[0])
        outer = one.outer._replace(
            kick=kick[index[0]], gain=gain.reshape(-1, 1), hold=hold[index[1], None]
        )
        course = one.course._replace(sizes=0 * one.course.sizes)
        one = one._replace(outer=outer, course=course, noise=0 * one.noise[:, :1])
        left = Scorer(long, core)(law, one).late_error / task.size_of(outer.kick)
        return left.reshape(gain.shape)

    tried = np.broadcast_to(gains / (task.response + hold[:, None] / 2), (plants, 5, len(gains)))
    first = np.append(~(ringing(core, tried) < 0.1), np.ones((plants, 5, 1), bool), -1).argmax(-1)
    ultimate = np.take_along_axis(tried, np.maximum(first - 1, 0)[..., None], -1)
    left = ringing(law, ultimate / [2, 4])
    return [int((left < 0.01).sum()), left.size]


def trained(folder, name, seed):
    run = folder / f"{name}-{seed}"
    seconds = cpu_seconds("-c", TRAIN, next(EXAMPLES.glob(f"{name}.*")), run, seed)
    task, laws = contenders(run)
    law, laws = laws["controller"], laws | {"pi": in_shapes_of(laws["controller"], laws["pi"])}
    pairs = {
        k: [*scores_of(task, laws, k, False, workload(task).each, 0).values()] for k in task.kinds
    }
    ratios = {kind: Ratios.of(*pair[:2]) for kind, pair in pairs.items()}
    overshoots = [
        pairs[k][0].overshoot.mean() - pairs[k][1].overshoot.mean() for k in STEPS if k in pairs
    ]
    start = saved.restore(run / saved.PI_FOLDER).law
    return {
        "seconds": seconds,
        "share": float(law.residual.cap[0] / start.residual.cap[0]) if law.residual else 0.0,
        "costs": {kind: pair[0].objective.tolist() for kind, pair in pairs.items()},
        "worst_kind": max(one.cost.mean() for one in ratios.values()),
        "worst_episode": max(one.cost.max() for k, one in ratios.items() if k not in LOADED),
        "worst_loaded": max(ratios[kind].cost.max() for kind in LOADED),
        "late_load": ratios[LOAD_AFTER_A_MOVE].cost.mean(),
        "travel": max(one.travel.mean() for one in ratios.values()),
        "overshoot": float(max(overshoots)),
        "load": standing_load(task, law),
        "outer": outer_loops(task, law, start._replace(residual=None)),
    }


def measured(folder, name, seeds):
    runs = [
        kept(folder / f"{name}-{s}.json", lambda s=s: trained(folder, name, s))
        for s in range(seeds)
    ]
    run = folder / f"{name}-0"
    task, laws = contenders(run)
    others = {
        "core": lambda: objectives(task, laws["pi"]),
        "pid": lambda: objectives(task, best_pid(task, laws["pi"])),
        "linear": lambda: objectives(task, linear_feedforward(run)),
    }
    if not isinstance(task.plant.model, LinearModel):
        others["pid"] = lambda: nonlinear_pid(run)
    elif not workload(task).shared_network:  # its margins are too slow to tune on
        others["mpc"] = lambda: against_mpc(run, task, laws["pi"])
    return {"runs": runs} | {
        key: kept(folder / f"{name}-{key}.json", how) for key, how in others.items()
    }


def ratios(mine, theirs):
    """On steps, on ramps and sines, and on all kinds: each is the mean over those kinds."""
    each = {k: np.nanmean(np.array(mine[k][: len(theirs[k])]) / theirs[k]) for k in mine}
    return [np.mean([each[k] for k in each if k in group]) for group in (*GROUPS.values(), each)]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")


def with_means(rows):
    """Geometric, over the examples."""
    rows = rows | {"Geometric mean": np.exp(np.mean(np.log([*rows.values()]), axis=0))}
    return [[name, *(f"{value:.2f}" for value in row)] for name, row in rows.items()]


def report(found):
    def ours(one, baseline):
        return np.mean([ratios(run["costs"], baseline) for run in one["runs"]], axis=0)

    rows = []
    for name, one in found.items():
        most = {
            key: max(run[key] for run in one["runs"]) for key in one["runs"][0] if key != "costs"
        }
        settled, loops = np.sum([run["outer"] for run in one["runs"]], axis=0)
        cells = [f"{ours(one, one['core'])[-1]:.2f}", f"{min(r['share'] for r in one['runs']):.0%}"]
        cells += [
            f"{most[key]:.2f}"
            for key in ("worst_kind", "late_load", "worst_episode", "worst_loaded", "travel")
        ]
        cells += [f"{most['overshoot']:+.1%}", f"{most['load']:.1%}", f"{settled} of {loops}"]
        rows.append([name, *cells, f"{most['seconds']:.0f}"])
    header = (
        "Example, Cost, Kept, Worst kind, Load after a move, Worst episode, Worst with a load, "
    )
    header += "Travel, Overshoot, Standing load, Outer loops, CPU s"
    table(header.split(", "), rows)
    rows = {
        name: [
            *ours(one, one["pid"]),
            *ratios(one["linear"], one["pid"]),
            ratios(one["core"], one["pid"])[-1],
        ]
        for name, one in found.items()
    }
    header = ["Steps", "Ramps, sines", "All"]
    table(
        ["Over the PID", *header, *(f"Linear: {x.lower()}" for x in header), "Core: all"],
        with_means(rows),
    )
    rows = {
        name: [
            *ours(one, mpc["costs"]),
            mpc["peak"],
            mpc["our_us"],
            mpc["solver_us"],
            mpc["solver_us"] / mpc["our_us"],
        ]
        for name, one in found.items()
        if (mpc := one.get("mpc"))
    }
    if rows:
        table(
            ["Over MPC", *header, "Its peak", "Our C, µs", "OSQP, µs", "Quicker by"],
            with_means(rows),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    remember_compilations()
    report(
        {name: measured(options.folder.resolve(), name, options.seeds) for name in options.names}
    )
