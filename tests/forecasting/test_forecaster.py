"""The forecaster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.model_selection import cross_val_score

from sklearn_dynx import ActivationExplainer, SensitivityExplainer, TimeMachineForecaster
from sklearn_dynx.forecasting.seasonality import find_periods


def make_households(n_series, n_times=24 * 40, seed=0):
    """Return daily profiles with a weekend effect and random scales, with and without noise."""
    rng, time = np.random.default_rng(seed), np.arange(n_times)
    phase, scale = rng.uniform(0, 6, (n_series, 1)), 10 ** rng.uniform(-3, 3, (n_series, 1))
    noiseless = 5 + np.exp(np.sin(2 * np.pi * time / 24 + phase)) + (time % 168 > 120)
    return scale * (noiseless + 0.3 * rng.standard_t(4, (n_series, n_times))), scale * noiseless


@pytest.fixture(scope="module")
def model():
    return TimeMachineForecaster(48, max_iter=3, random_state=0).fit(make_households(1)[0])


def test_predict_generalizes_to_unseen_series_of_any_scale(model):
    X, noiseless = make_households(20, seed=1)
    assert model.periods_ == [24, 168]
    errors = (model.predict(X[:, :-48]) - noiseless[:, -48:]) / noiseless.std(axis=1, keepdims=True)
    assert np.mean(errors**2) < 0.04
    assert_allclose(model.predict(1e9 * X[:1] + 1e12), 1e9 * model.predict(X)[:1] + 1e12)
    assert model.score(X) == model.score(X[:, :-48], X[:, -48:]) > 0.7


def test_predict_accepts_gaps_constant_series_and_unequal_lengths(model):
    X, _ = make_households(6, seed=2)
    X_missing = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    X_missing[0], X_missing[1, -30:] = 0, np.nan
    actual, expected = model.predict(X_missing), model.predict(X)
    assert not actual[0].any()
    assert np.mean(((actual - expected) / X.std(axis=1, keepdims=True))[1:] ** 2) < 0.02
    assert_allclose(
        model.predict([X[0, :500], pd.Series(X[1])]),
        np.vstack([model.predict(X[:1, :500]), expected[1]]),
    )
    refitted = TimeMachineForecaster(48, max_iter=2, random_state=0).fit(X_missing)
    assert refitted.score(X) > 0.7


@pytest.mark.parametrize("period", [7, 12, 23.7, 52.0])
def test_fit_detects_period_under_trend(period):
    time, noise = np.arange(800), np.random.default_rng(0).normal(size=800)
    noiseless = np.sin(2 * np.pi * time / period) + 0.01 * time
    X = (noiseless + 0.2 * noise)[None]
    model = TimeMachineForecaster(20, max_iter=2, random_state=0).fit(X[:, :-20])
    assert model.periods_ == pytest.approx([period], abs=0.05)
    assert np.abs(model.predict(X[:, :-20]) - noiseless[-20:]).max() < 0.25


@pytest.mark.parametrize("pole", [0, 0.9, 1])
def test_predict_is_near_optimal_for_ar1_process(pole):
    X = lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=(400, 300)))
    assert find_periods(X[:20]) == []
    model = TimeMachineForecaster(3, max_iter=2, random_state=0).fit(X[:20])
    optimal = X[20:, -4:-3] * pole ** np.arange(1, 4)
    error, min_error = (
        np.mean((f - X[20:, -3:]) ** 2) for f in (model.predict(X[20:, :-3]), optimal)
    )
    assert error < 1.08 * min_error


def test_fit_and_predict_reject_short_history(model):
    with pytest.raises(ValueError, match="too short for a horizon of 48.*needs 96"):
        TimeMachineForecaster(48).fit(np.ones((500, 1)))
    with pytest.raises(ValueError, match="too short for a horizon of 48"):
        model.predict(np.ones((2, 20)))
    assert np.isfinite(model.predict(make_households(2, 48)[0])).all()


def test_forecaster_supports_cross_validation_and_explainers(model):
    X, _ = make_households(4, 400)
    assert cross_val_score(TimeMachineForecaster(24, max_iter=1), X, cv=2).min() > 0.3
    explainer = SensitivityExplainer().fit(model, X)
    result = explainer.explain()
    assert result.values.shape == (4, 24, 48)
    assert_allclose(result.signal[:, 0], model.predict(X))
    assert -1 < explainer.score(X[:, :-48], X[:, -48:]) < 1
    assert ActivationExplainer().fit(model, X).score(X) == pytest.approx(1, abs=1e-3)


def test_score_uses_or_rejects_1d_y(model):
    X, y = np.hsplit(make_households(3)[0], [-48])
    expected = 1 - np.mean((model.predict(X[:1]) - 100 * y[0]) ** 2) / X[0].var()
    assert model.score(X[:1], 100 * y[0]) == pytest.approx(expected)
    for invalid in (y[0], y[:, 0], y.ravel(), y[:1], y.T):
        with pytest.raises(ValueError, match=r"\(n_series, horizon\) = \(3, 48\)"):
            model.score(X, invalid)
    one_step = TimeMachineForecaster(max_iter=1, random_state=0).fit(X[:, -100:])
    assert one_step.score(X, 100 * y[:, 0]) == one_step.score(X, 100 * y[:, :1]) < -100


@pytest.mark.parametrize("has_signed_series", [False, True])
def test_predict_keeps_nonnegative_series_nonnegative(has_signed_series):
    rng, days = np.random.default_rng(0), np.arange(210)
    level = 40 * (1 + 0.6 * np.sin(days / 35 + rng.uniform(0, 6.3, (8, 1))))
    sales = rng.poisson(level * (days % 7 < 5)).astype(float)
    sales[4:] += 0.01
    signed = sales[:1] - 20
    X = np.vstack([sales, signed]) if has_signed_series else sales
    model = TimeMachineForecaster(14, max_iter=2, random_state=0).fit(X)
    # A shifted series has negative values, so its forecast is not clipped.
    unclipped = model.predict(sales - 20) + 20
    assert max(unclipped[:4].min(), unclipped[4:].min()) < -0.1
    assert_allclose(model.predict(sales), np.maximum(unclipped, 0), atol=1e-8)


def test_predict_crosses_zero_if_training_series_do():
    noise = np.random.default_rng(0).normal(size=(6, 120))
    X = 100.0 - np.arange(120) + 0.1 * noise
    model = TimeMachineForecaster(10, max_iter=2, random_state=0).fit(X)
    assert_allclose(model.predict(X[:, :98]), X[:, 98:108], atol=1)
