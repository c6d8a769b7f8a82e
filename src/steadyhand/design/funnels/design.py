"""A chain of funnels as a design."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.proof import Proof, SlopeBox
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.analysis.worst_case import margin_figures
from steadyhand.design.funnels.antiwindup import best_unwinding
from steadyhand.design.funnels.chain import ProvedChain, chain_for
from steadyhand.design.funnels.schedule import QUIETER, Core, one_block
from steadyhand.design.result import Design, within_scope
from steadyhand.design.synthesis.leads import described
from steadyhand.design.synthesis.requirements import require_met
from steadyhand.errors import NotCertified
from steadyhand.plants.analysis import lasting_poles, per_unit_time
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant
from steadyhand.simulation.task import Task

ASSESSED = 7  # cores, the hardest first
_LEAST = ("gain_margin", "phase_margin", "delay_margin")  # of the other figures the most is worst


def needs_governor(plant: Plant) -> bool:
    """Whether it is nonlinear and does not settle by itself. One region seldom serves that well."""
    linear = isinstance(plant.model, LinearModel)
    return not linear and bool(len(lasting_poles(plant, per_unit_time(plant).a)))


def chain_design(task: Task) -> Design:
    """The slope box is a point: the shield guards all that is learned."""
    plant, (n, m, _) = task.plant, task.plant.model.shape
    (law, scope, cores), box = _settling(plant), SlopeBox.around_pi(m, 0.0)
    partition = one_block(plant, len(law.linear.bias))
    middle = cores[len(cores) // 2]
    description = described(plant, middle.tuned.structure, middle.leads)
    description |= {"funnels": len(cores), "margins": _margins(plant, cores, box)}
    proof = Proof(box, partition, scope, np.zeros(n + m), ())
    return Design(within_scope(task, law, scope), law, proof, description)


def _settling(plant: Plant) -> ProvedChain:
    """Cores that swing against the shield after a step give way to quieter ones that do not."""
    first = chain_for(plant)
    usual = best_unwinding(plant, first.law, first.cores)
    ripple = first.cores[len(first.cores) // 2].tuned.trial.ripple
    for share in QUIETER[1:] if usual.swings and plant.noise.any() else ():
        try:
            other = chain_for(plant.replace(ripple=share * ripple))
        except NotCertified:
            break
        quiet = best_unwinding(plant, other.law, other.cores)
        if quiet.cost < usual.cost and not quiet.swings:
            return other._replace(law=quiet.law)
    return first._replace(law=usual.law)


def _margins(plant: Plant, cores: list[Core], box: SlopeBox) -> dict[str, object]:
    """The worst figures of the middle core, and of those whose tuning shows the highest peaks."""
    middle = cores[len(cores) // 2]
    others = (core for core in cores if core is not middle)
    hardest = sorted(others, key=lambda core: -core.tuned.trial.excess.max())
    each = []
    for core in [middle, *hardest[: (ASSESSED - 1) * (not isinstance(plant.model, LinearModel))]]:
        assessment = Assessment(core.plant, law := core.law())
        assessment.search(box)
        require_met(plant, *assessment.peaks(box))
        each.append(margin_figures(core.plant, law, box, assessment))
    worst = {}
    for key in each[0]:
        values = np.nan_to_num(
            np.array([one[key] for one in each], float), nan=np.inf, posinf=np.inf
        )
        value = values.min(axis=0) if key in _LEAST else values.max(axis=0)
        worst[key] = np.where(np.isfinite(value), value, np.array(None)).tolist()
    return worst
