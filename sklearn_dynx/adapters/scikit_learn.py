"""Adapters for scikit-learn's multilayer perceptrons and linear models."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor

from sklearn_dynx.adapters.base import ModelAdapter
from sklearn_dynx.base._compat import LinearModel
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.graph.nodes import Link


def build_dense_graph(layers: list[Layer], link_function: Any = None) -> Graph:
    """Return the graph of dense layers in float64, followed by a link if one is named."""
    layers = [Layer(w.astype(float), b.astype(float), activation) for w, b, activation in layers]
    graph = DenseNetwork(layers, np.zeros(len(layers[0].weight))).centered_graph
    if link_function is None:
        return graph
    if link_function == "logistic" and len(layers[-1].bias) == 1:
        link_function = "binary"
    return graph.chain(Graph({"probabilities": Link(INPUT, link_function)}))


class MLPAdapter(ModelAdapter):
    """`GraphConvertible` and `DifferentiableModel` for `MLPRegressor` and `MLPClassifier`."""

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True for a perceptron, unless its output is exponential (the Poisson loss)."""
        is_regressor = isinstance(model, MLPRegressor) and model.loss != "poisson"
        return is_regressor or isinstance(model, MLPClassifier)

    def to_graph(self) -> Graph:
        """Return the layers and the link."""
        model = self.model
        activations = [model.activation] * (len(model.coefs_) - 1) + ["identity"]
        layers = list(map(Layer, model.coefs_, model.intercepts_, activations, strict=True))
        is_linear = model.out_activation_ == "identity"
        return build_dense_graph(layers, None if is_linear else model.out_activation_)

    def to_torch(self) -> Any:
        """Return the graph as a module."""
        return self.to_graph().to_torch()


class LinearModelAdapter(ModelAdapter):
    """`GraphConvertible` for linear regressors and classifiers."""

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True for a model whose output is an affine function, or its softmax."""
        return isinstance(model, LinearModel | LogisticRegression)

    def to_graph(self) -> Graph:
        """Return the affine layer, and for a logistic regression the link."""
        weight = np.atleast_2d(self.model.coef_).T
        layer = Layer(weight, np.broadcast_to(self.model.intercept_, weight.shape[1]))
        if not isinstance(self.model, LogisticRegression):
            return build_dense_graph([layer])
        return build_dense_graph([layer], "softmax" if weight.shape[1] > 1 else "logistic")
