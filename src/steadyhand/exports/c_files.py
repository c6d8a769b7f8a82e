"""The header and the source file: C99, no allocation, no global state, and only libm."""

from __future__ import annotations

import math

from steadyhand.errors import InputError
from steadyhand.exports.c_body import Body
from steadyhand.exports.c_self_test import self_test
from steadyhand.exports.c_text import (
    FLOAT32,
    FLOAT64,
    Precision,
    Tables,
    comment,
    initialiser,
    string,
)
from steadyhand.exports.c_unrolled import Unrolled
from steadyhand.exports.footprint import Footprint, footprint
from steadyhand.exports.program import Function, Interface, Label, describe_state

MOST_UNROLLED = 1500  # operations of a step in float64: beyond that, loops compile far sooner
FOR_FUNNELS = 20  # times as many: unrolled, their step skips half of its operations
_GUARDS = """\
#include <float.h>
#include <math.h>

{}
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile without -ffast-math: it removes the test for a NaN."
#endif"""
_NUMBERS = {
    FLOAT64: """\
#if DBL_MANT_DIG < 53
#error "The certificate assumes a 64-bit double."
#endif""",
    FLOAT32: """\
#if FLT_RADIX != 2 || FLT_MANT_DIG != 24 || (FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16)
#error "The certificate assumes that each operation on a float is rounded to 32 bits."
#endif
#if defined(__ASSOCIATIVE_MATH__) && !defined(__FAST_MATH__)
#error "Compile without -fassociative-math: the certificate assumes the order that is written."
#endif""",
}
_SELF_TEST = (
    "Run the test vectors in {}_self_test.c, which must be compiled with the controller's own "
    "options. Returns 0 if all is as expected, or else the number of the check that fails."
)


def c_footprint(interface: Interface) -> Footprint:
    if _is_unrolled(interface):
        return footprint(interface)
    tables, state = Tables(), 8 * sum(interface.state.values())
    stack = 8 * max(Body(function, tables).stack_size for function in interface.calls())
    return Footprint(state, stack, interface.step.size, tables.bytes)


def c_files(name: str, interface: Interface, label: Label, test: bool = False) -> dict[str, bytes]:
    """With `test`, there is a third file for the self-test."""
    if test and not interface.examples():
        raise InputError("only a loop's controller has a self-test")
    precision = FLOAT32 if interface.step.float32 else FLOAT64
    tables, functions, needs = Tables(precision), interface.calls(), c_footprint(interface)
    unrolled = _is_unrolled(interface)
    bodies = [Unrolled(f, tables, precision) if unrolled else Body(f, tables) for f in functions]
    header = [
        comment([label.title, "", *label.statement.split("\n"), "", *str(needs).split("\n")]),
        f"#ifndef STEADYHAND_{name.upper()}_H\n#define STEADYHAND_{name.upper()}_H",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_constants(name.upper(), interface, label, needs.stack_bytes, precision),
    ]
    source = [comment([label.title]), f'#include "{name}.h"', _GUARDS.format(_NUMBERS[precision])]
    for group, signals in interface.signals.items():
        listed = [f"  {i}: {s.name}" + f" [{s.unit}]" * bool(s.unit) for i, s in enumerate(signals)]
        size = f"{name}_{group}_size".upper()
        lines = [comment([f"The {group}. Its names and units are in UTF-8.", *listed])]
        lines.append(f"#define {size} {len(signals)}")
        for field in ("name", "unit"):
            array = f"const char *const {name}_{group}_{field}s[{size}]"
            lines.append(f"extern {array};")
            source.append(f"{array} = {initialiser(string(getattr(s, field)) for s in signals)};")
        header.append("\n".join(lines))
    count, reset = sum(interface.state.values()), f"void {name}_reset({name}_state *state)"
    signatures = [_signature(name, function, precision) for function in functions]
    header += [
        comment(["All that the controller remembers:", describe_state(interface.state)])
        + f"\ntypedef struct {{\n    {precision.type} values[{count}];\n}} {name}_state;",
        comment(["Begin an episode. Call this before anything else: it sets the state to zeros."])
        + f"\n{reset};",
        *map("{}\n{};".format, map(_documentation, functions), signatures),
        *[f"{comment([_SELF_TEST.format(name)])}\nint {name}_self_test(void);"] * test,
        "#ifdef __cplusplus\n}\n#endif\n#endif",
    ]
    source += [
        *tables.definitions,
        _definition(reset, [f"for (long i = 0; i < {count}; ++i)", "    state->values[i] = 0;"]),
        *map(_definition, signatures, (body.lines for body in bodies)),
    ]
    texts = {f"{name}.h": header, f"{name}.c": source}
    files = {path: ("\n\n".join(parts) + "\n").encode("ascii") for path, parts in texts.items()}
    if test:
        files[f"{name}_self_test.c"] = self_test(name, interface, label.title, precision)
    return files


def _is_unrolled(interface: Interface) -> bool:
    step = interface.step
    looks_up = any(operation.kind == "look_up" for operation in step.tape.operations)
    return step.float32 or step.size <= MOST_UNROLLED * (FOR_FUNNELS if looks_up else 1)


def _constants(
    prefix: str, interface: Interface, label: Label, stack: int, precision: Precision
) -> list[str]:
    defined = {
        "CERTIFIED": str(int(label.certified)),
        "CERTIFICATE_SHA256": string(label.certificate_checksum),
        "WEIGHTS_SHA256": string(label.controller_checksum),
        "PERIOD": f"{precision.number(interface.period)} /* call step exactly this often */",
        "TIME_UNIT": string(interface.time_unit),
        "STACK_BYTES": f"{stack} /* working memory, apart from the compiler's own */",
    }
    statuses = [
        f"{comment([meaning])}\n#define {prefix}_{status} {value}"
        for status, (value, meaning) in interface.statuses.items()
    ]
    macros = [f"#define {prefix}_{key} {value}" for key, value in defined.items()]
    return ["\n".join(macros), "\n".join(statuses)]


def _documentation(function: Function) -> str:
    ports = [
        f"  - {port.name}: {port.meaning}" + "; or NULL" * port.optional
        for port in (*function.inputs, *function.outputs)
    ]
    return comment([f"{function.meaning} Returns a status.", *ports])


def _signature(name: str, function: Function, precision: Precision) -> str:
    parameters = [f"{name}_state *state"] + [
        f"{qualifier}{precision.type} {port.name}[{math.prod(port.shape)}]"
        for qualifier, ports in (("const ", function.inputs), ("", function.outputs))
        for port in ports
    ]
    return f"int {name}_{function.name}(\n    " + ",\n    ".join(parameters) + ")"


def _definition(signature: str, lines: list[str]) -> str:
    return "\n".join([signature, "{", *(f"    {line}" for line in lines), "}"])
