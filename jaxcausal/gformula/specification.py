"""The specification of a g-computation."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Literal

from jaxcausal.common.arguments import require_count
from jaxcausal.common.files import PathLike
from jaxcausal.common.notices import warn
from jaxcausal.gformula.fit import GFormulaFit, sample_cohort
from jaxcausal.gformula.model.limits import DEFAULT_LAGS
from jaxcausal.learners.protocol import Learner, as_learner
from jaxcausal.results.fit import finish
from jaxcausal.results.origin import recorded
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.seeds import Seed
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.histories import FEW_WAVES
from jaxcausal.tables.errors import DataError
from jaxcausal.trees import SoftBART


@dataclass(frozen=True)
class GFormula:
    """G-computation: a model for each variable, given what precedes it.

    Attributes:
        learner: One learner for all, or a dict of them by column name, `"survival"` (of the event, or
            else of death), `"competing"`, `"attendance"` and `"outcome_seen"`. The columns of the
            event and of deaths name their models too. A baseline column's is used only if it has gaps.
        default: The learner for whatever such a dict leaves out.
        history: With `"whole"`, each variable has a model at each wave, of every earlier value. With
            `"summary"` it has one for all waves, of the time, recent values and running summaries.
            By default the history is whole for up to four waves, and a summary for more.
        lags: How many values before each variable's latest a summary holds; 2 by default.

    Example:
        gformula = jc.GFormula(jc.GLM())
    """

    learner: Learner | Mapping[Hashable, Learner] = field(default_factory=SoftBART)  # pyrefly: ignore[bad-assignment]
    _: KW_ONLY
    default: Learner = field(default_factory=SoftBART)  # pyrefly: ignore[bad-assignment]
    history: Literal["whole", "summary"] | None = None
    lags: int | None = None

    def __post_init__(self) -> None:
        given = [self.learner]
        if isinstance(self.learner, Mapping):
            object.__setattr__(self, "learner", MappingProxyType(dict(self.learner)))
            given = list(self.learner.values())
        for learner in (*given, self.default):
            as_learner(learner)
        if self.history not in ("whole", "summary", None):
            raise ValueError(f'history must be "whole" or "summary", not {self.history!r}.')
        if self.lags is not None:
            require_count("lags", self.lags)

    @recorded
    def fit(
        self,
        cohort: Cohort,
        *,
        seed: Seed,
        draws: int | None = None,
        warmup: int = 150,
        chains: int = 4,
        thin: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> GFormulaFit:
        """Sample the posterior of every conditional model, and of any missing values.

        Args:
            cohort: The data.
            seed: An integer or a JAX key.
            draws: Draws kept per chain; 400 by default.
            warmup: Sweeps discarded at the start of each chain.
            chains: The number of chains.
            thin: Sweeps per draw kept. If neither this nor `draws` is given, it starts at 2, or at 1
                with gaps, and is doubled, at most three times, until the chains agree.
            checkpoint: A file that keeps the chains as they run. The same call goes on from it.
            progress: Whether to show a progress bar.

        Returns:
            The fit, which can `compare` regimes.

        Example:
            fit = gformula.fit(cohort, seed=0, draws=200)
        """
        if not isinstance(cohort, Cohort):
            raise TypeError(f"fit needs a jc.Cohort, not a {type(cohort).__name__}.")
        schedule = Schedule.of(
            draws, warmup, chains, thin, usual=(400, 1 if cohort.gaps.any() else 2)
        )
        learners = self._by_model(cohort)
        sampled = sample_cohort(
            cohort, learners, self._lags(cohort), seed, schedule, progress, checkpoint
        )
        fit = finish(sampled, automatic=draws is None and thin is None)
        self._warn_of_idle_learners(fit)
        return fit

    def _lags(self, cohort: Cohort) -> int:
        """Those of the summary, or 0 for the whole history."""
        if self.history == "summary" or (self.history is None and cohort.visit_waves > FEW_WAVES):
            return self.lags or DEFAULT_LAGS
        if self.lags is not None:
            raise ValueError('lags= is for history="summary". The whole history has every lag.')
        return 0

    def _warn_of_idle_learners(self, fit: GFormulaFit) -> None:
        modelled = {node.name for node in fit.posterior.layout.nodes if node.modelled}
        named = self.learner if isinstance(self.learner, Mapping) else ()
        if idle := [
            v.name for v in fit.cohort.variables if v.name in named and v.name not in modelled
        ]:
            warn(
                f"The learners for {idle} are not used. What is taken as observed has a model only if "
                "it has gaps."
            )

    def _by_model(self, cohort: Cohort) -> dict[Hashable, Learner]:
        """The learner of each variable, and of each model that is built in."""
        names = [variable.name for variable in cohort.variables]
        names += ["attendance", *["survival"] * cohort.mortal]
        names += ["competing"] * (cohort.competing is not None)
        names += ["outcome_seen"] * (cohort.outcome is not None)
        if taken := [name for name in names if names.count(name) > 1]:
            raise DataError(f"Column {taken[0]!r} has the name of a built-in model. Rename it.")
        if not isinstance(self.learner, Mapping):
            return dict.fromkeys(names, self.learner)

        columns = {cohort.death: "survival"}
        if cohort.event is not None:
            columns = {cohort.event: "survival", cohort.death: "competing"}
        chosen = {
            name if name in names or name is None else columns.get(name, name): learner
            for name, learner in self.learner.items()
        }
        if unknown := [name for name in chosen if name not in names]:
            raise ValueError(f"There is a learner for {unknown}, but the models are of {names}.")
        if len(chosen) < len(self.learner):
            raise ValueError(
                f"One model has two learners: a column stands for its model, as in {columns}."
            )
        return dict.fromkeys(names, self.default) | chosen
