"""The report of a trained loop."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from steadyhand.certificate.storage import check
from steadyhand.controller.law import Law
from steadyhand.design.result import Design
from steadyhand.design.summary import described
from steadyhand.runs.evaluation import beside_pi, compare
from steadyhand.runs.figures import LoopEvaluation
from steadyhand.runs.report.design import design_sections
from steadyhand.runs.report.funnels import funnel_section
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.report.plots import draw_responses, draw_slopes, plot_learning
from steadyhand.runs.report.table import comparison_table, coverage, kinds_table
from steadyhand.simulation.scoring import in_shapes_of
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload


def write_report(folder: Path, start: Design, verdict: str) -> LoopEvaluation:
    """`start` is where training began. The rest is read from the folder, and checked."""
    certificate = check(folder)
    laws = beside_pi(certificate.law, start.law)
    if start.task.horizon <= 1000:  # beyond that, running costs more than compiling
        laws["pi"] = laws["pi_with_feedforward"] = in_shapes_of(certificate.law, laws["pi"])
    result, measured = measurements(start.task, laws, certified=True)
    sections = [
        *design_sections(start),
        Section(
            "Learning",
            "All that follows is measured in simulation: it is evidence, not proof. The saved "
            f"controller is from the best checkpoint on held-out episodes. {verdict}",
            plot_learning(folder),
        ),
        *measured,
        _slopes(dataclasses.replace(start, law=certificate.law))
        if certificate.law.chain is None
        else funnel_section(start.task, certificate.law),
    ]
    title = f"steadyhand: {start.task.plant.name}"
    write_page(folder, title, described(certificate, start.description), sections)
    return result


def _slopes(trained: Design) -> Section:
    text = (
        "Every slope of an input's network is a mixture of the slopes of its pieces, so it lies in "
        "the box too."
    )
    return Section("Slopes", text, draw_slopes(trained))


def measurements(
    task: Task, laws: dict[str, Law], certified: bool
) -> tuple[LoopEvaluation, list[Section]]:
    """The figures on the training range; and as sections, some responses and both ranges."""
    figure = draw_responses(task, laws, seed=0, shifted=False)
    sections = [Section("Step responses", "The first three episodes of the evaluation.", figure)]
    episodes = workload(task).report
    results = [compare(task, laws, shifted, episodes, seed=0) for shifted in (False, True)]
    for result in results:
        heading = f"Cost and failures on the {result['range']} range"
        text = coverage(result) if certified else ""
        sections.append(Section(heading, text, table=comparison_table(result)))
        heading = f"Each kind of scenario on the {result['range']} range"
        text = "Means, and the worst, of each episode's figure over the core's on that episode."
        sections.append(Section(heading, text, table=kinds_table(result)))
    return results[0], sections
