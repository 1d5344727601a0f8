"""A fitted model as typed nodes of plain arrays, and the back ends that evaluate it."""

from sklearn_dynx.graph.graph import Graph, GraphMixin
from sklearn_dynx.graph.nodes import Activation, Affine, Convolution, Delay, Link, Pooling, Select

__all__ = [
    "Activation",
    "Affine",
    "Convolution",
    "Delay",
    "Graph",
    "GraphMixin",
    "Link",
    "Pooling",
    "Select",
]
