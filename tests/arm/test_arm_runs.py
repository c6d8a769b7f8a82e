import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import steadyhand
from steadyhand import api, documents
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.tasks.episodes import Stream, episode_random, replay
from steadyhand.arm.training import config, report, trackers
from steadyhand.arm.training.evaluation import restore
from steadyhand.certificate import storage
from steadyhand.cli.main import main
from steadyhand.controller.storage import read_controller
from steadyhand.errors import PoorResult
from steadyhand.experiments.hiro.control import LOW_LEVELS

QUIET = {"progress": False, "stop_early": False}


def command(*arguments, **environment):
    script = "from steadyhand.cli.main import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={k: v for k, v in os.environ.items() if "DISPLAY" not in k} | environment,
    )


def exit_status(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["steadyhand", *map(str, arguments)])
    monkeypatch.setattr("gc.set_threshold", lambda count: None)
    monkeypatch.setattr("steadyhand.cli.train.keep_jax_to_one_thread", lambda: None)
    with pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code


def follow(controller, task, steps):
    """The tip's path under a loaded controller, in the evaluation's first episode."""
    batch, random, path = ArmBatch(task.arm, 1), episode_random(0, Stream.EVALUATION, 0), []
    batch.reset(0, task.arm.pose_at(task.draw_start(random), batch.world.get_data(0)), random)
    for _ in range(steps):
        batch.step_with(lambda _, state: controller.step(state, batch.qpos[0, task.objects]))
        path.append(batch.tip[0].copy())
    return np.array(path)


@pytest.mark.parametrize(
    "method",
    ["TD3/TD3", "TD3/Control", "PPO/Control", pytest.param("HIRO", marks=pytest.mark.slow)],
)
def test_a_baseline_learns_on_peg_push_and_is_uncertified(
    method, short_push, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    monkeypatch.setattr(trackers, "TIP_CONFIG", replace(trackers.TIP_CONFIG, critic_warmup=0))
    runs = [tmp_path / "early", tmp_path / "late"]
    for folder, steps in zip(runs, (1, 5200 if method == "HIRO" else 13_000), strict=True):
        steadyhand.train(short_push, folder, algorithm=method, steps=steps, **QUIET)
    early, late = (read_controller(folder).arrays for folder in runs)
    assert not np.array_equal(early["planner.weight0"], late["planner.weight0"])
    if "Control" not in method:
        assert not np.array_equal(early["tracker.weight0"], late["tracker.weight0"])
    with pytest.raises(steadyhand.NotCertified, match="no proof"):
        steadyhand.check(runs[1])
    with pytest.raises(steadyhand.NotCertified, match="force=True"):
        steadyhand.load(runs[1])
    assert not steadyhand.evaluate(runs[1], episodes=1)["in_certified_range"]
    task, levels, _ = restore(runs[1], low_levels=LOW_LEVELS)
    loaded = follow(steadyhand.load(runs[1], 0.002, force=True), task, 30)
    np.testing.assert_allclose(loaded, replay(task, levels, 0, 0).tip[:30], atol=1e-9)


@pytest.mark.slow
def test_resuming_in_a_new_process_is_exact(short_push, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    for folder, steps in ((whole, 26_800), (halves, 13_400)):
        steadyhand.train(short_push, folder, steps=steps, validate_every=13_400, **QUIET)
    done = command("train", short_push, "--out", halves, "--resume", "--steps", 26_800)
    assert done.returncode == 0, done.stderr
    assert "Certified" in done.stdout and "it succeeds in 0%" in done.stdout
    first, second = (load_file(folder / "checkpoint.safetensors") for folder in (whole, halves))
    assert all(np.array_equal(first[key], second[key]) for key in first)
    assert "Making or breaking contact" in (halves / "report.html").read_text()


def test_a_resumed_hiro_run_keeps_its_torque_share(short_push, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    run = tmp_path / "run"
    steadyhand.train(short_push, run, algorithm="HIRO", steps=1, torque_share=0.03, **QUIET)
    steadyhand.train(short_push, run, resume=True, progress=False)
    assert restore(run, low_levels=LOW_LEVELS)[1].torque_scale[0] == pytest.approx(0.03 * 87)
    with pytest.raises(steadyhand.InputError, match=r"begun with torque_share = 0\.03"):
        steadyhand.train(short_push, run, resume=True, torque_share=0.01)


def test_an_arm_that_never_succeeds_is_saved_and_exits_3(short_push, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    monkeypatch.setattr(config, "OTHER_STEPS", 400)
    with pytest.raises(PoorResult, match="no held-out episode"), jax.enable_x64():
        steadyhand.train(short_push, tmp_path / "run", algorithm="TD3/TD3", **QUIET)
    assert (tmp_path / "run" / "controller.json").exists()
    assert exit_status(monkeypatch, "train", short_push, "--out", tmp_path / "run", "--resume") == 3
    printed = capsys.readouterr()
    assert "it succeeds in 0%" in printed.out and "after 400 steps" in printed.err


def test_an_internal_error_has_a_status_of_its_own(pretrained, monkeypatch, capsys):
    monkeypatch.setattr(api, "check", lambda folder: 1 / 0)
    assert exit_status(monkeypatch, "check", pretrained / "peg-maze") == 70
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_check_of_the_law_alone_does_not_pass_an_arm(pretrained):
    with pytest.raises(steadyhand.InputError, match="of a loop"):
        storage.check(pretrained / "peg-maze")


@pytest.mark.slow
def test_a_users_own_arm_learns_its_task(six_axis, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "EPISODES", 2)
    steadyhand.train(
        six_axis,
        tmp_path,
        tip="nose",
        algorithm="td3/pi",
        steps=40_000,
        validate_every=20_000,
        progress=False,
    )
    assert steadyhand.evaluate(tmp_path, episodes=10)["success_rate"] == 1


@pytest.mark.parametrize("name", ["peg-maze", "peg-push"])
def test_the_pretrained_runs_succeed_gently_on_a_rough_robot(name, pretrained):
    result = json.loads(
        json.dumps(steadyhand.evaluate(pretrained / name, shifted=True, episodes=6))
    )
    assert result["success_rate"] == 1
    assert result["share_under_1N"] > 0.99 and result["peak_force_N"] < 3
    assert 0 < result["penetration_mm"] < 1 and result["contact_share"] > 0
    assert not result["in_certified_range"]


def test_the_pretrained_low_level_has_learned_and_is_certified(pretrained):
    core = steadyhand.check(pretrained / "peg-maze").law.core
    assert abs(core.proportional - 1).max() > 0.1  # it began within 0.05 of the PI


def test_a_slope_moved_out_of_the_box_fails_the_check(pretrained, tmp_path):
    shutil.copytree(pretrained / "peg-maze", tmp_path, dirs_exist_ok=True)
    saved = read_controller(tmp_path)
    saved.arrays["core.integral"] = saved.arrays["core.integral"] * 2
    documents.write(tmp_path, "controller", saved)
    with pytest.raises(steadyhand.NotCertified, match="slope"):
        steadyhand.check(tmp_path)


def test_the_loaded_controller_is_the_one_that_was_evaluated(pretrained):
    task, levels, _ = restore(pretrained / "peg-maze")
    evaluated = replay(task, levels, 0, 0).tip
    loaded = follow(steadyhand.load(pretrained / "peg-maze", 0.002), task, len(evaluated))
    np.testing.assert_allclose(loaded, evaluated, atol=1e-7)
    assert task.goal_zone.contains(loaded).any()


def test_a_bad_signal_is_a_fault_that_changes_nothing(pretrained, maze, started):
    controller, twin = (steadyhand.load(pretrained / "peg-maze") for _ in range(2))
    good = started(maze.arm, maze.start).read(0)
    biased = good._replace(force=good.force + 2)
    controller.tare([biased.force] * 3)
    for bad in ({"force": [np.nan, 0, 0]}, {"gravity": np.zeros(6)}, {"mass": np.zeros((7, 7))}):
        with pytest.raises(steadyhand.ControllerFault):
            controller.step(biased._replace(**bad))
        np.testing.assert_array_equal(controller.step(biased), twin.step(good))
    with pytest.raises(steadyhand.InputError, match="period"):
        steadyhand.load(pretrained / "peg-maze", dt=0.004)


def test_loading_imports_no_simulator_or_compiler(pretrained):
    script = (
        "import sys, steadyhand; steadyhand.load(sys.argv[1], dt=0.001); "
        "assert not {'jax', 'mujoco', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, pretrained / "peg-maze"], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "SAC"}, "TD3/C-TD3"),
        ({"stiffness": -1.0}, "stiffness"),
        ({"stiffness": float("nan")}, "stiffness"),
        ({"residual": True}, "not a setting"),
        ({"tip": "toe"}, "flange, tip"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(steadyhand.InputError, match=message):
        steadyhand.train("peg-maze", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("video", [False, True])
def test_with_no_display_play_says_what_to_do(video, pretrained, tmp_path):
    options = ["--video", tmp_path / "maze.mp4"] * video
    done = command("play", pretrained / "peg-maze", *options, MUJOCO_GL="glfw")
    assert done.returncode == 2
    assert ("MUJOCO_GL=osmesa" if video else "--video") in done.stderr
    assert len(done.stderr.splitlines()) == 1
