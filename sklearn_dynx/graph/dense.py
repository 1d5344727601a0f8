"""A multilayer perceptron with a linear bypass: the graph form that has fast algorithms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.backends import NUMPY_FUNCTIONS
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.graph.nodes import Activation, Affine, Node

# The derivative of each activation, as a function of the activation's value.
ACTIVATIONS: dict[str, Any] = {
    "tanh": Polynomial([1, 0, -1]),
    "logistic": Polynomial([0, 1, -1]),
    "identity": Polynomial([1]),
    "relu": lambda value: 1.0 * (value > 0),
}
# Up to this pre-activation, exp(2 x) neither overflows nor underflows in a product of two.
_MAX_EXPONENT_ARGUMENT = 150


def compute_taylor_coefficients(activation: str, point: Array, order: int) -> list[Array]:
    """Return σ⁽ⁿ⁾(point) / n! for n = 0 to `order`, for a smooth activation σ."""
    value, derivative = NUMPY_FUNCTIONS[activation](point), Polynomial([0, 1])
    coefficients = []
    for n in range(order + 1):
        coefficients.append(derivative(value) / factorial(n))
        derivative = derivative.deriv() * ACTIVATIONS[activation]
    return coefficients


class Layer(NamedTuple):
    """`activation(x @ weight + bias)`."""

    weight: Array
    bias: Array
    activation: str = "identity"


@dataclass(frozen=True)
class DenseNetwork:
    """Dense layers with a linear bypass, applied to `x - center`.

    The center is kept apart from the first bias, in which a large offset would cancel.

    Attributes
    ----------
    layers : list of Layer
        The hidden layers, then the linear output layer. A linear model has no hidden layer.
    center : ndarray of shape (n_features,)
    bypass : ndarray of shape (n_features, n_outputs) or None
    """

    layers: list[Layer]
    center: Array
    bypass: Array | None = None

    @property
    def hidden(self) -> list[Layer]:
        """The layers before the output layer."""
        return self.layers[:-1]

    @property
    def is_smooth(self) -> bool:
        """Whether derivatives of every order exist."""
        return all(isinstance(ACTIVATIONS[layer.activation], Polynomial) for layer in self.layers)

    @cached_property
    def centered_graph(self) -> Graph:
        """The graph from `x - center` to the outputs."""
        nodes, source = dict[str, Node](), INPUT
        for depth, (weight, bias, activation) in enumerate(self.hidden, start=1):
            nodes[f"sum {depth}"] = Affine({source: weight}, bias)
            nodes[source := f"hidden {depth}"] = Activation(f"sum {depth}", activation)
        weights: dict[str, Array | None] = {source: self.layers[-1].weight}
        if self.bypass is not None:
            weights[INPUT] = self.bypass
        return Graph(nodes | {"output": Affine(weights, self.layers[-1].bias)})

    def to_graph(self) -> Graph:
        """Return the graph from x to the outputs."""
        return Graph({"centered": Affine({INPUT: None}, -self.center)}).chain(self.centered_graph)

    def __call__(self, x: Array) -> Array:
        """Return the outputs for rows `x`."""
        return self.centered_graph(x - self.center)

    def compute_layer_values(self, centered: Array) -> list[Array]:
        """Return the centered input, the values of each hidden layer, and the outputs."""
        values = self.centered_graph.evaluate(centered)
        return [value for name, value in values.items() if not name.startswith("sum")]

    @cached_property
    def input_weights(self) -> Array:
        """The weights that read the input: those of the first layer, then the bypass."""
        first_weight = self.layers[0].weight
        return first_weight if self.bypass is None else np.hstack([first_weight, self.bypass])

    def compute_input_sums(self, x: Array) -> Array:
        """Return `input_weights` applied to x, plus the first bias, with a column for each row."""
        sums = self.input_weights.T @ (x - self.center).T
        sums[: len(self.layers[0].bias)] += self.layers[0].bias[:, None]
        return sums

    def forward_from_sums(self, sums: Array) -> Array:
        """Return the outputs, (n_rows, n_outputs), from the input sums, which it overwrites."""
        units = sums[: len(self.layers[0].bias)]
        NUMPY_FUNCTIONS[self.layers[0].activation](units, out=units)
        return self._forward_from_first_layer(sums)

    def forward_with_offsets(self, sums: Array, offsets: Array) -> Array:
        """Return the outputs for every pair of a column of `sums` and a column of `offsets`."""
        n_units = len(self.layers[0].bias)
        largest = max(np.abs(sums[:n_units]).max(), np.abs(offsets[:n_units]).max())
        if self.layers[0].activation != "tanh" or largest > _MAX_EXPONENT_ARGUMENT:
            pair_sums = sums[:, :, None] + offsets[:, None]
            return self.forward_from_sums(pair_sums.reshape(len(sums), -1))
        # tanh(s + o) = 1 - 2 exp(-2 s) / (exp(-2 s) + exp(2 o)) needs no exponential per pair.
        values = np.empty((*sums.shape, offsets.shape[1]))
        np.add(sums[n_units:, :, None], offsets[n_units:, None], out=values[n_units:])
        units, exponentials = values[:n_units], np.exp(-2 * sums[:n_units, :, None])
        np.add(exponentials, np.exp(2 * offsets[:n_units, None]), out=units)
        np.divide(-2 * exponentials, units, out=units)
        units += 1
        return self._forward_from_first_layer(values.reshape(len(sums), -1))

    def _forward_from_first_layer(self, values: Array) -> Array:
        """Finish the forward pass from the first layer's values, followed by the bypass sums.

        It works in place, with a column for each row, so it allocates less than the graph.
        """
        n_units = len(self.layers[0].bias)
        layer_values = values[:n_units]
        for weight, bias, activation in self.layers[1:]:
            layer_values = weight.T @ layer_values
            layer_values += bias[:, None]
            NUMPY_FUNCTIONS[activation](layer_values, out=layer_values)
        return (layer_values if self.bypass is None else layer_values + values[n_units:]).T

    def backpropagate(self, layer_values: list[Array], output: int) -> list[Array]:
        """Return, for each layer, the derivative of one output by its pre-activations."""
        deltas = [np.zeros_like(layer_values[-1])]
        deltas[0][:, output] = 1
        for depth in range(len(self.hidden), 0, -1):
            slope = ACTIVATIONS[self.layers[depth - 1].activation](layer_values[depth])
            deltas.insert(0, (deltas[0] @ self.layers[depth].weight.T) * slope)
        return deltas

    def compute_gradient(self, x: Array, output: int) -> Array:
        """Return the derivative of one output by each feature, for rows `x`."""
        delta = self.backpropagate(self.compute_layer_values(x - self.center), output)[0]
        gradient = delta @ self.layers[0].weight.T
        return gradient if self.bypass is None else gradient + self.bypass[:, output]

    def get_weight_matrices(self) -> list[Array]:
        """Return each layer with a row per unit and the bias last, then the transposed bypass."""
        matrices = [np.column_stack([layer.weight.T, layer.bias]) for layer in self.layers]
        return matrices if self.bypass is None else [*matrices, self.bypass.T]

    def get_flat_weights(self) -> Array:
        """Return all weights as one vector, in the order of `get_weight_matrices`."""
        return np.concatenate([matrix.ravel() for matrix in self.get_weight_matrices()])

    def with_weight_matrices(self, matrices: Sequence[Any]) -> DenseNetwork:
        """Return a network of the same shape from arrays or tensors as `get_weight_matrices`."""
        layers = [
            Layer(matrix[:, :-1].T, matrix[:, -1], layer.activation)
            for matrix, layer in zip(matrices, self.layers, strict=False)
        ]
        return DenseNetwork(layers, self.center, None if self.bypass is None else matrices[-1].T)

    def with_flat_weights(self, theta: Any) -> DenseNetwork:
        """Return a network of the same shape from an array or a tensor as `get_flat_weights`."""
        shapes = [(len(bias), len(weight) + 1) for weight, bias, _ in self.layers]
        shapes += [] if self.bypass is None else [self.bypass.T.shape]
        matrices, end = [], 0
        for n_rows, n_columns in shapes:
            matrices.append(
                theta[end : (end := end + n_rows * n_columns)].reshape(n_rows, n_columns)
            )
        return self.with_weight_matrices(matrices)

    def prepend_affine(self, center: Array, matrix: Array, image: Array) -> DenseNetwork:
        """Return the network applied to `(x - center) @ matrix + image`, as in `AffineMap`."""
        shift, (weight, bias, activation) = image - self.center, self.layers[0]
        first_layer = Layer(multiply_matrices(matrix, weight), bias + shift @ weight, activation)
        layers = [first_layer, *self.layers[1:]]
        if self.bypass is None:
            return DenseNetwork(layers, center)
        layers[-1] = layers[-1]._replace(bias=layers[-1].bias + shift @ self.bypass)
        return DenseNetwork(layers, center, multiply_matrices(matrix, self.bypass))

    def rescale_outputs(self, scale: Array, offset: Array) -> DenseNetwork:
        """Return the network followed by `y * scale + offset`."""
        weight, bias, _ = self.layers[-1]
        layers = [*self.hidden, Layer(weight * scale, bias * scale + offset)]
        bypass = None if self.bypass is None else self.bypass * scale
        return replace(self, layers=layers, bypass=bypass)


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right`, where a 1-D operand is a diagonal matrix."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right
