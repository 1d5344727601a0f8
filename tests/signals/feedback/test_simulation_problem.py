"""Derivatives of the simulation error, and gradient descent on it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_dynx.data.lags import Windows
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.signals.feedback.network import FeedbackNetwork
from sklearn_dynx.signals.feedback.reduced_network import (
    fold_linear_layer,
    make_tied_network,
    parameterize_tied_units,
)
from sklearn_dynx.signals.feedback.segments import SimulationSegments
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem
from sklearn_dynx.training.levenberg_marquardt import get_flat_weights
from sklearn_dynx.training.steepest_descent import SteepestDescent

from .structures import ACTIVATIONS, STRUCTURES, make_random_structure


def make_problem(structure, n=60):
    normal = np.random.default_rng(1).standard_normal
    bounds = np.array([[0, 0, n // 2], [n // 2, n // 2, n]])
    data = SimulationSegments(
        normal((n, 2)), normal((n, structure.n_outputs)), *np.ones((2, n)), bounds, 10
    )
    return SimulationProblem(structure, data)


@pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)
def test_jacobian_and_barrier_match_finite_differences(structure):
    problem, theta = make_problem(structure), structure.get_weights()
    step = 1e-6 * np.random.default_rng(0).normal(size=len(theta))
    problem.accept_weights(theta)
    change = (
        problem.compute_outputs(theta + step) - problem.compute_outputs(theta - step)
    ).ravel() / 2
    assert_allclose(np.vstack(list(problem.iterate_jacobian(theta))) @ step, change, atol=1e-11)
    change = (
        problem.compute_barrier(theta + step)[0].sum()
        - problem.compute_barrier(theta - step)[0].sum()
    ) / 2
    assert np.sum(problem.compute_barrier(theta)[1] @ step) == pytest.approx(change, abs=1e-11)


@pytest.mark.parametrize("activations", ACTIVATIONS, ids="-".join)
def test_tied_network_matches_full_network_under_gradient_descent(activations):
    nn, rate, names = 7, 0.02, tuple(a.replace("linear", "identity") for a in activations)
    linear = make_random_structure(True, n_outputs=1, n_states=2, hidden=0)
    tied, scale = parameterize_tied_units(
        make_tied_network(linear, names, np.full((2, 1), 0.8)), nn
    )
    module, problem = FeedbackNetwork(tied), make_problem(tied)
    # With zero measurement weight, every run starts from the prior's fixed mean.
    problem.data.measurement_weight[:] = 0
    optimizer = SteepestDescent(module.parameters(), rate, scale)
    first, second, third, last = tied.template.layers
    full = {
        "Wa": np.tile(first.weight[:2, 0], (nn, 1)),
        "Wb": np.tile(first.weight[2:, 1], (nn, 1)),
        "Va": np.full(nn, second.weight[0, 0] / nn),
        "Vb": np.full(nn, second.weight[1, 1] / nn),
        "Z": np.append(third.weight, third.bias),
        "X": last.weight[0],
    }
    w = {name: torch.tensor(values, requires_grad=True) for name, values in full.items()}
    phi = [torch.tanh if name == "tanh" else torch.clone for name in names]
    windows = Windows(Signals(problem.data.u, np.array([0, 30]), ["a", "b"]), tied.terms)

    def simulate(states):
        outputs = []
        for (_, begin, end), state in zip(problem.runs, torch.tensor(states), strict=True):
            for window in torch.tensor(windows[begin:end]):
                z = (torch.cat([state, window]) - torch.tensor(tied.center)) @ torch.tensor(
                    tied.projection
                )
                r_a, r_b = w["Va"] @ phi[0](w["Wa"] @ z[:2]), w["Vb"] @ phi[0](w["Wb"] @ z[2:])
                y = w["X"] * phi[2](w["Z"][0] * phi[1](r_a) + w["Z"][1] * phi[1](r_b) + w["Z"][2])
                outputs.append(y)
                state = torch.cat([y, state[:1]])
        return torch.stack(outputs)

    before = get_flat_weights(module.parameters())
    for _ in range(4):
        stepped_outputs = optimizer.step(problem)
        loss = ((simulate(problem.initial_states) - torch.tensor(problem.target)) ** 2).mean()
        for weight, gradient in zip(
            w.values(), torch.autograd.grad(loss, list(w.values())), strict=True
        ):
            weight.data -= optimizer.param_groups[0]["lr"] * gradient
        assert_allclose(stepped_outputs, simulate(problem.initial_states).detach(), atol=1e-10)
    theta = get_flat_weights(module.parameters())
    assert np.abs(theta - before).max() > 1e-3

    reduced = fold_linear_layer(tied.with_weights(theta))
    outputs = reduced.to_recurrence().simulate(
        problem.data.u, problem.runs, problem.initial_states.copy()
    )
    assert_allclose(outputs, stepped_outputs, atol=1e-12)
    assert len(reduced.template.layers) == 3
