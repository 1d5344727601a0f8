"""Integrating plants and autocorrelated errors."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from systems import compute_relative_error

from sklearn_dynx import NARXRegressor, StateSpaceRegressor
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.signals.feedback.error_whitening import whiten_errors
from sklearn_dynx.signals.feedback.integrators import OutputDifferencing
from sklearn_dynx.signals.feedback.network import FeedbackNetwork
from sklearn_dynx.signals.feedback.segments import SimulationSegments
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem

from .structures import make_random_structure

FAST_PARAMS = {"n_init": 4, "max_iter": 80, "random_state": 0}


def make_servo(speeds, repeats=1):
    """Simulate a mass with dry friction that tracks a back-and-forth path at `speeds`."""
    forward = np.repeat(speeds, 100)
    path = np.cumsum(lfilter(np.ones(20) / 20, 1, np.tile(np.r_[forward, -forward], repeats)))
    u, y, position, speed = np.zeros(len(path)), np.zeros(len(path)), 0.0, 0.0
    for t, setpoint in enumerate(path):
        y[t], u[t] = position, 0.5 * (setpoint - position) - 5 * speed
        speed += 0.1 * (u[t] - 0.2 * speed - 0.3 * np.tanh(3 * speed))
        position += speed
    return u[:, None], y


@pytest.mark.parametrize(
    "model",
    [StateSpaceRegressor(2, **FAST_PARAMS), NARXRegressor(1, 2, **FAST_PARAMS)],
    ids=["state space", "NARX"],
)
def test_fit_on_servo_generalizes_to_new_path_and_offset(model):
    model.fit(*make_servo([0.3, 1.5, 0.8], repeats=4))
    X, y = make_servo([1.2, 0.5, 0.2, 1.0])
    simulated = model.predict(X, y_init=y[:20])
    assert compute_relative_error(simulated, y) < 0.01
    assert_allclose(model.predict(X, y_init=y[:20] + 1e5) - 1e5, simulated, atol=1e-3 * y.std())
    assert compute_relative_error(model.predict_ahead(X, y, 3), y) < 1e-3


def test_fit_skips_differencing_when_gain_depends_on_level():
    def make_vessel(seed):
        rng = np.random.default_rng(seed)
        u, y = rng.normal(size=1501), np.zeros(1501)
        for t, setpoint in enumerate(np.repeat(rng.uniform(-1.5, 1.5, 30), 50)):
            u[t] += 2 * (setpoint - y[t])
            y[t + 1] = y[t] + 0.05 * u[t] * (1 + 0.4 * np.tanh(y[t]))
        return u[:-1, None], y[:-1]

    assert StateSpaceRegressor(2, **FAST_PARAMS).fit(*make_vessel(0)).score(*make_vessel(1)) > 0.99


def make_two_segments():
    rng = np.random.default_rng(1)
    u, y = rng.normal(size=(2, 1500, 2))
    weight = np.where(np.arange(1500) % 100 < 90, 1.0, 0.0)
    bounds = np.array([[0, 0, 700], [700, 700, 1500]])
    return SimulationSegments(u, lfilter([0.3], [1, -0.9], y, axis=0), weight, weight, bounds, 10)


@pytest.mark.parametrize("has_output_state", [True, False])
@pytest.mark.parametrize("hidden", [0, 3])
def test_integrate_model_equals_cumulative_sum(has_output_state, hidden):
    differenced, data = make_random_structure(has_output_state, hidden=hidden), make_two_segments()
    differencing = OutputDifferencing(
        np.array([False, True]), Scaling(np.array([0.3, -0.2]), np.array([2.0, 0.5]))
    )
    integrated, _ = differencing.integrate_model(differenced, data)
    windows = torch.from_numpy(np.random.default_rng(0).normal(size=(30, 3)))
    # A state whose standardized differences are zero, at a level of 7.
    state = [0.3, 7.0, 0.3, 7.2, 0.3, 7.4] if has_output_state else [0.0] * 4 + [7.0]
    with torch.no_grad():
        expected = differencing.scaling.unstandardize(
            FeedbackNetwork(differenced)(windows, windows.new_zeros(4)).numpy()
        )
        actual = FeedbackNetwork(integrated)(windows, windows.new_tensor(state)).numpy()
    expected[:, 1] = 7 + expected[:, 1].cumsum()
    assert_allclose(actual, expected, atol=1e-10)


def test_whiten_errors_reduces_autocorrelation_with_exact_jacobian():
    structure, data = make_random_structure(False), make_two_segments()
    theta = structure.get_weights()
    reference = SimulationProblem(structure, data)
    y = data.y.copy()
    y[np.concatenate([np.arange(*run[1:]) for run in reference.runs])] += reference.accept_weights(
        theta
    )
    # Rows of zero weight must have no effect.
    y[data.loss_weight == 0] = 1e4
    unfiltered = SimulationProblem(structure, data._replace(y=y))
    problem = whiten_errors(unfiltered, theta)
    errors = (problem.accept_weights(theta) - problem.target)[unfiltered.weight > 0]
    assert np.abs(errors).max() < 10
    assert np.sum(errors[1:] * errors[:-1]) / np.sum(errors**2) < 0.5
    step = 1e-6 * np.random.default_rng(0).normal(size=len(theta))
    change = (
        problem.compute_outputs(theta + step) - problem.compute_outputs(theta - step)
    ).ravel() / 2
    assert_allclose(np.vstack(list(problem.iterate_jacobian(theta))) @ step, change, atol=1e-9)
