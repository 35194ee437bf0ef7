"""Bayesian linear, probit and logistic regression."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy import optimize, special

from jaxcausal.learners.families import Gaussian, Logit, Probit
from jaxcausal.learners.probit import Outcomes
from jaxcausal.learners.protocol import Columns, Family, Model, Predictors, Regression
from jaxcausal.learners.screening import confounders
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import log_gamma, normal_quantile, open_uniform
from jaxcausal.tables.formula import Formula

type Link = Literal["probit", "logit"]

_LEAPS = 8
_SLOPE_SCALE = {"probit": 0.75, "logit": 1.25}
_PLAIN = 3
_CROWD, _ROUNDS, _NARROWEST = 20, 8, 0.02
_MAX_CONDITION = 5e4


@dataclass(frozen=True)
class GLM:
    """A linear model for a continuous variable, and a probit or logistic one for a discrete variable.

    Attributes:
        formula: The predictors, such as `"age + lag(sbp) + running_mean(bmi):smoker"`. By default
            they are the whole history.
        pooled: Whether all waves share the coefficients and the noise, each with its own intercept.
            It needs a formula.
        link: "probit" or "logit", for discrete variables, survival and attendance.

    Example:
        glm = jc.GLM()
        pooled_logistic = jc.GLM("age + smoker + sbp", pooled=True, link="logit")
    """

    formula: str | None = None
    _: KW_ONLY
    pooled: bool = False
    link: Link = "probit"

    timed: ClassVar[bool] = False
    learns_shapes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.link not in _SLOPE_SCALE:
            raise ValueError(f'link must be "probit" or "logit", not {self.link!r}.')
        if self.formula is not None:
            Formula.parse(self.formula)
        elif self.pooled:
            raise ValueError("pooled=True needs a formula, since the history grows with each wave.")

    def model(self, family: Family) -> "LinearKernel | BinaryKernel":
        """Make the kernel for one response. A g-computation calls this.

        Args:
            family: `"gaussian"` for a continuous response, or `"probit"` for a binary one.

        Returns:
            A Gibbs kernel of a linear, probit or logistic regression.

        Example:
            glm.model("gaussian")
        """
        return LinearKernel() if family == "gaussian" else BinaryKernel(self.link)


class LinearDraw(NamedTuple):
    """The intercept and slopes, and the noise's standard deviation."""

    coefficient: Float[Array, " term"]
    noise: Float[Array, ""]


def _terms(x: Predictors) -> Float[Array, "term row"]:
    return jnp.concatenate([jnp.ones((1, x.values.shape[1]), x.values.dtype), x.values])


def _score(coefficient: Array, x: Predictors) -> Float[Array, " row"]:
    return coefficient[0] + product(coefficient[1:], x.values)


@dataclass(frozen=True)
class LinearKernel(Model):
    """Independent draws of a conjugate linear regression.

    On standardised data, noise² ~ InverseGamma(1, 10⁻⁴), and each coefficient is Normal(0, g noise²)
    with g = min(25, 50,000 / rows), which keeps collinear columns within reach of float32.
    Where some rows are very precise, g is lowered in the same way.
    """

    def init(self, data: Regression, columns: Columns) -> tuple[LinearDraw, np.ndarray]:
        """A first draw, and the root of g for each term: 0 if it is absent."""
        width = np.sqrt(min(25, _MAX_CONDITION / max(float(np.sum(data.weight)), 1)))
        scale = (width * np.append(True, columns.present)).astype(np.float32)
        return LinearDraw._make((0 * scale, np.float32(1))), scale

    def step(
        self,
        key: PRNGKeyArray,
        state: tuple,
        data: Regression,
        settled: Bool[Array, ""],
        precision: Array | float = 1.0,
    ) -> tuple:
        """A draw from the posterior, given what each row's noise variance is divided by."""
        (_, scale), weight = state, data.weight * precision
        noise_key, coefficient_key = jax.random.split(key)
        design = scale[:, None] * _terms(data.x)
        weighted = design * weight
        gram = product(weighted, design.T)
        ridge = jnp.maximum(jnp.diag(gram) / (2 * _MAX_CONDITION), 1)
        root = jnp.linalg.cholesky(gram + jnp.diag(ridge))
        mean = cho_solve((root, True), product(weighted, data.y))
        squares = jnp.sum(weight * (data.y - product(mean, design)) ** 2) + jnp.sum(ridge * mean**2)
        log_precision = log_gamma(noise_key, 1 + jnp.sum(data.weight, keepdims=True) / 2)[0]
        noise = jnp.sqrt((1e-4 + squares / 2) * jnp.exp(-log_precision))
        normal = normal_quantile(open_uniform(coefficient_key, scale.shape))
        deviation = solve_triangular(root, normal, lower=True, trans="T")
        return LinearDraw(scale * (mean + noise * deviation), noise), scale

    def draw(self, state: tuple) -> LinearDraw:
        """The coefficients and the noise."""
        return state[0]

    def conditional(self, draw: LinearDraw, x: Predictors) -> Gaussian:
        """The response's distribution at `x`."""
        return Gaussian(_score(draw.coefficient, x), draw.noise)


def _bystanders(data: Regression, columns: Columns) -> Bool[np.ndarray, " column"]:
    """The columns of a whole history that are measured once, and neither are nor predict a treatment."""
    if columns.once is None:
        return np.zeros_like(columns.present)
    return columns.once & columns.present & ~columns.treatment & ~confounders(data, columns)


class BinaryState(NamedTuple):
    """The coefficients, their normal prior, and a root of their approximate posterior covariance."""

    coefficient: Float[Array, " term"]
    prior_mean: Float[Array, " term"]
    prior_precision: Float[Array, "term term"]
    root: Float[Array, "term term"]


@dataclass(frozen=True)
class BinaryKernel(Model):
    """Hamiltonian moves of a binary regression, scaled by the curvature at its mode.

    On standardised columns each slope is Normal(0, 0.75²) for a probit and Normal(0, 1.25²) for a
    logit. The intercept's prior is twice as wide, around the link of (events + ½) / (rows + 1).
    Where a history has 20 or more columns that are measured once, whose slopes are within three standard
    errors of 0 and which predict no treatment, their prior's spread is estimated from them: wide priors
    on so many would overfit.
    """

    link: Link = "probit"

    def init(self, data: Regression, columns: Columns) -> BinaryState:
        """The posterior mode, and the curvature there."""
        used = np.append(True, columns.present)
        sign, weight = 2.0 * np.asarray(data.y) - 1, np.asarray(data.weight, float)
        design = np.vstack([np.ones_like(weight), data.x.values]) * used[:, None] * sign
        scale, mean = np.full(len(used), _SLOPE_SCALE[self.link]), np.zeros(len(used))
        share = (weight @ data.y + 0.5) / (weight.sum() + 1)
        scale[0] *= 2
        mean[0] = special.ndtri(share) if self.link == "probit" else special.logit(share)

        precision = np.diag(scale**-2)

        def cost(beta: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope, _ = self._log_cdf(beta @ design)
            pull = precision @ (beta - mean)
            return pull @ (beta - mean) / 2 - weight @ value, pull - design @ (weight * slope)

        def curvature(beta: np.ndarray) -> np.ndarray:
            return (design * weight * self._log_cdf(beta @ design)[2]) @ design.T + precision

        def find_mode() -> np.ndarray:
            return optimize.minimize(cost, mean, jac=True, hess=curvature, method="trust-exact").x

        mode = find_mode()
        plain = np.abs(mode) > _PLAIN * np.sqrt(np.diag(np.linalg.inv(curvature(mode))))
        crowd = np.append(False, _bystanders(data, columns)) & ~plain
        if crowd.sum() >= _CROWD:
            for _ in range(_ROUNDS):
                # MacKay's (1992) update of the variance that makes the data most likely.
                known = 1 - np.diag(np.linalg.inv(curvature(mode))) / scale**2
                spread = np.sqrt(np.sum(mode[crowd] ** 2) / max(known[crowd].sum(), 1e-9))
                scale[crowd] = np.clip(spread, _NARROWEST, _SLOPE_SCALE[self.link])
                precision = np.diag(scale**-2)
                mode = find_mode()
        root = np.linalg.cholesky(np.linalg.inv(curvature(mode))) * used[:, None]
        return BinaryState._make(a.astype(np.float32) for a in (mode * used, mean, precision, root))

    def step(
        self, key: PRNGKeyArray, state: BinaryState, data: Regression, settled: Bool[Array, ""]
    ) -> BinaryState:
        """One trajectory, of random length. Some are short, for posteriors far from normal."""
        terms, outcomes = _terms(data.x), Outcomes(data.weight * data.y, data.weight * (1 - data.y))
        uniform = open_uniform(key, (len(state.root) + 2,))
        for_length, for_accepting, for_momentum = uniform[0], uniform[1], uniform[2:]

        def log_likelihood(coefficients: Array) -> Array:
            score = product(coefficients, terms)
            if self.link == "probit":
                return outcomes.log_likelihood(score)
            return data.weight * Logit(score).log_density(data.y)

        def force(coefficient: Array) -> Array:
            score = product(coefficient, terms)
            if self.link == "probit":
                slope = outcomes.slope(score)
            else:
                slope = data.weight * (data.y - jax.nn.sigmoid(score))
            pull = product(coefficient - state.prior_mean, state.prior_precision)
            return product(product(terms, slope) - pull, state.root)

        def quadratic(at: Phase) -> Array:
            away = at.position - state.prior_mean
            return jnp.sum(product(away, state.prior_precision) * away + at.momentum**2, axis=1) / 2

        # The momentum is in the coordinates where the posterior is about standard normal.
        hamiltonian = Hamiltonian(log_likelihood, quadratic, partial(product, state.root), force)
        start = Phase(state.coefficient, normal_quantile(for_momentum))
        step_size = 0.05 + 0.25 * for_length
        moved = hamiltonian_step(hamiltonian, start, step_size, _LEAPS, for_accepting)
        return state._replace(coefficient=moved)

    def draw(self, state: BinaryState) -> Float[Array, " term"]:
        """The intercept and slopes."""
        return state.coefficient

    def conditional(self, draw: Float[Array, " term"], x: Predictors) -> Probit | Logit:
        """The response's distribution at `x`."""
        return (Probit if self.link == "probit" else Logit)(_score(draw, x))

    def _log_cdf(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log of the inverse link, its slope, and minus its second derivative."""
        if self.link == "logit":
            return special.log_expit(z), special.expit(-z), special.expit(z) * special.expit(-z)
        value = special.log_ndtr(z)
        slope = np.exp(-(z**2) / 2 - value) / np.sqrt(2 * np.pi)
        return value, slope, slope * (slope + z)
