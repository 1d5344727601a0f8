"""Put the rows of a signal in time order, and find where its records begin."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import is_row_number
from sklearn_dynx.data.time_axis import TimeAxis, estimate_sampling_step, find_gaps, parse_times

# Fewer steps than this cannot tell a longer sampling step from a gap.
MIN_STEPS_FOR_ESTIMATE = 3
MAX_RELATIVE_STEP_ERROR = 0.1


class SamplingStep(NamedTuple):
    """The time between samples: in seconds, in the units of a numeric index, or in row numbers."""

    size: float
    unit: Literal["seconds", "index", "rows"]

    def __str__(self) -> str:
        is_duration = self.unit == "seconds"
        return str(pd.Timedelta(seconds=self.size)) if is_duration else f"{self.size:g}"

    @property
    def is_informative(self) -> bool:
        """False for consecutive row numbers, which say nothing about the time between samples."""
        return self != (1, "rows")


class RecordLayout(NamedTuple):
    """The records of a signal.

    Attributes
    ----------
    starts : ndarray of shape (n_records,)
        The first row of each record, in time order.
    order : ndarray of shape (n_times,) or None
        The user's rows in time order; None if they are in that order already.
    n_jumps : int
        The number of records that begin without a new label.
    is_backwards : bool
        Whether the row numbers mostly decrease.
    step : SamplingStep or None
    fitted_step : SamplingStep or None
        The step seen in `fit`, if it differs from `step`.
    """

    starts: Array
    order: Array | None = None
    n_jumps: int = 0
    is_backwards: bool = False
    step: SamplingStep | None = None
    fitted_step: SamplingStep | None = None


def find_records(
    index: pd.Index | None,
    times: pd.Index | None,
    labels: Array | None,
    fitted_step: SamplingStep | None,
) -> RecordLayout:
    """Find the records from the index, the time column and the record column, each optional."""
    label_columns = [] if labels is None else [labels]
    if isinstance(index, pd.MultiIndex):
        index_times, outer_levels = _split_levels(index)
        times, label_columns = index_times if times is None else times, label_columns + outer_levels
    elif times is None and index is not None and len(index) > 1:
        times = parse_times(index)
    if label_columns:
        return _find_gaps_in_records(times, _encode_labels(label_columns), fitted_step)
    if times is None or len(times) < 2:
        return RecordLayout(np.zeros(1, int))
    has_frequency = times.dtype.kind in "Mm" and getattr(times, "freq", None)
    is_regular = isinstance(times, pd.RangeIndex) or has_frequency
    if is_regular and len(times) > MIN_STEPS_FOR_ESTIMATE and times[0] < times[1]:
        # The index has no gaps by construction, so its first rows give the step.
        head = times[:20]
        layout = _find_gaps_in_records(head, np.zeros(len(head), int), fitted_step)
        return layout._replace(starts=np.zeros(1, int), n_jumps=0)
    return _find_gaps_in_records(times, np.zeros(len(times), int), fitted_step)


def _split_levels(index: pd.MultiIndex) -> tuple[pd.Index | None, list[pd.Index]]:
    """Return the times of a MultiIndex, and its other levels, which label the records."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    for first in range(index.nlevels - 1):
        if (times := parse_times(index.droplevel(list(range(first))))) is not None:
            return times, levels[:first]
    # The times are the last level, unless an earlier one has dates and more distinct values.
    time_level = index.nlevels - 1
    for level, distinct in enumerate(index.remove_unused_levels().levels):
        is_named_time = str(distinct.name).lower() in ("t", "time")
        if (distinct.dtype.kind in "Mm" or is_named_time) and len(distinct) > levels[
            time_level
        ].nunique():
            time_level = level
    return parse_times(levels.pop(time_level)), levels


def _encode_labels(label_columns: list[Array]) -> Array:
    """Return a number for each combination of labels, which increases with the labels."""
    codes = np.zeros(len(label_columns[0]), int)
    for column in label_columns:
        column_codes, distinct = pd.factorize(column, sort=True)
        if (column_codes < 0).any():
            raise ValueError(
                f"The record column has no label in row {np.argmax(column_codes < 0)}. "
                "Label every row, or drop the rows that belong to no record."
            )
        codes = codes * len(distinct) + column_codes
    return codes


def _find_gaps_in_records(
    times: pd.Index | None, codes: Array, fitted_step: SamplingStep | None
) -> RecordLayout:
    order, step, is_backwards = None, None, False
    is_edge = codes[1:] != codes[:-1]
    n_repeated_labels = int(is_edge.sum()) + 1 - len(pd.unique(codes)) if is_edge.any() else 0
    is_jump = np.zeros(len(is_edge), bool)
    if times is not None:
        positions, in_seconds = TimeAxis.from_times(times)
        is_interleaved = n_repeated_labels > len(codes) / 4
        # Row numbers out of order may be a shuffle, or a leftover from sorting by something else.
        if not is_row_number(times) and (
            is_interleaved or (np.diff(positions)[~is_edge] < 0).any()
        ):
            order = _find_time_order(positions, codes)
        if order is not None:
            positions, is_edge, n_repeated_labels = positions[order], np.diff(codes[order]) != 0, 0
        steps = np.diff(positions)
        is_forward = ~is_edge & (steps > 0)
        is_backwards = bool(np.sum(~is_edge & (steps < 0)) > np.sum(~is_edge) / 2)
        is_jump = ~is_edge & ~is_forward
        unit: Any = "seconds" if in_seconds else "rows" if is_row_number(times) else "index"
        if fitted_step and fitted_step.unit != unit:
            fitted_step = None
        if is_forward.any():
            step = SamplingStep(estimate_sampling_step(steps[is_forward]), unit)
            if fitted_step and is_forward.sum() < MIN_STEPS_FOR_ESTIMATE:
                step = fitted_step
            is_jump |= find_gaps(np.where(is_forward, steps / step.size, np.inf)) & is_forward
            if not step.is_informative:
                fitted_step = None
    if not (
        step and fitted_step and abs(step.size / fitted_step.size - 1) > MAX_RELATIVE_STEP_ERROR
    ):
        fitted_step = None
    starts = np.flatnonzero(np.append(True, is_edge | is_jump))
    n_jumps = n_repeated_labels + int(is_jump.sum())
    return RecordLayout(starts, order, n_jumps, is_backwards, step, fitted_step)


def _find_time_order(positions: Array, codes: Array) -> Array | None:
    """Return the rows by record and time, or None if the times do not identify the rows."""
    first_times = pd.Series(positions).groupby(codes).transform("min").to_numpy()
    order = np.lexsort((positions, codes, first_times))
    sorted_steps = np.diff(positions[order])[np.diff(codes[order]) == 0]
    if not len(sorted_steps) or not np.all(sorted_steps > 0):
        return None
    # Concatenated runs that each restart the clock are mostly in order, and sorting would
    # interleave them, which shortens the step.
    steps = np.diff(positions)[np.diff(codes) == 0]
    is_mostly_ordered = len(steps) and np.mean(steps > 0) > 0.9
    if is_mostly_ordered and np.median(sorted_steps) < 0.8 * np.median(steps):
        return None
    return order
