"""What training adds to a design: the horizon, the scales, and the residual's budget."""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.certificate.checker import verify
from steadyhand.certificate.loop import references
from steadyhand.certificate.proof import Partition
from steadyhand.certificate.scope import Regional
from steadyhand.controller.build import standard_features
from steadyhand.controller.law import Law
from steadyhand.controller.residual import Residual
from steadyhand.design.analysis.prove import Prover
from steadyhand.design.analysis.region import fill
from steadyhand.design.result import Design
from steadyhand.design.stride import LONGEST
from steadyhand.design.synthesis.horizon import with_segment
from steadyhand.design.synthesis.trials import Trials
from steadyhand.errors import NotCertified
from steadyhand.plants.models import is_large
from steadyhand.plants.plant import Plant

CAP = 1.5  # the residual's cap, over the PI's own peak command
TIME_CONSTANTS = 4  # of the budget, in the time for which a set-point is held
TO_INTEGRAL = 3.0  # a residual held until it fades moves the integral by this many times itself


def equip(plain: Design, residual: bool) -> Design:
    """The residual's network is left empty: it adds nothing until a learner fills it."""
    task, law, plant = with_segment(plain.task, plain.law), plain.law, plain.task.plant
    outcome = Trials(task, law)([law.linear])
    outputs, commands = (np.where((x > 1e-12) & (x < 1e15), x, 1.0)[0] for x in outcome[2:])
    outputs[plant.tracked] = task.reference_range.radius
    outputs = np.where(outputs > 0, outputs, law.frame.measurement_scale)
    law = law._replace(frame=law.frame._replace(measurement_scale=outputs, command_scale=commands))
    law = law._replace(features=standard_features(law.frame, law.linear))
    bare = Design(task, law, plain.proof, plain.description)
    if not residual:
        return bare
    fade = np.exp(-TIME_CONSTANTS / (task.segment - 1))
    gather, scatter, outputs_each = _views(plant, plain.proof.partition, task.segment <= LONGEST)
    full = Residual(
        cap=np.minimum(CAP * commands, plant.u_max - plant.u_min),
        to_integral=TO_INTEGRAL * (1 - fade) * law.linear.bias,
        fade=np.array(fade),
        rest_steps=np.array(task.segment - 1.0),
        gather=gather,
        scatter=scatter,
        weights=(np.zeros((gather.shape[1], outputs_each)),),
        biases=(np.zeros((len(gather), outputs_each)),),
    )
    scope = plain.proof.scope
    if not isinstance(scope, Regional):
        return dataclasses.replace(bare, law=law._replace(residual=full))

    def scaled(scale: float) -> tuple[Law, Regional]:
        return law._replace(residual=full._replace(cap=full.cap * scale)), scope

    try:
        budget = max(len(block.cells) for block in plain.proof.blocks)
        prover = Prover(plant, plain.proof.partition, scope, budget)
        prover.searches[0].correlated = plain.proof.blocks[0].correlated
        prover.cut(law, plain.proof.box)
        capped, proof = fill(prover, scaled, 0.005)
        verify(plant, capped, proof)
    except NotCertified:
        return bare  # the references have filled the region
    return Design(task, capped, proof, plain.description)


def _views(plant: Plant, partition: Partition, changes: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """One network sees all of a small plant. Of a large one it sees each block in turn.

    A network that trains in strides must not see the outputs' `changes`: they shrink with the step.
    """
    (_, m, p), t = plant.model.shape, len(plant.tracked)
    starts = np.cumsum([1, t, p, p, m, m])  # as `law.features` lays them out
    if not is_large(plant.model):
        hidden = [] if changes else range(starts[2], starts[3])
        return np.delete(np.arange(starts[-1]), hidden)[None], np.arange(m), m
    blocks = [partition.members(index) for index in range(partition.count)]
    parts = [
        [
            references(plant, own),
            own.measurements,
            own.measurements[: None if changes else 0],
            own.inputs,
            own.inputs,
        ]
        for own in blocks
    ]
    widths = np.max([[len(part) for part in block] for block in parts], axis=0)
    gather = np.zeros((len(blocks), 1 + widths.sum()), np.int64)  # gaps show the budget again
    scatter = np.zeros(m, np.int64)
    for index, block in enumerate(parts):
        for part, start, column in zip(block, starts, np.cumsum([1, *widths]), strict=False):
            gather[index, column : column + len(part)] = start + part
        scatter[block[-1]] = index * widths[-1] + np.arange(len(block[-1]))
    return gather, scatter, widths[-1]
