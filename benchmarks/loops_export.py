"""The time of one step of a deployed controller, and the maze solved by the compiled C.

    python benchmarks/run.py --only export
    python benchmarks/loops_export.py PEG_TOUCH_RUN     # the same, with a run that exists

Each step is timed alone, on signals recorded in closed loop, so the clock's own cost is included.
C is timed by the wall clock, and the rest by the thread's CPU time.
"""

import ctypes
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import trained
from timing import timed

import steadyhand

MAZE = Path(__file__).parents[1] / "pretrained" / "peg-maze"
STEPS, MAZE_EPISODES = 100_000, 20
COMPILER = ["cc", "-std=c99", "-O2"]
TIMER = r"""
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>
#include "controller.h"
static double signals[ROWS][WIDTH], spent[STEPS];
int main(void) {
    controller_state state;
    struct timespec a, b;
    double out[16];
    if (fread(signals, sizeof signals, 1, stdin) != 1) return 1;
    for (long k = 0; k < STEPS; ++k) {
        const double *s = signals[k % ROWS];
        if (k % ROWS == 0) controller_reset(&state);
        clock_gettime(CLOCK_MONOTONIC, &a);
        if (controller_step(&state, ARGUMENTS, out) == CONTROLLER_FAULT) return 2;
        clock_gettime(CLOCK_MONOTONIC, &b);
        spent[k] = (b.tv_sec - a.tv_sec) * 1e9 + (b.tv_nsec - a.tv_nsec);
    }
    return fwrite(spent, sizeof spent, 1, stdout) != 1;
}
"""
WORK = tempfile.TemporaryDirectory()


@functools.cache
def peg_touch_run():
    given = sys.argv[1:] if __name__ == "__main__" else []
    return given[0] if given else trained("peg-touch")[0]


@functools.cache
def exported(run):
    folder = Path(tempfile.mkdtemp(dir=WORK.name))
    steadyhand.export(run, folder, "c")
    steadyhand.export(run, folder, "onnx")
    return folder


def figures(nanoseconds, limit=None):
    median, tail = np.percentile(nanoseconds, [50, 99.9]) / 1000
    times = {"median_us": round(median, 2), "percentile_99.9_us": round(tail, 2)}
    return times if limit is None else {"ratio": limit / median, "target": 1.0, **times}


def time_c(run, episode, extra=()):
    table = np.array([np.concatenate([np.ravel(x) for x in signals]) for signals in episode])
    starts = np.cumsum([0, *(np.size(x) for x in episode[0][:-1])])
    arguments = ",".join([*(f"s+{start}" for start in starts), *extra])
    macros = {"ROWS": len(table), "WIDTH": table.shape[1], "STEPS": STEPS, "ARGUMENTS": arguments}
    folder = exported(run)
    (folder / "timer.c").write_text(TIMER)
    defined = [f"-D{key}={value}" for key, value in macros.items()]
    build = [*COMPILER, *defined, "timer.c", "controller.c", "-lm", "-o", "timer"]
    subprocess.run(build, cwd=folder, check=True)
    return np.frombuffer(subprocess.check_output(folder / "timer", input=table.tobytes()))


def time_python(step, reset, episode, steps):
    spent = np.empty(steps)
    for k in range(steps):
        if k % len(episode) == 0:
            reset()
        signals, before = episode[k % len(episode)], time.thread_time_ns()
        step(*signals)
        spent[k] = time.thread_time_ns() - before
    return spent


def time_onnx(run, episode, steps):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported(run) / "controller.onnx", options)
    state, *ports = session.get_inputs()
    feed = {port.name: np.zeros(port.shape, float if port.shape else int) for port in ports}
    names = list(feed)

    def step(*signals):
        feed.update(zip(names, signals, strict=False))
        feed["state"] = session.run(None, feed)[-1]

    return time_python(step, lambda: feed.update(state=np.zeros(state.shape)), episode, steps)


def peg_touch_episode():
    sample = steadyhand.replay(peg_touch_run(), 0)
    return list(zip(*(np.array(x, float) for x in (sample.output, sample.reference)), strict=True))


def peg_touch_in_c():
    return figures(time_c(peg_touch_run(), peg_touch_episode(), ["NULL"]), 5)


def peg_touch_in_python():
    return in_python(peg_touch_run(), None, peg_touch_episode(), STEPS // 5, 15)


def maze_in_python():
    return in_python(MAZE, 0.001, maze_driven_by_c()[0], 5000, 100)


def in_python(run, dt, episode, steps, limit):
    """The limit is on the compiled step. NumPy and ONNX Runtime stand beside it."""
    plain = steadyhand.load(run, dt)
    loading = timed(steadyhand.load, run, dt, compiled=True).cpu
    compiled, numpy = (
        time_python(controller.step, controller.reset, calls(episode), steps)
        for controller in (steadyhand.load(run, dt, compiled=True), plain)
    )
    others = {"numpy": figures(numpy), "onnx_runtime": figures(time_onnx(run, episode, steps))}
    return figures(compiled, limit) | {"load_cpu_seconds": round(loading, 2), **others}


def calls(episode):
    """An arm's `step` takes its signals as one argument."""
    return [(x,) if isinstance(x, steadyhand.ArmState) else x for x in episode]


def maze_in_c():
    episode, row = maze_driven_by_c()
    return row | {"c": figures(time_c(MAZE, episode))}


@functools.cache
def maze_driven_by_c():
    """The evaluation's episodes, with the physics and the controller at 1 kHz.

    Returns the last one's signals, and the row.
    """
    import mujoco

    from steadyhand.arm.robot.batch import ArmBatch
    from steadyhand.arm.robot.kernels import FORCE
    from steadyhand.arm.tasks.episodes import Stream, episode_random
    from steadyhand.arm.tasks.task import EPISODE_SECONDS, arm_task

    folder, task = exported(MAZE), arm_task("peg-maze")
    shared = [*COMPILER, "-shared", "-fPIC", "controller.c", "-lm", "-o", "controller.so"]
    subprocess.run(shared, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "controller.so"))
    size = int((folder / "controller.h").read_text().split("double values[")[1].split("]")[0])
    task.arm.model.opt.timestep = 0.001
    batch, state, torque, episode = ArmBatch(task.arm, 1), np.zeros(size), np.zeros(7), []

    def drive(_, arm):
        episode.append(arm)
        library.controller_step(*(x.ctypes for x in (state, *arm, torque)))
        return torque

    seconds, peak = [], 0.0
    for index in range(MAZE_EPISODES):
        random = episode_random(0, Stream.EVALUATION, index)
        pose = task.arm.pose_at(task.draw_start(random), mujoco.MjData(task.arm.model))
        batch.reset(0, pose, random)
        library.controller_reset(state.ctypes)
        episode.clear()
        while len(episode) < 1000 * EPISODE_SECONDS and not batch.diverged()[0]:
            batch.step_with(drive)
            peak = max(peak, batch.loop.peaks[0, FORCE])
            if task.goal_zone.contains(batch.tip[0]):
                seconds.append(len(episode) / 1000)
                break
    return episode, {
        "ratio": len(seconds) / MAZE_EPISODES,
        "target": 0.95,
        "solved": f"{len(seconds)} of {MAZE_EPISODES}",
        "mean_seconds": float(np.mean(seconds)),
        "peak_force_newtons": peak,
    }


ROWS = {
    "export-peg-touch-c": peg_touch_in_c,
    "export-peg-touch-python": peg_touch_in_python,
    "export-maze-c": maze_in_c,
    "export-maze-python": maze_in_python,
}

if __name__ == "__main__":
    for name, row in ROWS.items():
        print(name, json.dumps(row()), flush=True)
