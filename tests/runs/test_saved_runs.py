"""A run saved by a released version opens whole, and a damaged one never passes for sound."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from faults import SAVED, mutate_plant_files, mutate_saved_runs, mutate_tables

import steadyhand


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "run")


def test_format_1_loads_checks_and_gives_the_commands_it_was_saved_with():
    assert steadyhand.check(SAVED).summary()["scope"] == "global"
    controller = steadyhand.load(SAVED)
    for measurement, reference, command in json.loads((SAVED / "steps.json").read_text()):
        assert controller.step(measurement, reference) == pytest.approx(command, abs=1e-12)
    result = steadyhand.evaluate(SAVED, episodes=100)
    assert result["cost"] < result["pi"]["cost"]


def test_format_1_resumes(run):
    steadyhand.train(SAVED / "template.toml", run, resume=True, progress=False)
    assert steadyhand.load(run).step([0, 0], [0.3, -0.1]) == pytest.approx(
        steadyhand.load(SAVED).step([0, 0], [0.3, -0.1])
    )


def test_loading_and_checking_import_no_learning_library():
    program = (
        f"import sys, steadyhand; steadyhand.load({str(SAVED)!r}).step([0, 0], [1, 1]);"
        "assert 'scipy' not in sys.modules;"
        f"steadyhand.check({str(SAVED)!r});"
        "assert not {'jax', 'mujoco', 'cvxpy', 'scipy.optimize'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_certifying_a_linear_plant_imports_no_learning_library():
    program = (
        "import sys, steadyhand as s;"
        "s.certify(s.linear_plant(A=-1, B=1, dt=0.1, reference_min=-1, reference_max=1));"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def edit_json(path, keys, change):
    document = part = json.loads(path.read_text())
    *parents, last = keys
    for key in parents:
        part = part[key]
    part[last] = change(part[last])
    path.write_text(json.dumps(document))


def scaled(factor):
    return lambda value: (np.array(value) * factor).tolist()


@pytest.mark.parametrize(
    ("array", "factor", "words"),
    [
        ("core.proportional", 5, "slope box"),
        ("gains.measurement", 3, "contraction"),
        ("frame.measurement_scale", 2, "checksum: the controller"),
        ("residual.weights0", 1.001, "checksum: the controller"),
        ("residual.weights0", np.nan, "wrong shape or value"),
    ],
)
def test_an_altered_weight_or_scale_fails_the_check_and_is_not_loaded(run, array, factor, words):
    key = json.loads((run / "controller.json").read_text())["content"]["arrays"][array]
    tensors = safetensors.numpy.load_file(run / "controller.safetensors")
    safetensors.numpy.save_file(
        tensors | {key: tensors[key] * factor}, run / "controller.safetensors"
    )
    with pytest.raises(steadyhand.NotCertified, match=words):
        steadyhand.check(run)
    with pytest.raises(steadyhand.InputError, match="changed after"):
        steadyhand.load(run)


@pytest.mark.parametrize(
    ("keys", "change", "words"),
    [
        (("proof", "box", "proportional_high"), scaled(2), "contraction"),
        (("proof", "blocks", 0, "cells", 0, "metric"), scaled(2), "contraction"),
        (("plant", "model", "error"), scaled(4), "contraction"),
        (("plant", "dt"), scaled(2), "period"),
        (("claims", "rate"), scaled(0.9), "the saved rate is wrong"),
        (("claims", "measurement_tube"), scaled(0.5), "the saved measurement_tube is wrong"),
        (("plant", "reference_max"), scaled(2), "checksum: the certificate"),
    ],
)
def test_an_altered_certificate_fails_the_check(run, keys, change, words):
    edit_json(run / "certificate.json", ("content", "cases", 0, *keys), change)
    with pytest.raises(steadyhand.NotCertified, match=words):
        steadyhand.check(run)


def test_a_certificate_is_bound_to_its_controller_and_needs_a_case(run):
    from msgspec.structs import replace

    from steadyhand import documents
    from steadyhand.certificate.storage import publish
    from steadyhand.controller.storage import read_controller

    other = replace(read_controller(run), name="another")
    documents.write(run, "controller", other)
    with pytest.raises(steadyhand.NotCertified, match="for another controller"):
        steadyhand.check(run)
    publish(run, other, [], ["It is a baseline."])
    with pytest.raises(steadyhand.NotCertified, match=r"no proof. It is a baseline"):
        steadyhand.check(run)


def test_newer_foreign_and_truncated_files_get_one_line(run):
    edit_json(run / "controller.json", ["version"], lambda _: 3)
    with pytest.raises(steadyhand.InputError, match=r"version 3.*upgrade"):
        steadyhand.load(run)
    shutil.copy(run / "certificate.json", run / "controller.json")
    with pytest.raises(steadyhand.InputError, match="not a steadyhand controller"):
        steadyhand.load(run)
    shutil.copy(SAVED / "controller.json", run)
    (run / "controller.safetensors").write_bytes(
        (SAVED / "controller.safetensors").read_bytes()[:-9]
    )
    with pytest.raises(steadyhand.InputError, match="cannot read") as error:
        steadyhand.load(run)
    assert "\n" not in str(error.value)


def test_other_line_ends_change_nothing(run):
    for path in run.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert steadyhand.check(run).checksum == steadyhand.check(SAVED).checksum


def test_mutated_files_are_read_or_refused_without_a_traceback(tmp_path):
    plants, runs = mutate_plant_files(tmp_path, 400), mutate_saved_runs(tmp_path, 200)
    assert plants["read"] > 20 and plants["InputError"] > 20
    assert runs["NotCertified"] > 10 and runs["InputError"] > 20
    assert len(mutate_tables(tmp_path, 20)) == 4  # logs and profiles, each read and refused
