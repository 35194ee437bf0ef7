"""`ns`, `bs`, `poly` and `C` in a formula."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.tables.followup.terms import Terms, read_covariates
from jaxcausal.tables.formula import Formula

X, NEW = [1, 2, 2.5, 4, 7, 8, 9.5, 13, 20], [-1.0, 3, 11, 25]
ROWS = pd.DataFrame(
    {"id": range(9), "stop": 1, "event": 0, "x": X, "arm": list("uvw") * 3, "stage": [1, 2, 4] * 3}
)
# predict(basis(X), NEW) in R 4.2, whose boundary is Boundary.knots.
IN_R = {
    "ns(x, 3)": [
        [0.1941713, -0.4727649, 0.2785936],
        [-0.1531390, 0.4275360, -0.2519408],
        [0.4622920, 0.3958419, -0.0603391],
        [-0.7212873, 0.4518300, 1.2694573],
    ],
    "ns(x, knots=[9, 4], boundary=[2, 15])": [
        [0.2773428, -0.7858045, 0.5084618],
        [-0.0836716, 0.2526373, -0.1634712],
        [0.4552446, 0.3371800, 0.1329833],
        [-2.0313901, 0.7556054, 2.2757848],
    ],
    "ns(x, df=1)": [[-0.0843983], [0.0843983], [0.4219914], [1.0127794]],
    "bs(x, 5)": [
        [-5.6995556, 0.8900117, -0.0224561, 0, 0],
        [0.5795556, 0.3899883, 0.0224561, 0, 0],
        [0, 0.2022051, 0.5115070, 0.2760142, 0.0102737],
        [0, -0.0346717, 0.5271371, -2.4461106, 2.9536451],
    ],
    "bs(x, knots=6, degree=1)": [
        [-0.4, 0],
        [0.4, 0],
        [0.6428571, 0.3571429],
        [-0.3571429, 1.3571429],
    ],
    "poly(x, 3)": [
        [-0.4869544, 0.7837628, -1.6433414],
        [-0.2562918, 0.0910945, 0.2184766],
        [0.2050334, -0.3760653, -0.3446537],
        [1.0123526, 1.7522228, 4.9131386],
    ],
}


def placed(text, rows=ROWS):
    formula = Formula.parse(text)
    followup = jc.FollowUp(rows, id="id", stop="stop", event="event")
    variables, values = read_covariates(followup, [formula])
    return Terms.of(formula, variables).placed(values), values


@pytest.mark.parametrize("text", IN_R)
def test_a_basis_is_that_of_r_within_the_data_and_beyond(text):
    terms, _ = placed(text)
    assert terms.labels[0] == f"{text}[1]"
    np.testing.assert_allclose(terms.of_rows(np.array([NEW])).T, IN_R[text], atol=1e-7)


def test_missing_values_and_units_do_not_move_the_knots():
    rows = pd.concat([ROWS, ROWS.assign(id=ROWS["id"] + 9, x=np.nan)])
    terms, _ = placed("ns(x, 3)", rows.assign(x=1e6 + 1e3 * rows["x"]))
    found = terms.of_rows(1e6 + 1e3 * np.array([NEW]))
    np.testing.assert_allclose(found.T, IN_R["ns(x, 3)"], atol=1e-7)


def test_new_knots_compile_nothing(compilations):
    evaluate = jax.jit(lambda terms, values: terms(values))
    first = evaluate(*placed("ns(x, 3)"))
    other = placed("ns(x, 3)", ROWS.assign(x=np.sqrt(X)))
    compilations.clear()
    assert np.abs(np.asarray(evaluate(*other)) - np.asarray(first)).max() > 0.05
    assert not compilations


def test_ties_leave_the_knots_apart():
    terms, values = placed("ns(x, 3)", ROWS.assign(x=[0, 0, 0, 0, 0, 0, 1, 2, 5]))
    assert np.linalg.matrix_rank(np.vstack([terms.of_rows(values), np.ones(9)])) == 4


def test_levels_are_compared_with_the_reference():
    terms, values = placed(
        'C(arm, ref="v") + C(stage, 4) + poly(x, 2):C(arm, ref="v") + poly(x, 2)'
    )
    assert terms.labels[:4] == [
        'C(arm, ref="v")[T.u]',
        'C(arm, ref="v")[T.w]',
        "C(stage, 4)[T.1]",
        "C(stage, 4)[T.2]",
    ]
    assert len(terms.labels) == 4 + 2 + 4
    expected = [[1, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]]
    np.testing.assert_array_equal(terms.of_rows(values)[:4, :3], expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ns(x)", "either its degrees of freedom"),
        ("ns(x, 3, knots=[4])", "either its degrees of freedom"),
        ("bs(x, 2)", "from 3 to 30"),
        ("poly(x, 2.5)", "whole number"),
        ("ns(x, dof=3)", "takes a column and then df"),
        ("ns(x, knots=[4, 40])", "must lie inside its boundary"),
        ("ns(x, knots=[4, 4])", "different numbers"),
        ("ns(x, knots=[print(1)])", "must be written out"),
        ("ns(print(1), 3)", "not allowed"),
        ("log(ns(x, 3))", "not allowed"),
        ("strata(arm)", "not allowed"),
        ("ns(arm, 3)", "has the levels"),
        ("C(arm, 'z')", "'z' is not among those of 'arm'"),
        ("C(x > 3)", "must be of a column"),
        ("C(stage) + stage:x", "both as levels and as a number"),
    ],
)
def test_a_bad_term_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        placed(text)
