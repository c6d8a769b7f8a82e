"""Time limits on the long jobs, each a whole process; and a step of C beside an MPC's solver."""

import functools
import runpy
import sys
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from timing import COMMAND, SCRATCH, process, within

BENCHMARKS = Path(__file__).parent
EXAMPLES = BENCHMARKS.parent / "examples"
LINEAR = [path.stem for path in sorted(EXAMPLES.glob("*.toml"))]


def plant_named(name):
    """A range plant, or "grid-N" for N generators of the power grid."""
    if name.startswith("grid-"):
        return runpy.run_path(str(EXAMPLES / "power_grid.py"))["grid"](int(name[5:]))
    from range_plants import PLANTS

    return PLANTS[name]()


@functools.cache
def trained(name):
    """A default run with nothing compiled beforehand, and its time."""
    run = Path(SCRATCH.name, name)
    if name in LINEAR or name.startswith("peg-"):
        task = EXAMPLES / f"{name}.toml" if name in LINEAR else name
        return run, process(*COMMAND, "train", task, "--out", run, cache=f"cache-{name}")
    return run, process(sys.executable, __file__, name, run, cache=f"cache-{name}")


def train(name, limit):
    return within(limit, trained(name)[1])


def identify(rows):
    """Two lags and a dead time, under steps."""
    rng, log = np.random.default_rng(0), Path(SCRATCH.name, f"log-{rows}.csv")
    u = np.repeat(rng.uniform(-1, 1, rows // 500), 500)
    y = lfilter([0] * 8 + [0.004], np.convolve([1, -0.98], [1, -0.9]), u)
    table = np.column_stack([0.1 * np.arange(rows), u, y + rng.normal(0, 0.01, rows)])
    np.savetxt(log, table, "%.4f", ",", header="time,u,y", comments="")
    columns = "--time", "time", "--input", "u", "--output", "y"
    return process(*COMMAND, "identify", log, *columns, "--out", log.with_suffix(".toml"))


def beside_osqp(name):
    from value import against_mpc

    from steadyhand.runs.evaluation import contenders

    task, laws = contenders(run := trained(name)[0])
    found = against_mpc(run, task, laws["pi"])
    return quicker(found["our_us"], found["solver_us"], 20)


def beside_ipopt(name):
    """It needs the dependency group `benchmarks`."""
    import jax
    from range_value import of_mpc, step_in_c

    from steadyhand.runs.evaluation import contenders

    task, laws = contenders(run := trained(name)[0])
    with jax.enable_x64():
        theirs = of_mpc(task, laws["pi"])["solver_us"]
    return quicker(step_in_c(run), theirs, 100)


def quicker(ours, theirs, target):
    return {"ratio": theirs / ours, "target": target, "our_us": ours, "solver_us": theirs}


TRAINING_SECONDS = {
    **dict.fromkeys(["peg-touch", *LINEAR], 30),
    **dict.fromkeys(["stirred_tank", "levitation", "cart_pole"], 120),
    **dict.fromkeys(["quadrotor", "arm"], 300),  # they have two references
    "grid-1000": 600,
    "peg-insert": 900,
}
ROWS = {
    **{f"train-{k}": functools.partial(train, k, limit) for k, limit in TRAINING_SECONDS.items()},
    "check-funnels": lambda: within(10, process(*COMMAND, "check", trained("stirred_tank")[0])),
    "identify-100000-rows": lambda: within(20, identify(100_000)),
    **{f"step-vs-osqp-{name}": functools.partial(beside_osqp, name) for name in LINEAR},
    "step-vs-ipopt-stirred_tank": lambda: beside_ipopt("stirred_tank"),
    "step-vs-ipopt-cart_pole": lambda: beside_ipopt("cart_pole"),
}

if __name__ == "__main__":  # one job, for `trained`
    import steadyhand

    steadyhand.train(plant_named(sys.argv[1]), sys.argv[2], progress=False)
