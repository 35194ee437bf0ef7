import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc


def cohort(change=lambda table: table, **options):
    table = pd.DataFrame(
        {"id": np.repeat(np.arange(20), 2), "wave": [0, 1] * 20, "dose": np.arange(40.0)}
    )
    table = table.assign(
        weight=1.0 + table["id"],
        died_at=np.where(table["id"] < 4, 0.5, np.nan),
        other=1.0 * (table["id"] < 2),
    )
    table = change(table[~(table["died_at"] < table["wave"])])
    roles = {
        "treatment": "dose",
        "outcome": None,
        "death_time": "died_at",
        "weights": "weight",
        "competing": "other",
    }
    return jc.Cohort(table, id="id", time="wave", **(roles | options))


def test_weights_and_causes_are_read_by_person():
    assert cohort().weights.tolist() == list(range(1, 21))
    assert np.flatnonzero(cohort().competing).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("column", "person", "value", "message"),
    [
        ("weight", 5, 0, "'weight', person 5.*above 0"),
        ("weight", 5, np.nan, "'weight', person 5.*above 0"),
        ("other", 9, 1, "'other', person 9.*no death"),
        ("other", 3, np.nan, "'other', person 3.*cause is empty"),
        ("other", 3, 2, "'other', person 3.*not 0 or 1"),
    ],
)
def test_bad_ones_are_named(column, person, value, message):
    with pytest.raises(jc.DataError, match=message):
        cohort(
            lambda table: table.assign(**{column: table[column].mask(table["id"] == person, value)})
        )


def test_death_as_the_outcome_needs_deaths():
    with pytest.raises(ValueError, match="need deaths"):
        cohort(death_time=None, competing=None)
