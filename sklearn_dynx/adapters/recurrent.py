"""A model with feedback as a function of a window and of the state at its start."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_dynx.adapters.window_function import WindowFunction, WindowOptions
from sklearn_dynx.base.protocols import (
    DifferentiableModel,
    GraphConvertible,
    StatefulModel,
    implements_protocol,
)
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.graph.folding import fold_step
from sklearn_dynx.graph.simulation import Step, simulate_steps

if TYPE_CHECKING:
    from sklearn_dynx.graph.recurrence import Recurrence

MAX_MEMORY = 2_000
DEFAULT_RECENT_LAGS = 50
# The fraction of the impulse response's energy that a window may leave out.
MAX_TAIL_ENERGY = 1e-6
# Below this energy of the standardized linear response, the states determine the memory.
MIN_RESPONSE_ENERGY = 1e-4

type StateFunction = Callable[[Signals, Array | None], Array]


class RecurrentFunction(WindowFunction):
    """Simulate each window from the state that the model had at its start.

    The history columns hold that state, the inputs before the window that a step still reads, and
    the number of the window's rows that lie inside their record. `step_terms` are the lagged
    inputs of one step, and `compute_states` returns the state before each row of some signals.
    """

    def __init__(
        self,
        step_terms: Terms,
        n_states: int,
        compute_states: StateFunction,
        response_energy: Array | None,
        options: WindowOptions,
    ) -> None:
        self.step_terms, self.n_states, self.compute_states = step_terms, n_states, compute_states
        n_lags = self._select_lag_count(response_energy, options.whole)
        names = step_terms.input_names
        self.terms = Terms.from_lags(n_lags if options.lags is None else options.lags, names)
        self.n_history = n_states + len(names) * step_terms.memory + 1

    def _select_lag_count(self, energy: Array | None, is_whole: bool) -> int:
        n_lags = MAX_MEMORY + 1
        if energy is not None and np.isfinite(energy).all():
            tail = np.cumsum(energy[::-1])[::-1]
            n_lags = int(np.count_nonzero(tail > MAX_TAIL_ENERGY * tail[0])) - 1
        if not is_whole:
            return max(min(n_lags, DEFAULT_RECENT_LAGS), self.step_terms.memory)
        if n_lags > MAX_MEMORY:
            raise ValueError(
                "This model has no Volterra series: its impulse response does not die out "
                f"within {MAX_MEMORY:,} samples. It integrates, oscillates or drifts. "
                "Model the output's differences, or use linearize()."
            )
        return max(n_lags, self.step_terms.memory)

    def compute_history(self, signals: Signals, y: Array | None = None) -> Array:
        """Return the history columns of every row."""
        n_earlier_rows = np.minimum(signals.record_offsets, self.terms.memory)
        columns = [self.compute_states(signals, y)[np.arange(len(signals)) - n_earlier_rows]]
        if self.step_terms.memory:
            older_lags = self.terms.memory + 1 + np.arange(self.step_terms.memory)
            older_terms = Terms(signals.names, [older_lags] * len(signals.names))
            columns.append(Windows(signals, older_terms)[:])
        return np.column_stack([*columns, n_earlier_rows + 1])

    def find_input_columns(self, inputs: Array, lags: Array) -> Array:
        """Return the column of a row that holds each (input, lag) pair."""
        length, older_start = self.terms.memory + 1, len(self.terms) + self.n_states
        older_columns = older_start + inputs * self.step_terms.memory + lags - length
        return np.where(lags < length, inputs * length + lags, older_columns)

    def simulate_windows(self, rows: Any, steps: Sequence[Step], where: Any) -> Any:
        """Return the last output of each window, given a step for each lag from the oldest."""

        def step_inside_record(state: Any, lag: int) -> tuple[Any, Any]:
            columns = self.find_input_columns(self.step_terms.inputs, self.step_terms.lags + lag)
            next_state, outputs = steps[-1 - lag](state, rows[:, columns])
            return where(rows[:, -1:] > lag + 0.5, next_state, state), outputs

        state = rows[:, len(self.terms) : len(self.terms) + self.n_states]
        *_, (_, outputs) = simulate_steps(step_inside_record, state, range(len(steps))[::-1])
        return outputs

    def make_step_module(self) -> Any:
        """Return a new torch module of one step, or None if the model has none."""
        raise NotImplementedError

    def to_torch(self) -> Any:
        """Return the unrolled simulation as a torch module."""
        from sklearn_dynx.adapters.torch_windows import WindowSimulation

        steps = [self.make_step_module() for _ in range(self.terms.memory + 1)]
        return None if steps[0] is None else WindowSimulation(self, steps)


class SteppedFunction(RecurrentFunction):
    """The general path, for any `StatefulModel`."""

    def __init__(self, model: StatefulModel, sample: Signals, options: WindowOptions) -> None:
        self.model = model
        mean, scale = Scaling.from_values(sample.values)
        # Run 0 is the reference; run j + 1 gets an impulse of one deviation in input j.
        inputs = np.tile(mean, (2 * MAX_MEMORY, len(mean) + 1, 1))
        state = model.make_initial_state(inputs[0].copy())
        inputs[0, 1:] += np.diag(scale)
        with np.errstate(all="ignore"):
            outputs = np.array([y for _, y in simulate_steps(model.step, state, inputs)])
            energy = np.sum((outputs - outputs[:, :1]) ** 2, axis=(1, 2))
        step_terms = Terms.from_lags(0, sample.names)
        compute_states = partial(simulate_states, model)
        super().__init__(step_terms, state.shape[1], compute_states, energy, options)

    def __call__(self, rows: Array) -> Array:
        """Step all windows together."""
        return self.simulate_windows(rows, [self.model.step] * (self.terms.memory + 1), np.where)

    def make_step_module(self) -> Any:
        """Return the model's own module."""
        model: Any = self.model
        return model.to_torch() if implements_protocol(model, DifferentiableModel) else None


class CompiledFunction(RecurrentFunction):
    """The fast path, for a `Recurrence` between standardized inputs and outputs."""

    def __init__(
        self,
        recurrence: Recurrence,
        scalings: tuple[Scaling, Scaling],
        compute_states: StateFunction,
        options: WindowOptions,
    ) -> None:
        self.recurrence, (self.input_scaling, self.output_scaling) = recurrence, scalings
        energy = self._compute_response_energy()
        super().__init__(recurrence.terms, recurrence.n_states, compute_states, energy, options)

    def find_stable_equilibrium(self, inputs: Array) -> tuple[Array, Array]:
        """Return the equilibrium for standardized inputs, and the transition matrix there."""
        state, n_states = self.recurrence.find_equilibrium(inputs), self.recurrence.n_states
        if state is not None:
            transition = self.recurrence.compute_jacobian(state, inputs)[:n_states, :n_states]
            if np.all(np.abs(np.linalg.eigvals(transition)) < 1):
                return state, transition
        point = self.input_scaling.unstandardize(inputs)
        raise ValueError(
            f"The model has no stable equilibrium at inputs {point}. "
            'Expand around another point, or use method="fitted".'
        )

    def _compute_response_energy(self) -> Array | None:
        """Return the energy at each lag of the linearized impulse response at the mean input."""
        inputs = np.zeros(len(self.input_scaling.mean))
        try:
            state, _ = self.find_stable_equilibrium(inputs)
        except ValueError:
            return None
        (A, response, C, _), _ = self.recurrence.linearize(state, inputs, inputs.astype(int))
        output_energy, state_energy = np.zeros((2, 2 * MAX_MEMORY))
        for lag in range(1, 2 * MAX_MEMORY):
            output_energy[lag], state_energy[lag] = np.sum((C @ response) ** 2), np.sum(response**2)
            response = A @ response
        # An even nonlinearity has no linear output response.
        return output_energy if output_energy.sum() > MIN_RESPONSE_ENERGY else state_energy

    def __call__(self, rows: Array) -> Array:
        """Concatenate the windows as short records, and simulate each."""
        n_inputs, length = len(self.input_scaling.mean), self.terms.memory + 1
        n_older, older_start = self.step_terms.memory, len(self.terms) + self.n_states
        u = np.empty((len(rows), n_older + length, n_inputs))
        u[:, n_older:] = rows[:, : len(self.terms)].reshape(len(rows), n_inputs, -1).mT[:, ::-1]
        u[:, :n_older] = rows[:, older_start:-1].reshape(len(rows), n_inputs, -1).mT[:, ::-1]
        u -= self.input_scaling.mean
        u /= self.input_scaling.scale
        ends = u.shape[1] * np.arange(1, len(rows) + 1)
        begins = ends - np.clip(rows[:, -1].round().astype(int), 1, length)
        runs = np.column_stack([ends - u.shape[1], begins, ends])
        states = rows[:, len(self.terms) : older_start].copy()
        outputs = self.recurrence.simulate(u.reshape(-1, n_inputs), runs, states, last_only=True)
        return self.output_scaling.unstandardize(outputs)

    def make_step_module(self) -> Any:
        """Return one step of the recurrence, in the user's units."""
        return self.recurrence.to_step_graph(self.input_scaling, self.output_scaling).to_torch()


def simulate_states(model: StatefulModel, signals: Signals, y: Array | None = None) -> Array:
    """Return the state before each row of a free run. y is ignored."""
    states = []
    for record in np.split(signals.values[:, None], signals.starts[1:]):
        initial_state = model.make_initial_state(record[0])
        states += [state for state, _ in simulate_steps(model.step, initial_state, record)]
    return np.concatenate(states)


def make_recurrent_function(model: Any, sample: Signals, options: WindowOptions) -> WindowFunction:
    """Return the compiled function if the model's graph is dense, and else the general one."""
    from sklearn_dynx.graph.recurrence import Recurrence  # It imports numba.

    n_inputs = len(sample.names)
    if implements_protocol(model, GraphConvertible):
        graph = model.to_graph()
        if (network := fold_step(graph, n_inputs)) and network.is_smooth:
            scaling, n_states = Scaling.from_values(sample.values), graph.n_states
            scale = np.append(np.ones(n_states), scaling.scale)
            network = network.prepend_affine(0 * scale, scale, np.pad(scaling.mean, (n_states, 0)))
            n_outputs = len(network.layers[-1].bias) - n_states
            recurrence = Recurrence(network, Terms.from_lags(0, sample.names), n_outputs, False)
            scalings = scaling, Scaling(np.zeros(n_outputs), np.ones(n_outputs))
            return CompiledFunction(recurrence, scalings, partial(simulate_states, model), options)
    return SteppedFunction(model, sample, options)
