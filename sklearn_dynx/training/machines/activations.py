"""Record the layer activations of a machine network."""

import numpy as np
import torch

from sklearn_dynx.base.layers import ActivationRecord, LayerActivations
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.curves import CurveLayout
from sklearn_dynx.training.machines.branches import Branch, MachineNetwork, TimeBranch
from sklearn_dynx.training.machines.protocols import MachineInputs
from sklearn_dynx.training.tensors import to_numpy

MAX_RECORDED_VALUES = 2**22
MAX_UNITS_PER_RANDOM_BRANCH = 8


@torch.no_grad()
def record_branch_layers(
    branch: Branch, curves: Array, mask: Array, input_names: list[str]
) -> tuple[list[LayerActivations], dict[int, Array]]:
    """Return the layers where the (n_times, n_curves) `mask` is True, and their readout weights.

    A convolution is summarized by its tap of the largest magnitude, and a pooled readout by
    its weights on the first pool.
    """
    machine, offsets = branch.machine, branch.machine.offsets
    x = branch.transform_input(branch.readout.new_tensor(curves))
    state = to_numpy(torch.cat([x, machine.apply_activation(machine(x))]))[:, mask].T
    input_values, *hidden_values = np.split(state, offsets[1:-1], axis=1)
    layers = [LayerActivations("input", "identity", input_values, {}, input_names)]
    for layer, values in enumerate(hidden_values, start=1):
        layers.append(LayerActivations(f"hidden {layer}", machine.activation, values, {}))
    for connection, weight in zip(machine.connections, machine.weights, strict=True):
        largest = to_numpy(weight.gather(2, weight.abs().argmax(dim=2, keepdim=True))[..., 0].T)
        for source in range(offsets.index(connection.n_sources)):
            block = largest[offsets[source] : offsets[source + 1]]
            layers[connection.layer].weights.setdefault(source, block)
    return layers, dict(enumerate(np.split(to_numpy(branch.readout), offsets[1:])[:-1]))


@torch.no_grad()
def record_network_layers(
    network: MachineNetwork, inputs: MachineInputs, output: Array, layout: CurveLayout
) -> ActivationRecord:
    """Return the trained layers, one layer with a few units of each random branch, and `output`."""
    trained, *random_branches = network.branches
    has_time_axis, (n_curves, _, n_times) = isinstance(trained, TimeBranch), inputs.curves.shape
    n_steps = n_times if has_time_axis else 1
    n_units = trained.machine.offsets[-1] + MAX_UNITS_PER_RANDOM_BRANCH * len(random_branches)
    rows = np.arange(0, n_curves, -(-n_curves * n_units * n_steps // MAX_RECORDED_VALUES))
    mask, names = np.arange(n_steps)[:, None] < inputs.lengths[rows], layout.channels
    if not has_time_axis:
        names = [f"{time:.4g}" for time in layout.grid[:n_times]] * len(layout.channels)
    layers, readouts = record_branch_layers(trained, inputs.curves[rows], mask, names)
    if random_branches:
        curves, states, weights = network.intercept.new_tensor(inputs.curves[rows]), [], []
        for branch in random_branches:
            y = branch.machine(branch.transform_input(curves))[:MAX_UNITS_PER_RANDOM_BRANCH]
            states.append(to_numpy(branch.machine.apply_activation(y))[:, mask].T)
            weights.append(to_numpy(branch.readout[: len(y)]))
        readouts[len(layers)] = np.vstack(weights)
        layers.append(LayerActivations("random", "logistic", np.hstack(states), {}))
    times, curve_indices = np.nonzero(mask)
    rows, n_outputs = rows[curve_indices], len(network.intercept)
    layers.append(LayerActivations("output", "identity", output[rows, -n_outputs:], readouts))
    if has_time_axis:
        return ActivationRecord(layers, times, "point", rows, output)
    return ActivationRecord(layers, rows, "curve", rows, output)
