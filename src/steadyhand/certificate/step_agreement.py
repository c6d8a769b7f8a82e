"""That a traced step in float32 is the law that the checker verified, to within its errors."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.condition import require
from steadyhand.certificate.step_errors import Errors, Step, cuts_of
from steadyhand.controller import cycle
from steadyhand.controller import law as control
from steadyhand.controller.build import layout_of
from steadyhand.controller.law import Law, State
from steadyhand.controller.residual import Budget

SAMPLES = 64
FLOAT64 = 1e-14  # the law's own rounding, of the numbers that it adds up
_FAILURE = "float32: the traced step does not do what the law does"


def require_agreement(law: Law, step: Step, errors: Errors, sizes: np.ndarray) -> None:
    """From random states, of up to ten times these sizes of w."""
    rng, point, cuts = np.random.default_rng(0), law.frame.command_point, cuts_of(step)
    before, inputs = _drawn(law, step, sizes, rng)
    sensed = (inputs[name] for name in ("measurement", "reference", "disturbance"))
    signals, results = control.sense(np, law, before, *sensed), step.program.run(inputs)
    push = np.zeros(before.command.shape)
    if law.residual is not None:  # with a cap and a budget of 1, the action is the push
        push += results["push"]
        require(abs(push) <= law.residual.cap, "float32: the residual exceeds its cap")
        law = law._replace(residual=law.residual._replace(cap=1 + 0 * point))
        signals = signals._replace(
            budget=Budget(1 + 0 * before.budget.level, signals.budget.history)
        )
    v = point + control.core(law.core, signals.proportional, signals.integral) + push
    own = np.isin(np.arange(len(point)), [*cuts.values()])
    gap = (results["wanted"] - v) * own

    # What follows v must read it as the law does, and nothing else may: so any other v must serve.
    other = (results["wanted"] * rng.uniform(0.5, 1.5, v.shape)).astype(np.float32)
    results = step.program.run(inputs, forced={node: other[:, i] for node, i in cuts.items()})
    v = np.where(own, other, v) - point
    after, command = control.act(np, law, before, signals, v - push, push)
    stored = results["next_state"].astype(float)
    state = stored[:, step.places["linear"]]
    state[:, step.slow] += stored[:, step.places["carry"]]

    seen = abs(np.hstack([signals.stacked, v, np.ones((SAMPLES, 1))]))
    slack = FLOAT64 * (abs(v) + abs(push) + abs(point))
    require(abs(gap) <= seen @ errors.wanted.T, _FAILURE)
    require(abs(results["command"] - command) <= seen @ errors.command.T + slack, _FAILURE)
    slack = slack @ abs(law.linear.antiwindup.T) + FLOAT64 * abs(before.linear)
    require(abs(state - after.linear) <= seen @ errors.state.T + slack, _FAILURE)


def _drawn(
    law: Law, step: Step, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[State, dict[str, np.ndarray]]:
    """Running states that float32 can hold, for the law; and the same as the program's inputs."""
    frame, point, m = law.frame, law.frame.measurement_point, len(law.frame.command_point)
    w = sizes * np.logspace(-3, 1, SAMPLES)[:, None] * rng.uniform(-1, 1, (SAMPLES, len(sizes)))
    s, y, r, d, commands = (w[:, part] for part in layout_of(law))
    last = np.clip(frame.command_point + commands[:, :m], frame.command_min, frame.command_max)
    s, last, earlier = (
        part.astype(np.float32).astype(float) for part in (s, last, commands[:, m:])
    )
    before = State(s, last, earlier, y, r, control.start(np, law, point + y, last, d).budget)
    state = np.zeros((SAMPLES, len(step.program.reads["state"])))
    state[:, step.places["phase"]] = cycle.RUNNING
    for name in step.places.keys() & State._fields:
        state[:, step.places[name]] = getattr(before, name)
    sensed = {"measurement": point + y, "reference": point[frame.tracked] + r, "disturbance": d}
    others = {"applied": last, "applied_given": 0 * last, "action": rng.normal(size=last.shape)}
    return before, {"state": state, **sensed, **others}
