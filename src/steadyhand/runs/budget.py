"""The largest learned part whose step, exported in float32, keeps to a budget of instructions."""

from __future__ import annotations

import bisect
import dataclasses
import sys
from typing import Any, NamedTuple

import jax
import numpy as np

from steadyhand.controller.build import feature_layout
from steadyhand.controller.law import Law
from steadyhand.controller.residual import Residual
from steadyhand.controller.runtime import Controller
from steadyhand.design.analysis.rounding import prove_rounding
from steadyhand.design.result import Design
from steadyhand.errors import InputError
from steadyhand.exports.footprint import step_instructions
from steadyhand.exports.loop_float32 import float32_interface
from steadyhand.learning.policy import GROUPS, HIDDEN, PIECES, Policy, freeze, initial_weights
from steadyhand.runs.saved import controller_of


class Size(NamedTuple):
    rates: tuple[int, ...]  # those of the residual's memory that are kept; none is no residual
    hidden: tuple[int, ...] = ()
    pieces: tuple[int, int] = (1, 1)


_MOST, _ALL = (0, 1, 3), (0, 1, 2, 3)
# In order of cost. For their instructions, a few hidden units gain more than a fourth rate does.
SIZES = (
    Size(()),
    Size((1,)),
    Size((0, 2)),
    Size(_MOST),
    *(Size(_MOST, (width,)) for width in (2, 3, 4, 5, 6)),
    *(Size(_ALL, (width,)) for width in (6, 8)),
    *(Size(_ALL, hidden, (2, 2)) for hidden in ((8,), (8, 8), (12, 12), (16, 16))),
    Size(_ALL, HIDDEN, (GROUPS, PIECES)),
)


def within_budget(design: Design, instructions: int | None) -> Design:
    """The design with less memory in its residual if need be, and its networks' sizes noted."""
    if instructions is None:
        return design
    count = bisect.bisect_right(SIZES, instructions, key=lambda size: _instructions(design, size))
    if not count:
        raise InputError(
            f"a step of the linear core alone may take {_instructions(design, SIZES[0]):,} "
            f"instructions, and the budget is {instructions:,}: raise it, or ask in the plant for "
            'a simpler core, such as structure = "pi"'
        )
    size = SIZES[count - 1]
    noted = design.description | {"networks": {"hidden": size.hidden, "pieces": size.pieces}}
    return dataclasses.replace(design, law=_with_rates(design.law, size.rates), description=noted)


def network_sizes(design: Design) -> list[tuple[int, ...]]:
    """The last fields of its `Policy`. With no budget there are none, and the defaults hold."""
    noted: Any = design.description.get("networks")
    return [tuple(noted[key]) for key in ("hidden", "pieces")] if noted else []


def _instructions(design: Design, size: Size) -> int:
    """With weights of which none is zero, and no two alike."""
    law, rng = _with_rates(design.law, size.rates), np.random.default_rng(0)
    policy = Policy(law, design.proof.box.faces, np.array(0.0), None, size.hidden, size.pieces)
    weights = jax.tree.map(lambda like: rng.normal(size=like.shape), initial_weights(policy, 0))
    controller = Controller(controller_of(design, freeze(policy, weights)))
    try:
        return step_instructions(float32_interface(controller, False, prove_rounding))
    except InputError:  # too large to export in float32 at all
        if size == SIZES[0]:
            raise
        return sys.maxsize


def _with_rates(law: Law, rates: tuple[int, ...]) -> Law:
    if not isinstance(part := law.residual, Residual) or not rates:
        return law._replace(residual=None)
    at = feature_layout(part)
    kept = np.delete(np.arange(at.size), np.delete(at.sums, rates, axis=0))
    seen = np.isin(part.gather, kept).all(axis=0)
    fewer = part._replace(
        keep=part.keep[[*rates]],
        gather=np.searchsorted(kept, part.gather[:, seen]),
        weights=(part.weights[0][seen],),
    )
    return law._replace(residual=fewer)
