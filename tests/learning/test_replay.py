import jax
import numpy as np
import pytest

from steadyhand.errors import InputError
from steadyhand.learning import replay
from steadyhand.learning.environment import Transition


def numbered(numbers):
    number = np.float32(numbers)
    column = number[..., None]
    return Transition(column, column, number, column, number, {"tag": np.int32(numbers)})


def held(buffer):
    batch = jax.jit(replay.sample, static_argnums=2)(buffer, jax.random.PRNGKey(0), 5000)
    assert all(
        (leaf.ravel() == batch.reward).all()
        for leaf in jax.tree.map(np.array, jax.tree.leaves(batch))
    )
    return np.unique(batch.reward, return_counts=True)


def test_it_holds_the_newest_when_the_insert_size_does_not_divide_the_capacity():
    buffer = replay.empty(numbered(0), 10)
    for added in range(3, 25, 3):
        buffer = replay.add(buffer, numbered(np.arange(added - 3, added) + 1))
        numbers, counts = held(buffer)
        assert buffer.size == min(added, 10)
        np.testing.assert_array_equal(numbers, np.arange(1, added + 1)[-10:])
        np.testing.assert_allclose(counts, counts.mean(), rtol=0.2)


def test_rows_that_are_masked_or_not_finite_take_no_room():
    batch = numbered([1, 2, 3, 4])._replace(action=np.float32([[1], [np.inf], [3], [4]]))
    buffer = replay.add(replay.empty(numbered(0), 10), batch, np.array([True, True, False, True]))
    assert buffer.size == buffer.position == 2
    np.testing.assert_array_equal(held(buffer)[0], [1, 4])


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        replay.empty(numbered(0), 10**9)
    with pytest.raises(InputError, match="do not fit"):
        replay.add(replay.empty(numbered(0), 10), numbered(np.arange(11)))
