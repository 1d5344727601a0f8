"""Feedback networks with random weights."""

import numpy as np

from sklearn_dynx.data.lags import Terms
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.reduced_network import make_tied_network

ACTIVATIONS = [("linear", "tanh", "tanh"), ("tanh", "linear", "tanh"), ("tanh", "tanh", "linear")]


def make_random_structure(has_output_state, n_outputs=2, n_states=4, hidden=3):
    normal = np.random.default_rng(0).standard_normal
    terms = Terms.from_lags({0: 1, 1: [2]}, ["a", "b"])
    n_features, n_targets = n_states + 3, n_outputs + (not has_output_state) * n_states
    layers = [Layer(0.2 * normal((n_features, n_targets)), normal(n_targets))]
    template = DenseNetwork(layers, np.zeros(n_features))
    if hidden:
        hidden_layer = Layer(0.4 * normal((n_features, hidden)), normal(hidden), "tanh")
        output_layer = Layer(0.3 * normal((hidden, n_targets)), normal(n_targets))
        template = DenseNetwork(
            [hidden_layer, output_layer], np.zeros(n_features), layers[0].weight
        )
    projection = np.eye(n_features) + 0.1 * normal((n_features, n_features))
    return NetworkStructure(
        template, normal(n_features), projection, terms, n_outputs, has_output_state
    )


STRUCTURES = {
    "state space": make_random_structure(False),
    "narx": make_random_structure(True),
    "arx": make_random_structure(True, hidden=0),
    "no feedback": make_random_structure(True, n_states=0),
    "reduced": make_tied_network(
        make_random_structure(True, hidden=0), ("tanh", "identity", "tanh"), np.full((2, 2), 0.5)
    ),
}
