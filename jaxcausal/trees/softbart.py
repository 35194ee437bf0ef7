"""The specification of a soft-tree ensemble."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from jaxcausal.common.arguments import require_count
from jaxcausal.common.files import PathLike
from jaxcausal.learners.protocol import Family
from jaxcausal.results.fit import finish
from jaxcausal.results.origin import recorded
from jaxcausal.results.request import start_run
from jaxcausal.sampling.chains import Job, Schedule
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.seeds import Seed
from jaxcausal.tables.values.plausibility import Accept
from jaxcausal.trees.inference.kernel import SoftTreeKernel, SplitPrior
from jaxcausal.trees.inference.training import Lags, Training
from jaxcausal.trees.results.fit import SoftBARTFit


@dataclass(frozen=True, kw_only=True)
class SoftBART:
    """A sum of soft trees: a regression of its own, or the learner of a g-computation.

    Attributes:
        trees: The number of trees.
        split_prior: The prior on which columns splits use: "ldart", "dart" or "uniform".
        family: "gaussian", or "probit" for a binary response. A g-computation chooses it for each
            variable.
        soft: Whether each tree learns a bandwidth. If not, the trees are hard.
        linear: Whether linear main effects stand beside the trees. By default they do if the trees
            are soft: they lower the error, and keep a weak treatment's effect from being shrunk.

    Example:
        bart = jc.SoftBART(trees=20)
    """

    trees: int = 20
    split_prior: SplitPrior = "ldart"
    family: Family = "gaussian"
    soft: bool = True
    linear: bool | None = None

    formula: ClassVar[None] = None
    pooled: ClassVar[bool] = False
    timed: ClassVar[bool] = False
    learns_shapes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count("trees", self.trees)
        options = {
            "split_prior": ("ldart", "dart", "uniform"),
            "family": ("gaussian", "probit"),
            "soft": (True, False),
            "linear": (True, False, None),
        }
        for name, allowed in options.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")

    def model(self, family: Family) -> SoftTreeKernel:
        """Make the Gibbs kernel for one response. `fit` and a g-computation call this.

        Args:
            family: `"gaussian"` for a continuous response, or `"probit"` for a binary one.

        Returns:
            The kernel, with this ensemble's settings.

        Example:
            bart.model("probit")
        """
        linear = self.soft if self.linear is None else self.linear
        return SoftTreeKernel(family, self.trees, self.split_prior, self.soft, linear)

    @recorded
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        seed: Seed,
        lags: Lags | None = None,
        accept: Accept = None,
        draws: int | None = None,
        warmup: int = 1000,
        chains: int = 4,
        thin: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> SoftBARTFit[Self]:
        """Sample the posterior of the regression of `y` on `X`.

        Args:
            X: A pandas, polars or Arrow table, in which text and categoricals are factors, or an
                array (row, column).
            y: The response, one value per row.
            seed: An integer or a JAX key.
            lags: How many waves back each column was measured, in order or by name: 0 for current
                and baseline columns. Without them, L-DART is DART.
            accept: What is real, though it looks like a code for unknown or a typo: a column, a
                list of columns, or a dict from a column to its values. An unnamed response is "y".
            draws: Draws kept per chain; 1,000 by default.
            warmup: Sweeps discarded at the start of each chain.
            chains: The number of chains.
            thin: Sweeps per draw kept. If neither this nor `draws` is given, it starts at 1 and is
                doubled until the chains agree: at most 7 times on few rows, and 3 on very many.
            checkpoint: A file that keeps the chains as they run. The same call goes on from it.
            progress: Whether to show a progress bar.

        Returns:
            The fitted ensemble.

        Example:
            entry = ageing.table.query("year == 0")
            X = entry[["age", "sex", "sbp"]]
            tree_fit = bart.fit(X, entry["memory"], seed=0)
        """
        schedule = Schedule.of(draws, warmup, chains, thin, usual=(1000, 1))
        training = Training.of(X, y, self.family, lags, accept)
        run = start_run((self, training), seed, schedule, progress, checkpoint)
        kernel, data = self.model(self.family).on_fixed_data, training.regression
        job = Job(kernel, kernel.init(data, training.columns), data, kernel.disperse)
        sampled = Sampled.of([job], run)
        fitted = sampled.then(lambda own, _: SoftBARTFit(self, training, own[0], run.spare_key))
        return finish(fitted, automatic=draws is None and thin is None)
