"""Weight initialization and weight decay groups of the time-delay network."""

from itertools import pairwise

import numpy as np

from sklearn_dynx.base.scaling import Scaling, compute_principal_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.backends import NUMPY_FUNCTIONS
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.signals.tdnn.whitening import Whitening


def initialize_network(
    whitening: Whitening,
    offset: Array,
    hidden_sizes: tuple[int, ...],
    activation: str,
    rng: np.random.Generator,
) -> DenseNetwork:
    """Return the linear fit plus small hidden units, aligned with it and with the prior."""
    coefficients = whitening.coefficients
    n_features, n_outputs = coefficients.shape
    if not hidden_sizes:
        return DenseNetwork([Layer(coefficients, offset)], np.zeros(n_features))
    scale = whitening.prior_variance[:, None] ** 0.3
    directions = coefficients / np.maximum(np.linalg.norm(coefficients, axis=0), 1e-12)
    weight = rng.standard_normal((n_features, hidden_sizes[0])) * scale / np.linalg.norm(scale)
    weight += directions @ rng.standard_normal((n_outputs, hidden_sizes[0])) / np.sqrt(n_outputs)
    # Small weights keep the units nearly linear. A wider layer gets larger ones.
    weight *= min(np.sqrt(hidden_sizes[0] / 32), 1.0)
    layers = [Layer(weight, 0.5 * rng.standard_normal(hidden_sizes[0]), activation)]
    for m, n in pairwise(hidden_sizes):
        weight = rng.standard_normal((m, n)) / np.sqrt(m)
        layers.append(Layer(weight, 0.3 * rng.standard_normal(n), activation))
    layers.append(Layer(0.01 * rng.standard_normal((hidden_sizes[-1], n_outputs)), offset))
    return DenseNetwork(layers, np.zeros(n_features), coefficients)


def reinitialize_units(
    network: DenseNetwork, features: Array, y: Array, weight: Array
) -> DenseNetwork:
    """Reinitialize the least useful quarter of the units of a single hidden layer.

    Training concentrates the units on the largest effects, which is a local minimum. The new
    input weights are the principal Hessian directions of the residuals (Li 1992).
    """
    (input_weight, bias, activation), _ = network.layers
    n_replaced = len(bias) // 4
    residual = (y - network(features)) * weight[:, None]
    residual = Scaling.from_values(residual).standardize(residual)
    hessians = [(features.T * column) @ features for column in residual.T]
    squared_hessian = np.sum([hessian @ hessian for hessian in hessians], axis=0)
    directions = compute_principal_axes(squared_hessian, 0.0)[1][:, :n_replaced]

    def fit_output_layer(input_weight: Array, bias: Array) -> tuple[Array, Array]:
        units = NUMPY_FUNCTIONS[activation](features @ input_weight + bias)
        design = np.column_stack([units, np.ones(len(units)), features])
        weighted = design.T * weight
        inverse = np.linalg.inv(weighted @ design + 1e-6 * len(y) * np.eye(design.shape[1]))
        return inverse @ (weighted @ y), np.diag(inverse)

    for _ in range(directions.shape[1]):
        solution, variance = fit_output_layer(input_weight, bias)
        least_salient = np.argmin((np.sum(solution**2, axis=1) / variance)[: len(bias)])
        input_weight = np.delete(input_weight, least_salient, axis=1)
        bias = np.delete(bias, least_salient)
    input_weight = np.hstack([input_weight, 0.7 * directions])
    bias = np.append(bias, np.full(directions.shape[1], 0.7))
    solution = fit_output_layer(input_weight, bias)[0]
    output_weight, offset, bypass = np.split(solution, [len(bias), len(bias) + 1])
    layers = [Layer(input_weight, bias, activation), Layer(output_weight, offset[0])]
    return DenseNetwork(layers, network.center, bypass)


def assign_decay_groups(network: DenseNetwork, prior_variance: Array) -> Array:
    """Return the decay group of each weight, or -1 for the output biases.

    Each layer is a group. The first layer and the bypass have a group for each band of
    features, within which `prior_variance` varies by a factor of 3.
    """
    band = np.floor(np.log(prior_variance[0] / prior_variance) / np.log(3)).astype(int)
    n_bands = band.max() + 1
    groups = []
    for depth, layer in enumerate(network.layers):
        layer_group = 2 * n_bands + depth
        row_groups = band if depth == 0 else np.full(len(layer.weight), layer_group)
        bias = layer_group if depth < len(network.hidden) else -1
        groups.append(np.tile(np.append(row_groups, bias), len(layer.bias)))
    if network.bypass is not None:
        groups.append(np.tile(band + n_bands, network.bypass.shape[1]))
    return np.concatenate(groups)
