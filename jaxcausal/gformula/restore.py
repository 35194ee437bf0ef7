"""Giving a loaded fit the user's own learners again, since a file holds no code."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcausal.gformula.fit import GFormulaFit
from jaxcausal.gformula.inference.densities import density_norms, with_densities
from jaxcausal.gformula.inference.pointwise import evaluate
from jaxcausal.gformula.inference.posterior import MOST_FITTED_ROWS, CohortPosterior
from jaxcausal.gformula.inference.tasks import Task, list_tasks
from jaxcausal.gformula.model.formulas import TermDesign
from jaxcausal.learners.protocol import Learner, as_learner
from jaxcausal.results.codec import Unsaved
from jaxcausal.results.origin import describe

type Learners = Learner | Mapping[Hashable, Learner]

_TOLERANCE = 1e-3


def with_learners(fit: GFormulaFit, given: Learners | None) -> GFormulaFit:
    """The fit with these learners for the unsaved ones, which they must reproduce."""
    wanted = {name: own for name, own in fit.learners.items() if isinstance(own, Unsaved)}
    if not isinstance(given, Mapping):
        given = {} if given is None else dict.fromkeys(wanted or fit.learners, given)
    _check_given(fit, given)
    if not wanted:
        return fit
    if missing := {name: own for name, own in wanted.items() if name not in given}:
        raise ValueError(
            f"This fit used your own learners, whose code is not in the file: {missing}. Pass them "
            "again, as jc.load(path, learners={name: learner})."
        )
    learners = dict(fit.learners) | {name: given[name] for name in wanted}
    posterior, layout = fit.posterior, fit.posterior.layout
    models, draws, changed = list(posterior.models), list(posterior.draws), {}
    for task in list_tasks(layout, learners):
        if (name := layout.nodes[task.equations[0].node].name) not in wanted:
            continue
        for k in map(layout.position, task.equations):
            models[k], draws[k], changed[k] = task.model, _as_drawn_by(task, draws[k]), name
            if draws[k] is None:
                raise _mismatch(name, wanted[name])
    posterior = replace(posterior, models=tuple(models), draws=tuple(draws))
    for k, name in changed.items():
        if not _reproduces(posterior, k):
            raise _mismatch(name, wanted[name])
    return replace(fit, learners=learners, posterior=with_densities(posterior))


def _as_drawn_by(task: Task, saved: Any) -> Any:
    """An equation's saved draws in the form that the task's kernel gives, or None if they do not fit."""
    has_design = isinstance(saved, tuple) and isinstance(saved[-1], TermDesign)
    if has_design != (task.formula is not None):
        return None
    own, design = saved if has_design else (saved, None)
    if task.formula is not None and design is not None:
        terms, inputs = len(task.formula.terms), len(task.formula.references())
        if (design.centre.shape[-1], design.constant.shape[-1]) != (terms, inputs):
            return None
    expected, structure = jax.tree.flatten(jax.eval_shape(task.job.kernel.draw, task.job.state))
    leaves = jax.tree.leaves(own)
    if [leaf.shape[2:] for leaf in leaves] != [leaf.shape for leaf in expected]:
        return None
    draws = jax.tree.unflatten(structure, leaves)
    return (draws, design) if has_design else draws


def _reproduces(posterior: CohortPosterior, position: int) -> bool:
    """Whether a model gives the saved fitted means, and any saved densities, under the first draws."""
    evaluated = evaluate(posterior, position, slice(1))
    pairs = []
    if evaluated.log_density.shape[-1] <= MOST_FITTED_ROWS or not posterior.layout.summarised:
        pairs.append((evaluated.fitted, posterior.fitted[:, :1, position]))
    if posterior.densities and position in posterior.densities:
        pairs.append((density_norms(evaluated), posterior.densities[position]))
    return all(np.allclose(new, old, _TOLERANCE, _TOLERANCE, equal_nan=True) for new, old in pairs)


def _check_given(fit: GFormulaFit, given: Mapping[Hashable, Learner]) -> None:
    """Refuse a learner that would be ignored. One that the file holds may be given again as it was."""
    for name, learner in given.items():
        if name not in fit.learners:
            raise ValueError(
                f"There is a learner for {name!r}, but the models are of {list(fit.learners)}."
            )
        as_learner(learner)
        saved = fit.learners[name]
        if not isinstance(saved, Unsaved) and describe(learner) != describe(saved):
            raise _mismatch(name, saved)


def _mismatch(name: Hashable, original: object) -> ValueError:
    return ValueError(
        f"The learner given for {name!r} does not reproduce the saved fit, which used {original}."
    )
