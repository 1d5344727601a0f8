"""The Volterra explainer."""

from dataclasses import replace
from math import ceil
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.lookup import get_data_kind
from sklearn_dynx.adapters.window_function import WindowOptions
from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.base.fitting import atomic_fit, limit_blas_threads, make_rng
from sklearn_dynx.base.limits import (
    MAX_ORDER,
    MAX_SERIES_TERMS,
    check_limit,
    select_quasi_random_rows,
)
from sklearn_dynx.base.types import Array, Seed
from sklearn_dynx.data.columns import get_input_columns
from sklearn_dynx.data.containers import get_index
from sklearn_dynx.data.lags import LAG_CONSTRAINTS, LagsLike, Terms, Windows, get_max_lag
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.data.targets import get_target_names
from sklearn_dynx.data.values import read_operating_point
from sklearn_dynx.inspection.inputs import RowLabels
from sklearn_dynx.inspection.view import ModelView, Rows
from sklearn_dynx.signals.volterra.least_squares import fit_series
from sklearn_dynx.signals.volterra.plotting import Response
from sklearn_dynx.signals.volterra.polynomial import FactoredPolynomial
from sklearn_dynx.signals.volterra.series import VolterraSeries
from sklearn_dynx.signals.volterra.taylor import expand_model

MAX_ROWS = 20_000
MIN_ROWS = 10
MAX_PLOT_ROWS = 300
MAX_GRADIENT_ROWS = 200
# An input surrounds zero only if zero is within these quantiles, which outliers do not move.
CENTRAL_QUANTILES = (0.025, 0.975)


class VolterraExplainer(BaseExplainer):
    """Approximate a regressor of signals by a Volterra series.

    Parameters
    ----------
    order : int, default=2
        The highest order, at most 12.
    method : {"fitted", "taylor"}, default="fitted"
        "fitted" is a least-squares fit to the model's output over the range of X, and
        works for any model. "taylor" differentiates a smooth network, and is accurate only
        near its expansion point.
    lags : int, list of int or dict, default=None
        The series' lags, as in `LagEmbedding`. The default is the model's lags or, with
        feedback, the decay time of its impulse response. For a model that declares no lags,
        they are its memory, and with None its X is a table whose columns are the terms.
    around : float, array-like of shape (n_inputs,) or dict, default=None
        The expansion point: the series is in powers of `u - around`. With None it is chosen
        for each input: zero if the input takes both signs and zero is within its central 95%,
        and otherwise the input's mean.
    random_state : int, RandomState or None, default=0
        Seeds the points at which the model is evaluated.

    Attributes
    ----------
    series_ : VolterraSeries
        The series, with its fidelity on the X given to `fit`.

    Examples
    --------
    >>> from sklearn_dynx import TDNNRegressor, VolterraExplainer
    >>> from sklearn_dynx.datasets import make_feedback_system
    >>> X, y = make_feedback_system(1000, random_state=0)
    >>> model = TDNNRegressor(lags=30, random_state=0).fit(X, y)
    >>> series = VolterraExplainer(order=3).fit(model, X).explain()
    >>> series.kernel(2).shape
    (31, 31)
    >>> series.fidelity > 0.999
    True
    """

    parameter_constraints: ClassVar = {
        "order": [Interval(Integral, 1, None, closed="left")],
        "method": [StrOptions({"fitted", "taylor"})],
        "lags": [*LAG_CONSTRAINTS, None],
        "around": [Real, "array-like", dict, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        order: int = 2,
        method: str = "fitted",
        lags: LagsLike | None = None,
        *,
        around: Any = None,
        random_state: Seed = 0,
    ) -> None:
        self.order = order
        self.method = method
        self.lags = lags
        self.around = around
        self.random_state = random_state

    @classmethod
    def why_unsupported(cls, model: Any) -> str | None:
        """Return why `model` cannot be explained, or None if it can."""
        is_estimator = hasattr(model, "__sklearn_tags__")
        if is_estimator and is_regressor(model) and get_data_kind(model) in ("signals", "table"):
            return None
        return "it explains regressors of signals or tables"

    @atomic_fit
    def fit(self, model: Any, X: Any, y: Any = None) -> Self:
        """Compute the series of a fitted model.

        Parameters
        ----------
        model : fitted regressor
            It is not modified.
        X : array-like of shape (n_times, n_columns)
            Inputs from the distribution on which the series must be accurate.
        y : array-like, default=None
            Only its column names are used: the series approximates the model, not y.

        Returns
        -------
        self : VolterraExplainer
        """
        check_limit("order", self.order, MAX_ORDER, "Rounding error dominates higher orders.")
        self.check_model(model)
        window_options = WindowOptions(get_max_lag(self.lags), whole=True)
        self.view_ = view = ModelView(model, X, memory=window_options)
        view.target_names = get_target_names(y)
        signals = view.read_inputs(X)
        terms = view.terms
        if self.lags is not None:
            columns = get_input_columns(view.columns)
            terms = Terms.from_lags(self.lags, signals.names, input_columns=columns)
        check_limit("The number of terms of a series", len(terms), MAX_SERIES_TERMS)
        model_columns = view.terms.find_columns(terms.inputs, terms.lags)
        is_shared = model_columns >= 0
        if not is_shared.any():
            raise ValueError(f"lags must include one of the model's lags, got {self.lags}.")
        columns = model_columns[is_shared]
        rows = view.read(X)
        indices = self._subsample_rows(signals, terms)
        point = self._select_expansion_point(signals)

        with limit_blas_threads():
            if self.method == "taylor":
                polynomial = expand_model(view, point, self.order)
                polynomial = polynomial.select_variables(columns, polynomial.center[columns])
                training_fit = polynomial
            else:
                if len(indices) < MIN_ROWS:
                    raise ValueError(
                        f'X has {len(indices)} row(s) after the warm-up; method="fitted" needs '
                        f"at least {MIN_ROWS}. Use a longer record."
                    )
                rng = make_rng(self.random_state)
                polynomial, training_fit, is_validation = fit_series(
                    view, rows[indices], rows.output[indices], columns, self.order, rng
                )
                indices = indices[is_validation]
        # Terms that the model lacks get zero coefficients.
        term_indices, center = (
            np.where(is_shared, np.cumsum(is_shared) - 1, -1),
            point[terms.inputs],
        )
        polynomial = polynomial.select_variables(term_indices, center)
        training_fit = training_fit.select_variables(term_indices, center)
        self.series_ = VolterraSeries(
            polynomial=polynomial,
            terms=terms,
            feature_names=terms.names if view.kind == "signals" else view.names,
            output_names=view.output_names,
            method=self.method,
            around=point,
            columns=view.columns,
            flat_output=view.flat_output,
            **_compute_fidelity(training_fit, Windows(signals, terms), rows, indices),
            **self._compute_statistics(polynomial.shift_center(center), terms, signals, rows),
        )
        return self

    def explain(self, X: Any = None, y: Any = None) -> VolterraSeries:
        """Return the series.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns), default=None
            Inputs on which to measure its fidelity and plot its response; by default
            those given to `fit`. The kernels do not change.
        y : None
            Ignored.

        Returns
        -------
        series : VolterraSeries
        """
        check_is_fitted(self)
        series = self.series_
        if X is None:
            return replace(series)
        signals, rows = self.view_.read_inputs(X), self.view_.read(X)
        terms, polynomial = series.terms, series.to_polynomial()
        indices = self._subsample_rows(signals, terms)
        fidelity = _compute_fidelity(series.polynomial, Windows(signals, terms), rows, indices)
        statistics = self._compute_statistics(polynomial, terms, signals, rows)
        return replace(series, **fidelity, **statistics)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the series' R² after the warm-up rows.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            Held-out inputs.
        y : array-like of shape (n_times,) or (n_times, n_outputs), default=None
            The measured outputs to compare with; by default the model's output.

        Returns
        -------
        score : float
        """
        check_is_fitted(self)
        view, signals = self.view_, self.view_.read_inputs(X)
        if y is None:
            target = view.read(X).output
        else:
            labels = RowLabels(get_index(X), signals if view.kind == "signals" else None)
            target = view.target(labels.read_target(view.model, y, view.target_names), len(signals))
        prediction = signals.sort_rows(self.series_.predict(view.align_input(X)))
        indices = self._select_rows_after_warm_up(signals, self.series_.terms)
        return float(r2_score(target[indices], prediction[indices]))

    def _select_rows_after_warm_up(self, signals: Signals, terms: Terms) -> Array:
        return signals.select_settled_rows(max(terms.memory, self.view_.terms.memory))

    def _subsample_rows(self, signals: Signals, terms: Terms) -> Array:
        """Return the indices of a bounded, evenly spread sample of the rows after the warm-up."""
        indices = self._select_rows_after_warm_up(signals, terms)
        max_rows = min(MAX_ROWS, max(2**24 // max(self.view_.width, len(terms)), 2000))
        return indices[np.sort(select_quasi_random_rows(len(indices), max_rows))]

    def _select_expansion_point(self, signals: Signals) -> Array:
        if self.around is not None:
            return read_operating_point(self.around, signals.names)
        values = signals.values
        has_both_signs = (values.min(axis=0) < 0) & (values.max(axis=0) > 0)
        lower, upper = np.quantile(values, CENTRAL_QUANTILES, axis=0)
        return np.where(has_both_signs & (lower <= 0) & (upper >= 0), 0.0, values.mean(axis=0))

    def _compute_statistics(
        self, polynomial: FactoredPolynomial, terms: Terms, signals: Signals, rows: Rows
    ) -> dict[str, Any]:
        """Return the fields of a `VolterraSeries`, other than its fidelity, that depend on X."""
        windows, indices = Windows(signals, terms), self._subsample_rows(signals, terms)
        by_degree = polynomial.evaluate_degrees(windows[indices])
        plotted = self._select_rows_after_warm_up(signals, terms)[:MAX_PLOT_ROWS]
        partial_sums = polynomial.constant + polynomial.evaluate_degrees(windows[plotted]).cumsum(0)
        low, high = signals.values.min(axis=0).tolist(), signals.values.max(axis=0).tolist()
        sample = windows[indices[:: ceil(len(indices) / MAX_GRADIENT_ROWS)]]
        mean_slopes = np.abs(polynomial.compute_gradient(sample)).mean(axis=(0, 2))
        return {
            "term_sizes": mean_slopes * sample.std(axis=0),
            "input_range": dict(zip(signals.names, zip(low, high, strict=True), strict=True)),
            "output_spans": np.ptp(by_degree.sum(axis=0), axis=0),
            "order_shares": _compute_order_shares(by_degree),
            "response": Response(plotted, rows.output[plotted], partial_sums),
        }


def _compute_order_shares(by_degree: Array) -> Array:
    """Return the variance share of each order in (order, n_rows, n_outputs) values."""
    shares = np.zeros(len(by_degree))
    for values in (by_degree - by_degree.mean(axis=1, keepdims=True)).T:
        # Sequential sums of squares: QR orthogonalizes each order against the lower ones.
        squares = np.asarray(np.linalg.qr(values, mode="r")).sum(axis=1) ** 2
        shares[: len(squares)] += squares / max(squares.sum(), 1e-300)
    return shares / max(shares.sum(), 1e-300)


def _compute_fidelity(
    polynomial: FactoredPolynomial, windows: Windows, rows: Rows, indices: Array
) -> dict[str, Any]:
    mse = np.mean((polynomial(windows[indices]) - rows.output[indices]) ** 2, axis=0)
    output = rows.output[rows.settled]
    # A constant output has zero variance, so the variance is floored at its rounding error.
    variance = np.maximum(output.var(axis=0), (1e-9 * np.abs(output).max(axis=0)) ** 2 + 1e-300)
    nmse = float(np.mean(mse / variance))
    return {"fidelity": 1 - nmse, "relative_error": nmse**0.5, "n_rows": len(indices)}
