"""Train the plants of `range_plants.py`, and measure each beside the best fixed gains and MPC.

    python benchmarks/range_value.py FOLDER [NAME ...] [--ramped] [--mpc]

FOLDER/NAME is trained unless it holds a run. Figures are kept beside it until that run changes, so
the same command goes on after an interruption. A ratio is the mean, over episodes, of our cost
over the other's on that episode. Episodes in which the other crosses a limit are left out.
"""

import argparse
import hashlib
import json
from pathlib import Path

import jax
import numpy as np
from fixed_gains import Gains, Rival, with_ramps
from loops_export import time_c
from range_loops import Judge, Ours, Robustness, own_robustness
from range_plants import PLANTS
from value import GROUPS, cpu_seconds, kept, table

import steadyhand
from steadyhand.runs import saved
from steadyhand.runs.compilation import remember_compilations
from steadyhand.runs.evaluation import EVALUATION_STREAM, contenders
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import LOAD_CHANGE, SET_POINTS

EPISODES = 128  # of each kind
WITH_MPC = ("stirred_tank", "cart_pole")
TRAIN = """
import sys, steadyhand
sys.path.insert(0, sys.argv[1])
from range_plants import PLANTS
steadyhand.train(PLANTS[sys.argv[2]](), sys.argv[3], resume=True, progress=False)
"""


def held_out(task, kind, count=EPISODES):
    return task.episodes(Draws(0, EVALUATION_STREAM, 0, count), kind)


def scored(judge, controller):
    found = {kind: judge(controller, held_out(judge.task, kind), kind) for kind in judge.task.kinds}
    return {kind: {k: v.tolist() for k, v in one._asdict().items()} for kind, one in found.items()}


def of_mpc(task, core):
    from nonlinear_mpc import mpc_figures

    robustness = Robustness(task)
    return mpc_figures(task, robustness, own_robustness(robustness, core)[2], held_out)


def step_in_c(run):
    """The median, in microseconds."""
    output, reference, *_ = steadyhand.replay(run, 0)
    episode = list(zip(output.astype(float), reference.astype(float), strict=True))
    return np.median(time_c(run, episode, ["0"])) / 1e3


def figures_file(run, ending):
    """Its name changes with the run's controller."""
    files = b"".join(path.read_bytes() for path in sorted(run.glob("controller*")))
    return run.with_name(f"{run.name}-{hashlib.sha256(files).hexdigest()[:8]}{ending}.json")


def gains_in(path):
    return Gains(*map(np.array, json.loads(path.read_text())))


def baselines(folder, name, task, core, kind):
    """Gains that were tuned for an earlier core are kept, as a further start."""
    rival = Rival(task, core)
    judge, robustness = rival.judge, rival.robustness
    found = {"peaks": rival.peaks.tolist(), "limits": rival.limits.tolist()}
    found["core"] = scored(judge, Ours(core))
    if kind == "ramped":
        rival.starts = [*with_ramps(gains_in(folder / f"{name}-fixed-gains.json"), task.response)]
    if (earlier := folder / f"{name}-{kind}-gains.json").exists():
        rival.starts.append(gains_in(earlier))
    fixed = rival.tuned(kind == "ramped")
    earlier.write_text(json.dumps([part.tolist() for part in fixed.gains]))
    matrices = robustness.matrices(fixed)
    found[kind], found[f"{kind}_radius"] = scored(judge, fixed), robustness.radius(matrices)
    found[f"{kind}_peaks"] = robustness.peaks(robustness.response(*matrices)).max(0).tolist()
    return found


def beside_core(folder, name, with_mpc, start, with_ramped=False):
    """All that depends on the core alone, which sets the scenarios' times."""
    task, core = start.task, start.law._replace(residual=None)
    marks = np.char.mod("%.3g", np.r_[task.segment, task.response, core.linear.proportional[0]])
    key = folder / f"{name}-core-{hashlib.sha256(marks.tobytes()).hexdigest()[:8]}"
    found = kept(key.with_suffix(".json"), lambda: baselines(folder, name, task, core, "fixed"))
    if with_ramped:
        ramped = key.with_suffix(".ramped.json")
        found |= kept(ramped, lambda: baselines(folder, name, task, core, "ramped"))
    if with_mpc and name in WITH_MPC:
        found["mpc"] = kept(key.with_suffix(".mpc.json"), lambda: of_mpc(task, core))
    return found


def scores_of(run):
    task, laws = contenders(run)
    return scored(Judge(task), Ours(laws["controller"]))


def measured(folder, name, with_mpc, with_ramped):
    run = folder / name
    if not (run / "report.html").exists():
        seconds = cpu_seconds("-c", TRAIN, Path(__file__).parent, name, run)
        print(f"{name}: trained in {seconds:.0f} s of CPU", flush=True)
    with jax.enable_x64():
        found = beside_core(
            folder, name, with_mpc, saved.restore(run / saved.PI_FOLDER), with_ramped
        )
        found["ours"] = kept(figures_file(run, ""), lambda: scores_of(run))
    if "mpc" in found:
        found["mpc"]["our_us"] = kept(figures_file(run, "-c"), lambda: step_in_c(run))
    return found


def ratios(mine, theirs):
    """For each kind."""
    found = {}
    for kind, other in theirs.items():
        fair = np.array(other["beyond"]) <= 0
        own = np.array(mine[kind]["cost"][: len(fair)])
        found[kind] = np.mean(own[fair] / np.array(other["cost"])[fair])
    return found


def summary(mine, theirs):
    each = ratios(mine, theirs)
    groups = ({SET_POINTS}, *GROUPS.values(), {LOAD_CHANGE}, each)
    return [np.mean([each[kind] for kind in each if kind in group]) for group in groups]


def crossings(scores):
    return sum(int((np.array(one["beyond"]) > 0).sum()) for one in scores.values())


def report(found):
    header = ["Set-points", "Steps", "Ramps, sines", "Load", "All"]
    rows = {
        name: [
            *summary(one["ours"], one["fixed"]),
            summary(one["core"], one["fixed"])[-1],
            summary(one["ours"], one["ramped"])[-1] if "ramped" in one else np.nan,
        ]
        for name, one in found.items()
    }
    rows["Geometric mean"] = np.exp(np.log([*rows.values()]).mean(axis=0))
    cells = {
        name: [name, *("" if np.isnan(x) else f"{x:.2f}" for x in row)]
        for name, row in rows.items()
    }
    for name, one in found.items():
        cells[name] += [f"{one['peaks'][0]:.2f}, {one['fixed_peaks'][0]:.2f}"]
        cells[name] += [f"{crossings(one['ours'])}, {crossings(one['fixed'])}"]
    table(
        ["Over fixed gains", *header, "Core: all", "Over ramped: all", "Peaks", "Crossings"],
        cells.values(),
    )

    each = {name: ratios(one["ours"], one["fixed"]) for name, one in found.items()}
    kinds = list(dict.fromkeys(kind for one in each.values() for kind in one))
    rows = [
        [name, *(f"{one[k]:.2f}" if k in one else "" for k in kinds)] for name, one in each.items()
    ]
    table(["By kind", *kinds], rows)

    rows = [
        [
            name,
            *(f"{value:.2f}" for value in summary(one["ours"], mpc["scores"])),
            f"{mpc['peak']:.2f}",
            crossings(mpc["scores"]),
            f"{mpc['our_us']:.1f}",
            f"{mpc['solver_us']:,.0f}",
            f"{mpc['solver_us'] / mpc['our_us']:,.0f}",
        ]
        for name, one in found.items()
        if (mpc := one.get("mpc"))
    ]
    if rows:
        times = ["Our C, µs", "IPOPT, µs", "Quicker by"]
        table(["Over MPC", *header, "Its peak", "Its crossings", *times], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[n for n in PLANTS if n != "level_simc"])
    parser.add_argument("--ramped", action="store_true", help="a baseline that ramps its set-point")
    parser.add_argument("--mpc", action="store_true", help="needs: uv sync --group benchmarks")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    remember_compilations()
    folder, others = options.folder.resolve(), (options.mpc, options.ramped)
    report({name: measured(folder, name, *others) for name in options.names})
