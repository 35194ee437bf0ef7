"""How a file holds soft trees: as a fit of their own, or as the learner of a g-computation."""

from jaxcausal.learners.saving import LearnerKind, read_encoding, write_encoding
from jaxcausal.results.codec import (
    read_key,
    read_mapping,
    read_value,
    write_key,
    write_mapping,
    write_value,
)
from jaxcausal.results.document import Document, Fields, Kind, arrays
from jaxcausal.results.saving import read_variable, write_variable
from jaxcausal.tables.matrix import Schema
from jaxcausal.trees.inference.kernel import Draw
from jaxcausal.trees.inference.training import Training
from jaxcausal.trees.model.flat import Splits
from jaxcausal.trees.model.state import NoiseTrend
from jaxcausal.trees.results.fit import SoftBARTFit
from jaxcausal.trees.softbart import SoftBART


def _write_specification(model: SoftBART) -> Document:
    return {
        "trees": write_value(model.trees),
        "split_prior": model.split_prior,
        "family": model.family,
        "soft": write_value(model.soft),
        "linear": write_value(model.linear),
    }


def _read_specification(fields: Fields) -> SoftBART:
    return SoftBART(
        trees=read_value(fields, "trees"),
        split_prior=fields.get("split_prior", str),
        family=fields.get("family", str),
        soft=read_value(fields, "soft"),
        linear=read_value(fields, "linear"),
    )


def _write_draws(draws: Draw) -> Document:
    splits, trend = draws.splits, draws.noise_trend
    return {
        **arrays(
            split_column=splits.column,
            split_cut=splits.cut,
            split_slope=splits.slope,
            split_parent=splits.parent,
            split_side=splits.turn,
            split_height=splits.height,
            depth_ends=splits.ends,
            root_sum=splits.constant,
            coefficients=draws.coefficient,
            bent_columns=draws.bent,
            leaf_scale=draws.leaf_scale,
            noise=draws.noise,
        ),
        "noise_trend": trend and arrays(column=trend.column, slope=trend.slope),
    }


def _read_draws(fields: Fields) -> Draw:
    each, split = "chain draw", "chain draw split"
    splits = Splits(
        column=fields.array("split_column", split, "integer"),
        cut=fields.array("split_cut", split),
        slope=fields.array("split_slope", split),
        parent=fields.array("split_parent", split, "integer"),
        turn=fields.array("split_side", split, "integer"),
        height=fields.array("split_height", split),
        ends=fields.array("depth_ends", "chain draw depth", "integer"),
        constant=fields.array("root_sum", each),
    )
    return Draw(
        splits=splits,
        coefficient=fields.array("coefficients", "chain draw linear"),
        bent=fields.array("bent_columns", "chain draw bent", "integer"),
        leaf_scale=fields.array("leaf_scale", each),
        noise=fields.array("noise", each),
        noise_trend=fields.optional("noise_trend", _read_trend),
    )


def _read_trend(fields: Fields) -> NoiseTrend:
    column, slope = fields.array("column", "chain draw column"), fields.array("slope", "chain draw")
    return NoiseTrend(column=column, slope=slope)


def _write_fit(fit: SoftBARTFit) -> Document:
    training = fit.training
    return {
        "specification": _write_specification(fit.model),
        "predictors": write_mapping(training.schema.levels),
        "response": write_variable(training.response),
        **arrays(x=training.table, y=training.y, lags=training.lags),
        "standardisation": write_encoding(training.encoding),
        **arrays(response_centre=training.centre, response_scale=training.scale),
        "draws": _write_draws(fit.draws),
        "key": write_key(fit.key),
    }


def _read_fit(fields: Fields) -> SoftBARTFit:
    schema = Schema(read_mapping(fields, "predictors"))
    fields.sized(variable=len(schema.levels), column=len(schema.variable))
    training = Training(
        schema=schema,
        table=fields.array("x", "column row"),
        y=fields.array("y", "row"),
        lags=fields.array("lags", "variable", "integer"),
        response=read_variable(fields.part("response")),
        encoding=read_encoding(fields.part("standardisation")),
        centre=fields.array("response_centre", ""),
        scale=fields.array("response_scale", ""),
    )
    return SoftBARTFit(
        model=_read_specification(fields.part("specification")),
        training=training,
        draws=_read_draws(fields.part("draws")),
        key=read_key(fields.part("key")),
    )


KINDS = (Kind("soft_trees_fit", SoftBARTFit, _write_fit, _read_fit),)
LEARNERS = (
    LearnerKind(
        "soft_trees", SoftBART, _write_specification, _read_specification, _write_draws, _read_draws
    ),
)
