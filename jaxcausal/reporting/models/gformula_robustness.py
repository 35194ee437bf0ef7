"""What a g-computation's report says of other estimators, and of confounders that were not measured."""

from jaxcausal.gformula import CrossCheck, Effects
from jaxcausal.reporting.common.numbers import estimate, exact, fixed
from jaxcausal.reporting.common.parts import Analysis, Item, Picture, Request, Table, frame
from jaxcausal.reporting.common.wording import not_run, sentences
from jaxcausal.reporting.models.gformula_methods import regime_name
from jaxcausal.reporting.models.gformula_results import EVERYONE, estimands, subject_of

_MAIN = "pcie", "average_effect", "risk_difference", "survival_difference"


def cross_check_items(request: Request, analysis: Analysis, caption: str) -> list[Item]:
    """The main effects at their last time by each estimator, the weights, and the figure."""
    check: CrossCheck = analysis.result
    summary, shown = check.summary(prob=request.prob), estimands(check.outline)
    summary = summary[summary["estimand"].isin(_MAIN) & (summary["group"] == EVERYONE)]
    summary = summary[summary["time"] == summary.groupby("estimand")["time"].transform("max")]
    estimators = list(summary["estimator"].unique())
    sizes = (
        check.weights[check.weights["group"] == EVERYONE].groupby("regime")["effective_size"].last()
    )
    rows = []
    for (name, regime), own in summary[summary["sd"] > 0].groupby(
        ["estimand", "regime"], sort=False
    ):
        cells = {row["estimator"]: estimate(row, *shown[name][2:]) for _, row in own.iterrows()}
        labels = subject_of(check.outline, name), regime_name(regime)
        rows.append([*labels, *(cells.get(k, "") for k in estimators), f"{sizes[regime]:,.0f}"])
    columns = ["Effect", "Regime", *map(str.capitalize, estimators), "Effective people"]
    note = (
        f"{request.legend} Effects are at the last time. The weighted estimate uses inverse probabilities, "
        "and the corrected one is doubly robust (Yiu et al. 2023; Díaz et al. 2023)."
    )
    return [
        Table("cross_check", caption, frame(columns, rows), note, 2),
        Picture(
            "cross_check",
            f"{caption}, with the weights' diagnostics",
            check.plot(prob=request.prob),
        ),
    ]


def e_value_items(request: Request, analysis: Analysis) -> list[Item]:
    """The E-value of each effect at its last time."""
    effects: Effects = analysis.result
    if effects.outline.outcome is not None and effects.outcome_sd is None:
        return []
    table = effects.e_values(prob=request.prob)
    table = table[table["group"] == EVERYONE].groupby(["estimand", "regime"], sort=False).tail(1)
    rows = [
        [subject_of(effects.outline, row.estimand), regime_name(row.regime)]
        + [fixed(own, 2) for own in (row.risk_ratio, row.e_value, row.e_value_limit)]
        for row in table.itertuples()
    ]
    columns = ["Effect", "Regime", "As a risk ratio", "E-value", "For the interval"]
    note = (
        "An unmeasured confounder would need risk ratios this large with both the treatment and the outcome "
        "to explain the effect away (VanderWeele and Ding 2017). Effects are at the last time. A difference "
        f"of d standard deviations counts as a risk ratio of exp({exact(0.91)} d)."
    )
    caption = analysis.titled("E-values")
    return [Table("e_values", caption, frame(columns, rows), note, 2)] * bool(rows)


def confounding_finding(request: Request) -> str:
    """What the table of assumptions says of unmeasured confounding."""
    varied = any(own.call.name == "tipping_point" for own in request.analyses)
    probe = (
        "A figure shows where it would tip the effects."
        if varied
        else not_run("effects.tipping_point()")
    )
    return sentences("The data cannot test this.", probe)
