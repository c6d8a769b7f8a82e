"""A tape as a program of operations on single numbers, in float64 or in float32.

This is what the C for a microcontroller spells out, one statement a node, and what the proof of
its rounding reads. Constants keep their exact values until a back end rounds them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from steadyhand.plants.tape import Operation, Tape, is_slots

TESTS = ("equal", "less", "less_equal", "greater", "greater_equal")
FOLDS = {"sum": "add", "max": "maximum", "min": "minimum"}
# tanh(x) = x P(x^2) / Q(x^2) within 5e-6, highest power first. With x clipped it stays below
# 1 - 3e-6, and its terms are all positive, so no rounding takes it to 1.
_TANH_CLIP = 6.5
_TANH_P = 4.02310944e-06, 0.00229968363, 0.123301171, 1.0
_TANH_Q = 0.000144656935, 0.0211839911, 0.456629265, 1.0


class Node(NamedTuple):
    """`kind` is "constant", "input", "look_up", "where", or the name of a NumPy ufunc."""

    kind: str
    arguments: tuple[int, ...] = ()  # earlier nodes
    value: float = 0.0  # of a constant
    port: tuple[str, int] = ("", 0)  # an input's name and place; a look-up's place in `rows`


class Program:
    """`reads` and `writes` hold the nodes of each named input and result, as flat lists."""

    def __init__(
        self,
        tape: Tape,
        reads: Mapping[str, np.ndarray],
        writes: Mapping[str, np.ndarray],
        float32: bool,
    ) -> None:
        self.float32 = float32
        self.nodes: list[Node] = []
        self.rows: list[np.ndarray] = []  # of constants, which a look-up reads
        self._places: dict[bytes, int] = {}
        self._seen: dict[Node, int] = {}
        self._of_slot = np.full(len(tape.owners), -1)
        for name, slots in reads.items():
            for place, slot in enumerate(slots.flat):
                self._of_slot[slot] = self._add(Node("input", port=(name, place)))
        for index in tape.needed(writes.values()):
            if (operation := tape.operations[index]).kind != "input":
                self._of_slot[operation.result.ravel()] = self._lowered(operation)
        self.reads, self.writes = (
            {name: self._of_slot[slots].ravel().tolist() for name, slots in ports.items()}
            for ports in (reads, writes)
        )

    def needed(self, results: Iterable[int]) -> list[int]:
        """The nodes on which `results` depend, in order."""
        wanted = set(results)
        for index in reversed(range(len(self.nodes))):
            if index in wanted:
                wanted.update(self.nodes[index].arguments)
        return sorted(wanted)

    @np.errstate(all="ignore")
    def run(
        self,
        inputs: Mapping[str, np.ndarray],
        float64: bool = False,
        forced: Mapping[int, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Every result, with each operation rounded once. Signals are the last axis.

        A node in `forced` has that value instead of its own.
        """
        number = np.float32 if self.float32 and not float64 else np.float64
        values: dict[int, Any] = {}
        for index in self.needed(node for nodes in self.writes.values() for node in nodes):
            kind, arguments, value, (name, place) = self.nodes[index]
            if forced and index in forced:
                values[index] = number(forced[index])
            elif kind == "input":
                values[index] = number(np.asarray(inputs[name])[..., place])
            elif kind == "look_up":
                values[index] = number(self.rows[place][values[arguments[0]].astype(int)])
            elif kind == "constant":
                values[index] = number(value)
            else:
                values[index] = number(getattr(np, kind)(*(values[i] for i in arguments)))
        batch = np.shape(inputs["state"])[:-1]
        return {
            name: np.stack([np.broadcast_to(values[node], batch) for node in nodes], axis=-1)
            for name, nodes in self.writes.items()
        }

    def _lowered(self, operation: Operation) -> list[int]:
        if operation.kind == "look_up":
            indices = self._nodes_of(operation.operands[0]).tolist()
            return [self._look_up(row, index) for row in operation.operands[1] for index in indices]
        kind, operands = operation.kind, [*map(self._nodes_of, operation.operands)]
        if kind == "copy":
            return operands[0].ravel().tolist()
        if kind == "matmul":
            left, weights = operands[0].tolist(), operands[1].T.tolist()
            return [self._dot(row, column) for row in left for column in weights]
        if kind in FOLDS:
            fold = functools.partial(self._apply, FOLDS[kind])
            rows = operands[0].reshape(-1, operands[0].shape[-1]).tolist()
            return [functools.reduce(fold, row) for row in rows]
        columns = (operand.ravel().tolist() for operand in operands)
        return [self._apply(kind, *each) for each in zip(*columns, strict=True)]

    def _nodes_of(self, operand: np.ndarray) -> np.ndarray:
        if is_slots(operand):
            return self._of_slot[operand]
        return np.reshape([*map(self._constant, operand.flat)], operand.shape)

    def _look_up(self, row: np.ndarray, index: int) -> int:
        if (node := self.nodes[index]).kind == "constant" or (row == row[0]).all():
            return self._constant(row[int(node.value)])
        if (place := self._places.setdefault(row.tobytes(), len(self.rows))) == len(self.rows):
            self.rows.append(row)
        return self._add(Node("look_up", (index,), port=("", place)))

    def _dot(self, left: list[int], right: list[int]) -> int:
        total = self._constant(0)
        for pair in zip(left, right, strict=True):
            total = self._apply("add", total, self._apply("multiply", *pair))
        return total

    def _apply(self, kind: str, *arguments: int) -> int:
        """The node of this result. It is simplified only in ways that exact arithmetic allows."""
        nodes = [self.nodes[argument] for argument in arguments]
        known = [node.value if node.kind == "constant" else None for node in nodes]
        if None not in known:
            return self._constant(getattr(np, kind)(*known))
        if kind in ("add", "multiply") and known[0] is not None:
            return self._apply(kind, *reversed(arguments))
        first, last = arguments[0], arguments[-1]
        match kind, known[-1]:
            case ("add" | "subtract", 0) | ("multiply", 1):
                return first
            case "multiply", 0:
                return last
            case "divide", float(divisor) if divisor:
                return self._apply("multiply", first, self._constant(1 / divisor))
            case "maximum" | "minimum", bound if first == last or bound == (
                math.inf if kind == "minimum" else -math.inf
            ):
                return first
            case "where", _ if known[0] is not None or arguments[1] == last:
                return arguments[1] if known[0] else last
            case "tanh", _ if self.float32:
                return self._tanh(first)
        moved = self._inside_branch(kind, arguments)
        return self._add(Node(kind, arguments)) if moved is None else moved

    def _inside_branch(self, kind: str, arguments: tuple[int, ...]) -> int | None:
        """A correction that is zero unless an input asks for it is worked out only then."""
        zero, left, right = self._constant(0), arguments[0], arguments[-1]
        choice = self.nodes[right if kind == "add" else left]
        if choice.kind != "where" or self.nodes[choice.arguments[0]].kind != "input":
            return None
        condition, yes, no = choice.arguments
        if kind == "add" and no == zero:
            return self._apply("where", condition, self._apply(kind, left, yes), left)
        scaled = kind == "multiply" and no == zero and self.nodes[right].kind == "constant"
        if scaled or (kind == "subtract" and no == right):
            return self._apply("where", condition, self._apply(kind, yes, right), zero)
        return None

    def _tanh(self, x: int) -> int:
        """A library's takes several times as long, and differs from one target to the next."""
        x = self._apply("maximum", x, self._constant(-_TANH_CLIP))
        x = self._apply("minimum", x, self._constant(_TANH_CLIP))
        square = self._apply("multiply", x, x)

        def horner(total: int, coefficient: int) -> int:
            return self._apply("add", self._apply("multiply", square, total), coefficient)

        p, q = (functools.reduce(horner, map(self._constant, c)) for c in (_TANH_P, _TANH_Q))
        return self._apply("divide", self._apply("multiply", x, p), q)

    def _constant(self, value: float) -> int:
        return self._add(Node("constant", value=float(value) + 0.0))

    def _add(self, node: Node) -> int:
        if node not in self._seen:
            self._seen[node] = len(self.nodes)
            self.nodes.append(node)
        return self._seen[node]
