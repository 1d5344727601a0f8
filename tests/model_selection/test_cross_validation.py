"""`ExplainerSearchCV` and `compare_explainers`, which fit the model once for each fold."""

import joblib
import numpy as np
import pandas as pd
import pytest
from estimator_catalog import EXPLAINERS, MODEL_BY_EXPLAINER, MODELS, get_fitted_model
from sklearn.model_selection import GridSearchCV
from systems import make_quadratic_system

import sklearn_dynx as dynx


class FitCountingRegressor(dynx.TDNNRegressor):
    fit_count = 0

    def fit(self, X, y):
        FitCountingRegressor.fit_count += 1
        return super().fit(X, y)


def test_explainer_search_selects_simplest_candidate_with_one_fit_per_fold():
    FitCountingRegressor.fit_count = 0
    model = FitCountingRegressor(4, 4, max_iter=20, random_state=0)
    grid = {"order": [1, 2, 3, 4], "lags": [1, 2, 4]}
    search = dynx.ExplainerSearchCV(model, dynx.VolterraExplainer(), grid, refit=False)
    assert search.fit(*make_quadratic_system(1200, noise=0.1)).best_params_ == {
        "order": 2,
        "lags": 2,
    }
    assert (FitCountingRegressor.fit_count, len(search.cv_results_)) == (5, 12)


def test_compare_explainers_scores_test_folds():
    FitCountingRegressor.fit_count = 0
    X, y = make_quadratic_system(600, noise=0.05)
    model = FitCountingRegressor(3, 4, max_iter=15, random_state=0)
    local_explainers = dynx.LimeExplainer(200), dynx.ShapleyExplainer(10)
    explainers = ["volterra", *local_explainers, "permutation", "activations"]
    table = dynx.compare_explainers(model, explainers, X, y, cv=3, return_explanations=True)
    assert (FitCountingRegressor.fit_count, len(table)) == (3, 18)
    attributions = table[table.explainer == "shapley"].explanation
    assert [attribution.index[0] for attribution in attributions] == [150, 300, 450]
    means = table.drop(columns="explanation").groupby("explainer").mean()
    assert means.deletion.drop(["random", "activations"]).min() > 0.6 > means.deletion["random"]
    assert means.stability.drop(["random", "activations"]).min() > 0.9 > means.stability["random"]
    assert means.infidelity.dropna().index.tolist() == ["lime", "random", "volterra"]
    assert len(dynx.plot_comparison(table).figure.axes) == 6


def test_plot_comparison_draws_mean_of_folds():
    table = pd.DataFrame({"explainer": ["b", "b", "a", "a"], "deletion": [0.2, 0.4, 0.5, 0.9]})
    ax = dynx.plot_comparison(table)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("name", MODEL_BY_EXPLAINER)
def test_compare_explainers_on_curves_and_sequences(name):
    model, X, y = MODELS[MODEL_BY_EXPLAINER[name]]
    table = dynx.compare_explainers(model, [EXPLAINERS[name]], X, y, cv=2)
    assert table.explainer.tolist() == [name, name, "random", "random"]
    assert np.isfinite(table[["score", "stability"]]).all(axis=None)


def test_dask_backend_matches_serial_results_and_loads_plugins():
    from dask.distributed import Client, LocalCluster

    model, X, y = MODELS["tdnn"]

    def compute_results(n_jobs):
        table = dynx.compare_explainers(model, [EXPLAINERS["lime"], "occlusion"], X, y, 2, n_jobs)
        estimator = dynx.ExplainedModel(model, EXPLAINERS["volterra"])
        search = GridSearchCV(estimator, {"explainer__order": [1, 2]}, cv=2, n_jobs=n_jobs)
        scores = pd.DataFrame(search.fit(X, y).cv_results_["mean_test_score"])
        attribution = (
            dynx.ShapleyExplainer(n_jobs=n_jobs).fit(get_fitted_model("tdnn"), X).explain()
        )
        return table.drop(columns="time"), scores, attribution.to_frame()

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config("dask"):
        distributed_results = compute_results(-1)
        assert all("occlusion" in names for names in client.run(dynx.list_explainers).values())
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 8
    for actual, expected in zip(distributed_results, compute_results(1), strict=True):
        pd.testing.assert_frame_equal(actual, expected)
