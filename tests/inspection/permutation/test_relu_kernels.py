"""The compiled ReLU kernel, compared with the plain forward pass."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.inspection.permutation.relu_kernels import predict_permuted
from sklearn_dynx.inspection.permutation.shuffling import flatten_network


@pytest.mark.kernels
@pytest.mark.parametrize("layer_sizes", [(7,), (9, 6, 5)])
@pytest.mark.parametrize("has_bypass", [False, True])
def test_predict_permuted_matches_forward_pass(layer_sizes, has_bypass):
    rng = np.random.default_rng(0)
    # The large columns switch many units, and the small ones none.
    X = rng.normal(size=(20, 6)) * np.geomspace(3, 1e-4, 6)
    shapes = pairwise([6, *layer_sizes])
    layers = [Layer(rng.normal(size=shape), rng.normal(size=shape[1]), "relu") for shape in shapes]
    layers.append(Layer(rng.normal(size=(layer_sizes[-1], 2)), rng.normal(size=2)))
    bypass = rng.normal(size=(6, 2)) if has_bypass else None
    network = DenseNetwork(layers, rng.normal(size=6), bypass)
    permutations = np.array([rng.permutation(20) for _ in range(3)])
    outputs = predict_permuted(*flatten_network(network, X), X, permutations)
    for column, repeat in np.ndindex(6, 3):
        permuted = X.copy()
        permuted[:, column] = X[permutations[repeat], column]
        assert_allclose(outputs[column, repeat], network(permuted), atol=1e-10)
