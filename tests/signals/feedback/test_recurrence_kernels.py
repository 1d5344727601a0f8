"""The compiled kernels against the graph, autograd and a textbook Kalman filter."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.data.lags import Windows
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.graph.simulation import simulate_steps
from sklearn_dynx.signals.feedback.network import FeedbackNetwork

from .structures import STRUCTURES

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES),
]
U, Y = np.random.default_rng(2).normal(size=(2, 9, 2))
RUNS = np.array([[0, 0, 9]])
UNIT_SCALING = Scaling(np.zeros(2), np.ones(2))


def make_windows(u, terms):
    return Windows(Signals(u, np.array([0]), ["a", "b"]), terms)[:]


def test_simulate_and_sensitivities_match_module_and_autograd(structure):
    module, model = FeedbackNetwork(structure), structure.to_recurrence()
    state = np.linspace(-1, 1, model.n_states)
    outputs = module(torch.tensor(make_windows(U, model.terms)), torch.tensor(state))
    assert_allclose(model.simulate(U, RUNS, state[None].copy()), outputs.detach(), atol=1e-12)
    expected = [
        torch.autograd.grad(y, module.weights, retain_graph=True)[0] for y in outputs.ravel()
    ]
    states = state[None].copy()
    state_jacobians = np.zeros((1, len(state), len(structure.template.get_flat_weights())))
    # The second call continues from the states and Jacobians that the first one advanced.
    blocks = [
        model.compute_sensitivities(U, runs, states, state_jacobians, structure.projection)[1]
        for runs in np.array([[[0, 0, 3]], [[0, 3, 9]]])
    ]
    actual = structure.select_trainable(np.vstack(blocks))
    assert_allclose(actual, torch.stack(expected), atol=1e-10)


def test_to_step_graph_matches_simulate_in_user_units(structure):
    model = structure.to_recurrence()
    input_scaling = Scaling(np.array([3.0, -1.0]), np.array([2.0, 0.5]))
    output_scaling = Scaling(np.array([-4.0, 7.0]), np.array([0.1, 5.0]))
    graph = model.to_step_graph(input_scaling, output_scaling)
    state, trajectory = np.linspace(-1, 1, model.n_states)[None], np.empty((9, model.n_states))
    expected = model.simulate(U, RUNS, state.copy(), trajectory=trajectory)
    windows = make_windows(input_scaling.unstandardize(U), model.terms)
    states, outputs = zip(*simulate_steps(graph.step, state, windows[:, None]), strict=True)
    assert_allclose(np.vstack(outputs), output_scaling.unstandardize(expected), atol=1e-11)
    assert_allclose(np.vstack(states), trajectory, atol=1e-11)


@pytest.mark.parametrize("noise_ratio", [0.01, 10.0])
def test_filter_states_matches_numpy_extended_kalman_filter(structure, noise_ratio):
    model = structure.to_recurrence()
    graph, n = model.to_step_graph(UNIT_SCALING, UNIT_SCALING), model.n_states
    state, covariance = np.linspace(-1, 1, n), np.zeros((n, n))
    actual = model.filter_states(U, Y, RUNS[0], state, noise_ratio)
    # Process noise enters each state; in a NARX model, the output and so the newest state.
    noise_gain = (
        np.vstack([np.eye(n, 2), np.eye(2)]) if model.has_output_state else np.eye(n + 2, n)
    )
    for t, window in enumerate(make_windows(U, model.terms)):
        # Row 0 is the prediction of [next state; output]; the others give complex-step derivatives.
        states = state + 1e-20j * np.eye(n + 1, n, -1)
        predictions = np.hstack(graph.step(states, np.tile(window, (n + 1, 1))))
        mean, jacobian = predictions[0].real, predictions[1:].imag.T / 1e-20
        joint = jacobian @ covariance @ jacobian.T + noise_ratio * noise_gain @ noise_gain.T
        gain = joint[:n, n:] @ np.linalg.inv(joint[n:, n:] + np.eye(2))
        state = mean[:n] + gain @ (Y[t] - mean[n:])
        covariance = joint[:n, :n] - gain @ joint[n:, :n]
        assert_allclose(actual[t], state, atol=1e-10)
