"""Models whose predictors are a formula's terms, computed from the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.gformula.model.layout import Equation, Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.learners.conditional import Conditional
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Model, Predictors, Regression, SiteDraw
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.coefficients import orthogonalise
from jaxcausal.tables.cohort.histories import offset_error
from jaxcausal.tables.errors import refuse, show
from jaxcausal.tables.expressions import Reference
from jaxcausal.tables.formula import Formula, formula_levels
from jaxcausal.tables.splines import Basis

_PADDING = 16
ROUNDING = 1e-6


class TermDesign(NamedTuple):
    """How one equation gets its terms.

    Attributes:
        select, constant: The formula's inputs are `select` · (the history) + `constant`.
        available: Whether each term's inputs exist yet. If not, it is left out at this wave.
        centre, mix: What standardises the terms, and takes from each what the earlier ones explain.
        extra: Constant terms that follow: the waves' indicators, and padding.
        shift, stretch: From the model's standardised response to the equation's.
        interval: For a timed model, the times of the wave before and of this one, from the first.
        bases: Those of the formula's splines.
    """

    select: Float[Array | np.ndarray, "input column"]
    constant: Float[Array | np.ndarray, " input"]
    available: Bool[Array | np.ndarray, " term"]
    centre: Float[Array | np.ndarray, " term"]
    mix: Float[Array | np.ndarray, "term term"]
    extra: Float[Array | np.ndarray, " extra"]
    shift: Any = np.float32(0)
    stretch: Any = np.float32(1)
    interval: Float[Array | np.ndarray, "2 1"] | None = None
    bases: tuple[Basis, ...] = ()


@dataclass(frozen=True)
class OnFormula:
    """A model of a formula's terms, as a function of the history. A draw carries its design."""

    inner: Model
    formula: Formula

    def raw_terms(self, design: TermDesign, x: Predictors) -> Float[Array, "term row"]:
        """The terms as the formula gives them, and 0 where they are not available."""
        inputs = product(design.select, jnp.asarray(x.raw)) + design.constant[:, None]
        terms = self.formula(
            dict(zip(self.formula.references(), inputs, strict=True)), design.bases
        )
        rows = x.values.shape[1]
        stacked = jnp.array([jnp.broadcast_to(term, rows) for term in terms], inputs.dtype)
        return jnp.where(design.available[:, None], stacked.reshape(-1, rows), 0)

    def terms(self, design: TermDesign, x: Predictors) -> Predictors:
        """The standardised terms, then the constant ones."""
        terms = product(design.mix, self.raw_terms(design, x) - design.centre[:, None])
        extra = jnp.broadcast_to(design.extra[:, None], (len(design.extra), terms.shape[1]))
        terms = jnp.concatenate([terms, extra])
        interval = jax.tree.map(lambda ends: jnp.tile(ends, terms.shape[1]), design.interval)
        return Predictors(terms, terms, None, interval)

    def regression(self, designs: Sequence[TermDesign], parts: Sequence[Regression]) -> Regression:
        """Some equations' rows, end to end. A row whose terms are not finite does not count."""
        each = [
            part._replace(
                x=self.terms(design, part.x),
                y=(part.y - design.shift) / design.stretch,
                cell=None if part.cell is None else part.cell / design.stretch,
            )
            for design, part in zip(designs, parts, strict=True)
        ]
        data = jax.tree.map(lambda *leaves: jnp.concatenate(leaves, -1), *each)
        weight = data.weight * jnp.isfinite(data.x.values).all(axis=0)
        terms = jnp.where(weight > 0, data.x.values, 0)
        return data._replace(x=data.x._replace(values=terms, ranks=terms), weight=weight)

    def conditional(self, draw: tuple[Any, TermDesign], x: Predictors) -> Conditional:
        """The response's distribution given the history."""
        inner, design = draw
        standard = self.inner.conditional(inner, self.terms(design, x))
        return standard.rescaled(design.shift, design.stretch)

    @property
    def runs_users_code(self) -> bool:
        """Whether the model of the terms does."""
        return self.inner.runs_users_code

    def site_draw(self, draw: tuple[Any, TermDesign]) -> SiteDraw | None:
        """The draw's sites, if NUTS samples the model of the terms."""
        return self.inner.site_draw(draw[0])


def read_formula(layout: Layout, text: str, node: Node) -> Formula:
    """Parse the formula of a node's variable."""
    variables, formula = layout.cohort.variables, Formula.parse(text)
    names = [layout.cohort.waves.name, *(variable.name for variable in variables)]
    for reference in formula.references():
        if reference.name not in names:
            raise ValueError(
                f"The formula {text!r} uses {reference.name!r}, which is not in {names}."
            )
    last = max(k for k, n in enumerate(layout.nodes) if (n.name, n.role) == (node.name, node.role))
    for (label, _), exists in zip(
        formula.terms, available_terms(layout, formula, last), strict=True
    ):
        if not exists:
            raise ValueError(f"The term {label!r} has no value at any wave of {node.name!r}.")
    for variable in (variable for variable in variables if variable.offset):
        for term, (label, parts) in enumerate(formula.terms):
            plain = len(parts) == 1 and isinstance(parts[0], Reference)
            if not plain and any(r.name == variable.name for r in formula.references(term)):
                raise offset_error(variable, f"The term {label!r}")
    return formula.expand(*formula_levels(variables))


def _locate(layout: Layout, index: int, reference: Reference) -> tuple[np.ndarray, float] | None:
    """A reference as a linear function of the history before a node, if it exists yet."""
    node, select = layout.nodes[index], np.zeros(len(layout.owner))
    # Survival and attendance come first in a wave, so their present is the wave before.
    present = node.wave - (node.variable is None and node.presence != "outcome_seen")
    if reference.name == layout.cohort.waves.name:
        wave = present - reference.lag
        return (select, layout.cohort.waves[wave]) if wave >= 0 else None
    wave = min(present, layout.cohort.visit_waves - 1) - reference.lag
    past = [n for n in layout.past(reference.name, index) if n.wave <= wave or n.role == "baseline"]
    too_soon = any(n.name == reference.name and n.wave == wave for n in layout.nodes[index:])
    if too_soon and not reference.running:
        raise ValueError(
            f"The formula for {node.name!r} uses {reference.name!r}, which does not precede it within "
            f"a wave. For the wave before, write lag({reference.name})."
        )
    if not past:
        return None
    used = past if reference.running else past[-1:]
    first_of_two = reference.level == 0 and len(used[0].columns) == 1
    for source in used:
        offset = (reference.level or 0) if len(source.columns) > 1 else 0
        select[source.columns[offset]] = (-1 if first_of_two else 1) / len(used)
    return select, float(first_of_two)


def available_terms(layout: Layout, formula: Formula, index: int) -> tuple[bool, ...]:
    """Whether each term has a value before the numbered node."""
    return tuple(
        all(_locate(layout, index, reference) for reference in formula.references(term))
        for term in range(len(formula.terms))
    )


def _orthogonalise(terms: Float[np.ndarray, "term row"]) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and a matrix that leaves each term standardised and free of the earlier ones.

    Otherwise x and x² are nearly collinear, and independent priors on their slopes forbid a curve.
    """
    centre, mix = terms.sum(axis=1) / max(terms.shape[1], 1), orthogonalise(terms, ROUNDING)
    for k in np.flatnonzero(mix.any(axis=1)):
        mix[k] *= terms[k].std() / Encoding.of(terms[k, None]).scale[0]
    return centre, mix


def _plain_design(layout: Layout, formula: Formula, equation: Equation) -> TermDesign:
    found = {r: _locate(layout, equation.node, r) for r in formula.references()}
    count, width = len(formula.terms), len(layout.owner)
    parts = [place or (np.zeros(width), 0.0) for place in found.values()]
    return TermDesign(
        np.array([select for select, _ in parts], np.float32).reshape(-1, width),
        np.array([constant for _, constant in parts], np.float32),
        np.array(available_terms(layout, formula, equation.node), bool),
        np.zeros(count, np.float32),
        np.eye(count, dtype=np.float32),
        np.zeros(0, np.float32),
    )


def used_terms(
    layout: Layout, model: OnFormula, design: TermDesign, equation: Equation
) -> np.ndarray:
    """The unstandardised terms in the rows that are used."""
    terms = np.asarray(model.raw_terms(design, equation.data.x), float)
    used, ids = equation.data.weight > 0, layout.cohort.ids[layout.people]
    for (label, _), values in zip(model.formula.terms, terms, strict=True):
        refuse(
            used & ~np.isfinite(values),
            label,
            lambda row: f"person {show(ids[row])} in the model of {layout.label(equation)}",
            lambda _: "this term of the formula is not a finite number.",
        )
    return terms[:, used]


def _place_splines(
    layout: Layout, model: OnFormula, equations: Sequence[Equation]
) -> tuple[Basis, ...]:
    """The splines' bases, with knots at quantiles of all the rows that the equations use."""
    if not model.formula.splines:
        return ()
    arguments, values = OnFormula(model.inner, model.formula.spline_arguments), []
    for equation in equations:
        design = _plain_design(layout, arguments.formula, equation)
        found = np.asarray(arguments.raw_terms(design, equation.data.x), float)
        values.append(
            np.where(design.available[:, None], found, np.nan)[:, equation.data.weight > 0]
        )
    return single_precision(model.formula.place(np.hstack(values)))


def pool(
    layout: Layout, model: OnFormula, equations: Sequence[Equation], *, timed: bool
) -> tuple[Regression, Columns, list[TermDesign]]:
    """One regression for one or more equations' rows, end to end, and each equation's design."""
    bases = _place_splines(layout, model, equations)
    designs = [_plain_design(layout, model.formula, own)._replace(bases=bases) for own in equations]
    pairs = list(zip(designs, equations, strict=True))
    terms = np.hstack([used_terms(layout, model, *pair) for pair in pairs])
    centre, mix = _orthogonalise(terms)

    # Every wave's response goes on the scale of the first.
    ends = layout.unstandardise(np.outer([0, 1], np.ones(len(layout.equations))))
    low, high = ends[:, [layout.position(equation) for equation in equations]]
    shift, stretch = (low[0] - low) / (high - low), (high - low)[0] / (high - low)
    most = 1 + sum(layout.interval_parts)
    width = most + -(len(terms) + most) % _PADDING
    extra = 2 * np.eye(len(equations), width) * (np.arange(width) > 0)
    for k, design in enumerate(designs):
        standardised = design._replace(
            centre=centre, mix=mix, extra=extra[k], shift=shift[k], stretch=stretch[k]
        )
        designs[k] = single_precision(standardised)
        if timed:
            # The hazard's own shape takes the place of an intercept for each wave.
            span = np.subtract(layout.span(layout.nodes[equations[k].node]), layout.cohort.waves[0])
            interval = span[:, None].astype(np.float32)
            designs[k] = designs[k]._replace(extra=0 * designs[k].extra, interval=interval)

    data = jax.device_get(model.regression(designs, [equation.data for equation in equations]))
    x = data.x.values[:, data.weight > 0]
    present = (x != x[:, :1]).any(axis=1)
    none = np.zeros(len(x), int)
    first = equations[0].columns
    columns = Columns(
        present, np.arange(len(x)), none, none > 0, 1, None, first.response, first.shape
    )
    return data, columns, designs
