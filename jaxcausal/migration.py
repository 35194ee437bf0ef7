"""Format 1, read as plain data and rewritten as today's document. Nothing else knows that format.

It held each object of its version by class and field, and left out whatever that version computed as
it went. Those computations are repeated here as they were then, so that no later change reaches them.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from jaxcausal.results.archive import expand
from jaxcausal.results.codec import (
    from_text,
    write_column,
    write_index,
    write_table,
    write_value,
)
from jaxcausal.results.document import Document, arrays, named_arrays

_SEGMENTS = 32


class _Record(SimpleNamespace):
    """An object of format 1: its fields, and the name of its class as `class_`."""


def from_format_1(manifest: Any, stored: np.ndarray) -> Document:
    """Today's document, from the manifest of a file of format 1 and the bytes of its arrays."""
    listed = [
        np.frombuffer(stored, dtype, int(np.prod(shape)), offset).reshape(shape)
        for dtype, shape, offset in manifest["arrays"]
    ]
    result = _decode(manifest["result"], listed)
    kind, convert = _RESULTS[result.class_]
    origin = {"calls": result.origin.specification, "seed": result.origin.seed}
    return {"kind": kind, "origin": origin | {"digest": "", "log": []}, **convert(result)}


def _decode(node: Any, listed: list[np.ndarray]) -> Any:
    """A value of format 1, which was itself, a list, or {tag: contents}."""
    if isinstance(node, list):
        return [_decode(part, listed) for part in node]
    if not isinstance(node, dict):
        return node
    ((tag, parts),) = node.items()
    if tag == "record":
        return _Record(class_=parts[0], **{k: _decode(v, listed) for k, v in parts[1].items()})
    match tag, _decode(parts, listed):
        case "tuple", values:
            return tuple(values)
        case (("dict" | "mappingproxy"), pairs):
            return dict(pairs)
        case "scalar", (value, dtype):
            return np.dtype(dtype).type(value)
        case "text", (name, text):
            return from_text(name, text)
        case "interval", ends:
            return pd.Interval(*ends)
        case "prior", (name, arguments):
            return _Record(class_="prior", name=name, arguments=arguments)
        case "array", (number, order, shape):
            return expand(listed[number], order, shape)
        case "key", (words, generator):
            return {"generator": generator, "words": words}
        case "objects", (column, shape):
            return np.asarray(column, object).reshape(shape)
        case "factor", (codes, categories, ordered):
            return pd.Categorical.from_codes(codes, categories, ordered)
        case "coded", (codes, distinct, dtype):
            return pd.Series([*distinct, None], dtype=dtype).iloc[codes].reset_index(drop=True)
        case "range", (start, stop, step, name):
            return pd.RangeIndex(start, stop, step, name=name)
        case "index", ((name,), (level,)):
            return pd.Index(level, dtype=level.dtype).rename(name)
        case "index", (names, levels):
            return pd.MultiIndex.from_arrays(levels, names=names)
        case "frame", (index, names, columns):
            frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
            return frame.set_axis(index).set_axis(names, axis=1)
    raise ValueError(f"unknown tag {tag!r}")


def _value(value: Any) -> Any:
    if type(value) in (tuple, list):
        return {"type": type(value).__name__, "items": _values(value)}
    if not isinstance(value, _Record):
        return write_value(value)
    if value.class_ == "prior":
        return {"type": "distribution", "name": value.name, "arguments": _mapping(value.arguments)}
    return {"type": "unsaved", "description": value.description}


def _values(values: Any) -> list[Any]:
    return [_value(value) for value in values]


def _mapping(mapping: dict) -> list[Document]:
    return [{"name": _value(name), "value": _value(own)} for name, own in mapping.items()]


def _terms(formula: _Record) -> list[str]:
    return [label for label, _ in formula.terms]


# Tables, and what several models share.


def _variable(old: _Record) -> Document:
    """Levels always had an order, values were measured from 0, and no shape was learned."""
    return {
        "name": _value(old.name),
        "role": old.role,
        "kind": old.kind,
        "levels": _values(old.levels),
        "ordered": True,
        "waves": _values(old.waves),
        "offset": 0.0,
        "shape": None,
    }


def _outline(old: _Record) -> Document:
    """There was no event but death, and the results of every cohort reported survival."""
    return {
        "waves": write_index(old.waves),
        "variables": list(map(_variable, old.variables)),
        "has_endings": bool(getattr(old, "mortal", True)),
        "event_column": None,
        "waves_before_time_zero": 0,
        "has_no_time_column": False,
    }


def _cohort(old: _Record) -> Document:
    """It kept neither the name of the column of deaths, nor a count of what it did not use."""
    missing = [
        np.isnan(grid[list(variable.waves)][old.measured[list(variable.waves)]]).mean()
        for variable, grid in zip(old.variables, old.values, strict=True)
    ]
    return {
        **_outline(old),
        "death_column": "survival" if old.mortal else None,
        "known_rules": [],
        "ids": write_index(old.ids),
        **arrays(
            values=old.values,
            sampling_weights=old.weights,
            measured=old.measured,
            followed=old.followed,
            watched=old.watched,
            ended=old.dead,
            share_known=old.observed,
            share_lived=old.lived,
            competing=old.competing,
            share_missing=missing,
        ),
        "events_in_table": 0,
        "deaths_in_table": int(old.dead[-1].sum()),
        "rows": {
            "table": write_table(old._rows),
            "person": old._person,
            "set_aside_for": write_column(pd.Series(old._reason, dtype=object)),
        },
    }


def _followup(old: _Record) -> Document:
    return {
        "table": write_table(old.table),
        "set_aside": write_table(old.set_aside),
        "ids": write_index(old.ids),
        "start_column": _value(old.start_name),
        "stop_column": _value(old.stop_name),
        "event_column": _value(old.event_name),
        "accepted": [],
        "thinned": bool(getattr(old, "thinned", False)),
        "rounds": [],
        **arrays(person=old.person, start=old.start, stop=old.stop, event=old.event, lost=old.lost),
    }


def _slope_prior(old: _Record) -> Document:
    return {
        **arrays(term_means=old.centre, term_sds=old.spread, prior_root=old.matrix),
        "slope_priors": _mapping(old.chosen),
    }


def _profile(old: _Record) -> Document:
    return {
        "name": old.name,
        "title": old.title,
        "labels": write_index(old.labels),
        "is_curve": bool(old.curve),
        "is_ratio": bool(old.ratio),
        "draws": old.draws,
    }


# Soft trees.


def _trees(old: _Record) -> Document:
    names = "trees", "split_prior", "family", "soft", "linear"
    return {name: _value(getattr(old, name)) for name in names}


def _tree_draws(old: _Record) -> Document:
    splits = old.splits
    return {
        "split_column": splits.column,
        "split_cut": splits.cut,
        "split_slope": splits.slope,
        "split_parent": splits.parent,
        "split_side": splits.turn,
        "split_height": splits.height,
        "depth_ends": splits.ends,
        "root_sum": splits.constant,
        "coefficients": old.coefficient,
        "bent_columns": old.bent,
        "leaf_scale": old.leaf_scale,
        "noise": old.noise,
        "noise_trend": old.tilt and {"column": old.tilt.column, "slope": old.tilt.slope},
    }


def _trees_fit(old: _Record) -> Document:
    training, encoding = old.training, old.training.encoding
    return {
        "specification": _trees(old.model),
        "predictors": _mapping(training.schema.levels),
        "response": _variable(training.response),
        **arrays(x=training.table, y=training.y, lags=training.lags),
        "standardisation": arrays(
            centre=encoding.centre,
            scale=encoding.scale,
            rank_start=encoding.ranks.start,
            rank_stop=encoding.ranks.stop,
            rank_slope=encoding.ranks.slope,
        ),
        **arrays(response_centre=training.centre, response_scale=training.scale),
        "draws": _tree_draws(old.draws),
        "key": old.key,
    }


# The Weibull hazard.


def _weibull(old: _Record) -> Document:
    priors = old.priors if isinstance(old.priors, str) else _mapping(old.priors)
    return {
        "formula": old.formula,
        "baseline": None,
        "priors": priors,
        "process": _mapping(old.process),
    }


def _hazard_prior(old: _Record) -> Document:
    return {
        **_slope_prior(old.slopes),
        **arrays(typical_time=old.time, log_crude_rate=old.rate),
        "baseline_priors": _mapping(old.baseline),
    }


def _hazard(old: _Record) -> Document:
    return arrays(slopes=old.slopes, shape=old.shape, level=old.level)


def _markov(scaling: _Record, draws: _Record) -> Document:
    return {
        **_slope_prior(scaling.slopes),
        **arrays(response_centre=scaling.centre, response_scale=scaling.scale),
        **arrays(intercept=draws.intercept, slopes=draws.slopes, noise=draws.noise),
        "bases": [],
        "powers_of_time": None,
    }


def _imputed_covariates(old: _Record) -> Document:
    """There were no splines or strata, and no Markov model took notice of the time between rows."""
    posterior, covariates = old.posterior, old.posterior.covariates
    return {
        "followup": _followup(covariates.followup),
        "variables": list(map(_variable, covariates.hazard.variables)),
        **arrays(values=covariates.observed, imputed=posterior.imputed),
        "typical_gap": None,
        "hazard": {
            "terms": _terms(covariates.hazard.formula),
            "bases": [],
            **dict.fromkeys(["strata", "departure", "changes"]),
            **_hazard_prior(posterior.data.prior),
            **_hazard(posterior.hazard),
            "standard_slopes": posterior.standard,
        },
        "markov_models": list(map(_markov, posterior.data.scalings, posterior.process)),
        "sampler": named_arrays(posterior.stats),
        "key": posterior.key,
    }


def _weibull_fit(old: _Record) -> Document:
    return {"specification": _weibull(old.model), **_imputed_covariates(old)}


def _selection(old: _Record) -> Document:
    return {
        "chosen": write_table(old.table),
        "candidates": write_table(old.candidates),
        "precision": write_table(old.precision),
        "standard_errors": _profile(old.errors),
        "equivalent_size": int(old.equivalent),
        "assumptions": _mapping(old.assumptions),
        "levels": _mapping(old.levels),
    }


# Treatment by indication.


def _linear(prior: _Record, draws: _Record) -> Document:
    return {
        **_slope_prior(prior.slopes),
        "level_centre": _value(prior.centre),
        "intercept_prior": _value(prior.intercept),
        **arrays(level=draws.level, slopes=draws.slopes),
    }


def _own_priors(priors: list) -> Document:
    """The priors of slopes that are not standardised, and each have their own."""
    count = len(priors)
    return {
        **arrays(term_means=np.zeros(count), term_sds=np.ones(count)),
        "prior_root": np.zeros((count, 0)),
        "slope_priors": _mapping(dict(enumerate(priors))),
    }


def _trend(priors: dict, slopes: np.ndarray, periods: int) -> Document:
    """A trend had three columns."""
    period = np.arange(periods)
    columns = {
        "first period": period == 0,
        "log(1 + period)": np.log1p(period),
        "share of the periods": period / periods,
    }
    basis = np.stack(list(columns.values()))[: len(priors)]
    own = [priors[name] for name in columns if priors]
    return {**_own_priors(own), "basis": basis, "slopes": slopes}


def _indication_fit(old: _Record) -> Document:
    model, posterior, design = old.model, old.posterior, old.posterior.design
    data, draws, timeline = design.data, posterior.parameters, design.timeline
    block, place = design.packing.rows
    indication, assignment, hazard = (
        {"parameters": labels, "centred_terms": blocks[block, :, place].T}
        for labels, blocks in zip(
            design.labels,
            (data.blocks.indication, data.blocks.assignment, data.blocks.hazard),
            strict=True,
        )
    )
    outcome = draws.outcome and {
        **_hazard_prior(data.hazard),
        **_hazard(draws.outcome.hazard),
        **arrays(kappa=draws.outcome.kappa, tau=draws.outcome.tau),
        "after": np.zeros((*draws.rho.shape, 0)),
        "spell": None,
        "departure": None,
    }
    settings = "formula assignment hazard window horizon step outcome method"
    return {
        "specification": {
            **{name: _value(getattr(model, name)) for name in settings.split()},
            "trend": bool(model.trend),
            "after": None,
            "baseline": "weibull" if outcome else None,
            "spell": False,
            "priors": _mapping(model.priors),
        },
        "followup": _followup(timeline.followup),
        "timeline": {
            name: getattr(timeline, name) for name in ("start", "stop", "treated_at", "event")
        },
        "indication": {**indication, **_linear(data.indication, draws.indication)},
        "trend": _trend(data.trend, draws.trend, data.blocks.log_times.shape[1]),
        "assignment": {
            **assignment,
            **_linear(data.assignment, draws.assignment),
            "terms": _terms(design.assignment.terms.formula),
            "bases": [],
            "variables": list(map(_variable, design.assignment.terms.variables)),
            "values": design.assignment.values,
        },
        "hazard": {**hazard, "ratio_priors": _mapping(data.ratios), "outcome": outcome},
        "after": {"parameters": [], "centred_terms": np.zeros((0, len(block))), **_own_priors([])},
        "rho": draws.rho,
        "rho_prior": {name: _value(getattr(data.rho, name)) for name in ("prior", "low", "high")},
        "sampler": named_arrays(posterior.stats),
        "key": posterior.key,
        "show_progress": bool(posterior.progress),
    }


def _window_effects(old: _Record) -> Document:
    estimands = named_arrays(old.draws)
    return {"horizon": _value(old.horizon), "windows": old.windows, "estimands": estimands}


def _matching(old: _Record) -> Document:
    return {
        "pairs": write_table(old.pairs),
        "followup": _followup(old.followup),
        "everyone": None,
        "balance": write_table(old.balance),
    }


# G-computation.


def _absences(cohort: _Record, wave: int) -> list[str]:
    """Attendance had a model at every later wave, as did coming back if anyone did."""
    if not wave:
        return []
    could = cohort.followed[wave - 1] & ~cohort.dead[wave] & (cohort.observed[wave] == 1)
    back = could & cohort.measured[0] & ~cohort.measured[wave - 1] & cohort.measured[wave]
    return ["attendance", "return"] if back.any() else ["attendance"]


def _history(cohort: _Record) -> tuple[list[tuple[Any, int, int]], list[np.ndarray]]:
    """The response, wave and level of each model, in order; and the columns of the history."""
    people, treated = cohort.measured.any(axis=0), False
    causes = ["competing"] * (cohort.competing is not None) + ["survival"] * cohort.mortal
    models: list[tuple[Any, int, int]] = []
    columns = []
    for wave in range(len(cohort.waves)):
        models += [(name, wave, 0) for name in [*causes * (wave > 0), *_absences(cohort, wave)]]
        for variable, grid in zip(cohort.variables, cohort.values, strict=True):
            if wave not in variable.waves:
                continue
            row, levels = grid[wave, people], len(variable.levels)
            varies = np.nanmin(row) < np.nanmax(row)
            given = wave == 0 and variable.role != "outcome" and not treated
            if not varies and levels < 2:
                row, given = np.full_like(row, np.nanmin(row)), True
            gaps = np.any(np.isnan(row) & cohort.followed[wave, people])
            if not given or gaps or (variable.role == "treatment" and varies):
                models += [(variable.name, wave, k) for k in range(levels - 1 if levels else 1)]
            treated |= variable.role == "treatment"
            seen = row[~np.isnan(row)]
            if levels > 2:
                columns += [1.0 * (seen == level) for level in range(levels)]
            else:
                columns.append(np.log(seen) if variable.kind == "positive" else seen)
    return models, columns


def _rank_map(values: np.ndarray) -> list[np.ndarray]:
    """The start, stop and slope of each segment of the map from standardised values to ranks."""
    knots, counts = np.unique(values.astype(np.float32), return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    ranks = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1)
    if len(knots) > _SEGMENTS + 1:
        below = np.searchsorted(ranks, np.linspace(0, 1, _SEGMENTS + 1), side="right") - 1
        below[1:] += below[1:] == below[:-1]
        knots, ranks = knots[np.unique(below)], ranks[np.unique(below)]
    parts = knots[:-1], knots[1:], np.diff(ranks) / np.diff(knots)
    return [np.pad(part, (0, _SEGMENTS - len(part))).astype(np.float32) for part in parts]


def _standardisation(columns: list[np.ndarray]) -> Document:
    centres, scales, maps = [], [], []
    for seen in map(np.sort, columns):
        distinct = len(np.unique(seen))
        centre = seen.mean() if distinct > 1 else seen[0]
        scale = seen.std() if distinct > 2 else np.ptp(seen) / 2 or abs(centre) or 1.0
        centres.append(centre)
        scales.append(scale)
        maps.append(_rank_map((seen - centre) / scale))
    start, stop, slope = np.stack(maps, axis=1)
    return arrays(centre=centres, scale=scales, rank_start=start, rank_stop=stop, rank_slope=slope)


def _imputed(old: _Record) -> Document:
    """No interval was cut, and the censored counted by the share seen, whatever the learner."""
    posterior, cohort = old.posterior, old.posterior.layout.cohort
    models, columns = _history(cohort)
    return {
        "cohort": _cohort(cohort),
        "timed_causes": [],
        "absences": [
            {"of": presence, "wave": wave}
            for wave in range(len(cohort.waves))
            for presence in _absences(cohort, wave)
        ],
        "actuarial": True,
        "later_treatments_redrawn": True,
        "lags": 0,
        "lags_kept": 0,
        "learned_shapes": _values(()),
        "interval_parts": np.ones(len(cohort.waves) - 1, int),
        "standardisation": _standardisation(columns),
        "schedule": {
            name: int(getattr(posterior.schedule, name))
            for name in ("draws", "warmup", "chains", "thin")
        },
        "models": [{"of": _value(of), "wave": wave, "level": level} for of, wave, level in models],
        **arrays(fitted_means=posterior.fitted, imputed=posterior.imputed, offers=posterior.counts),
        "key": posterior.key,
    }


def _learner(old: _Record) -> Document:
    match old.class_:
        case "learners.GLM":
            settings = {"formula": old.formula, "pooled": _value(old.pooled), "link": old.link}
            return {"learner": "glm", "settings": settings}
        case "trees.SoftBART":
            return {"learner": "soft_trees", "settings": _trees(old)}
        case "survival.WeibullPH":
            return {"learner": "weibull", "settings": _weibull(old)}
    kind = "numpyro" if old.description.startswith("NumPyroLearner(") else "own"
    return {"learner": kind, "settings": {"description": old.description}}


def _leaves(tree: Any) -> list[np.ndarray]:
    """The arrays in a draw, in the order that JAX gives them."""
    if isinstance(tree, _Record):
        tree = [own for name, own in vars(tree).items() if name not in ("class_", "description")]
    if isinstance(tree, dict):
        tree = [tree[name] for name in sorted(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in _leaves(part)]
    return [] if tree is None else [tree]


def _model_draws(learner: str, old: Any) -> Document:
    if learner == "own":
        return {"leaves": [{"values": leaf} for leaf in _leaves(old)]}
    if learner == "soft_trees":
        return _tree_draws(old)
    if learner == "glm" and isinstance(old, _Record):
        return {"coefficients": old.coefficient, "noise": old.noise}
    if learner == "glm":
        return {"coefficients": old, "noise": None}
    sites, own = {"sites": named_arrays(old.sites), "diverging": old.diverging}, old.constants
    if learner == "weibull":
        return sites | _hazard_prior(own)
    return sites | arrays(used=own.present, response_centre=own.centre, response_scale=own.unit)


def _design(formula: _Record, old: _Record) -> Document:
    """Each array was repeated for every chain and draw."""
    repeated = {
        "input_weights": old.select,
        "input_constants": old.constant,
        "available": old.available,
        "term_means": old.centre,
        "orthogonaliser": old.mix,
        "constant_terms": old.extra,
        "response_shift": old.shift,
        "response_stretch": old.stretch,
        "interval": old.interval,
    }
    once = {name: None if own is None else own[0, 0, ...] for name, own in repeated.items()}
    return {"terms": _terms(formula), "bases": [], "terms_in_time": None, **once}


def _gformula_fit(old: _Record) -> Document:
    document, posterior = _imputed(old), old.posterior
    learners = {name: _learner(own) for name, own in old.learners.items()}
    responses = [of for of, _, _ in _history(posterior.layout.cohort)[0]]
    for entry, of, model, draws in zip(
        document["models"], responses, posterior.models, posterior.draws, strict=True
    ):
        design = None
        if model.class_ == "gformula.OnFormula":
            draws, design = draws[0], _design(model.formula, draws[1])
        learner = learners[of if of in learners else "attendance"]["learner"]
        entry |= {
            "design": design,
            "draws": _model_draws(learner, draws),
            "shape": None,
            "density_norms": None,
        }
    # Whether an outcome was seen had no model. A fit made from this one, as by `trim`, may need one.
    if posterior.layout.cohort.variables[-1].role == "outcome":
        seen = learners["attendance"]
        if seen["learner"] not in ("glm", "soft_trees"):
            plain = {"formula": None, "pooled": False, "link": "probit"}
            seen = {"learner": "glm", "settings": plain}
        learners.setdefault("outcome_seen", seen)
    return {"learners": [{"of": _value(of), **own} for of, own in learners.items()], **document}


def _pooled_fit(old: _Record) -> Document:
    return {"fits": list(map(_gformula_fit, old.fits))}


def _effects(old: _Record) -> Document:
    return {
        "outline": _outline(old.outline),
        "regimes": _values(old.regimes),
        "reference": _value(old.reference),
        "groups": _values(old.groups),
        "pseudo_persons": int(old.people),
        "competing_removed": False,
        "estimands": named_arrays(old.draws),
        "added_variance": named_arrays(old.added_variance),
        "support": named_arrays(old.support),
        "corrected": [],
        "outcome_sds": None,
    }


def _estimates(old: _Record) -> Document:
    return {
        "name": old.name,
        "outline": _outline(old.outline),
        "regimes": _values(old.regimes),
        "labels": write_table(old.labels),
        "draws": old.draws,
    }


_RESULTS = {
    "results.Profile": ("profile", _profile),
    "trees.SoftBARTFit": ("soft_trees_fit", _trees_fit),
    "survival.WeibullFit": ("weibull_fit", _weibull_fit),
    "survival.ImputedCovariates": ("imputed_covariates", _imputed_covariates),
    "survival.Selection": ("selection", _selection),
    "indication.IndicationFit": ("indication_fit", _indication_fit),
    "indication.WindowEffects": ("window_effects", _window_effects),
    "indication.Matching": ("matching", _matching),
    "gformula.GFormulaFit": ("gformula_fit", _gformula_fit),
    "gformula.PooledFit": ("pooled_fit", _pooled_fit),
    "gformula.Imputed": ("imputed", _imputed),
    "gformula.Effects": ("effects", _effects),
    "gformula.Tidy": ("estimates", _estimates),
}
