"""The certificate of a controller in float32: its coefficients are rounded, and then proved."""

from __future__ import annotations

import dataclasses
import math
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.checker import closed_loops, verify
from steadyhand.certificate.condition import require
from steadyhand.certificate.premises import as_limited
from steadyhand.certificate.proof import Proof
from steadyhand.certificate.rounding import (
    Rounding,
    Search,
    confined_with_rounding,
    verify_rounding,
)
from steadyhand.certificate.roundoff import TINY, UNIT
from steadyhand.certificate.scope import Confined, Global, Regional
from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.step_errors import Step
from steadyhand.certificate.wording import allowed, down, reached, up
from steadyhand.controller.law import Core, Law, Linear, RateLimit
from steadyhand.controller.residual import Residual, TimedResidual
from steadyhand.errors import NotCertified

_COVERED = {"frame", "linear", "core", "rate_limit", "residual", "features", "wrap"}  # of a `Law`


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Float32Certificate(Certificate):
    """Its case is of the rounded law in exact arithmetic, and `rounding` of the gap to that."""

    rounding: Rounding
    residual_life: int  # in periods

    def statement(self) -> dict[str, list[str]]:
        plant, proof, claims = self.cases[0]
        none = replace(claims, offset_free=np.zeros_like(claims.offset_free))
        exact = Certificate(self.law, (ProvedCase(plant, proof, none),), self.notes).statement()
        assumed = [text.replace(" in float64", " in float32") for text in exact.pop("Assumed")]
        return {
            "Proved of the rounded coefficients, in exact arithmetic": exact.pop("Proved"),
            "Proved in float32": self.in_float32(),
            "Assumed": assumed + self._assumed(),
        } | exact

    def in_float32(self) -> list[str]:
        (plant, proof, claims), (sizes, gap, narrow) = self.cases[0], self.rounding
        tracked, scope = [plant.measurements[i] for i in plant.tracked], proof.scope
        far, near = (reached(tracked, bound[plant.tracked]) for bound in (gap, narrow))
        if claims.only_converges:
            near += " while no limit is reached"
        elif far != near and np.min(scope.least_slopes(plant, self.law)) < 1:
            near += f" while no limit is reached, and {far} even at a limit"
        start = "the same start" if scope.anchored else "the same state after the first step"
        where = " in the region" * (scope.name != Global.name)
        sentences = [
            f"Rounding moves a run{where} by at most {near}, from the exact loop's run with "
            f"{start}, and the same references, load, noise and residual."
        ]
        if claims.only_converges:
            sentences.append(
                "With constant references and load and no noise, and through any limit, such a run "
                f"ends within {far} of the exact loop's rest."
            )
        if (free := claims.offset_free).any():
            signals = [signal for signal, own in zip(tracked, free, strict=True) if own]
            sentences.append(
                "At a rest clear of the limits, the error ends within "
                f"{reached(signals, narrow[plant.tracked][free])}."
            )
        if not scope.anchored:
            states = ", ".join(f"{down(size):g}" for size in sizes.state)
            measured = allowed(plant.measured_signals, sizes.disturbance)
            measured = f"measured disturbances {measured}, " * bool(measured)
            sentences.append(
                "Those bounds are for an exact run that stays this near the operating point: "
                f"measurements {allowed(plant.measurements, sizes.measurement)}, references "
                f"{allowed(tracked, sizes.reference)}, {measured}commands before their limits "
                f"{allowed(plant.inputs, sizes.command)}, and the controller's states "
                f"±({states}). For one that goes k > 1 times as far they are k times as large."
            )
        if scope.anchored:
            sentences.append("The region has room for that: a run in float32 reaches no limit.")
        elif claims.region is not None:
            sentences.append("The region's bounds, and any limits that it keeps, hold in float32.")
        if self.law.residual is not None:
            sentences.append(
                "The residual keeps to its cap, and is exactly zero from "
                f"{up(self.residual_life * plant.dt):g} {plant.time_unit} after the last move "
                "or reset."
            )
        return sentences

    def _assumed(self) -> list[str]:
        sentences = [
            "Each operation is IEEE 754's, rounded to nearest, in the order written. A product may "
            "be fused into a sum, and subnormal numbers flushed to zero."
        ]
        if self.law.rate_limit is not None:
            sentences.append("The plant bears a move that exceeds its rate limit by a rounding.")
        limits = np.array([self.law.frame.command_min, self.law.frame.command_max])
        if (_nearest(limits) != limits).any():  # one at the operating point cannot move inward
            sentences.append("The plant bears a command that passes its limit by a rounding.")
        if self.law.wrap is not None:
            sentences.append(
                "An angle is read within a turn of zero, or with its turns counted. Rounding does "
                "not change that count, as it could in a move of almost exactly half a turn."
            )
        return sentences


def rounded_law(law: Law) -> Law:
    """With float32 gains and limits, each rounded to the side on which the proof's premises hold.

    The operating point stays as it is: its rounding is one of a step's errors.
    """
    frame, core, limiter, part = law.frame, law.core, law.rate_limit, law.residual
    point = frame.command_point
    frame = frame._replace(
        command_min=np.minimum(_toward(np.inf, frame.command_min), point),
        command_max=np.maximum(_toward(-np.inf, frame.command_max), point),
    )
    if part is not None:
        lowered: dict[str, Any] = {
            key: _toward(0, getattr(part, key)) for key in {"cap", "fade", "keep"} & {*part._fields}
        }
        part = part._replace(to_integral=_nearest(part.to_integral), **lowered)
    return law._replace(
        frame=frame,
        linear=Linear(*map(_nearest, law.linear)),
        core=Core(_toward(1, core.proportional), _toward(1, core.integral), _nearest(core.offset)),
        rate_limit=limiter and RateLimit(*(_toward(0, array) for array in limiter)),
        residual=part,
    )


def verify_float32(
    certificate: Certificate, law: Law, step: Step, search: Search
) -> Float32Certificate:
    """`step` was traced from `law`, a `rounded_law`. Raises NotCertified."""
    (plant, proof, _), *others = certificate.cases
    require(
        law.chain is None,
        "float32: the proof of rounding does not cover a controller with funnels, whose shield "
        "decides by comparisons that a rounding could turn",
    )
    parts = {name for name, part in law._asdict().items() if part is not None}
    known = type(proof) is Proof and type(proof.scope) in (Global, Regional, Confined)
    require(
        known and parts <= _COVERED and not others,
        "float32: the proof of rounding does not cover this kind of controller or of certificate",
    )
    plant = as_limited(plant, law)
    try:
        claims = verify(plant, law, proof)
    except NotCertified:  # a slow loop's metric may have less to spare than its gains have moved
        cells, share = search(plant, law, proof, closed_loops(plant, law, proof))
        left = iter(cells)
        blocks = (replace(one, cells=tuple(islice(left, len(one.cells)))) for one in proof.blocks)
        proof = replace(proof, blocks=tuple(blocks), envelope=share * proof.envelope)
        claims = verify(plant, law, proof)
    if isinstance(proof.scope, Confined):  # its wider bounds hold for the exact runs too
        extent, converges = confined_with_rounding(plant, law, proof, proof.scope, step)
        claims = replace(claims, region=extent, only_converges=converges)
    return Float32Certificate(
        law,
        (ProvedCase(plant, proof, claims),),
        certificate.notes,
        certificate.checksum,
        rounding=verify_rounding(plant, law, proof, step, search),
        residual_life=0 if law.residual is None else _life(law.residual),
    )


def _life(part: Residual | TimedResidual) -> int:
    """With no move the budget becomes max(fl(fl(fade b) - c), 0), which is at most f b - g or 0.

    So b + g / (1 - f) shrinks by f each period, until b is zero.
    """
    f = float(part.fade) * (1 + UNIT) ** 2
    g = float((1 - part.fade) * part.floor) * (1 - 3 * UNIT) - 2 * TINY
    require(f < 1 and g > 0, "float32: the residual's budget fades too slowly to be sure to end")
    periods = math.log1p(float(part.ceiling) * (1 + UNIT) * (1 - f) / g) / -math.log(max(f, TINY))
    return max(math.ceil(periods), 1)


@np.errstate(over="ignore")
def _nearest(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, np.float32).astype(float)


def _toward(goal: float, values: np.ndarray) -> np.ndarray:
    """The nearest float32 on the side of `goal`."""
    near = _nearest(values)
    away = np.where(values < goal, near < values, near > values)
    return np.where(away, np.nextafter(near.astype(np.float32), np.float32(goal)), near)
