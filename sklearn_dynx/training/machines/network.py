"""The parametric machine (Vertechi and Bergomi 2022; Garavaglia 2023)."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_dynx.training.machines.convolution import make_convolution
from sklearn_dynx.training.tensors import make_parameter

ACTIVATIONS: dict[str, Any] = {
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": partial(torch.clamp_min, min=0),
}
# Each maps (gradient, σ(y)) to gradient * σ′(y).
_ACTIVATION_BACKWARDS: dict[str, Any] = {
    "logistic": torch.ops.aten.sigmoid_backward,
    "tanh": torch.ops.aten.tanh_backward,
    "relu": partial(torch.ops.aten.threshold_backward, threshold=0),
}


class Connection(NamedTuple):
    """Taps at `lags`, from the first `n_sources` units of the state to one layer."""

    layer: int
    n_sources: int
    lags: range

    def get_window(self, start: int, stop: int) -> tuple[slice, slice]:
        """Return the index of the state that the targets at times [start, stop) depend on."""
        return slice(self.n_sources), slice(start - self.lags[-1], stop - self.lags[0])


class Machine(torch.nn.Module):
    """Solve `y = W ∗ z + x0`, `z = σ(y)` on one global state.

    The input fills the first layer, on which σ is the identity; x0 holds the biases of the
    other layers. Taps shorter than a time block read all earlier layers. Taps of a block or
    longer read every layer, later ones too. The system is therefore triangular, and one pass
    over blocks and layers solves it. Without a time block it is the convolutional machine, and
    with one tap and one time step the dense machine.

    Parameters
    ----------
    layer_sizes : sequence of int
        The number of input channels, then the number of units in each hidden layer.
    rng : numpy.random.Generator
        Draws the initial weights.
    n_taps : int, default=1
    dilations : sequence of int, default=None
        The distance between the taps into each hidden layer; by default 1.
    time_block : int, default=None
    activation : {"logistic", "tanh", "relu"}, default="logistic"
    pad_with_edge : bool, default=False
        Whether the input is left-padded with its first value instead of zero.
    """

    def __init__(
        self,
        layer_sizes: Sequence[int],
        rng: np.random.Generator,
        n_taps: int = 1,
        dilations: Sequence[int] | None = None,
        time_block: int | None = None,
        activation: str = "logistic",
        pad_with_edge: bool = False,
    ) -> None:
        super().__init__()
        self.layer_sizes, self.offsets = list(layer_sizes), [0, *accumulate(layer_sizes)]
        self.n_inputs, self.n_units = layer_sizes[0], sum(layer_sizes[1:])
        self.activation, self.pad_with_edge = activation, pad_with_edge
        self.connections: list[Connection] = []
        weights = []
        for layer, dilation in enumerate(dilations or [1] * (len(layer_sizes) - 1), start=1):
            lags = range(0, n_taps * dilation, dilation)
            n_feedforward = n_taps if time_block is None else -(-time_block // dilation)
            feedforward = Connection(layer, self.offsets[layer], lags[:n_feedforward])
            recurrent = Connection(layer, self.offsets[-1], lags[n_feedforward:])
            for connection, gain in (feedforward, 1.0), (recurrent, 0.3):
                if connection.lags:
                    shape = layer_sizes[layer], connection.n_sources, len(connection.lags)
                    weights.append(gain * rng.standard_normal(shape) / np.sqrt(shape[1] * shape[2]))
                    self.connections.append(connection)
        is_recurrent = len(self.connections) >= len(layer_sizes)
        self.time_block = time_block if is_recurrent else None
        self.max_lag = max(connection.lags[-1] for connection in self.connections)
        self.weights = torch.nn.ParameterList(map(make_parameter, weights))
        self.bias = make_parameter(np.zeros(self.n_units))

    def get_hidden_slice(self, layer: int) -> slice:
        """Return the index of a hidden layer's units in y and in `bias`."""
        return slice(self.offsets[layer] - self.n_inputs, self.offsets[layer + 1] - self.n_inputs)

    def forward(self, x: Tensor, perturbation: Tensor | None = None) -> Tensor:
        """Return the pre-activations y of the hidden units, as (n_units, n_times, n_curves).

        `x` is (n_channels, n_times, n_curves). A `perturbation` of y's shape is added to x0.
        """
        padding = x[:, :1] if self.pad_with_edge else torch.zeros_like(x[:, :1])
        padded = torch.cat([padding.expand(-1, self.max_lag, -1), x], dim=1)
        bias = self.bias[:, None, None]
        x0 = bias if perturbation is None else bias + perturbation
        return _TriangularSolve.apply(self, padded, x0, *self.weights)

    def apply_activation(self, y: Tensor) -> Tensor:
        """Return `z = σ(y)`."""
        return ACTIVATIONS[self.activation](y)

    def compute_sensitivity(self, y: Tensor) -> Tensor:
        """Return `ρ = σ′(y)`."""
        return _ACTIVATION_BACKWARDS[self.activation](torch.ones_like(y), self.apply_activation(y))

    def build_kernel(self) -> Tensor:
        """Return W, indexed by target unit, source unit and lag. Inputs count as units."""
        kernel = self.bias.new_zeros(self.offsets[-1], self.offsets[-1], self.max_lag + 1)
        for (layer, n_sources, lags), weight in zip(self.connections, self.weights, strict=True):
            kernel[self.offsets[layer] : self.offsets[layer + 1], :n_sources, list(lags)] = weight
        return kernel

    def compute_roughness(self) -> Tensor:
        """Return `Σ (w[t] - w[t-1])²` along the taps."""
        total = self.bias.new_zeros(())
        for index, weight in enumerate(self.weights):
            total = total + weight.diff(dim=2).square().sum()
            if self.connections[index].lags[0]:
                # The first recurrent tap follows the last feedforward tap of the same layer.
                previous = self.weights[index - 1][:, :, -1]
                total = total + (weight[:, : previous.shape[1], 0] - previous).square().sum()
        return total


class _TriangularSolve(torch.autograd.Function):
    """Forward substitution over time blocks and layers, in place on one state buffer.

    The backward pass is the dual machine: the same steps in reverse, with ρ in place of σ.
    Autograd would copy the whole state at each step.
    """

    @staticmethod
    def forward(ctx: Any, machine: Machine, x: Tensor, x0: Tensor, *weights: Tensor) -> Tensor:
        n_inputs, padding, offsets = len(x), machine.max_lag, machine.offsets
        n_times = x.shape[1] - padding
        block_length = min(machine.time_block or n_times, n_times)
        convolutions = [
            (connection, make_convolution(weight, connection.lags.step, block_length))
            for connection, weight in zip(machine.connections, weights, strict=True)
        ]
        y = x0.expand(-1, n_times, x.shape[2]).clone(memory_format=torch.contiguous_format)
        # z holds only the units that some connection reads.
        z = x.new_empty(max(c.n_sources for c in machine.connections), *x.shape[1:])
        z[:n_inputs], z[n_inputs:, :padding] = x, 0
        steps = []
        for start in range(0, n_times, block_length):
            stop = min(start + block_length, n_times)
            padded_times = slice(padding + start, padding + stop)
            for layer in range(1, len(machine.layer_sizes)):
                y_index = machine.get_hidden_slice(layer), slice(start, stop)
                z_index = slice(offsets[layer], offsets[layer + 1]), padded_times
                incoming = [
                    (convolution, connection.get_window(padding + start, padding + stop))
                    for connection, convolution in convolutions
                    if connection.layer == layer
                ]
                targets = y[y_index]
                for convolution, window in incoming:
                    convolution.add_forward(z[window], targets)
                if offsets[layer] < len(z):
                    ACTIVATIONS[machine.activation](targets, out=z[z_index])
                steps.append((y_index, z_index, incoming))
        ctx.machine, ctx.convolutions, ctx.steps = machine, convolutions, steps
        ctx.z, ctx.x0_shape = z, x0.shape
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        machine, z = ctx.machine, ctx.z
        y_grad = output_grad.clone(memory_format=torch.contiguous_format)
        z_grad = torch.zeros_like(z)
        for y_index, z_index, incoming in reversed(ctx.steps):
            targets = y_grad[y_index]
            if z_index[0].start < len(z):
                targets += _ACTIVATION_BACKWARDS[machine.activation](z_grad[z_index], z[z_index])
            for convolution, window in incoming:
                if window[0].stop > machine.n_inputs or ctx.needs_input_grad[1]:
                    convolution.add_adjoint(targets, z_grad[window])
        weight_grads = [None] * len(ctx.convolutions)
        for index, (connection, convolution) in enumerate(ctx.convolutions):
            if ctx.needs_input_grad[3 + index]:
                sources = z[connection.get_window(machine.max_lag, z.shape[1])]
                targets = y_grad[machine.get_hidden_slice(connection.layer)]
                weight_grads[index] = convolution.compute_weight_gradient(sources, targets)
        return None, z_grad[: machine.n_inputs], y_grad.sum_to_size(ctx.x0_shape), *weight_grads
