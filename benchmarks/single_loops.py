"""The designed core against the best filtered PID, on the loops of seeded_loops.py.

    python benchmarks/single_loops.py RESULTS.jsonl [--only lags-0 unstable-3]

The delivered controller is a black box: it is stepped on the baseline's own simulator, which
measures both. Each loop's row is appended to the file, so an interrupted run goes on where it
stopped. Run best_pid.py first if the batch has changed.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from best_pid import PEAK, RESULTS, SampledLoop
from seeded_loops import batch

import steadyhand
from steadyhand.controller import law as control

SLACK = 1.005  # both searches hold the peak and the noise gain on a grid of frequencies


def running(law):
    """The law as a function for `SampledLoop.measure`, from rest at a reference of zero."""
    zero = np.zeros((2, 3, 1))
    state = control.start(np, law, zero, zero)

    def step(y):
        nonlocal state
        state, command = control.step(np, law, state, y[..., None], zero)
        return command[..., 0]

    return step


def examine(keys, pid):
    row, began = {"name": keys["name"], "pid": pid}, time.process_time()
    try:
        certificate = steadyhand.certify(steadyhand.linear_plant(**keys))
    except steadyhand.NotCertified as reason:
        return row | {"seconds": time.process_time() - began, "refused": str(reason)}
    row["seconds"] = time.process_time() - began
    loop, figures = SampledLoop(keys), certificate.summary()
    row |= loop.measure(running(certificate.law))
    row["noise_share"] = row["noise_gain"] / loop.noise_gain
    tubes = figures["tube"]
    row["tube"] = tubes["measurement"][0] / figures["worst_simulated"][0]
    row["unsaturated_tube"] = tubes["measurement_unsaturated"][0] / figures["worst_unsaturated"][0]
    return row


def within(row):
    """Certified at a peak of 2; or, where no PID reaches that, at no more than the PID's least."""
    peak = max(PEAK, row["pid"]["peak"] if row["pid"] else np.inf)
    return "iae" in row and row["peak"] <= SLACK * peak and row["noise_share"] <= SLACK


def ratio(row):
    """Of the IAEs. There is none unless the PID reaches a peak of 2."""
    comparable = "iae" in row and row["pid"] and row["pid"]["peak"] <= SLACK * PEAK
    return row["iae"] / row["pid"]["iae"] if comparable else np.nan


def line(row):
    if "refused" in row:
        return f"{row['name']:20} {row['seconds']:5.1f} s  {row['refused'].splitlines()[0]}"
    return (
        f"{row['name']:20} {row['seconds']:5.1f} s  IAE over the PID's {ratio(row):5.2f}  "
        f"peak {row['peak']:.2f} (PID {row['pid']['peak'] if row['pid'] else np.inf:.2f})  "
        f"noise {row['noise_share']:.2f}  tubes {row['unsaturated_tube']:.1f}, {row['tube']:.1f}"
    )


def summary(rows):
    def median_and_worst(key, among):
        return np.percentile([row[key] for row in among] or np.nan, [50, 100]).round(2).tolist()

    def mean(among):
        return round(float(np.exp(np.mean([np.log(ratio(row)) for row in among]))), 3)

    stabilised, certified = [r for r in rows if r["pid"]], [r for r in rows if "iae" in r]
    compared = [row for row in rows if np.isfinite(ratio(row))]
    kinds = {}
    for row in compared:
        kinds.setdefault(row["name"].split("-")[0], []).append(row)
    return {
        "loops": len(rows),
        "a PID stabilises": len(stabilised),
        "of those, certified within the default robustness": sum(map(within, stabilised)),
        "the others": [row["name"] for row in stabilised if not within(row)],
        "compared at a peak of 2": len(compared),
        "IAE over the PID's, geometric mean": mean(compared),
        "by kind": {kind: mean(among) for kind, among in kinds.items()},
        "worst": max(((round(ratio(row), 3), row["name"]) for row in compared), default=None),
        "CPU seconds, median and worst": median_and_worst("seconds", rows),
        "tube over the worst case found": median_and_worst("tube", certified),
        "unsaturated tube over the worst case": median_and_worst("unsaturated_tube", certified),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    options, pids = parser.parse_args(), json.loads(RESULTS.read_text())
    with options.results.open("a+") as file:
        file.seek(0)
        rows = {row["name"]: row for row in map(json.loads, file)}
        for keys in batch():
            name = keys["name"]
            if name not in rows and name in (options.only or pids):
                rows[name] = examine(keys, pids[name])
                print(json.dumps(rows[name]), file=file, flush=True)
            if name in rows:
                print(line(rows[name]), flush=True)
    for label, value in summary(list(rows.values())).items():
        print(f"{label}: {value}")


if __name__ == "__main__":
    main()
