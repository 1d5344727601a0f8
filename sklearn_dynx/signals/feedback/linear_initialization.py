"""Stable linear models, which initialize the networks with feedback."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.scaling import compute_principal_axes, normalize_signs
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signals import Signals
from sklearn_dynx.graph.dense import DenseNetwork, Layer
from sklearn_dynx.graph.recurrence import compute_spectral_radius, concatenate_ranges
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.network import NetworkStructure
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem

MAX_MOMENT_ROWS = 20_000
GRAMIAN_DOUBLINGS = 9


class LaggedMoments(NamedTuple):
    """The mean and covariance of lagged inputs and outputs."""

    terms: Terms
    mean: Array
    covariance: Array
    n_rows: int

    @classmethod
    def from_signals(
        cls, signals: Signals, y: Array, weight: Array, input_lags: list[Array], output_lags: Array
    ) -> LaggedMoments:
        """Estimate the moments. In `terms`, the outputs follow the inputs."""
        lags = [*input_lags, *[output_lags] * y.shape[1]]
        terms = Terms([""] * len(lags), lags)
        rows, y = np.flatnonzero(weight > 0), impute_masked_outputs(y, weight)
        windows = Windows(signals.with_values(np.hstack([signals.values, y])), terms)
        offsets = signals.record_offsets[rows]
        rows = rows[offsets >= min(terms.memory, offsets.max())]
        rows = rows[:: -(-len(rows) // MAX_MOMENT_ROWS)]
        weight = weight[rows] / weight[rows].sum()
        mean, products = np.zeros(len(terms)), np.zeros((len(terms), len(terms)))
        for block in split_into_blocks(len(rows), len(terms), size=2**21):
            values = windows[rows[block]]
            mean += weight[block] @ values
            values *= np.sqrt(weight[block, None])
            products += values.T @ values
        return cls(terms, mean, products - np.outer(mean, mean), len(rows))

    def find_columns(self, signals: Array, lags: Array) -> Array:
        """Return the column indices of `signals` at `lags`, ordered by lag."""
        return self.terms.find_columns(np.tile(signals, len(lags)), np.repeat(lags, len(signals)))

    def get_covariance(self, rows: Array, columns: Array) -> Array:
        """Return a block of the covariance."""
        return self.covariance[np.ix_(rows, columns)]

    def compute_whitening(self, columns: Array) -> Array:
        """Return a map from `columns` to uncorrelated coordinates of unit variance."""
        variances, axes = compute_principal_axes(self.get_covariance(columns, columns), 1e-13)
        mask = variances > 1e-20
        whitening = axes[:, mask] / np.sqrt(variances[mask])
        return whitening if mask.any() else np.zeros((len(columns), 1))

    def compute_nested_errors(self, columns: Array, targets: Array) -> Array:
        """Return the summed log residual variance of `targets` for each prefix of `columns`."""
        covariance = self.get_covariance(columns, columns) + 1e-11 * np.eye(len(columns))
        factor = cholesky(covariance, lower=True)
        explained = solve_triangular(factor, self.get_covariance(columns, targets), lower=True) ** 2
        total = np.diag(self.covariance)[targets]
        residual = np.vstack([total, total - np.cumsum(explained, axis=0)])
        return np.log(np.maximum(residual, 0) + 1e-9).sum(axis=1)


def impute_masked_outputs(y: Array, weight: Array) -> Array:
    """Interpolate linearly over the rows of weight zero, whose values are arbitrary."""
    rows = np.flatnonzero(weight > 0)
    return np.column_stack([np.interp(np.arange(len(y)), rows, output[rows]) for output in y.T])


def compute_max_lag(signals: Signals, n_signals: int) -> int:
    """Return the largest lag of `n_signals` signals that the record lengths support."""
    median_offset = int(np.quantile(signals.record_offsets, 0.5))
    return min(median_offset, len(signals) // (4 * n_signals), 1500 // n_signals)


def estimate_dead_times(signals: Signals, y: Array, weight: Array) -> Array:
    """Return each input's dead time in samples, or 0 if it is below `SEARCH.dead_time_range`."""
    n_inputs, n_outputs = signals.values.shape[1], y.shape[1]
    min_dead_time, max_dead_time = SEARCH.dead_time_range
    max_lag = min(compute_max_lag(signals, n_inputs + 1), max_dead_time)
    dead_times = np.zeros(n_inputs, dtype=int)
    if max_lag <= 2 * min_dead_time:
        return dead_times
    lags, outputs = np.arange(max_lag + 1), n_inputs + np.arange(n_outputs)
    output_lags = np.arange(min(max_lag // n_outputs, 8) + 1)
    moments = LaggedMoments.from_signals(signals, y, weight, [lags] * n_inputs, output_lags)
    penalty, targets = np.log(moments.n_rows) * n_outputs, moments.find_columns(outputs, lags[:1])
    for column in range(n_inputs):
        # Given the recent outputs and other inputs, add this input's lags, oldest first.
        others = moments.find_columns(np.delete(np.arange(n_inputs), column), lags[:3])
        controls = np.concatenate([moments.find_columns(outputs, output_lags[1:]), others])
        tested = moments.find_columns(np.array([column]), lags[::-1])
        errors = moments.compute_nested_errors(np.append(controls, tested), targets)
        # The likelihood-ratio statistic for omitting all lags below each lag.
        deviance = moments.n_rows * (errors[len(controls) + 1 :] - errors[-1])[::-1]
        significant = np.flatnonzero(deviance > 2 * penalty + 1.5 * n_outputs * lags + 10)
        if len(significant) and significant[0] - 1 >= min_dead_time:
            dead_times[column] = significant[0] - 2
    return dead_times


def fit_arx(
    signals: Signals, y: Array, weight: Array, terms: Terms, output_lags: Array
) -> NetworkStructure:
    """Fit an ARX model by one-step least squares on whitened regressors, and stabilize it."""
    n_inputs, n_outputs = signals.values.shape[1], y.shape[1]
    lags = np.arange(output_lags.max(initial=0) + 1)
    moments = LaggedMoments.from_signals(signals, y, weight, terms.lags_per_input, lags)
    outputs = n_inputs + np.arange(n_outputs)
    targets = moments.find_columns(outputs, lags[:1])
    regressors = np.append(moments.find_columns(outputs, lags[1:]), np.arange(len(terms)))
    n_states = len(regressors) - len(terms)
    is_used = np.append(np.isin(lags[1:], output_lags).repeat(n_outputs), np.ones(len(terms), bool))
    whitening = moments.compute_whitening(regressors[is_used])
    projection = np.zeros((len(regressors), whitening.shape[1]))
    projection[is_used] = whitening
    coefficients = projection @ projection.T @ moments.get_covariance(regressors, targets)
    companion = np.vstack([coefficients[:n_states].T, np.eye(n_states)])[:n_states]
    if (radius := compute_spectral_radius(companion)) > 1:
        # Scaling lag k by r ** k scales every pole by r.
        coefficients[:n_states] *= ((1 / radius) ** 2) ** lags[1:].repeat(n_outputs)[:, None]
    weights = np.linalg.lstsq(projection, coefficients, rcond=None)[0]
    template = DenseNetwork([Layer(weights, moments.mean[targets])], np.zeros(len(weights)))
    return NetworkStructure(template, moments.mean[regressors], projection, terms, n_outputs, True)


def truncate_linear_model(
    source: SimulationProblem, n_states: int, terms: Terms
) -> NetworkStructure:
    """Return a state-space model with `n_states` states and inputs `terms` (balanced truncation).

    The covariance of the simulated states takes the role of the controllability Gramian.
    """
    model, n_outputs = source.structure.to_recurrence(), source.structure.n_outputs
    min_lags = np.array([lags.min(initial=model.terms.memory) for lags in terms.lags_per_input])
    origin = np.zeros(model.n_states), np.zeros(len(min_lags))
    (A, B, C, D), delayed = model.linearize(*origin, min_lags)
    rows, u = concatenate_ranges(source.runs[:, 1], source.runs[:, 2]), source.data.u
    past_inputs = u[np.maximum(rows[:, None] - delayed.lags, 0), delayed.inputs]
    states = np.hstack([source.compute_trajectory(), past_inputs])
    variances, axes = compute_principal_axes(np.cov(states.T, ddof=0).reshape(A.shape), 1e-14)
    factor = axes * np.sqrt(variances)
    observability, power = C.T @ C, A
    for _ in range(GRAMIAN_DOUBLINGS):
        observability, power = observability + power.T @ observability @ power, power @ power
    hankel, rotation = compute_principal_axes(factor.T @ observability @ factor, 1e-13)
    hankel, basis = hankel[:n_states], factor @ rotation[:, :n_states]
    projector = basis.T @ observability / hankel[:, None]

    # States beyond the source's rank are low-pass filters of the inputs, for the hidden units.
    rank, columns = len(hankel), terms.find_columns(np.arange(len(min_lags)), min_lags)
    weight = np.zeros((n_states + len(terms), n_states + n_outputs))
    radius = np.clip(compute_spectral_radius(A), 0.6, 0.99)
    extra = np.arange(rank, n_states)
    weight[extra, extra] = poles = 1 - (1 - radius) ** np.linspace(0.8, 0.2, len(extra))
    weight[n_states + extra % len(terms), extra] = np.sqrt(1 - poles**2)
    weight[:rank, :rank] = _stabilize_transition(projector @ A @ basis).T
    weight[:rank, n_states:] = (C @ basis).T
    weight[n_states + columns[columns >= 0], :rank] = (projector @ B).T[columns >= 0]
    weight[n_states + columns[columns >= 0], n_states:] = D.T[columns >= 0]
    template = DenseNetwork([Layer(weight, np.zeros(weight.shape[1]))], np.zeros(len(weight)))
    return NetworkStructure(template, template.center, np.eye(len(weight)), terms, n_outputs, False)


def whiten_states(problem: SimulationProblem) -> NetworkStructure:
    """Return an equivalent linear state-space model with uncorrelated states of unit variance."""
    structure, states = problem.structure, problem.compute_trajectory()
    n_states, mean = states.shape[1], states.mean(axis=0)
    variances, axes = np.linalg.eigh((states - mean).T @ (states - mean) / len(states))
    deviations = np.sqrt(np.maximum(variances, 1e-10 * variances.max() + 1e-20))
    coloring = normalize_signs(axes)[:, ::-1] * deviations[::-1]
    ((weight, bias, _),) = structure.template.layers
    bias = bias + mean @ weight[:n_states] - np.append(mean, np.zeros(structure.n_outputs))
    input_map = block_diag(coloring.T, np.eye(len(structure.terms)))
    output_map = block_diag(np.linalg.inv(coloring).T, np.eye(structure.n_outputs))
    layers = [Layer(input_map @ weight @ output_map, bias @ output_map)]
    return replace(structure, template=replace(structure.template, layers=layers))


def _stabilize_transition(transition: Array) -> Array:
    """Reflect the unstable poles into the unit circle."""
    if compute_spectral_radius(transition) <= 1:
        return transition
    poles, modes = np.linalg.eig(transition)
    poles = poles / np.maximum(np.abs(poles), 1) ** 2
    reflected = (modes * poles @ np.linalg.pinv(modes)).real
    return reflected / max(compute_spectral_radius(reflected), 1.0) ** 2
