"""Fit a linear readout to many features of few curves, and calibrate class margins."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import RidgeCV

from sklearn_dynx.base.limits import select_quasi_random_rows
from sklearn_dynx.base.scaling import Scaling
from sklearn_dynx.base.types import Array

# Each evidence iteration inverts a matrix with one row for each curve.
MAX_EVIDENCE_ROWS = 400
N_EVIDENCE_ITERATIONS = 25
# The weight of the prior on each group's variance, in effective parameters.
PRIOR_STRENGTH = 0.1
# The prior noise variance, relative to the total variance of the groups.
PRIOR_NOISE = 0.02


class RidgeReadout(NamedTuple):
    """A fitted ridge, its leave-one-out predictions, and each group's share of the variance."""

    weights: Array
    intercept: Array
    loo_predictions: Array
    group_shares: Array


def fit_ridge_readout(
    features: Array, groups: Array, prior: Array, target: Array, sample_weight: Array
) -> RidgeReadout:
    """Fit a ridge whose feature groups are weighted by the evidence. Overwrites `features`."""
    mean, scale = Scaling.from_values(features)
    # The floor keeps a feature that hardly varied in training from dominating on new curves.
    floor = 0.05 * np.array([np.median(scale[groups == g]) for g in range(len(prior))])[groups]
    scale = np.where(np.ptp(features, axis=0) > 1e-9 * scale, np.hypot(scale, floor), np.inf)
    scale *= np.sqrt(np.bincount(groups))[groups]
    features -= mean
    features /= scale
    rows = select_quasi_random_rows(len(target), MAX_EVIDENCE_ROWS)
    shares, noise = _maximize_evidence(features[rows], groups, prior / prior.sum(), target[rows])
    features *= np.sqrt(shares)[groups]
    alphas = noise * np.geomspace(0.1, 10, 5)
    ridge = RidgeCV(alphas, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(features, target, sample_weight=sample_weight)
    best_index = np.argmax(alphas == ridge.alpha_)
    loo_predictions = ridge.cv_results_.reshape(*target.shape, -1)[..., best_index]
    weights = np.atleast_2d(ridge.coef_).T * (np.sqrt(shares)[groups] / scale)[:, None]
    return RidgeReadout(weights, ridge.intercept_ - mean @ weights, loo_predictions, shares)


def _maximize_evidence(
    features: Array, groups: Array, prior: Array, target: Array
) -> tuple[Array, float]:
    """Return each group's share of the variance, and the noise, by MacKay's fixed point."""
    blocks = (features[:, groups == group] for group in range(len(prior)))
    kernels = np.array([*(block @ block.T for block in blocks), np.eye(len(target))])
    prior = np.append(prior, PRIOR_NOISE)
    shares = prior.copy()
    for _ in range(N_EVIDENCE_ITERATIONS if np.ptp(target) else 0):
        precision = np.linalg.inv(np.tensordot(shares, kernels, axes=1) + 1)
        dual = precision @ target
        weight_norms = shares * np.sum((kernels @ dual) * dual, axis=(1, 2))
        weight_norms = weight_norms * len(target) / np.sum(dual * target)
        n_effective = shares * np.tensordot(kernels, precision)
        numerator = weight_norms + PRIOR_STRENGTH * prior / shares
        denominator = n_effective + PRIOR_STRENGTH * shares / prior
        shares = np.maximum(shares * (numerator / denominator) ** 0.4, 1e-7)
    return shares[:-1] / shares[:-1].sum(), float(shares[-1] / shares[:-1].sum())


def expand_margins(output: Array) -> Array:
    """Return one margin column for each class. Two classes share a single output."""
    return np.hstack([-output, output]) if output.shape[1] == 1 else output


def fit_calibration(output: Array, labels: Array, sample_weight: Array) -> tuple[float, Array]:
    """Return the inverse temperature and the logit offsets that minimize the held-out log loss.

    A ridge that interpolates its training set ignores `sample_weight`; the offsets correct that.
    """
    margins = expand_margins(output)
    n_classes = margins.shape[1]
    counts = np.maximum(np.bincount(labels, minlength=n_classes), 1)
    offsets = np.log((np.bincount(labels, sample_weight, n_classes) + 1e-12) / counts)
    # Platt's smoothed targets keep the probabilities below 1 on a small separable set.
    label_smoothing = 1 / (len(labels) + 2)
    targets = (1 - label_smoothing) * np.eye(n_classes)[labels] + label_smoothing / n_classes

    def compute_loss(factors: Array) -> float:
        log_proba = log_softmax(factors[0] * margins + factors[1] * offsets, axis=1)
        return -float(sample_weight @ np.sum(targets * log_proba, axis=1))

    factors = minimize(compute_loss, [2.0, 0.5], bounds=[(0.1, 30), (0, 1)]).x
    return float(factors[0]), factors[1] * offsets
