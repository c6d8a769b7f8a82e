"""One ONNX graph in float64, with the state as an input and an output."""

from __future__ import annotations

import json
from typing import Any

import msgspec
import numpy as np

from steadyhand.errors import require_extra
from steadyhand.exports.program import Interface, Label, Port, describe_state
from steadyhand.plants.tape import REDUCTIONS, Operation, Tape, collapsed, is_slots

OPSET, IR_VERSION = 17, 8
_TESTS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_TESTS |= {"greater": "Greater", "greater_equal": "GreaterOrEqual"}
_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_OPERATORS |= {"maximum": "Max", "minimum": "Min", "negative": "Neg", "absolute": "Abs"}
_OPERATORS |= {"sqrt": "Sqrt", "tanh": "Tanh", "sin": "Sin", "exp": "Exp"}
_OPERATORS |= {"floor": "Floor", "rint": "Round"}


def onnx_files(name: str, interface: Interface, label: Label) -> dict[str, bytes]:
    onnx = require_extra("onnx", "onnx")
    function, helper, types = interface.single(), onnx.helper, onnx.TensorProto
    state = (sum(interface.state.values()),)
    statuses = " ".join(f"{value}: {meaning}" for value, meaning in interface.statuses.values())
    inputs = [Port("state", state, "zeros at first, then next_state"), *function.inputs]
    outputs = [*function.outputs, Port("status", (), statuses)]
    outputs.append(Port("next_state", state, describe_state(interface.state)))

    nodes = _Nodes(onnx, function.tape)
    for port in inputs:
        tensor = port.name
        if port.optional:  # an initializer with an input's name is its default
            nodes.constants.append(onnx.numpy_helper.from_array(np.zeros(port.shape), tensor))
        if not port.shape:
            tensor = nodes.flat(nodes.add("Cast", tensor, to=types.DOUBLE))
        nodes.tensors[function.tape.owners[function.reads[port.name].flat[0]]] = tensor
    for index in function.tape.needed(function.writes.values()):
        if index not in nodes.tensors:
            nodes.tensors[index] = nodes.operation(function.tape.operations[index])
    for port in outputs:
        kind = types.DOUBLE if port.shape else types.INT64
        tensor = nodes.read(function.writes[port.name])
        nodes.nodes.append(helper.make_node("Cast", [tensor], [port.name], to=kind))

    ends = [
        [
            helper.make_tensor_value_info(
                port.name, types.DOUBLE if port.shape else types.INT64, port.shape, port.meaning
            )
            for port in ports
        ]
        for ports in (inputs, outputs)
    ]
    model = helper.make_model(
        helper.make_graph(nodes.nodes, name, *ends, nodes.constants, function.meaning),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="steadyhand",
        doc_string=f"{label.title}\n\n{label.statement}",
    )
    properties = {
        "certified": json.dumps(label.certified),
        "certificate_sha256": label.certificate_checksum,
        "weights_sha256": label.controller_checksum,
        "period": repr(interface.period),
        "time_unit": interface.time_unit,
        "signals": msgspec.json.encode(interface.signals).decode(),
    }
    helper.set_model_props(model, properties)
    onnx.checker.check_model(model, full_check=True)
    return {f"{name}.onnx": model.SerializeToString()}


class _Nodes:
    """Each method returns the name of a tensor. An operation's tensor has its result's shape."""

    def __init__(self, onnx: Any, tape: Tape) -> None:
        self._onnx, self._tape = onnx, tape
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.tensors: dict[int, str] = {}
        self._made: dict[Any, str] = {}

    def operation(self, operation: Operation) -> str:
        kind, operands, _ = operation
        types = self._onnx.TensorProto
        if kind == "copy":
            return self.read(operands[0])
        if kind == "matmul":
            return self.add("MatMul", *map(self.read, operands))
        if kind == "look_up":
            indices = self.add("Cast", self.read(operands[0]), to=types.INT64)
            return self.add("Gather", self.read(operands[1]), indices, axis=1)
        if kind in REDUCTIONS:
            whole = self.read(operands[0])
            if kind == "sum":
                return self.add("ReduceSum", whole, self.constant(np.array([-1])), keepdims=0)
            return self.add(f"Reduce{kind.title()}", whole, axes=(-1,), keepdims=0)
        # One operand keeps the whole shape, and the constants broadcast to it.
        values = [self.read(x if is_slots(x) else collapsed(x)) for x in operands]
        if kind in _TESTS:
            return self.add("Cast", self.add(_TESTS[kind], *values), to=types.DOUBLE)
        if kind == "cos":  # ONNX Runtime 1.20 has no Cos in float64
            return self.add("Sin", self.add("Add", *values, self.constant(np.array(np.pi / 2))))
        if kind == "where":
            return self.add("Where", self.add("Cast", values[0], to=types.BOOL), *values[1:])
        return self.add(_OPERATORS[kind], *values)

    def read(self, operand: np.ndarray) -> str:
        if not is_slots(operand):
            return self.constant(operand)
        sources = self._tape.sources([operand])
        results = [self._tape.operations[source].result for source in sources]
        if len(sources) == 1 and np.array_equal(results[0], operand):
            return self.tensors[sources[0]]
        parts = [
            self.tensors[source] if result.ndim == 1 else self.flat(self.tensors[source])
            for source, result in zip(sources, results, strict=True)
        ]
        joined = self.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        slots = np.concatenate([result.ravel() for result in results])
        if np.array_equal(slots, operand):
            return joined
        return self.add("Gather", joined, self.constant(np.searchsorted(slots, operand)))

    def flat(self, tensor: str) -> str:
        return self.add("Reshape", tensor, self.constant(np.array([-1])))

    def constant(self, values: np.ndarray) -> str:
        values = np.asarray(values)
        key = values.dtype.kind, values.shape, values.tobytes()
        if key not in self._made:
            self._made[key] = f"c{len(self.constants)}"
            self.constants.append(self._onnx.numpy_helper.from_array(values, self._made[key]))
        return self._made[key]

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = operator, inputs, *attributes.items()
        if key not in self._made:
            self._made[key] = name = f"t{len(self.nodes)}"
            # ONNX Runtime 1.20 cannot optimise nodes that have no names.
            node = self._onnx.helper.make_node(operator, inputs, [name], name, **attributes)
            self.nodes.append(node)
        return self._made[key]
