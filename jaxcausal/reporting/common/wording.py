"""Phrases that the methods of every model use, and the works that they cite."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxcausal.reporting.common.calls import Call, Named
from jaxcausal.reporting.common.numbers import exact

REFERENCES = {
    "Díaz et al. 2023": "Díaz I, Williams N, Hoffman KL, Schenck EJ. Nonparametric causal effects based on "
    "longitudinal modified treatment policies. Journal of the American Statistical Association "
    "2023;118(542):846–857.",
    "Grambsch and Therneau 1994": "Grambsch PM, Therneau TM. Proportional hazards tests and "
    "diagnostics based on weighted residuals. Biometrika 1994;81(3):515–526.",
    "Hoffman and Gelman 2014": "Hoffman MD, Gelman A. The No-U-Turn sampler: adaptively setting path "
    "lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research 2014;15:1593–1623.",
    "Josefsson, Karalija and Daniels": "Josefsson M, Karalija N, Daniels MJ. Long-term cognitive "
    "effects of an incremental blood pressure intervention in a mortal cohort.",
    "Linero and Yang 2018": "Linero AR, Yang Y. Bayesian regression tree ensembles that adapt to "
    "smoothness and sparsity. Journal of the Royal Statistical Society B 2018;80(5):1087–1110.",
    "Mozer and Glickman": "Mozer R, Glickman ME. Bayesian analysis of longitudinal studies with "
    "treatment by indication.",
    "Reinikainen and Karvanen 2022": "Reinikainen J, Karvanen J. Bayesian subcohort selection for "
    "longitudinal covariate measurements in follow-up studies. Statistica Neerlandica "
    "2022;76(4):372–390.",
    "Robins 1986": "Robins J. A new approach to causal inference in mortality studies with a "
    "sustained exposure period: application to control of the healthy worker survivor effect. "
    "Mathematical Modelling 1986;7(9–12):1393–1512.",
    "Rubin 1981": "Rubin DB. The Bayesian bootstrap. The Annals of Statistics 1981;9(1):130–134.",
    "VanderWeele and Ding 2017": "VanderWeele TJ, Ding P. Sensitivity analysis in observational research: "
    "introducing the E-value. Annals of Internal Medicine 2017;167(4):268–274.",
    "Vehtari et al. 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner P-C. "
    "Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of "
    "MCMC. Bayesian Analysis 2021;16(2):667–718.",
    "Yiu et al. 2023": "Yiu A, Fong E, Holmes C, Rousseau J. Semiparametric posterior corrections. "
    "arXiv:2306.06059, 2023.",
}
"""Each work, by how the methods cite it. A report lists those that it cites."""


def listed(items: Iterable[Any], last: str = "and") -> str:
    """Some things in a sentence: "a, b and c"."""
    *others, final = [exact(item) for item in items] or [""]
    return f"{', '.join(others)} {last} {final}" if others else final


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number of things: "1 chain", "1,000 draws"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def people(count: int) -> str:
    """A number of people."""
    return counted(count, "person", "people")


def sentences(*parts: str) -> str:
    """A paragraph of those sentences that are not empty."""
    return " ".join(part.strip() for part in parts if part)


def uncertain(value: Any) -> str:
    """A setting that is a number or a distribution."""
    if isinstance(value, Named):
        return f"a {value.name} distribution"
    if isinstance(value, Call):
        given = (f"{name} {uncertain(own)}" for name, own in value.arguments.items())
        return f"{value.name}({', '.join(given)})"
    return exact(value)


def chosen_priors(priors: Mapping[Any, Any]) -> str:
    """The priors that replaced the defaults, if any did."""
    each = (
        f"{name} {'had the prior' if isinstance(own, Call | Named) else 'was fixed at'} {uncertain(own)}"
        for name, own in priors.items()
    )
    return f"In place of those defaults, {listed(each)}." if priors else ""


def chains(call: Call, sampler: str) -> str:
    """How the posterior was sampled, from the calls that made a fit."""
    fit = call.find("fit")
    draws = fit["draws"] + sum(own["draws"] for own in call.chain() if own.name == "extend")
    thinning = f", one in every {fit['thin']} iterations" * (fit["thin"] > 1)
    return (
        f"We sampled the posterior by {sampler}. We ran {counted(fit['chains'], 'chain')} (seed "
        f"{exact(fit['seed'])}), discarded {counted(fit['warmup'], 'warm-up iteration')}, and kept "
        f"{counted(draws, 'draw')} per chain{thinning}."
    )


def not_run(call: str) -> str:
    """What the table of assumptions says of a check that the report was not given."""
    return f"To probe it, give the report {call}."
