"""Cores that swing after a step are noticed, and give way to quieter ones."""

from types import SimpleNamespace

import numpy as np
import pytest

import steadyhand
from steadyhand.design.funnels import design
from steadyhand.design.funnels.antiwindup import Unwound, best_unwinding
from steadyhand.design.funnels.chain import ProvedChain, chain_for

PLANT = steadyhand.linear_plant(
    A=1, B=1, dt=0.05, noise=0.001, u_min=-3, u_max=3, reference_min=-1, reference_max=1
)


def test_a_core_of_too_much_gain_is_seen_to_swing():
    law, _, cores = chain_for(PLANT, hurry=True)
    tables = law.chain.cores._replace(output=8 * law.chain.cores.output)
    tuned, wild = (
        best_unwinding(PLANT, one, cores)
        for one in (law, law._replace(chain=law.chain._replace(cores=tables)))
    )
    assert wild.swings and not tuned.swings and wild.cost > tuned.cost


@pytest.mark.parametrize(
    ("tries", "kept"),
    [
        ([(1, False)], 0),
        ([(5, True), (3, False)], 1),
        ([(5, True), (4, True), (3, False)], 2),
        ([(5, True), (6, False), (4, True)], 0),
        ([(5, True), None], 0),
    ],
)
def test_quieter_cores_are_kept_only_if_they_settle_and_cost_less(tries, kept, monkeypatch):
    """Each try is a cost and whether it swings, or None where there is no proof."""
    ripples = []

    def chain(plant):
        ripples.append(plant.ripple)
        if tries[len(ripples) - 1] is None:
            raise steadyhand.NotCertified("no core was proved")
        core = SimpleNamespace(tuned=SimpleNamespace(trial=SimpleNamespace(ripple=np.ones(1))))
        return ProvedChain(len(ripples) - 1, len(ripples) - 1, [core])

    monkeypatch.setattr(design, "chain_for", chain)
    monkeypatch.setattr(design, "best_unwinding", lambda _, law, cores: Unwound(law, *tries[law]))
    assert design._settling(PLANT)[:2] == (kept, kept)
    assert ripples == [None, 0.4, 0.15][: len(tries)]
