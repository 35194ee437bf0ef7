"""The order of text levels: a negation before what it denies, and a scale from low to high."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxcausal.tables.values.wording import plain, words

_NO = re.compile(
    r"n|no|nein|nej|nei|nee|ne|ei|nie|non|não|false|falsch|never|none|placebo|controls?|sham"
    r"|untreated|unexposed"
)
_NEGATIONS = (
    _NO,
    re.compile(r"(non|(no|not|never|without|nicht|kein\w*|sans|sin)\b|w/o ).*"),
    re.compile(r"(.*\W)?(no|not|non|never|without|absent|absence|negative|neg|free)(\W.*)?"),
    re.compile(r".*n't\b.*|(.*\W)?un(?!ited)\w+ed(\W.*)?|.*negative|.*-(ve)?\)?"),
)
_DENYING_PREFIXES = "un", "in", "im", "ir", "a", "dis"

# Steps are parted by "<", and the names of one step by commas.
_SCALES = (
    "no, none, zero, nil < lowest < very low < low, lower < low middle, lower middle, low medium"
    " < middle, mid, medium, med, moderate, intermediate, average, normal"
    " < upper middle, high middle, higher middle, medium high < elevated < high, higher, upper"
    " < very high < highest",
    "never, no, non, none, not < former, ex, past, previous, previously, formerly, quit"
    " < occasional, occasionally, some days < current, currently, now, daily, every day, yes",
    "no, none, non, never, absent, normal < minimal, trace, very mild < mild, slight, light"
    " < moderate < moderately severe < severe, marked, heavy, vigorous"
    " < very severe, extreme, critical, profound, very heavy",
    "very poor, very bad < poor, bad < fair, average, moderate < good < very good, vgood < excellent",
    "strongly disagree, disagree strongly < disagree < somewhat disagree, slightly disagree"
    " < neutral, neither, neither agree nor disagree, undecided < somewhat agree, slightly agree"
    " < agree < strongly agree, agree strongly",
    "very dissatisfied < dissatisfied < somewhat dissatisfied"
    " < neutral, neither satisfied nor dissatisfied < somewhat satisfied < satisfied < very satisfied",
    "never, none < almost never, hardly ever < rarely, seldom < occasionally, occasional < sometimes"
    " < often, frequently, frequent, regularly, regular < very often, usually < almost always < always",
    "never, none < yearly, annually < less than monthly < monthly < weekly < almost daily < daily",
    "not at all, none < a little, a little bit, slightly < some, somewhat < moderately"
    " < quite a bit < a lot, very, very much < extremely",
    "not at all < several days, several < more than half the days < nearly every day, most",
    "much worse < worse, worsened < same, unchanged, no change, stable < better, improved < much better",
    "underweight < normal, normal weight, healthy, healthy weight < overweight < obese, obesity"
    " < severely obese, morbidly obese",
    "sedentary, inactive < moderately inactive < lightly active < moderately active < active"
    " < very active",
    "none, no < primary, elementary < lower secondary < secondary < upper secondary"
    " < tertiary, university, higher",
    "less than high school < high school < some college < college, college graduate, bachelor"
    " < graduate, postgraduate, master < doctorate",
    "none < small < medium < large < very large",
    "short < medium < long",
    "young, younger < middle, middle aged < old, older, elderly",
    "early < middle, mid, intermediate < late, advanced",
    "before, pre < during < after, post",
    "none, no < partial < full, complete",
    "normal < borderline < abnormal",
    "first < second < third < fourth < fifth",
    "zero, none < one < two < three < four < five",
)
_STEPS = [
    {name: rank for rank, step in enumerate(scale.split(" < ")) for name in step.split(", ")}
    for scale in _SCALES
]
_HABITS = re.compile(r"(?<=non)smoker|(?<=ex)smoker|\b(smok(er|ers|ed|es|ing)|drinker|user)\b")

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_BELOW = re.compile(r"<|≤|\b(under|below|less|fewer|up to|younger)\b")
_ABOVE = re.compile(r">|≥|\d ?\+(?! ?\d)|\b(over|above|more|older|plus|at least|greater)\b")
_BETWEEN = re.compile(rf"{_NUMBER} ?%? ?(-|to|, ) ?<? ?{_NUMBER}|[\[(].*,.*[\])]")
_ROMAN = "0", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"
_GRADED = re.compile(
    r"(.* )?(stage|grade|class|level|(ter|quar|quin)tile|decile|dose|score|step|phase|wave|visit"
    r"|day|week|month|year|nyha|ecog|asa|ckd|gold|[qtng])|"
)


def arrange(levels: Sequence[Any]) -> tuple[list[int], bool]:
    """The positions of text levels from first to last, and whether that order means anything."""
    positions = range(len(levels))
    negation = negations(levels)
    for ranks in (_intervals(levels), _on_a_scale(levels), bands(levels), _grades(levels)):
        if ranks is not None and len(set(ranks)) == len(levels):
            return sorted(positions, key=ranks.__getitem__), True
    order = sorted(positions, key=lambda k: (negation[k], _alphabetical(levels[k])))
    return order, len(levels) <= 2


def negations(levels: Sequence[Any]) -> list[int]:
    """For each level, a rank that is lower the more plainly it says no."""
    texts = [plain(level).replace("_", " ") for level in levels]
    denials = {prefix + text for text in texts for prefix in _DENYING_PREFIXES if len(text) > 3}
    patterns = _NEGATIONS if len(levels) == 2 else _NEGATIONS[:2]
    return [
        next(
            (rank for rank, pattern in enumerate(patterns) if pattern.fullmatch(text)),
            len(patterns) + (len(levels) != 2 or text not in denials),
        )
        for text in texts
    ]


def bands(levels: Sequence[Any]) -> list[Any] | None:
    """Where each level begins, if they are ranges such as "<50", "50-59" and "60+"."""
    ranks, units, ranges = [], set(), 0
    for text in (re.sub(r"(?<=\d),(?=\d{3}\b)", "", plain(level)) for level in levels):
        number = re.search(rf"(?<![\w.]){_NUMBER}|-inf", text)
        if not number:
            if not _NO.fullmatch(text):
                return None
            ranks.append((-math.inf, 0))
            continue
        between = bool(_BETWEEN.search(text))
        side = 0 if between else -1 if _BELOW.search(text) else int(bool(_ABOVE.search(text)))
        ranges += between or side != 0
        units.update(re.findall(r"\b(hour|day|week|month|year)s?\b", text))
        ranks.append((float(number[0]), side))
    # "6 months" comes before "1-2 years", which the numbers alone do not show.
    return ranks if ranges and len(units) <= 1 else None


def _intervals(levels: Sequence[Any]) -> list[Any] | None:
    intervals = all(isinstance(level, pd.Interval) for level in levels)
    return [(level.left, level.right) for level in levels] if intervals else None


def _on_a_scale(levels: Sequence[Any]) -> list[Any] | None:
    """Each level's step on a well-known scale. Words that all share, as "risk", do not count."""
    whole = [[w for w in words(_HABITS.sub("", plain(v))) if not w.isdigit()] for v in levels]
    shared = set.intersection(*map(set, whole)) if whole else set()
    for ignored in (set(), shared):
        names = [" ".join(word for word in own if word not in ignored) for own in whole]
        for steps in _STEPS:
            if all(name in steps for name in names):
                return [steps[name] for name in names]
    return None


def _grades(levels: Sequence[Any]) -> list[Any] | None:
    """Each level's number, if they are grades such as "stage 2", "IIIb" and "Q4", or doses."""
    ranks, stems = [], set()
    for text in map(plain, levels):
        text = re.sub(
            r"\b([ivx]+)(?=[a-c]?$)",
            lambda found: str(_ROMAN.index(found[1])) if found[1] in _ROMAN else found[1],
            text,
        )
        found = re.fullmatch(r"(\D*?)[ _]?(\d+(?:\.\d+)?)(?:st|nd|rd|th)?([a-c]?)( ?[^\d]*)", text)
        if _NO.fullmatch(text):
            ranks.append((-math.inf, ""))
        elif found and _GRADED.fullmatch(found[1]):
            stems.add((found[1], found[4].strip().removesuffix("s")))
            ranks.append((float(found[2]), found[3]))
        else:
            return None
    return ranks if len(stems) == 1 else None


def _alphabetical(level: Any) -> list[Any]:
    """A key under which "site 2" comes before "site 10"."""
    parts = re.split(r"(\d+)", str(level))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]
