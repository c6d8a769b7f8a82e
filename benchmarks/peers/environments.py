"""Install a peer on first use, under benchmarks/.peers/, and run a script with it."""

import json
import subprocess
import sys
import time
import venv
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
_SB3 = ["torch==2.13.0", "stable-baselines3==2.9.2"]
REQUIREMENTS = {
    "sb3": _SB3,
    "sbx": [*_SB3, "sbx-rl==0.28.*", "jax==0.10.2"],
    "rejax": ["rejax==0.1.3", "gymnax<1", "jax==0.10.2"],
}


def python(name, requirements=None):
    """The interpreter that has the peer `name`. "steadyhand" is the running one."""
    if name == "steadyhand":
        return Path(sys.executable)
    requirements = requirements or REQUIREMENTS[name]
    folder = BENCHMARKS / ".peers" / name
    interpreter, receipt = folder / "bin" / "python", folder / "installed.txt"
    if not receipt.exists() or receipt.read_text().split() != requirements:
        print(f"installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        command = [interpreter, "-m", "pip", "install", "--quiet", *requirements]
        subprocess.run(command, check=True, stdout=sys.stderr)
        receipt.write_text("\n".join(requirements))
    return interpreter


def run(name, module, *arguments, env=None):
    """The JSON on the module's last line of output, with the whole process's seconds added."""
    command = [python(name), "-m", module, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, env=env)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"{module} {arguments} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1]) | {"process_s": round(seconds, 2)}
