"""Whether the data, and not the prior, decide a hazard's posterior."""

from jaxcausal.common.notices import warn
from jaxcausal.results.summary import PriorWarning
from jaxcausal.survival.inference.posterior import HazardPosterior

_UNINFORMED = 0.35


def check_information(posterior: HazardPosterior) -> None:
    """Warn if there are fewer events than parameters, or a slope is nearly as wide as its prior."""
    events, labels = posterior.covariates.followup.event.sum(), posterior.covariates.hazard.labels
    free = [label for k, label in enumerate(labels) if k not in posterior.form.prior.slopes.chosen]
    spread = posterior.standard.std(axis=(0, 1))
    weak = [label for label, own in zip(free, spread, strict=True) if own > _UNINFORMED]
    what = "the posterior" if events < len(labels) + 2 else f"the effect of {weak}"
    if weak or events < len(labels) + 2:
        warn(
            f"With {events} events, the prior decides {what}. Give priors= that you can defend, or "
            "use fewer terms; a level with no events has no estimate of its own.",
            PriorWarning,
        )
    covariates, form = posterior.covariates, posterior.form
    counts = form.member(covariates.carried) @ covariates.followup.event
    if sparse := [name for name, own in zip(posterior.strata, counts, strict=False) if own < 2]:
        warn(
            f"The strata {sparse} have fewer than two events each, so the prior decides their baseline "
            "hazards. Merge them with others if you need their curves.",
            PriorWarning,
        )
