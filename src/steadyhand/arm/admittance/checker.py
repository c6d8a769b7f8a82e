"""The proof through contact, as data, and its check. Nothing here searches.

For a convex W of curvature at most k, let U = W - |g|^2 / 2k >= 0. Any two points i and j have
g_j (p_j - p_i) >= U_j - U_i. Let m and V be means of the past p and U, with weights that fade by
beta. Taking for i each past step, and the rest, gives the Zames-Falb inequality

    g (p - gamma m) >= U - gamma V >= (V+ - r V) / (1 - beta)       if gamma (1 - beta) <= r - beta

The core departs from the PI by d_1 + d_2, with |d_1| <= share |z| and |d_2| <= share |s|. So if

    N = X+' P X+ - r X' P X + g (p - gamma m) + sum l (share^2 term^2 - d^2)  <  0

for every state X and input, then X' P X + V / (1 - beta) shrinks by r in each period. Each mode
has its own P but the same multipliers, so the modes' inequalities add up to that of six axes.
"""

from __future__ import annotations

import itertools
import math

import msgspec
import numpy as np

from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.plant import Case, Envelope, Step, cases
from steadyhand.certificate.condition import require
from steadyhand.controller.law import Core

# Of the sizes of the terms summed. The longest delays allowed give 48 rows, where float64 errs by
# under 1e-12 of them.
ROUNDING = 1e-11


class Multipliers(msgspec.Struct, frozen=True):
    memory: float  # gamma
    smoothing: float  # beta
    slopes: tuple[float, float]  # l


class CaseProof(msgspec.Struct, frozen=True, eq=False):
    """P is given on a grid, and is bilinear between its knots."""

    multipliers: Multipliers
    responses: np.ndarray  # the knots
    damping_times: np.ndarray
    metrics: np.ndarray  # (responses, damping times, n, n)


class ContactProof(msgspec.Struct, frozen=True, eq=False):
    decay: float  # 1/s: r = exp(-2 decay period)
    cases: tuple[CaseProof, ...]


def verify(gains: Admittance, core: Core, envelope: Envelope, proof: ContactProof) -> None:
    """Raises NotCertified with the condition that fails."""
    require(proof.decay > 0, "decay: it must be positive")
    slopes = np.array([core.proportional, core.integral])
    require(abs(slopes - 1) <= envelope.slope_share, "slopes: the core leaves the box")
    require(core.offset.max(axis=1).min() == 0, "rest: the core pushes with no error")
    needed = cases(gains, envelope)
    require(len(needed) == len(proof.cases), "cases: a period, a contact or a delay has no proof")
    for case, given in zip(needed, proof.cases, strict=True):
        verify_case(case, envelope.slope_share, proof.decay, given)


def verify_case(case: Case, share: float, decay: float, proof: CaseProof) -> None:
    rate = math.exp(-2 * decay * case.gains.period)
    gamma, beta, slopes = msgspec.structs.astuple(proof.multipliers)
    require(np.array([gamma, beta, *slopes]) >= 0, f"multipliers: one is negative for {case}")
    fades = beta < 1 and gamma * (1 - beta) <= rate - beta
    require(fades, f"multipliers: the past counts for too much for {case}")
    grid = (proof.responses, case.responses), (proof.damping_times, case.contact.damping_times)
    for knots, (low, high) in grid:
        covers = knots.ndim == 1 and len(knots) > 1 and knots[0] <= low and knots[-1] >= high
        require(covers, f"range: the knots do not cover {case}")
    states = len(case.step(0, 0, 0).after)
    shape = len(proof.responses), len(proof.damping_times), states, states
    require(proof.metrics.shape == shape, f"metric: wrong size for {case}")
    metrics = _symmetric(proof.metrics)
    require(_is_negative(-metrics, abs(metrics)), f"metric: not positive for {case}")
    require(sound_cells(case, share, rate, proof), f"decrease: the energy may grow for {case}")


def sound_cells(case: Case, share: float, rate: float, proof: CaseProof) -> np.ndarray:
    """Whether N < 0 on the whole of each cell of the grid, given that P > 0.

    N is convex in the step and affine in P. So with a point's bilinear weights c on the corners,
    N <= sum c_a c_b N(step_a, P_b), and c_a c_b depends on a + b alone: nine sums must be negative.
    """
    given, times = proof.multipliers, proof.damping_times
    steps = [[case.step(m, t, given.smoothing) for t in times] for m in proof.responses]
    after = np.array([[step.after for step in row] for row in steps])
    supplied = np.array([[supply(step, share, given) for step in row] for row in steps])
    metrics, now = _symmetric(proof.metrics), np.eye(*after.shape[2:])
    sums = np.zeros((2, 3, 3, *supplied[1:, 1:, 0].shape))  # of N, and of the sizes of its terms
    ends = slice(None, -1), slice(1, None)
    for i, j, k, m in itertools.product(range(2), repeat=4):
        step, metric = after[ends[i], ends[j]], metrics[ends[k], ends[m]]
        terms, sizes = np.moveaxis(supplied[ends[i], ends[j]], 2, 0)
        held = rate * now.T @ metric @ now
        sums[0, i + k, j + m] += step.mT @ metric @ step - held + terms
        sums[1, i + k, j + m] += abs(step).mT @ abs(metric) @ abs(step) + abs(held) + sizes
    return np.asarray(_is_negative(*sums).all(axis=(0, 1)))


def supply(step: Step, share: float, given: Multipliers) -> tuple[np.ndarray, np.ndarray]:
    """The terms of N that hold no P, and a bound on their sizes."""
    weights = np.array(given.slopes)[:, None]
    left = [step.gradient, step.gradient, *(weights * step.terms), *(weights * step.departures)]
    right = [step.point, -given.memory * step.mean_point, *(share**2 * step.terms)]
    a, b = np.array(left), np.array([*right, *(-step.departures)])
    return _symmetric(a.T @ b), _symmetric(abs(a).T @ abs(b))


def _symmetric(matrices: np.ndarray) -> np.ndarray:
    return (matrices + matrices.mT) / 2


def _is_negative(matrices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """With room for the rounding in terms of these `sizes`. A NaN or an infinity fails."""
    with np.errstate(all="ignore"):
        scale = np.diagonal(sizes, axis1=-2, axis2=-1) ** -0.5
        both = np.array([matrices, sizes]) * scale[..., :, None] * scale[..., None, :]
    finite = np.isfinite(both).all(axis=(0, -2, -1))
    matrices, sizes = np.where(finite[..., None, None], both, 0)
    return np.linalg.eigvalsh(matrices)[..., -1] < -ROUNDING * sizes.max(axis=(-2, -1))
