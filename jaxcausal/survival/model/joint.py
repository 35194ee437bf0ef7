"""The joint NumPyro model of a hazard and of its covariates that have missing values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Bool, Float, Int

from jaxcausal.survival.model.form import Curves, Exposure, HazardDesign, HazardForm
from jaxcausal.survival.model.process import CovariateDesign, CovariateModel, Scaling


class CovariateData(NamedTuple):
    """The rows of a covariate's model: people's first rows, or their later ones, and then padding."""

    scaling: Scaling
    rows: Int[Any, " row"]
    counted: Bool[Any, " row"]
    design: CovariateDesign


class HazardData(NamedTuple):
    """A completed follow-up as the model sees it, with times in units of the typical one.

    Attributes:
        curves: The rows' distinct curves, if no imputation can change them. They replace the design's.
    """

    form: HazardForm
    exposure: Exposure
    design: HazardDesign
    curves: Curves | None
    covariates: tuple[CovariateData, ...]


@dataclass(frozen=True)
class HazardModel:
    """The models of the covariates with missing values. Calling it runs the joint NumPyro model."""

    process: tuple[CovariateModel, ...]

    def __call__(self, data: HazardData) -> None:
        """The priors, and the likelihood of the completed rows."""
        draw = numpyro.deterministic("draw", data.form.sample())
        design = data.design if data.curves is None else data.design._replace(curves=data.curves)
        total = jnp.sum(data.form.hazards(draw, design).log_likelihood(data.exposure))
        transitions = []
        for model, own in zip(self.process, data.covariates, strict=True):
            transitions.append(model.sample(own.scaling))
            each = model.conditional(transitions[-1], own.design).log_density(own.design.response)
            total += jnp.sum(own.counted * each)
        numpyro.deterministic("process", tuple(transitions))
        numpyro.factor("rows", total)

    def complete(self, data: HazardData, values: Float[Array, "variable row"]) -> HazardData:
        """The data, with these values of the covariates."""
        covariates = []
        for model, own in zip(self.process, data.covariates, strict=True):
            now, before = values[:, own.rows], values[:, jnp.maximum(own.rows - 1, 0)]
            design = model.design(own.scaling, now, before, own.design.log_gap)
            covariates.append(own._replace(design=design))
        hazard = jax.tree.map(jnp.asarray, data.form.design(values))
        return data._replace(design=hazard, covariates=tuple(covariates))
