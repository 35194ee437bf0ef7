import pickle
from dataclasses import replace

import numpy as np
import pytest

import jaxcausal as jc
from jaxcausal.results import fit as fitting
from jaxcausal.runtime import hardware
from jaxcausal.sampling.chains import Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint
from jaxcausal.sampling.continuation import Sampled
from jaxcausal.sampling.seeds import as_key
from tests import analyses
from tests.chains import run_chains
from tests.sampling.test_checkpoint import JOBS

RUN = Run(as_key(0), Schedule(draws=70, warmup=11, chains=3, thin=3))


def unbroken(**lengths):
    return run_chains(JOBS, replace(RUN, schedule=replace(RUN.schedule, **lengths)))


@pytest.mark.parametrize("vectorised", [False, True])
def test_chains_that_go_on_are_those_of_a_longer_run(vectorised):
    with hardware.vectorised(vectorised):
        first = Sampled.of(JOBS, RUN)
        longer = first.extended(5, progress=False).extended(80, progress=False)
        np.testing.assert_array_equal(longer.read(), unbroken(draws=155))
        both = first.doubled().doubled().extended(9, progress=False)
        np.testing.assert_array_equal(both.read(), unbroken(draws=79, thin=12))
        np.testing.assert_array_equal(first.read(), unbroken())


def test_a_checkpoint_keeps_every_doubling(tmp_path):
    def sample(jobs):
        run = replace(RUN, checkpoint=Checkpoint(tmp_path / "chains", "a"))
        return Sampled.of(jobs, run).doubled().doubled()

    sample(JOBS)
    # With other data, only draws read from the file can be the same.
    others = [job._replace(data=np.float32(9)) for job in JOBS]
    np.testing.assert_array_equal(sample(others).read(), unbroken(thin=12))
    longer = sample(JOBS).extended(4, progress=False)
    np.testing.assert_array_equal(longer.read(), unbroken(draws=74, thin=12))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "trees"))
        for name in ("trees", "gformula", "weibull", "indication")
    ],
)
def test_an_extended_fit_is_the_longer_fit(name, tmp_path):
    sample, ask = analyses.MODELS[name]
    with analyses.short_chains():
        short, long = (sample(draws=n, warmup=20, chains=2, **analyses.QUIET) for n in (15, 40))
        before = short.summary()
        extended = short.extend(progress=False).extend(10, progress=False)
        analyses.assert_same(extended, long)
        answers = ask(extended)
    assert short.summary().equals(before)
    assert extended.origin.fit == long.origin.fit != short.origin.fit
    written = jc.report(extended, *answers.values(), path=tmp_path / "report.html")
    assert "kept 40 draws per chain" in written.methods
    extended.save(tmp_path / "fit.nc")
    analyses.assert_same(loaded := jc.load(tmp_path / "fit.nc"), long)
    with pytest.raises(ValueError, match="came from a file"):
        loaded.extend()


def test_only_a_fit_of_no_given_length_runs_on_and_then_up_to_the_cap(monkeypatch):
    def thin(verdicts, **options):
        monkeypatch.setattr(fitting, "is_precise", lambda _, said=iter(verdicts): next(said))  # noqa: B008
        with analyses.short_chains():
            fit = analyses.trees(warmup=20, chains=2, **analyses.QUIET, **options)
        assert fit.draws.noise.shape == (2, 1000)
        assert f"draws=1000, warmup=20, chains=2, thin={fit.sampled.run.schedule.thin}" in str(
            fit.origin
        )
        return fit.sampled.run.schedule.thin

    assert thin([True]) == thin([], draws=1000) == thin([], thin=1) == 1
    assert thin([False, True]) == 2
    assert thin([False] * 9) == 128


def test_extending_cures_the_warning_and_a_fit_can_still_be_pickled():
    with pytest.warns(jc.ConvergenceWarning, match=r"fit\.extend\(\)"):
        fit = analyses.trees(draws=20, warmup=200, thin=4, **analyses.QUIET)
    longer = fit.extend(980, progress=False)
    assert longer.summary()["ess"].min() > 100
    analyses.assert_same(pickle.loads(pickle.dumps(longer)), longer)
    with pytest.raises(ValueError, match="draws"):
        fit.extend(0)
