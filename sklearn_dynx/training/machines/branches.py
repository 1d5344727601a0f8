"""Network branches: a machine with an input transform, pooling and a linear readout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_dynx.base.types import Array
from sklearn_dynx.training.machines.network import Machine
from sklearn_dynx.training.tensors import make_parameter, to_numpy

N_POOLS = 4


class Branch(torch.nn.Module):
    """A machine with a linear readout of its features.

    `curves` are standardized, of shape (n_curves, n_channels, n_times), and `lengths` holds the
    number of valid points of each.
    """

    machine: Machine

    def __init__(self, machine: Machine, n_features: int, n_outputs: int) -> None:
        super().__init__()
        self.machine = machine
        self.readout = make_parameter(np.zeros((n_features, n_outputs)))

    def transform_input(self, curves: Tensor) -> Tensor:
        """Return the machine's input layer x. It is linear in the curves, so it folds into W."""
        return curves.permute(1, 2, 0)

    def project_to_points(self, values: Array) -> Array:
        """Sum unit values, (n_curves, n_units, n_times), onto the times that the units read."""
        machine, n_times = self.machine, values.shape[2]
        total = np.zeros((len(values), n_times))
        for layer in range(1, len(machine.layer_sizes)):
            layer_sum = values[:, machine.get_hidden_slice(layer)].sum(axis=1)
            lags = [lag for c in machine.connections if c.layer == layer for lag in c.lags]
            shifted = [
                np.pad(layer_sum[:, lag:], ((0, 0), (0, lag)), constant_values=np.nan)
                for lag in lags
                if lag < n_times
            ]
            # Fewer taps read a late point, so a sum over the taps would understate it.
            total += np.nanmean(shifted, axis=0)
        return total

    def pool_state(self, x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
        """Return the features, (n_curves, n_features), of the input and the pre-activations."""
        raise NotImplementedError

    def compute_features(self, curves: Tensor, lengths: Tensor) -> Tensor:
        """Solve the machine, and pool its state."""
        x = self.transform_input(curves)
        return self.pool_state(x, self.machine(x), lengths)

    def compute_roughness(self) -> Tensor:
        """Return `Σ (w[t] - w[t-1])²` along the time axis of the weights."""
        return self.machine.compute_roughness()


class TimeBranch(Branch):
    """Pool each unit over time: mean of z, first cosine coefficient of z, mean of relu(y), max y.

    With `difference_scale`, the machine reads the first differences of the curves, divided by
    it. With `pools_input`, the input channels are pooled too.
    """

    def __init__(
        self,
        machine: Machine,
        n_outputs: int,
        difference_scale: float | None = None,
        pools_input: bool = False,
    ) -> None:
        n_pooled = machine.n_units + pools_input * machine.n_inputs
        super().__init__(machine, N_POOLS * n_pooled, n_outputs)
        self.difference_scale, self.pools_input = difference_scale, pools_input

    def transform_input(self, curves: Tensor) -> Tensor:
        """Return the curves, or their scaled differences."""
        x, scale = super().transform_input(curves), self.difference_scale
        return x if scale is None else x.diff(dim=1, prepend=x[:, :1]) / scale

    def pool_state(self, x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
        """Pool over the valid points of each curve."""
        z = self.machine.apply_activation(y)
        if self.pools_input:
            y, z = torch.cat([x, y]), torch.cat([x, z])
        time = (torch.arange(y.shape[1], device=y.device, dtype=y.dtype)[:, None] + 0.5) / lengths
        if bool((lengths < y.shape[1]).any()):
            y, z = y.masked_fill(time > 1, -math.inf), z * (time < 1)
        sums = z.sum(1), (z * torch.cos(math.pi * time)).sum(1), y.relu().sum(1)
        return torch.cat([*(total / lengths for total in sums), y.amax(1)]).T


class StepwiseBranch(Branch):
    """Read one output at each time step from the inputs and all units."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, machine.offsets[-1], 1)

    def pool_state(self, x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
        """Return the whole state, as (n_curves, n_times, n_inputs + n_units)."""
        return torch.cat([x, self.machine.apply_activation(y)]).permute(2, 1, 0)


class DenseBranch(Branch):
    """Read the flattened curve at a single time step, scaled by `gains` along `axes`.

    Without `n_channels`, the input layer holds the scaled scores. With it, the scores are mapped
    back to the points of the curve, and the readout also reads the input layer.
    """

    axes: Tensor
    gains: Tensor

    def __init__(
        self, machine: Machine, n_outputs: int, axes: Array, gains: Array, n_channels: int | None
    ) -> None:
        n_features = machine.n_units + (n_channels is not None) * machine.n_inputs
        super().__init__(machine, n_features, n_outputs)
        self.n_channels = n_channels
        self.register_buffer("axes", torch.from_numpy(axes))
        self.register_buffer("gains", torch.from_numpy(gains))

    def transform_input(self, curves: Tensor) -> Tensor:
        """Return one input unit for each score, or for each point."""
        scores = self.gains[:, None] * (self.axes @ curves.flatten(1).T)
        return (scores if self.n_channels is None else self.axes.T @ scores)[:, None]

    def project_to_points(self, values: Array) -> Array:
        """Distribute each unit's value over the points, in proportion to its absolute weights."""
        weight = torch.cat([w[:, : self.machine.n_inputs, 0] for w in self.machine.weights])
        weight = (weight if self.n_channels is None else weight @ self.axes.T) * self.gains
        magnitudes = to_numpy((weight @ self.axes).abs())
        magnitudes /= np.maximum(magnitudes.mean(axis=1, keepdims=True), 1e-300)
        return values[..., 0] @ magnitudes

    def pool_state(self, x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
        """Return the activations of the single time step."""
        z = self.machine.apply_activation(y)
        return (z if self.n_channels is None else torch.cat([x, z]))[:, 0].T

    def compute_roughness(self) -> Tensor:
        """Return `Σ (w[t] - w[t-1])²` of all the weights that read the curve."""
        n_inputs = self.machine.n_inputs
        hidden_weights = [weight[:, :n_inputs, 0] for weight in self.machine.weights]
        weights = torch.cat([*hidden_weights, self.readout[:n_inputs].T])
        return weights.unflatten(1, (self.n_channels, -1)).diff(dim=2).square().sum()


class MachineNetwork(torch.nn.Module):
    """The sum of parallel branches, which is one machine with a block-diagonal W.

    The first branch is trained by gradient descent. The others keep their random weights.
    """

    def __init__(self, trained: Branch, smoothness: float, weight_decay: float) -> None:
        super().__init__()
        self.branches: Any = torch.nn.ModuleList([trained])
        self.intercept = make_parameter(np.zeros(trained.readout.shape[1]))
        self.smoothness, self.weight_decay = smoothness, weight_decay

    def add_frozen_branches(self, branches: Sequence[Branch]) -> None:
        """Append branches whose weights are not trained."""
        self.branches.extend(branch.requires_grad_(False) for branch in branches)

    def forward(self, curves: Tensor, lengths: Tensor) -> Tensor:
        """Return the standardized targets, or the class margins."""
        output: Tensor = self.intercept
        for branch in self.branches:
            output = output + branch.compute_features(curves, lengths) @ branch.readout
        return output

    def project_to_points(self, values: Array, n_times: int) -> Array:
        """Return the mean of the unit values that read each time, as (n_curves, n_times)."""
        offsets = np.cumsum([branch.machine.n_units for branch in self.branches])
        pairs = zip(self.branches, np.split(values, offsets[:-1], axis=1), strict=True)
        total = np.sum([branch.project_to_points(block) for branch, block in pairs], axis=0)
        return total.reshape(len(values), -1, n_times).mean(axis=1) / offsets[-1]

    def penalty(self) -> Tensor:
        """Return the weight decay and the smoothness penalty of the trained branch."""
        branch = self.branches[0]
        weights = torch.cat([w.flatten() for w in (*branch.machine.weights, branch.readout)])
        roughness = branch.compute_roughness() if self.smoothness else 0
        return self.weight_decay * weights.square().sum() + self.smoothness * roughness
