"""JAX, NumPy, ONNX Runtime and compiled C each close their own loop, and must agree."""

import numpy as np
import pytest

import steadyhand
from steadyhand import documents
from steadyhand.controller.build import rate_limit, standard_features
from steadyhand.controller.law import Core, Frame, Law, Linear
from steadyhand.controller.residual import Residual, TimedResidual
from steadyhand.controller.storage import Monitor, SavedController, pack
from steadyhand.signals import Signal

SHAPES = {
    "everything": {"m": 3, "q": 3, "f": 2, "limit": 1.0, "slow": True, "groups": 1},
    "bare": {"m": 1, "q": 0, "f": 0, "limit": np.inf, "slow": False, "groups": 0},
    "few integrators": {"m": 2, "q": 1, "f": 0, "limit": [0.6, np.inf], "slow": False, "groups": 2},
    "100 channels": {"m": 100, "q": 100, "f": 10, "limit": 1.0, "slow": True, "groups": 100},
}
SHAPES["format 1"] = SHAPES["everything"] | {"timed": True}


def with_a_budget_of_movement(timed, rng, p):
    (groups, inputs), m = timed.gather.shape, len(timed.cap)
    group = np.append(np.resize(np.arange(groups), m + p), np.tile(np.arange(m) % groups, 2))
    budget = np.array(0.9), np.array(1e-4), np.array(1.5), 2.0 * np.eye(groups)[group[:m]]
    seen = np.array([0, 0.6, 0.9]), rng.uniform(2, 4, len(group)), group, np.ones(m)
    gather = rng.integers(0, 2 * groups + 3 * len(group) + 6 * m, (groups, inputs))
    direct = rng.normal(0, 0.05, (inputs, m // groups))
    return Residual(*timed[:2], *budget, *seen, gather, *timed[5:], direct, np.array(1.5))


def save_random_law(folder, m, q, f, limit, slow, groups, timed=False):
    """No array is neutral, so leaving any out changes the command. One measurement is untracked."""
    rng, p = np.random.default_rng(m), m + 1

    def near(rows, columns, gain, offset=0):
        links = rng.random((rows, columns)) < 3 / m
        return gain * (np.eye(rows, columns, offset) + 0.05 * links * rng.normal(size=links.shape))

    point, limit = rng.normal(size=m), np.broadcast_to(limit, m)
    scales = rng.uniform(0.5, 2, p), rng.uniform(0.5, 2, m)
    frame = Frame(
        np.arange(1, p),
        rng.normal(size=p),
        point,
        *scales,
        point - limit,
        point + limit,
        np.zeros(0),
    )
    integral = near(m, q, 1.5)
    past = m * (3 if f else 1)  # a predictor reads older commands
    s, lag, y, r, u = np.split(np.eye(q + f + p + m + past), np.cumsum([q, f, p, m]))
    filtered, below = near(f, p, 1, 1) @ y, ((0, f), (0, 0))
    z = near(m, m, 1.1) @ r - near(m, p, 1.0, 1) @ y + near(m, f, 0.2) @ (lag - filtered)
    linear = Linear(
        np.vstack(
            [near(q, m, 0.05) @ (r - y[1:]), rng.uniform(0.2, 0.6, (f, 1)) * (filtered - lag)]
        ),
        z - near(m, past, 0.1, past - m) @ u,
        integral @ s,
        np.pad(near(q, m, 0.2), below),
        np.vstack([0 * s, filtered, near(m, m, 0.3) @ r])[:, q + f :],
        np.pad(np.linalg.pinv(integral), below),
    )
    core = Core(*rng.uniform(0.7, 1.3, (2, 3, 3, m)), rng.normal(0, 0.05, (3, 3, m)))
    residual = None
    if groups:
        sizes = 7, 32, 32, m // groups
        residual = TimedResidual(
            *(rng.uniform(0.3, 0.6, m), near(q + f, m, 0.02), np.array(0.95), np.array(40.0)),
            rng.integers(0, 1 + 3 * m + 2 * p, (groups, sizes[0])),
            rng.permutation(m),
            tuple(rng.normal(0, sizes[i] ** -0.5, sizes[i : i + 2]) for i in range(3)),
            tuple(rng.normal(0, 0.3, (groups, size)) for size in sizes[1:]),
        )
    if groups and not timed:
        residual = with_a_budget_of_movement(residual, rng, p)
    limiter = rate_limit(np.full(m, 0.2), 2 * limit) if slow else None
    law = Law(frame, linear, core, limiter, residual, standard_features(frame, linear))
    y, free = frame.measurement_point, np.full(m, np.inf)
    monitor = Monitor(y - np.append(np.inf, 0.8 + 0 * point), y + np.inf, -free, y[1:] + 1.4)
    names = [tuple(Signal(f"signal {i}") for i in range(size)) for size in (m, p)]
    saved = SavedController("random", 0.01, "s", *names, pack(law), monitor if groups else None)
    documents.write(folder, "controller", saved)
    return law


def closed_loop(controller, law, steps):
    frame, rng = law.frame, np.random.default_rng(0)
    m, spoilers = len(frame.command_point), (np.nan, np.inf, -np.inf, 1e200)
    x, applied, commands, statuses = np.zeros(m), None, [], []
    for k in range(steps):
        if k % 100 == 0:
            r = frame.measurement_point[1:] + rng.uniform(-1.5, 1.5, m) * rng.choice([0.3, 1])
        event = k % 1000
        if event == 999:
            controller.reset()
        if event in (330, 660):
            begin = controller.reset_at if event == 330 else controller.take_over
            begin(frame.command_point + rng.uniform(-1.2, 1.2, m))
        y = frame.measurement_point + np.append(x.mean(), x) + rng.normal(0, 0.01, m + 1)
        signals = [y, r.copy(), applied]
        # The last of these falls between a take-over and its first step.
        if spoilt := {50: 1, 51: 2, 420: 3, 660: k // 1000 % 2}.get(event):
            signals[spoilt - 1][-1] = spoilers[(k // 1000 + spoilt) % 4]
        command, status = controller.step(*signals)
        overridden = 400 <= event < 450
        applied = (command + frame.command_point) / 2 if overridden else None
        x = 0.9 * x + 0.1 * (command - frame.command_point) / (1 + overridden)
        commands.append(command)
        statuses.append(status)
    return np.array(commands), np.array(statuses)


@pytest.mark.parametrize("shape", SHAPES)
def test_all_four_agree_through_saturation_resets_and_faults(shape, runners, tmp_path):
    law = save_random_law(tmp_path, **SHAPES[shape])
    steps = 10_000 if shape == "everything" else 2_000
    expected, statuses = closed_loop(runners.numpy(tmp_path), law, steps)
    frame = law.frame
    assert (statuses == 2).sum() == 3.5 * steps / 1000
    if shape != "bare":
        assert {0, 1} <= set(statuses)
        assert (abs(expected - frame.command_max) < 1e-9).sum() > 20
    full_scale = np.ptp(expected, axis=0)
    for export in (runners.c, runners.onnx):
        commands, reported = closed_loop(export(tmp_path, tmp_path, force=True), law, steps)
        assert (reported == statuses).all()
        assert (abs(commands - expected) < 1e-12 * full_scale).all()
    commands, _ = closed_loop(runners.jax(tmp_path), law, steps)
    assert (abs(commands - expected) < 1e-5 * full_scale).all()


def test_the_core_alone(runners, tmp_path):
    law = save_random_law(tmp_path, **SHAPES["everything"])
    whole, core = (
        closed_loop(runners.numpy(tmp_path, residual=residual), law, 300)[0]
        for residual in (True, False)
    )
    exported = runners.c(tmp_path, tmp_path, "-O0", force=True, residual=False)
    assert abs(closed_loop(exported, law, 300)[0] - core).max() < 1e-12 < abs(whole - core).max()


@pytest.mark.parametrize("form", ["c", "onnx"])
def test_a_fault_holds_the_command_and_changes_nothing(form, runners, tmp_path):
    frame = save_random_law(tmp_path, **SHAPES["everything"]).frame
    controller = getattr(runners, form)(tmp_path, tmp_path, force=True)
    y, r, bad = frame.measurement_point, frame.measurement_point[1:] + 0.5, np.full(3, np.nan)
    command, status = controller.step(y, bad)
    assert status == 2 and (command == frame.command_point).all() and not controller.state.any()
    last, _ = controller.step(y, r)
    before = controller.state.copy()
    for signals in ((y * np.inf, r), (y, r + 1e300), (y, r, bad)):
        command, status = controller.step(*signals)
        assert status == 2 and (command == last).all() and (controller.state == before).all()
    for begin in (controller.reset_at, controller.take_over):
        assert (begin(bad) or controller.step(y, r)[1]) == 2
        assert (controller.state == before).all()
    if form == "onnx":
        controller.pending = 7, last
        assert controller.step(y, r)[1] == 2 and (controller.state == before).all()


@pytest.mark.parametrize("shape", ["everything", "few integrators"])
def test_taking_over_causes_no_bump(shape, runners, tmp_path):
    frame = save_random_law(tmp_path, **SHAPES[shape]).frame
    controller = runners.c(tmp_path, tmp_path, "-O0", force=True)
    held, y = frame.command_point + 0.4, frame.measurement_point + 0.3
    assert controller.take_over(held) == 0
    assert (controller.step(y, y[1:] + 0.01)[0] == held).all()
    if shape == "everything":
        assert abs(controller.step(y, y[1:] + 0.01)[0] - held).max() < 0.002


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda x: x * np.nan, "NaN or an infinity"),
        (lambda x: x + np.inf, "NaN or an infinity"),
        (lambda x: x + 1e308, "beyond"),
        (lambda x: x[1:], "shape"),
        (lambda x: [x], "shape"),
        (lambda x: ["high"] * len(x), "numbers"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_in_python_a_fault_raises_and_changes_nothing(spoil, message, tmp_path):
    frame = save_random_law(tmp_path, **SHAPES["everything"]).frame
    controller, y, u = steadyhand.load(tmp_path), frame.measurement_point, frame.command_point
    controller.step(y, y[1:] + 0.5)[:] = np.nan  # the caller owns the command
    before = controller.memory
    for call, signals in (
        (controller.step, (spoil(y), y[1:])),
        (controller.step, (y, spoil(y[1:]))),
        (controller.step, (y, y[1:], spoil(u))),
        (controller.step, (y, y[1:], None, spoil(u))),
        (controller.observe, (spoil(y), y[1:])),
        (controller.reset, (spoil(u),)),
        (controller.take_over, (spoil(u),)),
    ):
        with pytest.raises(steadyhand.ControllerFault, match=message):
            call(*signals)
        assert controller.memory is before
    assert np.isfinite(controller.step(y, y[1:])).all()


def test_an_outside_agent_sees_and_acts_as_in_python(runners, tmp_path):
    frame, rng = save_random_law(tmp_path, **SHAPES["everything"]).frame, np.random.default_rng(0)
    python, options = steadyhand.load(tmp_path), {"force": True, "outside_agent": True}
    c, onnx = (
        runners.c(tmp_path, tmp_path, "-O0", **options),
        runners.onnx(tmp_path, tmp_path, **options),
    )
    r, seen, command = frame.measurement_point[1:] + 0.3, np.zeros(2 + 3 * 13 + 18), np.zeros(3)
    feed = {"state": onnx.state, "reference": r, "mode": np.array(0), "mode_command": np.zeros(3)}
    for k in range(20):
        y, action = frame.measurement_point + rng.normal(0, 0.02, 4), rng.normal(0, 2, 3)
        sensed, expected = (c.state.ctypes, y.ctypes, r.ctypes, None), python.observe(y, r)
        assert c.library.controller_observe(*sensed, seen.ctypes) == 0
        if k == 10:
            action[1] = np.nan
        else:
            last = python.step(y, r, action=action.clip(-1, 1))
        status = c.library.controller_step(*sensed, action.ctypes, command.ctypes)
        *results, feed["state"] = onnx.session.run(
            None, feed | {"measurement": y, "action": action}
        )
        for got in ((command, seen, status), results):
            assert abs(got[0] - last).max() < 1e-12 and abs(got[1] - expected).max() < 1e-12
            assert got[2] == 2 * (k == 10)
