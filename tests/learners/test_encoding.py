import jax
import numpy as np
import pytest
from scipy.stats import rankdata

from jaxcausal.learners import Encoding
from jaxcausal.learners.encoding import RankMap

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        (RNG.lognormal(0, 2, 1000), 1 / 32),
        (RNG.poisson(2, 1000) * 1.0, 1e-5),
        (RNG.exponential(size=1000) * (RNG.random(1000) < 0.2), 1 / 16),
        (RNG.normal(1e6, 1e-2, 1000), 1 / 32),
    ],
    ids=["skewed", "ties", "mostly zero", "far from zero"],
)
def test_ranks_follow_the_training_data(values, tolerance):
    ranks = rankdata(values)
    x = Encoding.of(values[None])(values[None])
    np.testing.assert_allclose(x.ranks[0], (ranks - ranks.min()) / np.ptp(ranks), atol=tolerance)
    np.testing.assert_allclose([x.values.mean(), x.values.std()], [0, 1], atol=1e-4)


def test_new_values_use_the_training_map():
    encoding = Encoding.of(np.array([[10, 20, np.nan, 60]]))
    ranks = encoding(np.array([[-1e9, 15, 40, 1e9]])).ranks
    np.testing.assert_allclose(ranks[0], [0, 0.25, 0.75, 1], atol=1e-6)


def test_compiled_code_uses_the_same_map():
    values = RNG.lognormal(0, 1, (3, 500))
    encoding = Encoding.of(values)
    x = encoding(values * 1.5)
    np.testing.assert_allclose(
        jax.vmap(RankMap.__call__)(encoding.ranks, x.values), x.ranks, atol=1e-6
    )
