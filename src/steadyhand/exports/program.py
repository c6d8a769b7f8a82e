"""What a back end is given: traced functions of an explicit state, and words about them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadyhand.controller.cycle import LARGEST_SIGNAL
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.scalars import Program
from steadyhand.plants.symbol import Symbol, operand
from steadyhand.plants.tape import Tape
from steadyhand.signals import Signal

if TYPE_CHECKING:
    from steadyhand.certificate.statement import Certificate

MOST_IN_FLOAT32 = 60_000  # operations in a function: each is a statement of C


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]  # () for a whole number
    meaning: str
    optional: bool = False  # zeros if left out. In C the function also gets `NAME_given`, 0 or 1
    start: np.ndarray | float = 0.0  # what an FMU's input is until it is set


@dataclasses.dataclass(frozen=True)
class Function:
    """(state, inputs) -> (next_state, outputs, status). Slots are filed under those names."""

    name: str
    meaning: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    tape: Tape
    reads: dict[str, np.ndarray]
    writes: dict[str, np.ndarray]
    float32: bool = False

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.tape, self.reads, self.writes, self.float32)

    @property
    def size(self) -> int:
        """About how many operations it has."""
        steps = (self.tape.operations[i] for i in self.tape.needed(self.writes.values()))
        return sum(
            2 * len(x[0]) * x[1].size if kind == "matmul" else max(a.size for a in (*x[:1], result))
            for kind, x, result in steps
        )


def _not_covered(_: Certificate) -> Certificate:
    raise NotCertified("float32: the proof of rounding covers only a loop's controller")


class Interface(NamedTuple):
    """All zeros is the state of a controller that was just reset."""

    period: float
    time_unit: str
    state: dict[str, int]  # the parts of the flat state in order, with their sizes
    signals: dict[str, tuple[Signal, ...]]
    statuses: dict[str, tuple[int, str]]
    calls: Callable[[], list[Function]]  # for C
    single: Callable[[], Function]  # the same in one function, for ONNX
    # For a self-test: the name of each function to call in turn after a reset, and its inputs.
    examples: Callable[[], list[tuple[str, dict[str, np.ndarray]]]] = list
    prove_rounding: Callable[[Certificate], Certificate] = _not_covered

    @property
    def step(self) -> Function:
        return next(function for function in self.calls() if function.name == "step")


class Label(NamedTuple):
    """Where an export comes from, and what is proved of it."""

    title: str
    certified: bool
    statement: str
    certificate_checksum: str
    controller_checksum: str


def trace(
    name: str,
    meaning: str,
    body: Callable[..., tuple],
    memory: Any,
    inputs: Sequence[Port],
    outputs: Sequence[Port] = (),
) -> Function:
    """`body(memory, **inputs)` returns the next memory, each output, and the status."""
    tape = Tape()
    reads = {"state": tape.input((sum(layout(memory).values()),))}
    for port in inputs:
        reads[port.name] = tape.input(port.shape)
        if port.optional:
            reads[f"{port.name}_given"] = tape.input(())
    symbols = {key: Symbol(tape, slots.copy()) for key, slots in reads.items()}
    state = symbols.pop("state")
    after, *results = body(_shaped(memory, iter(state.slots), tape), **symbols)
    parts = [tape.slots(operand(leaf)).ravel() for _, leaf in leaves(after, "")]
    names = [*(port.name for port in outputs), "status"]
    writes = {key: tape.slots(operand(value)) for key, value in zip(names, results, strict=True)}
    writes["next_state"] = np.concatenate(parts).reshape(state.shape)
    return Function(name, meaning, tuple(inputs), tuple(outputs), tape, reads, writes)


def in_float32(interface: Interface) -> Interface:
    functions = [dataclasses.replace(function, float32=True) for function in interface.calls()]
    if (size := max(function.size for function in functions)) > MOST_IN_FLOAT32:
        raise InputError(
            f"a step in float32 may have {MOST_IN_FLOAT32:,} operations, and this one has about "
            f"{size:,}: add --no-residual, or train with a budget of --instructions"
        )
    statuses = {  # the sum of their squares must be a float32
        status: (value, meaning.replace(f"{LARGEST_SIGNAL:g}", "about 1e+19"))
        for status, (value, meaning) in interface.statuses.items()
    }
    return interface._replace(calls=lambda: functions, statuses=statuses)


def layout(memory: Any) -> dict[str, int]:
    return {path: np.size(leaf) for path, leaf in leaves(memory, "") if np.size(leaf)}


def describe_state(parts: dict[str, int]) -> str:
    starts = np.cumsum([0, *parts.values()])
    return ", ".join(
        f"{name} [{start}:{start + size}]"
        for (name, size), start in zip(parts.items(), starts, strict=False)
    )


def leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    if tree is None:
        return
    if not isinstance(tree, tuple):
        yield path.removeprefix(".").removeprefix("state."), tree
        return
    for name, part in tree._asdict().items():  # type: ignore[attr-defined]
        yield from leaves(part, f"{path}.{name}")


def _shaped(like: Any, slots: Iterator[int], tape: Tape) -> Any:
    if like is None:
        return None
    if isinstance(like, tuple):
        return like._make(_shaped(part, slots, tape) for part in like)  # type: ignore[attr-defined]
    return Symbol(tape, np.fromiter(slots, np.int64, np.size(like)).reshape(np.shape(like)))
