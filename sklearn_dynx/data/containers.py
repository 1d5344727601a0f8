"""Read arrays and the frames of pandas, polars and pyarrow in one way."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_dynx.base._compat import safe_indexing

# The results of `pandas.api.types.infer_dtype` for numbers.
NUMERIC_INFERRED_TYPES = ("boolean", "integer", "integer-na", "floating", "mixed-integer-float")


def to_pandas(data: Any) -> Any:
    """Return a frame or series of any library as a pandas one; anything else unchanged."""
    if isinstance(data, np.ndarray | list | pd.DataFrame | pd.Series):
        return data
    wrapped = nw.from_native(data, allow_series=True, eager_only=True, pass_through=True)
    if isinstance(wrapped, nw.Series):
        return _convert_series(wrapped)
    if isinstance(wrapped, nw.DataFrame):
        return pd.DataFrame(
            {s.name: _convert_series(s) for s in wrapped.iter_columns()}, copy=False
        )
    return data


def to_pandas_or_array(data: Any) -> Any:
    """Like `to_pandas`, but faster: a polars or pyarrow frame of floats becomes an array."""
    if not isinstance(data, np.ndarray | pd.DataFrame):
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame) and set(frame.schema.dtypes()) == {nw.Float64()}:
            return frame.to_numpy()
    return to_pandas(data)


def _convert_series(series: Any) -> pd.Series:
    """Convert through NumPy, because narwhals' own `to_pandas` requires pyarrow."""
    converted = pd.Series(
        series.to_list() if series.dtype.is_nested() else series.to_numpy(),
        name=series.name or None,
        copy=False,
    )
    if time_zone := getattr(series.dtype, "time_zone", None):
        return pd.to_datetime(converted, utc=True).dt.tz_convert(time_zone)
    return converted.astype("category") if series.dtype in (nw.Categorical, nw.Enum) else converted


def convert_like(frame: pd.DataFrame, template: Any) -> Any:
    """Return a pandas frame in the library of the frame `template`."""
    if isinstance(template, pd.DataFrame):
        return frame
    columns: Any = {name: column.to_numpy() for name, column in frame.items()}
    return nw.from_dict(columns, backend=nw.get_native_namespace(template)).to_native()


def get_index(data: Any) -> pd.Index | None:
    """Return the row labels of a pandas object, or None."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def drop_index(data: Any) -> Any:
    """Return a pandas object with row numbers as its labels; anything else unchanged."""
    return data if get_index(data) is None else data.reset_index(drop=True)


def set_index(data: Any, index: pd.Index | None) -> Any:
    """Return a pandas object with these row labels; with None, `data` unchanged."""
    return data if index is None else data.set_axis(index)


def get_column_labels(data: Any) -> pd.Index | None:
    """Return the column labels of a frame of any library, or None."""
    if isinstance(data, pd.DataFrame):
        return data.columns
    wrapped = nw.from_native(data, eager_only=True, pass_through=True)
    return pd.Index(wrapped.columns) if isinstance(wrapped, nw.DataFrame) else None


def select_rows(data: Any, rows: Any) -> Any:
    """Return some rows in the same container. None stays None."""
    return None if data is None else safe_indexing(data, rows)


def to_float_array(data: Any) -> Any:
    """Return numbers with NaN for every marker of a missing value: None, NA, NaT, null or a mask.

    Frames, masked arrays and object arrays become float64 arrays. Other input is returned
    unchanged, for `check_array` to validate.
    """
    data = to_pandas(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    if isinstance(data, pd.DataFrame | pd.Series):
        dtypes = set(data.dtypes) if data.ndim == 2 else {data.dtype}
        is_plain = len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype)
        if not is_plain and all(dtype.kind in "biuf" for dtype in dtypes):
            return data.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(data, pd.DataFrame | pd.Series | list | tuple):
        data = np.asarray(data)
    if isinstance(data, np.ndarray) and data.dtype == object:
        return np.where(pd.isna(data), np.nan, data).astype(float)
    return data
