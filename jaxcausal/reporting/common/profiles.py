"""A table and a figure of any `Profile`: a quantity by term, or a curve."""

from operator import getitem

import pandas as pd

from jaxcausal.reporting.common.numbers import estimate, points
from jaxcausal.reporting.common.parts import Analysis, Item, Picture, Request, Table, frame, some_of
from jaxcausal.results.profile import Profile

_MOST_PLOTTED = 45
_OUR_LABELS = "term", "column", "lag", "profile", "covariate", "parameter"


def _heading(name: object) -> object:
    """A user's column keeps its spelling."""
    return str(name).capitalize() if name in _OUR_LABELS else name


def profile_items(
    request: Request, profile: Profile, name: str, caption: str, note: str = ""
) -> list[Item]:
    """The table, at some of the points if it is a curve, and the figure."""
    if profile.labels.empty:
        return []
    summary = profile.summary(prob=request.prob)
    if profile.curve:
        along = summary.index.get_level_values(-1)
        summary = summary[along.isin(some_of(along.unique().sort_values()))]
    labels = list(summary.index) if summary.index.nlevels > 1 else [[own] for own in summary.index]
    texts = [points(level) for level in zip(*labels, strict=True)]
    rows = [
        [*map(getitem, texts, own), estimate(row, null=1 if profile.ratio else None)]
        for own, (_, row) in zip(labels, summary.iterrows(), strict=True)
    ]
    columns = [*map(_heading, summary.index.names), profile.title.replace("\n", " ")]
    table = frame(columns, rows)
    items: list[Item] = [
        Table(name, caption, table, f"{request.legend} {note}".strip(), len(columns) - 1)
    ]
    if profile.curve or len(profile.labels) <= _MOST_PLOTTED:
        items.append(Picture(name, caption, profile.plot(prob=request.prob)))
    return items


def given_profile(request: Request, analysis: Analysis) -> list[Item]:
    """A profile that the user asked for, under a caption from its own title and labels."""
    profile, call = analysis.result, analysis.call
    labels: pd.Index = profile.labels
    caption = f"{profile.title}, by {' and '.join(map(str, labels.names))}".replace("\n", " ")
    return profile_items(request, profile, call.name, caption, f"From {call.after(-1)}.")
