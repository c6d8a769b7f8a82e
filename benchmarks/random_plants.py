"""Soundness and usefulness on the seeded random plants.

    python benchmarks/random_plants.py RESULTS.jsonl [--family NAME] [--certified 1000]

Each plant's result is appended to the file, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from attack import Attack, at_most, broken
from scipy.linalg import expm
from seeded_plants import random_plant, saturating_plant, varied_plant

from steadyhand import NotCertified
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.checker import verify
from steadyhand.certificate.statement import Certificate
from steadyhand.design.analysis.obstacles import least_stable, worst_corner
from steadyhand.design.analysis.worst_case import with_worst_case
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.design.synthesis.given import own_law
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import OwnPID, OwnSystem, ranges
from steadyhand.simulation.task import Task

DISK_MARGIN = 0.3
FAMILIES = {"coupled": random_plant, "varied": varied_plant, "saturating": saturating_plant}


def disk_margin(plant):
    """The PI's balanced multi-loop disk margin at the inputs, at the worst corner found."""
    if least_stable(plant, own_law(plant))[1] >= 1:
        return 0.0
    (n, m, _), whole = plant.model.shape, ranges(plant.factors)
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 80))[:, None, None]
    pi = plant.controller.kp + plant.controller.ki * plant.dt / (z - 1)
    controller = pi * z ** -int(plant.delay_max[0])

    def peak(factors):
        matrix = plant.model.matrices(factors[None])[0]
        sampled = expm(np.vstack([matrix[:n], np.zeros((m, n + m))]) * plant.dt)[:n]
        gain = matrix[n:, :n] @ np.linalg.solve(z * np.eye(n) - sampled[:, :n], sampled[:, n:])
        shifted = np.linalg.inv(np.eye(m) + controller @ gain) - np.eye(m) / 2
        for _ in range(4 * (m > 1)):  # Osborne's balancing, for the structured singular value
            off = abs(shifted * (1 - np.eye(m))) ** 2
            scale = ((off.sum(1) + 1e-30) / (off.sum(2) + 1e-30)) ** 0.125
            shifted = shifted * scale[:, :, None] / scale[:, None]
        return np.linalg.norm(shifted, 2, axis=(1, 2)).max()

    return 1 / worst_corner(whole.low, whole.high, peak)[1]


def stable_everywhere(plant):
    n, whole = plant.model.shape[0], ranges(plant.factors)

    def growth(factors):
        return np.linalg.eigvals(plant.model.matrices(factors[None])[0, :n, :n]).real.max()

    return worst_corner(whole.low, whole.high, growth)[1] < 0


def features(plant):
    given = plant.disturbances
    has = {
        "limits": plant.limited.any(),
        "a rate limit": np.isfinite(plant.rate_limit).any(),
        "several inputs": len(plant.inputs) > 1,
        "a parameter": bool(plant.model.parameters),
        "nonlinear": isinstance(plant.model, NonlinearModel),
        "y_min and y_max": plant.has_output_limits,
        "discrete": plant.discrete,
        "a delay between samples": not plant.whole_delays,
        "a range of delay": (plant.delay_min < plant.delay_max).any(),
        "jitter": plant.jitter is not None,
        "unmodelled dynamics": plant.unmodelled is not None,
        "a measured disturbance": given and given.measured.any(),
        "an unmeasured disturbance": given and not given.measured.all(),
        "an angle": plant.wrap is not None,
        "own [pi] or [pid]": isinstance(plant.controller, OwnPID),
        "own [controller]": isinstance(plant.controller, OwnSystem),
    }
    return [name for name, present in has.items() if present]


def structure(found):
    name, law = found.description["structure"], found.law
    parts = [part for part in ("section", "predictor", "observer") if part in name]
    # Back-calculation reaches only the integrators.
    beyond = law.linear.antiwindup[~law.linear.bias.any(axis=1)].any()
    return parts + ["model-recovery anti-windup"] * bool(beyond)


def examine(family, seed, patience=0.0):
    plant = FAMILIES[family](seed)
    row = {"seed": seed, "features": features(plant), "certified": False}
    if family == "coupled":
        row["disk_margin"] = margin = disk_margin(plant)
        covered = not plant.limited.any() or stable_everywhere(plant)
        row["eligible"] = bool(margin >= DISK_MARGIN and covered)
    began = time.process_time()
    try:
        with at_most(patience):
            # In a hurry no funnels are tried, and this family is meant for regions.
            found = design(Task(plant), hurry=family == "saturating")
        found = with_learned_part(found, residual=True) if family == "saturating" else found
    except (NotCertified, TimeoutError) as reason:
        return row | {"reason": str(reason), "seconds": time.process_time() - began}
    except Exception:  # a fault of the design, which should not end a long run
        return row | {"crash": traceback.format_exc(limit=-2)}
    if found.proof.scope.name == "funnels":
        return row | {"reason": "it has funnels, which this attack does not cover"}
    row |= {"certified": True, "seconds": time.process_time() - began}
    row["features"] += structure(found) + ["a region"] * found.proof.scope.has_region
    row["features"] += ["correlated entries"] * any(b.correlated for b in found.proof.blocks)
    claims = verify(plant, found.law, found.proof)
    row["features"] += ["saturation in a region"] * claims.only_converges
    row["features"] += ["a filter on the references"] * (
        "reference_filter_time" in found.description
    )
    findings = Attack(plant, found.law, found.proof, claims, seed).findings(steps=80)
    certificate = with_worst_case(Certificate(found.law, (ProvedCase(plant, found.proof, claims),)))
    findings["impulse"] = (certificate.worst_simulated[-1] / claims.measurement_tube).max()
    return row | {"findings": findings}


def summary(rows):
    certified = [row for row in rows if row["certified"]]
    findings = [row["findings"] for row in certified]
    used = [max(found["tube"], found["impulse"]) for found in findings]
    claims = dict.fromkeys(claim for found in findings for claim in found)
    result = {
        "plants": len(rows),
        "certified": len(certified),
        "broken": [row["seed"] for row in certified if broken(row["findings"])],
        "given up": sum("patience" in row.get("reason", "") for row in rows),
        "crashed": [row["seed"] for row in rows if "crash" in row],
        "certified with": Counter(name for row in certified for name in row["features"]),
        "most used of each claim": {c: max(found.get(c, 0) for found in findings) for c in claims},
        "tube over worst case found, quartiles": (1 / np.percentile(used, [75, 50, 25])).tolist(),
    }
    if eligible := [row for row in rows if row.get("eligible")]:
        result |= {
            "certified though a corner is unstable": sum(not r["disk_margin"] for r in certified),
            "eligible": len(eligible),
            "eligible and certified": sum(row["certified"] for row in eligible),
            "of those, only in a region": sum("a region" in row["features"] for row in eligible),
        }
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--family", choices=FAMILIES, default="coupled")
    parser.add_argument("--certified", type=int, default=1000)
    parser.add_argument("--patience", type=float, default=0, help="CPU seconds for each design")
    options = parser.parse_args()
    with options.results.open("a+") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        while sum(row["certified"] for row in rows) < options.certified:
            rows.append(examine(options.family, len(rows), options.patience))
            print(json.dumps(rows[-1]), file=file, flush=True)
    print(json.dumps(summary(rows), indent=2))


if __name__ == "__main__":
    main()
