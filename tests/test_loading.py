import datetime
import decimal
import fractions
import hashlib
import io
import json
import re
import shutil
import uuid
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
from tests import analyses

SAVED = Path(__file__).parent / "saved" / "format1"
EFFECTS = SAVED / "gformula-effects.nc"


def round_trip(value):
    encode = Encoder()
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
    assert tree.attrs["format_version"] == 1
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
        file.attrs["format_version"] = 2
    with pytest.raises(jc.FileError, match=re.escape(f"{path} is of format 2")):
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
