import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxcausal.indication import first_passage
from jaxcausal.indication.model.likelihood import with_filter

ETA = np.array([-1, -0.5, -1.5, 0, -1])
passage = jax.jit(first_passage, static_argnums=2)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def test_the_reference_values():
    assert np.exp(passage(ETA, 0.8, "exact")[-1]) == pytest.approx(0.26346279, abs=1e-8)
    assert np.exp(passage(ETA, 0.8, "kalman")[-1]) == pytest.approx(0.265048, abs=1e-6)


@pytest.mark.parametrize("rho", [-0.9, 0.0, 0.98])
def test_no_signal_is_a_gaussian_orthant(rho):
    root = np.linalg.inv(np.eye(5) - rho * np.eye(5, k=-1))
    covariance = root @ root.T + np.eye(5)
    none = [
        stats.multivariate_normal(cov=covariance[:k, :k], seed=0).cdf(-ETA[:k]) for k in range(1, 6)
    ]
    np.testing.assert_allclose(
        np.exp(passage(ETA, rho, "exact")), -np.diff([1, *none, 0]), atol=4e-5
    )


def fine_grid(eta, rho):
    points = np.linspace(-45, 45, 451)
    mass, moves, out = (
        0.2 * stats.norm.pdf(points),
        0.2 * stats.norm.pdf(points[:, None], rho * points),
        [],
    )
    for own in eta:
        out.append(mass @ special.ndtr(points + own))
        mass = moves @ (mass * special.ndtr(-points - own))
    return np.log([*out, mass.sum()])


@jax.jit
def in_lanes(eta, rho):
    """The sampler's own filter, on two people end to end."""
    fresh, cells = (
        np.arange(730)[:, None] % 365 == 0,
        jax.numpy.tile(eta, 2)[:, None].astype("float32"),
    )
    first, later = with_filter("exact", rho, lambda run: run(rho, fresh, cells))
    return jax.numpy.log(jax.numpy.append(first[365:], later[-1]))


@pytest.mark.parametrize("rho", [-0.98, 0.0, 0.5, 0.7, 0.9, 0.98])
def test_a_year_matches_a_fine_grid_and_adds_up_to_one(rho):
    eta = np.sqrt(1 + 1 / (1 - rho**2)) * (-2.6 + 0.3 * np.sin(np.arange(365) / 9))
    expected, ours = fine_grid(eta, rho), passage(eta, rho, "exact")
    likely = expected > -20
    np.testing.assert_allclose(ours[likely], expected[likely], atol=2e-4)
    assert np.exp(ours).sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(np.exp(in_lanes(eta, rho)), np.exp(expected), rtol=1e-3, atol=1e-7)


def test_the_written_out_adjoint_is_the_gradient():
    eta, weights = -4 + np.sin(np.arange(365.0)), np.random.default_rng(0).random(366)
    ours, expected = (
        jax.jit(jax.grad(lambda *a, f=f: weights @ jax.numpy.exp(f(*a)), (0, 1)))(eta, 0.6)
        for f in (in_lanes, first_passage)
    )
    np.testing.assert_allclose(ours[0], expected[0], atol=2e-6)
    np.testing.assert_allclose(ours[1], expected[1], atol=1e-4)


@pytest.mark.parametrize("method", ["exact", "kalman"])
@pytest.mark.parametrize("x64", [True, False])
def test_gradients_are_finite_in_the_far_tails(method, x64):
    eta = np.array([[-40.0, -40, 40, 0], [40, -40, 0, 200], [-12, 8, 8, 8]])
    with jax.enable_x64(x64):
        total = jax.value_and_grad(lambda *a: first_passage(*a, method).sum(), (0, 1))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.jit(total)(eta, 0.9)))


def test_the_limits_of_the_arguments():
    assert np.isnan(passage(ETA, 0.99, "exact")).all()
    assert passage(np.zeros((2, 3, 4)), 0.5, "kalman").shape == (2, 3, 5)
    with pytest.raises(ValueError, match="exact"):
        first_passage(ETA, 0.5, "grid")
