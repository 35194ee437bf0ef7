import pytest

import jaxcausal as jc
from jaxcausal.survival.inference import sampler


class PreparedError(Exception):
    """Ends a fit once its data are ready."""


def test_preparing_tables_of_nearby_sizes_compiles_nothing_new(monkeypatch, compilations):
    def stop(*arguments):
        raise PreparedError

    monkeypatch.setattr(sampler.Target, "of", stop)
    for people in (150, 153):
        followup = jc.datasets.subcohort_study(seed=0, people=people).followup(range(80))
        compilations.clear()
        with pytest.raises(PreparedError):
            jc.WeibullPH("bmi + smoker").fit(followup, seed=0, progress=False)
    assert not compilations
