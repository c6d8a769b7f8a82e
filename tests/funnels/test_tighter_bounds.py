"""Sectors, shells and the shield's room hold the true sampled model, and are not far from it."""

import numpy as np
import pytest
from funnels.true_model import (
    CASES,
    FORCES,
    SAMPLES,
    around,
    delayed,
    drawn,
    every_case,
    path,
    plant_of,
    second_order,
    use_of,
)

from steadyhand.certificate.funnels import conditions, shell
from steadyhand.certificate.funnels.backup import Backup, box_of, joined, with_gains
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import Layout, remainder, sampled, sector, tangent
from steadyhand.controller.arrays import times
from steadyhand.plants.formula_plant import formula_plant

CURVED = "u**2 - x * u"
SOME = [(CURVED, False, None), (CURVED, True, None), (FORCES["nested"], False, "half")]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def support(columns, directions):
    return abs(directions @ columns).sum(axis=-1)


@every_case
def test_the_sector_holds_the_higher_orders_at_each_point(case):
    plant, rng = plant_of(*case), np.random.default_rng(4)
    rest, backup = around(plant, 0.1)
    local, spread, (n, m, d, _, _) = backup.local, backup.under_backup(backup.funnel), backup.at
    ages, z = delayed(plant, drawn(spread, rng), rng)
    beyond = path(plant, rest, z, ages)[-1] - z @ local.step[0].T - local.offset
    gains = sector(local, spread, remainder(local, spread).sizes, slice(n, d + m))
    signals = abs(z @ gains.signals[0].T)
    signals[:, -n:] += abs(local.drift)
    if not plant.whole_delays:  # a share that changes within the period has no one value
        signals[:, gains.signals[0, :, -1] != 0] += spread.reach(
            gains.signals * np.eye(z.shape[1])[-1]
        ).max()
    columns = joined([local.through, np.eye(d, n)]) * (signals @ local.weights(gains)[0].T)[:, None]
    assert use_of(beyond - second_order(local, z), columns) <= 1


@pytest.mark.parametrize("count", [1, 4])
def test_a_wider_matrix_holds_the_gains_and_nearly_meets_one(count):
    rng, used = np.random.default_rng(count), []
    for _ in range(20):
        a, (g, h) = 0.9 * np.linalg.qr(rng.normal(size=(2, 2)))[0], rng.normal(size=(2, 2, count))
        weights = rng.uniform(0, 0.1, (count, count)) / count**2
        wide, (e, c) = with_gains(a[None], g, weights, h.T)[0], unit(rng.normal(size=(2, 200, 2)))
        reached = c @ a @ e.T + abs(c @ g) @ weights @ abs(h.T @ e.T)
        bound = np.linalg.norm(c @ wide, axis=1)
        used.append((reached.max(axis=1) / bound).max())
    assert 0.995 < max(used) <= 1
    assert np.isnan(with_gains(a[None], g, 1e3 * weights, h.T)).any()


def stepped(plant, rest, backup, e, rng):
    """The next e from each of these, with all else that the backup must bear near its extremes."""
    ball, box = (part[0] for part in backup.under_backup(backup.funnel))
    f = rng.uniform(-4, 4, (SAMPLES, box.shape[1])).clip(-1, 1)
    ages, z = delayed(plant, e @ ball.T + f @ box.T, rng)
    moved = f[:, backup.sliding] @ backup.slide[0, : backup.at.d].T
    return (path(plant, rest, z, ages)[-1] - moved) @ backup.metric[0].T


@pytest.mark.parametrize("case", [*SOME, *CASES[::5]], ids=str)
@pytest.mark.parametrize(("inner", "slide"), [(1.0, 0), (0.4, 1), (0.05, 20)])
def test_with_sectors_the_corners_hold_the_image_of_the_inner_copy(case, inner, slide):
    plant, rng = plant_of(*case), np.random.default_rng(5)
    rest, backup = around(plant, 0.1)
    backup = backup._replace(sectors=True, inner=np.array([inner]), slide=slide * backup.slide)
    e, c = (
        inner * unit(rng.normal(size=(SAMPLES, backup.at.d))),
        unit(rng.normal(size=(50, backup.at.d))),
    )
    after, (a, columns) = stepped(plant, rest, backup, e, rng), backup._corners(backup.inner)
    bound = (inner * np.linalg.norm(c @ a[0], axis=-1) + support(columns[0], c)).max(axis=0)
    assert 0.7 < (after @ c.T / bound).max() <= 1
    proved = min(backup.growth(np.array([decay])).max() for decay in (0.2, 0.5, 0.8, 0.9, 0.96))
    assert 0.5 < np.linalg.norm(after, axis=1).max() / inner / proved**0.5 <= 1


@pytest.mark.parametrize("case", SOME, ids=str)
def test_with_sectors_the_drift_holds_the_gap_between_two_runs(case):
    plant, rng = plant_of(*case), np.random.default_rng(6)
    rest, backup = around(plant, 0.1, size=0.4)
    backup, d = backup._replace(sectors=True, unseen=0 * backup.unseen), backup.at.d
    ball, box = backup.under_backup(backup.funnel)
    ages, z = delayed(plant, drawn(Spread(0.999 * ball, box), rng), rng)
    gap = 1e-3 * unit(rng.normal(size=(SAMPLES, d))) @ ball[0].T
    apart = path(plant, rest, z + gap, ages)[-1] - path(plant, rest, z, ages)[-1]
    proved = backup.drift(backup.funnel, np.array([0.999]))[0].max()
    assert np.linalg.norm(1e3 * apart @ backup.metric[0].T, axis=1).max() <= proved**0.5


@pytest.mark.parametrize("d", shell.CUTS)
def test_the_pieces_cover_the_shell(d):
    rng, (centres, columns) = np.random.default_rng(d), shell.pieces(d, np.array([0.3]))
    radii = 0.3 ** (rng.integers(0, 7, (600, 1)) / 6) * (1 + rng.uniform(-1e-4, 1e-4, (600, 1)))
    e = unit(rng.normal(size=(600, d))) * radii.clip(0.3 + 1e-9, 1 - 1e-9)
    assert (
        abs(times(np.linalg.inv(columns), e[:, None] - centres)).max(axis=2).min(axis=1).max() <= 1
    )


@pytest.mark.parametrize("case", [*SOME, (FORCES["div"], False, None), ("x", True, None)], ids=str)
@pytest.mark.parametrize("slide", [0, 12])
def test_each_piece_of_a_shell_holds_its_step(case, slide):
    plant, rng = plant_of(*case), np.random.default_rng(7)
    rest, backup = around(plant, 0.1)
    backup = backup._replace(inner=np.array([0.5]), slide=slide * backup.slide)
    bounds = shell.outward(plant, Layout.of(plant).at_rest(rest[None]), backup)[0]
    which = rng.choice(rng.choice(len(bounds), 24), SAMPLES)
    centres, columns = (part[0, which] for part in shell.pieces(backup.at.d, backup.inner))
    e = centres + times(columns, rng.uniform(-4, 4, centres.shape).clip(-1, 1))
    change = (stepped(plant, rest, backup, e, rng) ** 2 - e**2).sum(axis=1)
    assert -0.06 < (change / (centres**2).sum(axis=1) - bounds[which]).max() <= 0


def test_a_shell_that_meets_a_pole_has_no_bound():
    rest, backup = around(plant := plant_of(FORCES["log"]), -0.2, size=1.0)
    with np.errstate(all="ignore"):
        bounds = shell.outward(plant, rest[None], backup._replace(inner=np.array([0.3])))
    assert np.isnan(bounds).any() and np.isfinite(bounds).any()


def test_an_effort_allows_just_the_commands_of_its_spread():
    rng, backup = np.random.default_rng(8), around(plant_of(CURVED), 0.1)[1]
    effort, e = np.array([[[3.0, -1, 2]]]), unit(rng.normal(size=(SAMPLES, 2)))
    slide, unseen, sides = np.split(np.sign(rng.normal(size=(SAMPLES, 4))), [1, 3], axis=1)
    x = e @ backup.funnel.ball[0].T + slide @ backup.slide[0, :2].T
    u = (0.3 * sides - (x + unseen @ backup.unseen.T) @ effort[0, :, :2].T) / 2
    rows = np.vstack([np.eye(3, 5), effort[0] @ np.eye(3, 5)])
    reached = abs(np.hstack([x, u]) @ rows[:, :3].T).max(axis=0)
    assert reached == pytest.approx(backup.under_effort(effort, 0.3).reach(rows)[0], rel=2e-3)
    assert np.isnan(backup.under_effort(0 * effort, 0.3).reach(rows)).all()


def test_an_errors_length_keeps_its_direction_and_takes_the_better_way():
    metric, thin = np.array([[[[1.0, -1], [0, 0.1]]]]), np.array([[[1.0, 2], [1, 2]]])
    for errors in ([thin, 9 * thin], [9 * thin, thin]):
        assert conditions.error_in(metric, np.array(errors)) == pytest.approx(0.3)
    boxes = np.array([[np.diag([1.0, 5])], [np.diag([5.0, 1])]])
    assert conditions.error_in(metric, boxes) == pytest.approx(np.hypot(2, 0.1))


@pytest.mark.parametrize("case", [("u**2", False), ("u**2", True)], ids=str)
@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_the_shields_room_leaves_enough_for_the_error_of_each_effort(case, weight):
    plant, rng = plant_of(*case), np.random.default_rng(9)
    rest, backup = around(plant, 0.1, size=0.1)
    local, reach, effort = backup.local, np.array([[0.8]]), weight * np.eye(1, 3, 2)[None]
    backup = backup._replace(unseen=0 * backup.unseen, slide=0 * backup.slide)
    more = np.array([[[0], [0.01]]])
    room = conditions.shield_room(backup, backup.metric[:, None], reach, effort, more).item()
    ages, z = delayed(plant, drawn(backup.under_any(reach), rng), rng)
    z[:, 2] *= rng.uniform(0, 1.5, SAMPLES).clip(max=1)
    errors = path(plant, rest, z, ages)[-1] - z[:, :3] @ local.step[0, :, :3].T - local.offset
    lengths = np.linalg.norm(
        (errors + [[[1]], [[-1]]] * more[..., 0]) @ backup.metric[0].T, axis=-1
    )
    passed = abs(weight * z[:, 2]) <= room
    level = np.sqrt(room**2 - (weight * z[passed, 2]) ** 2) + lengths[:, passed]
    assert 0.85 < level.max() <= 1


def test_away_from_a_rest_a_delay_that_ends_between_samples_is_not_its_mean():
    """The past command differs from the present one there, so the order of the two counts."""
    plant, rng = plant_of("x", False, "half"), np.random.default_rng(10)
    centre, rest = np.array([[0.1, 0.02, 0.5, -0.03]]), np.array([0.1, 0.02, -0.03])
    local, spread = sampled(plant, tangent(plant, centre)), box_of(0.5 * np.eye(7, 1, -6)[None])
    ages, z = delayed(plant, np.zeros((SAMPLES, 7)), rng)
    after = path(plant, rest, z + 0.53 * np.eye(7)[2], ages)[-1]
    columns = local.pushes(*remainder(local, spread).sizes[:2], False)
    assert 0.3 < use_of(after - z @ local.step[0].T - local.offset, columns) <= 1


def scalar(formula, size, kind="next"):
    """A plant of one state round 0, and the backup u = x in the funnel |x| <= size."""
    keys = {"inputs": ["u"], "x_point": 0, "u_point": 0, "dt": 0.1, "load": 0, "noise": 0}
    plant = formula_plant({kind: {"x": formula}, "reference_min": -1, "reference_max": 1} | keys)
    local, one = sampled(plant, tangent(plant, np.zeros((1, 2)))), np.ones((1, 1, 1))
    return plant, Backup(Layout.of(plant), local, one / size, one, np.zeros((1, 2, 1)), 0 * one[0])


@pytest.mark.parametrize("cube", ["x * x * x", "x * x * u", "u * (x * x)"])
def test_sectors_nearly_meet_a_cube(cube):
    """x+ = x / 2 + x^3 has a gain of 1/2 + x^2, and a slope of 1/2 + 3 x^2."""
    backup, decay = scalar(f"x / 4 + u / 4 + {cube}", 0.3)[1], np.array([1 - 1e-4])
    backup = backup._replace(sectors=True, inner=np.array([0.8]))
    assert 0 <= backup.growth(decay).max() ** 0.5 - (0.5 + 0.24**2) < 0.015
    assert 0 <= backup.drift(backup.funnel, decay)[0].max() ** 0.5 - (0.5 + 3 * 0.3**2) < 0.03


def test_sectors_allow_for_the_drift_within_a_period():
    backup = scalar("1 + u + x * x * x", 1e-5, "rates")[1]._replace(sectors=True)
    assert 0.1**4 / 4 <= 1e-5 * abs(backup._corners(1.0)[1][..., :-1]).sum(axis=-1).max() < 2e-4


def test_a_shell_nearly_meets_a_square():
    plant, backup = scalar("x / 4 + u / 4 + x * x", 1.0)
    backup = backup._replace(inner=np.array([0.2]))
    (centres, columns), sides = shell.pieces(1, backup.inner), np.linspace(-1, 1, 41)
    e = centres[0] + columns[0, :, 0] * sides
    true = ((e / 2 + e**2) ** 2 - e**2).max(axis=1) / centres[0, :, 0] ** 2
    spare = shell.outward(plant, np.zeros((1, 2)), backup)[0] - true
    assert 0 <= spare.min() < 0.02


def test_a_quadratic_on_a_box_is_within_its_bound():
    form = np.array([[-1.0, 0.5, 0], [0.5, 2, 0], [0, 0, -3]])  # largest at f = (1, 0)
    assert shell.largest_value(form) == 2
