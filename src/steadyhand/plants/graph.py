"""A function as data: a list of scalar operations that can be saved, evaluated and bounded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants import intervals as iv
from steadyhand.plants.intervals import Interval, point

MAX_NODES = 50_000
_ONE, _HALF, _TWO = point(1.0), point(0.5), point(2.0)


class Operation(NamedTuple):
    arity: int
    value: Callable[..., Any]  # (xp, *arguments)
    bound: Callable[..., Interval]  # (*arguments)
    partials: Callable[..., tuple[Interval, ...]]  # (result, *arguments)


def _rising(name: str, slope: Callable[[Interval, Interval], Interval]) -> Operation:
    return Operation(
        1,
        lambda xp, a: getattr(xp, name)(a),
        lambda a: iv.rising(getattr(np, name), a),
        lambda y, a: (slope(y, a),),
    )


def _arithmetic(function: Callable, partials: Callable[..., tuple[Interval, ...]]) -> Operation:
    return Operation(2, lambda _, a, b: function(a, b), function, partials)


def _is_less(a: Interval, b: Interval) -> Interval:
    """1 where a is always the smaller, 0 where it never is, and otherwise anything between."""
    return Interval(a.high < b.low, ~(a.low > b.high))


def _minimum(a: Interval, b: Interval) -> Interval:
    return Interval(np.minimum(a.low, b.low), np.minimum(a.high, b.high))


OPERATIONS = {
    "add": _arithmetic(operator.add, lambda y, a, b: (_ONE, _ONE)),
    "sub": _arithmetic(operator.sub, lambda y, a, b: (_ONE, -_ONE)),
    "mul": _arithmetic(operator.mul, lambda y, a, b: (b, a)),
    "div": _arithmetic(operator.truediv, lambda y, a, b: (_ONE / b, -y / b)),
    "neg": Operation(1, lambda _, a: -a, operator.neg, lambda y, a: (-_ONE,)),
    "square": Operation(1, lambda _, a: a * a, iv.square, lambda y, a: (_TWO * a,)),
    "sin": Operation(1, lambda xp, a: xp.sin(a), iv.sin, lambda y, a: (iv.cos(a),)),
    "cos": Operation(1, lambda xp, a: xp.cos(a), iv.cos, lambda y, a: (-iv.sin(a),)),
    "exp": _rising("exp", lambda y, a: y),
    "log": _rising("log", lambda y, a: _ONE / a),
    "sqrt": _rising("sqrt", lambda y, a: _HALF / y),
    "tanh": _rising("tanh", lambda y, a: _ONE - iv.square(y)),
    "atan": _rising("atan", lambda y, a: _ONE / (_ONE + iv.square(a))),
    "abs": Operation(
        1, lambda _, a: abs(a), iv.absolute, lambda y, a: (_TWO * _is_less(-a, a) - _ONE,)
    ),
    "min": Operation(
        2,
        lambda xp, a, b: xp.minimum(a, b),
        _minimum,
        lambda y, a, b: (_is_less(a, b), _is_less(b, a)),
    ),
    "max": Operation(
        2,
        lambda xp, a, b: xp.maximum(a, b),
        lambda a, b: -_minimum(-a, -b),
        lambda y, a, b: (_is_less(b, a), _is_less(a, b)),
    ),
    # min(gap, 0) in simulation. Bounds assume gap <= 0, and the certificate then says so.
    "in_contact": Operation(1, lambda xp, a: xp.minimum(a, 0.0), lambda a: a, lambda y, a: (_ONE,)),
}


class Node(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    operation: str  # a key of OPERATIONS, or "constant"
    arguments: tuple[int, ...] = ()
    constant: float = 0.0


class Graph(msgspec.Struct, frozen=True, cache_hash=True):
    """Value k is input k below `inputs`, and from there on the result of node `k - inputs`."""

    inputs: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        if not 0 <= self.inputs + len(self.nodes) <= MAX_NODES or self.inputs < 0:
            raise InputError(f"a model may have at most {MAX_NODES} scalar operations")
        for index, node in enumerate(self.nodes, self.inputs):
            if node.operation != "constant" and node.operation not in OPERATIONS:
                raise InputError(
                    f"operation {node.operation!r} is not one of: {', '.join(OPERATIONS)}"
                )
            arity = OPERATIONS[node.operation].arity if node.operation in OPERATIONS else 0
            if len(node.arguments) != arity or not all(0 <= a < index for a in node.arguments):
                raise InputError(f"operation {index} ({node.operation}) has wrong arguments")
            if not math.isfinite(node.constant):
                raise InputError("the model holds a constant that is NaN or infinite")
        if not all(0 <= output < self.inputs + len(self.nodes) for output in self.outputs):
            raise InputError("an output of the model does not exist")

    def evaluate(self, xp: Any, inputs: Sequence[Any]) -> list[Any]:
        values = list(inputs)
        for node in self.nodes:
            arguments = [values[index] for index in node.arguments]
            values.append(
                OPERATIONS[node.operation].value(xp, *arguments) if arguments else node.constant
            )
        return [values[index] for index in self.outputs]

    def needed(self, outputs: Sequence[int]) -> list[int]:
        """The values, in order, on which the outputs at these positions depend."""
        found: set[int] = set()
        waiting = [self.outputs[position] for position in outputs]
        while waiting:
            index = waiting.pop()
            if index not in found and index >= self.inputs:
                waiting += self.nodes[index - self.inputs].arguments
            found.add(index)
        return sorted(found)

    def used(self) -> list[int]:
        """The inputs on which some output depends."""
        return [index for index in self.needed(range(len(self.outputs))) if index < self.inputs]

    def bound(
        self, inputs: Sequence[Interval], outputs: Sequence[int], slopes: Sequence[Interval] = ()
    ) -> list[tuple[Interval, Interval | None]]:
        """Each output's range and its derivative's, by forward differentiation on intervals.

        `slopes` seeds the derivative of the first inputs. None stands for a zero derivative.
        """
        found: dict[int, tuple[Interval, Interval | None]] = {}
        with np.errstate(all="ignore"):
            for index in self.needed(outputs):
                if index < self.inputs:
                    found[index] = inputs[index], slopes[index] if index < len(slopes) else None
                else:
                    node = self.nodes[index - self.inputs]
                    found[index] = _apply(node, [found[a] for a in node.arguments])
                    if power := self._as_power(node):
                        found[index] = found[index][0], _power_slope(*found[power[0]], power[1])
        return [found[self.outputs[position]] for position in outputs]

    def _as_power(self, node: Node) -> tuple[int, float] | None:
        """x and c, if the node is exp(c log x) for a constant c. That is how x ** c is saved."""

        def sources(of: Node) -> list[Node]:
            return [self.nodes[a - self.inputs] for a in of.arguments if a >= self.inputs]

        match sources(node) if node.operation == "exp" else None:
            case [Node(operation="mul") as product]:
                match sources(product):
                    case [Node(operation="constant", constant=c), Node("log", (x,))]:
                        return x, c
        return None


def _power_slope(x: Interval, slope: Interval | None, c: float) -> Interval | None:
    """c x^(c - 1) x'. The chain rule's x^c c / x is looser, and has no bound where x is 0."""
    lower = iv.rising(np.exp, (point(c) - _ONE) * iv.rising(np.log, x))
    return None if slope is None else point(c) * lower * slope


def _apply(
    node: Node, arguments: list[tuple[Interval, Interval | None]]
) -> tuple[Interval, Interval | None]:
    if not arguments:
        return point(node.constant), None
    operation, values = OPERATIONS[node.operation], [value for value, _ in arguments]
    result, total = operation.bound(*values), None
    if any(slope is not None for _, slope in arguments):
        for partial, (_, slope) in zip(operation.partials(result, *values), arguments, strict=True):
            if slope is not None:
                term = slope if partial is _ONE else partial * slope
                total = term if total is None else total + term
    return result, total


class Builder:
    """Collects nodes. Repeats are shared, so that x * x is known to be a square."""

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._index: dict[Node, int] = {}

    def constant(self, value: float) -> int:
        return self._add(Node("constant", (), float(value)))

    def apply(self, operation: str, *arguments: int) -> int:
        zero = self._index.get(Node("constant"))
        if operation == "mul" and zero in arguments:  # it depends on nothing
            return self.constant(0)
        if operation == "add" and zero in arguments:
            return arguments[1] if arguments[0] == zero else arguments[0]
        if operation == "mul" and arguments[0] == arguments[1]:
            return self.apply("square", arguments[0])
        return self._add(Node(operation, tuple(map(int, arguments))))

    def graph(self, outputs: list[int]) -> Graph:
        """With only the nodes that the outputs need."""
        first, nodes = self._inputs, tuple(self._index)
        needed = Graph(first, nodes, tuple(outputs)).needed(range(len(outputs)))
        number = {old: new for new, old in enumerate(sorted({*range(first), *needed}))}
        kept = (nodes[index - first] for index in needed if index >= first)
        renumbered = (
            Node(node.operation, tuple(number[a] for a in node.arguments), node.constant)
            for node in kept
        )
        return Graph(first, tuple(renumbered), tuple(number[index] for index in outputs))

    def _add(self, node: Node) -> int:
        if len(self._index) > MAX_NODES:
            raise InputError(f"a model may have at most {MAX_NODES} scalar operations")
        return self._index.setdefault(node, self._inputs + len(self._index))
