"""A result remembers the warnings and the software of the calls that made it."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.common.notices import keeps_warnings, listening, warn
from jaxcausal.results.origin import recorded
from jaxcausal.results.profile import Profile

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Doses:
    @keeps_warnings
    def __init__(self, *values):
        self.values = np.array(values, float)
        if self.values.max() > 100:
            warn("A dose is high.")


@dataclass(frozen=True)
class Model:
    @recorded
    def fit(self, doses):
        warn("The chains are short.", jc.ConvergenceWarning)
        fit = Profile("dose", "Dose", pd.Index(["mean"]), doses.values[None, :, None], curve=False)
        run = SimpleNamespace(schedule=SimpleNamespace(draws=len(doses.values), thin=1))
        object.__setattr__(fit, "sampled", SimpleNamespace(run=run))
        return fit


@recorded
def gather(results):
    return Profile("none", "None", pd.Index(["zero"]), np.zeros((1, 1, 1)), curve=False)


def log(result):
    return [(step.name, *own) for step in result.origin.steps for own in step.warnings]


def test_hidden_warnings_are_kept_through_later_calls_and_a_file(tmp_path):
    fit = Model().fit(Doses(1, 200))
    expected = [
        ("Doses", "UserWarning", "A dose is high."),
        ("fit", "ConvergenceWarning", "The chains are short."),
    ]
    assert log(fit) == log(gather({"a": fit, "b": fit})) == expected
    fit.save(tmp_path / "fit.nc")
    assert jc.load(tmp_path / "fit.nc").origin == fit.origin
    assert f"JAX {version('jax')}" in fit.origin.steps[-1].software


def test_the_digest_tells_fits_of_one_specification_to_other_data():
    first, again, other = (Model().fit(Doses(1, last)).origin for last in (2, 2, 3))
    assert first == again
    assert first.specification == other.specification
    assert first.fit != other.fit


def test_a_listener_hears_neither_other_threads_nor_what_follows_an_error():
    with listening() as heard, ThreadPoolExecutor(1) as pool:
        pool.submit(warn, "Elsewhere.").result()
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(UserWarning),
        listening() as stopped,
    ):
        warn("Here.")
    warn("Later.")
    assert heard == []
    assert [own.message for own in stopped] == ["Here."]
