"""Compute Volterra kernels from a network's weights by Taylor expansion."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_dynx.adapters.preprocessing import PreprocessedFunction, TargetTransformedFunction
from sklearn_dynx.adapters.recurrent import CompiledFunction
from sklearn_dynx.base.limits import MAX_KERNEL_BYTES, check_memory
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import DenseNetwork, compute_taylor_coefficients
from sklearn_dynx.inspection.view import ModelView
from sklearn_dynx.signals.volterra.polynomial import FactoredPolynomial, Monomials

# A jet is a list of tensors: the n-th, of shape (n_units, n_directions, ...), holds
# the terms of degree n + 1 of each unit's deviation from its value at the expansion point.
Jet = list[Array]


def expand_model(view: ModelView, point: Array, order: int) -> FactoredPolynomial:
    """Return a model's Taylor polynomial about the constant inputs `point`."""
    return _expand_function(view if view.kind == "table" else view.function, point, order)


def _expand_function(function: Any, point: Array, order: int) -> FactoredPolynomial:
    center = point[function.terms.inputs]
    if function.network is not None and function.network.is_smooth:
        return expand_network(function.network, center, order)
    if isinstance(function, CompiledFunction):
        return _expand_simulation(function, point, order)
    if isinstance(function, PreprocessedFunction) and function.affine_map is not None:
        origin, matrix, offset = function.affine_map
        inner = _expand_function(function.inner, (point - origin) @ matrix + offset, order)
        matrix = function.extend_to_windows(function.affine_map).matrix
        return replace(
            inner, center=center, linear=matrix @ inner.linear, basis=matrix @ inner.basis
        )
    if isinstance(function, TargetTransformedFunction) and function.scaling is not None:
        return _expand_function(function.inner, point, order).rescale_outputs(*function.scaling)
    cause = "cannot access this model's" if function.network is None else "cannot expand relu"
    raise ValueError(
        f'method="taylor" {cause} layers. Expected a tanh or logistic network, with only '
        'scalers around it. Use method="fitted", which supports any model.'
    )


def _expand_simulation(function: CompiledFunction, point: Array, order: int) -> FactoredPolynomial:
    """Expand a recurrence about its equilibrium, solving for the state degree by degree."""
    model, terms, scaling = function.recurrence, function.terms, function.input_scaling
    inputs, n_states, n_terms = scaling.standardize(point), model.n_states, len(terms)
    check_jet_size(model.network, n_terms, order, n_states + len(model.terms))
    equilibrium, transition = function.find_stable_equilibrium(inputs)
    z = np.concatenate([equilibrium, inputs[model.terms.inputs]])
    jet = [np.zeros((len(z), *[n_terms] * n)) for n in range(1, order + 1)]
    columns = terms.find_columns(model.terms.inputs, model.terms.lags)
    jet[0][n_states + np.flatnonzero(columns >= 0), columns[columns >= 0]] = 1
    for n, tensor in enumerate(jet, start=1):
        # The state's terms of degree n are still zero, so one step yields their forcing term.
        network_terms = propagate_jet(model.network, z, jet[:n], n)[-1]
        step_terms = model.assemble_step_output(network_terms, tensor[:n_states])
        shape = n_states, *[len(point), terms.memory + 1] * n
        state, forcing = tensor[:n_states].reshape(shape), step_terms[:n_states].reshape(shape)
        older, newer = ((slice(None), part) * (n - 1) for part in (slice(1, None), slice(-1)))
        # Time invariance: the state equals the previous step's result with all lags incremented.
        for lag in range(terms.memory):
            next_state = np.tensordot(transition, state[:, :, lag], axes=1) + forcing[:, :, lag]
            state[:, :, lag + 1, *older] = next_state[:, :, *newer]
    linear, *higher = (t[-model.n_outputs :] for t in propagate_jet(model.network, z, jet, order))
    constant = model.network(z[None])[0, -model.n_outputs :]
    inverse_scale = 1 / scaling.scale[terms.inputs]
    polynomial = FactoredPolynomial.from_tensors(
        point[terms.inputs], constant, (linear * inverse_scale).T, np.diag(inverse_scale), higher
    )
    return polynomial.rescale_outputs(function.output_scaling.scale, function.output_scaling.mean)


def expand_network(network: DenseNetwork, point: Array, order: int) -> FactoredPolynomial:
    """Return a smooth network's Taylor polynomial about `point`."""
    constant = network(point[None])[0]
    gradients = [network.compute_gradient(point[None], i)[0] for i in range(len(constant))]
    linear = np.column_stack(gradients)
    first_layer, last_layer = network.layers[0], network.layers[-1]
    if len(network.hidden) <= 1:
        # h_n = Σ_i c_i σ⁽ⁿ⁾(b_i) / n! w_i ⊗ ... ⊗ w_i, where unit i has the input weights w_i,
        # the output weights c_i and the pre-activation b_i.
        preactivation = (point - network.center) @ first_layer.weight + first_layer.bias
        coefficients = compute_taylor_coefficients(first_layer.activation, preactivation, order)
        units = np.arange(len(preactivation))[:, None]
        weight = (
            last_layer.weight if network.hidden else np.zeros((len(preactivation), len(constant)))
        )
        higher = [
            Monomials(units.repeat(n, axis=1), coefficients[n][:, None] * weight)
            for n in range(2, order + 1)
        ]
        return FactoredPolynomial(point, constant, linear, first_layer.weight, higher)

    # Deeper layers depend on the input only through the span of the first layer's weights.
    scale = np.maximum(np.linalg.norm(first_layer.weight, axis=1, keepdims=True), 1e-300)
    basis = np.linalg.qr(first_layer.weight / scale)[0]
    check_jet_size(network, basis.shape[1], order)
    jet = propagate_jet(network, point, [basis / scale], order)
    return FactoredPolynomial.from_tensors(point, constant, linear, basis * scale, jet[1:])


def check_jet_size(network: DenseNetwork, n_directions: int, order: int, n_inputs: int = 0) -> None:
    """Raise a ValueError if the dense tensors of the expansion exceed the memory limit."""
    max_width = max(max(len(layer.bias) for layer in network.layers), n_inputs)
    description = f"The Taylor expansion of order {order} in {n_directions} directions"
    hint = 'Use a lower order, fewer lags, or method="fitted".'
    check_memory(description, 4 * max_width * n_directions**order, 2 * MAX_KERNEL_BYTES, hint)


def propagate_jet(network: DenseNetwork, point: Array, jet: Jet, order: int) -> Jet:
    """Return the jet of the outputs. Degrees that the input jet omits are zero."""
    n_directions, input_jet = jet[0].shape[1], jet
    layer_values = network.compute_layer_values((point - network.center)[None])
    for values, (weight, bias, activation) in zip(layer_values, network.layers, strict=False):
        jet = [np.tensordot(weight.T, tensor, axes=1) for tensor in jet]
        jet += [np.zeros((len(bias), *[n_directions] * n)) for n in range(len(jet) + 1, order + 1)]
        if activation != "identity":
            preactivation = values[0] @ weight + bias
            jet = _compose_series(
                compute_taylor_coefficients(activation, preactivation, order), jet
            )
    if network.bypass is not None:
        for total, tensor in zip(jet, input_jet, strict=False):
            total += np.tensordot(network.bypass.T, tensor, axes=1)
    return jet


def _compose_series(coefficients: list[Array], jet: Jet) -> Jet:
    """Return `Σ_k coefficients[k] jet ** k`, truncated at the jet's order."""
    flat = [tensor.reshape(len(tensor), -1) for tensor in jet]
    power: dict[int, Any] = dict(enumerate(flat, start=1))
    result = [coefficients[1][:, None] * tensor for tensor in flat]
    for k in range(2, len(jet) + 1):
        power = {
            n: sum(
                (power[m][:, :, None] * flat[n - m - 1][:, None, :]).reshape(flat[n - 1].shape)
                for m in range(k - 1, n)
            )
            for n in range(k, len(jet) + 1)
        }
        for n, tensor in power.items():
            result[n - 1] += coefficients[k][:, None] * tensor
    return [values.reshape(tensor.shape) for values, tensor in zip(result, jet, strict=True)]
