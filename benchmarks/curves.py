"""Functional PCA, elastic alignment and component importance."""

from functools import partial

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import sklearn_dynx as dynx
from benchmarks.measure import (
    compute_relative_error,
    format_duration,
    measure_time,
    register_table,
    run_in_subprocess,
)
from sklearn_dynx.data.grids import compute_trapezoid_weights
from sklearn_dynx.datasets import make_signatures


@register_table
def fpca(data_directory):
    from skfda import FDataGrid
    from skfda.preprocessing.dim_reduction import FPCA

    yield "Job", "Ours", "scikit-fda", "Relative difference of the scores"
    X, grid = make_signatures(7225, random_state=0)[0], np.linspace(0, 1, 1000)
    for n_components in (1000, 10):
        scores, time = measure_time(
            partial(dynx.FunctionalPCA(n_components, grid).fit_transform, X), 3
        )
        peer = FPCA(n_components, _weights=compute_trapezoid_weights(grid))
        peer_scores, peer_time = measure_time(partial(peer.fit_transform, FDataGrid(X, grid)), 2)
        difference = compute_relative_error(np.abs(scores), np.abs(peer_scores))
        yield (
            f"`fit_transform`, 7,225 × 1,000, {n_components:,} components",
            format_duration(time),
            format_duration(peer_time),
            difference,
        )
    for n_curves in (10_000, 100_000):
        (time,), _, peak_memory = run_in_subprocess(
            "import time, sklearn_dynx as d\n"
            f"X, fpca = d.datasets.make_signatures({n_curves})[0], d.FunctionalPCA()\n"
            "start = time.perf_counter(); fpca.fit(X); print(time.perf_counter() - start)"
        )
        cost = f"{format_duration(float(time))}, peak {peak_memory:.2f} GB"
        yield f"`fit`, {n_curves:,} × 1,000 ({n_curves * 8e-6:g} GB)", cost, "", ""


@register_table
def alignment(data_directory):
    from skfda import FDataGrid
    from skfda.preprocessing.registration import FisherRaoElasticRegistration

    yield "Job", "Time", "Variance left"
    dataset = np.load(data_directory / "curves" / "shifted_peaks.npz")
    X, grid = dataset["X"][np.linspace(0, 499, 60).astype(int)], dataset["grid"]
    aligned, time = measure_time(partial(dynx.ElasticAlignment(grid).fit_transform, X), 3)
    name, total_variance = "60 curves of shifted_peaks", X.var(axis=0).mean()
    variance_ratio = aligned.var(axis=0).mean() / total_variance
    yield f"{name}, `ElasticAlignment`", format_duration(time), f"{variance_ratio:.2%}"
    aligned, time = measure_time(
        partial(FisherRaoElasticRegistration().fit_transform, FDataGrid(X, grid))
    )
    variance_ratio = aligned.data_matrix.var(axis=0).mean() / total_variance
    yield f"{name}, scikit-fda", format_duration(time), f"{variance_ratio:.2%}"
    for n_times in (150, 1000):
        (time, variance_ratio), _, peak_memory = run_in_subprocess(
            "import time, sklearn_dynx as d\n"
            f"X, _ = d.datasets.make_signatures(1000, {n_times}, warping=0.5, noise=0)\n"
            "d.ElasticAlignment().fit(X[:2])\n"
            "start = time.perf_counter(); aligned = d.ElasticAlignment().fit_transform(X)\n"
            "print(time.perf_counter() - start, aligned.var(axis=0).sum() / X.var(axis=0).sum())"
        )
        cost = f"{format_duration(float(time))}, peak {peak_memory:.2f} GB"
        yield f"1,000 warped signatures of {n_times:,} points", cost, f"{float(variance_ratio):.0%}"


@register_table
def study(data_directory):
    yield "Target", "Test score", "Top component", "Importance peaks at", "Ours", "scikit-learn"
    X, y = make_signatures(random_state=0)
    fpca = dynx.FunctionalPCA().fit(X[:7225])
    scores = fpca.transform(X)
    names = ["Third peak, at 0.75", "Delay, 0.35 to 0.40", "Height, at 0.12"]
    for column, name in enumerate(names):
        network_class = MLPRegressor if column == 2 else MLPClassifier
        network = network_class(hidden_layer_sizes=(50, 40, 30), max_iter=30, random_state=0)
        model = make_pipeline(fpca, network.fit(scores[:7225], y[:7225, column]))
        test_data = X[-1500:], y[-1500:, column]
        explainer = dynx.ComponentExplainer()
        importance, time = measure_time(lambda: explainer.fit(model, *test_data).explain(), 2)
        peer = partial(permutation_importance, network, scores[-1500:], test_data[1], n_repeats=10)
        top_component = importance.importances_mean.argmax()
        variance_ratio = importance.explained_variance_ratio[top_component]
        yield (
            name,
            f"{importance.baseline_score:.3f}",
            f"fpc{top_component + 1}, {variance_ratio:.0%} of the variance",
            f"{importance.time_importance.argmax() / 999:.2f}",
            format_duration(time),
            "" if column else format_duration(measure_time(peer)[1]),
        )


@register_table
def shifted_peaks(data_directory):
    yield "Scores", "Test accuracy, mean of 5 seeds", "Worst seed"
    dataset = np.load(data_directory / "curves" / "shifted_peaks.npz")
    X, y, grid, is_train = (dataset[name] for name in ("X", "y", "grid", "is_train"))
    steps = {"`FunctionalPCA()`": dynx.FunctionalPCA(grid=grid)}
    for kind in ("joint", "vertical", "horizontal"):
        steps[f'`ElasticFPCA(kind="{kind}")`'] = dynx.ElasticFPCA(kind=kind, grid=grid)
    for name, step in steps.items():
        train_scores, test_scores = step.fit_transform(X[is_train]), step.transform(X[~is_train])
        networks = (MLPClassifier((50, 40, 30), random_state=seed) for seed in range(5))
        accuracies = [
            mlp.fit(train_scores, y[is_train]).score(test_scores, y[~is_train]) for mlp in networks
        ]
        yield name, f"{np.mean(accuracies):.3f}", f"{min(accuracies):.3f}"
