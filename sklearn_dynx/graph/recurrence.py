"""A network with feedback as plain arrays: simulation, states and equilibria."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms
from sklearn_dynx.graph import recurrence_kernels as kernels
from sklearn_dynx.graph.dense import DenseNetwork
from sklearn_dynx.graph.graph import INPUT, AffineMap, Graph
from sklearn_dynx.graph.nodes import Affine, Delay, Select

SETTLING_STEPS = 1000
# An equilibrium further from the data than this, in standard deviations, indicates an integrator.
MAX_EQUILIBRIUM_DISTANCE = 30.0


def concatenate_ranges(begins: Array, ends: Array) -> Array:
    """Return the rows of consecutive ranges, one range after another."""
    lengths = ends - begins
    return np.arange(lengths.sum()) + np.repeat(begins - (np.cumsum(lengths) - lengths), lengths)


@dataclass(frozen=True, eq=False)
class Recurrence:
    """One step of a model with feedback, on standardized signals.

    A *run* is a row `(first row of its record, begin, end)`.

    Attributes
    ----------
    network : DenseNetwork
        It reads `[state; lagged inputs]`. It returns `[next state; outputs]`, or with
        `has_output_state` the outputs alone.
    terms : Terms
        The lagged inputs.
    n_outputs : int
    has_output_state : bool
        Whether the state is the past outputs, newest first.
    """

    network: DenseNetwork
    terms: Terms
    n_outputs: int
    has_output_state: bool

    @property
    def n_states(self) -> int:
        """The length of the state."""
        return len(self.network.center) - len(self.terms)

    @property
    def min_rows_for_state(self) -> int:
        """The minimum number of rows of measured outputs that determine the state."""
        return -(-self.n_states // self.n_outputs)

    @property
    def n_lead_rows(self) -> int:
        """The number of leading rows of a record that have a lag before its start."""
        return max(self.has_output_state * self.min_rows_for_state, self.terms.memory)

    @cached_property
    def kernel_arguments(self) -> tuple[Any, ...]:
        """The model in the layout of the compiled kernels."""
        network = self.network
        sizes = np.array([len(network.center)] + [len(layer.bias) for layer in network.layers])
        layers = np.zeros((len(network.layers), sizes[1:].max(), sizes.max() + 1))
        for padded, (weight, bias, _) in zip(layers, network.layers, strict=True):
            padded[: len(bias), : len(weight)], padded[: len(bias), len(weight)] = weight.T, bias
        codes = np.array([kernels.ACTIVATION_CODES[layer.activation] for layer in network.layers])
        bypass = np.zeros((0, 0)) if network.bypass is None else network.bypass.T.copy()
        # Copies, as numba would compile anew for the read-only arrays of a loaded model.
        arrays = network.center.copy(), self.terms.inputs.copy(), self.terms.lags.copy()
        return layers, sizes, codes, bypass, *arrays, self.n_outputs, self.has_output_state

    def to_step_graph(self, input_scaling: Scaling, output_scaling: Scaling) -> Graph:
        """Return the graph of one step, from the lagged inputs to the outputs in user units."""
        mean, scale = (values[self.terms.inputs] for values in input_scaling)
        standardization = AffineMap(mean, 1 / scale, np.zeros(len(mean))).to_graph()
        step = make_step_graph(
            self.network.to_graph(), self.n_states, self.n_outputs, self.has_output_state
        )
        output = Affine({INPUT: output_scaling.scale}, output_scaling.mean)
        return standardization.chain(step).chain(Graph({"prediction": output}))

    def simulate(
        self,
        u: Array,
        runs: Array,
        states: Array,
        *,
        trajectory: Array | None = None,
        last_only: bool = False,
    ) -> Array:
        """Return the outputs of free runs, one after another, or the last of each.

        `states` are advanced in place. `trajectory` receives the state before each row.
        """
        n_rows = len(runs) if last_only else int(np.sum(runs[:, 2] - runs[:, 1]))
        output = np.empty((n_rows, self.n_outputs))
        trajectory = np.empty((0, 0)) if trajectory is None else trajectory
        kernels.simulate(self.kernel_arguments, u, runs, states, output, trajectory, last_only)
        return output

    def compute_sensitivities(
        self,
        u: Array,
        runs: Array,
        states: Array,
        state_jacobians: Array,
        projection: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return outputs and their derivatives, as `kernels.simulate_sensitivities` describes."""
        output = np.empty((int(np.sum(runs[:, 2] - runs[:, 1])), self.n_outputs))
        jacobian = np.empty((output.size, state_jacobians.shape[2]))
        projection = np.empty((0, 0)) if projection is None else projection
        kernels.simulate_sensitivities(
            self.kernel_arguments, projection, u, runs, states, state_jacobians, output, jacobian
        )
        return output, jacobian

    def filter_states(
        self, u: Array, y: Array, run: Array, state: Array, noise_ratio: float
    ) -> Array:
        """Filter along one run, and return the state after each row.

        `noise_ratio` is the variance of the process noise divided by that of the measurement noise.
        """
        n_states, n_outputs = self.n_states, self.n_outputs
        noise_gain = np.eye(n_states + n_outputs, n_outputs if self.has_output_state else n_states)
        if self.has_output_state:
            noise_gain[n_states:] = np.eye(n_outputs)
        noise = noise_ratio * noise_gain @ noise_gain.T + np.diag(
            [0.0] * n_states + [1.0] * n_outputs
        )
        trajectory = np.empty((run[2] - run[1], n_states))
        if n_states:
            kernels.filter_states(self.kernel_arguments, u, y, run, state.copy(), noise, trajectory)
        return trajectory

    def assemble_step_output(self, network_output: Array, state: Array) -> Array:
        """Return `[next state; outputs]` along the first axis."""
        if not self.has_output_state:
            return network_output
        return np.concatenate(
            [np.concatenate([network_output, state])[: self.n_states], network_output]
        )

    def compute_jacobian(self, state: Array, inputs: Array) -> Array:
        """Return the Jacobian of `[next state; outputs]` in `[state; lagged inputs]`."""
        z = np.concatenate([state, inputs[self.terms.inputs]])[None]
        outputs = range(len(self.network.layers[-1].bias))
        network_output = np.vstack([self.network.compute_gradient(z, output) for output in outputs])
        return self.assemble_step_output(network_output, np.eye(self.n_states, z.size))

    def linearize(
        self, state: Array, inputs: Array, min_lags: Array
    ) -> tuple[tuple[Array, Array, Array, Array], Terms]:
        """Linearize as (A, B, C, D), with each input entering at its lag in `min_lags`.

        Older inputs become further states; the second result lists them.
        """
        terms, n_states = self.terms, self.n_states
        lag_ranges = zip(min_lags, terms.lags_per_input, strict=True)
        state_lags = [np.arange(low + 1, lags.max(initial=0) + 1) for low, lags in lag_ranges]
        delayed = Terms(terms.input_names, state_lags)
        size = n_states + len(delayed)

        def find_columns(input_indices: Array, lags: Array) -> Array:
            state_columns = (
                n_states + delayed.find_columns(input_indices, lags) if len(delayed) else 0
            )
            return np.where(lags == min_lags[input_indices], size + input_indices, state_columns)

        system = np.zeros((size + self.n_outputs, size + len(min_lags)))
        rows = np.append(np.arange(n_states), size + np.arange(self.n_outputs))
        columns = np.append(np.arange(n_states), find_columns(terms.inputs, terms.lags))
        system[np.ix_(rows, columns)] = self.compute_jacobian(state, inputs)
        system[np.arange(n_states, size), find_columns(delayed.inputs, delayed.lags - 1)] = 1
        top, bottom = system[:size], system[size:]
        return (top[:, :size], top[:, size:], bottom[:, :size], bottom[:, size:]), delayed

    def find_equilibrium(self, inputs: Array) -> Array | None:
        """Return the steady state for constant `inputs`, or None if there is none."""
        n_states = self.n_states
        states = np.zeros((1, n_states))
        u = np.tile(inputs, (SETTLING_STEPS, 1))
        self.simulate(u, np.array([[0, 0, SETTLING_STEPS]]), states, last_only=True)
        state, max_distance = states[0], MAX_EQUILIBRIUM_DISTANCE * max(np.abs(inputs).max(), 1.0)
        for _ in range(30):
            if not np.all(np.abs(state) < 100 * max_distance):
                return None
            z = np.concatenate([state, inputs[self.terms.inputs]])
            residual = self.assemble_step_output(self.network(z[None])[0], state)[:n_states] - state
            if np.all(np.abs(residual) <= 1e-13 * max(np.abs(state).max(initial=0), 1.0)):
                return state if np.all(np.abs(state) < max_distance) else None
            transition = self.compute_jacobian(state, inputs)[:n_states, :n_states]
            state = state + np.linalg.lstsq(np.eye(n_states) - transition, residual, rcond=None)[0]
        return None

    def compute_saturated_transition(self) -> Array:
        """Return the state's transition matrix when every unit saturates.

        If it is stable, bounded inputs give bounded outputs, for any weights of the hidden units.
        """
        network, n_states = self.network, self.n_states
        transition = np.eye(len(network.center), n_states).T
        for weight, _, activation in network.layers:
            transition = transition @ weight * (activation == "identity")
        if network.bypass is not None:
            transition = transition + network.bypass[:n_states]
        return self.assemble_step_output(transition.T, np.eye(n_states))[:n_states]


def make_step_graph(network: Graph, n_states: int, n_outputs: int, has_output_state: bool) -> Graph:
    """Close the feedback loop around a network of `[state; lagged inputs]`, as in `Recurrence`."""
    if has_output_state:
        lags, columns = np.divmod(np.arange(n_states), n_outputs)
        state = Delay("step output", n_outputs, columns, lags + 1)
    else:
        state = Delay("next state", n_states)
    # `chain` validates each source, so "state" is a placeholder until the delay's source exists.
    regressors = Graph({"state": Select([INPUT]), "regressors": Select(["state", INPUT])})
    open_loop = regressors.chain(network)
    nodes = open_loop.nodes | {"state": state}
    if not has_output_state:
        nodes["next state"] = Select([open_loop.output_name], np.arange(n_states))
    nodes["step output"] = Select([open_loop.output_name], np.arange(-n_outputs, 0))
    return Graph(nodes)


def compute_spectral_radius(matrix: Array) -> float:
    """Return the largest absolute eigenvalue; infinity if the matrix is not finite."""
    if not np.isfinite(matrix).all():
        return np.inf
    return float(np.abs(np.linalg.eigvals(matrix)).max(initial=0.0))
