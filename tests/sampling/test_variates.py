import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcausal.sampling import variates
from jaxcausal.sampling.seeds import as_key

COUNT = 100_000
LEVEL = 1e-4


@pytest.mark.parametrize("shape", [1e-4, 0.3, 1, 50])
def test_log_gamma(shape):
    draws = jax.jit(variates.log_gamma)(as_key(0), jnp.full(COUNT, shape, jnp.float32))
    assert stats.kstest(np.asarray(draws, float), stats.loggamma(shape).cdf).pvalue > LEVEL


@pytest.mark.parametrize("mean", [-30, -9.5, -8.5, -2, 0, 7])
def test_positive_normal(mean):
    uniform = variates.open_uniform(as_key(0), (COUNT // 10,))
    draws = np.asarray(variates.positive_normal(jnp.float32(mean), uniform), float)
    assert stats.kstest(draws, stats.truncnorm(-mean, np.inf, loc=mean).cdf).pvalue > LEVEL


def test_the_extreme_uniforms_are_inside_the_interval_and_choose_real_options():
    ends = variates.to_unit_interval(jnp.array([0, 2**32 - 1], jnp.uint32))
    assert 0 < ends[0] < ends[1] < 1
    assert np.isfinite(variates.normal_quantile(ends)).all()
    assert variates.choose(jnp.array([0, 0.3, 0, 0.7, 0]), ends).tolist() == [1, 3]


def test_a_lattice_step_keeps_its_target():
    start = np.log(np.random.default_rng(0).gamma(2, size=COUNT))

    def move(key, x):
        return x + variates.lattice_step(key, lambda d: 2 * (x + d) - jnp.exp(x + d), 0.3, points=6)

    moved = np.asarray(jax.jit(jax.vmap(move))(jax.random.split(as_key(0), COUNT), start), float)
    assert np.corrcoef(start, moved)[0, 1] < 0.8
    assert stats.kstest(moved, stats.loggamma(2).cdf).pvalue > LEVEL
