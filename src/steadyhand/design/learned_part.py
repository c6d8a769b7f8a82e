"""What training adds to a design: the horizon, the scales, and the learned part's budget."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import singledispatch

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.checker import verify
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.premises import as_limited
from steadyhand.certificate.proof import Proof
from steadyhand.certificate.scope import Confined, Global, Regional, Scope
from steadyhand.controller.build import (
    feature_layout,
    life_of,
    open_loop_features,
    standard_features,
)
from steadyhand.controller.law import Law
from steadyhand.controller.residual import Residual
from steadyhand.design.analysis.confine import Confiner, outer_box
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import fill
from steadyhand.design.result import Design
from steadyhand.errors import NotCertified
from steadyhand.plants.models import LinearModel
from steadyhand.plants.plant import Plant
from steadyhand.simulation.decimation import training_decimation
from steadyhand.simulation.horizon import timed
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

GAIN = 12.0  # the most that the residual can add for a step, over the core's own peak command
MEMORY = 3.0  # the budget's time constant, in the core's responses
RATES = 4
EXPLAINED = 1.5  # a move leaves an error of at most this many times its budget
# A residual held for one response moves the integral by this many times itself. In a region
# training cannot change that, and less would not take up the lag behind a ramp. In funnels the
# response is that of a governed move, and far longer than the core's.
TO_INTEGRAL = {Global.name: 1.5, Regional.name: 6.0, Chained.name: 12.0}
FLOOR, CEILING = 1e-6, 8.0  # of the budget, in reference scales
LEAST_CAP = 0.002  # of the full one: a region with less room than this gets no residual


def with_learned_part(plain: Design, residual: bool) -> Design:
    """Without `residual`, the learned part reads only the references and measured disturbances.

    Its network is left empty: it adds nothing until a learner fills it.
    """
    (task, seen), law, plant = timed(plain.task, plain.law), plain.law, plain.task.plant
    outputs, commands = (np.where((x > 1e-12) & (x < 1e15), x, 1.0) for x in seen[1:])
    outputs[plant.tracked] = task.reference_range.radius
    outputs = np.where(outputs > 0, outputs, law.frame.measurement_scale)
    law = law._replace(frame=law.frame._replace(measurement_scale=outputs, command_scale=commands))
    law = law._replace(features=standard_features(law.frame, law.linear))
    bare, scope = dataclasses.replace(plain, task=task, law=law), plain.proof.scope
    widest = min(2.0, ((plant.u_max - plant.u_min) / (GAIN * commands)).max())
    periods = training_decimation(task, law)

    def capped(share: float) -> Law:
        part = _residual(task, law, plain.proof, share * widest, periods)
        return law._replace(residual=_with_views(plant, part, residual))

    return _with_residual(scope, bare, capped)


@singledispatch
def _with_residual(scope: Scope, bare: Design, capped: Callable[[float], Law]) -> Design:
    """The largest cap that the scope has room for. A global proof holds for any."""
    return dataclasses.replace(bare, law=capped(1.0))


@_with_residual.register
def _in_ellipsoid(scope: Regional, bare: Design, capped: Callable[[float], Law]) -> Design:
    plant, proof = bare.task.plant, bare.proof
    try:
        cells = max(len(block.cells) for block in proof.blocks)
        prover = Prover(plant, proof.partition, scope, cells)
        prover.searches[0].correlated = proof.blocks[0].correlated
        prover.cut(bare.law, proof.box)
        law, proof = fill(prover, lambda share: (capped(share), scope), LEAST_CAP)
        verify(plant, law, proof)
    except NotCertified:
        return bare  # the references have filled the region
    return dataclasses.replace(bare, law=law, proof=proof)


@_with_residual.register
def _in_funnels(scope: Chained, bare: Design, capped: Callable[[float], Law]) -> Design:
    """No step is calm while the residual acts, and that must not bring on a retry."""
    law = capped(1.0)
    assert law.chain is not None and law.residual is not None
    settings = law.chain.settings
    settings = settings._replace(patience=settings.patience + life_of(law.residual))
    return dataclasses.replace(bare, law=law._replace(chain=law.chain._replace(settings=settings)))


@_with_residual.register
def _confined(scope: Confined, bare: Design, capped: Callable[[float], Law]) -> Design:
    """The largest cap with which the runs keep to the scope. Its cells do not depend on the cap."""
    plant, box = as_limited(bare.task.plant, bare.law), bare.proof.box
    confiner = Confiner(plant, bare.law, outer_box(plant, plant.state_box), scope)
    for share in np.geomspace(1, LEAST_CAP, 19):
        found = confiner.holds(law := capped(share), box, scope, 1.01)
        if found and (fitted := confiner.confirmed(law, box, found[0])):
            return dataclasses.replace(bare, law=law, proof=replace(bare.proof, scope=fitted))
    return bare


def _residual(task: Task, law: Law, proof: Proof, full: float, periods: int) -> Residual:
    """A move of `full` reference scales grants the whole cap.

    Each block of a large plant has its own budget. Where training takes several `periods` at a
    step, the network sees nothing that is quicker than that.
    """
    frame, plant, partition = law.frame, task.plant, proof.partition
    moving = np.append(frame.measurement_scale[frame.tracked], frame.disturbance_scale)
    cap, memory = full * GAIN * frame.command_scale, MEMORY * task.response
    shared = workload(task).shared_network
    outputs, inputs = shared * partition.measurements, shared * partition.inputs
    first = np.pad(outputs[frame.tracked], (0, len(frame.disturbance_scale)))
    keep = np.exp(-1 / np.geomspace(max(periods, task.response / 12), memory, RATES))
    return Residual(
        cap=cap,
        to_integral=min(TO_INTEGRAL[proof.scope.name] / task.response, 1) * law.linear.bias,
        fade=np.array(np.exp(-1 / memory)),
        floor=np.array(FLOOR / full),
        ceiling=np.array(CEILING / full),
        watch=np.eye(inputs.max() + 1)[first] / (full * moving[:, None]),
        keep=np.append(keep[0] * (periods > 1), keep[1:]),
        unit=np.concatenate([full * moving, full * frame.measurement_scale, cap / 2, cap / 2]),
        group=np.concatenate([first, outputs, inputs, inputs]),
        integrated=plant.integrate.astype(float),
        gather=None,
        scatter=None,
        weights=(),
        biases=(),
        explained=np.array(EXPLAINED),
    )


def _with_views(plant: Plant, part: Residual, feedback: bool) -> Residual:
    """One network serves every group, and sees only that group's signals.

    It never sees how large the budget is, and on a linear plant not where the reference stands.
    """
    at, (_, m, p), t = feature_layout(part), plant.model.shape, len(plant.tracked)
    signals = np.split(np.arange(len(part.unit)), np.cumsum([len(part.watch), p, m]))
    if part.keep[0]:  # trained at long steps, where its own last command is older than it will be
        del signals[2]
    columns = [(at.sums[:, own], part.group[own]) for own in signals]
    columns += [(at.error[None], part.group[:t]), (at.nearness, part.group[-m:])]
    columns += [(at.reference[None], part.group[:t])] * (not isinstance(plant.model, LinearModel))
    groups, allowed = range(len(at.excess)), open_loop_features(part)
    gather = at.excess[:, None]
    for features, owners in columns:
        for row in features if feedback or np.isin(features, allowed).all() else ():
            widest = np.bincount(owners).max()
            seen = [np.append(row[owners == g], [at.excess[g]] * widest)[:widest] for g in groups]
            gather = np.hstack([gather, seen])
    inputs = part.group[-m:]
    outputs = np.bincount(inputs).max()
    scatter = inputs * outputs + np.tril(inputs[:, None] == inputs, -1).sum(axis=1)
    return part._replace(
        gather=gather,
        scatter=scatter,
        weights=(np.zeros((gather.shape[1], outputs)),),
        biases=(np.zeros((len(gather), outputs)),),
    )
