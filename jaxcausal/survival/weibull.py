"""The specification of a Weibull proportional hazards model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import ClassVar, Literal, Self

import jax
from numpyro import distributions as dist

from jaxcausal.common.files import PathLike
from jaxcausal.learners.protocol import Family
from jaxcausal.results.fit import finish
from jaxcausal.results.origin import recorded
from jaxcausal.results.request import start_run
from jaxcausal.sampling.chains import Schedule
from jaxcausal.sampling.coefficients import read_priors
from jaxcausal.sampling.priors import Uncertain
from jaxcausal.sampling.seeds import Seed
from jaxcausal.survival.inference.sampler import sample_hazard
from jaxcausal.survival.learner import WeibullKernel
from jaxcausal.survival.model.covariates import Covariates
from jaxcausal.survival.model.hazard import BASELINE
from jaxcausal.survival.model.specials import HazardFormula
from jaxcausal.survival.results.fit import WeibullFit
from jaxcausal.tables.errors import DataError, refuse
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.formula import Formula


@dataclass(frozen=True)
class WeibullPH:
    """A hazard of (shape/scale) (t/scale)^(shape - 1) exp(β·x), where x may change between rows.

    This is equation (1) of Reinikainen and Karvanen (2022), with their Weibull baseline.

    It is also a learner for a g-computation's `"survival"`, on the time since the first wave.

    Attributes:
        formula: The terms x, such as `"ns(bmi, 3) + smoker"`. `strata(centre)` gives each centre a
            baseline hazard of its own, and `time_varying(smoker)` lets an effect change with time.
        baseline: `"weibull"`, or `"spline"` for a smooth departure from it that the data decide. By
            default it is Weibull, unless an effect changes with time.
        priors: Priors in the user's units, by term, `"shape"`, and `"scale"` or `"intercept"`, which
            is -shape · log(scale). A number fixes the parameter. `"paper"` gives those of Reinikainen
            and Karvanen. The defaults are weak in any units. Each stratum gets the baseline's.
        process: For a covariate, the formula of its Markov model, such as `"lag(bmi) + sex"`. For one
            that never changes, that of its model at entry.

    Example:
        weibull = jc.WeibullPH(study.formula)
    """

    formula: str
    _: KW_ONLY
    baseline: Literal["weibull", "spline"] | None = None
    priors: Mapping[str, Uncertain] | Literal["paper"] = field(default_factory=dict)
    process: Mapping[str, str] = field(default_factory=dict)

    pooled: ClassVar[bool] = True
    timed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.process, Mapping):
            raise TypeError('process must be a dict such as {"bmi": "lag(bmi) + sex"}.')
        if not isinstance(self.priors, Mapping) and self.priors != "paper":
            raise TypeError(f'priors must be a dict by parameter, or "paper", not {self.priors!r}.')
        for name in ("priors", "process"):
            if isinstance(value := getattr(self, name), Mapping):
                object.__setattr__(self, name, MappingProxyType(dict(value)))
        if self.baseline not in (None, "weibull", "spline"):
            raise ValueError(f'baseline must be "weibull" or "spline", not {self.baseline!r}.')
        if any(HazardFormula.parse(self.formula).varying) and self.baseline == "weibull":
            raise ValueError(
                "Effects that change with time need a spline baseline, or they would make up for the "
                "baseline's shape. Leave baseline= out."
            )
        for text in self.process.values():
            Formula.parse(text, past="lag(x)")

    def model(self, family: Family) -> WeibullKernel:
        """Make the kernel with which a g-computation samples this hazard.

        Args:
            family: The response's family, which a hazard does not use.

        Returns:
            A kernel that runs NUTS, with the default priors.

        Example:
            jc.WeibullPH("age + sbp").model("probit")
        """
        formula = HazardFormula.parse(self.formula)
        special = formula.strata or any(formula.varying) or self.baseline == "spline"
        if self.priors or self.process or special:
            raise ValueError(
                "As a learner, WeibullPH takes a formula alone: no priors=, process=, spline baseline, "
                "strata() or time_varying(). For a hazard of any shape, use jc.GLM(formula, pooled=True)."
            )
        return WeibullKernel()

    @recorded
    def fit(
        self,
        followup: FollowUp,
        *,
        seed: Seed,
        draws: int | None = None,
        warmup: int = 200,
        chains: int = 4,
        thin: int | None = None,
        target_accept: float = 0.8,
        checkpoint: PathLike | None = None,
        progress: bool = True,
    ) -> WeibullFit[Self]:
        """Sample the posterior with NUTS, and with it any covariates that are missing.

        It warns if the chains are too short, if the prior decides, or if the data plainly reject
        proportional hazards or the baseline's shape.

        Args:
            followup: The data.
            seed: An integer or a JAX key.
            draws: Draws kept per chain; 1,000 by default.
            warmup: Transitions that tune the sampler, and are discarded.
            chains: The number of chains.
            thin: Transitions per draw kept. If neither this nor `draws` is given, it starts at 1 and is
                doubled, at most three times, until the chains agree.
            target_accept: The acceptance rate that sets NUTS's step size.
            checkpoint: A file that keeps the chains as they run. The same call goes on from it.
            progress: Whether to show a progress bar.

        Returns:
            The fitted hazard.

        Example:
            hazard_fit = weibull.fit(two_rounds, seed=0)
        """
        if not isinstance(followup, FollowUp):
            raise TypeError(f"fit needs a jc.FollowUp, not a {type(followup).__name__}.")
        schedule = Schedule.of(draws, warmup, chains, thin, usual=(1000, 1))
        refuse(
            followup.start < 0,
            followup.start_name,
            followup.locate,
            lambda _: "the time is negative, but a Weibull hazard starts at 0. Move the origin.",
        )
        covariates = Covariates.of(followup, self.formula, self.process)
        flexible = self.baseline == "spline" or any(covariates.formula.varying)
        labels = covariates.hazard.labels
        for label in set(labels) & set(BASELINE):
            raise DataError(
                f"Column {label!r} has the name of one of the hazard's parameters. Rename it."
            )
        request = self, covariates.followup.content, target_accept
        run = start_run(request, seed, schedule, progress, checkpoint)
        with jax.enable_x64(True):
            priors = _paper(labels) if isinstance(self.priors, str) else self.priors
            priors = read_priors(priors, [*labels, *BASELINE])
            sampled = sample_hazard(covariates, priors, flexible, run, target_accept)
        fitted = sampled.then(lambda posterior, _: WeibullFit(self, posterior))
        return finish(fitted, automatic=draws is None and thin is None)


def _paper(labels: list[str]) -> dict[str, Uncertain]:
    vague = dist.Normal(0.0, 100.0)
    return dict.fromkeys(labels, vague) | {"shape": dist.Gamma(1.0, 1e-4), "intercept": vague}
