"""The FMU, as FMPy validates and runs it."""

import contextlib
import subprocess
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from small_loops import first_order, random_law

import steadyhand
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.runs import saved
from steadyhand.runs.budget import within_budget
from steadyhand.simulation.task import Task

DT = 0.05


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    names = {"name": '<&"\x01', "input_names": ["débit <1>"], "input_units": ["m³\x0b/h"]}
    plant = first_order(**names, u_min=-2, u_max=2, y_point=0.2, measurement_names=["level"])
    start = within_budget(with_learned_part(design(Task(plant), grow=False), residual=True), 700)
    saved.save(folder := tmp_path_factory.mktemp("run"), start, random_law(start, size=0.3))
    return folder


@pytest.fixture(scope="module")
def unit(run, tmp_path_factory):
    return steadyhand.export(run, tmp_path_factory.mktemp("unit"), "fmu")[0]


@contextlib.contextmanager
def instance(path, folder, start=0.0):
    description = fmpy.read_model_description(path)
    fmu = fmpy.instantiate_fmu(fmpy.extract(path, folder / "unzipped"), description)
    fmu.setupExperiment(startTime=start)
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()
    yield fmu, {one.name: [one.valueReference] for one in description.modelVariables}
    fmu.terminate()
    fmu.freeInstance()


def test_it_is_valid_and_its_functions_are_the_standards(unit, runners, tmp_path):
    assert validate_fmu(str(unit)) == []
    with zipfile.ZipFile(unit) as archive:
        archive.extractall(tmp_path)
    assert "Contraction" in (tmp_path / "documentation/certificate.txt").read_text()
    header = Path(fmpy.__file__).parent / "c-code/fmi2Functions.h"
    build = [*runners.strict, "-fsyntax-only", tmp_path / "sources/fmu-wrapper.c"]
    subprocess.run([*build, "-include", header], check=True)
    subprocess.run([*build, "-DFMI2_FUNCTION_PREFIX=controller_"], check=True)


@pytest.mark.parametrize("precision, parts, error", [("float64", 1, 1e-12), ("float32", 3, 1e-4)])
def test_it_agrees_with_python_in_closed_loop(precision, parts, error, run, tmp_path):
    path, python = (
        steadyhand.export(run, tmp_path, "fmu", precision=precision)[0],
        steadyhand.load(run),
    )
    x, time, worst = np.zeros(2), 7.0, 0.0
    with instance(path, tmp_path, time) as (fmu, at):
        for k in range(400):
            r, applied = [np.sin(k // 50) * 2], [0.5] if 120 <= k < 130 else None
            fmu.setReal(at["measurement_level"] + at["reference_level"], [x[0], *r])
            fmu.setReal(at["applied_d_bit__1_"] + at["take_over_command_d_bit__1_"], [0.5, -0.4])
            fmu.setBoolean(at["applied_given"] + at["take_over"], [bool(applied), k == 220])
            early = fmu.getReal(at["command_d_bit__1_"])  # a master may ask before the step
            for _ in range(parts):
                fmu.doStep(time, DT / parts)
                time += DT / parts
            assert fmu.getReal(at["command_d_bit__1_"]) == early
            assert fmu.getInteger(at["status"]) == [0]
            if k == 220:
                python.take_over([-0.4])
            commands = np.append(early, python.step([x[1]], r, applied))
            x, worst = x + DT * (commands - x), max(worst, np.ptp(commands))
    assert worst < error


def test_a_state_can_be_restored_and_bad_calls_are_refused(unit, tmp_path):
    with instance(unit, tmp_path) as (fmu, at):
        assert fmu.getReal(at["measurement_level"] + at["command_d_bit__1_"]) == [0.2, 0.0]
        fmu.setReal(at["reference_level"], [0.3])
        state, commands = fmu.getFMUstate(), []
        for _ in range(2):
            fmu.setFMUstate(state)
            fmu.doStep(0, DT)
            fmu.doStep(DT, DT)
            commands += fmu.getReal(at["command_d_bit__1_"])
        fmu.freeFMUstate(state)
        assert commands[0] == commands[1] != 0
        fmu.setReal(at["measurement_level"], [np.nan])
        assert fmu.fmi2DoStep(fmu.component, 2 * DT, 2 * DT, 1) == 1  # a warning: two samples
        assert fmu.getInteger(at["status"]) == [2]
        assert fmu.getReal(at["command_d_bit__1_"]) == commands[:1]
        for call in (lambda: fmu.doStep(0, DT), lambda: fmu.setReal(at["command_d_bit__1_"], [1])):
            with pytest.raises(FMICallException):
                call()


def test_fmpy_simulates_it_with_its_defaults(unit):
    result = fmpy.simulate_fmu(str(unit), start_values={"reference_level": 1.0})
    assert result["time"][-1] == pytest.approx(1000 * DT) and result["command_d_bit__1_"][-1] == 2


def test_without_a_compiler_it_says_so_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(steadyhand.InputError, match="needs a C compiler"):
        steadyhand.export(run, tmp_path, "fmu")
    assert not [*tmp_path.iterdir()]
