"""What a log says of a certified plant: where its unknowns lie, and whether it is covered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from steadyhand.errors import NotCertified
from steadyhand.identification import excitation
from steadyhand.identification.estimation import Fit
from steadyhand.identification.locate import Location, locate, timing_error, whole_range
from steadyhand.identification.log import Log
from steadyhand.identification.narrowing import stated, uncovered
from steadyhand.identification.search import first_order, gains_of, terms_of
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task

LEARNED = 0.8  # of a range: a log that leaves more of each has not narrowed it
SERIOUS = 0.25  # a relative error within the loop's bandwidth
CLEARLY = 0.1  # the share by which one model's errors of prediction exceed another's


class Finding(NamedTuple):
    name: str
    value: float
    error: float  # three standard deviations
    low: float  # of the certified range
    high: float
    outside: bool

    def __str__(self) -> str:
        where = "OUTSIDE" if self.outside else "in"
        return (
            f"{self.name} is {self.value:.4g} ± {self.error:.2g}, {where} the certified "
            f"{self.low:.4g} to {self.high:.4g}"
        )


class OutsideRange(NotCertified):
    """The logged machine is not one of the plants that the run's certificate covers."""

    def __init__(self, reason: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(reason)
        self.findings = tuple(findings)

    def summary(self) -> dict[str, object]:
        return super().summary() | {"findings": [finding._asdict() for finding in self.findings]}


@threadpool_limits.wrap(1, "blas")
def examined(task: Task, log: Log, narrow: bool) -> tuple[Location, list[Finding], list[str]]:
    """The fit to go on with, what it says of each unknown, and any warnings."""
    plant, warnings = task.plant, list(log.notes)
    inside, free = locate(plant, log)
    rough = [first_order(log, i) for i in range(len(log.outputs))]
    if free.fit.evidence < excitation.LEAST_EVIDENCE:  # the log may be at fault, or the model
        excitation.require_effects(log, rough)
    outside = _outside(plant, free, log.period)
    # Unmodelled dynamics may cover what the parameters do not.
    outside &= plant.unmodelled is None or uncovered(plant, inside.leftover(), log.period).any()
    found = free if outside.any() else inside
    findings = _findings(plant, found, outside)
    alarm = f"THE MACHINE IN {log.name} IS OUTSIDE THE CERTIFIED RANGE"
    left = found.leftover()
    errors = uncovered(plant, left, log.period).max(axis=1)
    near = left.w * plant.dt / log.period < 2 / task.response
    if errors[near].max(initial=0) > SERIOUS or _refuted(task, free.fit, rough):
        raise OutsideRange(
            f"{alarm}: no values of the model's unknowns explain the log. Nothing is trained. "
            "Check the log's columns, signs and units, or fit a new model with steadyhand identify",
            findings,
        )
    if outside.any():
        listed = "; ".join(str(finding) for finding in findings if finding.outside)
        warnings.append(f"{alarm}, so the run's certificate does not cover it: {listed}.")
        if not narrow:
            remedy = "Nothing is trained. Check the machine and the log, or add --narrow"
            raise OutsideRange(f"{warnings[-1]} {remedy} to design for what it shows", findings)
    elif (found.likely(plant).radius >= LEARNED * whole_range(plant).radius).all():
        warnings.append("The log hardly narrows the certified range, so there is little to gain.")
    if errors.any():
        warnings.append(
            f"The machine differs from every plant of the run's certificate, by {errors.max():.0%} "
            f"or more near {left.w[errors.argmax()] / log.period:.3g} rad/{plant.time_unit}."
            + " The new certificate has unmodelled dynamics for that."
            * narrow
        )
    return found, findings, warnings


def _refuted(task: Task, fit: Fit, rough: Sequence[Fit]) -> bool:
    """A gross error passes for drift, and so shows in no band. But a plain lag then predicts each
    next sample clearly better than the model, and differs from it where the loop acts.

    A simulation from the inputs alone is no test: through an integrator, drift spoils a true one.
    """
    log = fit.channels[0].log
    w = np.geomspace(1, 2, 3) / task.response * log.period / task.plant.dt
    allowed, moves = SERIOUS + stated(task.plant, w, log.period).max(axis=1), log.u.std(axis=0)
    for channel, lag in zip(fit.channels, rough, strict=True):
        own = np.array([moves[p.input] * p.frequency_response(w) for p in fit.paths(channel)])
        plain = np.zeros_like(own)
        for term, gains in zip(terms_of(lag), gains_of(lag), strict=True):
            plain[term.input] = moves[term.input] * term.frequency_response(gains, w)
        differs = np.linalg.norm(own - plain, axis=0) > allowed * np.linalg.norm(own, axis=0)
        gain = np.log(channel.noise.scale / lag.channels[0].noise.scale)
        if gain > max(CLEARLY, excitation.LEAST_EVIDENCE / 2 / channel.count) and differs.any():
            return True
    return False


def _outside(plant: Plant, free: Location, period: float) -> np.ndarray:
    """Whether each unknown is clearly beyond its range."""
    whole, m = whole_range(plant), len(plant.inputs)
    slack = np.append(0.01 * abs(free.point[:-m]), timing_error(plant, period))
    return abs(free.point - whole.centre) - whole.radius > free.error + slack


def _findings(plant: Plant, found: Location, outside: np.ndarray) -> list[Finding]:
    whole, m = whole_range(plant), len(plant.inputs)
    names = [q.name for q in plant.factors] + [f"the delay of {s.name}" for s in plant.inputs]
    units = np.append(np.ones(len(names) - m), [plant.dt] * m)
    figures = (np.array([found.point, found.error, whole.low, whole.high]) * units).T.tolist()
    rows = zip(names, figures, outside.tolist(), strict=True)
    return [
        Finding(name, value, error, low, high, beyond)
        for name, (value, error, low, high), beyond in rows
        if beyond or low < high
    ]
