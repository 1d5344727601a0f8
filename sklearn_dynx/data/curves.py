"""Validate curves, and align their channels and points with those seen in `fit`."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import get_column_labels
from sklearn_dynx.data.curve_containers import CurveContainer, count_points
from sklearn_dynx.data.curve_labels import convert_to_numbers, is_counter, is_time_index
from sklearn_dynx.data.curve_parsing import (
    CHANNEL_SEPARATOR,
    CurveTable,
    parse_curves,
    parse_functional_data,
)
from sklearn_dynx.data.grids import check_grid
from sklearn_dynx.data.time_axis import is_temporal

# A numeric label matches a time within this fraction of the smallest step. The tolerance for a
# `grid` parameter is larger, because labels are often its rounded values.
LABEL_TOLERANCE, GRID_TOLERANCE = 1e-3, 0.25


@dataclass(frozen=True, eq=False)
class CurveLayout:
    """The form in which an estimator was given its curves.

    Attributes
    ----------
    grid : ndarray of shape (n_times,)
        The time of each point. It rises or falls.
    channels : list of str
        The name of each channel.
    has_grid : bool
        Whether the user gave the grid. Otherwise it is 0, 1, 2, ...
    is_ragged : bool
        Whether some curve ends before the grid does.
    max_length : int
        The number of points of the longest curve.
    table : CurveTable
        The container and the labels, in the order of `channels` and `grid`. It has no curves.
    """

    grid: Array
    channels: list[str]
    has_grid: bool = False
    is_ragged: bool = False
    max_length: int = 0
    table: CurveTable = field(default=CurveTable(np.empty((0, 1, 0)), CurveContainer(), True))

    @property
    def is_flat(self) -> bool:
        """Whether X had no axis for channels."""
        return self.table.is_flat

    @property
    def time_name(self) -> str:
        """The name of the quantity that the grid measures."""
        return str(getattr(self.table.points, "name", None) or "time")

    def make_column_names(self, n_times: int) -> Array:
        """Return names for flattened curves, from which a later step reads channels and times."""
        times = (self.grid if self.has_grid else self.grid.astype(int))[:n_times].astype(str)
        prefixes = [""] if self.is_flat else [name + CHANNEL_SEPARATOR for name in self.channels]
        return np.array([prefix + time for prefix in prefixes for time in times.tolist()], object)

    def restore_shape(self, values: Array) -> Any:
        """Return curves as an array of the user's shape, or as scikit-fda's `FDataGrid`."""
        values = values.reshape(len(values), len(self.channels), -1)
        if self.table.container.kind == "functional":
            return self.table.container.make_functional_data(values, self.grid)
        return values[:, 0] if self.is_flat else values

    def restore_input_format(self, values: Array) -> Any:
        """Return curves in the container of X, with its labels."""
        _, container, _, _, channels, points = self.table
        values = values.reshape(len(values), len(self.channels), -1)
        match container.kind:
            case "wide":
                return container.make_wide_frame(values.reshape(len(values), -1))
            case "panel":
                return container.make_panel(values, channels, points)
            case "cells":
                return container.make_cells(values, channels, points)
            case "functional" if container.is_irregular:
                curves = container.make_functional_data(values, self.grid)
                return sys.modules["skfda"].representation.FDataIrregular.from_fdatagrid(curves)
            case "functional":
                domain_range = container.template.domain_range
                return container.make_functional_data(values, self.grid, domain_range)
        if values.shape[2] > len(self.grid):
            values = values[..., : max(count_points(values).max(), len(self.grid))]
        return self.restore_shape(values)


class Curves(NamedTuple):
    """Validated curves.

    Attributes
    ----------
    values : ndarray of shape (n_curves, n_channels, n_times)
        NaN marks missing points and padding. A float32 array is not copied.
    lengths : ndarray of shape (n_curves,)
        The number of points of each curve, up to its last finite one.
    is_complete : bool
        Whether no value is missing.
    row_labels : pandas.Index or None
        The label of each curve, by which y and weights are aligned.
    """

    values: Array
    lengths: Array
    is_complete: bool
    row_labels: pd.Index | None = None

    @classmethod
    def from_values(cls, values: Array, index: pd.Index | None = None) -> Curves:
        """Measure the curves. Raise if one is infinite, or has no value in some channel."""
        lengths, is_complete = np.full(len(values), values.shape[2]), True
        for rows in split_into_blocks(len(values), values[0].size):
            is_finite = np.isfinite(values[rows])
            if is_finite.all():
                continue
            is_complete = False
            if (is_infinite := np.isinf(values[rows])).any():
                curve = rows.start + np.argwhere(is_infinite)[0, 0]
                raise ValueError(
                    f"Input X contains infinity, first in curve {curve}. Use NaN for gaps."
                )
            if not is_finite.any(axis=2).all():
                curve, channel = np.argwhere(~is_finite.any(axis=2))[0]
                location = f" in channel {channel}" if values.shape[1] > 1 else ""
                raise ValueError(f"Curve {rows.start + curve} is all missing{location}. Drop it.")
            lengths[rows] -= np.argmax(is_finite.any(axis=1)[:, ::-1], axis=1)
        return cls(values, lengths, is_complete, index)

    def copy_values(self, rows: slice | Array, n_times: int) -> Array:
        """Return a float64 copy of the curves at `rows`, truncated or padded to `n_times`."""
        values = self.values[rows, :, :n_times].astype(float)
        if n_missing := n_times - values.shape[2]:
            return np.pad(values, ((0, 0), (0, 0), (0, n_missing)), constant_values=np.nan)
        return values


def is_functional_data(X: Any) -> bool:
    """Return True if X is one of scikit-fda's types, without importing that library."""
    return "skfda" in sys.modules and isinstance(X, sys.modules["skfda"].FData)


def read_curves(estimator: Any, X: Any, *, reset: bool, any_length: bool = False) -> Curves:
    """Validate X for `estimator`, which may have a `grid`. With `reset`, set its `layout_`.

    `any_length` declares that the estimator can read curves of any length. An array of another
    width is then accepted if there is no grid, and it or the training data is padded.
    """
    if reset:
        estimator.layout_, curves = fit_layout(X, getattr(estimator, "grid", None))
        record_feature_names(estimator, X, curves.values)
        return curves
    layout: CurveLayout = estimator.layout_
    if is_functional_data(X):
        table = parse_functional_data(X, layout.grid if layout.has_grid else None)
    else:
        table = parse_curves(X, layout.table)
    if (n_channels := table.values.shape[1]) != len(layout.channels):
        raise ValueError(
            f"X has {n_channels} channel(s), but {type(estimator).__name__} was fitted on "
            f"{len(layout.channels)}. The shape is (n_curves, n_channels, n_times)."
        )
    table = table._replace(values=_align_channels(table, layout.table.channels))
    curves = Curves.from_values(_align_points(table, layout), table.row_labels)
    n_times = curves.values.shape[2]
    if n_times in (len(layout.grid), layout.max_length) or _has_separate_curves(table):
        return curves
    is_padded = layout.is_ragged or curves.lengths.min() < n_times
    # Nested lists of one length may be a part of training data of unequal lengths.
    is_list = layout.is_ragged and isinstance(X, list | tuple)
    if not (is_list or (any_length and is_padded and not layout.has_grid)):
        raise ValueError(
            f"X has {n_times} features, but {type(estimator).__name__} is expecting "
            f"{len(layout.grid)} features as input: one for each point of the grid. Give curves "
            "of other lengths as a list of arrays."
        )
    return curves


def fit_layout(
    X: Any, grid: Any = None, reference: CurveLayout | None = None
) -> tuple[CurveLayout, Curves]:
    """Read curves in time order. `reference` supplies the grid and the order, where it fits X."""
    reference_grid = reference.grid if reference is not None and reference.has_grid else None
    if is_functional_data(X):
        grid = reference_grid if grid is None else grid
        table = parse_functional_data(X, None if grid is None else check_grid(grid, len(grid)))
    else:
        table = parse_curves(X)
    _, n_channels, n_times = table.values.shape
    if grid is None and reference_grid is not None and len(reference_grid) == n_times:
        grid = reference_grid
    grid = None if grid is None else check_grid(grid, n_times)
    table = _sort_table(table, grid, reference)
    points, kind = table.points, table.container.kind
    # Cases that are labeled 0, 1, 2, ... are treated like a list of arrays.
    is_unlabeled = kind in ("panel", "cells") and points is not None and is_counter(points)
    if grid is None and is_time_index(points) and not is_unlabeled:
        grid = check_grid(_convert_to_grid(points), n_times)
    curves = Curves.from_values(table.values, table.row_labels)
    names = [f"channel {c}" for c in range(n_channels)]
    layout = CurveLayout(
        grid=np.arange(n_times, dtype=float) if grid is None else grid,
        channels=names if table.channels is None else [str(name) for name in table.channels],
        has_grid=grid is not None,
        is_ragged=bool(curves.lengths.min() < n_times),
        max_length=int(curves.lengths.max()),
        table=table._replace(values=np.empty((0, n_channels, n_times)), row_labels=None),
    )
    return layout, curves


def record_feature_names(estimator: Any, X: Any, values: Array) -> None:
    """Set `n_features_in_` and `feature_names_in_`, from the columns of X if it has any."""
    columns = get_column_labels(X)
    validate_data(estimator, values if columns is None else X, skip_check_array=True)
    estimator.n_features_in_ = values.shape[-1] if columns is None else len(columns)


def _has_separate_curves(table: CurveTable) -> bool:
    return table.container.kind in ("cells", "panel") or table.container.is_irregular


def _convert_to_grid(times: pd.Index) -> Array:
    """Return times as numbers. Dates and durations become days since the first point."""
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        return np.asarray((times - times[0]) / pd.Timedelta(days=1))
    return convert_to_numbers(times)


def _sort_table(table: CurveTable, grid: Array | None, reference: CurveLayout | None) -> CurveTable:
    """Order the points like `reference`, else like `grid`, else so that they rise or fall."""
    values, container, _, _, channels, points = table
    channel_order = point_order = None
    if reference is not None:
        channel_order = _find_order(channels, reference.table.channels)
        point_order = _find_order(points, reference.table.points)
    if point_order is None and points is not None and is_time_index(points):
        if grid is not None and (container.kind == "functional" or not is_counter(points)):
            point_order = _find_order(points, pd.Index(grid), GRID_TOLERANCE)
        if point_order is None and not points.is_monotonic_decreasing:
            point_order = points.argsort()
    positions = np.arange(values[0].size).reshape(values.shape[1:])
    if channels is not None and channel_order is not None:
        positions, channels = positions[channel_order], channels[channel_order]
    if points is not None and point_order is not None:
        positions, points = positions[:, point_order], points[point_order]
    if (np.diff(positions.ravel()) == 1).all():
        return table
    column_positions = positions.ravel().argsort()
    if container.column_positions is not None:
        column_positions = column_positions[container.column_positions]
    return table._replace(
        values=values.reshape(len(values), -1).take(positions, axis=1),
        container=replace(container, column_positions=column_positions),
        channels=channels,
        points=points,
    )


def _locate_labels(labels: pd.Index, expected: pd.Index, tolerance: float) -> Array:
    """Return the position of each label in `expected`, or -1."""
    if not (expected.is_unique and labels.is_unique):
        return np.arange(len(labels)) if labels.equals(expected) else np.full(len(labels), -1)
    positions = expected.get_indexer(labels)
    if (positions >= 0).all():
        return positions
    if not (is_time_index(labels) and is_time_index(expected)):
        return expected.astype(str).get_indexer(labels.astype(str))
    # Dates match by the time since the first one, so that a later day fits a model of days.
    if is_temporal(labels):
        labels = pd.Index(_convert_to_elapsed(labels))
        expected = pd.Index(_convert_to_elapsed(expected))
    elif is_temporal(expected):
        return positions
    order = expected.argsort()
    numbers = pd.Index(expected[order].to_numpy(dtype=float))
    tolerance *= np.diff(numbers).min() if len(numbers) > 1 else 0
    positions = numbers.get_indexer(labels.to_numpy(dtype=float), "nearest", tolerance=tolerance)
    return np.where((positions >= 0) & ~pd.Index(positions).duplicated(), order[positions], -1)


def _convert_to_elapsed(times: pd.Index) -> Array:
    numbers = _convert_to_grid(times)
    return numbers - numbers.min()


def _find_order(
    labels: pd.Index | None, expected: pd.Index | None, tolerance: float = LABEL_TOLERANCE
) -> Array | None:
    """Return the permutation that turns `labels` into `expected`, or None if there is none."""
    if labels is None or expected is None or len(labels) != len(expected):
        return None
    positions = _locate_labels(labels, expected, tolerance)
    return positions.argsort() if (positions >= 0).all() else None


def _align_channels(table: CurveTable, expected: pd.Index | None) -> Array:
    channels = table.channels
    if channels is None or expected is None or channels is expected or channels.equals(expected):
        return table.values
    if (order := _find_order(channels.astype(str), expected.astype(str))) is not None:
        return table.values.take(order, axis=1)
    if is_counter(channels) or is_counter(expected):
        return table.values
    raise ValueError(
        f"X has the channels {channels.tolist()}, but those seen in fit are {expected.tolist()}."
    )


def _align_points(table: CurveTable, layout: CurveLayout) -> Array:
    """Return the values with their points in the order of the grid."""
    values, points, expected = table.values, table.points, layout.table.points
    if points is None or points is expected:
        return values
    is_functional = table.container.kind == "functional"
    if expected is None and not is_functional and (not is_time_index(points) or is_counter(points)):
        return values
    candidates = [] if expected is None else [(expected, LABEL_TOLERANCE)]
    if is_time_index(points) and (layout.has_grid or expected is None):
        tolerance = GRID_TOLERANCE if expected is None else LABEL_TOLERANCE
        candidates.insert(0 if is_functional else 1, (pd.Index(layout.grid), tolerance))
    for labels, tolerance in candidates:
        if (order := _find_order(points, labels, tolerance)) is not None:
            return values if (np.diff(order) == 1).all() else values.take(order, axis=2)
    is_unconstrained = not layout.has_grid and (expected is None or is_functional)
    if is_unconstrained or (expected is None and is_counter(points.sort_values())):
        is_falling = is_unconstrained and points.is_monotonic_decreasing
        return values if is_falling else values.take(points.argsort(), axis=2)
    labels, tolerance = candidates[0]
    positions = _locate_labels(points, labels, tolerance)
    is_extra = positions < 0
    if _has_separate_curves(table) and not is_extra.all():
        # After training on unequal lengths, a curve may continue past the end of the grid.
        n_extra, can_extend = is_extra.sum(), layout.is_ragged and layout.grid[-1] > layout.grid[0]
        if not n_extra or (can_extend and positions[-n_extra - 1] == len(labels) - 1):
            positions[len(points) - n_extra :] = len(labels) + np.arange(n_extra)
        if (positions >= 0).all():
            aligned = np.full((*values.shape[:2], positions.max() + 1), np.nan)
            aligned[..., positions] = values
            return aligned
    missing = labels.delete(positions[positions >= 0])
    raise ValueError(
        "The feature names of X should match those seen in fit: X has the unseen or repeated "
        f"labels {points[is_extra][:5].tolist()}, and lacks {missing[:5].tolist()}."
    )
