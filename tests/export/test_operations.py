"""What a law may compute: NumPy, compiled C and ONNX Runtime agree on it."""

from typing import NamedTuple

import numpy as np
import pytest

from steadyhand.exports.c_files import c_files
from steadyhand.exports.onnx_file import onnx_files
from steadyhand.exports.program import Interface, Label, Port, layout, trace
from steadyhand.plants.recording import symbols

SIZE = 120
RANDOM = np.random.default_rng(0)
# A delay line, a few full rows, a band and rows of zeros: a predictor's state matrix.
MATRIX = np.eye(SIZE, k=-1)
MATRIX[:2], MATRIX[-9:] = RANDOM.normal(size=(2, SIZE)), 0
MATRIX[2:30] += np.eye(SIZE)[2:30] * RANDOM.normal(size=SIZE)


class Memory(NamedTuple):
    unused: np.ndarray


def law(x):
    parts = MATRIX @ x, np.dot(x, MATRIX), x.dot(MATRIX.T), np.dot(MATRIX[:3, :3], x[:3])
    rounded = np.round(x), np.floor(x), np.where(~(x > 0) | (x != 1.5), x**2, np.exp(x))
    return np.concatenate([*parts, *rounded])


def test_products_and_rounding_are_exported_as_numpy_computes_them(runners, tmp_path):
    x = np.append([0.5, 1.5, -2.5, -0.2], RANDOM.normal(0, 3, SIZE - 4))
    memory, ports = Memory(np.zeros(1)), [[Port("x", x.shape, "")], [Port("y", law(x).shape, "")]]
    step = trace("step", "", lambda memory, x: (memory, law(x), 0), memory, *ports)
    interface = Interface(1, "s", layout(memory), {}, {"OK": (0, "")}, lambda: [step], lambda: step)
    for back_end in (c_files, onnx_files):
        for name, data in back_end("controller", interface, Label("", False, "", "", "")).items():
            (tmp_path / name).write_bytes(data)
    state, y = np.zeros(1), np.zeros_like(law(x))
    runners.compile(tmp_path).controller_step(state.ctypes, x.ctypes, y.ctypes)
    assert y == pytest.approx(law(x), abs=1e-12)
    session = runners.session(tmp_path / "controller.onnx")
    assert session.run(["y"], {"state": state, "x": x})[0] == pytest.approx(law(x), abs=1e-12)


@pytest.mark.parametrize("product", [lambda x: MATRIX @ x, lambda x: x @ MATRIX.T])
def test_a_sparse_product_costs_in_proportion_to_its_entries(product):
    tape = product(symbols(SIZE)).tape
    products = [step for step in tape.operations if step.kind in ("matmul", "multiply")]
    assert 0 < sum(step.operands[1].size for step in products) <= 2 * np.count_nonzero(MATRIX)
