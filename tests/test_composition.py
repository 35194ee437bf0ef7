"""Our parts inside the user's models, and theirs inside ours, against known truths."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import optimize, stats
from scipy.special import ndtr

import jaxcausal as jc
from tests import analyses
from tests.gformula.helpers import assert_near, compare, fit_glm, stack
from tests.recovery import assert_recovered

pytestmark = pytest.mark.slow


def run(kernel, *arguments, warmup=400, draws=600):
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), *arguments)
    return mcmc


def assert_covers(samples, **truths):
    """Each name is given its true value, and the standard error that the sample size implies."""
    for name, (truth, error) in truths.items():
        draws = np.asarray(samples[name])
        assert_recovered(draws.mean(axis=0), draws.std(axis=0), truth, error, name=name)


@pytest.mark.long
@pytest.mark.parametrize("family", ["gaussian", "probit"])
def test_trees_beside_nuts_recover_a_partially_linear_model_with_clinics(family):
    rng, rows = np.random.default_rng(0), 1000
    x, clinic, effects = rng.random((rows, 3)), rng.integers(20, size=rows), rng.normal(0, 0.6, 20)
    curve = lambda x: np.sin(6 * x[:, 0]) + 2 * (x[:, 1] - 0.5) ** 2  # noqa: E731
    dose = np.sin(6 * x[:, 0]) + rng.standard_normal(rows)
    y = curve(x) + 0.5 * dose + effects[clinic] + rng.standard_normal(rows)
    y = 100 + y if family == "gaussian" else y > 0
    forest = jc.trees.Forest(x, y, jc.SoftBART(trees=10, family=family))

    year = 2000 + dose

    def model(year):
        spread = numpyro.sample("spread", dist.HalfNormal(1))
        own = numpyro.sample("clinics", dist.Normal(0, spread).expand([20]))
        forest.observe(numpyro.sample("slope", dist.Normal(0, 5)) * year + own[clinic])

    mcmc = run(jc.trees.TreeGibbs(model, forest), year)
    samples, level = mcmc.get_samples(), 100 * (family == "gaussian")
    shared = samples["clinics"].mean(axis=1)
    forests = forest.predict(mcmc, x)[0]
    offsets = samples["slope"][:, None] * year + samples["clinics"][:, clinic]
    centred = offsets - offsets.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(forests + offsets, samples["y_trees"] + centred, atol=5e-3)
    found = {
        "contrasts": samples["clinics"] - shared[:, None],
        "mean": (forests + offsets).mean(axis=1),
    }
    mean = level + np.mean(curve(x) + 0.5 * dose + effects[clinic])
    error = (1 if family == "gaussian" else 1.6) / np.sqrt(rows)  # A binary response says less.
    truths = {
        "slope": (0.5, error),
        "spread": (0.6, 0.7 / np.sqrt(2 * 20)),
        "contrasts": (effects - effects.mean(), error * np.sqrt(20)),
        "mean": (mean, error),
    }
    assert_covers(samples | found, **truths)
    assert samples["slope"].std() < 0.07
    assert numpyro.diagnostics.effective_sample_size(samples["slope"][None]) > 60
    # The clinics' own mean is as uncertain as that of twenty draws.
    assert 0.7 < shared.std() / (samples["spread"].mean() / 20**0.5) < 1.5
    if family == "gaussian":
        assert_covers(samples, y_noise=(1, 1 / np.sqrt(2 * rows)))
    new = rng.random((300, 3))
    assert np.std(forest.predict(mcmc, new).mean(axis=(0, 1)) - curve(new)) < 0.25
    fitted = np.asarray(samples["y_trees"] + centred, float)
    if family == "gaussian":
        exact = stats.norm.logpdf(y, fitted, samples["y_noise"][:, None])
    else:
        exact = stats.norm.logcdf(np.where(y, fitted, -fitted))
    pointwise = az.from_numpyro(mcmc, log_likelihood=True)["log_likelihood"]["y"][0]
    np.testing.assert_allclose(pointwise, exact, atol=5e-3)


def test_a_model_must_observe_the_forest_with_an_offset_for_each_row():
    table = analyses.regression_table()
    forest = jc.trees.Forest(table[["x"]], table["y"])
    with pytest.raises(ValueError, match=r"must call forest\.observe"):
        run(jc.trees.TreeGibbs(lambda: numpyro.sample("a", dist.Normal()), forest))
    with pytest.raises(ValueError, match=r"shape \(80,\)"):
        forest.observe(np.zeros((80, 1)))
    with pytest.raises(ValueError, match="TreeGibbs"):
        run(NUTS(forest.observe))


def score(x):
    slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]))
    return numpyro.sample("level", dist.Normal(0, 3)) + x @ slopes


def counts(x):
    return dist.Poisson(numpyro.deterministic("rate", jnp.exp(score(x))))


def heavy(x):
    freedom = 2 + numpyro.sample("freedom", dist.Gamma(2, 0.2))
    return dist.StudentT(freedom, score(x), numpyro.sample("noise", dist.HalfNormal(3)))


def visits(people, rule=lambda dose, visits: dose):
    rng, waves, dose = np.random.default_rng(1), [], 0
    age = rng.standard_normal(people)
    for _ in range(2):
        count = stats.poisson.ppf(rng.random(people), np.exp(0.5 + 0.4 * age - 0.5 * dose))
        dose = rule(0.2 * count + rng.standard_normal(people), count)
        pain = 0.4 * count - 0.3 * dose + rng.standard_t(3, people)
        waves.append({"age": age, "visits": count, "dose": dose, "pain": pain})
    return waves


def visits_cohort(table, **options):
    names = {"id": "id", "time": "wave", "treatment": "dose", "outcome": "pain"}
    return jc.Cohort(table, **names, baseline="age", covariates="visits", **options)


@pytest.mark.long
@pytest.mark.parametrize("blank", [0, 0.2])
def test_numpyro_learners_of_a_count_and_a_heavy_tail_recover_the_effect(tmp_path, blank):
    table = stack(visits(2000))
    hidden = np.random.default_rng(2).random(len(table)) < blank
    cohort = visits_cohort(table.assign(visits=table["visits"].mask(hidden)))
    learners = {
        "visits": jc.NumPyroLearner(counts),
        "pain": jc.NumPyroLearner(heavy, "visits + dose"),
    }
    fit = fit_glm(cohort, learners, warmup=200, draws=300)
    rule = lambda dose, visits: dose + (visits == 2)  # noqa: E731
    regimes = {
        "more": jc.Custom(lambda dose, history: rule(dose, history["visits"])),
        "none": jc.Shift(0),
    }
    effects = compare(fit, regimes)
    natural, changed = (visits(10**6, *own)[1] for own in ([], [rule]))
    truth = {
        ("pcie", "more", 1): np.mean(changed["pain"] - natural["pain"]),
        ("mean", "natural", 1): natural["pain"].mean(),
        ("intervened", "more", 1): np.mean(changed["visits"] == 2),
    }
    assert_near(effects, truth, people=2000, mean=2)
    assert not effects.draws["pcie"][:, :, 2].any()
    sites = {name: draws.ravel() for name, draws in fit.sites("pain[1]").items()}
    assert_covers(sites, freedom=(1, 10 / np.sqrt(2000)), noise=(1, 1.2 / np.sqrt(2000)))
    for simulated in fit.histories(seed=0), fit.imputed().table():
        assert (simulated["visits"] % 1 == 0).all()
        assert simulated["visits"].min() == 0

    observed = table["visits"][~hidden & (table["wave"] == 1)]
    rate = np.exp(
        0.5 + 0.4 * table["age"][:2000].to_numpy() - 0.5 * table["dose"][:2000].to_numpy()
    )
    exact = stats.poisson.logpmf(observed, rate[~hidden[2000:]])
    found = fit.pointwise("visits")["log_likelihood"]["y"].mean(["chain", "draw"])
    assert np.abs(found - exact).mean() < 0.05
    assert not (fit.pointwise("visits")["posterior_predictive"]["y"] % 1).any()

    fit.save(path := tmp_path / "fit.nc")
    analyses.assert_same(compare(jc.load(path, learners=learners), regimes), effects)
    with pytest.raises(ValueError, match=r"NumPyroLearner\(function=<counts>.*learners="):
        jc.load(path)
    doubled = jc.NumPyroLearner(lambda x: dist.Poisson(2 * jnp.exp(score(x))))
    with pytest.raises(ValueError, match="'visits' does not reproduce"):
        jc.load(path, learners=learners | {"visits": doubled})


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("pain", counts, r"model of pain\[0\]: The value .* is impossible"),
        ("attendance", counts, "must return a Bernoulli"),
        ("pain", lambda x: dist.Normal(score(x - x.mean(axis=0))), "other rows"),
        ("pain", score, "must return a distribution"),
        ("pain", lambda x: dist.Normal(numpyro.sample("a", dist.Normal(x[:, 0]))), "for each row"),
        ("pain", lambda x: dist.Normal(numpyro.sample("a", dist.Poisson(1))), "continuous"),
    ],
)
def test_a_numpyro_learner_that_cannot_work_is_refused(name, function, message):
    table = stack(visits(200)).query("wave == 0 or id >= 20")
    with pytest.raises(ValueError, match=message):
        fit_glm(visits_cohort(table), {name: jc.NumPyroLearner(function)})


def lives(people, shift=0.0):
    """Waves at 0, 4 and 10, with a Weibull hazard of shape 1.7 that the latest values move."""
    rng, waves, death, dose = np.random.default_rng(3), [], np.full(people, np.inf), 0
    for start, end in (0, 4), (4, 10), (10, 10):
        risk = rng.standard_normal(people) + 0.3 * dose
        dose = 0.5 * risk + rng.standard_normal(people) + shift
        waves.append({"risk": risk, "dose": dose, "alive": np.isinf(death), "year": start})
        hazard = rng.exponential(size=people) * np.exp(-0.7 * risk - 0.4 * dose)
        time = 12 * ((start / 12) ** 1.7 + hazard) ** (1 / 1.7)
        death = np.where(np.isinf(death) & (time <= end), time, death)
    return waves, death


@pytest.mark.long
@pytest.mark.parametrize("blank", [0, 0.3])
def test_a_weibull_model_of_death_uses_the_exact_times(blank):
    (waves, death), rng = lives(3000), np.random.default_rng(4)
    until = rng.uniform(2, 25, 3000)
    table = stack(
        [wave | {"death": np.where(death < until, death, np.inf), "until": until} for wave in waves]
    )
    table = table[table["alive"] & (table["year"] < table["until"])]
    names = {"id": "id", "time": "year", "treatment": "dose", "outcome": None, "covariates": "risk"}
    gappy = table.assign(
        risk=table["risk"].mask(rng.random(len(table)) < blank), year=table["year"] + 1990
    )
    gappy[["death", "until"]] += 1990
    cohort = jc.Cohort(gappy, **names, death_time="death", censor_time="until")
    fit = fit_glm(cohort, {"survival": jc.WeibullPH("risk + dose")}, warmup=200, draws=400)
    natural, lowered = (lives(10**6, shift)[1] for shift in (0, -0.5))
    truth = {("survival", "natural", 1990 + t): np.mean(natural > t) for t in (4, 10)}
    truth["survival_difference", "less", 2000] = np.mean(lowered > 10) - np.mean(natural > 10)
    assert_near(compare(fit, {"less": jc.Shift(-0.5)}), truth, people=2000)
    shape = fit.sites("survival[1994]")["shape"].ravel()
    assert_covers(
        {"shape": shape}, shape=(1.7, 1.7 / np.sqrt(1000))
    )  # There are over 1,000 deaths.
    if not blank:
        rows = table[table["year"] < 10]
        end = np.fmin(np.fmin(rows["death"], rows["until"]), np.where(rows["year"], 10, 4))

        def cost(point):
            a, b, eta = *np.exp(point[:2]), rows[["risk", "dose"]] @ point[2:]
            rate = np.log(a / b) + (a - 1) * np.log(end / b) + eta
            total = np.exp(eta) * ((end / b) ** a - (rows["year"] / b) ** a)
            return np.sum(total - (end == rows["death"]) * rate)

        best = np.exp(optimize.minimize(cost, [0, 2, 0, 0]).x[0])
        assert abs(shape.mean() - best) < 0.25 * shape.std()


def test_a_hazard_is_only_for_events_and_death():
    with pytest.raises(ValueError, match='for "survival" or "competing" alone'):
        fit_glm(visits_cohort(stack(visits(200))), jc.WeibullPH("age"))


def test_the_weibull_distribution_in_a_model_of_shared_frailty():
    rng = np.random.default_rng(5)
    family, x, start = (
        rng.integers(60, size=1500),
        rng.standard_normal(1500),
        rng.uniform(0, 3, 1500),
    )
    eta = 0.5 * x + rng.normal(0, 0.7, 60)[family]
    death = 8 * ((start / 8) ** 2 + rng.exponential(np.exp(-eta))) ** 0.5
    ends = np.column_stack([np.minimum(death, 10), death <= 10])

    def model():
        shape, scale, spread = (
            numpyro.sample(name, dist.LogNormal(0, 2)) for name in ("shape", "scale", "spread")
        )
        frailty = numpyro.sample("frailty", dist.Normal(0, spread).expand([60]))
        eta = numpyro.sample("slope", dist.Normal()) * x + frailty[family]
        numpyro.sample("ends", jc.survival.PiecewiseWeibull(shape, scale, eta, start, 10), obs=ends)

    samples = run(NUTS(model)).get_samples()
    # The 1,000 deaths tell of the shape and the slope, and the 60 families of the rest.
    assert_covers(samples, shape=(2, 2 / np.sqrt(1000)), slope=(0.5, 1 / np.sqrt(1000)))
    assert_covers(
        samples, scale=(8, 8 / 2 * 0.7 / np.sqrt(60)), spread=(0.7, 0.7 / np.sqrt(2 * 60))
    )
    assert samples["slope"].std() < 0.05


@pytest.mark.long
def test_first_passage_in_a_model_with_a_spline():
    rng, people, periods, truth = (
        np.random.default_rng(6),
        1200,
        5,
        np.array([-2.2, -0.6, -1.8, -1.0]),
    )
    level = rng.uniform(0, 3, (people, periods))
    basis = np.maximum(1 - np.abs(level[..., None] - np.arange(4)), 0)
    state, signals = rng.standard_normal(people), np.ones((people, periods + 1), bool)
    for k in range(periods):
        signals[:, k] = rng.random(people) < ndtr(state + basis[:, k] @ truth)
        state = 0.6 * state + rng.standard_normal(people)

    def model():
        heights = numpyro.sample("heights", dist.Normal(-1, 2).expand([4]))
        logits = jc.indication.first_passage(
            basis @ heights, numpyro.sample("rho", dist.Uniform(0, 0.9))
        )
        numpyro.sample("first", dist.Categorical(logits=logits), obs=signals.argmax(axis=1))

    samples = run(NUTS(model), warmup=100, draws=150).get_samples()
    assert_covers(samples, heights=(truth, 4 / np.sqrt(people)), rho=(0.6, 4 / np.sqrt(people)))
    assert pd.DataFrame(samples["heights"]).std().max() < 0.25
