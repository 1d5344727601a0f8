"""Explainers, scorers and searches read data by its labels, and keep its container and dtypes."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from skorch import NeuralNetRegressor

import sklearn_dynx as dynx
from sklearn_dynx import metrics

ROW_COUNT = 80
RNG = np.random.default_rng(0)
TIMES = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h")
X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)), TIMES, ["flow", "heat", "level"])
Y = pd.DataFrame({"first": 3 * X.flow + X.heat.shift(1).bfill(), "second": X.level})
Y += RNG.normal(0, 0.1, Y.shape)
WEIGHTS = pd.Series(RNG.integers(1, 4, ROW_COUNT), TIMES)
SHUFFLE = RNG.permutation(ROW_COUNT)
MODELS = {
    "table": Ridge(),
    "signals": dynx.TDNNRegressor(2, ()),
    "scaled signals": make_pipeline(StandardScaler(), dynx.TDNNRegressor(2, ())),
    "curves": make_pipeline(dynx.FunctionalPCA(2), Ridge()),
    "machine": dynx.DenseMachineRegressor(3, n_random_units=4, max_iter=1, random_state=0),
}
EXPLAINERS = {
    "shapley": dynx.ShapleyExplainer(4),
    "lime": dynx.LimeExplainer(80),
    "permutation": dynx.PermutationExplainer(2),
    "volterra": dynx.VolterraExplainer(1),
    "activations": dynx.ActivationExplainer(),
    "components": dynx.ComponentExplainer(2),
    "sensitivity": dynx.SensitivityExplainer(),
}
FEATURE_EXPLAINERS = ["shapley", "lime", "permutation"]
SIGNAL_EXPLAINERS = [*FEATURE_EXPLAINERS, "volterra", "activations"]
CASES = [("signals", name) for name in SIGNAL_EXPLAINERS]
CASES += [("table", name) for name in [*FEATURE_EXPLAINERS, "volterra"]]
CASES += [("curves", "components"), ("curves", "permutation")]
CASES += [("machine", "sensitivity"), ("machine", "activations")]
SCORERS = [
    dynx.ExplainedModel.score,
    metrics.model_score,
    metrics.fidelity_score,
    metrics.probe_fidelity_score,
    metrics.deletion_score,
    metrics.infidelity_score,
]


@cache
def fit_explained_model(model_name, explainer_name):
    return dynx.ExplainedModel(MODELS[model_name], EXPLAINERS[explainer_name]).fit(X, Y)


def assert_same_explanation(actual, expected):
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), atol=1e-9)


@pytest.mark.parametrize(("model_name", "explainer_name"), CASES)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99))
def test_explainer_aligns_rows_of_y_and_columns(model_name, explainer_name, seed):
    reference, rng = fit_explained_model(model_name, explainer_name), np.random.default_rng(seed)
    X_new, y_new = X[np.roll(X.columns, seed % 2 + 1)], Y.iloc[rng.permutation(len(Y)), ::-1]
    explainer = clone(reference.explainer).fit(reference.model_, X_new, y_new)
    assert_same_explanation(explainer.explain(), reference.explain())
    assert_same_explanation(reference.explainer_.explain(X_new, y_new), reference.explain(X, Y))
    assert_allclose(reference.explainer_.score(X_new, y_new), reference.score(X, Y))


@pytest.mark.parametrize(("model_name", "explainer_name"), CASES)
def test_score_refuses_labels_that_differ(model_name, explainer_name):
    explainer = fit_explained_model(model_name, explainer_name).explainer_
    with pytest.raises(ValueError, match="cannot be aligned.*2024-01-01 00:00"):
        explainer.score(X[1:], Y[:-1])
    with pytest.raises(ValueError, match="speed"):
        explainer.score(X.rename(columns={"flow": "speed"}), Y)


@pytest.mark.parametrize("explainer_name", SIGNAL_EXPLAINERS)
@pytest.mark.parametrize("model_name", ["signals", "scaled signals"])
def test_explainer_sorts_signal_rows(model_name, explainer_name):
    reference, X_new = fit_explained_model(model_name, explainer_name), X.iloc[SHUFFLE]
    explainer = clone(reference.explainer).fit(reference.model_, X_new, Y)
    actual, expected = explainer.explain(), reference.explain()
    expected_frame = expected.to_frame()
    if isinstance(expected, dynx.Attribution):
        expected_frame = expected_frame.iloc[SHUFFLE]
    pd.testing.assert_frame_equal(actual.to_frame(), expected_frame, atol=1e-9)
    assert actual.summary() == expected.summary()
    assert_allclose(explainer.score(X_new, Y), reference.score(X, Y))


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.from_pandas])
def test_attribution_with_time_column(make_table):
    table, y = make_table(X.reset_index(names="time").iloc[SHUFFLE]), Y.to_numpy()[SHUFFLE]
    actual = dynx.ExplainedModel(MODELS["signals"], EXPLAINERS["shapley"]).fit(table, y)
    expected = fit_explained_model("signals", "shapley")
    assert_allclose(actual.explain().values, expected.explain().values[SHUFFLE], atol=1e-9)
    assert_allclose(actual.score(table, y), expected.score(X, Y))


@pytest.mark.parametrize("explainer_name", ["lime", "volterra"])
@pytest.mark.parametrize("model_name", ["table", "signals"])
@pytest.mark.parametrize("scorer", SCORERS)
def test_scorer_aligns_y_weights_and_columns(scorer, model_name, explainer_name):
    estimator = fit_explained_model(model_name, explainer_name)
    X_new = X.iloc[SHUFFLE if model_name == "signals" else slice(None), ::-1]
    actual = scorer(estimator, X_new, Y.iloc[::-1, ::-1], sample_weight=WEIGHTS[::-1])
    assert_allclose(actual, scorer(estimator, X, Y, sample_weight=WEIGHTS))


def test_explained_model_aligns_data_for_scikit_learn_model():
    estimator = dynx.ExplainedModel(Ridge(), EXPLAINERS["shapley"])
    estimator.fit(X, Y.iloc[SHUFFLE], sample_weight=WEIGHTS[::-1])
    assert_allclose(estimator.predict(X.iloc[:, ::-1]), Ridge().fit(X, Y, WEIGHTS).predict(X))


@pytest.mark.parametrize("groups", [None, pd.Series(np.arange(ROW_COUNT) // 40, TIMES)])
def test_cross_validation_of_shuffled_signals(groups):
    def compute_scores(X, y, groups, weights):
        model, explainer, options = MODELS["signals"], EXPLAINERS["volterra"], {"groups": groups}
        options["sample_weight"] = weights
        table = dynx.compare_explainers(model, [explainer], X, y, cv=2, **options)
        search = dynx.ExplainerSearchCV(model, explainer, {"order": [1]}, cv=2).fit(X, y, **options)
        return [*table.model_score, *table.deletion, search.best_score_]

    actual = compute_scores(
        X.iloc[SHUFFLE], Y[::-1], None if groups is None else groups[::-1], WEIGHTS
    )
    assert_allclose(actual, compute_scores(X, Y, groups, WEIGHTS))


@pytest.mark.parametrize("model_name", ["table", "signals"])
def test_report_aligns_data(model_name):
    model = fit_explained_model(model_name, "shapley").model_
    page = dynx.report(model, X.iloc[SHUFFLE, ::-1], Y.iloc[:, ::-1], explainers=["shapley"])
    assert not page.failures
    assert "R² is 0.9" in page.html
    assert "X is the training data" in page.html


@pytest.mark.parametrize(
    ("model_name", "explainer_name"),
    [("curves", "components"), ("curves", "shapley"), ("machine", "sensitivity")],
)
def test_panel_frame_has_one_sample_for_each_case(model_name, explainer_name):
    def compute_scores(X, y, weights):
        model, explainer = MODELS[model_name], EXPLAINERS[explainer_name]
        scoring = {"deletion": metrics.deletion_score, "model": metrics.model_score}
        table = dynx.compare_explainers(model, [explainer], X, y, cv=2, scoring=scoring)
        estimator = dynx.ExplainedModel(model, explainer).fit(X, y)
        assert not dynx.report(estimator.model_, X, y, explainers=[explainer]).failures
        return [*table.deletion, *table.model, estimator.score(X, y, weights)]

    cases = pd.Index([f"case {row:02d}" for row in range(30)], name="case")
    index = pd.MultiIndex.from_product([cases, range(3)], names=["case", "time"])
    values, y, weights = X.to_numpy()[:30], Y["first"][:30], WEIGHTS[:30]
    panel = pd.DataFrame({"flow": values.ravel()}, index)
    actual = compute_scores(panel, y.set_axis(cases)[::-1], weights.set_axis(cases)[::-1])
    assert_allclose(actual, compute_scores(values, y.to_numpy(), weights.to_numpy()), atol=1e-6)


class StrictModel:
    """A linear model that accepts only the container and the dtypes of `template`."""

    def __init__(self, template):
        self.template = template

    def predict(self, table):
        assert type(table) is type(self.template)
        if isinstance(table, np.ndarray):
            assert table.dtype == self.template.dtype
            return 3 * table[:, 0]
        attribute = "schema" if isinstance(table, pa.Table) else "dtypes"
        assert list(getattr(table, attribute)) == list(getattr(self.template, attribute))
        return 3 * np.asarray(table["flow"])


TYPED = X.astype(np.float32).assign(
    is_open=X.heat > 0,
    shift=pd.array(np.arange(ROW_COUNT) % 3, "Int8"),
    site=pd.Categorical(np.where(X.level > 0, "north", "south")),
    note=np.where(X.level > 1, None, "ok"),
)


@pytest.mark.parametrize("explainer_name", FEATURE_EXPLAINERS)
@pytest.mark.parametrize(
    "table",
    [X.to_numpy(np.float32), TYPED, pl.from_pandas(TYPED), pl.from_pandas(TYPED).to_arrow()],
    ids=["array", "pandas", "polars", "pyarrow"],
)
def test_model_gets_container_and_dtypes(table, explainer_name):
    y = 3 * X.flow.to_numpy()
    explainer = clone(EXPLAINERS[explainer_name]).fit(StrictModel(table), table, y)
    importances = explainer.explain(table[:4], y[:4]).signature().to_numpy()
    assert importances[0] > 0.1
    assert_allclose(importances[1:], 0, atol=0.01)


def double_with_polars(frame):
    return frame.select(pl.all() * 2)


@pytest.mark.parametrize("explainer_name", FEATURE_EXPLAINERS)
@pytest.mark.parametrize(
    "steps",
    [
        [FunctionTransformer(double_with_polars)],
        [make_column_transformer((StandardScaler(), ["flow"]), remainder="passthrough")],
        [FunctionTransformer(double_with_polars), dynx.LagEmbedding(1)],
        [dynx.LagEmbedding(1), FunctionTransformer(double_with_polars)],
    ],
)
def test_polars_pipeline(steps, explainer_name):
    table, y = pl.from_pandas(X), pl.Series(3 * X.flow.to_numpy())
    model = clone(make_pipeline(*steps, LinearRegression())).set_output(transform="polars")
    explainer = clone(EXPLAINERS[explainer_name]).fit(model.fit(table, y), table, y)
    importances = explainer.explain(table[:6], y[:6]).signature().to_numpy()
    assert importances[0] > 0.1
    assert_allclose(importances[1:], 0, atol=1e-6)


def test_report_on_float32_skorch_pipeline():
    values, y = np.array(X, np.float32), np.array(Y, np.float32)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU(), torch.nn.Linear(4, 2))
    net = NeuralNetRegressor(module, max_epochs=1, train_split=None, verbose=0)
    model = make_pipeline(StandardScaler(), net).fit(values, y)
    assert not dynx.report(model, values, y, explainers=FEATURE_EXPLAINERS).failures


MONTHS = pd.DataFrame({"price": RNG.normal(size=600), "month": np.arange(600) % 12 + 1})


class DecemberModel:
    def predict(self, table):
        return 10.0 * (table.month == 12) + table.price


@pytest.mark.parametrize(
    "steps",
    [
        [make_column_transformer((OneHotEncoder(), ["month"]), remainder="passthrough")],
        [
            make_column_transformer((OrdinalEncoder(), [1]), remainder=StandardScaler()),
            make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough"),
        ],
        [
            StandardScaler(),
            make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough"),
        ],
    ],
)
def test_lime_finds_categories_in_encoder(steps):
    model = make_pipeline(*steps, LinearRegression()).fit(MONTHS, DecemberModel().predict(MONTHS))
    explainer = dynx.LimeExplainer().fit(model, MONTHS)
    assert explainer.is_categorical_.tolist() == [False, True]
    assert_allclose(explainer.explain(MONTHS[11:12]).values[0, 1], 10 * 11 / 12, atol=0.5)


@pytest.mark.parametrize("features", [None, ["month"], [1], [False, True]])
def test_lime_takes_categories_from_dtype_or_parameter(features):
    table = MONTHS.astype({"month": "category"}) if features is None else MONTHS
    explainer = dynx.LimeExplainer(categorical_features=features).fit(DecemberModel(), table)
    assert_allclose(explainer.explain(table[11:12]).values[0, 1], 10 * 11 / 12, atol=0.5)


def test_lime_refuses_unknown_categorical_feature():
    with pytest.raises(ValueError, match="categorical_features 'week'"):
        dynx.LimeExplainer(categorical_features=["week"]).fit(DecemberModel(), MONTHS)


def test_masked_value_is_nan():
    class ImputingModel:
        def predict(self, values):
            return np.nan_to_num(np.asarray(values)).sum(axis=1)

    masked = np.ma.masked_equal([[1.0, -9999], [3, 4]], -9999)
    attribution = dynx.ShapleyExplainer().fit(ImputingModel(), masked).explain()
    assert_allclose(attribution.values, [[-1, -2], [1, 2]])


@pytest.mark.parametrize("marker", [None, np.nan, pd.NA])
@pytest.mark.parametrize("make_labels", [list, pd.Series])
def test_missing_label_is_refused(marker, make_labels):
    values, labels = X.to_numpy(), np.where(X.flow > 0, "high", "low").tolist()
    model = LogisticRegression().fit(values, labels)
    with pytest.raises(ValueError, match="1 missing label.*row 0"):
        dynx.PermutationExplainer().fit(model, values, make_labels([marker, *labels[1:]]))


def add_noise(values):
    return values + 1e-4 * RNG.normal(size=values.shape)


@pytest.mark.parametrize(("model_name", "explainer_name"), CASES)
def test_random_model_is_refused(model_name, explainer_name):
    model = make_pipeline(FunctionTransformer(add_noise), clone(MODELS[model_name])).fit(X, Y)
    with pytest.raises(ValueError, match="not deterministic"):
        clone(EXPLAINERS[explainer_name]).fit(model, X, Y)


def test_recovery_scorer_compares_kernels_about_zero():
    class SquareModel(RegressorMixin, BaseEstimator):
        def fit(self, values, y):
            self.is_fitted_ = True
            return self

        def predict(self, values):
            return values[:, 0] + values[:, 0] ** 2

    values = np.linspace(1, 2, 50)[:, None]
    estimator = dynx.ExplainedModel(SquareModel(), dynx.VolterraExplainer(2)).fit(values, None)
    assert metrics.recovery_scorer({1: [1], 2: [[1]]})(estimator, values) > 0.999
