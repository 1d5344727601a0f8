"""The ordinary uses that every estimator and explainer must support."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
import torch
from common_cases import (
    CASES,
    EXPLAINERS,
    NETWORKS,
    REGRESSORS,
    SIGNAL_MODELS,
    parametrize_cases,
    to_named_frame,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, EarlyStopping
from systems import make_wiener_system
from threadpoolctl import threadpool_info

import sklearn_dynx as dynx


@parametrize_cases(CASES)
def test_seed_fixes_result_and_keeps_global_state(case):
    def get_global_state():
        return (
            pickle.dumps(np.random.get_state()),  # noqa: NPY002
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.get_default_dtype(),
            [pool["num_threads"] for pool in threadpool_info()],
        )

    X, y = case.make_data()
    first = case.fit_and_compute(X, y)
    before = get_global_state()
    assert_array_equal(case.fit_and_compute(X, y), first)
    assert get_global_state() == before


def test_fit_in_workers_gives_same_result():
    in_workers = joblib.Parallel(2)(
        joblib.delayed(clone(case.estimator).fit)(*case.make_data()) for case in CASES
    )
    for case, fitted in zip(CASES, in_workers, strict=True):
        X, y = case.make_data()
        assert_allclose(
            case.compute_output(fitted, X),
            case.fit_and_compute(X, y),
            atol=1e-10,
            err_msg=case.name,
        )


@parametrize_cases(CASES)
def test_prediction_keeps_state_and_refit_accepts_new_shape(case):
    X, y = case.make_data()
    fitted = clone(case.estimator).fit(X, y)
    first = case.compute_output(fitted, X)
    attributes = dict(vars(fitted))
    case.compute_output(fitted, case.make_data(seed=1)[0])
    assert vars(fitted).keys() == attributes.keys()
    assert all(vars(fitted)[name] is value for name, value in attributes.items())
    assert_array_equal(case.compute_output(fitted, X), first)
    wider, y = case.make_data(n_columns=X.shape[1] + 1)
    assert_array_equal(
        case.compute_output(fitted.fit(wider, y), wider), case.fit_and_compute(wider, y)
    )


@parametrize_cases(CASES)
def test_invalid_input_raises_and_keeps_fitted_state(case):
    X, y = case.make_data()
    with pytest.raises(NotFittedError):
        case.compute_output(clone(case.estimator), X)
    fitted = clone(case.estimator).fit(X, y)
    expected = case.compute_output(fitted, X)
    invalid, y = case.make_data(n_columns=X.shape[1] + 1)
    invalid[7, 1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        fitted.fit(invalid, y)
    with pytest.raises(ValueError, match="Reshape your data"):
        fitted.fit(X[:, 0], y)
    assert_array_equal(case.compute_output(fitted, X), expected)


@parametrize_cases(REGRESSORS)
def test_fit_with_1d_y_equals_column(case):
    X, y = case.make_data()
    flat, column = case.fit_and_compute(X, y), case.fit_and_compute(X, y[:, None])
    assert (flat.shape, column.shape) == ((len(y),), (len(y), 1))
    assert_array_equal(flat, column[:, 0])
    assert r2_score(y, flat) > 0.8
    assert case.fit_and_compute(X, np.round(3 * y).astype(int)).dtype == float


@parametrize_cases(REGRESSORS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_accuracy_at_extreme_units(case, scale, offset):
    X, y = case.make_data()
    expected_score = r2_score(y, case.fit_and_compute(X, y))
    X = np.column_stack([X, np.full(len(X), 0.1)])
    predicted = case.fit_and_compute(X * scale + offset, y * scale + offset)
    assert r2_score(y, (predicted - offset) / scale) > expected_score - 0.02


@parametrize_cases(EXPLAINERS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_explainer_score_at_extreme_units(case, scale, offset):
    X, y = case.make_data()
    X = np.column_stack([X, np.full(len(X), 0.1)])
    explained = clone(case.estimator)
    if case.name == "components":
        explained.set_params(model__ridge__alpha=0)
    expected_score = explained.fit(X, y).score(X, y)
    X, y = X * scale + offset, y * scale + offset
    assert explained.fit(X, y).score(X, y) == pytest.approx(expected_score, abs=0.02)


@parametrize_cases(SIGNAL_MODELS)
def test_gap_starts_record_and_shuffled_row_numbers_raise(case):
    X, y = case.make_data()
    X = to_named_frame(X).set_axis(np.delete(np.arange(301), 150))
    model = clone(case.estimator).fit(X, y)
    assert_allclose(model.predict(X)[150:], model.predict(X.iloc[150:]))
    order = np.random.default_rng(0).permutation(300)
    for call in (clone(model).fit, model.score):
        with pytest.raises(ValueError, match="shuffling"):
            call(X.iloc[order], y[order])


def test_feedback_fit_on_long_frame_has_bounded_memory():
    X, y = make_wiener_system(400_000)
    model = dynx.StateSpaceRegressor(4, 12, n_init=1, max_iter=8, random_state=0)
    tracemalloc.start()
    score = model.fit(to_named_frame(X), y).score(to_named_frame(X), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.9
    assert peak < 400_000 * model.n_parameters_ * 8


@parametrize_cases(REGRESSORS)
def test_fit_inside_meta_estimators(case):
    X, y = case.make_data()
    for model in [
        TransformedTargetRegressor(case.estimator, transformer=StandardScaler()),
        BaggingRegressor(case.estimator, n_estimators=2, random_state=0),
        make_pipeline(StandardScaler(), case.estimator),
    ]:
        assert r2_score(y, clone(model).fit(X, y).predict(X)) > 0.8


class RaiseKeyboardInterrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@parametrize_cases(NETWORKS)
def test_keyboard_interrupt_raises_but_early_stopping_does_not(case):
    model = clone(case.estimator).set_params(callbacks=[RaiseKeyboardInterrupt()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*case.make_data())
    assert not hasattr(model, "net_")
    early_stopping = EarlyStopping("train_loss", patience=1, threshold=0.999)
    stopped = model.set_params(callbacks=[early_stopping]).fit(*case.make_data())
    assert len(stopped.net_.history) < len(
        clone(case.estimator).fit(*case.make_data()).net_.history
    )
