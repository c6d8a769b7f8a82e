"""The report of a trained loop: the verdict, the margins and the comparison, then the detail."""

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
from steadyhand.runs.report.plots import draw_each_response, draw_slopes, plot_learning
from steadyhand.runs.report.table import comparison_facts, comparison_table, coverage, kinds_table
from steadyhand.runs.report.verdict import headline, margin_sections
from steadyhand.simulation.scoring import in_shapes_of
from steadyhand.simulation.task import Task
from steadyhand.simulation.workload import workload

_RATIOS = "A ratio is the trained controller's figure divided by the core's, on the same episode."


def write_report(folder: Path, start: Design, verdict: str) -> LoopEvaluation:
    """`start` is where training began. The rest is read from the folder, and checked."""
    certificate = described(check(folder), start.description)
    laws = beside_pi(certificate.law, start.law)
    if start.task.horizon <= 1000:  # beyond that, running costs more than compiling
        laws["pi"] = laws["pi_with_feedforward"] = in_shapes_of(certificate.law, laws["pi"])
    result, measured = measurements(start.task, laws, certified=True)
    comparison, kinds, *details = measured
    learning = "The saved controller comes from the checkpoint with the best held-out cost."
    sections = [
        *margin_sections(certificate),
        comparison._replace(text=f"{comparison.text} {verdict}"),
        kinds,
        Section("The design", points=certificate.design_words),
        *design_sections(start),
        _slopes(dataclasses.replace(start, law=certificate.law))
        if certificate.law.chain is None
        else funnel_section(start.task, certificate.law),
        Section("Learning", learning, plot_learning(folder)),
        *details,
    ]
    title = f"steadyhand: {start.task.plant.name}"
    write_page(folder, title, certificate, sections, headline(certificate))
    return result


def _slopes(trained: Design) -> Section:
    text = (
        "The proof covers every pair of slopes in the green box. The learned core is made of "
        "linear pieces, and each of them lies inside it."
    )
    return Section("Learned slopes", text, draw_slopes(trained))


def measurements(
    task: Task, laws: dict[str, Law], certified: bool
) -> tuple[LoopEvaluation, list[Section]]:
    """The figures on the training range; and as sections, the comparison and then its detail."""
    episodes = workload(task).report
    usual, shifted = (compare(task, laws, wider, episodes, seed=0) for wider in (False, True))
    text = (
        "The core is the linear controller from which training began, and cost is the integral of "
        "the error. These figures are simulated, so they are evidence and not proof."
    )
    figures = draw_each_response(task, laws)
    wider = "The shifted range is wider than the one that training saw."

    def cost_section(result: LoopEvaluation, text: str = "") -> Section:
        heading = f"Set-point changes on the {result['range']} range"
        text = f"{text} {coverage(result) * certified}".strip()
        return Section(heading, text, table=comparison_table(result))

    return usual, [
        Section("Trained, beside the core", text, figures, facts=comparison_facts(usual)),
        Section("Each kind of scenario", _RATIOS, table=kinds_table(usual)),
        cost_section(usual),
        cost_section(shifted, wider),
        Section("Each kind of scenario on the shifted range", _RATIOS, table=kinds_table(shifted)),
    ]
