"""How a file holds learners and their draws, and the standardisation of their predictors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcausal.learners.encoding import SEGMENTS, Encoding, RankMap
from jaxcausal.learners.glm import GLM, LinearDraw
from jaxcausal.learners.numpyro_learner import Constants, NumPyroLearner
from jaxcausal.learners.protocol import SiteDraw
from jaxcausal.learners.shapes.prior import ShapeDraw, Spread
from jaxcausal.learners.shapes.warp import KNOTS, Warp
from jaxcausal.results.codec import Unsaved, description, read_value, write_value
from jaxcausal.results.document import Document, Fields, arrays, named_arrays, read_named_arrays


class LearnerKind(NamedTuple):
    """A kind of learner: its name in a file, its class, and the ways of its settings and its draws.

    The draws are of one conditional model. Their reader knows the lengths of the axes `chain`, `draw`,
    `column` (the predictors) and `coefficient` (one more).
    """

    name: str
    learner: type
    write: Callable[[Any], Document]
    read: Callable[[Fields], Any]
    write_draws: Callable[[Any], Document]
    read_draws: Callable[[Fields], Any]


def write_encoding(encoding: Encoding) -> Document:
    """Each column's centre, scale and rank map."""
    ranks = encoding.ranks
    return arrays(
        centre=encoding.centre,
        scale=encoding.scale,
        rank_start=ranks.start,
        rank_stop=ranks.stop,
        rank_slope=ranks.slope,
    )


def read_encoding(fields: Fields) -> Encoding:
    """What `write_encoding` wrote."""
    segments = f"column {SEGMENTS}"
    ranks = RankMap(
        start=fields.array("rank_start", segments),
        stop=fields.array("rank_stop", segments),
        slope=fields.array("rank_slope", segments),
    )
    return Encoding(fields.array("centre", "column"), fields.array("scale", "column"), ranks)


def write_shape(draws: ShapeDraw) -> Document:
    """The draws of a learned shape."""
    warp, spread = draws.warp, draws.spread
    return arrays(
        knots=warp.knots,
        slopes=warp.slopes,
        first_height=warp.start,
        room=warp.room,
        component_weights=draws.weights,
        component_offsets=draws.offsets,
        component_ratios=draws.ratios,
        spread_columns=spread.columns,
        spread_centres=spread.centres,
        spread_slopes=spread.slopes,
    )


def read_shape(fields: Fields) -> ShapeDraw:
    """What `write_shape` wrote."""
    component, term = "chain draw component", "chain draw spread_term"
    return ShapeDraw(
        warp=Warp(
            knots=fields.array("knots", f"chain draw {KNOTS}"),
            slopes=fields.array("slopes", f"chain draw {KNOTS + 1}"),
            start=fields.array("first_height", "chain draw"),
            room=fields.array("room", "chain draw 2"),
        ),
        weights=fields.array("component_weights", component),
        offsets=fields.array("component_offsets", component),
        ratios=fields.array("component_ratios", component),
        spread=Spread(
            columns=fields.array("spread_columns", term, "integer"),
            centres=fields.array("spread_centres", term),
            slopes=fields.array("spread_slopes", term),
        ),
    )


def _write_glm(glm: GLM) -> Document:
    return {"formula": glm.formula, "pooled": write_value(glm.pooled), "link": glm.link}


def _read_glm(fields: Fields) -> GLM:
    formula, link = fields.get("formula", str, None), fields.get("link", str)
    return GLM(formula, pooled=read_value(fields, "pooled"), link=link)


def _write_glm_draws(draws: Any) -> Document:
    if isinstance(draws, LinearDraw):
        return arrays(coefficients=draws.coefficient, noise=draws.noise)
    return arrays(coefficients=draws, noise=None)


def _read_glm_draws(fields: Fields) -> Any:
    coefficients = fields.array("coefficients", "chain draw coefficient")
    noise = fields.optional_array("noise", "chain draw")
    return coefficients if noise is None else LinearDraw(coefficients, noise)


def write_sites(draws: SiteDraw) -> Document:
    """The draws of a NumPyro program, without its constants."""
    return {"sites": named_arrays(draws.sites), **arrays(diverging=draws.diverging)}


def read_sites(fields: Fields, constants: Any) -> SiteDraw:
    """What `write_sites` wrote."""
    sites = read_named_arrays(fields, "sites", "chain draw ...")
    return SiteDraw(sites, constants, fields.array("diverging", "chain draw", "boolean"))


def _write_numpyro_draws(draws: SiteDraw) -> Document:
    own = draws.constants
    constants = arrays(used=own.present, response_centre=own.centre, response_scale=own.unit)
    return write_sites(draws) | constants


def _read_numpyro_draws(fields: Fields) -> SiteDraw:
    constants = Constants(
        present=fields.array("used", "chain draw column", "boolean"),
        centre=fields.array("response_centre", "chain draw"),
        unit=fields.array("response_scale", "chain draw"),
    )
    return read_sites(fields, constants)


def _describe(learner: Any) -> Document:
    return {"description": description(learner)}


def _read_description(fields: Fields) -> Unsaved:
    return Unsaved(fields.get("description", str))


def _write_leaves(draws: Any) -> Document:
    return {"leaves": [arrays(values=leaf) for leaf in jax.tree.leaves(draws)]}


def _read_leaves(fields: Fields) -> list[np.ndarray]:
    return [part.array("values", "chain draw ...", "any") for part in fields.parts("leaves")]


OWN = LearnerKind("own", object, _describe, _read_description, _write_leaves, _read_leaves)
"""Any learner of a class that is not listed. A file holds its description, and its draws' arrays."""

LEARNERS = (
    LearnerKind("glm", GLM, _write_glm, _read_glm, _write_glm_draws, _read_glm_draws),
    LearnerKind(
        "numpyro",
        NumPyroLearner,
        _describe,
        _read_description,
        _write_numpyro_draws,
        _read_numpyro_draws,
    ),
)
