"""The parameterization of a network with feedback, and its torch module."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.graph.graph import AffineMap
from sklearn_dynx.graph.recurrence import Recurrence, make_step_graph
from sklearn_dynx.graph.simulation import simulate_steps
from sklearn_dynx.graph.torch_backend import TorchBackend
from sklearn_dynx.training.levenberg_marquardt import get_flat_weights
from sklearn_dynx.training.tensors import make_parameter


@dataclass(frozen=True, eq=False)
class NetworkStructure:
    """The map from `theta`, the flat vector of trainable weights, to a `Recurrence`.

    Attributes
    ----------
    template : DenseNetwork
        The layers, which read `([state; lagged inputs] - center) @ projection`.
    center, projection : ndarray
    terms, n_outputs, has_output_state
        As in `Recurrence`.
    trainable : ndarray of int or None
        The indices of `theta` in `template.get_flat_weights()`. The other weights are zero.
    weight_scale : ndarray or float
        The factor by which `theta` is multiplied.
    """

    template: DenseNetwork
    center: Array
    projection: Array
    terms: Terms
    n_outputs: int
    has_output_state: bool
    trainable: Array | None = None
    weight_scale: Array | float = 1.0

    @property
    def n_states(self) -> int:
        """The length of the state."""
        return len(self.center) - len(self.terms)

    def to_recurrence(self, theta: Array | None = None) -> Recurrence:
        """Return the model with the weights `theta`; by default, those of the template."""
        network = self._make_network(self.get_weights() if theta is None else theta)
        network = network.prepend_affine(self.center, self.projection, network.center)
        return Recurrence(network, self.terms, self.n_outputs, self.has_output_state)

    def _make_network(self, theta: Array) -> DenseNetwork:
        if self.trainable is None:
            return self.template.with_flat_weights(theta * self.weight_scale)
        weights = np.zeros(len(self.template.get_flat_weights()))
        weights[self.trainable] = theta * self.weight_scale
        return self.template.with_flat_weights(weights)

    def with_weights(self, theta: Array) -> NetworkStructure:
        """Return the structure whose template has the weights `theta`."""
        return replace(self, template=self._make_network(theta))

    def get_weights(self) -> Array:
        """Return the `theta` of the template."""
        return self.select_trainable(self.template.get_flat_weights()) / self.weight_scale

    def select_trainable(self, values: Array) -> Array:
        """Select the entries of the trainable weights along the last axis of `values`."""
        return values if self.trainable is None else values[..., self.trainable]


class FeedbackNetwork(torch.nn.Module):
    """A network with feedback, on standardized signals.

    `forward` is the differentiable reference implementation. Training and prediction use the
    compiled kernels, through `to_recurrence()`.
    """

    def __init__(self, structure: NetworkStructure) -> None:
        super().__init__()
        self.set_structure(structure)

    def set_structure(self, structure: NetworkStructure) -> None:
        """Replace the structure, and reset the weights to those of its template."""
        self.structure = structure
        self.weights = make_parameter(structure.get_weights())

    def forward(self, windows: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """Simulate from `state`, given the lagged inputs of each row."""
        structure = self.structure
        theta = self.weights * self.weights.new_tensor(structure.weight_scale)
        if structure.trainable is not None:
            zeros = theta.new_zeros(len(structure.template.get_flat_weights()))
            indices = torch.tensor(structure.trainable, device=theta.device)
            theta = zeros.index_put((indices,), theta)
        whitening = AffineMap(structure.center, structure.projection, np.zeros(1)).to_graph()
        network = whitening.chain(structure.template.with_flat_weights(theta).centered_graph)
        graph = make_step_graph(
            network, len(state), structure.n_outputs, structure.has_output_state
        )
        step = partial(graph.step, backend=TorchBackend(theta))
        return torch.cat([y for _, y in simulate_steps(step, state[None], windows[:, None])])

    def to_recurrence(self) -> Recurrence:
        """Return the model with the current weights, as plain arrays."""
        return self.structure.to_recurrence(get_flat_weights(self.parameters()))
