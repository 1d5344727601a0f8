"""NARX, reduced NARX and state-space regressors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import dimpulse, dlsim, lfilter
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from systems import compute_relative_error, delay_signal, make_wiener_system

from sklearn_dynx import (
    NARXRegressor,
    ReducedNARXRegressor,
    StateSpaceRegressor,
    TDNNRegressor,
    VolterraExplainer,
)
from sklearn_dynx.datasets import make_feedback_system
from sklearn_dynx.metrics import ResidualCorrelationDisplay, SimulationDisplay, simulation_scorer

from .structures import ACTIVATIONS

FAST_PARAMS = {"n_init": 1, "max_iter": 80, "random_state": 0}
MODELS = [
    NARXRegressor(**FAST_PARAMS),
    StateSpaceRegressor(**FAST_PARAMS),
    ReducedNARXRegressor(**FAST_PARAMS),
]
LINEAR_MODELS = [NARXRegressor(n_hidden=0), StateSpaceRegressor(n_hidden=0)]
B, A = [0.1, 0.3], [1, -1.6, 0.8]


def parametrize_models(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def make_resonant_system(n=600, seed=0):
    """Simulate a linear system whose initial state is not zero."""
    u = np.random.default_rng(seed).normal(size=n + 100)
    return u[100:, None], lfilter(B, A, u)[100:]


@pytest.mark.parametrize("activations", ACTIVATIONS, ids="-".join)
@pytest.mark.parametrize("solver", ["lm", "sgd"])
def test_formula_matches_predict(activations, solver):
    X, y = make_feedback_system(400, random_state=0)
    X, y = pd.DataFrame({"flow": 5 * X[:, 0] + 3}), pd.Series(20 * y - 1, name="level")
    model = ReducedNARXRegressor(1, 2, 10, activations, solver=solver, **FAST_PARAMS).fit(X, y)
    assert model.score(X, y) > 0.99
    formula, simulated = model.formula(digits=15), model.predict(X)
    symbols = sorted(formula.free_symbols, key=str)
    assert list(map(str, symbols)) == ["flow[t-1]", "flow[t]", "level[t-1]", "level[t-2]"]
    columns = (
        delay_signal(X.flow, 1),
        X.flow,
        delay_signal(simulated, 1),
        delay_signal(simulated, 2),
    )
    assert_allclose(sympy.lambdify(symbols, formula)(*columns), simulated, atol=1e-7)


@parametrize_models(LINEAR_MODELS)
def test_fit_recovers_linear_system(model):
    model = clone(model).fit(*make_resonant_system())
    X, y = make_resonant_system(seed=1)
    assert_allclose(model.predict(X, y_init=y[:20]), y, atol=1e-4)
    assert model.score(X, y) == pytest.approx(1)
    system = model.linearize(sampling_time=0.5)
    assert system.dt == 0.5
    assert_allclose(dimpulse(system, n=30)[1][0][:, 0], lfilter(B, A, np.eye(30)[0]), atol=1e-5)
    rest = lfilter(B, A, np.append(np.full(500, X[0]), X))[500:]
    assert_allclose(model.predict(X), rest, atol=1e-4)


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: type(model).__name__)
def fitted_case(request):
    X, y, kernels = make_feedback_system(1500, lags=40, return_kernels=True, random_state=0)
    return clone(request.param).fit(X, y), X, kernels


def test_score_on_nonlinear_feedback_system(fitted_case):
    reduced = isinstance(fitted_case[0], ReducedNARXRegressor)
    assert 1 - fitted_case[0].score(*make_feedback_system(random_state=1)) < (
        5e-3 if reduced else 1e-6
    )


def test_volterra_kernels_match_pulse_responses(fitted_case):
    model, X, true_kernels = fitted_case
    taylor = VolterraExplainer(3, "taylor", lags=40).fit(model, X).explain()
    pulses = np.zeros((41, 1))
    pulses[[1, 4, 9], 0] = 1.0, -2.0, 1.5
    window, rest = pulses[::-1, 0], model.predict(0 * pulses)[-1]
    sizes = np.linspace(-0.05, 0.05, 9)
    responses = [model.predict(size * pulses)[-1] - rest for size in sizes]
    expected = np.polynomial.polynomial.polyfit(sizes, responses, 6)
    for n in (1, 2, 3):
        value = taylor.kernel(n)
        for _ in range(n):
            value = value @ window
        assert value == pytest.approx(expected[n], rel=1e-3, abs=1e-8)
    impulse = dlsim(model.linearize(at=0), np.eye(41)[0])[1][:, 0]
    assert_allclose(taylor.kernel(1), impulse, atol=1e-10)

    fitted = VolterraExplainer(3).fit(model, X).explain()
    assert 35 < fitted.terms.memory < 60
    assert fitted.fidelity > 0.9999
    if not isinstance(model, ReducedNARXRegressor):
        assert compute_relative_error(taylor.kernel(2), true_kernels.h2) < 0.05
        assert compute_relative_error(fitted.kernel(1)[:36], true_kernels.h1[:36]) < 0.01


@pytest.mark.parametrize("method", ["fitted", "taylor"])
def test_volterra_kernels_of_wrapped_model(method):
    X, y = make_resonant_system()
    model = TransformedTargetRegressor(NARXRegressor(n_hidden=0), transformer=StandardScaler())
    model = make_pipeline(StandardScaler(), model)
    if method == "fitted":
        model = BaggingRegressor(NARXRegressor(1, 2, 0), n_estimators=2, random_state=0)
    series = VolterraExplainer(1, method).fit(model.fit(10 * X, y), 10 * X).explain()
    assert_allclose(10 * series.kernel(1)[:30], lfilter(B, A, np.eye(30)[0]), atol=2e-3)
    f = np.array([0.02, 0.07])
    delay = np.exp(-2j * np.pi * f)
    expected = np.polyval(B[::-1], delay) / np.polyval(A[::-1], delay)
    assert_allclose(10 * series.frequency_response(f), expected, rtol=0.01)


@parametrize_models(LINEAR_MODELS)
def test_integrator_is_simulated_but_has_no_volterra_series(model):
    u = np.random.default_rng(0).normal(size=(2, 1000))
    y = 5 + np.cumsum(u, axis=1)
    model = clone(model).fit(u[:1].T, y[0])
    assert model.score(u[1:].T, y[1]) > 0.999
    with pytest.raises(ValueError, match="does not die out"):
        VolterraExplainer().fit(model, u[:1].T)


@parametrize_models(MODELS)
def test_predict_resets_state_for_each_record(model):
    records = [make_resonant_system(60, seed) for seed in range(12)]
    X = pd.DataFrame({"u": np.vstack([X for X, _ in records])[:, 0], "run": np.arange(720) // 60})
    y = np.concatenate([y for _, y in records])
    model = clone(model).set_params(record_column="run")
    assert cross_val_score(model, X, y, cv=GroupKFold(2), groups=X.run).min() > 0.999
    with pytest.warns(UserWarning, match="'99' at index 715"):
        model.fit(X.assign(run=X.run.mask(X.index >= 715, 99)), y)
    from_list = model.predict(X, y_init=[y[: model.warm_up_] for _, y in records])
    assert_array_equal(from_list, model.predict(X, y_init=y))
    assert_allclose(
        from_list[60:120], model.predict(X[60:120], y[60 : 60 + model.warm_up_]), 1e-3, 1e-4
    )
    assert_array_equal(model.predict(X, y_init=y[:20])[60:], model.predict(X)[60:])


@parametrize_models(LINEAR_MODELS)
def test_fit_estimates_long_dead_time(model):
    X, y = make_resonant_system(1500)
    model = clone(model).fit(X[40:], y[:-40])
    X, y = make_resonant_system(seed=1)
    assert model.score(X[40:], y[:-40]) > 0.9999
    assert model.n_parameters_ < 40
    assert len(model.predict(X, y_init=y[:20])) == len(X)


@parametrize_models(MODELS)
def test_fit_with_multiple_inputs_and_outputs(model):
    X = np.random.default_rng(0).normal(size=(1200, 3))
    y = np.column_stack([lfilter(B, A, X[:, 0] - X[:, 2]), lfilter([1], [1, -0.7], X[:, 1])])
    model = clone(model).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.999
    with pytest.raises(ValueError, match=r"at least \d+ row\(s\), better 20, and 2 column"):
        model.predict(X, y_init=y[:20, 0])


@parametrize_models(LINEAR_MODELS)
def test_fit_with_thirty_inputs(model):
    X = np.random.default_rng(0).normal(size=(1500, 30))
    y = lfilter(B, A, X[:, 7] + X[:, 20])
    assert clone(model).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.999


def test_fit_with_explicit_lags():
    X, _ = make_wiener_system()
    y = np.tanh(X[:, 0] + delay_signal(X[:, 0], 3))
    model = NARXRegressor([0, 3], 0, 3, **FAST_PARAMS).fit(X, y)
    assert (model.input_lags_, model.output_lags_) == ({"x0": [0, 3]}, [])
    assert_allclose(model.predict(X), y, atol=0.01)
    assert_allclose(model.predict_ahead(X, y, 2)[3:], model.predict(X)[3:])
    y = lfilter([1], [1, 0, 0, -0.5], X[:, 0])
    model = NARXRegressor(0, [3], 0).fit(X, y)
    assert (model.n_parameters_, model.score(X, y)) == (3, pytest.approx(1))
    with pytest.raises(ValueError, match=r"2 row\(s\).*at least 3 row"):
        model.predict(X, y_init=y[:2])


@pytest.mark.kernels
@parametrize_models([NARXRegressor(0, 1, 0), StateSpaceRegressor(1, 0)])
def test_predict_ahead_uses_requested_horizon(model):
    u, noise = np.random.default_rng(0).normal(size=(2, 4000))
    y = lfilter([1], [1, -0.9], u + 0.3 * noise)
    model = clone(model).fit(u[:, None], y)
    for steps in (1, 2, 3):
        ahead = model.predict_ahead(u[:, None], y, steps)
        expected = 0.3 * np.sqrt(np.sum(0.81 ** np.arange(steps)))
        assert np.std((ahead - y)[30:]) == pytest.approx(expected, rel=0.05)
        changed = model.predict_ahead(u[:, None], y + (np.arange(4000) == 500), steps)
        assert np.flatnonzero(changed != ahead)[0] == 500 + steps
        assert model.predict(u[:, None], y[:300])[299 + steps] == pytest.approx(ahead[299 + steps])
    assert model.predict_ahead(u[:, None], y, 10**9).shape == y.shape


@parametrize_models(LINEAR_MODELS)
def test_huber_loss_is_robust_to_outliers(model):
    X, y = make_resonant_system(1500)
    rng = np.random.default_rng(1)
    corrupted = y + 0.02 * rng.normal(size=1500) + 40 * (rng.random(1500) < 0.03)
    squared, huber = (
        1
        - clone(model).set_params(loss=loss).fit(X, corrupted).score(*make_resonant_system(seed=2))
        for loss in ("squared_error", "huber")
    )
    assert huber < 1e-4 < 0.1 * squared


def make_cascaded_tanks(seed, n=700):
    """Simulate two make_cascaded_tanks with square-root outflow, overflow and a saturated input."""
    rng, (upper, lower), y = np.random.default_rng(seed), (5.0, 5.0), []
    u = np.cos(np.outer(np.arange(n), np.arange(1, 12) / 160) + rng.uniform(0, 6.3, 11)).sum(axis=1)
    u = np.clip(2.8 + u / u.std(), 0.3, 7)
    for flow in u.repeat(4):
        upper = np.clip(upper + 0.036 * flow - 0.046 * np.sqrt(upper), 0, 10)
        lower = np.clip(lower + 0.064 * np.sqrt(upper) - 0.06 * np.sqrt(lower), 0, 10)
        y.append(lower)
    return u[:, None], np.array(y[::4]) + 0.02 * rng.normal(size=n)


@pytest.mark.parametrize(
    "model", [NARXRegressor(random_state=0), StateSpaceRegressor(2, random_state=0)], ids=repr
)
def test_fit_on_short_record_generalizes(model):
    model.fit(*make_cascaded_tanks(5))
    assert min(model.score(*make_cascaded_tanks(seed)) for seed in range(10, 16)) > 0.7


def test_predict_reports_row_and_cause_of_divergence():
    X, y = make_resonant_system()
    model = NARXRegressor(n_hidden=0).fit(X, y)
    with pytest.raises(ValueError, match="diverged at row 100.*'x0' is .* deviations"):
        model.predict(np.where(np.arange(600)[:, None] < 100, X, 1e9))
    structure = model.module_.structure
    model.module_.set_structure(replace(structure, projection=3 * structure.projection))
    with pytest.raises(ValueError, match=r"diverged at row \d+.*unstable"):
        model.predict(X)


@parametrize_models(MODELS[:2])
def test_predict_is_bounded_for_large_inputs(model):
    X, y = make_wiener_system(noise=0.05)
    assert np.abs(clone(model).fit(X, y).predict(100 * X)).max() < 1000


@parametrize_models(MODELS)
def test_predict_returns_mean_for_constant_signals(model):
    X, y = make_wiener_system(200)
    assert_allclose(clone(model).fit(X, np.full(200, 3.0)).predict(X), 3)
    assert_allclose(
        clone(model).fit(np.ones((200, 1)), y).predict(np.ones((50, 1))), y.mean(), atol=0.15
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (StateSpaceRegressor(10**7), "limit of 10,000"),
        (StateSpaceRegressor(2, 10**7), "limit of 10,000"),
        (NARXRegressor(output_lags=50_000), "limit of 1,000"),
        (NARXRegressor(input_lags=10**9), "limit of 100,000"),
        (NARXRegressor(input_lags=700), "shorter than the memory"),
        (ReducedNARXRegressor(activations=("tanh",) * 3), "at least one of them linear"),
    ],
)
def test_fit_rejects_invalid_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_resonant_system())


def test_simulation_scorer_sets_initial_state():
    X, y = make_resonant_system(seed=1)
    X, y = X[:60], y[:60]
    y = y + 30 * lfilter([1], A, np.eye(60)[0])
    scaled = TransformedTargetRegressor(NARXRegressor(1, 2, 0), transformer=StandardScaler())
    for model in [NARXRegressor(1, 2, 0), make_pipeline(StandardScaler(), scaled)]:
        model.fit(*make_resonant_system())
        assert r2_score(y, model.predict(X)) < 0.5
        assert simulation_scorer()(model, X, y) == pytest.approx(1)
    model = TDNNRegressor(5, ()).fit(*make_resonant_system())
    expected = -mean_squared_error(y[5:], model.predict(X)[5:])
    for metric in (mean_squared_error, "neg_mean_squared_error"):
        assert simulation_scorer(metric)(model, X, y) == pytest.approx(expected)


def test_displays_detect_unmodeled_lag():
    X, y = make_resonant_system(3000)
    model = NARXRegressor(1, 2, 0).fit(X, y)
    noisy = pd.Series(y + 0.1 * np.random.default_rng(5).normal(size=3000), name="$x_1$")
    display = SimulationDisplay.from_estimator(model, X, noisy)
    assert display.rmse == pytest.approx(0.1, rel=0.05)
    assert display.ax_.get_ylabel() == r"\$x_1\$"
    white = ResidualCorrelationDisplay.from_estimator(model, X, noisy)
    assert np.mean(np.abs(white.cross_correlation) > white.cross_bounds) < 0.06
    assert np.mean(np.abs(white.autocorrelation[1:]) > white.auto_bound) < 0.1
    correlated = ResidualCorrelationDisplay.from_predictions(
        X, noisy + 0.1 * delay_signal(X[:, 0], 7), y
    )
    assert correlated.lags[correlated.cross_correlation.argmax()] == 7
    assert correlated.cross_correlation.max() == pytest.approx(np.sqrt(0.5), abs=0.05)
    assert SimulationDisplay.from_predictions(y, y + 2).rmse == pytest.approx(2)
