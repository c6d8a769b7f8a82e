"""A running controller whose step is the exported C, compiled as it is loaded.

All but the step stays on NumPy, and works on the same state.
"""

from __future__ import annotations

import ctypes
import functools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from steadyhand.controller import cycle
from steadyhand.controller.runtime import Controller
from steadyhand.errors import InputError
from steadyhand.exports.c_files import c_files, c_footprint
from steadyhand.exports.c_library import build_library
from steadyhand.exports.loop import loop_interface
from steadyhand.exports.program import Interface, Label, leaves

MOST_STACK = 4 * 2**20  # bytes: half of what a thread usually has on Linux
Shapes = list[tuple[int, ...]]


class CompiledStep:
    """The C function `step`, with its state and a buffer for each of its arguments."""

    def __init__(self, library: bytes, inputs: Shapes, outputs: Shapes, memory: Any) -> None:
        self._library, self._function = library, _open(library).controller_step
        self._state, self._inputs = _flat(memory), [np.zeros(shape) for shape in inputs]
        self.outputs = [np.zeros(shape) for shape in outputs]
        self._pointers = [
            ctypes.c_void_p(buffer.ctypes.data)
            for buffer in (self._state, *self._inputs, *self.outputs)
        ]
        self._memory, self._stepped = memory, False
        self.status: int | None = None  # of the last call, unless the memory was set since

    @classmethod
    def of(cls, interface: Interface, memory: Any) -> CompiledStep:
        step = interface.step
        interface = interface._replace(calls=lambda: [step])
        if (stack := c_footprint(interface).stack_bytes) > MOST_STACK:
            raise InputError(
                f"a compiled step may use {MOST_STACK:,} bytes of stack, and this one needs "
                f"{stack:,}: load it with compiled=False"
            )
        files = c_files("controller", interface, Label("", False, "", "", ""))
        shapes = ([port.shape for port in ports] for ports in (step.inputs, step.outputs))
        return cls(_built(tuple(files.items())), next(shapes), next(shapes), memory)

    def __call__(self, signals: Iterable[np.ndarray | None]) -> int:
        """The status. Signals beyond the last input are ignored, and None is passed as NULL."""
        pointers: list[Any] = self._pointers.copy()
        for index, (buffer, signal) in enumerate(zip(self._inputs, signals, strict=False), 1):
            if signal is None:
                pointers[index] = None
            else:
                buffer[...] = signal
        self._stepped = True
        self.status = status = self._function(*pointers)
        return status

    @property
    def memory(self) -> Any:
        """The state as NumPy's runtime holds it. Later steps do not change this copy."""
        if self._stepped:
            self._memory, self._stepped = _unflat(self._memory, self._state.copy(), 0)[0], False
        return self._memory

    @memory.setter
    def memory(self, memory: Any) -> None:
        self._state[:] = _flat(memory)
        self._memory, self._stepped, self.status = memory, False, None

    def __reduce__(self) -> tuple:
        """A copy, or a pickle, gets buffers of its own."""
        shapes = ([buffer.shape for buffer in group] for group in (self._inputs, self.outputs))
        return CompiledStep, (self._library, *shapes, self.memory)


class Compiled:
    """Takes the place of a NumPy controller, and keeps its memory in the C function's state."""

    def __init__(self, controller: Any, interface: Interface) -> None:
        attributes = vars(controller).copy()
        self._step = CompiledStep.of(interface, attributes.pop("memory"))
        vars(self).update(attributes)

    @property
    def memory(self) -> Any:
        return self._step.memory

    @memory.setter
    def memory(self, memory: Any) -> None:
        self._step.memory = memory


class CompiledController(Compiled, Controller):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller, loop_interface(controller, outside_agent=False))

    def _advance(self, sensed: cycle.Sensed, action: np.ndarray | None) -> tuple[np.ndarray, bool]:
        if action is not None:  # the C holds the residual's own network
            return super()._advance(sensed, action)
        good = self._step(sensed) != cycle.FAULT
        return self._step.outputs[0], good

    @property
    def in_region(self) -> bool:
        status = self._step.status
        return super().in_region if status in (None, cycle.FAULT) else status == cycle.OK


@functools.lru_cache(maxsize=16)
def _built(files: tuple[tuple[str, bytes], ...]) -> bytes:
    return build_library(dict(files), ["controller.c"], "compiled=True")


@functools.cache
def _open(library: bytes) -> ctypes.CDLL:
    """A PyDLL keeps the interpreter's lock, so that no other thread can delay a step's return."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "controller.so")
        path.write_bytes(library)
        try:
            return ctypes.PyDLL(str(path))
        except OSError as error:
            raise InputError(
                f"cannot load the compiled controller: {error}. If programs may not run from that "
                "folder, name another in TMPDIR"
            ) from None


def _flat(memory: Any) -> np.ndarray:
    return np.concatenate([leaf for _, leaf in leaves(memory, "")], axis=None, dtype=float)


def _unflat(like: Any, values: np.ndarray, start: int) -> tuple[Any, int]:
    """A tree like `like` from the values at `start`, and where they end."""
    if like is None:
        return None, start
    if isinstance(like, tuple):
        parts = []
        for part in like:
            made, start = _unflat(part, values, start)
            parts.append(made)
        return like._make(parts), start  # type: ignore[attr-defined]
    like = np.asarray(like)
    return values[start : start + like.size].reshape(like.shape), start + like.size
