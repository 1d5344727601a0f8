"""The time-delay network and its Volterra series."""

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_dynx as dynx
from benchmarks.data import load_signal_set
from benchmarks.measure import (
    compute_relative_error,
    compute_rmse,
    format_duration,
    measure_time,
    register_table,
    run_in_subprocess,
)
from sklearn_dynx.datasets import make_feedback_system


def _compute_nrmse(predicted, expected, warm_up=50):
    return compute_rmse(predicted[warm_up:], expected[warm_up:]) / expected[warm_up:].std()


def _fit_tdnn(seed):
    X, y, kernels = make_feedback_system(return_kernels=True, random_state=seed)
    return dynx.TDNNRegressor(lags=50, random_state=seed).fit(X, y), X, kernels


@register_table
def tdnn(data_directory):
    yield "Model", "RMSE/std, median", "Worst", "Fit, median"
    _fit_tdnn(0)  # Excludes one-time start-up costs from the timings.
    results = {}
    for seed in range(10, 13):
        X, y = make_feedback_system(random_state=seed)
        X_test, y_test = make_feedback_system(random_state=100 + seed)
        mlp = MLPRegressor(
            hidden_layer_sizes=8, activation="tanh", solver="lbfgs", max_iter=2000, tol=0
        ).set_params(random_state=seed)
        for name, model in {
            "`TDNNRegressor(lags=50)`": dynx.TDNNRegressor(lags=50, random_state=seed),
            "`TDNNRegressor()`": dynx.TDNNRegressor(random_state=seed),
            "`MLPRegressor`, 8 tanh units, 2,000 L-BFGS iterations": make_pipeline(
                dynx.LagEmbedding(50), StandardScaler(), mlp
            ),
        }.items():
            _, time = measure_time(lambda: model.fit(X, y))
            error = _compute_nrmse(model.predict(X_test), y_test)
            results.setdefault(name, []).append((error, time))
    for name, values in results.items():
        errors, times = np.transpose(values)
        yield name, np.median(errors), errors.max(), format_duration(np.median(times))


@register_table
def series(data_directory):
    yield "Series", "Error against the network", "h1 against the truth", "h2 against the truth"
    results = {}
    for seed in range(10, 15):
        model, X, kernels = _fit_tdnn(seed)
        X_test, _ = make_feedback_system(random_state=100 + seed)
        for method, order in [(m, o) for m in ("fitted", "taylor") for o in (1, 2, 3)]:
            explanation = dynx.VolterraExplainer(order, method).fit(model, X).explain()
            h2 = explanation.kernel(2) if order > 1 else 0 * kernels.h2
            error = _compute_nrmse(explanation.predict(X_test), model.predict(X_test))
            row = (
                error,
                compute_relative_error(explanation.kernel(1), kernels.h1),
                compute_relative_error(h2, kernels.h2),
            )
            results.setdefault(f"{method}, order {order}", []).append(row)
    for name, values in results.items():
        (error, h1, h2), (_, max_h1, max_h2) = np.median(values, 0), np.max(values, 0)
        h2_cell = "" if name.endswith("1") else f"{h2:.1%} (worst {max_h2:.1%})"
        yield name, error, f"{h1:.2%} (worst {max_h1:.2%})", h2_cell


@register_table
def steps(data_directory):
    yield "Series", "Step of 0.3", "Step of 0.6", "Step of 0.9"
    model, X, _ = _fit_tdnn(10)
    inputs = [make_feedback_system(100, "step", amplitude=a)[0] for a in (0.3, 0.6, 0.9)]
    for method in ("taylor", "fitted"):
        for order, name in enumerate(["linear", "order 2", "order 3"], start=1):
            explanation = dynx.VolterraExplainer(order, method).fit(model, X).explain()
            errors = [
                compute_relative_error(explanation.predict(u), model.predict(u)) for u in inputs
            ]
            yield f"{method}, {name}", *(f"{error:.2%}" for error in errors)


@register_table
def tdnn_real(data_directory):
    yield "Set", "Model", "Test error", "Fit", "Series' error against the network, orders 1 / 2 / 3"
    for name, lags in [("Wiener-Hammerstein", 80), ("Hair dryer", "auto")]:
        data = load_signal_set(data_directory, name)
        ((u, y),) = data.tests
        model, time = measure_time(
            lambda: dynx.TDNNRegressor(lags, random_state=0).fit(data.u, data.y)
        )
        warm_up = max(model.warm_up_, data.n_init)
        error = data.factor * compute_rmse(model.predict(u)[warm_up:], y[warm_up:])
        explainers = (dynx.VolterraExplainer(order).fit(model, data.u) for order in (1, 2, 3))
        errors = " / ".join(f"{e.explain(u).relative_error:.2g}" for e in explainers)
        yield name, f"{model.lags_} lags", f"{error:.3g} {data.unit}", format_duration(time), errors


@register_table
def tdnn_scale(data_directory):
    yield "Job", "Time", "Peak memory"
    X, y = make_feedback_system(20_000, random_state=0)
    model = dynx.TDNNRegressor(200, max_iter=10, random_state=0).fit(X, y)
    explanation = dynx.VolterraExplainer(3).fit(model, X).explain()
    X, _ = make_feedback_system(1_000_000, random_state=1)
    for name, predictor in [("A 200-lag network", model), ("Its order-3 series", explanation)]:
        time = measure_time(lambda: predictor.predict(X), 2)[1]
        yield f"{name} predicts 1,000,000 samples", format_duration(time), ""
    for name in ["TDNNRegressor(lags=50)", "StateSpaceRegressor()", "NARXRegressor()"]:
        _, time, peak = run_in_subprocess(
            "import sklearn_dynx as d\n"
            "X, y = d.datasets.make_feedback_system(10**6, noise=0.002, random_state=0)\n"
            f"d.{name}.set_params(random_state=0).fit(X, y)"
        )
        yield f"`{name}` fits 1,000,000 samples", format_duration(time), f"{peak:.2f} GB"
