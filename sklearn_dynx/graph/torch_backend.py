"""Evaluate a graph on torch tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_dynx.graph.graph import Graph
from sklearn_dynx.graph.nodes import Activation, Link

TORCH_MODULES: dict[str, Callable[[], nn.Module]] = {
    "identity": nn.Identity,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "relu": nn.ReLU,
    "softmax": partial(nn.Softmax, dim=-1),
}
_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "max": partial(torch.amax, dim=-1),
    **{function: make_module().forward for function, make_module in TORCH_MODULES.items()},
}


class TorchBackend:
    """Compute in the dtype and on the device of `template`. Nodes may hold trainable tensors.

    A node whose name is in `modules` calls that module, so that hooks see its value.
    """

    def __init__(self, template: Tensor, modules: Mapping[str, nn.Module] | None = None) -> None:
        self.template, self.modules = template, modules or {}

    def convert(self, constant: Any) -> Tensor:
        """Return an array as a tensor; a tensor keeps its gradient."""
        return constant if torch.is_tensor(constant) else self.template.new_tensor(constant)

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        """Join tensors along the last axis."""
        return torch.cat(list(values), dim=-1)

    def apply_function(self, function: str, values: Tensor, node_name: str) -> Tensor:
        """Apply the named function."""
        return self.modules.get(node_name, _FUNCTIONS[function])(values)


class GraphModule(nn.Module):
    """A graph as a module: `forward(rows)` or, for one time step, `forward(state, inputs)`."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.node_modules: dict[str, nn.Module] = {}
        for name, node in graph.nodes.items():
            if isinstance(node, Activation | Link):
                function = "logistic" if node.function == "binary" else node.function
                self.node_modules[name] = TORCH_MODULES[function]()
                self.add_module(name.replace(".", "_"), self.node_modules[name])

    def forward(self, *arguments: Tensor) -> Any:
        """Return the outputs; given a state, the next state and the outputs."""
        backend = TorchBackend(arguments[-1], self.node_modules)
        if len(arguments) == 1:
            return self.graph(arguments[0], backend)
        return self.graph.step(arguments[0], arguments[1], backend)
