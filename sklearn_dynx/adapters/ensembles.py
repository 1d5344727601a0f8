"""The members of an ensemble, and an ensemble of signal models as a function of windows."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, VotingClassifier, VotingRegressor

from sklearn_dynx.adapters.window_function import WindowFunction
from sklearn_dynx.base._compat import BaseForest
from sklearn_dynx.base.composition import flatten_steps, join_steps
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.data.signals import Signals


class ColumnSelector(TransformerMixin, BaseEstimator):
    """Select the columns that one member of an ensemble receives, as an array."""

    is_affine = True

    def __init__(self, columns: Any) -> None:
        self.columns = columns

    def transform(self, X: Any) -> Array:
        """Return the selected columns."""
        return np.asarray(X)[:, self.columns]

    def __sklearn_is_fitted__(self) -> bool:
        return True


def get_ensemble_members(model: Any) -> list[Any]:
    """Return the members whose outputs the last step averages, each behind the earlier steps.

    The members of a classifier know its classes by their indices.
    """
    *steps, ensemble = flatten_steps(model)
    if isinstance(ensemble, BaggingClassifier | BaggingRegressor):
        pairs = zip(ensemble.estimators_features_, ensemble.estimators_, strict=True)
        members = [[ColumnSelector(columns), member] for columns, member in pairs]
    elif isinstance(ensemble, BaseForest):
        members = [[ColumnSelector(slice(None)), member] for member in ensemble.estimators_]
    elif isinstance(ensemble, VotingClassifier | VotingRegressor):
        members = [[member] for member in ensemble.estimators_]
    else:
        members = []
    return [join_steps(steps + member_steps) for member_steps in members]


class EnsembleFunction(WindowFunction):
    """The average of the members' outputs with `weights`, or without them their concatenation."""

    def __init__(self, members: list[WindowFunction], weights: Any) -> None:
        self.members, self.weights = members, weights
        self.record_column, names = members[0].record_column, members[0].terms.input_names
        if any(member.record_column != self.record_column for member in members):
            raise ValueError("The ensemble's members do not share one record column.")
        lags_per_input = zip(*(member.terms.lags_per_input for member in members), strict=True)
        self.terms = Terms(names, [np.unique(np.concatenate(lags)) for lags in lags_per_input])
        self.n_history = sum(member.n_history for member in members)

    def __call__(self, rows: Array) -> Array:
        """Give each member its columns, and combine the outputs."""
        outputs, end = [], len(self.terms)
        for member in self.members:
            window_columns = self.terms.find_columns(member.terms.inputs, member.terms.lags)
            history_columns = np.arange(end, end := end + member.n_history)
            outputs.append(member(rows[:, np.concatenate([window_columns, history_columns])]))
        return np.hstack(outputs) if self.weights is None else np.average(outputs, 0, self.weights)

    def compute_history(self, signals: Signals, y: Array | None = None) -> Array:
        """Return the history columns of one member after another."""
        targets = [y] * len(self.members)
        if y is not None and self.weights is None:
            targets = list(y.T[:, :, None])
        pairs = zip(self.members, targets, strict=True)
        return np.hstack([member.compute_history(signals, target) for member, target in pairs])
