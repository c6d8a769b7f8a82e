"""What `export` writes and refuses, on a small certified controller with hostile names."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import steadyhand
from steadyhand import documents
from steadyhand.certificate.storage import publish
from steadyhand.controller.storage import SavedController, read_controller
from steadyhand.design.design import design
from steadyhand.runs import saved
from steadyhand.simulation.task import Task

NAMES = ['*/ int x; /* "\\', "débit ??/\n#error 1%s\\"]
UNITS = ["°C??)", "\t\\\n*\\\n/"]
PROGRAM = r"""
#include <stdio.h>
#include "valve.h"
#include "valve.h"
int main(void) {
    valve_state state;
    double y[VALVE_MEASUREMENT_SIZE] = {0.0, 0.0}, r[VALVE_REFERENCE_SIZE] = {0.5, 0.25};
    double u[VALVE_COMMAND_SIZE];
    int i, status;
    valve_reset(&state);
    valve_step(&state, y, r, NULL, u);
    u[0] = 0.1;
    status = valve_step(&state, y, r, u, u);
    for (i = 0; i < 2; ++i)
        printf("%s|%s|%s|", valve_reference_names[i], valve_command_names[i],
               valve_measurement_units[i]);
    printf("%s|%s|%d|", VALVE_TIME_UNIT, VALVE_CERTIFICATE_SHA256, VALVE_CERTIFIED);
    printf("%g|%d|%.17g", VALVE_PERIOD, status == VALVE_OK, u[0]);
    return 0;
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    plant = steadyhand.linear_plant(
        **{"name": "*/ ??/", "dt": 0.05, "time_unit": '*/"', "A": -np.eye(2), "B": np.eye(2)},
        **{"input_names": NAMES, "measurement_names": NAMES, "measurement_units": UNITS},
        **{"u_min": -2, "u_max": 2, "reference_min": -1, "reference_max": 1},
        pi={"kp": np.eye(2), "ki": np.eye(2)},
    )
    found, folder = design(Task(plant, 50), grow=False), tmp_path_factory.mktemp("run")
    saved.save(folder, found, found.law)
    return folder


def command_line(*arguments):
    command = [sys.executable, "-m", "steadyhand", "export", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_program_uses_the_header_and_names_stay_text(language, run, runners, tmp_path):
    header, source = steadyhand.export(run, tmp_path, name="valve")
    (tmp_path / "main.c").write_text(PROGRAM)
    compiler = runners.strict if language == "c" else ["c++", "-Wall", "-Werror", "-x", "c++"]
    subprocess.run([*runners.strict, "-c", source], cwd=tmp_path, check=True)
    link = [*compiler, "main.c", "-x", "none", "valve.o", "-lm", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    *texts, command = subprocess.check_output(tmp_path / "main").decode().split("|")
    checksum, controller = steadyhand.check(run).checksum, steadyhand.load(run)
    names = [text for name, unit in zip(NAMES, UNITS, strict=True) for text in (name, name, unit)]
    assert texts == [*names, '*/"', checksum, "1", "0.05", "1"]
    applied = [0.1, controller.step([0, 0], [0.5, 0.25])[1]]
    assert float(command) == pytest.approx(controller.step([0, 0], [0.5, 0.25], applied)[0], 1e-14)
    assert "Contraction" in header.read_text() and "Not proved" in header.read_text()


def test_the_c_needs_only_libm_and_has_no_state_of_its_own(run, runners, tmp_path):
    _, source = steadyhand.export(run, tmp_path)
    build = [*runners.strict, "-fno-stack-protector", "-fno-pic", "-c", source]
    subprocess.run(build, cwd=tmp_path, check=True)
    listing = subprocess.check_output(["nm", "controller.o"], cwd=tmp_path, text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"tanh", "sqrt", "fabs"}
    assert not [name for kind, name in symbols if kind in "BbDdC"]
    fast = subprocess.run([*build, "-ffast-math"], cwd=tmp_path, capture_output=True, text=True)
    assert fast.returncode and "removes the test for a NaN" in fast.stderr


def test_the_onnx_carries_names_period_and_certificate(run, tmp_path):
    model = onnx.load(steadyhand.export(run, tmp_path, "onnx")[0])
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert properties["certificate_sha256"] == steadyhand.check(run).checksum
    assert (properties["certified"], properties["period"]) == ("true", "0.05")
    measured = json.loads(properties["signals"])["measurement"]
    assert [(s["name"], s["unit"]) for s in measured] == list(zip(NAMES, UNITS, strict=True))
    assert "Contraction" in model.doc_string


def test_an_uncertified_run_is_refused_unless_forced(run, tmp_path):
    publish(tmp_path, read_controller(run), [], ["It was never proved."])
    refused = command_line(tmp_path, "--out", tmp_path / "out")
    assert refused.returncode == 1 and "never proved" in refused.stderr
    assert "--force" in refused.stderr and not (tmp_path / "out").exists()
    assert command_line(tmp_path, "--out", tmp_path / "out", "--force").returncode == 0
    header = (tmp_path / "out/controller.h").read_text()
    assert "NOT CERTIFIED" in header and "CONTROLLER_CERTIFIED 0" in header


def test_a_weight_outside_the_proof_is_refused(run, tmp_path):
    for file in run.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    controller = documents.read(run, "controller", SavedController)
    controller.arrays["core.proportional"] = 100 * controller.arrays["core.proportional"]
    documents.write(tmp_path, "controller", controller)
    with pytest.raises(steadyhand.NotCertified, match="slope"):
        steadyhand.export(tmp_path, tmp_path / "out")
    edited = tmp_path / "controller.json"
    edited.write_text(edited.read_text().replace('"dt": 0.05', '"dt": 0.5'))
    with pytest.raises(steadyhand.InputError, match="changed after"):
        steadyhand.export(tmp_path, tmp_path / "out", force=True)
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten_or_left_half_done(run, tmp_path):
    (tmp_path / "controller.c").write_text("mine")
    with pytest.raises(steadyhand.InputError, match=r"controller\.c exists"):
        steadyhand.export(run, tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("controller.c", "mine")
    ]


def test_an_export_that_was_killed_is_completed_and_a_finished_one_is_not_repeated(run, tmp_path):
    whole = {path: path.read_bytes() for path in steadyhand.export(run, tmp_path)}
    with pytest.raises(steadyhand.InputError, match="exists"):
        steadyhand.export(run, tmp_path)
    (tmp_path / "controller.c").rename(tmp_path / "controller.c.partial")
    steadyhand.export(run, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == whole


@pytest.mark.parametrize(
    "options, message",
    [({"format": "rust"}, "c, onnx"), ({"name": "../x"}, "letter"), ({"name": "a\n"}, "letter")],
)
def test_bad_options(options, message, run, tmp_path):
    with pytest.raises(steadyhand.InputError, match=message):
        steadyhand.export(run, tmp_path, **options)


def test_a_missing_extra_says_how_to_install_it(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(steadyhand.InputError, match=r"pip install .*\[onnx\]"):
        steadyhand.export(run, tmp_path, "onnx")
