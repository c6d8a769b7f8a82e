"""What version 0.2.0 saved still opens, and gives the commands that it gave then.

Each `calls.json` was recorded with that version: steps of the reference, both limits, a reset at a
command, an override, an outside action and a take-over. Never record them again.
"""

import json
import runpy
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace

import steadyhand

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The scope, the rate, and the mean cost of the first 64 episodes.
RUNS = {
    "format-1": ("global", 0.9970567138688303, 0.08600217),
    "format-1-rate-limited": ("global", 0.9999190407820062, 0.58409554),
    "format-1-regional": ("regional", 0.97407129481225, 0.43111293),
    "format-1-wrapper": ("global", 0.9718874661894745, 0.39354441),
}


def calls_of(name):
    return json.loads((FIXTURES / name / "calls.json").read_text())


def assert_repeats(controller, calls, key="command"):
    for call in calls:
        given = {k: v for k, v in call["with"].items() if key == "command" or k != "action"}
        for _ in range(call.get("times", 1)):
            command = getattr(controller, call["call"])(**given)
        if key in call:
            np.testing.assert_allclose(command, call[key], rtol=0, atol=1e-9)
            assert key != "command" or controller.in_region == call["in_region"]


@pytest.mark.parametrize("name", RUNS)
def test_it_gives_the_same_commands(name):
    assert_repeats(steadyhand.load(FIXTURES / name), calls_of(name))
    assert_repeats(steadyhand.load(FIXTURES / name, residual=False), calls_of(name), "core_alone")


@pytest.mark.parametrize("name", RUNS)
def test_it_checks_and_evaluates(name):
    scope, rate, cost = RUNS[name]
    certificate = steadyhand.check(FIXTURES / name)
    assert certificate.summary()["scope"] == scope
    assert 1 - certificate.rate >= (1 - rate) * (1 - 1e-6)
    assert steadyhand.evaluate(FIXTURES / name, episodes=64)["cost"] == pytest.approx(cost, 1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_its_export_gives_the_same_commands(name, tmp_path):
    assert all(path.stat().st_size for path in steadyhand.export(FIXTURES / name, tmp_path / "c"))
    session = onnxruntime.InferenceSession(steadyhand.export(FIXTURES / name, tmp_path, "onnx")[0])
    shapes = {port.name: port.shape for port in session.get_inputs()}
    feed = {"state": np.zeros(shapes["state"]), "mode": np.array(0)}
    feed["mode_command"] = np.zeros(shapes["mode_command"])
    calls = calls_of(name)
    for call in calls[: [call["call"] for call in calls].index("reset")]:
        feed |= {key: np.array(value) for key, value in call["with"].items()}
        for _ in range(call.get("times", 1)):
            command, _, feed["state"] = session.run(None, feed)
        np.testing.assert_allclose(command, call["command"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["format-1-rate-limited", "format-1-regional"])
def test_a_finished_run_resumes_to_the_same_controller(name, tmp_path):
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    plant = run / "plant.toml"
    if not plant.exists():
        plant = runpy.run_path(str(FIXTURES.parents[1] / "examples" / "pendulum.py"))["plant"]
        # That version's example had a box of states, and no angle that wraps.
        model = replace(plant.model, state_box=np.array([[-0.6, -4], [0.6, 4]]))
        plant = plant.replace(model=model, wrap=None)
    steadyhand.train(plant, run, resume=True, progress=False)
    assert_repeats(steadyhand.load(run), calls_of(name))
    assert steadyhand.evaluate(run, episodes=64)["cost"] == pytest.approx(RUNS[name][2], 1e-4)


def test_training_it_further_is_refused_and_changes_nothing(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1-rate-limited", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    with pytest.raises(steadyhand.InputError, match=r"earlier version.*is intact"):
        steadyhand.train(run / "plant.toml", run, resume=True, steps=10**7, progress=False)
    assert {path: path.read_bytes() for path in run.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("old", "new"),
    [("-0.6", "-0.61"), ("1.1]", "1.2]"), ("dt =", "load = 0.3\ndt ="), ("60", "6")],
)
def test_it_resumes_on_no_other_plant(old, new, tmp_path):
    run = shutil.copytree(FIXTURES / "format-1-rate-limited", tmp_path / "run")
    (run / "plant.toml").write_text((run / "plant.toml").read_text().replace(old, new))
    with pytest.raises(steadyhand.InputError, match="another plant"):
        steadyhand.train(run / "plant.toml", run, resume=True, progress=False)


@pytest.mark.parametrize("algorithm", ["ppo", "td3"])
def test_a_saved_agent_gives_the_same_actions(algorithm):
    folder = FIXTURES / "format-1-agents" / algorithm
    agent = steadyhand.Agent.load(folder, gymnasium.make("Pendulum-v1"))
    for observation, action in json.loads((folder / "actions.json").read_text()):
        assert agent.act(np.array(observation)) == pytest.approx(action, abs=1e-6)  # float32
