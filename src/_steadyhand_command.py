"""The `steadyhand` command. It stands outside the package so that it runs before that is imported.

The package imports Gymnasium, to register its environments, and no command looks one up by name.
"""

import sys


def main() -> None:
    sys.modules["gymnasium"] = None  # type: ignore[assignment]  # as if it were not installed
    import steadyhand.cli.main

    del sys.modules["gymnasium"]
    steadyhand.cli.main.main()
