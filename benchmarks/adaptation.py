"""`adapt` on seeded plants: python benchmarks/adaptation.py RESULTS.jsonl [COUNT]

Each plant is known but for its gain, which is from 0.5 to 2 times the nominal one. The real gain
is drawn evenly on a log scale. A run is trained for the range, and its controller is logged on the
real plant through ten changes of set-point, with noise and a drifting load. The run, its
adaptation and its narrowed design then meet the real plant, in a simulation of this file's own.
The floor is the least error that any command can leave on a step, over the run's.
A row is appended for each plant, so a stopped run goes on where it was.
"""

import argparse
from pathlib import Path

import control
import numpy as np
import seeded_loops
from logged_plants import KINDS, driven, process, resumed, save
from scipy.linalg import toeplitz
from scipy.optimize import linprog

import steadyhand


def floor(run, real, plant, noise, size=2 / 3):
    """A linear program in the rises and falls of the command, and the errors. It knows the plant,
    and keeps to the limits and to the travel that training allows. The step is of the mean size."""
    step, n = np.full(len(noise), size), min(len(noise), 400)
    core, output = (driven(one, real, step, 0 * step, noise) for one in (run / "pi", run))
    travel = plant.cost.travel_limit * abs(np.diff(core[0], prepend=0)).sum()
    moved = toeplitz(control.forced_response(real, U=np.full(n, travel)).outputs, np.zeros(n))
    summed, one = np.tri(n), np.eye(n)
    rows = [[moved, -moved, -one], [-moved, moved, -one], [np.ones((1, 2 * n)), np.zeros((1, n))]]
    ends = [step[:n], -step[:n], [1]]
    if plant.limited.any():
        rows += [[summed, -summed, 0 * one], [-summed, summed, 0 * one]]
        ends += [np.full(n, end[0] / travel) for end in (plant.u_max, -plant.u_min)]
    least = linprog(np.repeat([0, 0, 1], n), np.block(rows), np.concatenate(ends)).fun
    return least / abs(output[1] - size).sum()


def measured(index, folder):
    keys = seeded_loops.single_loop(KINDS[index % len(KINDS)], index // len(KINDS))
    rng, nominal = np.random.default_rng([18, index]), keys["numerator"]
    gain = seeded_loops.spread(rng, 0.5, 2)
    del keys["gain_error"]
    keys |= {"numerator": [f"K*{x!r}" for x in nominal], "parameters": {"K": (0.5, 2)}}
    # The weakest plant must reach the references too.
    keys |= {end: 2 * keys[end] for end in ("u_min", "u_max") if end in keys}
    plant, row = steadyhand.linear_plant(**keys), {"name": keys["name"], "gain": gain}
    model = {key: keys[key] for key in ("denominator", "delay", "dt")}
    real = process(model | {"numerator": gain * np.array(nominal)})
    try:
        steadyhand.train(plant, folder / "run", progress=False)
    except (steadyhand.NotCertified, steadyhand.PoorResult) as failure:
        return row | {"untrained": str(failure)[:200]}
    hold = steadyhand.load(folder / "run").saved.settings["segment"]
    references = np.repeat([0, *rng.uniform(-1, 1, 10)], hold)
    load = plant.load * np.cumsum(rng.normal(size=len(references))) / np.sqrt(len(references))
    noise = plant.noise * rng.uniform(-1, 1, len(references))
    u, y = driven(folder / "run", real, references, load, noise)
    log = save(folder / "log.csv", np.column_stack([np.arange(len(u)) * plant.dt, u, y + noise]))
    references = np.repeat([0, *rng.uniform(-1, 1, 10)], hold)
    step = np.repeat([0, 1, 1, 1], hold) * plant.load

    def errors(run):
        moved = driven(run, real, references, 0 * references, noise)[1] - references
        return np.array(
            [abs(moved).sum(), abs(driven(run, real, 0 * step, step, 0 * step)[1]).sum()]
        )

    before, row["floor"] = errors(folder / "run"), floor(folder / "run", real, plant, noise[:hold])
    for name in ("same", "narrow"):
        found = steadyhand.adapt(
            folder / "run", log, folder / name, narrow=name == "narrow", progress=False
        )
        row |= {"found": found.findings[0].value, name: (errors(folder / name) / before).tolist()}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=15)
    given = parser.parse_args()
    rows = resumed(given.results, given.count, measured)
    done = [row for row in rows if "same" in row]
    print(f"{len(done)} of {len(rows)} plants. Error on set-points and on a load, over the run's:")
    for name in ("same", "floor", "narrow"):
        print(
            name, np.quantile([row[name] for row in done], [0, 0.5, 1], axis=0).T.round(2).tolist()
        )
