"""JAX's persistent cache, so that a second run of the same shape compiles nothing."""

import os
from pathlib import Path

import jax


def remember_compilations() -> None:
    """Unless the program has chosen a cache of its own."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "steadyhand" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
