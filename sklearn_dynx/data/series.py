"""Read the series of a forecaster: in time order, on a regular time axis, with gaps as NaN."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_rows, is_row_number
from sklearn_dynx.data.containers import get_column_labels, get_index, to_float_array, to_pandas
from sklearn_dynx.data.curve_labels import (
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
from sklearn_dynx.data.curve_parsing import (
    CurveTable,
    parse_curves,
    parse_functional_data,
    read_frame,
)
from sklearn_dynx.data.curves import CurveLayout, Curves, is_functional_data, record_feature_names
from sklearn_dynx.data.series_calendar import SeriesCalendar
from sklearn_dynx.data.time_axis import is_temporal


class _Block(NamedTuple):
    """Series of shape (n_series, n_times) that share their labels: sorted times, or names."""

    values: Array
    points: Any


class _SeriesTable(NamedTuple):
    """Blocks of series, the label of each series, and whether those are the columns of X."""

    blocks: list[_Block]
    row_labels: pd.Index | None = None
    is_by_column: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesLayout(CurveLayout):
    """The form in which a forecaster was given its series.

    Attributes
    ----------
    calendar : SeriesCalendar
    series_names : pandas.Index or None
        The columns of a frame that has a series in each column.
    point_names : pandas.Index or None
        The columns of a frame that has a series in each row, if they are not times.
    """

    calendar: SeriesCalendar
    series_names: pd.Index | None
    point_names: pd.Index | None

    def read_history(self, X: Any) -> Array:
        """Return the series of X, one in each row, with their ends in the last column."""
        return _stack_blocks(self._parse_history(X).blocks, self.calendar)

    def read_future(self, X: Any, y: Any, horizon: int) -> Array:
        """Return y, the values that follow X, as (n_series, horizon). Labels are matched."""
        history = self._parse_history(X)
        n_series = sum(len(block.values) for block in history.blocks)
        y = to_pandas(y)
        if get_column_labels(y) is None and not (has_cells(y) or _is_dated_series(y)):
            y = align_rows(y, history.row_labels) if horizon == 1 else y
            values = to_float_array(y)
            values = check_array(
                values, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y"
            )
            return _check_future_shape(values, n_series, horizon)
        future = _parse_series(y)
        rows = [_Block(row[None], points) for values, points in future.blocks for row in values]
        if future.row_labels is not None and (n_series > 1 or len(rows) > 1):
            order = align_rows(pd.Series(range(len(rows)), future.row_labels), history.row_labels)
            rows = [rows[position] for position in order]
        if len(rows) != n_series:
            return _check_future_shape(_stack_blocks(rows, self.calendar), n_series, horizon)
        past_times = (points for values, points in history.blocks for _ in values)
        pairs = zip(rows, past_times, strict=True)
        values = [self._place_future(row, times, horizon) for row, times in pairs]
        return _check_future_shape(np.concatenate(values), n_series, horizon)

    def _place_future(self, future: _Block, past_times: pd.Index | None, horizon: int) -> Array:
        """Return the values at the `horizon` times after `past_times`, or else as they are."""
        if past_times is None or not (is_temporal(future.points) and is_temporal(past_times)):
            return future.values
        steps = self.calendar.count_steps_after(past_times, future.points)
        if steps[0] < 1 or steps[-1] > horizon:
            raise ValueError(
                f"y must hold the {horizon} time steps after {past_times[-1]}, the end of X; got "
                f"times from {future.points[0]} to {future.points[-1]}."
            )
        values = np.full((1, horizon), np.nan)
        values[:, steps - 1] = future.values
        return values

    def _parse_history(self, X: Any) -> _SeriesTable:
        """Parse X. Named series and points that were all seen in `fit` take that order."""
        columns = None if self.point_names is None else get_column_labels(X)
        if columns is not None and columns.equals(self.point_names):
            return _SeriesTable([_Block(read_frame(X).values[:, 0], None)], get_index(X))
        table = _parse_series(X)
        values, points = table.blocks[0]
        names, expected = table.row_labels, self.series_names
        if table.is_by_column and names is not None and _is_permutation(names, expected):
            return _SeriesTable([_Block(values[names.get_indexer(expected)], points)], expected)
        if points is None or self.point_names is None or is_time_index(points):
            return table
        if _is_permutation(points, self.point_names):
            values = values[:, points.get_indexer(self.point_names)]
            return table._replace(blocks=[_Block(values, None), *table.blocks[1:]])
        shared = points.intersection(self.point_names, sort=False)
        if not shared.equals(self.point_names.intersection(points, sort=False)):
            raise ValueError("The columns of X that were seen in fit must be in the same order.")
        return table


def read_training_series(estimator: Any, X: Any) -> Array:
    """Return the series of X as `SeriesLayout.read_history` does, and set `estimator.layout_`."""
    table = _parse_series(X)
    calendar = SeriesCalendar.from_times([b.points for b in table.blocks if _has_times(b)])
    series, points = _stack_blocks(table.blocks, calendar), table.blocks[0].points
    estimator.layout_ = SeriesLayout(
        np.arange(series.shape[1], dtype=float),
        ["channel 0"],
        calendar=calendar,
        series_names=table.row_labels if table.is_by_column else None,
        point_names=None if is_time_index(points) else points,
    )
    record_feature_names(estimator, X, series)
    return series


def has_series_in_rows(X: Any) -> bool:
    """Return True for an array or a frame with one series in each row and a time in each column."""
    if get_column_labels(X) is None:
        return isinstance(X, np.ndarray) and X.ndim > 1
    X = to_pandas(X)
    return not (has_cells(X) or is_panel(X) or _parse_series(X).is_by_column)


def _parse_series(X: Any) -> _SeriesTable:
    if is_functional_data(X):
        return _convert_table(parse_functional_data(X, None))
    if (columns := get_column_labels(X)) is None:
        return _parse_unframed_series(to_pandas(X))
    if has_cells(X := _convert_nested_frame(X)):
        if X.shape[1] > 1:
            raise ValueError(f"X has {X.shape[1]} channels; give each series its own row.")
        return _parse_unframed_series(X.iloc[:, 0])
    column_times = parse_labels(columns)
    if column_times is None or not (is_temporal(column_times) or has_time_name(column_times)):
        frame = move_time_column_to_index(X)
        times = None if (index := get_index(frame)) is None else _parse_time_labels(index, "index")
        if times is not None and (is_temporal(times) or has_time_name(times)):
            values = read_frame(frame).values[:, 0]
            return _SeriesTable([_sort_block(values.T, times)], frame.columns, True)
    if len(columns) == 1 and is_panel(X):
        return _parse_unframed_series(X.iloc[:, 0])
    if column_times is None and (columns.nlevels > 1 or is_panel(X)):
        return _convert_table(parse_curves(X))
    points = columns if column_times is None else _parse_time_labels(column_times, "column index")
    return _SeriesTable([_sort_block(read_frame(X).values[:, 0], points)], get_index(X))


def _parse_unframed_series(X: Any) -> _SeriesTable:
    """Parse an array, a list or a pandas Series."""
    if has_cells(X):
        blocks: list[_Block] = []
        previous_index = None
        for cell in X:
            index = cell.index if isinstance(cell, pd.Series) else None
            # Series often share one sorted index, which is then parsed once.
            if (
                index is not None
                and previous_index is not None
                and is_same_index(index, previous_index)
            ):
                blocks.append(_Block(to_float_array(cell.to_numpy())[None], blocks[-1].points))
                continue
            blocks.append(_parse_one_series(cell))
            previous_index = index if blocks[-1].points is index else None
        return _SeriesTable(blocks, get_index(X))
    if _is_dated_series(X):
        return _SeriesTable([_parse_one_series(X)])
    if is_panel(X):
        codes, cases = factorize_cases(X.index)
        values, order = to_float_array(X).reshape(1, -1), np.argsort(codes, kind="stable")
        times: Any = _parse_time_labels(move_time_level_last(X.index).get_level_values(-1), "index")
        pieces = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        return _SeriesTable([_sort_block(values[:, rows], times[rows]) for rows in pieces], cases)
    if isinstance(X, pd.Series | np.ndarray) and X.ndim == 1:
        raise ValueError(
            "X has a series in each row. Reshape your data: for one series, pass [series]."
        )
    return _convert_table(parse_curves(X))


def _convert_nested_frame(frame: Any) -> Any:
    """Convert a frame to pandas if it has a single column, which may hold lists."""
    return to_pandas(frame) if frame.shape[1] == 1 else frame


def _is_dated_series(X: Any) -> bool:
    return isinstance(X, pd.Series) and is_temporal(_parse_time_labels(X.index, "index"))


def _parse_time_labels(labels: pd.Index, name: str) -> pd.Index | None:
    """Parse labels as times. Integers such as 202312 and 20231231 are dates."""
    times = parse_labels(labels, name)
    if times is not None and times.dtype.kind in "iu" and not times.hasnans:
        for scale, date_format in ((100, "%Y%m"), (10_000, "%Y%m%d")):
            if 1800 <= times[0] // scale < 2200 and (name != "index" or has_time_name(times)):
                dates = pd.to_datetime(times.astype(str), format=date_format, errors="coerce")
                return times if dates.hasnans else dates
    return times


def _convert_table(table: CurveTable) -> _SeriesTable:
    if table.values.shape[1] > 1:
        raise ValueError(f"X has {table.values.shape[1]} channels; give each series its own row.")
    return _SeriesTable([_sort_block(table.values[:, 0], table.points)], table.row_labels)


def _parse_one_series(cell: Any) -> _Block:
    cell = to_pandas(cell)
    if isinstance(cell, pd.DataFrame):
        cell = move_time_column_to_index(cell)
        cell = cell.iloc[:, 0] if cell.shape[1] == 1 else cell.squeeze(axis=0)
    values, index = np.atleast_2d(np.asarray(to_float_array(cell), dtype=float)), get_index(cell)
    if values.ndim > 2 or len(values) > 1:
        raise ValueError(f"X has {len(values)} channels; give each series its own row.")
    # Row numbers are not times: sorting a table by date leaves them in any order.
    if index is None or is_row_number(index):
        return _Block(values, None)
    return _sort_block(values, _parse_time_labels(index, "index"))


def _sort_block(values: Array, points: pd.Index | None) -> _Block:
    if points is None or not is_time_index(points):
        return _Block(values, points)
    if points.hasnans:
        raise ValueError(f"X has a missing time label, at position {points.isna().argmax()}.")
    if not points.is_monotonic_increasing:
        order = points.argsort()
        values, points = values[:, order], points[order]
    if not points.is_unique:
        raise ValueError(
            f"X repeats the time {points[points.duplicated()][0]}. Give each series its own "
            "column, and average or drop repeated times."
        )
    return _Block(values, points)


def _has_times(block: _Block) -> bool:
    points = block.points
    return points is not None and is_time_index(points) and not is_counter(points)


def _is_permutation(labels: pd.Index, expected: pd.Index | None) -> bool:
    if expected is None or not (labels.is_unique and len(labels) == len(expected)):
        return False
    return set(labels) == set(expected)


def _stack_blocks(blocks: list[_Block], calendar: SeriesCalendar) -> Array:
    """Return one array in which absent times are NaN, and each series ends in the last column."""
    offsets: list[Array] = []
    previous_points = None
    for block in blocks:
        if previous_points is not None and block.points is previous_points:
            offsets.append(offsets[-1])
        elif _has_times(block):
            steps = calendar.count_steps(block.points)
            offsets.append(steps - steps[-1] - 1)
        else:
            offsets.append(np.arange(-block.values.shape[1], 0))
        previous_points = block.points
    n_times = max(-int(columns[0]) if len(columns) else 1 for columns in offsets)
    if len(blocks) == 1 and n_times == blocks[0].values.shape[1]:
        series = blocks[0].values.astype(float, order="C")
    else:
        series, start = np.full((sum(len(b.values) for b in blocks), n_times), np.nan), 0
        for (values, _), columns in zip(blocks, offsets, strict=True):
            series[start : start + len(values), columns] = values
            start += len(values)
    return Curves.from_values(series[:, None]).values[:, 0]


def _check_future_shape(future: Array, n_series: int, horizon: int) -> Array:
    shape = n_series, horizon
    if future.shape != shape and not (1 in shape and future.shape == (max(shape),)):
        raise ValueError(
            f"y must hold the values that follow X, in shape (n_series, horizon) = {shape}; "
            f"got {future.shape}. Pass y=None to score on the end of X."
        )
    return future.reshape(shape)
