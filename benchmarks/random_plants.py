"""Soundness and usefulness on the seeded random plants.

    python benchmarks/random_plants.py RESULTS.jsonl [--certified 1000]

Each plant's result is appended to the file, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from attack import Attack, broken
from scipy.linalg import expm
from seeded_plants import random_plant

from steadyhand import NotCertified
from steadyhand.certificate.checker import verify
from steadyhand.certificate.statement import Certificate, ProvedCase
from steadyhand.design.analysis.obstacles import least_stable, worst_corner
from steadyhand.design.analysis.worst_case import with_worst_case
from steadyhand.design.design import design
from steadyhand.design.synthesis.given import own_law
from steadyhand.plants.plant import ranges
from steadyhand.simulation.task import Task

DISK_MARGIN = 0.3


def disk_margin(plant):
    """The PI's balanced multi-loop disk margin at the inputs, at the worst corner found."""
    if least_stable(plant, own_law(plant))[1] >= 1:
        return 0.0
    (n, m, _), whole = plant.model.shape, ranges(plant.factors)
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 80))[:, None, None]
    controller = (plant.controller.kp + plant.controller.ki * plant.dt / (z - 1)) * z ** -int(
        plant.delay_max[0]
    )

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


def examine(seed):
    plant = random_plant(seed)
    limited, margin = bool(plant.limited.any()), disk_margin(plant)
    eligible = margin >= DISK_MARGIN and (not limited or stable_everywhere(plant))
    row = {"seed": seed, "states": plant.model.shape[0], "limited": limited}
    row |= {"disk_margin": margin, "eligible": bool(eligible), "certified": False}
    began = time.process_time()
    try:
        found = design(Task(plant))
    except NotCertified as reason:
        return row | {"reason": str(reason), "seconds": time.process_time() - began}
    row |= {"certified": True, "seconds": time.process_time() - began}
    claims = verify(plant, found.law, found.proof)
    findings = Attack(plant, found.law, found.proof, claims, seed).findings()
    certificate = with_worst_case(Certificate(found.law, (ProvedCase(plant, found.proof, claims),)))
    findings["impulse"] = (certificate.worst_simulated / claims.measurement_tube).max()
    return row | {"regional": found.proof.scope.anchored, "findings": findings}


def summary(rows):
    certified = [row for row in rows if row["certified"]]
    eligible = [row for row in rows if row["eligible"]]
    used = [max(row["findings"]["tube"], row["findings"]["impulse"]) for row in certified]
    return {
        "plants": len(rows),
        "certified": len(certified),
        "broken": [row["seed"] for row in certified if broken(row["findings"])],
        "certified though a corner is unstable": sum(not r["disk_margin"] for r in certified),
        "eligible": len(eligible),
        "eligible and certified": sum(row["certified"] for row in eligible),
        "of those, only in a region": sum(row.get("regional", False) for row in eligible),
        "tube over worst case found, quartiles": (1 / np.percentile(used, [75, 50, 25])).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--certified", type=int, default=1000)
    options = parser.parse_args()
    with options.results.open("a+") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        while sum(row["certified"] for row in rows) < options.certified:
            rows.append(examine(len(rows)))
            print(json.dumps(rows[-1]), file=file, flush=True)
    print(json.dumps(summary(rows), indent=2))


if __name__ == "__main__":
    main()
