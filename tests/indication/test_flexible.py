"""The default model, whose rates and ratios change with time, and its surrogate."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.indication.inference import sampler
from jaxcausal.indication.inference.sketching import draw_sketch
from jaxcausal.indication.inference.trend import flexible_trend
from jaxcausal.indication.model.parameters import Courses, Mortality, Spell
from jaxcausal.indication.model.sketch import rough_log_likelihoods
from tests import analyses
from tests.indication.definition import by_definition
from tests.recovery import assert_recovered

ROLES = {"id": "id", "start": "start", "stop": "stop", "event": "died"}
SHORT = {
    "treated": "on_drug",
    "seed": 0,
    "chains": 1,
    "warmup": 50,
    "draws": 150,
    "progress": False,
}

pytestmark = pytest.mark.filterwarnings("ignore::jaxcausal.ConvergenceWarning")


@pytest.fixture(scope="module")
def saved():
    """A fit with a trend, a spline baseline, a spell and `after=`, whose hazard is bent further."""
    fit = jc.load(Path(__file__).parents[1] / "saved" / "format2" / "flexible-fit.nc")
    weights = fit.posterior.parameters.outcome.departure.weights
    weights += 0.3 * fit.posterior.design.data.clock.spline.spread
    return fit


def test_the_likelihood_is_that_of_the_definition(saved):
    for draw in (0, 3):
        expected = np.log(by_definition(saved, draw, 150).sum(axis=1))
        np.testing.assert_allclose(saved.log_likelihood()[0, draw], expected, atol=2e-4)


@pytest.mark.slow
def test_the_rough_likelihood_is_near_the_exact_one(saved):
    design, timeline = saved.posterior.design, saved.posterior.design.timeline
    sketch, weights = draw_sketch(design, np.random.default_rng(0))
    assert weights.sum() == 150
    draw = jax.tree.map(lambda leaf: leaf[0, 0], saved.posterior.parameters)
    with jax.enable_x64(True):
        rough = jax.jit(
            lambda: rough_log_likelihoods(Courses.of(draw, design.data.clock), sketch)
        )()
    exact = saved.log_likelihood()[0, 0] + timeline.died * np.log(design.data.hazard.time)
    # A person's log-likelihood is from -8 to 0. The sketch has people in another order.
    assert np.abs(np.sort(rough[:150]) - np.sort(exact)).mean() < 0.1


@pytest.mark.slow
def test_the_rough_likelihoods_gradient_is_that_of_its_value_where_indication_is_rare(saved):
    """NUTS shrinks its steps without end if it is not. Wide terms strain the interpolation most."""
    design = saved.posterior.design
    sketch, _ = draw_sketch(design, np.random.default_rng(0))
    draw = jax.tree.map(lambda leaf: leaf[0, 0], saved.posterior.parameters)

    def total(scale):
        indication = draw.indication._replace(level=-6.0, slopes=scale * np.ones(2))
        courses = Courses.of(draw._replace(indication=indication), design.data.clock)
        return rough_log_likelihoods(courses, sketch).astype(float).sum()

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(total))
        difference = float(both(2.01)[0] - both(1.99)[0]) / 0.02
        assert float(both(2.0)[1]) == pytest.approx(difference, rel=1e-3)


@pytest.mark.parametrize("periods", [0.5, 1, 4])
def test_kappa_is_the_mean_ratio_over_any_horizon(saved, periods):
    draw = jax.tree.map(lambda leaf: leaf[0, 0], saved.posterior.parameters.outcome)
    clock = saved.posterior.design.data.clock
    clock = clock._replace(horizon=periods * clock.step, spline=None)
    with jax.enable_x64(True):
        mortality = Mortality.of(draw._replace(spell=Spell(-1.0, clock.horizon / 4)), clock)
        ratios = np.asarray(mortality.ratio(np.arange(np.ceil(periods))))
    assert ratios.mean() == pytest.approx(np.exp(draw.kappa))


@pytest.mark.parametrize("periods", [1, 2, 12, 365])
def test_the_trend_has_columns_for_any_times_of_treatment(periods):
    spread = np.random.default_rng(0).integers(periods, size=300)
    for treated_in in spread, 0 * spread, spread[:1]:
        widths, columns = flexible_trend(periods, treated_in)
        assert columns.shape == (len(widths), periods + 1)
        assert np.abs(columns).max() < 10


@pytest.mark.slow
@pytest.mark.long
def test_a_falling_rate_and_matching_show_no_effect_of_a_useless_drug():
    sizes = {"window": 12, "horizon": 12}
    study = jc.datasets.indication_study(
        seed=0, people=3000, fixed=1, varying=1, tau=0.0, rate="falling", dying=0.2, **sizes
    )
    matching = jc.indication.match(study.followup(), treated="on_drug", on="x1 + z1", seed=0)
    model = jc.Indication(study.formula, assignment="calendar_year", **sizes)
    fit = model.fit(matching.followup, **SHORT)
    assert (fit.sampler, len(fit.followup.ids)) == ("surrogate", 3000)
    # The chains' density is the exact likelihood, times a prior that varies less.
    stats = fit.posterior.stats
    assert np.corrcoef(stats["lp"][0], fit.log_likelihood()[0].sum(axis=1))[0, 1] > 0.4
    assert stats["accepted"].mean() > 0.5
    effect = fit.effects(seed=0).summary().iloc[0]
    # Some 400 controls are indicated. That nobody sees who they are is taken to double the error.
    assert_recovered(effect["mean"], effect["sd"], 0, 2 * 0.5 / np.sqrt(400), within=3)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcausal.PriorWarning")
def test_the_matched_alone_flatter_a_useless_drug_and_the_matched_follow_up_does_not():
    """Indication is rare and marks the hardy. Matching keeps hardly any of those who were passed over."""
    sizes, world = {"window": 8, "horizon": 8}, {"kappa": -1.5, "indicated": 0.05, "dying": 0.4}
    study = jc.datasets.indication_study(
        seed=0, people=12_000, fixed=1, varying=1, tau=0.0, **sizes, **world
    )
    matching = jc.indication.match(study.followup(), treated="on_drug", on="x1 + z1", seed=0)
    kept = study.table["id"].isin(matching.pairs[["treated", "control"]].to_numpy().ravel())
    model = jc.Indication(
        study.formula, assignment="calendar_year", priors={"rho": 0.3}, **sizes, **analyses.STEADY
    )
    alone, carried = (
        model.fit(followup, **SHORT).effects(seed=0).summary().set_index("estimand")
        for followup in (jc.FollowUp(study.table[kept], **ROLES), matching.followup)
    )
    passed_over = ((study.indicated < 8) & (study.table.groupby("id")["on_drug"].max() == 0)).sum()
    for estimand, truth in ("effect", 0), ("true_controls", passed_over):
        assert abs(carried.loc[estimand, "mean"] - truth) < 3 * carried.loc[estimand, "sd"]
    assert carried.loc["effect", "sd"] < 0.15
    assert alone.loc["effect", "mean"] > carried.loc["effect", "mean"] + 0.1
    assert alone.loc["true_controls", "mean"] < passed_over / 2


@pytest.mark.slow
@pytest.mark.long
def test_nuts_takes_over_when_the_surrogate_fails(monkeypatch):
    monkeypatch.setattr(sampler, "sample_screened", lambda *_, **__: None)
    options = analyses.QUIET | {"draws": 10, "warmup": 10, "chains": 2}
    with analyses.short_chains():
        fits = [analyses.indication(sampler=own, **options) for own in ("surrogate", "nuts")]
    assert fits[0].sampler == "nuts"
    analyses.assert_same(*fits)
