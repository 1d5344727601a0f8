"""Compiled loops for networks whose outputs feed back.

Each step applies a dense network to `z = [state; lagged inputs] - center`. A state-space
model's network returns `[next state; output]`. A NARX model's returns the output alone, and
its state is the past outputs, newest first (`has_output_state`).

The arguments that describe the model come as one tuple:

- `layers[l, unit, source]`, padded, with each unit's bias after its last source;
- `sizes[l]`, the width before layer l; `activations[l]`, the layer's activation;
- `bypass[unit, source]`, with no rows if there is none; `center`;
- `inputs` and `lags`, the column and lag of each lagged input; `n_outputs`; `has_output_state`.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import njit

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array

ACTIVATION_CODES = {"identity": 0, "tanh": 1, "logistic": 2}

# Reordering sums is allowed, but NaN and infinity must propagate, to be reported.
_JIT_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp"}}
_compile_kernel = partial(compile_kernel, fastmath=_JIT_OPTIONS["fastmath"])
# Without inlining, reference counting at each step costs more than the arithmetic.
_inline_kernel = njit(inline="always", **_JIT_OPTIONS)


@_inline_kernel
def _evaluate_layers(model: Any, state: Array, u: Array, start: int, t: int, values: Array) -> None:
    """Fill `values[l]` with the values that enter layer l, at row t of a record."""
    layers, sizes, activations, bypass, center, inputs, lags, _, _ = model
    n_states = len(state)
    for j in range(n_states):
        values[0, j] = state[j] - center[j]
    for j in range(len(lags)):
        values[0, n_states + j] = u[max(t - lags[j], start), inputs[j]] - center[n_states + j]
    for depth in range(len(activations)):
        for unit in range(sizes[depth + 1]):
            total = layers[depth, unit, sizes[depth]]
            for j in range(sizes[depth]):
                total += layers[depth, unit, j] * values[depth, j]
            values[depth + 1, unit] = total
        # A separate loop lets the processor pipeline the units' exponentials.
        for unit in range(sizes[depth + 1] if activations[depth] else 0):
            total = values[depth + 1, unit]
            if activations[depth] == 1:
                values[depth + 1, unit] = 1.0 - 2.0 / (np.exp(2.0 * total) + 1.0)
            else:
                values[depth + 1, unit] = 1.0 / (1.0 + np.exp(-total))
    for unit in range(len(bypass)):
        total = 0.0
        for j in range(sizes[0]):
            total += bypass[unit, j] * values[0, j]
        values[len(activations), unit] += total


@_inline_kernel
def _advance_state(model: Any, values: Array, state: Array, output: Array, row: int) -> None:
    """Advance `state` in place, and write the output to `output[row]`."""
    _, sizes, activations, _, _, _, _, n_outputs, has_output_state = model
    last, n_states = len(activations), len(state)
    for j in range(n_outputs):
        output[row, j] = values[last, sizes[last] - n_outputs + j]
    for j in range(n_states - 1, -1, -1):
        state[j] = state[j - n_outputs] if has_output_state and j >= n_outputs else values[last, j]


@_compile_kernel
def _backpropagate_step(model: Any, values: Array, deltas: Array, state_gradient: Array) -> None:
    """Write each network output's gradient in the pre-activations (`deltas`) and in the state."""
    layers, sizes, activations, bypass, _, _, _, _, _ = model
    last = len(activations) - 1
    for out in range(sizes[last + 1]):
        for unit in range(sizes[last + 1]):
            deltas[out, last, unit] = 1.0 if unit == out else 0.0
        for depth in range(last, 0, -1):
            for j in range(sizes[depth]):
                total = layers[depth, out, j]
                if depth < last:
                    total = 0.0
                    for unit in range(sizes[depth + 1]):
                        total += deltas[out, depth, unit] * layers[depth, unit, j]
                z, code = values[depth, j], activations[depth - 1]
                slope = 1.0 - z * z if code == 1 else z * (1.0 - z) if code == 2 else 1.0
                deltas[out, depth - 1, j] = total * slope
        for j in range(state_gradient.shape[1]):
            total = bypass[out, j] if len(bypass) else 0.0
            for unit in range(sizes[1]):
                total += deltas[out, 0, unit] * layers[0, unit, j]
            state_gradient[out, j] = total


@_compile_kernel
def simulate(
    model: Any,
    u: Array,
    runs: Array,
    states: Array,
    output: Array,
    trajectory: Array,
    last_only: bool,
) -> None:
    """Simulate from `states[r]` over rows `runs[r] = (record start, begin, end)`.

    `output` receives the runs consecutively; with `last_only`, only the last row of each.
    `trajectory`, unless empty, receives the state before each row. `states` advance in place.
    """
    values = np.zeros((len(model[1]), model[0].shape[2]))
    row = 0
    for run in range(len(runs)):
        state = states[run]
        for t in range(runs[run, 1], runs[run, 2]):
            if len(trajectory):
                for j in range(len(state)):
                    trajectory[row, j] = state[j]
            _evaluate_layers(model, state, u, runs[run, 0], t, values)
            _advance_state(model, values, state, output, run if last_only else row)
            row += 1


@_compile_kernel
def simulate_sensitivities(
    model: Any,
    projection: Array,
    u: Array,
    runs: Array,
    states: Array,
    state_jacobians: Array,
    output: Array,
    jacobian: Array,
) -> None:
    """Simulate, and propagate `state_jacobians[r]` in place along each run (forward mode).

    `jacobian` receives the outputs' derivatives, a row for each time and output. If
    `projection` has columns, they are with respect to the weights of a network that reads
    `z @ projection`, in the order of `DenseNetwork.get_flat_weights`. Otherwise they are with
    respect to the same variables as the initial `state_jacobians`.
    """
    layers, sizes, activations, bypass, _, _, _, n_outputs, has_output_state = model
    n_states, width, n_targets = states.shape[1], state_jacobians.shape[2], sizes[len(activations)]
    n_features = projection.shape[1]
    values = np.zeros((len(sizes), max(layers.shape[2], n_features + 1)))
    deltas = np.zeros((n_targets, len(activations), layers.shape[1]))
    state_gradient, rotated_gradient = (
        np.zeros((n_targets, n_states)),
        np.zeros((n_targets, n_states)),
    )
    step_jacobian, features = np.zeros((n_targets, width)), np.zeros(n_features)
    row = 0
    for run in range(len(runs)):
        state, ring = states[run], state_jacobians[run]
        head = 0  # the row of the newest entry, if `ring` is a ring buffer of outputs
        for t in range(runs[run, 1], runs[run, 2]):
            _evaluate_layers(model, state, u, runs[run, 0], t, values)
            _backpropagate_step(model, values, deltas, state_gradient)
            _advance_state(model, values, state, output, row)
            for j in range(n_states):
                index = j + head if j + head < n_states else j + head - n_states
                for out in range(n_targets):
                    rotated_gradient[out, index] = state_gradient[out, j]
            if n_states:
                np.dot(rotated_gradient, ring, step_jacobian)
            else:
                step_jacobian[:] = 0.0
            if n_features:
                np.dot(values[0, : sizes[0]], projection, features)
                for j in range(n_features):
                    values[0, j] = features[j]
                _add_weight_gradients(
                    sizes, n_features, len(bypass) > 0, values, deltas, step_jacobian
                )
            for out in range(n_outputs):
                source, target = n_targets - n_outputs + out, row * n_outputs + out
                for k in range(width):
                    jacobian[target, k] = step_jacobian[source, k]
            if has_output_state and n_states:
                head = (head + n_states - n_outputs) % n_states
            for out in range(min(n_outputs, n_states) if has_output_state else n_states):
                index = head + out
                for k in range(width):
                    ring[index, k] = step_jacobian[out, k]
            row += 1
        rotated = ring.copy()
        for j in range(n_states):
            for k in range(width):
                ring[j, k] = rotated[(j + head) % n_states, k]


@_compile_kernel
def _add_weight_gradients(
    sizes: Array,
    n_features: int,
    has_bypass: bool,
    values: Array,
    deltas: Array,
    step_jacobian: Array,
) -> None:
    """Add the partial derivatives with respect to the weights, at a fixed state."""
    last = len(sizes) - 2
    for out in range(len(step_jacobian)):
        start = 0
        for depth in range(last + 1):
            n_sources = sizes[depth] if depth else n_features
            for unit in range(sizes[depth + 1]):
                delta = deltas[out, depth, unit]
                if delta != 0.0:
                    for j in range(n_sources):
                        step_jacobian[out, np.uint64(start + j)] += delta * values[depth, j]
                    step_jacobian[out, start + n_sources] += delta
                start += n_sources + 1
        if has_bypass:
            start += out * n_features
            for j in range(n_features):
                step_jacobian[out, np.uint64(start + j)] += values[0, j]


@_compile_kernel
def filter_states(
    model: Any, u: Array, y: Array, run: Array, state: Array, noise: Array, trajectory: Array
) -> None:
    """Run an extended Kalman filter. `trajectory[i]` receives the state estimate after row i.

    `noise` is the covariance of the additive noise on `[next state; measured output]`.
    """
    layers, sizes, activations, _, _, _, _, n_outputs, has_output_state = model
    n_states, n_targets = len(state), sizes[len(activations)]
    values = np.zeros((len(sizes), layers.shape[2]))
    deltas, state_gradient = (
        np.zeros((n_targets, len(activations), layers.shape[1])),
        np.zeros((n_targets, n_states)),
    )
    output, covariance = np.zeros((1, n_outputs)), np.zeros((n_states, n_states))
    size = n_states + n_outputs
    jacobian, mean = np.zeros((size, n_states)), np.zeros(size)
    cross_covariance, joint_covariance, gain = (
        np.zeros((size, n_states)),
        np.zeros((size, size)),
        np.zeros(size),
    )
    for t in range(run[1], run[2]):
        _evaluate_layers(model, state, u, run[0], t, values)
        _backpropagate_step(model, values, deltas, state_gradient)
        _advance_state(model, values, state, output, 0)
        for i in range(size):
            mean[i] = state[i] if i < n_states else output[0, i - n_states]
            for j in range(n_states):
                if has_output_state and n_outputs <= i < n_states:
                    jacobian[i, j] = 1.0 if j == i - n_outputs else 0.0
                else:
                    jacobian[i, j] = state_gradient[i if i < n_states else n_targets - size + i, j]
        np.dot(jacobian, covariance, cross_covariance)
        for i in range(size):
            for j in range(i + 1):
                total = noise[i, j]
                for k in range(n_states):
                    total += cross_covariance[i, k] * jacobian[j, k]
                joint_covariance[i, j] = joint_covariance[j, i] = total
        # Conditioning on one output at a time needs no inverse.
        for observed in range(size - 1, n_states - 1, -1):
            innovation = y[t, observed - n_states] - mean[observed]
            for i in range(observed):
                gain[i] = joint_covariance[i, observed] / joint_covariance[observed, observed]
                mean[i] += gain[i] * innovation
                for j in range(observed):
                    joint_covariance[i, j] -= gain[i] * joint_covariance[observed, j]
        for i in range(n_states):
            state[i] = trajectory[t - run[1], i] = mean[i]
            for j in range(n_states):
                covariance[i, j] = joint_covariance[i, j]
