"""Split the records into segments for the search, for validation and for the final fit."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from sklearn_dynx.base.types import Array
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.constants import SEARCH

SQUARE_WAVE_HALF_PERIOD = 25


class SimulationSegments(NamedTuple):
    """Segments of standardized signals, each simulated from its own initial state.

    Attributes
    ----------
    u, y : ndarray
        The complete signals.
    measurement_weight : ndarray of shape (n_times,)
        The weight of each row in the estimate of an initial state.
    loss_weight : ndarray of shape (n_times,)
        The weight of each row's error; zero on warm-up and held-out rows.
    bounds : ndarray of shape (n_segments, 3)
        The first row of the record, and the begin and end of the segment.
    warm_up : int
        The number of rows from which each initial state is estimated.
    n_synthetic_rows : int
        The number of trailing rows that are pseudo-observations.
    """

    u: Array
    y: Array
    measurement_weight: Array
    loss_weight: Array
    bounds: Array
    warm_up: int
    n_synthetic_rows: int = 0

    @property
    def n_measured_rows(self) -> int:
        """The number of rows before the pseudo-observations."""
        return len(self.u) - self.n_synthetic_rows

    def subsample_rows(self, n_rows: int) -> SimulationSegments:
        """Return evenly spaced subsegments with about `n_rows` rows in total."""
        bounds = _subdivide_segments(self.bounds, SEARCH.segment_rows)
        return self._replace(bounds=_subsample_segments(bounds, n_rows))


class SegmentSplit(NamedTuple):
    """The segments on which candidates are trained and validated, and the full records."""

    training: SimulationSegments
    validation: SimulationSegments
    full: SimulationSegments


def split_rows(data: TrainingData, rows: Array, warm_up: int) -> SegmentSplit:
    """Hold out evenly spaced validation segments, with at most a fifth of the usable `rows`."""
    signals, u, n_segments = data.signals, data.signals.values, SEARCH.n_validation_segments
    weight = np.zeros(len(u))
    weight[rows] = data.weight[rows]
    records = np.column_stack([signals.starts, signals.starts, signals.starts + signals.lengths])
    records = _drop_unweighted_segments(records, weight)
    full = SimulationSegments(u, data.y, data.measurement_weight, weight, records, warm_up)

    length = min(len(rows) // (5 * n_segments), SEARCH.segment_rows)
    if length == 0:
        return SegmentSplit(full, full, full)
    is_held_out, segments = np.zeros(len(u), dtype=bool), []
    for start in ((np.arange(n_segments) + 0.5) * len(rows) / n_segments).astype(int):
        held_out = rows[start : start + length]
        is_held_out[held_out] = True
        # As in prediction, the initial state is estimated from earlier rows.
        begin = min(held_out[0], held_out[-1] - SEARCH.min_validation_rows) - warm_up
        ranges = np.clip(records[:, 1:], begin, held_out[-1] + 1)
        segments.append(np.column_stack([records[:, 0], ranges]))
    bounds = _drop_unweighted_segments(np.vstack(segments), weight * is_held_out)
    validation = full._replace(loss_weight=weight * is_held_out, bounds=bounds)
    bounds = _subdivide_segments(records, SEARCH.search_segment_rows)
    bounds = _drop_unweighted_segments(bounds, weight * ~is_held_out)
    bounds = _subsample_segments(bounds, SEARCH.max_search_rows)
    training = full._replace(loss_weight=weight * ~is_held_out, bounds=bounds)
    return SegmentSplit(training, validation, full)


def find_outliers(y: Array) -> Array:
    """Return a mask of the rows in which an output is far from its running median (Hampel)."""
    deviation = np.abs(y - median_filter(y, size=(7, 1), mode="mirror"))
    return (deviation > 6 * np.quantile(deviation, 0.75, axis=0) + 1e-9).any(axis=1)


def perturb_inputs(u: Array, scale: float) -> Array:
    """Return `u` plus `scale` times a time-shifted copy of it."""
    return u + scale * np.roll(u, len(u) // 3, axis=0)


def add_square_wave(u: Array) -> Array:
    """Perturb standardized inputs, and add a square wave to those that are not constant."""
    sign = 1 - 2 * (np.arange(len(u))[:, None] // SQUARE_WAVE_HALF_PERIOD % 2)
    return perturb_inputs(u, 0.3) + 0.5 * sign * (np.ptp(u, axis=0) > 0)


def _drop_unweighted_segments(bounds: Array, weight: Array) -> Array:
    cumulative_count = np.append(0, np.cumsum(weight > 0))
    return bounds[cumulative_count[bounds[:, 2]] > cumulative_count[bounds[:, 1]]]


def _subdivide_segments(bounds: Array, length: int) -> Array:
    segments = []
    for record_start, begin, end in bounds:
        edges = np.linspace(begin, end, max(round((end - begin) / length), 1) + 1).astype(int)
        segments.append(np.column_stack(np.broadcast_arrays(record_start, edges[:-1], edges[1:])))
    return np.vstack(segments)


def _subsample_segments(bounds: Array, n_rows: int) -> Array:
    count = int(np.ceil(len(bounds) * n_rows / np.sum(bounds[:, 2] - bounds[:, 1])))
    return bounds[np.unique(np.linspace(0, len(bounds) - 1, count).round().astype(int))]
