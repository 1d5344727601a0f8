"""Recognize the data that a model was trained on, without keeping it."""

import hashlib
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from sklearn_dynx.base.composition import iterate_estimators
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import (
    NUMERIC_INFERRED_TYPES,
    get_column_labels,
    get_index,
    to_float_array,
    to_pandas,
)

# The values that are hashed at a time, so that the intermediate arrays stay in the CPU cache.
_BLOCK_SIZE = 2**15


@cache
def _make_row_weights() -> Array:
    return np.random.default_rng(0).integers(2**64, size=_BLOCK_SIZE, dtype=np.uint64) | 1


def _hash_columns(values: Array) -> Array:
    """Return a hash of each column of numbers: a weighted sum of their bits, modulo 2**64."""
    weights, (n_rows, n_columns) = _make_row_weights(), values.shape
    # NumPy's loops are slow along a short row.
    is_column_major = values.strides[0] < values.strides[1] or n_columns < 6
    height = max(min(n_rows, _BLOCK_SIZE // (1 if is_column_major else n_columns)), 16)
    width, hashes = _BLOCK_SIZE // height, np.zeros(n_columns, np.uint64)
    for chunk_start in range(0, n_rows, _BLOCK_SIZE):
        chunk = values[chunk_start : chunk_start + _BLOCK_SIZE]
        hashes *= weights[0]
        for top in range(0, len(chunk), height):
            for left in range(0, n_columns, width):
                block = chunk[top : top + height, left : left + width]
                bits = block.astype(float, copy=False).view(np.uint64)
                # Copy the high bits down: otherwise, two changes of sign would cancel.
                mixed = bits >> 32
                mixed ^= bits
                row_weights = weights[top : top + len(mixed)]
                hashes[left : left + width] += np.einsum("i,ij->j", row_weights, mixed)
    return hashes


def _hash_column(column: Any) -> Array:
    """Hash a column of any dtype. Equal values have equal hashes in every dtype."""
    column = pd.Series(column, copy=False)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type in NUMERIC_INFERRED_TYPES:
        values = np.asarray(to_float_array(column))
    elif inferred_type in ("datetime64", "datetime", "date"):
        times = pd.to_datetime(column, utc=True).dt.tz_convert(None)
        values = times.to_numpy("datetime64[us]").view(np.int64)
    elif inferred_type == "mixed" and column.map(np.ndim).any():
        return _hash_ragged(column.tolist())
    else:
        codes, uniques = pd.factorize(column)
        # Dropping 11 bits makes each hash an exact float. The code of a missing value is -1.
        hashes = pd.util.hash_array(np.array([*map(str, uniques)], dtype=object)) >> 11
        values = np.append(hashes, np.nan)[codes]
    return _hash_columns(values[:, None])


def _hash_ragged(items: Any) -> Array:
    """Hash curves or sequences of unequal lengths."""
    arrays = [np.ravel(np.fromiter(i, object) if isinstance(i, list) else i) for i in items]
    lengths = np.array([len(array) for array in arrays])
    return np.append(_hash_column(lengths), _hash_column(np.concatenate(arrays)))


def _hash_table(X: Any) -> Array:
    """Return a hash of each column of X."""
    if isinstance(X, pd.DataFrame):
        # A short frame may be very wide, and a long one should not be copied.
        if len(X) > _BLOCK_SIZE or not all(dtype.kind in "biuf" for dtype in X.dtypes):
            return np.hstack([np.empty(0, np.uint64), *(_hash_column(c) for _, c in X.items())])
        X = X.to_numpy(dtype=float, na_value=np.nan)
    try:
        values = to_float_array(X) if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    except ValueError:  # The rows have unequal lengths.
        return _hash_ragged(X)
    values = values.reshape(len(values), values[:1].size)
    if values.dtype.kind in "biuf":
        return _hash_columns(values)
    return np.hstack([np.empty(0, np.uint64), *map(_hash_column, values.T)])


def compute_fingerprint(X: Any) -> str:
    """Hash every value of X, independently of its container and of the order of its columns.

    The result is empty for data that is not an array, a frame or a list, such as a sparse matrix.
    """
    X = to_pandas(X)
    if not isinstance(X, pd.DataFrame | pd.Series | list | tuple | np.ndarray):
        # The values of scikit-fda's FDataGrid, FDataBasis and FDataIrregular.
        names = [name for name in ("data_matrix", "coefficients", "values") if hasattr(X, name)]
        X = np.asarray(X if hasattr(X, "numpy") or not names else getattr(X, names[0]))
    if getattr(X, "ndim", 1) == 0:
        return ""
    hashes = np.sort(_hash_table(X))
    return f"{len(X)}-{hashlib.sha256(hashes.tobytes()).hexdigest()[:32]}"


def record_training_data(model: Any, X: Any, y: Any = None) -> None:
    """Store the fingerprint of X, and the column names of y, on a fitted model of any library."""
    vars(model)["_fingerprint"] = compute_fingerprint(X)
    if (labels := get_column_labels(y)) is not None:
        vars(model)["_target_names"] = [str(label) for label in labels]


def get_recorded_target_names(model: Any) -> list[str]:
    """Return the column names of y that `record_training_data` stored, or an empty list."""
    return getattr(model, "__dict__", {}).get("_target_names", [])


def was_trained_on(model: Any, X: Any) -> bool:
    """Return True if a model, or a step of it, has recorded X as its training data.

    Our estimators record it, and so does any model that `ExplainedModel` has fitted.

    Parameters
    ----------
    model : fitted estimator
    X : array-like
        It is recognized in any container and column order, but only with all its rows, in the
        same order or with an index that sorts them into it.

    Returns
    -------
    is_training_data : bool

    Examples
    --------
    >>> from sklearn_dynx import LagEmbedding, was_trained_on
    >>> embedding = LagEmbedding(1).fit([[1.0], [2.0], [4.0]])
    >>> was_trained_on(embedding, [[1.0], [2.0], [4.0]]), was_trained_on(embedding, [[3.0]])
    (True, False)
    """
    recorded = {vars(step).get("_fingerprint") for step in iterate_estimators(model)} - {None, ""}
    if not recorded:
        return False
    if compute_fingerprint(X) in recorded:
        return True
    index = get_index(X)
    if index is None or index.is_monotonic_increasing or index.inferred_type.startswith("mixed-"):
        return False
    return compute_fingerprint(X.sort_index(kind="stable")) in recorded
