"""The behavior that the Shapley, LIME and permutation explainers and their results share."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from systems import delay_signal, make_quadratic_system, make_wiener_system

from sklearn_dynx import (
    LagEmbedding,
    LimeExplainer,
    NARXRegressor,
    PermutationExplainer,
    ShapleyExplainer,
    TDNNRegressor,
)
from sklearn_dynx.datasets import make_feedback_system

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
parametrize_explainers = pytest.mark.parametrize(
    "explainer", [ShapleyExplainer(20), LimeExplainer(200), PermutationExplainer()], ids=repr
)


@pytest.fixture(scope="module")
def model_and_test_data():
    X, y = make_quadratic_system(noise=0.02)
    X.columns = ["flow", "$x_1$ <b>"]
    model = TDNNRegressor(3, 4, max_iter=20, random_state=0).fit(X[:300], y[:300])
    return model, X[300:], y[300:]


@parametrize_explainers
def test_summary_plots_and_frame_use_column_names(explainer, model_and_test_data):
    model, X, y = model_and_test_data
    explanation = pickle.loads(pickle.dumps(clone(explainer).fit(model, X, y).explain()))
    assert "raising `flow` now raises the output" in str(explanation)
    assert "raising `$x_1$ <b>` 2 steps back lowers the output" in str(explanation)
    assert "<b>" not in explanation._repr_html_()
    assert explanation.by_input().feature_names == list(X.columns)
    assert len(explanation.to_frame()) in (8, len(X))
    for kind in ["bar", "lags", "image", "beeswarm"] + ["waterfall"] * hasattr(
        explanation, "values"
    ):
        ax = explanation.plot(kind=kind)
        ax.figure.canvas.draw()
        labels = ax.get_legend().get_texts() if kind == "lags" else ax.get_yticklabels()
        assert any(label.get_text().startswith(r"\$x_1\$") for label in labels)


@parametrize_explainers
def test_score_is_low_for_model_of_another_target(explainer, model_and_test_data):
    model, X, y = model_and_test_data
    assert clone(explainer).fit(model, X, y).score(X, y) > 0.7
    wrong_model = clone(model).fit(X, delay_signal(X.flow, 3))
    assert clone(explainer).fit(wrong_model, X, y).score(X, y) < 0.1


@parametrize_explainers
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["flow"], "b": [("flow", 2)]}, r"'a' and 'b' overlap: both have 'flow\[t-2\]'"),
        ({"a": ["flow[t-9]"]}, r"unknown member 'flow\[t-9\]'"),
        ([[7]], "unknown member 7"),
        ([[]], "is empty"),
        (4, "segments of curves"),
    ],
)
def test_fit_rejects_invalid_groups(explainer, model_and_test_data, groups, message):
    with pytest.raises(ValueError, match=message):
        clone(explainer).set_params(groups=groups).fit(*model_and_test_data)


@parametrize_explainers
def test_explain_excludes_record_column_and_warm_up(explainer):
    X, y = make_quadratic_system(300)
    X.insert(1, "run", np.repeat(["a", "b", "c"], 100))
    model = TDNNRegressor(2, (), record_column="run").fit(X, y)
    explanation = clone(explainer).set_params(groups={"second": [2]}).fit(model, X, y).explain()
    assert explanation.feature_names == ["second", "a[t]", "a[t-1]", "a[t-2]"]
    assert "294 rows" in str(explanation)


@pytest.mark.parametrize("explainer", [ShapleyExplainer(10, lags=4), LimeExplainer(400, lags=4)])
def test_explain_adds_history_feature_for_feedback_model(explainer):
    X, y = make_feedback_system(500, random_state=0)
    model = NARXRegressor(1, 1, 2, n_init=1, max_iter=24, random_state=0).fit(X, y)
    attribution = explainer.fit(model, X).explain(X[:60])
    assert attribution.feature_names[-2:] == ["x0[t-4]", "earlier history"]
    totals = attribution.values.sum(axis=1) + attribution.base_values
    assert_allclose(totals, model.predict(X[:60]), atol=1e-9)
    assert attribution.mean_size().argmax() == 5


@pytest.mark.parametrize("explainer", [ShapleyExplainer(8, n_permutations=16), LimeExplainer(200)])
def test_explain_is_independent_of_batch_and_n_jobs(explainer):
    X, y = make_wiener_system(300)
    model = make_pipeline(LagEmbedding(4), HistGradientBoostingRegressor(max_iter=10)).fit(X, y)
    expected = explainer.fit(model, X).explain().values
    assert_allclose(explainer.explain(X[:50]).values, expected[:50], atol=1e-12)
    assert_array_equal(explainer.set_params(n_jobs=2).explain().values, expected)


@pytest.mark.parametrize("explainer", [ShapleyExplainer(300), LimeExplainer(4000)])
@pytest.mark.parametrize("colors", [["red", "blue"], [3, 7]])
def test_explain_with_categories_and_missing_values(explainer, colors):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"color": rng.choice(colors, 300), "size": rng.normal(size=300)})
    X["unused"] = np.where(rng.random(300) < 0.2, np.nan, 1.5)
    is_first = X.color == colors[0]
    encoder = make_column_transformer((OneHotEncoder(), ["color"]), ("passthrough", ["size"]))
    model = make_pipeline(encoder, LinearRegression()).fit(X, 2 * is_first + 3 * X["size"])
    values = explainer.fit(model, X).explain(X[:20]).to_frame()
    assert_allclose(values.color, 2 * (is_first - is_first.mean())[:20], atol=0.1)
    assert_allclose(values["size"], 3 * (X["size"] - X["size"].mean())[:20], atol=0.2)
    assert_allclose(values.unused, 0, atol=0.1)
