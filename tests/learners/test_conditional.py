"""Conditional distributions, against SciPy's."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats

from jaxcausal.learners import Conditional, Gaussian, Logit, Probit
from jaxcausal.learners.completion import complete
from jaxcausal.learners.numpyro_learner import Standardised
from jaxcausal.learners.protocol import as_learner

CHANCES = np.float32([0.02, 0.3, 0.55, 0.97])
ROWS = jnp.ones(4)


def laplace():
    """A user's own, with no quantile function."""
    law = dist.Laplace(ROWS, 2.0)
    parts = {"mean": law.mean, "scale": law.variance**0.5, "log_density": law.log_prob}
    return complete(SimpleNamespace(**parts, cdf=law.cdf), Conditional)


@pytest.mark.parametrize(
    ("make", "law"),
    [(lambda: Gaussian(ROWS, 2 * ROWS), stats.norm), (laplace, stats.laplace)],
)
def test_a_shifted_and_scaled_conditional_is_that_of_the_shifted_and_scaled_value(make, law):
    ours, theirs = make().rescaled(5.0, 3.0), law(8, 6)
    values = np.float32(theirs.ppf(CHANCES))
    np.testing.assert_allclose(ours.quantile(CHANCES), values, atol=1e-3)
    np.testing.assert_allclose(ours.sample(CHANCES), values, atol=1e-3)
    np.testing.assert_allclose(ours.cdf(values), CHANCES, atol=1e-5)
    np.testing.assert_allclose(
        ours.timed_log_density(values, None), theirs.logpdf(values), atol=1e-5
    )
    np.testing.assert_allclose([ours.mean, ours.scale], [[8] * 4, [theirs.std()] * 4], rtol=1e-6)


@pytest.mark.parametrize(("family", "link"), [(Probit, stats.norm), (Logit, stats.logistic)])
def test_a_binary_conditional_has_bernoullis_quantiles(family, link):
    ours, theirs = family(0.3 * ROWS), stats.bernoulli(link.cdf(0.3))
    np.testing.assert_array_equal(ours.quantile(CHANCES), theirs.ppf(CHANCES))
    values = np.float32([-1, 0, 0.5, 1])
    np.testing.assert_allclose(ours.cdf(values), theirs.cdf(values), rtol=1e-6)
    np.testing.assert_allclose(ours.scale, theirs.std(), rtol=1e-6)


def test_a_numpyro_count_has_its_quantiles():
    ours = Standardised(dist.Poisson(4 * ROWS), jnp.float32(3.3), jnp.float32(1.7))
    np.testing.assert_array_equal(ours.value(ours.quantile(CHANCES)), stats.poisson(4).ppf(CHANCES))


def test_what_has_no_default_is_named():
    bare = complete(SimpleNamespace(mean=ROWS, scale=ROWS), Conditional)
    assert not bare.whole
    with pytest.raises(NotImplementedError, match="does not define cdf"):
        bare.quantile(CHANCES)
    with pytest.raises(AttributeError, match="log_density"):
        bare.log_density(ROWS)


def test_a_learner_needs_only_a_model():
    learner = as_learner(SimpleNamespace(model=print, formula="x"))
    assert (learner.formula, learner.pooled, learner.timed) == ("x", False, False)
    with pytest.raises(TypeError, match="A learner is such as"):
        as_learner("trees")
