"""Whether the chains can be trusted, and every warning that the analysis raised."""

from collections.abc import Iterable, Mapping

import pandas as pd

from jaxcausal.reporting.common.numbers import NONE, fixed, percent
from jaxcausal.reporting.common.parts import Table, frame
from jaxcausal.reporting.common.wording import listed
from jaxcausal.results.origin import Origin
from jaxcausal.results.summary import MAX_R_HAT, MIN_ESS


def _varying(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary["sd"] > 0]


def _unsound(summary: pd.DataFrame) -> int:
    """How many quantities fail the rule by which a fit warns. Too few draws to tell is a failure."""
    rows = _varying(summary)
    return int((~((rows["r_hat"] <= MAX_R_HAT) & (rows["ess"] >= MIN_ESS))).sum())


def convergence_table(summaries: Mapping[str, pd.DataFrame]) -> Table:
    """The worst diagnostics of each result."""
    rows = []
    for name, summary in summaries.items():
        own = _varying(summary)
        error = (own["mcse"] / own["sd"]).max()
        worst = fixed(own["r_hat"].max(), 3), fixed(own["ess"].min(), 0)
        shown = NONE if pd.isna(error) else percent(error)
        rows.append([name, f"{len(own):,}", *worst, shown, f"{_unsound(own):,}"])
    columns = [
        "Result",
        "Quantities",
        "Largest R-hat",
        "Smallest ESS",
        "Largest MCSE / SD",
        "Failing",
    ]
    note = (
        "ESS is the bulk effective sample size, MCSE the Monte Carlo standard error of the mean, and SD "
        f"the posterior standard deviation. A quantity fails if its R-hat is above {MAX_R_HAT}, its ESS "
        f"is under {MIN_ESS}, or there are too few draws to tell."
    )
    return Table("convergence", "Convergence of the chains", frame(columns, rows), note)


def failures(summaries: Mapping[str, pd.DataFrame]) -> int:
    """The number of quantities whose chains have not converged."""
    return sum(map(_unsound, summaries.values()))


def convergence_sentence(summaries: Mapping[str, pd.DataFrame]) -> str:
    """What the methods say of convergence."""
    rows = pd.concat([_varying(own)[["r_hat", "ess"]] for own in summaries.values()])
    if rows["r_hat"].isna().all():
        return "The chains were too short for their convergence to be assessed."
    failed = f", so {failures(summaries):,} of {len(rows):,} quantities had not converged"
    return (
        "We assessed convergence by the rank-normalised split R-hat and the bulk effective sample size "
        f"(Vehtari et al. 2021). The largest R-hat was {fixed(rows['r_hat'].max(), 3)} and the smallest "
        f"effective sample size {fixed(rows['ess'].min(), 0)}{failed * bool(failures(summaries))}."
    )


def is_complete(origin: Origin) -> bool:
    """Whether the fit's own warnings and versions were kept. Files of format 1 lack them."""
    return any(step.name == "fit" for step in origin.steps)


def warnings_of(origins: Iterable[Origin]) -> pd.DataFrame:
    """Each warning once: the `call` that raised it, its `category` and its `message`."""
    heard = ((s.name, *own) for origin in origins for s in origin.steps for own in s.warnings)
    return frame(["call", "category", "message"], dict.fromkeys(heard))


def software_sentence(fit: Origin, others: Iterable[Origin]) -> str:
    """The versions that ran the analysis, which need not be those that write the report."""
    used = dict.fromkeys(step.software for own in (fit, *others) for step in own.steps)
    if not is_complete(fit):
        return "We used jaxcausal. The versions that made the fit were not recorded in its file."
    return (
        "We used "
        + "; and for some later steps ".join(listed(own.split(", ")) for own in used)
        + "."
    )
