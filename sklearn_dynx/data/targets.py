"""Read a measured y in the form of a model's outputs."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_dynx.base.composition import iterate_estimators
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_outputs, align_rows
from sklearn_dynx.data.containers import get_column_labels, to_pandas
from sklearn_dynx.data.fingerprint import get_recorded_target_names
from sklearn_dynx.data.values import read_outputs


def get_target_names(y: Any) -> list[str] | None:
    """Return the column names of y, or None if it has none."""
    labels = get_column_labels(y)
    return None if labels is None else [str(label) for label in labels]


def find_target_names(model: Any, y: Any) -> list[str] | None:
    """Return the column names of the y that `model` was fitted on, if y has as many columns."""
    if (labels := get_column_labels(y)) is None:
        return None
    candidates = [getattr(model, "output_names", [])]
    for estimator in iterate_estimators(model):
        candidates += [
            getattr(estimator, "output_names_", []),
            get_recorded_target_names(estimator),
        ]
    generated_names = [f"y{output}" for output in range(len(labels))]
    matches = (list(names) for names in candidates if len(names) == len(labels))
    return next((names for names in matches if names != generated_names), None)


def align_target(
    model: Any, y: Any, index: pd.Index | None, default_names: list[str] | None = None
) -> Any:
    """Return y as an array or a pandas object, in the order of `index` and of the model's outputs.

    `default_names` is the order of the columns for a model that has no output names.
    """
    if y is None:
        return None
    y = to_pandas(y)
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data)
    if not isinstance(y, pd.DataFrame | pd.Series):
        # NumPy would convert NaN among strings to the text "nan".
        is_text = (values := np.asarray(y)).dtype.kind == "U" and isinstance(y, list | tuple)
        return np.asarray(y, dtype=object) if is_text else values
    return align_outputs(align_rows(y, index), find_target_names(model, y) or default_names)


def check_labels_present(y: Any) -> None:
    """Raise if a class label is None, NaN, NA or NaT."""
    if len(rows := np.argwhere(np.asarray(pd.isna(y)))):
        raise ValueError(
            f"y has {len(rows)} missing label(s), the first in row {rows[0, 0]}. "
            "Drop those rows from X and y."
        )


def encode_target(
    model: Any, y: Any, shape: tuple[int, ...], index: pd.Index | None = None
) -> Array:
    """Return y aligned to `index`, as an array of `shape`. Class labels are one-hot encoded."""
    y, classes = align_target(model, y, index), getattr(model, "classes_", None)
    if isinstance(classes, list) or (classes is not None and np.size(y) == len(y)):
        check_labels_present(y)
        columns = np.asarray(y).reshape(len(y), -1).T
        pairs = zip(columns, classes if isinstance(classes, list) else [classes], strict=True)
        y = np.hstack([labels[:, None] == known_labels for labels, known_labels in pairs])
        if not y.any():
            raise ValueError(f"y has none of the model's classes, which are {classes}.")
        # A binary decision function has one column, for the second class.
        y = y[:, -shape[1] :]
    target = read_outputs(y, shape[0])
    if target.shape != shape:
        raise ValueError(
            f"y has {target.shape[1]} column(s), but the model has {shape[1]} output(s)."
        )
    return target
