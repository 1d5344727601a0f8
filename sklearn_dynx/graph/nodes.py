"""The node types of a graph. Every value has shape (n_rows, width)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.backends import NUMPY, Backend

type Values = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class _UnaryNode:
    source: str

    @property
    def sources(self) -> list[str]:
        """The names of the values that the node reads."""
        return [self.source]

    def rename_sources(self, names: Mapping[str, str]) -> Self:
        """Return the node with each source renamed."""
        return replace(self, source=names[self.source])


@dataclass(frozen=True, eq=False)
class Affine:
    """`sum(source @ weight) + bias`.

    `weights` maps each source to a matrix, to a vector (a diagonal matrix) or to None (the
    identity).
    """

    weights: dict[str, Array | None]
    bias: Array

    @property
    def sources(self) -> list[str]:
        """The names of the values that the node reads."""
        return list(self.weights)

    def rename_sources(self, names: Mapping[str, str]) -> Self:
        """Return the node with each source renamed."""
        return replace(self, weights={names[name]: w for name, w in self.weights.items()})

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        total = backend.convert(self.bias)
        for source, weight in self.weights.items():
            if weight is None:
                total = values[source] + total
            else:
                weight = backend.convert(weight)
                product = values[source] * weight if weight.ndim == 1 else values[source] @ weight
                product += total
                total = product
        return total


@dataclass(frozen=True, eq=False)
class Activation(_UnaryNode):
    """An elementwise function."""

    function: Literal["identity", "tanh", "logistic", "relu"] | str

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        return backend.apply_function(self.function, values[self.source], name)


@dataclass(frozen=True, eq=False)
class Link(_UnaryNode):
    """Logits to class probabilities. "binary" turns one logit into two probabilities."""

    function: Literal["softmax", "logistic", "binary"]

    def __call__(self, logits: Array) -> Array:
        """Return the probabilities, with the classes along the last axis."""
        return self.evaluate({self.source: logits}, NUMPY, "")

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        logits = values[self.source]
        if self.function == "binary":
            return backend.apply_function("logistic", backend.concatenate([-logits, logits]), name)
        return backend.apply_function(self.function, logits, name)


@dataclass(frozen=True, eq=False)
class Select:
    """The concatenation of `sources`, restricted to `columns` if they are given."""

    sources: list[str]
    columns: Array | None = None

    def rename_sources(self, names: Mapping[str, str]) -> Self:
        """Return the node with each source renamed."""
        return replace(self, sources=[names[name] for name in self.sources])

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        joined = backend.concatenate([values[source] for source in self.sources])
        return joined if self.columns is None else joined[:, self.columns]


@dataclass(frozen=True, eq=False)
class Delay(_UnaryNode):
    """Column k is `source[t - lags[k], columns[k]]`; by default, every column at lag 1.

    `width` is that of the source. If all lags are positive, the source may be a later node, which
    makes the graph recurrent. The node's state holds the past rows of the source, newest first.
    """

    width: int
    columns: Array | None = None
    lags: Array | None = None

    @cached_property
    def indices(self) -> Array:
        """The index of each column in `[source[t], source[t-1], ...]`."""
        columns = np.arange(self.width) if self.columns is None else np.asarray(self.columns)
        return columns + self.width * np.asarray(1 if self.lags is None else self.lags)

    @property
    def n_states(self) -> int:
        """The length of the node's state."""
        return int(self.indices.max(initial=0)) // max(self.width, 1) * self.width

    def read_state(self, values: Values, state: Any, backend: Backend) -> Any:
        """Compute the node's value from its state."""
        if self.source not in values:
            return state[:, self.indices - self.width]
        return backend.concatenate([values[self.source], state])[:, self.indices]


@dataclass(frozen=True, eq=False)
class Convolution(_UnaryNode):
    """A causal convolution of curves that are flattened channel by channel.

    `weight` has shape (n_output_channels, n_input_channels, n_lags). Before its first point, a
    curve is zero or, with `padding="edge"`, equal to that point.
    """

    weight: Array
    lags: Array
    padding: Literal["zero", "edge"] = "zero"

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        rows, weight = values[self.source], backend.convert(self.weight)
        curves, total = rows.reshape(len(rows), weight.shape[1], -1), 0
        for tap, lag in enumerate(self.lags):
            times = np.arange(curves.shape[2]) - lag
            mask = backend.convert(1.0 * ((times >= 0) | (self.padding == "edge")))
            total = weight[:, :, tap] @ (curves[:, :, np.maximum(times, 0)] * mask) + total
        return total.reshape(len(rows), -1)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Pooling(_UnaryNode):
    """For each channel of flattened curves, the maximum or the sum of `time_weights * curve`."""

    function: Literal["sum", "max"]
    time_weights: Array

    def evaluate(self, values: Values, backend: Backend, name: str) -> Any:
        """Compute the node's value."""
        rows, weights = values[self.source], backend.convert(self.time_weights)
        curves = rows.reshape(len(rows), -1, len(weights))
        if self.function == "sum":
            return curves @ weights
        return backend.apply_function("max", curves * weights, name)


type Node = Affine | Activation | Link | Select | Delay | Convolution | Pooling
