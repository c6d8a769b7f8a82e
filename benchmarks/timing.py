"""Timing a call or a whole process, and a row for a time limit."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "steadyhand"]
SCRATCH = tempfile.TemporaryDirectory()


class Taken(NamedTuple):
    """In seconds. A limit is on the wall time, which needs an idle machine."""

    wall: float
    cpu: float


def cpu_seconds():
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(used.ru_utime + used.ru_stime for used in map(resource.getrusage, whose))


def timed(function, *arguments, **options):
    wall, cpu = time.perf_counter(), cpu_seconds()
    function(*arguments, **options)
    return Taken(time.perf_counter() - wall, cpu_seconds() - cpu)


def process(*arguments, cache="cache"):
    """Processes with the same `cache` share what JAX has compiled."""
    env = os.environ | {"XDG_CACHE_HOME": f"{SCRATCH.name}/{cache}"}
    return timed(subprocess.run, arguments, check=True, capture_output=True, env=env)


def within(limit, taken):
    """The ratio is the limit over the time taken, so 1 meets it."""
    figures = {"seconds": round(taken.wall, 2), "cpu_seconds": round(taken.cpu, 2)}
    return {"ratio": limit / taken.wall, "target": 1, "limit_seconds": limit, **figures}
