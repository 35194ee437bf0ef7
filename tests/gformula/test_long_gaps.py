"""The update of a long history's gaps, against their exact posterior under a linear model.

A marker leans heavily on its own running mean and slow average, so each value matters to the end of its
person's history. The values are jointly normal, and the gaps start from a draw of their posterior.
"""

import jax
import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.gformula.inference import gaps as gaps_module
from jaxcausal.gformula.inference.gaps import find_gaps, update_gaps
from jaxcausal.gformula.model.layout import Layout
from jaxcausal.learners.glm import LinearDraw, LinearKernel
from jaxcausal.runtime.arrays import single_precision
from jaxcausal.runtime.compilation import compiled
from jaxcausal.sampling.seeds import as_key
from tests.gformula.helpers import stack

pytestmark = pytest.mark.slow

WAVES, PEOPLE, SEEN, SWEEPS, LIMIT = 32, 1500, 40, 25, 4.2
SLOPES = {"lag(marker)": -0.3, "running_mean(marker)": 2.5, "decaying_mean(marker, 1/16)": -1.2}
MISSING = np.isin(np.arange(WAVES) % 8, [1, 2, 4, 6])


def residual_map():
    """The matrix that takes a person's values to their standard normal residuals."""
    matrix, slow = np.eye(WAVES), np.eye(WAVES)[0]
    for wave in range(1, WAVES):
        before = np.eye(WAVES)[wave - 1]
        slow = slow + (before - slow) / 16
        matrix[wave] -= np.dot(
            list(SLOPES.values()), [before, (np.arange(WAVES) < wave) / wave, slow]
        )
    return matrix


def swept():
    """The gaps before and after some sweeps, each standardised by the exact posterior."""
    rng, matrix = np.random.default_rng(0), residual_map()
    marker = np.linalg.solve(matrix, rng.normal(size=(WAVES, PEOPLE)))
    shown = np.where(MISSING[:, None] & (np.arange(PEOPLE) >= SEEN), np.nan, marker)
    table = stack([{"marker": own, "dose": rng.normal(size=PEOPLE)} for own in shown])
    roles = {
        "treatment": "dose",
        "outcome": "marker",
        "kinds": {"marker": "normal", "dose": "normal"},
    }
    cohort = jc.Cohort(table, id="id", time="wave", accept="marker", **roles)
    layout = Layout(cohort, absences=(), lags=2, depth=2)

    coefficient, noise = np.zeros((4, 1 + layout.history.width)), np.ones(4)
    equation = layout.equations[-1]
    centre, scale = layout.units(equation)
    for term in layout.history.terms(equation.node, []):
        coefficient[-1, 1 + term.columns[0]] = SLOPES.get(term.name, 0)
    coefficient[-1, 0], noise[-1] = centre * (sum(SLOPES.values()) - 1) / scale, 1 / scale
    gaps = find_gaps(layout, [(0, place) for place in range(4)])
    assert gaps.windows is not None
    own = [index for index, node in enumerate(layout.nodes) if node.name == "marker"]
    value = layout.history.filled(layout.guess)
    value[own] = marker

    @compiled
    def run(value, stored, draws, gaps):
        def sweep(value, key):
            return update_gaps(key, [(LinearKernel(), "gaussian")], [draws], gaps, value, stored)

        return jax.lax.scan(sweep, value, jax.random.split(as_key(0), SWEEPS))[0]

    after = np.asarray(
        run(value, layout.predictors, single_precision(LinearDraw(coefficient, noise)), gaps)
    )
    np.testing.assert_array_equal(after[own][~MISSING], value[own][~MISSING])
    precision = matrix.T @ matrix
    among = precision[np.ix_(MISSING, MISSING)]
    mean = -np.linalg.solve(among, precision[np.ix_(MISSING, ~MISSING)] @ marker[~MISSING])
    variances, directions = np.linalg.eigh(among)
    whiten = (directions * np.sqrt(variances)).T
    return [whiten @ (each[MISSING] - mean)[:, SEEN:] for each in (marker, after[own])]


def worst_score(standard):
    """The largest z-score of the mean, or the mean square, along any principal direction."""
    scores = [standard.mean(axis=1), (np.mean(standard**2, axis=1) - 1) / np.sqrt(2)]
    return np.abs(scores).max() * np.sqrt(standard.shape[1])


def test_the_gaps_keep_their_exact_posterior_and_forget_where_they_were():
    before, after = swept()
    assert worst_score(after) < LIMIT
    assert np.abs(np.mean(before * after, axis=1)).max() < 0.15


def test_windows_without_their_exact_test_are_caught(monkeypatch):
    right = gaps_module._test_windows

    def wrong(*arguments):
        before, fails = right(*arguments)
        return before, fails & False

    monkeypatch.setattr(gaps_module, "_test_windows", wrong)
    assert worst_score(swept()[1]) > LIMIT
