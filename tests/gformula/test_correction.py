"""The one-step correction, where one of the models is wrong."""

import numpy as np
import pytest
from scipy.stats import norm

import jaxcausal as jc
from tests.gformula.helpers import fit_glm, stack
from tests.recovery import assert_recovered

PEOPLE, WAVES, SHIFT = 12_000, 3, 0.3
LINEAR = "l + lag(l) + lag(l, 2) + a + lag(a) + lag(a, 2)"
CURVED = f"{LINEAR} + I(l**2) + I(lag(l)**2) + I(lag(l, 2)**2)"
CASES = {
    "static": (jc.Set(1), np.ones_like),
    "shift": (jc.Shift(SHIFT), lambda a: a + SHIFT),
}


def lives(case, people, seed, rule=np.positive):
    """Treatment and outcome both curve in a covariate that treatment moves. Only the last wave has y."""
    rng, level, a, y, waves = np.random.default_rng(seed), 0, 0, 0, []
    for _ in range(WAVES):
        level = 0.4 * level - 0.4 * a + 0.8 * rng.normal(size=people)
        latent = 0.2 * level + 0.3 * level**2 + rng.normal(size=people)
        a = rule(1.0 * (latent > 0) if case == "static" else latent)
        y = y + 0.3 * a + 0.3 * level + 0.5 * level**2
        waves.append({"l": level, "a": a, "y": np.inf})
    waves[-1]["y"] = y + 0.5 * rng.normal(size=people)
    return waves


def fitted(case, treatment, outcome):
    kinds = dict.fromkeys(["l", "y", *["a"] * (case == "shift")], "normal")
    roles = {"covariates": "l", "treatment": "a", "outcome": "y", "accept": ["a", "y"]}
    cohort = jc.Cohort(stack(lives(case, PEOPLE, 0)), id="id", time="wave", kinds=kinds, **roles)
    learners = {"l": jc.GLM("lag(l) + lag(a)"), "a": jc.GLM(treatment), "y": jc.GLM(outcome)}
    return fit_glm(cohort, learners, chains=1, draws=300)


def effects(fit, case):
    check = fit.cross_check({"regime": CASES[case][0]}, seed=1, progress=False)
    return check, check.summary().query("estimand == 'pcie'").set_index("estimator")


def truth(case):
    means = [
        lives(case, 2_000_000, 1, rule)[-1]["y"].mean() for rule in (CASES[case][1], np.positive)
    ]
    return means[0] - means[1]


def by_hand(fit, case):
    """Each draw's influence values under linear models of l and y, whose regressions Q are exact."""
    result, waves = fit.coefficients(), lives(case, PEOPLE, 0)
    rule, y = CASES[case][1], waves[-1]["y"]
    for draw in result.draws[0, ::3]:
        slopes = dict(
            zip(zip(*result.labels[["model", "term"]].T.to_numpy(), strict=True), draw, strict=True)
        )

        def predict(name, wave, level, a, slopes=slopes):
            terms = {"Intercept": 1, "I(l**2)": level[-1] ** 2}
            for column, values in ("l", level), ("a", a):
                lags = column, f"lag({column})", f"lag({column}, 2)"
                terms |= dict(
                    zip(
                        lags,
                        values[wave::-1] if len(values) > wave else [0, *values[::-1]],
                        strict=False,
                    )
                )
            return sum(
                slopes.get((f"{name}[{wave}]", term), 0) * own for term, own in terms.items()
            )

        def expected(level, a):
            """The outcome's mean under the regime, from a history that ends with a treatment."""
            for wave in range(len(a), WAVES):
                level = [*level, predict("l", wave, level, a)]
                a = (
                    [*a, np.ones(PEOPLE)]
                    if case == "static"
                    else [*a, rule(predict("a", wave, level, a))]
                )
            return predict("y", WAVES - 1, level, a)

        weight, influence = np.ones(PEOPLE), 0
        for wave in range(WAVES):
            level, a = ([own[name] for own in waves[: wave + 1]] for name in "la")
            mean = predict("a", wave, level, a[:-1])
            if case == "static":
                ratio = a[-1] / norm.cdf(mean)
            else:
                noise = slopes[f"a[{wave}]", "noise"]
                ratio = norm.pdf(a[-1] - SHIFT, mean, noise) / norm.pdf(a[-1], mean, noise)
            influence += weight / weight.mean() * expected(level, [*a[:-1], rule(a[-1])])
            weight = weight * ratio
            influence -= weight / weight.mean() * expected(level, a)
        yield influence + weight / weight.mean() * y - y


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_right_treatment_model_mends_a_wrong_outcome_model(case):
    fit = fitted(case, "l + I(l**2)", LINEAR)
    (check, found), true = effects(fit, case), truth(case)
    assert abs(found.loc["plug-in", "mean"] - true) > 5 * found.loc["corrected", "sd"]
    for estimator in "weighted", "corrected":
        assert_recovered(*found.loc[estimator, ["mean", "sd"]], true, 3 / np.sqrt(PEOPLE))
    default = fit.compare({"regime": CASES[case][0]}, seed=1, progress=False).summary()
    row = default.query("estimand == 'pcie'").iloc[0]
    assert (row["estimator"], row["mean"]) == ("corrected", found.loc["corrected", "mean"])
    assert check.weights["mean_weight"].between(0.9, 1.1).all()


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_a_right_outcome_model_mends_a_wrong_treatment_model(case):
    found, true = effects(fitted(case, "l", CURVED), case)[1], truth(case)
    assert abs(found.loc["weighted", "mean"] - true) > 5 * found.loc["corrected", "sd"]
    assert_recovered(*found.loc["corrected", ["mean", "sd"]], true, 2 / np.sqrt(PEOPLE))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_is_the_bootstrap_of_the_influence_function_by_hand(case):
    fit = fitted(case, "l + I(l**2)" if case == "static" else "l", LINEAR)
    found, influence = effects(fit, case)[1].loc["corrected"], np.array(list(by_hand(fit, case)))
    means = influence.mean(axis=1)
    error = np.hypot(found["mcse"], means.std() / np.sqrt(len(means)))
    assert abs(found["mean"] - means.mean()) < 4 * error
    spread = np.sqrt(influence.var(axis=1).mean() / PEOPLE + means.var())
    assert found["sd"] == pytest.approx(spread, rel=4 / np.sqrt(2 * 300))
