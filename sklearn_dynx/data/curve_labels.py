"""Tell which labels of a frame of curves are times, channels and cases."""

import re
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import is_row_number
from sklearn_dynx.data.containers import get_column_labels, get_index, to_pandas
from sklearn_dynx.data.time_axis import is_temporal, parse_times

if TYPE_CHECKING:
    from sklearn_dynx.data.curve_parsing import CurveTable

# This many numbered columns are points, such as the hours of (meter, date) rows, not channels.
MIN_NUMBERED_POINTS = 20
_TIME_NAME = re.compile(r"time|date|step|^(t|ts|ds|year|month|week|day|hour|minute|second)s?$")


def parse_labels(labels: pd.Index, name: str = "column index") -> pd.Index | None:
    """Return labels as times, or None. Text without a digit, such as "May", is a name."""
    if not len(labels) or (isinstance(labels[0], str) and not re.search(r"\d", labels[0])):
        return None
    times = parse_times(labels, name)
    if times is None or times is labels or labels.nlevels > 1:
        return times
    return times.rename(labels.name)


def is_time_index(labels: pd.Index | None) -> bool:
    """Return True for a result of `parse_labels` that is not None, and False for names."""
    return labels is not None and (is_temporal(labels) or labels.dtype.kind in "iuf")


def is_counter(labels: pd.Index) -> bool:
    """Return True for the labels 0, 1, 2, ..."""
    return labels.dtype.kind in "iu" and is_same_index(labels, pd.RangeIndex(len(labels)))


def is_same_index(first: pd.Index, second: pd.Index) -> bool:
    """Return True for equal indexes, quickly if they are ranges or views of one index."""
    if isinstance(first, pd.RangeIndex) and isinstance(second, pd.RangeIndex):
        return (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
    return first.is_(second) or first.equals(second)


def has_time_name(labels: pd.Index) -> bool:
    """Return True if the name of an index is a word for time."""
    return bool(_TIME_NAME.search(str(labels.name).lower()))


def convert_to_numbers(times: pd.Index) -> Array:
    """Return times as floats: nanoseconds, the ordinals of periods, or the labels themselves."""
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        times = times.as_unit("ns")
    return times.asi8.astype(float) if is_temporal(times) else times.to_numpy(dtype=float)


def has_cells(X: Any) -> bool:
    """Return True if the items of X are separate curves, and not the rows of a table."""
    if isinstance(X, pd.DataFrame):
        return len(X) > 0 and any(map(pd.api.types.is_list_like, _get_first_objects(X)))
    if isinstance(X, np.ndarray | pd.Series):
        return X.ndim == 1 and X.dtype.kind == "O" and any(map(pd.api.types.is_list_like, X))
    if not isinstance(X, list | tuple) or not len(X) or not pd.api.types.is_list_like(X[0]):
        return False
    return hasattr(X[0], "shape") or len({np.shape(curve) for curve in X}) > 1


def _get_first_objects(frame: pd.DataFrame) -> Any:
    """Return the first row if its first value is not a number, which is cheaper to test."""
    return () if not frame.shape[1] or np.isscalar(frame.iat[0, 0]) else frame.iloc[0]


def is_panel(X: Any, fitted: CurveTable | None = None) -> bool:
    """Return True if the rows of X are (case, time), and not curves with two levels of labels."""
    index = move_time_level_last(get_index(X))
    if not isinstance(index, pd.MultiIndex) or not len(index):
        return False
    if X.ndim == 2 and fitted is not None and fitted.container.kind in ("wide", "panel"):
        columns = get_column_labels(fitted.container.template)
        if columns is not None and set(columns) == set(X.columns):
            return fitted.container.kind == "panel"
    times = parse_labels(index.levels[-1], "index")
    if times is None or X.ndim == 1:
        return times is not None
    has_default_columns = is_row_number(X.columns) and is_counter(X.columns.sort_values())
    if X.columns.nlevels > 1 or not (has_default_columns or parse_labels(X.columns) is None):
        return False
    is_numbered = all(str(label)[-1:].isdigit() for label in X.columns)
    if is_numbered and X.shape[1] >= MIN_NUMBERED_POINTS and "time" not in str(times.name):
        return False
    if has_time_name(times) or times.dtype.kind not in "iu":
        return True
    # The last level may number trials. Then the columns are numbered points, and outnumber them.
    if times.name is not None and is_numbered:
        return False
    return X.shape[1] * index.droplevel(-1).nunique() < len(X)


def move_time_level_last(index: Any) -> Any:
    """Return a (time, case) index as (case, time), and any other index or None unchanged."""
    if index is None or index.nlevels != 2:
        return index
    first, last = index.levels
    if is_temporal(last) or has_time_name(last):
        return index
    return index.swaplevel() if is_temporal(first) or "time" in str(first.name) else index


def factorize_cases(index: pd.MultiIndex) -> tuple[Array, pd.Index]:
    """Return the case of each row of a panel, and the cases: sorted, if their rows interleave."""
    labels = move_time_level_last(index).droplevel(-1)
    codes, cases = labels.factorize()
    if (np.diff(codes) < 0).any():
        codes, cases = labels.factorize(sort=True)
    if (codes < 0).any():
        raise ValueError(f"Row {codes.argmin()} of X has no case label.")
    return codes, cases.set_names(labels.names)


def find_time_column(frame: Any) -> int | None:
    """Return the position of the column of dates, or else of the only one named as a time."""
    if isinstance(frame, pd.DataFrame):
        is_candidate = [dtype.kind in "MmOU" for dtype in frame.dtypes.to_numpy()]
    else:
        is_candidate = [not dtype.is_numeric() for dtype in nw.from_native(frame).schema.dtypes()]
    for position in np.flatnonzero(is_candidate):
        if is_temporal(parse_labels(pd.Index(to_pandas(frame).iloc[:, position]), "column")):
            return int(position)
    columns: Any = get_column_labels(frame)
    if is_time_index(columns) or is_temporal(get_index(frame)):
        return None
    matches = [c for c, name in enumerate(columns.tolist()) if _TIME_NAME.search(str(name).lower())]
    return matches[0] if len(matches) == 1 < len(columns) else None


def move_time_column_to_index(frame: Any) -> Any:
    """Return a frame of any library that has a time column as a pandas one, indexed by it."""
    if (position := find_time_column(frame)) is None:
        return frame
    frame = to_pandas(frame)
    return frame.set_index(frame.columns[position])
