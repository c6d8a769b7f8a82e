import jax
import numpy as np
import pytest

from steadyhand.learning.advantages import generalised_advantages, minibatches

deal = jax.jit(minibatches, static_argnums=(2, 3))


def test_advantages_stop_at_an_end_and_at_a_step_left_out():
    td_error = np.float32([1, 2, 4, np.nan, 16, 32])[:, None]
    decay = np.float32([0.5, 0, 0.5, np.nan, 0.5, 0.5])[:, None]
    advantage = generalised_advantages(td_error, decay, np.isfinite(td_error))
    np.testing.assert_array_equal(advantage[:, 0], [2, 2, 4, np.nan, 32, 32])


@pytest.mark.parametrize("share", [1.0, 0.6])
def test_each_epoch_sees_every_kept_row_and_no_other(share):
    keep = np.random.default_rng(0).random(96) < share
    epochs = np.asarray(deal(jax.random.PRNGKey(0), keep, 12, 400)).reshape(400, -1)
    assert all(set(epoch) == set(np.flatnonzero(keep)) for epoch in epochs)


def test_distant_rows_share_a_minibatch_by_chance_alone():
    batches = np.asarray(deal(jax.random.PRNGKey(0), np.ones(96, bool), 12, 400))
    holds_first = batches[(batches == 0).any(axis=1)]
    together = np.bincount(holds_first.ravel(), minlength=96) / 400
    np.testing.assert_allclose(together[8:-8], 1 / 8, atol=0.06)
