"""A compiled kernel for the outputs of a ReLU network when one input column is permuted.

Around a row, the network is linear until a unit switches on or off. The kernel computes each
row's Jacobian once. A change that switches no unit then costs one product, and each switched unit
adds one row of that Jacobian. The units of all layers share one index, with the outputs last.
"""

import numpy as np

from sklearn_dynx.base.compilation import compile_kernel
from sklearn_dynx.base.types import Array


@compile_kernel
def predict_permuted(
    input_weights: Array, weights: Array, offsets: Array, sums: Array, X: Array, permutations: Array
) -> Array:
    """Return the outputs for each permuted column of X: (n_columns, n_repeats, n_rows, n_outputs).

    `input_weights` is (n_columns, n_units) and `weights` is (n_hidden, n_units). Layer k has the
    units `offsets[k]:offsets[k + 1]`. `sums`, (n_rows, n_units), has the original preactivations.
    """
    n_first, n_hidden, n_units = offsets[1], offsets[-2], offsets[-1]
    n_outputs, n_deep = n_units - n_hidden, n_units - n_first  # Deep: after the first layer.
    outputs = np.empty((X.shape[1], len(permutations), len(sums), n_outputs))
    # jacobian[i, j] is the derivative of unit j's preactivation with respect to unit i's value.
    jacobian, deep_jacobian = np.zeros((n_hidden, n_units)), np.zeros((n_hidden, n_deep))
    first_jacobian, new_sums = np.zeros((n_first, n_units)), np.zeros(n_deep)
    # A unit switches when the change of its preactivation times `switch_rate` exceeds 1.
    switch_rate, candidates = np.zeros(n_hidden), np.zeros(n_first + 1, np.int64)
    deltas = np.zeros(len(permutations))
    first_weights = np.ascontiguousarray(input_weights[:, :n_first])
    for row in range(len(sums)):
        row_sums = sums[row]
        for layer in range(len(offsets) - 3, -1, -1):
            start, stop = offsets[layer + 1], offsets[layer + 2]
            for unit in range(offsets[layer], start):
                derivatives = jacobian[unit]
                for j in range(n_units):
                    derivatives[j] = weights[unit, j]
                for successor in range(start, min(stop, n_hidden)):
                    if row_sums[successor] > 0:
                        weight, downstream = weights[unit, successor], jacobian[successor, stop:]
                        tail = derivatives[stop:]
                        for j in range(len(tail)):
                            tail[j] += weight * downstream[j]
                for j in range(len(new_sums)):
                    deep_jacobian[unit, j] = derivatives[n_first + j]
                is_nonzero = abs(row_sums[unit]) > 1e-150
                switch_rate[unit] = -1 / (row_sums[unit] if is_nonzero else -1e-150)
        for unit in range(n_first):
            for j in range(n_units):
                first_jacobian[unit, j] = jacobian[unit, j] * (row_sums[unit] > 0)
        tangents = np.dot(first_weights, first_jacobian)
        deep_sums, deep_switch_rate = row_sums[n_first:], switch_rate[n_first:]
        for column in range(len(input_weights)):
            tangent, rate_norm, max_delta, n_candidates = tangents[column], 0.0, 0.0, 0
            for unit in range(n_units):
                tangent[unit] += input_weights[column, unit]
            # The 4-norm (here to the fourth power) bounds the maximum rate, and vectorizes.
            for unit in range(n_hidden):
                rate_norm += (tangent[unit] * switch_rate[unit]) ** 4
            for repeat in range(len(permutations)):
                deltas[repeat] = X[permutations[repeat, row], column] - X[row, column]
                max_delta = max(max_delta, abs(deltas[repeat]))
            for unit in range(n_first if max_delta**4 * rate_norm >= 1 else 0):
                candidates[n_candidates] = unit
                n_candidates += abs(tangent[unit] * switch_rate[unit]) * max_delta > 1
            deep_tangent = tangent[n_first:]
            for repeat, delta in enumerate(deltas):
                if delta**4 * rate_norm < 1:
                    for output in range(n_outputs):
                        value = row_sums[n_hidden + output] + delta * tangent[n_hidden + output]
                        outputs[column, repeat, row, output] = value
                    continue
                for j in range(len(new_sums)):
                    new_sums[j] = deep_sums[j] + delta * deep_tangent[j]
                # A switched unit's value exceeds its linearization by |preactivation|.
                for index in range(n_candidates):
                    unit = candidates[index]
                    value = row_sums[unit] + delta * tangent[unit]
                    if value * switch_rate[unit] > 0:
                        for j in range(len(new_sums)):
                            new_sums[j] += abs(value) * deep_jacobian[unit, j]
                for unit in range(len(deep_switch_rate)):
                    value = new_sums[unit]
                    if value * deep_switch_rate[unit] > 0:
                        for j in range(len(new_sums)):
                            new_sums[j] += abs(value) * deep_jacobian[n_first + unit, j]
                for output in range(n_outputs):
                    outputs[column, repeat, row, output] = new_sums[len(deep_switch_rate) + output]
    return outputs
