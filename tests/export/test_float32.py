"""The float32 export: compiled, it keeps to its certificate, and a false one is refused."""

import dataclasses
import functools
import shutil
import subprocess

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from small_loops import first_order, in_ellipsoid, random_law, ring

import steadyhand
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.checker import verify
from steadyhand.certificate.float32 import verify_float32
from steadyhand.certificate.rounding import confined_with_rounding
from steadyhand.certificate.scope import Confined, Global
from steadyhand.certificate.step_errors import step_errors
from steadyhand.cli.export import command as export_command
from steadyhand.controller import law as control
from steadyhand.design.analysis.rounding import prove_rounding
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.exports import compensated, loop_float32
from steadyhand.exports.footprint import footprint
from steadyhand.exports.loop_float32 import float32_interface
from steadyhand.runs import saved
from steadyhand.runs.budget import SIZES, within_budget
from steadyhand.simulation.task import Task

POINT = {"u_point": 0.3, "y_point": 300.1, "reference_min": 299.1, "reference_max": 301.1}
EXACT = {"A_error": 0, "B_error": 0}
PLANTS = {
    "limited": lambda: first_order(**POINT, u_min=-1.7, u_max=2.1, rate_limit=20, delay=0.05),
    "free": lambda: first_order(**POINT, **EXACT, pi={"kp": 0.5, "ki": 0.3}),
    "integral": lambda: first_order(pi={"kp": 0, "ki": 0.3}, u_min=-2, u_max=2),
    "slow": lambda: first_order(**EXACT, dt=1e-5, pi={"kp": 0.5, "ki": 1}),
    "unstable": lambda: first_order(A=1, u_min=-20, u_max=20, pi={"kp": 6, "ki": 6}),
    "one_sided": lambda: first_order(u_point=0.7, u_min=0.7, u_max=3, reference_min=0),
    "level": lambda: first_order(A=0, A_error=0, u_min=-0.5, u_max=0.8, load=0.1, y_max=3),
    "unmodelled": lambda: first_order(
        u_min=-3, u_max=3, unmodelled_low=0.1, unmodelled_frequency=40, unmodelled_high=2
    ),
    "measured": lambda: first_order(E=1, disturbance=0.5, measured=True),
    "angle": lambda: first_order(wrap=2 * np.pi),
    "blocks": lambda: ring(13),
}


@functools.cache
def designed(name):
    plant = PLANTS[name]()
    found = in_ellipsoid(plant, False) if name == "unstable" else design(Task(plant), grow=False)
    return with_learned_part(found, residual=True)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    @functools.cache
    def run(name, instructions=1200):
        start, folder = designed(name), tmp_path_factory.mktemp(name)
        start = within_budget(start, None if name == "blocks" else instructions)
        saved.save(folder, start, random_law(start, size=0.3))
        return folder

    return run


def proved(run, residual=False, search=prove_rounding):
    interface = float32_interface(steadyhand.load(run, residual=residual), False, search)
    return interface.prove_rounding(steadyhand.check(run))


def traced(run, monkeypatch):
    """The rounded law and its traced step."""
    monkeypatch.setattr(loop_float32, "verify_float32", lambda _, law, step, __: (law, step))
    return proved(run)


class InC:
    def __init__(self, run, out, runners, **options):
        header, *_ = steadyhand.export(run, out, precision="float32", **options)
        self.library = runners.compile(out)
        size = int(header.read_text().split("float values[")[1].split("]")[0])
        self.state = np.zeros(size, np.float32)

    def step(self, y, r):
        y, r, command = np.float32(y), np.float32(r), np.zeros(len(r), np.float32)
        signals = self.state.ctypes, y.ctypes, r.ctypes, None, command.ctypes
        self.status = self.library.controller_step(*signals)
        return command.astype(float)


def closed_loop(plant, step, steps, pole=-1.0, size=1.0):
    """Outputs and commands of x' = pole x + u, under steps of the reference and a load."""
    rng, x, line = np.random.default_rng(0), np.zeros(1), [0.0] * int(plant.delay_max[0])
    decay, rows = np.exp(pole * plant.dt), []
    for k in range(steps):
        if k % 300 == 0:
            r, load = plant.y_point + size * rng.uniform(-1, 1), rng.uniform(-1, 1) * plant.load
        command = step(plant.y_point + x, r)
        line.append(command - plant.u_point)
        x = decay * x + (decay - 1) / pole * (line.pop(0) + load)
        rows.append([*x, *command])
    return np.array(rows).T


@pytest.mark.parametrize(
    "name", ["limited", "free", "integral", "unstable", "level", "unmodelled", "angle"]
)
def test_the_compiled_loop_stays_within_its_bound_of_the_exact_one(name, runs, runners, tmp_path):
    certificate, compiled = proved(runs(name)), InC(runs(name), tmp_path, runners, residual=False)
    exact, plant = steadyhand.load(runs(name)), certificate.cases[0].plant
    exact.law, pole = certificate.law, {"unstable": 1, "level": 1e-7}.get(name, -1)
    (y, u), (wanted, _) = (closed_loop(plant, one.step, 900, pole) for one in (compiled, exact))
    assert 0 < abs(y - wanted).max() <= certificate.rounding.gap[0] < 0.02
    assert certificate.rounding.unsaturated_gap[0] < 1e-3
    given = steadyhand.check(runs(name)).cases[0].plant
    assert ((given.u_min <= u) & (u <= given.u_max)).all()
    assert name != "limited" or u.max() > given.u_max - 1e-6 or u.min() < given.u_min + 1e-6


@pytest.mark.parametrize("kind", ["wanted", "command", "state"])
def test_errors_of_the_worst_sign_come_near_the_bound(kind, runs, monkeypatch):
    """Each kind alone, put into the real law, and at the size that the proof allows it."""
    run, size = runs("free"), 1e-4
    law, step = traced(run, monkeypatch)
    errors = step_errors(law, step, False)
    errors = type(errors)(*(0 * part for part in errors))
    getattr(errors, kind)[:, -1] = size
    for name, value in (("step_errors", errors), ("require_agreement", None)):
        target = f"steadyhand.certificate.rounding.{name}"
        monkeypatch.setattr(target, lambda *_, value=value, **__: value)
    certificate = verify_float32(steadyhand.check(run), law, step, prove_rounding)
    plant, (_, gap, narrow) = certificate.cases[0].plant, certificate.rounding

    def response(signs):
        state, signs = control.start(np, law, plant.y_point, plant.u_point), iter(signs)

        def wrong(y, r):
            nonlocal state
            error = dict.fromkeys(errors._fields, 0.0) | {kind: size * next(signs)}
            seen = control.sense(np, law, state, y, r)
            v = control.core(law.core, seen.proportional, seen.integral) + error["wanted"]
            state, command = control.act(np, law, state, seen, v, None)
            state = state._replace(linear=state.linear + error["state"])
            return command + error["command"]

        return closed_loop(plant.replace(load=0 * plant.load), wrong, 600, size=0)[0]

    worst = response(np.sign(response(np.eye(600)[0]))[::-1])[-1]
    assert 0.98 * narrow[0] < worst <= narrow[0] <= gap[0] < 2 * worst


def test_an_error_that_grows_with_the_signals_counts_against_the_margin(runs, monkeypatch):
    law, step = traced(runs("free"), monkeypatch)
    errors = step_errors(law, step, False)
    errors.state[0, 0] = 0.1  # the integrator could then grow by a tenth in each period
    monkeypatch.setattr("steadyhand.certificate.rounding.step_errors", lambda *_, **__: errors)
    with pytest.raises(steadyhand.NotCertified, match="no metric"):
        verify_float32(steadyhand.check(runs("free")), law, step, prove_rounding)


def test_a_slow_integrator_does_not_stall(runs, runners, tmp_path, monkeypatch):
    """Each increment is a sixtieth of the last bit of the command."""

    def moved(out):
        controller, point = InC(runs("slow"), out, runners, residual=False), np.float32([0.9])
        controller.library.controller_reset_at(controller.state.ctypes, point.ctypes)
        commands = [controller.step([0.0], [1e-4])[0] for _ in range(3001)]
        return commands[-1] - commands[0], proved(runs("slow")).rounding.unsaturated_gap[0]

    change, bound = moved(tmp_path / "compensated")
    assert change == pytest.approx(3000 * 1e-5 * 1e-4, abs=1.2e-7) and bound < 1e-5
    monkeypatch.setattr(compensated, "SLOW", 0.0)
    change, bound = moved(tmp_path / "plain")
    assert change == 0 and bound > 3e-3  # the error below which a plain sum stalls


def test_the_residual_follows_python_and_ends_when_it_is_said_to(runs, runners, tmp_path):
    run = runs("limited")
    certificate, compiled = proved(run, residual=True), InC(run, tmp_path, runners)
    plant, core = certificate.cases[0].plant, steadyhand.load(run, residual=False)
    mine, python, bare = (
        closed_loop(plant, c.step, 900) for c in (compiled, steadyhand.load(run), core)
    )
    assert abs(mine - python).max() < 1e-3 < 0.05 < abs(mine - bare).max()
    level = (tmp_path / "controller.h").read_text().split("budget.level")[1].split("[")[1]
    compiled.step(plant.y_point, plant.y_point + 1e3)
    for steps in range(certificate.residual_life + 1):  # noqa: B007
        if not compiled.state[int(level.split(":")[0])]:
            break
        compiled.step(plant.y_point, plant.y_point + 1e3)
    assert 0.99 * certificate.residual_life - 1 <= steps <= certificate.residual_life
    assert not compiled.state[int(level.split(":")[0])]
    before = compiled.state.copy()
    for bad in (np.nan, np.inf, 3e19):
        compiled.step([bad], plant.y_point)
        assert compiled.status == 2 and (compiled.state == before).all()


def test_a_residual_that_is_not_yet_trained_is_covered(tmp_path):
    saved.save(tmp_path, designed("free"), designed("free").law)
    assert proved(tmp_path, residual=True).rounding.gap[0] < 1e-3


def test_a_measured_disturbance_is_covered_and_passed(runs, runners, tmp_path):
    compiled, python = InC(runs("measured"), tmp_path, runners), steadyhand.load(runs("measured"))
    y, r, d, command = np.float32([[0.1], [0.2], [0.3], [0.0]])
    for _ in range(5):
        signals = compiled.state.ctypes, y.ctypes, r.ctypes, None, d.ctypes, command.ctypes
        assert compiled.library.controller_step(*signals) == 0
        assert command == pytest.approx(python.step(y, r, disturbance=d), abs=1e-4)
        d += 0.1


@pytest.mark.parametrize(
    "name, words",
    [
        ("level", "and no noise, and through any limit"),
        ("measured", "measured disturbances ±0.5"),
        ("one_sided", "passes its limit by a rounding"),
    ],
)
def test_a_premise_is_stated_where_it_is_needed(name, words, runs):
    needs, other = (repr(proved(runs(one))) for one in (name, "integral"))
    assert words in needs and words not in other


def test_blocks_share_an_envelope_that_is_checked(runs):
    assert proved(runs("blocks")).rounding.gap.max() < 1e-3

    def short(*arguments):
        return (found := prove_rounding(*arguments))._replace(share=found.share / 100)

    with pytest.raises(steadyhand.NotCertified, match="envelope"):
        proved(runs("blocks"), search=short)


def test_a_proof_with_nothing_to_spare_is_found_again_for_the_rounded_gains(runs):
    certificate = steadyhand.check(runs("unstable"))
    (plant, proof, claims), replace = certificate.cases[0], msgspec.structs.replace
    cell = replace(proof.blocks[0].cells[0], decay=0.99 * proof.blocks[0].cells[0].decay)
    broken = replace(proof, blocks=(replace(proof.blocks[0], cells=(cell,)),))
    with pytest.raises(steadyhand.NotCertified, match="contraction"):
        verify(plant, certificate.law, broken)
    given = dataclasses.replace(certificate, cases=(ProvedCase(plant, broken, claims),))
    interface = float32_interface(steadyhand.load(runs("unstable")), False, prove_rounding)
    found = interface.prove_rounding(given)
    assert verify(found.cases[0].plant, found.law, found.cases[0].proof).rate == found.rate


def test_the_search_is_not_trusted(runs):
    def narrower(*arguments):
        found = prove_rounding(*arguments)
        cells = [msgspec.structs.replace(one, metric=1.5 * one.metric) for one in found.cells]
        return found._replace(cells=cells)

    with pytest.raises(steadyhand.NotCertified, match="contraction"):
        proved(runs("free"), search=narrower)


def test_a_step_that_is_not_the_laws_is_refused(runs, monkeypatch):
    law, step = traced(runs("free"), monkeypatch)
    other = law._replace(linear=law.linear._replace(dynamics=law.linear.dynamics * (1 - 1e-3)))
    with pytest.raises(steadyhand.NotCertified, match="does not do what the law does"):
        verify_float32(steadyhand.check(runs("free")), other, step, prove_rounding)


def test_a_region_must_have_room_for_the_rounding(runs, monkeypatch):
    law, step = traced(runs("unstable"), monkeypatch)
    errors = step_errors(law, step, True)
    errors.wanted[0, -1] = 5.0
    monkeypatch.setattr("steadyhand.certificate.rounding.step_errors", lambda *_, **__: errors)
    with pytest.raises(steadyhand.NotCertified, match="with the rounding, the"):
        verify_float32(steadyhand.check(runs("unstable")), law, step, prove_rounding)


def test_a_region_through_the_limits_is_bounded_again_with_the_rounding(runs, monkeypatch):
    (plant, proof, _), (law, step) = (
        proved(runs("level")).cases[0],
        traced(runs("level"), monkeypatch),
    )
    assert isinstance(proof.scope, Confined)
    scope = msgspec.structs.replace(proof.scope, start=0 * proof.scope.start)
    errors = step_errors(law, step, True)
    monkeypatch.setattr("steadyhand.certificate.rounding.step_errors", lambda *_, **__: errors)

    def lowest(error):
        errors.state[0, -1] = error
        return -confined_with_rounding(plant, law, proof, scope, step)[0].measurement[0, 0]

    # A steady error on the integrator is an offset of that over its gain.
    assert lowest(0) - lowest(0.0025) >= 0.0025 / abs(law.linear.dynamics[0, 1])
    with pytest.raises(steadyhand.NotCertified, match=r"reach|sector"):
        lowest(1.0)


def test_a_kind_that_is_not_covered_is_refused_and_never_labelled_certified(
    runs, tmp_path, monkeypatch
):
    class Other(Global):
        pass

    certificate = steadyhand.check(runs("free"))
    case = certificate.cases[0]
    case = case._replace(proof=msgspec.structs.replace(case.proof, scope=Other()))
    other = dataclasses.replace(certificate, cases=(case,))
    monkeypatch.setattr(steadyhand.api, "check", lambda _: other)
    with pytest.raises(steadyhand.NotCertified, match=r"does not cover(.|\n)*--force"):
        steadyhand.export(runs("free"), tmp_path, precision="float32")
    assert not [*tmp_path.iterdir()]
    header = steadyhand.export(runs("free"), tmp_path, precision="float32", force=True)[
        0
    ].read_text()
    assert "NOT CERTIFIED" in header and "CERTIFIED 0" in header and "Proved" not in header


def test_the_command_says_what_is_proved_and_what_it_takes(runs, tmp_path):
    arguments = [str(runs("limited")), "--precision", "float32", "--out", str(tmp_path)]
    printed = CliRunner().invoke(export_command, arguments).output
    for words in ("controller_self_test.c", "Rounding moves", "Flash:", "RAM:", "operations"):
        assert words in printed
    texts = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "CERTIFIED 1" in texts and "the error ends within" in texts
    for words in ("double", "float64", "there is no error"):
        assert words not in texts


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_self_test_passes_and_sees_a_wrong_build(precision, runs, runners, tmp_path):
    options = {"precision": precision, "self_test": True, "residual": precision == "float32"}
    _, source, test = steadyhand.export(runs("limited"), tmp_path, **options)

    def result(*flags):
        build = [*runners.strict, "-O1", *flags, "-DCONTROLLER_SELF_TEST_MAIN", source, test, "-lm"]
        subprocess.run([*build, "-o", tmp_path / "test"], check=True)
        return subprocess.run(tmp_path / "test").returncode

    assert result() == 0
    assert result("-funsafe-math-optimizations", "-U__ASSOCIATIVE_MATH__") > 0
    source.write_text(source.read_text().replace(" * 0.25", " * 0.251"))  # the integral gain
    assert result() > 0


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="it needs gcc-arm-none-eabi")
@pytest.mark.parametrize("budget, flags", [(300, ["-ffp-contract=fast"]), (1200, [])])
def test_a_cortex_m4_runs_the_loop_within_its_budget(budget, flags, runs, tmp_path):
    from cortex_m4 import CortexM4

    run, counts = runs("limited", budget), []
    target = CortexM4(steadyhand.export(run, tmp_path, precision="float32")[1:], flags)
    assert target.call("controller_self_test") == 0

    def step(y, r):
        command, _ = target.controller("step", y, r, None, outputs=1)
        counts.append((target.instructions, target.stack_bytes))
        return command

    plant, python = steadyhand.check(run).cases[0].plant, steadyhand.load(run)
    assert abs(closed_loop(plant, step, 400) - closed_loop(plant, python.step, 400)).max() < 1e-3
    said, (instructions, stack) = (
        footprint(float32_interface(python, False, None)),
        np.max(counts, 0),
    )
    assert budget / 3 < instructions <= said.instructions <= budget and stack <= said.stack_bytes
    assert target.sizes["controller_step"] < said.flash_bytes < 3 * target.sizes["controller_step"]


def test_a_larger_budget_buys_a_larger_learned_part_and_too_small_a_one_is_refused():
    start = designed("free")
    laws = [random_law(within_budget(start, budget)) for budget in (200, 600, 1500, 10**6)]
    assert laws[0].residual is None
    counts = [sum(weight.size for weight in law.residual.weights) for law in laws[1:]]
    assert counts[0] < counts[1] < counts[2] and len(laws[1].residual.keep) < len(SIZES[-1].rates)
    assert [w.shape for w in laws[-1].residual.weights] == [
        w.shape for w in random_law(start).residual.weights
    ]
    with pytest.raises(steadyhand.InputError, match="core alone may take"):
        within_budget(start, 50)
