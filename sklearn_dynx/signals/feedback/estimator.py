"""Simulation, prediction and linearization with a trained feedback model."""

import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from sklearn_dynx.adapters.recurrent import CompiledFunction
from sklearn_dynx.adapters.window_function import WindowFunction, WindowOptions
from sklearn_dynx.base.tags import ModelTags
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.columns import get_record_column_index
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.data.values import read_operating_point
from sklearn_dynx.graph.graph import Graph, make_delay_line
from sklearn_dynx.graph.recurrence import Recurrence, concatenate_ranges
from sklearn_dynx.signals.estimator import SignalModel
from sklearn_dynx.signals.feedback.initial_states import StatePrior, fit_initial_states

if TYPE_CHECKING:
    from scipy.signal import StateSpace

# In standard deviations of the training output.
MAX_STANDARDIZED_OUTPUT = 1e5
# The maximum number of rows from which an initial state is estimated.
MAX_STATE_FIT_ROWS = 50


class FeedbackModel(SignalModel):
    """Simulation, k-step prediction and linearization of a trained recurrence."""

    _prior: StatePrior
    _noise_ratio: float

    model_tags = ModelTags("signals", has_feedback=True, is_expensive=True)

    def predict(self, X: Any, y_init: Any = None) -> Array:
        """Simulate the outputs from the inputs alone (a free run).

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y_init : array-like of shape (n_first,) or (n_first, n_outputs), default=None
            The measured outputs of the first rows, which only set the state. For several
            records, give a list with an array for each, or all of y, of which only each
            record's `warm_up_` rows are read. A record without any starts at rest at its
            first input.

        Returns
        -------
        y : ndarray of shape (n_times,) or (n_times, n_outputs)

        Raises
        ------
        ValueError
            If the simulation diverges.
        """
        signals = self._read_signals(X, y_init)
        measured, n_measured = None, None
        if y_init is not None:
            measured, n_measured = self._read_initial_outputs(y_init, signals)
        return self._format_predictions(self._simulate(signals, measured, n_measured), signals)

    def predict_ahead(self, X: Any, y: Any, steps: int = 1) -> Array:
        """Predict each row from the outputs measured up to `steps` rows before it.

        A Kalman filter, whose gain was chosen in `fit`, tracks the measurements. Each
        record's warm-up rows set its initial state, and are not true predictions.

        Parameters
        ----------
        X : array-like of shape (n_times, n_columns)
            The inputs, in time order.
        y : array-like of shape (n_times,) or (n_times, n_outputs)
            The measured outputs.
        steps : int, default=1
            The horizon.

        Returns
        -------
        y : ndarray of shape (n_times,) or (n_times, n_outputs)
        """
        check_scalar(steps, "steps", Integral, min_val=1)
        signals = self._read_signals(X, y)
        measured = self._output_scaling.standardize(signals.read_outputs(y, self.output_names_))
        standardized = self._standardize_signals(signals)
        output = self._predict_ahead_standardized(standardized, measured, steps, self._noise_ratio)
        return self._format_predictions(self._unstandardize_outputs(output, signals), signals)

    def linearize(self, at: Any = None, sampling_time: float = 1.0) -> StateSpace:
        """Return the linear model of small deviations from an equilibrium.

        Parameters
        ----------
        at : float, array-like of shape (n_inputs,) or dict, default=None
            The constant inputs at the equilibrium; by default the training mean.
        sampling_time : float, default=1.0
            The result's `dt`.

        Returns
        -------
        system : scipy.signal.StateSpace
            In discrete time, with inputs and outputs in the user's units.
        """
        from scipy.signal import StateSpace

        check_is_fitted(self)
        model, scaling = self.module_.to_recurrence(), self._input_scaling
        point = scaling.mean if at is None else read_operating_point(at, model.terms.input_names)
        inputs = scaling.standardize(point)
        state = model.find_equilibrium(inputs)
        if state is None and model.network.hidden:
            warnings.warn(
                f"No equilibrium exists at inputs {point}: the model integrates or oscillates "
                "there. It is linearized at its mean training state instead.",
                stacklevel=2,
            )
        state = self._prior.mean if state is None else state
        (A, B, C, D), _ = model.linearize(state, inputs, np.zeros(len(inputs), dtype=int))
        u_scale, y_scale = scaling.scale, self._output_scaling.scale[:, None]
        return StateSpace(A, B / u_scale, y_scale * C, y_scale * D / u_scale, dt=sampling_time)

    def to_graph(self) -> Graph:
        """Return the graph of one time step, in the user's units."""
        recurrence = self.module_.to_recurrence()
        step = recurrence.to_step_graph(self._input_scaling, self._output_scaling)
        return make_delay_line(recurrence.terms).chain(step)

    def make_initial_state(self, inputs: Array) -> Array:
        """Return the state, (n_runs, n_states), at rest at `inputs`, (n_runs, n_inputs)."""
        state, recurrence = super().make_initial_state(inputs), self.module_.to_recurrence()
        rest_states = [
            self._find_rest_state(recurrence, u) for u in self._input_scaling.standardize(inputs)
        ]
        state[:, state.shape[1] - recurrence.n_states :] = rest_states
        return state

    def make_window_function(self, options: WindowOptions) -> WindowFunction:
        """Return the compiled simulation of windows, which explainers use in place of `step`."""
        scalings = self._input_scaling, self._output_scaling
        function = CompiledFunction(
            self.module_.to_recurrence(), scalings, self._compute_states, options
        )
        function.record_column = get_record_column_index(self)
        return function

    def _find_rest_state(self, recurrence: Recurrence, inputs: Array) -> Array:
        """Return the equilibrium for standardized inputs, or else the mean training state."""
        state = recurrence.find_equilibrium(inputs)
        return self._prior.mean if state is None else state

    def _simulate(
        self, signals: Signals, measured: Array | None, n_measured: Array | None = None
    ) -> Array:
        if measured is None:
            measured, n_measured = np.zeros((0, 0)), np.zeros(len(signals.starts), dtype=int)
        else:
            measured = self._output_scaling.standardize(measured)
        if n_measured is None:
            n_measured = np.minimum(signals.lengths, self.warm_up_)
        output, _ = self._simulate_standardized(
            self._standardize_signals(signals), measured, n_measured
        )
        return self._unstandardize_outputs(output, signals)

    def _compute_states(self, signals: Signals, measured: Array | None = None) -> Array:
        """Return the state before each row of a free run."""
        n_measured = np.minimum(signals.lengths, self.warm_up_) * (measured is not None)
        y = np.zeros((0, 0)) if measured is None else self._output_scaling.standardize(measured)
        signals = self._standardize_signals(signals)
        return self._simulate_standardized(signals, y, n_measured, return_states=True)[1]

    def _standardize_signals(self, signals: Signals) -> Signals:
        return signals.with_values(self._input_scaling.standardize(signals.values))

    def _simulate_standardized(
        self, signals: Signals, y: Array, n_measured: Array, return_states: bool = False
    ) -> tuple[Array, Array]:
        """Simulate standardized signals from each record's first `n_measured` outputs.

        Returns the outputs and, if `return_states`, the state before each row.
        """
        model: Recurrence = self.module_.to_recurrence()
        u, starts, ends = signals.values, signals.starts, signals.starts + signals.lengths
        runs = np.column_stack([starts, starts, ends])
        states = np.empty((len(starts), model.n_states))
        has_outputs = n_measured >= max(model.min_rows_for_state, 1)
        for record in np.flatnonzero(~has_outputs):
            states[record] = self._find_rest_state(model, u[starts[record]])
        output = np.empty((len(u), self.n_outputs_))
        if has_outputs.any():
            # The lags of the first rows precede the record, so return their measured outputs.
            n_skippable = (
                n_measured[has_outputs] - (not model.has_output_state) * model.min_rows_for_state
            )
            runs[has_outputs, 1] += np.minimum(model.n_lead_rows, n_skippable)
            skipped = concatenate_ranges(starts, runs[:, 1])
            output[skipped] = y[skipped]
            warm_up_runs = runs[has_outputs]
            warm_up_runs[:, 2] = np.minimum(
                starts[has_outputs] + n_measured[has_outputs],
                warm_up_runs[:, 1] + MAX_STATE_FIT_ROWS,
            )
            fit = fit_initial_states(model, self._prior, (u, y, np.ones(len(u))), warm_up_runs)
            states[has_outputs] = fit.states
        rows = concatenate_ranges(runs[:, 1], runs[:, 2])
        filtered = np.flatnonzero(
            has_outputs & (starts + n_measured > runs[:, 1] + MAX_STATE_FIT_ROWS)
        )
        initial_states = states[filtered]
        trajectory = np.zeros((len(u) if return_states else 0, model.n_states))
        simulated = trajectory[: len(rows)].copy() if return_states else None
        output[rows] = model.simulate(u, runs, states, trajectory=simulated)
        if return_states:
            trajectory[rows] = simulated
        for record, state in zip(filtered, initial_states, strict=True):
            # The initial state has decayed by the end of a long y_init, so filter through it.
            start, begin, end = runs[record]
            origin = start + n_measured[record]
            run = np.array([start, begin, origin])
            state = model.filter_states(u, y, run, state, self._noise_ratio)[-1:]
            output[origin:end] = model.simulate(u, np.array([[start, origin, end]]), state)
        return output, trajectory

    def _predict_ahead_standardized(
        self, signals: Signals, y: Array, steps: int, noise_ratio: float
    ) -> Array:
        model: Recurrence = self.module_.to_recurrence()
        n_measured = np.minimum(signals.lengths, self.warm_up_)
        output, trajectory = self._simulate_standardized(signals, y, n_measured, return_states=True)
        for start, length in zip(signals.starts, signals.lengths, strict=True):
            begin, end = start + self.warm_up_, start + length
            if begin + steps < end:
                run = np.array([start, begin, end - steps])
                states = model.filter_states(signals.values, y, run, trajectory[begin], noise_ratio)
                origins = np.arange(begin + 1, end - steps + 1)
                runs = np.column_stack([np.full(len(origins), start), origins, origins + steps])
                predicted = model.simulate(signals.values, runs, states, last_only=True)
                output[begin + steps : end] = predicted
        return output

    def _read_initial_outputs(self, y_init: Any, signals: Signals) -> tuple[Array, Array]:
        """Return y_init aligned with the rows of X, and its number of rows in each record."""
        n_records, min_rows = len(signals.starts), self.module_.to_recurrence().min_rows_for_state
        arrays = [y_init]
        if isinstance(y_init, list | tuple) and len(y_init) == n_records and n_records:
            shapes = {np.shape(array) for array in y_init}
            # A plain list of rows is one array, even if there are as many rows as records.
            if all(shapes) and shapes != {(self.n_outputs_,)}:
                arrays = list(y_init)
        measured, n_measured = np.zeros((len(signals), self.n_outputs_)), np.zeros(n_records, int)
        for record, array in enumerate(arrays):
            if len(array) == len(signals) and len(arrays) == 1:
                values = signals.read_outputs(array, self.output_names_, "y_init")
            else:
                values = signals.read_first_outputs(array, record, self.output_names_)
            if len(values) < min_rows or values.shape[1] != self.n_outputs_:
                raise ValueError(
                    f"y_init has {len(values)} row(s) and {values.shape[1]} column(s). It needs "
                    f"at least {min_rows} row(s), better {self.warm_up_}, and {self.n_outputs_} "
                    "column(s): the measured outputs of the first rows."
                )
            if len(values) == len(signals) and len(arrays) == 1:
                return values, np.minimum(signals.lengths, self.warm_up_)
            if len(values) > signals.lengths[record]:
                raise ValueError(
                    f"y_init has {len(values)} rows, but its record has {signals.lengths[record]}. "
                    "Give a list with the first outputs of each record, or all of y."
                )
            start, n_measured[record] = signals.starts[record], len(values)
            measured[start : start + len(values)] = values
        return measured, n_measured

    def _unstandardize_outputs(self, output: Array, signals: Signals) -> Array:
        """Return standardized outputs in the user's units, or raise if they have diverged."""
        has_diverged = ~(np.abs(output) < MAX_STANDARDIZED_OUTPUT).all(axis=1)
        if has_diverged.any():
            row = int(np.argmax(has_diverged))
            history = signals.values[row - signals.record_offsets[row] : row + 1]
            max_z_scores = np.abs(self._input_scaling.standardize(history)).max(axis=0)
            name = signals.names[max_z_scores.argmax()]
            cause = (
                f"input {name!r} is {max_z_scores.max():.3g} standard deviations from "
                "its training mean. Check its units"
                if max_z_scores.max() > 30
                else "the model's feedback is unstable or integrates here, or y_init is far "
                "from the training outputs. Train on data that covers this operating range"
            )
            raise ValueError(
                f"The simulation diverged at row {row}, where an output exceeded "
                f"{MAX_STANDARDIZED_OUTPUT:,.0f} standard deviations of the training output: "
                f"{cause}."
            )
        return self._output_scaling.unstandardize(output)
