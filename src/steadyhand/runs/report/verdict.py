"""What a loop's report opens with: the certificate in a few sentences, and the margins."""

from __future__ import annotations

from steadyhand.certificate.statement import Certificate
from steadyhand.controller.build import is_feedforward
from steadyhand.plants.models import LinearModel
from steadyhand.runs.report.page import Section


def headline(certificate: Certificate) -> str:
    """It may say less than the certificate's own statement, and never more."""
    law, (case,) = certificate.law, certificate.cases
    plants = "For every plant in the stated range"
    if law.chain is not None:
        text = (
            f"{plants}, from the stated starts and with load and noise within their bounds, the "
            "state never leaves a chain of funnels, whatever the learned part does. With a "
            "constant reference and load and no noise, the loop comes to rest."
        )
    else:
        where = ", from the stated starts and with reference, load and noise within their bounds"
        where *= case.proof.scope.name != "global"
        where += ", for as long as the contact lasts" * case.needs_contact
        claim = "contracts: two runs with the same reference, load and noise converge to each other"
        if case.claims.only_converges:
            claim = "comes to rest under a constant reference and load with no noise"
        text = f"{plants}{where}, the loop under the core {claim}."
        if is_feedforward(law):
            text += " The learned part is a bounded feed-forward."
        elif law.residual is not None:
            text += " While the learned residual acts, the loop is only proved to stay bounded."
        if case.leaves_box.any():
            text += " It is not proved that the state stays within state_min and state_max."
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
