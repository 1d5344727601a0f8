"""The parametric machine's solver."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_dynx.training.machines.network import Machine


def solve_by_fixed_point(machine, x):
    """Iterate `y = W ∗ σ(y) + x0` with `conv1d`, for enough steps to converge exactly."""
    kernel, y = machine.build_kernel()[len(x) :].flip(2), x.new_zeros(machine.n_units, *x.shape[1:])
    for _ in range(len(machine.layer_sizes) * x.shape[1]):
        z = torch.cat([x, machine.apply_activation(y)]).permute(2, 0, 1)
        z = torch.nn.functional.pad(z, (machine.max_lag, 0))
        y = torch.nn.functional.conv1d(z, kernel, machine.bias).permute(1, 2, 0)
    return y


@given(
    layer_sizes=st.lists(st.integers(1, 5), min_size=2, max_size=4),
    n_taps=st.sampled_from([1, 2, 5, 40]),
    dilation=st.integers(1, 3),
    time_block=st.sampled_from([None, 1, 3, 20]),
    activation=st.sampled_from(["logistic", "tanh", "relu"]),
    n_times=st.sampled_from([1, 7, 25]),
)
def test_machine_output_and_gradients_match_fixed_point(
    layer_sizes, n_taps, dilation, time_block, activation, n_times
):
    rng = np.random.default_rng(0)
    machine = Machine(
        layer_sizes, rng, n_taps, [dilation] * (len(layer_sizes) - 1), time_block, activation
    )
    machine.bias.data += torch.tensor(rng.normal(size=machine.n_units))
    x = torch.tensor(rng.normal(size=(layer_sizes[0], n_times, 2)), requires_grad=True)
    actual, expected = machine(x), solve_by_fixed_point(machine, x)
    assert_allclose(actual.detach(), expected.detach(), atol=1e-10)
    output_grad, leaves = torch.tensor(rng.normal(size=actual.shape)), [x, *machine.parameters()]
    actual_grads = torch.autograd.grad(actual, leaves, output_grad)
    expected_grads = torch.autograd.grad(expected, leaves, output_grad)
    torch.testing.assert_close(actual_grads, expected_grads, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("time_block", [None, 4])
def test_machine_is_causal_and_recurrent_beyond_time_block(time_block):
    machine = Machine(
        [1, 2, 2], np.random.default_rng(0), 5, time_block=time_block, activation="tanh"
    )
    x, perturbation = torch.zeros(1, 30, 1, dtype=float), torch.zeros(4, 30, 1, dtype=float)
    perturbation[3, 10] = 1
    is_changed = (machine(x, perturbation) != machine(x))[..., 0].numpy()
    assert is_changed[:, :14].sum() == 1
    assert is_changed[0, 14] == is_changed[0, 26] == (time_block is not None)
    x[0, 10] = 1
    assert np.flatnonzero(machine(x).detach().abs().sum((0, 2)))[0] == 10


def test_compute_roughness_matches_kernel_differences():
    machine = Machine([1, 2], np.random.default_rng(0), 6, time_block=3)
    kernel = machine.build_kernel()[1:]
    expected = kernel[:, :1].diff().square().sum() + kernel[:, 1:, 3:].diff().square().sum()
    assert machine.compute_roughness().item() == pytest.approx(expected.item())
