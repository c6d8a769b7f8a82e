"""A report's headline keeps each condition of its certificate, and its Bode plot can be read."""

from pathlib import Path

import numpy as np
from small_loops import first_order

import steadyhand
from steadyhand.design.analysis.margins import Assessment
from steadyhand.design.design import design
from steadyhand.runs.report.design import draw_frequency_responses
from steadyhand.runs.report.verdict import headline, margin_sections
from steadyhand.simulation.task import Task

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_headline_names_a_region_and_a_residual():
    runs = "format-1-rate-limited", "format-1-regional"
    whole, regional = (headline(steadyhand.check(FIXTURES / run)) for run in runs)
    assert "contracts" in whole and "only proved to stay bounded" in whole
    assert "stated starts" in regional and "stated starts" not in whole


def test_a_loop_that_only_converges_is_not_said_to_contract():
    keys = {"A": 0, "A_error": None, "u_min": -0.5, "u_max": 0.5, "fitted_to": "tank.csv"}
    text = headline(steadyhand.certify(first_order(**keys, pi={"kp": 2, "ki": 0.5})))
    assert "comes to rest" in text and "contracts" not in text and "fitted to a log" in text


def test_a_poor_margin_stands_with_the_margins_and_the_phase_is_on_the_plot():
    plant = first_order(delay=0.1, pi={"kp": 8, "ki": 4})
    certificate = steadyhand.certify(plant)
    (section,) = margin_sections(certificate)
    assert float(dict(section.facts)["Peak sensitivity"]) > 2 and "NOT met" in section.points[0]
    law = design(Task(plant, 50), grow=False).law
    gain, phase, _ = draw_frequency_responses(Assessment(plant, law)).axes
    crossover = np.argmin(abs(np.log(gain.lines[0].get_ydata())))
    assert -180 < phase.lines[0].get_ydata()[crossover] < -90
