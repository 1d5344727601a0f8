"""Whiten lag windows, and order the coordinates by their prior variance."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.scaling import compute_principal_axes
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms, Windows

MAX_WHITENED_TERMS = 3_000
MAX_PRIOR_TERMS = 300
MAX_ROWS = 100_000
# A direction with a smaller fraction of the largest variance is not excited by the input, and is
# dropped unless the squared t statistic of its coefficient exceeds MIN_SQUARED_T_STATISTIC.
MIN_RELATIVE_VARIANCE = 1e-5
MIN_SQUARED_T_STATISTIC = 25
# A decaying prior can suppress long lags, so its log evidence must exceed the flat one's by this.
MIN_LOG_EVIDENCE_GAIN = 5
# The candidate priors: the decay of the log variance over the window, and the correlation
# between the coefficients of adjacent lags.
PRIOR_DECAY_RATES = (3.0, 6.0, 12.0)
PRIOR_CORRELATIONS = (0.0, 0.8, 0.97)


class Whitening(NamedTuple):
    """Coordinates `(windows - center) @ projection`, with unit variance and no correlation.

    Attributes
    ----------
    center : ndarray of shape (n_terms,)
    projection : ndarray of shape (n_terms, n_features), or (n_terms,) for a diagonal
    prior_variance : ndarray of shape (n_features,)
        The variance that each coordinate is expected to explain, in descending order.
    coefficients : ndarray of shape (n_features, n_outputs)
        A regularized linear fit of the outputs.
    """

    center: Array
    projection: Array
    prior_variance: Array
    coefficients: Array


def fit_whitening(windows: Windows, rows: Array, y: Array, weight: Array) -> Whitening:
    """Whiten standardized windows, dropping the directions that the input never excites."""
    n_terms, n_outputs = len(windows.terms), y.shape[1]
    if n_terms > MAX_WHITENED_TERMS:
        ones = np.ones(n_terms)
        return Whitening(0 * ones, ones, ones, np.zeros((n_terms, n_outputs)))
    rows = rows[:: -(-len(rows) // MAX_ROWS)]
    row_weight = weight[rows] / weight[rows].sum()
    mean, moments = np.zeros(n_terms + n_outputs), np.zeros((n_terms + n_outputs,) * 2)
    for block in split_into_blocks(len(rows), n_terms, size=2**21):
        table = np.column_stack([windows[rows[block]], y[rows[block]]])
        mean += row_weight[block] @ table
        table *= np.sqrt(row_weight[block, None])
        moments += table.T @ table
    covariance = moments - np.outer(mean, mean)
    variances, axes = compute_principal_axes(covariance[:n_terms, :n_terms], 1e-13)
    if not len(variances) or variances[0] < 1e-12:
        projection = np.zeros((n_terms, 1))
        return Whitening(mean[:n_terms], projection, np.ones(1), np.zeros((1, n_outputs)))

    ols_coefficients = (axes / np.sqrt(variances)).T @ covariance[:n_terms, n_terms:]
    output_variance = np.maximum(np.diag(covariance)[n_terms:], 1e-12)
    ols_variance = np.maximum(output_variance - np.sum(ols_coefficients**2, axis=0), 1e-12) / len(
        rows
    )
    is_significant = (ols_coefficients**2 > MIN_SQUARED_T_STATISTIC * ols_variance).any(axis=1)
    is_retained = (variances > MIN_RELATIVE_VARIANCE * variances[0]) | is_significant
    variances, axes, ols_coefficients = (
        variances[is_retained],
        axes[:, is_retained],
        ols_coefficients[is_retained],
    )
    whitening, coloring = axes / np.sqrt(variances), axes * np.sqrt(variances)
    prior_variance, rotation = variances, np.eye(len(variances))
    evidence, shrinkage = _compute_log_evidence(
        prior_variance, ols_coefficients, output_variance, len(rows)
    )
    evidence += MIN_LOG_EVIDENCE_GAIN
    for prior in _make_decaying_priors(windows.terms):
        eigenvalues, axes = compute_principal_axes(coloring.T @ prior @ coloring, 1e-14)
        if len(eigenvalues) == len(variances):
            candidate = _compute_log_evidence(
                eigenvalues, axes.T @ ols_coefficients, output_variance, len(rows)
            )
            if candidate[0] > evidence:
                (evidence, shrinkage), prior_variance, rotation = candidate, eigenvalues, axes
    coefficients = shrinkage * (rotation.T @ ols_coefficients)
    return Whitening(mean[:n_terms], whitening @ rotation, prior_variance, coefficients)


def _make_decaying_priors(terms: Terms) -> list[Array]:
    """Return the prior covariances of exponentially decaying impulse responses."""
    if terms.memory < 4 or len(terms) > MAX_PRIOR_TERMS:
        return []
    priors = []
    for decay_rate, adjacent_correlation in product(PRIOR_DECAY_RATES, PRIOR_CORRELATIONS):
        per_input = []
        for lags in filter(len, terms.lags_per_input):
            envelope = np.exp(-0.5 * decay_rate * (lags - lags[0]) / terms.memory)
            correlation = adjacent_correlation ** np.abs(np.subtract.outer(lags, lags))
            per_input.append(correlation * np.outer(envelope, envelope))
        priors.append(block_diag(*per_input))
    return priors


def _compute_log_evidence(
    prior_variance: Array, ols_coefficients: Array, output_variance: Array, n_rows: int
) -> tuple[float, Array]:
    """Return the log evidence of a linear model under a prior, and the shrinkage factors.

    The evidence is maximized over the prior's scale and the noise variance for each output.
    """
    signal_to_noise = np.logspace(-2, 10, 37)[:, None] * prior_variance / prior_variance[0]
    shrinkage = signal_to_noise / (1 + signal_to_noise)
    residual_variance = np.maximum(output_variance - shrinkage @ ols_coefficients**2, 1e-12)
    evidence = -0.5 * (
        n_rows * np.log(residual_variance) + np.log1p(signal_to_noise).sum(axis=1, keepdims=True)
    )
    return float(evidence.max(axis=0).sum()), shrinkage[evidence.argmax(axis=0)].T
