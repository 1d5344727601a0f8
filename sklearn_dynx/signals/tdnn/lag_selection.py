"""Select the maximum lag of a time-delay network from its training data."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from sklearn_dynx.base.limits import split_into_blocks
from sklearn_dynx.base.types import Array
from sklearn_dynx.data.lags import Terms, Windows
from sklearn_dynx.data.signals import Signals

MAX_ROWS = 20_000
MAX_REGRESSORS = 2_000
# A frame in which half of the rows lack this many predecessors is treated as shuffled.
TYPICAL_MAX_LAG = 10
# A floor on the noise variance: a lag that explains less of the output's variance is ignored.
MIN_NOISE_VARIANCE = 1e-5
# |y| is not linear in the regressors, so its residuals are not noise and need a larger penalty.
MAGNITUDE_PENALTY_FACTOR = 4


def select_max_lag(signals: Signals, y: Array, weight: Array) -> int:
    """Return the largest lag at which an input is informative about an output.

    The outputs are regressed on the lagged inputs and their squares, and each input's lags are
    truncated at the minimum of the Bayesian information criterion (BIC). `signals` and `y`
    are standardized.
    """
    if _is_lag_embedding(signals.values):
        return 0
    signals.check_order(TYPICAL_MAX_LAG)
    n_inputs = signals.values.shape[1]
    offsets = signals.record_offsets[weight > 0]
    lag_limit = min(int(np.quantile(offsets, 0.3)), len(offsets) // (6 * n_inputs) - 1)
    lag_limit = min(lag_limit, MAX_REGRESSORS // (2 * n_inputs) - 1)
    search_limit = min(lag_limit, max(200 // n_inputs, 20))
    while search_limit > 0:
        max_lag = _select_lag_up_to(search_limit, signals, y, weight)
        if search_limit == lag_limit or 0 < max_lag < 0.8 * search_limit:
            # The margin covers a tail whose lags are significant only jointly.
            return min(max_lag + max_lag // 5, lag_limit)
        search_limit = min(lag_limit, 3 * search_limit)
    return 0


def _is_lag_embedding(values: Array) -> bool:
    """Return True if a column is an affine function of the previous one, delayed by one row."""
    differences = np.diff(values[:2000], axis=0)
    for current, delayed in zip(differences[:-1].T[:-1], differences[1:].T[1:], strict=True):
        is_nonzero = (current != 0) & (delayed != 0)
        if is_nonzero.sum() >= max(10, 0.8 * np.count_nonzero(current)):
            ratio = delayed[is_nonzero] / current[is_nonzero]
            is_proportional = np.isclose(ratio, np.median(ratio), rtol=1e-5, atol=0)
            # Ramps and alternating signs have constant ratios without being delayed copies.
            if (
                is_proportional.mean() > 0.8
                and len(np.unique(np.round(current[is_nonzero], 9))) > 1
            ):
                return True
    return False


def _compute_quadratic_features(u: Array) -> Array:
    """Return standardized squares, orthogonal to the inputs. Binary inputs have none."""
    squares = u**2 - np.mean(u**2, axis=0)
    squares -= u * np.mean(u * squares, axis=0)
    scale = squares.std(axis=0)
    return squares[:, scale > 1e-6] / scale[scale > 1e-6]


def _select_lag_up_to(search_limit: int, signals: Signals, y: Array, weight: Array) -> int:
    u = signals.values
    rows = np.flatnonzero((signals.record_offsets >= search_limit) & (weight > 0))
    rows = rows[:: -(-len(rows) // MAX_ROWS)]
    regressors = np.column_stack([u, _compute_quadratic_features(u)])
    windows = Windows(
        signals.with_values(regressors), Terms.from_lags(search_limit, [""] * regressors.shape[1])
    )
    n_lagged = len(windows.terms)
    sqrt_weight = np.sqrt(weight[rows] / weight[rows].mean())[:, None]
    # A product of two inputs is uncorrelated with the regressors, but its magnitude is not.
    magnitude = np.abs(y[rows] - np.median(y[rows], axis=0))
    targets = np.column_stack([y[rows], magnitude]) * sqrt_weight

    gram = np.zeros((n_lagged + 1, n_lagged + 1))
    moments = np.zeros((n_lagged + 1, targets.shape[1]))
    for block in split_into_blocks(len(rows), n_lagged, size=2**21):
        design = np.column_stack([windows[rows[block]], np.ones(block.stop - block.start)])
        design *= sqrt_weight[block]
        gram += design.T @ design
        moments += design.T @ targets[block]
    gram[np.diag_indices_from(gram)] += 1e-8 * len(rows)
    factor = cholesky(gram, lower=True), True
    coefficients = cho_solve(factor, moments)
    covariance = cho_solve(factor, np.eye(len(gram)))
    residual_sum = np.sum(targets**2, axis=0) - np.sum(moments * coefficients, axis=0)
    noise_variance = (
        np.maximum(residual_sum, 0) / max(len(rows) - len(gram), 1) + MIN_NOISE_VARIANCE
    )

    columns = np.arange(n_lagged).reshape(-1, search_limit + 1)
    # Test each signal, then all inputs jointly, because collinear inputs mask each other.
    groups = [*columns[:, None], columns[: u.shape[1]]]
    max_lag, penalty = 0, np.log(len(rows))
    for group in groups:
        # The gain of each lag over the shorter ones, with all other signals present.
        oldest_first = group.T[::-1].ravel()
        tail_factor = cholesky(covariance[np.ix_(oldest_first, oldest_first)], lower=True)
        gain = (
            solve_triangular(tail_factor, coefficients[oldest_first], lower=True) ** 2
            / noise_variance
        )
        gain = gain.reshape(search_limit + 1, len(group), -1).mean(axis=1)[::-1]
        output_gain, magnitude_gain = np.split(gain, 2, axis=1)
        magnitude_lag = _find_truncation_lag(magnitude_gain, MAGNITUDE_PENALTY_FACTOR * penalty)
        max_lag = max(max_lag, _find_truncation_lag(output_gain, penalty), magnitude_lag)
    return max_lag


def _find_truncation_lag(gain: Array, penalty: float) -> int:
    """Return the lag at which to truncate. `gain` is in units of the noise variance.

    The cumulative gain is charged `penalty` for each lag. An isolated lag after a dead time
    is also kept if its gain is far beyond the noise.
    """
    bic_lag = int(np.cumsum(gain - penalty, axis=0).argmax(axis=0).max())
    significant_lags = np.flatnonzero((gain > 3 * penalty + 10).any(axis=1))
    return max(bic_lag, int(significant_lags.max(initial=0)))
