"""Fit the linear combination of the baseline forecasts."""

from typing import NamedTuple

import numpy as np

from sklearn_dynx.base.types import Array

N_FOLDS = 5
N_REWEIGHTING_ITERATIONS = 3
RIDGE_PENALTIES = np.geomspace(1e-6, 10, 15)


class TrainingWindows(NamedTuple):
    """Baseline forecasts and standardized futures at sampled forecast origins.

    Fold 0 holds the latest origins. `n_independent` is the number of non-overlapping horizons.
    """

    channels: Array
    target: Array
    folds: Array
    n_independent: float


def fit_combination(windows: TrainingWindows, prior: Array) -> tuple[Array, Array]:
    """Return the channel weights, shrunk towards `prior`, and the weight of each target value.

    It is an iteratively reweighted ridge: each window is weighted by the inverse of its error.
    """
    channels, target, folds, n_independent = windows
    is_observed, horizon = np.isfinite(target), target.shape[1]
    has_target, residual = is_observed.any(axis=1), np.nan_to_num(target - prior @ channels)
    augmented = np.concatenate([channels, residual[:, None]], axis=1) * is_observed[:, None]
    grams = augmented @ augmented.transpose(0, 2, 1) / horizon
    correction, identity = np.zeros(len(prior)), np.eye(len(prior))

    def solve_ridge(gram: Array, penalty: float) -> Array:
        return np.linalg.solve(gram[:-1, :-1] + penalty * identity, gram[:-1, -1])

    def compute_mse(grams: Array, correction: Array) -> Array:
        return np.maximum(grams @ np.append(correction, -1) @ np.append(correction, -1), 0)

    for _ in range(N_REWEIGHTING_ITERATIONS):
        errors = compute_mse(grams, correction)
        # A short horizon estimates a window's variance poorly, so its weight has a higher floor.
        median_error = np.median(errors[has_target]) if has_target.any() else 0
        weight = 1 / (errors + (0.3 + 3 / np.sqrt(horizon)) * median_error + 1e-12)
        weight /= np.mean(weight * has_target) or weight.mean()
        fold_grams = np.array(
            [np.tensordot(weight * (folds == f), grams, 1) for f in range(N_FOLDS)]
        )
        fold_grams /= len(grams)
        total_gram, cv_errors = fold_grams.sum(axis=0), np.zeros(len(RIDGE_PENALTIES))
        for gram in fold_grams:
            cv_errors += [
                compute_mse(gram, solve_ridge(total_gram - gram, p)) for p in RIDGE_PENALTIES
            ]
        index = np.flatnonzero(cv_errors <= cv_errors.min() * (1 + 0.2 / n_independent))[-1]
        # Overlapping windows make cross-validation optimistic, so the penalty has a lower bound.
        min_penalty = 7 * cv_errors[index] / n_independent
        correction = solve_ridge(total_gram, max(RIDGE_PENALTIES[index], min_penalty))
    return prior + correction, np.minimum(weight, 1e6)[:, None] * is_observed
