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
from jaxcausal.learners import Encoding
from jaxcausal.migration import from_format_1
from jaxcausal.results import archive, codec
from jaxcausal.results.document import DocumentError, Fields
from jaxcausal.results.idata import data_tree
from jaxcausal.results.request import identify
from tests import analyses
from tests.saved import cases

FOLDER = Path(__file__).parent / "saved"
SAVED = FOLDER / "format1"
EFFECTS = SAVED / "gformula-effects.nc"
FILES = sorted(FOLDER.glob("format*/*.nc"))
NEW_FIT = FOLDER / "format2" / "events-fit.nc"


def short_name(path):
    return f"{path.parent.name}-{path.stem}"


def without_learners(path):
    return archive.read(path, {1: from_format_1})


def through_json(document):
    manifest, stored = archive.pack(document)
    return archive.unpack(json.loads(manifest), stored)


def round_trip(value):
    if isinstance(value, pd.DataFrame):
        return codec.read_table(Fields(through_json(codec.write_table(value))))
    return codec.read_value(Fields(through_json({"value": codec.write_value(value)})), "value")


def contents(path):
    """A file's manifest, and the bytes of its arrays."""
    with h5netcdf.File(path, "r") as file:
        group = file["jaxcausal"]
        return json.loads(group["manifest"][:].tobytes()), group["arrays"][:-1]


def rewrite(path, manifest, stored):
    """Write a file with a true checksum."""
    text = json.dumps(manifest).encode()
    with h5netcdf.File(path, "w") as file:
        file.attrs["format_version"] = archive.FORMAT
        group = file.create_group("jaxcausal")
        group.dimensions = {"character": len(text), "byte": len(stored) + 1}
        group.create_variable("manifest", ("character",), data=np.frombuffer(text, np.uint8))
        group.create_variable("arrays", ("byte",), np.uint8)[:-1] = stored
        group.attrs["sha256"] = hashlib.sha256(text + stored.tobytes()).hexdigest()
    return path


def groups_of(node, path=""):
    """Each group of fields in a document, with its path."""
    if isinstance(node, dict):
        yield path, node
    if isinstance(node, dict | list):
        for name, own in node.items() if isinstance(node, dict) else enumerate(node):
            yield from groups_of(own, f"{path}{name}/")


def assert_as_recorded(result, path, within):
    """Later versions may add estimands, but must keep every recorded one."""
    recorded = pd.read_csv(path.with_suffix(".csv"))
    found = pd.read_csv(io.StringIO(result.summary().to_csv()))
    columns = recorded.columns.drop(["mcse", "ess", "r_hat"], errors="ignore")
    if "estimand" in recorded:
        found = found[found["estimand"].isin(recorded["estimand"])].reset_index(drop=True)
        columns = columns.drop("Unnamed: 0")
    pd.testing.assert_frame_equal(found[columns], recorded[columns], rtol=within, atol=within)


@pytest.mark.parametrize("path", FILES, ids=short_name)
def test_every_saved_file_keeps_its_summary_and_its_origin(path):
    result = without_learners(path)
    assert_as_recorded(result, path, 1e-5)
    with h5netcdf.File(path, "r") as file:
        assert (file.attrs["specification"], file.attrs["seed"]) == result.origin[:2]
        assert file.attrs["format_version"] == int(path.parent.name.removeprefix("format"))


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=short_name)
def test_every_saved_file_is_plotted_and_opens_in_arviz(path):
    assert without_learners(path).plot().axes
    with az.from_netcdf(path) as tree:
        assert "posterior" in tree.children or path.stem == "matching-fit"


def test_files_use_the_names_of_the_format_and_no_others():
    """A change to these names is a new format, and needs a migration."""
    written = [archive.unpack(*contents(path)) for path in FILES if path.parent != SAVED]
    assert {document["kind"] for document in written} == set(archive.KINDS)
    written += [from_format_1(*contents(path)) for path in SAVED.glob("*.nc")]
    names = {name for document in written for _, group in groups_of(document) for name in group}
    assert sorted(names) == (FOLDER / "names.txt").read_text(encoding="utf-8").split()


@pytest.mark.parametrize("path", [p for p in FILES if p.stem != "own-fit"], ids=short_name)
def test_a_loaded_result_is_written_as_it_was_read(path):
    opening = from_format_1 if path.parent == SAVED else archive.unpack
    document = opening(*contents(path))
    again = through_json(archive.to_document(archive.from_document(document)))
    np.testing.assert_equal(again, document)


def test_loading_compiles_no_model_and_checks_no_table(monkeypatch):
    def refuse(*arguments, **keywords):
        raise AssertionError

    for owner, name in (jc.Cohort, "__init__"), (jc.FollowUp, "__init__"), (Encoding, "of"):
        monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setattr(jax.stages.Lowered, "compile", refuse)
    for path in FILES:
        assert without_learners(path).origin.specification


def test_a_loaded_table_has_every_attribute_of_a_new_one():
    loaded = jc.load(SAVED / "gaps-fit.nc").cohort
    assert vars(loaded).keys() == vars(cases.cohort(cases.visits())).keys()
    loaded, new = jc.load(SAVED / "matching-fit.nc").followup, cases.records()
    assert vars(loaded).keys() == vars(new).keys() | {"thinned", "rounds", "everyone"}


def test_a_fit_keeps_its_standardisation():
    document = archive.unpack(*contents(NEW_FIT))
    before = archive.from_document(document).posterior.layout.predictors.values
    document["standardisation"]["scale"] = 2 * document["standardisation"]["scale"]
    after = archive.from_document(document).posterior.layout.predictors.values
    np.testing.assert_allclose(2 * after, before, rtol=1e-6)


@pytest.mark.parametrize("name", ["events-effects", "probit-fit", "process-selection"])
def test_any_field_that_is_missing_or_unknown_is_named(name):
    document = archive.unpack(*contents(FOLDER / "format2" / f"{name}.nc"))
    distinct = {tuple(group): (path, group) for path, group in groups_of(document)}
    for path, group in distinct.values():
        for field in list(group):
            value = group.pop(field)
            with pytest.raises(DocumentError, match=re.escape(f"'{path}{field}' is missing")):
                archive.from_document(document)
            group[field] = value
        group["extra"] = 0
        with pytest.raises(DocumentError, match=re.escape(f"no field '{path}extra'")):
            archive.from_document(document)
        del group["extra"]


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("events-fit", "cohort/values"),
        ("events-fit", "standardisation/centre"),
        ("events-fit", "models/0/draws/coefficients"),
        ("events-fit", "fitted_means"),
        ("process-fit", "imputed"),
        ("process-fit", "hazard/slopes"),
        ("process-fit", "markov_models/0/term_means"),
        ("joint-fit", "assignment/centred_terms"),
        ("probit-fit", "draws/split_cut"),
    ],
)
def test_an_array_that_is_missing_unknown_or_of_the_wrong_shape_is_named(tmp_path, name, array):
    manifest, stored = contents(FOLDER / "format2" / f"{name}.nc")
    entry = manifest["arrays"].pop(array)
    shorter = [*entry["shape"][:-1], entry["shape"][-1] - 1]
    faults = {
        f"'{array}' is missing": {},
        "no array 'spare'": {array: entry, "spare": entry},
        f"'{array}' has the shape": {
            array: entry | {"shape": shorter, "stored": shorter, "order": sorted(entry["order"])}
        },
    }
    for message, listed in faults.items():
        path = tmp_path / "fit.nc"
        rewrite(path, manifest | {"arrays": manifest["arrays"] | listed}, stored)
        with pytest.raises(jc.FileError, match=message):
            jc.load(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("events-fit", '"gformula_fit"', '"subprocess.Popen"', "'kind' is 'subprocess.Popen'"),
        ("events-fit", '"age + dose"', '"age + print(1)"', "is not allowed"),
        ("events-fit", '"age + dose"', '"dose + age"', "but the formula gives"),
        ("events-fit", '"wave": 1, "level": 0', '"wave": 2, "level": 0', "needs a model of"),
        ("joint-fit", '"Uniform"', '"eval"', "'eval', which is not a distribution"),
    ],
)
def test_a_file_that_names_code_or_other_models_is_refused(tmp_path, name, old, new, message):
    manifest, stored = contents(FOLDER / "format2" / f"{name}.nc")
    changed = json.loads(json.dumps(manifest).replace(old, new))
    with pytest.raises(jc.FileError, match=message):
        jc.load(rewrite(tmp_path / "fit.nc", changed, stored))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["trees", "gformula", "weibull", "indication"])
def test_a_fit_drops_straight_into_arviz(name):
    idata = jc.load(SAVED / f"{name}-fit.nc").idata
    # ArviZ draws 40 panels at most, and a g-computation's coefficients are more.
    assert az.plot_trace(idata, var_names="fitted_mean" if name == "gformula" else None).viz
    assert az.plot_ppc_interval(idata).viz
    assert np.isfinite(idata["log_likelihood"].to_dataset().to_dataarray()).all()
    pyplot.close("all")


@pytest.mark.parametrize(
    "name",
    [
        "trees",
        "indication",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("gformula", "weibull")),
    ],
)
def test_a_fit_of_format_1_gives_the_answers_that_it_gave(name):
    for key, result in analyses.answers(name, jc.load(SAVED / f"{name}-fit.nc")).items():
        if key != "imputed":
            assert_as_recorded(result, SAVED / f"{name}-{key}.nc", 2e-3)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[] if path.stem == "hazard-fit" else pytest.mark.slow)
        for path in FILES
        if path.stem.removesuffix("-fit") in cases.CASES
    ],
    ids=short_name,
)
def test_a_fit_of_any_kind_gives_the_answers_that_it_gave(path):
    name = path.stem.removesuffix("-fit")
    with analyses.short_chains():
        fit = jc.load(path, learners=cases.OWN if name == "own" else None)
        for key, result in cases.CASES[name][1](fit).items():
            assert_as_recorded(result, path.with_stem(f"{name}-{key}"), 2e-3)


@pytest.mark.slow
def test_a_fit_of_format_1_is_trimmed_though_it_had_no_model_of_a_missing_outcome():
    with analyses.short_chains():
        trimmed = jc.load(SAVED / "gaps-fit.nc").trim(above=1.0, **analyses.QUIET)
    assert trimmed.summary().index.str.startswith("outcome_seen").any()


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_hazards_file_holds_no_column_that_the_model_does_not_use(tmp_path):
    table = jc.datasets.subcohort_study(seed=0, people=150).table.assign(
        name="Secret", phone=5551234.5
    )
    followup = jc.FollowUp(table, id="id", start="entry_age", stop="exit_age", event="died")
    with analyses.short_chains():
        jc.WeibullPH("bmi").fit(followup, draws=10, **analyses.QUIET).save(tmp_path / "fit.nc")
    written = (tmp_path / "fit.nc").read_bytes()
    assert table["bmi"].to_numpy()[0].tobytes() in written
    assert b"Secret" not in written
    assert np.float64(5551234.5).tobytes() not in written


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
        round_trip(pd.DataFrame({"share": [fractions.Fraction(1, 3)]}))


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


@pytest.mark.slow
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
        replace(profile, draws=np.zeros(profile.draws.shape, jax.numpy.bfloat16)),
        replace(profile, labels=pd.date_range("2020", periods=2, tz=odd_zone)),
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


def test_a_request_is_told_from_any_other_but_not_from_its_copy():
    def requests():
        table, grid = pd.DataFrame({"x": [1.0, 2.0], "g": ["a", "b"]}), np.arange(4.0).reshape(2, 2)
        tables = table, table[::-1], table.assign(g=["a", "c"]), table.rename(columns={"x": "y"})
        grids = (
            grid,
            grid.T,
            grid.ravel(),
            grid.astype(np.float32),
            np.broadcast_to(grid, (2, 2, 2)),
        )
        priors = dist.Normal(0, 1), dist.Normal(0, 2), dist.Cauchy(0, 1), jc.Triangular(0, 1, 2)
        models = jc.GLM(), jc.GLM(link="logit"), jc.WeibullPH("x", priors={"x": priors[0]})
        others = 1, 1.5, "1", None, (1,), [1], {1: 1}, jax.random.key(0), jax.random.key(1)
        return [*tables, *grids, *priors, *models, *others, cases.cohort(cases.visits()).content]

    found = list(map(identify, requests()))
    assert found == list(map(identify, requests()))
    assert len(set(found)) == len(found)
    assert not any(own.opaque for own in found)
    assert identify(print).opaque
