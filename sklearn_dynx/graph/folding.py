"""Fold a graph into a `DenseNetwork`, by evaluating it on symbolic affine forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import ACTIVATIONS, DenseNetwork, Layer, multiply_matrices
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.graph.nodes import Affine, Convolution, Pooling


class _NotDenseError(Exception):
    """The graph is not a chain of dense layers with a bypass."""


@dataclass
class _AffineForm:
    """`offset + sum(layer values @ terms[layer])`. Layer 0 is the centered input."""

    terms: dict[int, Array]
    offset: Array

    def get_matrix(self, layer: int, n_units: int) -> Array:
        matrix = self.terms.get(layer, np.zeros((n_units, len(self.offset))))
        return np.diag(matrix) if matrix.ndim == 1 else matrix

    def __matmul__(self, weight: Array) -> _AffineForm:
        terms = {layer: multiply_matrices(term, weight) for layer, term in self.terms.items()}
        return _AffineForm(
            terms, self.offset * weight if weight.ndim == 1 else self.offset @ weight
        )

    __mul__ = __matmul__

    def __add__(self, other: Any) -> _AffineForm:
        if not isinstance(other, _AffineForm):
            return _AffineForm(self.terms, self.offset + other)
        terms = other.terms | self.terms
        for layer in self.terms.keys() & other.terms.keys():
            terms[layer] = self.get_matrix(layer, 0) + other.get_matrix(layer, 0)
        return _AffineForm(terms, self.offset + other.offset)

    def __getitem__(self, index: tuple[slice, Any]) -> _AffineForm:
        terms = {layer: self.get_matrix(layer, 0)[index] for layer in self.terms}
        return _AffineForm(terms, self.offset[index[1]])


class _FoldingBackend:
    """Turn each activation into a layer, and everything between them into its weights."""

    def __init__(self, center: Array) -> None:
        self.center, self.layers, self.widths = center, list[Layer](), [len(center)]

    def convert(self, constant: Any) -> Any:
        return np.asarray(constant, dtype=float)

    def concatenate(self, values: Sequence[_AffineForm]) -> _AffineForm:
        terms = {
            layer: np.hstack([form.get_matrix(layer, self.widths[layer]) for form in values])
            for layer in {layer for form in values if len(form.offset) for layer in form.terms}
        }
        return _AffineForm(terms, np.concatenate([form.offset for form in values]))

    def apply_function(self, function: str, values: _AffineForm, node_name: str) -> _AffineForm:
        if function not in ACTIVATIONS:
            raise _NotDenseError
        self._append_layer(values, function, allowed_sources={len(self.layers)})
        return _AffineForm({len(self.layers): np.ones(self.widths[-1])}, np.zeros(self.widths[-1]))

    def _append_layer(self, form: _AffineForm, activation: str, allowed_sources: set[int]) -> None:
        if any(layer not in allowed_sources and term.any() for layer, term in form.terms.items()):
            raise _NotDenseError
        weight = form.get_matrix(len(self.layers), self.widths[-1])
        self.layers.append(Layer(weight, form.offset, activation))
        self.widths.append(len(form.offset))

    def build_network(self, graph: Graph, evaluate: Callable[[Any], Any]) -> DenseNetwork | None:
        if any(isinstance(node, Convolution | Pooling) for node in graph.nodes.values()):
            return None
        try:
            output = evaluate(_AffineForm({0: np.ones(len(self.center))}, self.center))
            has_bypass = bool(self.layers) and 0 in output.terms
            self._append_layer(output, "identity", allowed_sources={0, len(self.layers)})
        except _NotDenseError:
            return None
        return DenseNetwork(
            self.layers, self.center, output.get_matrix(0, 0) if has_bypass else None
        )


def fold_graph(graph: Graph, n_inputs: int) -> DenseNetwork | None:
    """Return a graph without a link as a `DenseNetwork`, or None if it has another form."""
    if graph.n_states:
        return None
    first_node = next(iter(graph.nodes.values()), None)
    is_centering = isinstance(first_node, Affine) and first_node.weights[INPUT] is None
    backend = _FoldingBackend(-first_node.bias if is_centering else np.zeros(n_inputs))  # type: ignore[union-attr]
    return backend.build_network(graph, lambda inputs: graph(inputs, backend))


def fold_step(graph: Graph, n_inputs: int) -> DenseNetwork | None:
    """Return one step as a network from `[state; inputs]` to `[next state; outputs]`, or None."""
    n_states = graph.n_states
    backend = _FoldingBackend(np.zeros(n_states + n_inputs))

    def evaluate_step(joined: _AffineForm) -> _AffineForm:
        return backend.concatenate(graph.step(joined[:, :n_states], joined[:, n_states:], backend))

    return backend.build_network(graph, evaluate_step)
