"""The steps of the structure search: linear refinement, order selection and hidden layers."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.signals.estimator import TrainingData
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.error_whitening import whiten_errors
from sklearn_dynx.signals.feedback.initial_states import StatePrior, fit_initial_states
from sklearn_dynx.signals.feedback.network import FeedbackNetwork, NetworkStructure
from sklearn_dynx.signals.feedback.segments import SimulationSegments
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem
from sklearn_dynx.training.levenberg_marquardt import LevenbergMarquardt, get_flat_weights


def list_arx_orders(max_order: int, data: TrainingData) -> list[int]:
    """Return the orders up to `max_order` that are within the weight limit; at least order 1."""
    n_outputs = data.y.shape[1]
    weights_per_order = (len(data.signals.names) + n_outputs) * n_outputs
    max_order = max(min(max_order, SEARCH.max_arx_weights // weights_per_order), 1)
    return [order for order in SEARCH.orders if order <= max_order]


def refine_linear_model(
    structure: NetworkStructure, data: SimulationSegments, robust: bool
) -> NetworkStructure:
    """Minimize the simulation error of a linear model, starting from its current weights."""
    structure = precondition_weights(structure, data)
    module, problem = FeedbackNetwork(structure), SimulationProblem(structure, data)
    no_decay = np.full(len(module.weights), -1)
    optimizer = LevenbergMarquardt(module.parameters(), groups=no_decay, robust=robust, window=2)
    loss = problem if robust else whiten_errors(problem, structure.get_weights())
    for _ in range(15):
        optimizer.step(loss)
        if optimizer.has_converged:
            break
    return structure.with_weights(get_flat_weights(module.parameters()))


def precondition_weights(structure: NetworkStructure, data: SimulationSegments) -> NetworkStructure:
    """Rescale the weights so that the RMS sensitivity of the outputs to each is at most 1.

    Feedback can amplify a weight by 1e6, while damping and weight decay are isotropic.
    """
    structure = replace(structure, weight_scale=1.0)
    problem, theta = SimulationProblem(structure, data), structure.get_weights()
    problem.accept_weights(theta)
    energy = sum(np.einsum("ij,ij->j", block, block) for block in problem.iterate_jacobian(theta))
    return replace(structure, weight_scale=1 / np.sqrt(np.maximum(energy / problem.target.size, 1)))


def simulate_segments(
    structure: NetworkStructure, prior: StatePrior | None, data: SimulationSegments, u: Array
) -> tuple[Array, SimulationProblem]:
    """Simulate on the inputs `u`, from initial states that are estimated from `data`."""
    problem, model = SimulationProblem(structure, data), structure.to_recurrence()
    if prior is None:
        problem.accept_weights(structure.get_weights())
        states = problem.initial_states
    else:
        states = fit_initial_states(model, prior, data[:3], problem.warm_up_runs).states
    return model.simulate(u, problem.runs, states), problem


def compute_simulation_error(
    structure: NetworkStructure, prior: StatePrior | None, data: SimulationSegments, robust: bool
) -> float:
    """Return the mean squared free-run error; with `robust`, the squared mean absolute error."""
    outputs, problem = simulate_segments(structure, prior, data, data.u)
    errors = np.abs(outputs - problem.target)
    if not np.all(errors < 1e100):
        return np.inf
    power = 1 if robust else 2
    return float(np.average(np.mean(errors**power, axis=1), weights=problem.weight)) ** (2 / power)


def compute_improvement_threshold(validation: SimulationSegments) -> float:
    """Return the error ratio that a larger model must reach: one standard error below 1."""
    variance = SEARCH.error_correlation_rows / np.count_nonzero(validation.loss_weight)
    return float(np.clip(1 - np.sqrt(variance), *SEARCH.improvement_threshold_range))


def select_model_order(
    orders: Iterable[int],
    compute_error: Callable[[int], float],
    threshold: float,
    target_error: float | None = None,
) -> int:
    """Return the lowest order whose error, times `threshold`, is at most the minimum error.

    The search stops at `target_error` or, if that is None, after three orders without improvement.
    """
    errors: dict[int, float] = {}
    for order in orders:
        errors[order] = compute_error(order) + 1e-12
        earlier_error = min(list(errors.values())[:-3], default=np.inf)
        has_stalled = min(errors.values()) > threshold * earlier_error
        if has_stalled if target_error is None else threshold * errors[order] < target_error:
            break
    return next(order for order in errors if threshold * errors[order] <= min(errors.values()))


def add_hidden_layer(
    linear: NetworkStructure, n_hidden: int, rng: np.random.Generator, is_input_affine: bool = False
) -> NetworkStructure:
    """Add tanh units, with zero output weights, in parallel with a linear model.

    With `is_input_affine`, they read only the state.
    """
    ((weight, bias, _),) = linear.template.layers
    projection, n_connected = linear.projection, len(weight)
    if is_input_affine:
        # Rotate the features so that the first `n_connected` are independent of the inputs.
        input_rows = projection[linear.n_states :]
        rotation = np.linalg.svd(input_rows)[2][::-1].T
        projection, weight = projection @ rotation, rotation.T @ weight
        n_connected = max(len(weight) - int(np.linalg.matrix_rank(input_rows)), 1)
    # Whitening amplifies low-variance directions, so initialize along the high-variance ones.
    norms, is_connected = np.linalg.norm(projection, axis=0), np.arange(len(weight)) < n_connected
    scale = np.divide(1, norms, out=np.ones_like(norms), where=norms > 0) * is_connected
    scale /= np.linalg.norm(scale)
    hidden_weight = rng.standard_normal((len(weight), n_hidden)) * scale[:, None]
    hidden = Layer(hidden_weight, 0.5 * rng.standard_normal(n_hidden), "tanh")
    layers = [hidden, Layer(np.zeros((n_hidden, len(bias))), bias)]
    template = DenseNetwork(layers, linear.template.center, weight)
    frozen = np.flatnonzero(np.tile(np.append(~is_connected, False), n_hidden))
    indices = np.arange(len(template.get_flat_weights()))
    trainable = np.delete(indices, frozen) if is_input_affine else None
    return replace(
        linear, template=template, projection=projection, trainable=trainable, weight_scale=1.0
    )


def make_decay_groups(structure: NetworkStructure) -> Array:
    """Return each weight's decay group: one for each input and each output of the hidden layer.

    The linear path is in group -1, which has no decay.
    """
    template = structure.template
    if template.bypass is None:
        return np.full(len(structure.get_weights()), -1)
    n_features, n_hidden = template.layers[0].weight.shape
    n_targets = template.bypass.shape[1]
    output = np.full((n_targets, n_hidden + 1), -1)
    output[:, :-1] = n_features + 1 + np.arange(n_targets)[:, None]
    hidden = np.tile(np.arange(n_features + 1), n_hidden)
    groups = np.concatenate([hidden, output.ravel(), np.full(template.bypass.size, -1)])
    return structure.select_trainable(groups)
