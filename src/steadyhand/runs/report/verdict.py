"""What a loop's report opens with: the certificate in a few sentences, and the margins."""

from __future__ import annotations

from steadyhand.certificate.statement import Certificate, wording_of
from steadyhand.plants.models import LinearModel
from steadyhand.runs.report.page import Section


def headline(certificate: Certificate) -> str:
    (case,) = certificate.cases
    text = wording_of(case).headline(case, certificate.law)
    if case.plant.fitted_to is not None:
        text += " The model was fitted to a log, so the real plant may lie outside that range."
    return text


def margin_sections(certificate: Certificate) -> list[Section]:
    plant, design = certificate.cases[0].plant, certificate.design or {}
    if (found := design.get("margins")) is None:
        return []

    def number(key: str, unit: str = "") -> str:
        return "no bound" if found.get(key) is None else f"{found[key]:.3g}{unit}"

    unmet = [sentence for sentence in certificate.design_words if "NOT met" in sentence]
    facts = [("Peak sensitivity", number("peak_sensitivity"))]
    if "blocks" in design:
        text = "The worst that a search found, with each block taken alone. It is not proved."
        return [Section("Margins", text, facts=facts, points=unmet)]
    facts.append(("Gain margin (factor)", number("gain_margin")))
    if found["lower_gain_margin"]:
        facts.append(("Gain margin, downward", number("lower_gain_margin")))
    facts += [
        ("Phase margin", number("phase_margin", "°")),
        ("Delay margin", number("delay_margin", f" {plant.time_unit}")),
    ]
    loop = "core's loop" if isinstance(plant.model, LinearModel) else "core's linearised loop"
    text = f"Of the {loop}, on the worst plants that a search found. They are not proved."
    return [Section("Margins", text, facts=facts, points=unmet)]
