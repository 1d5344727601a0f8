"""A summary states the direction of an effect only if the rows support it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LinearRegression

from sklearn_dynx import LimeExplainer, PermutationExplainer, ShapleyExplainer
from sklearn_dynx.inspection.direction import estimate_effect_signs

parametrize_explainers = pytest.mark.parametrize(
    "explainer",
    [ShapleyExplainer(10, n_permutations=1), LimeExplainer(200, 0.2), PermutationExplainer(5)],
    ids=lambda explainer: type(explainer).__name__,
)


class FunctionRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return self.function(X)


def summarize(explainer, function, X, rows=slice(None), **params):
    model, y = FunctionRegressor(function).fit(X), function(X)
    return str(clone(explainer).set_params(**params).fit(model, X, y).explain(X[rows], y[rows]))


@parametrize_explainers
@pytest.mark.parametrize("n_rows", [2, 5, 12, 100])
def test_summary_states_no_direction_for_random_phase_burst(explainer, n_rows):
    def detect_burst(X):
        return expit(np.sum(X[:, 4:8] ** 2, axis=1) - 1)

    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = 0.1 * rng.normal(size=(100, 12))
        X[::2, 4:8] += np.sin(np.arange(4) + rng.uniform(0, 2 * np.pi, (50, 1)))
        summary = summarize(explainer, detect_burst, X, slice(n_rows), kind="curves", groups=3)
        assert "raising" not in summary


@parametrize_explainers
def test_summary_states_no_direction_for_parabola(explainer):
    X = np.random.default_rng(0).normal(size=(300, 2))
    assert "raising" not in summarize(explainer, lambda X: (X[:, 0] - 0.5) ** 2, X)
    assert "`x0` moves the output both ways" in summarize(explainer, lambda X: X[:, 0] ** 2, X)


@parametrize_explainers
@pytest.mark.parametrize(
    "function",
    [
        lambda X: -np.tanh(2 * X[:, 0]),
        lambda X: -np.exp(2 * X[:, 0]),
        lambda X: -expit(2 * X.sum(axis=1)),
        lambda X: -np.maximum(X[:, 0] - 1, 0),
    ],
    ids=["saturating", "heavy_tailed", "interacting", "threshold"],
)
def test_summary_states_direction_of_monotonic_effect(explainer, function):
    X = np.random.default_rng(0).normal(size=(300, 2))
    assert "raising `x0` lowers the output" in summarize(explainer, function, X)


def test_for_target_selects_direction_of_that_target():
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = X[:, :1] * [1, -1]
    importance = PermutationExplainer().fit(LinearRegression().fit(X, y), X, y).explain()
    assert "raising `x0` raises" in str(importance.for_target(0))
    assert "raising `x0` lowers" in str(importance.for_target(1))


@pytest.mark.parametrize(("n_rows", "expected"), [(1, np.nan), (8, np.nan), (9, 1)])
@pytest.mark.parametrize("is_paired", [False, True])
def test_estimate_effect_signs_needs_nine_valid_rows(n_rows, expected, is_paired):
    deltas = np.append(np.linspace(-1, 1, n_rows), np.nan)
    effects = np.nan_to_num(deltas)[:, None] * [1, -1, 0]
    signs = estimate_effect_signs(deltas, effects, is_paired=is_paired)
    assert_array_equal(signs, [expected, -expected, np.nan])
