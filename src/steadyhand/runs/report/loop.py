"""The report of a trained loop."""

from __future__ import annotations

from pathlib import Path

from steadyhand.certificate.storage import check
from steadyhand.controller.storage import read_controller
from steadyhand.design.blocks import is_large
from steadyhand.design.worst_case import with_worst_case
from steadyhand.runs.evaluation import BATCH, compare, contenders
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.report.plots import plot_learning, plot_responses, plot_slopes
from steadyhand.runs.report.table import comparison_table, coverage


def write_report(folder: Path) -> None:
    task, laws = contenders(folder)
    sections = [
        Section(
            "Learning",
            "All that follows is measured in simulation: it is evidence, not proof. The saved "
            "controller is the best checkpoint on held-out episodes, or the PI if none beat it.",
            plot_learning(folder),
        ),
        Section(
            "Step responses", "The first three episodes of the evaluation.", plot_responses(folder)
        ),
    ]
    for shifted in (False, True):
        result = compare(task, laws, shifted, 16 if is_large(task.plant) else 2 * BATCH, seed=0)
        heading = f"Cost and failures on the {result['range']} range"
        sections.append(Section(heading, coverage(result), table=comparison_table(result)))
    transform = read_controller(folder).settings["transform"]
    sections.append(
        Section(
            "Slopes",
            "Every slope of an input's network is a mixture of the slopes of its pieces, so it "
            f"lies in the box too. The PI's transform: {transform}.",
            plot_slopes(folder),
        )
    )
    write_page(folder, f"steadyhand: {task.plant.name}", with_worst_case(check(folder)), sections)
