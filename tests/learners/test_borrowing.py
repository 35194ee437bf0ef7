"""The slopes that a wave borrows from the others."""

import numpy as np
from scipy.special import ndtr

from jaxcausal.learners import Predictors, Regression
from jaxcausal.learners.borrowing import borrowed_slopes

SLOPES = np.array([0.7, -0.4, 0, 0])


def wave(rng, intercept, slopes=SLOPES, weight=1.0, rows=1500):
    x = rng.standard_normal((4, rows))
    y = rng.random(rows) < ndtr(intercept + slopes @ x)
    return Regression(Predictors(x, x), 1.0 * y, np.full(rows, weight))


def test_waves_with_no_events_or_no_rows_lend_nothing():
    rng = np.random.default_rng(0)
    waves = [wave(rng, 0.5), wave(rng, 1), wave(rng, 1.5), wave(rng, 50), wave(rng, 0, weight=0)]
    for slopes in borrowed_slopes(waves, [np.eye(4)] * 5):
        np.testing.assert_allclose(slopes, SLOPES, atol=0.12)


def test_a_wave_does_not_borrow_from_itself():
    rng = np.random.default_rng(0)
    waves = [wave(rng, 0, -SLOPES), *(wave(rng, 0) for _ in range(3))]
    np.testing.assert_allclose(borrowed_slopes(waves, [np.eye(4)] * 4)[0], SLOPES, atol=0.12)
