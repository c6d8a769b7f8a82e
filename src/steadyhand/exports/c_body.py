"""A large function as C loops in float64, over one array on the stack, `w`. Each count is fixed."""

from __future__ import annotations

import numpy as np

from steadyhand.exports.c_text import FLOAT64, Tables
from steadyhand.exports.program import Function
from steadyhand.plants.scalars import FOLDS
from steadyhand.plants.tape import REDUCTIONS, Operation, collapsed, is_slots

_UNROLLED = 2  # results of up to this many numbers get no loop


class Body:
    def __init__(self, function: Function, tables: Tables) -> None:
        self._tables, tape = tables, function.tape
        order = tape.needed(function.writes.values())
        self._address, self.stack_size = _allocate(function, order)
        self.lines = [f"double w[{self.stack_size}];"]
        given = {f"{port.name}_given": port.name for port in function.inputs if port.optional}
        for name, slots in function.reads.items():
            if tape.owners[slots.flat[0]] not in order:
                self.lines.append(f"(void){given.get(name, name)};")
            elif name in given:
                self.lines.append(f"{self._value(slots, '')} = {given[name]} != 0;")
            else:
                source = "state->values[i]" if name == "state" else f"{name}[i]"
                source = f"{name} ? {source} : 0.0" if name in given.values() else source
                self._loop([slots.size], f"{self._value(slots.ravel(), 'i')} = {source};")
        for index in order:
            self._operation(tape.operations[index])
        for name, slots in function.writes.items():
            if name != "status":
                target = "state->values" if name == "next_state" else name
                self._loop([slots.size], f"{target}[i] = {self._value(slots.ravel(), 'i')};")
        self.lines.append(f"return (int){self._value(function.writes['status'], '')};")

    def _operation(self, operation: Operation) -> None:
        kind, operands, result = operation
        counters = "ijklmn"[: result.ndim]
        if kind == "matmul":
            (left, weights), target = operands, self._value(result, "ik")
            self._loop([len(left), 1, result.shape[1]], f"{target} = 0.0;")
            term = f"{self._value(left, 'ij')} * {self._value(weights, 'jk')}"
            self._loop([*left.shape, result.shape[1]], f"{target} += {term};")
        elif kind == "look_up":  # each column is stored in one piece
            table, index = self._tables.name(operands[1].T), self._value(operands[0], "i")
            entry = f"{table}[{len(result)} * (long){index} + j]"
            self._loop(result.T.shape, f"{self._value(result.T, 'ij')} = {entry};")
        elif kind in REDUCTIONS:
            first, rest = operands[0][..., 0], operands[0][..., 1:]
            self._operation(Operation("copy", (first,), result))
            target, term = self._value(result, counters), self._value(rest, "ijklmn"[: rest.ndim])
            self._loop(rest.shape, f"{target} = {FLOAT64.form(FOLDS[kind], target, term)};")
        elif kind != "input" and result.size <= _UNROLLED:
            for at in np.ndindex(result.shape):
                self.lines.append(self._assignment(kind, [x[at] for x in (result, *operands)], ""))
        elif kind != "input":
            self._loop(result.shape, self._assignment(kind, [result, *operands], counters))

    def _assignment(self, kind: str, arrays: list[np.ndarray], counters: str) -> str:
        target, *values = (self._value(np.asarray(array), counters) for array in arrays)
        return f"{target} = {FLOAT64.form(kind, *values)};"

    def _loop(self, shape: list[int] | tuple[int, ...], statement: str) -> None:
        """Counter i runs over the first axis, j over the second, and so on."""
        heads = [
            f"for (long {counter} = 0; {counter} < {size}; ++{counter})"
            for counter, size in zip("ijklmn", shape, strict=False)
            if size > 1 or f"{counter}]" in statement
        ]
        self.lines += ["    " * depth + line for depth, line in enumerate([*heads, statement])]

    def _value(self, operand: np.ndarray, counters: str) -> str:
        """The entry of `operand` that the counters of its axes pick."""
        least = collapsed(self._address[operand] if is_slots(operand) else operand)
        if not is_slots(operand) and least.size == 1:
            return FLOAT64.number(least.item())
        if is_slots(operand) and (index := _affine(least, counters)):
            return f"w[{index}]"
        position = _affine(np.arange(least.size).reshape(least.shape), counters)
        entry = f"{self._tables.name(least)}[{position}]"
        return f"w[{entry}]" if is_slots(operand) else entry


def _affine(indices: np.ndarray, counters: str) -> str | None:
    """`indices` as a start plus a multiple of each counter, if they are that regular."""
    start = int(indices.flat[0])
    terms = [str(start)] * (start != 0)
    for axis, counter in enumerate(counters):
        if indices.shape[axis] > 1:
            strides = np.unique(np.diff(indices, axis=axis))
            if len(strides) > 1:
                return None
            terms.append(counter if strides[0] == 1 else f"{strides[0]} * {counter}")
    return " + ".join(terms) or "0"


def _allocate(function: Function, order: list[int]) -> tuple[np.ndarray, int]:
    """Each slot's place in `w`, and the size of `w`. A place is reused after its last reader."""
    tape = function.tape
    last = {source: i for i in order for source in tape.sources(tape.operations[i].operands)}
    last |= dict.fromkeys(tape.sources(function.writes.values()), len(tape.operations))
    address, size = np.zeros(len(tape.owners), np.int64), 0
    live: list[tuple[int, int, int]] = []  # start, end, last reader
    for index in order:
        result, start = tape.operations[index].result, 0
        live = sorted(block for block in live if block[2] >= index)
        for begin, end, _ in live:
            if begin - start >= result.size:
                break
            start = end
        live.append((start, start + result.size, last[index]))
        address[result.ravel()] = start + np.arange(result.size)
        size = max(size, start + result.size)
    return address, size
