"""Match the user's X, y and weights with a model, and with each other, by their labels."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_dynx.adapters.lookup import compute_model_output, get_data_kind, get_model_tags
from sklearn_dynx.base.composition import iterate_estimators
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_columns, align_outputs, align_rows
from sklearn_dynx.data.columns import ColumnSchema
from sklearn_dynx.data.containers import get_column_labels, get_index, select_rows, set_index
from sklearn_dynx.data.curve_labels import factorize_cases, is_panel, move_time_level_last
from sklearn_dynx.data.signals import Signals, read_signals
from sklearn_dynx.data.table_format import fill_missing_numbers
from sklearn_dynx.data.targets import align_target, find_target_names

# Relative to the largest output. Parallel sums in float32 differ by less.
MAX_REPEAT_ERROR = 1e-6
N_REPEATED_CURVES = 16


def align_input(model: Any, X: Any, default_labels: Any = None) -> Any:
    """Return X with NaN for masked values, and with its columns in the order of the model's fit.

    `default_labels` is the order for a model that stores none. If the labels differ in more than
    their order, X is left for the model to validate: a `ColumnTransformer` accepts extra columns.
    """
    if (labels := get_column_labels(X)) is None:
        filled = fill_missing_numbers(X)
        return X if filled is X or get_data_kind(model) == "sequences" else filled
    step_labels = (getattr(step, "column_labels_", None) for step in iterate_estimators(model))
    for expected in chain(
        [getattr(model, "feature_names_in_", None)], step_labels, [default_labels]
    ):
        if expected is not None and set(expected) == set(labels):
            return align_columns(X, expected)
    return X


class RowLabels(NamedTuple):
    """The labels of the rows of X that a model predicts for: samples, or whole curves.

    Attributes
    ----------
    labels : pandas.Index or None
    signals : Signals or None
        X, if it is a frame of signals.
    """

    labels: pd.Index | None = None
    signals: Signals | None = None

    @classmethod
    def from_input(cls, model: Any, X: Any, kind: str | None = None) -> RowLabels:
        """Read the labels of X, which is of the model's `kind` by default."""
        kind = kind or get_data_kind(model)
        if _is_forecaster(model):
            return cls()  # Its y holds later times than its X.
        if kind == "signals" and get_column_labels(X) is not None:
            return cls(get_index(X), _read_model_signals(model, X))
        panel = _find_panel_cases(model, X, kind)
        return cls(get_index(X) if panel is None else panel[1])

    @property
    def time_order(self) -> Array | None:
        """The row indices in time order; None if X is in that order, or has no times."""
        return None if self.signals is None else self.signals.layout.order

    def align(self, values: Any, name: str = "y") -> Any:
        """Return y, weights or groups in the row order of X, in their own container."""
        if self.signals is not None:
            return self.signals.align_rows(values, name)
        return align_rows(values, self.labels, name)

    def read_target(self, model: Any, y: Any, default_names: list[str] | None = None) -> Any:
        """Return y in time order, with its columns in the order of the model's outputs."""
        y, order = align_target(model, self.align(y), None, default_names), self.time_order
        # The caller reports a y of another length.
        return y if y is None or order is None or len(y) != len(order) else select_rows(y, order)


def count_samples(model: Any, X: Any) -> int:
    """Return the number of rows of X, or of curves in a panel frame."""
    panel = _find_panel_cases(model, X)
    return len(X if panel is None else panel[1])


def select_samples(model: Any, X: Any, indices: Any) -> Any:
    """Return some rows of X, or all the rows of some curves of a panel frame.

    If `indices` repeats a curve of a panel, the cases are relabeled 0, 1, 2, ...
    """
    if (panel := _find_panel_cases(model, X)) is None:
        return select_rows(X, indices)
    codes, cases = panel
    indices, rows_by_case = np.arange(len(cases))[indices], pd.Series(codes).groupby(codes).indices
    X = select_rows(X, np.concatenate([rows_by_case[index] for index in indices]))
    if len(np.unique(indices)) == len(indices):
        return X
    new_cases = np.repeat(np.arange(len(indices)), np.bincount(codes)[indices])
    times = move_time_level_last(get_index(X)).get_level_values(-1)
    return set_index(X, pd.MultiIndex.from_arrays([new_cases, times]))


def _find_panel_cases(model: Any, X: Any, kind: str | None = None) -> tuple[Array, pd.Index] | None:
    """Return the case of each row and the labels of the cases, if X is a panel of curves."""
    index = get_index(X)
    if index is None or index.nlevels == 1 or (kind or get_data_kind(model)) != "curves":
        return None
    tables = (step.layout_.table for step in iterate_estimators(model) if hasattr(step, "layout_"))
    return factorize_cases(index) if is_panel(X, next(tables, None)) else None


def align_data(model: Any, X: Any, y: Any, **params: Any) -> tuple[Any, Any, dict[str, Any]]:
    """Return X, y and the `params` that have a value for each row, such as weights, aligned.

    Each stays in its container, and the rows stay in the order of X.
    """
    X = align_input(model, X)
    y = align_outputs(y, find_target_names(model, y))
    if all(get_index(values) is None for values in [y, *params.values()]):
        return X, y, params
    labels = RowLabels.from_input(model, X)
    for name, values in params.items():
        has_rows = get_index(values) is not None and len(values) == count_samples(model, X)
        if has_rows or name.endswith(("sample_weight", "groups")):
            params[name] = labels.align(values, name)
    return X, labels.align(y), params


def _is_forecaster(model: Any) -> bool:
    return any(get_model_tags(step).is_forecaster for step in iterate_estimators(model))


def _read_model_signals(model: Any, X: Any) -> Signals | None:
    """Read a frame with the record column of the model's signal step; None if that fails."""
    columns = (getattr(step, "record_column", None) for step in iterate_estimators(model))
    record_column = next((column for column in columns if column is not None), None)
    labels: Any = get_column_labels(X)
    if isinstance(record_column, str) and record_column not in labels:
        # A `ColumnTransformer` prefixes the names of its outputs.
        record_column = record_column.partition("__")[2]
    try:
        return read_signals(ColumnSchema(record_column), X, reset=True)
    except ValueError:
        # An earlier step may encode text or impute gaps. Otherwise, the model reports the error.
        return None


def check_repeated_output(model: Any, first: Array, second: Array) -> None:
    """Raise if two outputs of `model` for the same input differ by more than rounding."""
    difference = np.abs(first - second)
    if np.any(difference > MAX_REPEAT_ERROR * np.abs(first).max(axis=0)):
        raise ValueError(
            f"The {type(model).__name__} is not deterministic: two calls on the same X gave "
            f"outputs that differ by up to {np.nanmax(difference):.3g}. Its output is random, or "
            "it keeps state between calls. Seed it, or disable its dropout or noise."
        )


def check_curve_model_determinism(model: Any, X: Any) -> None:
    """Raise if a pipeline gives two different outputs for the first curves of X."""
    if not _is_forecaster(model):
        head = select_samples(model, X, slice(0, min(count_samples(model, X), N_REPEATED_CURVES)))
        check_repeated_output(model, *(compute_model_output(model, head) for _ in range(2)))
