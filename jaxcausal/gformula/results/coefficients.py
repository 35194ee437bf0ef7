"""The coefficients of a g-computation's `GLM` learners, in the user's units.

A model is fitted to standardised columns, and a formula's terms are orthogonalised too. Both maps are
linear, so each draw is mapped back exactly.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcausal.gformula.inference.posterior import CohortPosterior
from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.formulas import ROUNDING, OnFormula, TermDesign, used_terms
from jaxcausal.gformula.model.history import Term
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.glm import GLM, BinaryKernel, LinearKernel
from jaxcausal.learners.shapes.kernel import ShapedKernel
from jaxcausal.learners.shapes.warp import Warp
from jaxcausal.results.idata import row_tree
from jaxcausal.results.result import Result
from jaxcausal.results.summary import summarise
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.coefficients import orthogonalise
from jaxcausal.tables.errors import show
from jaxcausal.tables.formula import Formula, formula_levels, level_name

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_PLOTTED = 80


@dataclass(frozen=True, eq=False, repr=False)
class ModelCoefficients(Result):
    """The posterior of the `GLM` learners' coefficients, which `GFormulaFit.coefficients` returns.

    Attributes:
        labels: For each coefficient: its `model`, its `term`, and the `scale` of the response.
        draws: The draws, as (chain, draw, coefficient).

    Example:
        print(coefficients.labels.head(), coefficients.draws.shape)
    """

    labels: pd.DataFrame
    draws: Float[np.ndarray, "chain draw coefficient"]

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise each coefficient.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A row for each `model` and `term`, with its `scale`, and then the columns `mean`, `sd`,
            `lower`, `upper`, `mcse`, `ess` and `r_hat`.

        Example:
            print(coefficients.summary())
        """
        return self.labels.join(summarise(self.draws, prob))

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Plot a point and an interval for each slope.

        Args:
            prob: The probability of the equal-tailed intervals.

        Returns:
            A Matplotlib figure.

        Example:
            coefficients.plot()
        """
        from jaxcausal.results.figures import plot_profile

        rows = self.summary(prob=prob).query("term not in ['Intercept', 'noise']")
        if not 0 < len(rows) <= _MOST_PLOTTED:
            raise ValueError(
                f"There are {len(rows)} slopes, and a plot holds 1 to {_MOST_PLOTTED}. Choose a model, as "
                f"in fit.coefficients({self.labels['model'].iloc[-1]!r})."
            )
        rows.index = pd.Index(rows["model"] + ": " + rows["term"], name="")
        title = f"Coefficient,\nwith {100 * prob:g}% interval"
        return plot_profile(rows, title, curve=False, neutral=0)

    def _tree(self, *, pointwise: bool) -> xr.DataTree:
        return row_tree("coefficient", self.draws, self.labels[["model", "term"]], "model_term")

    def __repr__(self) -> str:
        table = self.summary()[["model", "term", "scale", "mean", "lower", "upper"]]
        return table.to_string(index=False, max_rows=60)


class _Part(NamedTuple):
    """One equation of a `GLM`: its kernel, and its draws as the kernel made them."""

    equation: Equation
    kernel: LinearKernel | BinaryKernel
    coefficient: Float[np.ndarray, "chain draw column"]
    noise: Float[np.ndarray, "chain draw"] | None
    warp: Warp | None
    model: OnFormula | None
    design: TermDesign | None
    formula: str | None


class _Predictor(NamedTuple):
    """A linear predictor of the standardised response, in the user's terms."""

    intercept: Float[np.ndarray, "chain draw"]
    terms: list[str]
    slopes: Float[np.ndarray, "chain draw term"]


def glm_coefficients(
    posterior: CohortPosterior, learners: Mapping[Hashable, Any], wanted: Any = None
) -> ModelCoefficients | None:
    """Those of one model, of one variable's models, or of all; None if no such model is a `GLM`."""
    layout = posterior.layout
    regressions: dict[tuple, list[_Part]] = {}
    for part in _parts(posterior, learners):
        # The waves of a pooled regression have the same draws.
        node = layout.nodes[part.equation.node]
        key = node.name, node.presence, part.equation.level, part.coefficient[0].tobytes()
        regressions.setdefault(key, []).append(part)
    found = []
    for (name, *_), parts in regressions.items():
        for part in parts:
            if wanted is None or wanted in (name, layout.label(part.equation)):
                found.append((layout.position(part.equation), *_in_user_units(layout, part, parts)))
    if not found:
        return None
    _, labels, draws = zip(*sorted(found, key=lambda own: own[0]), strict=True)
    return ModelCoefficients(pd.concat(labels, ignore_index=True), np.dstack(draws))


def _parts(posterior: CohortPosterior, learners: Mapping[Hashable, Any]) -> Iterator[_Part]:
    each = zip(posterior.layout.equations, posterior.models, posterior.draws, strict=True)
    for equation, kernel, draws in each:
        model = design = warp = None
        if isinstance(kernel, OnFormula):
            model, design = kernel, jax.tree.map(lambda leaf: leaf[0, 0], draws[1])
            kernel, draws = kernel.inner, draws[0]
        if isinstance(kernel, ShapedKernel):
            kernel, draws, warp = kernel.inner, draws.inner, draws.shape.warp
        if isinstance(learner := learners[posterior.layout.nodes[equation.node].name], GLM):
            coefficient, noise = draws if isinstance(kernel, LinearKernel) else (draws, None)
            yield _Part(equation, kernel, coefficient, noise, warp, model, design, learner.formula)


def _in_user_units(
    layout: Layout, part: _Part, pooled: Sequence[_Part]
) -> tuple[pd.DataFrame, np.ndarray]:
    """An equation's labels and draws. `pooled` are all the equations of its regression."""
    node = layout.nodes[part.equation.node]
    intercept, terms, slopes = (
        _of_formula(layout, part, pooled) if part.model else _of_history(layout, part)
    )
    named = np.dstack([intercept, slopes])
    if isinstance(part.kernel, BinaryKernel):
        scale = {"probit": "probit", "logit": "log-odds"}[part.kernel.link]
    elif node.shape and node.shape.numbers and part.warp is not None:
        scale = "latent"
    else:
        normal = node.shape is None or node.shape.normal or part.warp is None
        scale = ("log" if node.logged else "units") if normal else "average slope"
        shift, stretch = _response_map(layout, part, pooled)
        if normal and part.noise is not None:
            named, terms = np.dstack([named, part.noise]), [*terms, "noise"]
        named *= np.expand_dims(stretch, -1)
        named[..., 0] += shift
    labels = {"model": layout.label(part.equation), "term": ["Intercept", *terms], "scale": scale}
    return pd.DataFrame(labels), named


def _of_history(layout: Layout, part: _Part) -> _Predictor:
    """The predictor of a model with no formula. A factor's levels are compared with its first."""
    centre, scale, equation = *layout.encoding[:2], part.equation
    slopes = part.coefficient[..., 1:] / scale.astype(float)
    present = layout.columns(equation, layout.regression(equation)).present
    intercept = part.coefficient[..., 0] - slopes @ centre
    named: dict[str, np.ndarray] = {}
    for term in layout.history.terms(equation.node, [show(time) for time in layout.cohort.waves]):
        own, varies = slopes[..., list(term.columns)], present[list(term.columns)]
        if not varies.any():
            continue
        names = _column_names(term)
        if term.node and term.is_a_value:
            if term.node.levels > 2:
                intercept, own = intercept + own[..., 0], own[..., 1:] - own[..., :1]
                varies, names = varies[1:], names[1:]
            intercept = intercept - term.node.offset * own[..., 0]
        named |= {name: own[..., k] for k, name in enumerate(names) if varies[k]}
    return _Predictor(intercept, list(named), np.dstack([slopes[..., :0], *named.values()]))


def _column_names(term: Term) -> list[str]:
    name, node = term.name, term.node
    if node is None or node.variable is None:
        return [name]
    if node.levels and node.variable.levels != (0, 1):
        levels = node.variable.levels[node.levels <= 2 :]
        return [f"{name}[T.{level_name(level)}]" for level in levels] or [name]
    edge, reach = node.curve
    if reach:
        return [name, f"signed log1p(({name} - {node.offset + edge:.6g}) / {reach:.6g})"]
    return [f"log({name})" if node.logged else name]


def _of_formula(layout: Layout, part: _Part, pooled: Sequence[_Part]) -> _Predictor:
    """The predictor of a formula, with contrasts. A term that the earlier ones explain is left out."""
    assert part.model is not None
    assert part.design is not None
    assert part.formula is not None
    design, fitted = part.design, part.model.formula
    coefficient, count = part.coefficient.astype(float), len(fitted.terms)
    slopes = coefficient[..., 1 : 1 + count] @ design.mix
    constants = coefficient[..., 1 + count :][..., : len(design.extra)] @ design.extra
    intercept = coefficient[..., 0] + constants - slopes @ design.centre

    # The model has a term for every level. On its rows, those are combinations of the contrasts.
    values = np.hstack(
        [
            used_terms(
                layout, part.model, own.design, own.equation, layout.regression(own.equation)
            )
            for own in pooled
            if own.design
        ]
    )
    contrasts = Formula.parse(part.formula).with_contrasts(*formula_levels(layout.cohort.variables))
    places = [[parts for _, parts in fitted.terms].index(parts) for _, parts in contrasts.terms]
    whiten = orthogonalise(values[places], ROUNDING)
    means = values.sum(axis=1) / max(values.shape[1], 1)
    centred = values - means[:, None]
    slopes, at_means = slopes @ _regress(centred, centred[places], whiten), slopes @ means
    offsets = {variable.name: variable.offset for variable in layout.cohort.variables}
    origins = [sum(offsets.get(r.name, 0) for r in fitted.references(k)) for k in places]
    kept = np.flatnonzero(whiten.any(axis=1))
    intercept = intercept + at_means - slopes @ (means[places] + origins)
    return _Predictor(intercept, [contrasts.terms[k][0] for k in kept], slopes[..., kept])


def _regress(y: np.ndarray, x: np.ndarray, whiten: np.ndarray) -> Float[np.ndarray, "y x"]:
    """The least-squares slopes of centred rows on others, which `whiten` makes orthonormal."""
    return y @ (whiten @ x).T @ whiten / max(x.shape[1], 1)


def _response_map(layout: Layout, part: _Part, pooled: Sequence[_Part]) -> tuple[Any, Any]:
    """The shift and the stretch from what a linear model regresses to the user's units.

    If it regresses a warp g(y), the stretch is the mean of 1 / g′(y) over its rows, and the shift takes
    the mean of g(y) to that of y. That is exact for a normal variable, whose warp is straight.
    """
    shift, stretch = layout.units(part.equation)
    if part.design is not None:
        shift, stretch = (
            shift + stretch * float(part.design.shift),
            stretch * float(part.design.stretch),
        )
    if part.warp is None:
        return shift, stretch
    fixed, sums = jax.tree.map(lambda leaf: leaf[0, 0], part.warp), []
    for own in pooled:
        data, design = layout.regression(own.equation), own.design
        y = data.y if design is None else (data.y - design.shift) / design.stretch
        sums.append(jax.device_get(_sums_by_piece(fixed, y, data.weight)))
    total, mean, pieces, runs = (
        np.sum(each, axis=0, dtype=float) for each in zip(*sums, strict=True)
    )
    run, level = (
        (1 / part.warp.slopes) @ runs / total,
        part.warp.start + part.warp.slopes @ pieces / total,
    )
    return shift + stretch * (mean / total - run * level), stretch * run


@compiled
def _sums_by_piece(warp: Warp, y: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """Weighted sums of 1, of y, of each piece of the warp, and of 1 / g′ in each if its slope were 1."""
    y, unit = (
        jnp.where(weight > 0, y, warp.knots[0]),
        warp._replace(slopes=jnp.ones_like(warp.slopes)),
    )
    runs = jnp.stack(unit.within(y)) * jnp.exp(-unit.log_slope(y))
    return weight.sum(), weight @ y, jnp.stack(unit.pieces(y)) @ weight, runs @ weight
