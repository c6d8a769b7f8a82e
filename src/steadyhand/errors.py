"""The failures a user can act on. The command line prints each as one message."""

import importlib
from types import ModuleType


class SteadyhandError(Exception):
    """Base of every expected failure."""


class InputError(SteadyhandError, ValueError):
    """Bad input: a file, an option or a folder. Exit status 2."""


class NotCertified(SteadyhandError):
    """There is no proof, or the saved one does not hold. Exit status 1."""

    def summary(self) -> dict[str, object]:
        return {"certified": False, "reason": str(self)}


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'this needs {module}: in the steadyhand checkout, run pip install ".[{extra}]"'
        ) from None


class ControllerFault(SteadyhandError, ValueError):
    """A running controller got a bad signal. Its state is as it was before the call."""


class PoorResult(SteadyhandError):
    """Training ended and the run is saved, but its controller fails its own task. Exit status 3."""
