"""Convert a table to rows, and rows back to its container, dtypes and column labels."""

from abc import ABC, abstractmethod
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import NUMERIC_INFERRED_TYPES, to_float_array

# float64 cannot represent every integer above this, so such a column is kept as objects.
MAX_EXACT_INTEGER = 2**53


class TableFormat(ABC):
    """The format of a table. Its rows are floats, or objects if some column is not numeric.

    A missing number is NaN in the rows. Other missing values keep their marker, because
    scikit-learn's encoders treat None and NaN as different categories.

    Attributes
    ----------
    is_categorical : ndarray of shape (n_columns,)
        Whether the dtype of each column admits no values between the observed ones.
    """

    is_categorical: Array

    @staticmethod
    def from_table(X: Any) -> TableFormat:
        """Return the format of an array, or of a pandas, polars or pyarrow frame."""
        if isinstance(X, pd.DataFrame):
            return _PandasFormat(X)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        return _ColumnarFormat(frame) if isinstance(frame, nw.DataFrame) else _ArrayFormat(X)

    @abstractmethod
    def to_rows(self, X: Any) -> Array:
        """Return the rows of a table that has this format."""

    @abstractmethod
    def from_rows(self, rows: Array) -> Any:
        """Return rows as a table. An integer column becomes float only if it has fractions."""


def fill_missing_numbers(X: Any) -> Any:
    """Return a masked array, or an object array of numbers, with NaN for each missing value."""
    if isinstance(X, np.ma.MaskedArray):
        X = X if X.dtype.kind == "f" or not np.ma.is_masked(X) else X.astype(float)
        return X.filled(np.nan) if np.ma.is_masked(X) else X.data
    if isinstance(X, np.ndarray) and X.dtype == object and _is_numeric(X):
        return np.where(pd.isna(X), np.nan, X)
    return X


def _is_numeric(values: Array) -> bool:
    return pd.api.types.infer_dtype(values.ravel()) in NUMERIC_INFERRED_TYPES


def _cast_numbers(values: Array, dtype: np.dtype) -> Array:
    """Cast floats to `dtype`, unless it is an integer or boolean one that would change a value."""
    if dtype.kind not in "iub":
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        integers = values.astype(dtype)
    return integers if np.array_equal(integers, values) else values


def _is_castable(values: Array, dtype: np.dtype) -> bool:
    """Return True if the values that are not NaN can have `dtype`."""
    return dtype.kind == "f" or _cast_numbers(values[~np.isnan(values)], dtype).dtype == dtype


def _stack_columns(columns: list[Array]) -> Array:
    dtype = object if any(column.dtype == object for column in columns) else float
    return np.array(columns, dtype=dtype).T


class _ArrayFormat(TableFormat):
    def __init__(self, X: Any) -> None:
        X = np.asarray(fill_missing_numbers(X))
        self.dtype = np.dtype(X.dtype.kind) if X.dtype.kind in "SU" else X.dtype
        self.is_categorical = np.full(X.shape[1], X.dtype.kind in "bSU")

    def to_rows(self, X: Any) -> Array:
        values = np.asarray(fill_missing_numbers(X))
        if _is_numeric(values):
            return to_float_array(values).astype(float, copy=False)
        return values.astype(object, copy=False)

    def from_rows(self, rows: Array) -> Array:
        return _cast_numbers(rows, self.dtype) if rows.dtype != object else rows.astype(self.dtype)


class _PandasFormat(TableFormat):
    def __init__(self, X: pd.DataFrame) -> None:
        self.labels, self.dtypes = X.columns, X.dtypes.tolist()
        kinds = np.array([dtype.kind for dtype in self.dtypes])
        self.is_numeric = np.isin(kinds, list("biuf"))
        if (is_integer := np.isin(kinds, ["i", "u"])).any():
            magnitudes = np.abs(X.iloc[:, is_integer].to_numpy(float, na_value=0))
            self.is_numeric[is_integer] = magnitudes.max(axis=0, initial=0) < MAX_EXACT_INTEGER
        is_object = np.array([dtype == np.dtype(object) for dtype in self.dtypes], dtype=bool)
        self.is_categorical = (kinds == "b") | ~(self.is_numeric | is_object)
        is_uniform = len(set(self.dtypes)) == 1 and isinstance(self.dtypes[0], np.dtype)
        self.common_dtype = self.dtypes[0] if is_uniform and self.is_numeric.all() else None

    def to_rows(self, X: pd.DataFrame) -> Array:
        if self.is_numeric.all():
            return X.to_numpy(dtype=float, na_value=np.nan)
        return _stack_columns([
            column.to_numpy(float, na_value=np.nan) if is_numeric else column.to_numpy(object)
            for (_, column), is_numeric in zip(X.items(), self.is_numeric, strict=True)
        ])  # fmt: skip

    def from_rows(self, rows: Array) -> pd.DataFrame:
        if self.common_dtype is not None and rows.dtype != object:
            values = _cast_numbers(rows, self.common_dtype)
            if values.dtype == self.common_dtype:
                return pd.DataFrame(values, columns=self.labels, copy=False)
        columns = {j: self._restore_column(j, values) for j, values in enumerate(rows.T)}
        return pd.DataFrame(columns, copy=False).set_axis(self.labels, axis=1)

    def _restore_column(self, index: int, values: Array) -> Any:
        dtype = self.dtypes[index]
        if isinstance(dtype, pd.CategoricalDtype):
            # A later X may have categories that the first one lacks.
            unseen = pd.Index(list(pd.unique(values))).dropna().difference(dtype.categories)
            categories = dtype.categories.append(unseen) if len(unseen) else dtype.categories
            return pd.Categorical(values, categories, dtype.ordered)
        if not self.is_numeric[index]:
            return pd.Series(values, dtype=dtype)
        values = to_float_array(values)
        if isinstance(dtype, np.dtype):
            return _cast_numbers(values, dtype)
        column = pd.array(values, dtype="Float64")
        is_castable = _is_castable(values, getattr(dtype, "numpy_dtype", np.dtype(float)))
        return column.astype(dtype) if is_castable else column


class _ColumnarFormat(TableFormat):
    """A polars frame or a pyarrow table, in which null and NaN are different values."""

    def __init__(self, frame: Any) -> None:
        self.labels, self.implementation = frame.columns, frame.implementation
        native, columns = frame.to_native(), list(frame.iter_columns())
        self.dtypes = native.dtypes if self.implementation.is_polars() else native.schema.types
        self.numpy_dtypes = [_get_numpy_dtype(column) for column in columns]
        self.has_nan = [column.dtype.is_float() and column.is_nan().any() for column in columns]
        self.is_categorical = np.array([t is None or t.kind == "b" for t in self.numpy_dtypes])

    def to_rows(self, X: Any) -> Array:
        columns = nw.from_native(X, eager_only=True).iter_columns()
        return _stack_columns([
            np.fromiter(column.to_list(), object)
            if dtype is None
            else column.cast(nw.Float64).to_numpy()
            for column, dtype in zip(columns, self.numpy_dtypes, strict=True)
        ])  # fmt: skip

    def from_rows(self, rows: Array) -> Any:
        library = self.implementation.to_native_namespace()
        is_polars, columns = self.implementation.is_polars(), {}
        for index, (name, values) in enumerate(zip(self.labels, rows.T, strict=True)):
            dtype, numpy_dtype = self.dtypes[index], self.numpy_dtypes[index]
            if numpy_dtype is None:
                objects = np.where(pd.isna(values), np.array(None), values).tolist()
                make_column = library.Series if is_polars else library.array
                columns[name] = make_column(objects, **{"dtype" if is_polars else "type": dtype})
                continue
            values, nan_to_null = to_float_array(values), not self.has_nan[index]
            if is_polars:
                column = library.Series(values, nan_to_null=nan_to_null)
            else:
                column = library.array(values, from_pandas=nan_to_null)
            columns[name] = column.cast(dtype) if _is_castable(values, numpy_dtype) else column
        return library.DataFrame(columns) if is_polars else library.table(columns)


def _get_numpy_dtype(column: Any) -> np.dtype | None:
    """Return the NumPy dtype of a narwhals series, or None if float64 cannot hold its values."""
    dtype = column.dtype
    if dtype.is_integer() and max(column.max() or 0, -(column.min() or 0)) >= MAX_EXACT_INTEGER:
        return None
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        return np.dtype(bool) if dtype == nw.Boolean else column.head(0).to_numpy().dtype
    return None
