import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EarlyStopping, EpochScoring
from systems import delay_signal, make_quadratic_system, make_wiener_system

from sklearn_dynx import LagEmbedding, TDNNRegressor
from sklearn_dynx.data.columns import ColumnSchema
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signals import read_signals
from sklearn_dynx.datasets import make_feedback_system
from sklearn_dynx.signals.tdnn.network import WhitenedWindows, WindowProblem
from sklearn_dynx.training.levenberg_marquardt import get_flat_weights


def test_fit_feedback_system_accuracy(trained_feedback_system):
    model = trained_feedback_system[2]
    assert model.solver_ == "lm"
    assert 1 - model.score(*make_feedback_system(random_state=1)) < 0.002**2


@pytest.mark.parametrize("hidden", [(), (3,), (3, 2)])
@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu"])
def test_jacobian_equals_autograd(hidden, activation):
    X, y = make_quadratic_system(40)
    model = TDNNRegressor(1, hidden, activation, max_iter=3, random_state=0)
    module = model.fit(X, np.column_stack([y, y**2])).module_
    windows = Windows(read_signals(ColumnSchema(), X, reset=True), Terms.from_lags(1, ["a", "b"]))
    features = WhitenedWindows(windows, np.arange(5), np.zeros(4), np.eye(4))
    problem = WindowProblem(module, features, np.zeros((5, 2)), None)
    theta = get_flat_weights(module.parameters())
    outputs = module(features=torch.tensor(features[:]))
    expected = [
        get_flat_weights(torch.autograd.grad(value, list(module.parameters()), retain_graph=True))
        for value in outputs.ravel()
    ]
    assert_allclose(problem.compute_outputs(theta), outputs.detach(), atol=1e-12)
    assert_allclose(np.vstack(list(problem.iterate_jacobian(theta))), expected, atol=1e-5)
    assert_allclose(module.to_dense_network()(windows[:]), model.predict(X), atol=1e-12)


@pytest.mark.parametrize(
    "params",
    [{}, {"hidden_layer_sizes": (6, 4)}, {"solver": "lbfgs", "max_iter": 15}, {"solver": "adam"}],
    ids=str,
)
def test_fit_multiple_nonlinear_outputs(params):
    def make_data(seed):
        X, y = make_quadratic_system(1500, seed)
        return X, pd.DataFrame({"first": y, "second": np.abs(delay_signal(X.b, 1)) ** 2})

    model = TDNNRegressor(2, random_state=0, **params).fit(*make_data(0))
    assert model.score(*make_data(1)) > 0.98
    assert model.output_names_ == ["first", "second"]


def test_auto_solver_selects_adam_for_large_network():
    model = TDNNRegressor(3, (64, 64), max_iter=2).fit(*make_wiener_system(100))
    assert (model.solver_, model.n_parameters_) == ("adam", 5 * 64 + 65 * 64 + 65 + 4)
    with pytest.raises(ValueError, match="limit of 10,000"):
        model.set_params(hidden_layer_sizes=(200, 200), solver="lm").fit(*make_wiener_system(100))
    with pytest.raises(ValueError, match="limit of 50,000,000"):
        model.set_params(hidden_layer_sizes=10**9).fit(*make_wiener_system(100))


def test_fit_does_not_overfit_short_noisy_records():
    X_test, y_test = make_feedback_system(2000, random_state=99)
    errors = []
    for seed in range(4):
        X, y = make_feedback_system(300, noise=0.03, random_state=seed)
        ridge = make_pipeline(LagEmbedding(50), RidgeCV(np.logspace(-3, 4, 15)))
        models = [TDNNRegressor(50, random_state=0), ridge]
        errors.append([np.mean((m.fit(X, y).predict(X_test) - y_test)[50:] ** 2) for m in models])
    tdnn_error, ridge_error = np.mean(errors, axis=0)
    assert tdnn_error < ridge_error
    noise = np.random.default_rng(0).normal(size=(2, 2000))
    model = TDNNRegressor(10, random_state=0).fit(noise[0, :200, None], noise[1, :200])
    assert model.score(noise[0, 200:, None], noise[1, 200:]) > -0.05


@pytest.mark.parametrize(
    ("system", "memory"),
    [
        (lambda u: u, 0),
        (lambda u: delay_signal(u, 7), 7),
        (lambda u: u + delay_signal(u, 12) ** 2, 12),
        (lambda u: delay_signal(u, 1) * delay_signal(u, 5), 5),
        (lambda u: np.tanh(delay_signal(u, 60)), 60),
    ],
)
def test_auto_lags_cover_system_memory(system, memory):
    u, noise = np.random.default_rng(0).normal(size=(2, 1500))
    model = TDNNRegressor(max_iter=1).fit(u[:, None], system(u) + 0.1 * noise)
    assert memory <= model.lags_ <= 1.25 * memory


def test_auto_lags_with_duplicate_binary_inputs():
    u = np.sign(np.random.default_rng(0).normal(size=500))
    assert TDNNRegressor(max_iter=1).fit(np.column_stack([u, u]), delay_signal(u, 4)).lags_ == 4


def test_auto_lags_are_zero_after_lag_embedding():
    X, y = make_wiener_system()
    model = make_pipeline(LagEmbedding(4), StandardScaler(), TDNNRegressor(max_iter=1)).fit(X, y)
    assert model[-1].lags_ == 0


def test_fit_thirty_inputs():
    X = np.random.default_rng(0).normal(size=(2500, 30))
    y = np.tanh(X[:, 3] + delay_signal(X[:, 20], 2))
    model = TDNNRegressor(random_state=0).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.98


@pytest.mark.parametrize("solver", ["lm", "adam"])
def test_fit_ignores_zero_weight_and_warm_up_rows(solver):
    X, y = make_wiener_system()
    weight = np.arange(len(y)) % 5 > 0
    y_corrupted = np.where(weight, y, 1e6)
    model = TDNNRegressor(8, solver=solver, max_iter=10, random_state=0)
    expected = model.fit(X, y, weight).predict(X)
    assert_allclose(model.fit(X, y_corrupted, 3.0 * weight).predict(X), expected, atol=1e-4)
    y_corrupted = np.where(np.arange(len(y)) < 8, 1e6, y)
    assert model.score(X, y_corrupted) == pytest.approx(r2_score(y[8:], model.predict(X)[8:]))
    clean = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X, y_corrupted).predict(X), clean, atol=1e-4)


def test_fit_constant_input_gives_weighted_mean():
    y, weight = np.tile([0.0, 1.0], 100), np.tile([1.0, 3.0], 100)
    assert_allclose(TDNNRegressor(0).fit(np.ones((200, 1)), y, weight).predict([[1]]), 0.75, 1e-3)


def test_fit_holds_out_rows_for_validation_callbacks(capsys):
    callbacks = [EarlyStopping(), EpochScoring("r2", lower_is_better=False)]
    model = TDNNRegressor(8, callbacks=callbacks, verbose=True, random_state=0).fit(
        *make_wiener_system()
    )
    assert model.net_.history[-1, "r2"] > 0.99
    assert "Training" in capsys.readouterr().err


def test_fit_long_frame_does_not_materialize_windows():
    X, y = make_wiener_system(400_000)
    tracemalloc.start()
    model = TDNNRegressor(200, (), max_iter=1, random_state=0).fit(pd.DataFrame(X), y)
    score = model.score(pd.DataFrame(X), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.95
    assert peak < 400_000 * 201 * 8


def test_fit_long_record_in_stages():
    X, y = make_wiener_system(25_000)
    model = TDNNRegressor(16, 4, max_iter=20, random_state=0).fit(X, y)
    sizes = model.net_.history[:, "batches", 0, "train_batch_size"]
    assert (sizes[0], sizes[-1]) == (10_000, 25_000 - 16)
    assert model.score(*make_wiener_system(seed=1)) > 0.9999


def test_fit_rejects_mismatched_lengths():
    X, y = make_wiener_system(100)
    with pytest.raises(ValueError, match="100 rows and y has 99"):
        TDNNRegressor().fit(X, y[1:])
