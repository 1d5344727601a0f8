"""Whiten the simulation errors of a short record (generalized least squares).

A process disturbance causes a long, autocorrelated error. Ordinary least squares counts it once
for each row, and biases the model towards it.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import solve_toeplitz

from sklearn_dynx.base.types import Array
from sklearn_dynx.signals.feedback.constants import SEARCH
from sklearn_dynx.signals.feedback.simulation_problem import SimulationProblem
from sklearn_dynx.training.levenberg_marquardt import LeastSquares

FILTER_ORDER = 8


def whiten_errors(problem: SimulationProblem, theta: Array) -> LeastSquares:
    """Return `problem` with its errors filtered so that they are white at the weights `theta`."""
    n_measured_rows, runs = problem.data.n_measured_rows, problem.runs
    if n_measured_rows > SEARCH.short_record_rows:
        return problem
    assert problem.weight is not None
    lengths, has_weight = runs[:, 2] - runs[:, 1], problem.weight > 0
    is_measured = has_weight & np.repeat(runs[:, 1] < n_measured_rows, lengths)
    errors = np.where(is_measured[:, None], problem.accept_weights(theta) - problem.target, 0)
    if not (np.all(np.abs(errors) < 1e6) and errors.any(axis=0).all()):
        return problem
    # A tap is valid if it reads a row of positive weight in the same segment.
    segment = np.arange(len(lengths)).repeat(lengths)
    rows, lags = np.arange(len(problem))[:, None], np.arange(FILTER_ORDER + 1)
    sources = np.maximum(rows - lags, 0)
    is_valid = has_weight[sources] & (segment[sources] == segment[rows]) & (rows >= lags)
    taps = np.array([_fit_filter(e, e[sources] * is_valid, is_measured) for e in errors.T])
    size, outputs = errors.size, np.arange(len(taps))[:, None]
    values, targets, sources = np.broadcast_arrays(
        is_valid[:, None] * taps,
        rows[:, None] * len(taps) + outputs,
        sources[:, None] * len(taps) + outputs,
    )
    nonzero = values != 0
    matrix = sparse.csr_array((values[nonzero], (targets[nonzero], sources[nonzero])), (size, size))
    return _FilteredProblem(problem, matrix)


def _fit_filter(errors: Array, lagged_errors: Array, is_measured: Array) -> Array:
    """Return the taps of the Yule-Walker filter, scaled to preserve the norm of `errors`."""
    covariance = errors @ lagged_errors
    column = np.append((1 + SEARCH.whitening_noise_fraction) * covariance[0], covariance[1:-1])
    taps = np.append(1, -solve_toeplitz(column, covariance[1:]))
    return taps * np.linalg.norm(errors) / np.linalg.norm(lagged_errors[is_measured] @ taps)


class _FilteredProblem(LeastSquares):
    def __init__(self, problem: SimulationProblem, matrix: sparse.csr_array) -> None:
        self.problem, self.matrix = problem, matrix
        self.target, self.weight = problem.target, problem.weight

    def _filter_errors(self, outputs: Array) -> Array:
        return self.target + (self.matrix @ (outputs - self.target).ravel()).reshape(outputs.shape)

    def compute_outputs(self, theta: Array) -> Array:
        return self._filter_errors(self.problem.compute_outputs(theta))

    def accept_weights(self, theta: Array) -> Array:
        return self._filter_errors(self.problem.accept_weights(theta))

    def compute_barrier(self, theta: Array) -> tuple[Array, Array]:
        return self.problem.compute_barrier(theta)

    def iterate_jacobian(self, theta: Array) -> Iterator[Array]:
        overlap, end = np.empty((0, len(theta))), 0
        for block in self.problem.iterate_jacobian(theta):
            extended, end = np.vstack([overlap, block]), end + len(block)
            yield self.matrix[end - len(block) : end, end - len(extended) : end] @ extended
            overlap = extended[-FILTER_ORDER * self.target.shape[1] :]
