"""Under `uv run`, Ray would send the current folder to the cluster."""

import shlex
import subprocess
import sys

from sweep.test_sweep import cluster  # noqa: F401

DRIVER = """
import sys, ray
from steadyhand.runs.sweep.cluster import connected
with connected(sys.argv[1]):
    print("environment:", dict(ray.get_runtime_context().runtime_env))
"""


def test_joining_a_cluster_uploads_nothing(cluster, tmp_path):  # noqa: F811
    address, env = cluster
    env = {key: value for key, value in env.items() if key != "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}
    # Ray looks for a parent whose command line begins with "uv run". Here that is a shell.
    (tmp_path / "run").write_text(shlex.join([sys.executable, "-c", DRIVER, address]) + "\nexit $?")
    printed = subprocess.check_output(
        ["uv", "run"], executable="/bin/sh", cwd=tmp_path, env=env, text=True
    )
    assert "environment: {}" in printed
