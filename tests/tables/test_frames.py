"""polars and Arrow tables are read as the same pandas table would be."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxcausal as jc
from jaxcausal.tables.values.frames import as_table
from jaxcausal.trees.inference.training import Training

TABLE = pd.DataFrame(
    {
        "id": [3, 1, 2, 4],
        "diet": ["meat", "fish", "vegan", "fish"],
        "stop": [2.0, 1.5, 4.0, 3.0],
        "died": [True, False, True, False],
    }
)
LIBRARIES = {
    "polars": pl.from_pandas,
    "polars categorical": lambda t: pl.from_pandas(t).cast({pl.String: pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_other_libraries_tables_give_the_same_arrays(library):
    convert, roles = LIBRARIES[library], {"id": "id", "event": "died"}
    for followup in (
        jc.FollowUp(convert(TABLE), stop="stop", **roles),
        jc.FollowUp.from_visits(
            convert(TABLE[["id"]].assign(time=0)), convert(TABLE), time="time", exit="stop", **roles
        ),
    ):
        assert followup.stop.tolist() == [1.5, 4, 2, 3]
        assert followup.table["diet"].tolist() == ["fish", "vegan", "meat", "fish"]
    x = TABLE[["diet", "died"]].set_axis([9, 8, 7, 6])
    clean = Training.of(x, TABLE["stop"].to_numpy(), "gaussian", None)
    for table in (x, convert(TABLE[["diet", "died"]])):
        training = Training.of(table, convert(TABLE)["stop"], "gaussian", None)
        assert training.schema == clean.schema
        np.testing.assert_array_equal(training.y, clean.y)
        np.testing.assert_array_equal(training.schema.read(convert(TABLE)), clean.table)


def test_long_ids_and_an_enums_order_are_kept():
    order = pl.Enum(["z", "m", "a"])
    table = as_table(
        pl.DataFrame({"id": [2**60 + 1, None], "e": pl.Series(["a", "z"], dtype=order)})
    )
    assert table["id"][0] == 2**60 + 1
    assert list(table["e"].cat.categories) == ["z", "m", "a"]


def test_messages_for_a_lazy_frame_and_a_name_in_another_case():
    with pytest.raises(TypeError, match=r"collect\(\)"):
        jc.FollowUp(pl.from_pandas(TABLE).lazy(), id="id", stop="stop", event="died")
    with pytest.raises(jc.DataError, match="Did you mean 'stop'"):
        jc.FollowUp(TABLE, id="id", stop="STOP", event="died")
