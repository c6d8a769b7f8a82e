"""Reinforcement learning of controllers that are proved stable.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that loading a
controller needs neither JAX nor MuJoCo.
"""

import importlib
import re
from pathlib import Path

from steadyhand.catalogue import register_environments

_STUB = Path(__file__).with_suffix(".pyi").read_text()
_HOMES = {name: home for home, name in re.findall(r"^from (\S+) import\W+(\w+)", _STUB, re.M)}

register_environments()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'steadyhand' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
