"""The learned swing-up, and the wrapper's verdicts in and out of the funnels."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from export.conftest import InC, InNumPy, InOnnx

import steadyhand
from steadyhand.controller.storage import pack, unpack
from steadyhand.learning.loop.recovery import with_recovery
from steadyhand.runs import saved


def measurement(seen):
    return np.array([np.arctan2(seen[1], seen[0]), seen[2]], float)


def turning(design, turn):
    """The same design, for a plant whose angle wraps."""
    plant = design.task.plant.replace(wrap=np.array([turn, 0.0]))
    wrap = steadyhand.controller.law.Wrap(plant.wrap, np.zeros(1), plant.first_angle)
    task = dataclasses.replace(design.task, plant=plant)
    return dataclasses.replace(design, task=task, law=design.law._replace(wrap=wrap))


@pytest.fixture(scope="module")
def swinging(design, tmp_path_factory):
    folder, design = tmp_path_factory.mktemp("recovery"), turning(design, 2 * np.pi)
    saved.save(folder, design, with_recovery(design.task, design.law, seed=0))
    return folder


def test_gymnasium_s_pendulum_swings_up_is_caught_and_stays(swinging):
    env = steadyhand.CertifiedLoop(gymnasium.make("Pendulum-v1"), swinging, measurement, 0.0)
    returns, seen = [], set()
    for seed in range(12):
        claims, total = [env.reset(seed=seed)[1]["guarantee"]], 0.0
        for _ in range(200):
            _, reward, _, _, info = env.step([0.0])
            claims.append(info["guarantee"])
            total += reward
        inside = [claim != "none" for claim in claims]
        assert inside == sorted(inside) and claims[-1] == "contraction"
        returns.append(total)
        seen |= set(claims)
    assert np.mean(returns) > -200 and {"none", "bounded"} <= seen
    assert any("Measured, not proved: 100.0%" in x for x in env.certificate.summary()["not_proved"])


def test_a_step_that_is_not_calm_only_converges(run):
    env = steadyhand.CertifiedLoop(gymnasium.make("Pendulum-v1"), run, measurement, 0.0)
    env.reset(seed=0, options={"x_init": 1e-9, "y_init": 1e-9})
    assert [env.step([1.0])[-1]["guarantee"] for _ in range(6)][3:] == ["contraction"] * 3
    env.unwrapped.state = np.array([0.2, 0.0])
    claims = [env.step([1.0])[-1]["guarantee"] for _ in range(100)]
    assert claims[0] == "convergence" and claims[-1] == "contraction" and "none" not in claims


def test_c_and_onnx_swing_it_up_alike(swinging, tmp_path):
    runners = InNumPy(swinging), InC(swinging, tmp_path / "c"), InOnnx(swinging, tmp_path / "onnx")
    env, statuses = gymnasium.make("Pendulum-v1"), []
    seen, _ = env.reset(seed=3)
    for _ in range(100):
        (u, status), *others = (runner.step(measurement(seen), np.zeros(1)) for runner in runners)
        assert all(other == (pytest.approx(u, abs=1e-7), status) for other in others)
        seen = env.step(u)[0]
        statuses.append(status)
    assert (statuses[0], statuses[-1]) == (1, 0)


def test_a_plant_that_a_turn_changes_gets_none(design):
    for one in (design, turning(design, 5.0)):
        assert with_recovery(one.task, one.law, seed=0).recovery is None


def test_a_recovery_that_does_not_fit_is_refused(swinging):
    arrays = pack(steadyhand.load(swinging).law)
    with pytest.raises(steadyhand.InputError, match="recovery"):
        unpack(arrays | {"recovery.weights0": arrays["recovery.weights0"][1:]})
