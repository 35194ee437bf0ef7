"""Opening a saved result. This is the one place that knows every kind, and all that a file may hold."""

from dataclasses import replace
from typing import Any

from jaxcausal import gformula, indication, learners, survival, trees
from jaxcausal.common.files import PathLike
from jaxcausal.gformula import restore
from jaxcausal.gformula.inference import posterior as gformula_posterior
from jaxcausal.gformula.model import formulas as formula_design
from jaxcausal.gformula.model import layout
from jaxcausal.indication.inference import design
from jaxcausal.indication.inference import joint as model
from jaxcausal.indication.inference import posterior as indication_posterior
from jaxcausal.indication.model import lanes, likelihood, timeline
from jaxcausal.learners import encoding, glm, sampled
from jaxcausal.learners import numpyro_learner as bespoke
from jaxcausal.migration import from_format_1
from jaxcausal.results import archive, codec, origin, profile
from jaxcausal.sampling import chains, coefficients
from jaxcausal.survival import learner
from jaxcausal.survival.inference import posterior as survival_posterior
from jaxcausal.survival.model import covariates, process
from jaxcausal.survival.model import joint as survival_model
from jaxcausal.tables import formula, matrix
from jaxcausal.tables.cohort import cohort, outline
from jaxcausal.tables.followup import followup, terms
from jaxcausal.tables.values import variables
from jaxcausal.trees.inference import kernel, training
from jaxcausal.trees.model import state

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
    state: "NoiseTrend",
    training: "Training",
    gformula: "Effects GFormulaFit Imputed PooledFit Estimates",
    formula_design: "TermDesign OnFormula",
    gformula_posterior: "CohortPosterior",
    layout: "Layout",
    survival: "Hazard HazardPrior ImputedCovariates Intervals Selection WeibullFit WeibullPH",
    covariates: "Covariates",
    learner: "WeibullKernel",
    process: "Scaling Transition",
    survival_model: "HazardData HazardDesign",
    survival_posterior: "HazardPosterior",
    indication: "Indication IndicationFit Matching WindowEffects",
    design: "TermColumns IndicationDesign",
    indication_posterior: "IndicationPosterior",
    lanes: "Cells Packing",
    likelihood: "Block Linear Outcome Parameters",
    model: "IndicationData LinearPrior RhoPrior",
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

    Example:
        print(jc.load("hazard.nc").summary())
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
