"""Permutation importance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import check_scoring, max_error
from sklearn.model_selection import TimeSeriesSplit, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from systems import make_quadratic_system, make_random_mlp

from sklearn_dynx import ExplainedModel, NARXRegressor, PermutationExplainer, TDNNRegressor
from sklearn_dynx.metrics import simulation_scorer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MLP_PARAMS = {"hidden_layer_sizes": (6, 4), "max_iter": 30, "solver": "lbfgs", "random_state": 0}
REGRESSION_SCORINGS = [
    None,
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "explained_variance",
]
CLASSIFICATION_SCORINGS = [None, "neg_log_loss", "f1_macro", "roc_auc"]


def compute_importance(model, X, y, **params):
    return PermutationExplainer(**params).fit(model, X, y).explain()


def wrap_scorer(scorer):
    """Hide the scorer's metric in a plain function, which disables the fast paths."""
    return lambda model, X, y: scorer(model, X, y)


@pytest.fixture(scope="module")
def model_and_test_data():
    X, y = make_quadratic_system(noise=0.02)
    model = TDNNRegressor(3, 4, max_iter=20, random_state=0).fit(X[:300], y[:300])
    return model, X[300:], y[300:]


@pytest.mark.parametrize(
    ("model", "scorings"),
    [
        (make_pipeline(StandardScaler(), MLPRegressor(**MLP_PARAMS)), REGRESSION_SCORINGS),
        (RandomForestRegressor(5, random_state=0), REGRESSION_SCORINGS),
        (MLPClassifier(**MLP_PARAMS), CLASSIFICATION_SCORINGS),
        (LogisticRegression(), CLASSIFICATION_SCORINGS),
        (RandomForestClassifier(4, random_state=0), CLASSIFICATION_SCORINGS),
        (SVC(), [None, "roc_auc"]),
        (RidgeClassifier(), [None, "roc_auc", "f1_macro"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_fast_paths_match_scikit_learn_scorer(model, scorings):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4))).add_prefix("c")
    y = X.c0 + X.c1 * X.c2
    y = y if scorings is REGRESSION_SCORINGS else y.gt(0).map({True: "ischemia", False: "normal"})
    model.fit(X, y)
    params = {"n_repeats": 3, "groups": [["c1", 2]]}
    for scoring in scorings:
        scorer = check_scoring(model, scoring)
        actual = compute_importance(model, X, y, scoring=scoring, **params)
        expected = compute_importance(model, X, y, scoring=wrap_scorer(scorer), **params)
        assert_allclose(actual.importances, expected.importances, atol=1e-10, err_msg=scoring)
        assert actual.baseline_score == pytest.approx(scorer(model, X, y))


def test_relu_path_matches_general_path():
    X = np.random.default_rng(0).normal(size=(60, 220)) * np.geomspace(1, 1e-4, 220)
    model = make_random_mlp(220, (9, 6, 5), "relu", 1, n_outputs=2)
    y, scorer = model.predict(X) + 1, wrap_scorer(check_scoring(model))
    actual = compute_importance(model, X, y, n_repeats=2)
    expected = compute_importance(model, X, y, n_repeats=2, scoring=scorer)
    assert_allclose(actual.importances, expected.importances, atol=1e-12)


def test_mean_matches_scikit_learn_and_interval_covers_it():
    X, model = (
        np.random.default_rng(0).normal(size=(400, 30)),
        make_random_mlp(30, (5, 4), "relu", 1, 2),
    )
    y = model.predict(X)
    expected = permutation_importance(model, X, y, n_repeats=40, random_state=0).importances_mean
    converged = compute_importance(model, X, y, n_repeats=400)
    means = converged.importances_mean
    assert_allclose(means, expected, rtol=0.08)
    assert_array_equal(converged.for_target("y1").importances, converged.per_target[1])
    runs = [compute_importance(model, X, y, n_repeats=5, random_state=i) for i in range(1, 20)]
    lower, upper = np.stack([run.interval.T for run in runs], axis=1)
    assert 0.9 < np.mean((lower < means) & (means < upper)) < 0.99


def test_explain_finds_true_lags(model_and_test_data):
    importance = compute_importance(*model_and_test_data)
    means = importance.importances_mean
    assert set(np.flatnonzero(means > 0.005)) == {0, 1, 5, 6}
    assert importance.by_input().importances_mean[0] == pytest.approx(means[:4].sum())
    by_lag = compute_importance(*model_and_test_data, groups="lag")
    expected_names = [f"lag {lag}" for lag in range(4)]
    assert by_lag.feature_names == importance.by_lag().feature_names == expected_names


def test_explain_is_independent_of_n_jobs(model_and_test_data):
    serial, parallel = (compute_importance(*model_and_test_data, n_jobs=n) for n in (None, 2))
    assert_array_equal(parallel.importances, serial.importances)


def test_simulation_scorer_matches_its_metric(model_and_test_data):
    scorers = simulation_scorer(max_error), lambda model, X, y: -max_error(y, model.predict(X))
    actual, expected = (
        compute_importance(*model_and_test_data, n_repeats=2, scoring=scorer, groups="input")
        for scorer in scorers
    )
    assert_allclose(actual.importances, expected.importances)


def test_input_group_includes_history_of_feedback_model():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    y = lfilter([1], [1, -0.99], X[:, 1])
    model = NARXRegressor(0, 1, 0).fit(X, y)
    explainer = PermutationExplainer(groups="input", lags=3).fit(model, X, y)
    assert_allclose(explainer.explain().importances_mean, [0, 2], atol=0.4)
    assert explainer.score(X, y) > 0


def test_on_training_rows_detects_training_data(model_and_test_data):
    model, X, y = model_and_test_data
    assert not compute_importance(model, X, y).on_training_rows
    assert "training rows" in str(compute_importance(clone(model).fit(X, y), X, y))
    explained = ExplainedModel(RandomForestRegressor(3), PermutationExplainer()).fit(X, y)
    assert explained.explain().on_training_rows
    assert not explained.explain(X[:99], y[:99]).on_training_rows
    explained.set_params(model=FrozenEstimator(model)).fit(X, y)
    assert not explained.explain().on_training_rows


def test_cross_validate_explains_each_fold_separately(model_and_test_data):
    model, X, y = model_and_test_data
    explained = ExplainedModel(FrozenEstimator(model), PermutationExplainer())
    results = cross_validate(explained, X, y, cv=TimeSeriesSplit(2), return_estimator=True)
    first, second = (fold.explain().importances for fold in results["estimator"])
    assert not np.allclose(first, second)


def test_missing_y_and_unknown_columns_raise(model_and_test_data):
    model, X, y = model_and_test_data
    with pytest.raises(ValueError, match="requires y"):
        PermutationExplainer().fit(model, X)
    explainer = PermutationExplainer().fit(model, X, y)
    with pytest.raises(ValueError, match="requires y"):
        explainer.explain(X)
    with pytest.raises(ValueError, match="(?s)unseen at fit time.*pressure"):
        explainer.explain(X.rename(columns={"a": "pressure"}), y)
