"""Convert a fitted curve model to a torch module or a graph, in the user's units."""

import copy
from typing import Literal, NamedTuple

import numpy as np
import torch

from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.graph import INPUT, Graph
from sklearn_dynx.graph.nodes import Activation, Affine, Convolution, Link, Node, Pooling, Select
from sklearn_dynx.training.machines.branches import N_POOLS, DenseBranch, MachineNetwork, TimeBranch
from sklearn_dynx.training.tensors import to_numpy


class OutputHead(NamedTuple):
    """The map `output @ weight + bias` from the network's output to targets or class logits."""

    weight: Array
    bias: Array
    has_softmax: bool


class CurveModule(torch.nn.Module):
    """Map flattened curves to predictions or class probabilities, with a copy of `network`."""

    def __init__(self, network: MachineNetwork, scaling: Scaling, head: OutputHead) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.scaling, self.head = scaling, head

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Return the outputs, (n_rows, n_outputs), on the device of `rows`."""
        if not rows.isfinite().all():
            raise ValueError("A machine is differentiable only on curves without gaps or padding.")
        curves = rows.to(self.network.intercept.device).reshape(
            len(rows), len(self.scaling.mean), -1
        )
        mean, scale, weight, bias = map(curves.new_tensor, (*self.scaling, *self.head[:2]))
        lengths = torch.full((len(rows),), curves.shape[2], device=curves.device)
        output = self.network((curves - mean) / scale, lengths) @ weight + bias
        return (output.softmax(dim=1) if self.head.has_softmax else output).to(rows.device)


def build_graph(network: MachineNetwork, scaling: Scaling, head: OutputHead, n_times: int) -> Graph:
    """Return the graph of `CurveModule` for curves of `n_times` points."""
    mean, scale = (np.broadcast_to(values, (len(values), n_times)).ravel() for values in scaling)
    nodes: dict[str, Node] = {
        "centered": Affine({INPUT: None}, -mean),
        "standardized": Affine({"centered": 1 / scale}, np.zeros(len(mean))),
    }
    readouts: dict[str, Array | None] = {}
    for index, branch in enumerate(copy.deepcopy(network.branches)):
        prefix = f"random {index} " if index else ""
        if isinstance(branch, DenseBranch):
            readouts |= _add_dense_branch(nodes, prefix, branch)
        else:
            readouts |= _add_time_branch(nodes, prefix, branch, n_times)
    nodes["readout"] = Affine(readouts, to_numpy(network.intercept).copy())
    nodes["output"] = Affine({"readout": head.weight}, head.bias)
    if head.has_softmax:
        nodes["probabilities"] = Link("output", "softmax")
    return Graph(nodes)


def _add_dense_branch(nodes: dict[str, Node], prefix: str, branch: DenseBranch) -> dict[str, Array]:
    """Add the nodes of `branch`, and return the readout weights by source node."""
    machine, axes, state = branch.machine, to_numpy(branch.axes), [f"{prefix}scores"]
    projection = axes.T * to_numpy(branch.gains)
    nodes[state[0]] = Affine({"standardized": projection}, np.zeros(len(axes)))
    if branch.n_channels is not None:
        nodes[f"{prefix}whitened"] = Affine({state.pop(): axes}, np.zeros(machine.n_inputs))
        state.append(f"{prefix}whitened")
    for layer, weight in enumerate(machine.weights, start=1):
        blocks = np.split(to_numpy(weight)[..., 0].T, machine.offsets[1:layer])
        bias, name = (
            to_numpy(machine.bias[machine.get_hidden_slice(layer)]),
            f"{prefix}hidden {layer}",
        )
        nodes[f"{name} y"] = Affine(dict(zip(state, blocks, strict=True)), bias)
        nodes[name] = Activation(f"{name} y", machine.activation)
        state.append(name)
    first = int(branch.n_channels is None)
    blocks = np.split(to_numpy(branch.readout), np.cumsum(machine.layer_sizes[first:-1], dtype=int))
    return dict(zip(state[first:], blocks, strict=True))


def _add_time_branch(
    nodes: dict[str, Node], prefix: str, branch: TimeBranch, n_times: int
) -> dict[str, Array]:
    """Add the nodes of `branch`, and return the readout weights by source node.

    Recurrent taps read the previous pass over the layers, so each pass makes one more time block
    exact. They reach only padding in the first block, so the first pass omits them.
    """

    def add_node(name: str, node: Node) -> str:
        nodes[prefix + name] = node
        return prefix + name

    machine, x = branch.machine, "standardized"
    if branch.difference_scale is not None:
        kernel = np.eye(machine.n_inputs)[..., None] * [1, -1] / branch.difference_scale
        x = add_node("differences", Convolution(x, kernel, np.arange(2), "edge"))
    padding: Literal["edge", "zero"] = "edge" if machine.pad_with_edge else "zero"
    z: list[str] = []
    for block in range(-(-n_times // (machine.time_block or n_times))):
        previous_z, y, z = z, [x], [x]
        for layer in range(1, len(machine.layer_sizes)):
            name, terms = f"pass {block} hidden {layer}", []
            for connection, weight in zip(machine.connections, machine.weights, strict=True):
                sources, lags = previous_z if connection.lags[0] else z, np.array(connection.lags)
                if connection.layer == layer and sources:
                    source = add_node(f"{name} sources {lags[0]}", Select(list(sources)))
                    convolution = Convolution(source, to_numpy(weight), lags, padding)
                    terms.append(add_node(f"{name} taps {lags[0]}", convolution))
            bias = to_numpy(machine.bias[machine.get_hidden_slice(layer)]).repeat(n_times)
            y.append(add_node(f"{name} y", Affine(dict.fromkeys(terms), bias)))
            z.append(add_node(name, Activation(y[-1], machine.activation)))
    first, mean_weights = int(not branch.pools_input), np.full(n_times, 1 / n_times)
    all_y, all_z = add_node("y", Select(y[first:])), add_node("z", Select(z[first:]))
    cosine = np.cos(np.pi * (np.arange(n_times) + 0.5) / n_times)
    rectified = add_node("relu", Activation(all_y, "relu"))
    pools = [
        add_node("mean", Pooling(all_z, "sum", mean_weights)),
        add_node("cosine", Pooling(all_z, "sum", cosine / n_times)),
        add_node("mean relu", Pooling(rectified, "sum", mean_weights)),
        add_node("max", Pooling(all_y, "max", np.ones(n_times))),
    ]
    return dict(zip(pools, np.split(to_numpy(branch.readout), N_POOLS), strict=True))
