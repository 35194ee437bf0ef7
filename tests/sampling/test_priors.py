import jax
import numpy as np
import pytest
from scipy import stats

import jaxcausal as jc


@pytest.mark.parametrize(("low", "mode", "high"), [(-44, -44, 0), (0.5, 1, 1), (1, 2, 7)])
def test_triangular_matches_scipy(low, mode, high):
    ours, theirs = (
        jc.Triangular(low, mode, high),
        stats.triang((mode - low) / (high - low), low, high - low),
    )
    q = np.linspace(0.01, 0.99, 25)
    x = theirs.ppf(q)
    np.testing.assert_allclose(ours.icdf(q), x, rtol=1e-5)
    np.testing.assert_allclose(ours.cdf(x), q, atol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda d: d.log_prob(x))(ours), theirs.logpdf(x), atol=1e-4)
    np.testing.assert_allclose([ours.mean, ours.variance], theirs.stats(), rtol=1e-5)
    assert (
        stats.kstest(np.asarray(ours.sample(jax.random.key(0), (20_000,))), theirs.cdf).pvalue
        > 1e-4
    )


def test_the_papers_order_of_arguments_is_refused():
    with pytest.raises(ValueError, match="low <= mode <= high"):
        jc.Triangular(-44, 0, -44)
