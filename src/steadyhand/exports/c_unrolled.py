"""A function as C with one statement for each operation: no loop, and real branches."""

from __future__ import annotations

from steadyhand.exports.c_text import Precision, Tables, initialiser
from steadyhand.exports.program import Function
from steadyhand.exports.schedule import Branch, flattened, schedule
from steadyhand.plants.scalars import TESTS

_BOUNDS = """\
/* Read as volatile, or GCC copies all that follows a clip for each of its ends. */
static const {type} bounds[] = {table};
const volatile {type} *const bound = bounds;"""


class Unrolled:
    def __init__(self, function: Function, tables: Tables, precision: Precision) -> None:
        self._program, self._tables, self._precision = function.program, tables, precision
        self._optional = {port.name for port in function.inputs if port.optional}
        plan = schedule(self._program, [port.name for port in function.outputs])
        read = {self._program.nodes[index].port[0] for index in flattened(plan.block)}
        given = ["state", *(port.name for port in function.inputs)]
        self.lines = [f"(void){name};" for name in given if name not in read]
        self._bounds: dict[float, int] = {}
        block = self._block(plan.block)
        if self._bounds:
            table = initialiser(map(precision.number, self._bounds))
            self.lines += _BOUNDS.format(type=precision.type, table=table).split("\n")
        self.lines += block
        for condition, stores in plan.stores.items():
            lines = [
                f"{_entry(name, place)} = {self._value(node)};" for name, place, node in stores
            ]
            if condition is not None:
                lines = [f"if ({self._truth(condition)}) {{", *_indented(lines), "}"]
            self.lines += lines
        self.lines.append(f"return (int){self._value(plan.status)};")

    def _block(self, block: list[int | Branch]) -> list[str]:
        lines = []
        for item in block:
            if isinstance(item, Branch):
                lines += self._branch(item)
            elif clip := self._clip(item):
                lines += clip
            else:
                kind = "int" if self._is_test(item) else self._precision.type
                lines.append(f"const {kind} t{item} = {self._expression(item)};")
        return lines

    def _clip(self, index: int) -> list[str]:
        kind, arguments, *_ = self._program.nodes[index]
        end = self._program.nodes[arguments[1]] if kind in ("maximum", "minimum") else None
        if end is None or end.kind != "constant":
            return []
        place, own = self._bounds.setdefault(end.value, len(self._bounds)), self._precision
        clipped = own.form(kind, self._value(arguments[0]), f"b{index}")
        return [f"const {own.type} b{index} = bound[{place}], t{index} = {clipped};"]

    def _branch(self, branch: Branch) -> list[str]:
        def side(number: int) -> list[str]:
            results = (
                f"t{node} = {self._value(self._program.nodes[node].arguments[1 + number])};"
                for node in branch.chosen
            )
            return _indented([*self._block(branch.sides[number]), *results])

        declared = [f"{self._precision.type} t{node};" for node in branch.chosen]
        test = f"if ({self._truth(branch.condition)}) {{"
        return [*declared, test, *side(0), "} else {", *side(1), "}"]

    def _expression(self, index: int) -> str:
        kind, arguments, _, (name, place) = self._program.nodes[index]
        if kind == "look_up":
            return (
                f"{self._tables.name(self._program.rows[place])}[(long){self._value(arguments[0])}]"
            )
        if kind != "input":
            return self._precision.form(kind, *map(self._value, arguments))
        if self._is_test(index):
            return f"{name.removesuffix('_given')} != 0"
        entry = _entry(name, place)
        return (
            f"{name} ? {entry} : {self._precision.number(0)}" if name in self._optional else entry
        )

    def _is_test(self, index: int) -> bool:
        node = self._program.nodes[index]
        return node.kind in TESTS or node.port[0].endswith("_given")

    def _value(self, index: int) -> str:
        if (node := self._program.nodes[index]).kind == "constant":
            return self._precision.number(node.value)
        return f"({self._precision.type})" * self._is_test(index) + f"t{index}"

    def _truth(self, index: int) -> str:
        return f"t{index}" if self._is_test(index) else f"t{index} != {self._precision.number(0)}"


def _entry(name: str, place: int) -> str:
    return f"{'state->values' if name == 'state' else name}[{place}]"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
