"""Exported C, built into a shared library by the compiler `cc`, or by `$CC` if that is set."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from steadyhand.errors import InputError


def build_library(sources: Mapping[str, bytes], arguments: Sequence[str], purpose: str) -> bytes:
    """`arguments` are the files to compile and any further flags. `purpose` is for the error."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        for path, data in sources.items():
            Path(folder, path).write_bytes(data)
        flags = ["-std=c99", "-O2", "-shared", "-fPIC"]
        command = [*compiler, *flags, *arguments, "-lm", "-o", "unit.library"]
        try:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise InputError(
                f"{purpose} needs a C compiler such as GCC or Clang, and {compiler[0]} failed: "
                f"install one, or name it in CC. {getattr(error, 'stderr', error)}"
            ) from None
        return Path(folder, "unit.library").read_bytes()
