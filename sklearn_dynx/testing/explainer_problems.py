"""Small fitted models whose output has a known cause, for the explainer checks."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from sklearn_dynx import datasets
from sklearn_dynx.base.explainer import BaseExplainer
from sklearn_dynx.curves.decomposition.functional_pca import FunctionalPCA
from sklearn_dynx.curves.machines.dense_machine import DenseMachineClassifier
from sklearn_dynx.sequences.language_model import RecurrentLanguageModel
from sklearn_dynx.signals.tdnn.estimator import TDNNRegressor

LAGS = 3
# Each curve consists of three segments of this length, with an independent peak in each.
SEGMENT_LENGTH = 8


class Problem(NamedTuple):
    """A fitted model, its data, and the columns of its `ModelView` that determine its output."""

    model: Any
    X: Any
    y: Any
    cause_columns: tuple[int, ...] = ()


def _make_noisy_labels(values: Any, rng: np.random.Generator) -> Any:
    """Return balanced classes that overlap, so that a classifier's output is not a step."""
    noisy_values = rng.normal(values, values.std())
    return (noisy_values > np.median(noisy_values)).astype(int)


def _make_signal_problems(model: Any, rng: np.random.Generator) -> list[Problem]:
    # With times, a static relation between white signals is not taken for shuffled rows.
    times = pd.timedelta_range(0, periods=200, freq="s")
    X, problems = pd.DataFrame(rng.normal(size=(200, 2)), times, ["flow", "heat"]), []
    for column, lag in [(0, 1), (1, 0), (1, 2)]:
        delayed_input = X.iloc[:, column].shift(lag).bfill().to_numpy()
        y = np.tanh(delayed_input / 2) + rng.normal(0, 0.01, len(X))
        problems.append(Problem(clone(model).fit(X, y), X, y, (column * (LAGS + 1) + lag,)))
    return problems


def _make_curve_problems(model: Any, rng: np.random.Generator) -> list[Problem]:
    # Distinct variances make each peak a principal component.
    heights = rng.normal(size=(40, 3)) * [1, 2, 0.5]
    X = np.kron(heights, np.hanning(SEGMENT_LENGTH))
    X += rng.normal(0, 0.01, X.shape)
    problems = []
    for segment, y in enumerate(heights.T):
        is_cause, X_train = np.arange(X.shape[1]) // SEGMENT_LENGTH == segment, X
        if isinstance(model, DenseMachineClassifier):
            # A machine's units read all that varies in training, so only the cause varies there.
            X_train, y = X * is_cause, _make_noisy_labels(y, rng)
        fitted_model = clone(model).fit(X_train, y)
        problems.append(Problem(fitted_model, X, y, tuple(np.flatnonzero(is_cause))))
    return problems


def _make_sequence_problems(model: Any, rng: np.random.Generator) -> list[Problem]:
    X = datasets.make_automaton_sequences(60, random_state=0)
    training_sets = X, [sequence[::-1] * 2 for sequence in X]
    return [Problem(clone(model).fit(X_train), X, None) for X_train in training_sets]


def _make_table_problems(model: Any, rng: np.random.Generator) -> list[Problem]:
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=["flow", "heat", "level", "speed"])
    problems = []
    for column, name in enumerate(X):
        y = _make_noisy_labels(X[name], rng)
        # The other columns are zero in training, so their coefficients are zero.
        problems.append(Problem(clone(model).fit(X * (X.columns == name), y), X, y, (column,)))
    return problems


PROBLEM_FACTORIES = {
    TDNNRegressor(LAGS, 2, max_iter=5, random_state=0): _make_signal_problems,
    make_pipeline(FunctionalPCA(4), Ridge()): _make_curve_problems,
    # With 6 or more random units, some would read a random time window.
    DenseMachineClassifier(3, n_random_units=5, max_iter=2, random_state=0): _make_curve_problems,
    RecurrentLanguageModel(hidden_size=6, max_iter=2, random_state=0): _make_sequence_problems,
    LogisticRegression(): _make_table_problems,
}


@cache
def fit_problems(model: Any) -> list[Problem]:
    """Return the problems of a key of `PROBLEM_FACTORIES`."""
    return PROBLEM_FACTORIES[model](model, np.random.default_rng(0))


@cache
def _fit_contract_problem(model: Any) -> Problem:
    _, X, y, _ = fit_problems(model)[0]
    return Problem(clone(model).fit(X, y), X, y)


def _find_supported_model(explainer: BaseExplainer) -> Any:
    for model in PROBLEM_FACTORIES:
        if explainer.supports(fit_problems(model)[0].model):
            return model
    raise ValueError(f"{explainer!r} supports no built-in model. Pass model, X and y.")


def get_problems(explainer: BaseExplainer) -> list[Problem]:
    """Return fits of the first model that `explainer` supports, with one X and distinct causes."""
    return fit_problems(_find_supported_model(explainer))


def get_contract_problem(explainer: BaseExplainer) -> Problem:
    """Return a fit of that model on X itself, as an explainer may treat held-out X differently."""
    return _fit_contract_problem(_find_supported_model(explainer))
