"""Searches, parallel workers, the report, and the scaling of each call with the data size."""

import tracemalloc
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import sklearn_dynx as dynx
from benchmarks.measure import format_duration, measure_time, register_table
from sklearn_dynx import datasets


def _simulate_quadratic(seed, n=2000):
    """Simulate a system of order 2 and memory 4, with noise."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, n)
    linear, inner = lfilter([1, 0.6, -0.4, 0.3, 0.25], 1, u), lfilter([0.5, 0.5, 0, -0.4], 1, u)
    return u[:, None], linear + inner**2 + 0.1 * rng.standard_normal(n)


@register_table
def search(data_directory):
    yield "Job", "Result"
    grid, correct_count = {"order": [1, 2, 3, 4], "lags": [2, 4, 8]}, 0
    for seed in range(10):
        model = dynx.TDNNRegressor(8, random_state=seed)
        search_cv = dynx.ExplainerSearchCV(model, dynx.VolterraExplainer(), grid, refit=False)
        best_params = search_cv.fit(*_simulate_quadratic(seed)).best_params_
        correct_count += best_params["order"] == 2 and best_params["lags"] >= 4
    label = "Seeds on which a search of 12 settings finds the order and covers the memory"
    yield label, f"{correct_count} of 10"


@register_table
def workers(data_directory):
    yield "Job", "Time"
    X, y = datasets.make_feedback_system(10_000, noise=0.001, random_state=0)
    model, time = measure_time(partial(dynx.TDNNRegressor(50, random_state=0).fit, X, y), 3)
    explainers = _list_built_in_explainers(model)
    page, page_time = measure_time(partial(dynx.report, model, X, y, explainers=explainers), 3)
    yield "A time-delay network fits 10,000 samples", format_duration(time)
    yield f"Its report, of {len(page.html) / 1e6:.2f} MB", format_duration(page_time)
    compare = partial(dynx.compare_explainers, model, ["volterra", "lime", "permutation"], X, y, 6)
    parallel, time = measure_time(partial(compare, 2), 3)
    yield "A comparison of three explainers on six folds, `n_jobs=2`", format_duration(time)
    for threads in (2, 1):
        with threadpool_limits(threads):
            serial, time = measure_time(compare, 3)
        pd.testing.assert_frame_equal(serial.drop(columns="time"), parallel.drop(columns="time"))
        yield (
            f"The same result with `n_jobs=None` and {threads} BLAS thread(s)",
            format_duration(time),
        )


def _list_built_in_explainers(model):
    classes = dynx.list_explainers(model).items()
    return [name for name, cls in classes if cls.__module__.startswith("sklearn_dynx.")]


def _make_signals(n):
    rng = np.random.default_rng(n)
    X = lfilter([0.5], [1, -0.5], rng.normal(size=(n, 2)), axis=0)
    y = np.tanh(lfilter([0.3, 0.2], [1, -0.8, 0.3], X[:, 0] + 0.3 * X[:, 1] ** 2))
    return X, y + 0.02 * rng.normal(size=n)


def _make_curves(n):
    X, y = datasets.make_signatures(n // 10, 100, warping=0.3, random_state=n)
    return X, y[:, 2]


def _make_sequences(n):
    return datasets.make_automaton_sequences(n // 10, "random", random_state=n), None


def _measure_cost(call):
    """Return the result of `call`, its time and, if that is under 2 s, its peak memory in bytes."""
    result, time = measure_time(call)
    if time > 2:
        return result, time, np.nan
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, min(time, measure_time(call)[1]) if time < 0.5 else time, peak


def _fit_and_explain(explainer, model, X, y):
    return explainer.fit(model, X, y).explain()


@register_table
def growth(data_directory):
    yield "Call", "Small", "Usual", "Ten times", "Time grows", "Memory grows", "Frame in a pipeline"
    tdnn_explainers = ["volterra", "shapley", "lime", "permutation", "activations"]
    feedback_classes = dynx.NARXRegressor, dynx.ReducedNARXRegressor, dynx.StateSpaceRegressor
    transformer_classes = dynx.FunctionalPCA, dynx.ElasticAlignment, dynx.ElasticFPCA
    jobs = [
        (_make_signals, dynx.LagEmbedding(), []),
        (_make_signals, dynx.TDNNRegressor(), tdnn_explainers),
        *((_make_signals, cls(), []) for cls in feedback_classes),
        *((_make_curves, cls(), []) for cls in transformer_classes),
        (_make_curves, make_pipeline(dynx.FunctionalPCA(), Ridge()), ["components"]),
        (_make_curves, dynx.DenseMachineRegressor(), []),
        (_make_curves, dynx.TimeMachineRegressor(), ["sensitivity"]),
        (_make_curves, dynx.TimeMachineForecaster(10), []),
        (_make_sequences, dynx.RecurrentLanguageModel(), ["automaton"]),
    ]
    for make_data, model, explainers in jobs:
        model.set_params(**{name: 0 for name in model.get_params() if name == "random_state"})
        method, costs = "predict" if hasattr(model, "predict") else "transform", defaultdict(list)
        for n in (300, 2000, 20_000):
            X, y = make_data(n)
            fitted, *fit_cost = _measure_cost(lambda: clone(model).fit(X, y))
            costs["fit"].append(fit_cost)
            costs[method].append(_measure_cost(partial(getattr(fitted, method), X))[1:])
            for name in explainers:
                explain = partial(_fit_and_explain, dynx.get_explainer(name), fitted, X, y)
                costs[name].append(_measure_cost(explain)[1:])
            if n == 2000:
                frame = pd.Series(X) if y is None else pd.DataFrame(X)
                frame_time = measure_time(
                    partial(getattr(make_pipeline(fitted), method), frame), 3
                )[1]
        for name, measurements in costs.items():
            times, peaks = np.transpose(measurements)
            label = (
                f"`{name}` explainer" if name in explainers else f"`{type(model).__name__}.{name}`"
            )
            memory_ratio = "" if np.isnan(peaks[2] * peaks[1]) else f"{peaks[2] / peaks[1]:.1f}"
            frame_cell = format_duration(frame_time) if name == method else ""
            yield (
                label,
                *map(format_duration, times),
                f"{times[2] / times[1]:.1f}",
                memory_ratio,
                frame_cell,
            )
