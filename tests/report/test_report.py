"""Whole reports, of saved fits to simulated data."""

import functools
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.common.notices import Notice
from jaxcausal.reporting.common.parts import Analysis, Request
from jaxcausal.reporting.models import cohorts
from jaxcausal.results.origin import Step
from tests import analyses
from tests.saved import cases

SAVED = Path(__file__).parents[1] / "saved"
MARKUP = "</title><script>alert('x')</script> & {{ 1 + 1 }}"
SLOW = pytest.mark.slow


@functools.cache
def load(name):
    return jc.load(SAVED / f"format{name}.nc")


def together(name):
    """A saved fit, and every saved result of it."""
    others = [path.stem for path in sorted(SAVED.glob(f"format{name}-*.nc"))]
    return load(f"{name}-fit"), *(
        load(name[:2] + own) for own in others if not own.endswith("-fit")
    )


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "report.html"
    return functools.cache(lambda name: jc.report(*together(name), path=path, title=MARKUP))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data.replace("\xa0", " ")


def assert_prints(cell, row, scale=1):
    printed = re.findall(r"-?\d[\d.]*", cell.replace("−", "-").replace(",", ""))
    expected = scale * row[["mean", "lower", "upper"]].to_numpy(float)
    np.testing.assert_allclose(np.array(printed, float), expected, atol=0.06 * np.ptp(expected))


@pytest.mark.parametrize(
    "name",
    [
        "2/events",
        "1/indication",
        "1/trees",
        *(
            pytest.param(name, marks=SLOW)
            for name in ("1/gformula", "1/gaps", "1/flagged", "1/probit", "1/kalman", "2/shapes")
        ),
        *(pytest.param(name, marks=SLOW) for name in ("1/weibull", "1/process", "2/splines")),
    ],
)
def test_a_report_stands_alone_keeps_text_as_text_and_shows_its_tables(written, name):
    report = written(name)
    page = Page(report.html)
    assert "script" not in page.tags
    assert page.text.count(MARKUP) == 2
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    assert sum(link.startswith("data:") for link in page.links) == len(report.figures)
    assert {"baseline", "convergence", "assumptions"} <= set(report.tables)
    for table in report.tables.values():
        assert all(text in page.text for text in [*table.columns, *table.to_numpy().ravel()])
    assert not re.search(r"\b(nan|None|np\.\w+)\b", report.methods + str(report.tables))
    assert "do not publish" in page.text


def test_a_g_computations_tables_hold_its_summary(written):
    tables = written("2/events").tables
    summary = load("2/events-effects").summary().set_index(["estimand", "regime", "time"])
    risk, outcome = (tables[name].set_index(["wave", "Regime"]) for name in ("risk", "outcome"))
    assert_prints(
        risk.loc[("2", "Natural course"), "Risk, %"], summary.loc["risk", "natural", 2], 100
    )
    assert_prints(risk.loc[("2", "shift"), "Risk ratio"], summary.loc["risk_ratio", "shift", 2])
    assert_prints(outcome.loc[("1", "shift"), "Difference"], summary.loc["pcie", "shift", 1])
    assert risk.loc[("2", "Natural course"), "Risk ratio"] == ""


def test_the_methods_say_what_was_run(written):
    report = written("2/events")
    for words in (
        "the first event (stroke_at), with death as a competing event",
        "score by a Bayesian sum of 2 soft regression trees",
        "the event (stroke_at) by Weibull proportional hazards on age + dose",
        "1 chain (seed 1), discarded 30 warm-up iterations, and kept 4 draws",
        "dose was lowered by 1 wherever its natural value was above 0",
        "simulated 512 people",
    ):
        assert words in report.methods
    assert "observed range" not in report.methods
    assert "Linero AR" in report.html
    assert "Mozer R" not in report.html


def test_a_trial_is_described_from_time_zero_with_its_protocol(written):
    report, curve = written("2/trial"), load("2/trial-curve")
    table = jc.datasets.clinic_records(seed=0, people=cases.PEOPLE, months=5).table
    entry = table.query("month == 0")
    counts = report.tables["baseline"].iloc[0]
    assert (counts["All"], counts["therapy 1"]) == (str(len(entry)), str(entry["therapy"].sum()))
    assert report.tables["status"]["month"].iloc[0] == "0"
    for words in "one model for all waves", "cd4 was unchanged when visit == 0", "direct effects":
        assert words in report.methods
    assert "kept within the observed range" in report.methods
    assert "total effect" not in report.methods
    risk = curve.summary().query("estimand == 'risk' and dose == 450").iloc[-1]
    by_dose = report.tables["risk by dose"].set_index("Regime")
    assert_prints(by_dose.loc["count = 450", "Risk, %"], risk, 100)


def test_the_flow_and_the_missing_values_are_those_of_the_table():
    table = cases.visits(blank=0.1, skipped=0.2)
    ends = {"death_time": "died_at", "censor_time": "censored_at"}
    cohort = cases.cohort(table, **ends)
    missing = cohorts.missing_table(cohort).frame.set_index("Variable")
    due = np.minimum(np.ceil(table.groupby("id")["end"].first()), 3).sum()
    assert int(missing.loc["risk", "Values due"]) == due
    assert missing.loc["risk", "Empty at a visit"].startswith(f"{table['risk'].isna().sum()} (")
    counts = cohort.accounting()
    shares = counts["imputed_risk"] / (counts["measured"] + counts["missed"])
    assert (
        missing.loc["risk", "Most at one wave"] == f"{shares.max():.1%} at wave {shares.idxmax()}"
    )
    empty = table["risk"].isna().groupby(table["wave"]).mean().iloc[1:]
    said = cohorts.imputed_among_attenders(cohort)
    assert f"{empty.max():.1%} at wave {empty.idxmax()} for risk" in said
    assert missing.loc["dose", "Visit missed"].startswith(f"{due - len(table):.0f} (")
    assert not cohorts.is_truncated(cohort)

    cut = cases.cohort(table, **ends, missing="truncate")
    whole = table.notna()[["risk", "score"]].all(axis=1)
    whole &= table["wave"] == table.groupby("id").cumcount()
    kept = table[whole.groupby(table["id"]).cummin()]
    flow = cohorts.flow_table(cut).frame.set_index("")
    assert flow.loc["In the table"].tolist() == [str(cases.PEOPLE), str(len(table))]
    assert flow.loc["Analysed"].tolist() == [str(kept["id"].nunique()), str(len(kept))]
    assert cohorts.is_truncated(cut)


def test_the_indications_arms_and_effect_are_those_of_the_data(written):
    tables, followup = written("1/indication").tables, load("1/indication-fit").followup
    table = followup.table.assign(id=followup.person, start=followup.start)
    started = table[table["on_drug"] == 1].groupby("id")["start"].min()
    counts = tables["baseline"].iloc[0]
    assert counts["Treated within the window"] == str((started < 6).sum())
    assert counts["Never treated"] == str(table["id"].nunique() - len(started))
    effect = load("1/indication-effects").summary().set_index(["estimand", "window"])
    assert_prints(tables["effects"]["Difference, % points"].iloc[0], effect.loc["effect", 3], 100)


@SLOW
def test_the_indications_methods_follow_its_model(written, tmp_path):
    fit = load("2/flexible-fit")
    with analyses.short_chains():
        moved = fit.prior_sensitivity([0.4, 0.6], **cases.QUIET)
    matching = jc.indication.match(cases.records(), treated="on_drug", on=["x1"], seed=0)
    report = jc.report(fit, moved, matching, load("1/risksets-fit"), path=tmp_path / "r.html")
    for words in (
        "a spline in the time since entry",
        "penalised spline",
        "could fade",
        "of z1 could change",
    ):
        assert words in report.methods
        assert words not in written("1/indication").methods
    assert_prints(report.tables["prior_sensitivity"].iloc[1, 1], moved.summary().iloc[1], 100)
    assert float(report.tables["balance"].iloc[0, 1]) == round(
        matching.balance["before"].iloc[0], 2
    )


@SLOW
def test_a_hazards_tables_hold_its_summaries(written):
    tables = written("2/splines").tables
    ratios = np.exp(load("2/splines-fit").idata["posterior"]["beta"].sel(term="risk")).values
    cell = tables["hazard_ratios"].set_index("Term").loc["risk", "Hazard ratio"]
    assert float(cell.split()[0]) == pytest.approx(ratios.mean(), abs=0.01)
    summary = load("2/splines-standardised").summary().set_index(["estimand", "regime", "time"])
    cell = tables["standardised"]["Difference, % points"].iloc[-1]
    assert_prints(cell, summary.loc["survival_difference", "old", 3], 100)


def test_the_trees_report_shows_groups_of_rows_and_no_row(written):
    report = written("1/trees")
    assert "mean[" not in report.html
    (panel,) = report.figures["calibration"].axes
    observed = panel.lines[0].get_ydata()
    assert len(observed) == 8
    assert np.mean(observed) == pytest.approx(load("1/trees-fit").training.y.mean())


@SLOW
def test_no_id_is_in_a_report(written, tmp_path):
    assert "1950-" in str(load("1/flagged-fit").cohort.ids[0])
    assert "1950" not in Page(written("1/flagged").html).text
    table = jc.datasets.subcohort_study(seed=0, people=150).table
    table = table.assign(id="patient-" + table["id"].astype(str))
    table["bmi"] = table["bmi"].mask(table.index % 9 == 0)
    followup = jc.FollowUp(table, id="id", start="entry_age", stop="exit_age", event="died")
    alive = followup.ids[~followup.event[followup.last]][:6].tolist()
    with pytest.warns(jc.ConvergenceWarning):
        fit = jc.WeibullPH("bmi").fit(followup, **cases.TINY)
    selection = fit.select(3, candidates=alive, horizon=10, **cases.QUIET)
    assert alive[0] in selection.origin.specification
    assert "patient-" not in jc.report(fit, selection, fit.imputed(), path=tmp_path / "r.html").html


def test_every_warning_is_listed_once_and_at_the_top(tmp_path):
    fit = load("1/competing-fit")
    assert "saved by an earlier version" in jc.report(fit, path=tmp_path / "r.html").html
    step = Step("fit", "jaxcausal 9, JAX 8", (Notice("PriorWarning", MARKUP),))
    fit = replace(fit, origin=fit.origin._replace(steps=(step,)))
    report = jc.report(fit, fit.coefficients("survival"), path=tmp_path / "r.html")
    assert report.warnings.to_numpy().tolist() == [["fit", "PriorWarning", MARKUP]]
    text = Page((tmp_path / "r.html").read_text(encoding="utf-8")).text
    assert text.index("raised 1 warning") < text.index("We used Bayesian") < text.index(MARKUP)
    assert "We used jaxcausal 9 and JAX 8; and for some later steps jaxcausal" in report.methods
    assert "earlier version" not in text


@SLOW
def test_sensitivity_analyses_are_numbered_and_described(tmp_path):
    fit, regimes = load("1/gaps-fit"), {"shift": jc.Shift(-1, above=0)}
    options = {"people": 512, **cases.QUIET}
    with analyses.short_chains():
        main, shifted = (fit.compare(regimes, dropout_shift=k, **options) for k in (None, -0.3))
    # Refitting takes long, and the report knows of it only from the calls.
    calls = main.origin.specification.replace(".compare(", ".trim(above=1.5, seed=3).compare(")
    trimmed = replace(main, origin=main.origin._replace(specification=calls))
    side = jc.side_by_side({"At random": main, "Shifted": shifted})
    results = main, shifted, trimmed, side, shifted.saie_grid(gap=[0, 1]), main.positivity()
    report = jc.report(fit, *results, path=tmp_path / "r.html", prob=0.9)

    first, second, third = (p for p in report.methods.split("\n\n") if p.startswith("Analysis"))
    assert ["we added −0.3" in own for own in (first, second, third)] == [False, True, False]
    assert third.startswith("Analysis 3. We refitted the models (seed 3) without the people")
    assert "under other assumptions (analysis 2)" in report.html
    assert "shifted in analysis 2" in report.html
    effect = shifted.summary(prob=0.9).query("estimand == 'pcie'").iloc[-1]
    for name in "outcome 2", "side_by_side":
        assert_prints(report.tables[name].iloc[-1, -1], effect)


def test_times_choose_the_rows():
    request = Request(Analysis(load("1/long-fit")), (), 0.95, None, [5, 2])
    assert cohorts.status_table(request).frame["wave"].tolist() == ["2", "5"]


def test_what_does_not_belong_is_refused_and_the_old_file_stays(tmp_path):
    fit, effects, path = load("2/events-fit"), load("2/events-effects"), tmp_path / "r.html"
    path.write_text("old")
    of_other_data = replace(effects, origin=effects.origin._replace(fit="other"))
    for arguments, options, error, message in [
        ([effects], {}, TypeError, "needs a fit"),
        ([load("2/pooled-fit")], {}, TypeError, "Give the fit that it was made from"),
        ([fit, "r.html"], {}, TypeError, "the file as path="),
        ([fit, load("1/trees-importance")], {}, TypeError, "cannot show a Profile"),
        ([fit, load("2/shapes-effects")], {}, ValueError, "another fit"),
        ([fit, of_other_data], {}, ValueError, "another fit"),
        ([fit, load("2/shapes-check").distributions], {}, ValueError, "part of another result"),
        ([fit], {"by": "regoin"}, ValueError, "Did you mean 'region'"),
        ([fit], {"times": [7]}, ValueError, "some of the time points"),
        ([fit], {"prob": 95}, ValueError, "between 0 and 1"),
        ([load("1/trees-fit")], {"times": [1]}, ValueError, "is for a g-computation"),
    ]:
        with pytest.raises(error, match=message):
            jc.report(*arguments, path=path, **options)
    assert path.read_text() == "old"
