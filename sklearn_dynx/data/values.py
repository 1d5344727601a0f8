"""Validate numeric inputs, outputs, weights and operating points."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import get_column_labels, to_float_array


def read_numbers(data: Any, name: str, column_names: list[str] | None = None) -> Array:
    """Return finite float64 values in two dimensions. An error names the first invalid cell."""
    values, is_missing = read_masked_numbers(data, name, is_table=column_names is not None)
    if is_missing is not None:
        row, column = np.argwhere(is_missing)[0]
        kind = "NaN" if np.isnan(values[row, column]) else "infinity"
        location = f" of column {column_names[column]!r}" if column_names else ""
        raise ValueError(
            f"Input {name} contains {kind}, first in row {row}{location}. Fill it in, or drop the "
            "rows: `dropna()` on a pandas frame keeps the index, so the gap starts a new record."
        )
    return values


def read_masked_numbers(data: Any, name: str, *, is_table: bool) -> tuple[Array, Array | None]:
    """Return float64 values in two dimensions, and the mask of those not finite, or None."""
    try:
        options: Any = {"ensure_2d": is_table, "ensure_all_finite": False, "order": "C"}
        values = check_array(to_float_array(data), dtype=np.float64, **options)
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        hint = " If a column labels records, name it in record_column." if is_table else ""
        raise ValueError(f"{name} must hold numbers: {error}.{hint}") from error
    values = values.reshape(len(values), -1)
    is_finite = np.isfinite(values)
    return values, None if is_finite.all() else ~is_finite


def read_outputs(y: Any, n_rows: int | None, name: str = "y") -> Array:
    """Validate measured outputs and return them as (n_rows, n_outputs)."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = read_numbers(y, name)
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows and {name} has {len(values)}: inconsistent numbers of samples. "
            "Give one output row for each input row, warm-up included."
        )
    return values


def get_output_names(y: Any, n_outputs: int) -> list[str]:
    """Return the names that y has, or else `y` or `y0`, `y1`, ..."""
    if (labels := get_column_labels(y)) is not None:
        return [str(label) for label in labels]
    if n_outputs == 1:
        return [str(getattr(y, "name", None) or "y")]
    return [f"y{output}" for output in range(n_outputs)]


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """Validate `sample_weight`; None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_array(
        to_float_array(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}; expected ({n_rows},).")
    if (weight < 0).any():
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if not weight.any():
        raise ValueError("sample_weight is zero everywhere; at least one weight must be non-zero.")
    return weight


def read_operating_point(point: Any, names: list[str]) -> Array:
    """Return a number, a list or a dict by name as one value for each input."""
    if isinstance(point, dict | pd.Series):
        point = [point[name] for name in names] if set(point.keys()) == set(names) else None
    values = np.asarray(point, dtype=float).ravel()
    if len(values) not in (1, len(names)) or not np.isfinite(values).all():
        raise ValueError(f"An operating point needs one number, or one for each of {names}.")
    return np.broadcast_to(values, len(names)).copy()
