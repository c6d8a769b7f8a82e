"""Limits on the outputs, and boxes of states that are not symmetric."""

import numpy as np
import pytest

import steadyhand
from steadyhand.errors import InputError

LAG = {"A": [[-1.0]], "B": [[1.0]], "dt": 0.1, "reference_min": 0, "reference_max": 1}


def tank(**keys):
    return steadyhand.nonlinear_plant(
        lambda x, u, p: u - x**3, x_point=[1.0], u_point=[1.0], dt=0.1,
        reference_min=1, reference_max=2, **keys,
    )  # fmt: skip


def test_a_side_that_is_not_given_is_free():
    box = steadyhand.linear_plant(**LAG, y_max=1.5).output_box
    assert (box.low, box.high) == (-np.inf, 1.5)
    assert steadyhand.linear_plant(**LAG, y_min=-np.inf).y_min is None


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"y_min": 2, "y_max": -2}, "swap"),
        ({"y_min": np.inf}, "swap"),
        ({"y_max": 0.9}, "references"),
        ({"y_min": 0, "y_point": -1}, "operating point"),
        ({"y_min": [0, 0]}, "1 entries"),
        ({"y_max": np.nan}, "NaN"),
    ],
)
def test_bad_limits_are_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        steadyhand.linear_plant(**LAG, **keys)


def test_a_box_keeps_both_sides_and_may_end_at_the_operating_point():
    box = tank(state_min=1, state_max=2.5).state_box
    assert (box.low, box.high) == (1, 2.5)
    with pytest.raises(InputError, match="x_point lies outside"):
        tank(state_min=1.1)
    with pytest.raises(InputError, match="swap"):
        tank(state_min=2, state_max=0)
