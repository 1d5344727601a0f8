"""The round trip between a table and its rows."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklearn_dynx.data.table_codec import TableCodec

NUMERIC = pd.DataFrame({
    "single": np.array([0.5, np.nan, 2], np.float32),
    "count": np.array([1, 2, 3], np.int16),
    "flag": [True, False, True],
    "nullable": pd.array([1, None, 3], "Int32"),
    "nullable flag": pd.array([True, None, False], "boolean"),
    "arrow": pd.array([4, 5, None], "int8[pyarrow]"),
})  # fmt: skip
MIXED = NUMERIC.assign(
    level=pd.Categorical([3, None, 1], [3, 2, 1], ordered=True),
    text=["a", None, "b"],
    label=pd.Series(["a", None, "b"], dtype=object),
    time=pd.date_range("2024-01-01", periods=3, tz="Europe/Rome"),
    identifier=[2**60 + 1, 2**60 + 2, 5],
)
POLARS = pl.DataFrame([
    pl.Series("single", [0.5, None, 2], pl.Float32),
    pl.Series("nan", [0.5, np.nan, 2]),
    pl.Series("count", [1, None, 3], pl.UInt8),
    pl.Series("flag", [True, None, False]),
    pl.Series("level", ["b", None, "a"], pl.Enum(["b", "a"])),
    pl.Series("category", ["b", None, "a"], pl.Categorical),
    pl.Series("text", ["a", None, "b"]),
    pl.Series("date", [datetime.date(2024, 1, day) for day in (1, 2, 3)]),
])  # fmt: skip


def round_trip(X):
    codec = TableCodec(X)
    return codec.decode(codec.encode(X))


@pytest.mark.parametrize("X", [NUMERIC, MIXED, NUMERIC[["single"]], NUMERIC[["count"]]])
def test_round_trip_pandas(X):
    pd.testing.assert_frame_equal(round_trip(X), X, check_exact=True)


@pytest.mark.parametrize("X", [POLARS, POLARS[:, :4]])
def test_round_trip_polars_and_pyarrow(X):
    assert round_trip(X).schema == X.schema
    assert round_trip(X).equals(X)
    table = X.drop("nan").to_arrow()
    assert round_trip(table).schema.types == table.schema.types
    assert round_trip(table).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "U1", "object"])
def test_round_trip_array(dtype):
    X = np.eye(2, dtype=int).astype(dtype)
    assert_array_equal(round_trip(X), X, strict=True)


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decode_converts_only_fractional_integers_to_float(make_table):
    codec = TableCodec(make_table({"a": [1, 2], "b": [3, 4]}))
    decoded = codec.decode(np.array([[1.5, 7.0]]))
    assert_array_equal(np.asarray(decoded["a"]), [1.5], strict=True)
    assert_array_equal(np.asarray(decoded["b"]), [7], strict=True)


def test_decode_keeps_category_unseen_in_fit():
    codec = TableCodec(pd.DataFrame({"city": pd.Categorical(["Rome"])}))
    later = pd.DataFrame({"city": pd.Categorical(["Oslo", "Rome"])})
    assert codec.decode(codec.encode(later)).city.tolist() == ["Oslo", "Rome"]


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([[1], [-9999]], -9999),
        np.array([[1.0], [None]]),
        np.array([[1.0], [pd.NA]]),
        pd.DataFrame({"a": pd.array([1, None], "Int64")}),
        pl.DataFrame({"a": [1, None]}),
        pa.table({"a": [1, None]}),
    ],
)
def test_encode_reads_missing_marker_as_nan(X):
    assert_array_equal(TableCodec(X).encode(X), [[1.0], [np.nan]], strict=True)


def test_encode_aligns_columns_of_any_container():
    codec = TableCodec(pd.DataFrame({"a": [1.0], "b": [2.0]}))
    assert_array_equal(codec.encode(pl.DataFrame({"b": [4], "a": [3]})), [[3, 4]])
    with pytest.raises(ValueError, match=r"\['b'\].*\['c'\]"):
        codec.encode(pd.DataFrame({"a": [1.0], "c": [2.0]}))
