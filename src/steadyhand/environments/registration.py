"""Our environments' ids. Importing Gymnasium is slow and sets an environment variable, so if it
is not loaded yet they are registered at the moment when somebody else imports it.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ARM = "steadyhand.arm.tasks.environment:ArmEnv"
ENVIRONMENTS = {
    "steadyhand/PegTouch-v0": ("steadyhand.experiments.peg_touch.environment:PegTouchEnv", {}),
    "steadyhand/PegMaze-v0": (_ARM, {"scene": "peg-maze"}),
    "steadyhand/PegPush-v0": (_ARM, {"scene": "peg-push"}),
}


def register_with_gymnasium() -> None:
    if (gymnasium := sys.modules.get("gymnasium")) is None:
        sys.meta_path.insert(0, _AfterImport())
    else:
        _register(gymnasium)


def _register(gymnasium: ModuleType) -> None:
    for name, (entry_point, arguments) in ENVIRONMENTS.items():
        if name not in gymnasium.registry:
            gymnasium.register(name, entry_point, kwargs=arguments)


class _AfterImport:
    """A finder that finds nothing itself, and removes itself once Gymnasium is loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and (loader := spec.loader) is not None:

            def load_and_register(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                sys.meta_path.remove(self)
                _register(module)

            loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec
