"""Convert each container of curves to one array, with the labels of its three axes."""

from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_array

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_columns, is_row_number
from sklearn_dynx.data.containers import get_column_labels, get_index, to_float_array, to_pandas
from sklearn_dynx.data.curve_containers import CurveContainer
from sklearn_dynx.data.curve_labels import (
    convert_to_numbers,
    factorize_cases,
    has_cells,
    has_time_name,
    is_counter,
    is_panel,
    is_same_index,
    is_time_index,
    move_time_column_to_index,
    move_time_level_last,
    parse_labels,
)
from sklearn_dynx.data.time_axis import is_temporal

# Joins a channel and a time in one column name, for frames that have only one level of columns.
CHANNEL_SEPARATOR = " @ "
# The size of the grid for curves that have no common one.
DEFAULT_POINT_COUNT = 201
# The union of the curves' times is their grid if it is at most this many times the longest curve.
MAX_UNION_RATIO = 4
_PLAIN_CELLS = (np.ndarray, pd.Series)


class CurveTable(NamedTuple):
    """Curves in the order in which the user gave them.

    Attributes
    ----------
    values : ndarray of shape (n_curves, n_channels, n_times)
    container : CurveContainer
    is_flat : bool
        Whether X has no axis for channels.
    row_labels, channels, points : pandas.Index or None
        The labels of the three axes. `points` are parsed times, or else names.
    """

    values: Array
    container: CurveContainer
    is_flat: bool
    row_labels: pd.Index | None = None
    channels: pd.Index | None = None
    points: Any = None


class _Observations(NamedTuple):
    """Curves in long form. Each field has one entry for each observed value."""

    curves: Array
    channels: Array
    times: pd.Index
    values: Array


def parse_curves(X: Any, fitted: CurveTable | None = None) -> CurveTable:
    """Read any container but scikit-fda's. `fitted` has the labels of the training data."""
    if isinstance(X, np.ndarray) and X.dtype != object:
        return _parse_array(X)
    container, native = CurveContainer(), X
    if not isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list | tuple):
        native = nw.from_native(X, allow_series=True, eager_only=True, pass_through=True)
    if native is not X:
        schema = dict(native.schema if isinstance(native, nw.DataFrame) else {})
        schema = {native.name: native.dtype} if isinstance(native, nw.Series) else schema
        container = CurveContainer(backend=native.implementation, schema=schema)
        if any(dtype.is_nested() for dtype in schema.values()):
            X = to_pandas(X)
    if has_cells(X):
        return _parse_cells(X, container, fitted)
    if is_panel(X, fitted):
        return _parse_panel(X, fitted)
    columns = get_column_labels(X)
    return _parse_array(X) if columns is None else _parse_wide(X, columns, container, fitted)


def parse_functional_data(X: Any, grid: Any) -> CurveTable:
    """Evaluate scikit-fda's curves on `grid`, in rising order; by default on their own."""
    if X.dim_domain != 1:
        raise ValueError(f"X holds surfaces of {X.dim_domain} arguments; curves have one.")
    grid = None if grid is None else np.sort(np.asarray(grid, dtype=float))
    channels = None if None in X.coordinate_names else pd.Index(X.coordinate_names)
    if hasattr(X, "start_indices"):
        lengths = np.diff(X.start_indices, append=len(X.points))
        observations = _flatten_observations(
            np.repeat(np.arange(len(X)), lengths), X.points[:, 0], X.values
        )
        times = None if grid is None else pd.Index(grid)
        values, times, _ = _tabulate_observations(observations, len(X), times, extend=False)
        template = X[:1].to_grid()
        container = CurveContainer("functional", template=template, is_irregular=True)
    else:
        X = _evaluate_on_grid(X, grid)
        values, times = _check_numbers(X.data_matrix.transpose(0, 2, 1)), X.grid_points[0]
        container = CurveContainer("functional", values.dtype, X[:1])
    points = pd.Index(times, name=X.argument_names[0])
    return CurveTable(values, container, False, None, channels, points)


def _check_numbers(X: Any) -> Array:
    values = check_array(X, dtype=[np.float64, np.float32], allow_nd=True, ensure_all_finite=False)
    if values.ndim > 3 or 0 in values.shape:
        raise ValueError(
            f"X has shape {values.shape}. Curves are (n_curves, n_times) or "
            "(n_curves, n_channels, n_times)."
        )
    return values


def _parse_array(X: Any) -> CurveTable:
    X = to_float_array(X)
    values = _check_numbers(X)
    dtype = X.dtype if isinstance(X, np.ndarray) and X.dtype.kind in "iuf" else values.dtype
    is_flat = values.ndim == 2
    return CurveTable(values[:, None] if is_flat else values, CurveContainer(dtype=dtype), is_flat)


def read_frame(frame: Any) -> CurveTable:
    """Return the numbers of a frame of any library."""
    if isinstance(frame, pd.DataFrame):
        dtypes = set(frame.dtypes.to_numpy())
        if all(d.kind in "iuf" for d in dtypes) and not all(
            isinstance(d, np.dtype) for d in dtypes
        ):
            return _parse_array(frame.to_numpy(dtype=float, na_value=np.nan))
        return _parse_array(frame.to_numpy())
    return _parse_array(np.asarray(frame))


def _parse_wide(
    X: Any, columns: pd.Index, container: CurveContainer, fitted: CurveTable | None
) -> CurveTable:
    numbers, index = read_frame(X), get_index(X)
    values = numbers.values
    if fitted is not None and _has_fitted_columns(columns, fitted.container):
        values = values.reshape(len(values), fitted.values.shape[1], -1)
        return fitted._replace(values=values, row_labels=index)
    template = pd.DataFrame(np.empty((0, len(columns))), columns=columns)
    if fitted is None and container.backend is None:
        template = X.iloc[:0].reset_index(drop=True).copy()
    container = replace(container, kind="wide", dtype=numbers.container.dtype, template=template)
    if columns.nlevels == 1 and isinstance(columns[0], str) and CHANNEL_SEPARATOR in columns[0]:
        columns = columns.str.rsplit(CHANNEL_SEPARATOR, n=1, expand=True)
    times = parse_labels(columns) if columns.nlevels == 1 else None
    if columns.nlevels == 1:
        return CurveTable(values, container, True, index, None, columns if times is None else times)
    if columns.nlevels > 2 or not columns.is_unique:
        raise ValueError("A MultiIndex of columns must have distinct (channel, time) labels.")
    is_time = [parse_labels(columns.unique(level)) is not None for level in (0, 1)]
    has_name = [has_time_name(level) for level in columns.levels]
    if (is_time[0], has_name[0]) > (is_time[1], has_name[1]):
        columns = columns.swaplevel()
    channel_codes, channels = columns.get_level_values(0).factorize()
    if (np.diff(channel_codes) < 0).any():
        channel_codes, channels = columns.get_level_values(0).factorize(sort=True)
    point_codes, points = columns.get_level_values(1).factorize()
    points = points.rename(columns.names[1])
    positions, size = channel_codes * len(points) + point_codes, len(channels) * len(points)
    if not np.array_equal(positions, np.arange(size)):
        container, columns_values = replace(container, column_positions=positions), values[:, 0]
        values = np.full((len(values), size), np.nan, values.dtype)
        values[:, positions] = columns_values
    values, times = values.reshape(len(values), len(channels), -1), parse_labels(points)
    return CurveTable(values, container, False, index, channels, points if times is None else times)


def _has_fitted_columns(columns: pd.Index, container: CurveContainer) -> bool:
    """Return True if the columns are those seen in `fit`, and were not reordered there."""
    is_ordered = container.kind == "wide" and container.column_positions is None
    return is_ordered and columns.equals(container.template.columns)


def _parse_panel(X: Any, fitted: CurveTable | None) -> CurveTable:
    frame = X.to_frame() if X.ndim == 1 else X
    numbers, (codes, cases) = read_frame(frame), factorize_cases(X.index)
    index = move_time_level_last(X.index)
    times = parse_labels(index.get_level_values(-1), "index")
    template = X.iloc[:0].set_axis(index[:0].remove_unused_levels()).copy()
    dtype, is_time_first = numbers.container.dtype, index is not X.index
    container = CurveContainer("panel", dtype, template, is_time_first=is_time_first)
    channels = X.columns if X.ndim == 2 else None
    table = CurveTable(numbers.values, container, frame.shape[1] == 1, cases, channels)
    observations = _flatten_observations(codes, times, numbers.values[:, 0])
    return _tabulate_labeled_curves(table, observations, len(cases), fitted)


def _parse_cells(X: Any, container: CurveContainer, fitted: CurveTable | None) -> CurveTable:
    index, channels = get_index(X), None
    if isinstance(X, pd.DataFrame):
        columns, channels = [column.tolist() for _, column in X.items()], X.columns
    else:
        columns = [[cell if isinstance(cell, _PLAIN_CELLS) else to_pandas(cell) for cell in X]]
    template = X[:0] if index is None else X.iloc[:0].reset_index(drop=True)
    template = template if isinstance(template, tuple) else template.copy()
    first_cell = next(filter(pd.api.types.is_list_like, columns[0]), np.empty(0))
    is_flat = len(columns) == 1 and np.ndim(first_cell) == 1
    if len(columns) == 1 and np.ndim(first_cell) == 2:
        channels = None
        if all(isinstance(cell, pd.DataFrame) for cell in columns[0]):
            columns, channels = _split_frames(columns[0])
    arrays = [[_read_cell(cell) for cell in column] for column in columns]
    dtypes = {array.dtype for column in arrays for array in column}
    dtype = np.result_type(*dtypes) if all(d.kind in "iuf" for d in dtypes) else np.float64
    container = replace(
        container, kind="cells", dtype=dtype, template=template, cell_template=first_cell
    )
    table = CurveTable(np.empty(0), container, is_flat, index, channels)
    is_labeled = all(isinstance(cell, pd.Series) for column in columns for cell in column)
    indexes = [cell.index for column in columns for cell in column] if is_labeled else []
    if indexes and all(is_same_index(index, indexes[0]) for index in indexes):
        if fitted is not None and fitted.points is not None and indexes[0].equals(fitted.points):
            return table._replace(values=_pad_cells(arrays), points=fitted.points)
        indexes = [] if is_row_number(indexes[0]) and is_counter(indexes[0]) else indexes
    if not indexes or (times := _concatenate_labels(indexes)) is None:
        return table._replace(values=_pad_cells(arrays))
    cells = [array for column in arrays for array in column]
    cell_indices = np.repeat(np.arange(len(cells)), [len(cell) for cell in cells])
    channel_codes, curve_codes = np.divmod(cell_indices, len(X))
    observations = _Observations(curve_codes, channel_codes, times, np.concatenate(cells))
    return _tabulate_labeled_curves(table, observations, len(X), fitted)


def _split_frames(frames: list[pd.DataFrame]) -> tuple[list[list[pd.Series]], pd.Index]:
    """Return the series of each channel. The time axis of each frame is found from its labels."""
    frames = [move_time_column_to_index(frame) for frame in frames]
    index, columns = frames[0].index, frames[0].columns
    if is_row_number(index):
        has_time_rows = parse_labels(columns) is None and len(index) > len(columns)
    else:
        is_time = parse_labels(index, "index") is not None
        has_time_rows = is_time and (is_row_number(columns) or parse_labels(columns) is None)
    frames = frames if has_time_rows else [frame.T for frame in frames]
    channels = frames[0].columns
    frames = [align_columns(frame, channels, "each curve") for frame in frames]
    return [[frame.iloc[:, c] for frame in frames] for c in range(len(channels))], channels


def _read_cell(cell: Any) -> Array:
    if isinstance(cell, pd.Series):
        cell = cell.to_numpy()
    if type(cell) is np.ndarray and cell.dtype.kind == "f":
        return cell
    return np.atleast_1d(to_float_array(cell)) if cell is not None else np.empty(0)


def _concatenate_labels(indexes: list[pd.Index]) -> pd.Index | None:
    """Return the concatenated labels of the cells, or None if they are only row numbers."""
    first, *others = indexes
    if all(map(is_row_number, indexes)):
        # The pieces of one table keep its row numbers, which are not times.
        if all(map(is_counter, indexes)):
            return None
        labels = first.sort_values()
        is_shared = all(labels.equals(index.sort_values()) for index in others)
        if not (is_shared and others) and not all(is_counter(i.sort_values()) for i in indexes):
            return None
    labels = first.append(others)
    times = parse_labels(labels, "index")
    return labels if times is None else times


def _pad_cells(columns: list[list[Array]]) -> Array:
    """Stack curves of any lengths, with NaN after their ends."""
    shapes = {cell.shape for column in columns for cell in column}
    leading_shapes = {shape[:-1] for shape in shapes}
    if len(leading_shapes) > 1 or columns[0][0].ndim > (2 if len(columns) == 1 else 1):
        raise ValueError(
            "Each curve in a list must be (n_times,) or (n_channels, n_times), with the same "
            f"channels; got shapes such as {sorted(shapes)[:3]}."
        )
    n_curves, n_times = len(columns[0]), max(max(shape[-1] for shape in shapes), 1)
    if len(columns) == len(shapes) == 1 and columns[0][0].size:
        return np.array(columns[0], dtype=float).reshape(n_curves, -1, n_times)
    values = np.full((n_curves, len(columns), *leading_shapes.pop(), n_times), np.nan)
    for channel, column in enumerate(columns):
        for row, cell in zip(values[:, channel], column, strict=True):
            row[..., : cell.shape[-1]] = cell
    return values.reshape(n_curves, -1, n_times)


def _flatten_observations(curve_codes: Array, times: Any, values: Array) -> _Observations:
    """Return the observations in a table of shape (n_rows, n_channels)."""
    n_rows, n_channels = values.shape
    channel_codes, times = np.tile(np.arange(n_channels), n_rows), pd.Index(times)
    return _Observations(
        curve_codes.repeat(n_channels), channel_codes, times.repeat(n_channels), values.ravel()
    )


def _tabulate_labeled_curves(
    table: CurveTable, observations: _Observations, n_curves: int, fitted: CurveTable | None
) -> CurveTable:
    """Fill `table` with curves that each have their own time labels."""
    times, origin, fitted_times = observations.times, None, None
    if times.hasnans:
        raise ValueError(f"Curve {observations.curves[times.isna()][0]} has a missing time label.")
    if is_time_index(times):
        groups = pd.Series(times).groupby(observations.curves)
        starts, ends = pd.Index(groups.min()), pd.Index(groups.max())
        if is_temporal(times):
            has_own_start = 2 * starts.value_counts().max() <= n_curves
        else:
            has_own_start = (
                n_curves > 1 and (starts.sort_values()[1:] > ends.sort_values()[:-1]).all()
            )
        # Curves that were recorded one after another are compared from their starts.
        if has_own_start if fitted is None else fitted.container.time_origin is not None:
            origin, offsets = starts[0], pd.Index(groups.transform("min"))
            is_period = isinstance(times, pd.PeriodIndex)
            elapsed = pd.Index(times.asi8 - offsets.asi8) if is_period else times - offsets
            times = elapsed.rename(times.name)
        elif fitted is not None and has_own_start and is_temporal(times):
            container = replace(fitted.container, time_origin=starts[0])
            fitted = fitted._replace(container=container)
            return _tabulate_labeled_curves(table, observations, n_curves, fitted)
        if fitted is not None and fitted.container.is_irregular and is_time_index(fitted.points):
            is_comparable = is_temporal(times) == is_temporal(fitted.points)
            fitted_times = fitted.points.sort_values() if is_comparable else None
    observations = observations._replace(times=times)
    values, points, is_irregular = _tabulate_observations(
        observations, n_curves, fitted_times, extend=True
    )
    container = replace(table.container, time_origin=origin, is_irregular=is_irregular)
    return table._replace(values=values, container=container, points=points.rename(times.name))


def _tabulate_observations(
    observations: _Observations, n_curves: int, grid: pd.Index | None, *, extend: bool
) -> tuple[Array, pd.Index, bool]:
    """Return an array of the curves, its times, and whether the curves have different times.

    Without `grid`, the times are the union of the curves' own or, if that is large, its
    quantiles.
    With `extend`, later times are appended to `grid`.
    """
    curve_codes, channel_codes, times, observed = observations
    time_codes, points = times.factorize(sort=is_time_index(times))
    n_channels = int(channel_codes.max()) + 1
    rows = curve_codes * n_channels + channel_codes
    counts = np.bincount(rows, minlength=n_curves * n_channels)
    if (is_repeated := pd.Index(rows * len(points) + time_codes).duplicated()).any():
        raise ValueError(
            f"Curve {curve_codes[is_repeated][0]} repeats the time {times[is_repeated][0]}. "
            "Average or drop repeated points."
        )
    max_length = int(counts.max())
    max_size = max(MAX_UNION_RATIO * max_length, DEFAULT_POINT_COUNT)
    if grid is not None and extend and len(later := points[points > grid[-1]]) <= max_size:
        grid = grid.append(later) if points[0] <= grid[-1] else grid
    elif grid is None and len(points) > max_size and is_time_index(points):
        size = max(max_length, DEFAULT_POINT_COUNT)
        grid = points[np.linspace(0, len(points) - 1, size).round().astype(int)]
    values = np.full((len(counts), len(points if grid is None else grid)), np.nan)
    if grid is None:
        values[rows, time_codes] = observed
        return values.reshape(n_curves, n_channels, -1), points, int(counts.min()) < len(points)
    order, grid_numbers = np.lexsort([time_codes, rows]), convert_to_numbers(grid)
    numbers = convert_to_numbers(points)[time_codes]
    for row, indices in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        indices = indices[~np.isnan(observed[indices])]
        if not _interpolate_curve(numbers[indices], observed[indices], grid_numbers, values[row]):
            raise ValueError(
                f"Curve {row // n_channels} has no value within the grid, which runs from "
                f"{grid[0]} to {grid[-1]}."
            )
    return values.reshape(n_curves, n_channels, -1), grid, True


def _interpolate_curve(times: Array, values: Array, grid: Array, output: Array) -> bool:
    """Write a curve into `output` within its observed range. Return False if that is empty."""
    if not len(times) or times[0] > grid[-1] or times[-1] < grid[0]:
        return False
    positions = np.interp(times, grid, np.arange(len(grid))).round().astype(int)
    if not np.array_equal(grid[positions], times):
        positions = np.arange(positions[0], positions[-1] + 1)
    output[positions] = np.interp(grid[positions], times, values)
    return True


def _evaluate_on_grid(X: Any, grid: Array | None) -> Any:
    """Return an `FDataGrid` on a rising grid. An `FDataGrid` is not extrapolated."""
    low, high = X.domain_range[0]
    if hasattr(X, "data_matrix"):
        order = np.argsort(points := X.grid_points[0])
        if grid is None or np.array_equal(points[order], grid):
            return X
        X = X.copy(data_matrix=X.data_matrix[:, order], grid_points=points[order])
        low, high = points.min(), points.max()
    grid = np.linspace(low, high, DEFAULT_POINT_COUNT) if grid is None else grid
    if grid[0] < low - 1e-9 * (high - low) or grid[-1] > high + 1e-9 * (high - low):
        raise ValueError(
            f"The grid runs from {grid[0]:g} to {grid[-1]:g}, but these curves are known "
            f"only from {low:g} to {high:g}."
        )
    return X.to_grid(np.clip(grid, low, high))
