"""Match rows and columns by their labels, or refuse with the labels that differ."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_dynx.base._compat import safe_indexing
from sklearn_dynx.data.containers import get_column_labels, get_index


def align_rows(values: Any, index: pd.Index | None, name: str = "y") -> Any:
    """Return y, weights or groups in the order of `index`, the row labels of X.

    They are matched by position if either side has no labels. An index that pandas generated
    counts as no labels if it cannot refer to the other one: it has another type, or is 0, 1, 2, ...
    and shares no label.
    """
    labels = get_index(values)
    if labels is None or index is None or labels is index or labels.equals(index):
        return values
    if is_row_number(labels) != is_row_number(index) and not (
        pd.api.types.is_integer_dtype(labels) and pd.api.types.is_integer_dtype(index)
    ):
        return values
    if len(labels) != len(index) and _is_default(labels) and _is_default(index):
        return values  # The caller reports the different lengths.
    if labels.nlevels == index.nlevels and labels.is_unique and index.is_unique:
        if labels.nlevels > 1 and None not in index.names and set(labels.names) == set(index.names):
            labels = labels.reorder_levels(index.names)
        indexer = labels.get_indexer(index)
        if len(labels) == len(index) and (indexer >= 0).all():
            return values.iloc[indexer]
        if (indexer < 0).all() and (_is_default(labels) or _is_default(index)):
            return values
    raise ValueError(
        f"The indexes of X and {name} cannot be aligned: "
        f"{_describe_difference(index, labels, name)}. "
        f"Give both the same rows or, to match them by position, pass {name}.to_numpy()."
    )


def align_columns(data: Any, expected: Any, name: str = "X") -> Any:
    """Return a frame with its columns in the order of `expected`, in its own container.

    Data without column labels, or without expected labels, is returned unchanged.
    """
    labels = get_column_labels(data)
    if labels is None or expected is None or labels.tolist() == list(expected):
        return data
    expected = expected if isinstance(expected, pd.Index) else pd.Index(list(expected))
    if labels.is_unique and expected.is_unique and set(labels) == set(expected):
        return safe_indexing(data, labels.get_indexer(expected), axis=1)
    difference = _describe_difference(expected, labels, name, "the data seen in fit")
    raise ValueError(f"The feature names of {name} should match those seen in fit: {difference}.")


def align_outputs(y: Any, output_names: list[str] | None, name: str = "y") -> Any:
    """Return y with its columns in the order of the outputs, if both have names."""
    labels = get_column_labels(y)
    if labels is None or output_names is None or len(labels) < 2:
        return y
    names = [str(label) for label in labels]
    generated_names = [f"y{j}" for j in range(len(output_names))]
    if names == list(output_names) or len(names) != len(output_names):
        return y
    if set(names) == set(output_names):
        return safe_indexing(y, [names.index(output) for output in output_names], axis=1)
    if list(output_names) == generated_names or _is_default(labels):
        return y
    raise ValueError(f"{name} has the columns {names}, but the outputs are {list(output_names)}.")


def check_same_order(aligned_y: Any, y: Any, transformer_name: str) -> None:
    """Refuse a y that alignment reordered: a pipeline's later steps match rows by position."""
    if aligned_y is not y:
        raise ValueError(
            f"The index of y is in another order than that of X, and the steps after "
            f"{transformer_name} match them by position. Pass y.loc[X.index]."
        )


def is_row_number(index: pd.Index) -> bool:
    """Return True for an unnamed integer index, as pandas generates and then slices or shuffles."""
    return index.name is None and pd.api.types.is_integer_dtype(index.dtype)


def _is_default(index: pd.Index) -> bool:
    return is_row_number(index) and np.array_equal(index, np.arange(len(index)))


def _describe_difference(
    first: pd.Index, second: pd.Index, name: str, first_name: str = "X"
) -> str:
    differences = [
        f"only {owner} has {extra[:5].tolist()}{' and more' * (len(extra) > 5)}"
        for owner, labels, others in [(first_name, first, second), (name, second, first)]
        if len(extra := labels[~labels.to_flat_index().isin(others.to_flat_index())])
    ]
    repeated = [*first[first.duplicated()][:3], *second[second.duplicated()][:3]]
    return (
        ", and ".join(differences) or f"the order differs and labels repeat, such as {repeated[:3]}"
    )
