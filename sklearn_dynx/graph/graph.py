"""A fitted model as a sequence of named nodes."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_args

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.graph.backends import NUMPY, Backend
from sklearn_dynx.graph.nodes import Affine, Delay, Node

if TYPE_CHECKING:
    import torch

INPUT = "input"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in evaluation order. They read "input" and each other; the last one is the output.

    A graph with a `Delay` describes one time step, and is a `StatefulModel` whose state joins
    those of its delays.

    Attributes
    ----------
    nodes : dict of str to node
        `Affine`, `Activation`, `Link`, `Select`, `Delay`, `Convolution` and `Pooling` of
        `sklearn_dynx.graph`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_dynx.graph import Affine, Delay, Graph
    >>> decay = {"input": None, "previous": np.array([0.5])}
    >>> graph = Graph({"previous": Delay("output", 1), "output": Affine(decay, np.zeros(1))})
    >>> state, output = graph.step(np.array([[4.0]]), np.array([[1.0]]))
    >>> output
    array([[3.]])
    """

    nodes: dict[str, Node]

    def __post_init__(self) -> None:
        if INPUT in self.nodes:
            raise ValueError(f"The node name {INPUT!r} is reserved for the graph's input.")
        defined = {INPUT}
        for name, node in self.nodes.items():
            is_feedback = isinstance(node, Delay) and np.all(node.indices >= node.width)
            for source in node.sources:
                if source not in defined and not (is_feedback and source in self.nodes):
                    raise ValueError(
                        f"Node {name!r} reads {source!r}. Expected {INPUT!r}, an earlier node or, "
                        "for a Delay with positive lags, any node."
                    )
            defined.add(name)

    @property
    def output_name(self) -> str:
        """The name of the last node."""
        return next(reversed(self.nodes), INPUT)

    @cached_property
    def delays(self) -> dict[str, tuple[Delay, slice]]:
        """Each delay, with its columns of the state."""
        delays, end = {}, 0
        for name, node in self.nodes.items():
            if isinstance(node, Delay):
                delays[name] = node, slice(end, end := end + node.n_states)
        return delays

    @property
    def n_states(self) -> int:
        """The length of the state."""
        return sum(delay.n_states for delay, _ in self.delays.values())

    def __call__(self, inputs: Any, backend: Backend = NUMPY) -> Any:
        """Return the output of a graph that has no state."""
        return self.evaluate(inputs, backend=backend)[self.output_name]

    def evaluate(self, inputs: Any, state: Any = None, backend: Backend = NUMPY) -> dict[str, Any]:
        """Return the value of every node."""
        if state is None and self.delays:
            if self.n_states:
                raise ValueError(f"The graph has {self.n_states} state(s). Use step().")
            state = inputs[:, :0]
        values = {INPUT: inputs}
        for name, node in self.nodes.items():
            if isinstance(node, Delay):
                values[name] = node.read_state(values, state[:, self.delays[name][1]], backend)
            else:
                values[name] = node.evaluate(values, backend, name)
        return values

    def step(self, state: Any, inputs: Any, backend: Backend = NUMPY) -> tuple[Any, Any]:
        """Return the next state and the output."""
        values = self.evaluate(inputs, state, backend)
        buffers = [
            backend.concatenate([values[delay.source], state[:, columns]])[:, : delay.n_states]
            for delay, columns in self.delays.values()
        ]
        return backend.concatenate([state[:, :0], *buffers]), values[self.output_name]

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the state in which feedback is zero and `inputs` have always been constant."""
        state, names = np.zeros((len(inputs), self.n_states)), [INPUT, *self.nodes]
        for name, (delay, columns) in self.delays.items():
            if names.index(delay.source) < names.index(name):
                current = self.evaluate(inputs, state)[delay.source]
                state[:, columns] = np.tile(current, delay.n_states // delay.width)
        return state

    def chain(self, following: Graph) -> Graph:
        """Return the graph that feeds this one's output into `following`."""
        names, used_names = {INPUT: self.output_name}, set(self.nodes)
        for name in following.nodes:
            names[name] = name
            while names[name] in used_names:
                names[name] += "'"
            used_names.add(names[name])
        renamed = {
            names[name]: node.rename_sources(names) for name, node in following.nodes.items()
        }
        return Graph(self.nodes | renamed)

    def split_input_delay(self) -> tuple[Delay, Graph] | None:
        """Return the leading delay and the graph of its windows, if the rest has no memory."""
        name, delay = next(iter(self.nodes.items()), (None, None))
        if not isinstance(delay, Delay) or delay.source != INPUT or delay.n_states < self.n_states:
            return None
        others = {key: node for key, node in self.nodes.items() if key != name}
        if any(INPUT in node.sources for node in others.values()):
            return None
        names = {key: INPUT if key == name else key for key in self.nodes}
        return delay, Graph({key: node.rename_sources(names) for key, node in others.items()})

    def to_torch(self) -> torch.nn.Module:
        """Return the graph as a torch module, with a named submodule for each activation."""
        from sklearn_dynx.graph.torch_backend import GraphModule

        return GraphModule(self)

    def to_state(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return the arrays by name, and the structure as values that JSON can hold."""
        arrays: dict[str, Array] = {}

        def encode_value(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                arrays[key := str(len(arrays))] = value
                return {"array": key}
            if isinstance(value, dict):
                return {"items": [[key, encode_value(item)] for key, item in value.items()]}
            return value.item() if isinstance(value, np.generic) else value

        nodes = [
            [name, type(node).__name__, [encode_value(getattr(node, f.name)) for f in fields(node)]]
            for name, node in self.nodes.items()
        ]
        return arrays, {"nodes": nodes}

    @classmethod
    def from_state(cls, arrays: dict[str, Array], metadata: dict[str, Any]) -> Self:
        """Rebuild a graph from the result of `to_state`."""

        def decode_value(value: Any) -> Any:
            match value:
                case {"array": key}:
                    return arrays[key]
                case {"items": items}:
                    return {key: decode_value(item) for key, item in items}
            return value

        types = {node_type.__name__: node_type for node_type in get_args(Node.__value__)}
        nodes = metadata["nodes"]
        return cls({name: types[kind](*map(decode_value, args)) for name, kind, args in nodes})


def make_delay_line(terms: Terms) -> Graph:
    """Return the graph from a sample of the inputs to its window."""
    return Graph({"window": Delay(INPUT, len(terms.input_names), terms.inputs, terms.lags)})


class AffineMap(NamedTuple):
    """`x -> (x - center) @ matrix + image`, where a 1-D matrix is diagonal.

    The center is kept apart from the image, in which a large offset would cancel.
    """

    center: Array
    matrix: Array
    image: Array

    def to_graph(self) -> Graph:
        """Return the map as a graph."""
        centering = Affine({INPUT: None}, -self.center)
        return Graph(
            {"centered": centering, "mapped": Affine({"centered": self.matrix}, self.image)}
        )


class GraphMixin:
    """Derive `StatefulModel` and `DifferentiableModel` from a signal model's `to_graph`."""

    def to_graph(self) -> Graph:
        """Return the graph of one time step, in the user's units."""
        raise NotImplementedError

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the state, (n_runs, n_states), at rest at `inputs`, (n_runs, n_inputs)."""
        return self.to_graph().make_initial_state(inputs)

    def step(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next state and the outputs, (n_runs, n_outputs), after one sample."""
        return self.to_graph().step(state, inputs)

    def to_torch(self) -> torch.nn.Module:
        """Return a torch module that computes `step` on float64 tensors."""
        return self.to_graph().to_torch()
