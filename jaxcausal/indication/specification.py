"""The specification of a model of treatment by indication."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Literal, Self

import jax

from jaxcausal.common.arguments import require_number
from jaxcausal.common.files import PathLike
from jaxcausal.indication.inference.design import IndicationDesign
from jaxcausal.indication.inference.joint import IndicationModel
from jaxcausal.indication.inference.sampler import Sampler, sample_posterior
from jaxcausal.indication.model.filters import Method, require_method
from jaxcausal.indication.model.matched import with_those_left_out
from jaxcausal.indication.model.timeline import Timeline, periods_before
from jaxcausal.indication.results.fit import IndicationFit
from jaxcausal.results.fit import finish
from jaxcausal.results.origin import recorded
from jaxcausal.results.request import start_run
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.sampling.seeds import Seed
from jaxcausal.tables.errors import DataError
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.formula import Formula

MAX_PERIODS = 10_000


@dataclass(frozen=True)
class Indication:
    """People become indicated when a latent AR(1) process gives a signal, and some are then treated.

    The latent process, the signal, the time of indication and the assignment are equations (5) to (8)
    of Mozer and Glickman, "Bayesian analysis of longitudinal studies with treatment by indication". Their
    model is `trend=False, outcome="separate"`.

    Attributes:
        formula: The terms of the probit of a signal.
        window: The longest time from a person's first start in which an indication is studied.
        horizon: How long after indication survival is compared.
        assignment: The terms of the logit of treatment once indicated. Confounders belong here.
        hazard: The terms of the hazard of death; by default, those of `formula`.
        after: Terms whose hazard ratios for death change at indication; by default, none.
        step: The length of a period.
        trend: Whether the rate of indication may change, as a spline in the time since the first
            start. Without it, a rate that in fact falls makes the drug look harmful.
        baseline: The baseline hazard of death: "spline" or "weibull". By default it is a spline, unless
            the deaths are at fewer than five different times.
        spell: Whether the hazard ratio of indication may fade, or grow, with the time since it.
        outcome: "joint" lets survival inform the times of indication. "separate" does not, and is
            biased whenever being indicated says anything about the risk of death.
        method: "exact", or "kalman" for the approximate filter.
        priors: Priors in the user's units, by the names in a fit's summary. A number fixes one.

    Example:
        indication = jc.Indication("x1 + z1", assignment="calendar_year", window=6, horizon=6)
    """

    formula: str
    _: KW_ONLY
    window: float
    horizon: float
    assignment: str = "1"
    hazard: str | None = None
    after: str | None = None
    step: float = 1
    trend: bool = True
    baseline: Literal["spline", "weibull"] | None = None
    spell: bool = True
    outcome: Literal["joint", "separate"] = "joint"
    method: Method = "exact"
    priors: Mapping[str, Uncertain] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_method(self.method)
        if self.outcome not in ("joint", "separate"):
            raise ValueError(f'outcome must be "joint" or "separate", not {self.outcome!r}.')
        if self.baseline not in (None, "spline", "weibull"):
            raise ValueError(f'baseline must be "spline" or "weibull", not {self.baseline!r}.')
        for name in ("trend", "spell"):
            if (value := getattr(self, name)) not in (True, False):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
            object.__setattr__(self, name, bool(value))
        for name in ("hazard", "after", "baseline"):
            if self.outcome == "separate" and getattr(self, name) is not None:
                raise ValueError(
                    f'{name}= has no use with outcome="separate", which models no deaths.'
                )
        for name in ("window", "horizon", "step"):
            require_number(name, value := getattr(self, name))
            if value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}.")
        if (count := (self.window + self.horizon) / self.step) > MAX_PERIODS:
            raise ValueError(
                f"That is {count:,.0f} periods, and the limit is {MAX_PERIODS:,}. Use a longer step=."
            )
        for text in self.formulas:
            Formula.parse(text, past="")
        object.__setattr__(self, "priors", MappingProxyType(dict(self.priors)))

    @property
    def formulas(self) -> tuple[str, str, str, str]:
        """The formulas in use: the indication's, the assignment's, the hazard's and `after`."""
        hazard = (self.hazard or self.formula) if self.outcome == "joint" else "1"
        return self.formula, self.assignment, hazard, self.after or "1"

    @recorded
    def fit(
        self,
        followup: FollowUp,
        *,
        treated: Hashable,
        seed: Seed,
        draws: int | None = None,
        warmup: int = 100,
        chains: int = 4,
        thin: int | None = None,
        target_accept: float = 0.8,
        sampler: Sampler = "auto",
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> IndicationFit[Self]:
        """Sample the exact posterior.

        Args:
            followup: The data. Its event is death. A matched one brings along those who were left out.
            treated: A 0/1 column that turns to 1 on the row that starts with treatment.
            seed: An integer or a JAX key.
            draws: Draws kept per chain; 300 by default.
            warmup: Transitions that tune the sampler, and are discarded.
            chains: The number of chains.
            thin: Transitions per draw kept. If neither this nor `draws` is given, it starts at 1 and is
                doubled, at most three times, until the chains agree.
            target_accept: The acceptance rate that sets NUTS's step size.
            sampler: "nuts" runs NUTS on the exact likelihood. "surrogate" runs it on a cheap one, and
                accepts or rejects each move by the exact one; if many are rejected, "nuts" takes
                over. "auto" is "surrogate" where there are enough periods for that to save time.
            checkpoint: A file that keeps the chains as they run. The same call goes on from it.
            progress: Whether to show a progress bar.

        Returns:
            The fitted model.

        Example:
            indication_fit = indication.fit(patients, treated="on_drug", seed=0)
        """
        schedule = Schedule.of(draws, warmup, chains, thin, usual=(300, 1))
        if sampler not in ("auto", "nuts", "surrogate"):
            raise ValueError(f'sampler must be "auto", "nuts" or "surrogate", not {sampler!r}.')
        timeline = self._timeline(followup, treated)
        request = self, timeline.followup.content, treated, target_accept, sampler
        run = start_run(request, seed, schedule, progress, checkpoint)
        with jax.enable_x64(True):
            design = IndicationDesign.of(self, timeline, treated)
            sampled = sample_posterior(design, self.method, sampler, run, target_accept)
        fitted = sampled.then(lambda posterior, _: IndicationFit(self, posterior))
        return finish(fitted, automatic=draws is None and thin is None)

    def numpyro_model(self, followup: FollowUp, *, treated: Hashable) -> Callable[[], None]:
        """Make the model for NumPyro's own inference.

        Args:
            followup: The people and their intervals.
            treated: A 0/1 column that turns to 1 on the row that starts with treatment.

        Returns:
            A NumPyro model that takes no arguments. Run it under `jax.enable_x64`.

        Example:
            program = indication.numpyro_model(patients, treated="on_drug")
            nuts = numpyro.infer.MCMC(numpyro.infer.NUTS(program), num_warmup=200, num_samples=500)
        """
        with jax.enable_x64(True):
            design = IndicationDesign.of(self, self._timeline(followup, treated), treated)
            return partial(IndicationModel(self.method), jax.device_put(design.data))

    def _timeline(self, followup: FollowUp, treated: Hashable) -> Timeline:
        formulas = map(Formula.parse, self.formulas)
        names = [reference.name for formula in formulas for reference in formula.references()]
        followup = with_those_left_out(followup, [*names, treated])
        timeline = Timeline.of(followup, treated, self.window + self.horizon)
        within = timeline.treated & (
            timeline.periods(self.step) <= periods_before(self.window, self.step)
        )
        if not within.any() or timeline.treated.all():
            who = "everyone is treated" if within.any() else "nobody is treated within the window"
            raise DataError(f"Column {treated!r}: {who}, so there are no two arms to compare.")
        timeline.check_step(self.step)
        return replace(timeline, followup=followup.keeping([*names, treated]))
