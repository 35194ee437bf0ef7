import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.tables.formula import Formula, Reference


def test_terms_are_computed_as_written():
    formula = Formula.parse("a * `b c` + I(-a**2 / 2) + log(lag(`b c`, 2)) + {maximum(a, 2) > 2}")
    a, b, old = np.array([[1.0, 3], [5, 7], [2, 4]])
    inputs = {Reference("a"): a, Reference("b c"): b, Reference("b c", lag=2): old}
    assert set(formula.references()) == set(inputs)
    np.testing.assert_allclose(
        formula(inputs), [a, b, -(a**2) / 2, np.log(old), [0, 1], a * b], rtol=1e-6
    )


def test_a_factor_becomes_its_indicators():
    formula = Formula.parse("x:diet + I(diet != 'meat')").expand({"diet": ("fish", "meat")})
    fish = np.array([1.0, 0])
    inputs = {
        Reference("x"): np.array([2.0, 3]),
        Reference("diet", level=0): fish,
        Reference("diet", level=1): 1 - fish,
    }
    np.testing.assert_array_equal(formula(inputs), [[1, 0], [2, 0], [0, 3]])


@pytest.mark.parametrize(
    "text",
    [
        "print(a)",
        "np.log(a)",
        "I(a.real)",
        "I([a][0])",
        "lag(a, -1)",
        "y ~ a",
        "a +* (",
        "a - 1",
        "a | b",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="formula"):
        Formula.parse(text)


def test_an_error_offers_only_the_functions_that_the_model_allows():
    with pytest.raises(ValueError, match="not allowed") as error:
        jc.WeibullPH("pspline(age, 2)")
    assert "sqrt" in str(error.value)
    assert "lag" not in str(error.value)
    assert "running_mean" not in str(error.value)
    with pytest.raises(ValueError, match=r"lag\(x\)"):
        jc.WeibullPH("age", process={"age": "pspline(age, 2)"})
