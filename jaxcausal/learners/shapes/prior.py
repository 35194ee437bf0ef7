"""A shape as a function of standard normal parameters, which makes its prior.

The knots of the warp are at evenly spaced normal scores z of the response. The log of its slope is

    base(z) + 0.6 a z + 0.15 b (z² − 1) + a random walk,

so that a = b = 0 leaves the response as it is, a < 0 is a logarithm or a root, and b > 0 is a logit. For
a variable with many ties the base gives its normal scores, and the pieces vary freely around it. Each
tail has a slope of its own, which starts low enough to bring far outliers in.
The warp is standardised, since the regression has a location and a scale of its own.

The residual has two components. The second is the rarer, and a priori the wider. The log of the spread
is linear in a few columns: the latest treatment, the variable's own last value, and those that best
predict the size of a first regression's residuals.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import ndtr, ndtri

from jaxcausal.learners.conditional import Rows
from jaxcausal.learners.protocol import AnyArray, Columns, Predictors, Regression
from jaxcausal.learners.rows import thinned
from jaxcausal.learners.screening import residual_spread, ridge_residuals
from jaxcausal.learners.shapes.mixture import Mixture
from jaxcausal.learners.shapes.warp import KNOTS, UNBOUNDED, Warp
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import product

SPREAD_COLUMNS = 6
_WARP = 2 + KNOTS + 1
PARAMETERS = _WARP + 3 + SPREAD_COLUMNS

_OUTER_SCORE = 2.6
_SCREENED_ROWS = 100_000
_TILT, _BEND, _WALK, _FREE = 0.6, 0.15, 0.1, 0.5
_TIED, _TAIL, _USUAL_EXCESS = 0.1, 0.7, 1.0
_LOG_ODDS, _LOG_RATIO = (-1.5, 1.0), (0.3, 0.5)
_SPREAD_SLOPE, _MIN_T, _CLIP = 0.25, 2.5, 3.0


class Spread(NamedTuple):
    """The log of each row's spread is `slopes` · (its `columns`, clipped at 3 and less `centres`)."""

    columns: Int[AnyArray, " column"]
    centres: Float[AnyArray, " column"]
    slopes: Float[AnyArray, " column"]

    def terms(self, x: Predictors) -> Float[Array, "column row"]:
        """What the slopes multiply."""
        return jnp.clip(jnp.asarray(x.values)[self.columns], -_CLIP, _CLIP) - self.centres[:, None]


class ShapeDraw(NamedTuple):
    """g(y) = f + s · (`offsets`[c] + σ · `ratios`[c] · ε), with c drawn by `weights`.

    Here g is the `warp`, s the `spread`, f and σ the regression's mean and noise, and ε standard normal.
    """

    warp: Warp
    weights: Float[AnyArray, " component"]
    offsets: Float[AnyArray, " component"]
    ratios: Float[AnyArray, " component"]
    spread: Spread

    def latent(self, mean: Rows, noise: Array, terms: Float[Array, "column row"]) -> Mixture:
        """The distribution of g(y)."""
        spread = jnp.exp(product(self.spread.slopes, terms))
        offsets, ratios = self.offsets[:, None], self.ratios[:, None]
        return Mixture(self.weights, mean + spread * offsets, spread * noise * ratios)


class ShapePrior(NamedTuple):
    """The constants that turn parameters into a shape.

    Attributes:
        knots, room: Those of the warp.
        scores, shares: The knots' normal scores, and their weights in standardising the warp.
        base, basis: The logs of the warp's slopes are `base` + `basis` · parameters.
        mixing: The prior standard deviations of the second component's log-odds, offset and log-ratio.
        spread: Its columns, with each slope's prior standard deviation.
    """

    knots: Float[AnyArray, " knot"]
    room: Float[AnyArray, " 2"]
    scores: Float[AnyArray, " knot"]
    shares: Float[AnyArray, " knot"]
    base: Float[AnyArray, " piece"]
    basis: Float[AnyArray, "piece parameter"]
    mixing: Float[AnyArray, " 3"]
    spread: Spread

    @classmethod
    def of(cls, data: Regression, columns: Columns) -> Self:
        """The prior for these data. It is a point, the normal model, if the variable looks normal."""
        shape, (centre, scale) = columns.shape, columns.response
        assert shape is not None
        knots, scores = _place_knots(data, discrete=shape.discrete)
        room = np.full(2, UNBOUNDED)
        if not (shape.normal or shape.discrete):
            low, high = (np.array([shape.low, shape.high]) - centre) / scale
            knots = np.clip(knots, low, high)
            room = np.minimum(1.001 * np.array([knots[0] - low, high - knots[-1]]) + 1e-6, room)
        y = np.asarray(data.y, float)[np.asarray(data.weight) > 0]
        tied = int(np.unique(y, return_counts=True)[1].max(initial=0)) > _TIED * len(y)
        base, basis = _slope_prior(knots, scores, free=shape.discrete and tied and not shape.normal)
        if not shape.normal:
            base = _with_outliers(base, knots, scores, y)
        shares = np.diff(ndtr(np.r_[-np.inf, (scores[1:] + scores[:-1]) / 2, np.inf]))
        # A few numbers say little about the residual that their cut points do not.
        mixing = np.array([_LOG_ODDS[1], residual_spread(data, columns.present), _LOG_RATIO[1]])
        mixing *= not (shape.normal or shape.numbers)
        some = thinned(data, _SCREENED_ROWS)
        spread = _spread_prior(some, columns, np.interp(some.y, knots, scores))
        spread = spread._replace(slopes=spread.slopes * (not shape.normal))
        parts = knots, room, scores, shares, base, basis * (not shape.normal), mixing, spread
        return single_precision(cls(*parts))

    @property
    def learns(self) -> Bool[Array, ""]:
        """Whether the parameters matter."""
        return jnp.any(self.basis != 0)

    def shape(self, parameters: Float[Array, " parameter"]) -> ShapeDraw:
        """The shape that some parameters stand for."""
        for_warp, for_mixing, for_spread = jnp.split(parameters, [_WARP, _WARP + 3])
        log_odds, distance, log_ratio = self.mixing * for_mixing
        second = jax.nn.sigmoid(_LOG_ODDS[0] + log_odds)
        log_ratio += _LOG_RATIO[0] * (self.mixing[2] > 0)
        side = jnp.arange(2, dtype=second.dtype) - second
        return ShapeDraw(
            warp=self._standard_warp(jnp.exp(self.base + product(self.basis, for_warp))),
            weights=jnp.abs(side[::-1]),
            offsets=distance * side,
            ratios=jnp.exp(log_ratio * side),
            spread=self.spread._replace(slopes=self.spread.slopes * for_spread),
        )

    def _standard_warp(self, slopes: Float[Array, " piece"]) -> Warp:
        """The warp under which the knots have the mean and the spread of their normal scores."""
        both = jnp.stack([Warp(self.knots, slopes, 0, self.room).heights, jnp.asarray(self.scores)])
        means = jnp.sum(self.shares * both, axis=1)
        variances = jnp.sum(self.shares * (both - means[:, None]) ** 2, axis=1)
        factor = jnp.sqrt(variances[1] / variances[0])
        return Warp(self.knots, factor * slopes, means[1] - factor * means[0], self.room)


def _place_knots(data: Regression, *, discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """Knots at quantiles, which for a discrete response are between its values; and their scores."""
    assert data.cell is not None
    used = np.asarray(data.weight) > 0
    y, cell = np.asarray(data.y, float)[used], np.asarray(data.cell, float)[:, used]
    places = np.unique(np.append(y - cell[0], y + cell[1]) if discrete else y)
    places, y = places[np.isfinite(places)], np.sort(y)
    # A value that is on a place, but for rounding, counts half.
    margin = 0.01 * cell.min(initial=1)
    below = (np.searchsorted(y, places - margin) + np.searchsorted(y, places + margin, "right")) / 2
    scores = ndtri((below + 0.5) / (len(y) + 1))
    kept = np.unique(scores, return_index=True)[1]
    if len(kept) > KNOTS or (len(kept) and not discrete):
        targets = np.linspace(-_OUTER_SCORE, _OUTER_SCORE, KNOTS)
        kept = np.unique(kept[np.abs(scores[kept, None] - targets).argmin(axis=0)])
    knots, scores = places[kept], scores[kept]
    if len(np.unique(knots.astype(np.float32))) < 2:
        scores = np.array([-0.5, 0.5])
        knots = scores + (y.mean() if len(y) else 0)
    return np.pad(knots, (0, KNOTS - len(knots)), "edge"), np.pad(
        scores, (0, KNOTS - len(scores)), "edge"
    )


def _slope_prior(
    knots: np.ndarray, scores: np.ndarray, *, free: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the logs of the warp's slopes, and a root of their covariance."""
    z = np.r_[scores[0] - 0.2, (scores[1:] + scores[:-1]) / 2, scores[-1] + 0.2]
    real = np.r_[True, np.diff(knots) > 0, True]
    base, pieces = np.zeros(len(z)), np.tri(len(z)) * real
    pieces = _WALK * (pieces - pieces[np.abs(z).argmin()])
    if free:
        wide = real[1:-1]
        rises, runs, middles = np.diff(scores)[wide], np.diff(knots)[wide], z[1:-1][wide]
        inner = np.log(rises / runs)
        base, pieces = np.interp(z, middles, inner), _FREE * np.diag(real * 1.0)
    pieces[:, [0, -1]] = _TAIL * np.eye(len(z))[:, [0, -1]]
    return base, np.column_stack([_TILT * z, _BEND * (z**2 - 1), pieces])


def _with_outliers(
    base: np.ndarray, knots: np.ndarray, scores: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """The base, with a flatter tail wherever the values beyond the knots are over a normal score out."""
    per_score = np.exp(base[1:-1]) @ np.diff(knots) / np.ptp(scores)
    base = base.copy()
    for end, excess in (0, knots[0] - y), (-1, y - knots[-1]):
        if (excess > 0).any():
            flatter = np.log(_USUAL_EXCESS * per_score / excess[excess > 0].mean())
            base[end] = min(base[end], flatter)
    return base


def _latest(among: Bool[np.ndarray, " column"], lag: Int[np.ndarray, " column"]) -> np.ndarray:
    """The position of the last of these columns that has their least lag, if there are any."""
    return np.flatnonzero(among & (lag == lag[among].min(initial=lag.max(initial=0))))[-1:]


def _spread_prior(data: Regression, columns: Columns, scores: np.ndarray) -> Spread:
    """Choose the columns of the spread. `scores` are the responses' normal scores."""
    used = np.asarray(data.weight) > 0
    x = np.clip(np.asarray(data.x.values, float)[:, used], -_CLIP, _CLIP)
    centres = x.sum(axis=1) / max(used.sum(), 1)
    x -= centres[:, None]
    # The scale that the warp will settle on is between these two.
    strength = np.zeros(len(x))
    for y in (data.y, scores):
        size = np.abs(ridge_residuals(data._replace(y=y), columns.present)[used])
        size = np.argsort(np.argsort(size)) / max(len(size), 1) - 0.5
        t = x @ size / np.sqrt(np.sum(x**2, axis=1) / 12 + 1e-9)
        strength = np.maximum(strength, np.abs(t))
    for kind in (columns.treatment, columns.own):
        if kind is not None:
            strength[_latest(kind & columns.present, columns.lag)] = np.inf
    strength = np.where(columns.present, strength, 0)
    chosen = np.resize(np.argsort(-strength, kind="stable"), SPREAD_COLUMNS)
    counts = (strength[chosen] > _MIN_T) & (np.arange(SPREAD_COLUMNS) < len(x))
    return Spread(chosen, centres[chosen], _SPREAD_SLOPE * counts)
