"""A loop's exported interface in float32, with the proof of its rounding."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.certificate.float32 import rounded_law, verify_float32
from steadyhand.certificate.rounding import Search
from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.step_errors import Step
from steadyhand.controller import cycle
from steadyhand.controller import law as control
from steadyhand.controller.arrays import Array, clip
from steadyhand.controller.cycle import Memory
from steadyhand.controller.law import Law, State
from steadyhand.controller.runtime import Controller
from steadyhand.controller.storage import Monitor
from steadyhand.exports.compensated import Compensated, slow_states
from steadyhand.exports.loop import loop_interface, sensed_in
from steadyhand.exports.program import Function, Interface, Port, in_float32, layout, trace


class Carried(NamedTuple):
    """`Memory`, and what rounding has dropped from each slow state."""

    phase: Array
    state: State
    carry: Array


def float32_interface(controller: Controller, outside_agent: bool, search: Search) -> Interface:
    controller = copy.copy(controller)
    controller.law = law = rounded_law(controller.law)
    if (monitor := controller.saved.monitor) is not None:
        widened = _widened(monitor, law)
        controller.saved = msgspec.structs.replace(controller.saved, monitor=widened)
    slow = slow_states(law)
    memory = Carried(*controller.memory, np.zeros(len(slow)))

    def traced(name: str, meaning: str, body: Callable, _: Memory, *ports: list[Port]) -> Function:
        if name != "step":
            return trace(name, meaning, functools.partial(_carrying, slow, body), memory, *ports)
        probes = [
            Port(name, (), "") for name in ("good", "wanted", "push")[: 2 + bool(law.residual)]
        ]
        body = functools.partial(_carrying, slow, functools.partial(_step, law, body))
        function = trace(name, meaning, body, memory, ports[0], ports[1] + probes)
        return dataclasses.replace(function, outputs=tuple(ports[1]))

    plain = loop_interface(controller, outside_agent, traced)
    interface = in_float32(plain._replace(state=layout(memory)))

    def prove(certificate: Certificate) -> Certificate:
        sizes = dict.fromkeys(("linear", "earlier", "carry"), 0) | interface.state
        ends = dict(zip(interface.state, np.cumsum([*interface.state.values()]), strict=True))
        places = {name: ends.get(name, 0) + np.arange(-size, 0) for name, size in sizes.items()}
        return verify_float32(certificate, law, Step(interface.step.program, places, slow), search)

    return interface._replace(prove_rounding=prove)


def _carrying(slow: np.ndarray, body: Callable, carried: Carried, **signals: Array) -> tuple:
    linear = Compensated.loaded(slow, carried.state.linear, carried.carry)
    after, *results = body(Memory(carried.phase, carried.state._replace(linear=linear)), **signals)
    parts = after.state.linear.parts
    return Carried(after.phase, after.state._replace(linear=parts.stored), parts.carry), *results


def _step(
    law: Law, body: Callable, memory: Memory, action: Array | None = None, **signals: Array
) -> tuple:
    """The step, and what the proof must find in it. A tape records repeated work only once."""
    after, command, status = body(memory, action, **signals)
    sensed = sensed_in(memory, **signals)
    good = cycle.advance(law, memory, sensed, action)[2]
    if law.rate_limit is not None:  # its sum can pass a limit by a rounding
        frame = law.frame
        command = np.where(good, clip(np, command, frame.command_min, frame.command_max), command)
        kept = np.where(good, command, memory.state.command)
        after = after._replace(state=after.state._replace(command=kept))
    state, (y, r, _, d) = cycle.ready(law, memory, sensed), sensed
    seen = control.sense(np, law, state, y, r, d)
    wanted = control.core(law.core, seen.proportional, seen.integral) + law.frame.command_point
    if law.residual is None:
        return after, command, good, wanted, status
    own = law.residual.action(np, control.features(np, law, state, seen))
    action = own if action is None else np.clip(action, -1, 1)
    push = action * law.residual.authority(np, seen.budget.level)
    return after, command, good, wanted + push, push, status


def _widened(monitor: Monitor, law: Law) -> Monitor:
    """So that a signal on its bound is inside it, after the operating point is taken and added."""
    point = abs(law.frame.measurement_point)
    points = point, point, point[law.frame.tracked], point[law.frame.tracked]
    bounds = zip(msgspec.structs.astuple(monitor), (-1, 1, -1, 1), points, strict=True)
    return Monitor(*(end + side * 2.0**-21 * (abs(end) + at) for end, side, at in bounds))
