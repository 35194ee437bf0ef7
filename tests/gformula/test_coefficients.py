"""Splines in a g-computation's formulas, and its coefficients beside least squares."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxcausal as jc
from tests.gformula.helpers import assert_near, compare, fit_glm, stack
from tests.recovery import assert_recovered

PEOPLE = 1500
FORMULA = 'poly(dose, 2) + C(town, ref="b") + age + lag(dose):age'


def simulate():
    rng = np.random.default_rng(0)
    age, town = rng.normal(60, 8, PEOPLE), rng.choice(list("abc"), PEOPLE)
    waves = []
    for wave in range(3):
        dose = 100 + 0.5 * age + 4 * (town == "c") + rng.normal(0, 10, PEOPLE)
        y = (
            5 * wave
            + 0.002 * (dose - 130) ** 2
            + 0.1 * age
            + (town == "a")
            + rng.normal(0, 2, PEOPLE)
        )
        ill = rng.random(PEOPLE) < expit(0.05 * (age - 60))
        waves.append({"age": age, "town": town, "ill": ill, "dose": dose, "y": y})
    return stack(waves)


TABLE = simulate()
ROLES = {"id": "id", "time": "wave", "treatment": "dose", "outcome": "y"}


@pytest.fixture(scope="module")
def fit():
    kinds = dict.fromkeys(["dose", "y", "age"], "normal")
    cohort = jc.Cohort(TABLE, baseline=["age", "town"], covariates="ill", kinds=kinds, **ROLES)
    return fit_glm(cohort, {"y": jc.GLM(FORMULA, pooled=True), "ill": jc.GLM("age", link="logit")})


def assert_least_squares(rows, columns, y):
    """With so many rows, the posterior is that of least squares, up to its Monte Carlo error."""
    x = np.array(columns, float).T
    slopes, (squares,), *_ = np.linalg.lstsq(x, y)
    noise = np.sqrt(squares / (len(y) - len(slopes)))
    errors = noise * np.sqrt(np.diag(np.linalg.inv(x.T @ x)))
    assert (np.abs(rows["mean"] - [*slopes, noise]) < 4.5 * rows["mcse"]).all()
    np.testing.assert_allclose(rows["sd"][:-1], errors, rtol=4.5 / np.sqrt(800))


def test_a_pooled_formulas_coefficients_are_those_of_least_squares(fit):
    rows, table = TABLE.query("wave > 0"), fit.coefficients("y").summary()
    assert set(table["scale"]) == {"units"}
    first, second = (table[table["model"] == f"y[{wave}]"] for wave in (1, 2))
    assert first["term"].tolist() == [
        "Intercept",
        *(f"poly(dose, 2)[{k}]" for k in (1, 2)),
        *(f'C(town, ref="b")[T.{town}]' for town in "ac"),
        *["age", "lag(dose):age", "noise"],
    ]
    q, r = np.linalg.qr(np.vander(rows["dose"], 3, increasing=True))
    columns = [rows["wave"] == 2, rows["wave"] == 1, *(q * np.sign(np.diag(r))).T[1:]]
    before = TABLE.query("wave < 2")["dose"].to_numpy()
    columns += [rows["town"] == "a", rows["town"] == "c", rows["age"], before * rows["age"]]
    assert_least_squares(pd.concat([second[:1], first]), columns, rows["y"])
    assert "lag(dose):age" not in table.query("model == 'y[0]'")["term"].tolist()


def test_so_are_those_of_the_whole_history(fit):
    table, now, before = (
        fit.coefficients("dose[1]").summary(),
        *(TABLE.query(f"wave == {k}") for k in (1, 0)),
    )
    terms = [
        "Intercept",
        "age",
        "town[T.b]",
        "town[T.c]",
        "ill[0]",
        "dose[0]",
        "y[0]",
        "ill[1]",
        "noise",
    ]
    assert table["term"].tolist() == terms
    columns = [np.ones(PEOPLE), now["age"], now["town"] == "b", now["town"] == "c"]
    assert_least_squares(
        table, [*columns, *before[["ill", "dose", "y"]].to_numpy().T, now["ill"]], now["dose"]
    )


def test_a_logistic_models_are_log_odds_and_all_are_in_idata(fit):
    result = fit.coefficients("ill[2]")
    table = result.summary()
    assert set(table["scale"]) == {"log-odds"}
    assert_recovered(table["mean"], table["sd"], [-3, 0.05], np.array([60, 1]) / 4 / PEOPLE**0.5)
    found = fit.idata.posterior["coefficient"].sel(model_term="ill[2], age")
    np.testing.assert_array_equal(found, result.draws[..., 1])
    assert result.plot().axes
    with pytest.raises(ValueError, match=r"'dose\[0\]'.* and not 'z'"):
        fit.coefficients("z")


@pytest.mark.slow
def test_a_spline_holds_for_imputed_and_simulated_values_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    dose, x, noise = rng.normal(size=(3, PEOPLE))
    table = stack([{"x": x, "dose": dose, "y": np.abs(dose) + 0.5 * x + 0.5 * noise}])
    table.loc[table["id"] % 10 == 0, "x"] = np.nan
    cohort = jc.Cohort(table, covariates="x", kinds={"y": "normal"}, **ROLES)
    fit = fit_glm(cohort, {"y": jc.GLM("bs(dose, knots=[0], degree=1) + ns(x, 3)")})
    regimes = {"none": jc.Set(0), "high": jc.Set(1.5)}
    effects = compare(fit, regimes)
    assert_near(
        effects, {("mean", "none", 0): 0, ("mean", "high", 0): 1.5}, people=PEOPLE, mean=1.2
    )
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        compare(jc.load(tmp_path / "fit.nc"), regimes).summary(), effects.summary()
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_skewed_variable_has_its_average_slope_beside_a_normal_one():
    rng = np.random.default_rng(0)
    x, e, noise = rng.normal(size=(3, PEOPLE))
    dose = 50 + 2 * x + 3 * e
    y = np.exp(1 + 0.1 * (dose - 50) + 0.5 * noise)
    cohort = jc.Cohort(stack([{"x": x, "dose": dose, "y": y}]), covariates="x", **ROLES)
    table = fit_glm(cohort, {"y": jc.GLM("dose")}, warmup=150).coefficients().summary()
    assert_least_squares(table.query("model == 'dose[0]'"), [np.ones(PEOPLE), x], dose)
    intercept, slope = (row for _, row in table.query("model == 'y[0]'").iterrows())
    assert slope["scale"] == "average slope"
    # The mean's derivative is 0.1 times the mean.
    assert_recovered(slope["mean"], slope["sd"], 0.1 * y.mean(), y.std() / dose.std() / PEOPLE**0.5)
    assert intercept["mean"] + slope["mean"] * dose.mean() == pytest.approx(y.mean(), rel=0.01)
