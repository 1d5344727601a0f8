"""The fingerprint of training data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from sklearn_dynx.data.fingerprint import compute_fingerprint, record_training_data, was_trained_on


@pytest.mark.parametrize("shape", [(70_001, 3), (50, 2_500), (300, 2, 7)])
def test_fingerprint_changes_with_any_row(shape):
    X = np.random.default_rng(0).integers(1, 9, shape).astype(float)
    variants = [X, X[:-1], X[::-1], -X]
    for row in (0, 17, len(X) // 2, -1):
        variants.append(X.copy())
        variants[-1][row, ..., -1] += 1
    assert len(set(map(compute_fingerprint, variants))) == len(variants)


@pytest.mark.parametrize("n_rows", [20, 40_000])
def test_fingerprint_ignores_container_and_column_order(n_rows):
    X = np.random.default_rng(0).integers(0, 9, (n_rows, 3))
    frame = pd.DataFrame(X, columns=list("abc"))
    variants = [X, X.tolist(), np.asfortranarray(X, np.float32), X.astype(object), frame]
    variants += [frame[list("cab")], frame.astype("Int64"), pl.from_pandas(frame), pa.table(frame)]
    assert len(set(map(compute_fingerprint, variants))) == 1


def test_fingerprint_of_text_times_and_missing_values():
    times = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame({"run": ["a", None, "b"], "time": times, "flow": [1, np.nan, 2]})
    variants = [frame, frame.astype({"run": "category"}), frame.to_numpy(), pl.from_pandas(frame)]
    assert len(set(map(compute_fingerprint, variants))) == 1
    for changed in (frame.assign(run=["a", None, "c"]), frame.assign(time=times.shift(1))):
        assert compute_fingerprint(changed) != compute_fingerprint(frame)


def test_fingerprint_of_unequal_lengths():
    variants = [[[1, 2], [3]], [[1], [2, 3]], [[1, 2], [4]], [["a"], []], [[], ["a"]], ["a", ""]]
    assert len(set(map(compute_fingerprint, variants))) == len(variants)
    assert compute_fingerprint([np.array([1.0, 2.0]), np.array([3.0])]) == compute_fingerprint(
        variants[0]
    )


def test_was_trained_on_sorts_labeled_rows():
    X, model = pd.DataFrame({"a": [1.0, 2.0, 4.0]}), Ridge()
    record_training_data(model, X)
    assert was_trained_on(model, X[::-1])
    assert not was_trained_on(model, X[::-1].reset_index(drop=True))


def test_was_trained_on_does_not_confuse_sparse_matrices():
    record_training_data(model := Ridge(), csr_array(np.eye(2)))
    assert not was_trained_on(model, csr_array(2 * np.eye(2)))
