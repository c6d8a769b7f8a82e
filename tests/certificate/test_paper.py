"""Four places where the paper, taken literally, gives a false guarantee. See docs/paper.md."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.certificate.proof import SlopeBox
from steadyhand.design.analysis.prove import prove
from steadyhand.design.synthesis.starts import cascade_transform

EXACT = {"A_error": 0, "B_error": 0}


def test_negative_eigenvalues_at_each_instant_are_not_contraction():
    def rates(t, state):
        z, s = state
        psi = 9 * s - 8 * np.clip(s, -1, 1)
        return [-0.2 * z - psi + 1.5 * np.cos(2 * t), z]

    def amplitude(start):
        times = np.linspace(140, 150, 400)
        return solve_ivp(rates, (0, 150), start, t_eval=times, rtol=1e-7).y[0].max()

    assert amplitude([0, 0]) == pytest.approx(0.99, abs=0.02)
    assert amplitude([4, 0]) == pytest.approx(3.88, abs=0.05)

    plant = first_order(A=-0.1, dt=0.001, pi=None, **EXACT)
    law, one = pi_law(plant, [[0.1]], [[1.0]]), np.ones(1)
    prove(plant, law, SlopeBox(one, one, one, 1.05 * one))
    with pytest.raises(steadyhand.NotCertified):
        prove(plant, law, SlopeBox(one, one, one, 9 * one))


@pytest.mark.parametrize(("gain", "radius"), [(0.2, 0.959), (0.5, 1.73)])
def test_sampling_bounds_the_slopes_from_above(gain, radius):
    share, stiffness = 0.01 / 0.04, 20
    loop = [[1 - share * (1 + stiffness * gain), -share * stiffness], [0.01, 1]]
    assert abs(np.linalg.eigvals(loop)).max() == pytest.approx(radius, abs=0.005)
    model = {"dt": 0.01, "discrete": True, "A": 1 - share, "B": share * stiffness}
    plant = first_order(**model, **EXACT, pi={"kp": gain, "ki": 1})
    if radius < 1:
        assert radius < steadyhand.certify(plant).rate < 1
    else:
        with pytest.raises(steadyhand.Refusal, match="unstable"):
            steadyhand.certify(plant)


def test_the_printed_input_transform_does_not_triangularise_and_ours_does():
    rng, flip = np.random.default_rng(0), np.eye(3)[::-1]
    for _ in range(100):
        vectors, b = rng.normal(size=(2, 3, 3))
        t_y = np.linalg.inv(vectors)
        printed = np.linalg.inv(flip @ np.linalg.qr(flip @ t_y @ b)[0].T)
        r = t_y @ b @ printed
        assert min(abs(np.tril(r, -1)).max(), abs(np.triu(r, 1)).max()) > 1e-6

        a = vectors @ np.diag(-rng.uniform(0.5, 3, 3)) @ t_y
        t_y, t_a = cascade_transform(a, b)
        r = t_y @ b @ t_a
        assert np.allclose(np.tril(r, -1), 0) and (np.diag(r) > 0).all()
        assert np.allclose(np.tril(t_y @ a @ t_y.T, -1), 0)


@pytest.mark.parametrize(
    "a", [[[-1, 5], [-5, -1]], [[-1, 1], [0, -1]]], ids=["complex", "defective"]
)
def test_plants_with_no_real_eigenvector_matrix_are_certified(a):
    vectors = np.linalg.eig(a)[1]
    assert np.iscomplexobj(vectors) or np.linalg.cond(vectors) > 1e12
    t_y = cascade_transform(np.array(a, float), np.eye(2))[0]
    assert np.isrealobj(t_y) and np.allclose(t_y @ t_y.T, np.eye(2))
    errors = {"A_error": 0.1 * np.abs(a), "B_error": 0.1 * np.eye(2)}
    assert steadyhand.certify(first_order(A=a, B=np.eye(2), pi=None, **errors)).rate < 1
