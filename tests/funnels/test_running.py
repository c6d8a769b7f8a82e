"""A chain of funnels in closed loop: under a hostile agent, through a retry, and exported."""

import subprocess

import fmpy
import numpy as np
import pytest
from export.conftest import STRICT, InC, InNumPy, InOnnx
from msgspec.structs import replace

import steadyhand
from steadyhand.certificate.checker import verify
from steadyhand.certificate.scope import Global
from steadyhand.controller.runtime import Controller
from steadyhand.controller.storage import pack


def following(plant, x, u, mass):
    return np.array(plant.model.graph.evaluate(np, [*x, *u, mass])[:2])


def test_the_certificate_covers_the_range_and_the_limit(run):
    summary = steadyhand.check(run).summary()
    assert summary["scope"] == "funnels" and summary["only_converges"]
    assert (
        summary["region"]["state_min"][0] < -0.1 < 0.15 < summary["region"]["state_max"][0] < 0.33
    )
    assert any("never crossed" in sentence for sentence in summary["proved"])


@pytest.mark.parametrize("mass", [0.95, 1.05])
def test_a_hostile_agent_saturates_the_input_and_crosses_no_limit(run, pendulum, mass):
    controller, x, rng, seen = steadyhand.load(run), np.zeros(2), np.random.default_rng(0), []
    for k in range(600):
        push = np.sign(x[1] + 4 * x[0] + 1e-9) if k % 200 < 120 else np.sign(x[1] + 1e-9)
        u = controller.step(x - push * pendulum.noise, rng.uniform(-0.1, 0.15), action=push)
        assert controller.in_region
        x = following(pendulum, x, u + 0.05 * push, mass)
        seen.append([x[0], abs(u[0])])
    assert 0.2 < np.max(seen, axis=0)[0] < 0.33 and np.max(seen, axis=0)[1] > 1.999
    for _ in range(600):
        x = following(pendulum, x, controller.step(x, 0.15) + 0.05, mass)
    assert x == pytest.approx([0.15, 0], abs=1e-8)


def test_the_same_agent_fells_it_without_the_shield(run, pendulum):
    controller, x = steadyhand.load(run), np.zeros(2)
    controller.law = controller.law._replace(chain=None)
    controller.memory = steadyhand.controller.cycle.blank(controller.law)
    for k in range(120):
        u = controller.step(x, 0.15 * (k % 2), action=np.sign(x[1] + 4 * x[0] + 1e-9))
        x = following(pendulum, x, u, 1.0)
    assert abs(x[0]) > 0.33


def test_retries_grow_until_the_loop_rests_on_its_reference(run, design, pendulum):
    chain = design.law.chain
    hasty = chain.settings._replace(patience=np.array(0.0), retry=np.array(1.0))
    law = design.law._replace(chain=chain._replace(settings=hasty))
    verify(pendulum, law, design.proof)
    controller = Controller(replace(steadyhand.load(run).saved, arrays=pack(law)), residual=False)
    x = np.array([-0.1, 0.0])
    controller.reset(0.5)
    for _ in range(1500):
        x = following(pendulum, x, controller.step(x, 0.15) - 0.05, 1.05)
    assert controller.state.governor.retry >= 2 and controller.state.governor.waiting == 0
    assert x == pytest.approx([0.15, 0], abs=1e-7)


def test_a_start_outside_is_flagged_and_then_brought_in(run, pendulum):
    controller, x, inside = steadyhand.load(run), np.array([-0.36, 0.0]), []
    for _ in range(200):
        x = following(pendulum, x, controller.step(x, 0.0), 1.0)
        inside.append(controller.in_region)
    assert not inside[0] and inside == sorted(inside) and abs(x[0]) < 1e-6


def test_c_and_onnx_give_the_same_commands_and_statuses(run, pendulum, tmp_path):
    runners = InNumPy(run), InC(run, tmp_path / "c"), InOnnx(run, tmp_path / "onnx")
    runners += (InNumPy(run, compiled=True),)
    x, statuses = np.array([-0.36, 0.0]), set()
    for k in range(150):
        r = np.array([(-0.1, 0.15, 0.4)[k // 50]])
        (u, status), *others = (runner.step(x, r) for runner in runners)
        assert all(other == (pytest.approx(u, abs=1e-8), status) for other in others)
        x = following(pendulum, x, u, 1.05)
        statuses.add(status)
    assert statuses == {0, 1}


def test_float32_is_not_certified_and_an_fmu_is(run, pendulum, tmp_path):
    with pytest.raises(steadyhand.NotCertified, match=r"funnels(.|\n)*in float64"):
        steadyhand.export(run, tmp_path, precision="float32")
    header, *sources = steadyhand.export(run, tmp_path, precision="float32", force=True)
    assert "NOT CERTIFIED" in header.read_text() and "Proved" not in header.read_text()
    assert "CERTIFIED 0" in header.read_text() and "funnels" in header.read_text()
    build = [*STRICT, "-DCONTROLLER_SELF_TEST_MAIN", *sources, "-lm", "-o", tmp_path / "test"]
    subprocess.run(build, check=True)
    subprocess.run(tmp_path / "test", check=True)
    unit, python = str(steadyhand.export(run, tmp_path, "fmu")[0]), steadyhand.load(run)
    name = fmpy.read_model_description(unit).modelVariables[2].name  # the reference
    result = fmpy.simulate_fmu(unit, stop_time=20 * pendulum.dt, start_values={name: 0.1})
    commands = [python.step([0, 0], [0.1])[0] for _ in range(20)]
    assert result[result.dtype.names[1]][1:] == pytest.approx(commands, abs=1e-8)


def test_funnels_and_their_proof_go_only_together(design, pendulum):
    with pytest.raises(steadyhand.NotCertified, match="controller and the proof differ"):
        verify(pendulum, design.law._replace(chain=None), design.proof)
    with pytest.raises(steadyhand.NotCertified, match="controller and the proof differ"):
        verify(pendulum, design.law, replace(design.proof, scope=Global()))
