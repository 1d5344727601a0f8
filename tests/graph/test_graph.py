"""The nodes against closed forms, and the back ends and the folding against each other."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from sklearn_dynx.graph import Activation, Affine, Convolution, Delay, Graph, Link, Pooling, Select
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.graph.folding import fold_graph, fold_step
from sklearn_dynx.graph.graph import AffineMap
from sklearn_dynx.graph.simulation import simulate_steps
from sklearn_dynx.graph.sympy_backend import NamedSymbol, build_formulas

normal = np.random.default_rng(0).standard_normal


def make_network(sizes, activation, has_bypass, rng):
    activations = [activation] * (len(sizes) - 2) + ["identity"]
    layers = [
        Layer(rng.normal(size=sizes[i : i + 2]), rng.normal(size=sizes[i + 1]), name)
        for i, name in enumerate(activations)
    ]
    bypass = rng.normal(size=(sizes[0], sizes[-1])) if has_bypass and len(sizes) > 2 else None
    return DenseNetwork(layers, rng.normal(size=sizes[0]), bypass)


networks = st.builds(
    make_network,
    st.lists(st.integers(1, 4), min_size=2, max_size=4),
    st.sampled_from(["tanh", "logistic", "relu", "identity"]),
    st.booleans(),
    st.integers(0, 99).map(np.random.default_rng),
)
FILTER = Graph(
    {
        "inputs": Delay("input", 1, np.array([0, 0]), np.array([0, 2])),
        "outputs": Delay("y", 1, np.array([0, 0]), np.array([1, 2])),
        "y": Affine(
            {"inputs": np.array([[1], [0.5]]), "outputs": np.array([[0.9], [-0.4]])}, np.zeros(1)
        ),
    }
)


def test_dense_network_equals_closed_form():
    network, x = make_network([3, 4, 2], "tanh", True, np.random.default_rng(0)), normal((5, 3))
    (w1, b1, _), (w2, b2, _), centered = *network.layers, x - network.center
    assert_allclose(network(x), np.tanh(centered @ w1 + b1) @ w2 + b2 + centered @ network.bypass)


@given(networks, st.sampled_from(["softmax", "logistic", "binary"]))
def test_backends_agree(network, link):
    graph = network.to_graph().chain(Graph({"link": Link("input", link)}))
    x = np.linspace(-1, 2, len(network.center))[None]
    names = [f"x{j}" for j in range(x.size)]
    point = dict(zip(map(NamedSymbol, names), x[0], strict=True))
    symbolic = [float(formula.subs(point)) for formula in build_formulas(graph, names, 15)]
    assert_allclose(graph.to_torch()(torch.tensor(x)), graph(x), atol=1e-12)
    assert_allclose([symbolic], graph(x), atol=1e-9)


@given(networks)
def test_fast_paths_equal_graph(network):
    x, offsets = np.random.default_rng(1).normal(size=(2, 3, len(network.center)))
    sums = network.compute_input_sums(x)
    shifted = network.forward_with_offsets(sums, (offsets @ network.input_weights).T)
    assert_allclose(shifted, network((x[:, None] + offsets).reshape(9, -1)), atol=1e-10)
    assert_allclose(network.forward_from_sums(sums), network.to_graph()(x), atol=1e-10)
    inputs = torch.tensor(x, requires_grad=True)
    network.to_graph().to_torch()(inputs)[:, 0].sum().backward()
    assert_allclose(network.compute_gradient(x, 0), inputs.grad, atol=1e-10)


@given(networks)
def test_fold_graph_absorbs_affine_map_with_large_offset(network):
    width, rng = len(network.center), np.random.default_rng(2)
    affine_map = AffineMap(np.full(2, 1e12), rng.normal(size=(2, width)), rng.normal(size=width))
    deviations = np.array([[1.0, -2.0], [0.5, 0.0]])
    expected = network(deviations @ affine_map.matrix + affine_map.image)
    folded = fold_graph(affine_map.to_graph().chain(network.to_graph()), 2)
    assert len(folded.layers) == len(network.layers)
    assert_allclose(folded(1e12 + deviations), expected, atol=1e-10)
    assert_allclose(network.prepend_affine(*affine_map)(1e12 + deviations), expected, atol=1e-10)


def test_fold_graph_refuses_parallel_branches():
    branches = {name: Activation("input", name) for name in ("tanh", "relu")}
    assert fold_graph(Graph(branches | {"both": Select(["tanh", "relu"])}), 2) is None


def test_delays_equal_linear_filter():
    u = np.append(0, normal(20))
    state = FILTER.make_initial_state(u[:1, None])
    outputs = [y.item() for _, y in simulate_steps(FILTER.step, state, u[:, None, None])]
    assert_allclose(outputs, lfilter([1, 0, 0.5], [1, -0.9, 0.4], u))


def test_fold_step_equals_step():
    state, inputs = normal((3, FILTER.n_states)), normal((3, 1))
    expected = np.hstack(FILTER.step(state, inputs))
    assert_allclose(fold_step(FILTER, 1)(np.hstack([state, inputs])), expected)


def test_convolution_and_pooling_equal_torch():
    curves, weight = normal((4, 2, 9)), normal((3, 2, 2))
    convolution = Convolution("input", weight, np.array([0, 3]))
    graph = Graph({"filtered": convolution, "peak": Pooling("filtered", "max", np.ones(9))})
    padded = torch.tensor(np.pad(curves, ((0, 0), (0, 0), (3, 0))))
    expected = torch.conv1d(padded, torch.tensor(weight).flip(2), dilation=3).amax(dim=2)
    assert_allclose(graph(curves.reshape(4, -1)), expected)
    assert_allclose(graph.to_torch()(torch.tensor(curves).flatten(1)), expected)


def test_from_state_restores_graph_through_json():
    arrays, metadata = FILTER.to_state()
    restored = Graph.from_state(arrays, json.loads(json.dumps(metadata)))
    assert_allclose(restored.step(np.array([[1, 2, 3, 4.0]]), np.ones((1, 1)))[1], [[3.1]])


def test_graph_refuses_undefined_source():
    with pytest.raises(ValueError, match="'hidden' reads 'sum'"):
        Graph({"hidden": Activation("sum", "tanh")})
