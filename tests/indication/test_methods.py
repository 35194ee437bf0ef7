"""A report's methods say what was fitted."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import jaxcausal as jc
from jaxcausal.reporting.models.indication import _matching
from tests import analyses

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.slow
def test_a_trend_with_no_bends_is_not_called_a_spline(tmp_path):
    fit = jc.load(SAVED / "format1" / "kalman-fit.nc")
    assert len(fit.posterior.design.data.clock.trend) == 3
    with analyses.short_chains():
        methods = jc.report(fit, path=tmp_path / "report.html").methods
    assert "spline" not in methods
    assert "terms for the first period" in methods


def test_a_fit_to_the_matched_alone_is_not_said_to_hold_everyone():
    everyone = jc.datasets.indication_study(seed=0, people=200, window=5, horizon=5).followup()
    matching = jc.indication.match(everyone, treated="on_drug", on="x1", seed=0)
    analysis = SimpleNamespace(result=matching, call={"on": "x1", "seed": 0})
    alone = jc.FollowUp(matching.followup.table, id="id", start="start", stop="stop", event="died")
    assert "held everyone" in _matching(analysis, everyone)
    assert "held only the matched" in _matching(analysis, alone)
