import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcausal as jc
from jaxcausal.results.summary import summarise

pytestmark = pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")
CLINICS = {"north": 0.0, "south": 3.0, "west": 0.0}
LAGS = {"dose $x$": 0, "clinic": 0, "visits": 0, "constant": 0, "old noise": 1}


def simulate(seed, rows=400):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "dose $x$": rng.uniform(0, 6, rows),
            "clinic": rng.choice(list(CLINICS), rows),
            "visits": rng.poisson(1, rows),
            "constant": 7.0,
            "old noise": rng.normal(size=rows),
        }
    )
    mean = 100 + 4 * np.sin(x["dose $x$"]) + x["clinic"].map(CLINICS) + x["visits"]
    return x, (mean + rng.normal(size=rows)).rename("score"), mean.to_numpy()


def fit_to(x, y, seed=0, **options):
    settings = {"lags": LAGS, "draws": 400, "warmup": 400, "chains": 2, "progress": False}
    return jc.SoftBART().fit(x, y, seed=seed, **(settings | options))


@pytest.fixture(scope="module")
def fit():
    return fit_to(*simulate(0)[:2])


def test_the_diagnostics_hold_the_row_on_which_the_chains_agree_least(fit):
    every, checked = summarise(fit.predict(simulate(0)[0])), fit.diagnostics()
    pd.testing.assert_frame_equal(checked[:12], fit.summary())
    assert len(checked) == 22
    assert f"mean[{every['r_hat'].idxmax()}]" in checked.index


def test_it_recovers_a_curve_with_factors_ties_and_a_constant_column(fit):
    x, _, truth = simulate(1)
    draws = fit.predict(x[x.columns[::-1]])
    assert draws.shape == (2, 400, 400)
    assert np.sqrt(np.mean((draws.mean(axis=(0, 1)) - truth) ** 2)) < 0.35
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    assert np.mean((lower < truth) & (truth < upper)) > 0.85
    noise = fit.summary().loc["noise"]
    assert abs(noise["mean"] - 1) < 4 * noise["sd"] < 0.2


def test_predictive_intervals_cover_new_responses(fit):
    x, y, _ = simulate(2)
    lower, upper = np.quantile(fit.posterior_predictive(x, seed=0), [0.1, 0.9], axis=(0, 1))
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.8, abs=0.09)


# Of 400 rows, the most influential may or may not be too much so for importance sampling.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_the_log_likelihood_is_in_the_users_units_and_feeds_loo(fit):
    x, y, _ = simulate(0)
    noise = fit.idata.posterior["noise"].to_numpy()[..., None]
    expected = stats.norm.logpdf(y, fit.predict(x), noise)
    np.testing.assert_allclose(fit.idata.log_likelihood["y"], expected, atol=1e-3)
    assert az.loo(fit.idata).elpd / len(y) == pytest.approx(-stats.norm.entropy(), abs=0.17)


def test_importance_finds_the_curved_column(fit):
    by_column, by_wave = fit.importance().summary(), fit.importance("wave").summary()
    assert by_column["mean"].idxmax() == "dose $x$"
    assert by_column.loc["constant", "upper"] == 0
    assert by_column["mean"].sum() == pytest.approx(1)
    assert by_wave.loc[1, "mean"] == pytest.approx(by_column.loc["old noise", "mean"])


def test_partial_dependence_follows_the_truth(fit):
    curve = fit.partial_dependence("dose $x$").summary()["mean"]
    np.testing.assert_allclose(curve - 4 * np.sin(curve.index), 102, atol=0.6)
    clinics = fit.partial_dependence("clinic").summary()["mean"]
    np.testing.assert_allclose(clinics - clinics["north"], list(CLINICS.values()), atol=0.5)


def test_plots_keep_the_users_names_as_text(fit):
    curve, bars = fit.partial_dependence("dose $x$").plot(), fit.importance().plot()
    assert (
        curve.axes[0].get_xlabel() == bars.axes[0].get_yticklabels()[0].get_text() == r"dose \$x\$"
    )
    assert fit.plot().axes[0].get_ylabel() == "score"


def test_the_same_seed_gives_the_same_draws_and_compiles_nothing(fit, compilations):
    x, y, _ = simulate(0)
    first = fit.predict(x)
    compilations.clear()
    np.testing.assert_array_equal(fit_to(x, y).predict(x), first)
    np.testing.assert_array_equal(fit_to(x, y, chains=1, draws=50).predict(x), first[:1, :50])
    assert not np.allclose(fit_to(x, y, seed=1).predict(x), first)
    assert not compilations


def test_units_do_not_matter(fit):
    x, y, _ = simulate(0)
    scaled = x.assign(**{"dose $x$": x["dose $x$"] * 1024})
    np.testing.assert_allclose(
        fit_to(scaled, y / 4096).predict(scaled) * 4096, fit.predict(x), rtol=1e-5
    )


def test_a_noiseless_response_with_collinear_columns_is_fitted_and_moves():
    x, _, _ = simulate(0)
    x["old noise"] = 2 * x["dose $x$"] + 1
    fit = fit_to(x, x["dose $x$"])
    np.testing.assert_allclose(fit.predict(x).mean(axis=(0, 1)), x["dose $x$"], atol=0.01)
    assert np.mean(np.diff(fit.draws.coefficient[..., 0]) == 0) < 0.01


def test_a_response_too_precise_for_the_forest_warns():
    x, _, _ = simulate(0)
    with pytest.warns(jc.ConvergenceWarning) as caught:
        fit_to(x, np.sin(x["dose $x$"]) + x["visits"] ** 2)
    assert any("more trees=" in str(warning.message) for warning in caught)


def test_short_chains_warn_and_say_what_to_change():
    with pytest.warns(jc.ConvergenceWarning, match="R-hat.*extend"):
        fit_to(*simulate(0)[:2], draws=20, warmup=0)


@pytest.mark.slow
def test_a_rare_binary_response_mixes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 5))
    truth = stats.norm.cdf(-2.75 + 0.5 * x[:, 0] + 0.6 * np.abs(x[:, 1]))
    y = np.where(rng.random(1500) < truth, "yes", "no")
    assert truth.mean() == pytest.approx(0.025, abs=0.007)
    fit = jc.SoftBART(family="probit").fit(x, y, seed=0, draws=1500, warmup=300, progress=False)
    draws = fit.predict(x)
    rate = summarise(draws.mean(axis=2, keepdims=True)).iloc[0]
    assert abs(rate["mean"] - np.mean(y == "yes")) < rate["sd"] / 2
    assert rate["sd"] < 2 * np.sqrt(0.025 * 0.975 / 1500)
    assert rate["ess"] > 1200
    rows = summarise(draws[..., :200])
    assert rows["ess"].median() > 200
    assert rows["r_hat"].median() < 1.02
    assert np.mean((rows["lower"] < truth[:200]) & (truth[:200] < rows["upper"])) > 0.7


@pytest.mark.slow
def test_hard_trees_find_a_step_and_are_flat_between_cuts():
    rng = np.random.default_rng(0)
    x = rng.random((300, 2))
    y = 3 * (x[:, 0] > 0.5) + rng.normal(0, 0.3, 300)
    model = jc.SoftBART(soft=False, split_prior="uniform")
    fit = model.fit(x, y, seed=0, draws=200, warmup=300, chains=2, progress=False)
    draws = fit.predict([[0.45, 0.5], [0.45001, 0.5], [0.55, 0.5]])
    assert np.mean(draws[..., 0] == draws[..., 1]) > 0.95
    np.testing.assert_allclose(draws.mean(axis=(0, 1)), [0, 0, 3], atol=0.35)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, y: fit_to(x.mask(x == 7), y), jc.DataError, "'constant', row 0.*missing"),
        (lambda x, y: fit_to(x, y[::-1]), jc.DataError, "different indexes"),
        (lambda x, y: fit_to(x, y * 0), jc.DataError, "'score' is 0 in every row"),
        (lambda x, y: fit_to(x, y, lags=[0, 1]), ValueError, "lags must be 5"),
        (lambda x, y: fit_to(x, y, draws=0), ValueError, "draws must be"),
        (lambda x, y: fit_to(x, y, seed=None), TypeError, "seed must be"),
        (lambda x, y: jc.SoftBART(family="probit").fit(x, y, seed=0), jc.DataError, "third value"),
        (lambda x, y: jc.SoftBART(split_prior="DART"), ValueError, "split_prior must be"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        change(*simulate(0)[:2])


def test_an_unseen_level_is_refused(fit):
    with pytest.raises(jc.DataError, match=r"'clinic'.*'east'"):
        fit.predict(simulate(0)[0].assign(clinic="east"))
