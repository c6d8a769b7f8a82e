"""What a nonlinear plant with no proof is told. The slow searches are replaced by known rules."""

import dataclasses
import tomllib
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import steadyhand
from steadyhand.design import designer, refusal
from steadyhand.plants.analysis import per_unit_time


def reactor():
    def rates(x, u, _):
        return jnp.array([u[0] * (10 - x[0]) - x[0] ** 2, x[0] - (2 + u[0]) * x[1]])

    return steadyhand.nonlinear_plant(
        rates,
        measure=lambda x, _: x[1:],
        **{"x_point": [2, 0.8], "u_point": [0.5], "state_min": 0, "state_max": 10, "dt": 0.05},
        **{"u_min": 0, "u_max": 1, "reference_min": 0.4, "reference_max": 0.88, "load": 0.04},
    )


def test_a_refusal_gives_the_failure_inside_the_box_and_changes_that_pass(monkeypatch):
    def funnels(plant):
        measures_all = np.linalg.matrix_rank(per_unit_time(plant).c) == 2
        if not measures_all and plant.reference_min[0] < 0.53:
            raise steadyhand.NotCertified("no funnel was found")

    def attempts(self):
        return [self._everywhere, self._in_funnels]

    monkeypatch.setattr(designer.Designer, "_attempts", attempts)
    monkeypatch.setattr(designer, "chain_design", lambda task: funnels(task.plant))
    monkeypatch.setattr(refusal, "chain_for", funnels)
    with pytest.raises(steadyhand.Refusal, match="not proved: no funnel was found") as found:
        steadyhand.certify(reactor())
    assert list(found.value.remedies) == ["references", "sensors"]
    named = tomllib.loads(found.value.remedies["references"].replace(" and ", "\n"))
    assert named == {"reference_min": [0.55], "reference_max": [0.85], "load": [0.025]}


def test_a_sliver_of_a_region_is_not_the_only_remedy(monkeypatch):
    def funnels(plant):
        if plant.reference_min[0] < 0.53:
            raise steadyhand.NotCertified("no funnel was found")

    def sliver(task, _):
        return SimpleNamespace(task=dataclasses.replace(task, reference_radius=np.array([0.002])))

    monkeypatch.setattr(refusal, "design", sliver)
    monkeypatch.setattr(refusal, "chain_for", funnels)
    with pytest.raises(steadyhand.Refusal, match="partly proved") as found:
        steadyhand.certify(reactor())
    assert "reference_min = [0.55]" in found.value.remedies["references"]
