"""Each model's usual analysis of simulated data, at any size. None of them needs ArviZ."""

import warnings
from collections.abc import Callable
from functools import partial

import pandas as pd

import jaxcausal as jc
from benchmarks import friedman
from benchmarks.gformula_speed import PEOPLE, REGIMES

type Analysis = Callable[..., pd.DataFrame]
"""Takes `seed` and the options of `fit`, and gives a summary."""


def gformula(scale: float, missing: str = "truncate") -> Analysis:
    """The paper's size: 800 people, 2,400 draws, and 10,000 pseudo-persons under two regimes."""
    cohort = jc.datasets.ageing_cohort(seed=0, people=round(800 * scale)).cohort(missing)

    def analyse(seed: int, **options: int) -> pd.DataFrame:
        fit = jc.GFormula().fit(cohort, seed=seed, progress=False, **({"draws": 600} | options))
        return fit.compare(REGIMES, seed=seed, people=PEOPLE, progress=False).summary()

    return analyse


def trees(scale: float) -> Analysis:
    """1,500 rows of the Friedman problem."""
    x, y, lags, *_ = friedman.simulate("A", round(1500 * scale), 0)
    return lambda **options: jc.SoftBART().fit(x, y, lags=lags, progress=False, **options).summary()


def weibull(scale: float) -> Analysis:
    """1,600 men, of whom 500 are measured again; then the choice of 500 more."""
    study, chosen = (
        jc.datasets.subcohort_study(seed=0, people=round(1600 * scale)),
        round(500 * scale),
    )
    followup = study.followup(range(chosen))

    def analyse(seed: int, **options: int) -> pd.DataFrame:
        fit = jc.WeibullPH(study.formula).fit(followup, seed=seed, progress=False, **options)
        selection = fit.select(chosen, horizon=10, seed=seed, progress=False)
        return pd.concat([fit.summary(), selection.summary()])

    return analyse


def indication(scale: float, *, steady: bool = False) -> Analysis:
    """The paper's size: 1,065 people, 24 covariates, and a window and a horizon of a year.

    The `steady` model is version 0.1.0's default, with its sampler, so that their answers can be compared.
    """
    study = jc.datasets.indication_study(seed=0, people=round(1065 * scale))
    fixed = {"trend": False, "baseline": "weibull", "spell": False} if steady else {}
    model = jc.Indication(
        study.formula, assignment="calendar_year", window=365, horizon=365, **fixed
    )
    options = {"treated": "on_drug", "sampler": "nuts" if steady else "auto", "progress": False}
    fit = partial(model.fit, study.followup(), **options)
    return lambda seed, **options: fit(seed=seed, **options).effects(seed=seed).summary()


def quietly(analysis: Analysis, **options: int) -> pd.DataFrame:
    """The summary, without the warnings that a shortened run gives."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return analysis(**options)


ANALYSES: dict[str, Callable[[float], Analysis]] = {
    "gformula": gformula,
    "imputation": partial(gformula, missing="impute"),
    "trees": trees,
    "weibull": weibull,
    "indication": indication,
}
