"""A useful refusal: impossible or only not proved, what is responsible, and what would pass."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from steadyhand.certificate.funnels.checker import beyond_funnels
from steadyhand.design.analysis.obstacles import Unstable
from steadyhand.design.design import approach, design
from steadyhand.design.funnels.chain import chain_for
from steadyhand.design.result import Design
from steadyhand.design.synthesis.given import own_law
from steadyhand.design.synthesis.problem import costly
from steadyhand.design.synthesis.requirements import Unmet
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import per_unit_time
from steadyhand.plants.models import LinearModel, NonlinearModel, Parameter
from steadyhand.plants.plant import Plant, listing
from steadyhand.progress import slow
from steadyhand.signals import Signal
from steadyhand.simulation.task import Task

MAX_SUSPECTS = 6  # named parameters that are tried one by one
BISECTIONS = 4
LEAST_PART = 0.25  # of the references and the load, for which funnels are sought
ALL_OR_NOTHING = ("input limits", "jitter", "unmodelled")
OUTPUTS = "output limits"
Easing = Callable[[float], Plant]  # from 0, all of the factor gone, to 1, the plant as it is


class Refusal(NotCertified):
    """`verdict` is "impossible", "unstable", "not met", "partly proved" or "not proved"."""

    def __init__(self, verdict: str, reason: str, remedies: dict[str, str]) -> None:
        super().__init__(verdict, reason, remedies)
        self.verdict, self.reason, self.remedies = verdict, reason, remedies

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        if self.verdict == "not proved":
            lines.append("That does not show that the loop is unstable.")
        if self.remedies:
            lines += ["A proof was found with any one of these changes:"]
        return "\n".join([*lines, *(f"  - {remedy}" for remedy in self.remedies.values())])

    def summary(self) -> dict[str, Any]:
        return {
            "certified": False,
            "verdict": self.verdict,
            "reason": self.reason,
            "responsible": list(self.remedies),
            "remedies": list(self.remedies.values()),
        }


@threadpool_limits.wrap(1, "blas")  # on matrices this small, threads only wait for each other
def design_or_explain(task: Task, grow: bool = True) -> Design:
    """A design that covers all that was asked, or a Refusal."""
    # A search tries hopeless candidates too, and the checker judges whatever it finds.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return _design_or_explain(task, grow)


def _design_or_explain(task: Task, grow: bool) -> Design:
    plant = task.plant
    if reason := approach(plant).impossibility():
        raise Refusal("impossible", reason, _remedies(task, ("all uncertainty",)))
    try:
        found = design(task, grow)
    except Unmet as unmet:
        raise _not_met(plant, unmet) from None
    except Unstable as unstable:
        raise Refusal("unstable", str(unstable), _remedies(task)) from None
    except NotCertified as failure:
        if plant.controller and (reason := approach(plant).instability(own_law(plant))):
            raise Refusal("unstable", reason, _remedies(task)) from None
        reason = f"{cause}; {failure}" if (cause := approach(plant).hindrance()) else str(failure)
        raise Refusal("not proved", reason, _funnel_remedies(plant) or _remedies(task)) from None
    if (share := plant.share_of_references(found.task.reference_radius)) < 1:
        refusal = _partly_proved(plant, found.task.reference_radius)
        if share < LEAST_PART:  # funnels may offer a range of more use
            refusal.remedies |= _funnel_remedies(plant)
        if plant.has_output_limits:
            reason = f"inside y_min and y_max, {refusal.reason}"
            raise Refusal(refusal.verdict, reason, refusal.remedies | _remedies(task, (OUTPUTS,)))
        raise refusal
    return found


def _not_met(plant: Plant, unmet: Unmet) -> Refusal:
    def words(values: np.ndarray) -> str:
        text = listing([f"{value:.3g}" for value in values.flat])
        return f"[{text}]" if values.size > 1 else text

    who = "your controller has" if plant.controller else "the least that was found is"
    reason = f"{unmet.key} is {words(unmet.asked)}, and {who} {words(unmet.found)}"
    if cause := not plant.controller and approach(plant).hindrance():
        reason += f": {cause}"
    return Refusal("not met", reason, {unmet.key: f"{unmet.key} = {words(1.03 * unmet.found)}"})


def _partly_proved(plant: Plant, radius: np.ndarray) -> Refusal:
    """The range is named with a tenth to spare, because the next design will differ a little."""
    point, share = plant.y_point[plant.tracked], plant.share_of_references(radius)
    step = 10 ** (np.floor(np.log10(radius)) - 2)
    low, high = (np.round((point + sign * 0.9 * radius) / step) * step for sign in (-1, 1))
    inside = np.maximum(low, plant.reference_min), np.minimum(high, plant.reference_max)
    overlap = inside[0] <= inside[1]
    low, high = np.where(overlap, inside, (low, high))
    ends = (f"[{listing([f'{value:.10g}' for value in end])}]" for end in (low, high))
    reason = (
        f"the region that was found covers {f'{math.floor(100 * share)}%' if share else 'none'} of "
        "the range of references"
    )
    if not overlap.all():
        reason += ". It lies round the operating point, so move that into the range"
    remedy = "reference_min = {} and reference_max = {}".format(*ends)
    return Refusal("partly proved", reason, {"references": remedy})


def _remedies(task: Task, only: tuple[str, ...] = ()) -> dict[str, str]:
    """Each is a plant for which a proof was really found."""
    large = not approach(task.plant).tunes_together or costly(task.plant)
    found = dict[str, str]()

    def passes(plant: Plant) -> bool:
        try:
            if approach(plant).impossibility():
                return False
            eased = design(dataclasses.replace(task, plant=plant), grow=False, hurry=True)
        except NotCertified:
            return False
        return plant.share_of_references(eased.task.reference_radius) == 1

    for name, ease, words in slow(list(_suspects(task.plant)), "seeking what would pass"):
        part = name not in ("all uncertainty", "delay", "dt", "pi", OUTPUTS, *ALL_OR_NOTHING)
        skip = (only and name not in only and not part) or (
            part and (large or "all uncertainty" not in found)
        )
        if skip or not passes(ease(0.0)):
            continue
        bisections = 0 if name in ALL_OR_NOTHING else 2 if part or large else BISECTIONS
        found[name] = words(_most(passes, ease, bisections))
        if large and task.plant.controller is None:  # each try is a slow design, so one must do
            break
    return found


def _funnel_remedies(plant: Plant) -> dict[str, str]:
    """Changes that give a nonlinear plant funnels. With two references each try takes minutes."""
    model = plant.model
    linear, single = isinstance(model, LinearModel), len(plant.tracked) == 1
    if linear or not single or plant.controller or beyond_funnels(plant):
        return {}

    def passes(eased: Plant) -> bool:
        try:
            chain_for(eased)
        except NotCertified:
            return False
        return True

    found, ease = dict[str, str](), partial(_smaller, plant)
    if passes(ease(0.0)):
        eased, keys = ease(_most(passes, ease, 2)), ("reference_min", "reference_max", "load")
        found["references"] = " and ".join(f"{k} = {getattr(eased, k).tolist()}" for k in keys)
    if np.linalg.matrix_rank(per_unit_time(plant).c) < model.shape[0] and passes(_sensed(plant)):
        found["sensors"] = "an exact measurement of every state"
    return found


def _sensed(plant: Plant) -> Plant:
    """With an exact measurement of each state that has none."""
    model, n = plant.model, plant.model.shape[0]
    assert isinstance(model, NonlinearModel)
    new = [state for state in range(n) if state not in model.graph.outputs[n:]]
    graph = replace(model.graph, outputs=(*model.graph.outputs, *new))
    padding = {"noise": 0.0, "wrap": 0.0, "y_min": -np.inf, "y_max": np.inf}
    return plant.replace(
        model=replace(model, graph=graph, point=np.append(model.point, model.point[new])),
        measurements=(*plant.measurements, *(Signal(f"state {state}") for state in new)),
        y_point=np.append(plant.y_point, model.point[new]),
        **{
            key: np.append(old, [value] * len(new))
            for key, value in padding.items()
            if (old := getattr(plant, key)) is not None
        },
    )


def _smaller(plant: Plant, share: float) -> Plant:
    """From `LEAST_PART` of the references, round the operating point, and of the load, to all."""
    ends = np.array([plant.reference_min, plant.reference_max])
    part = LEAST_PART + (1 - LEAST_PART) * share
    point = plant.y_point[plant.tracked].clip(*ends)
    digits = 2 - math.floor(math.log10(plant.reference_span.min()))
    low, high = (point + part * (ends - point)).round(digits).clip(*ends)
    load = np.array([float(f"{part * x:.3g}") for x in plant.load])
    return plant.replace(reference_min=low, reference_max=high, load=load)


def _most(passes: Callable[[Plant], bool], ease: Easing, bisections: int) -> float:
    """The largest share that was seen to pass, given that 0 does."""
    low, high = 0.0, 1.0
    for _ in range(bisections):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(ease(middle)) else (low, middle)
    return low


def _suspects(plant: Plant) -> Iterator[tuple[str, Easing, Callable[[float], str]]]:
    model, unit = plant.model, plant.time_unit
    n, names = model.shape[0], [q.name for q in model.parameters if q.low < q.high]
    errors = {}
    if isinstance(model, LinearModel):
        places = {"A_error": np.s_[:n, :n], "B_error": np.s_[:n, n:], "C_error": np.s_[n:, :n]}
        errors = {key: place for key, place in places.items() if model.error[place].any()}

    def narrowed(chosen: list[str], share: float) -> Plant:
        def narrow(q: Parameter) -> Parameter:
            cut = (q.high - q.low) * (1 - share) / 2 * (q.name in chosen)
            return Parameter(q.name, q.low + cut, max(q.high - cut, q.low + cut))

        eased = replace(model, parameters=tuple(map(narrow, model.parameters)))
        if isinstance(eased, LinearModel):
            eased = replace(eased, error=eased.error.copy())
            for key in set(chosen) & set(errors):
                eased.error[errors[key]] *= share
        return plant.replace(model=eased)

    everything = [*names, *errors]
    if everything:
        text = "all uncertainty" if len(everything) > 1 else everything[0]
        yield "all uncertainty", partial(narrowed, everything), partial(_narrower, text)
    for name in [*names[:MAX_SUSPECTS], *errors] if len(everything) > 1 else ():
        yield name, partial(narrowed, [name]), partial(_narrower, name)

    def delayed(share: float) -> Plant:
        most = np.floor(plant.delay_max * share)
        return plant.replace(delay_max=most, delay_min=np.minimum(plant.delay_min, most))

    if plant.delay_max.any():
        yield (
            "delay",
            delayed,
            lambda s: f"a delay of at most {delayed(s).delay_max.max() * plant.dt:g} {unit}",
        )

    def faster(share: float) -> Plant:
        times = 4 if share < 0.5 else 2  # the delay stays the same length of time
        keys = ("delay_min", "delay_max") + ("jitter",) * (plant.jitter is not None)
        delays = {key: getattr(plant, key) * times for key in keys}
        return plant.replace(dt=plant.dt / times, **delays)

    if not plant.discrete and plant.delay_max.max() <= 4 and approach(plant).tunes_together:
        yield "dt", faster, lambda share: f"a period of dt = {faster(share).dt:g} {unit}"
    for key in ("jitter", "unmodelled"):
        if getattr(plant, key) is not None:
            yield key, partial(_without, plant, key), partial(_removed, key)
    if plant.has_output_limits:
        yield OUTPUTS, partial(_wider_outputs, plant), partial(_output_words, plant)
    if plant.limited.any():
        none = np.full(len(plant.inputs), np.inf)
        unlimited = plant.replace(u_min=-none, u_max=none, rate_limit=none)
        yield (
            "input limits",
            lambda _: unlimited,
            lambda _: "no input limits: they are too tight to prove",
        )
    if (pi := plant.controller) is not None:

        def detuned(share: float) -> Plant:
            return plant.replace(controller=pi.scaled(max(share, 0.03)))

        yield "pi", detuned, lambda share: f"your gains at {max(share, 0.03):.0%} of their values"


def _wider_outputs(plant: Plant, share: float) -> Plant:
    """Each limit is 1 / share times as far from the middle of the references."""
    if not share:
        return plant.replace(y_min=None, y_max=None)
    box, middle = plant.output_box, plant.first_angle
    low, high = ([float(f"{x:.4g}") for x in (end - middle) / share] for end in (box.low, box.high))
    return plant.replace(y_min=middle + low, y_max=middle + high)


def _output_words(plant: Plant, share: float) -> str:
    box = _wider_outputs(plant, share).output_box
    ends = (f"[{listing([f'{value:.10g}' for value in end])}]" for end in (box.low, box.high))
    return "y_min = {} and y_max = {}".format(*ends) if share else "no y_min and y_max"


def _without(plant: Plant, key: str, _: float) -> Plant:
    return plant.replace(**{key: None})


def _removed(key: str, _: float) -> str:
    return "no jitter" if key == "jitter" else "no unmodelled dynamics"


def _narrower(name: str, share: float) -> str:
    return f"{name} at {share:.1%} of its width" if share else f"{name} removed, or known exactly"
