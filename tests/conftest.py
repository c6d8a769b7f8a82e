import gc
import os
import signal
from importlib.metadata import version

import pytest

# Two workers share two cores, and the matrices are small: further threads would only wait.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PJRT_NPROC", "1")
# Much of the tests' time is XLA's compiling, which these halve. Later versions lack the first.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1 "
        "--xla_cpu_parallel_codegen_split_count=1",
    )

# As in the command line: tracing makes many small objects, and few cycles.
gc.set_threshold(100_000)

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The slowest files go first, so that neither worker is left with one at the end.
FIRST = "test_arm_runs.py", "test_sweep.py", "test_training.py", "test_manual.py"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in FIRST)


@pytest.fixture
def no_pictures(monkeypatch):
    """For tests that train but read no report. Its figures are made, but not rendered."""
    monkeypatch.setattr("steadyhand.runs.report.page._embedded", lambda figure: "")
