"""Each numeric column's shape is recognised from simulated data whose shape is known."""

import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc

PEOPLE = 1500


def carried(rng, before):
    return np.where(rng.random(PEOPLE) < 0.4, before, rng.normal(size=PEOPLE))


def standing(rng, before):
    fresh = rng.choice([2.5, 5, 10, 20], PEOPLE)
    return np.where((rng.random(PEOPLE) < 0.8) & (before % 2.5 == 0), before, fresh)


def read(make, **options):
    """Three waves of a column that `make` gives, from a baseline column or its own last value."""
    rng = np.random.default_rng(0)
    x, value, frames = rng.normal(size=PEOPLE), rng.normal(size=PEOPLE), []
    for wave in range(3):
        value = make(rng, value if make in (carried, standing) else x)
        frames.append(pd.DataFrame({"id": range(PEOPLE), "wave": wave, "x": x, "a": value}))
    table = pd.concat(frames).assign(y=rng.normal(size=3 * PEOPLE))
    return jc.Cohort(
        table, id="id", time="wave", baseline="x", treatment="a", outcome="y", accept="a", **options
    )


def dose(rng, x):
    return (rng.random(PEOPLE) < 0.6) * rng.lognormal(x / 2)


@pytest.mark.parametrize(
    ("make", "kind", "model"),
    [
        (lambda rng, x: rng.normal(x), "continuous", "normal"),
        (lambda rng, x: rng.normal(x**2), "continuous", "normal"),
        (lambda rng, x: rng.normal(140 + 5 * x, 15).round(), "continuous", "normal, whole, from 0"),
        (lambda rng, x: rng.normal(x, np.exp(x / 4)), "continuous", "learned shape"),
        (lambda rng, x: 3 * x + rng.exponential(size=PEOPLE), "continuous", "learned shape"),
        (lambda rng, x: rng.standard_t(4, PEOPLE), "continuous", "learned shape"),
        (lambda rng, x: rng.lognormal(x / 2, 0.5), "continuous", "learned shape, from 0"),
        (
            lambda rng, x: 100 * rng.beta(3, 1, PEOPLE),
            "continuous",
            "learned shape, from 0, up to 100",
        ),
        (
            lambda rng, x: rng.gamma(4, 0.3, PEOPLE).round(1),
            "continuous",
            "learned shape, steps of 0.1, from 0",
        ),
        (
            lambda rng, x: rng.negative_binomial(2, 0.2, PEOPLE),
            "count",
            "learned shape, whole, from 0",
        ),
        (lambda rng, x: rng.integers(1, 5, PEOPLE), "ordinal", "learned shape"),
        (dose, "continuous", "learned shape, from 0, mass at 0"),
        (
            lambda rng, x: np.minimum(rng.normal(x), 1.5),
            "continuous",
            "learned shape, up to 1.5, mass at 1.5",
        ),
        (carried, "continuous", "learned shape, often unchanged"),
        (standing, "ordinal", "learned shape, often unchanged"),
    ],
)
def test_each_shape_is_recognised_and_printed(make, kind, model):
    cohort = read(make)
    assert cohort.treatments[0].kind == kind
    assert {f"a: {model}", "y: normal"} <= set(repr(cohort).splitlines())


@pytest.mark.parametrize(
    ("kind", "model"), [("normal", "normal"), ("continuous", "learned shape, from 0")]
)
def test_a_declared_kind_overrides_a_few_numbers(kind, model):
    cohort = read(lambda rng, x: rng.integers(1, 5, PEOPLE), kinds={"a": kind})
    assert f"a: {model}" in repr(cohort).splitlines()


def test_a_declared_count_may_exceed_the_few_numbers_seen():
    shape = read(lambda rng, x: rng.poisson(1, PEOPLE), kinds={"a": "count"}).treatments[0].shape
    assert (shape.numbers, shape.step, shape.low, shape.high) == ((), 1, 0, np.inf)


@pytest.mark.parametrize(
    ("kind", "words"), [("count", "not a whole number from 0 up"), ("ordinal", "the limit is 32")]
)
def test_a_kind_that_the_values_cannot_have_is_refused(kind, words):
    with pytest.raises(jc.DataError, match=f"'a'.*{words}"):
        read(dose, kinds={"a": kind})


def test_only_a_skewed_column_gets_a_second_scale():
    assert [v.shape.reach > 0 for v in read(dose).variables] == [False, True, False]
