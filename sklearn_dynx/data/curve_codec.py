"""The `DataCodec` of curves."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.codecs import BaseCodec, apply_grouping
from sklearn_dynx.data.curves import CurveLayout, fit_layout, read_curves
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.series import SeriesLayout, has_series_in_rows

DEFAULT_SEGMENT_COUNT = 20


class CurveCodec(BaseCodec, BaseEstimator):
    """A row for each curve, channel by channel.

    If the curves have unequal lengths, each channel gets `n_spare_points` more columns, for later
    curves that are longer. Channels and points are in the order of `model_layout`. A forecaster's
    series are decoded as an array, unless X has one in each row.
    """

    layout_: CurveLayout

    def __init__(self, X: Any, model_layout: CurveLayout | None) -> None:
        self.series_layout = None
        if isinstance(model_layout, SeriesLayout) and not has_series_in_rows(X):
            self.series_layout, X = model_layout, model_layout.read_history(X)
        self.layout_ = layout = fit_layout(X, reference=model_layout)[0]
        is_any_length = layout.is_ragged and not layout.has_grid and layout.table.points is None
        is_any_length &= not isinstance(model_layout, SeriesLayout)
        self.n_spare_points = len(layout.grid) * is_any_length

    def encode(self, X: Any) -> Array:
        """Validate X and return its rows."""
        n_times = len(self.layout_.grid) + self.n_spare_points
        if self.series_layout is not None:
            series = self.series_layout.read_history(X)[:, -n_times:]
            return np.pad(series, ((0, 0), (n_times - series.shape[1], 0)), constant_values=np.nan)
        curves = read_curves(self, X, reset=False, any_length=True)
        return curves.copy_values(slice(None), n_times).reshape(len(curves.values), -1)

    def decode(self, rows: Array) -> Any:
        """Return rows in the container, dtype and labels of the user's X."""
        return self.layout_.restore_input_format(self.layout_.table.container.cast_values(rows))

    def make_feature_groups(self, groups: Any = None) -> FeatureGroups:
        """Return time segments, points, or groups of points."""
        layout, n_times = self.layout_, len(self.layout_.grid)
        match groups:
            case None | Integral():
                features = FeatureGroups.from_segments(layout, int(groups or DEFAULT_SEGMENT_COUNT))
            case "lag":
                segments = FeatureGroups.from_segments(layout, DEFAULT_SEGMENT_COUNT)
                features = segments.group_by("lag").compose(segments)
            case _:
                points = FeatureGroups.from_segments(layout, n_times)
                by_column = list(np.arange(len(points)).reshape(-1, n_times).T)
                features = apply_grouping(points, groups, by_column)
        # The spare points of a channel belong to the feature of its last point.
        owner = features.owner.reshape(len(layout.channels), -1)
        owner = np.pad(owner, ((0, 0), (0, self.n_spare_points)), "edge")
        return replace(features, owner=owner.ravel())
