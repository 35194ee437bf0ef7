"""The user's own NumPyro model as a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro import handlers
from numpyro.distributions import Distribution, biject_to
from numpyro.infer import init_to_median

from jaxcausal.learners.conditional import Conditional, Rows, unstandardise
from jaxcausal.learners.nuts_model import NUTSModel
from jaxcausal.learners.protocol import Columns, Family, Predictors, Regression
from jaxcausal.sampling.coefficients import Start
from jaxcausal.tables.cohort.histories import MOST_SPREADS
from jaxcausal.tables.formula import Formula

type Program = Callable[[Float[Array, "row column"]], Distribution]


@dataclass(frozen=True)
class NumPyroLearner:
    """A NumPyro model of one variable of a g-computation, which NUTS samples at each wave.

    Attributes:
        function: Takes the standardised predictors as an array (row, column), draws the parameters
            with `numpyro.sample`, and returns the distribution of each row's response. That is in the
            column's own units, or of its log if it is declared positive. Unused columns are 0.
        formula: The predictors, as for `GLM`. By default they are the whole history.

    Example:
        def heavy_tailed(x):
            slopes = numpyro.sample("slopes", dist.Normal(0, 0.2).expand([x.shape[1]]))
            mean = numpyro.sample("level", dist.Normal(0.5, 0.5)) + x @ slopes
            return dist.StudentT(4, mean, numpyro.sample("noise", dist.HalfNormal(0.2)))

        robust = jc.NumPyroLearner(heavy_tailed, "age + sbp + lag(memory)")
    """

    function: Program
    formula: str | None = None

    pooled: ClassVar[bool] = False
    timed: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"NumPyroLearner needs a function, not {self.function!r}.")
        if self.formula is not None:
            Formula.parse(self.formula)

    def model(self, family: Family) -> "NumPyroKernel":
        """Make the kernel for one response. A g-computation calls this.

        Args:
            family: `"gaussian"` for a continuous response, or `"probit"` for a binary one.

        Returns:
            A kernel that runs NUTS on the function's sites.

        Example:
            robust.model("gaussian")
        """
        return NumPyroKernel(self.function, family)


class Constants(NamedTuple):
    """Which columns the model may use, and what standardised its response."""

    present: Bool[Any, " column"]
    centre: Any
    unit: Any


@dataclass(frozen=True)
class Standardised(Conditional):
    """A NumPyro distribution of `centre` + `unit` · y, as a conditional distribution of y."""

    law: Distribution
    centre: Array
    unit: Array

    @property
    def whole(self) -> bool:
        """Whether the user's values are whole numbers."""
        return self.law.support.is_discrete

    @property
    def mean(self) -> Float[Array, " row"]:
        """The conditional mean."""
        return ((self.law.mean - self.centre) / self.unit).astype(self.unit.dtype)

    @property
    def scale(self) -> Float[Array, " row"]:
        """The conditional standard deviation."""
        return (jnp.sqrt(self.law.variance) / self.unit).astype(self.unit.dtype)

    def value(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The response in the user's units."""
        return unstandardise(self, y, self.centre, self.unit)

    def log_density(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The log-density; for a whole number, of its probability spread over a step of 1."""
        value = self.value(y)
        density = self.law.log_prob(value) + jnp.log(self.unit)
        return jnp.where(self.law.support(value), density, -jnp.inf).astype(y.dtype)

    def cdf(self, y: Rows) -> Rows:
        """The distribution function, where NumPyro has one."""
        value = self.centre + self.unit * y
        # A whole number must not fall below itself by rounding.
        value = jnp.floor(value + 1e-3) if self.whole else value
        return jnp.nan_to_num(self.law.cdf(value)).astype(y.dtype)

    def sample(self, uniform: Float[Array, " row"]) -> Float[Array, " row"]:
        """The noise is used as a seed, since few distributions have quantiles."""
        seed = jax.lax.bitcast_convert_type(
            jnp.resize(uniform, (2,)).astype(jnp.float32), jnp.uint32
        )
        value = self.law.sample(jax.random.wrap_key_data(seed, impl="threefry2x32"))
        return ((value - self.centre) / self.unit).astype(uniform.dtype)


@dataclass(frozen=True)
class NumPyroKernel(NUTSModel):
    """The sampler of a user's function."""

    function: Program
    family: Family

    @property
    def runs_users_code(self) -> bool:
        """True: its function is the user's."""
        return True

    def program(self, constants: Constants, x: Predictors) -> Standardised:
        """The user's function, of the columns that are present."""
        law = self.function(jnp.where(constants.present[:, None], x.values, 0).T)
        rows = x.values.shape[1:]
        if (
            not isinstance(law, Distribution)
            or law.event_shape
            or law.batch_shape not in ((), rows)
        ):
            raise ValueError(
                "A NumPyroLearner's function must return a distribution of one number for each row, "
                f"such as Poisson(rate), not {law!r}."
            )
        return Standardised(law.expand(rows), *constants[1:])

    def prepare(self, data: Regression, columns: Columns) -> tuple[Constants, Start]:
        """Start at the priors' medians, and refuse a model that cannot be of these data."""
        centre, unit = columns.response
        if abs(centre) > MOST_SPREADS * unit:
            raise ValueError(
                "A NumPyroLearner needs its column as it stands, in single precision, but the values "
                f"differ only in their last digits. Subtract about {centre:.6g} from the column."
            )
        constants = Constants(columns.present, *np.float32(columns.response))
        conditional, start = self._try(constants, data.x)
        row = int(np.argmax(data.weight))
        alone, few = self._try(constants, jax.tree.map(lambda leaf: leaf[:, row, None], data.x))
        if any(np.shape(start[name][0]) != np.shape(few[name][0]) for name in start):
            raise ValueError(
                "A NumPyroLearner cannot have a parameter for each row, since it must simulate new "
                "people. Integrate those out, as the negative binomial and Student's t do."
            )
        if not np.allclose(alone.mean, conditional.mean[row], 0.01, 1e-3, equal_nan=True):
            raise ValueError(
                "A row's distribution must not depend on the other rows, as it does if they are "
                "centred, or an intervention on everyone would cancel. They are standardised already."
            )
        self._check_support(conditional, data)
        return constants, start

    def _try(self, constants: Constants, x: Predictors) -> tuple[Standardised, Start]:
        program = handlers.substitute(handlers.seed(self.program, 0), substitute_fn=init_to_median)
        with handlers.trace() as trace:
            conditional = program(constants, x)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        free = {name: site for name, site in sites.items() if not site["is_observed"]}
        if not free or any(site["fn"].support.is_discrete for site in free.values()):
            raise ValueError(
                "A NumPyroLearner needs parameters, and NUTS needs all to be continuous."
            )
        return conditional, {
            name: (np.asarray(biject_to(site["fn"].support).inv(site["value"])), 0.2)
            for name, site in free.items()
        }

    def _check_support(self, conditional: Standardised, data: Regression) -> None:
        law, value = conditional.law, np.asarray(conditional.value(data.y))
        if self.family == "probit" and (not conditional.whole or np.any(law.support(2))):
            raise ValueError("This variable is discrete, so the function must return a Bernoulli.")
        exact = conditional.centre + conditional.unit * data.y
        inside = np.asarray(law.support(value)) & np.isclose(value, exact, 1e-5, 0.01)
        for row in np.flatnonzero((data.weight > 0) & ~inside)[:1]:
            raise ValueError(
                f"The value {exact[row]:.5g} is impossible under the function's distribution. (For a "
                "column declared positive, the distribution is of its log.)"
            )
