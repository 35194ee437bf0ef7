"""`jc.report`: which results belong together, and what every report says of them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxcausal import gformula, indication, survival, trees
from jaxcausal.common.arguments import require_number
from jaxcausal.common.files import PathLike, replacing
from jaxcausal.reporting.common import diagnostics
from jaxcausal.reporting.common.parts import Analysis, Contents, Request, Table, frame
from jaxcausal.reporting.common.wording import counted, sentences
from jaxcausal.reporting.document import Report, lay_out
from jaxcausal.reporting.models.gformula import gformula_contents
from jaxcausal.reporting.models.hazard import hazard_contents
from jaxcausal.reporting.models.indication import indication_contents
from jaxcausal.reporting.models.trees import trees_contents
from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result


class _Model(NamedTuple):
    """What writes a model's report, and the classes of result that it takes beside the fit."""

    contents: Callable[[Request], Contents]
    results: tuple[type[Result], ...]


_MODELS: dict[type, _Model] = {
    gformula.GFormulaFit: _Model(
        gformula_contents,
        (
            gformula.Effects,
            gformula.DoseResponse,
            gformula.Estimates,
            gformula.Imputed,
            gformula.ModelCoefficients,
        ),
    ),
    survival.WeibullFit: _Model(
        hazard_contents,
        (
            Profile,
            survival.Standardised,
            survival.HazardCheck,
            survival.ImputedCovariates,
            survival.Selection,
        ),
    ),
    indication.IndicationFit: _Model(
        indication_contents, (Profile, indication.WindowEffects, indication.Matching)
    ),
    trees.SoftBARTFit: _Model(trees_contents, (Profile,)),
}
_OF_NO_FIT = "side_by_side", "match", "risk_set_match"
_NUMBERED = (
    gformula.Effects,
    gformula.DoseResponse,
    survival.Standardised,
    survival.Selection,
    indication.WindowEffects,
)
_UNDIAGNOSED = (
    gformula.Imputed,
    survival.ImputedCovariates,
    survival.HazardCheck,
    survival.Selection,
    indication.Matching,
)


def report(
    fit: Any,
    *results: Any,
    path: PathLike,
    title: str | None = None,
    prob: float = 0.95,
    by: Hashable | None = None,
    times: Iterable[float] | None = None,
) -> Report:
    """Write the methods, tables, figures and diagnostics of an analysis as one HTML file.

    The file needs nothing else, and holds no row of any person. Nothing is sampled or simulated
    again, so saved results give the same report.

    Args:
        fit: A fit of `GFormula`, `WeibullPH`, `Indication` or `SoftBART`.
        *results: What was made from that fit: effects, curves, checks and sensitivity analyses.
        path: The file to write.
        title: The report's heading.
        prob: The probability of the equal-tailed intervals.
        by: The column by which to describe people at baseline; by default, the treatment.
        times: The time points for a g-computation's tables; by default all, or up to seven of many.

    Returns:
        The tables as DataFrames, the figures, the methods as text, and the warnings.

    Raises:
        ValueError: If a result was made from another fit.

    Example:
        written = jc.report(fit, effects, check, path="report.html", title="Blood pressure and memory")
    """
    if type(fit) not in _MODELS:
        pooled = " Give the fit that it was made from, and then its effects."
        raise TypeError(
            "report needs a fit of GFormula, WeibullPH, Indication or SoftBART first, and not a "
            f"{type(fit).__name__}.{pooled * isinstance(fit, gformula.PooledFit)}"
        )
    require_number("prob", prob)
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    if times is not None and not isinstance(fit, gformula.GFormulaFit):
        raise ValueError(
            "times= is for a g-computation. Give other models' curves their own times=."
        )
    for result in results:
        _require_of(fit, result)
    chosen = None if times is None else pd.Series(times).tolist()
    request = Request(Analysis(fit), _numbered(list(dict.fromkeys(results))), prob, by, chosen)

    summaries = _summaries(request)
    contents = _MODELS[type(fit)].contents(request)
    contents.title = contents.title if title is None else title
    origins = [own.result.origin for own in request.analyses]
    contents.methods.append(
        sentences(
            f"We report posterior means with equal-tailed {request.interval}s.",
            diagnostics.convergence_sentence(summaries),
            diagnostics.software_sentence(fit.origin, origins),
        )
    )
    assumptions = frame(["Assumption", "Check"], contents.assumptions)
    tables = [
        diagnostics.convergence_table(summaries),
        Table("assumptions", "Assumptions, and the checks that probe them", assumptions, labels=2),
    ]
    warnings = diagnostics.warnings_of([fit.origin, *origins])
    cautions = _cautions(request, len(warnings), diagnostics.failures(summaries))
    written = lay_out(contents, tables, warnings, cautions, _calls(request))
    with replacing(path) as file:
        file.write(written.html.encode())
    return written


def _require_of(fit: Any, result: Any) -> None:
    """Refuse what the report cannot show, or would describe with another fit's data and methods."""
    name = type(result).__name__
    if not isinstance(result, _MODELS[type(fit)].results):
        cure = "Give each result as an argument of its own, and the file as path=."
        if isinstance(result, Result):
            cure = "Give one fit, and then the effects and checks that were made from it."
        raise TypeError(f"The report of a {type(fit).__name__} cannot show a {name}. {cure}")
    origin = result.origin
    if not origin.specification:
        raise ValueError(
            f"This {name} is part of another result, or was made by hand. Give the result of the call "
            "itself, such as fit.check(...)."
        )
    if Analysis(result).call.name in _OF_NO_FIT:
        return
    if origin.fit != fit.origin.fit or not origin.specification.startswith(
        f"{fit.origin.specification}."
    ):
        raise ValueError(
            f"This {name} was made from another fit, so the report's data and methods would not be its "
            "own. Make it again from this fit, or give it a report of its own. jc.side_by_side sets "
            "the effects of several g-computations in one table."
        )


def _numbered(results: Sequence[Any]) -> tuple[Analysis, ...]:
    """The analyses, numbered if there are several sets of effects. A part of one takes its number."""
    main: list[Any] = [own for own in results if isinstance(own, _NUMBERED)]
    several = len(main) > len({type(own) for own in main})

    def label(result: Any) -> str:
        made = result.origin.specification
        whole = [own for own in main if made.startswith(f"{own.origin.specification}.")]
        found = [result] if result in main else whole
        return f"analysis {main.index(found[0]) + 1}" if several and found else ""

    return tuple(Analysis(own, label(own)) for own in results)


def _names(request: Request) -> list[str]:
    """What the diagnostics and the list of calls call each result."""
    names, seen = [], Counter[str]()
    for analysis in request.analyses:
        name = analysis.titled(analysis.call.name)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return names


def _summaries(request: Request) -> dict[str, pd.DataFrame]:
    """The summary of each result whose convergence matters."""
    found = {"fit": request.fit.result.diagnostics()}
    for name, analysis in zip(_names(request), request.analyses, strict=True):
        if not isinstance(analysis.result, _UNDIAGNOSED):
            found[name] = analysis.result.summary()
    return found


def _calls(request: Request) -> dict[str, str]:
    """Each result's calls, with the fit's own given once."""
    found, shared = {"fit": repr(request.fit.call)}, len(list(request.fit.call.chain()))
    for name, analysis in zip(_names(request), request.analyses, strict=True):
        call = analysis.call
        text = repr(call) if call.name in _OF_NO_FIT else f"fit.{call.after(shared)}"
        found[name] = text.replace(found["fit"], "fit")
    return found


def _cautions(request: Request, warnings: int, failures: int) -> list[str]:
    cautions = []
    if warnings:
        cautions.append(f"The analysis raised {counted(warnings, 'warning')}: see Warnings, below.")
    if failures:
        quantities = counted(failures, "quantity", "quantities")
        cautions.append(
            f"The chains have not converged for {quantities}, so do not publish these numbers."
        )
    if not diagnostics.is_complete(request.fit.result.origin):
        cautions.append(
            "The fit was saved by an earlier version, which kept no warnings. Its models and priors may "
            "differ from those described here. Fit it again before you publish."
        )
    return cautions
