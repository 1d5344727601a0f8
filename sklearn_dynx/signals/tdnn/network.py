"""The time-delay network: its torch module, and its training data for each solver."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Windows
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.graph.graph import AffineMap
from sklearn_dynx.graph.torch_backend import TorchBackend
from sklearn_dynx.training.batches import Batch, Batches
from sklearn_dynx.training.levenberg_marquardt import LeastSquares, get_flat_weights
from sklearn_dynx.training.tensors import make_parameter, to_numpy

MAX_CACHED_ELEMENTS = 2**26


def count_weights(n_features: int, hidden_sizes: tuple[int, ...], n_outputs: int) -> int:
    """Return the number of weights of a network with a bypass."""
    sizes = (n_features, *hidden_sizes, n_outputs)
    return sum((m + 1) * n for m, n in pairwise(sizes)) + n_features * n_outputs * bool(
        hidden_sizes
    )


class TimeDelayNetwork(torch.nn.Module):
    """`y = b0 + Σ c σ(b + Σ w u[t-j])` plus a linear bypass, in the user's units.

    The trained weights act on whitened windows, `(windows - center) @ projection`,
    and give standardized outputs.

    Parameters
    ----------
    template : DenseNetwork
        The architecture and the initial weights.
    center : ndarray of shape (n_terms,)
    projection : ndarray of shape (n_terms, n_features), or (n_terms,) for a diagonal
    output_scaling : Scaling
    """

    center: torch.Tensor
    projection: torch.Tensor
    output_mean: torch.Tensor
    output_scale: torch.Tensor

    def __init__(
        self, template: DenseNetwork, center: Array, projection: Array, output_scaling: Scaling
    ) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(map(make_parameter, template.get_weight_matrices()))
        self.template, self.decay = template, 0.0
        constants = {"center": center, "projection": projection}
        constants |= {"output_mean": output_scaling.mean, "output_scale": output_scaling.scale}
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, windows: Any = None, *, features: Any = None) -> torch.Tensor:
        """Map windows to outputs; or, in training, whitened `features` to standardized ones."""
        graph = self.template.with_weight_matrices(list(self.weights)).centered_graph
        backend = TorchBackend(self.center)
        if windows is None:
            return graph(features, backend)
        constants: Any = self.center, self.projection, self.center.new_zeros(())
        outputs = AffineMap(*constants).to_graph().chain(graph)(windows, backend)
        return outputs * self.output_scale + self.output_mean

    def penalty(self) -> torch.Tensor:
        """Return the weight decay term that Adam and L-BFGS add to the loss."""
        return self.decay * torch.stack([w.square().sum() for w in self.weights]).sum()

    def get_whitened_network(self) -> DenseNetwork:
        """Return the network on whitened windows."""
        return self.template.with_flat_weights(get_flat_weights(self.parameters()))

    def to_dense_network(self) -> DenseNetwork:
        """Return the network as plain arrays, from windows to outputs in the user's units."""
        network = self.get_whitened_network()
        center, projection = to_numpy(self.center), to_numpy(self.projection)
        network = network.prepend_affine(center, projection, network.center)
        return network.rescale_outputs(to_numpy(self.output_scale), to_numpy(self.output_mean))


class WhitenedWindows:
    """The whitened windows at `rows`: cached if they are small, else computed on demand."""

    def __init__(self, windows: Windows, rows: Array, center: Array, projection: Array) -> None:
        self.windows, self.rows, self.center, self.projection = windows, rows, center, projection
        self.width = projection.shape[-1]
        self.cache: Array | None = None
        if len(rows) * self.width <= MAX_CACHED_ELEMENTS:
            cache = np.empty((len(rows), self.width))
            for block in split_into_blocks(len(rows), len(center)):
                cache[block] = self[block]
            self.cache = cache

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Array) -> Array:
        if self.cache is not None:
            return self.cache[rows]
        centered = self.windows[self.rows[rows]] - self.center
        is_diagonal = self.projection.ndim == 1
        return centered * self.projection if is_diagonal else centered @ self.projection


class WindowBatches(Batches):
    """Whitened windows for Adam and L-BFGS."""

    def __init__(self, features: WhitenedWindows, target: Array, weight: Array | None) -> None:
        self.features, self.target, self.weight = features, target, weight

    def __len__(self) -> int:
        return len(self.target)

    def get_batch(self, rows: Array) -> Batch:
        """Return one batch."""
        inputs = {"features": torch.from_numpy(self.features[rows])}
        if self.weight is not None:
            inputs["weight"] = torch.from_numpy(self.weight[rows])
        return inputs, torch.from_numpy(self.target[rows])


class WindowProblem(LeastSquares):
    """Whitened windows for Levenberg-Marquardt, with the Jacobian in closed form."""

    def __init__(
        self,
        module: TimeDelayNetwork,
        features: WhitenedWindows,
        target: Array,
        weight: Array | None,
    ) -> None:
        self.module, self.features, self.target, self.weight = module, features, target, weight

    def compute_outputs(self, theta: Array) -> Array:
        """Return the standardized outputs at the weights `theta`."""
        network = self.module.template.with_flat_weights(theta)
        blocks = split_into_blocks(len(self), self.features.width)
        return np.concatenate([network.centered_graph(self.features[rows]) for rows in blocks])

    def iterate_jacobian(self, theta: Array) -> Iterator[Array]:
        """Yield `δ ⊗ [x, 1]` for each layer, then the bypass's block.

        x is the layer's input, and δ the gradient of an output by its pre-activations. Single
        precision halves the cost, and affects only the direction of the step: the loss that
        accepts it is in double precision.
        """
        network = self.module.template.with_flat_weights(theta)
        n_outputs = self.target.shape[1]
        for rows in split_into_blocks(len(self), n_outputs, size=1280):
            layer_values = network.compute_layer_values(self.features[rows])
            n_rows = len(layer_values[0])
            inputs = [np.ones((x.shape[1] + 1, n_rows), np.float32) for x in layer_values[:-1]]
            for padded, x in zip(inputs, layer_values, strict=False):
                padded[:-1] = x.T
            # The weight axis comes first, so that each product writes contiguous memory.
            block = np.empty((len(theta), n_rows, n_outputs), np.float32)
            for output in range(n_outputs):
                gradients = network.backpropagate(layer_values, output)
                deltas = [gradient.T.astype(np.float32, "C") for gradient in gradients]
                factors = list(zip(deltas, inputs, strict=True))
                if network.bypass is not None:
                    factors.append((deltas[-1], inputs[0][:-1]))
                start = 0
                for delta, x in factors:
                    part = block[start : (start := start + len(delta) * len(x)), :, output]
                    np.multiply(delta[:, None], x, out=part.reshape(len(delta), -1, n_rows))
            yield block.reshape(len(theta), -1).T
