"""`sample_weight` in fits and scores, with and without metadata routing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from estimator_catalog import EXPLAINERS, MODEL_BY_EXPLAINER, MODELS, get_fitted_model
from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from systems import make_quadratic_system

import sklearn_dynx as dynx
from sklearn_dynx import ExplainedModel, metrics
from sklearn_dynx.model_selection.sampling import resample_indices, take_rows

RNG = np.random.default_rng(0)
X_TABLE, WEIGHTS = RNG.normal(size=(80, 2)), RNG.uniform(size=80) ** 3
Y_TABLE = X_TABLE @ [1, 2] + RNG.normal(size=80)
TRAIN, TEST = np.arange(50), np.arange(50, 80)
CV = [(TRAIN, TEST)]


def compute_expected_r2(fit_weights=WEIGHTS, score_weights=WEIGHTS):
    """Return the test R² of weighted least squares, which a first-order series reproduces."""
    model = LinearRegression().fit(X_TABLE[TRAIN], Y_TABLE[TRAIN], fit_weights[TRAIN])
    score = model.score(X_TABLE[TEST], Y_TABLE[TEST], score_weights[TEST])
    return pytest.approx(score, rel=1e-5)


def make_estimator():
    return ExplainedModel(LinearRegression(), dynx.VolterraExplainer(1))


@pytest.fixture(params=[False, True], ids=["routing disabled", "routing enabled"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "scoring",
    [
        None,
        metrics.model_score,
        {
            "score": metrics.model_score,
            "recovery": metrics.recovery_scorer(["x0"]),
            "deletion": metrics.deletion_score,
        },
    ],
)
def test_grid_search_weights_fit_and_score(scoring):
    search = GridSearchCV(
        make_estimator(), {}, scoring=scoring, cv=CV, refit=False, error_score="raise"
    )
    search.fit(X_TABLE, Y_TABLE, sample_weight=WEIGHTS)
    assert search.cv_results_["mean_test_score"][0] == compute_expected_r2()


@pytest.mark.usefixtures("routing")
def test_explainer_search_and_comparison_weight_fit_and_score():
    model, explainer = LinearRegression(), dynx.VolterraExplainer(1)
    search = dynx.ExplainerSearchCV(model, explainer, {"order": [1]}, cv=CV)
    search.fit(X_TABLE, Y_TABLE, sample_weight=WEIGHTS)
    assert search.best_score_ == compute_expected_r2()
    expected = LinearRegression().fit(X_TABLE, Y_TABLE, WEIGHTS).score(X_TABLE, Y_TABLE, WEIGHTS)
    assert search.score(X_TABLE, Y_TABLE, WEIGHTS) == pytest.approx(expected)
    table = dynx.compare_explainers(model, [explainer], X_TABLE, Y_TABLE, CV, sample_weight=WEIGHTS)
    assert table.score[0] == compute_expected_r2()
    assert table.model_score[0] == compute_expected_r2()


@config_context(enable_metadata_routing=True)
def test_pipeline_routes_aliases_to_fit_and_score():
    estimator = make_estimator().set_score_request(sample_weight="score_weight")
    estimator.model.set_fit_request(sample_weight="fit_weight")
    params = {"fit_weight": WEIGHTS, "score_weight": WEIGHTS[::-1]}
    pipeline = make_pipeline(FunctionTransformer(), estimator)
    scores = cross_validate(pipeline, X_TABLE, Y_TABLE, cv=CV, params=params)
    assert scores["test_score"][0] == compute_expected_r2(WEIGHTS, WEIGHTS[::-1])

    scorer = pickle.loads(
        pickle.dumps(metrics.model_score.set_score_request(sample_weight="score_weight"))
    )
    search = dynx.ExplainerSearchCV(estimator.model, estimator.explainer, {}, scoring=scorer, cv=CV)
    make_pipeline(FunctionTransformer(), search).fit(X_TABLE, Y_TABLE, **params)
    assert search.best_score_ == compute_expected_r2(WEIGHTS, WEIGHTS[::-1])
    assert not metrics.model_score.get_metadata_routing().consumes("score", ["score_weight"])


@config_context(enable_metadata_routing=True)
def test_explained_model_requires_fit_request():
    X, y = make_quadratic_system(80)
    estimator = ExplainedModel(dynx.TDNNRegressor(2, ()), dynx.VolterraExplainer(1))
    with pytest.raises(UnsetMetadataPassedError, match="set_fit_request"):
        estimator.fit(X, y, sample_weight=WEIGHTS)
    estimator.model.set_fit_request(sample_weight=True)
    expected = dynx.TDNNRegressor(2, ()).fit(X, y, sample_weight=WEIGHTS).predict(X)
    assert estimator.fit(X, y, sample_weight=WEIGHTS).predict(X) == pytest.approx(expected)
    expected_score = r2_score(y[2:], expected[2:], sample_weight=WEIGHTS[2:])
    assert estimator.score(X, y, WEIGHTS) == pytest.approx(expected_score, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "scorer"),
    [
        *((name, ExplainedModel.score) for name in ("volterra", "shapley", "permutation")),
        ("volterra", metrics.model_score),
        ("volterra", metrics.fidelity_score),
        ("volterra", metrics.probe_fidelity_score),
        ("volterra", metrics.deletion_score),
        ("volterra", metrics.infidelity_score),
        ("lime", metrics.fidelity_score),
    ],
)
def test_signal_scorers_exclude_record_with_zero_weight(name, scorer):
    _, X, y = MODELS["tdnn"]
    estimator = ExplainedModel(FrozenEstimator(get_fitted_model("tdnn")), EXPLAINERS[name]).fit(
        X, y
    )
    outliers = X[:60].assign(a=30 * X.a[:60], run=9)
    X_all, y_all = pd.concat([X, outliers], ignore_index=True), np.append(y, np.full(60, 50))
    weights, expected = np.arange(300) < 240, scorer(estimator, X, y)
    weighted_error = abs(scorer(estimator, X_all, y_all, sample_weight=weights) - expected)
    assert weighted_error < min(0.1, abs(scorer(estimator, X_all, y_all) - expected))


@pytest.mark.parametrize("name", MODEL_BY_EXPLAINER)
def test_integer_weights_equal_repeated_curves_and_sequences(name):
    _, X, y = MODELS[MODEL_BY_EXPLAINER[name]]
    estimator = ExplainedModel(
        FrozenEstimator(get_fitted_model(MODEL_BY_EXPLAINER[name])), EXPLAINERS[name]
    ).fit(X, y)
    weights = np.arange(len(X)) % 3
    repeated = take_rows(np.repeat(np.arange(len(X)), weights), None, X, y)
    scorer = metrics.fidelity_score if name == "automaton" else metrics.deletion_score
    for score in (ExplainedModel.score, metrics.model_score, scorer):
        assert score(estimator, X, y, weights) == pytest.approx(score(estimator, *repeated))


def test_resample_indices_counts_are_proportional_to_weights():
    counts = np.bincount(resample_indices(WEIGHTS, 500), minlength=80)
    assert np.abs(counts - 500 * WEIGHTS / WEIGHTS.sum()).max() < 1


def test_compare_explainers_warns_of_scorer_without_sample_weight():
    options = {"scoring": {"constant": lambda estimator, X, y: 1.0}, "sample_weight": WEIGHTS}
    with pytest.warns(UserWarning, match="'constant' does not support sample_weight"):
        dynx.compare_explainers(LinearRegression(), ["volterra"], X_TABLE, Y_TABLE, CV, **options)
