"""`identify` on seeded plants: python benchmarks/identification.py ROWS.jsonl [COUNT] [--train N]

Each log goes to a plant file and its certified core, which then meets the true plant. The
baseline is the core that is designed from the true model with no uncertainty at all, and the same
period, noise and references, and any limits unless it integrates. With --train, every Nth plant
is also trained, and the saved controller is simulated. A row is appended for each plant, so a
stopped run goes on where it was.
"""

import argparse
import time
from pathlib import Path

import control
import numpy as np
from logged_plants import case, logged, loop, process, resumed, save

import steadyhand
from steadyhand.design.analysis.prove import prove
from steadyhand.design.design import design

SHARED = ("dt", "noise", "load", "u_min", "u_max", "u_point", "y_point")
SHARED += ("reference_min", "reference_max")


def load_iae(system, law, steps):
    """After a unit step of load, or infinity if the loop is unstable."""
    closed = loop(system, law)
    if abs(closed.poles()).max() >= 1:
        return np.inf
    return float(abs(control.forced_response(closed[0, 1], U=np.ones(steps)).outputs).sum())


def settles(run, system, plant, steps):
    """Whether the saved controller comes to rest at a set-point, and again under a load."""
    controller, x, errors = steadyhand.load(run), np.zeros(system.nstates), []
    reference = plant.y_point + (plant.reference_max - plant.y_point) / 2
    for k in range(2 * steps):
        y = plant.y_point + system.C @ x
        u = controller.step(y, reference) - plant.u_point
        x = system.A @ x + system.B @ (u + plant.load * (k >= steps))
        errors.append(abs(y - reference)[0] / plant.reference_span[0])
    return bool(max(errors[-steps // 10 :]) < 1e-3)


def measured(index, folder, train):
    one = case(index)
    row, log = {"name": one.name, "test": one.test}, save(folder / "log.csv", logged(one))
    began = time.process_time()
    try:
        found = steadyhand.identify(log, time="time", inputs="u0", outputs="y0")
        row |= {
            "form": found.summary()["models"][0]["form"],
            "seconds": time.process_time() - began,
        }
        ours = design(steadyhand.Task(found.plant))
    except (steadyhand.InputError, steadyhand.NotCertified) as refusal:
        return row | {"refused": str(refusal)}
    keys = {key: value for key, value in found.summary()["plant"].items() if key in SHARED}
    if one.model["denominator"][-1] == 0:  # limits would detune the baseline of an integrator
        keys = {key: keys[key] for key in keys.keys() - {"u_min", "u_max"}}
    truth = steadyhand.linear_plant(**one.model | keys)
    system, steps = process(one.model | {"dt": truth.dt}), 40 * one.settling
    best = design(steadyhand.Task(truth), grow=False)
    mine, theirs = (load_iae(system, each.law, steps) for each in (ours, best))
    row |= {"stable": bool(mine < np.inf), "ratio": min(mine / theirs, 1e9)}
    try:  # then every controller that training can give is stable on the true plant
        frame = ours.law.frame._replace(command_min=truth.u_min, command_max=truth.u_max)
        law = ours.law._replace(frame=frame)
        row["box_proved"] = bool(prove(truth, law, ours.proof.box, cells=1))
    except steadyhand.NotCertified:
        row["box_proved"] = False
    if train or not row["box_proved"]:
        try:
            steadyhand.train(found.plant, folder / "run", progress=False)
        except steadyhand.PoorResult as poor:
            row["poor"] = str(poor)
        row["trained_settles"] = settles(folder / "run", system, truth, steps // 2)
    return row


def report(rows):
    for group in (
        "",
        "lags",
        "dead_time",
        "inverse",
        "resonance",
        "integrator",
        "steps",
        "binary",
        "closed",
    ):
        part = [r for r in rows if r["name"].startswith(group) or r["test"].startswith(group)]
        ratios = [r.get("ratio", np.inf) for r in part]
        counts = {
            key: sum(bool(r.get(key)) for r in part)
            for key in ("refused", "stable", "box_proved", "trained_settles", "poor")
        }
        low, middle, high = np.quantile(ratios or [0], [0.25, 0.5, 0.75], method="nearest")
        print(
            f"{group or 'all':11}{len(part):4} {counts} IAE {middle:.2f} ({low:.2f} to {high:.2f})"
        )
    print("trained:", sum("trained_settles" in r for r in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("--train", type=int, default=0)
    given = parser.parse_args()
    rows = resumed(
        given.results,
        given.count,
        lambda k, folder: measured(k, folder, given.train and k % given.train == 0),
    )
    report(rows)
