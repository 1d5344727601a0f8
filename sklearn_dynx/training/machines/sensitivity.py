"""Compute the sensitivity of a machine network's units and input points."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from sklearn_dynx.base.types import Array
from sklearn_dynx.training.machines.branches import MachineNetwork
from sklearn_dynx.training.tensors import to_numpy

# Steep units make the input gradient noisy, so it is smoothed over this fraction of the curve.
SMOOTHING_FRACTION = 0.01


@torch.no_grad()
def compute_unit_slopes(network: MachineNetwork, curves: Tensor) -> Array:
    """Return `ρ = σ′(y)`, as (n_curves, n_units, n_times)."""
    slopes = []
    for branch in network.branches:
        y = branch.machine(branch.transform_input(curves))
        slopes.append(branch.machine.compute_sensitivity(y).float())
    return to_numpy(torch.cat(slopes).permute(2, 0, 1))


@torch.enable_grad()
def compute_output_gradients(
    network: MachineNetwork, curves: Tensor, lengths: Tensor, output_weights: Array
) -> tuple[Array, Array]:
    """Return the gradients of the weighted sum of outputs with respect to y and to `curves`."""
    curves = curves.requires_grad_()
    y_grads, total_curve_grad = [], torch.zeros_like(curves)
    for branch in network.branches:
        x = branch.transform_input(curves)
        perturbation = x.new_zeros(branch.machine.n_units, *x.shape[1:], requires_grad=True)
        output = branch.pool_state(x, branch.machine(x, perturbation), lengths) @ branch.readout
        output_grad = output.new_tensor(output_weights)
        y_grad, curve_grad = torch.autograd.grad(output, (perturbation, curves), output_grad)
        y_grads.append(y_grad.float())
        total_curve_grad += curve_grad
    return to_numpy(torch.cat(y_grads).permute(2, 0, 1)), to_numpy(total_curve_grad)


def compute_gradient_profile(gradient: Array, curves: Array, moments: Array) -> Array:
    """Return |gradient| times each point's RMS distance from the reference curves, smoothed."""
    n_times = curves.shape[2]
    sigma = SMOOTHING_FRACTION * n_times
    mean, variance = moments[..., np.minimum(np.arange(n_times), moments.shape[2] - 1)]
    distance = np.sqrt((curves - mean) ** 2 + variance)
    effect = np.abs(gaussian_filter1d(gradient, sigma, axis=2)) * distance
    return gaussian_filter1d(effect.sum(axis=1), sigma, axis=1)
