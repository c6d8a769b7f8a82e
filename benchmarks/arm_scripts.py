"""The scripts that docs/arm-tasks.md sets beside a trained planner, on the same low level.

python benchmarks/arm_scripts.py RUN [GENERATIONS] [NAME ...]

Each is tuned by CMA-ES on episodes of its own, and then runs the 100 that `evaluate` would.
"""

import sys

import numpy as np
from cmaes import CMA

from steadyhand.arm.admittance.planner import PLANNER_PERIOD
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.tasks.episodes import Stream, run_episodes
from steadyhand.arm.training.evaluation import restore
from steadyhand.controller.law import Core

POPULATION, EPISODES = 10, 16
# The push as a share of the force, the speed, the pitch, the position gain, the feed-forward's gain
# and lead, the drop that counts as the hole, and the first and the last radius. All in SI units.
SPIRAL_LEAST = np.array([0.05, 0.002, 3e-4, 0, 0, 0, 1e-4, 0, 0.002])
SPIRAL_RANGES = np.array([0.95, 0.04, 0.003, 12, 4, 0.4, 0.002, 0.002, 0.003])
BELOW_ANY_RIM = -0.026  # m, from the tip to the nominal goal


def clock(rollout):
    return CONTROL_PERIOD * rollout.stage.steps


def spiral(p):
    """Press, follow an Archimedean spiral about the nominal hole, and push once the peg drops."""
    press, speed, pitch, gain, feed, lead, drop, first, last = p * SPIRAL_RANGES + SPIRAL_LEAST

    def plan(rollout):
        gains, offset = rollout.gains, (rollout.goal() - rollout.tip())[:, :3]
        time = clock(rollout)
        if not hasattr(rollout, "touched"):
            rollout.touched = np.zeros((len(time), 2))
        when, height = rollout.touched.T
        when[time == 0] = np.inf
        new = np.isinf(when) & (rollout.memory.felt[:, 2] > 1)
        when[new], height[new] = time[new], offset[new, 2]

        def point(time):  # at a constant speed, with radius pitch angle / 2 pi
            area = first**2 + pitch * speed * (time - when).clip(0) / np.pi
            angle = 2 * np.pi * np.sqrt(area) / pitch
            radius = last - abs(np.sqrt(area) % (2 * last) - last)  # out, and back
            return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])

        ahead = (point(time + lead + PLANNER_PERIOD) - point(time + lead)) / PLANNER_PERIOD
        action = np.zeros((len(time), 6))
        action[:, :2] = (feed * ahead + gain * (offset[:, :2] + point(time))) / gains.speed
        action[:, 2] = np.where(np.isinf(when), -1, -press)
        inside = offset[:, 2] > np.where(np.isinf(when), BELOW_ANY_RIM, height + drop)
        action[inside] = [0, 0, -1, 0, 0, 0]
        return action

    return {"plan": plan}


def blind(p):
    """Four timed actions of six axes each, with no observation."""
    actions, ends = 2 * p[:24].reshape(4, 6) - 1, np.cumsum(3 * p[24:])
    return {"plan": lambda rollout: actions[np.searchsorted(ends, clock(rollout))]}


def hybrid(p):
    """Position control along the path. Across the surface, force control that keeps its speed."""
    gain, force_gain, keep, approach = p * [4, 3, 1.2, 1]

    def plan(rollout):
        gains, path, time = rollout.gains, rollout.task.path, clock(rollout)
        lead, force = 1 / gains.cutoff, rollout.memory.felt[:, 2] + rollout.task.goal_force
        ahead = (path.at(time + lead + PLANNER_PERIOD) - path.at(time + lead)) / PLANNER_PERIOD
        action = np.zeros((len(time), 6))
        action[:, :3] = (ahead + gain * (rollout.goal() - rollout.tip())[:, :3]) / gains.speed
        error = (force - rollout.task.goal_force) / gains.force
        pressing = force_gain * error + keep * rollout.memory.reference[:, 2] / gains.speed
        action[:, 2] = np.where(force > 1, pressing, -(1 - approach) * error)
        return action

    return {"plan": plan}


def low_level(p):
    """The trained planner, above a network of two groups of two pieces in the certified box."""
    slopes, offset = 0.7 + 0.6 * p[:8].reshape(2, 2, 2, 1), 4 * p[8:].reshape(2, 2, 1)
    return {"core": Core(*slopes, offset - offset.max(axis=1).min())}


# A tilt, a slide that puts the low edge in the hole, and an upright push: the known blind method.
TILTED = [0.5, 0.5, 0.5, 0.5, 1, 0.5, 0.6, 0.5, 0.1, 0.5, 0.7, 0.5, 0.3, 0.5, 0.1, 0.5, 0.2, 0.5]
TILTED += [0.5, 0.5, 0, 0.5, 0.5, 0.5, 0.2, 0.3, 0.5]
SCRIPTS = {
    "peg-insert": {spiral: [0.35, 0.2, 0.25, 0.4, 0.35, 0.35, 0.3, 0.3, 0.4], blind: TILTED, low_level: [0.5] * 12},
    "wipe": {hybrid: [0.4, 0.2, 0.7, 0.5], low_level: [0.5] * 12},
}


def results(run, seed, stream, count, plan=None, core=None):
    levels = run.levels._replace(core=core) if core else run.levels
    # A watcher takes the place of the audit, which is slow.
    chosen = {"plan": plan} if plan else {}
    return run_episodes(run.task, levels, seed, stream, range(count), watch=id, **chosen)


def loss(found):
    failures = 1 - found.success.mean()
    return failures + found.seconds.mean() / 15 + found.cost.mean()


def tuned(run, script, start, generations):
    bounds = np.tile([0.0, 1.0], (len(start), 1))
    search = CMA(np.array(start, float), 0.15, bounds, seed=0, population_size=POPULATION)
    for generation in range(generations):
        held_out = run, 1000 + generation, Stream.VALIDATION, EPISODES
        asked = [search.ask() for _ in range(POPULATION)]
        search.tell([(p, loss(results(*held_out, **script(p)))) for p in asked])
    return search.mean.clip(0, 1)


def row(name, found):
    cells = f"{found.success.mean():.1%}", f"{found.seconds.mean():.2f}"
    cells += f"{found.tally.peak_force.max():.0f}", f"{np.median(found.tally.peak_force):.0f}"
    cells += f"{found.force_rms.max():.2f}", f"{found.lost_contact.sum()}"
    print("| " + " | ".join([name, *cells]) + " |", flush=True)


def main(folder, generations="6", *names):
    run = restore(folder)
    print("| | Success | Time, s | Peak, N | Median peak, N | Worst RMS, N | Lost contact |")
    row("planner", results(run, 0, Stream.EVALUATION, 100))
    for script, start in SCRIPTS[run.task.name].items():
        if not names or script.__name__ in names:
            best = tuned(run, script, start, int(generations))
            row(script.__name__, results(run, 0, Stream.EVALUATION, 100, **script(best)))
            print(best.round(2).tolist(), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
