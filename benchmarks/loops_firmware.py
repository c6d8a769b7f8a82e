"""A buck converter's controller in float32 on an emulated Cortex-M4F, in closed loop.

    python benchmarks/run.py --only firmware

The counts are of instructions, not cycles. They cover every kind of step: plain, at a limit, with
an override, after a fault, and the first after a reset or a take-over.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import expm

import steadyhand
from steadyhand.design.analysis.rounding import prove_rounding
from steadyhand.exports.footprint import footprint
from steadyhand.exports.loop_float32 import float32_interface

INDUCTANCE, CAPACITANCE, PERIOD = 50e-6, 500e-6, 1e-5  # Erickson's: 28 V to 15 V, at 100 kHz
SEEDS, STEPS, BUDGET = range(3), 6000, 1500
WORK = tempfile.TemporaryDirectory()


def buck():
    return steadyhand.linear_plant(
        name="buck",
        dt=PERIOD,
        A=[[0, -1 / INDUCTANCE], [1 / CAPACITANCE, f"-1 / (R * {CAPACITANCE})"]],
        B=[[f"Vg / {INDUCTANCE}"], [0]],
        C=[[0, 1]],
        parameters={"R": [2, 6], "Vg": [25, 31]},
        delay=PERIOD,
        **{"u_point": 0.536, "u_min": 0, "u_max": 0.95, "load": 0.03, "noise": 0.005},
        **{"y_point": 15, "reference_min": 14.5, "reference_max": 15.5},
    )


@functools.cache
def trained(instructions, seed):
    out = Path(WORK.name, f"{instructions}-{seed}")
    return steadyhand.train(buck(), out, seed=seed, instructions=instructions, progress=False)


def voltages(step):
    """From 0 V, which saturates the duty cycle; then steps of set-point and load, with noise."""
    rates = [[0, -1 / INDUCTANCE, 28 / INDUCTANCE], [1 / CAPACITANCE, -1 / (3 * CAPACITANCE), 0]]
    hold, rng = expm(np.vstack([rates, np.zeros(3)]) * PERIOD)[:2], np.random.default_rng(0)
    x, duty, found = np.zeros(2), 0.536, []
    for k in range(STEPS):
        if k % 500 == 0:
            reference, load = rng.uniform(14.5, 15.5), rng.uniform(-0.03, 0.03)
        command = step([x[1] + rng.uniform(-0.005, 0.005)], [reference])
        x, duty = hold @ [*x, duty + load], command[0]
        found.append(x[1])
    return np.array(found)


def emulated(run, residual, flags=()):
    from cortex_m4 import CortexM4

    out, counts = tempfile.mkdtemp(dir=WORK.name), []
    sources = steadyhand.export(run, out, precision="float32", residual=residual)[1:]
    target, python = CortexM4(sources, flags), steadyhand.load(run, residual=residual)
    interface = float32_interface(python, False, prove_rounding)
    certificate, said = interface.prove_rounding(steadyhand.check(run)), footprint(interface)
    python.law = certificate.law

    def step(measurement, reference, applied=None, disturbance=None):
        command, _ = target.controller("step", measurement, reference, applied, outputs=1)
        counts.append((target.instructions, target.stack_bytes))
        return command

    gap, plain = abs(voltages(step) - voltages(python.step)), np.median(counts, axis=0)[0]
    for name, signals in interface.examples():
        step(**signals) if name == "step" else target.controller(name, signals["command"])
    functions = ("reset", "reset_at", "take_over", "step")
    measured = *np.max(counts, axis=0), sum(target.sizes[f"controller_{f}"] for f in functions)
    return {
        "plain_step": int(plain),
        **dict(zip(("longest_step", "stack", "flash"), map(int, measured), strict=True)),
        "printed": said._asdict(),
        "self_test": target.call("controller_self_test"),
        "volts_from_float64": {"in_all": gap.max(), "after_the_start": gap[2000:].max()},
        "volts_proved": [float(bound[0]) for bound in certificate.rounding[1:]],
    }


def core():
    plain, fused = (emulated(trained(BUDGET, 0), False, f) for f in ([], ["-ffp-contract=fast"]))
    return {"ratio": 300 / plain["longest_step"], "target": 1.0, **plain, "fused": fused}


def within_budget():
    """The share of the saving in cost that is kept, on the same 2,000 episodes."""

    def saving(run):
        found = steadyhand.evaluate(run, episodes=2000)
        return 1 - found["cost"] / found["pi"]["cost"]

    savings = [[saving(trained(budget, seed)) for seed in SEEDS] for budget in (BUDGET, None)]
    small, whole = (emulated(trained(budget, 0), True) for budget in (BUDGET, None))
    kept = np.mean(savings[0]) / np.mean(savings[1]) * (small["longest_step"] <= BUDGET)
    return {"ratio": kept, "target": 0.75, "savings": savings, "budget": small, "no_budget": whole}


ROWS = {"firmware-buck-core": core, "firmware-buck-budget": within_budget}
