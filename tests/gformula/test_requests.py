"""Requests that must do what they say, or be refused: none may do nothing in silence."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxcausal as jc
from jaxcausal.gformula.simulation.population import Start
from jaxcausal.learners import Gaussian
from jaxcausal.learners.glm import LinearKernel
from jaxcausal.results.figures import intervals, panels
from tests.gformula.helpers import assert_near, compare, fit_glm, indexed, stack

PEOPLE = 1500


def two_waves(offset=0.0):
    """The dose adds 2 to the score, whose mean is 0 at the first wave and 5 at the second."""
    rng, waves = np.random.default_rng(0), []
    for level in (0, 5):
        bmi = rng.normal(size=PEOPLE)
        dose = 0.5 * bmi + rng.normal(size=PEOPLE)
        score = level + 2 * dose + bmi + rng.normal(size=PEOPLE)
        waves.append({"BMI": offset + bmi, "dose": offset + dose, "score": offset + score})
    return stack(waves)


def cohort_of(table, **roles):
    usual = {"covariates": "BMI", "treatment": "dose", "outcome": "score"}
    return jc.Cohort(table, id="id", time="wave", **usual | roles)


@pytest.fixture(scope="module")
def fit():
    return fit_glm(cohort_of(two_waves()))


@pytest.mark.parametrize(
    ("name", "waves", "words"),
    [("bmi", 1, "Did you mean 'BMI'"), ("height", 1, "no 'height'"), ("BMI", 2, "never has 'BMI'")],
)
def test_a_default_does_not_hide_a_history_that_never_exists(fit, name, waves, words):
    regime = jc.Custom(lambda dose, history: dose + history.lag(name, waves, default=0))
    with pytest.raises(KeyError, match=words):
        compare(fit, {"mine": regime})


def test_a_shift_needs_someone_whose_outcome_is_missing(fit):
    with pytest.raises(ValueError, match="dropout_shift would change nothing"):
        compare(fit, {}, dropout_shift=-5)


def test_a_regime_that_changes_nobody_says_so(fit):
    assert "'high' changed nobody" in repr(compare(fit, {"high": jc.Threshold(upper=99)}))
    assert "nobody" not in repr(compare(fit, {"low": jc.Threshold(upper=1)}))


def test_without_deaths_no_plot_speaks_of_survival(fit):
    axes = compare(fit, {"low": jc.Threshold(upper=1)}).plot().axes
    assert [panel.get_title() for panel in axes] == ["Mean", "Effect", "Intervened on dose"]
    assert not any("surviv" in panel.get_ylabel() for panel in axes)
    assert all(panel.get_xlim()[0] < -0.05 and panel.get_xlim()[1] > 1.05 for panel in axes)


def test_groups_from_a_series_take_the_order_of_levels(fit):
    start = Start.of(fit.posterior.layout)
    heavy = two_waves().query("wave == 0").set_index("id")["BMI"] > 0
    groups = start.groups(heavy.map({True: "exposed", False: "unexposed"}))
    assert groups.names == ["unexposed", "exposed"]
    assert (groups.group == heavy).all()


def test_only_the_natural_course_is_black():
    _, (panel,) = panels(1, 1)
    for series in range(30):
        intervals(panel, [0], pd.DataFrame({"mean": [0], "lower": 0, "upper": 0}), series)
    assert [line.get_color() for line in panel.lines].count("#000000") == 1
    assert len({(line.get_color(), line.get_marker()) for line in panel.lines}) == 30


def test_a_learner_with_nothing_to_model_is_pointed_out(fit):
    with pytest.warns(UserWarning, match=r"learners for \['BMI'\] are not used"):
        fit_glm(cohort_of(two_waves().query("wave == 0")), {"BMI": jc.GLM()})


@pytest.mark.slow
def test_a_column_named_regime_keeps_its_values(fit):
    renamed = fit_glm(cohort_of(two_waves().rename(columns={"BMI": "regime"}), covariates="regime"))
    ours, theirs = (own.histories({"low": jc.Set(0)}, seed=0, people=50) for own in (renamed, fit))
    pd.testing.assert_frame_equal(
        ours.rename(columns={"regime": "BMI", "regime_": "regime"}), theirs
    )


@pytest.mark.slow
def test_a_huge_offset_changes_nothing_else(fit):
    far = fit_glm(cohort_of(two_waves(1e9)))
    near_effects = compare(fit, {"cap": jc.Threshold(upper=1)})
    far_effects = compare(far, {"cap": jc.Threshold(upper=1e9 + 1)})
    for name, offset in (("mean", 1e9), ("pcie", 0), ("intervened", 0)):
        np.testing.assert_allclose(
            far_effects.draws[name] - offset, near_effects.draws[name], atol=1e-3
        )
    np.testing.assert_allclose(far.summary()["mean"] - 1e9, fit.summary()["mean"], atol=1e-3)
    lives = [own.histories(seed=0, people=50)["score"] for own in (far, fit)]
    np.testing.assert_allclose(lives[0] - 1e9, lives[1], atol=1e-3)
    with pytest.raises(jc.DataError, match=r"Custom regime needs 'dose'.*Subtract about 1e\+09"):
        compare(far, {"mine": jc.Custom(lambda dose, history: dose - 1)})
    with pytest.raises(jc.DataError, match=r"'log\(BMI\)' needs 'BMI'"):
        fit_glm(far.cohort, {"score": jc.GLM("dose + log(BMI)")})


@pytest.mark.slow
def test_the_shift_reaches_those_who_attend_without_an_outcome():
    table = two_waves()
    unseen = np.random.default_rng(1).random(len(table)) < expit(table["BMI"] - 1)
    table["score"] = (table["score"] + 1e9).where((table["wave"] == 1) & ~unseen)
    fit = fit_glm(cohort_of(table))
    difference = compare(fit, {}, dropout_shift=-5).draws["mean"] - compare(fit, {}).draws["mean"]
    shift = difference[:, :, 0, 1, 0]
    assert abs(shift.mean() + 5 * unseen[table["wave"] == 1].mean()) < shift.std() < 0.1
    truth = two_waves().query("wave == 1")["score"][unseen].to_numpy()
    error = fit.imputed().summary()["mean"] - 1e9 - truth
    assert error.std() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_pooled_learner_may_have_a_conditional_of_its_own():
    @dataclass(frozen=True)
    class Mine:
        mean: jnp.ndarray
        scale: jnp.ndarray

        def log_density(self, y):
            return Gaussian(self.mean, self.scale).log_density(y)

        def sample(self, uniform):
            return Gaussian(self.mean, self.scale).sample(uniform)

    @dataclass(frozen=True)
    class Pooled(LinearKernel):
        formula, pooled = "dose + BMI", True

        def model(self, family):
            return self

        def conditional(self, draw, x):
            return Mine(*super().conditional(draw, x))

    effects = compare(fit_glm(cohort_of(two_waves()), {"score": Pooled()}), {"up": jc.Shift(0.5)})
    assert_near(
        effects,
        {("mean", "natural", 0): 0, ("mean", "natural", 1): 5, ("pcie", "up", 1): 1},
        people=PEOPLE,
        mean=3,
    )


@pytest.fixture(scope="module")
def binary_fit():
    rng = np.random.default_rng(0)
    diet = rng.choice(["fish", "meat", "plants"], 4000)
    ill = rng.random(4000) < np.where(diet == "meat", 0.5, 0.2)
    table = stack([{"diet": diet, "ill": np.where(ill, "yes", "no")}])
    return fit_glm(cohort_of(table, covariates=[], treatment="diet", outcome="ill"))


@pytest.mark.slow
def test_a_binary_outcome_has_ratios(binary_fit):
    effects = compare(
        binary_fit, {"meat": jc.Set("meat"), "fish": jc.Set("fish")}, reference="fish"
    )
    spreads = {"mean_ratio": 2.5 * np.sqrt(1 + 4), "odds_ratio": 4 * np.sqrt(1 / 0.25 + 1 / 0.16)}
    assert_near(
        effects,
        {("mean_ratio", "meat", 0): 2.5, ("odds_ratio", "meat", 0): 4},
        people=4000 / 3,
        **spreads,
    )
    assert (indexed(effects).loc[["mean_ratio", "odds_ratio"], "sd"] < 0.45).all()
    assert "Odds ratio" in [panel.get_title() for panel in effects.plot().axes]


@pytest.mark.slow
def test_a_rule_cannot_step_through_levels_that_have_no_order(binary_fit):
    with pytest.raises(jc.DataError, match=r"'diet'.*merely alphabetical.*pd.Categorical"):
        compare(binary_fit, {"down": jc.Custom(lambda diet, history: jnp.maximum(diet - 1, 0))})
    swap = jc.Custom(lambda diet, history: jnp.where(diet == 1, 0, diet))
    assert "meat" not in set(
        binary_fit.histories({"swap": swap}, seed=0).query("regime == 'swap'")["diet"]
    )


@pytest.mark.slow
def test_advice_suits_the_treatment(binary_fit):
    with pytest.raises(ValueError, match=r"Use Set or Custom\.$"):
        compare(binary_fit, {"up": jc.Shift(1)})
    with pytest.raises(ValueError, match="'diet' is discrete"):
        binary_fit.trim(above=0, seed=0)
