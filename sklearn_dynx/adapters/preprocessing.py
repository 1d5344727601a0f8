"""Window functions of the transformers before and after a signal model."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from sklearn_dynx.adapters.pipelines import is_affine, measure_affine_map, measure_target_scaling
from sklearn_dynx.adapters.window_function import WindowFunction
from sklearn_dynx.base._compat import safe_indexing
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import ColumnSchema
from sklearn_dynx.data.containers import get_column_labels
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.data.signal_codec import SignalCodec
from sklearn_dynx.data.signals import Signals, read_signals
from sklearn_dynx.graph.graph import AffineMap


class PreprocessedFunction(WindowFunction):
    """A transformer that treats each row separately, then a function of its output's windows."""

    def __init__(self, transformer: Any, inner: WindowFunction, X: Any) -> None:
        self.transformer, self.inner, self.n_history = transformer, inner, inner.n_history
        self.record_column = self._find_record_column(X)
        self.codec = SignalCodec(X, self.record_column)
        sample, names = self.codec.sample.values, self.codec.sample.names
        self.affine_map: AffineMap | None = None
        # Entry (i, j) says whether input i affects the inner model's input j.
        dependencies = np.ones((len(names), len(inner.terms.input_names)), dtype=bool)
        if is_affine(transformer):
            self.affine_map = measure_affine_map(self._transform_rows, sample)
            dependencies = self.affine_map.matrix != 0
        lags = [np.unique(inner.terms.lags[row[inner.terms.inputs]]) for row in dependencies]
        self.terms = Terms(names, lags)
        if self.affine_map is not None and inner.network is not None:
            self.network = inner.network.prepend_affine(*self.extend_to_windows(self.affine_map))
            self.link = inner.link

    def extend_to_windows(self, row_map: AffineMap) -> AffineMap:
        """Return the map of windows that applies `row_map` at every lag."""
        outer, inner = self.terms, self.inner.terms
        matrix = row_map.matrix[np.ix_(outer.inputs, inner.inputs)]
        matrix = matrix * np.equal.outer(outer.lags, inner.lags)
        return AffineMap(row_map.center[outer.inputs], matrix, row_map.image[inner.inputs])

    def __call__(self, rows: Array) -> Array:
        """Transform each sample of each window."""
        outer, inner = self.terms, self.inner.terms
        lags, first_row = np.unique(inner.lags), self.codec.sample.values[0]
        samples = np.tile(first_row, (len(rows), len(lags), 1))
        samples[:, np.searchsorted(lags, outer.lags), outer.inputs] = rows[:, : len(outer)]
        samples = self._transform_rows(samples.reshape(-1, len(first_row)))
        samples = samples.reshape(len(rows), len(lags), -1)
        windows = samples[:, np.searchsorted(lags, inner.lags), inner.inputs]
        return self.inner(np.hstack([windows, rows[:, len(outer) :]]))

    def compute_history(self, signals: Signals, y: Array | None = None) -> Array:
        """Return the history columns of the inner function."""
        if not self.n_history:
            return super().compute_history(signals)
        return self.inner.compute_history(
            signals.with_values(self._transform_rows(signals.values)), y
        )

    def _transform_rows(self, values: Array) -> Array:
        output = self.transformer.transform(self.codec.decode(values))
        output = output.toarray() if issparse(output) else output
        return read_signals(ColumnSchema(self.inner.record_column), output, reset=True).values

    def _find_record_column(self, X: Any) -> int | None:
        """Return the column of X that has the same groups as the inner record column."""
        inner_column = self.inner.record_column
        if inner_column is None:
            return None

        def factorize_column(table: Any, column: int) -> Array:
            return pd.factorize(np.asarray(safe_indexing(table, column, axis=1)))[0]

        output = self.transformer.transform(X)
        codes = factorize_column(output, inner_column)
        matches = [j for j in range(X.shape[1]) if np.array_equal(factorize_column(X, j), codes)]
        labels, output_labels = get_column_labels(X), get_column_labels(output)
        if len(matches) > 1 and labels is not None and output_labels is not None:
            name = str(output_labels[inner_column])
            matches = [j for j in matches if name.endswith(str(labels[j]))] or matches
        if not matches:
            raise ValueError(
                "The pipeline does not pass the record column through to the signal model. "
                'Leave that column unchanged, and use set_output(transform="pandas").'
            )
        return inner_column if inner_column in matches else matches[0]


class TargetTransformedFunction(WindowFunction):
    """A `TransformedTargetRegressor`."""

    def __init__(self, model: Any, inner: WindowFunction) -> None:
        self.transformer, self.inner, self.n_history = model.transformer_, inner, inner.n_history
        self.terms, self.record_column = inner.terms, inner.record_column
        self.scaling = measure_target_scaling(model)
        if inner.network is not None and self.scaling is not None:
            self.network = inner.network.rescale_outputs(*self.scaling)

    def __call__(self, rows: Array) -> Array:
        """Return the inner outputs in the user's units."""
        return np.asarray(self.transformer.inverse_transform(self.inner(rows)))

    def compute_history(self, signals: Signals, y: Array | None = None) -> Array:
        """Return the history columns of the inner function."""
        inner_y = None if y is None else np.asarray(self.transformer.transform(y))
        return self.inner.compute_history(signals, inner_y)
