"""The signal models read X, y and weights by their labels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from systems import delay_signal

import sklearn_dynx as dynx
from sklearn_dynx.datasets import make_feedback_system

HOURS = pd.date_range("2024-01-01", periods=200, freq="h")
X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), HOURS, ["a", "b"])
Y = pd.DataFrame({"level": delay_signal(X.a, 1), "flow": 5 + 2 * delay_signal(X.b, 2)}, HOURS)
ORDER = np.random.default_rng(1).permutation(200)
LINEAR_TDNN = dynx.TDNNRegressor(2, (), alpha=0.0)
LINEAR_NARX = dynx.NARXRegressor(input_lags=2, output_lags=1, n_hidden=0)
each_model = pytest.mark.parametrize("model", [LINEAR_TDNN, LINEAR_NARX], ids=["tdnn", "narx"])


@each_model
@pytest.mark.parametrize("index", [HOURS, pd.RangeIndex(200)], ids=["times", "row numbers"])
@pytest.mark.parametrize("order", [ORDER, np.arange(200)[::-1]], ids=["shuffled", "reversed"])
def test_y_and_weights_are_aligned_by_index(model, index, order):
    inputs, outputs = X.set_axis(index), Y.set_axis(index)
    outputs.iloc[100] = 99
    weight = pd.Series(1.0 * (np.arange(200) != 100), index).iloc[order]
    model = clone(model).fit(inputs, outputs.iloc[order], sample_weight=weight)
    assert model.score(inputs, outputs.iloc[order, ::-1], sample_weight=weight) > 0.9999


def test_feedback_methods_align_measured_outputs():
    model, shuffled_y = clone(LINEAR_NARX).fit(X, Y), Y.iloc[ORDER, ::-1]
    expected = Y.to_numpy()
    assert_allclose(model.predict_ahead(X, shuffled_y), expected, atol=1e-3)
    assert_allclose(model.predict(X.iloc[ORDER], y_init=shuffled_y), expected[ORDER], atol=1e-3)
    assert_allclose(model.predict(X, y_init=Y.iloc[9::-1, ::-1]), expected, atol=1e-3)
    with pytest.raises(ValueError, match="y_init cannot be aligned"):
        model.predict(X, y_init=Y.iloc[50:60])


@each_model
@pytest.mark.parametrize("index", [HOURS, pd.RangeIndex(200)], ids=["times", "row numbers"])
def test_different_rows_are_refused_with_their_labels(model, index):
    with pytest.raises(ValueError, match="only X has .*only y has"):
        clone(model).fit(X.set_axis(index).drop(index[50]), Y.set_axis(index).drop(index[150]))


def test_unrelated_output_names_are_refused():
    with pytest.raises(ValueError, match=r"\['level', 'speed'\], but the outputs"):
        clone(LINEAR_TDNN).fit(X, Y).score(X, Y.rename(columns={"flow": "speed"}))


def test_generated_index_is_matched_by_position():
    search = GridSearchCV(LINEAR_TDNN, {"lags": [0, 2]}, cv=TimeSeriesSplit(2), error_score="raise")
    assert search.fit(X, Y.reset_index(drop=True)).best_score_ > 0.9999


@pytest.mark.parametrize("steps", [[LINEAR_TDNN], [dynx.LagEmbedding(2), Ridge()]], ids=len)
@pytest.mark.parametrize("index", [HOURS, pd.RangeIndex(200)], ids=["times", "row numbers"])
def test_pipeline_that_drops_index_refuses_shuffled_rows(steps, index):
    pipeline = clone(make_pipeline(StandardScaler(), *steps))
    with pytest.raises(ValueError, match="shuffling"):
        pipeline.fit(X.set_axis(index).iloc[ORDER], Y.set_axis(index).iloc[ORDER])


def test_pipeline_that_drops_index_keeps_records_through_y():
    inputs = pd.concat([X, X + 50]).set_axis([*range(200), *range(200)])
    outputs = pd.Series(np.append(delay_signal(X.a, 2), delay_signal(X.a + 50, 2)), inputs.index)
    pipeline = make_pipeline(StandardScaler(), clone(LINEAR_TDNN)).fit(inputs, outputs)
    assert pipeline.score(inputs, outputs) == pytest.approx(1, abs=1e-9)


def test_embedding_refuses_y_in_another_order():
    with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
        make_pipeline(dynx.LagEmbedding(2), Ridge()).fit(X, Y.iloc[ORDER])


@pytest.mark.parametrize(
    "model",
    [dynx.TDNNRegressor(max_iter=1), make_pipeline(dynx.LagEmbedding(5), Ridge())],
    ids=type,
)
def test_shuffled_arrays_give_warning(model):
    u, y = make_feedback_system(900, noise=0.002, random_state=0)
    u_train, _, y_train, _ = train_test_split(u, y, random_state=0)
    with pytest.warns(dynx.DataQualityWarning, match="shuffled"):
        clone(model).fit(u_train, y_train)
    white = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    with warnings.catch_warnings(action="error", category=dynx.DataQualityWarning):
        clone(model).fit(u, y)
        clone(model).fit(white, delay_signal(white[:, 0], 3) ** 2)


@each_model
def test_simulation_scorer_and_display_read_labels(model):
    model, inputs, outputs = clone(model).fit(X, Y), X.iloc[ORDER], Y.iloc[::-1, ::-1]
    assert dynx.metrics.simulation_scorer()(model, inputs, outputs) > 0.9999
    display = dynx.metrics.SimulationDisplay.from_estimator(model, inputs, outputs)
    assert_allclose(display.measured, Y[display.names])


@pytest.mark.parametrize(
    "index", [HOURS, pd.Index(np.arange(200) / 20), pd.RangeIndex(0, 2000, 10)]
)
def test_volterra_series_keeps_sampling_step(index):
    inputs, outputs = X.set_axis(index), Y.set_axis(index)
    model = clone(LINEAR_TDNN).fit(inputs, outputs)
    series = dynx.VolterraExplainer(1).fit(model, inputs).explain()
    assert_allclose(series.predict(inputs), outputs, atol=1e-4)
    with pytest.raises(ValueError, match="sampling step"):
        series.predict(inputs.iloc[::5])


def test_model_fitted_on_row_numbers_accepts_any_time_index():
    model = clone(LINEAR_TDNN).fit(X.reset_index(drop=True), Y.reset_index(drop=True))
    assert_allclose(model.predict(X.set_axis(np.arange(200) / 20)), Y, atol=1e-6)


def test_estimator_after_embedding_gets_polars_from_explainer():
    class PolarsTree(DecisionTreeRegressor):
        def predict(self, X):
            return super().predict(X.select(X.columns))

    model = make_pipeline(dynx.LagEmbedding(1).set_output(transform="polars"), PolarsTree())
    importance = dynx.PermutationExplainer(1).fit(model.fit(X, Y.level), X, Y.level).explain()
    assert importance.feature_names[importance.importances_mean.argmax()] == "a[t-1]"


def test_reduced_formula_keeps_precision_under_large_offsets():
    inputs, outputs = 1e6 + X[["a"]], 101_325 + Y.level
    model = dynx.ReducedNARXRegressor(
        input_lags=1, output_lags=1, n_init=1, max_iter=8, random_state=0
    )
    simulated, formula = model.fit(inputs, outputs).predict(inputs), model.formula()
    values = {"a[t]": inputs.a.iloc[50], "a[t-1]": inputs.a.iloc[49], "level[t-1]": simulated[49]}
    result = formula.subs({symbol: values[symbol.name] for symbol in formula.free_symbols})
    assert float(result) == pytest.approx(simulated[50], abs=1e-3)
