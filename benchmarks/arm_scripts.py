"""The scripts that docs/arm-tasks.md sets beside a trained planner, on the same low level.

python benchmarks/arm_scripts.py RUN [GENERATIONS] [EPISODES] [NAME ...]

Each is tuned by CMA-ES on episodes of its own, EPISODES for each of 8 candidates in a generation.
It then runs the 100 that `evaluate` would.
"""

import sys

import msgspec
import numpy as np
from cmaes import CMA

from steadyhand.arm.admittance.planner import PLANNER_PERIOD
from steadyhand.arm.admittance.rollout import ContactRollout
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.tasks.episodes import Stream, run_episodes
from steadyhand.arm.training import imitation
from steadyhand.arm.training.evaluation import restore
from steadyhand.controller.law import Core

POPULATION = 8
# The push and the speed, as shares of those allowed. Then in SI units: the pitch, the position
# gain, the feed-forward's gain and lead, the drop that shows the hole, the first and last radius.
SPIRAL_LEAST = np.array([0.05, 0.05, 3e-4, 0, 0, 0, 1e-4, 0, 0.002])
SPIRAL_RANGES = np.array([0.95, 1.2, 0.003, 12, 4, 0.4, 0.002, 0.002, 0.003])
BELOW_ANY_RIM = -0.026  # m, from the tip to the nominal goal


def clock(rollout):
    return CONTROL_PERIOD * rollout.stage.steps


def spiral(p):
    """Press, follow an Archimedean spiral about the nominal hole, and push once the peg drops."""
    press, pace, pitch, gain, feed, lead, drop, first, last = p * SPIRAL_RANGES + SPIRAL_LEAST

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
            area = first**2 + pitch * pace * gains.speed * (time - when).clip(0) / np.pi
            angle = 2 * np.pi * np.sqrt(area) / pitch
            radius = last - abs(np.sqrt(area) % (2 * last) - last)  # out, and back
            return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])

        ahead = (point(time + lead + PLANNER_PERIOD) - point(time + lead)) / PLANNER_PERIOD
        action = np.zeros((len(time), 6))
        action[:, :2] = (feed * ahead + gain * (offset[:, :2] + point(time))) / gains.speed
        action[:, 2] = np.where(np.isinf(when), -1, -press)
        action[np.isinf(when), :2] = action[np.isinf(when), :2].clip(-0.3, 0.3)  # or it lands late
        inside = offset[:, 2] > np.where(np.isinf(when), BELOW_ANY_RIM, height + drop)
        action[inside] = [0, 0, -1, 0, 0, 0]
        return action

    return {"plan": plan}


def blind(p):
    """Four timed actions of six axes each, with no observation."""
    actions, ends = 2 * p[:24].reshape(4, 6) - 1, np.cumsum(0.06 * p[24:])  # m, at full speed
    return {"plan": lambda r: actions[np.searchsorted(ends, clock(r) * r.gains.speed)]}


def timed_spiral(p):
    """Down, round a spiral while pressing, and down again: by the clock, with no observation."""
    scaled = p * [1, 1, 1, 0.003, 0.03, 0.1] + [0, 0, 0, 3e-4, 0, 0]
    press, pull, pace, pitch, first, length = scaled

    def plan(rollout):
        way = clock(rollout) * rollout.gains.speed - first  # m, at full speed
        angle = np.sqrt(4 * np.pi * pace * way.clip(0) / pitch)
        heading = angle + np.arctan(angle)
        action = np.zeros((len(way), 6))
        action[:, 0], action[:, 1] = pull * np.cos(heading), pull * np.sin(heading)
        action[:, 2] = -press
        action[(way < 0) | (way > length)] = [0, 0, -1, 0, 0, 0]
        return action

    return {"plan": plan}


def hybrid(p):
    """Position control along the path, and force control across the surface."""
    tuning = imitation.HybridGains(*(p * [5, 2, 1, 0.04] + [0, 0, 0, 0.001]))
    return {"plan": lambda rollout: imitation.hybrid(rollout, tuning)}


def low_level(p):
    """The trained planner, above a network of two groups of two pieces in the certified box."""
    slopes, offset = 0.7 + 0.6 * p[:8].reshape(2, 2, 2, 1), 4 * p[8:].reshape(2, 2, 1)
    return {"core": Core(*slopes, offset - offset.max(axis=1).min())}


# A tilt, a slide that puts the low edge in the hole, and an upright push: the known blind method.
TILTED = [0.5, 0.5, 0.5, 0.5, 1, 0.5, 0.6, 0.5, 0.1, 0.5, 0.7, 0.5, 0.3, 0.5, 0.1, 0.5, 0.2, 0.5]
TILTED += [0.5, 0.5, 0, 0.5, 0.5, 0.5, 0.2, 0.3, 0.5]
SPIRAL, PI = [0.65, 0.41, 0.19, 0.71, 0.71, 0.3, 0.27, 0.32, 0.31], [0.5] * 12


def slowness(found):
    """A failure counts as the whole time limit."""
    return found.seconds.mean()


def distance(found):
    """For a script that seldom succeeds: the task's own cost still tells better from worse."""
    return found.cost.mean() - found.success.mean()


def hardness(found):
    return found.tally.peak_force.mean() * (2 - found.success.mean())


def force_error(found):
    return np.sqrt(np.mean(found.force_rms**2)) + 1 - found.success.mean()


# By name: the script, its first parameters, and what its tuning lowers.
SCRIPTS = {
    "peg-insert": {
        "spiral": (spiral, SPIRAL, slowness),
        "blind": (blind, TILTED, distance),
        "timed-spiral": (timed_spiral, [0.6, 0.84, 0.48, 0.43, 0.31, 0.87], distance),
        "quick-core": (low_level, PI, slowness),
        "gentle-core": (low_level, PI, hardness),
    },
    "wipe": {
        "hybrid": (hybrid, [0.34, 0.175, 0.85, 0.475], force_error),
        "gentle-core": (low_level, PI, hardness),
    },
}


def results(run, seed, stream, count, plan=None, core=None, counted=None):
    levels = run.levels._replace(core=core) if core else run.levels
    if plan:  # a script may turn the tool as hard as the low level allows
        view = msgspec.structs.replace(levels.planner.view, turn=1.0)
        levels = levels._replace(planner=levels.planner._replace(view=view))
    # A watcher takes the place of the audit, which is slow.
    chosen = counted or plan or ContactRollout.plan
    return run_episodes(run.task, levels, seed, stream, range(count), plan=chosen, watch=id)


def tuned(run, script, start, loss, generations, episodes):
    """The best, on further episodes, of the first parameters and the search's later means."""
    bounds = np.tile([0.0, 1.0], (len(start), 1))
    search = CMA(np.array(start, float), 0.15, bounds, seed=0, population_size=POPULATION)
    means = [search.mean]
    for generation in range(generations):
        held_out = run, 1000 + generation, Stream.VALIDATION, episodes
        asked = [search.ask() for _ in range(POPULATION)]
        search.tell([(p, loss(results(*held_out, **script(p)))) for p in asked])
        means.append(search.mean.clip(0, 1))
    finalists = means[0], means[len(means) // 2], *means[-2:]
    final = run, 1, Stream.VALIDATION, 4 * episodes
    return min(finalists, key=lambda p: loss(results(*final, **script(p))))


def row(name, run, plan=None, core=None):
    """The search lasts from the first touch of the rim until the tip is 1 mm below it."""
    periods = []

    def counted(rollout):
        above = (rollout.tip() - rollout.goal(true=True))[:, 2] > run.task.surface - 0.001
        periods.append((rollout.found[:, 0] * above)[rollout.batch.active].sum())
        return plan(rollout) if plan else rollout.plan()

    found = results(run, 0, Stream.EVALUATION, 100, plan, core, counted)
    search = PLANNER_PERIOD * sum(periods) / 100
    cells = f"{found.success.mean():.1%}", f"{found.seconds.mean():.2f}", f"{search:.2f}"
    cells += f"{found.tally.peak_force.max():.1f}", f"{np.median(found.tally.peak_force):.1f}"
    cells += f"{np.sqrt(np.mean(found.force_rms**2)):.3f}", f"{found.force_rms.max():.3f}"
    print("| " + " | ".join([name, *cells, f"{found.lost_contact.sum()}"]) + " |", flush=True)


def main(folder, generations="10", episodes="32", *names):
    run = restore(folder)
    print("| | Success | Time, s | Search, s | Peak, N | Median | RMS, N | Worst | Lost contact |")
    row("planner", run)
    for name, (script, start, loss) in SCRIPTS[run.task.name].items():
        if not names or name in names:
            best = tuned(run, script, start, loss, int(generations), int(episodes))
            row(name, run, **script(best))
            print(best.round(2).tolist(), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
