import re
import signal
import time
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import jaxcausal as jc
from benchmarks.worlds import WORLDS
from jaxcausal.runtime import hardware
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint, Reached
from jaxcausal.sampling.seeds import as_key
from tests import analyses
from tests.chains import run_chains
from tests.sampling.test_chains import Walk

JOBS = [Job(Walk(), np.full(3, k, np.float32), np.float32(1 + k)) for k in range(2)]
RUN = Run(as_key(0), Schedule(draws=300, warmup=11, chains=3, thin=2))


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("calls", [1, 2, 5])
def test_an_interrupted_run_goes_on_from_where_it_was(tmp_path, calls, vectorised):
    class Interrupted(Checkpoint):
        left = calls

        def record(self, chains):
            super().record(chains)
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt

    path = tmp_path / "new folder" / "chains"
    with hardware.vectorised(vectorised):
        with pytest.raises(KeyboardInterrupt):
            run_chains(JOBS, replace(RUN, checkpoint=Interrupted(path, "a")))
        resumed = Checkpoint(path, "a")
        assert 0 < sum(own.sweeps for own in resumed.chains.values()) < 6 * RUN.schedule.sweeps
        draws = run_chains(JOBS, replace(RUN, checkpoint=resumed))
        np.testing.assert_array_equal(draws, run_chains(JOBS, RUN))
        # With other data, only draws read from the file can be the same.
        others = [job._replace(data=np.float32(9)) for job in JOBS]
        again = run_chains(others, replace(RUN, checkpoint=Checkpoint(path, "a")))
    np.testing.assert_array_equal(again, draws)


def test_a_full_disk_warns_and_the_fit_goes_on(tmp_path, monkeypatch):
    run = replace(RUN, checkpoint=Checkpoint(tmp_path / "chains", "a"))

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.warns(UserWarning, match="was not updated.*No space"):
        draws = run_chains(JOBS, run)
    np.testing.assert_array_equal(draws, run_chains(JOBS, RUN))
    assert [path.name for path in tmp_path.iterdir()] == ["chains"]
    monkeypatch.undo()
    assert not Checkpoint(tmp_path / "chains", "a").chains


@pytest.mark.slow
def test_another_request_or_file_is_refused_and_left_alone(tmp_path):
    path, table = tmp_path / "chains", WORLDS["linear"].table(0, 200)

    def fit(table=table, learner=jc.GLM(), **options):  # noqa: B008
        names = {"id": "id", "time": "wave", "treatment": "dose", "outcome": "score"}
        cohort = jc.Cohort(table, **names, missing="truncate")
        with analyses.short_chains():
            settings = analyses.QUIET | {"draws": 20, "warmup": 5, "checkpoint": path} | options
            return jc.GFormula(learner).fit(cohort, **settings)

    first, before = fit(), path.read_bytes()
    analyses.assert_same(first, fit(table.sample(frac=1, random_state=0, ignore_index=True)))
    changed = table.assign(score=table["score"].mask(table.index == 7, 0))
    for other in {"table": changed}, {"learner": jc.GLM(link="logit")}, {"seed": 2}, {"thin": 3}:
        with pytest.raises(ValueError, match=f"{re.escape(str(path))} was made from other data"):
            fit(**other)
    assert path.read_bytes() == before
    for contents in b"id,time\n", b"", before[:-50], before[:200] + b"?" + before[201:]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="is not a checkpoint, or is damaged"):
            fit()
        assert path.read_bytes() == contents


def test_a_checkpoint_is_written_and_read_as_numpy_2_0_does_it(tmp_path, monkeypatch):
    def savez(file, *arrays, **named):
        """Before NumPy 2.2, every keyword names an array."""
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in (named | {f"arr_{k}": a for k, a in enumerate(arrays)}).items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)

    monkeypatch.setattr(np, "savez", savez)
    written(tmp_path / "chains")
    assert_as_written(Checkpoint(tmp_path / "chains", "a"))


def written(path):
    checkpoint = Checkpoint(path, "a")
    checkpoint.record({3: Reached(7, [np.arange(4.0)], [np.ones((2, 1))])})
    checkpoint.flush()
    return path.read_bytes()


def assert_as_written(checkpoint):
    np.testing.assert_equal(checkpoint.chains, {3: (7, [np.arange(4.0)], [np.ones((2, 1))])})


def test_any_damaged_byte_is_harmless_or_is_called_damage(tmp_path):
    whole, refusals = written(path := tmp_path / "chains"), []
    for k, byte in enumerate(whole):
        path.write_bytes(whole[:k] + bytes([byte ^ 9]) + whole[k + 1 :])
        try:
            assert_as_written(Checkpoint(path, "a"))
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(whole) / 2
    assert all("is not a checkpoint, or is damaged" in refusal for refusal in refusals)


def test_a_write_protected_checkpoint_is_read_and_never_replaced(tmp_path):
    before = written(path := tmp_path / "chains")
    path.chmod(0o444)
    assert_as_written(checkpoint := Checkpoint(path, "a"))
    with pytest.warns(UserWarning, match="was not updated.*write-protected"):
        checkpoint.record({0: Reached(1, [], [])}) or checkpoint.flush()
    assert path.read_bytes() == before


FIT = """
import signal, sys
from jaxcausal.runtime import limits
from jaxcausal.sampling import checkpoint
from tests import analyses

checkpoint.SECONDS_BETWEEN = 0.05
limits.cores = lambda: 1  # so that it lasts long enough on any machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
fit = analyses.analyse(sys.argv[2], checkpoint=sys.argv[1] + "/chains", **eval(sys.argv[3]))["fit"]
fit.save(sys.argv[1] + "/fit.nc")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("linear", {"draws": 60, "warmup": 4000, "thin": 150}),
        pytest.param("weibull", {"draws": 400, "thin": 30}, marks=pytest.mark.long),
    ],
)
def test_a_process_killed_at_random_moments_ends_with_the_same_draws(tmp_path, name, options):
    rng, path, sweeps = np.random.default_rng(0), tmp_path / "chains", [0]

    def done():
        with np.load(path) as stored:
            return stored["index"].reshape(-1, 4)[:, 1].sum()

    for how in signal.SIGKILL, signal.SIGINT, signal.SIGKILL:
        process = analyses.run_python(FIT, tmp_path, name, options)
        while not (path.exists() and done() > sweeps[-1]):
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.6))
        process.send_signal(how)
        assert process.wait(30) == -how
        sweeps.append(done())
    assert analyses.run_python(FIT, tmp_path, name, options).wait() == 0
    assert np.all(np.diff([*sweeps, done()]) > 0)
    analyses.assert_same(jc.load(tmp_path / "fit.nc"), analyses.analyse(name, **options)["fit"])
