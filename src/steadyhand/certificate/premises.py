"""What the theorem takes for granted of the controller and the proof, checked one by one."""

from __future__ import annotations

import msgspec
import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.correlated import may_correlate
from steadyhand.certificate.funnels.proof import Chained
from steadyhand.certificate.loop import block_linear, remembered
from steadyhand.certificate.proof import MAX_CELLS, Proof
from steadyhand.certificate.scope import Confined
from steadyhand.controller.law import Law, core
from steadyhand.controller.residual import Residual
from steadyhand.plants.plant import Plant

MAX_BLOCK_SIZE = 800  # states, signals and periods of delay


def as_limited(plant: Plant, law: Law) -> Plant:
    """The plant with the law's limits, which may be tighter than its own."""
    low, high = law.frame.command_min, law.frame.command_max
    require(np.shape(low) == np.shape(high) == plant.u_point.shape, "shapes: the input limits")
    inside = (plant.u_min <= low) & (high <= plant.u_max)
    require(inside, "input limits: the controller's are wider than the plant's")
    around = (low <= plant.u_point) & (plant.u_point <= high) & (low < high)
    require(around, "input limits: the controller's do not hold the operating point")
    same = (low == plant.u_min).all() and (high == plant.u_max).all()
    return plant if same else plant.replace(u_min=low, u_max=high)


def require_premises(plant: Plant, law: Law, proof: Proof) -> None:
    _require_same_plant(plant, law)
    _require_slopes(law, proof)
    chained = isinstance(proof.scope, Chained)
    require(chained == (law.chain is not None), "funnels: the controller and the proof differ")
    if not chained:
        _require_blocks(plant, law, proof)
    n, m, _ = plant.model.shape
    require(proof.envelope.shape == (n + m,), "shapes: the envelope does not fit the plant")
    require(proof.envelope >= 0, "envelope: it must not be negative")
    if law.residual is not None:
        require(0 <= law.residual.fade < 1, "residual: its budget does not fade")
        require(law.residual.cap >= 0, "residual: its cap is negative")
    if isinstance(part := law.residual, Residual):
        positive = (part.watch >= 0).all() and part.floor > 0 and 0 <= part.ceiling < np.inf
        require(positive, "residual: its budget can be negative, or need not end")
        require((part.keep >= 0) & (part.keep < 1), "residual: its memory does not fade")
    proof.scope.require_premises(plant, law)
    if proof.scope.has_region:
        at_rest = core(law.core, np.zeros(m), np.zeros(m))
        require(at_rest == 0, "region: the core is not zero at rest")
    if isinstance(scope := proof.scope, Confined):
        require(len(proof.blocks) == 1, "blocks: a region with limits must be proved in one")
        require(len(scope.splits) < 2 * MAX_CELLS, "size: the region has too many cells")
        fits = not scope.correlated or may_correlate(plant.model)
        require(fits, "blocks: only a linear plant in one block has correlated entries")


def _require_same_plant(plant: Plant, law: Law) -> None:
    frame = law.frame
    for name, mine, theirs in (
        ("tracked measurements", frame.tracked, plant.tracked),
        ("operating point", frame.measurement_point, plant.y_point),
        ("operating point", frame.command_point, plant.u_point),
        ("measured disturbances", frame.disturbance_scale, plant.measured_disturbances),
        (
            "angles",
            law.wrap.measurement if law.wrap else (),
            () if plant.wrap is None else plant.wrap,
        ),
    ):
        require(np.array_equal(mine, theirs), f"{name}: the controller and the plant differ")
    if law.wrap is not None:
        turns, centre = law.wrap.reference, plant.first_angle - plant.y_point
        own = (turns == 0) | (turns == law.wrap.measurement[plant.tracked])
        require(own.all() and (law.wrap.centre == centre).all(), "angles: they unwrap otherwise")
    slow = np.isfinite(plant.rate_limit)
    if law.rate_limit is None:
        require(~slow, "rate limit: the plant has one and the controller has none")
        return
    leak, knee = law.rate_limit
    require((leak > 0) & (leak <= 1) & (knee >= 0), "rate limit: its shape is not a limit")
    require(leak[~slow] == 1, "rate limit: the controller has one and the plant has none")
    fastest = leak[slow] * (plant.u_max - plant.u_min)[slow] + ((1 - leak) * knee)[slow]
    require(fastest <= plant.rate_limit[slow] * plant.dt, "rate limit: the command can exceed it")


def _require_slopes(law: Law, proof: Proof) -> None:
    faces = msgspec.structs.astuple(proof.box)
    shapes = {face.shape for face in faces}
    require(shapes == {law.frame.command_point.shape}, "shapes: the slope box")
    for name, slopes, low, high in (
        ("proportional", law.core.proportional, faces[0], faces[1]),
        ("integral", law.core.integral, faces[2], faces[3]),
    ):
        require((low > 0) & np.isfinite(high), f"slope box: its {name} side must be positive")
        require((low <= slopes) & (slopes <= high), f"slope box: a {name} slope lies outside it")


def _require_blocks(plant: Plant, law: Law, proof: Proof) -> None:
    labels = msgspec.structs.astuple(proof.partition)
    sizes = (*plant.model.shape, len(law.linear.bias))
    for part, size in zip(labels, sizes, strict=True):
        require(part.shape == (size,) and part.dtype.kind == "i", "shapes: the partition")
        require((part >= 0) & (part < len(proof.blocks)), "coverage: a signal is in no block")
    require(plant.is_plain or len(proof.blocks) == 1, "blocks: this plant must be proved in one")
    inside = 0
    for index, block in enumerate(proof.blocks):
        members = proof.partition.members(index)
        require(len(members.states) and len(members.inputs), "coverage: a block is empty")
        own = block_linear(plant, law, members)
        line = np.maximum(plant.delay_line[members.inputs], remembered(law, own, members))
        size = sum(map(len, members)) + line.sum()
        fits = not block.correlated or (len(proof.blocks) == 1 and may_correlate(plant.model))
        require(fits, "blocks: only a linear plant in one block has correlated entries")
        require(size <= MAX_BLOCK_SIZE, "size: a block is too large to check")
        require(len(block.splits) < 2 * MAX_CELLS, "size: a block has too many cells")
        inside += sum(map(np.count_nonzero, own))
    require(inside == sum(map(np.count_nonzero, law.linear)), "blocks: a gain joins two of them")
    if law.residual is not None:
        apart = proof.partition.controller[:, None] != proof.partition.inputs
        require(law.residual.to_integral[apart] == 0, "blocks: the residual joins two of them")
