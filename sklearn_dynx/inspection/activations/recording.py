"""Record the values of a network's layers, from its dense form or from its torch module."""

from typing import Any

import numpy as np

from sklearn_dynx.adapters.recurrent import CompiledFunction, RecurrentFunction
from sklearn_dynx.base.layers import ActivationRecord, LayerActivations
from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Windows, format_term_name
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.inspection.view import ModelView, is_finite

_MAX_RECORDED_VALUES = 2**22


def record_layers(view: ModelView, X: Any) -> ActivationRecord | None:
    """Return the layers on evenly spaced settled rows, or None if the view cannot reach them."""
    rows = view.read(X)
    indices = rows.sample(len(rows), np.random.default_rng(0))
    stride = len(split_into_blocks(len(indices), view.width + 100, _MAX_RECORDED_VALUES))
    indices = indices[::stride]
    layers: list[LayerActivations] | None = None
    if view.network is not None and is_finite(table := rows[indices]):
        layers = _record_dense_layers(view.network, table, view.names, view.output_names)
    elif rows.signals is not None and isinstance(function := view.function, RecurrentFunction):
        states = function.compute_states(rows.signals, None)[indices]
        inputs = Windows(rows.signals, function.step_terms)[indices]
        layers = _record_step_layers(function, states, inputs, view.output_names)
    elif view.kind != "signals" and view.differentiable(view.model) and is_finite(rows[indices]):
        layers = _record_module_layers(
            view.to_torch(), [rows[indices]], view.names, view.output_names
        )
    return ActivationRecord(layers, indices, "row", indices, rows.output) if layers else None


def _record_step_layers(
    function: RecurrentFunction, states: Array, inputs: Array, output_names: list[str]
) -> list[LayerActivations] | None:
    """Return the layers of one step of a recurrent model."""
    terms, state_names = function.step_terms, [f"state {i}" for i in range(function.n_states)]
    if not isinstance(function, CompiledFunction):
        module = function.make_step_module()
        input_names = state_names + terms.names
        return module and _record_module_layers(module, [states, inputs], input_names, output_names)
    recurrence = function.recurrence
    if recurrence.has_output_state:
        lags = range(1, recurrence.min_rows_for_state + 1)
        state_names = [format_term_name(name, lag) for lag in lags for name in output_names]
    else:
        output_names = [f"next {name}" for name in state_names] + output_names
    mean, scale = (values[terms.inputs] for values in function.input_scaling)
    table = np.hstack([states, (inputs - mean) / scale])
    return _record_dense_layers(recurrence.network, table, state_names + terms.names, output_names)


def _record_dense_layers(
    network: DenseNetwork, table: Array, input_names: list[str], output_names: list[str]
) -> list[LayerActivations]:
    *values, outputs = network.compute_layer_values(table - network.center)
    layers = [LayerActivations("input", "identity", table, {}, input_names)]
    for depth, (weight, _, activation) in enumerate(network.hidden, start=1):
        layers.append(
            LayerActivations(f"hidden {depth}", activation, values[depth], {depth - 1: weight})
        )
    weights = {len(network.hidden): network.layers[-1].weight}
    if network.bypass is not None:
        weights[0] = network.bypass
    names = output_names[-outputs.shape[1] :]
    return [*layers, LayerActivations("output", "identity", outputs, weights, names)]


def _record_module_layers(
    module: Any, arguments: list[Array], input_names: list[str], output_names: list[str]
) -> list[LayerActivations]:
    """Record each leaf submodule with a forward hook.

    A general module has no weight matrix between layers, so the weights into the output are the
    root mean square derivatives of the outputs by each unit.
    """
    import torch

    from sklearn_dynx.graph.torch_backend import TORCH_MODULES

    functions = {type(make_module()): name for name, make_module in TORCH_MODULES.items()}
    leaves = {m: name for name, m in module.named_modules() if name and not list(m.children())}
    captured: dict[Any, torch.Tensor] = {}

    def capture_output(leaf: Any, inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        is_reshaping = isinstance(leaf, torch.nn.Flatten | torch.nn.Unflatten)
        if output.requires_grad and len(output) == len(arguments[0]) and not is_reshaping:
            captured[leaf] = output

    tensors = [torch.tensor(values, requires_grad=True) for values in arguments]
    hooks = [leaf.register_forward_hook(capture_output) for leaf in leaves]
    try:
        with torch.enable_grad():
            outputs = module(*tensors)
            outputs = outputs[1] if isinstance(outputs, tuple) else outputs
            totals = outputs.sum(dim=0).unbind()
    finally:
        for hook in hooks:
            hook.remove()

    def to_table(values: Any) -> Array:
        return torch.cat([value.detach().flatten(1) for value in values], dim=1).numpy()

    def compute_influence(values: list[torch.Tensor]) -> Array:
        options: Any = {"retain_graph": True, "materialize_grads": True}
        gradients = [to_table(torch.autograd.grad(total, values, **options)) for total in totals]
        return np.sqrt(np.mean(np.square(gradients), axis=1)).T

    output_table = to_table([outputs])
    layers = [LayerActivations("input", "identity", np.hstack(arguments), {}, input_names)]
    weights = {0: compute_influence(tensors)}
    for leaf, value in captured.items():
        if not np.array_equal(table := to_table([value]), output_table):
            weights[len(layers)] = compute_influence([value])
            layers.append(
                LayerActivations(leaves[leaf], functions.get(type(leaf), "identity"), table, {})
            )
    return [*layers, LayerActivations("output", "identity", output_table, weights, output_names)]
