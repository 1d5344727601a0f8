"""Shapley values, LIME and permutation importance, compared with shap, lime and scikit-learn."""

from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import sklearn_dynx as dynx
from benchmarks.measure import (
    compute_relative_error,
    format_duration,
    measure_time,
    register_table,
    run_in_subprocess,
)
from sklearn_dynx.datasets import make_feedback_system


def _make_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    sums = X @ rng.normal(size=(n_columns, 4)) / np.sqrt(n_columns)
    return X, np.tanh(2 * sums[:, 0]) * sums[:, 1] + np.sin(sums[:, 2]) + X[:, 0] * X[:, 1]


def _explain(explainer, model, X, rows, y=None):
    return explainer.fit(model, X, y).explain(rows, y)


@register_table
def shapley(data_directory):
    import shap

    yield "Model", "Explainer", "Relative error", "Time"
    X, y = _make_table(2000, 40)
    network = MLPRegressor(hidden_layer_sizes=12, activation="tanh", solver="lbfgs", random_state=0)
    network.fit(X, y)
    background, rows, name = X[:20], X[-20:], "12 tanh units, 40 players, 20 × 20 rows"
    expected = _explain(dynx.ShapleyExplainer(tol=1e-13), network, background, rows).values
    result, duration = measure_time(
        partial(_explain, dynx.ShapleyExplainer(), network, background, rows), 5
    )
    yield (
        name,
        "`ShapleyExplainer`",
        compute_relative_error(result.values, expected),
        format_duration(duration),
    )
    peer = shap.KernelExplainer(network.predict, background)
    result, duration = measure_time(partial(peer.shap_values, rows, l1_reg=0, silent=True), 2)
    yield (
        "",
        "shap's `KernelExplainer(l1_reg=0)`",
        compute_relative_error(result, expected),
        format_duration(duration),
    )

    X, y = _make_table(2000, 20)
    background, rows = X[:50], X[-10:]
    for name, model in [("Gradient boosting", HistGradientBoostingRegressor()), ("SVR", SVR())]:
        model.fit(X[:600], y[:600])
        reference = dynx.ShapleyExplainer(n_permutations=4000, random_state=1)
        expected = _explain(reference, model, background, rows).values
        peer = shap.PermutationExplainer(model.predict, background, seed=0)
        result, duration = measure_time(partial(peer, rows, max_evals=5 * 41, silent=True), 2)
        row = compute_relative_error(result.values, expected), format_duration(duration)
        yield f"{name}, 20 players, 10 × 50 rows", "shap's `PermutationExplainer`", *row
        result, duration = measure_time(
            partial(_explain, dynx.ShapleyExplainer(), model, background, rows), 2
        )
        yield (
            "",
            "`ShapleyExplainer`",
            compute_relative_error(result.values, expected),
            format_duration(duration),
        )


@register_table
def lime(data_directory):
    from lime.lime_tabular import LimeTabularExplainer

    yield "Explainer", "Time", "R² near the row, on real directions", "R² on lime's own samples"
    X, y = make_feedback_system(random_state=0)
    model = dynx.TDNNRegressor(lags=50, random_state=0).fit(X, y)
    windows, network = dynx.LagEmbedding(50).fit_transform(X), model.module_.to_dense_network()
    rows, rng = windows[1000:1100], np.random.default_rng(0)
    _, duration = measure_time(
        partial(_explain, dynx.LimeExplainer(5000), model, X, X[1000:1100]), 3
    )
    result = _explain(dynx.LimeExplainer(5000), model, X, X[:1100])
    surrogates = result.slopes[1000:], result.local_prediction[1000:]
    results = {"`LimeExplainer(5000)`": (duration, *surrogates)}

    def run_peer():
        options = {"discretize_continuous": False, "sample_around_instance": True}
        explainer = LimeTabularExplainer(windows, mode="regression", random_state=0, **options)
        explain = partial(explainer.explain_instance, predict_fn=network, num_features=51)
        fits = [explain(row) for row in rows]
        weights = np.array([[w for _, w in sorted(fit.local_exp[1])] for fit in fits])
        return weights / explainer.scaler.scale_, np.ravel([fit.local_pred for fit in fits])

    surrogates, duration = measure_time(run_peer)
    results["lime, 5,000 samples, every feature"] = duration, *surrogates
    correlated = 0.5 * (windows[rng.integers(len(windows), size=500)] - windows.mean(axis=0))
    white = rng.normal(size=correlated.shape) * windows.std(axis=0)
    for name, (duration, slopes, intercepts) in results.items():
        scores = []
        for offsets in (correlated, white):
            outputs = np.array([network(row + offsets)[:, 0] for row in rows])
            errors = outputs - intercepts[:, None] - slopes @ offsets.T
            scores.append(f"{np.mean(1 - np.mean(errors**2, axis=1) / outputs.var(axis=1)):.4f}")
        yield name, format_duration(duration), *scores


@register_table
def permutation(data_directory):
    yield "Model", "`PermutationExplainer`", "scikit-learn", "Ratio"
    network = MLPRegressor(hidden_layer_sizes=(50, 40, 30), max_iter=10, random_state=0)
    for name, model, shape in [
        ("50-40-30 MLP", network, (1500, 1000)),
        ("Gradient boosting", HistGradientBoostingRegressor(), (1000, 20)),
        ("Gradient boosting", HistGradientBoostingRegressor(), (30_000, 10)),
        ("Random forest", RandomForestClassifier(30, random_state=0), (500, 20)),
        ("Scaler and SVR", make_pipeline(StandardScaler(), SVR()), (1000, 10)),
    ]:
        X, y = _make_table(*shape)
        y = y > 0 if name == "Random forest" else y
        model.fit(X[:2000], y[:2000])
        duration = measure_time(
            partial(_explain, dynx.PermutationExplainer(), model, X, None, y), 2
        )[1]
        peer_duration = measure_time(partial(permutation_importance, model, X, y, n_repeats=10))[1]
        name = f"{name}, {shape[0]:,} rows × {shape[1]:,}"
        yield (
            name,
            format_duration(duration),
            format_duration(peer_duration),
            peer_duration / duration,
        )


@register_table
def attribution_scale(data_directory):
    yield "Explaining 100,000 rows of a 50-lag network", "Time", "Peak memory"
    for name in [
        "ShapleyExplainer",
        "LimeExplainer",
        "PermutationExplainer",
        "ActivationExplainer",
    ]:
        (duration,), _, peak_memory = run_in_subprocess(
            "import time, sklearn_dynx as d\n"
            "X, y = d.datasets.make_feedback_system(100_000, random_state=0)\n"
            "model = d.TDNNRegressor(50, random_state=0).fit(X[:6000], y[:6000])\n"
            f"start = time.perf_counter(); str(d.{name}().fit(model, X, y).explain())\n"
            "print(time.perf_counter() - start)"
        )
        yield f"`{name}()`", format_duration(float(duration)), f"{peak_memory:.2f} GB"
