"""Measured disturbances, angles that wrap and long predictors, in Python, C and ONNX."""

import json

import msgspec
import numpy as np
import onnx
import pytest
from small_loops import first_order

import steadyhand
from steadyhand import documents
from steadyhand.controller.storage import Monitor, pack, read_controller
from steadyhand.design.design import design
from steadyhand.runs import saved
from steadyhand.simulation.task import Task

TURN, FORMS = 2 * np.pi, ["numpy", "c", "onnx"]
EXACT = {"A_error": None, "B_error": None}


def saved_run(factory, plant):
    found, folder = design(Task(plant, 50), grow=False), factory.mktemp("run")
    saved.save(folder, found, found.law)
    return folder


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    """x' = -x + u + draught + 2 inlet, where only the inlet is measured."""
    keys = {"E": [[1, 2]], "disturbance": [0.05, 0.5], "measured": [False, True]}
    keys |= {"disturbance_names": ["draught", "inlet */"], "disturbance_units": ["W", "°C"]}
    plant = first_order(**keys, u_min=-3, u_max=3, pi=None, structure="pi")
    return saved_run(tmp_path_factory, plant)


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    keys = {"A": 0, "wrap": TURN, "reference_min": -np.pi, "reference_max": np.pi}
    return saved_run(tmp_path_factory, first_order(**EXACT | keys))


def opened(runners, form, run, out, **options):
    return runners.numpy(run) if form == "numpy" else getattr(runners, form)(run, out, **options)


def heated(controller, told=True, events=False):
    x, rows = np.zeros(1), []
    for k in range(400):
        d = np.array([0.5 * np.sign(np.sin(k / 20)) + 0.1])
        if events and k in (100, 200):
            (controller.reset_at if k == 100 else controller.take_over)(np.array([0.7]))
        r = np.array([4.0 * (events and k > 300)])
        u, status = controller.step(x, r, disturbance=d if told else None)
        x = np.exp(-0.05) * x - np.expm1(-0.05) * (u + 2 * d)
        rows.append([*x, *u, status])
    return np.array(rows).T


@pytest.mark.parametrize("form", FORMS)
def test_a_measured_disturbance_is_cancelled_alike_in_every_form(form, heater, runners, tmp_path):
    controller, expected = opened(runners, form, heater, tmp_path), runners.numpy(heater)
    commands = heated(controller, events=True)[1]
    assert abs(commands - heated(expected, events=True)[1]).max() < 1e-12
    assert commands[200] == 0.7 and abs(commands[201] - 0.7) < 0.2 and commands.max() == 3
    errors = []
    for told in (True, False):
        controller.reset()
        errors.append(abs(heated(controller, told)[0, 50:]).sum())
    assert errors[0] < errors[1] / 5


@pytest.mark.parametrize("form", FORMS)
def test_a_disturbance_is_zero_if_left_out_and_a_fault_if_bad(form, heater, runners, tmp_path):
    controller, y = opened(runners, form, heater, tmp_path), np.array([0.01])
    commands = []
    for d in (None, np.zeros(1)):
        controller.reset()
        commands.append([controller.step(y, 0 * y, disturbance=d)[0].item() for _ in range(2)])
    assert commands[0] == commands[1]
    controller.reset()
    controller.step(y, 0 * y)
    for bad in (np.nan, np.inf, 1e200):
        assert controller.step(y, 0 * y, disturbance=np.array([bad])) == (commands[0][0], 2)
    assert controller.step(y, 0 * y) == (commands[0][1], 0)


def test_python_names_a_bad_disturbance(heater, joint):
    with pytest.raises(steadyhand.ControllerFault, match="disturbance holds a NaN"):
        steadyhand.load(heater).step(0, 0, disturbance=np.nan)
    for run, wrong in ((heater, [0, 0]), (joint, [0])):
        with pytest.raises(steadyhand.ControllerFault, match="disturbance has shape"):
            steadyhand.load(run).step(0, 0, disturbance=wrong)


def test_only_a_controller_with_measured_disturbances_has_them(heater, joint, runners, tmp_path):
    header, source = steadyhand.export(heater, tmp_path / "heater")
    assert "#define CONTROLLER_DISTURBANCE_SIZE 1" in header.read_text()
    assert '"inlet */"' in source.read_text() and "draught" not in source.read_text()
    model = onnx.load(steadyhand.export(heater, tmp_path, "onnx")[0])
    signals = json.loads({entry.key: entry.value for entry in model.metadata_props}["signals"])
    assert signals["disturbance"] == [{"name": "inlet */", "unit": "°C"}]
    assert "double disturbance" not in steadyhand.export(joint, tmp_path / "joint")[0].read_text()
    graph = onnx.load(steadyhand.export(joint, tmp_path / "joint", "onnx")[0]).graph
    assert "disturbance" not in [port.name for port in graph.input]


def test_check_refuses_a_disturbance_under_another_name(heater, tmp_path):
    for file in heater.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    edited = tmp_path / "controller.json"
    edited.write_text(edited.read_text().replace("°C", "°F"))
    with pytest.raises(steadyhand.NotCertified, match="names or units"):
        steadyhand.check(tmp_path)


def turned(controller, references):
    """The true angle and the status, behind an encoder that reads from -pi to pi."""
    x, rows = np.array([2.5]), []
    for r in np.repeat(references, 150):
        u, status = controller.step((x + np.pi) % TURN - np.pi, np.array([r]))
        x = x + 0.05 * u
        rows.append([*x, status])
    return np.array(rows).T


@pytest.mark.parametrize("form", FORMS)
def test_an_angle_goes_the_short_way_and_its_region_counts_turns(form, joint, runners, tmp_path):
    ends = np.array([[-4.0], [4.0], [-np.inf], [np.inf]])
    watched = msgspec.structs.replace(read_controller(joint), monitor=Monitor(*ends))
    documents.write(tmp_path, "controller", watched)
    references = [3.0, -3.0, -1.0, 1.0]
    angle, status = turned(opened(runners, form, tmp_path, tmp_path, force=True), references)
    assert angle[149::150] == pytest.approx([3, TURN - 3, TURN - 1, TURN + 1], abs=1e-3)
    assert (status[1:] == (angle[:-1] > 4)).all()
    assert abs(angle - turned(runners.numpy(tmp_path), references)[0]).max() < 1e-12


def test_a_long_predictor_agrees_and_its_c_stays_small(heater, runners, tmp_path):
    controller, periods = read_controller(heater), 500
    law, taps = controller.law, -np.linspace(2, 1, periods - 1) / periods
    longer = {
        name: np.pad(getattr(law.linear, name), ((0, 0), (0, periods - 1)))
        for name in ("dynamics", "proportional", "integral", "reset")
    }
    longer["proportional"][0, 1 - periods :] = taps
    arrays = pack(law._replace(linear=law.linear._replace(**longer)))
    documents.write(tmp_path, "controller", msgspec.structs.replace(controller, arrays=arrays))
    expected = heated(runners.numpy(tmp_path), events=True)[1]
    for export in (runners.c, runners.onnx):
        commands = heated(export(tmp_path, tmp_path, force=True), events=True)[1]
        assert abs(commands - expected).max() < 1e-11
    stack = int((tmp_path / "controller.h").read_text().split("STACK_BYTES ")[1].split()[0])
    assert stack < 8 * 8 * periods and (tmp_path / "controller.c").stat().st_size < 120 * periods
