"""The report of a regression on soft trees. The fit's own figure shows people's rows, and is left out."""

import numpy as np
import pandas as pd

from jaxcausal.reporting.common.baseline import Characteristic, baseline_table, chosen, groups_of
from jaxcausal.reporting.common.numbers import estimate
from jaxcausal.reporting.common.parts import (
    Assumption,
    Contents,
    Item,
    Picture,
    Request,
    Table,
    frame,
)
from jaxcausal.reporting.common.profiles import given_profile, profile_items
from jaxcausal.reporting.common.wording import chains, counted, listed, sentences
from jaxcausal.trees import SoftBART, SoftBARTFit

_MOST_ROWS, _GROUPS, _GROUP_SIZE, _LISTED = 4096, 10, 10, 20


def has_slopes(model: SoftBART) -> bool:
    """Whether linear main effects stand beside the trees."""
    return bool(model.soft if model.linear is None else model.linear)


def ensemble(model: SoftBART) -> str:
    """What kind of trees these are."""
    trees = counted(model.trees, f"{'soft' if model.soft else 'hard'} regression tree")
    slopes = " with linear main effects" * has_slopes(model)
    return f"a Bayesian sum of {trees} (Linero and Yang 2018){slopes}"


def tree_priors(model: SoftBART, *, lagged: bool) -> str:
    """The priors of an ensemble. Without lags, L-DART is DART."""
    splits = "was equally likely to use any predictor"
    if model.split_prior != "uniform":
        recent = " and recent waves (L-DART; Josefsson, Karalija and Daniels)"
        splits = "had a Dirichlet prior that favoured few predictors"
        splits += recent if lagged and model.split_prior == "ldart" else " (DART)"
    return sentences(
        "A tree's node at depth d split with prior probability 0.95 / (1 + d)², and each split "
        f"{splits}. Leaves had normal priors with a half-Cauchy scale.",
        "Slopes had Student's t priors with a half-Cauchy scale." * has_slopes(model),
    )


def _predictors(fit: SoftBARTFit) -> list[Characteristic]:
    """The columns of X, with a factor's indicators put back together."""
    schema, columns = fit.training.schema, []
    for k, (name, levels) in enumerate(schema.levels.items()):
        rows = fit.training.table[schema.variable == k]
        values = rows[0] if len(rows) == 1 else rows.argmax(axis=0)
        columns.append(Characteristic(name, values.astype(float), levels or ()))
    return columns


def trees_contents(request: Request) -> Contents:
    """Everything that the report says of an ensemble. The importance of its columns is always there."""
    fit = request.fit.result
    response, predictors = fit.training.response, _predictors(fit)
    contents = Contents(f"A soft-tree regression of {response.name}", methods=_methods(request))
    outcome = Characteristic(response.name, np.asarray(fit.training.y, float), response.levels)
    columns = [Characteristic.of(*own) for own in (outcome, *predictors)]
    groups = [] if request.by is None else groups_of(chosen(columns, request.by))
    caption = "The response and the predictors" + f", by {request.by}" * (request.by is not None)
    contents.people = [
        baseline_table(caption, columns, groups, "Every row was used, and was complete.")
    ]

    note = "A column whose effect is wholly linear can have few splits." * has_slopes(fit.model)
    caption = "The share of the trees' splits that use each predictor"
    contents.results = profile_items(request, fit.importance(), "importance", caption, note)
    for analysis in request.analyses:
        if analysis.call["by"] != "column":
            contents.results += given_profile(request, analysis)
    if fit.model.family == "gaussian":
        noise = estimate(fit.summary(prob=request.prob).loc["noise"])
        table = frame(["Parameter", "Estimate"], [["Residual standard deviation", noise]])
        contents.results.append(Table("noise", "What the predictors leave", table, request.legend))
    contents.checks = _calibration(fit, predictors)
    contents.assumptions = _assumptions(request)
    return contents


def _methods(request: Request) -> list[str]:
    fit = request.fit.result
    training, binary = fit.training, fit.model.family == "probit"
    names = list(training.schema.levels)
    predictors = listed(names) if len(names) <= _LISTED else counted(len(names), "predictor")
    link = "a probit link" if binary else "normal errors"
    dependence = any(own.call.name == "partial_dependence" for own in request.analyses)
    return [
        sentences(
            f"We regressed {training.response.name} on {predictors} in {counted(len(training.y), 'row')}, "
            f"using {ensemble(fit.model)}, and {link}.",
            tree_priors(fit.model, lagged=bool(np.ptp(training.lags))),
            "The residual standard deviation had a half-Cauchy prior." * (not binary),
            chains(request.fit.call, "Metropolis-within-Gibbs sampling"),
            "A partial dependence is the mean prediction over up to 500 evenly spaced rows, with one "
            "predictor set to each value." * dependence,
        )
    ]


def _calibration(fit: SoftBARTFit, predictors: list[Characteristic]) -> list[Item]:
    """Observed against fitted means, in groups of rows by their fitted mean."""
    from jaxcausal.reporting.common.figures import calibration

    y = np.asarray(fit.training.y, float)
    rows = np.unique(np.linspace(0, len(y) - 1, _MOST_ROWS).astype(int))
    if (count := min(_GROUPS, len(rows) // _GROUP_SIZE)) < 2:
        return []
    columns = [
        np.array(own.levels, object)[own.values[rows].astype(int)]
        if own.levels
        else own.values[rows]
        for own in predictors
    ]
    names = pd.Index([own.name for own in predictors], tupleize_cols=False)
    table = pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
    fitted = fit.predict(table, accept=list(names)).mean(axis=(0, 1), dtype=float)
    groups, observed = np.array_split(np.argsort(fitted, kind="stable"), count), y[rows]
    means = {
        "fitted": np.array([fitted[own].mean() for own in groups]),
        "observed": np.array([observed[own].mean() for own in groups]),
        "error": np.array([2 * observed[own].std(ddof=1) / len(own) ** 0.5 for own in groups]),
    }
    label = fit.training.response.mean_label
    caption = (
        f"Observed against fitted means, with two standard errors, in {count} equal groups of "
        f"{len(rows):,} fitted rows"
    )
    return [Picture("calibration", caption, calibration(means, label.replace("Mean", "mean", 1)))]


def _assumptions(request: Request) -> list[Assumption]:
    found = [
        Assumption(
            "Rows are independent.", "This follows from the study's design, and is not tested."
        ),
        Assumption(
            "The trees follow the mean of the response.",
            "Observed means stand beside the fitted ones below. They are of the rows that were fitted; "
            "az.loo(fit.idata) estimates the fit to new ones.",
        ),
    ]
    if request.fit.result.model.family == "gaussian":
        statement = "The errors are normal, with one variance."
        found.append(Assumption(statement, "Not checked here. See az.plot_loo_pit(fit.idata)."))
    statement = "For a causal reading: the predictors hold every confounder, and no mediator."
    return [*found, Assumption(statement, "The data cannot test this.")]
