import datetime
import decimal
import fractions
import gc
import hashlib
import io
import json
import os
import re
import shutil
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import arviz as az
import h5netcdf
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpyro import distributions as dist

import jaxcausal as jc
from benchmarks.worlds import REGIMES, WORLDS
from jaxcausal.loading import CLASSES
from jaxcausal.results.codec import Decoder, Encoder
from jaxcausal.results.idata import data_tree
from tests import analyses

SAVED = Path(__file__).parent / "saved" / "format1"
EFFECTS = SAVED / "gformula-effects.nc"


def round_trip(value):
    encode = Encoder(CLASSES)
    text = json.dumps(encode(value))
    return Decoder([array.copy() for array in encode.arrays], CLASSES)(json.loads(text))


def assert_as_recorded(result, path, within):
    recorded = pd.read_csv(path.with_suffix(".csv"))
    found = pd.read_csv(io.StringIO(result.summary().to_csv()))
    columns = recorded.columns.drop(["mcse", "ess", "r_hat"])
    pd.testing.assert_frame_equal(found[columns], recorded[columns], rtol=within, atol=within)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_every_file_of_format_1_opens_here_and_in_arviz(path):
    result, tree = jc.load(path), az.from_netcdf(path)
    assert_as_recorded(result, path, 1e-5)
    assert result.plot().axes
    assert tree.attrs["format_version"] == 2
    assert (tree.attrs["specification"], tree.attrs["seed"]) == result.origin
    assert ".fit(" in result.origin.specification
    assert result.origin.seed == "1"
    assert len(az.summary(tree, kind="stats"))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["trees", "gformula", "weibull", "indication"])
def test_a_fit_drops_straight_into_arviz(name):
    idata = jc.load(SAVED / f"{name}-fit.nc").idata
    assert az.plot_trace(idata).viz
    assert az.plot_ppc_interval(idata).viz
    assert np.isfinite(idata["log_likelihood"].to_dataset().to_dataarray()).all()
    pyplot.close("all")


@pytest.mark.parametrize("name", ["trees", "gformula", "weibull", "indication"])
def test_a_fit_of_format_1_gives_the_answers_that_it_gave(name):
    for key, result in analyses.answers(name, jc.load(SAVED / f"{name}-fit.nc")).items():
        if key != "imputed":
            assert_as_recorded(result, SAVED / f"{name}-{key}.nc", 2e-3)


ANSWER = """
import sys
import jaxcausal as jc
from tests import analyses

for name in analyses.MODELS:
    for key, result in analyses.answers(name, jc.load(f"{sys.argv[1]}/{name}.nc")).items():
        result.save(f"{sys.argv[1]}/{name} {key}.nc")
"""


@pytest.mark.slow
def test_a_loaded_fit_answers_exactly_as_the_original_in_another_process(tmp_path):
    found = {
        name: analyses.analyse(name, draws=30, warmup=60, chains=2) for name in analyses.MODELS
    }
    for name, results in found.items():
        results["fit"].save(tmp_path / f"{name}.nc")
    assert analyses.run_python(ANSWER, tmp_path).wait() == 0
    for name, results in found.items():
        for key, result in results.items():
            loaded = jc.load(tmp_path / f"{name} {key}.nc")
            analyses.assert_same(loaded, result)
            assert loaded.origin == result.origin
            assert loaded.idata.equals(result.idata)


def test_the_other_kinds_of_result_come_back(tmp_path):
    table = WORLDS["linear"].table(0, 200)
    table = table.assign(
        id="secret " + table["id"].astype(str), risk=table["risk"].where(table["wave"] < 2)
    )
    names = {"id": "id", "time": "wave", "treatment": "dose", "outcome": "score"}
    cohort = jc.Cohort(table, **names, baseline="male", covariates="risk", missing="truncate")
    on = {"treated": "on_drug", "on": "x1"}
    with analyses.short_chains():
        fit = jc.GFormula(jc.GLM()).fit(cohort, draws=20, seed=jax.random.key(3), progress=False)
        effects = fit.compare(REGIMES, by="male", **analyses.QUIET)
        pooled = fit.impute_forward("risk", imputations=2, **analyses.QUIET)
        matched = jc.indication.risk_set_match(
            analyses.records(), **on, windows=6, horizon=6, seed=0
        )
    assert fit.origin.seed == "key([0, 3])"
    anonymous = [
        effects,
        effects.between_groups(),
        effects.saie_grid(gap=[0, 1]),
        jc.side_by_side({"main": effects}),
        fit.check(**analyses.QUIET),
        matched,
    ]
    for result in [*anonymous, pooled, jc.indication.match(analyses.records(), **on, seed=0)]:
        result.save(path := tmp_path / "result.nc")
        analyses.assert_same(jc.load(path), result)
        assert jc.load(path).plot().axes
        assert (b"secret" in path.read_bytes()) == (result is pooled)


def test_a_hazards_file_holds_no_column_that_the_model_does_not_use(tmp_path):
    table = jc.datasets.subcohort_study(seed=0, people=150).table.assign(
        name="Secret", phone=5551234.5
    )
    followup = jc.FollowUp(table, id="id", start="entry_age", stop="exit_age", event="died")
    with analyses.short_chains():
        jc.WeibullPH("bmi").fit(followup, draws=10, **analyses.QUIET).save(tmp_path / "fit.nc")
    contents = (tmp_path / "fit.nc").read_bytes()
    assert table["bmi"].to_numpy()[0].tobytes() in contents
    assert b"Secret" not in contents
    assert np.float64(5551234.5).tobytes() not in contents


def test_tables_keep_their_types():
    table = pd.DataFrame(
        {
            "int": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "text": ["é", None, ""],
            ("a", 1): pd.Categorical(["z", None, "a"], ["z", "m", "a"], ordered=True),
            2: pd.cut([1, 5, 9], 2),
            "when": pd.to_datetime(["2020-01-01", None, "2021-03-04"]),
            "zoned": pd.date_range("2020", periods=3, tz="UTC"),
            "mixed": [decimal.Decimal("1.10"), uuid.UUID(int=7), datetime.date(2020, 1, 2)],
            "spans": pd.Series([datetime.timedelta(3, 0, 7), np.nan, "x"], dtype=object),
            "big": [2**62 + 1, -1, 0],
            "real": [np.inf, np.nan, 0.1],
        }
    )
    indexes = [
        pd.RangeIndex(3),
        pd.period_range("2020", periods=3, freq="Q"),
        pd.Index(["a", 1, (2, 3)], name="id", tupleize_cols=False),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["x", None]),
        pd.CategoricalIndex(["a", "b", "a"]),
    ]
    for index in indexes:
        for own in table.set_axis(index), table.set_axis(index)[:0]:
            pd.testing.assert_frame_equal(round_trip(own), own, check_exact=True)
    with pytest.raises(TypeError, match=r"Column 'share'.*a Fraction such as"):
        round_trip(pd.Index([fractions.Fraction(1, 3)], name="share"))


@pytest.mark.parametrize(
    "prior",
    [
        jc.Triangular(0, 0.046, 0.046),
        dist.Gamma(2, 30),
        dist.LogNormal(-3, 1),
        dist.Beta(2, 30),
        dist.StudentT(4, 0, 2),
        dist.HalfCauchy(2),
        dist.Uniform(0, 3),
        dist.TruncatedNormal(0, 1, low=0),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_priors_come_back(prior):
    assert round_trip(prior).log_prob(0.04) == prior.log_prob(0.04)


def test_a_prior_that_cannot_be_rebuilt_is_named():
    prior = dist.TransformedDistribution(dist.Normal(), dist.transforms.ExpTransform())
    assert repr(round_trip(prior)).startswith("TransformedDistribution(")


def test_a_damaged_foreign_or_newer_file_is_named(tmp_path):
    path, whole = tmp_path / "my fit.nc", EFFECTS.read_bytes()
    inside = whole.rindex(jc.load(EFFECTS).draws["pcie"][0, 0, 1, 1].tobytes()[:8])
    for contents in b"", b"a,b\n", whole[:-900], whole[:inside] + b"??" + whole[inside + 2 :]:
        path.write_bytes(contents)
        with pytest.raises(jc.FileError, match=re.escape(f"{path} is damaged")):
            jc.load(path)
    jc.load(EFFECTS).idata.to_netcdf(path)
    with pytest.raises(jc.FileError, match="not one that jaxcausal saved"):
        jc.load(path)
    shutil.copy(EFFECTS, path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(jc.FileError, match=re.escape(f"{path} is of format 3")):
        jc.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"gformula.Posterior"', '"subprocess.Popen"  '), ('"Gt"', '"os"'), ('"tuple"', '"eval" ')],
)
def test_a_file_that_names_unlisted_code_is_refused(tmp_path, old, new):
    path = shutil.copy(SAVED / "gformula-fit.nc", tmp_path)
    with h5netcdf.File(path, "a") as file:
        group = file["jaxcausal"]
        manifest = group["manifest"][:].tobytes().replace(old.encode(), new.encode())
        group["manifest"][:] = np.frombuffer(manifest, np.uint8)
        group.attrs["sha256"] = hashlib.sha256(
            manifest + group["arrays"][:-1].tobytes()
        ).hexdigest()
    with pytest.raises((jc.FileError, KeyError), match=new.strip(' "')):
        jc.load(path).compare({}, **analyses.QUIET)


FAIL = """
import os, resource, signal, sys
import jaxcausal as jc

result = jc.load(sys.argv[1])
if sys.argv[3] == "killed":
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    result.save(sys.argv[2])
except OSError:
    sys.exit(28)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("killed", -9), ("full", 28)])
def test_a_kill_or_a_full_disk_leaves_the_old_file_whole(tmp_path, how, status):
    path = Path(shutil.copy(SAVED / "trees-importance.nc", tmp_path))
    assert analyses.run_python(FAIL, EFFECTS, path, how).wait() == status
    assert path.read_bytes() == (SAVED / "trees-importance.nc").read_bytes()


def test_saving_again_keeps_a_files_permissions_and_works_while_arviz_has_it_open(tmp_path):
    path = Path(shutil.copy(SAVED / "trees-importance.nc", tmp_path))
    path.chmod(0o600)
    with az.from_netcdf(path):
        jc.load(EFFECTS).save(path)
        assert jc.load(path).regimes[0] == "natural"
    assert path.stat().st_mode & 0o777 == 0o600
    for folder in tmp_path, f"{tmp_path}/new/":
        with pytest.raises(IsADirectoryError, match="is a folder"):
            jc.load(EFFECTS).save(folder)
    assert list(tmp_path.iterdir()) == [path]


def test_a_loaded_fit_takes_one_row_as_a_dict_and_refuses_a_path_that_it_might_misread():
    trees, row = jc.load(SAVED / "trees-fit.nc"), analyses.regression_table()[:1]
    for one in row.iloc[0], row.iloc[0].to_dict():
        np.testing.assert_array_equal(trees.predict(one), trees.predict(row))
    hazard, path = jc.load(SAVED / "weibull-fit.nc"), {"bmi": 25, "smoker": 1}
    with pytest.raises(jc.DataError, match="stray spaces"):
        hazard.survival(path | {"entry_age ": 50})
    with pytest.raises(jc.DataError, match="several people"):
        hazard.survival(pd.DataFrame(path | {"id": [1, 2], "entry_age": [50, 60]}))


def test_results_with_nothing_in_them_are_saved(tmp_path):
    with analyses.short_chains():
        linear_fit = analyses.linear(draws=10, **analyses.QUIET)
        followup = jc.datasets.subcohort_study(seed=0, people=150).followup()
        hazard = jc.WeibullPH("1").fit(followup, draws=10, **analyses.QUIET)
        natural = linear_fit.compare({}, **analyses.QUIET)
    for result in hazard, hazard.imputed(), hazard.process(), linear_fit.imputed(), natural:
        result.save(tmp_path / "result.nc")
        analyses.assert_same(jc.load(tmp_path / "result.nc"), result)


@pytest.mark.parametrize("mode", [0o444, 0o400, 0o464])
def test_a_write_protected_file_is_not_replaced_even_through_a_link(tmp_path, mode):
    (path := tmp_path / "final.nc").write_bytes(b"published")
    path.chmod(mode)
    (link := tmp_path / "link.nc").symlink_to(path)
    for given in path, link:
        with pytest.raises(PermissionError, match=f"write-protected.*{re.escape(str(given))}"):
            jc.load(EFFECTS).save(given)
    assert path.read_bytes() == b"published"
    assert set(tmp_path.iterdir()) == {path, link}


def test_a_failure_to_write_names_the_users_path(tmp_path, monkeypatch):
    def read_only(path, *arguments, real=Path.open, **options):
        if path.parent == tmp_path:
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, *arguments, **options)

    effects, path = jc.load(EFFECTS), tmp_path / "effects.nc"
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match=r"not an ordinary file.*pipe"):
        effects.save(pipe)
    assert pipe.is_fifo()
    effects.save(longest := tmp_path / ("n" * 255))
    analyses.assert_same(jc.load(longest), effects)
    # No folder is closed to an administrator, who may be running the tests.
    monkeypatch.setattr(Path, "open", read_only)
    with pytest.raises(PermissionError) as caught:
        effects.save(path)
    assert str(caught.value) == f"[Errno 13] Permission denied: '{path}'"


def test_a_damaged_header_gives_one_error_and_prints_nothing(tmp_path, monkeypatch):
    whole, path, ignored = EFFECTS.read_bytes(), tmp_path / "effects.nc", []
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    header = whole.index(b"OHDR")
    for k in range(header, header + 100, 10):
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 255]) + whole[k + 1 :])
        with pytest.raises(jc.FileError, match="is damaged"):
            jc.load(path)
    gc.collect()
    assert not ignored


def test_any_names_and_labels_go_into_netcdf_and_stay_distinct(tmp_path):
    names = ["a/b", "a_b", "a\nb", "chain", "draw", "time", "time_2", "", ".", "end ", "\udce9"]
    names += ["é" * 300, "é" * 301, "µg per l"]
    labels = ["a/b", "a\0b", ""]
    draws = {name: np.full((1, 2, 3), float(k)) for k, name in enumerate(names)}
    tree = data_tree({"posterior": draws}, dict.fromkeys(names, ("time",)), {"time": labels})
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with az.from_netcdf(tmp_path / "tree.nc") as stored:
        found = {name: own.load() for name, own in stored["posterior"].data_vars.items()}
    assert sorted(own.mean().item() for own in found.values()) == list(range(len(names)))
    assert all(own.dims == ("chain", "draw", "time") for own in found.values())
    for name in "a_b", "time_2", "µg per l":
        assert found[name].mean() == names.index(name)
    assert found["a_b_2"].attrs["long_name"] == "a/b"
    assert found["a_b"]["time"].values.tolist() == ["a/b", r"a\x00b", ""]


def test_effects_of_a_treatment_with_a_slash_in_its_name_are_saved(tmp_path):
    effects = jc.load(EFFECTS)
    share = effects.draws["intervened"]
    effects = replace(effects, draws=effects.draws | {"intervened_sbp mm/Hg": share})
    np.testing.assert_array_equal(effects.idata["posterior"]["intervened_sbp mm_Hg"], share)
    effects.save(tmp_path / "effects.nc")
    assert list(jc.load(tmp_path / "effects.nc").draws) == list(effects.draws)


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    class Mine(type(profile := jc.load(SAVED / "trees-importance.nc"))):
        pass

    odd_zone = datetime.timezone(datetime.timedelta(hours=1), "clinic time")
    for result in (
        replace(profile, curve=jc.learners.Gaussian(0.0, 1.0)),
        replace(profile, curve=np.zeros(2, jax.numpy.bfloat16)),
        replace(profile, curve=pd.date_range("2020", periods=2, tz=odd_zone)),
        Mine(**vars(profile)),
    ):
        with pytest.raises(TypeError, match=r"cannot hold|could not be loaded"):
            result.save(tmp_path / "result.nc")
    assert not list(tmp_path.iterdir())


def test_a_listed_prior_around_one_that_cannot_be_rebuilt_is_named():
    inner = dist.TransformedDistribution(dist.Normal(), dist.transforms.ExpTransform())
    assert "TransformedDistribution(" in repr(round_trip(inner.expand([2])))


def test_learners_that_loading_would_ignore_are_refused():
    path = SAVED / "gformula-fit.nc"
    assert jc.load(path, learners={"score": jc.SoftBART(trees=3)}).learners["score"].trees == 3
    with pytest.raises(ValueError, match="'score' does not reproduce"):
        jc.load(path, learners={"score": jc.SoftBART(trees=4)})
    with pytest.raises(ValueError, match="does not reproduce"):
        jc.load(path, learners=jc.GLM())
    with pytest.raises(ValueError, match="learner for 'Score'"):
        jc.load(path, learners={"Score": jc.GLM()})
    with pytest.raises(ValueError, match="Leave out learners="):
        jc.load(EFFECTS, learners=jc.GLM())
