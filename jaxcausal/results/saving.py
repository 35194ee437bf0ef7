"""What the documents of several models share: checked tables, the priors of slopes, and profiles.

A table comes back as it was checked. Nothing is refused or inferred again, since the rules for that
may change from one version to the next.
"""

from collections.abc import Hashable, Iterable
from types import MappingProxyType
from typing import Any, get_args

import numpy as np
import pandas as pd

from jaxcausal.results.codec import (
    read_column,
    read_index,
    read_mapping,
    read_table,
    read_value,
    read_values,
    write_column,
    write_index,
    write_mapping,
    write_table,
    write_value,
    write_values,
)
from jaxcausal.results.document import Document, Fields, Kind, arrays
from jaxcausal.results.profile import Profile
from jaxcausal.sampling.coefficients import Coefficients
from jaxcausal.tables.cohort.cohort import Cohort
from jaxcausal.tables.cohort.known import FixedAt, KnownRule, Rules, Unchanged
from jaxcausal.tables.cohort.outline import Outline
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.formula import Formula
from jaxcausal.tables.splines import Basis
from jaxcausal.tables.values import variables
from jaxcausal.tables.values.shape import Shape
from jaxcausal.tables.values.variables import Variable


def write_variable(variable: Variable) -> Document:
    """A column's role and kind, and the order of its levels."""
    return {
        "name": write_value(variable.name),
        "role": variable.role,
        "kind": variable.kind,
        "levels": write_values(variable.levels),
        "ordered": bool(variable.ordered),
        "waves": write_values(variable.waves),
        "offset": write_value(variable.offset),
        "shape": variable.shape and _write_shape(variable.shape),
    }


def read_variable(fields: Fields) -> Variable:
    """What `write_variable` wrote."""
    return Variable(
        name=read_value(fields, "name"),
        role=fields.choice("role", get_args(variables.Role)),
        kind=fields.choice("kind", get_args(variables.Kind)),
        levels=read_values(fields, "levels"),
        ordered=fields.get("ordered", bool),
        waves=read_values(fields, "waves"),
        offset=read_value(fields, "offset"),
        shape=fields.optional("shape", _read_shape),
    )


def _write_shape(shape: Shape) -> Document:
    return {
        "often_unchanged": shape.unchanged,
        "normal": shape.normal,
        **arrays(
            numbers=np.array(shape.numbers, float),
            masses=np.array(shape.masses, float),
            origin_and_step=np.array([shape.origin, shape.step]),
            bounds=np.array([shape.low, shape.high]),
            edge_and_reach=np.array([shape.edge, shape.reach]),
        ),
    }


def _read_shape(fields: Fields) -> Shape:
    origin, step = fields.array("origin_and_step", "2").tolist()
    low, high = fields.array("bounds", "2").tolist()
    edge, reach = fields.array("edge_and_reach", "2").tolist()
    return Shape(
        numbers=tuple(fields.array("numbers", "number").tolist()),
        origin=origin,
        step=step,
        low=low,
        high=high,
        masses=tuple(fields.array("masses", "mass").tolist()),
        unchanged=fields.get("often_unchanged", bool),
        normal=fields.get("normal", bool),
        edge=edge,
        reach=reach,
    )


def write_variables(listed: Iterable[Variable]) -> list[Document]:
    """Several columns, in order."""
    return [write_variable(variable) for variable in listed]


def read_variables(fields: Fields) -> tuple[Variable, ...]:
    """The field `variables`, which gives the axis `variable` its length."""
    listed = tuple(map(read_variable, fields.parts("variables")))
    fields.sized(variable=len(listed))
    return listed


def write_terms(formula: Formula) -> list[str]:
    """The labels of a formula's terms, in the order of their coefficients."""
    return [label for label, _ in formula.terms]


def require_terms(fields: Fields, formula: Formula) -> None:
    """Refuse a formula whose text now gives other `terms` than those that were fitted."""
    if (saved := fields.texts("terms")) != (found := write_terms(formula)):
        raise fields.error("terms", f"is {saved}, but the formula gives {found}")
    fields.sized(term=len(saved))


def write_bases(bases: Iterable[Basis]) -> list[Document]:
    """The knots of a formula's splines, and their polynomials."""
    return [arrays(knots=basis.knots, polynomials=basis.coefficients) for basis in bases]


def read_bases(fields: Fields, formula: Formula | None = None) -> tuple[Basis, ...]:
    """The field `bases`, which must suit the splines of the formula, if that is given."""
    parts, bases = fields.parts("bases", None if formula is None else len(formula.splines)), []
    for k, part in enumerate(parts):
        if formula is not None:
            part.sized(spline_column=formula.splines[k].width)
        knots = part.array("knots", "knot")
        axes = f"{len(knots) + 1} power spline_column"
        bases.append(Basis(knots, part.array("polynomials", axes)))
    return tuple(bases)


def write_outline(outline: Outline) -> Document:
    """What a cohort is of, without anyone's data."""
    return {
        "waves": write_index(outline.waves),
        "variables": write_variables(outline.variables),
        "has_endings": bool(outline.mortal),
        "event_column": write_value(outline.event),
        "waves_before_time_zero": int(outline.origin),
        "has_no_time_column": outline.timeless,
    }


def read_outline(fields: Fields) -> Outline:
    """What `write_outline` wrote."""
    waves, listed = read_index(fields.part("waves")), read_variables(fields)
    fields.sized(wave=len(waves))
    mortal, event = fields.get("has_endings", bool), read_value(fields, "event_column")
    if not 0 <= (origin := fields.get("waves_before_time_zero", int)) < len(waves):
        raise fields.error("waves_before_time_zero", f"is {origin}, of {len(waves)} waves")
    return Outline(waves, listed, mortal, event, origin, fields.get("has_no_time_column", bool))


def _write_rules(rules: Rules) -> list[Document]:
    """A rule with no fixed value keeps the last one."""
    return [
        {
            "of": write_value(name),
            "value": write_value(rule.value) if isinstance(rule, FixedAt) else None,
            "when": rule.when,
        }
        for name, own in rules.items()
        for rule in own
    ]


def _read_rules(fields: Fields) -> Rules:
    rules: dict[Hashable, tuple[KnownRule, ...]] = {}
    for part in fields.parts("known_rules"):
        name, value, when = read_value(part, "of"), read_value(part, "value"), part.get("when", str)
        rule = Unchanged(when=when) if value is None else FixedAt(value, when=when)
        rules[name] = (*rules.get(name, ()), rule)
    return rules


def write_cohort(cohort: Cohort) -> Document:
    """A cohort, and its account of the table's rows."""
    return {
        **write_outline(cohort),
        "death_column": write_value(cohort.death),
        "known_rules": _write_rules(cohort.rules),
        "ids": write_index(cohort.ids),
        **arrays(
            values=cohort.values,
            sampling_weights=cohort.weights,
            measured=cohort.measured,
            followed=cohort.followed,
            watched=cohort.watched,
            ended=cohort.dead,
            share_known=cohort.observed,
            share_lived=cohort.lived,
            competing=cohort.competing,
            share_missing=cohort._empty,
        ),
        "events_in_table": int(cohort._events),
        "deaths_in_table": int(cohort._deaths),
        "rows": {
            "table": write_table(cohort._rows),
            "person": cohort._person,
            "set_aside_for": write_column(pd.Series(cohort._reason, dtype=object)),
        },
    }


def read_cohort(fields: Fields) -> Cohort:
    """What `write_cohort` wrote."""
    cohort, outline = Cohort.__new__(Cohort), read_outline(fields)
    vars(cohort).update(vars(outline))
    cohort.rules = _read_rules(fields)
    cohort.death, cohort.ids = read_value(fields, "death_column"), read_index(fields.part("ids"))
    fields.sized(person=len(cohort.ids))
    cohort.values = fields.array("values", "variable wave person")
    cohort.weights = fields.array("sampling_weights", "person")
    cohort.measured = fields.array("measured", "wave person", "boolean")
    cohort.followed = fields.array("followed", "wave person", "boolean")
    cohort.watched = fields.array("watched", "wave person", "boolean")
    cohort.dead = fields.array("ended", "wave person", "boolean")
    cohort.observed = fields.array("share_known", "wave person")
    cohort.lived = fields.optional_array("share_lived", "wave person")
    cohort.competing = fields.optional_array("competing", "person", "boolean")
    cohort._empty = tuple(fields.array("share_missing", "variable").tolist())
    cohort._events = fields.get("events_in_table", int)
    cohort._deaths = fields.get("deaths_in_table", int)
    rows = fields.part("rows")
    cohort._rows = read_table(rows.part("table"))
    cohort._person = rows.sized(entry=len(cohort._rows)).array("person", "entry", "integer")
    cohort._reason = np.asarray(read_column(rows.part("set_aside_for")), object)
    _protect(vars(cohort).values())
    return cohort


def write_followup(followup: FollowUp) -> Document:
    """A follow-up, with the columns that its table still has."""
    return {
        "table": write_table(followup.table),
        "set_aside": write_table(followup.set_aside),
        "ids": write_index(followup.ids),
        "start_column": write_value(followup.start_name),
        "stop_column": write_value(followup.stop_name),
        "event_column": write_value(followup.event_name),
        "accepted": write_mapping(followup.accept),
        "thinned": bool(followup.thinned),
        "rounds": write_values(followup.rounds),
        **arrays(
            person=followup.person,
            start=followup.start,
            stop=followup.stop,
            event=followup.event,
            lost=followup.lost,
        ),
    }


def read_followup(parent: Fields) -> FollowUp:
    """The field `followup`, which gives the axes `row` and `person` their lengths."""
    followup, fields = FollowUp.__new__(FollowUp), parent.part("followup")
    followup.table, followup.ids = read_table(fields.part("table")), read_index(fields.part("ids"))
    for own in parent, fields:
        own.sized(row=len(followup.table), person=len(followup.ids))
    followup.set_aside = read_table(fields.part("set_aside"))
    followup.start_name = read_value(fields, "start_column")
    followup.stop_name = read_value(fields, "stop_column")
    followup.event_name = read_value(fields, "event_column")
    followup.accept = MappingProxyType(read_mapping(fields, "accepted"))
    followup.thinned = fields.get("thinned", bool)
    followup.rounds = read_values(fields, "rounds")
    followup.person = fields.array("person", "row", "integer")
    followup.start, followup.stop = fields.array("start", "row"), fields.array("stop", "row")
    followup.event = fields.array("event", "row", "boolean")
    followup.lost = fields.array("lost", "person", "boolean")
    _protect(vars(followup).values())
    return followup


def _protect(values: Iterable[object]) -> None:
    for array in values:
        if isinstance(array, np.ndarray):
            array.setflags(write=False)


def write_departure(prior: Any, draws: Any) -> Document | None:
    """A spline baseline's `SplinePrior` and the draws of its `Departure`, if there is one."""
    if prior is None or draws is None:
        return None
    grid = arrays(log_times=prior.log_times, basis=prior.basis, prior_sds=prior.spread)
    return {**grid, **arrays(events=prior.events, weights=draws.weights, size=draws.size)}


def write_slope_prior(prior: Coefficients) -> Document:
    """What centres some terms, and the priors of their slopes."""
    return {
        **arrays(term_means=prior.centre, term_sds=prior.spread, prior_root=prior.matrix),
        "slope_priors": write_mapping(prior.chosen),
    }


def read_slope_prior(fields: Fields, lead: str = "") -> Coefficients:
    """What `write_slope_prior` wrote, with any leading axes."""
    return Coefficients(
        centre=fields.array("term_means", f"{lead} term"),
        spread=fields.array("term_sds", f"{lead} term"),
        matrix=fields.array("prior_root", f"{lead} term free"),
        chosen=read_mapping(fields, "slope_priors"),
    )


def write_profile(profile: Profile) -> Document:
    """Draws of a quantity at each of some labels."""
    return {
        "name": profile.name,
        "title": profile.title,
        "labels": write_index(profile.labels),
        "is_curve": profile.curve,
        "is_ratio": profile.ratio,
        **arrays(draws=profile.draws),
    }


def read_profile(fields: Fields) -> Profile:
    """What `write_profile` wrote."""
    labels = read_index(fields.part("labels"))
    return Profile(
        name=fields.get("name", str),
        title=fields.get("title", str),
        labels=labels,
        draws=fields.sized(label=len(labels)).array("draws", "chain draw label", "any"),
        curve=fields.get("is_curve", bool),
        ratio=fields.get("is_ratio", bool),
    )


KINDS = (Kind("profile", Profile, write_profile, read_profile),)
