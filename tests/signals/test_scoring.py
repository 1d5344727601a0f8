"""`simulation_scorer` and the displays, on models with known outputs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_validate

from sklearn_dynx import NARXRegressor
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.metrics import SimulationDisplay, simulation_scorer


def simulate_first_order(row_count=80, initial_state=0.0, seed=0):
    """Return X and y of y[t] = 0.9 y[t-1] + u[t]."""
    u = np.random.default_rng(seed).normal(size=row_count)
    return u[:, None], lfilter([1], [1, -0.9], u, zi=[initial_state])[0]


class FirstOrderModel(RegressorMixin, BaseEstimator):
    """A third party's feedback model of `simulate_first_order`, without `y_init`."""

    model_tags = ModelTags("signals", has_feedback=True)
    warm_up_ = 3

    def fit(self, X, y, sample_weight=None):
        return self

    def predict(self, X):
        return lfilter([1], [1, -0.9], X[:, 0])


class InitializableFirstOrderModel(FirstOrderModel):
    """It returns all of `y_init` unchanged, and simulates the remaining rows."""

    def predict(self, X, y_init=None):
        simulated = lfilter([1], [1, -0.9], X[len(y_init) :, 0], zi=[0.9 * y_init[-1]])[0]
        return np.concatenate([y_init, simulated])


def test_simulation_scorer_supports_feedback_model_without_y_init():
    X, y = simulate_first_order(initial_state=5.0)
    expected = r2_score(y[3:], simulate_first_order()[1][3:])
    assert simulation_scorer()(FirstOrderModel(), X, y) == pytest.approx(expected)


def test_simulation_scorer_passes_only_warm_up_outputs():
    X, y = simulate_first_order(initial_state=5.0)
    y[3:] += 2
    score = simulation_scorer("neg_mean_absolute_error")(InitializableFirstOrderModel(), X, y)
    assert score == pytest.approx(-2)


def test_simulation_scorer_sets_state_of_each_record():
    records = [simulate_first_order(initial_state=s, seed=s) for s in (10, 20, 30)]
    inputs, y = (np.concatenate(arrays) for arrays in zip(*records, strict=True))
    X = pd.DataFrame({"u": inputs[:, 0], "run": np.repeat([0, 1, 2], 80)})
    model = NARXRegressor(1, 1, 0, record_column="run").fit(X, y)
    assert r2_score(y, model.predict(X)) < 0.9
    assert simulation_scorer()(model, X, y) == pytest.approx(1)


def test_simulation_scorer_rejects_invalid_y():
    X, y = simulate_first_order()
    model = NARXRegressor(1, 1, 0).fit(X, y)
    with pytest.raises(ValueError, match="shorter than"):
        simulation_scorer()(model, X[: model.warm_up_], y[: model.warm_up_])
    with pytest.raises(ValueError, match="y has 2 column"):
        simulation_scorer()(FirstOrderModel(), X, np.column_stack([y, y]))


@pytest.mark.parametrize("is_multimetric", [False, True])
@pytest.mark.parametrize("is_routed", [False, True])
def test_simulation_scorer_is_weighted_in_search(is_routed, is_multimetric):
    X, y = simulate_first_order()
    errors, weights = np.random.default_rng(1).uniform(size=(2, 80))
    scorer, model = simulation_scorer("neg_mean_absolute_error"), FirstOrderModel()
    scoring = {"score": scorer, "r2": "r2"} if is_multimetric else scorer
    cv = [(np.arange(40, 80), np.arange(40))]
    with config_context(enable_metadata_routing=is_routed):
        if is_routed:
            model.set_fit_request(sample_weight=False)
        search = GridSearchCV(model, {}, scoring=scoring, cv=cv, refit=False)
        search.fit(X, y + errors, sample_weight=weights)
    expected = -np.average(errors[3:40], weights=weights[3:40])
    assert search.cv_results_["mean_test_score"] == pytest.approx([expected])


@config_context(enable_metadata_routing=True)
def test_simulation_scorer_honors_score_request():
    X, y = simulate_first_order()
    errors, weights, other_weights = np.random.default_rng(1).uniform(size=(3, 80))
    scoring = {"max": simulation_scorer("neg_max_error")}
    for name, alias in {"requested": True, "declined": False, "alias": "other"}.items():
        scorer = simulation_scorer("neg_mean_absolute_error")
        scoring[name] = scorer.set_score_request(sample_weight=alias)
    model, cv = FirstOrderModel().set_fit_request(sample_weight=False), [(np.arange(80),) * 2]
    params = {"sample_weight": weights, "other": other_weights}
    scores = cross_validate(model, X, y + errors, cv=cv, scoring=scoring, params=params)
    assert scores["test_max"] == pytest.approx([-errors[3:].max()])
    for name, expected_weights in {
        "requested": weights,
        "declined": np.ones(80),
        "alias": other_weights,
    }.items():
        expected = -np.average(errors[3:], weights=expected_weights[3:])
        assert scores[f"test_{name}"] == pytest.approx([expected])


@pytest.mark.parametrize(
    "make_axes",
    [
        lambda: None,
        lambda: plt.subplots(1, 2)[1],
        lambda: [plt.axes((left, 0.1, 0.3, 0.8)) for left in (0.1, 0.6)],
    ],
    ids=["new figure", "subplots", "positioned axes"],
)
def test_simulation_display_draws_error_on_separate_axes(make_axes):
    y_pred = [96, -500] + 2 * np.sin(np.arange(200) / 9)[:, None]
    errors = np.random.default_rng(0).uniform(-0.05, 0.05, y_pred.shape)
    display = SimulationDisplay.from_predictions(y_pred + errors, y_pred, ax=make_axes())
    display.figure_.canvas.draw()
    for output in range(2):
        output_ax, error_ax = display.axes_[output], display.axes_[2 + output]
        assert np.ptp(output_ax.get_ylim()) < 5
        assert np.ptp(error_ax.get_ylim()) < 0.12
        assert error_ax.lines[0].get_ydata() == pytest.approx(errors[:, output])
        assert error_ax.get_position().y1 < output_ax.get_position().y0


def test_simulation_displays_on_same_axes_share_error_axes():
    y = np.arange(5.0)
    first = SimulationDisplay.from_predictions(y, y + 1)
    second = SimulationDisplay.from_predictions(y, y + 2, ax=first.ax_)
    assert second.axes_ == first.axes_
