"""The report of a trained arm."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadyhand.arm.admittance import certificate
from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.proof.axis import verify_arm
from steadyhand.arm.robot.settings import ROUGH
from steadyhand.arm.tasks.episodes import replay
from steadyhand.arm.tasks.tally import FORCE_BINS, FORCE_EDGES
from steadyhand.arm.training.evaluation import ArmEvaluation, ArmRun, evaluate_arm
from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.storage import check
from steadyhand.errors import NotCertified
from steadyhand.runs.folder import RunFolder
from steadyhand.runs.report.page import Section, write_page

EPISODES = 16
COLOUR = "#1f5fbf"
_THREE_AXES = (
    "While the subgoal stays where it is, the low level contracts on each axis of the tip, in free "
    "space and in lasting contact of the stated kind. The planner's choices are not proved, and "
    "neither is making or breaking contact."
)
_SIX_AXES = (
    "While the inner subgoal and the wanted force are fixed, the tip comes to rest on all six "
    "axes, however often it makes and breaks contact of the stated kind. The planner's choices, "
    "friction and the peak force of an impact are not proved."
)
_ROWS = (
    ("success_rate", "episodes that succeed", "{:.0%}"),
    ("share_under_1N", "control steps under 1 N", "{:.3%}"),
    ("peak_force_N", "peak force", "{:.3g} N"),
    ("penetration_mm", "deepest penetration", "{:.3g} mm"),
    ("contact_share", "control steps in contact", "{:.1%}"),
    ("torque_limited_share", "control steps at a torque or rate limit", "{:.1%}"),
    ("singular_share", "control steps near a singularity", "{:.1%}"),
)


def write_report(folder: Path, run: ArmRun, result: ArmEvaluation) -> None:
    """`result` is the evaluation of `run` on EPISODES episodes."""
    verdict: Certificate | str
    try:
        verdict = certificate.check(folder) if run.task.requirements else check(folder, verify_arm)
    except NotCertified as reason:
        verdict = str(reason)
    last = RunFolder(folder).metrics()[-1]
    columns: dict[str, Any] = {
        "all of training": {**last, "success_rate": last["successes"] / max(last["episodes"], 1)},
        "evaluation": result,
        "rough robot": evaluate_arm(run, ROUGH, EPISODES),
    }
    table = [["", *columns]] + [
        [label, *(form.format(column[key]) for column in columns.values())]
        for key, label, form in _ROWS
    ]
    sections = [
        Section(
            "Results",
            "These figures are simulated, so they are evidence and not proof. Training counts "
            f"every step, exploration included. The other columns have {EPISODES} episodes each. "
            "The rough robot has 20% error in each link's mass, 0.3 N m of joint friction, and "
            "0.1 N of noise and 4 ms of delay in the force. No proof covers it.",
            table=table,
            facts=[
                ("Episodes that succeed", f"{result['success_rate']:.0%}"),
                ("The same, rough robot", f"{columns['rough robot']['success_rate']:.0%}"),
                ("Mean length of an episode", f"{result['mean_time_s']:.3g} s"),
                ("Peak force", f"{result['peak_force_N']:.3g} N"),
            ],
        ),
        Section("One episode", "The first episode of the evaluation.", draw_episode(run)),
        Section(
            "Learning",
            "The saved controller is the best checkpoint on held-out episodes.",
            draw_learning(folder),
        ),
    ]
    if isinstance(verdict, Certificate) and (design := verdict.statement().get("Design")):
        sections.insert(2, Section("The design", points=design))
    title = f"steadyhand: {result['task']}, {result['method']}"
    write_page(
        folder, title, verdict, sections, _SIX_AXES if run.task.requirements else _THREE_AXES
    )


def draw_learning(folder: Path) -> list[Figure]:
    """Held-out success against steps, and the contact force over all of training."""
    rows = RunFolder(folder).metrics()
    figures, (curve, forces) = _panels(2, 4.8)
    steps, success = ([row[key] for row in rows] for key in ("steps", "success_rate"))
    curve.plot(np.divide(steps, 1000), success, "o-", color=COLOUR)
    curve.set(xlabel="thousands of low-level steps", ylabel="held-out success", ylim=(-0.05, 1.05))
    counts = np.array([rows[-1][key] for key in FORCE_BINS])
    forces.bar(
        ["none", *(f"{edge:.2f}".rstrip("0").rstrip(".") for edge in FORCE_EDGES)],
        counts,
        color=COLOUR,
    )
    forces.set(xlabel="contact force, from (N)", ylabel="steps of training", yscale="log")
    return figures


def draw_episode(run: ArmRun) -> list[Figure]:
    """The tip's path from above and from the side, and the contact force."""
    task, levels, _ = run
    _, tip, force, _ = replay(task, levels, 0, 0)
    (x, y, z), time = 100 * (tip - task.goal).T, CONTROL_PERIOD * np.arange(len(tip))
    figures, (top, side, contact) = _panels(3, 3.25)
    for axes, across, label in ((top, x, "x"), (side, z, "z")):
        axes.plot(y, across, color=COLOUR)
        axes.plot(y[0], across[0], "o", color=COLOUR, label="start")
        axes.plot(0, 0, "*", color="#1f7a4d", ms=12, label="goal")
        axes.set(xlabel="y from the goal (cm)", ylabel=f"{label} from the goal (cm)")
        axes.set_aspect("equal", "datalim")
    side.legend()
    contact.plot(time, force, color=COLOUR)
    contact.set(xlabel="time (s)", ylabel="contact force (N)")
    return figures


def _panels(count: int, width: float) -> tuple[list[Figure], list[Axes]]:
    """Each is a figure of its own, so that a page can stack them on a small screen."""
    figures = [Figure((width, 2.9), layout="constrained") for _ in range(count)]
    return figures, [figure.subplots() for figure in figures]
