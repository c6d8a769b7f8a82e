"""A linear core for each cell: one structure, tuned again wherever the plant has changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.funnels.local import Layout
from steadyhand.certificate.proof import Partition
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.design.funnels.rests import Rests
from steadyhand.design.synthesis.antiwindup import Recipe, recipes
from steadyhand.design.synthesis.leads import Leads, best_leads
from steadyhand.design.synthesis.optimise import Tuned, optimise
from steadyhand.design.synthesis.requirements import Requirements
from steadyhand.design.synthesis.search import Search
from steadyhand.design.synthesis.smoothing import step_costs
from steadyhand.design.synthesis.trial import UNSTABLE
from steadyhand.plants.models import NonlinearModel
from steadyhand.plants.plant import Plant

SAME = 0.03  # in merit: a tuning that changes by less from one cell to the next is kept
QUIETER = (1.0, 0.4, 0.15)  # shares of the best tuning's ripple
SWINGING = 40  # a step whose IAE is this many times its size, over the bandwidth, has not settled
DETUNINGS = (1.0, 0.8, 0.6, 0.45, 0.3)  # of the peak sensitivity less 1, where a proof needs less


class Core(NamedTuple):
    plant: Plant
    tuned: Tuned
    leads: Leads | None
    detuning: int
    merit: float  # where it was tuned

    def law(self, recipe: Recipe | None = None) -> Law:
        law = _law(self.tuned, recipe)
        return law if self.leads is None else self.leads.on(law)


def _law(tuned: Tuned, recipe: Recipe | None = None) -> Law:
    return (recipe or next(recipes(tuned.trial, True))).law(tuned.trial)


def plant_at(plant: Plant, rest: Rests) -> Plant:
    """With this one rest as its operating point."""
    at, model = Layout.of(plant), plant.model
    if not isinstance(model, NonlinearModel):
        return plant
    x, u = rest.centre[0, : at.n], rest.centre[0, at.d :]
    point = model.point + np.concatenate([x, u, rest.sensor @ x])
    box = np.array([plant.state_box.low, plant.state_box.high])
    u_point, y_point = np.split(point[at.n :], [at.m])
    moved = replace(model, point=point, state_box=box)
    return plant.replace(model=moved, u_point=u_point, y_point=y_point)


def first_cores(plant: Plant, rest: Rests, reach: np.ndarray, exposure: float) -> Iterator[Core]:
    """The structures that read no older commands than the funnels hold, the best first.

    The shield's commands go as far as `reach`. `exposure` is that of `Requirements`.
    """
    own, at = plant_at(plant, rest), Layout.of(plant)
    low, high = np.clip(own.u_point + np.array([-reach, reach]), own.u_min, own.u_max)
    for tuned in _tunings(own, exposure):
        if len(tuned.trial.compensator.taps) * at.m <= at.d - at.n:
            law = _law(tuned)
            law = law._replace(frame=law.frame._replace(command_min=low, command_max=high))
            yield Core(own, tuned, best_leads(own, tuned.trial, law), 0, tuned.merit)


def _tunings(plant: Plant, exposure: float) -> Iterator[Tuned]:
    """A core that a rate limit sets swinging gives way to a quieter PID that it does not."""

    def searched(ripple: np.ndarray, structure: str | None) -> Search:
        search = Search(plant.replace(structure=plant.structure or structure), one_block(plant))
        search.requirements = search.requirements._replace(ripple=ripple, exposure=exposure)
        search.run()
        return search

    def swings(tuned: Tuned) -> bool:
        """On the smaller steps: an unstable plant may need its governor for the others."""
        law, problem = _law(tuned), tuned.trial.problem
        costs = [step_costs(plant, model, law)[-4:] for model in problem.plants[: problem.costed]]
        return bool(np.exp(np.max(costs)) * tuned.trial.bandwidth[0] > SWINGING)

    tunings = searched(Requirements.of(plant).ripple, None).preferred()
    if (best := next(tunings, None)) is None:
        return
    for share in QUIETER if np.isfinite(plant.rate_limit).any() and swings(best) else ():
        quiet = next(searched(share * best.trial.ripple, "pid").preferred(), None)
        if quiet and not swings(quiet):
            yield quiet
            break
    yield best
    yield from tunings


def next_core(plant: Plant, rest: Rests, near: list[Core], detuning: int) -> Core | None:
    """From the best of the cores `near` this rest. None if all are unstable here."""
    own, asked = plant_at(plant, rest), near[0].tuned.trial.problem.requirements
    search = Search(own, one_block(plant))
    peak = 1 + (search.requirements.sensitivity - 1) * DETUNINGS[detuning]
    search.requirements = asked._replace(sensitivity=peak)
    different = {id(core.tuned.structure): core for core in near}.values()
    start, like = min(((search.placed(x.tuned), x) for x in different), key=lambda p: p[0].merit)
    if start.merit >= UNSTABLE:
        return None
    if like.detuning == detuning and abs(start.merit - like.merit) < SAME:
        return like._replace(plant=own, tuned=start)
    tuned = optimise(start, search.partition, 3)
    return like._replace(plant=own, tuned=tuned, detuning=detuning, merit=tuned.merit)


def matrices(core: Core, rest: Rests) -> tuple[np.ndarray, ...]:
    """The dynamics, output, anti-windup and shift of `controller.funnels.Cores`."""
    law, at = core.law(), Layout.of(core.plant)
    linear, w = law.linear, layout_of(law)
    both, states = np.vstack([linear.dynamics, linear.proportional + linear.integral]), w.state.stop
    past = both[:, w.commands][:, : rest.centre.shape[1] - at.m - at.n]
    past = np.pad(past, ((0, 0), (0, rest.centre.shape[1] - at.m - at.n - past.shape[1])))
    system, slope = np.hstack([both[:, : w.measurement.stop], past]), rest.slope[0]
    # At rest s does not move, and the command is the rest's.
    known = system[:, states:] @ np.vstack([rest.sensor @ slope[: at.n], slope[at.n : -at.m]])
    wanted = np.pad(slope[-at.m :], ((states, 0), (0, 0))) - known - both[:, w.reference]
    sizes = abs(system[:, :states]).max(axis=1, keepdims=True, initial=0) + 1e-300
    resting = np.linalg.lstsq(system[:, :states] / sizes, wanted * (sizes > 1e-290) / sizes)[0]
    return system[:states], system[states:], linear.antiwindup, -resting


def one_block(plant: Plant, controller_states: int = 0) -> Partition:
    return Partition(
        *(np.zeros(size, np.int64) for size in (*plant.model.shape, controller_states))
    )
