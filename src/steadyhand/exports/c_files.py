"""The header and the source file: C99, no allocation, no global state, and only libm."""

from __future__ import annotations

import math

from steadyhand.exports.c_body import Body, Tables
from steadyhand.exports.c_text import comment, initialiser, number, string
from steadyhand.exports.program import Function, Interface, Label, describe_state

_GUARDS = """\
#include <float.h>
#include <math.h>

#if DBL_MANT_DIG < 53
#error "The certificate assumes a 64-bit double."
#endif
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile without -ffast-math: it removes the test for a NaN."
#endif"""


def c_files(name: str, interface: Interface, label: Label) -> dict[str, bytes]:
    tables, functions = Tables(), interface.calls()
    bodies = [Body(function, tables) for function in functions]
    header = [
        comment([label.title, "", *label.statement.split("\n")]),
        f"#ifndef STEADYHAND_{name.upper()}_H\n#define STEADYHAND_{name.upper()}_H",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_constants(name.upper(), interface, label, 8 * max(body.stack_size for body in bodies)),
    ]
    source = [comment([label.title]), f'#include "{name}.h"', _GUARDS]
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
    header += [
        comment(["All that the controller remembers:", describe_state(interface.state)])
        + f"\ntypedef struct {{\n    double values[{count}];\n}} {name}_state;",
        comment(["Begin an episode. Call this before anything else: it sets the state to zeros."])
        + f"\n{reset};",
        *(f"{_documentation(function)}\n{_signature(name, function)};" for function in functions),
        "#ifdef __cplusplus\n}\n#endif\n#endif",
    ]
    source += [
        *tables.definitions,
        _definition(reset, [f"for (long i = 0; i < {count}; ++i)", "    state->values[i] = 0.0;"]),
        *(
            _definition(_signature(name, function), body.lines)
            for function, body in zip(functions, bodies, strict=True)
        ),
    ]
    files = {f"{name}.h": header, f"{name}.c": source}
    return {path: ("\n\n".join(parts) + "\n").encode("ascii") for path, parts in files.items()}


def _constants(prefix: str, interface: Interface, label: Label, stack: int) -> list[str]:
    defined = {
        "CERTIFIED": str(int(label.certified)),
        "CERTIFICATE_SHA256": string(label.certificate_checksum),
        "WEIGHTS_SHA256": string(label.controller_checksum),
        "PERIOD": f"{number(interface.period)} /* call step exactly this often */",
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


def _signature(name: str, function: Function) -> str:
    parameters = [f"{name}_state *state"] + [
        f"{qualifier}double {port.name}[{math.prod(port.shape)}]"
        for qualifier, ports in (("const ", function.inputs), ("", function.outputs))
        for port in ports
    ]
    return f"int {name}_{function.name}(\n    " + ",\n    ".join(parameters) + ")"


def _definition(signature: str, lines: list[str]) -> str:
    return "\n".join([signature, "{", *(f"    {line}" for line in lines), "}"])
