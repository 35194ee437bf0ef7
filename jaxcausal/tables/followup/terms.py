"""A formula bound to the columns of a follow-up."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcausal.runtime.arrays import padded_size
from jaxcausal.tables.errors import DataError, Locate, refuse
from jaxcausal.tables.expressions import Factor, Reference
from jaxcausal.tables.followup.followup import FollowUp
from jaxcausal.tables.formula import Formula, formula_levels
from jaxcausal.tables.splines import Basis
from jaxcausal.tables.values.columns import require_columns
from jaxcausal.tables.values.plausibility import Accepted
from jaxcausal.tables.values.variables import Kind, Variable, read_variable

_COLLINEAR = 1e-11
_CHUNK = 2**17


def read_covariates(
    followup: FollowUp, formulas: Sequence[Formula]
) -> tuple[tuple[Variable, ...], Float[np.ndarray, "variable row"]]:
    """The columns that the formulas use: numbers, or positions among levels; NaN where empty."""
    names = list(dict.fromkeys(r.name for formula in formulas for r in formula.references()))
    require_columns(followup.table, names)
    for name in {followup.stop_name, followup.event_name}.intersection(names):
        raise DataError(f"Column {name!r} is the outcome, so it cannot be in a formula.")
    # The start has been checked as a time, among which a 9 is no code.
    clock = Accepted({followup.start_name: None})
    read = [
        read_variable(followup.table[name], "covariate", "continuous", followup.locate, clock)
        if name == followup.start_name
        else read_variable(
            followup.table[name],
            "covariate",
            _kind(followup, name, formulas),
            followup.locate,
            Accepted(followup.accept),
        )
        for name in names
    ]
    values = np.reshape([values for _, values in read], (len(names), len(followup.person)))
    return tuple(variable for variable, _ in read), values


def _kind(followup: FollowUp, name: Hashable, formulas: Sequence[Formula]) -> Kind | None:
    """Numbers are the labels of levels if they stand inside `C()` or `strata()`."""
    uses = Counter(
        type(own)
        for formula in formulas
        for own in formula.expressions()
        if isinstance(column := own.column if isinstance(own, Factor) else own, Reference)
        and column.name == name
    )
    series = followup.table[name]
    if not uses[Factor] or series.dtype.kind not in "iuf" or series.nunique() <= 2:
        return None
    if uses[Reference] > uses[Factor]:
        raise ValueError(
            f"Column {name!r} is used both as levels and as a number. Write C({name}) everywhere, or "
            "copy the column under another name for one of the uses."
        )
    return "categorical"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Terms:
    """A formula's terms as a function of some variables' values.

    It is a pytree whose only arrays are the `bases` of its splines, so their knots are data. Until
    those are placed, it is hashable.
    """

    formula: Formula = field(metadata={"static": True})
    variables: tuple[Variable, ...] = field(metadata={"static": True})
    bases: tuple[Basis, ...] = ()

    @classmethod
    def of(cls, formula: Formula, variables: tuple[Variable, ...], *, lags: int = 0) -> Self:
        """Code the factors, and refuse what looks further back than `lags` rows."""
        for term, (label, _) in enumerate(formula.terms):
            if any(r.running or r.lag > lags for r in formula.references(term)):
                allowed = "this row and lag(x), the row before" if lags else "its own row"
                raise ValueError(f"The term {label!r} is not allowed here: it may use {allowed}.")
        return cls(formula.with_contrasts(*formula_levels(variables)), variables)

    def placed(
        self,
        values: Float[np.ndarray, "variable row"],
        used: Bool[np.ndarray, " row"] | bool = True,
    ) -> Self:
        """The terms with their splines' knots placed on the rows that are `used`, where not missing."""
        if not self.formula.splines:
            return self
        arguments = Terms(self.formula.spline_arguments, self.variables).of_rows(values)
        return replace(self, bases=self.formula.place(np.where(used, arguments, np.nan)))

    @property
    def labels(self) -> list[str]:
        """Each term's name, in the user's spelling."""
        return [label for label, _ in self.formula.terms]

    def __call__(
        self,
        values: Float[Array | np.ndarray, "variable row"],
        previous: Float[Array | np.ndarray, "variable row"] | None = None,
    ) -> Float[Array, "term row"]:
        """The terms, from the values on each row and on the row before it."""
        names = [variable.name for variable in self.variables]

        def column(reference: Reference) -> Array:
            index = names.index(reference.name)
            own = (values if previous is None or not reference.lag else previous)[index]
            if reference.level is not None and len(self.variables[index].levels) == 2:
                return own if reference.level else 1 - own  # A share may stand for a level.
            if reference.level is not None:
                return 1.0 * (own == reference.level)
            return self.variables[index].shown(own)

        terms = self.formula({r: column(r) for r in self.formula.references()}, self.bases)
        rows = values.shape[1]
        return jnp.array([jnp.broadcast_to(term, rows) for term in terms], values.dtype).reshape(
            -1, rows
        )

    def of_rows(self, values: Float[np.ndarray, "variable row"]) -> Float[np.ndarray, "term row"]:
        """The terms of consecutive rows, in double precision."""
        terms = np.empty((len(self.labels), values.shape[1]))
        with jax.enable_x64(True):
            for rows in _chunks(values.shape[1]):
                # JAX compiles and keeps each operation for each size, so the sizes are few.
                padded = np.resize(rows, padded_size(len(rows)))
                found = self(values[:, padded], values[:, padded - 1])
                terms[:, rows] = np.asarray(found)[:, : len(rows)]
        return terms

    def checked(
        self,
        values: Float[np.ndarray, "variable row"],
        locate: Locate,
        used: Bool[np.ndarray, " row"] | bool = True,
    ) -> Float[np.ndarray, "term row"]:
        """The terms of consecutive rows, which must be finite where `used`, and are 0 elsewhere."""
        terms = self.of_rows(values)
        for label, term in zip(self.labels, terms, strict=True):
            refuse(
                used & ~np.isfinite(term),
                label,
                locate,
                lambda _: "this term of the formula is not a finite number.",
            )
        np.copyto(terms, 0, where=np.logical_not(used))
        return terms


def _chunks(rows: int) -> list[np.ndarray]:
    """Rows in parts, so that a long table's temporary arrays stay small."""
    return np.split(np.arange(rows), range(_CHUNK, rows, _CHUNK))


def require_identified(terms: Float[np.ndarray, "term row"], labels: list[str]) -> None:
    """Refuse a term that is constant, or a linear function of those before it."""
    upper = np.zeros((len(terms) + 1,) * 2)
    for rows in _chunks(terms.shape[1]):
        upper = np.linalg.qr(np.vstack([upper, np.c_[np.ones(len(rows)), terms[:, rows].T]]), "r")
    size = np.linalg.norm(upper[:, 1:], axis=0)
    for k, label in enumerate(labels, start=1):
        spread = np.linalg.norm(upper[1:, k])
        if spread <= _COLLINEAR * size[k - 1]:
            raise DataError(
                f"The term {label!r} is constant, so it has no effect to estimate. Leave it out."
            )
        if abs(upper[k, k]) <= max(_COLLINEAR * size[k - 1], 1e-6 * spread):
            slopes = np.linalg.solve(upper[1:k, 1:k], upper[1:k, k])
            share = np.abs(slopes) * np.linalg.norm(upper[1:, 1:k], axis=0) / spread
            others = [other for other, part in zip(labels, share, strict=False) if part > 1e-4]
            raise DataError(
                f"The term {label!r} is collinear with {others}. Leave one of them out."
            )
