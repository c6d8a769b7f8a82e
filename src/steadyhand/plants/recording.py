"""From a NumPy function to a `Graph`: it runs on symbols, and its tape is taken apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from steadyhand.plants.graph import Builder, Graph
from steadyhand.plants.symbol import Symbol, operand
from steadyhand.plants.tape import REDUCTIONS, Tape, is_slots

_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "sum": "add"}
_NAMES |= {"absolute": "abs", "arctan": "atan", "minimum": "min", "maximum": "max"}


def record(function: Callable[..., Iterable[Any]], inputs: int) -> Graph:
    """The graph of a function of this many numbers, which returns numbers or arrays of them.

    The function may use arithmetic and NumPy's elementary functions. The nodes are in the order
    in which it computes them.

        record(lambda x, k: [-k * np.sin(x)], 2)
    """
    return graph_of(arguments := symbols(inputs), function(*arguments))


def symbols(count: int) -> Symbol:
    """A vector of inputs on a new tape."""
    tape = Tape(literal=True)  # saved graphs are compared node by node
    return Symbol(tape, tape.input((count,)) if count else np.zeros(0, np.int64))


class Samples:
    """Symbols for a function's inputs, with values that they take. The first row is the usual."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.inputs = points, symbols(points.shape[1])
        self.tape = self.inputs.tape

    def of(self, results: Iterable[Any]) -> np.ndarray:
        """A row for each number in `results`, and a column for each point."""
        with np.errstate(all="ignore"):
            rows = graph_of(self.inputs, results).evaluate(np, list(self.points.T))
        return np.array([row + np.zeros(len(self.points)) for row in rows])

    def array(self, rows: list[list[Any]]) -> Symbol:
        """One matrix of these numbers and symbols."""
        return Symbol(self.tape, [[self.tape.slots(operand(x)) for x in row] for row in rows])


def graph_of(inputs: Symbol, outputs: Iterable[Any]) -> Graph:
    """The graph from `symbols` to what was computed from them."""
    nodes, results = Builder(len(inputs)), [operand(output).ravel() for output in outputs]
    value = np.arange(len(inputs.tape.owners))  # of the graph, for each slot

    def read(array: np.ndarray) -> Any:
        return (
            value[array] if is_slots(array) else np.vectorize(nodes.constant, otypes=[int])(array)
        )

    def each(kind: str, *arrays: np.ndarray) -> np.ndarray:
        return np.vectorize(partial(nodes.apply, _NAMES.get(kind, kind)), otypes=[int])(*arrays)

    for index in inputs.tape.needed(results):
        kind, operands, result = inputs.tape.operations[index]
        arrays = [read(array) for array in operands]
        if kind == "matmul":
            kind, arrays = "sum", [each("multiply", arrays[0][:, None], arrays[1].T)]
        if kind in REDUCTIONS:
            value[result] = reduce(partial(each, kind), np.moveaxis(arrays[0], -1, 0))
        elif kind != "input":
            value[result] = arrays[0] if kind == "copy" else each(kind, *arrays)
    return nodes.graph([int(index) for result in results for index in read(result)])
