import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc


@pytest.fixture(scope="session")
def panel():
    """Makes a complete table of people 1 to 20 at years 0, 5, 10 and 15, where nobody dies."""

    def panel():
        person, year = np.repeat(np.arange(1, 21), 4), np.tile([0.0, 5, 10, 15], 20)
        return pd.DataFrame(
            {
                "id": person,
                "year": year,
                "age": 40.0 + person,
                "sex": np.where(person % 2, "female", "male"),
                "smoker": (person + year) % 2,
                "sbp": 100 + person + year / 4,
                "memory": person + year / 8,
                "died_at": np.nan,
            }
        )

    return panel


@pytest.fixture
def table(panel):
    return panel()


@pytest.fixture(scope="session")
def at():
    """Selects a person's rows, or those at some years."""
    return lambda table, person, *years: (
        (table["id"] == person) & (table["year"].isin(years) if years else True)
    )


@pytest.fixture(scope="session")
def eventful(panel, at):
    """Makes the panel in which 1 dies at 7, 2 at 12, 3 leaves after 5, 4 skips 5, 5 has a gap."""

    def eventful():
        table = panel()
        table["died_at"] = table["id"].map({1: 7.0, 2: 12.0})
        table.loc[at(table, 5, 10), "sbp"] = np.nan
        absent = at(table, 1, 10, 15) | at(table, 2, 15) | at(table, 3, 10, 15) | at(table, 4, 5)
        return table[~absent].reset_index(drop=True)

    return eventful


@pytest.fixture(scope="session")
def read():
    roles = {
        "id": "id",
        "time": "year",
        "baseline": ["age", "sex"],
        "covariates": ["smoker"],
        "treatment": "sbp",
        "outcome": "memory",
        "death_time": "died_at",
        "missing": "truncate",
    }
    return lambda table, **options: jc.Cohort(table, **roles | options)


@pytest.fixture(scope="session")
def refused(read):
    """Asserts a DataError whose message has all the words."""

    def refused(table, *words, **options):
        with pytest.raises(jc.DataError) as error:
            read(table, **options)
        for word in words:
            assert word in str(error.value)

    return refused


@pytest.fixture(scope="session")
def same():
    """Asserts that two cohorts hold the same data."""

    def same(one, other):
        for name in ("values", "measured", "dead", "observed"):
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
        for a, b in zip(one.variables, other.variables, strict=True):
            assert (a.role, a.kind, a.levels, a.waves) == (b.role, b.kind, b.levels, b.waves)

    return same
