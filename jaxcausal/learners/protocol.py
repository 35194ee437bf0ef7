"""What a conditional model must offer to take part in a g-computation."""

from abc import abstractmethod
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxcausal.learners.completion import complete
from jaxcausal.learners.conditional import Conditional
from jaxcausal.tables.values.shape import Shape

AnyArray = Any
"""A JAX array inside compiled code, and a NumPy array outside it."""

type Family = Literal["gaussian", "probit"]


class Predictors(NamedTuple):
    """The predictors of some rows, in each form that a learner may want. Arrays are (column, row).

    Attributes:
        values: The predictors, standardised.
        ranks: Their ranks, in [0, 1].
        raw: In a g-computation, the predictors in the user's units.
        interval: For a timed model, the times of the wave before and of this one, for each row.

    Example:
        first_five = jc.learners.Predictors(x.values[:, :5], x.ranks[:, :5])
    """

    values: Float[AnyArray, "column row"]
    ranks: Float[AnyArray, "column row"]
    raw: Float[AnyArray, "column row"] | None = None
    interval: Float[AnyArray, "2 row"] | None = None


class Regression(NamedTuple):
    """The data of one conditional model.

    Attributes:
        x: The predictors.
        y: The response: standardised if it is Gaussian, and 0 or 1 for a probit.
        weight: The power to which each row's likelihood is raised. Rows of weight 0 are padding.
        lived: For survival, the share of the interval that passed before death or censoring. It is 0
            for a death at an unknown time within the interval.
        cell: Where a shape is learned, how far below and above each response the interval reaches
            that it stands for. A learner's own kernel never gets it.

    Example:
        memory = entry["memory"].to_numpy(np.float32)
        y = (memory - memory.mean()) / memory.std()
        data = jc.learners.Regression(x, y, weight=np.ones_like(y))
    """

    x: Predictors
    y: Float[AnyArray, " row"]
    weight: Float[AnyArray, " row"]
    lived: Float[AnyArray, " row"] | None = None
    cell: Float[AnyArray, "2 row"] | None = None


class Columns(NamedTuple):
    """The facts about one model's predictors. What a prior makes of them is up to the learner.

    Attributes:
        present: Whether the model may use the column. The others are padding.
        variable: The first column of the variable it belongs to; a factor has several.
        lag: How many waves back it was measured: 0 for current and baseline columns.
        treatment: Whether it is a treatment.
        waves: An upper bound on the number of distinct lags, shared by models that compile as one.
        own: Whether it is a value of the response's own variable. None means that no column is.
        once: Whether its variable is measured only once. None means that this is not known.
        detail: Whether it only refines what other columns say, as most of a summary's lags and averages
            do. None means that no column does.
        response: The centre and scale that standardised the response.
        shape: Where the response's shape is learned, what the cohort says of it.

    Example:
        columns = jc.learners.Columns(
            present=np.array([True, True]),
            variable=np.array([0, 1]),
            lag=np.array([0, 0]),
            treatment=np.array([False, True]),
            waves=1,
        )
    """

    present: Bool[np.ndarray, " column"]
    variable: Int[np.ndarray, " column"]
    lag: Int[np.ndarray, " column"]
    treatment: Bool[np.ndarray, " column"]
    waves: int
    own: Bool[np.ndarray, " column"] | None = None
    once: Bool[np.ndarray, " column"] | None = None
    detail: Bool[np.ndarray, " column"] | None = None
    response: tuple[float, float] = 0.0, 1.0
    shape: Shape | None = None

    @property
    def main(self) -> Bool[np.ndarray, " column"]:
        """Whether it is no `detail`."""
        return np.ones_like(self.present) if self.detail is None else ~self.detail


class SiteDraw(NamedTuple):
    """A draw of a NumPyro program: its sampled sites, its constants, and whether NUTS diverged."""

    sites: dict[str, AnyArray]
    constants: PyTree
    diverging: Bool[AnyArray, "..."]


class Model(Protocol):
    """A Markov kernel for one conditional model, and the model as a function of one draw.

    One of your own needs `init`, `step`, `draw` and `conditional`, and must be hashable.

    Example:
        kernel = jc.GLM().model("gaussian")
    """

    @abstractmethod
    def init(self, data: Regression, columns: Columns) -> Any:
        """Start a chain. This is called outside compiled code, with NumPy arrays.

        Args:
            data: The response and its predictors.
            columns: The facts about the predictors.

        Returns:
            The first state: any pytree of arrays, with the prior's constants in it.

        Example:
            state = kernel.init(data, columns)
        """

    @abstractmethod
    def step(
        self, key: PRNGKeyArray, state: Any, data: Regression, settled: Bool[Array, ""]
    ) -> Any:
        """Advance the chain by one sweep.

        It must keep nothing computed from the data, since imputation changes them between sweeps.

        Args:
            key: A JAX random key.
            state: The chain's current state.
            data: The response and its predictors.
            settled: Whether the early part of warm-up is over.

        Returns:
            The next state, with the shapes and types of the last.

        Example:
            state = jax.jit(kernel.step)(jax.random.key(0), state, data, True)
        """

    @abstractmethod
    def draw(self, state: Any) -> Any:
        """Take from a state what is kept as a posterior draw.

        Args:
            state: The chain's current state.

        Returns:
            A pytree of arrays with all that `conditional` needs.

        Example:
            draw = kernel.draw(state)
        """

    @abstractmethod
    def conditional(self, draw: Any, x: Predictors) -> Conditional:
        """The response's distribution in some rows, given one posterior draw.

        Args:
            draw: One posterior draw, as `draw` gives it.
            x: The predictors of some rows.

        Returns:
            A distribution for each row, which follows `Conditional`.

        Example:
            conditional = kernel.conditional(draw, x)
        """

    def disperse(self, rng: np.random.Generator, state: Any, data: Regression) -> Any:
        """Give one chain a start of its own, so that chains which cannot move will disagree.

        This is called outside compiled code, with NumPy arrays. By default the state stays as it is,
        which suits a kernel whose draws are independent.

        Args:
            rng: The chain's own generator.
            state: What `init` gave.
            data: The response and its predictors.

        Returns:
            A state with the same shapes, types and prior.

        Example:
            state = kernel.disperse(np.random.default_rng(0), state, data)
        """
        return state

    @property
    def on_fixed_data(self) -> "Model":
        """A kernel for data that will not change between sweeps. By default, this one.

        It has the same posterior and the same form of draw. Its state comes from its own `init`, and
        may hold what was computed from the data, such as sufficient statistics.
        """
        return self

    @property
    def runs_users_code(self) -> bool:
        """Whether one of our classes calls a function of the user's, which may change. By default, no."""
        return False

    def site_draw(self, draw: Any) -> SiteDraw | None:
        """Look for the sampled sites of a NumPyro program in a draw.

        Args:
            draw: One posterior draw, as `draw` gives it.

        Returns:
            The sites, constants and divergences if NUTS samples the model; by default, None.

        Example:
            print(kernel.site_draw(draw))
        """
        return None


class Learner(Protocol):
    """A specification that can model a variable of a cohort. One of your own needs only `model`.

    Example:
        class Logistic:
            def model(self, family):
                return jc.GLM(link="logit").model(family)

        jc.GFormula(Logistic())
    """

    @abstractmethod
    def model(self, family: Family) -> Model:
        """Make the kernel for one response. A g-computation calls this for each variable.

        Args:
            family: `"gaussian"` for a continuous response, or `"probit"` for a binary one.

        Returns:
            The kernel, which follows `Model`.

        Example:
            Logistic().model("probit")
        """

    @property
    def formula(self) -> str | None:
        """The predictors, as for `GLM`. By default it is None, for the whole history."""
        return None

    @property
    def pooled(self) -> bool:
        """Whether one model, of a formula's terms, serves all the waves. By default, no."""
        return False

    @property
    def timed(self) -> bool:
        """Whether it is a hazard, which uses the times of events and deaths. By default, no."""
        return False

    @property
    def learns_shapes(self) -> bool:
        """Whether a variable's masses, skew and spread are learned around it. By default, no.

        Its continuous kernel must then be normal, and its `step` must take `precision=`: what each
        row's noise variance is divided by.
        """
        return False


def as_learner(learner: Any) -> Learner:
    """A learner with every part of the protocol, given one that may have only `model`.

    Raises:
        TypeError: If it is no learner.
    """
    if isinstance(learner, type) or not hasattr(learner, "model"):
        raise TypeError(f"A learner is such as jc.SoftBART() or jc.GLM(), not {learner!r}.")
    return complete(learner, Learner)
