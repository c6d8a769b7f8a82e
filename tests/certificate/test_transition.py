"""The sampled plant's enclosure, against ball arithmetic of 400 bits."""

import numpy as np
import pytest
import scipy.linalg
from flint import arb_mat, ctx

from steadyhand.certificate.transition import metzler, transition


def exact(*pieces):
    """The transition through these matrices in turn, as a matrix of balls."""
    with ctx.workprec(400):
        total = arb_mat(np.eye(len(pieces[0])).tolist())
        for piece in pieces:
            total = (arb_mat(piece.tolist()) / len(pieces)).exp() * total
        return total


def distance(balls, centre):
    with ctx.workprec(400):
        gaps = (balls - arb_mat(centre.tolist())).entries()
        return np.array([float(gap.abs_upper()) for gap in gaps]).reshape(centre.shape)


def awkward(seed):
    """Rates over twelve decades, fast oscillations, and units over twenty."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    rates = 10.0 ** rng.uniform(-6, 6, n)
    links = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.5) * np.sqrt(np.outer(rates, rates))
    turning = np.triu(links, 1) * rng.choice([0.3, 10])
    a = turning - turning.T + np.tril(links, -1) / (3 * n) - np.diag(rates)
    whole = np.pad(np.column_stack([a, rng.normal(size=n) * rates]), ((0, 1), (0, 0)))
    units = 10.0 ** rng.uniform(-10, 10, n + 1)
    return whole * units[:, None] / units, units, rng


@pytest.mark.parametrize("seed", range(40))
def test_the_exponential_of_a_stiff_and_badly_scaled_plant_is_within_its_small_bound(seed):
    matrix, units, _ = awkward(seed)
    found = transition(matrix, [0 * matrix])
    assert (distance(exact(matrix), found.centre) <= found.rounding).all()
    assert not found.spreads[0].any()
    plain = abs(found.centre / units[:, None] * units).max()
    assert (found.rounding / units[:, None] * units).max() < 1e-7 * plain


@pytest.mark.parametrize("seed", range(20))
def test_a_plant_that_switches_between_corners_stays_within_the_spread_and_the_peak(seed):
    matrix, _, rng = awkward(seed)
    layers = [abs(matrix) * rng.uniform(0, 1e-3, matrix.shape) for _ in range(2)]
    found = transition(matrix, layers)
    for _ in range(3):
        signs = rng.choice([-0.999999, 0.999999], (4, *matrix.shape))
        pieces = list(matrix + signs * sum(layers))
        assert (distance(exact(*pieces), found.centre) <= found.rounding + sum(found.spreads)).all()
        early = exact(pieces[0] * 10.0 ** rng.uniform(-7, -0.7))
        assert (distance(early, 0 * matrix) <= found.peak).all()


def test_the_spread_of_a_fast_damped_oscillation_is_small():
    a = np.array([[-0.01, 0.01, 0, 0], [0, 0, 1250, 0], [0, -1250, -250, 1250], [0, 0, 0, 0]])
    radius = 1e-3 * abs(a)
    spread = transition(a, [radius]).spreads[0]
    assert spread[0].max() < 1e-3 and spread.max() < 0.2
    assert scipy.linalg.expm(metzler(a) / 2).max() > 1e200  # what ignoring the signs would give


def test_a_conserved_quantity_of_a_stiff_plant_is_not_seen_to_decay():
    a = 1e11 * np.array([[-1.0, 1], [1, -1]])
    found = transition(a, [0 * a])
    assert ((found.centre + found.rounding).sum(axis=0) >= 1).all()


@pytest.mark.parametrize("speed", [0.02, 0.8])
def test_a_large_ring_has_its_known_exponential(speed):
    size = 600
    units = 2.0 ** np.random.default_rng(0).integers(-3, 3, size)
    column = np.zeros(size)
    column[[0, 1, -1]] = speed * np.array([-2, 1, 0.5])
    known = scipy.linalg.circulant(np.fft.ifft(np.exp(np.fft.fft(column))).real)
    ring = scipy.linalg.circulant(column) * units[:, None] / units
    own = np.diag(ring.diagonal())
    found = transition(own, [ring - own])
    assert np.isinf(found.peak).all()  # it took the sparse way
    upper = (found.centre + found.spreads[0]) / units[:, None] * units
    assert -1e-15 < (upper - known).min() <= (upper - known).max() < 1e-10
