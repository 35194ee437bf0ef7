"""The forward pass as a pure function, and risks under heavy censoring."""

import jax
import numpy as np
import pandas as pd

import jaxcausal as jc
from jaxcausal.gformula import forward_pass
from tests.gformula.helpers import compare, fit_glm, indexed


def test_the_pass_runs_under_jit_and_gives_what_compare_reports(linear_fit):
    regimes = {"cap": jc.Threshold(upper=0.5)}
    arguments, steps = linear_fit.pass_inputs(regimes, seed=0, people=8192, draw=3)
    totals, _ = jax.jit(forward_pass, static_argnums=0)(*arguments, 0)
    rows = steps.query("variable == 'score' and time == 2")
    at = rows["step"].to_numpy()
    means = rows["origin"].to_numpy() + totals.mean[at, 0] / totals.alive[at, 0]
    pcie = compare(linear_fit, regimes).draws["pcie"][:, :, 1, 2, 0]
    # Both use the same draw of the models, and differ in their bootstrap of the first wave.
    assert abs(means[1] - means[0] - pcie[0, 3]) < 0.012 < abs(pcie[0, 3]) / 4


def test_people_at_high_risk_get_it_under_heavy_censoring_in_a_long_interval():
    rng, people = np.random.default_rng(0), 20_000
    old = rng.random(people) < 0.2
    death, until = rng.exponential(1 / np.where(old, 1.2, 0.1)), rng.uniform(0, 1.15, people)
    table = pd.DataFrame({"id": range(people), "t": 0, "old": old, "until": until})
    table["death"] = np.where(death < until, death, np.nan)
    roles = {"death_time": "death", "censor_time": "until", "horizon": 1}
    fit = fit_glm(jc.Cohort(table, id="id", time="t", treatment="old", outcome=None, **roles))
    assert len(fit.summary().filter(like="survival", axis=0)) > 3
    risks = indexed(compare(fit, {"old": jc.Set(1), "young": jc.Set(0)})).loc["risk"]
    assert risks.index.unique("time").tolist() == [0, 1]
    for name, rate in (("old", 1.2), ("young", 0.1)):
        row = risks.loc[name, 1, "all"]
        assert abs(row["mean"] + np.expm1(-rate)) < 3.8 * row["sd"] < 0.05
