"""Every way to run a controller, behind one interface: reset, reset_at, take_over and step."""

import ctypes
import subprocess
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import steadyhand
from steadyhand.controller import law as control

STRICT = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def compile_library(folder, level="-O2"):
    library = folder / "controller.so"
    command = [*STRICT, level, "-shared", "-fPIC", folder / "controller.c", "-o", library, "-lm"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def pointer(array):
    return None if array is None else np.ascontiguousarray(array, float).ctypes


def state_size(header):
    return int(header.read_text().split("double values[")[1].split("]")[0])


class InC:
    def __init__(self, run, out, level="-O2", **options):
        header, _ = steadyhand.export(run, out, "c", **options)
        self.library = compile_library(out, level)
        self.state = np.full(state_size(header), np.nan)
        saved = steadyhand.load(run).saved
        self.inputs, self.measures = len(saved.inputs), bool(saved.disturbances)
        self.reset()

    def reset(self):
        self.library.controller_reset(self.state.ctypes)

    def reset_at(self, command):
        return self.library.controller_reset_at(self.state.ctypes, pointer(command))

    def take_over(self, command):
        return self.library.controller_take_over(self.state.ctypes, pointer(command))

    def step(self, y, r, applied=None, disturbance=None):
        command = np.full(self.inputs, np.nan)
        signals = map(pointer, (self.state, y, r, applied, *[disturbance] * self.measures, command))
        return command, self.library.controller_step(*signals)


class InOnnx:
    def __init__(self, run, out, **options):
        self.session = open_session(steadyhand.export(run, out, "onnx", **options)[0])
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}
        self.reset()

    def reset(self):
        self.state, self.pending = np.zeros(self.shapes["state"]), None

    def reset_at(self, command):
        self.pending = 1, command

    def take_over(self, command):
        self.pending = 2, command

    def step(self, y, r, applied=None, disturbance=None):
        plain = (0, np.full(self.shapes["mode_command"], np.nan))
        mode, given = self.pending or (plain if applied is None else (3, applied))
        feed = {"state": self.state, "measurement": y, "reference": r}
        feed |= {"mode": np.array(mode), "mode_command": given}
        feed |= {} if disturbance is None else {"disturbance": disturbance}
        (command, status, self.state), self.pending = self.session.run(None, feed), None
        return command, int(status)


class InNumPy:
    def __init__(self, run, **options):
        self.controller = steadyhand.load(run, **options)
        self.take_over = self.controller.take_over
        self.reset = self.reset_at = self.controller.reset

    def step(self, y, r, applied=None, disturbance=None):
        try:
            command = self.controller.step(y, r, applied, disturbance=disturbance)
        except steadyhand.ControllerFault:
            return self.controller.memory.state.command, 2
        return command, int(not self.controller.in_region)


class InJax:
    """The bare law as training runs it, in float32, with none of the runtime's code."""

    def __init__(self, run):
        self.law = steadyhand.load(run).law
        self.advance = jax.jit(lambda state, y, r: control.step(jnp, self.law, state, y, r))
        self.reset()

    def reset(self):
        self.reset_at(self.law.frame.command_point)

    def reset_at(self, command):
        self.state, self.bumpless = None, False
        self.last = np.clip(command, self.law.frame.command_min, self.law.frame.command_max)

    def take_over(self, command):
        self.reset_at(command)
        self.bumpless = True

    def step(self, y, r, applied=None):
        if not all(np.all(abs(x) < 1e100) for x in (y, r, 0 if applied is None else applied)):
            return self.last, 2
        state, y, r = self.state, jnp.asarray(y), jnp.asarray(r)
        if state is None and self.bumpless:
            state = control.take_over(jnp, self.law, y, r, self.last)
        elif state is None:
            state = control.start(jnp, self.law, y, self.last)
        elif applied is not None:
            state = control.override(self.law, state, applied)
        self.state, command = self.advance(state, y, r)
        if self.bumpless:
            self.state, self.bumpless = control.override(self.law, self.state, self.last), False
        else:
            self.last = np.asarray(command, float)
        return self.last, 0


@pytest.fixture(scope="session")
def runners():
    tools = {"compile": compile_library, "session": open_session, "state_size": state_size}
    return SimpleNamespace(c=InC, onnx=InOnnx, numpy=InNumPy, jax=InJax, strict=STRICT, **tools)
