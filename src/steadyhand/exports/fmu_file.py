"""An FMI 2.0 co-simulation unit: the exported C, its wrapper `fmu.c`, and a build of both."""

from __future__ import annotations

import hashlib
import io
import math
import re
import sys
import uuid
import zipfile
from importlib import resources
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from steadyhand.exports.c_files import c_files
from steadyhand.exports.c_library import build_library
from steadyhand.exports.c_text import FLOAT64, initialiser
from steadyhand.exports.program import Function, Interface, Label, Port
from steadyhand.signals import Signal

_BINARIES = {"linux": "linux64/{}.so", "darwin": "darwin64/{}.dylib", "win32": "win64/{}.dll"}
_MODEL = """\
#include "{name}.h"

#define GUID "{guid}"
#define PERIOD {period}
enum {{ INPUTS = {inputs}, REALS = {reals}, FLAGS = {flags} }};
typedef {name}_state Memory;
typedef {real} Real;
static const double start_values[INPUTS] = {starts};

static int run(Memory *memory, Real values[REALS], const int flags[FLAGS])
{{
{calls}
}}
"""


class _Variable(NamedTuple):
    name: str
    description: str
    unit: str = ""
    start: float | None = None  # an output has none


class _Variables:
    """Each one's value reference is its place in its list. The step's inputs come first."""

    def __init__(self, name: str, interface: Interface) -> None:
        self._signals = interface.signals | {"applied": interface.signals.get("command", ())}
        self.reals: list[_Variable] = []
        self.flags: list[_Variable] = []
        step, self.calls = interface.step, []
        arguments = [self._argument(step, port) for port in step.inputs]
        for function in interface.calls():
            if function.name != "step":
                flag = self._flag(
                    function.name, f"While true, before each step: {function.meaning}"
                )
                own = ", ".join(self._added(port, f"{function.name}_") for port in function.inputs)
                self.calls += [f"if ({flag})", f"    {name}_{function.name}(memory, {own});"]
        self.inputs = len(self.reals)
        arguments += [self._added(port, output=True) for port in step.outputs]
        self.calls.append(f"return {name}_step(memory, {', '.join(arguments)});")

    def _argument(self, step: Function, port: Port) -> str:
        """An optional input needs a flag only if leaving it out differs from zeros."""
        values, given = self._added(port), step.reads.get(f"{port.name}_given")
        if given is None or step.tape.owners[given] not in step.tape.needed(step.writes.values()):
            return values
        return f"{self._flag(f'{port.name}_given', f'Whether to read {port.name}')} ? {values} : 0"

    def _flag(self, name: str, description: str) -> str:
        self.flags.append(_Variable(name, description))
        return f"flags[{len(self.flags) - 1}]"

    def _added(self, port: Port, prefix: str = "", output: bool = False) -> str:
        count, first = math.prod(port.shape), len(self.reals)
        signals = self._signals.get(port.name) or [Signal(str(i)) for i in range(count)]
        names = [re.sub(r"[^A-Za-z0-9]", "_", signal.name) for signal in signals]
        names = names if len(set(names)) == count else [*map(str, range(count))]
        for name, signal, start in zip(names, signals, np.resize(port.start, count), strict=True):
            words = f"{signal.name}: {port.meaning}", signal.unit
            self.reals.append(
                _Variable(f"{prefix}{port.name}_{name}", *words, None if output else start)
            )
        return f"values + {first}"


def fmu_files(name: str, interface: Interface, label: Label) -> dict[str, bytes]:
    sources, variables = c_files(name, interface, label), _Variables(name, interface)
    guid = f"{{{uuid.UUID(bytes=hashlib.sha256(b''.join(sources.values())).digest()[:16])}}}"
    sources["fmu-model.h"] = _MODEL.format(
        name=name,
        guid=guid,
        period=FLOAT64.number(interface.period),
        inputs=variables.inputs,
        reals=len(variables.reals) + 1,
        flags=len(variables.flags),
        real="float" if interface.step.float32 else "double",
        starts=initialiser(FLOAT64.number(v.start) for v in variables.reals if v.start is not None),
        calls="\n".join(f"    {line}" for line in variables.calls),
    ).encode("ascii")
    sources["fmu-wrapper.c"] = resources.files(__package__).joinpath("fmu.c").read_bytes()
    compiled = [path for path in sources if path.endswith(".c")]
    library = build_library(sources, ["-fvisibility=hidden", *compiled], "an FMU")
    contents = {
        "modelDescription.xml": _description(name, guid, interface, label, variables, compiled),
        f"binaries/{_BINARIES[sys.platform].format(name)}": library,
        "documentation/certificate.txt": f"{label.title}\n\n{label.statement}\n".encode(
            errors="replace"
        ),
    } | {f"sources/{path}": data for path, data in sources.items()}
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as unit:
        for path, data in contents.items():
            unit.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return {f"{name}.fmu": archive.getvalue()}


def _description(
    name: str,
    guid: str,
    interface: Interface,
    label: Label,
    variables: _Variables,
    files: list[str],
) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        texts = {key: _printable(str(value)) for key, value in attributes.items() if value != ""}
        return ElementTree.SubElement(parent, tag, texts)

    verdict = "Certified: see" if label.certified else "NOT CERTIFIED: see"
    root = add(
        ElementTree.Element(""),
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=name,
        guid=guid,
        description=f"{label.title} {verdict} documentation/certificate.txt.",
        generationTool="steadyhand",
    )
    able = "canHandleVariableCommunicationStepSize", "canNotUseMemoryManagementFunctions"
    flags = dict.fromkeys((*able, "canGetAndSetFMUstate"), "true")
    listed = add(add(root, "CoSimulation", modelIdentifier=name, **flags), "SourceFiles")
    for path in files:
        add(listed, "File", name=path)
    if units := {*map(_printable, (interface.time_unit, *(v.unit for v in variables.reals)))} - {
        ""
    }:
        defined = add(root, "UnitDefinitions")
        for unit in sorted(units):
            add(defined, "Unit", name=unit)
    period = interface.period
    add(root, "DefaultExperiment", startTime=0.0, stopTime=1000 * period, stepSize=period)
    every = add(root, "ModelVariables")

    def declare(one: _Variable, reference: int, kind: str, causality: str, start: object) -> None:
        changes = "continuous" if kind == "Real" else "discrete"
        words = {"description": one.description, "causality": causality, "variability": changes}
        scalar = add(every, "ScalarVariable", name=one.name, valueReference=reference, **words)
        add(scalar, kind, unit=one.unit, start=start)

    for reference, one in enumerate(variables.reals):
        role = ("output", "") if one.start is None else ("input", float(one.start))
        declare(one, reference, "Real", *role)
    statuses = " ".join(f"{value}: {meaning}" for value, meaning in interface.statuses.values())
    declare(_Variable("status", statuses), 0, "Integer", "output", "")
    outputs = range(variables.inputs + 1, len(every) + 1)
    for reference, one in enumerate(variables.flags):
        declare(one, reference, "Boolean", "input", "false")
    time = _Variable("time", "In the plant's unit of time", interface.time_unit)
    declare(time, len(variables.reals), "Real", "independent", "")
    structure = add(root, "ModelStructure")
    for part in (add(structure, tag) for tag in ("Outputs", "InitialUnknowns")):
        for index in outputs:
            add(part, "Unknown", index=index)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _printable(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
