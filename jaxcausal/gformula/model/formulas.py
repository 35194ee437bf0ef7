"""Models whose predictors are a formula's terms, computed from the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.gformula.model.clock import CLOCK, ELAPSED, INTERVAL
from jaxcausal.gformula.model.equations import Equation
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.gformula.model.nodes import Node
from jaxcausal.learners.conditional import Conditional
from jaxcausal.learners.encoding import Encoding
from jaxcausal.learners.protocol import Columns, Model, Predictors, Regression, SiteDraw
from jaxcausal.learners.rows import padded
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import product
from jaxcausal.sampling.coefficients import orthogonalise
from jaxcausal.tables.cohort.histories import offset_error
from jaxcausal.tables.errors import refuse, show
from jaxcausal.tables.expressions import Reference
from jaxcausal.tables.formula import Formula, formula_levels
from jaxcausal.tables.splines import Basis

_PADDING, _STACKED_PADDING = 16, 4
ROUNDING = 1e-6


class TermDesign(NamedTuple):
    """How one equation gets its terms.

    Attributes:
        select, constant: The formula's inputs are `select` · (the history) + `constant`.
        available: Whether each term's inputs exist yet. If not, it is left out at this wave.
        centre, mix: What standardises the terms, and takes from each what the earlier ones explain.
        extra: Constant terms that follow: the waves' indicators, and padding.
        shift, stretch: From the model's standardised response to the equation's.
        interval: For a timed model, the times of the wave before and of this one, from time zero. With a
            clock, they are shares of the interval instead.
        bases: Those of the formula's splines.
        clock: In a summary of the history, whether each function of time is one of the last terms.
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
    clock: Bool[Array | np.ndarray, " clock"] | None = None

    @property
    def width(self) -> int:
        """The number of all its terms."""
        return len(self.centre) + len(self.extra) + (0 if self.clock is None else len(self.clock))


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
        """The standardised terms, the constant ones, and then any functions of time."""
        terms = product(design.mix, self.raw_terms(design, x) - design.centre[:, None])
        extra = jnp.broadcast_to(design.extra[:, None], (len(design.extra), terms.shape[1]))
        terms = jnp.concatenate([terms, extra])
        interval = jax.tree.map(lambda ends: jnp.tile(ends, terms.shape[1]), design.interval)
        if design.clock is not None:
            assert x.raw is not None
            terms = jnp.concatenate([terms, design.clock[:, None] * x.values[:CLOCK]])
            if interval is not None:
                interval = x.raw[ELAPSED] + interval * x.raw[INTERVAL]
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
    if (source := layout.history.find(index, reference)) is None:
        return None
    select, first_of_two = np.zeros(layout.history.width), False
    for columns in source.values:
        first_of_two = reference.level == 0 and len(columns) == 1
        column = columns[(reference.level or 0) if len(columns) > 1 else 0]
        select[column] = (-1 if first_of_two else 1) / len(source.values)
    return select, source.constant + first_of_two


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
    found = {r: _locate(layout, equation.nodes[-1], r) for r in formula.references()}
    count, width = len(formula.terms), layout.history.width
    parts = [place or (np.zeros(width), 0.0) for place in found.values()]
    return TermDesign(
        np.array([select for select, _ in parts], np.float32).reshape(-1, width),
        np.array([constant for _, constant in parts], np.float32),
        np.array(available_terms(layout, formula, equation.nodes[-1]), bool),
        np.zeros(count, np.float32),
        np.eye(count, dtype=np.float32),
        np.zeros(0, np.float32),
    )


def used_terms(
    layout: Layout, model: OnFormula, design: TermDesign, equation: Equation, data: Regression
) -> np.ndarray:
    """The unstandardised terms in the rows that are used."""
    terms = np.asarray(model.raw_terms(design, data.x), float)
    used = data.weight > 0

    def locate(row: int) -> str:
        index, person = divmod(int(layout.history.rows(equation).cell[row]), len(layout.people))
        label = layout.label(equation._replace(nodes=(index,)))
        return f"person {show(layout.cohort.ids[layout.people[person]])} in the model of {label}"

    for (label, _), values in zip(model.formula.terms, terms, strict=True):
        refuse(
            used & ~np.isfinite(values),
            label,
            locate,
            lambda _: "this term of the formula is not a finite number.",
        )
    return terms[:, used]


def _place_splines(
    layout: Layout, model: OnFormula, parts: Mapping[Equation, Regression]
) -> tuple[Basis, ...]:
    """The splines' bases, with knots at quantiles of all the rows that the equations use."""
    if not model.formula.splines:
        return ()
    arguments, values = OnFormula(model.inner, model.formula.spline_arguments), []
    for equation, data in parts.items():
        design = _plain_design(layout, arguments.formula, equation)
        found = np.asarray(arguments.raw_terms(design, data.x), float)
        values.append(np.where(design.available[:, None], found, np.nan)[:, data.weight > 0])
    return single_precision(model.formula.place(np.hstack(values)))


def pool(
    layout: Layout, model: OnFormula, equations: Sequence[Equation], *, timed: bool
) -> tuple[Regression, Columns, list[TermDesign]]:
    """One regression for one or more equations' rows, end to end, and each equation's design."""
    parts = {equation: padded(layout.regression(equation)) for equation in equations}
    bases = _place_splines(layout, model, parts)
    plain = [_plain_design(layout, model.formula, own)._replace(bases=bases) for own in equations]
    pairs = zip(plain, parts.items(), strict=True)
    centre, mix = _orthogonalise(np.hstack([used_terms(layout, model, d, *p) for d, p in pairs]))

    # Every wave's response goes on the scale of the first.
    (origin, unit), designs = layout.units(equations[0]), []
    for place, (design, equation) in enumerate(zip(plain, equations, strict=True)):
        own_origin, own_unit = layout.units(equation)
        shift, stretch = (origin - own_origin) / own_unit, unit / own_unit
        design = design._replace(centre=centre, mix=mix, shift=shift, stretch=stretch)
        designs.append(_with_time(layout, model.formula, design, equation, place, timed=timed))
    designs = single_precision(designs)

    data = jax.device_get(model.regression(designs, list(parts.values())))
    x = data.x.values[:, data.weight > 0]
    none = np.zeros(len(x), int)
    columns = Columns(
        present=(x != x[:, :1]).any(axis=1),
        variable=np.arange(len(x)),
        lag=none,
        treatment=none > 0,
        waves=1,
        response=(origin, unit),
        shape=layout.nodes[equations[0].node].shape if equations[0].form == "shaped" else None,
    )
    return data, columns, designs


def _with_time(
    layout: Layout,
    formula: Formula,
    design: TermDesign,
    equation: Equation,
    place: int,
    *,
    timed: bool,
) -> TermDesign:
    """The design, with what lets the waves differ: an intercept for each, or a curve in time.

    A hazard's own shape takes the place of either, and a formula's own terms in time that of the curve.
    """
    node, count = layout.nodes[equation.node], len(design.centre)
    if layout.summarised:
        own = timed or any(r.name == layout.cohort.waves.name for r in formula.references())
        clock = np.full(CLOCK, len(equation.nodes) > 1 and not own)
        design = design._replace(extra=np.zeros(-(count + CLOCK) % _STACKED_PADDING), clock=clock)
        ends = np.array(node.shares, float)
    else:
        most = 1 + sum(layout.interval_parts)
        indicator = np.arange(most + -(count + most) % _PADDING) == place
        design = design._replace(extra=2.0 * indicator * (place > 0 and not timed))
        ends = np.subtract(layout.span(node), float(layout.cohort.times[0]))
    return design._replace(interval=ends[:, None]) if timed else design
