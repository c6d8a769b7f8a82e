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


def exported(body, x, shape, runners, folder):
    """What C and ONNX Runtime make of `x`."""
    memory = Memory(np.zeros(1))
    step = trace("step", "", body, memory, [Port("x", x.shape, "")], [Port("y", shape, "")])
    interface = Interface(1, "s", layout(memory), {}, {"OK": (0, "")}, lambda: [step], lambda: step)
    for back_end in (c_files, onnx_files):
        for name, data in back_end("controller", interface, Label("", False, "", "", "")).items():
            (folder / name).write_bytes(data)
    state, y = np.zeros(1), np.zeros(shape)
    runners.compile(folder).controller_step(state.ctypes, x.ctypes, y.ctypes)
    return y, runners.session(folder / "controller.onnx").run(["y"], {"state": state, "x": x})[0]


def test_products_and_rounding_are_exported_as_numpy_computes_them(runners, tmp_path):
    x = np.append([0.5, 1.5, -2.5, -0.2], RANDOM.normal(0, 3, SIZE - 4))
    for y in exported(lambda memory, x: (memory, law(x), 0), x, law(x).shape, runners, tmp_path):
        assert y == pytest.approx(law(x), abs=1e-12)


@pytest.mark.parametrize("product", [lambda x: MATRIX @ x, lambda x: x @ MATRIX.T])
def test_a_sparse_product_costs_in_proportion_to_its_entries(product):
    tape = product(symbols(SIZE)).tape
    products = [step for step in tape.operations if step.kind in ("matmul", "multiply")]
    assert 0 < sum(step.operands[1].size for step in products) <= 2 * np.count_nonzero(MATRIX)


@pytest.mark.parametrize("unrolled", [0, 10**6])
def test_a_look_up_reads_one_column_and_never_leaves_its_table(
    unrolled, runners, tmp_path, monkeypatch
):
    monkeypatch.setattr("steadyhand.exports.c_files.MOST_UNROLLED", unrolled)
    table, x = RANDOM.normal(size=(2, 3, 50)), np.array([7, 0, 49, -3, 1e300, np.nan])
    expected = np.append(table[..., [7, 0, 49, 0, 49, 0]], table[0, 0, 7])

    def body(memory, x):
        return memory, np.concatenate([np.ravel(x.look_up(table)), x[:1].look_up(table[0, 0])]), 0

    for y in exported(body, x, expected.shape, runners, tmp_path):
        assert (y == expected).all()
