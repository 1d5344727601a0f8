"""The `DataCodec` of signals."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from sklearn_dynx.base._compat import safe_indexing
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.codecs import BaseCodec, apply_grouping
from sklearn_dynx.data.columns import (
    ColumnSchema,
    check_columns,
    get_input_columns,
    get_record_column_index,
)
from sklearn_dynx.data.containers import convert_like, get_column_labels, to_pandas
from sklearn_dynx.data.feature_groups import FeatureGroups
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.data.signals import read_signals
from sklearn_dynx.data.table_format import TableFormat


class SignalCodec:
    """A row for each sample, without the record column.

    The features are `terms`, the columns of a model's window, and one for `n_history` further
    columns.
    """

    def __init__(
        self, X: Any, record_column: Any = None, terms: Terms | None = None, n_history: int = 0
    ) -> None:
        self.schema = ColumnSchema(record_column)
        self.sample = read_signals(self.schema, X, reset=True)
        self.record_column = get_record_column_index(self.schema)
        self.input_columns = get_input_columns(self.schema)
        self.labels, self.n_history = get_column_labels(X), n_history
        X = check_columns(self.schema, X, reset=False)
        self.input_format = TableFormat.from_table(safe_indexing(X, self.input_columns, axis=1))
        lags = terms.lags_per_input if terms else [np.zeros(1, int)] * len(self.sample.names)
        self.terms = Terms(self.sample.names, lags)

    def encode(self, X: Any) -> Array:
        """Validate X and return its inputs."""
        return read_signals(self.schema, X, reset=False).values

    def decode(self, rows: Array) -> Any:
        """Return samples as one record in the form of the user's X."""
        inputs, sample = self.input_format.from_rows(rows), self.sample
        if len(self.input_columns) == self.schema.n_features_in_:
            return inputs
        frame = pd.DataFrame(to_pandas(inputs)).set_axis(self.input_columns, axis=1)
        if sample.labels is not None:
            frame[self.record_column] = sample.labels[0]
        if sample.times is not None:
            step = pd.Timedelta(seconds=sample.layout.step.size if sample.layout.step else 1)
            start = sample.times.dropna()[0]
            start = start.to_timestamp() if isinstance(start, pd.Period) else start
            frame[self.schema.time_column_] = start + step.as_unit("us") * pd.Index(
                range(len(rows))
            )
        frame = frame.sort_index(axis=1)
        return (
            frame.to_numpy()
            if self.labels is None
            else convert_like(frame.set_axis(self.labels, axis=1), inputs)
        )

    def make_feature_groups(self, groups: Any = None) -> FeatureGroups:
        """Return each input at each lag, or groups of them."""
        by_column = [np.empty(0, dtype=int)] * self.schema.n_features_in_
        for j, column in enumerate(self.input_columns):
            by_column[column] = np.flatnonzero(self.terms.inputs == j)
        features = FeatureGroups.from_terms(self.terms, self.n_history)
        return apply_grouping(features, groups, by_column)

    @staticmethod
    def make_splitter(n_splits: int) -> Any:
        """Return folds in time order: neighboring samples are correlated."""
        return TimeSeriesSplit(n_splits)


def make_default_splitter(data_kind: str, n_splits: int) -> Any:
    """Return the `cv` argument of the codec of a kind of data."""
    return (SignalCodec if data_kind == "signals" else BaseCodec).make_splitter(n_splits)
