"""The base class of the signal models."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.fingerprint import compute_fingerprint
from sklearn_dynx.data.serial_dependence import warn_if_shuffled
from sklearn_dynx.data.signals import (
    RECORD_COLUMN_CONSTRAINTS,
    Signals,
    read_signals,
)
from sklearn_dynx.data.values import get_output_names
from sklearn_dynx.graph.graph import GraphMixin
from sklearn_dynx.training.estimator import NetworkEstimator


class TrainingData(NamedTuple):
    """Standardized signals and outputs, and the weight of each row.

    `measurement_weight` is the weight of a measured output in setting a state or an initial model.
    """

    signals: Signals
    y: Array
    weight: Array
    measurement_weight: Array

    def select_training_rows(self, warm_up: int) -> Array:
        """Return the rows that enter the loss, and warn about records that have none."""
        rows = self.signals.select_settled_rows(warm_up, warn=True)
        rows = rows[self.weight[rows] > 0]
        if not len(rows):
            raise ValueError(
                f"sample_weight is zero on every row after the {warm_up} warm-up rows."
            )
        return rows

    def get_relative_weights(self, rows: Array) -> Array | None:
        """Return the weights of `rows` scaled to average 1, or None if they are equal."""
        weight = self.weight[rows]
        return None if np.ptp(weight) == 0 else weight / weight.mean()


class SignalModel(GraphMixin, MultiOutputMixin, RegressorMixin, NetworkEstimator):
    """Base of the regressors whose rows are time steps."""

    record_column: str | int | None
    warm_up_: int

    model_tags = ModelTags("signals")
    parameter_constraints: ClassVar = NetworkEstimator.parameter_constraints | {
        "record_column": RECORD_COLUMN_CONSTRAINTS
    }

    @property
    def n_parameters_(self) -> int:
        """The number of trained weights."""
        return sum(weight.numel() for weight in self.module_.parameters())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows after each record's warm-up.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y : array-like of shape (n_times,) or (n_times, n_outputs)
            The measured outputs. A model with feedback takes each record's state
            from its warm-up rows, and runs freely from there.
        sample_weight : array-like of shape (n_times,), default=None
            The weight of each row.

        Returns
        -------
        score : float
        """
        signals = self._read_signals(X, y)
        measured = signals.read_outputs(y, self.output_names_)
        rows = signals.select_settled_rows(self.warm_up_)
        weight = signals.read_weights(sample_weight)[rows]
        predicted = self._simulate(signals, measured)
        return float(r2_score(measured[rows], predicted[rows], sample_weight=weight))

    def _simulate(self, signals: Signals, measured: Array | None) -> Array:
        """Return (n_times, n_outputs) predictions; `measured` may only set initial states."""
        raise NotImplementedError

    def _read_training_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        signals = read_signals(self, X, reset=True, y=y)
        outputs = signals.read_outputs(y)
        weight = signals.read_weights(sample_weight)
        self._fingerprint = compute_fingerprint(X)
        self.n_outputs_ = outputs.shape[1]
        self.output_names_ = get_output_names(y, self.n_outputs_)
        self._is_output_flat = np.asarray(y).ndim == 1
        is_static = isinstance(lags := getattr(self, "lags", None), int) and lags == 0
        if not (signals.has_time_labels or is_static):
            warn_if_shuffled(signals.values, outputs)
        has_weight = weight > 0
        self._input_scaling = Scaling.from_values(signals.values)
        self._output_scaling = Scaling.from_values(outputs[has_weight], weight[has_weight])
        signals = signals.with_values(self._input_scaling.standardize(signals.values))
        outputs = self._output_scaling.standardize(outputs)
        return TrainingData(signals, outputs, weight, weight / weight[has_weight].mean())

    def _refit_output_scaling(self, rows: Array, data: TrainingData) -> TrainingData:
        """Standardize the outputs again, on the rows that enter the loss."""
        old, new = self._output_scaling, Scaling.from_values(data.y[rows], data.weight[rows])
        self._output_scaling = Scaling(old.unstandardize(new.mean), old.scale * new.scale)
        return data._replace(y=new.standardize(data.y))

    def _read_signals(self, X: Any, y: Any = None) -> Signals:
        check_is_fitted(self)
        signals = read_signals(self, X, reset=False, y=y)
        signals.check_order(self.warm_up_)
        return signals

    def _format_predictions(self, outputs: Array, signals: Signals) -> Array:
        """Return outputs in the row order of X and with the dimensions of y."""
        return signals.restore_order(outputs[:, 0] if self._is_output_flat else outputs)
