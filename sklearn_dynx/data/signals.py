"""Validate signals, and split them into records."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sklearn_dynx.base.exceptions import DataQualityWarning
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import align_outputs, align_rows, is_row_number
from sklearn_dynx.data.columns import (
    check_columns,
    get_column_names,
    get_input_columns,
    get_record_column_index,
)
from sklearn_dynx.data.containers import get_index, to_pandas_or_array
from sklearn_dynx.data.records import RecordLayout, find_records
from sklearn_dynx.data.time_axis import parse_times
from sklearn_dynx.data.values import (
    read_numbers,
    read_outputs,
    read_weights,
)

RECORD_COLUMN_CONSTRAINTS = [str, Integral, None]


@dataclass(frozen=True)
class Signals:
    """Validated inputs in time order, and their records.

    Attributes
    ----------
    values : ndarray of shape (n_times, n_inputs)
        The inputs, without the record column and the time column.
    starts : ndarray of shape (n_records,)
        The first row of each record.
    names : list of str
        The name of each input.
    labels : ndarray of shape (n_times,) or None
        The record column, in the user's row order.
    index : pandas.Index or None
        The index of X, or else of y, in the user's row order.
    times : pandas.Index or None
        The time column, in the user's row order.
    layout : RecordLayout
    """

    values: Array
    starts: Array
    names: list[str]
    labels: Array | None = None
    index: pd.Index | None = None
    times: pd.Index | None = None
    layout: RecordLayout = field(default=RecordLayout(np.zeros(1, int)))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def lengths(self) -> Array:
        """The number of rows in each record."""
        return np.diff(self.starts, append=len(self))

    @property
    def has_time_labels(self) -> bool:
        """Whether the rows have times, and not just row numbers that may follow a shuffle."""
        step = self.layout.step
        return step is not None and step.is_informative

    @cached_property
    def record_offsets(self) -> Array:
        """For each row, the number of earlier rows in its record."""
        return np.arange(len(self)) - np.repeat(self.starts, self.lengths)

    def with_values(self, values: Array) -> Signals:
        """Return the same records with other values, such as standardized ones."""
        return replace(self, values=values)

    def head(self, n_rows: int) -> Signals:
        """Return the values and the records of the first rows."""
        return Signals(self.values[:n_rows], self.starts[self.starts < n_rows], self.names)

    def sort_rows(self, values: Array) -> Array:
        """Put an array from the user's row order into time order."""
        return values if self.layout.order is None else values[self.layout.order]

    def restore_order(self, values: Array) -> Array:
        """Put an array from time order into the user's row order."""
        return values if self.layout.order is None else values[np.argsort(self.layout.order)]

    def align_rows(self, values: Any, name: str = "y") -> Any:
        """Return y or weights in the row order of X, matched by the index or the time column."""
        labels = get_index(values)
        has_time_labels = labels is not None and labels.dtype.kind in "Mm"
        if (
            self.times is not None
            and has_time_labels
            and (self.index is None or is_row_number(self.index))
        ):
            return align_rows(values, self.times, name)
        return align_rows(values, self.index, name)

    def read_outputs(self, y: Any, output_names: list[str] | None = None, name: str = "y") -> Array:
        """Return a measured y as (n_times, n_outputs), in time order and in that of the outputs."""
        outputs = read_outputs(
            self.align_rows(align_outputs(y, output_names, name), name), len(self), name
        )
        if output_names is not None and outputs.shape[1] != len(output_names):
            raise ValueError(
                f"{name} has {outputs.shape[1]} column(s), but the model has "
                f"{len(output_names)} output(s)."
            )
        return self.sort_rows(outputs)

    def read_first_outputs(self, y_init: Any, record: int, output_names: list[str]) -> Array:
        """Return the measured outputs of a record's first rows, (n_rows, n_outputs)."""
        if not len(y_init):
            return np.empty((0, len(output_names)))
        if self.index is not None and (labels := get_index(y_init)) is not None:
            rows = self.sort_rows(np.arange(len(self)))[self.starts[record] :][: len(y_init)]
            if not labels.equals(pd.RangeIndex(len(labels))) or self.index[rows].isin(labels).all():
                y_init = align_rows(y_init, self.index[rows], "y_init")
        return read_outputs(align_outputs(y_init, output_names, "y_init"), None, "y_init")

    def read_weights(self, sample_weight: Any) -> Array:
        """Return the weight of each row in time order; None gives ones."""
        return self.sort_rows(
            read_weights(self.align_rows(sample_weight, "sample_weight"), len(self))
        )

    def check_order(self, memory: int) -> None:
        """Refuse rows out of order or at another sampling step, if the model has a `memory`."""
        if memory == 0:
            return
        layout = self.layout
        # One or two jumps are normal, however short the records are.
        is_fragmented = layout.n_jumps > 2 and np.mean(self.record_offsets < memory) > 0.5
        if is_fragmented or layout.is_backwards:
            cause = (
                f"The time axis of X jumps {layout.n_jumps:,} times in {len(self):,} rows, so most "
                f"rows lack the {memory} earlier samples that they need"
                if is_fragmented
                else "The index of X runs backwards"
            )
            raise ValueError(
                f"{cause}. Rows must be in time order, one record after another, and shuffling "
                "(train_test_split, KFold(shuffle=True)) destroys that. Sort the rows, and split "
                "with TimeSeriesSplit, or GroupKFold over records. If the rows are in order and "
                "evenly sampled, drop the index with reset_index(drop=True)."
            )
        if layout.fitted_step:
            raise ValueError(
                f"X has a sampling step of {layout.step}, but the model was fitted at a step of "
                f"{layout.fitted_step}. Resample X to that step."
            )

    def select_settled_rows(self, memory: int, *, warn: bool = False) -> Array:
        """Return the rows after each record's warm-up; raise if there are none."""
        self.check_order(memory)
        short_starts = self.starts[self.lengths <= memory]
        if len(short_starts) == len(self.starts):
            raise ValueError(
                f"The data is shorter than the memory: its longest record has "
                f"{self.lengths.max()} sample(s), and one window needs {memory + 1}. "
                "Give a longer record or use fewer lags."
            )
        if warn and len(short_starts):
            rows = self.sort_rows(np.arange(len(self)))[short_starts[:5]]
            warnings.warn(
                f"Skipping {len(short_starts)} record(s) shorter than one window of {memory + 1} "
                f"samples: {', '.join(map(self._describe_record, rows))}"
                f"{', ...' if len(short_starts) > 5 else ''}.",
                DataQualityWarning,
                stacklevel=4,
            )
        return np.flatnonzero(self.record_offsets >= memory)

    def _describe_record(self, row: int) -> str:
        location = f"at row {row}" if self.index is None else f"at index {self.index[row]}"
        return f"the one {location}" if self.labels is None else f"'{self.labels[row]}' {location}"


def read_signals(owner: Any, X: Any, *, reset: bool, y: Any = None) -> Signals:
    """Validate X for `owner`, which has a `record_column`, and find its records.

    With `reset`, it sets `time_column_` and `sampling_step_` on `owner`. If X has no time labels,
    as after a pipeline's scaler, those of y are used.
    """
    X = check_columns(owner, X, reset=reset)
    index, table = get_index(X), to_pandas_or_array(X)
    record_column = get_record_column_index(owner) if table.shape[1] else None
    if isinstance(table, np.ndarray) and table.dtype.kind == "O":
        table = pd.DataFrame(table).infer_objects()
    if reset:
        owner.time_column_ = _find_time_column(table, record_column)
    all_names, input_columns = get_column_names(owner), get_input_columns(owner)
    names, labels, times = [all_names[j] for j in input_columns], None, None
    if len(input_columns) < table.shape[1]:
        if not input_columns:
            raise ValueError("X has only a record or time column; it needs at least one input.")
        cells = table if isinstance(table, np.ndarray) else table.iloc
        table = cells[:, input_columns]
        if record_column is not None:
            labels = np.asarray(cells[:, record_column])
        if owner.time_column_ is not None:
            times = _read_time_column(cells[:, owner.time_column_], all_names[owner.time_column_])
    values = read_numbers(table, "X", names)

    y_index = get_index(y)
    is_labeled_by_y = (
        times is None
        and y_index is not None
        and len(y_index) == len(values)
        and (
            index is None
            or (index.equals(pd.RangeIndex(len(index))) and y_index.dtype.kind in "Mm")
        )
    )
    index = y_index if is_labeled_by_y else index
    fitted_step = None if reset else owner.sampling_step_
    layout = find_records(index, times, labels, fitted_step)
    if is_labeled_by_y and layout.order is not None:
        raise ValueError(
            "The index of y is not in time order, as after shuffling, and X has no time labels to "
            "be sorted by. Sort X and y, or keep the index of X through earlier pipeline steps "
            'with set_output(transform="pandas").'
        )
    if reset:
        owner.sampling_step_ = layout.step
    values = values if layout.order is None else values[layout.order]
    return Signals(values, layout.starts, names, labels, index, times, layout)


def _find_time_column(table: Any, record_column: int | None) -> int | None:
    """Return the index of the column that holds dates or durations, also as text."""
    columns = []
    for j, dtype in enumerate(getattr(table, "dtypes", [])):
        if j != record_column and not pd.api.types.is_numeric_dtype(dtype):
            times = parse_times(pd.Index(table.iloc[:, j]), f"column {table.columns[j]!r}")
            if times is not None and not pd.api.types.is_numeric_dtype(times):
                columns.append(j)
    if len(columns) > 1:
        raise ValueError(
            f"The columns {table.columns[columns].tolist()} of X all hold times. Keep one as the "
            "time axis, and drop the others or convert them to numbers."
        )
    return columns[0] if columns else None


def _read_time_column(column: Any, name: str) -> pd.Index:
    times = parse_times(pd.Index(column, name=name), f"column {name!r}")
    if times is None:
        raise ValueError(f"Column {name!r} of X held times in fit, but has dtype {column.dtype}.")
    if len(times) > 2 and times.min() == times.max():
        raise ValueError(f"Column {name!r} of X holds times, but all are {times[0]}. Drop it.")
    return times
