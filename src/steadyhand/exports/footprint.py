"""What an export takes of a microcontroller, known without a compiler.

The figures for a Cortex-M4F are a model of GCC at -O2 with no fused operations, fitted to err high.
`benchmarks/loops_firmware.py` holds it against the compiler and an emulator.
"""

from __future__ import annotations

import math
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from steadyhand.exports.program import Function, Interface
from steadyhand.exports.schedule import Branch, Schedule, flattened, schedule
from steadyhand.plants.scalars import TESTS, Program

# Instructions for each operation that is not one, with its share of the constants to load.
_ARITHMETIC = dict.fromkeys(("maximum", "minimum"), 6.0) | dict.fromkeys(TESTS, 3.6)
_ARITHMETIC |= dict.fromkeys(("sin", "cos", "exp"), 150) | dict.fromkeys(("floor", "rint"), 45)
_OVERHEAD = {"call": 40, "input": 1.2, "store": 1, "look_up": 5, "branch": 1.75, "spill": 0.44}
_CROWDED = 32, 48  # past each of these counts of live values, an operation is likelier to spill
_BYTES = 4.6  # of flash for an instruction, with its share of the constants


class Footprint(NamedTuple):
    """Of the longest way through a step. Only a float32 export has the last two."""

    state_bytes: int
    stack_bytes: int
    operations: int
    constant_bytes: int
    flash_bytes: int | None = None
    instructions: int | None = None

    def __str__(self) -> str:
        flash = f"{self.constant_bytes:,} bytes of constants, and the code"
        step = f"up to {self.operations:,} floating-point operations"
        if self.instructions is not None:
            flash = f"about {self.flash_bytes:,} bytes on a Cortex-M4F"
            step += f", and about {self.instructions:,} instructions on a Cortex-M4F"
        ram = f"{self.state_bytes:,} bytes of state, and about {self.stack_bytes:,} of stack"
        return f"Flash: {flash}.\nRAM: {ram}.\nA step: {step}."


def footprint(interface: Interface) -> Footprint:
    """Of the unrolled C."""
    step, functions = interface.step, interface.calls()
    width, longest = 4 if step.float32 else 8, _work(step, longest=True)
    nodes = (node for function in functions for node in function.program.nodes)
    read = map(step.program.nodes.__getitem__, flattened(_plan(step).block))
    rows = {node.port[1] for node in read if node.kind == "look_up"}
    tables = width * sum(len(step.program.rows[row]) for row in rows)
    alive = max(_alive(step.program, _plan(step)).values())
    whole = sum(_instructions(_work(function, longest=False)) for function in functions)
    return Footprint(
        width * sum(interface.state.values()),
        width * (12 + alive + 3 * max(alive - _CROWDED[-1], 0)),
        sum(count for kind, count in longest.items() if kind not in _OVERHEAD),
        width * len({node.value for node in nodes if node.kind == "constant"}) + tables,
        math.ceil((_BYTES * whole + tables) / 100) * 100 if step.float32 else None,
        _instructions(longest) if step.float32 else None,
    )


def step_instructions(interface: Interface) -> int:
    return _instructions(_work(interface.step, longest=True))


def _plan(function: Function) -> Schedule:
    return schedule(function.program, [port.name for port in function.outputs])


def _instructions(work: Counter[str]) -> int:
    costs = _ARITHMETIC | _OVERHEAD
    return round(sum(costs.get(kind, 1) * count for kind, count in work.items()))


def _work(function: Function, longest: bool) -> Counter[str]:
    """How many operations there are of each kind: on the longest way through, or in all."""
    nodes, plan = function.program.nodes, _plan(function)
    alive = _alive(function.program, plan)

    def counted(block: list[int | Branch]) -> Counter[str]:
        work = Counter[str]()
        for item in block:
            if isinstance(item, Branch):
                sides = [*map(counted, item.sides)]
                work += max(sides, key=_instructions) if longest else sum(sides, Counter())
                work["branch"] += 1
            else:
                work[nodes[item].kind] += 1
                work["spill"] += sum(alive[item] > count for count in _CROWDED)
        return work

    return counted(plan.block) + Counter(call=1, store=sum(map(len, plan.stores.values())))


def _alive(program: Program, plan: Schedule) -> dict[int, int]:
    """After each node, how many values are still to be read."""
    order = [*flattened(plan.block)]
    last = {node: at for at, index in enumerate(order) for node in program.nodes[index].arguments}
    last |= {store.node: len(order) for stores in plan.stores.values() for store in stores}
    ends = Counter(last.get(index, len(order)) for index in order)
    return dict(zip(order, accumulate(1 - ends[at] for at in range(len(order))), strict=True))
