"""The README's plot: the trained motor beside the best PID and MPC, on four textbook tests.

    python benchmarks/first_plot.py docs/motor.png

The plant is the middle of the range, with its sensor noise. It prints each integral of the error.
"""

import sys

import numpy as np
from jobs import trained
from matplotlib.figure import Figure
from mpc import best_mpc
from two_dof_pid import best_pid

from steadyhand.runs.evaluation import EVALUATION_STREAM, contenders
from steadyhand.simulation.episodes import Course, Draws
from steadyhand.simulation.scenarios import STEP
from steadyhand.simulation.simulator import Simulator, simulate

TESTS = "Step", "Ramp", "Sine, 15 Hz", "Step of load"
COLOURS = {"best PID": "#d9730d", "MPC": "#1f7a4d", "steadyhand": "#1f5fbf"}
SPEED, START, RAMP, SHOWN = 50.0, 5, 40, 70  # rad/s, and then periods


def tests(task):
    """One episode for each, from rest."""
    plant, count = task.plant, len(TESTS)
    middle = np.tile(np.mean([task.training_range.low, task.training_range.high], 0), (count, 1))
    drawn = task.set_points(Draws(0, EVALUATION_STREAM, 0, count), middle)
    course = Course.resting(np.zeros((count, 2)), drawn.course.starts.shape[1])
    course.starts[:] = START
    course.sizes[:2, 0, 0], course.spans[1, 0] = SPEED, RAMP
    course.amplitude[2, 0] = -SPEED / 2
    course.wave[2, :3] = START, task.horizon, 2 * np.pi * 15 * plant.dt
    course.sizes[3, 0, 1] = -plant.load[0]
    delay = 0 * drawn.delay + (plant.delay_min + plant.delay_max) / 2
    return drawn._replace(course=course, delay=delay, settled=~drawn.settled)


def responses(run):
    """The references, and each controller's speeds, as (periods, tests)."""
    task, laws = contenders(run)
    episodes, simulator, outputs = tests(task), Simulator.of(task), []
    best_mpc(task, laws["pi"])[0].costs(episodes, STEP, outputs=outputs)
    pid, ours = (
        simulate(simulator, law, episodes, SHOWN)
        for law in (best_pid(task, laws["pi"]), laws["controller"])
    )
    speeds = {"best PID": pid.output, "MPC": outputs[:SHOWN], "steadyhand": ours.output}
    speeds = {name: np.array(speed)[..., 0] for name, speed in speeds.items()}
    return task.plant.dt, np.array(ours.reference)[..., 0], speeds


def draw(dt, reference, speeds):
    figure, time = Figure((10, 2.9), layout="constrained"), 1000 * dt * np.arange(SHOWN)
    for test, (title, axes) in enumerate(zip(TESTS, figure.subplots(1, len(TESTS)), strict=True)):
        axes.plot(time, reference[:, test], "k--", lw=0.9, label="reference")
        for name, speed in speeds.items():
            axes.plot(time, speed[:, test], color=COLOURS[name], lw=1.5, label=name)
            print(f"{title}, {name}: {dt * abs(speed - reference)[:, test].sum():.3g} rad")
        axes.set(title=title, xlabel="time (ms)", ylabel="" if test else "motor speed (rad/s)")
        axes.spines[["top", "right"]].set_visible(False)
    handles = axes.get_legend_handles_labels()
    figure.legend(*handles, ncols=4, loc="outside lower center", frameon=False)
    return figure


if __name__ == "__main__":
    draw(*responses(trained("motor")[0])).savefig(sys.argv[1], dpi=130)
