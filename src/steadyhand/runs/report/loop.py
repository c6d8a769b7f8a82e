"""The report of a trained loop."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from steadyhand.certificate.storage import check
from steadyhand.controller.law import Law
from steadyhand.design.result import Design
from steadyhand.design.stride import LONGEST
from steadyhand.design.summary import described
from steadyhand.learning.loop.selection import with_core_of
from steadyhand.runs.evaluation import beside_pi, compare
from steadyhand.runs.figures import LoopEvaluation
from steadyhand.runs.report.design import design_sections
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.report.plots import draw_responses, draw_slopes, plot_learning
from steadyhand.runs.report.table import comparison_table, coverage
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload


def write_report(folder: Path, start: Design) -> LoopEvaluation:
    """`start` is the PI at which training began. The rest is read from the folder, and checked."""
    certificate = check(folder)
    laws = beside_pi(certificate.law, start.law)
    if start.task.segment <= LONGEST:  # beyond that, running costs more than compiling
        for name in ("pi", "pi_with_feedforward"):
            laws[name] = _in_shapes_of(certificate.law, laws[name])
    result, measured = measurements(start.task, laws, certified=True)
    sections = [
        *design_sections(start),
        Section(
            "Learning",
            "All that follows is measured in simulation: it is evidence, not proof. The saved "
            "controller is the best checkpoint on held-out episodes, or the PI if none beat it.",
            plot_learning(folder),
        ),
        *measured,
        Section(
            "Slopes",
            "Every slope of an input's network is a mixture of the slopes of its pieces, so it "
            "lies in the box too.",
            draw_slopes(dataclasses.replace(start, law=certificate.law)),
        ),
    ]
    title = f"steadyhand: {start.task.plant.name}"
    write_page(folder, title, described(certificate, start.description), sections)
    return result


def measurements(
    task: Task, laws: dict[str, Law], certified: bool
) -> tuple[LoopEvaluation, list[Section]]:
    """The figures on the training range; and as sections, some responses and both ranges."""
    figure = draw_responses(task, laws, seed=0, shifted=False)
    sections = [Section("Step responses", "The first three episodes of the evaluation.", figure)]
    episodes = workload(task.plant).report
    results = [compare(task, laws, shifted, episodes, seed=0) for shifted in (False, True)]
    for result in results:
        heading = f"Cost and failures on the {result['range']} range"
        text = coverage(result) if certified else ""
        sections.append(Section(heading, text, table=comparison_table(result)))
    return results[0], sections


def _in_shapes_of(trained: Law, pi: Law) -> Law:
    """The same PI, with a silent residual. It runs slower, but needs no compilation of its own."""
    silent = trained.residual and trained.residual._replace(cap=0 * trained.residual.cap)
    return with_core_of(pi, trained)._replace(linear=pi.linear, residual=silent)
