"""Select rows of the user's data, by index or by weight."""

from typing import Any

import numpy as np

from sklearn_dynx.base.types import Array
from sklearn_dynx.data.containers import select_rows
from sklearn_dynx.data.values import read_weights
from sklearn_dynx.inspection.inputs import count_samples, select_samples


def take_rows(indices: Any, model: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return the samples at `indices` of the model's input X, and of y unless it is None."""
    return select_samples(model, X, indices), select_rows(y, indices)


def read_unequal_weights(sample_weight: Any, model: Any, X: Any) -> Array | None:
    """Validate `sample_weight`. Return None if all samples of X have the same weight."""
    if sample_weight is None:
        return None
    weights = read_weights(sample_weight, count_samples(model, X))
    return weights if np.ptp(weights) else None


def resample_indices(weights: Array, max_count: int) -> Array:
    """Return sorted row indices, each repeated in proportion to its weight.

    This is systematic resampling. It is exact if the weights are multiples of the smallest
    positive one, and need at most `max_count` indices.
    """
    if not weights.any():
        raise ValueError("sample_weight is zero on every row after the warm-up.")
    count = round(min(weights.sum() / weights[weights > 0].min(), max_count))
    # In a random order, evenly spaced draws do not alias with a periodic signal.
    order = np.random.default_rng(0).permutation(len(weights))
    draws = (np.arange(count) + 0.5) * weights.sum() / count
    return np.sort(order[np.searchsorted(np.cumsum(weights[order]), draws)])
