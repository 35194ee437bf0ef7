"""The likelihood and the replicates that ArviZ gets, for each kind of variable."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import jaxcausal as jc
from tests.gformula.helpers import fit_glm, stack

pytestmark = pytest.mark.slow

PEOPLE, SHARES = 3000, np.array([0.5, 0.3, 0.2])


@pytest.fixture(scope="module")
def study():
    rng, waves = np.random.default_rng(0), []
    for wave in range(2):
        dose = rng.standard_normal(PEOPLE)
        columns = {
            "diet": rng.choice(list("abc"), PEOPLE, p=SHARES),
            "dose": np.where(rng.random(PEOPLE) < 0.1, np.nan, dose),
            "level": np.exp(3 + 0.5 * dose + 0.4 * rng.standard_normal(PEOPLE)),
        }
        waves.append(columns | {"true": dose, "comes": rng.random(PEOPLE) < 1 - 0.2 * wave})
    table = stack(waves).query("comes")
    names = {"id": "id", "time": "wave", "treatment": "dose", "outcome": "level"}
    cohort = jc.Cohort(table, **names, covariates="diet", kinds={"level": "positive"})
    return table, fit_glm(cohort, thin=2)


def test_the_outcomes_likelihood_is_in_the_users_units(study):
    table, fit = study
    found, seen = fit.idata["log_likelihood"]["y"].mean(["chain", "draw"]), table["dose"].notna()
    exact = stats.lognorm.logpdf(table["level"], 0.4, scale=np.exp(3 + 0.5 * table["true"]))
    assert np.abs(found.to_numpy() - exact)[seen].mean() < 0.04
    np.testing.assert_allclose(fit.idata["observed_data"]["y"], table["level"])
    ratio = np.log(fit.idata["posterior_predictive"]["y"].to_numpy() / table["level"].to_numpy())
    assert ratio.std() == pytest.approx(0.4 * 2**0.5, rel=0.04)
    assert len(az.summary(fit.idata, var_names="fitted_mean")) == len(fit.summary())


@pytest.mark.parametrize(("name", "shares"), [("diet", SHARES), ("attendance", [0.2, 0.8])])
def test_a_discrete_variable_is_replicated_at_its_rates(study, name, shares):
    tree = study[1].pointwise(name)
    replicates = tree["posterior_predictive"]["y"].to_numpy().astype(int).ravel()
    np.testing.assert_allclose(np.bincount(replicates) / len(replicates), shares, atol=0.035)
    assert az.loo(tree).elpd / tree["observed_data"]["y"].size == pytest.approx(
        -stats.entropy(shares), abs=0.04
    )


def test_a_misspelt_variable_is_refused(study):
    with pytest.raises(ValueError, match="must be one of"):
        study[1].pointwise("deit")
