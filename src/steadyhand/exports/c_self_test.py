"""Test vectors, and a C function that holds the compiled controller against them on its target.

Each call sets out from the state that the last was expected to leave, so no difference can grow.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from steadyhand.exports.c_text import Precision, comment, initialiser
from steadyhand.exports.program import Function, Interface

# Of a result's largest value. Compilers differ in what they fuse, and libraries in their last bit.
TOLERANCE = {"float": 1e-5, "double": 1e-10}
MARGIN = 16  # times the most by which float32 and float64 differ on the same call
_SOURCE = """\
{title}

#include "{name}.h"

#include <math.h>

enum {{ STATES = {states}, OUTPUTS = {outputs} }};

/* Of the outputs, and then of the state. */
static const {type} tolerance[OUTPUTS + STATES] = {tolerance};

/* For each call: its outputs, the state after it, and its inputs. */
{vectors}

/* Whether the results are right. The state then becomes the expected one. */
static int agrees({name}_state *state, const {type} *outputs, int count, const {type} *expected)
{{
    int good = 1;
    for (int i = 0; i < count; ++i)
        good &= fabs{suffix}(outputs[i] - expected[i]) <= tolerance[i];
    for (int i = 0; i < STATES; ++i) {{
        good &= fabs{suffix}(state->values[i] - expected[OUTPUTS + i]) <= tolerance[OUTPUTS + i];
        state->values[i] = expected[OUTPUTS + i];
    }}
    return good;
}}

/* A compiler that reorders sums finds that nothing was dropped, and a slow integrator stalls. */
static int keeps_order(void)
{{
    volatile {type} given[2] = {{1, 1e-20{suffix}}};
    const {type} sum = given[0], step = given[1], total = sum + step;
    return step - (total - sum) == step;
}}

int {name}_self_test(void)
{{
    {name}_state state;
    {type} outputs[OUTPUTS] = {{0}};
    {name}_reset(&state);
{calls}
    return keeps_order() ? 0 : {last};
}}

#ifdef {prefix}_SELF_TEST_MAIN
int main(void) {{ return {name}_self_test(); }}
#endif
"""


class _Call(NamedTuple):
    function: Function
    inputs: dict[str, np.ndarray]
    status: int
    expected: np.ndarray  # the outputs, padded, and the state
    finer: np.ndarray  # the same from float64


def self_test(name: str, interface: Interface, title: str, precision: Precision) -> bytes:
    states = sum(interface.state.values())
    outputs = sum(math.prod(port.shape) for port in interface.step.outputs)
    calls = _calls(interface, outputs)
    expected, finer = (np.array(part) for part in zip(*(call[3:] for call in calls), strict=True))
    tolerance = TOLERANCE[precision.type] * abs(expected).max(axis=0)
    tolerance += MARGIN * abs(expected - finer).max(axis=0)
    vectors, lines = [], []
    for number, (function, inputs, status, results, _) in enumerate(calls, 1):
        arguments, values = ["&state"], results.tolist()
        for port in function.inputs:
            arguments.append(f"call{number} + {len(values)}" if port.name in inputs else "0")
            values += np.ravel(inputs.get(port.name, [])).tolist()
        table = initialiser(map(precision.number, values))
        vectors.append(f"static const {precision.type} call{number}[] = {table};")
        arguments += ["outputs"] * len(function.outputs)
        count = "OUTPUTS" if function.outputs else "0"
        call = f"{name}_{function.name}({', '.join(arguments)})"
        lines += [
            f"if ({call} != {status}",
            f"    || !agrees(&state, outputs, {count}, call{number}))",
        ]
        lines.append(f"    return {number};")
    return _SOURCE.format(
        title=comment([title]),
        name=name,
        prefix=name.upper(),
        type=precision.type,
        suffix=precision.suffix,
        states=states,
        outputs=outputs,
        tolerance=initialiser(map(precision.number, tolerance)),
        vectors="\n".join(vectors),
        calls="\n".join(f"    {line}" for line in lines),
        last=len(calls) + 1,
    ).encode("ascii")


def _calls(interface: Interface, outputs: int) -> list[_Call]:
    functions = {function.name: function for function in interface.calls()}
    state, calls = np.zeros(sum(interface.state.values())), []
    for name, given in interface.examples():
        function = functions[name]
        given = {key: np.float32(value).astype(float) for key, value in given.items()}
        inputs = {port.name: np.zeros(port.shape) for port in function.inputs} | given
        inputs |= {f"{key}_given": np.array([key in given]) for key in inputs}
        runs = [function.program.run(inputs | {"state": state}, finer) for finer in (False, True)]
        own = [[run[port.name] for port in function.outputs] or [np.zeros(outputs)] for run in runs]
        results = (
            np.concatenate([*u, run["next_state"]]) for u, run in zip(own, runs, strict=True)
        )
        calls.append(_Call(function, given, int(runs[0]["status"][0]), *results))
        state = runs[0]["next_state"]
    return calls
