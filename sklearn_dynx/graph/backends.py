"""The operations that a back end supplies to the nodes, and their NumPy implementation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, softmax

from sklearn_dynx.base.types import Array

NUMPY_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "identity": np.positive,
    "tanh": np.tanh,
    "logistic": expit,
    "relu": partial(np.maximum, 0.0),
    "softmax": partial(softmax, axis=-1),
}


class Backend(Protocol):
    """What a node needs beyond the operators `+`, `*`, `@` and indexing of its values."""

    def convert(self, constant: Any) -> Any:
        """Return a node's array in the value type of this back end."""

    def concatenate(self, values: Sequence[Any]) -> Any:
        """Join values along the last axis."""

    def apply_function(self, function: str, values: Any, node_name: str) -> Any:
        """Apply a function of `NUMPY_FUNCTIONS`, or "max", to the last axis."""


class NumpyBackend:
    """Evaluate a graph on NumPy arrays."""

    def convert(self, constant: Any) -> Any:
        """Return the array unchanged."""
        return constant

    def concatenate(self, values: Sequence[Any]) -> Any:
        """Join arrays along the last axis."""
        return np.concatenate(values, axis=-1)

    def apply_function(self, function: str, values: Any, node_name: str) -> Any:
        """Apply the named function."""
        return values.max(axis=-1) if function == "max" else NUMPY_FUNCTIONS[function](values)


NUMPY = NumpyBackend()
