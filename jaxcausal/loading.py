"""Opening a saved result. This is the one place that knows every kind, and all that a file may hold."""

from dataclasses import replace
from typing import Any

from jaxcausal import gformula, indication, learners, survival, trees
from jaxcausal.gformula import design as formula_design
from jaxcausal.gformula import layout, restore
from jaxcausal.gformula import posterior as gformula_posterior
from jaxcausal.indication import design, lanes, likelihood, model, timeline
from jaxcausal.indication import posterior as indication_posterior
from jaxcausal.learners import bespoke, encoding, glm, sampled
from jaxcausal.migration import from_format_1
from jaxcausal.results import archive, codec, origin, profile
from jaxcausal.sampling import chains, coefficients
from jaxcausal.sampling.files import PathLike
from jaxcausal.survival import covariates, learner, process
from jaxcausal.survival import model as survival_model
from jaxcausal.survival import posterior as survival_posterior
from jaxcausal.tables import cohort, followup, formula, matrix, outline, terms, variables
from jaxcausal.trees import kernel, state, training

_CLASSES = {
    codec: "Unsaved",
    origin: "Origin",
    profile: "Profile",
    chains: "Schedule",
    coefficients: "Coefficients",
    cohort: "Cohort",
    followup: "FollowUp",
    formula: "Call Formula Reference",
    matrix: "Schema",
    terms: "Terms",
    outline: "Outline",
    variables: "Variable",
    learners: "Encoding GLM",
    bespoke: "Constants",
    encoding: "RankMap",
    glm: "BinaryKernel LinearDraw LinearKernel",
    sampled: "SiteDraw",
    trees: "SoftBART SoftBARTFit SoftTreeKernel Splits",
    kernel: "Draw",
    state: "Tilt",
    training: "Training",
    gformula: "Effects GFormulaFit Imputed PooledFit Tidy",
    formula_design: "Design OnFormula",
    gformula_posterior: "Posterior",
    layout: "Layout",
    survival: "Hazard HazardPrior ImputedCovariates Intervals Selection WeibullFit WeibullPH",
    covariates: "Covariates",
    learner: "WeibullKernel",
    process: "Scaling Transition",
    survival_model: "Data Design",
    survival_posterior: "Posterior",
    indication: "Indication IndicationFit Matching WindowEffects",
    design: "Columns Design",
    indication_posterior: "Posterior",
    lanes: "Cells Packing",
    likelihood: "Block Linear Outcome Parameters",
    model: "Data LinearPrior RhoPrior",
    timeline: "Timeline",
}
CLASSES = {
    codec.class_name(kind): kind
    for module, names in _CLASSES.items()
    for kind in (getattr(module, name) for name in names.split())
}
"""Their names and fields are part of the file format: a change to either needs a migration."""
archive.LISTED.update(CLASSES)


def load(path: PathLike, *, learners: restore.Learners | None = None) -> Any:
    """The result that `save` wrote. No code in the file is ever run.

    Args:
        path: The file.
        learners: For a g-computation that used your own: the learner, or a dict of them by name.

    Returns:
        The result, of the class that was saved.

    Raises:
        FileError: If the file is damaged, or of a newer format.
        ValueError: If `learners` are missing, are not those of the fit, or would not be used.
    """
    result = archive.read(path, {1: from_format_1})
    if isinstance(result, gformula.PooledFit):
        return replace(result, fits=tuple(restore.with_learners(f, learners) for f in result.fits))
    if isinstance(result, gformula.GFormulaFit):
        return restore.with_learners(result, learners)
    if learners is not None:
        raise ValueError(
            f"{path} holds a result of class {type(result).__name__}, which uses no learners. "
            "Leave out learners=."
        )
    return result
