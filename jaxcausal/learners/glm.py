"""Bayesian linear, probit and logistic regression."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy import special

from jaxcausal.learners import surrogate
from jaxcausal.learners.binary import (
    Expansion,
    Link,
    NormalPrior,
    find_mode,
    likelihood_slope,
    log_likelihood,
    random_start,
)
from jaxcausal.learners.families import Gaussian, Logit, Probit
from jaxcausal.learners.protocol import AnyArray, Columns, Family, Model, Predictors, Regression
from jaxcausal.learners.rows import cross_products
from jaxcausal.learners.screening import confounders, probit_pull, rarer_rows
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.hamiltonian import Hamiltonian, Phase, hamiltonian_step
from jaxcausal.sampling.variates import log_gamma, normal_quantile, open_uniform
from jaxcausal.tables.formula import Formula

_LEAPS = 8
_SLOPE_SCALE = {"probit": 0.75, "logit": 1.25}
_PLAIN = 3
_CROWD, _ROUNDS, _NARROWEST = 20, 8, 0.02
_MAX_CONDITION = 5e4
_NOISE_RATE = 1e-4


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


def _draw_noise(key: PRNGKeyArray, rows: Array, squares: Array) -> Float[Array, ""]:
    """A linear model's noise, given the penalised sum of squares, with the coefficients integrated out."""
    log_precision = log_gamma(key, 1 + rows[None] / 2)[0]
    return jnp.sqrt((_NOISE_RATE + squares / 2) * jnp.exp(-log_precision))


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
        noise = _draw_noise(noise_key, jnp.sum(data.weight), squares)
        normal = normal_quantile(open_uniform(coefficient_key, scale.shape))
        deviation = solve_triangular(root, normal, lower=True, trans="T")
        return LinearDraw(scale * (mean + noise * deviation), noise), scale

    def draw(self, state: tuple) -> LinearDraw:
        """The coefficients and the noise."""
        return state[0]

    def conditional(self, draw: LinearDraw, x: Predictors) -> Gaussian:
        """The response's distribution at `x`."""
        return Gaussian(_score(draw.coefficient, x), draw.noise)

    @property
    def on_fixed_data(self) -> Model:
        """The kernel that works out the posterior once. A subclass may differ, so it stays as it is."""
        return FixedLinearKernel() if type(self) is LinearKernel else self


class LinearPosterior(NamedTuple):
    """Given the noise, the coefficients are `mean` + noise · `root` · z for a standard normal z."""

    mean: Float[AnyArray, " term"]
    root: Float[AnyArray, "term term"]
    rows: Float[AnyArray, ""]
    squares: Float[AnyArray, ""]


@dataclass(frozen=True)
class FixedLinearKernel(LinearKernel):
    """`LinearKernel` for data that do not change. A sweep does not read them."""

    def init(self, data: Regression, columns: Columns) -> tuple[LinearDraw, Any]:
        """A first draw, and the posterior, from sufficient statistics in double precision."""
        first, scale = super().init(data, columns)
        products, both = cross_products(data), np.append(scale.astype(float), 1)
        scaled = products * np.outer(both, both)
        gram, cross = scaled[:-1, :-1], scaled[-1, :-1]
        precision = gram + np.diag(np.maximum(np.diag(gram) / (2 * _MAX_CONDITION), 1))
        mean = np.linalg.solve(precision, cross)
        root = np.linalg.inv(np.linalg.cholesky(precision)).T
        squares = max(scaled[-1, -1] - mean @ cross, 0.0)
        posterior = LinearPosterior(scale * mean, scale[:, None] * root, products[0, 0], squares)
        return first, single_precision(posterior)

    def step(  # pyrefly: ignore[bad-override]
        self, key: PRNGKeyArray, state: tuple, data: Regression, settled: Bool[Array, ""]
    ) -> tuple:
        """A draw from the posterior."""
        (_, posterior), (noise_key, coefficient_key) = state, jax.random.split(key)
        noise = _draw_noise(noise_key, jnp.asarray(posterior.rows), posterior.squares)
        normal = normal_quantile(open_uniform(coefficient_key, posterior.mean.shape))
        return LinearDraw(
            posterior.mean + noise * product(posterior.root, normal), noise
        ), posterior


def _bystanders(data: Regression, columns: Columns) -> Bool[np.ndarray, " column"]:
    """The columns that are measured once, if they are many, and neither are nor predict a treatment."""
    if columns.once is None or columns.once.sum() < _CROWD:
        return np.zeros_like(columns.present)
    return columns.once & columns.present & ~columns.treatment & ~confounders(data, columns)


class BinaryState(NamedTuple):
    """The coefficients, their normal prior, and a root of their approximate posterior covariance."""

    coefficient: Float[AnyArray, " term"]
    prior_mean: Float[AnyArray, " term"]
    prior_precision: Float[AnyArray, " term"]
    root: Float[AnyArray, "term term"]


@dataclass(frozen=True)
class BinaryKernel(Model):
    """Hamiltonian moves of a binary regression, scaled by the curvature at its mode.

    On standardised columns each slope is Normal(0, 0.75²) for a probit and Normal(0, 1.25²) for a
    logit. The intercept's prior is twice as wide, around the link of (events + ½) / (rows + 1);
    a probit's prior is then moved by `probit_pull`.
    Where a history has 20 or more columns that are measured once, whose slopes are within three standard
    errors of 0 and which predict no treatment, their prior's spread is estimated from them: wide priors
    on so many would overfit.
    """

    link: Link = "probit"

    def init(self, data: Regression, columns: Columns) -> BinaryState:
        """The posterior mode, and the curvature there."""
        prior, mode = self._prior_and_mode(data, columns)
        root = np.linalg.cholesky(np.linalg.inv(mode.curvature)) * prior.used[:, None]
        return single_precision(BinaryState(mode.coefficient, prior.mean, prior.scale**-2, root))

    def disperse(self, rng: np.random.Generator, state: Any, data: Regression) -> Any:
        """Coefficients from a widened normal approximation."""
        away = random_start(rng, self.link, data, state.coefficient, state.root)
        return state._replace(coefficient=state.coefficient + state.root @ away)

    def step(
        self, key: PRNGKeyArray, state: BinaryState, data: Regression, settled: Bool[Array, ""]
    ) -> BinaryState:
        """One trajectory, of random length. Some are short, for posteriors far from normal."""
        terms, uniform = _terms(data.x), open_uniform(key, (len(state.root) + 2,))
        for_length, for_accepting, for_momentum = uniform[0], uniform[1], uniform[2:]

        def fit(coefficients: Array) -> Array:
            return log_likelihood(self.link, product(coefficients, terms), data.y, data.weight)

        def force(coefficient: Array) -> Array:
            slope = likelihood_slope(self.link, product(coefficient, terms), data.y, data.weight)
            pull = (coefficient - state.prior_mean) * state.prior_precision
            return product(product(terms, slope) - pull, state.root)

        def quadratic(at: Phase) -> Array:
            away = at.position - state.prior_mean
            return jnp.sum(state.prior_precision * away**2 + at.momentum**2, axis=1) / 2

        # The momentum is in the coordinates where the posterior is about standard normal.
        hamiltonian = Hamiltonian(fit, quadratic, partial(product, state.root), force)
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

    @property
    def on_fixed_data(self) -> Model:
        """The kernel that is faster on many rows. A subclass may differ, so it stays as it is."""
        return FixedBinaryKernel(self.link) if type(self) is BinaryKernel else self

    def _prior_and_mode(self, data: Regression, columns: Columns) -> tuple[NormalPrior, Expansion]:
        """The prior for these data, and the posterior's mode under it."""
        used, weight = np.append(True, columns.present), np.asarray(data.weight, float)
        scale, mean = np.full(len(used), _SLOPE_SCALE[self.link]), np.zeros(len(used))
        share = (weight @ data.y + 0.5) / (weight.sum() + 1)
        scale[0] *= 2
        mean[0] = special.ndtri(share) if self.link == "probit" else special.logit(share)
        prior = NormalPrior(mean, scale, used)
        mode = find_mode(self.link, data, prior)

        def variances() -> Float[np.ndarray, " term"]:
            return np.diag(np.linalg.inv(mode.curvature))

        plain = np.abs(mode.coefficient) > _PLAIN * np.sqrt(variances())
        crowd = np.append(False, _bystanders(data, columns)) & ~plain
        for _ in range(_ROUNDS if crowd.sum() >= _CROWD else 0):
            # MacKay's (1992) update of the variance that makes the data most likely.
            known = np.sum(1 - variances() / prior.scale**2, where=crowd)
            spread = np.sqrt(np.sum(mode.coefficient[crowd] ** 2) / max(known, 1e-9))
            spread = np.clip(spread, _NARROWEST, _SLOPE_SCALE[self.link])
            prior = prior._replace(scale=np.where(crowd, spread, scale))
            mode = find_mode(self.link, data, prior, mode.coefficient)
        if self.link == "probit":
            pull, (x, share) = probit_pull(data, (prior.scale * used)[1:]), rarer_rows(data)
            prior = prior._replace(
                mean=mean + pull * used * prior.scale**2 * np.append(1, x @ share)
            )
            mode = find_mode(self.link, data, prior, mode.coefficient)
        return prior, mode


@dataclass(frozen=True)
class FixedBinaryKernel(BinaryKernel):
    """`BinaryKernel` for data that do not change. Many rows are sampled as `surrogate` describes."""

    def init(self, data: Regression, columns: Columns) -> Any:
        """The posterior mode and, for many rows, the surrogate around it."""
        if len(data.y) <= 2 * surrogate.SAMPLE:
            return super().init(data, columns)
        prior, mode = self._prior_and_mode(data, columns)
        return surrogate.QueuedState.at_mode(surrogate.Surrogate.of(self.link, data, prior, mode))

    def disperse(self, rng: np.random.Generator, state: Any, data: Regression) -> Any:
        """Coefficients from a widened normal approximation."""
        if isinstance(state, BinaryState):
            return super().disperse(rng, state, data)
        away = random_start(rng, self.link, data, state.surrogate.mode, state.surrogate.root)
        return state._replace(queue=state.queue + away)

    def step(
        self, key: PRNGKeyArray, state: Any, data: Regression, settled: Bool[Array, ""]
    ) -> Any:
        """One trajectory or, for many rows, the next draw in the queue."""
        if isinstance(state, BinaryState):
            return super().step(key, state, data, settled)
        return surrogate.advance(self.link, key, state, data)
