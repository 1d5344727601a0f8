"""Describe the container in which a user gave curves, and put other curves into it."""

from dataclasses import dataclass
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_dynx.base.types import Array


@dataclass(frozen=True, eq=False)
class CurveContainer:
    """The type, dtypes and labels of X, without its data.

    Attributes
    ----------
    kind : {"array", "wide", "panel", "cells", "functional"}
        A wide frame has a column for each point, and a panel has (case, time) rows. "cells" is a
        list, a series or a frame whose items are curves. "functional" is scikit-fda's.
    dtype : numpy.dtype
    template : object
        An empty pandas object or sequence of the same form, or one curve of scikit-fda's.
    cell_template : object
        For "cells", the first item.
    column_positions : ndarray of int or None
        For "wide", the index of each column in a flattened (n_channels, n_times) curve.
    time_origin : object
        The start of the first curve, if time counts from the start of each curve; else None.
    is_irregular : bool
        Whether the curves have different time labels.
    is_time_first : bool
        Whether the rows of a panel are (time, case).
    backend : narwhals.Implementation or None
        The library of a frame or series that is not pandas'.
    schema : dict or None
        The narwhals dtype of each of its columns.
    """

    kind: Literal["array", "wide", "panel", "cells", "functional"] = "array"
    dtype: Any = np.float64
    template: Any = None
    cell_template: Any = None
    column_positions: Array | None = None
    time_origin: Any = None
    is_irregular: bool = False
    is_time_first: bool = False
    backend: Any = None
    schema: Any = None

    def cast_values(self, values: Array) -> Array:
        """Convert to `dtype`. Perturbed values of integer curves stay floats."""
        if np.issubdtype(self.dtype, np.floating):
            return values.astype(self.dtype, copy=False)
        with np.errstate(invalid="ignore"):
            converted = values.astype(self.dtype)
        return converted if np.array_equal(converted, values) else values

    def make_wide_frame(self, rows: Array) -> Any:
        """Return flattened curves with the columns of X."""
        if self.column_positions is not None:
            rows = rows[:, self.column_positions]
        columns = self.template.columns
        if self.backend is not None:
            return nw.from_numpy(rows, columns.tolist(), backend=self.backend).to_native()
        return self._restore_dtypes(pd.DataFrame(rows, columns=columns, copy=False))

    def make_panel(self, values: Array, channels: pd.Index | None, times: pd.Index) -> Any:
        """Return curves as a frame with (case, time) rows, without rows of padding."""
        cases, steps = np.nonzero(np.arange(values.shape[2]) < count_points(values)[:, None])
        names = self.template.index.names
        levels = [*[cases] * (len(names) - 1), self._add_origin(times)[steps]]
        frame = pd.DataFrame(values[cases, :, steps], pd.MultiIndex.from_arrays(levels), channels)
        frame = frame.rename_axis(names)
        frame = frame.swaplevel() if self.is_time_first else frame
        if self.template.ndim == 1:
            return frame.iloc[:, 0].rename(self.template.name)
        return self._restore_dtypes(frame[self.template.columns])

    def make_cells(self, values: Array, channels: pd.Index | None, times: pd.Index | None) -> Any:
        """Return curves, without their padding, as the items of a list, a series or a frame."""
        times = None if times is None else self._add_origin(times)
        curves = [curve[:, :n] for curve, n in zip(values, count_points(values), strict=True)]
        template = self.template
        if isinstance(template, pd.DataFrame) and np.ndim(self.cell_template) == 1:
            positions = range(values.shape[1]) if channels is None else channels
            columns: dict[Any, list[Any]] = {
                name: [self._make_cell(curve[[c]], None, times) for curve in curves]
                for c, name in enumerate(template.columns if len(positions) == 1 else positions)
            }
        else:
            cells = [self._make_cell(curve, channels, times) for curve in curves]
            if isinstance(template, list | tuple):
                return type(template)(cells)
            if isinstance(template, np.ndarray):
                return np.fromiter(cells, dtype=object)
            columns = {template.name if template.ndim == 1 else template.columns[0]: cells}
        if self.backend is None:
            data = {name: np.fromiter(cells, dtype=object) for name, cells in columns.items()}
            frame = pd.DataFrame(data)
            return frame.iloc[:, 0] if template.ndim == 1 else frame[template.columns]
        native = nw.from_dict({k or "": v for k, v in columns.items()}, backend=self.backend)
        native = native.select(
            nw.col(name).cast(dtype) if "Float" in str(dtype) else nw.col(name)
            for name, dtype in self.schema.items()
        )
        return (native[:, 0] if template.ndim == 1 else native).to_native()

    def make_functional_data(self, values: Array, grid: Array, domain_range: Any = None) -> Any:
        """Return an `FDataGrid`. Its grid rises, because it cannot be evaluated otherwise."""
        order = np.argsort(grid[: values.shape[2]])
        return self.template.copy(
            data_matrix=values.transpose(0, 2, 1)[:, order],
            grid_points=grid[order],
            domain_range=domain_range or (grid[order[0]], grid[order[-1]]),
            sample_names=(None,) * len(values),
        )

    def _make_cell(self, curve: Array, channels: pd.Index | None, times: pd.Index | None) -> Any:
        template, index = self.cell_template, None if times is None else times[: curve.shape[1]]
        if isinstance(template, pd.DataFrame):
            frame = pd.DataFrame(curve.T, index, channels)
            is_transposed = set(template.columns) != set(frame.columns)
            return frame.T if is_transposed else frame[template.columns]
        if isinstance(template, pd.Series):
            return pd.Series(curve[0], index)
        cell = curve[0] if np.ndim(template) == 1 else curve
        return cell.tolist() if isinstance(template, list | tuple) else cell

    def _add_origin(self, times: pd.Index) -> pd.Index:
        if self.time_origin is None:
            return times
        return (pd.Index([self.time_origin]).repeat(len(times)) + times).rename(times.name)

    def _restore_dtypes(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Restore nullable, Arrow and mixed float dtypes."""
        dtypes = self.template.dtypes
        changed = {c: d for c, d in dtypes.items() if d.kind == "f" and d != self.dtype}
        return frame.astype(changed) if changed else frame


def count_points(values: Array) -> Array:
    """Return the length of each curve of (n_curves, n_channels, n_times), without its padding."""
    return values.shape[2] - np.argmax(np.isfinite(values).any(axis=1)[:, ::-1], axis=1)
