"""How a file holds a g-computation: its fits, its imputations, and the answers to its questions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcausal.gformula.fit import GFormulaFit
from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.inference.tasks import kernel_of
from jaxcausal.gformula.model.clock import CLOCK
from jaxcausal.gformula.model.formulas import OnFormula, TermDesign
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Form, Node
from jaxcausal.gformula.pooled import PooledFit
from jaxcausal.gformula.results.checks import Check
from jaxcausal.gformula.results.coefficients import ModelCoefficients
from jaxcausal.gformula.results.cross_check import CrossCheck
from jaxcausal.gformula.results.dose_response import DoseResponse
from jaxcausal.gformula.results.effects import Effects
from jaxcausal.gformula.results.estimates import Estimates
from jaxcausal.gformula.results.imputed import Imputed
from jaxcausal.learners.saving import (
    OWN,
    LearnerKind,
    read_encoding,
    read_shape,
    write_encoding,
    write_shape,
)
from jaxcausal.learners.shapes.kernel import ShapedDraw
from jaxcausal.results.codec import (
    Unsaved,
    read_key,
    read_table,
    read_value,
    read_values,
    write_key,
    write_table,
    write_value,
    write_values,
)
from jaxcausal.results.document import (
    Document,
    Fields,
    Kind,
    arrays,
    named_arrays,
    read_named_arrays,
)
from jaxcausal.results.saving import (
    read_bases,
    read_cohort,
    read_outline,
    require_terms,
    write_bases,
    write_cohort,
    write_outline,
    write_terms,
)
from jaxcausal.sampling.chains import Schedule
from jaxcausal.tables.formula import Formula, formula_levels

_WEIGHTING = "weights", "overlap", "balance"


def _write_posterior(posterior: CohortPosterior) -> Document:
    """All of it but the models' draws."""
    layout, schedule = posterior.layout, posterior.schedule
    absences = [(node.presence, node.wave) for node in layout.nodes if node.presence]
    return {
        "cohort": write_cohort(layout.cohort),
        "timed_causes": list(layout.hazards),
        "absences": [{"of": presence, "wave": wave} for presence, wave in absences],
        "actuarial": layout.actuarial,
        "learned_shapes": write_values(layout.shaped),
        "later_treatments_redrawn": layout.redrawn,
        "lags": layout.lags,
        "lags_kept": layout.depth,
        "interval_parts": np.array(layout.interval_parts, int),
        "standardisation": write_encoding(layout.encoding),
        "schedule": {
            "draws": int(schedule.draws),
            "warmup": int(schedule.warmup),
            "chains": int(schedule.chains),
            "thin": int(schedule.thin),
        },
        "models": [
            {"of": write_value(node.presence or node.name), "wave": node.wave, "level": level}
            for (first, *_), level, _ in layout.equations
            for node in [layout.nodes[first]]
        ],
        **arrays(fitted_means=posterior.fitted, imputed=posterior.imputed, offers=posterior.counts),
        "key": write_key(posterior.key),
    }


def _read_layout(fields: Fields) -> Layout:
    causes: Any = tuple(fields.texts("timed_causes"))
    absences: Any = [
        (part.get("of", str), part.get("wave", int)) for part in fields.parts("absences")
    ]
    cohort, actuarial = read_cohort(fields.part("cohort")), fields.get("actuarial", bool)
    fields.sized(interval=len(cohort.waves) - 1)
    parts = fields.array("interval_parts", "interval", "integer").tolist()
    layout = Layout(
        cohort,
        causes,
        tuple(absences),
        actuarial,
        tuple(parts),
        read_values(fields, "learned_shapes"),
        fields.get("later_treatments_redrawn", bool),
        fields.get("lags", int),
        fields.get("lags_kept", int),
    )
    fields.sized(column=layout.history.width, node=len(layout.nodes), gap=int(layout.gaps.sum()))
    layout.keep_encoding(read_encoding(fields.part("standardisation")))
    return layout


def _read_posterior(fields: Fields) -> tuple[CohortPosterior, list[tuple[Node, Form, Fields]]]:
    """The posterior without its models; and each model's node, form and fields."""
    layout, counts = _read_layout(fields), fields.part("schedule")
    schedule = Schedule(
        draws=counts.get("draws", int),
        warmup=counts.get("warmup", int),
        chains=counts.get("chains", int),
        thin=counts.get("thin", int),
    )
    listed, models = [(layout.nodes[own.node], own.level, own.form) for own in layout.equations], []
    fields.sized(chain=schedule.chains, draw=schedule.draws, model=len(listed))
    for (node, level, form), part in zip(listed, fields.parts("models", len(listed)), strict=True):
        saved = read_value(part, "of"), part.get("wave", int), part.get("level", int)
        if saved != (wanted := (node.presence or node.name, node.wave, level)):
            raise part.error("of", f"is {saved}, where the cohort needs a model of {wanted}")
        models.append((node, form, part))
    posterior = CohortPosterior(
        layout=layout,
        schedule=schedule,
        models=(),
        draws=(),
        fitted=fields.array("fitted_means", "chain draw model"),
        imputed=fields.array("imputed", "chain draw gap"),
        counts=fields.array("offers", "chain draw 2 node", "any"),
        key=read_key(fields.part("key")),
    )
    return posterior, models


def _write_design(formula: Formula, repeated: TermDesign) -> Document:
    design = jax.tree.map(lambda leaf: leaf[0, 0], repeated)
    return {
        "terms": write_terms(formula),
        "bases": write_bases(design.bases),
        **arrays(
            input_weights=design.select,
            input_constants=design.constant,
            available=design.available,
            term_means=design.centre,
            orthogonaliser=design.mix,
            constant_terms=design.extra,
            response_shift=design.shift,
            response_stretch=design.stretch,
            interval=design.interval,
            terms_in_time=design.clock,
        ),
    }


def _read_design(fields: Fields, formula: Formula | None) -> TermDesign:
    return TermDesign(
        select=fields.array("input_weights", "input column"),
        constant=fields.array("input_constants", "input"),
        available=fields.array("available", "term", "boolean"),
        centre=fields.array("term_means", "term"),
        mix=fields.array("orthogonaliser", "term term"),
        extra=fields.array("constant_terms", "constant"),
        shift=fields.array("response_shift", ""),
        stretch=fields.array("response_stretch", ""),
        interval=fields.optional_array("interval", "2 1"),
        bases=read_bases(fields, formula),
        clock=fields.optional_array("terms_in_time", str(CLOCK), "boolean"),
    )


def _read_draws(fields: Fields, form: Form, kind: LearnerKind) -> Any:
    draws, shape = kind.read_draws(fields.part("draws")), fields.optional("shape", read_shape)
    if (shape is None) == (form == "shaped"):
        raise fields.error("shape", f"does not suit a model whose form is {form!r}")
    return draws if shape is None else ShapedDraw(draws, shape)


def _read_model(
    fields: Fields, posterior: CohortPosterior, form: Form, learner: Any, kind: LearnerKind
) -> tuple[Any, Any]:
    """A conditional model and its draws. The user's own stays `Unsaved` until it is given again."""
    layout, schedule, own = posterior.layout, posterior.schedule, isinstance(learner, Unsaved)
    model = learner if own else kernel_of(learner, form)
    part, columns = fields.optional("design", lambda part: part), layout.history.width
    if part is None:
        return model, _read_draws(fields.sized(coefficient=columns + 1), form, kind)
    if own:
        part.sized(term=len(part.texts("terms")))
    else:
        formula = Formula.parse(learner.formula).expand(*formula_levels(layout.cohort.variables))
        require_terms(part.sized(input=len(formula.references())), formula)
        model = OnFormula(model, formula)
    design = _read_design(part, model.formula if isinstance(model, OnFormula) else None)
    columns = design.width
    draws = _read_draws(fields.sized(column=columns, coefficient=columns + 1), form, kind)
    lead = schedule.chains, schedule.draws
    return model, (draws, jax.tree.map(lambda x: np.broadcast_to(x, (*lead, *x.shape)), design))


@dataclass(frozen=True)
class _Fits:
    """Writes and reads fits, whose learners may be of these kinds."""

    known: Sequence[LearnerKind]

    def kind_of(self, learner: Any) -> LearnerKind:
        return next((kind for kind in self.known if type(learner) is kind.learner), OWN)

    def write(self, fit: GFormulaFit) -> Document:
        posterior, document = fit.posterior, _write_posterior(fit.posterior)
        for position, (indices, _, form) in enumerate(posterior.layout.equations):
            node = posterior.layout.nodes[indices[0]]
            model, draws, design = posterior.models[position], posterior.draws[position], None
            if isinstance(model, OnFormula):
                draws, design = draws[0], _write_design(model.formula, draws[1])
            draws, shape = draws if form == "shaped" else (draws, None)
            document["models"][position] |= {
                "shape": shape and write_shape(shape),
                "design": design,
                "draws": self.kind_of(fit.learners[node.name]).write_draws(draws),
                **arrays(density_norms=(posterior.densities or {}).get(position)),
            }
        return {"learners": self._write_learners(fit.learners), **document}

    def _write_learners(self, learners: Mapping[Hashable, Any]) -> list[Document]:
        return [
            {"of": write_value(name), "learner": kind.name, "settings": kind.write(learner)}
            for name, learner in learners.items()
            for kind in [self.kind_of(learner)]
        ]

    def read(self, fields: Fields) -> GFormulaFit:
        by_name, learners, kinds = {kind.name: kind for kind in (*self.known, OWN)}, {}, {}
        for part in fields.parts("learners"):
            name = read_value(part, "of")
            kinds[name] = by_name[part.choice("learner", by_name)]
            learners[name] = kinds[name].read(part.part("settings"))
        (posterior, parts), models, densities = _read_posterior(fields), [], {}
        for position, (node, form, part) in enumerate(parts):
            if node.name not in learners:
                raise fields.error("learners", f"has none for {node.name!r}")
            models.append(_read_model(part, posterior, form, learners[node.name], kinds[node.name]))
            if (norms := part.optional_array("density_norms", "2 chain 1")) is not None:
                densities[position] = norms
        kernels, draws = zip(*models, strict=True)
        posterior = replace(posterior, models=kernels, draws=draws, densities=densities)
        return GFormulaFit(learners, posterior)

    def write_pooled(self, pooled: PooledFit) -> Document:
        return {"fits": [self.write(fit) for fit in pooled.fits]}

    def read_pooled(self, fields: Fields) -> PooledFit:
        return PooledFit(tuple(map(self.read, fields.parts("fits"))))


def _write_imputed(imputed: Imputed) -> Document:
    return _write_posterior(imputed.posterior)


def _read_imputed(fields: Fields) -> Imputed:
    return Imputed(_read_posterior(fields)[0])


def _write_effects(effects: Effects) -> Document:
    return {
        "outline": write_outline(effects.outline),
        "regimes": write_values(effects.regimes),
        "reference": write_value(effects.reference),
        "groups": write_values(effects.groups),
        "pseudo_persons": int(effects.people),
        "competing_removed": effects.competing == "removed",
        "estimands": named_arrays(effects.draws),
        "added_variance": named_arrays(effects.added_variance),
        "support": named_arrays(effects.support),
        "corrected": named_arrays(effects.corrected),
        **arrays(outcome_sds=effects.outcome_sd),
    }


def _read_effects(fields: Fields) -> Effects:
    outline = read_outline(fields.part("outline"))
    regimes, groups = read_values(fields, "regimes"), read_values(fields, "groups")
    fields.sized(regime=len(regimes), wave=len(outline.waves), group=len(groups))
    fields.sized(treatment=len(outline.treatments))
    return Effects(
        outline=outline,
        regimes=regimes,
        reference=read_value(fields, "reference"),
        groups=groups,
        people=fields.get("pseudo_persons", int),
        draws=read_named_arrays(fields, "estimands", "chain draw regime wave group"),
        added_variance=read_named_arrays(fields, "added_variance", "..."),
        support=read_named_arrays(fields, "support", "chain draw treatment regime wave"),
        competing="removed" if fields.get("competing_removed", bool) else "kept",
        corrected=read_named_arrays(fields, "corrected", "regime wave group"),
        outcome_sd=fields.optional_array("outcome_sds", "wave"),
    )


def _write_dose_response(curve: DoseResponse) -> Document:
    return {
        "doses": write_values(curve.doses),
        "name": curve.label,
        "calls": list(curve.regimes),
        "effects": _write_effects(curve.effects),
    }


def _read_dose_response(fields: Fields) -> DoseResponse:
    doses, effects = read_values(fields, "doses"), _read_effects(fields.part("effects"))
    if len(effects.regimes) - len(doses) not in (1, 2):
        raise fields.error("doses", f"has {len(doses)} values, for {len(effects.regimes)} regimes")
    return DoseResponse(doses, fields.get("name", str), tuple(fields.texts("calls")), effects)


def _write_estimates(estimates: Estimates) -> Document:
    return {
        "name": estimates.name,
        "outline": write_outline(estimates.outline),
        "regimes": write_values(estimates.regimes),
        "labels": write_table(estimates.labels),
        **arrays(draws=estimates.draws),
    }


def _read_estimates(fields: Fields) -> Estimates:
    labels = read_table(fields.part("labels"))
    return Estimates(
        name=fields.get("name", str),
        outline=read_outline(fields.part("outline")),
        regimes=read_values(fields, "regimes"),
        labels=labels,
        draws=fields.sized(row=len(labels)).array("draws", "chain draw row"),
    )


def _write_check(check: Check) -> Document:
    return {**_write_estimates(check), "distributions": _write_estimates(check.distributions)}


def _read_check(fields: Fields) -> Check:
    distributions, own = _read_estimates(fields.part("distributions")), _read_estimates(fields)
    return Check(own.name, own.labels, own.draws, own.outline, distributions=distributions)


def _write_cross_check(check: CrossCheck) -> Document:
    return _write_estimates(check) | {
        name: write_table(getattr(check, name)) for name in _WEIGHTING
    }


def _read_cross_check(fields: Fields) -> CrossCheck:
    own, tables = (
        _read_estimates(fields),
        {name: read_table(fields.part(name)) for name in _WEIGHTING},
    )
    return CrossCheck(own.name, own.labels, own.draws, own.outline, own.regimes, **tables)


def _write_coefficients(coefficients: ModelCoefficients) -> Document:
    return {"labels": write_table(coefficients.labels), **arrays(draws=coefficients.draws)}


def _read_coefficients(fields: Fields) -> ModelCoefficients:
    labels = read_table(fields.part("labels"))
    return ModelCoefficients(labels, fields.sized(row=len(labels)).array("draws", "chain draw row"))


def kinds(learners: Sequence[LearnerKind]) -> tuple[Kind, ...]:
    """The kinds of result, given the kinds of learner that every package offers."""
    fits = _Fits(learners)
    return (
        Kind("gformula_fit", GFormulaFit, fits.write, fits.read),
        Kind("pooled_fit", PooledFit, fits.write_pooled, fits.read_pooled),
        Kind("imputed", Imputed, _write_imputed, _read_imputed),
        Kind("effects", Effects, _write_effects, _read_effects),
        Kind("dose_response", DoseResponse, _write_dose_response, _read_dose_response),
        Kind("check", Check, _write_check, _read_check),
        Kind("cross_check", CrossCheck, _write_cross_check, _read_cross_check),
        Kind("model_coefficients", ModelCoefficients, _write_coefficients, _read_coefficients),
        Kind("estimates", Estimates, _write_estimates, _read_estimates),
    )
