"""Each of the checker's conditions, broken alone, is refused by name."""

import numpy as np
import pytest
from msgspec.structs import replace
from small_loops import changed, designed, first_order, in_ellipsoid, random_law, times

import steadyhand
from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Block
from steadyhand.certificate.scope import Global, Regional
from steadyhand.controller import law as control
from steadyhand.design.analysis.blocks import whole_partition
from steadyhand.design.design import design
from steadyhand.plants.models import Parameter
from steadyhand.simulation.task import Task

ONE = np.ones(1)


PLANT, LAW, PROOF, CELL = "0.", "1.", "2.", "2.blocks.0.cells.0."
BREAKAGES = [
    ("limited", LAW + "core.proportional", times(3), "a proportional slope lies outside"),
    ("limited", LAW + "core.integral", times(0.2), "integral slope lies outside"),
    ("limited", PROOF + "box.proportional_high", times(8), "contraction"),
    ("limited", PROOF + "box.integral_low", times(-1), "integral side must be positive"),
    ("limited", PROOF + "box.integral_low", np.ones(2), "shapes: the slope box"),
    ("limited", LAW + "linear.proportional", times(2), "contraction"),
    ("limited", LAW + "linear.dynamics", times(2), "contraction"),
    ("limited", LAW + "linear.antiwindup", times(0), "contraction"),
    ("limited", LAW + "frame.command_max", times(2), "input limits"),
    ("limited", LAW + "frame.command_min", times(2), "input limits"),
    ("limited", LAW + "frame.command_min", times(-0.1), "do not hold the operating point"),
    ("limited", LAW + "frame.command_max", times(np.nan), "input limits"),
    ("limited", LAW + "frame.command_max", np.ones(2), "shapes: the input limits"),
    ("unstable", LAW + "frame.command_max", times(0.05), "can reach its limit"),
    ("limited", LAW + "frame.command_point", ONE, "operating point"),
    ("limited", LAW + "frame.measurement_point", ONE, "operating point"),
    ("ring", LAW + "frame.tracked", np.flip, "tracked measurements"),
    ("limited", LAW + "rate_limit", None, "the controller has none"),
    ("limited", LAW + "rate_limit.knee", times(1.1), "can exceed it"),
    ("limited", LAW + "rate_limit.leak", times(1.5), "can exceed it"),
    ("limited", LAW + "rate_limit.leak", ONE * 1.5, "is not a limit"),
    ("limited", LAW + "rate_limit.knee", times(-1), "is not a limit"),
    ("limited", LAW + "rate_limit.leak", times(0.01), "contraction"),
    ("limited", PLANT + "rate_limit", times(np.inf), "the plant has none"),
    ("limited", LAW + "residual.fade", np.array(1.0), "does not fade"),
    ("limited", LAW + "residual.cap", times(-1), "cap is negative"),
    ("limited", PLANT + "model.error", times(3), "contraction"),
    ("limited", PLANT + "dt", times(3), "contraction"),
    ("limited", PLANT + "load", times(1.5), "contraction|tube"),
    ("limited", PLANT + "noise", times(5), "contraction|tube"),
    ("limited", PLANT + "delay_max", times(2), "contraction|shapes"),
    ("limited", CELL + "metric", lambda m: np.eye(len(m)), "contraction"),
    ("limited", CELL + "metric", times(0), "singular"),
    ("limited", CELL + "metric", times(np.nan), "metric|contraction"),
    ("limited", CELL + "metric", lambda m: m[1:, 1:], "do not fit the loop"),
    ("limited", CELL + "multipliers", times(-1), "must be positive"),
    ("limited", CELL + "decay", 1.0, "rate"),
    ("limited", CELL + "decay", 1 - 1e-9, "tube"),
    ("limited", PROOF + "blocks.0.cells", lambda cells: cells[1:], "has no metric"),
    ("limited", PROOF + "blocks.0.splits", lambda splits: splits[:-1], "do not cover"),
    ("limited", PROOF + "blocks.0.splits", (99,), "malformed"),
    ("limited", PROOF + "blocks.0.splits", (0,) * 5000, "too many cells"),
    ("ring", PLANT + "jitter", np.ones(13), "must be proved in one"),
    ("limited", PLANT + "wrap", ONE, "angles"),
    ("ring", PROOF + "blocks", lambda blocks: (*blocks, Block((), ())), "a block is empty"),
    ("limited", PROOF + "partition.inputs", np.array([1]), "in no block"),
    ("limited", PROOF + "partition.inputs", np.array([0, 0]), "shapes: the partition"),
    ("limited", PROOF + "envelope", ONE, "shapes: the envelope"),
    ("ring", PROOF + "envelope", times(-1), "must not be negative"),
    ("ring", PROOF + "envelope", times(0.5), "exceeds the envelope"),
    (
        "ring",
        PLANT + "model.nominal",
        lambda m: m + np.eye(26, k=3) * (np.arange(26) < 13),
        "contraction|tube",
    ),
    ("ring", LAW + "linear.proportional", lambda k: k + 1e-9, "a gain joins two"),
    ("ring", LAW + "residual.to_integral", lambda g: g + 1e-9, "the residual joins two"),
    ("unstable", PROOF + "scope", Global(), "contraction"),
    ("unstable", PROOF + "scope.reference", times(30), "contraction|tube"),
    ("unstable", PROOF + "scope.reference", times(-1), "references is negative"),
    ("unstable", PROOF + "scope.reference", np.ones(2), "shapes: the region"),
    ("unstable", PROOF + "scope.state", ONE / 10, "the state can leave"),
    ("unstable", PROOF + "scope.input", ONE / 10, "the input can leave"),
    ("unstable", LAW + "residual.cap", times(30), "contraction|tube"),
    (
        "unstable",
        LAW + "linear.proportional",
        lambda p: p + np.array([0, 0, 20, 0]),
        "contraction|tube",
    ),
    ("unstable", LAW + "core.offset", lambda offset: offset + 1, "not zero at rest"),
]


@pytest.mark.parametrize(("name", "path", "change", "words"), BREAKAGES)
def test_a_broken_condition_is_named(name, path, change, words):
    start = designed(name)
    sound = (start.task.plant, random_law(start), start.proof)
    assert verify(*sound).rate < 1
    with pytest.raises(steadyhand.NotCertified, match=words):
        verify(*changed(sound, path, change))


@pytest.mark.parametrize(("face", "way"), [("integral_low", -np.inf), ("integral_high", np.inf)])
def test_a_slope_may_lie_on_a_face_of_the_box_and_not_beyond(face, way):
    start = designed("limited")
    slope = getattr(start.proof.box, face)[None, None]
    sound = changed((start.task.plant, start.law, start.proof), LAW + "core.integral", slope)
    assert verify(*sound).rate < 1
    with pytest.raises(steadyhand.NotCertified, match="slope lies outside"):
        verify(*changed(sound, LAW + "core.integral", np.nextafter(slope, way)))


def test_a_region_must_keep_clear_of_the_limits():
    start = designed("unstable")
    tight = {"u_min": -ONE, "u_max": ONE}
    frame = start.law.frame._replace(command_min=-ONE, command_max=ONE)
    with pytest.raises(steadyhand.NotCertified, match="can reach its limit"):
        verify(start.task.plant.replace(**tight), start.law._replace(frame=frame), start.proof)


def test_a_region_must_keep_clear_of_the_rate_limit():
    plant = first_order(A=1, u_min=-20, u_max=20, rate_limit=400, pi={"kp": 6, "ki": 6})
    found = in_ellipsoid(plant, grow=False)
    law = changed(found.law, "rate_limit.knee", times(0.1))
    with pytest.raises(steadyhand.NotCertified, match="can reach its rate limit"):
        verify(plant, law, found.proof)


def test_a_region_must_hold_a_start():
    plant = first_order(A=1, u_min=-20, u_max=20, pi={"kp": 6, "ki": 6}, noise=0.02)
    start = in_ellipsoid(plant, grow=False)
    # Reset then sets the integrator from the noise, through an absurd inverse.
    law = changed(start.law, "linear.reset", lambda reset: reset + 1e-9)
    law = changed(law, "linear.bias", times(1e14))
    with pytest.raises(steadyhand.NotCertified, match="no start"):
        verify(plant, law, start.proof)


def test_a_nonlinear_model_is_proved_only_inside_its_box():
    plant = steadyhand.nonlinear_plant(
        lambda x, u, p: -x + p["k"] * x**3 + u,
        parameters={"k": (0, 1)},
        x_point=[0],
        u_point=[0],
        state_min=-0.5,
        state_max=0.5,
        dt=0.05,
        reference_min=-0.1,
        reference_max=0.1,
        pi={"kp": 3, "ki": 3},
    )
    found = in_ellipsoid(plant, grow=False)
    sound = (plant, found.law, found.proof)
    claims = verify(*sound)
    for path, change, words in (
        (PROOF + "scope", Global(), "slopes are unbounded"),
        (PROOF + "scope", Regional(ONE, ONE * np.inf, ONE / 10), "outside the model's box"),
        (PLANT + "model.parameters", (Parameter("k", 0, 30),), "contraction"),
        # At the samples the state fits; between them it may not.
        (PROOF + "scope.state", claims.region.state * 1.001, "the state can leave|contraction"),
    ):
        with pytest.raises(steadyhand.NotCertified, match=words):
            verify(*changed(sound, path, change))


def test_a_model_with_unbounded_slopes_has_no_global_proof():
    keys = {"x_point": [0], "u_point": [0], "dt": 0.05, "reference_min": -1, "reference_max": 1}
    keys |= {"pi": {"kp": 3, "ki": 3}, "discrete": True}
    mild = steadyhand.nonlinear_plant(lambda x, u, _: 0.95 * x + 0.05 * u, **keys)
    steep = steadyhand.nonlinear_plant(lambda x, u, _: 0.95 * x + 0.05 * u + 1e-9 * x**3, **keys)
    found = design(Task(mild), grow=False)
    with pytest.raises(steadyhand.NotCertified, match="slopes are unbounded"):
        verify(steep, found.law, found.proof)


def test_an_oversized_block_is_refused_before_any_work():
    start = designed("ring")
    plant = start.task.plant.replace(delay_max=np.full(13, 60))
    proof = replace(start.proof, partition=whole_partition(plant, start.law))
    with pytest.raises(steadyhand.NotCertified, match="too large to check"):
        verify(plant, start.law, changed(proof, "blocks", lambda blocks: blocks[:1]))


def with_command(change):
    def act(*arguments, real=control.act):
        state, command = real(*arguments)
        return state._replace(command=change(command)), change(command)

    return "act", act


def with_state(function, **changes):
    def wrong(*arguments, real=getattr(control, function)):  # noqa: B008
        found = real(*arguments)
        state = found[0] if function == "act" else found
        state = state._replace(**{k: change(getattr(state, k)) for k, change in changes.items()})
        return (state, found[1]) if function == "act" else state

    return function, wrong


@pytest.mark.parametrize(
    ("name", "function", "wrong"),
    [
        *(("ring", *with_command(times(factor))) for factor in (-50, 1.001, 0.999)),
        ("limited", *with_command(times(0.999))),
        ("unstable", *with_command(times(-50))),
        ("limited", *with_state("act", linear=times(1.0001))),
        ("limited", *with_state("act", command=times(0.99))),
        ("limited", *with_state("sense", proportional=times(1.01))),
        ("limited", *with_state("sense", integral=times(0.99))),
        ("limited", "clip", lambda xp, value, low, high: np.clip(value, 2 * low, 2 * high)),
        ("limited", "core", lambda _, z, h: 4 * z + h),
        ("unstable", *with_state("start", linear=lambda s: s + 1e-3)),
    ],
)
def test_a_law_that_differs_from_its_model_is_refused(name, function, wrong, monkeypatch):
    start = designed(name)
    sound = (start.task.plant, random_law(start), start.proof)
    assert verify(*sound).rate < 1
    monkeypatch.setattr(control, function, wrong)
    with pytest.raises(steadyhand.NotCertified, match="law: the code that runs"):
        verify(*sound)
