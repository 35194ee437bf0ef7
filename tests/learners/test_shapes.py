"""A learned shape's distribution against SciPy and quadrature, and Geweke's test of its kernel."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxcausal as jc
from jaxcausal.learners import Columns, Gaussian, Predictors, Regression
from jaxcausal.learners.shapes.distribution import Warped
from jaxcausal.learners.shapes.kernel import ShapedKernel
from jaxcausal.learners.shapes.mixture import Mixture
from jaxcausal.learners.shapes.prior import PARAMETERS
from jaxcausal.learners.shapes.warp import KNOTS, UNBOUNDED, Warp
from jaxcausal.runtime.arrays import single_precision, stack
from jaxcausal.tables.values.shape import Shape
from tests.learners.shape_reference import unwarp

WEIGHT, MEAN, SD = np.array([0.8, 0.2]), np.array([-0.2, 1.0]), np.array([0.6, 1.5])
WARP = Warp(
    np.geomspace(0.1, 8, KNOTS), np.geomspace(4, 0.2, KNOTS + 1), -2.0, np.array([0.1, UNBOUNDED])
)


@jax.jit
def ask(y, uniform):
    rows = np.ones(len(y), np.float32)
    latent = Mixture(WEIGHT, MEAN[:, None] * rows, SD[:, None] * rows)
    own = Warped(*jax.tree.map(jnp.asarray, single_precision((WARP, latent))))
    cell = jnp.stack([jnp.where(y < 1, jnp.inf, 0.5), 0.5 * rows])
    weight, points = own.points(uniform)
    return {
        "cdf": own.cdf(y),
        "density": jnp.exp(own.log_density(y)),
        "count": jnp.exp(own.log_likelihood(y, cell)),
        "quantile": own.quantile(uniform),
        "stretched": own.rescaled(3.0, 2.0).quantile(uniform),
        "mean": own.mean,
        "sampled mean": jnp.sum(weight * points, axis=0),
    }


def latent_cdf(u):
    return stats.norm.cdf(np.asarray(u)[..., None], MEAN, SD) @ WEIGHT


def test_the_distribution_is_that_of_the_unwarped_mixture():
    latent = np.linspace(-4.5, 7, 4000)
    y, uniform = unwarp(WARP, latent), latent_cdf(latent)
    found = ask(y, uniform)
    assert y.min() > 0
    np.testing.assert_allclose(found["cdf"], uniform, atol=1e-5)
    np.testing.assert_allclose(found["quantile"], y, rtol=3e-3)
    np.testing.assert_allclose(found["stretched"], 3 + 2 * y, rtol=3e-3)
    area = integrate.cumulative_trapezoid(found["density"], y, initial=0)
    np.testing.assert_allclose(area, uniform - uniform[0], atol=1e-3)


def test_means_and_the_probabilities_of_counts():
    counts = np.arange(4000.0)
    found = ask(counts, (counts + 0.5) / len(counts))
    latent = np.linspace(-12, 14, 200_001)
    y = unwarp(WARP, latent)
    mean = np.diff(latent_cdf(latent)) @ (y[1:] + y[:-1]) / 2
    np.testing.assert_allclose([found["mean"][0], found["sampled mean"].mean()], mean, rtol=2e-3)
    expected = np.diff(latent_cdf(np.interp(counts[:25] + 0.5, y, latent)), prepend=0)
    np.testing.assert_allclose(found["count"][:25], expected, rtol=2e-3)


ROWS, REPLICATES, SWEEPS = 30, 3000, 10
LIMIT = 4.5  # With 60 statistics in each of three tests, a right sampler fails once in 800 seeds.


@dataclass(frozen=True)
class Level:
    """y ~ Normal(level, 0.7² / precision), with a standard normal prior; or wrongly, with no precision."""

    right: bool = True

    def init(self, data, columns):
        return np.float32(0)

    def step(self, key, state, data, settled, precision):
        weight = data.weight * (precision if self.right else 1) / 0.7**2
        total = 1 + weight.sum()
        return weight @ data.y / total + jax.random.normal(key) / jnp.sqrt(total)

    def draw(self, state):
        return state

    def conditional(self, draw, x):
        return Gaussian(draw + 0 * x.values[0], jnp.float32(0.7))


def geweke(shape, inner):
    """The statistics that change when exact draws of parameters and data go through the kernel."""
    rng, kernel = np.random.default_rng(0), ShapedKernel(inner)
    values = rng.normal(size=(2, ROWS)).astype(np.float32)
    x, weight = Predictors(values, values), np.float32(np.arange(ROWS) > 1)

    def observe(y):
        if not shape.discrete:
            return Regression(x, y, weight, cell=np.zeros((2, ROWS)))
        y = np.clip(y.round(), shape.low, shape.high)
        return Regression(
            x, y, weight, cell=np.where([y == shape.low, y == shape.high], np.inf, 0.5)
        )

    pilot = observe(rng.gamma(2, size=ROWS))
    none = np.zeros(2, int)
    start = kernel.init(
        pilot, Columns(none == 0, np.arange(2), none, np.array([False, True]), 1, shape=shape)
    )
    parameters, levels = rng.normal(size=(REPLICATES, PARAMETERS)), rng.normal(size=REPLICATES)
    shapes = jax.device_get(jax.jit(jax.vmap(lambda own: start.prior.shape(own)))(parameters))
    data = []
    for k, level in enumerate(levels):
        own = jax.tree.map(lambda leaf, k=k: leaf[k], shapes)
        which = 1 * (rng.random(ROWS) < own.weights[1])
        terms = np.clip(values[own.spread.columns], -3, 3) - own.spread.centres[:, None]
        residual = own.offsets[which] + 0.7 * own.ratios[which] * rng.normal(size=ROWS)
        data.append(observe(unwarp(own.warp, level + np.exp(own.spread.slopes @ terms) * residual)))

    def change(replicate):
        key, level, own, data = replicate
        first = start._replace(inner=level, parameters=own)

        def statistics(state):
            rows = kernel.conditional(kernel.draw(state), x).log_likelihood(data.y, data.cell)
            both = jnp.append(state.parameters, state.inner)
            return jnp.concatenate([both, both**2, (weight @ jnp.tanh(rows / 5))[None]])

        def sweep(state, key):
            return kernel.step(key, state, data, jnp.array(True)), None

        last = jax.lax.scan(sweep, jax.tree.map(jnp.asarray, first), jax.random.split(key, SWEEPS))[
            0
        ]
        return statistics(last) - statistics(first)

    keys = jax.random.split(jax.random.key(0), REPLICATES)
    replicates = keys, *single_precision((levels, parameters, stack(data)))
    changes = np.asarray(jax.jit(lambda own: jax.lax.map(change, own))(replicates), float)
    assert (changes[:, 0] != 0).mean() > 0.9
    z = changes.mean(axis=0) / changes.std(axis=0) * np.sqrt(REPLICATES)
    return {k: round(z[k], 1) for k in np.flatnonzero(~(np.abs(z) < LIMIT))}


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [Shape(), Shape(step=1.0, low=0.0), Shape(numbers=(0, 1, 2, 3), low=0, high=3)],
    ids=["continuous", "count", "ordinal"],
)
def test_the_kernel_keeps_the_joint_distribution(shape):
    assert not geweke(shape, Level())


@pytest.mark.slow
def test_ignoring_each_rows_precision_is_caught():
    assert geweke(Shape(), Level(right=False))


def test_a_linear_model_with_known_precisions_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    values, precision = rng.normal(size=(1, 400)), np.exp(rng.normal(1, 1, 400))
    y = 0.5 * values[0] + rng.normal(size=400) / np.sqrt(precision)
    data = single_precision(Regression(Predictors(values, values), y, np.ones(400)))
    kernel, one = jc.GLM().model("gaussian"), np.ones(1, bool)
    state = kernel.init(data, Columns(one, np.arange(1), np.arange(1), ~one, 1))
    step = jax.vmap(
        lambda key: kernel.step(key, state, data, True, precision.astype(np.float32))[0]
    )
    draws = jax.jit(step)(jax.random.split(jax.random.key(0), 4000))
    design = np.vstack([np.ones(400), values]).T * np.sqrt(precision)[:, None]
    slopes, squares = np.linalg.lstsq(design, y * np.sqrt(precision))[:2]
    errors = np.sqrt(squares / 400 * np.diag(np.linalg.inv(design.T @ design)))
    np.testing.assert_allclose(draws.noise.mean(), np.sqrt(squares / 400), rtol=0.005)
    np.testing.assert_allclose(
        draws.coefficient.mean(axis=0), slopes, atol=4 * errors.max() / 4000**0.5
    )
    np.testing.assert_allclose(draws.coefficient.std(axis=0), errors, rtol=0.05)
