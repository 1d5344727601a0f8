"""The interfaces through which explainers and exporters access a model.

A model implements a protocol by having its methods; no inheritance is required. A model of
another library gets them from a `ModelAdapter`.
"""

from typing import TYPE_CHECKING, Any, Protocol, Self, get_protocol_members

from sklearn_dynx.base.layers import ActivationRecord
from sklearn_dynx.base.types import Array

if TYPE_CHECKING:
    import torch

    from sklearn_dynx.data.feature_groups import FeatureGroups
    from sklearn_dynx.graph.graph import Graph


class DataCodec(Protocol):
    """Convert one kind of data between the user's container and numeric rows.

    The `data_kind` of a model's `ModelTags` selects the codec. `ModelView.codec` is an instance
    that has seen the user's X.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_dynx import ModelView
    >>> X = pd.DataFrame({"flow": [1.0, 2.0], "heat": [5.0, 3.0]})
    >>> codec = ModelView(Ridge().fit(X, [0, 1]), X).codec
    >>> codec.decode(2 * codec.encode(X))
       flow  heat
    0   2.0  10.0
    1   4.0   6.0
    """

    def encode(self, X: Any) -> Any:
        """Validate X and return its rows."""

    def decode(self, rows: Any) -> Any:
        """Return rows in the container, dtypes and labels of the user's X."""

    def make_feature_groups(self, groups: Any = None) -> FeatureGroups:
        """Return the features to explain: the default ones, or those that `groups` defines."""

    @staticmethod
    def make_splitter(n_splits: int) -> Any:
        """Return a `cv` argument whose test folds do not leak into the training folds."""


class StatefulModel(Protocol):
    """A model that consumes one sample at a time, for a batch of independent runs.

    Inputs and outputs are in the user's units. For sequences, the input is a column of symbol
    codes, of which the first is `len(symbols_)`, and the outputs are next-symbol probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(50, 1))
    >>> model = TDNNRegressor(1, ()).fit(u, u[:, 0] ** 2)
    >>> state = model.make_initial_state(u[:1])
    >>> for t in range(3):
    ...     state, outputs = model.step(state, u[[t]])
    >>> np.allclose(outputs, model.predict(u)[2])
    True
    """

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the state, (n_runs, n_states), before the first inputs, (n_runs, n_inputs)."""

    def step(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next state and the outputs, (n_runs, n_outputs). Modify no argument."""


class DifferentiableModel(Protocol):
    """A model that has an equivalent torch module.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from sklearn_dynx import TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(50, 1))
    >>> module = TDNNRegressor(1, ()).fit(u, 2 * u[:, 0]).to_torch()
    >>> state, inputs = torch.zeros(1, 1).double(), torch.ones(1, 1).double().requires_grad_()
    >>> module(state, inputs)[1].backward()
    >>> round(inputs.grad.item(), 2)
    2.0
    """

    def to_torch(self) -> torch.nn.Module:
        """Return a module that takes and returns float64 tensors in the user's units.

        For a `StatefulModel`, its `forward` has the signature of `step`. Otherwise it maps a
        batch shaped like X to predictions or class probabilities. Its named
        submodules are the layers that `ActivationExplainer` shows.
        """


class GraphConvertible(Protocol):
    """A model that has an equivalent `Graph`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import TDNNRegressor
    >>> u = np.random.default_rng(0).normal(size=(50, 1))
    >>> graph = TDNNRegressor(1, 2, max_iter=2).fit(u, u[:, 0]).to_graph()
    >>> [type(node).__name__ for node in graph.nodes.values()]
    ['Delay', 'Affine', 'Affine', 'Activation', 'Affine']
    """

    def to_graph(self) -> Graph:
        """Return the graph from a row of the `DataCodec` to the outputs, in the user's units."""


class Serializable(Protocol):
    """An object whose fitted state consists of named arrays and plain values.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx import graph
    >>> doubler = graph.Graph({"output": graph.Affine({"input": np.array([2.0])}, np.zeros(1))})
    >>> graph.Graph.from_state(*doubler.to_state())(np.array([[4.0]]))
    array([[8.]])
    """

    def to_state(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return the arrays by name, and the remaining state as values that JSON can hold."""

    @classmethod
    def from_state(cls, arrays: dict[str, Array], metadata: dict[str, Any]) -> Self:
        """Rebuild the object from the result of `to_state`."""


class LayeredModel(Protocol):
    """A model that records its own layers, in place of the general path through its graph."""

    def record_activations(self, X: Any) -> ActivationRecord:
        """Return the values of each layer on X."""


def implements_protocol(model: Any, protocol: type) -> bool:
    """Return True if `model` has every method of `protocol`.

    Unlike `isinstance`, it respects methods that scikit-learn's `available_if` hides.
    """
    return all(hasattr(model, name) for name in get_protocol_members(protocol))
