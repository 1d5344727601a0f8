"""Shapley values, compared with their definition."""

from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from systems import compute_relative_error, make_quadratic_system, make_random_mlp

from sklearn_dynx import LagEmbedding, ShapleyExplainer, TDNNRegressor, VolterraExplainer
from sklearn_dynx.inspection.shapley.exact import compute_tanh_values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def compute_by_brute_force(predict, rows, background, groups=None):
    """Return the Shapley values as the weighted sum over all coalitions."""
    groups = groups or [[j] for j in range(rows.shape[1])]
    n, payoffs = len(groups), {}
    for size in range(n + 1):
        for coalition in combinations(range(n), size):
            columns = [j for player in coalition for j in groups[player]]
            inputs = np.tile(background, (len(rows), 1, 1))
            inputs[:, :, columns] = rows[:, None, columns]
            outputs = predict(inputs.reshape(-1, rows.shape[1]))
            payoffs[frozenset(coalition)] = outputs.reshape(*inputs.shape[:2], -1).mean(axis=1)
    values = np.zeros((len(rows), n, payoffs[frozenset()].shape[1]))
    for coalition, payoff in payoffs.items():
        for j in set(range(n)) - coalition:
            weight = factorial(len(coalition)) * factorial(n - len(coalition) - 1) / factorial(n)
            values[:, j] += weight * (payoffs[coalition | {j}] - payoff)
    return values.squeeze(-1) if values.shape[-1] == 1 else values


def make_table(n_columns=8, n_rows=200, seed=0):
    X = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    return X, np.sin(X[:, 0] * X[:, 1]) + X[:, 2] * X[:, 3] * X[:, 0] + X[:, 1]


@pytest.mark.kernels
def test_compute_tanh_values_matches_brute_force():
    X, _ = make_table(5, 15)
    rows, background = X[:8], X[8:]  # 56 pairs: one full batch of the kernel, and a partial one.
    expected = compute_by_brute_force(lambda X: np.tanh(0.3 + X.sum(axis=1)), rows, background)
    assert_allclose(compute_tanh_values(rows, background, 0.3, 1e-9), expected, atol=1e-8)


@pytest.mark.parametrize("activation", ["tanh", "logistic", "identity"])
@pytest.mark.parametrize("gain", [1e-3, 0.3, 3, 30, 1e5])
def test_exact_matches_brute_force_at_any_saturation(activation, gain):
    X, _ = make_table(9)
    model = make_random_mlp(9, (5,), activation, gain, n_outputs=2)
    attribution = ShapleyExplainer().fit(model, X[:7]).explain(X[-4:])
    assert attribution.method == "exact"
    assert not attribution.standard_error.any()
    expected = compute_by_brute_force(model.predict, X[-4:], X[:7])
    assert compute_relative_error(attribution.values, expected) < 1e-6


@pytest.mark.parametrize("gain", [0.05, 0.3, 2])
def test_exact_matches_sampling_with_many_players(gain):
    X, model = make_table(60)[0], make_random_mlp(60, (4,), "tanh", gain)
    default, precise = (
        ShapleyExplainer(9, tol=tol).fit(model, X).explain(X[:5]) for tol in (1e-6, 1e-13)
    )
    assert compute_relative_error(default.values, precise.values) < 1e-6
    sampler = ShapleyExplainer(9, method="sampling", n_permutations=900)
    sampled = sampler.fit(model, X).explain(X[:5])
    assert 0.8 < np.std((sampled.values - precise.values) / sampled.standard_error) < 1.2


def test_exact_with_scalers_and_groups():
    X, y = make_table()
    X = X * np.logspace(-3, 4, 8) + 1e3
    network = MLPRegressor(hidden_layer_sizes=6, activation="tanh", solver="lbfgs", random_state=0)
    model = make_pipeline(MinMaxScaler(), StandardScaler(), network)
    model = TransformedTargetRegressor(model, transformer=StandardScaler()).fit(X, 50 * y)
    groups = [[0, 5], [1], [2, 3, 7]]
    attribution = ShapleyExplainer(groups=groups).fit(model, X[:6]).explain(X[-3:])
    assert (attribution.method, attribution.feature_names[2:]) == ("exact", ["group 2", "x4", "x6"])
    expected = compute_by_brute_force(model.predict, X[-3:], X[:6], [*groups, [4], [6]])
    assert compute_relative_error(attribution.values, expected) < 1e-6


@pytest.mark.parametrize("order", [None, 1, 2, 3, 5])
def test_exact_for_tdnn_and_volterra_series(order):
    X, y = make_quadratic_system(noise=0.05)
    model = TDNNRegressor(2, 4, max_iter=15, random_state=0).fit(X, y)
    if order:
        model = VolterraExplainer(order).fit(model, X).explain()
    explainer = ShapleyExplainer(6).fit(model, X)
    attribution = explainer.explain(X[:8])

    def predict_windows(windows):
        signals = windows.reshape(-1, 2, 3)[:, :, ::-1].transpose(0, 2, 1).reshape(-1, 2)
        return model.predict(pd.DataFrame(signals, columns=X.columns))[2::3]

    windows = LagEmbedding(2).fit_transform(X[:8])
    expected = compute_by_brute_force(predict_windows, windows, explainer.background_)
    assert (attribution.method, attribution.feature_names[5]) == ("exact", "b[t-2]")
    assert compute_relative_error(attribution.values, expected) < 1e-6
    grouped = ShapleyExplainer(6, groups="input").fit(model, X).explain(X[:8])
    assert_allclose(grouped.values.sum(axis=1), attribution.values.sum(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, random_state=0),
        MLPClassifier(hidden_layer_sizes=5, activation="tanh", random_state=0),
        LogisticRegression(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sampling_is_within_standard_error_for_classifiers(model, n_classes):
    X, y = make_table(5)
    model.fit(X, np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5][: n_classes - 1])])
    sampled = ShapleyExplainer().fit(model, X[:10]).explain(X[-6:])
    expected = compute_by_brute_force(model.predict_proba, X[-6:], X[:10])
    assert (sampled.method, sampled.output_names[0]) == ("sampling", "low")
    assert np.all(np.abs(sampled.values - expected) < 5 * sampled.standard_error + 1e-3)
    totals = sampled.values.sum(axis=1) + sampled.base_values
    assert_allclose(totals, model.predict_proba(X[-6:]), atol=1e-12)
    exact = ShapleyExplainer(method="exact").fit(model, X[:10]).explain(X[-6:])
    assert_allclose(exact.values, expected, atol=1e-12)


@given(
    seed=st.integers(0, 10**6),
    n_columns=st.integers(3, 30),
    gain=st.sampled_from([0.1, 1, 5]),
    layer_sizes=st.sampled_from([(3,), (3, 2)]),
)
def test_values_satisfy_efficiency_dummy_and_symmetry_axioms(seed, n_columns, gain, layer_sizes):
    X = make_table(max(n_columns, 4), 12, seed)[0][:, :n_columns]
    model = make_random_mlp(n_columns, layer_sizes, "tanh", gain, seed=seed)
    X[:, 1], model.coefs_[0][1], model.coefs_[0][2] = X[:, 0], model.coefs_[0][0], 0
    attribution = ShapleyExplainer(random_state=seed).fit(model, X[:8]).explain(X[8:])
    values = attribution.values
    assert_allclose(values.sum(axis=1), model.predict(X[8:]) - attribution.base_values, atol=3e-6)
    assert_allclose(values[:, 2], 0, atol=1e-12)
    asymmetry = np.abs(values[:, 0] - values[:, 1])
    assert np.all(asymmetry <= 5 * attribution.standard_error[:, :2].sum(axis=1) + 1e-10)


def test_explain_with_large_background():
    X, model = make_table(5, 20_000)[0], make_random_mlp(5, (2,), "tanh", 1)
    exact, sampled = (
        ShapleyExplainer(20_000, method=method).fit(model, X).explain(X[:3])
        for method in ("auto", "sampling")
    )
    assert exact.base_values == pytest.approx(model.predict(X).mean())
    assert_allclose(sampled.values, exact.values, atol=0.01)


def test_sampling_limits_predict_batch_size():
    class ProductModel:
        def predict(self, X):
            assert len(X) <= 2**14
            return X.prod(axis=1)

    X = make_table(4)[0]
    attribution = ShapleyExplainer().fit(ProductModel(), X).explain()
    totals = attribution.values.sum(axis=1) + attribution.base_values
    assert_allclose(totals, X.prod(axis=1), atol=1e-12)


def test_auto_samples_subclass_that_overrides_predict():
    class ClippedRegression(LinearRegression):
        def predict(self, X):
            return np.maximum(super().predict(X), 0)

    X, y = make_table()
    model = ClippedRegression().fit(X, y)
    assert ShapleyExplainer().fit(model, X).explain(X[:2]).method == "sampling"


def test_exact_rejects_too_many_players_without_closed_form():
    X, model = make_table(15)[0], make_random_mlp(15, (3,), "relu", 1)
    with pytest.raises(ValueError, match="at most 14 players; got 15"):
        ShapleyExplainer(method="exact").fit(model, X).explain()
