"""Integrating plants: model the first differences of the outputs, and accumulate them.

The increments of a servo's position or a vessel's level do not depend on that output. A network
that is fitted to the output itself memorizes the training trajectory instead of the increments.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.initial_states import StatePrior
from sklearn_dynx.signals.feedback.linear_initialization import impute_masked_outputs
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.segments import SimulationSegments
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem


def find_integrating_outputs(linear: NetworkStructure, max_record_length: int) -> Array:
    """Return a mask of the outputs in which a pole of `linear` near 1 is observable."""
    model = linear.to_recurrence()
    n_states, n_inputs = model.n_states, len(model.terms.input_names)
    jacobian = model.compute_jacobian(np.zeros(n_states), np.zeros(n_inputs))
    poles, modes = np.linalg.eig(jacobian[:n_states, :n_states])
    min_time_constant = max(SEARCH.integrator_time_fraction * max_record_length, 100)
    slow_modes = modes[:, np.abs(poles - 1) * min_time_constant < 1]
    gains = np.abs(jacobian[n_states:, :n_states] @ slow_modes)
    return (gains > SEARCH.min_relative_mode_gain * gains.max(axis=0)).any(axis=1)


def difference_outputs(data: TrainingData, mask: Array) -> tuple[OutputDifferencing, TrainingData]:
    """Difference the outputs in `mask`. A difference has weight only if both rows are measured."""
    y = impute_masked_outputs(data.y, data.measurement_weight)
    y = y - mask * np.vstack([y[:1], y[:-1]])
    is_valid = (data.signals.record_offsets > 0) & (np.roll(data.measurement_weight, 1) > 0)
    scaling = Scaling.from_values(y[is_valid])
    weights = data.weight * is_valid, data.measurement_weight * is_valid
    differenced = TrainingData(data.signals, scaling.standardize(y), *weights)
    return OutputDifferencing(mask, scaling), differenced


class OutputDifferencing(NamedTuple):
    """The mask of the differenced outputs, and the scaling that follows differencing."""

    mask: Array
    scaling: Scaling

    def integrate_model(
        self, model: NetworkStructure, data: SimulationSegments
    ) -> tuple[NetworkStructure, StatePrior]:
        """Return the model of the original outputs, and the prior of its states on `data`.

        The previous outputs join the state, and are added to the next with a weight of exactly 1.
        """
        selector, n_terms = np.eye(model.n_outputs)[self.mask], len(model.terms)
        make_maps = self._make_narx_maps if model.has_output_state else self._make_state_space_maps
        # With the new state x, the old state is `x @ input_map + offset` and the running sums are
        # `x @ sum_map`. The new network returns `old network @ output_map + sums @ carry`.
        input_map, offset, sum_map, output_map, carry = make_maps(model.n_states, selector)
        input_map = block_diag(input_map, np.eye(n_terms))
        offset = np.append(offset, np.zeros(n_terms))
        network = model.to_recurrence().network
        network = network.prepend_affine(np.zeros(len(input_map)), input_map, offset)
        n_state_outputs = len(output_map) - model.n_outputs
        network = network.rescale_outputs(
            np.append(np.ones(n_state_outputs), self.scaling.scale),
            np.append(np.zeros(n_state_outputs), self.scaling.mean),
        )
        direct = np.pad(sum_map @ carry, ((0, n_terms), (0, 0)))
        weight, bias = network.layers[-1].weight @ output_map, network.layers[-1].bias @ output_map
        if network.bypass is None:
            network = DenseNetwork([Layer(weight + direct, bias)], network.center)
        else:
            layers = [*network.hidden, Layer(weight, bias)]
            network = DenseNetwork(layers, network.center, network.bypass @ output_map + direct)
        structure = replace(
            model,
            template=network,
            center=network.center,
            projection=np.eye(len(input_map)),
            trainable=np.flatnonzero(network.get_flat_weights()),
            weight_scale=1.0,
        )
        problem = SimulationProblem(structure, data)
        problem.accept_weights(structure.get_weights())
        levels = (
            np.tile(selector, len(sum_map) // model.n_outputs).T
            if model.has_output_state
            else sum_map
        )
        return structure, problem.prior.marginalize_directions(levels)

    def _make_narx_maps(self, n_states: int, selector: Array) -> tuple[Array, ...]:
        """Return the maps for a NARX model, which needs one more output lag."""
        n_outputs, n_lags = len(self.mask), n_states // len(self.mask)
        size, scale = n_states + n_outputs, np.tile(self.scaling.scale, n_lags)
        input_map = np.eye(size, n_states)
        input_map -= np.eye(size, n_states, -n_outputs) * np.tile(self.mask, n_lags)
        offset = -np.tile(self.scaling.mean, n_lags) / scale
        sum_map = np.eye(size, n_outputs) @ selector.T
        return input_map / scale, offset, sum_map, np.eye(n_outputs), selector

    def _make_state_space_maps(self, n_states: int, selector: Array) -> tuple[Array, ...]:
        """Return the maps for a state-space model, which needs one more state for each sum."""
        size = n_states + len(selector)
        to_sums_and_outputs = np.hstack([selector.T, np.eye(len(self.mask))])
        output_map = block_diag(np.eye(n_states), to_sums_and_outputs)
        carry = np.pad(selector @ to_sums_and_outputs, ((0, 0), (n_states, 0)))
        sum_map = np.eye(size)[:, n_states:]
        return np.eye(size, n_states), np.zeros(n_states), sum_map, output_map, carry
