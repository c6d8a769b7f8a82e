"""Numbers and text in C source. Whatever a name holds, it stays text, and the file stays ASCII."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable

WIDTH = 100


def number(value: float) -> str:
    text = "INFINITY" if math.isinf(value) else repr(abs(value))  # repr gives back every bit
    return f"(-{text})" if value < 0 else text


def string(text: str) -> str:
    """A literal of the UTF-8 bytes. `?` is escaped too, since two of them begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def initialiser(items: Iterable[str]) -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > WIDTH - 6:
            lines.append("")
        lines[-1] += f" {item},"
    return "{\n" + "".join(f"   {line}\n" for line in lines) + "}"


def comment(paragraphs: Iterable[str]) -> str:
    """A block comment, with the paragraphs wrapped under their own indentation."""
    lines = []
    for paragraph in paragraphs:
        text = re.sub(
            r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?",
            lambda found: f"<U+{ord(found[0]):04X}>",
            paragraph.replace("±", "+-"),
        )
        hanging = " " * (len(text) - len(text.lstrip(" -")))
        lines += textwrap.wrap(text, WIDTH - 6, subsequent_indent=hanging[:8]) or [""]
    if len(lines) == 1:
        return f"/* {lines[0]} */"
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])
