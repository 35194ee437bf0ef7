"""The public names, the sections of their docstrings, and their examples as one program."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import jaxcausal as jc
from jaxcausal.results.fit import Fit
from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result

IMPORTS = """\
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import jaxcausal as jc
"""
MODULES = (
    jc,
    jc.datasets,
    jc.gformula,
    jc.learners,
    jc.trees,
    jc.survival,
    jc.indication,
    jc.reporting,
)
TOPICS: dict[str, tuple[str, ModuleType | None]] = {
    "Simulated data": (
        "ageing_cohort AgeingCohort stroke_cohort StrokeCohort subcohort_study SubcohortStudy "
        "indication_study IndicationStudy clinic_records ClinicRecords",
        jc.datasets,
    ),
    "Tables": ("Cohort FixedAt Unchanged FollowUp", None),
    "Regimes": (
        "Regime Shift Threshold Set Scale OddsShift GracePeriod StayOn Custom History CustomRule",
        None,
    ),
    "G-computation": (
        "GLM NumPyroLearner Strata GFormula GFormulaFit Effects DoseResponse Estimates Check "
        "Imputed PooledFit ModelCoefficients side_by_side saie PassInputs forward_pass Totals",
        jc.gformula,
    ),
    "Writing a learner": (
        "Encoding Predictors Regression Columns Learner Model Conditional",
        jc.learners,
    ),
    "Soft trees": ("SoftBART SoftBARTFit TreeGibbs Forest Trees flatten Splits predict", jc.trees),
    "Weibull hazards": (
        "WeibullPH WeibullFit Standardised CurveSet HazardCheck ImputedCovariates Selection kaplan_meier "
        "weibull_log_likelihood PiecewiseWeibull Intervals Hazard HazardPrior spline_log_likelihood "
        "SplineHazard grid_cells SplinePrior observed_moments expected_moments",
        jc.survival,
    ),
    "Treatment by indication": (
        "Indication IndicationFit WindowEffects match Matching risk_set_match",
        jc.indication,
    ),
    "Reports": ("report Report", jc.reporting),
    "Every result": ("Result Fit Profile load", None),
    "Priors, warnings and errors": ("Triangular", jc),
}
"""Each topic's first names, in the order that their examples need, and whose other names follow."""


def public_names() -> dict[str, tuple[str, Any]]:
    """For each public name, how a user spells it and what it is."""
    found = {own.__name__: (own.__name__, own) for own in (Result, Fit, Profile)}
    for module in MODULES:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                spelling = f"{module.__name__.replace('jaxcausal', 'jc')}.{name}"
                if found.setdefault(name, (spelling, value))[1] is not value:
                    raise ValueError(f"Two public things have the name {name}.")
    return found


def members(value: Any) -> dict[str, Any]:
    """A class's public properties and methods, less those that it takes from another public class."""
    public = [own for _, own in public_names().values()]
    found: dict[str, Any] = {}
    for base in reversed(value.__mro__) if inspect.isclass(value) else ():
        if base is not value and base in public:
            found = {name: own for name, own in found.items() if not hasattr(base, name)}
        elif base.__module__.startswith("jaxcausal."):
            found |= vars(base)
    return {
        name: getattr(value, name) if isinstance(member, classmethod) else member
        for name, member in found.items()
        if name[0] != "_"
        and (inspect.isfunction(member) or isinstance(member, classmethod) or is_property(member))
    }


def is_property(member: Any) -> bool:
    """Whether a class's member is read, and not called."""
    return isinstance(member, property | cached_property)


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """What a user passes, without annotations; None for a class that users do not call."""
    if inspect.isclass(value) and (
        issubclass(value, Result | Exception) or getattr(value, "_is_protocol", False)
    ):
        return None
    return [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(value).parameters.items()
        if name != "self" and name[0] != "_"
    ]


def sections(value: Any) -> dict[str, str]:
    """A docstring's sections by heading. The text before the first has the heading ""."""
    headings = r"^(Args|Attributes|Returns|Raises|Example):\n"
    text, *rest = re.split(headings, inspect.getdoc(value) or "", flags=re.M)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    return {"": text.strip(), **dict(zip(rest[::2], bodies, strict=True))}


def items(body: str) -> dict[str, str]:
    """What a section such as Args says of each name, or of each list of names."""
    lines = re.sub(r"\n +", " ", body).splitlines()
    return dict(line.split(": ", 1) for line in lines)


def documented() -> Iterator[tuple[str, Any]]:
    """Every public function, class, method and property by its name, topic by topic."""
    left = public_names()
    for first, module in TOPICS.values():
        for name in [*first.split(), *sorted(module.__all__ if module else ())]:
            if name in left and callable(value := left.pop(name)[1]):
                yield name, value
                yield from ((f"{name}.{key}", own) for key, own in members(value).items())


def examples() -> list[str]:
    """The examples, in an order in which each may use what an earlier one made."""
    values: list[Any] = []
    for _, value in documented():
        if not is_property(value) and value not in values:  # two classes may share a method
            values.append(value)
    return [IMPORTS, *(sections(value)["Example"] + "\n" for value in values)]
