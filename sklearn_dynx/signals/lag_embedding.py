"""Turn signals into a table of windows."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base._compat import check_feature_names_in
from sklearn_dynx.base.fitting import atomic_fit
from sklearn_dynx.base.limits import MAX_TABLE_BYTES, check_memory, split_into_blocks
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.alignment import check_same_order
from sklearn_dynx.data.columns import get_input_columns
from sklearn_dynx.data.fingerprint import compute_fingerprint
from sklearn_dynx.data.lags import LAG_CONSTRAINTS, LagsLike, Terms, Windows
from sklearn_dynx.data.serial_dependence import warn_if_shuffled
from sklearn_dynx.data.signals import (
    RECORD_COLUMN_CONSTRAINTS,
    Signals,
    read_signals,
)
from sklearn_dynx.graph.graph import Graph, make_delay_line


class LagEmbedding(TransformerMixin, BaseEstimator):
    """Give each row the recent past of every input, so that any regressor can use it.

    Columns run input by input: `u[t]`, `u[t-1]`, and so on. No window crosses the
    edge of a record; before its first sample, a record rests at its first input.

    Parameters
    ----------
    lags : int, list of int or dict, default=10
        `n` means lags 0 to n. A list gives exact lags. A dict gives either for each
        input, by column name or position.
    record_column : str or int, default=None
        The column of X that labels each row's record. It is left out of the output.

    Attributes
    ----------
    terms_ : Terms
        The input (`terms_.inputs`) and lag (`terms_.lags`) of each output column.
    warm_up_ : int
        The number of rows at the start of a record whose windows reach before it.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_dynx import LagEmbedding
    >>> X = pd.DataFrame({"u": [1.0, 2.0, 3.0, 4.0]})
    >>> embedding = LagEmbedding(lags=2).set_output(transform="pandas")
    >>> embedding.fit_transform(X)
       u[t]  u[t-1]  u[t-2]
    0   1.0     1.0     1.0
    1   2.0     1.0     1.0
    2   3.0     2.0     1.0
    3   4.0     3.0     2.0
    >>> embedding.sample_weight(X)
    array([0., 0., 1., 1.])
    """

    model_tags = ModelTags("signals")
    parameter_constraints: ClassVar = {
        "lags": LAG_CONSTRAINTS,
        "record_column": RECORD_COLUMN_CONSTRAINTS,
    }

    def __init__(self, lags: LagsLike = 10, record_column: str | int | None = None) -> None:
        self.lags = lags
        self.record_column = record_column

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns of X.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y : array-like, default=None
            Only its index is used, if X has none.

        Returns
        -------
        self : LagEmbedding
        """
        signals = read_signals(self, X, reset=True, y=y)
        self.terms_ = Terms.from_lags(
            self.lags, signals.names, input_columns=get_input_columns(self)
        )
        self.warm_up_, self._fingerprint = self.terms_.memory, compute_fingerprint(X)
        signals.select_settled_rows(self.warm_up_, warn=True)
        if y is not None and self.warm_up_:
            check_same_order(signals.align_rows(y), y, type(self).__name__)
            y = np.asarray(y)
            if not signals.has_time_labels and y.dtype.kind in "biuf" and len(y) == len(signals):
                warn_if_shuffled(signals.values, y.reshape(len(y), -1))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the windows. The index of y marks the records if X has none.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
        y : array-like, default=None

        Returns
        -------
        windows : ndarray of shape (n_times, n_terms)
        """
        self.fit(X, y)
        return self._build_table(self._read_signals(X, y))

    def transform(self, X: Any) -> Array:
        """Return the window of each row.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.

        Returns
        -------
        windows : ndarray of shape (n_times, n_terms)
        """
        return self._build_table(self._read_signals(X))

    def sample_weight(self, X: Any) -> Array:
        """Return 0 for warm-up rows and 1 for the others, for a later step's `fit`.

        The embedding need not be fitted.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.

        Returns
        -------
        sample_weight : ndarray of shape (n_times,)
        """
        if not hasattr(self, "terms_"):
            return clone(self).fit(X).sample_weight(X)
        signals = self._read_signals(X)
        return signals.restore_order(signals.record_offsets >= self.warm_up_).astype(float)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns of X; by default those seen in `fit`.

        Returns
        -------
        names : ndarray of str
        """
        check_is_fitted(self)
        names = check_feature_names_in(self, input_features)
        inputs = [str(names[j]) for j in get_input_columns(self)]
        return np.array(Terms(inputs, self.terms_.lags_per_input).names, dtype=object)

    def to_graph(self) -> Graph:
        """Return the delay line as a graph."""
        check_is_fitted(self)
        return make_delay_line(self.terms_)

    def _read_signals(self, X: Any, y: Any = None) -> Signals:
        check_is_fitted(self)
        signals = read_signals(self, X, reset=False, y=y)
        signals.check_order(self.warm_up_)
        return signals

    def _build_table(self, signals: Signals) -> Array:
        windows, shape = Windows(signals, self.terms_), (len(signals), len(self.terms_))
        hint = "Use fewer lags, or TDNNRegressor, which never builds the table."
        check_memory("The table of windows", shape[0] * shape[1], MAX_TABLE_BYTES, hint)
        table = np.empty(shape)
        for rows in split_into_blocks(*shape):
            table[rows] = windows[rows]
        return signals.restore_order(table)
