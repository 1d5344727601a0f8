"""The base class of the estimators that are built on a parametric machine."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags

from sklearn_dynx.base._compat import Interval, StrOptions
from sklearn_dynx.base.limits import (
    MAX_LAG,
    MAX_TABLE_BYTES,
    check_limit,
    check_memory,
    split_into_blocks,
)
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.curves import CurveLayout
from sklearn_dynx.training.estimator import NetworkEstimator
from sklearn_dynx.training.machines import sensitivity
from sklearn_dynx.training.machines.network import ACTIVATIONS, Machine
from sklearn_dynx.training.machines.protocols import MachineInputs
from sklearn_dynx.training.tensors import to_numpy

# The state of one batch has at most this many values, so that it stays in the CPU cache.
MAX_STATE_VALUES = 2**19

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
CONVOLUTION_CONSTRAINTS = {
    "n_taps": [_POSITIVE_INTEGER],
    "time_block": [_POSITIVE_INTEGER, StrOptions({"auto"}), None],
    "dilation": [_POSITIVE_INTEGER, StrOptions({"auto"})],
}


class MachineModel(NetworkEstimator):
    """Base of the estimators whose module is a `MachineNetwork`. It is a `SensitivityModel`."""

    activation: str
    alpha: float
    dilation: int | str
    hidden_layer_sizes: Any
    layout_: CurveLayout
    learning_rate: float
    max_iter: int | None
    n_taps: int
    random_state: Any
    smoothness: float
    solver: str
    time_block: int | str | None

    _has_time_axis = True
    model_tags = ModelTags("curves", is_expensive=True)
    parameter_constraints: ClassVar = NetworkEstimator.parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "smoothness": [Interval(Real, 0, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "solver": [StrOptions({"adam", "lbfgs"})],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
    }

    @property
    def n_parameters_(self) -> int:
        """The number of weights, the random ones included."""
        return sum(weight.numel() for weight in self.module_.parameters())

    def standardize_inputs(self, X: Any) -> MachineInputs:
        """Validate X and return the input of the network."""
        raise NotImplementedError

    def predict_standardized(self, inputs: MachineInputs) -> Array:
        """Return class probabilities, targets or standardized forecasts, a row for each curve."""
        return self._transform_output(self._run_network(inputs))

    def compute_sensitivity(self, X: Any, moments: Array | None) -> dict[str, Any]:
        """Return the fields of a `SensitivityMap` by name, except `weighted`."""
        inputs = self.standardize_inputs(X)
        trained, *random_machines = (branch.machine for branch in self.module_.branches)
        names = [f"layer {layer}" for layer in range(1, len(trained.layer_sizes))]
        n_random_units = sum(machine.n_units for machine in random_machines)
        layers = np.repeat([*names, "random"], [*trained.layer_sizes[1:], n_random_units])
        n_curves, _, n_times = inputs.curves.shape
        shape = n_curves, len(layers), n_times if self._has_time_axis else 1
        n_doubles = np.prod(shape) // 2
        check_memory("The sensitivities", n_doubles, MAX_TABLE_BYTES, "Explain fewer curves.")
        values = np.empty(shape, dtype=np.float32)
        profile = self.compute_sensitivity_profile(inputs, moments, values)
        is_padding = np.arange(n_times) >= inputs.lengths[:, None]
        if self._has_time_axis:
            np.copyto(values, np.nan, where=is_padding[:, None])
        signal, labels = self._get_displayed_signal(X, inputs)
        return labels | {
            "values": values if self._has_time_axis else values[..., 0],
            "profile": np.where(is_padding, np.nan, profile),
            "signal": np.where(is_padding[:, None], np.nan, signal),
            "layers": layers,
        }

    def compute_sensitivity_profile(
        self, inputs: MachineInputs, moments: Array | None, unit_values: Array | None = None
    ) -> Array:
        """Return the sensitivity at each input point; write each unit's into `unit_values`."""
        network, (n_curves, _, n_times) = self.module_, inputs.curves.shape
        profile = np.empty((n_curves, n_times))
        if moments is not None:
            output_weights = self._compute_output_weights(self._run_network(inputs))
        for rows, batch in self._iterate_batches(inputs):
            if moments is None:
                values = sensitivity.compute_unit_slopes(network, batch[0])
                profile[rows] = network.project_to_points(values, n_times)
            else:
                weights, curves = output_weights[rows], inputs.curves[rows]
                values, gradient = sensitivity.compute_output_gradients(network, *batch, weights)
                profile[rows] = sensitivity.compute_gradient_profile(gradient, curves, moments)
            if unit_values is not None:
                unit_values[rows] = values
        return profile

    def _transform_output(self, output: Array) -> Array:
        """Convert the output of the network to the result of `predict_standardized`."""
        raise NotImplementedError

    def _get_displayed_signal(self, X: Any, inputs: MachineInputs) -> tuple[Array, dict[str, Any]]:
        """Return the `signal` of a `SensitivityMap`, and its `grid`, `time_name` and `channels`."""
        raise NotImplementedError

    def _compute_output_weights(self, output: Array) -> Array:
        """Return the weights of the sum of outputs that the weighted sensitivity differentiates."""
        return np.full(output.shape, 1 / output[0].size)

    def _make_time_machine(
        self, layer_sizes: list[int], n_times: int, rng: np.random.Generator
    ) -> Machine:
        """Resolve `dilation` and `time_block`. With "auto", the longest lag is one block."""
        quarter, n_layers = -(-n_times // 4), len(layer_sizes) - 1
        if isinstance(self.dilation, str):
            max_dilation = -(-quarter // max(self.n_taps - 1, 1))
            dilations = np.geomspace(max_dilation, 1, n_layers)[::-1].round().astype(int).tolist()
        else:
            dilations = [int(self.dilation)] * n_layers
        check_limit("The longest lag", (self.n_taps - 1) * dilations[-1], MAX_LAG)
        time_block = quarter if isinstance(self.time_block, str) else self.time_block
        return Machine(layer_sizes, rng, self.n_taps, dilations, time_block, self.activation)

    def _iterate_batches(
        self, inputs: MachineInputs, machine: Machine | None = None
    ) -> Iterator[tuple[slice, tuple[torch.Tensor, torch.Tensor]]]:
        """Yield rows and their tensors, sized for `machine` or else for the fitted network."""
        if machine is None:
            device = self.net_.device
            n_units = max(branch.machine.offsets[-1] for branch in self.net_.module_.branches)
        else:
            device, n_units = self.device, machine.n_units
        n_steps = inputs.curves.shape[2] if self._has_time_axis else 1
        for rows in split_into_blocks(len(inputs.curves), n_units * n_steps, MAX_STATE_VALUES):
            curves, lengths = map(torch.from_numpy, inputs.select_rows(rows))
            yield rows, (curves.to(device), lengths.to(device))

    @torch.no_grad()
    def _run_network(self, inputs: MachineInputs) -> Array:
        batches = self._iterate_batches(inputs)
        return np.concatenate([to_numpy(self.net_.module_(*batch)) for _, batch in batches])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags
