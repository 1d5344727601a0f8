"""Check the columns of X against those seen in `fit`, and find items by name."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sklearn_dynx.data.alignment import align_columns
from sklearn_dynx.data.containers import get_column_labels, to_float_array


class ColumnSchema(BaseEstimator):
    """Store the columns of X for an object that is not an estimator."""

    def __init__(self, record_column: str | int | None = None) -> None:
        self.record_column = record_column


def check_columns(owner: Any, X: Any, *, reset: bool) -> Any:
    """Return a 2-D X with the columns seen in `fit`, in their order, as a frame or an array."""
    if issparse(X):
        raise TypeError("Sparse X is not supported. Pass X.toarray().")
    labels = get_column_labels(X)
    if labels is None:
        X = to_float_array(X) if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D array with a row per sample and a column per input, got a "
            f"{len(X.shape)}D array of shape {X.shape}. Reshape your data: for a single input, "
            "pass X.reshape(-1, 1), or X.to_frame() for a Series."
        )
    if reset:
        owner.column_labels_ = None if labels is None else labels.tolist()
    elif labels is not None and set(labels) == set(owner.column_labels_ or ()):
        X = align_columns(X, owner.column_labels_)
    validate_data(owner, X, reset=reset, skip_check_array=True)
    return X


def get_column_names(owner: Any) -> list[str]:
    """Return the names of the columns that `owner` was fitted on."""
    generated_names = [f"x{column}" for column in range(owner.n_features_in_)]
    return list(getattr(owner, "feature_names_in_", generated_names))


def get_record_column_index(owner: Any) -> int | None:
    """Return the index of the record column in the X that `owner` was fitted on."""
    column, n_columns = owner.record_column, owner.n_features_in_
    if column is None:
        return None
    if isinstance(column, str):
        names = list(getattr(owner, "feature_names_in_", []))
        if column in names:
            return names.index(column)
        description = f"X has {names}" if names else "X has no column names"
        raise ValueError(
            f"record_column={column!r} is not a column: {description}. Give its index, or keep "
            'names through earlier pipeline steps with set_output(transform="pandas").'
        )
    if not -n_columns <= column < n_columns:
        raise ValueError(f"record_column={column} is out of range: X has {n_columns} columns.")
    return int(column % n_columns)


def get_input_columns(owner: Any) -> list[int]:
    """Return the indices of the columns of X other than the record column and the time column."""
    excluded = get_record_column_index(owner), getattr(owner, "time_column_", None)
    return [j for j in range(owner.n_features_in_) if j not in excluded]


def find_index(key: Any, names: list[Any], item_type: str) -> int:
    """Return the index of an item that is given by name or by index."""
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        return int(key % len(names))
    if key in names:
        return names.index(key)
    listing = f"{names[:10]}{' and more' if len(names) > 10 else ''}"
    raise ValueError(f"There is no {item_type} {key!r}: there are {len(names)}, named {listing}.")
