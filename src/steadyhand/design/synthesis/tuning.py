"""The best PI that can be proved: the best start, refined by an evolution strategy."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from cmaes import CMA

from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import ActiveCells
from steadyhand.design.synthesis.gains import Tuning, gains_of, law_of
from steadyhand.design.synthesis.trials import POPULATION, Trials
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task

MAX_CROSS_GAINS = 16


class Tuned(NamedTuple):
    tuning: Tuning
    law: Law
    cost: float
    excess: float

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.excess, 0.0), self.cost


def within_blocks(plant: Plant, partition: Partition, tuning: Tuning) -> Tuning:
    own = partition.inputs[:, None] == partition.measurements
    followed = own[:, plant.tracked]
    return tuning._replace(
        ky=tuning.ky * own,
        kd=tuning.kd * followed[:, : tuning.kd.shape[1]],
        ki=tuning.ki * followed,
        steady=tuning.steady
        * (partition.measurements[:, None] == partition.measurements[plant.tracked]),
    )


def rank_starts(
    task: Task, starts: list[Tuning], stride: int | None = None
) -> tuple[list[Tuned], np.ndarray]:
    """The starts that have their integrators, cheapest first, and the first one's errors."""
    plant = task.plant
    laws = [(start, law_of(plant, gains_of(plant, start))) for start in starts]
    wanted = max(len(law.linear.bias) for _, law in laws)
    laws = [(start, law) for start, law in laws if len(law.linear.bias) == wanted]
    costs, errors, *_ = Trials(task, laws[0][1], stride)([law.linear for _, law in laws])
    ranked = [Tuned(*pair, cost, np.inf) for pair, cost in zip(laws, costs, strict=True)]
    return sorted(ranked, key=lambda tuned: tuned.cost), errors[costs.argmin()]


def best_start(ranked: list[Tuned], active: ActiveCells, box: SlopeBox) -> Tuned:
    """The cheapest start that is provable, or else the nearest to it."""
    active.find(ranked[len(ranked) // 4].law, box)
    best, failures = None, dict[str, int]()
    for start in ranked:
        # Each failure of a transform makes the next try at it skip further down its ladder.
        count = failures[start.tuning.transform] = failures.get(start.tuning.transform, -1) + 1
        if count > 5 and count % 2:
            continue
        start = start._replace(excess=active.excess(start.law, box))
        best = start if best is None or start.rank < best.rank else best
        if best.excess <= 0:
            break
    assert best is not None
    active.find(best.law, box)
    return best


def refine(
    start: Tuned,
    trials: Trials,
    active: ActiveCells,
    box: SlopeBox,
    generations: int,
    sigma: float,
) -> Tuned:
    plant = active.plant
    outcome = trials([start.law.linear])
    search, span = active.spans[0]

    def sluggishness(law: Law) -> float:
        """A factor on the cost: steps alone would let the integral dwindle to a long tail."""
        step = search.loop(law, box, span).step
        slowest = abs(np.linalg.eigvals(np.nan_to_num(step[:, : len(step)]))).max()
        return max(1 / (max(1 - slowest, 1e-9) * 3 * trials.task.segment), 1.0) ** 0.1

    size, vary = _variations(active, start.tuning, outcome.output[0], trials.stride)
    best = start._replace(
        cost=outcome.cost[0] * sluggishness(start.law), excess=active.excess(start.law, box)
    )
    strategy = CMA(np.zeros(size), sigma, seed=0, population_size=POPULATION)
    weight = 25.0
    for _ in range(generations):
        points = [strategy.ask() for _ in range(POPULATION)]
        tunings = [vary(point) for point in points]
        gains = [gains_of(plant, tuning) for tuning in tunings]
        same = [g.integral.shape == start.law.linear.integral.shape for g in gains]
        gains = [g if fits else start.law.linear for g, fits in zip(gains, same, strict=True)]
        costs, scores, tried = trials(gains).cost, np.full(POPULATION, np.inf), []
        for index in np.argsort(costs):
            scores[index] = np.log(costs[index] + 1e-30)
            # Only the better half moves the search, and a penalty cannot lift one into it.
            if not same[index] or (scores < scores[index]).sum() >= POPULATION // 2:
                scores[index] += 1e3
                continue
            law = start.law._replace(linear=gains[index])
            excess, cost = active.excess(law, box, quick=True), costs[index] * sluggishness(law)
            scores[index] = np.log(min(cost, 20 * best.cost) + 1e-30) + weight * max(excess, 0)
            tried.append((scores[index], Tuned(tunings[index], law, cost, excess)))
        strategy.tell(list(zip(points, scores.tolist(), strict=True)))
        if tried:
            # A full verdict on the leader also moves the multipliers along with the search.
            leader = min(tried, key=lambda pair: pair[0])[1]
            leader = leader._replace(excess=active.excess(leader.law, box))
            best = min(best, leader, *(tuned for _, tuned in tried), key=lambda tuned: tuned.rank)
    return best


def _variations(
    active: ActiveCells, start: Tuning, outputs: np.ndarray, stride: int
) -> tuple[int, Callable[[np.ndarray], Tuning]]:
    """Each gain matrix times a matrix near the identity, which keeps its decoupling."""
    plant, partition, tracked = active.plant, active.prover.partition, active.plant.tracked
    p, t, filters = len(outputs), len(tracked), start.kd.shape[1]
    scale = np.where((outputs > 1e-12) & (outputs < 1e12), outputs, 1.0)
    scale[tracked] = plant.reference_span * (scale[tracked] / plant.reference_span).max()
    labels = partition.measurements
    cross = (labels[tracked, None] == labels) & (tracked[:, None] != np.arange(p))
    cross_ki = cross[:, tracked] & np.outer(plant.integrate, plant.integrate)
    if cross.sum() + cross_ki.sum() > MAX_CROSS_GAINS:
        cross, cross_ki = cross & False, cross_ki & False
    used = start.ky.any(axis=0)
    clipped = plant.limited.any() and not active.scope.anchored
    counts = {"ky": used.sum(), "ki": t, "cross": cross.sum(), "cross_ki": cross_ki.sum()}
    counts |= {"kd": filters, "filter": filters > 0, "forward": t * (active.scope.anchored)}
    counts |= {"tracking": clipped, "conditioning": clipped and len(start.ki) > 1, "all": t > 1}
    ends = np.cumsum([int(count) for count in counts.values()])
    kp = start.ky[:, tracked]
    lead = plant.dt * stride * kp[:, :filters] * (not start.kd.any())

    def vary(point: np.ndarray) -> Tuning:
        part = dict(zip(counts, np.split(np.clip(point, -12, 12), ends[:-1]), strict=True))
        common, factor = np.exp(part["all"].sum() / 2), np.ones(p)
        factor[used] = np.exp(part["ky"])
        mix, mix_ki = np.zeros((t, p)), np.eye(t)
        mix[cross] = 0.3 * part["cross"]
        mix_ki[cross_ki] = 0.3 * part["cross_ki"]
        ratio = scale[tracked, None] / scale
        ky = common * (start.ky * factor + kp * factor[tracked] @ (mix * ratio))
        forward = start.feedforward
        if len(part["forward"]):  # as a share of kp: -1 takes the reference out of it
            weight = np.linalg.lstsq(start.ky @ start.steady, forward)[0].diagonal()
            forward = ky @ start.steady * (weight + 0.5 * part["forward"])
        return start._replace(
            ky=ky,
            kd=common * (start.kd + lead) * np.exp(part["kd"]),
            ki=common * start.ki * np.exp(part["ki"]) @ (mix_ki * ratio[:, tracked]),
            feedforward=forward,
            filter_rate=min(start.filter_rate * np.exp(part["filter"].sum()), 1 / stride),
            tracking=max(start.tracking * np.exp(part["tracking"].sum()), 0.5),
            conditioning=float(np.clip(start.conditioning + part["conditioning"].sum(), 0, 1)),
        )

    return int(ends[-1]), vary
