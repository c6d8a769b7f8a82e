"""What rounding can do to one step of a controller in float32, from the operations that it runs.

The step is compared with the exact law at the same state, and with the same push of the residual.
The proof takes that push as any input within its cap, so the network's own rounding is no error.
In the law's symbols, the step that runs is

    v  = u_point + core(z, h) + push + e_v
    u  = limits(v) + e_u
    s+ = s + A w + W (limits(v) - v) + G push + e_s

and each error is at most E [|w|; |v - u_point|; 1], with the matrices E of `Errors`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.roundoff import TINY, UNIT, Bound, Form, Roundoff, carry_size, constant
from steadyhand.controller import cycle
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law
from steadyhand.errors import NotCertified
from steadyhand.plants.scalars import Program


class Step(NamedTuple):
    """A traced step. It also writes `good`, `wanted` (v) and, with a residual, `push`."""

    program: Program
    places: dict[str, np.ndarray]  # of each part of `cycle.Memory` in its state, and of "carry"
    slow: np.ndarray  # the states that have a carry, which is a part of their value


class Errors(NamedTuple):
    wanted: np.ndarray
    command: np.ndarray
    state: np.ndarray


def step_errors(law: Law, step: Step, from_reset: bool, saturating: bool = True) -> Errors:
    """Of every step but the first; or `from_reset`, that too after one at the operating point."""
    found = [_errors(law, step, cycle.RUNNING, False, saturating)]
    for phase in (cycle.BLANK, cycle.RESET, cycle.TAKE_OVER):
        _errors(law, step, phase, False, True)  # it must leave a state of which the bounds speak
    if from_reset:
        found += [_errors(law, step, phase, True, True) for phase in (cycle.BLANK, cycle.RESET)]
    return Errors(*(np.max(part, axis=0) for part in zip(*found, strict=True)))


def cuts_of(step: Step) -> dict[int, int]:
    """For each node that holds a v, its input.

    A v that is no sum may be a state itself, which has other readers. Its error then stays in e_u
    and e_s, which is as sound but looser.
    """
    nodes, wanted = step.program.nodes, step.program.writes["wanted"]
    return {
        node: i
        for i, node in enumerate(wanted)
        if nodes[node].kind in ("add", "maximum", "minimum") and wanted.count(node) == 1
    }


def _errors(law: Law, step: Step, phase: int, at_point: bool, saturating: bool) -> Errors:
    program, point, size = step.program, law.frame.command_point, law.linear.dynamics.shape[1]
    cuts = {node: Bound(point[i], Form({size + i: 1.0})) for node, i in cuts_of(step).items()}
    roundoff = Roundoff(program, _given(law, step, phase, at_point), cuts, saturating)

    def matrix(forms: Iterable[Form | None]) -> np.ndarray:
        rows = [*forms]
        result = np.zeros((len(rows), size + len(point) + 1))
        for row, form in zip(result, rows, strict=True):
            if form is None:
                raise NotCertified("float32: a step's rounding has no bound: is a gain over 1e9?")
            row[[*form]] = [*form.values()]
        return result

    written = np.array(program.writes["next_state"])
    states, carries, line = (written[step.places[key]] for key in ("linear", "carry", "earlier"))
    kept = [roundoff.bounds[node] for node in line]
    allowed = (
        one and _line_error(at, one.radius)
        for at, one in zip(np.resize(point, len(line)), kept, strict=True)
    )
    within = matrix(map(roundoff.error, line)) <= matrix(allowed)
    require(within, "float32: a past command is not kept within its rounding")
    state = [*map(roundoff.error, states)]
    for own, carry in zip(step.slow, carries, strict=True):
        state[own] = roundoff.sum_error(states[own], carry)
    command = map(roundoff.error, program.writes["command"])
    wanted = (roundoff.cut_errors.get(node, Form()) for node in program.writes["wanted"])
    return Errors(matrix(wanted), matrix(command), matrix(state))


def _given(law: Law, step: Step, phase: int, at_point: bool) -> dict[int, Bound]:
    """A step that does not fault, and whose last command was not overridden."""
    frame, program, at, point = law.frame, step.program, layout_of(law), law.frame.command_point
    stored = {name: np.array(program.reads["state"])[own] for name, own in step.places.items()}
    given = {stored["phase"][0]: Bound(phase), program.writes["good"][0]: Bound(1)}
    given[program.reads["applied_given"][0]] = Bound(0)

    def sensed(centre: float, radius: Form) -> Bound:
        """A signal is rounded before the controller sees it."""
        return Bound(centre, radius, UNIT * (radius + constant(centre)) + constant(TINY))

    for name, centres in (
        ("measurement", frame.measurement_point),
        ("reference", frame.measurement_point[frame.tracked]),
        ("disturbance", 0 * frame.disturbance_scale),
    ):
        for i, turn in enumerate(getattr(law.wrap, name, 0 * centres)):
            radius = Form({getattr(at, name).start + i: 1.0})
            radius += constant(turn and turn + abs(centres[i]))  # a reading within a turn of zero
            given[program.reads[name][i]] = sensed(centres[i], radius)
            if turn:  # the last angle is within half a turn of this one
                given[stored[name][i]] = sensed(0.0, radius)
    for i, node in enumerate(stored["linear"]):
        size = Form({i: 1.0})
        given[node] = Bound(0.0, size + carry_size(size) if i in step.slow else size)
    for i, node in zip(step.slow, stored["carry"], strict=True):
        given[node] = Bound(0.0, carry_size(Form({i: 1.0})))
    for i, node in enumerate([*stored["command"], *stored["earlier"]]):
        radius, own = Form({at.commands.start + i: 1.0}), point[i % len(point)]
        if i >= len(point):
            given[node] = Bound(0.0, radius, _line_error(own, radius))
        else:
            given[node] = sensed(own, Form()) if at_point else Bound(own, radius)
    for i, node in enumerate(program.writes.get("push", ())):
        if law.residual is not None and program.nodes[node].kind != "constant":
            given[node] = sensed(0.0, constant(law.residual.cap[i]))  # a reader may have it fused
    return given


def _line_error(point: float, radius: Form) -> Form:
    """The controller keeps its earlier commands less the operating point, and so rounded."""
    return 3 * (UNIT * (radius + constant(point)) + constant(TINY))
