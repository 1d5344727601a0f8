"""Adapters for torch modules and skorch nets."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.utils.metaestimators import available_if
from torch import nn

from sklearn_dynx.adapters.base import ModelAdapter
from sklearn_dynx.adapters.scikit_learn import build_dense_graph
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import Layer
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.graph.nodes import Link

_ACTIVATION_NAMES = {nn.Tanh: "tanh", nn.Sigmoid: "logistic", nn.ReLU: "relu"}


@contextmanager
def set_evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Disable gradients and training behavior, then restore the mode of every submodule."""
    modes = {submodule: submodule.training for submodule in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for submodule, is_training in modes.items():
            submodule.training = is_training


def convert_to_module_dtype(module: nn.Module, X: Any) -> torch.Tensor:
    """Return X as a tensor with the dtype and the device of the module's parameters."""
    template = next(module.parameters(), torch.empty(0, dtype=torch.float64))
    return template.new_tensor(np.ascontiguousarray(X))


def extract_layers(module: Any) -> list[Layer] | None:
    """Return a `Sequential` of linear layers and activations as arrays; None for other modules."""
    layers: list[Layer] = []
    for child in module if type(module) is nn.Sequential else [module]:
        if type(child) is nn.Linear:
            weight = child.weight.detach().cpu().double().numpy().T
            bias = torch.zeros(weight.shape[1]) if child.bias is None else child.bias.detach()
            layers.append(Layer(weight, bias.cpu().double().numpy()))
        elif type(child) in _ACTIVATION_NAMES and layers and layers[-1].activation == "identity":
            layers[-1] = layers[-1]._replace(activation=_ACTIVATION_NAMES[type(child)])
        elif type(child) not in (nn.Dropout, nn.Identity):
            return None
    return layers if layers and layers[-1].activation == "identity" else None


class TorchModuleAdapter(ModelAdapter):
    """A module that maps a batch to outputs. A plain perceptron also has a graph."""

    link_function: Any = None

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True for any torch module."""
        return isinstance(model, nn.Module)

    @property
    def module(self) -> Any:
        """The torch module."""
        return self.model

    def predict(self, X: Any) -> Array:
        """Return the module's outputs in evaluation mode."""
        with set_evaluation_mode(self.module):
            return self.module(convert_to_module_dtype(self.module, X)).cpu().double().numpy()

    def to_torch(self) -> nn.Module:
        """Return a float64 copy on the CPU, in evaluation mode."""
        module = copy.deepcopy(self.module).to("cpu", torch.float64).eval()
        if self.link_function is None:
            return module
        link = Graph({"probabilities": Link(INPUT, self.link_function)}).to_torch()
        return nn.Sequential(module, nn.Unflatten(0, (-1, 1)), nn.Flatten(), link)

    @available_if(lambda adapter: extract_layers(adapter.module) is not None)
    def to_graph(self) -> Graph:
        """Return the layers."""
        return build_dense_graph(extract_layers(self.module) or [], self.link_function)


class SkorchAdapter(TorchModuleAdapter):
    """A skorch net: its module, followed by the link that its criterion implies."""

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return True for any skorch net."""
        return "skorch" in sys.modules and isinstance(model, sys.modules["skorch"].NeuralNet)

    @property
    def module(self) -> Any:
        """The trained module; before `fit`, the constructor argument."""
        return getattr(self.model, "module_", self.model.module)

    @property
    def link_function(self) -> Any:
        """The link that skorch's `predict_nonlinearity="auto"` applies."""
        links = {nn.CrossEntropyLoss: "softmax", nn.BCEWithLogitsLoss: "binary"}
        is_automatic = self.model.predict_nonlinearity == "auto"
        return links.get(type(self.model.criterion_)) if is_automatic else None

    def predict(self, X: Any) -> Array:
        """Return the net's predictions."""
        return self._call_net(self.model.predict, X)

    def predict_proba(self, X: Any) -> Array:
        """Return the net's probabilities."""
        return self._call_net(self.model.predict_proba, X)

    def _call_net(self, method: Any, X: Any) -> Array:
        with set_evaluation_mode(self.module):
            is_float_array = isinstance(X, np.ndarray) and X.dtype.kind == "f"
            return method(convert_to_module_dtype(self.module, X) if is_float_array else X)
