"""What the certificate says of starts, rests and calm runs, against the true loop."""

import numpy as np
import pytest

from steadyhand.certificate.checker import verify
from steadyhand.certificate.funnels import checker
from steadyhand.certificate.funnels.region import Region
from steadyhand.controller import cycle, funnels
from steadyhand.controller import law as control

MASS, SIDE = np.array([[0.95, 0.95, 1.05, 1.05], [-1, 1, -1, 1]])


@pytest.fixture(scope="module")
def claims(design, pendulum):
    return verify(pendulum, design.law, design.proof)


def following(plant, x, u, mass=MASS):
    return np.transpose(plant.model.graph.evaluate(np, [*x.T, u[..., 0], mass])[:2])


def away(law, governor, x):
    """The metric of the governor's funnel, and x less its rest."""
    own = funnels.by_cell(law.chain.funnels)
    own = own._make(table[governor.funnel[..., 0].astype(int)] for table in own)
    rest = own.centre + own.slope[..., 0] * (governor.governed - (own.low + own.high) / 2)
    return own.metric, x - rest[..., :2]


def level(law, governor, x):
    return np.linalg.norm(np.einsum("...ij,...j", *away(law, governor, x)), axis=-1)


@pytest.mark.parametrize("phase", [cycle.RESET, cycle.TAKE_OVER])
@pytest.mark.parametrize(("end", "side"), [(-0.1, -1), (0.15, 1)])
def test_a_stated_start_stays_in_with_the_worst_command(design, pendulum, claims, phase, end, side):
    law, x = design.law, np.array([end, 0]) + side * claims.region.start
    memory, _ = cycle.begin(law, cycle.blank(law), phase, np.array([2.0 * side]))
    for _ in range(10):
        memory, u, _ = cycle.advance(law, memory, cycle.Sensed(x - side * pendulum.noise, x[:1]))
        x = following(pendulum, x, u + side * pendulum.load, 0.95)
        assert memory.state.governor.lost == 0 and level(law, memory.state.governor, x) <= 1


def rested(law, plant, r, load, periods, waiting=0.0):
    x = np.tile([r, 0.0], (len(MASS), 1))
    state = control.start(np, law, x, np.zeros((len(x), 1)))
    for _ in range(periods):
        state = state._replace(governor=state.governor._replace(waiting=0 * x[:, :1] + waiting))
        state, u = control.step(np, law, state, x, np.full((len(x), 1), r))
        x = following(plant, x, u + load)
    return state, x, u


def test_the_backup_rests_in_its_attractor_and_in_the_window(design, pendulum, monkeypatch):
    seen, rests = [], Region.rests
    monkeypatch.setattr(Region, "rests", lambda *given: seen.append(given) or rests(*given))
    checker.verify_chain(pendulum, design.law, design.proof.scope)
    (region, attractor), law = seen[0], design.law._replace(residual=None)
    state, x, _ = rested(law, pendulum, 0.15, SIDE[:, None] * pendulum.load, 150, waiting=2.0)
    metric, gap = away(law, state.governor, x)
    used = abs(gap @ metric[0].T) / attractor._make(part[-1] for part in attractor).reach(metric[0])
    assert 0.2 < used.max() <= 1
    assert 0.3 < level(law, state.governor, x).max() / region.rests(attractor)[0][-1] <= 1


def test_calm_runs_contract_and_keep_to_the_tube(design, pendulum, claims):
    law, metric = design.law._replace(residual=None), design.proof.scope.metric[-1]
    state, x, _ = rested(law, pendulum, 0.15, 0.0, 100)
    r, strikes = np.full((len(x), 1), 0.15), state.governor.strikes

    def run(x, state, disturbed):
        for k in range(60):
            push = disturbed * SIDE[:, None] * (-1) ** (k // 8)
            state, u = control.step(np, law, state, x - push * pendulum.noise, r)
            x = following(pendulum, x, u + push * pendulum.load)
            assert (state.governor.strikes == strikes).all()
            yield np.hstack([x, state.linear])

    nudged = x + SIDE[:, None] * [2e-3, -5e-3]
    still, other, shaken = (np.array([*run(y, state, k)]) for y, k in ((x, 0), (nudged, 0), (x, 1)))
    gaps = np.linalg.norm((other - still) @ metric.T, axis=-1)[:20]
    assert 0.7 < (gaps[1:] / gaps[:-1]).max() / claims.rate <= 1
    assert 0.05 < (abs(shaken - still)[..., :2] / claims.measurement_tube).max() <= 1
