"""SequenceCodec."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from sklearn_dynx.base.protocols import DataCodec, implements_protocol
from sklearn_dynx.data.sequences import SequenceCodec


@pytest.mark.parametrize("X", [["ba", "", "a"], [[10, 2], [], [2]], [[("x", 1), 7], [], [7]]])
def test_decode_inverts_encode(X):
    codec = SequenceCodec.from_sequences(X)
    assert codec.encode(X).codes.tolist() == [1, 0, 2, 2, 0, 2]
    assert codec.decode(codec.encode(X)) == X


def test_codec_implements_protocol():
    codec = SequenceCodec(["a"])
    assert implements_protocol(codec, DataCodec)
    assert codec.make_splitter(4) == 4
    with pytest.raises(ValueError, match="no fixed set of features"):
        codec.make_feature_groups()


CONTAINERS = {
    "tuple": tuple,
    "object array": lambda rows: np.fromiter(rows, object),
    "pandas series": lambda rows: pd.Series(rows, index=range(len(rows), 0, -1)),
    "pandas arrow series": lambda rows: pa.array(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas series of arrays": lambda rows: pa.array(rows).to_pandas(),
    "pandas frame": lambda rows: pd.DataFrame({0: rows}),
    "polars series": pl.Series,
    "polars frame": lambda rows: pl.DataFrame({"x": rows}),
    "arrow array": pa.array,
    "arrow chunked array": lambda rows: pa.chunked_array([rows]),
    "arrow table": lambda rows: pa.table({"x": rows}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "rows", [["ba", "", "a"], [[10, 2], [], [2]], [["up", "down"], [], ["down"]]]
)
def test_encode_is_independent_of_container(container, rows):
    X = CONTAINERS[container](rows)
    codec = SequenceCodec.from_sequences(X)
    assert codec.encode(X).codes.tolist() == [1, 0, 2, 2, 0, 2]
    assert repr(codec.decode(codec.encode(X))) == repr(rows)


def test_encode_reads_table_rows_as_sequences():
    X = np.array([[10, 2], [2, 2]])
    columns = {"a": X[:, 0], "b": X[:, 1]}
    tables = [X, torch.tensor(X), pd.DataFrame(X), pl.DataFrame(columns), pa.table(columns)]
    for table in [
        *tables,
        pd.DataFrame(X, columns=["a", "a"]),
        list(map(pl.Series, X)),
        list(map(pa.array, X)),
    ]:
        assert SequenceCodec([2, 10]).encode(table).codes.tolist() == [1, 0, 2, 0, 0, 2]


@pytest.mark.parametrize(
    "X",
    [
        *([[1, 1], [1, value]] for value in (None, np.nan, np.float32("nan"), pd.NA, pd.NaT)),
        [[1, 1], [1, np.datetime64("NaT", "s")]],
        np.ma.masked_equal([[1, 1], [1, 0]], 0),
        pd.DataFrame([[1, 1], [1, None]], dtype="Int64"),
        *(container([[1, 1], [1, None]]) for container in CONTAINERS.values()),
    ],
)
def test_missing_symbol_is_rejected(X):
    codec = SequenceCodec([1])
    for read in (SequenceCodec.from_sequences, codec.encode, codec.encode_known):
        with pytest.raises(ValueError, match="Sequence 1 has a missing symbol"):
            read(X)


@pytest.mark.parametrize("container", CONTAINERS)
def test_missing_sequence_is_rejected(container):
    with pytest.raises(ValueError, match="Sequence 1 is missing"):
        SequenceCodec.from_sequences(CONTAINERS[container](["ab", None]))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("abc", "list of sequences"),
        (np.array([1, 4]), "Sequence 0 is 1"),
        ([[[1]]], "hashable"),
        ([], "no sequence"),
    ],
)
def test_from_sequences_rejects_invalid_input(X, message):
    with pytest.raises(ValueError, match=message):
        SequenceCodec.from_sequences(X)


def test_encode_names_unseen_symbol():
    with pytest.raises(ValueError, match="Sequence 1 has the unseen symbol 'z'"):
        SequenceCodec([7]).encode([[7], [7, "z"]])
