"""Write api.md from the docstrings: uv run python docs/make_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import jaxcausal as jc
from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Made from the docstrings by `docs/make_api.py`. All data in the examples are simulated. The examples run
from top to bottom as one program, so each may use what an earlier one made, such as `cohort` or `fit`. Run
them in a folder where they may write files. They start with:

```python
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import jaxcausal as jc
```"""
MODULES = jc, jc.datasets, jc.gformula, jc.learners, jc.trees, jc.survival, jc.indication
SECTIONS: dict[str, tuple[str, ModuleType | None]] = {
    "Simulated data": (
        "ageing_cohort AgeingCohort stroke_cohort StrokeCohort subcohort_study SubcohortStudy "
        "indication_study IndicationStudy",
        jc.datasets,
    ),
    "Tables": ("Cohort FollowUp", None),
    "Regimes": ("Regime Shift Threshold Set Scale OddsShift Custom History CustomRule", None),
    "G-computation": (
        "GLM NumPyroLearner Strata GFormula GFormulaFit Effects Estimates Check Imputed PooledFit "
        "ModelCoefficients side_by_side saie PassInputs forward_pass Totals",
        jc.gformula,
    ),
    "Writing a learner": (
        "Encoding Predictors Regression Columns Repeats Learner Model Conditional",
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
    "Every result": ("Result Profile load", None),
    "Priors, warnings and errors": ("Triangular", jc),
}
"""Each section's first names, in the order that their examples need, and whose other names follow."""


def public_names() -> dict[str, tuple[str, Any]]:
    """For each public name, how a user spells it and what it is."""
    found = {"Result": ("Result", Result), "Profile": ("Profile", Profile)}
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
            found.clear()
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


def signature(name: str, value: Any) -> str:
    """The call, or the name alone if there is none."""
    if (given := parameters(value)) is None:
        return name
    text = re.sub(r"<module '([\w.]+)'[^>]*>", r"\1", str(inspect.Signature(given)))
    return name + text.replace("<factory>", "...")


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


def markdown(value: Any) -> str:
    """A docstring, with lists for its arguments and a code block for its example."""
    parts = []
    for heading, body in sections(value).items():
        if not heading:
            parts.append(body)
        elif heading == "Example":
            parts.append(f"```python\n{body}\n```")
        elif heading == "Returns":
            parts.append(f"*Returns:* {body}")
        else:
            listed = (f"- `{names}`: {text}" for names, text in items(body).items())
            parts += [f"*{heading}:*", "\n".join(listed)]
    return "\n\n".join(parts)


def constant_docstring(name: str) -> str:
    """The string under a constant's definition, which Python does not keep."""
    paths = Path(jc.__file__).parent.rglob("*.py")
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    (text,) = re.findall(rf'^{name} = .*\n"""([^"]*)"""', source, re.M)
    return text


def entry(name: str, spelling: str, value: Any, shown: list[Any]) -> Iterator[str]:
    """A constant, a function, or a class with its properties and then its methods.

    A method that two classes share is given under the first, and `shown` lists those given so far.
    """
    yield f"### {name}"
    if not callable(value):
        yield f"`{spelling} = {value!r}`\n\n{constant_docstring(name)}"
        return
    yield f"`{signature(spelling, value)}`"
    yield markdown(value)
    own = members(value)
    if properties := [key for key in own if is_property(own[key])]:
        yield "*Properties:*"
        yield "\n".join(f"- `{key}`: {' '.join(markdown(own[key]).split())}" for key in properties)
    for key, method in own.items():
        if key not in properties and method not in shown:
            shown.append(method)
            yield f"#### {name}.{key}\n\n`{signature(key, method)}`\n\n{markdown(method)}"


def reference() -> str:
    """The page, with every public name once."""
    parts, left = [INTRODUCTION], public_names()
    shown: list[Any] = []
    for title, (first, module) in SECTIONS.items():
        parts.append(f"## {title}")
        for name in [*first.split(), *sorted(module.__all__ if module else ())]:
            if name in left:
                parts += entry(name, *left.pop(name), shown)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
